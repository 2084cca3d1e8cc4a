//! A program's own memory as the local side of network transfers.

use std::sync::Arc;

use crate::job::Runtime;
use crate::memory::Side;
use crate::{Error, IpcPolicy, NetworkPolicy, Result, World};

/// Memory that the network reads and writes in place, until this is dropped. Peers cannot name it.
#[must_use = "dropping it ends the registration"]
pub struct RegisteredBuffer {
    /// `None` if the network has no part in it.
    address: Option<u64>,
    runtime: Arc<Runtime>,
}

impl<I: IpcPolicy, N: NetworkPolicy> World<I, N> {
    /// Registers `len` elements of host or device memory. Puts and gets of the host and of kernels
    /// then move them over the network without a copy through the library's buffers. Not collective.
    /// Without a network, for memory of the heap, and for a GPU's over TCP, there is nothing to do.
    ///
    /// # Errors
    /// They overlap a registered buffer, there are 256 of those already, or the NIC refuses them.
    ///
    /// # Safety
    /// The memory is readable and writable, and stays allocated until the result has been dropped.
    /// No transfer uses it during this call, and by that drop all are complete.
    pub unsafe fn register_buffer<T>(&self, start: *mut T, len: usize) -> Result<RegisteredBuffer> {
        let (runtime, address) = (&self.runtime, start as u64);
        runtime.monitor.check()?;
        let bytes = len
            .checked_mul(size_of::<T>())
            .filter(|&bytes| address.checked_add(bytes as u64).is_some());
        let bytes = bytes.filter(|&bytes| address != 0 || bytes == 0);
        let bytes = bytes.ok_or_else(|| {
            Error::Invalid(format!("{len} elements at {address:#x} are no buffer"))
        })?;
        let offset = address.wrapping_sub(runtime.memory.local(Side::Kernel, 0));
        let needs_none = bytes == 0 || runtime.memory.holds(offset as usize, bytes);
        let on_host = (!runtime.device.is_device_memory(address)).then_some(address);
        // The proxy's copy of a program's device memory can wait for the kernel that waits for it.
        let network = (runtime.network.as_ref())
            .filter(|network| !needs_none && (on_host.is_some() || network.nic_atomics()));
        if let Some(network) = network {
            // SAFETY: the caller keeps the memory until the result's drop unregisters it.
            unsafe { network.register_buffer(on_host, address, bytes) }?;
        }
        Ok(RegisteredBuffer {
            address: network.map(|_| address),
            runtime: runtime.clone(),
        })
    }
}

impl Drop for RegisteredBuffer {
    fn drop(&mut self) {
        if let (Some(address), Some(network)) = (self.address, &self.runtime.network)
            && !self.runtime.monitor.is_closed()
        {
            // It can fail only once the job has, and the network no longer touches any memory.
            let _ = network.unregister_buffer(address);
        }
    }
}

impl std::fmt::Debug for RegisteredBuffer {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(formatter, "RegisteredBuffer({:x?})", self.address)
    }
}
