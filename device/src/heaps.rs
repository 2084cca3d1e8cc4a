//! The heaps of the PEs that map each other: reserved addresses, which get memory piece by piece.

use std::ops::Range;
use std::os::fd::OwnedFd;

use crate::{Error, Result};

/// Every piece of a heap starts and ends at a multiple of this.
pub const HEAP_ALIGNMENT: usize = 2 << 20;

/// The end of each piece, which holds nothing: copies that must land somewhere go there.
pub const PIECE_SPARE_BYTES: usize = 128;

/// The addresses to reserve.
#[derive(Clone, Copy, Debug)]
pub struct HeapLayout {
    /// The number of heaps.
    pub count: usize,
    /// The index of this process's.
    pub own: usize,
    /// The bytes of addresses for each.
    pub capacity: usize,
    /// The offset that is to be aligned well in the own heap.
    pub origin: usize,
}

impl HeapLayout {
    /// What the origin is aligned to, and so the most that an allocation can be.
    fn alignment(&self) -> u64 {
        1 << self.capacity.clamp(8 << 20, 1 << 30).ilog2()
    }

    /// The bytes that hold all heaps at equal distances, with room to align them.
    pub(crate) fn span(&self) -> usize {
        let heaps = self.capacity.saturating_mul(self.count);
        heaps.saturating_add(self.alignment() as usize)
    }

    /// Where a heap starts, if that span does at `start`.
    pub(crate) fn address(&self, start: u64, index: usize) -> u64 {
        assert!(index < self.count);
        let before = (self.own * self.capacity + self.origin) as u64;
        (start + before).next_multiple_of(self.alignment()) - before
            + (index * self.capacity) as u64
    }
}

/// What another process on this host needs to map a piece.
#[derive(Debug, Default)]
pub struct Handle {
    /// The part that may be copied.
    pub bytes: Vec<u8>,
    /// The part that must be passed through a socket.
    pub fd: Option<OwnedFd>,
}

impl Handle {
    pub(crate) fn into_fd(self) -> Result<OwnedFd> {
        self.fd
            .ok_or_else(|| Error("the handle has no descriptor".into()))
    }
}

/// One heap of this process's, and its mappings of others. Pieces are ranges of offsets, which are
/// within the capacity and do not overlap.
pub trait Heaps: Send + Sync {
    /// Gives a piece of the own heap memory, with arbitrary contents.
    fn commit(&mut self, piece: Range<usize>) -> Result<Handle>;

    /// Maps the piece that the owner of another heap has committed.
    fn import(&mut self, index: usize, piece: Range<usize>, handle: Handle) -> Result<()>;

    /// Unmaps a piece in every heap that has it. Its memory is free once all processes have.
    fn release(&mut self, piece: Range<usize>);

    /// Where a heap starts, once it has a piece.
    fn address(&self, index: usize) -> u64;
}
