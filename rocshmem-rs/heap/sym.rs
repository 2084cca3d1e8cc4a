//! Typed handles to symmetric memory. Peers write it at any time, so they give no references.

use std::collections::BTreeSet;
use std::marker::PhantomData;
use std::ops::{Bound, RangeBounds};
use std::sync::Arc;

use crate::runtime::DropMutex;
use crate::{Error, Pod, Result};

/// The offsets of the blocks that this PE has dropped. Its address also identifies the world.
pub(crate) type Retired = Arc<DropMutex<BTreeSet<usize>>>;

#[derive(Debug)]
pub(crate) struct Block {
    pub retired: Retired,
    pub offset: usize,
    /// 0 if it occupies nothing.
    pub bytes: usize,
    pub alignment: usize,
    /// Where this PE's kernels find it.
    pub address: u64,
}

impl Block {
    /// What streams know it by. An empty one shares its offset with the heap's first block.
    pub fn key(&self) -> usize {
        if self.bytes == 0 {
            usize::MAX
        } else {
            self.offset
        }
    }

    pub fn check_owner(&self, retired: &Retired) -> Result<()> {
        if Arc::ptr_eq(retired, &self.retired) {
            return Ok(());
        }
        Err(Error::Invalid(
            "the allocation belongs to another world".into(),
        ))
    }
}

impl Drop for Block {
    fn drop(&mut self) {
        if self.bytes > 0
            && let Some(mut retired) = self.retired.lock_in_drop()
        {
            retired.insert(self.offset);
        }
    }
}

/// An array at the same offset of every PE's heap.
///
/// Dropping it waits for nobody. A later allocation reclaims the memory once every PE has dropped
/// its handle, and no stream uses it.
#[derive(Debug)]
pub struct Sym<T> {
    pub(crate) block: Block,
    element: PhantomData<fn() -> T>,
}

impl<T: Pod> Sym<T> {
    pub(crate) fn new(block: Block) -> Self {
        Self {
            block,
            element: PhantomData,
        }
    }

    /// The number of elements.
    pub fn len(&self) -> usize {
        self.block.bytes / size_of::<T>().max(1)
    }

    /// Whether there are none.
    pub fn is_empty(&self) -> bool {
        self.block.bytes == 0
    }

    /// All of it. `&Sym` converts to this by itself.
    pub fn all(&self) -> SymSlice<'_, T> {
        SymSlice {
            block: &self.block,
            part: Ok((self.block.address, self.len())),
            home: None,
            element: PhantomData,
        }
    }

    /// See [`SymSlice::slice`].
    pub fn slice(&self, range: impl RangeBounds<usize>) -> SymSlice<'_, T> {
        self.all().slice(range)
    }

    /// See [`SymSlice::at`].
    pub fn at(&self, index: usize) -> SymSlice<'_, T> {
        self.all().at(index)
    }

    /// Where this PE's kernels find it. The host can dereference that only on a host heap.
    pub fn as_ptr(&self) -> *mut T {
        self.block.address as *mut T
    }
}

/// A part of a [`Sym`]. A call that moves fewer elements uses the first ones.
#[derive(Debug)]
pub struct SymSlice<'a, T> {
    pub(crate) block: &'a Block,
    /// Its address and length, or the start and end that did not fit a length.
    part: std::result::Result<(u64, usize), [usize; 3]>,
    /// For a piece of an arena, the one PE that has it. Others keep something else at its offset.
    pub(crate) home: Option<usize>,
    element: PhantomData<fn() -> T>,
}

impl<T> Clone for SymSlice<'_, T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T> Copy for SymSlice<'_, T> {}

impl<'a, T: Pod> From<&'a Sym<T>> for SymSlice<'a, T> {
    fn from(sym: &'a Sym<T>) -> Self {
        sym.all()
    }
}

/// Checked bytes of the heap.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Span {
    /// The offset of their allocation.
    pub block: usize,
    pub offset: usize,
    pub bytes: usize,
}

impl Span {
    pub fn overlaps(&self, other: &Self) -> bool {
        self.offset.max(other.offset) < (self.offset + self.bytes).min(other.offset + other.bytes)
    }
}

impl<'a, T: Pod> SymSlice<'a, T> {
    /// The elements in `range`. If they are not all there, the call that is given the result
    /// returns [`Error::OutOfRange`].
    #[must_use]
    pub fn slice(self, range: impl RangeBounds<usize>) -> Self {
        let part = self.part.and_then(|(address, len)| {
            let start = match range.start_bound() {
                Bound::Included(&start) => start,
                Bound::Excluded(&start) => start.saturating_add(1),
                Bound::Unbounded => 0,
            };
            let end = match range.end_bound() {
                Bound::Included(&last) => last.saturating_add(1),
                Bound::Excluded(&end) => end,
                Bound::Unbounded => len.max(start),
            };
            if start > end || end > len {
                return Err([start, end, len]);
            }
            Ok((address + (start * size_of::<T>()) as u64, end - start))
        });
        Self { part, ..self }
    }

    /// The one element at `index`.
    #[must_use]
    pub fn at(self, index: usize) -> Self {
        self.slice(index..=index)
    }

    /// The same bytes, as many elements of another type as they hold. If those are not aligned,
    /// the call that is given the result returns [`Error::Misaligned`].
    pub fn cast<U: Pod>(self) -> SymSlice<'a, U> {
        let part = self
            .part
            .map(|(address, len)| (address, len * size_of::<T>() / size_of::<U>().max(1)));
        SymSlice {
            block: self.block,
            part,
            home: self.home,
            element: PhantomData,
        }
    }

    /// The number of elements; 0 if the slice is out of range.
    pub fn len(&self) -> usize {
        self.part.map_or(0, |(_, len)| len)
    }

    /// Whether there are none.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    pub(crate) fn address(&self) -> &u64 {
        self.part.as_ref().map_or(&0, |(address, _)| address)
    }

    /// Checks the slice, and that it belongs to the world that `retired` identifies.
    pub(crate) fn span(self, retired: &Retired) -> Result<Span> {
        self.block.check_owner(retired)?;
        let (address, len) =
            self.part
                .map_err(|[start, end, len]| Error::OutOfRange { start, end, len })?;
        let offset = self.block.offset + (address - self.block.address) as usize;
        if len > 0 && !offset.is_multiple_of(align_of::<T>()) {
            return Err(Error::Misaligned {
                offset,
                alignment: align_of::<T>(),
            });
        }
        Ok(Span {
            block: self.block.key(),
            offset,
            bytes: len * size_of::<T>(),
        })
    }
}
