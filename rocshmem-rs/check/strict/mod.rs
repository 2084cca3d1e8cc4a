//! Strict mode. Puts, atomics and non-blocking gets are held back, and delivered as late and as far
//! out of order as the memory model allows.
//!
//! The host's calls add theirs to the [`Scheduler`] themselves. Kernels post theirs to a [`Ring`],
//! which the strict thread empties. Whoever holds the scheduler's lock delivers: a caller for its
//! quiet, or the strict thread when an operation has waited long enough.

mod allocations;
mod gaps;
mod held;
mod host;
mod requests;
mod ring;
mod scheduler;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use fastrand::Rng;
use parking_lot::{Mutex, MutexGuard, RwLock};
use rocshmem_abi::{Agent, AtomicOp, STRICT_SLOTS, StrictState};
use rocshmem_bootstrap::{Bootstrap, output};
use rocshmem_device::Device;

use self::allocations::Allocations;
use self::gaps::Gaps;
use self::held::Item;
use self::ring::Ring;
use self::scheduler::Scheduler;
use crate::gather::gather;
use crate::memory::Memory;
use crate::monitor::{Monitor, unallocated};
use crate::op::Paths;
use crate::sym::Span;
use crate::views::Views;
use crate::{Error, Result, Settings};

pub(crate) struct Strict {
    scheduler: Mutex<Scheduler>,
    ring: Ring,
    allocations: RwLock<Allocations>,
    /// A bit for each atomic that can be delivered although the GPU is full.
    holdable: u64,
    thread: Mutex<Option<JoinHandle<()>>>,
    is_stopping: AtomicBool,
    monitor: Arc<Monitor>,
    paths: Arc<Paths>,
    my_pe: usize,
}

/// What decides the order and the times of deliveries.
#[derive(Clone, Copy)]
pub(crate) struct Seed {
    number: u64,
    first_pause: Duration,
}

/// The job's seed, which is PE 0's, if strict mode is on.
pub(crate) fn agree_on_seed(
    bootstrap: &dyn Bootstrap,
    settings: &Settings,
) -> Result<Option<Seed>> {
    if !settings.check {
        return Ok(None);
    }
    let own = settings
        .check_seed
        .unwrap_or_else(|| fastrand::u32(..).into());
    let seed = gather(bootstrap, "choosing a seed", Ok(own))?[0];
    if bootstrap.pe() == 0 {
        output::inform(format_args!(
            "strict mode is on; ROCSHMEM_CHECK_SEED={seed} repeats its choices"
        ));
    }
    Ok(Some(Seed {
        number: seed,
        first_pause: settings.check_delay,
    }))
}

impl Strict {
    /// Kernels hand over their operations from now on, and the strict thread runs until
    /// [`stop`](Self::stop).
    pub fn start(
        seed: Seed,
        device: &dyn Device,
        memory: &Arc<Memory>,
        monitor: &Arc<Monitor>,
        views: &Views,
        paths: &Arc<Paths>,
        agent: Agent,
    ) -> Result<Arc<Self>> {
        let mut seeds = Rng::with_seed(seed.number);
        let chance = std::iter::repeat_with(|| seeds.fork()).nth(memory.my_pe());
        let mut chance = chance.expect("it never ends");
        device.shuffle_threads(chance.u64(..));
        let holdable = match agent {
            _ if memory.is_host_heap() => u64::MAX,
            // A copy engine's store is as good as the GPU's own.
            Agent::Caller if memory.mapped().len() == memory.n_pes() => 1 << AtomicOp::Set as u32,
            _ => 0,
        };
        let ring = Ring::new(device)?;
        let state = StrictState {
            queue: ring.address(),
            holdable,
            ..StrictState::default()
        };
        let allocations = Allocations::new(device, paths.clone(), state, Gaps::new(memory))?;
        views.set_strict_state(allocations.state_address())?;
        let scheduler = Scheduler::new(chance, seed.first_pause, memory.clone(), paths.clone());
        let strict = Arc::new(Self {
            scheduler: Mutex::new(scheduler),
            allocations: RwLock::new(allocations),
            ring,
            holdable,
            thread: Mutex::default(),
            is_stopping: AtomicBool::new(false),
            monitor: monitor.clone(),
            paths: paths.clone(),
            my_pe: memory.my_pe(),
        });
        let own = strict.clone();
        *strict.thread.lock() = Some(monitor.spawn("strict", move || drop(own.run()))?);
        Ok(strict)
    }

