//! Ending a PE's process for a global exit, so that its launcher reports the status.
//!
//! `mpirun` passes on any status but 0: a rank that has initialized MPI and exits with 0 is an
//! error to it, unless MPI has been told. `MPI_Finalize` tells it quietly, but may not run while
//! the program's threads could be in MPI. `MPI_Abort` may, and ends all ranks.

use std::ffi::{CStr, c_int, c_void};
use std::mem::transmute;
use std::thread;
use std::time::Instant;

use crate::environment;

/// `MPI_COMM_WORLD` in MPICH and the MPIs that share its ABI.
const MPICH_WORLD: usize = 0x4400_0000;

/// Ends this process without running its exit handlers, which would destroy what its other threads
/// still use. All PEs of the job are doing the same, and have flushed their output by `flushed`.
pub fn end_process(status: i32, flushed: Instant) -> ! {
    if status as u8 == 0 && environment::has_mpi_launcher() && is_mpi_running() {
        #[cfg(feature = "mpi")]
        crate::over_mpi::finalize_if_ours_alone();
        if is_mpi_running() {
            thread::sleep(flushed.saturating_duration_since(Instant::now()));
            abort_mpi();
        }
    }
    // SAFETY: `_exit` takes any status, and runs none of the program's code.
    unsafe { libc::_exit(status) }
}

/// MPI is looked up at run time, since a program may use one that this library was not built with.
fn symbol(name: &CStr) -> Option<*mut c_void> {
    // SAFETY: the name is a C string, and `RTLD_DEFAULT` needs no open library.
    let address = unsafe { libc::dlsym(libc::RTLD_DEFAULT, name.as_ptr()) };
    (!address.is_null()).then_some(address)
}

fn is_mpi_running() -> bool {
    type Query = unsafe extern "C" fn(*mut c_int) -> c_int;
    let ask = |name| {
        let mut flag = 0;
        // SAFETY: both queries have this type, and any thread may make them at any time.
        unsafe { transmute::<*mut c_void, Query>(symbol(name)?)(&mut flag) };
        Some(flag != 0)
    };
    ask(c"PMPI_Initialized") == Some(true) && ask(c"PMPI_Finalized") == Some(false)
}

/// Returns only if the MPI is of an unknown kind, or has been finalized meanwhile.
fn abort_mpi() {
    type Abort = unsafe extern "C" fn(usize, c_int) -> c_int;
    let open_mpi = symbol(c"ompi_mpi_comm_world").map(|address| address as usize);
    let world = open_mpi.or_else(|| symbol(c"MPIR_Dup_fn").map(|_| MPICH_WORLD));
    if let (Some(world), Some(abort), true) = (world, symbol(c"PMPI_Abort"), is_mpi_running()) {
        // SAFETY: a communicator is a pointer or an `int`, and either is passed in one register.
        unsafe { transmute::<*mut c_void, Abort>(abort)(world, 0) };
    }
}
