//! Private device memory, and registered host memory.

use cudarc::driver::sys;

use super::context::{Context, call, query};
use super::virtual_memory::{Physical, Reservation, properties};
use crate::gpu::DriverMemory;
use crate::{Region, Result};

pub(super) fn allocate(context: Context, bytes: usize) -> Result<DriverMemory> {
    let _current = context.enter()?;
    // SAFETY: it writes only to its first argument.
    let address = unsafe { query!(cuMemAlloc_v2(bytes)) }?;
    Ok(DriverMemory::new(address, move || {
        let _current = context.enter();
        // SAFETY: the allocation is the result's own.
        let _ = unsafe { call!(cuMemFree_v2(address)) };
    }))
}

/// Private memory that the bypass reaches as it does a heap.
pub(super) struct Piece(Reservation);

impl Piece {
    /// The reservation's context is current.
    pub fn filling(reserved: Reservation) -> Result<Self> {
        let memory = Physical::new(reserved.bytes, &properties(reserved.device))?;
        reserved.map(reserved.start, reserved.bytes, &memory)?;
        Ok(Self(reserved))
    }
}

impl Region for Piece {
    fn address(&self) -> u64 {
        self.0.start
    }
}

impl Drop for Piece {
    fn drop(&mut self) {
        // Unlike `cuMemFree`, unmapping need not wait for kernels, which may still be draining.
        let _current = self.0.context.enter();
        // SAFETY: it takes no arguments.
        let _ = unsafe { call!(cuCtxSynchronize()) };
    }
}

/// # Safety
/// The range stays mapped while the result lives.
pub(super) unsafe fn register(
    context: Context,
    host: u64,
    bytes: usize,
    flags: u32,
) -> Result<DriverMemory> {
    let _current = context.enter()?;
    let flags = flags | sys::CU_MEMHOSTREGISTER_PORTABLE | sys::CU_MEMHOSTREGISTER_DEVICEMAP;
    // SAFETY: the caller keeps the range mapped.
    unsafe { call!(cuMemHostRegister_v2(host as *mut _, bytes, flags)) }?;
    let mut registration = DriverMemory::new(0, move || {
        let _current = context.enter();
        // SAFETY: the registration is the result's own.
        let _ = unsafe { call!(cuMemHostUnregister(host as *mut _)) };
    });
    // SAFETY: the range has just been registered.
    registration.address = unsafe { query!(cuMemHostGetDevicePointer_v2(host as *mut _, 0)) }?;
    Ok(registration)
}
