//! Connects the job's liveness with the kernels' abort flag and reports, in both directions.

use std::fmt::Debug;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, Ordering};
use std::time::{Duration, Instant};

use rocshmem_abi::{Health, Outcome, Problem, Report};
use rocshmem_bootstrap::Liveness;
use rocshmem_device::Device;
use rocshmem_device::cpu::back_off;

use super::exit;
use super::memory::{Memory, Side};
use super::report::{Scene, awaited_word};
use crate::{Error, Failure, Result, Settings};

/// How long the cause may take to follow a raised abort flag.
const CAUSE_DELAY: Duration = Duration::from_secs(5);

pub(crate) struct Watch {
    memory: Arc<Memory>,
    liveness: Liveness,
    device: Arc<dyn Device>,
    stall_report: Duration,
    timeout: Option<Duration>,
    stall_reported: AtomicBool,
    closed: AtomicBool,
}

impl Watch {
    pub fn new(
        memory: Arc<Memory>,
        liveness: Liveness,
        device: &Arc<dyn Device>,
        settings: &Settings,
    ) -> Arc<Self> {
        let watch = Arc::new(Self {
            memory,
            liveness,
            device: device.clone(),
            stall_report: settings.stall_report,
            timeout: settings.timeout,
            stall_reported: AtomicBool::new(false),
            closed: AtomicBool::new(false),
        });
        let weak = Arc::downgrade(&watch);
        watch.liveness.on_failure(move |failure| {
            if let Some(watch) = weak.upgrade() {
                watch.react(failure);
            }
        });
        watch
    }

    fn react(&self, failure: &Failure) {
        self.abort_flag().store(1, Ordering::SeqCst);
        if let Failure::Exit { status, .. } = *failure {
            exit::begin(Some(self.device.clone()), status);
        }
    }

    /// Ends every PE with `status`, unless the job has failed already.
    pub fn global_exit(&self, status: i32) -> ! {
        self.liveness.request_exit(status);
        self.react(&Failure::Exit {
            pe: self.memory.my_pe,
            status,
        });
        exit::join(status)
    }

    /// The last call of a kernel that did nothing and let the job go on, since this was last asked.
    pub fn take_declined(&self) -> Option<Declined> {
        let place = self
            .memory
            .health(Side::Kernel)
            .plus(std::mem::offset_of!(Health, declined));
        // SAFETY: as for the abort flag.
        let declined =
            unsafe { AtomicU64::from_ptr(place.host as *mut u64) }.swap(0, Ordering::Relaxed);
        (declined != 0).then_some(Declined(declined))
    }

    pub fn abort_flag(&self) -> &AtomicU64 {
        // SAFETY: the word is aligned, mapped while `memory` lives, and only accessed atomically.
        unsafe { AtomicU64::from_ptr(self.memory.abort_flag().host as *mut u64) }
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
        if self.is_closed() {
            return Error::Finalized;
        }
        let started = Instant::now();
        loop {
            self.forward_reports();
            if let Some(failure) = self.liveness.failure() {
                self.react(&failure);
                return failure.into();
            }
            if started.elapsed() > CAUSE_DELAY {
                self.liveness
                    .fail("a PE on this host has failed, and has not said why");
            }
            std::thread::sleep(Duration::from_millis(1));
        }
    }

    /// Fails the job, and gives the error that says so.
    pub fn fail(&self, cause: &str) -> Error {
        self.liveness.fail(cause);
        self.abort_flag().store(1, Ordering::SeqCst);
        self.cause()
    }

    /// A driver's error leaves work undone that peers may be waiting for.
    pub fn fail_on_error<T>(&self, result: rocshmem_device::Result<T>) -> Result<T> {
        result.map_err(|error| self.fail(&error.to_string()))
    }

    pub fn close(&self) {
        self.closed.store(true, Ordering::Relaxed);
    }

    pub fn is_closed(&self) -> bool {
        self.closed.load(Ordering::Relaxed)
    }

    /// Tells the job of a kernel's fault, and the user of its stall.
    pub fn forward_reports(&self) {
        for side in Side::ALL {
            let health = self.memory.health(side).host as *mut Health;
            // SAFETY: the struct is mapped while `memory` lives.
            let (fault, stall) = unsafe {
                (
                    read(&raw mut (*health).fault),
                    read(&raw mut (*health).stall),
                )
            };
            let scene = Scene {
                side,
                heap: side.of(self.memory.heaps[self.memory.my_pe]),
                heap_size: self.memory.heap_size as u64,
            };
            if let Some(stall) = stall {
                self.report_stall(|| scene.describe(&stall));
            }
            match fault {
                Some(_) if self.liveness.failure().is_some() => {}
                Some(exit) if exit.problem == Problem::Exit as u32 => {
                    self.liveness.request_exit(exit.expected as i32)
                }
                Some(fault) if fault.problem == Problem::TimedOut as u32 => {
                    self.liveness.fail(&self.timed_out(&scene.describe(&fault)))
                }
                Some(fault) => self.liveness.fail(&scene.describe(&fault)),
                None => {}
            }
        }
    }

    /// Fails once a wait of the host's that has lasted so long must end.
    pub fn endure(&self, waited: Duration, awaited: impl Fn() -> String) -> Result<()> {
        if self.timeout.is_some_and(|timeout| waited > timeout) {
            return Err(self.fail(&self.timed_out(&awaited())));
        }
        if waited > self.stall_report {
            self.report_stall(awaited);
        }
        self.check()
    }

    fn report_stall(&self, awaited: impl FnOnce() -> String) {
        if !self.stall_reported.swap(true, Ordering::Relaxed) {
            let (pe, time) = (self.memory.my_pe, self.stall_report);
            eprintln!(
                "rocshmem: PE {pe} has waited {time:?} for {}, and keeps waiting",
                awaited()
            );
        }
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

/// The report, once it is complete.
///
/// # Safety
/// It is mapped, and written only as `report` in the device library does.
unsafe fn read(report: *mut Report) -> Option<Report> {
    // SAFETY: the caller's promise. Acquire pairs with the release of `problem`, after which the
    // report never changes.
    unsafe {
        let problem = AtomicU32::from_ptr(&raw mut (*report).problem).load(Ordering::Acquire);
        (problem != Problem::None as u32).then(|| report.read_volatile())
    }
}

/// The pause between two polls on the host.
#[derive(Default)]
pub(crate) struct Spin {
    polls: u64,
    started: Option<Instant>,
}

impl Spin {
    /// Fails once the wait for the word at `offset` must end.
    pub fn again(
        &mut self,
        watch: &Watch,
        offset: usize,
        expected: &dyn Debug,
        observed: &dyn Debug,
    ) -> Result<()> {
        const POLLS_PER_CHECK: u64 = 64;
        back_off(self.polls);
        self.polls += 1;
        if self.polls.is_multiple_of(POLLS_PER_CHECK) {
            let awaited = || awaited_word(&format!("heap offset {offset}"), expected, observed);
            let waited = self.started.get_or_insert_with(Instant::now).elapsed();
            return watch.endure(waited, awaited);
        }
        watch.check()
    }
}
