//! The device memory that holds the kernels' view of the network.

use std::sync::Arc;
use std::sync::atomic::{Ordering, fence};

use rocshmem_device::access::BlockingCalls;
use rocshmem_device::{Device, Region};
use rocshmem_net::{Result, TableMemory};

pub(super) struct OnDevice {
    pub device: Arc<dyn Device>,
    pub calls: Arc<BlockingCalls>,
}

impl TableMemory for OnDevice {
    fn allocate(&self, bytes: usize, is_live: bool) -> Result<Box<dyn Region>> {
        Ok(match is_live {
            true => self.device.allocate_coherent(bytes)?,
            false => self.device.allocate(bytes)?,
        })
    }

    unsafe fn write(&self, address: u64, bytes: &[u8]) -> Result<()> {
        // SAFETY: the caller keeps the range within a table, to which there are no references.
        unsafe { self.calls.upload(address, bytes) }?;
        fence(Ordering::SeqCst); // On the CPU back end, the upload was this thread's own stores.
        Ok(())
    }
}
