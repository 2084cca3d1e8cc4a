//! The program's own buffers, registered as the local side of network transfers.

use std::ffi::c_int;

use rocshmem::Error;

use super::{JOB, job, status};
use crate::Address;
use crate::job::routine;

#[unsafe(no_mangle)]
unsafe extern "C" fn rocshmem_rs_register_buffer(address: Address, bytes: usize) -> c_int {
    routine!("rocshmem_buffer_register", {
        // SAFETY: the routine's caller keeps the buffer until it unregisters it, or finalizes.
        let buffer = unsafe { job().world.register_buffer(address as *mut u8, bytes) };
        status(buffer.map(|buffer| drop(JOB.expect().buffers.lock().insert(address, buffer))))
    })
}

#[unsafe(no_mangle)]
extern "C" fn rocshmem_rs_unregister_buffer(address: Address) -> c_int {
    routine!("rocshmem_buffer_unregister", {
        let buffer = JOB.expect().buffers.lock().remove(&address);
        let unknown = || Error::Invalid(format!("no buffer is registered at {address:#x}"));
        status(buffer.map(drop).ok_or_else(unknown))
    })
}

#[unsafe(no_mangle)]
extern "C" fn rocshmem_rs_unregister_buffers() {
    routine!(
        "rocshmem_buffer_unregister_all",
        JOB.expect().buffers.lock().clear()
    )
}
