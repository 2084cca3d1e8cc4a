//! The program's own buffers, registered as the local side of network transfers.

use std::collections::hash_map::Entry;
use std::ffi::c_int;

use rocshmem::Error;

use super::{JOB, job, status};
use crate::Address;
use crate::job::routine;

#[unsafe(no_mangle)]
unsafe extern "C" fn rocshmem_rs_register_buffer(address: Address, bytes: usize) -> c_int {
    routine!("rocshmem_buffer_register", {
        let world = &job().world;
        let mut buffers = JOB.expect().buffers.lock();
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
