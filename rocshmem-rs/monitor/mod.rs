//! The abort flag, faults and stalls.
//!
//! A failure travels in both directions. A kernel that makes a bad call writes a report to host
//! memory and raises the abort flag, and the service thread turns the report into the job's
//! failure. A failure that the bootstrap learns of raises the flag, which ends every wait. The flag
//! rises before any garbage can be sent, so results are sound if it is down after they were read.

mod awaited;
mod kernels;
mod phase;
mod records;
mod report;
mod spin;
mod stalls;
mod turns;

use std::fmt::Debug;
use std::sync::Arc;
use std::sync::atomic::{AtomicU8, AtomicU64, Ordering};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use parking_lot::{Mutex, RwLock};
use rocshmem_abi::{Cmp, Health, Operation, Outcome, Problem, Report};
use rocshmem_bootstrap::{Liveness, interrupt};
use rocshmem_device::cpu::{back_off, catch_panic, read_released};
use rocshmem_device::{Device, Stream};
use rocshmem_teams::Members;

pub(crate) use self::awaited::awaited_network;
use self::awaited::awaited_word;
pub(crate) use self::kernels::{Launched, Launches};
use self::phase::Phase;
use self::records::{read, take};
use self::report::Reporter;
pub(crate) use self::report::{ZERO_SEQUENCE, unallocated};
pub(crate) use self::spin::Spin;
use self::stalls::Stalls;
pub(crate) use self::stalls::linger_time;
pub(crate) use self::turns::Turns;
use crate::memory::{Memory, Side};
use crate::{Error, Failure, Result, Settings, exit};

/// How long the cause may take to follow a raised abort flag.
const CAUSE_DELAY: Duration = Duration::from_secs(5);
const REVIEW_INTERVAL: Duration = Duration::from_millis(10);

pub(crate) struct Monitor {
    memory: Arc<Memory>,
    liveness: Liveness,
    device: Arc<dyn Device>,
    stalls: Stalls,
    timeout: Option<Duration>,
    /// A wait that the abort flag has ended, kept until the cause is known.
    ended_wait: Mutex<Option<(Side, Report)>>,
    last_review: Mutex<Instant>,
    /// The last [`Phase`] that the world has entered.
    phase: AtomicU8,
    /// Held for reading from a stream call's look at `phase` until its work is queued.
    queueing: RwLock<()>,
}

impl Monitor {
    pub fn new(
        memory: &Arc<Memory>,
        liveness: &Liveness,
        device: &Arc<dyn Device>,
        settings: &Settings,
    ) -> Arc<Self> {
        device.name_pe(memory.my_pe());
        let monitor = Arc::new(Self {
            stalls: Stalls::new(memory.clone(), liveness.clone(), device.clone(), settings),
            memory: memory.clone(),
            liveness: liveness.clone(),
            device: device.clone(),
            timeout: settings.timeout,
            ended_wait: Mutex::default(),
            last_review: Mutex::new(Instant::now()),
            phase: AtomicU8::new(Phase::Open as u8),
            queueing: RwLock::default(),
        });
        let weak = Arc::downgrade(&monitor);
        monitor.liveness.on_failure(move |failure| {
            if let Some(monitor) = weak.upgrade() {
                monitor.react(failure);
            }
        });
        monitor
    }

    fn react(&self, failure: &Failure) {
        self.abort_flag().store(1, Ordering::SeqCst);
        if let Failure::Exit { status, .. } = *failure {
            exit::begin(Some(self.device.clone()), status);
        }
    }

    /// Starts a thread whose panic fails the job.
    pub fn spawn(
        self: &Arc<Self>,
        role: &'static str,
        work: impl FnOnce() + Send + 'static,
    ) -> Result<JoinHandle<()>> {
        let monitor = self.clone();
        thread::Builder::new()
            .name(format!("rocshmem-{role}"))
            .spawn(move || {
                if let Err(panic) = catch_panic(role, work) {
                    // Not `fail`: its search for the cause may be what has panicked.
                    monitor.liveness.fail(&panic.0);
                }
            })
            .map_err(|error| Error::Invalid(format!("starting the {role} thread: {error}")))
    }

