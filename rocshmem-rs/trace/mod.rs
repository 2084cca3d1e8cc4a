//! `ROCSHMEM_TRACE`: a timeline of the job in one file, in Chrome's trace format.
//!
//! Host threads leave their calls in [`Shared`], and kernels leave records in [`Rings`]. A stream's
//! work is timed by a small kernel before it and one after. The trace thread takes all that every few
//! milliseconds and appends it to the file, so a job that is killed has lost only its last moments.
//! At the end one PE reads the file, and says who waited for whom.

mod causes;
mod clock;
mod describe;
mod event;
mod file;
mod host;
mod kernels;
mod output;
mod profilers;
mod rings;
mod start;
mod summary;
mod writer;

use std::collections::HashMap;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::JoinHandle;

use parking_lot::Mutex;
use rocshmem_abi::TraceMark;
use rocshmem_bootstrap::Liveness;
use rocshmem_device::Stream;

use self::clock::{KernelClock, host_time};
pub(crate) use self::describe::name_op;
pub(crate) use self::event::Details;
use self::event::Time;
use self::host::Calls;
pub use self::host::HostCall;
pub(crate) use self::kernels::Label;
use self::kernels::Labels;
use self::output::Output;
use self::rings::Rings;
pub(crate) use self::start::Agreement;
use crate::monitor::Turns;
use crate::op::Paths;

pub(crate) struct Trace {
    /// Tells this world's collectives from those of others in the file.
    world: u64,
    /// The host's time when the job's was 0.
    zero: i64,
    /// Where kernels find this PE's heap.
    heap: Range<u64>,
    /// The mapped PEs, ascending, if the job has others too.
    neighbours: Vec<usize>,
    rings: Rings,
    shared: Mutex<Shared>,
    /// Its lock comes before that of `shared`.
    output: Mutex<Output>,
    /// The trace has ended, or this is a forked child, which must take no lock.
    is_closed: AtomicBool,
    thread: Mutex<Option<JoinHandle<()>>>,
    liveness: Liveness,
}

/// What the program's threads share with the trace thread.
struct Shared {
    calls: Calls,
    labels: Labels,
    clock: KernelClock,
    /// The collectives so far, by series.
    turns: HashMap<u32, u64>,
}

impl Shared {
    fn next_turn(&mut self, series: u32) -> u64 {
        *self
            .turns
            .entry(series)
            .and_modify(|it| *it += 1)
            .or_default()
    }
}

/// A team's members make the calls of each series in one order.
#[derive(Clone, Copy, Hash)]
pub(crate) enum Series {
    HostCollectives,
    StreamCollectives,
    Gathers,
    Launches,
}

impl Trace {
    fn now(&self) -> Time {
        host_time() - self.zero
    }

    fn while_open<T>(&self, access: impl FnOnce(&mut Shared) -> T) -> Option<T> {
        (!self.is_closed.load(Ordering::Relaxed)).then(|| access(&mut self.shared.lock()))
    }

    /// Makes an event of this thread's [`HostCall`], and lets `describe` add to its details.
    #[cold]
    pub fn describe_call(self: &Arc<Self>, describe: impl FnOnce(&mut Details)) {
        host::describe(self, describe);
    }

    /// The same for a call that is, or has within it, the next of a series.
    #[cold]
    pub fn describe_collective(self: &Arc<Self>, team: &Turns, series: Series) {
        let own = self.collective(team, series);
        let turn = self.while_open(|shared| own.series.map(|series| shared.next_turn(series)));
        self.describe_call(|details| {
            if details.series.is_none() {
                (details.series, details.members) = (own.series, own.members);
                details.turn = turn.flatten();
            }
        });
    }

    /// The details that a series' calls have in common.
    pub fn collective(&self, team: &Turns, series: Series) -> Details {
        let mut hasher = DefaultHasher::new();
        (self.world, team.slot, series).hash(&mut hasher);
        team.members.iter().for_each(|pe| pe.hash(&mut hasher));
        Details {
            series: Some(hasher.finish() as u32),
            members: Some(team.members.len()),
            ..Details::default()
        }
    }

    /// Queues `work` between two stamps.
    #[cold]
    pub fn time<T>(
        self: &Arc<Self>,
        paths: &Paths,
        stream: &dyn Stream,
        label: Label,
        work: impl FnOnce() -> rocshmem_device::Result<T>,
    ) -> rocshmem_device::Result<T> {
        self.describe_call(|_| ());
        let Some(label) = self.while_open(|shared| shared.labels.number_of(label)) else {
            return work();
        };
        let stamp = |mark| paths.stamp(stream, mark, label, self.now().max(0) as u64);
        stamp(TraceMark::Begin)?;
        let result = work();
        stamp(TraceMark::End).and(result)
    }

    /// Corrects the kernels' clock. That works best just after a stream has finished.
    #[cold]
    pub fn compare_clocks(&self) {
        let ticks = self.rings.last_stamp();
        let now = self.now();
        self.while_open(|shared| shared.clock.was_read_by(ticks, now));
    }

    /// Marks this as a forked child's copy.
    pub fn disown(&self) {
        self.is_closed.store(true, Ordering::Relaxed);
    }
}
