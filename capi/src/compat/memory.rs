//! Allocation, peers' addresses, and the program's own registered buffers.

use std::collections::hash_map::Entry;
use std::ffi::c_int;

use rocshmem::Error;

use super::{job, state, status};
use crate::Address;
use crate::job::routine;

#[unsafe(no_mangle)]
extern "C" fn rocshmem_rs_align(alignment: usize, bytes: usize) -> Address {
    routine!("*_malloc or *_align", { job().align(alignment, bytes) })
}

#[unsafe(no_mangle)]
extern "C" fn rocshmem_rs_calloc(alignment: usize, count: usize, size: usize) -> Address {
    routine!("*_calloc", { job().calloc_aligned(count, size, alignment) })
}

#[unsafe(no_mangle)]
extern "C" fn rocshmem_rs_free(address: Address) {
    routine!("*_free", {
        job().free(address);
    })
}

#[unsafe(no_mangle)]
extern "C" fn rocshmem_rs_ptr(address: Address, pe: c_int) -> Address {
    routine!("*_ptr", {
        let job = job();
        let pointer = job
            .try_slice(address, 1)
            .and_then(|byte| job.world.ptr(byte, pe as usize).ok()?);
        pointer.map_or(0, |pointer| pointer as Address)
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn rocshmem_rs_register_buffer(address: Address, bytes: usize) -> c_int {
    routine!("*_buffer_register", {
        let world = &job().world;
        let mut buffers = state().buffers.lock();
        let Entry::Vacant(entry) = buffers.entry(address) else {
            return status(Err(Error::Invalid(format!(
                "a buffer is registered at {address:#x} already"
            ))));
        };
        // SAFETY: the routine's caller keeps the buffer until it unregisters it, or finalizes.
        let buffer = unsafe { world.register_buffer(address as *mut u8, bytes) };
        status(buffer.map(|buffer| _ = entry.insert(buffer)))
    })
}

#[unsafe(no_mangle)]
extern "C" fn rocshmem_rs_unregister_buffer(address: Address) -> c_int {
    routine!("*_buffer_unregister", {
        let buffer = state().buffers.lock().remove(&address);
        let unknown = || Error::Invalid(format!("no buffer is registered at {address:#x}"));
        status(buffer.map(drop).ok_or_else(unknown))
    })
}

#[unsafe(no_mangle)]
extern "C" fn rocshmem_rs_unregister_buffers() {
    routine!("*_buffer_unregister_all", state().buffers.lock().clear())
}