    /// Ends every PE with `status`, unless the job has failed already. A forked child ends alone.
    pub fn global_exit(&self, status: i32) -> ! {
        if !self.is_forked() {
            self.liveness.request_exit(status);
            self.react(&Failure::Exit {
                pe: self.memory.my_pe(),
                status,
            });
        }
        exit::join(status)
    }

    /// The last call of a kernel that did nothing and let the job go on, since this was last asked.
    pub fn take_declined(&self) -> Option<Declined> {
        // SAFETY: the word is aligned, mapped while `memory` lives, and only accessed atomically.
        let word = unsafe { AtomicU64::from_ptr(&raw mut (*self.health(Side::Kernel)).declined) };
        let declined = word.swap(0, Ordering::Relaxed);
        (declined != 0).then_some(Declined(declined))
    }

    pub fn abort_flag(&self) -> &AtomicU64 {
        // SAFETY: the word is aligned, mapped while `memory` lives, and only accessed atomically.
        unsafe { AtomicU64::from_ptr(self.memory.control().abort_flag().host as *mut u64) }
    }

    /// Whether results can be trusted. Call it after they have been read.
    #[inline]
    pub fn check(&self) -> Result<()> {
        // Acquire: pairs with the fence between a kernel's raising the flag and its garbage.
        if self.abort_flag().load(Ordering::Acquire) == 0 && !self.is_closed() {
            return Ok(());
        }
        Err(self.cause())
    }

    #[cold]
    pub fn cause(&self) -> Error {
        if self.is_forked() {
            return Error::Forked;
        }
        let started = Instant::now();
        while !self.is_closed() {
            self.forward_faults();
            if let Some(failure) = self.liveness.failure() {
                self.react(&failure);
                self.review_waits();
                return Error::Job(failure).unless_exiting();
            }
            if started.elapsed() > CAUSE_DELAY {
                self.liveness
                    .fail("a PE on this host has failed, and has not said why");
            }
            thread::sleep(Duration::from_millis(1));
        }
        Error::Finalized
    }

    /// Fails the job, and gives the error that says so.
    pub fn fail(&self, cause: &str) -> Error {
        if !self.is_closed() {
            self.liveness.fail(cause);
            self.abort_flag().store(1, Ordering::SeqCst);
        }
        self.cause()
    }

    /// A driver's error leaves work undone that peers may be waiting for.
    pub fn fail_on_error<T>(&self, result: rocshmem_device::Result<T>) -> Result<T> {
        result.map_err(|error| self.fail(&error.to_string()))
    }

    /// Takes note that the program launches kernels that the library has not loaded.
    pub fn expect_foreign_kernels(&self) {
        let is_lazy = self.device.loads_kernels_lazily();
        (self.stalls.has_lazy_kernels).store(is_lazy, Ordering::Relaxed);
    }

    /// Starts to count a team's host calls.
    pub fn add_team(&self, members: Members, slot: usize, generation: u32) -> Arc<Turns> {
        let turns = Arc::new(Turns::new(members, slot, generation));
        self.stalls.add_team(&turns);
        turns
    }

    pub fn launches(&self) -> &Launches {
        &self.stalls.launches
    }

    pub fn liveness(&self) -> &Liveness {
        &self.liveness
    }

    /// Precedes a destructor's wait: a panicking PE's kernels may wait for peers that wait for it.
    pub fn fail_if_panicking(&self) {
        if thread::panicking() && !self.is_closed() {
            self.fail("it panicked");
        }
    }

    /// Lets this thread's interrupt hook run until `stream` is idle. The driver's own wait would not.
    pub fn await_interruptibly(&self, stream: &dyn Stream) {
        for polls in (0..).take_while(|_| interrupt::is_hooked() && self.check().is_ok()) {
            if stream.is_idle() {
                return;
            }
            back_off(polls);
            interrupt::poll();
        }
    }

    fn health(&self, side: Side) -> *mut Health {
        self.memory.control().health(side).host as *mut Health
    }

    /// The service thread's round, which may come as often as it polls.
    pub fn forward_reports(&self) {
        self.forward_faults();
        let mut last_review = self.last_review.lock();
        if last_review.elapsed() > REVIEW_INTERVAL {
            *last_review = Instant::now();
            self.review_waits();
            self.stalls.note_own_loops();
            if let Some(panic) = self.device.panic() {
                self.liveness.fail(&panic.0);
            }
        }
    }

