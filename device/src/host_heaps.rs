//! Heaps in host memory. Each piece is a `memfd`, which has no name to leave behind.

use std::ops::Range;
use std::os::fd::OwnedFd;

use rustix::fs::fstat;
use rustix::mm::{MapFlags, ProtFlags, mmap, mmap_anonymous};

use crate::host_memory::READ_WRITE;
use crate::{Error, Handle, HeapLayout, Heaps, HostMemory, Region, Result, memory_file};

const UNBACKED: MapFlags = MapFlags::PRIVATE.union(MapFlags::NORESERVE);

/// Heaps in shared host memory, at equal distances. Pieces may be any whole pages, and start zeroed.
#[derive(Debug)]
pub struct HostHeaps {
    /// Inaccessible until a piece is mapped over a part of it.
    reserved: HostMemory,
    layout: HeapLayout,
    /// The file for the piece at the origin, until that is committed.
    first_file: Option<OwnedFd>,
}

impl HostHeaps {
    /// As [`Device::create_heaps`](crate::Device::create_heaps). The own piece that starts at the
    /// origin is `first_file`, resized, if there is one.
    pub fn new(layout: HeapLayout, first_file: Option<OwnedFd>) -> Result<Self> {
        let reserved = HostMemory::map(layout.span(), ProtFlags::empty(), UNBACKED)?;
        Ok(Self {
            reserved,
            layout,
            first_file,
        })
    }

    /// One heap of one piece.
    pub fn single(bytes: usize) -> Result<(Self, Handle)> {
        let mut heaps = Self::new(
            HeapLayout {
                count: 1,
                own: 0,
                capacity: bytes,
                origin: 0,
            },
            None,
        )?;
        heaps.commit(0..bytes).map(|handle| (heaps, handle))
    }

    /// The bytes of the host's memory and swap. The system refuses a program more at once, too.
    pub fn growth_limit() -> usize {
        let system = rustix::system::sysinfo();
        (system.totalram + system.totalswap) as usize * system.mem_unit as usize
    }

    fn start_of(&self, index: usize, piece: &Range<usize>) -> *mut std::ffi::c_void {
        assert!(piece.end <= self.layout.capacity);
        (self.address(index) + piece.start as u64) as _
    }

    fn map(&self, index: usize, piece: Range<usize>, file: &OwnedFd) -> Result<()> {
        if fstat(file).map_err(Error::at("fstat"))?.st_size as usize != piece.len() {
            return Err(Error(
                "the shared memory has another size than agreed".into(),
            ));
        }
        let (start, flags) = (
            self.start_of(index, &piece),
            MapFlags::SHARED | MapFlags::FIXED,
        );
        // SAFETY: the piece lies inside the reservation, and nothing else uses it.
        let mapped = unsafe { mmap(start, piece.len(), READ_WRITE, flags, file, 0) };
        mapped.map(drop).map_err(Error::at("mapping shared memory"))
    }
}

impl Heaps for HostHeaps {
    fn commit(&mut self, piece: Range<usize>) -> Result<Handle> {
        let given = self
            .first_file
            .take_if(|_| piece.start == self.layout.origin);
        let file = given.map_or_else(|| memory_file::create("rocshmem-heap"), Ok)?;
        memory_file::resize(&file, "shared memory", piece.len())?;
        self.map(self.layout.own, piece, &file)?;
        Ok(Handle {
            bytes: Vec::new(),
            fd: Some(file),
        })
    }

    fn import(&mut self, index: usize, piece: Range<usize>, handle: Handle) -> Result<()> {
        self.map(index, piece, &handle.into_fd()?)
    }

    /// Private zero pages take the piece's place, so that a stale pointer does what it does in any
    /// freed allocation, and does not end the process.
    fn release(&mut self, piece: Range<usize>) {
        for index in 0..self.layout.count {
            let (start, flags) = (self.start_of(index, &piece), UNBACKED | MapFlags::FIXED);
            // SAFETY: the piece lies inside the reservation, and is no longer in use.
            let replace = |access| unsafe { mmap_anonymous(start, piece.len(), access, flags) };
            // Without overcommit, even untouched writable pages can be refused.
            let _ = replace(READ_WRITE).or_else(|_| replace(ProtFlags::empty()));
        }
    }

    fn address(&self, index: usize) -> u64 {
        self.layout.address(self.reserved.address(), index)
    }
}
