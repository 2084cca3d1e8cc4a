//! Private host memory.

use std::ptr;

use rustix::mm::{MapFlags, ProtFlags, mmap_anonymous, munmap};

use crate::{Error, LARGEST_BASE_PAGE, Region, Result};

pub(crate) const READ_WRITE: ProtFlags = ProtFlags::READ.union(ProtFlags::WRITE);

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

    pub(crate) fn map(bytes: usize, protection: ProtFlags, flags: MapFlags) -> Result<Self> {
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
