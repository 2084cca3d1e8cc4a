//! The heap's pieces and the program's registered buffers. Offsets here count from the start of the
//! heap's reservation.
#![allow(dead_code, reason = "the heap and the API do not call all of it yet")]

use std::ops::Range;

use rocshmem_abi::REGION_HEAP;
use rocshmem_net::{Location, RegionRegistry, Way};

use super::Network;
use crate::{Error, Result};

impl Network {
    /// Serves peers' requests to a piece from now on, and gives what they need to address it. The
    /// caller keeps it mapped until [`remove_piece`](Self::remove_piece) or [`stop`](Self::stop).
    pub fn register_piece(&self, range: Range<usize>) -> Result<Vec<u8>> {
        // SAFETY: the heap maps a piece before this call, and unmaps it only after its removal.
        let register = |registry: &mut RegionRegistry| unsafe { registry.register_piece(range) };
        Ok(self.proxy.change_regions(register)?)
    }

    /// Takes every PE's result of [`register_piece`](Self::register_piece). On return the host and
    /// running kernels can address the piece on any PE.
    pub fn connect_piece(&self, range: Range<usize>, peers: &[Vec<u8>]) -> Result<()> {
        Ok(self
            .proxy
            .change_regions(|registry| registry.connect_piece(range, peers))?)
    }

    /// On return neither the NIC nor the proxy touches the piece, if there was one.
    pub fn remove_piece(&self, range: Range<usize>) {
        self.proxy
            .change_regions(|registry| registry.remove_piece(range));
    }

    /// Lets memory be the local side of transfers. Without a host address it is the GPU's.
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
                self.this_pe.expect_device_buffers(self.nic_atomics)?;
            }
            // SAFETY: the caller keeps the memory mapped, and starts no transfer with it meanwhile.
            unsafe { registry.register_buffer(host_address, kernel_address, bytes) }
        });
        registered.map_err(|error| Error::Invalid(error.to_string()))
    }

    /// The caller has completed the buffer's transfers.
    pub fn unregister_buffer(&self, kernel_address: u64) -> Result<()> {
        self.proxy
            .change_regions(|registry| registry.unregister_buffer(kernel_address))
            .map_err(|error| Error::Invalid(error.to_string()))
    }

    /// Starts a transfer, which the next quiet completes, if its local range is in a registered
    /// buffer. `local_address` is the host's, or for device memory the kernels'.
    pub fn transfer_registered(
        &self,
        way: Way,
        pe: usize,
        heap_offset: usize,
        local_address: u64,
        bytes: usize,
    ) -> Result<bool> {
        let Some(local) = self.proxy.find_buffer(local_address, bytes) else {
            return Ok(false);
        };
        let remote = Location {
            region: REGION_HEAP,
            offset: heap_offset as u64,
        };
        self.with_proxy(|proxy, keep_waiting| {
            proxy.transfer(way, pe, [remote, local], bytes, keep_waiting)
        })?;
        Ok(true)
    }
}
