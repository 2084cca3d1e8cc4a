//! What an RDMA NIC needs of a GPU.

use std::os::fd::OwnedFd;

use crate::{Region, Result};

/// Device memory in the form that the kernel shares between drivers.
#[derive(Debug)]
pub struct Dmabuf {
    /// The buffer.
    pub fd: OwnedFd,
    /// Where the exported range starts in it.
    pub offset: u64,
}

/// The part of a GPU that a NIC deals with.
pub trait NicAccess: Send + Sync {
    /// Its PCI address as sysfs spells it, such as `0000:1b:00.0`.
    fn pci_address(&self) -> Result<String>;

    /// Comes before a NIC registers any of its memory.
    ///
    /// # Errors
    /// Kernels could not rely on what a NIC writes there.
    fn prepare_for_nic(&self) -> Result<()> {
        Ok(())
    }

    /// Exports whole pages of one heap or allocation.
    fn export_dmabuf(&self, address: u64, bytes: usize) -> Result<Dmabuf>;

    /// What an administrator does to let a NIC register this GPU's memory.
    fn registration_remedy(&self) -> &'static str;

    /// Lets kernels store to a NIC's registers until the result is dropped.
    ///
    /// # Safety
    /// The range is whole pages of I/O memory, and stays mapped that long.
    unsafe fn map_doorbell(&self, address: u64, bytes: usize) -> Result<Box<dyn Region>>;

    /// Whether running kernels see a NIC's writes to a heap in the order of their arrival, with no
    /// [`flush_nic_writes`](Self::flush_nic_writes) between them.
    fn orders_nic_writes(&self) -> bool;

    /// Returns once kernels can see all that a NIC has written to this GPU's memory.
    fn flush_nic_writes(&self) -> Result<()>;
}
