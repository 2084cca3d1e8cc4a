//! Initializing and finalizing MPI, and freeing our communicators.

use std::ffi::{c_int, c_void};
use std::mem::{self, ManuallyDrop};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use mpi::Threading;
use mpi::environment::{is_finalized, is_initialized};
use mpi::topology::SimpleCommunicator;
use mpi::traits::Communicator;
use parking_lot::Mutex;

use crate::Error;

/// Every duplicate that has not been freed. MPI itself is global, and so is this.
static DUPLICATES: Mutex<Vec<Duplicate>> = Mutex::new(Vec::new());

unsafe extern "C" {
    /// Like `atexit`, but the handler learns the exit status.
    fn on_exit(handler: extern "C" fn(c_int, *mut c_void), argument: *mut c_void) -> c_int;
}

pub(super) fn ensure_initialized() -> Result<(), Error> {
    let _one_at_a_time = DUPLICATES.lock();
    if is_finalized() {
        return Err(Error::Meeting(
            "the program has finalized MPI, which cannot be started again: init with a unique id"
                .into(),
        ));
    }
    if !is_initialized() {
        // Dropping the universe would finalize MPI, and rule out a second init.
        mem::forget(mpi::initialize_with_threading(Threading::Multiple));
        // SAFETY: the handler ignores its argument and does not unwind.
        unsafe { on_exit(finalize_at_exit, std::ptr::null_mut()) };
    }
    Ok(())
}

/// `MPI_Finalize` waits for all ranks, so it is skipped if they cannot be counted on.
extern "C" fn finalize_at_exit(status: c_int, _: *mut c_void) {
    let all_finalized = DUPLICATES
        .try_lock()
        .is_some_and(|all| all.iter().all(Duplicate::is_retired));
    if status == 0 && all_finalized && !is_finalized() {
        // SAFETY: we initialized MPI, it is not finalized, and no job of ours is using it.
        unsafe { mpi::ffi::MPI_Finalize() };
    }
}

/// Our private copy of a communicator.
///
/// Freeing one is collective and belongs on a thread that may call MPI. So it is never freed on
/// drop: finalizing retires it, and the next meeting frees it.
#[derive(Clone)]
pub(super) struct Duplicate(Arc<Shared>);

struct Shared {
    communicator: ManuallyDrop<SimpleCommunicator>,
    retired: AtomicBool,
}

// SAFETY: a communicator is a handle that is valid in the whole process. We call MPI with it on the
// thread that prepares a meeting, and on others only under `MPI_THREAD_MULTIPLE`.
unsafe impl Send for Shared {}
// SAFETY: as for `Send`.
unsafe impl Sync for Shared {}

impl Duplicate {
    pub fn of(communicator: &impl Communicator) -> Self {
        let unused = |old: &mut Self| old.is_retired() && Arc::strong_count(&old.0) == 1;
        let unused: Vec<_> = DUPLICATES.lock().extract_if(.., unused).collect();
        for old in unused.into_iter().filter_map(|old| Arc::into_inner(old.0)) {
            drop(ManuallyDrop::into_inner(old.communicator));
        }
        let communicator = ManuallyDrop::new(communicator.duplicate());
        let duplicate = Self(Arc::new(Shared {
            communicator,
            retired: AtomicBool::new(false),
        }));
        DUPLICATES.lock().push(duplicate.clone());
        duplicate
    }

    pub fn get(&self) -> &SimpleCommunicator {
        &self.0.communicator
    }

    pub fn retire(&self) {
        self.0.retired.store(true, Ordering::Release);
    }

    fn is_retired(&self) -> bool {
        self.0.retired.load(Ordering::Acquire)
    }
}
