//! What all Python objects of one world share.

use std::cell::Cell;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Weak};

use parking_lot::{MappedRwLockReadGuard, Mutex, RwLock, RwLockReadGuard};
use pyo3::prelude::*;
use rocshmem::ext::{Extension, ForeignStreams};
use rocshmem::{Backend, Error, Result, World};

use crate::errors::exception;
use crate::reclaim::{Borrowed, Dropped};

/// This process's jobs. Only a thread with the GIL takes the lock, so a fork finds it free.
static JOBS: Mutex<Vec<Weak<Job>>> = Mutex::new(Vec::new());

pub(crate) struct Job {
    pub extension: Extension,
    pub foreign_streams: ForeignStreams,
    /// Absent from the start of finalize.
    world: RwLock<Option<World>>,
    pub dropped: Arc<Dropped>,
    pub dropped_teams: Dropped,
    pub borrowed: Borrowed,
    /// Whether the program has been given the job's failure, or has no need of it.
    is_failure_excused: AtomicBool,
}

impl Job {
    pub fn new(_: Python<'_>, world: World) -> Arc<Self> {
        let job = Arc::new(Self {
            extension: world.extension(),
            foreign_streams: ForeignStreams::new(world.extension()),
            world: RwLock::new(Some(world)),
            dropped: Arc::default(),
            dropped_teams: Dropped::default(),
            borrowed: Borrowed::default(),
            is_failure_excused: AtomicBool::new(false),
        });
        let mut jobs = JOBS.lock();
        jobs.retain(|other| other.strong_count() > 0);
        jobs.push(Arc::downgrade(&job));
        job
    }

    /// Finalize waits for the result, so only code without the GIL may hold it.
    pub fn world(&self) -> Result<MappedRwLockReadGuard<'_, World>> {
        self.extension.check_not_forked()?;
        RwLockReadGuard::try_map(self.world.read_recursive(), Option::as_ref)
            .map_err(|_| Error::Finalized)
    }

    pub fn take_world(&self) -> Result<Option<World>> {
        self.extension.check_not_forked()?;
        Ok(self.world.write().take())
    }

    /// The ordinal of this PE's GPU, if it has one.
    pub fn gpu(&self) -> Option<usize> {
        let device = self.extension.device().info();
        (device.backend != Backend::Cpu).then_some(device.ordinal)
    }

    /// Makes a `call` that may wait, without the GIL. If a signal handler raises meanwhile, the job
    /// fails, and this gives the handler's exception.
    pub fn wait<T: Send>(
        &self,
        py: Python<'_>,
        call: impl FnOnce() -> Result<T> + Send,
    ) -> PyResult<T> {
        let (result, raised) = py.detach(|| {
            let raised = Cell::new(None);
            let check =
                |py: Python<'_>| py.check_signals().inspect_err(|_| self.fail_neighbours(py));
            let is_interrupted = || match Python::try_attach(check) {
                Some(Err(error)) => {
                    raised.set(Some(error));
                    true
                }
                _ => false,
            };
            let result = self.extension.interruptible(is_interrupted, call);
            (result, raised.take())
        });
        let result = result.map_err(|error| self.raise(error));
        raised.map_or(result, Err)
    }

    /// Fails the other jobs on this one's GPU, whose kernels may be what a wait is held by.
    fn fail_neighbours(&self, _: Python<'_>) {
        let Some(gpu) = self.gpu() else { return };
        let jobs = Vec::from_iter(JOBS.lock().iter().filter_map(Weak::upgrade));
        for job in jobs {
            if job.gpu() == Some(gpu) && !std::ptr::eq(&*job, self) {
                job.extension.fail("it was interrupted");
            }
        }
    }

    pub fn raise(&self, error: Error) -> PyErr {
        if matches!(error, Error::Job(_)) {
            self.excuse_failure();
        }
        exception(error)
    }

    pub fn excuse_failure(&self) {
        self.is_failure_excused.store(true, Ordering::Relaxed);
    }

    pub fn is_failure_excused(&self) -> bool {
        self.is_failure_excused.load(Ordering::Relaxed)
    }
}
