//! Streams: our own, and those that calls are given.

use std::sync::Arc;

use pyo3::exceptions::{PyTypeError, PyValueError};
use pyo3::intern;
use pyo3::prelude::*;
use rocshmem::Result;

use crate::job::Job;
use crate::operand::Operand;

#[pyclass(frozen, subclass, module = "rocshmem._native")]
pub(crate) struct Stream {
    stream: rocshmem::Stream,
    job: Arc<Job>,
}

#[pymethods]
impl Stream {
    #[new]
    fn new(py: Python<'_>, world: &crate::world::World) -> PyResult<Self> {
        let job = world.job.clone();
        let stream = job.wait(py, || job.world()?.stream())?;
        Ok(Self { stream, job })
    }

    /// The `cudaStream_t` or `hipStream_t`; 0 on the CPU.
    #[getter]
    fn handle(&self) -> usize {
        self.stream.raw() as usize
    }

    /// Waits for all work on the stream, and raises `JobError` if its results cannot be trusted.
    fn synchronize(&self, py: Python<'_>) -> PyResult<()> {
        self.job.wait(py, || self.stream.synchronize())?;
        self.job.borrowed.release_unused(&self.job.extension);
        Ok(())
    }
}

/// A call's stream argument.
#[derive(Clone, Copy)]
pub(crate) enum Queue<'a> {
    Ours(&'a rocshmem::Stream),
    /// The handle of one of the program's.
    Foreign(usize),
}

impl<'a> Queue<'a> {
    pub fn of(job: &Job, stream: &'a Bound<'_, PyAny>) -> PyResult<Self> {
        if let Ok(ours) = stream.cast::<Stream>() {
            let ours = ours.get();
            // Another world's stream on the same GPU is as good as any of the program's.
            if std::ptr::eq(&*ours.job, job) {
                return Ok(Self::Ours(&ours.stream));
            } else if ours.job.gpu().is_none() || ours.job.gpu() != job.gpu() {
                return Err(PyValueError::new_err("the stream belongs to another world"));
            }
        }
        let handle = handle_of(stream)?;
        match job.gpu() {
            Some(_) => Ok(Self::Foreign(handle)),
            None => Err(PyValueError::new_err(
                "the stream is a GPU's, but the world is on cpu",
            )),
        }
    }

    /// Queues `work`. That waits while the driver's queue is full, so the GIL is released.
    pub fn run(
        self,
        py: Python<'_>,
        job: &Job,
        work: impl FnOnce(&rocshmem::Stream) -> Result<()> + Send,
    ) -> PyResult<()> {
        job.wait(py, || match self {
            Self::Ours(stream) => work(stream),
            // SAFETY: the program has given it as a stream. Allocations and teams are reused only
            // after a wait for the whole device, in `Dropped::reclaim` or in `Team::destroy`.
            Self::Foreign(handle) => unsafe { job.foreign_streams.lend(handle as *mut _, work) },
        })
    }

    /// Keeps the operands of the work that has just been queued for as long as it needs them.
    pub fn keep(self, job: &Job, operands: impl IntoIterator<Item = Operand>) {
        if let Self::Ours(_) = self {
            let ordinary = operands.into_iter().filter(|it| it.in_heap(job).is_none());
            ordinary.for_each(|operand| job.borrowed.keep(&job.extension, operand));
        }
    }
}

fn handle_of(stream: &Bound<'_, PyAny>) -> PyResult<usize> {
    let py = stream.py();
    if stream.is_exact_instance_of::<pyo3::types::PyInt>() {
        return stream.extract();
    }
    // PyTorch's name, and CuPy's.
    for name in [intern!(py, "cuda_stream"), intern!(py, "ptr")] {
        if let Some(handle) = stream.getattr_opt(name)? {
            return handle.extract();
        }
    }
    match stream.getattr_opt(intern!(py, "__cuda_stream__"))? {
        Some(protocol) => Ok(protocol.call0()?.extract::<(u32, usize)>()?.1),
        None => Err(PyTypeError::new_err(format!(
            "stream is a {}, which is neither a stream nor its handle",
            stream.get_type().name()?
        ))),
    }
}
