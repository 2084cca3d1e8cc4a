//! Which kernel, block and thread each OS thread is running, for signal handlers and stall reports.

use std::cell::Cell;
use std::fmt;
use std::ptr;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Instant;

use parking_lot::Mutex;
use rocshmem_abi::{CpuModule, Dim3};

use crate::{RunningKernel, Shape};

/// The coordinates of the `index`th point of `extent`.
pub(super) fn point(index: u64, extent: Dim3) -> Dim3 {
    let (width, height) = (u64::from(extent.x), u64::from(extent.y));
    Dim3 {
        x: (index % width) as u32,
        y: (index / width % height) as u32,
        z: (index / width / height) as u32,
    }
}

/// Prints as `(x, y, z)`.
pub(super) struct Point(pub Dim3);

impl fmt::Display for Point {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "({}, {}, {})", self.0.x, self.0.y, self.0.z)
    }
}

/// An OS thread that runs blocks of one launch. Only that thread writes the atomics, and a reader
/// that sees them out of step merely names another thread.
pub(super) struct Worker {
    pub kernel: Arc<str>,
    pub module: CpuModule,
    pub shape: Shape,
    pub pe: usize,
    pub block: AtomicU64,
    pub thread: AtomicU64,
    /// How often a fiber has been resumed.
    pub turns: AtomicU64,
    /// How many of those turns have ended in a barrier, a wait of the library's or a return.
    pub steps: AtomicU64,
}

/// Adds 1 to a counter that has one writer.
pub(super) fn count(counter: &AtomicU64) {
    counter.store(counter.load(Ordering::Relaxed) + 1, Ordering::Relaxed);
}

/// Allocates nothing, so a signal handler may use it.
impl fmt::Display for Worker {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let at = |index: &AtomicU64, extent| Point(point(index.load(Ordering::Relaxed), extent));
        let block = at(&self.block, self.shape.blocks);
        let thread = at(&self.thread, self.shape.threads);
        write!(
            formatter,
            "kernel `{}`, block {block}, thread {thread}",
            self.kernel
        )
    }
}

thread_local!(static CURRENT: Cell<*const Worker> = const { Cell::new(ptr::null()) });

/// Calls `look` if this thread is a worker. A signal handler may do so.
pub(super) fn with_current<T>(look: impl FnOnce(&Worker) -> T) -> Option<T> {
    // SAFETY: `Workers::run` keeps the worker alive for as long as the pointer is set.
    unsafe { CURRENT.get().as_ref() }.map(look)
}

struct Watched {
    worker: Arc<Worker>,
    /// Its `steps`, and when they were first seen.
    seen: Option<(u64, Instant)>,
}

/// A device's workers that run the program's kernels.
#[derive(Default)]
pub(super) struct Workers(Mutex<Vec<Watched>>);

impl Workers {
    /// Makes this thread `worker` during `work`.
    pub fn run<T>(&self, worker: &Arc<Worker>, work: impl FnOnce() -> T) -> T {
        struct Leave<'a>(&'a Workers, &'a Arc<Worker>);
        impl Drop for Leave<'_> {
            fn drop(&mut self) {
                CURRENT.set(ptr::null());
                (self.0.0.lock()).retain(|other| !Arc::ptr_eq(&other.worker, self.1));
            }
        }
        self.0.lock().push(Watched {
            worker: worker.clone(),
            seen: None,
        });
        let _leave = Leave(self, worker);
        CURRENT.set(Arc::as_ptr(worker));
        work()
    }

    /// One for each worker.
    pub fn list(&self) -> Vec<RunningKernel> {
        let now = Instant::now();
        let describe = |Watched { worker, seen }: &mut Watched| {
            let steps = worker.steps.load(Ordering::Relaxed);
            seen.take_if(|seen| seen.0 != steps);
            let at = |index: &AtomicU64, extent| point(index.load(Ordering::Relaxed), extent);
            RunningKernel {
                name: worker.kernel.clone(),
                blocks: worker.shape.block_count(),
                resident_blocks: super::module::resident_blocks(&worker.shape),
                block: at(&worker.block, worker.shape.blocks),
                thread: at(&worker.thread, worker.shape.threads),
                in_own_code: now - seen.get_or_insert((steps, now)).1,
            }
        };
        self.0.lock().iter_mut().map(describe).collect()
    }
}
