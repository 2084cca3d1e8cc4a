//! Private device memory, and host memory that kernels can reach.

use std::ffi::c_uint;

use hip_sys::hiprt as sys;

use super::runtime::{Gpu, MALLOC_UNCACHED, call, query};
use crate::{Error, Region, Result};

pub(super) struct Allocation {
    gpu: Gpu,
    address: u64,
}

impl Allocation {
    pub fn private(gpu: Gpu, bytes: usize) -> Result<Self> {
        Self::with_flags(gpu, bytes, sys::hipDeviceMallocDefault)
    }

    /// Memory on which running kernels, peers and copies see each other's writes. Plain device
    /// memory promises that at kernel boundaries only.
    pub fn coherent(gpu: Gpu, bytes: usize) -> Result<Self> {
        Self::with_flags(gpu, bytes, MALLOC_UNCACHED)
            .or_else(|_| Self::with_flags(gpu, bytes, sys::hipDeviceMallocFinegrained))
            .map_err(Error::at(&format!(
                "allocating {bytes} bytes of fine-grained device memory"
            )))
    }

    fn with_flags(gpu: Gpu, bytes: usize, flags: c_uint) -> Result<Self> {
        let _current = gpu.enter()?;
        // SAFETY: it writes only to its first argument.
        let address = unsafe { query!(hipExtMallocWithFlags(bytes, flags)) }? as u64;
        Ok(Self { gpu, address })
    }
}

impl Region for Allocation {
    fn address(&self) -> u64 {
        self.address
    }
}

impl Drop for Allocation {
    fn drop(&mut self) {
        let _current = self.gpu.enter();
        // SAFETY: the allocation is this value's own, and the runtime waits for running kernels.
        let _ = unsafe { call!(hipFree(self.address as *mut _)) };
    }
}

pub(super) struct Registration {
    gpu: Gpu,
    host: u64,
    device: u64,
}

impl Registration {
    /// # Safety
    /// The range stays mapped while the result lives.
    pub unsafe fn new(gpu: Gpu, host: u64, bytes: usize) -> Result<Self> {
        let _current = gpu.enter()?;
        // Registered memory is fine-grained, and so coherent, unless a flag says otherwise.
        let flags = sys::hipHostRegisterPortable | sys::hipHostRegisterMapped;
        // SAFETY: the caller keeps these pages mapped while the result lives.
        unsafe { call!(hipHostRegister(host as *mut _, bytes, flags)) }?;
        let mut registration = Self {
            gpu,
            host,
            device: 0,
        };
        // SAFETY: the range has just been registered.
        registration.device = unsafe { query!(hipHostGetDevicePointer(host as *mut _, 0)) }? as u64;
        Ok(registration)
    }
}

impl Region for Registration {
    fn address(&self) -> u64 {
        self.device
    }
}

impl Drop for Registration {
    fn drop(&mut self) {
        let _current = self.gpu.enter();
        // SAFETY: the registration is this value's own.
        let _ = unsafe { call!(hipHostUnregister(self.host as *mut _)) };
    }
}
