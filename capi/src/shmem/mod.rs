//! `<shmem.h>`. Rust joins the job, allocates and makes teams; the device library, compiled for the
//! host in `core/`, does everything that touches a peer's memory.
//!
//! # Safety
//! Each `unsafe` function here needs the pointers that it is given to be what the specification
//! says of the routine's arguments. Symmetric addresses are checked, and local ones cannot be.

mod atomics;
mod collectives;
mod core;
mod environment;
mod exports;
mod rma;
mod setup;
mod statics;
mod sync;
mod teams;

use rocshmem_abi::ContextData;

use crate::Address;
use crate::job::{Handle, Job, Singleton};

struct State {
    job: Job,
    statics: statics::Statics,
}

static JOB: Singleton<State> = Singleton::new("shmem_init");

#[inline]
fn job() -> &'static Job {
    &JOB.expect().job
}

/// Lets `call` use the core on a context or team, and ends the job if that has failed. It is given
/// the function that turns a program's addresses into the ones that the core takes.
#[inline(always)]
fn with_core<R>(
    handle: Handle,
    call: impl FnOnce(&ContextData, &dyn Fn(Address) -> Address) -> R,
) -> R {
    let State { job, statics } = JOB.expect();
    job.world.expect_traffic();
    let result = call(job.view(handle), &|address| statics.in_heap(address));
    job.ok(job.world.check());
    result
}