    pub fn stop(&self) {
        self.is_stopping.store(true, Ordering::Relaxed);
        let _ = self.thread.lock().take().map(JoinHandle::join);
    }

    /// Notes that the allocation at `offset` now has so many bytes, or none.
    pub fn note_size(&self, offset: usize, bytes: usize) -> Result<()> {
        self.allocations.write().resize(offset, bytes)
    }

    /// Checks that a span lies in one allocation. `call` is its kind, such as `put`.
    pub fn check_allocated(&self, call: &str, Span { offset, bytes, .. }: Span) -> Result<()> {
        self.monitor.check()?;
        let room = self.allocations.read().room_at(offset);
        if bytes <= room {
            return Ok(());
        }
        let (call, place) = (
            format!("a host thread's {call}"),
            format!("heap offset {offset}"),
        );
        Err(Error::Invalid(unallocated(
            &call,
            &place,
            bytes as u64,
            room as u64,
        )))
    }

    /// Whether an atomic or a signal of this kind can be held. On a host heap all can.
    pub fn may_hold(&self, op: AtomicOp) -> bool {
        self.holdable >> op as u32 & 1 != 0
    }

    pub fn deliver_for_kernels(&self) -> Result<()> {
        self.complete(Item::is_from_kernel)
    }

    pub fn deliver_everything(&self) -> Result<()> {
        self.complete(|_| true)
    }

    /// Says that the program has a pointer to a peer's memory.
    pub fn expect_stores(&self) -> Result<()> {
        self.stop_deferring_fences(&mut *self.scheduler()?)
    }

    /// An error is the job's failure, after which kernels wait for nothing.
    fn run(&self) -> Result<()> {
        const SHORTEST_SLEEP: Duration = Duration::from_micros(20);
        const LONGEST_SLEEP: Duration = Duration::from_millis(4);
        let mut last_work = Instant::now();
        while !self.is_stopping.load(Ordering::Relaxed) {
            let mut scheduler = self.scheduler.lock();
            let has_served = self.serve_some(&mut scheduler, STRICT_SLOTS as usize)?;
            if scheduler.keep_time()? || has_served {
                last_work = Instant::now();
            }
            MutexGuard::unlock_fair(scheduler);
            if !has_served {
                thread::sleep((last_work.elapsed() / 8).clamp(SHORTEST_SLEEP, LONGEST_SLEEP));
            }
        }
        Ok(())
    }

    /// The check comes first, because in a forked child the lock may be held for ever.
    fn scheduler(&self) -> Result<MutexGuard<'_, Scheduler>> {
        self.monitor.check()?;
        Ok(self.scheduler.lock())
    }

    fn complete(&self, wanted: impl Fn(&Item) -> bool) -> Result<()> {
        let scheduler = &mut *self.scheduler()?;
        self.serve_all(scheduler)?;
        scheduler.complete(wanted)
    }

    fn has_pointers(&self) -> bool {
        self.ring.has_pointers().load(Ordering::Relaxed) != 0
    }

    /// The program may store through pointers from now on, and such stores cannot be held.
    fn stop_deferring_fences(&self, scheduler: &mut Scheduler) -> Result<()> {
        scheduler.fence(true, |_| false)?;
        // Release: a kernel that sees the flag sees those deliveries.
        self.ring.has_pointers().store(1, Ordering::Release);
        Ok(())
    }
}
