//! Work in stream order.

mod launch;
mod operations;

pub use self::launch::CollectiveLaunch;

use std::borrow::Cow;
use std::sync::Arc;

use rocshmem_device::Duty;

use crate::Result;
use crate::job::Runtime;
use crate::op::Target;
use crate::sym::Resource;
use crate::trace::{Details, HostCall, Label, Trace};
use crate::usage::Tracked;

/// An ordered queue of kernels and communication. Its calls check their arguments and return at
/// once; failures of the work itself show in [`synchronize`](Self::synchronize).
///
/// Dropping a stream does not wait for its work, which goes on, unless the stream was adopted.
pub struct Stream {
    pub(super) tracked: Arc<Tracked>,
    is_adopted: bool,
    /// False for the library's own, whose work a trace shows as the host's calls.
    is_timed: bool,
    /// True for the second handle that [`within_host`](Self::within_host) lends.
    pub(super) is_within_host: bool,
    pub(super) runtime: Arc<Runtime>,
}

impl Stream {
    /// One for the host's non-blocking calls.
    pub(super) fn own(runtime: &Arc<Runtime>) -> Result<Self> {
        runtime.monitor.check_not_forked()?;
        let stream = runtime.device.create_stream_for(Duty::HostCalls)?;
        let mut stream = Self::over(runtime, stream, false);
        stream.is_timed = false;
        Ok(stream)
    }

    pub(super) fn over(
        runtime: &Arc<Runtime>,
        stream: Box<dyn rocshmem_device::Stream>,
        is_adopted: bool,
    ) -> Self {
        Self::with(runtime, runtime.usage.track(stream), is_adopted)
    }

    /// A stream of the program's, of whose work nothing is noted.
    ///
    /// # Safety
    /// `raw` is a live stream of this PE's device and context whenever the result is used.
    pub(super) unsafe fn foreign(
        runtime: &Arc<Runtime>,
        raw: *mut std::ffi::c_void,
    ) -> Result<Self> {
        // SAFETY: the caller vouches for the stream.
        let stream = unsafe { runtime.device.adopt_stream(raw as usize) }?;
        runtime.expect_foreign_kernels();
        Ok(Self::with(runtime, runtime.usage.unlisted(stream), false))
    }

    fn with(runtime: &Arc<Runtime>, tracked: Arc<Tracked>, is_adopted: bool) -> Self {
        Self {
            tracked,
            is_adopted,
            is_timed: true,
            is_within_host: false,
            runtime: runtime.clone(),
        }
    }

    /// Waits for all work on the stream, and for what it has sent over the network.
    ///
    /// # Errors
    /// [`Error::Job`](crate::Error::Job) if any PE has failed. Results then mean nothing. Or,
    /// once, the error of a collective that a kernel of this PE was refused; the job can then go on.
    /// A kernel does not know its stream, so every stream that had work under way gives that error.
    pub fn synchronize(&self) -> Result<()> {
        let monitor = &self.runtime.monitor;
        monitor.check_not_forked()?;
        let _call = HostCall::new("synchronize");
        self.runtime.describe_call(|_| ());
        let calls = self.tracked.calls();
        let complete = self.tracked.synchronize().and_then(|()| {
            if let Some(trace) = &self.runtime.trace {
                trace.compare_clocks();
            }
            if let Some(strict) = self.runtime.checks.strict() {
                strict.deliver_for_kernels()?;
            }
            self.runtime.paths.quiet_network()
        });
        complete.inspect_err(|_| monitor.say_awaited(|| "a stream".into()))?;
        monitor.launches().forget(self.id(), calls);
        self.runtime.usage.take_refusal(&self.tracked, calls)
    }

    /// Lends this stream to `calls`, whose atomics and signals are then like those of
    /// [`Context::within_host`](crate::Context::within_host).
    pub fn within_host<T>(&self, calls: impl FnOnce(&Self) -> T) -> T {
        calls(&Self {
            tracked: self.tracked.clone(),
            is_within_host: true,
            runtime: self.runtime.clone(),
            ..*self
        })
    }

    /// A number that no other stream of its world has had. It is not 0.
    pub fn id(&self) -> u64 {
        self.tracked.id()
    }

    /// The `cudaStream_t` or `hipStream_t`, for the program's own calls. Null on the CPU.
    pub fn raw(&self) -> *mut std::ffi::c_void {
        self.tracked.stream().raw() as *mut _
    }

    /// Lets go of an adopted stream without waiting for its work.
    ///
    /// # Safety
    /// The allocations and teams that this work uses outlive it.
    pub unsafe fn forget(mut self) {
        self.is_adopted = false;
        self.runtime.usage.untrack(&self.tracked);
    }

    /// Queues work that touches these resources.
    pub(super) fn queue(
        &self,
        resources: impl IntoIterator<Item = Resource>,
        work: impl FnOnce(&dyn rocshmem_device::Stream) -> rocshmem_device::Result<()>,
    ) -> Result<()> {
        let _admitted = self.runtime.monitor.admit()?;
        // First, so that a proxy wakes up while the driver is at work.
        self.runtime.paths.expect_kernel();
        let result = work(self.tracked.stream());
        // The caller still borrows the resources, so none can have been dropped yet.
        self.tracked.note(resources);
        Ok(result?)
    }

    /// Lets a trace, if there is one, time the `work` that is being queued.
    #[inline]
    pub(super) fn timed<T>(
        &self,
        describe: impl FnOnce(&Trace) -> (Cow<'static, str>, Details),
        work: impl FnOnce() -> rocshmem_device::Result<T>,
    ) -> rocshmem_device::Result<T> {
        let Some(trace) = self.runtime.trace.as_ref().filter(|_| self.is_timed) else {
            return work();
        };
        // One stream of the program's may have many wrappers.
        let stream = if self.is_adopted || !self.tracked.is_listed() {
            self.raw() as u64
        } else {
            self.id()
        };
        let (name, details) = describe(trace);
        let label = Label {
            stream,
            name,
            details,
        };
        trace.time(&self.runtime.paths, self.tracked.stream(), label, work)
    }

    pub(super) fn target(&self, pe: usize) -> Result<Target<'_>> {
        Target::new(&self.runtime.memory, pe)
    }

    pub(super) fn own_pe(&self) -> Target<'_> {
        Target::own(&self.runtime.memory)
    }
}

impl Drop for Stream {
    fn drop(&mut self) {
        if !self.is_adopted || self.is_within_host || self.runtime.monitor.is_forked() {
            return;
        }
        // The program may now destroy its stream, after which nobody can ask about it.
        self.runtime.monitor.fail_if_panicking();
        let _ = self.tracked.synchronize();
        self.runtime.usage.untrack(&self.tracked);
    }
}

impl std::fmt::Debug for Stream {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(formatter, "Stream({:?})", self.raw())
    }
}
