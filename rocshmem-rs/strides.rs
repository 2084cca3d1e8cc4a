//! The layout of a strided transfer.

use crate::{Error, Result};

/// Which elements a strided transfer moves: `count` runs of `block` elements, whose starts are
/// `dest` elements apart in the destination and `source` in the source.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Strides {
    pub(crate) dest: usize,
    pub(crate) source: usize,
    pub(crate) block: usize,
    pub(crate) count: usize,
}

impl Strides {
    /// `count` single elements.
    pub const fn new(dest: usize, source: usize, count: usize) -> Self {
        Self {
            dest,
            source,
            block: 1,
            count,
        }
    }

    /// The same with runs of `block` elements. Neither stride may be smaller.
    #[must_use]
    pub const fn block(mut self, block: usize) -> Self {
        self.block = block;
        self
    }

    /// The elements spanned in the destination and in the source.
    pub(crate) fn extents(&self) -> Result<(usize, usize)> {
        if self.count == 0 || self.block == 0 {
            return Ok((0, 0));
        }
        let least = self.dest.min(self.source);
        if least < self.block {
            return Err(Error::Invalid(format!(
                "a stride of {least} is smaller than its block of {}",
                self.block
            )));
        }
        let extent = |stride: usize| {
            (self.count - 1)
                .saturating_mul(stride)
                .saturating_add(self.block)
        };
        Ok((extent(self.dest), extent(self.source)))
    }

    /// The same in bytes, once the extents are known to fit in memory.
    pub(crate) fn in_bytes<T>(&self) -> Self {
        if self.count == 0 || self.block == 0 || size_of::<T>() == 0 {
            return Self::new(1, 1, 0);
        }
        // A lone run's strides are never used, and may be anything.
        let scaled = |stride| if self.count > 1 { stride } else { self.block } * size_of::<T>();
        Self::new(scaled(self.dest), scaled(self.source), self.count).block(scaled(self.block))
    }
}
