//! Host memory that a device can reach.

use crate::{Device, HostMemory, Region, Result};

/// Zeroed host pages, registered with a device.
pub struct Pinned {
    /// Ends before the pages do.
    registration: Box<dyn Region>,
    memory: HostMemory,
}

impl Pinned {
    /// At least `bytes`.
    ///
    /// # Errors
    /// The system or the driver has no more.
    pub fn new(device: &dyn Device, bytes: usize) -> Result<Self> {
        let memory = HostMemory::new(bytes)?;
        // SAFETY: these are whole pages, which are dropped after their registration.
        let registration = unsafe { device.register_host(memory.address(), memory.bytes()) }?;
        Ok(Self {
            registration,
            memory,
        })
    }

    /// Its address on the host.
    pub fn host(&self) -> u64 {
        self.memory.address()
    }

    /// Its address in kernels.
    pub fn kernel(&self) -> u64 {
        self.registration.address()
    }

    /// Its size, in whole pages.
    pub fn bytes(&self) -> usize {
        self.memory.bytes()
    }
}

impl Region for Pinned {
    fn address(&self) -> u64 {
        self.kernel()
    }
}
