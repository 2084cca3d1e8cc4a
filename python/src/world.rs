//! The native part of `rocshmem.World`: joining a job, allocating, and leaving.

use std::ffi::{c_int, c_void};
use std::fmt::Display;
use std::sync::Arc;
use std::time::Duration;

use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::pybacked::PyBackedBytes;
use rocshmem::ext::output::report;
use rocshmem::settings::DeviceChoice;
use rocshmem::{Backend, Builder, Meeting, Settings, UniqueId, probe};

use crate::dtype::Dtype;
use crate::errors::{InitError, natural};
use crate::job::Job;
use crate::memory::Memory;
use crate::operand::Operand;
use crate::stream::Queue;
use crate::team::Team;

fn init_error(cause: impl Display) -> PyErr {
    InitError::new_err(cause.to_string())
}

#[pyfunction]
pub(crate) fn host_id() -> Vec<u8> {
    rocshmem::ext::host_id().into()
}

/// With `hosts`, for PEs that have those [`host_id`]s.
#[pyfunction]
pub(crate) fn unique_id(hosts: Option<Vec<[u8; 16]>>) -> PyResult<Vec<u8>> {
    let settings = Settings::from_env().map_err(init_error)?;
    let id = match hosts {
        Some(hosts) => UniqueId::for_hosts(&hosts, &settings),
        None => UniqueId::new(&settings),
    };
    Ok(id.map_err(init_error)?.as_bytes().into())
}

/// PyTorch calls the GPUs of both vendors "cuda". Without any, init reports why there is none.
fn gpu_vendor(setting: DeviceChoice) -> DeviceChoice {
    let is_amd = || probe::devices(Backend::Cuda).is_err() && probe::devices(Backend::Hip).is_ok();
    match setting {
        DeviceChoice::Cuda | DeviceChoice::Hip => setting,
        _ if is_amd() => DeviceChoice::Hip,
        _ => DeviceChoice::Cuda,
    }
}

#[pyclass(frozen, module = "rocshmem._native")]
pub(crate) struct World {
    pub job: Arc<Job>,
}

#[pymethods]
impl World {
    #[new]
    fn init(
        py: Python<'_>,
        meeting: Option<(PyBackedBytes, i64, i64)>,
        wants_gpu: Option<bool>,
        ordinal: Option<usize>,
        timeout: Option<Duration>,
        needed_bytes: Option<u64>,
    ) -> PyResult<Self> {
        let mut builder = Builder::new().settings(|settings| match wants_gpu {
            Some(true) => settings.device = gpu_vendor(settings.device),
            Some(false) => settings.device = DeviceChoice::Cpu,
            None => {}
        });
        if let Some(timeout) = timeout {
            builder = builder.settings(|settings| {
                settings.timeout = Some(settings.timeout.map_or(timeout, |set| set.min(timeout)));
            });
        }
        if let Some(bytes) = needed_bytes {
            // An AMD GPU's heap cannot grow, so by default it is large.
            builder = builder.settings(|settings| {
                if settings.device == DeviceChoice::Hip && settings.heap_size == 0 {
                    settings.heap_size = bytes;
                }
            });
        }
        if let Some(ordinal) = ordinal {
            builder = builder.gpu(ordinal);
        }
        if let Some((id, pe, n_pes)) = meeting {
            builder = builder.meeting(Meeting::UniqueId {
                id: UniqueId::from_bytes(&id).map_err(init_error)?,
                pe: natural("pe", pe)?,
                n_pes: natural("n_pes", n_pes)?,
            });
        }
        // A meeting has no hook for Ctrl-C, so another thread waits in it.
        let pending = builder.init_in_background().map_err(init_error)?;
        while !pending.is_ready() {
            py.detach(|| std::thread::sleep(Duration::from_millis(2)));
            py.check_signals()?;
        }
        let world = py.detach(|| pending.wait()).map_err(init_error)?;
        let job = Job::new(py, world);
        Ok(Self { job })
    }

    #[getter]
    fn backend(&self) -> String {
        self.job.extension.device().info().backend.to_string()
    }

    #[getter]
    fn gpu(&self) -> Option<usize> {
        self.job.gpu()
    }

    /// After how long a wait fails the job, and after how long it is reported.
    fn wait_limits(&self) -> (Option<Duration>, Duration) {
        let settings = self.job.extension.settings();
        (settings.timeout, settings.stall_report)
    }

    fn transports(&self, py: Python<'_>) -> PyResult<String> {
        self.job.wait(py, || Ok(self.job.world()?.transports()))
    }