    /// Tells the job of a kernel's fault.
    fn forward_faults(&self) {
        for side in Side::ALL {
            // SAFETY: the struct is mapped while `memory` lives, and a fault is written once.
            match unsafe { read(&raw mut (*self.health(side)).fault) } {
                Some(_) if self.liveness.failure().is_some() => {}
                Some(exit) if exit.problem == Problem::Exit as u32 => {
                    self.liveness.request_exit(exit.expected as i32)
                }
                Some(wait) if wait.problem == Problem::TimedOut as u32 => self
                    .liveness
                    .fail(&self.timed_out(&self.stalls.describe(side, &wait))),
                Some(fault) if fault.problem == Problem::OwnCause as u32 => {
                    // SAFETY: the kernel wrote it once, before it released the fault.
                    let text = unsafe { read_released(&raw mut (*self.health(side)).cause) };
                    self.liveness.fail(&report::own_cause(&text, &fault))
                }
                Some(fault) => self
                    .liveness
                    .fail(&Reporter::new(&self.memory, side).describe(&fault)),
                None => {}
            }
        }
    }

    /// Looks at the waits that last long, or that the job's failure has ended.
    fn review_waits(&self) {
        let mut ended = self.ended_wait.lock();
        for side in Side::ALL {
            for operation in 0..Operation::ALL.len() {
                // SAFETY: the struct is mapped while `memory` lives, and the lock keeps other
                // takers away.
                let Some(wait) = (unsafe { take(&raw mut (*self.health(side)).waits[operation]) })
                else {
                    continue;
                };
                if self.abort_flag().load(Ordering::SeqCst) == 0 {
                    self.stalls.note_shown_wait(side, &wait);
                } else {
                    ended.get_or_insert((side, wait));
                }
            }
        }
        if let Some((side, wait)) = *ended {
            self.say_awaited(|| self.stalls.describe(side, &wait));
        }
        self.stalls.note_gathers();
    }

    /// Once the job has failed, and if this PE has not yet done so, says what it was `doing`.
    #[cold]
    pub fn say_activity(&self, doing: impl FnOnce() -> String) {
        self.liveness.say_activity(doing);
    }

    pub fn say_awaited(&self, awaited: impl FnOnce() -> String) {
        self.say_activity(|| format!("waiting for {}", awaited()));
    }

    /// What a host thread waits for, on the team in `slot`: `observed cmp expected`.
    pub fn awaited_word(
        &self,
        slot: usize,
        offset: usize,
        condition: (&dyn Debug, Cmp, &dyn Debug),
    ) -> String {
        let address = self.memory.local(Side::Kernel, offset);
        let (team, place) = (self.stalls.team(slot), format!("heap offset {offset}"));
        let caller = "a host thread's";
        awaited_word(caller, team.as_deref(), &place, address, condition)
    }

    /// Fails once a wait of the host's that has lasted so long must end.
    pub fn endure(&self, waited: Duration, awaited: impl Fn() -> String) -> Result<()> {
        if self.timeout.is_some_and(|timeout| waited > timeout) {
            return Err(self.fail(&self.timed_out(&awaited())));
        }
        interrupt::poll();
        self.stalls.note_host_wait(waited, &awaited);
        self.check().inspect_err(|_| self.say_awaited(awaited))
    }

    fn timed_out(&self, awaited: &str) -> String {
        format!(
            "timed out after {:?} (ROCSHMEM_TIMEOUT) waiting for {awaited}",
            self.timeout.unwrap_or_default()
        )
    }
}

/// A value of `Health::declined`.
#[derive(Clone, Copy)]
pub(crate) struct Declined(u64);

impl From<Declined> for Error {
    fn from(Declined(word): Declined) -> Self {
        match Outcome::from_code((word >> 32) as u32) {
            Some(Outcome::BadRoot) => Self::BadRoot {
                root: (word as i32).into(),
            },
            Some(Outcome::NoRoom) => Self::NoRoom,
            _ => Self::InvalidTeam,
        }
    }
}
