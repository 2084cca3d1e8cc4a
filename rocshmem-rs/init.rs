//! Joining a job.

use std::marker::PhantomData;
use std::os::fd::OwnedFd;
use std::process;
use std::sync::Arc;
use std::thread::{self, JoinHandle};

use rocshmem_bootstrap::Bootstrap;
use rocshmem_device::Choice;
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::gather::gather;
use crate::job::{Request, Runtime, start};
use crate::memory::HeapStart;
use crate::policy::Policies;
use crate::{
    Backend, DefaultIpc, DefaultNetwork, Error, IpcPolicy, Meeting, NetworkPolicy, Result,
    Settings, World, probe,
};

/// Joins the job that the environment describes: one started by `rocshmem run`, `mpirun`, `srun`
/// or `torchrun`, or else a job of this PE alone.
///
/// # Errors
/// As [`Builder::init`].
pub fn init() -> Result<World> {
    Builder::new().init()
}

/// Init with options.
#[must_use = "nothing happens before `init`"]
pub struct Builder<I = DefaultIpc, N = DefaultNetwork> {
    meeting: Meeting,
    request: Request,
    policies: PhantomData<(I, N)>,
}

type Met = Result<Box<dyn Bootstrap>>;

impl Builder {
    /// The defaults of [`init`], with settings from the environment.
    pub fn new() -> Self {
        let (settings, errors) = Settings::read();
        let request = Request {
            settings,
            malformed: errors.into_iter().next(),
            policies: Policies::of::<DefaultIpc, DefaultNetwork>(),
            ordinal: None,
            heap_start: HeapStart::default(),
            current: Vec::new(),
        };
        Self {
            meeting: Meeting::Environment,
            request,
            policies: PhantomData,
        }
    }
}

impl Default for Builder {
    fn default() -> Self {
        Self::new()
    }
}

impl<I: IpcPolicy, N: NetworkPolicy> Builder<I, N> {
    /// How the PEs find each other: by the environment, a unique id or an MPI communicator.
    pub fn meeting(mut self, meeting: Meeting) -> Self {
        self.meeting = meeting;
        self
    }

    /// Changes settings, starting from the environment's. Init refuses a value that the setting's
    /// variable could not have.
    ///
    /// ```
    /// let builder = rocshmem::Builder::new().settings(|settings| settings.net_queues = 0);
    /// assert!(matches!(builder.init(), Err(rocshmem::Error::Setting(_))));
    /// ```
    pub fn settings(mut self, change: impl FnOnce(&mut Settings)) -> Self {
        change(&mut self.request.settings);
        self
    }

    /// Uses the GPU of that ordinal. By default a PE uses the one that is current on the calling
    /// thread, with its context, or else picks one by its rank on the host.
    pub fn gpu(mut self, ordinal: usize) -> Self {
        self.request.ordinal = Some(ordinal);
        self
    }

    /// For a binding: the heap has `bytes` more, and allocations of that much in all start it. On a
    /// host heap they are in `file`, a `memfd` that is resized, and so start with its contents.
    ///
    /// # Safety
    /// The file is zero beyond the world's first allocation. While the world lives, nothing else
    /// resizes it, or writes to it outside that allocation.
    pub unsafe fn heap_start(mut self, bytes: usize, file: Option<OwnedFd>) -> Self {
        (self.request.heap_start.bytes, self.request.heap_start.file) = (bytes, file);
        self
    }

    /// A heap that cannot grow, and whose size is not set, has at least so many bytes. All PEs give
    /// the same number.
    pub fn least_heap(mut self, bytes: usize) -> Self {
        self.request.heap_start.least_fixed = bytes;
        self
    }

    /// For a binding: so many more team slots, for [`spare_team`](crate::ext::Extension::spare_team).
    /// All PEs give the same number.
    pub fn spare_teams(mut self, count: usize) -> Self {
        self.request.heap_start.spare_teams = count;
        self
    }

    /// Chooses other policies.
    pub fn policies<Ipc: IpcPolicy, Network: NetworkPolicy>(mut self) -> Builder<Ipc, Network> {
        self.request.policies = Policies::of::<Ipc, Network>();
        Builder {
            meeting: self.meeting,
            request: self.request,
            policies: PhantomData,
        }
    }

    /// Joins the job, and makes the PE's GPU current on this thread. Collective.
    ///
    /// # Errors
    /// The PEs cannot meet or reach each other, they disagree on a version, policy or setting, or
    /// one of them cannot set itself up. All get the cause.
    pub fn init(self) -> Result<World<I, N>> {
        self.join()?.init()
    }

