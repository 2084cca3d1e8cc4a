//! The heap's pieces and the program's registered buffers.

use std::ops::Range;
use std::sync::atomic::Ordering;

use rocshmem_bootstrap::Bootstrap;

use super::Network;
use crate::gather::{agree, gather};
use crate::memory::piece_for;
use crate::{Error, Result};

impl Network {
    /// Lets every PE's host and running kernels reach the piece that has `room`. Collective.
    ///
    /// # Safety
    /// The piece stays mapped until [`remove_piece`](Self::remove_piece) or the proxy's stop,
    /// even after an error.
    pub unsafe fn add_piece(&self, bootstrap: &dyn Bootstrap, room: &Range<usize>) -> Result<()> {
        let piece = piece_for(self.origin, room);
        // SAFETY: the caller keeps the piece mapped.
        let keys = (self.proxy)
            .change_regions(|registry| unsafe { registry.register_piece(piece.clone()) });
        let keys = gather(bootstrap, "registering the heap", keys.map_err(Error::from))?;
        let connected =
            (self.proxy).change_regions(|registry| registry.connect_piece(piece, &keys));
        agree(bootstrap, "exchanging keys", connected.map_err(Error::from))
    }

    /// On return neither the NIC nor the proxy touches that piece, if there was one.
    pub fn remove_piece(&self, room: &Range<usize>) {
        let piece = piece_for(self.origin, room);
        (self.proxy).change_regions(|registry| registry.remove_piece(piece));
    }

    /// Lets memory be the local side of transfers. Without a host address it is the GPU's, which
    /// takes a NIC.
    ///
    /// # Safety
    /// It stays mapped at those addresses until it is unregistered or the network has stopped, and
    /// no transfer uses it during this call.
    pub unsafe fn register_buffer(
        &self,
        host_address: Option<u64>,
        kernel_address: u64,
        bytes: usize,
    ) -> Result<()> {
        let registered = self.proxy.change_regions(|registry| {
            if host_address.is_none() {
                (self.this_pe.uses_device_memory).store(true, Ordering::Relaxed);
            }
            // SAFETY: the caller keeps the memory mapped, and starts no transfer with it meanwhile.
            unsafe { registry.register_buffer(host_address, kernel_address, bytes) }
        });
        registered.map_err(|error| Error::Invalid(error.to_string()))
    }

    /// Lets device code on host threads post from and to all host memory if the engine can, and
    /// otherwise from its staging ring. True in the first case.
    ///
    /// # Safety
    /// As for [`rocshmem_net::RegionRegistry::register_host_memory`]. It is called once.
    pub unsafe fn register_host_memory(&self) -> Result<bool> {
        let ring = self.proxy.ring_for_queues().info();
        // SAFETY: the caller vouches for that code, and the ring lasts as long as the proxy.
        self.proxy.change_regions(|registry| unsafe {
            let has_all = registry.register_host_memory()?;
            if !has_all {
                registry.register_buffer(Some(ring.address), ring.address, ring.bytes)?;
            }
            Ok(has_all)
        })
    }

    /// The caller has completed the buffer's transfers.
    pub fn unregister_buffer(&self, kernel_address: u64) -> Result<()> {
        self.proxy
            .change_regions(|registry| registry.unregister_buffer(kernel_address))
            .map_err(|error| Error::Invalid(error.to_string()))
    }
}
