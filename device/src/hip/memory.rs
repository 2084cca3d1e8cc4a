//! Private device memory, and host memory that kernels can reach.

use std::ffi::c_uint;

use hip_sys::hiprt as sys;

use super::runtime::{Gpu, MALLOC_UNCACHED, call, query};
use crate::gpu::DriverMemory;
use crate::{Error, Result};

pub(super) fn private(gpu: Gpu, bytes: usize) -> Result<DriverMemory> {
    allocate(gpu, bytes, sys::hipDeviceMallocDefault)
}

/// Memory on which running kernels, peers and copies see each other's writes. Plain device
/// memory promises that at kernel boundaries only.
pub(super) fn coherent(gpu: Gpu, bytes: usize) -> Result<DriverMemory> {
    allocate(gpu, bytes, MALLOC_UNCACHED)
        .or_else(|_| allocate(gpu, bytes, sys::hipDeviceMallocFinegrained))
        .map_err(Error::at(&format!(
            "allocating {bytes} bytes of fine-grained device memory"
        )))
}

fn allocate(gpu: Gpu, bytes: usize, flags: c_uint) -> Result<DriverMemory> {
    let _current = gpu.enter()?;
    // SAFETY: it writes only to its first argument.
    let address = unsafe { query!(hipExtMallocWithFlags(bytes, flags)) }? as u64;
    Ok(DriverMemory::new(address, move || {
        let _current = gpu.enter();
        // SAFETY: the allocation is the result's own, and the runtime waits for running kernels.
        let _ = unsafe { call!(hipFree(address as *mut _)) };
    }))
}

/// # Safety
/// The range stays mapped while the result lives.
pub(super) unsafe fn register(gpu: Gpu, host: u64, bytes: usize) -> Result<DriverMemory> {
    let _current = gpu.enter()?;
    // Registered memory is fine-grained, and so coherent, unless a flag says otherwise.
    let flags = sys::hipHostRegisterPortable | sys::hipHostRegisterMapped;
    // SAFETY: the caller keeps these pages mapped while the result lives.
    unsafe { call!(hipHostRegister(host as *mut _, bytes, flags)) }?;
    let mut registration = DriverMemory::new(0, move || {
        let _current = gpu.enter();
        // SAFETY: the registration is the result's own.
        let _ = unsafe { call!(hipHostUnregister(host as *mut _)) };
    });
    // SAFETY: the range has just been registered.
    registration.address = unsafe { query!(hipHostGetDevicePointer(host as *mut _, 0)) }? as u64;
    Ok(registration)
}