    /// Starts [`init`](Self::init) on another thread, while the program does other set-up.
    ///
    /// # Errors
    /// There is no way to meet.
    pub fn init_in_background(self) -> Result<PendingWorld<I, N>> {
        let (connect, request) = self.prepare()?;
        let work = move || start(connect()?, request).map_err(Error::unless_exiting);
        let thread = thread::Builder::new()
            .name("rocshmem-init".into())
            .spawn(work);
        let thread = thread
            .map_err(|error| Error::Invalid(format!("starting a thread for init: {error}")))?;
        Ok(PendingWorld {
            thread,
            process: process::id(),
            policies: PhantomData,
        })
    }

    /// The first half of [`init`](Self::init): the PEs meet, and open no device yet. Collective.
    ///
    /// # Errors
    /// The PEs cannot meet.
    pub fn join(self) -> Result<Joined<I, N>> {
        let (connect, request) = self.prepare()?;
        Ok(Joined {
            bootstrap: connect()?,
            request,
            policies: PhantomData,
        })
    }

    /// Does what must be done on the calling thread. The function does the rest of the meeting.
    fn prepare(self) -> Result<(impl FnOnce() -> Met + Send + 'static, Request)> {
        let mut request = self.request;
        request.malformed = (request.malformed).or_else(|| request.settings.check_values().err());
        // A malformed setting may be the reason why the PEs cannot meet.
        let malformed = request.malformed.clone();
        let first_cause = move |error: rocshmem_bootstrap::Error| {
            malformed.clone().map_or(error.into(), Error::Setting)
        };
        let pending =
            rocshmem_bootstrap::prepare(self.meeting, &request.settings).map_err(&first_cause)?;
        request.current = current_gpus();
        let connect = move || pending.connect().map_err(first_cause);
        Ok((move || connect().map_err(Error::unless_exiting), request))
    }
}

/// The GPUs that the program has made current on this thread.
fn current_gpus() -> Vec<(Backend, Choice)> {
    let chosen = |backend: Backend| Some((backend, backend.driver().ok()?.chosen()?));
    Backend::ALL.into_iter().filter_map(chosen).collect()
}

/// A PE that has met the others, and may still choose its GPU.
#[must_use = "the PE leaves the job if this is dropped"]
pub struct Joined<I = DefaultIpc, N = DefaultNetwork> {
    bootstrap: Box<dyn Bootstrap>,
    request: Request,
    policies: PhantomData<(I, N)>,
}

impl<I: IpcPolicy, N: NetworkPolicy> Joined<I, N> {
    /// This PE's number.
    pub fn my_pe(&self) -> usize {
        self.bootstrap.pe()
    }

    /// Whether this thread had a current GPU when the PE joined, or has only one to choose from.
    pub fn has_gpu(&self) -> bool {
        let is_only = |found: probe::Selection| found.backend != Backend::Cpu && found.devices == 1;
        !self.request.current.is_empty() || probe::select(&self.request.settings).is_ok_and(is_only)
    }

    /// Every PE's `part`. Collective.
    ///
    /// # Errors
    /// A PE has an error or another `call`, or the job has failed.
    pub fn gather<T: Serialize + DeserializeOwned>(
        &self,
        call: &str,
        part: Result<T>,
    ) -> Result<Vec<T>> {
        gather(&*self.bootstrap, call, part)
    }

    /// The second half of init, with the GPU that is current now. Collective.
    ///
    /// # Errors
    /// As [`Builder::init`].
    pub fn init(mut self) -> Result<World<I, N>> {
        self.request.current = current_gpus();
        open(start(self.bootstrap, self.request).map_err(Error::unless_exiting)?)
    }
}

/// The last step of init, on the program's thread.
fn open<I: IpcPolicy, N: NetworkPolicy>(runtime: Arc<Runtime>) -> Result<World<I, N>> {
    let world = World::new(runtime);
    world.runtime.device.make_current()?;
    if world.device().backend != Backend::Cpu {
        // Loading it with the first arena would wait for running kernels, which may wait for this
        // thread.
        crate::blocks::halo_kernel(&world.extension())?;
    }
    Ok(world)
}

/// An init that is under way.
#[must_use = "the PE leaves the job if its world is dropped"]
pub struct PendingWorld<I = DefaultIpc, N = DefaultNetwork> {
    thread: JoinHandle<Result<Arc<Runtime>>>,
    /// The one that has the thread, which a forked child has not.
    process: u32,
    policies: PhantomData<(I, N)>,
}

impl<I: IpcPolicy, N: NetworkPolicy> PendingWorld<I, N> {
    /// Whether [`wait`](Self::wait) would return at once.
    pub fn is_ready(&self) -> bool {
        self.thread.is_finished()
    }

    /// Waits for the world, and makes its GPU current on this thread.
    ///
    /// # Errors
    /// As [`Builder::init`].
    pub fn wait(self) -> Result<World<I, N>> {
        if self.process != process::id() {
            return Err(Error::Forked);
        }
        open(
            self.thread
                .join()
                .unwrap_or_else(|panic| std::panic::resume_unwind(panic))?,
        )
    }
}
