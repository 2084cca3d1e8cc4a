//! The program's own streams, and the memory that work on them can reach.

use std::ffi::c_void;

use rocshmem::{Backend, Stream};

use super::job;
use crate::Address;
use crate::job::Instance;

pub(super) type OptionalStream<'a> = Option<&'a *mut c_void>;

/// Queues work on a stream of the program's, which may destroy that whenever it likes. Without a GPU
/// a program has no streams, and the work is done on return.
///
/// # Safety
/// `raw` is a live stream of this PE's device.
pub(super) unsafe fn on_stream(
    raw: *mut c_void,
    work: impl FnOnce(&Stream) -> rocshmem::Result<()>,
) {
    let job = job();
    if !has_gpu(job) {
        let stream = job.ok(job.world.stream());
        return job.ok(work(&stream).and_then(|()| stream.synchronize()));
    }
    // SAFETY: the stream is the program's, which frees its allocations and teams only when its
    // streams are done with them.
    job.ok(unsafe { job.foreign_streams.lend(raw, work) });
}

fn has_gpu(job: &Instance) -> bool {
    job.world.device().backend != Backend::Cpu
}

pub(super) fn kernels_reach(job: &Instance, address: Address) -> bool {
    !has_gpu(job) || job.extension.device().is_device_memory(address as u64)
}
