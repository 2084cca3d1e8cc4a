//! Initializing and finalizing MPI, and freeing our communicators.
//!
//! If we have initialized MPI, we finalize it when the process exits with status 0 and every job is
//! finalized: in an exit handler if the program does not use MPI, and else after its destructors.

use std::ffi::{c_int, c_void};
use std::mem::{self, ManuallyDrop};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, mpsc};
use std::time::Duration;
use std::{process, ptr, thread};

use mpi::environment::is_finalized;
use mpi::topology::SimpleCommunicator;
use mpi::traits::Communicator;
use parking_lot::{Mutex, RwLock};

use super::profiling;
use crate::Error;

/// How long a global exit waits for our own calls to MPI, and then for the other ranks.
const EXIT_LIMIT: Duration = Duration::from_secs(10);

/// Our threads hold it for reading while they call MPI. A global exit locks it for writing, and
/// never unlocks it.
pub(super) static CALLS: RwLock<()> = RwLock::new(());

/// Every duplicate that has not been freed. MPI itself is global, and so is this.
static DUPLICATES: Mutex<Vec<Duplicate>> = Mutex::new(Vec::new());

/// Whether the process in which we initialized MPI is exiting with status 0.
static IS_EXITING_WITH_0: AtomicBool = AtomicBool::new(false);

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
    if profiling::initialize() {
        let owner = ptr::without_provenance_mut(process::id() as usize);
        // SAFETY: the handler takes its argument for a number, and does not unwind.
        unsafe { on_exit(note_exit, owner) };
        // A static link keeps only the parts of the library that something refers to.
        std::hint::black_box(&FINALIZE_LAST);
    }
    Ok(())
}

/// MPI is best finalized here, before its own exit handlers. But older handlers and destructors of
/// the program have yet to run, and may use MPI or an open job.
extern "C" fn note_exit(status: c_int, owner: *mut c_void) {
    // A forked child is no rank.
    if owner.addr() != process::id() as usize {
        return;
    }
    IS_EXITING_WITH_0.store(status == 0, Ordering::Relaxed);
    if profiling::is_ours_alone() {
        finalize_at_exit();
    }
}

/// The lowest priority runs last: after the program's destructors, and after the C interface has
/// finalized its job at priority 100.
#[used]
#[unsafe(link_section = ".fini_array.00099")]
static FINALIZE_LAST: extern "C" fn() = finalize_at_exit;

/// `MPI_Finalize` waits for all ranks, so it is skipped if they cannot be counted on.
extern "C" fn finalize_at_exit() {
    if !IS_EXITING_WITH_0.load(Ordering::Relaxed) {
        return;
    }
    let _calling = CALLS.read_recursive();
    let all_finalized = DUPLICATES
        .try_lock()
        .is_some_and(|all| all.iter().all(Duplicate::is_retired));
    if all_finalized && !is_finalized() {
        // SAFETY: we initialized MPI, it is not finalized, and no job of ours is using it.
        unsafe { mpi::ffi::MPI_Finalize() };
    }
}

/// For a global exit, in which all ranks do this. Our later calls to MPI never return.
pub(crate) fn finalize_if_ours_alone() {
    if !profiling::is_ours_alone() {
        return;
    }
    let Some(alone) = CALLS.try_write_for(EXIT_LIMIT) else {
        return;
    };
    mem::forget(alone);
    let (finished, waiting) = mpsc::channel::<()>();
    // On a thread of its own, since `MPI_Finalize` would wait without end for a stopped rank.
    let _ = thread::Builder::new().spawn(move || {
        if !is_finalized() {
            // SAFETY: we initialized MPI, and neither the program nor a thread of ours is using it.
            unsafe { mpi::ffi::MPI_Finalize() };
        }
        drop(finished);
    });
    let _ = waiting.recv_timeout(EXIT_LIMIT);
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
// SAFETY: threads call MPI with it at the same time only under `MPI_THREAD_MULTIPLE`.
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
