//! Host memory, private or shared. Shared memory is a `memfd`, which has no name to leave behind.

use std::os::fd::OwnedFd;
use std::ptr;

use rustix::fs::fstat;
use rustix::mm::{MapFlags, ProtFlags, mmap, mmap_anonymous, munmap};

use crate::{Error, Handle, Heaps, LARGEST_BASE_PAGE, Region, Result, memory_file};

const READ_WRITE: ProtFlags = ProtFlags::READ.union(ProtFlags::WRITE);

/// What a PE's own heap of that size is aligned to, and so the most that a block in it can be.
pub(crate) fn base_alignment(heap_bytes: usize) -> usize {
    1 << heap_bytes.clamp(8 << 20, 1 << 30).ilog2()
}

/// Zeroed private pages.
#[derive(Debug)]
pub struct HostMemory {
    address: u64,
    bytes: usize,
}

impl HostMemory {
    /// Maps at least `bytes`.
    pub fn new(bytes: usize) -> Result<Self> {
        Self::map(bytes, READ_WRITE, MapFlags::PRIVATE)
    }

    /// Its size, in whole pages.
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    fn map(bytes: usize, protection: ProtFlags, flags: MapFlags) -> Result<Self> {
        let bytes = bytes
            .max(1)
            .checked_next_multiple_of(LARGEST_BASE_PAGE)
            .unwrap_or(bytes);
        // SAFETY: the kernel chooses the address, so no existing mapping changes.
        let start = unsafe { mmap_anonymous(ptr::null_mut(), bytes, protection, flags) }
            .map_err(Error::at(&format!("mapping {bytes} bytes of host memory")))?;
        Ok(Self {
            address: start as u64,
            bytes,
        })
    }
}

impl Region for HostMemory {
    fn address(&self) -> u64 {
        self.address
    }
}

impl Drop for HostMemory {
    fn drop(&mut self) {
        // SAFETY: the range is this value's own, and its users may not outlive it.
        let _ = unsafe { munmap(self.address as *mut _, self.bytes) };
    }
}

/// Heaps in shared host memory, at equal distances. The own heap starts zeroed.
#[derive(Debug)]
pub struct HostHeaps {
    /// Inaccessible until a heap is mapped over a part of it.
    _reserved: HostMemory,
    first_slot: u64,
    bytes: usize,
    slots: usize,
    own: OwnedFd,
}

impl HostHeaps {
    /// As [`Device::create_heaps`](crate::Device::create_heaps), for any whole number of pages.
    pub fn new(bytes: usize, slots: usize, own: usize) -> Result<Self> {
        let fd = memory_file::create("rocshmem-heap")?;
        Self::in_file(fd, bytes, slots, own)
    }

    /// The same with the own heap in a given `memfd`, whose contents it starts with.
    pub fn in_file(fd: OwnedFd, bytes: usize, slots: usize, own: usize) -> Result<Self> {
        let alignment = base_alignment(bytes);
        let span = bytes.saturating_mul(slots).saturating_add(alignment);
        let flags = MapFlags::PRIVATE | MapFlags::NORESERVE;
        let reserved = HostMemory::map(span, ProtFlags::empty(), flags)?;
        let before_own = (own * bytes) as u64;
        let own_slot = (reserved.address + before_own).next_multiple_of(alignment as u64);
        memory_file::resize(&fd, "shared memory", bytes)?;
        let heaps = Self {
            _reserved: reserved,
            first_slot: own_slot - before_own,
            bytes,
            slots,
            own: fd,
        };
        heaps.map(own, &heaps.own)?;
        Ok(heaps)
    }

    fn map(&self, slot: usize, fd: &OwnedFd) -> Result<()> {
        assert!(slot < self.slots);
        if fstat(fd).map_err(Error::at("fstat"))?.st_size as usize != self.bytes {
            return Err(Error(
                "the shared memory has another size than agreed".into(),
            ));
        }
        let flags = MapFlags::SHARED | MapFlags::FIXED;
        // SAFETY: the slot lies inside the reservation, which nothing else uses.
        unsafe {
            mmap(
                self.address(slot) as *mut _,
                self.bytes,
                READ_WRITE,
                flags,
                fd,
                0,
            )
        }
        .map_err(Error::at("mapping shared memory"))?;
        Ok(())
    }
}

impl Heaps for HostHeaps {
    fn export(&self) -> Result<Handle> {
        let fd = self
            .own
            .try_clone()
            .map_err(Error::at("duplicating a descriptor"))?;
        Ok(Handle {
            bytes: Vec::new(),
            fd: Some(fd),
        })
    }

    fn import(&mut self, slot: usize, handle: Handle) -> Result<()> {
        self.map(
            slot,
            &handle
                .fd
                .ok_or_else(|| Error("the handle has no descriptor".into()))?,
        )
    }

    fn address(&self, slot: usize) -> u64 {
        self.first_slot + (slot * self.bytes) as u64
    }
}