    /// The team of all PEs, and that of the mapped ones.
    fn teams(&self, py: Python<'_>) -> PyResult<(Team, Team)> {
        self.job.wait(py, || {
            let (job, world) = (&self.job, self.job.world()?);
            Ok((
                Team::new(job, world.team_world()),
                Team::new(job, world.team_shared()),
            ))
        })
    }

    /// First waits up to `patience` seconds for the device, if that lets it reuse dropped memory.
    fn allocate(
        &self,
        py: Python<'_>,
        count: u128,
        dtype: &str,
        is_zeroed: bool,
        patience: f64,
    ) -> PyResult<Memory> {
        let (job, dtype) = (&*self.job, Dtype::named(dtype)?);
        let bytes = usize::try_from(count.saturating_mul(dtype.size as u128));
        let bytes = bytes.map_err(|_| PyValueError::new_err("the shape is too large"))?;
        let sym = job.wait(py, || {
            let world = job.world()?;
            let patience = Duration::from_secs_f64(patience);
            job.dropped.reclaim(&job.extension, patience)?;
            match is_zeroed {
                true => world.alloc_zeroed(bytes),
                false => world.alloc(bytes),
            }
        })?;
        Ok(Memory::of(job, sym, dtype))
    }

    fn is_symmetric(&self, array: &Bound<'_, PyAny>) -> PyResult<bool> {
        Ok(Operand::of("x", array)?.in_heap(&self.job).is_some())
    }

    fn all_gather_bytes(
        &self,
        py: Python<'_>,
        call: &str,
        data: PyBackedBytes,
    ) -> PyResult<Vec<Vec<u8>>> {
        (self.job).wait(py, || self.job.extension.gather(call, Ok(data.to_vec())))
    }

    /// Waits for one of the program's streams.
    fn synchronize(&self, stream: &Bound<'_, PyAny>) -> PyResult<()> {
        Queue::of(&self.job, stream)?.run(stream.py(), &self.job, rocshmem::Stream::synchronize)
    }

    /// Waits for all streams of the device, whoever has made them.
    fn synchronize_device(&self, py: Python<'_>) -> PyResult<()> {
        let world = &self.job.extension;
        (self.job).wait(py, || world.drain().and_then(|()| world.check()))
    }

    fn check(&self) -> PyResult<()> {
        (self.job.extension.check()).map_err(|error| self.job.raise(error))
    }

    /// Fails the job, and waits for nothing.
    fn fail(&self, py: Python<'_>, cause: &str) {
        py.detach(|| self.job.extension.fail(cause));
    }

    /// Fails the job, and waits until this PE's kernels have drained.
    fn abort(&self, py: Python<'_>, cause: &str) {
        let world = &self.job.extension;
        let _ = self.job.wait(py, || {
            let failure = world.fail(cause);
            world.drain().and(Err::<(), _>(failure))
        });
    }

    /// Completes this PE's work, and tells the others that they wait for it in vain from now on.
    fn announce_exit(&self, py: Python<'_>) {
        let world = &self.job.extension;
        // Finalize gives the same errors again.
        let _ = self.job.wait(py, || {
            let _ = world.drain().and_then(|()| world.deliver_everything());
            if self.job.world().and_then(|world| world.quiet()).is_ok() {
                world.announce_exit();
            }
            Ok(())
        });
    }

    fn finalize(&self, py: Python<'_>) -> PyResult<()> {
        let job = &*self.job;
        job.wait(py, || {
            let Some(world) = job.take_world()? else {
                return Ok(());
            };
            let finalized = world.finalize();
            job.dropped.close();
            job.dropped_teams.close();
            finalized
        })?;
        job.borrowed.release_unused(&job.extension);
        Ok(())
    }

    /// Says that every result has been checked, so that a failure from now on harms nothing.
    fn excuse_failure(&self) {
        self.job.excuse_failure();
    }

    /// A failure that the program has not been given must not end in a status of 0.
    fn finalize_at_exit(&self, py: Python<'_>) {
        let is_excused = self.job.is_failure_excused();
        if self.job.extension.check_not_forked().is_ok()
            && let Err(error) = self.finalize(py)
            && !is_excused
        {
            report(error.value(py));
            // SAFETY: the function may run at any exit.
            unsafe { on_exit(turn_success_into_failure, std::ptr::null_mut()) };
        }
    }
}

unsafe extern "C" {
    fn on_exit(function: extern "C" fn(c_int, *mut c_void), argument: *mut c_void) -> c_int;
}

/// Runs after the interpreter has closed its files, which `os._exit` in a Python handler would not.
extern "C" fn turn_success_into_failure(status: c_int, _: *mut c_void) {
    if status == 0 {
        // SAFETY: neither call takes memory of ours.
        unsafe {
            libc::fflush(std::ptr::null_mut());
            libc::_exit(1);
        }
    }
}
