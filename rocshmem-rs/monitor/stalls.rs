//! What the host makes of long waits: one line for each, and for a collective a notice to the hub,
//! which knows who is missing and whose call differs.

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use rocshmem_abi::{
    Operation, Report, SIGNATURE_DETAIL_BITS, SIGNATURE_OPERATION_BITS, SIGNATURE_SIZE_BITS,
    TICKS_PER_BEAT_LOG2,
};
use rocshmem_bootstrap::{Awaited, Liveness, Notice, output};
use rocshmem_device::{Device, cpu};

use super::awaited::is_collective;
use super::kernels::{Launches, own_loop};
use super::report::{Reporter, collective_with_layout};
use super::turns::Turns;
use crate::Settings;
use crate::memory::{Channel, Memory, Side, WORLD_SLOT};

/// Waits of one kind are one stall if they began within this part of the time to a report.
const TOGETHER: u32 = 8;
/// How many stalls of one kind can last at once and not be reported twice.
const REMEMBERED: usize = 64;
/// How often the hub hears of a wait once a PE has exited without finalize.
const EXIT_RENEWAL: Duration = Duration::from_millis(50);
const TURN_SHIFT: u32 = SIGNATURE_SIZE_BITS + SIGNATURE_DETAIL_BITS + SIGNATURE_OPERATION_BITS;
const LAZY_LOADING: &str = "a kernel's first launch waits for this one, unless the program starts with CUDA_MODULE_LOADING=EAGER";

pub(super) struct Stalls {
    /// Whether the program launches kernels by itself, which its driver loads on first use.
    pub has_lazy_kernels: AtomicBool,
    pub launches: Launches,
    memory: Arc<Memory>,
    liveness: Liveness,
    device: Arc<dyn Device>,
    report_after: Duration,
    linger: Duration,
    epoch: Instant,
    /// By [`Awaited`], when the hub is due to hear of such a wait again.
    due_after_exit: Mutex<[Instant; 3]>,
    /// By slot.
    teams: Mutex<BTreeMap<usize, Weak<Turns>>>,
    /// When the reported stalls began, on their own clocks, most recently seen first.
    reported: Mutex<HashMap<Kind, VecDeque<u32>>>,
    /// By tag: the last notice's id, and when it is due again.
    posted: Mutex<HashMap<u32, (u64, Instant)>>,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Kind {
    /// A wait in device code, by its side and operation.
    Shown(usize, u32),
    InRust,
    OwnLoop,
}

impl Stalls {
    pub fn new(
        memory: Arc<Memory>,
        liveness: Liveness,
        device: Arc<dyn Device>,
        settings: &Settings,
    ) -> Self {
        Self {
            has_lazy_kernels: AtomicBool::new(false),
            memory,
            liveness,
            device,
            launches: Launches::default(),
            report_after: settings.stall_report,
            linger: linger_time(settings),
            epoch: Instant::now(),
            due_after_exit: Mutex::new([Instant::now(); 3]),
            teams: Mutex::default(),
            reported: Mutex::default(),
            posted: Mutex::default(),
        }
    }

    pub fn add_team(&self, turns: &Arc<Turns>) {
        self.teams.lock().insert(turns.slot, Arc::downgrade(turns));
    }

    pub fn team(&self, slot: usize) -> Option<Arc<Turns>> {
        self.teams.lock().get(&slot)?.upgrade()
    }

    /// Takes note that a wait in Rust has lasted so long.
    pub fn note_host_wait(&self, waited: Duration, awaited: impl FnOnce() -> String) {
        if waited > self.report_after {
            let started = self.epoch.elapsed().saturating_sub(waited).as_millis() as u32;
            self.report(Kind::InRust, started, Duration::from_millis(1), awaited);
        }
    }

    /// Lets the hub end a wait that a PE has left unanswered by exiting without finalize.
    pub fn note_wait(&self, waited: Duration, awaited: Awaited) {
        if waited < EXIT_RENEWAL || self.liveness.first_leaving_pe().is_none() {
            return;
        }
        let (due, now) = (
            &mut self.due_after_exit.lock()[awaited as usize],
            Instant::now(),
        );
        if now >= *due {
            *due = now + EXIT_RENEWAL;
            self.liveness.post_wait_after_exit(waited, awaited);
        }
    }

    /// Reports a block whose threads have long done nothing that the library can see.
    pub fn note_own_loops(&self) {
        for running in self.device.running_kernels().unwrap_or_default() {
            if running.in_own_code > self.report_after {
                let started = self.epoch.elapsed().saturating_sub(running.in_own_code);
                let (started, tick) = (started.as_millis() as u32, Duration::from_millis(1));
                self.report(Kind::OwnLoop, started, tick, || own_loop(&running));
            }
        }
    }

    /// Takes note of a wait that device code has shown.
    pub fn note_shown_wait(&self, side: Side, wait: &Report) {
        let clock_hz = if side == Side::Kernel {
            self.device.info().clock_hz
        } else {
            cpu::CLOCK_HZ
        };
        let beat = Duration::from_secs(1 << TICKS_PER_BEAT_LOG2).div_f64(clock_hz as f64);
        let waited = beat * wait.waited;
        // A PE at its exit still answers requests.
        let is_served = matches!(
            Operation::from_code(wait.operation),
            Some(Operation::Network | Operation::Atomic | Operation::Fence)
        );
        let mut awaited = Awaited::Others;
        if let Some((team, channel)) = self.team_of(side, wait).filter(|_| is_collective(wait)) {
            awaited = self.awaited_in(&team, channel);
            if let Some(notice) = notice_of(&team, channel, wait) {
                self.post(&team, channel, notice, waited);
            }
        }
        if !is_served {
            self.note_wait(waited, awaited);
        }
        if waited > self.report_after {
            let kind = Kind::Shown(side as usize, wait.operation);
            self.report(kind, wait.started, beat, || self.describe(side, wait));
        }
    }

    /// The bootstrap reports its own stalls, but cannot know that a member is in another kind of call.
    pub fn note_gathers(&self) {
        let teams = Vec::from_iter(self.teams.lock().values().filter_map(Weak::upgrade));
        for team in teams {
            if let Some(gather) = team
                .gather()
                .filter(|gather| gather.started.elapsed() > self.linger)
            {
                let notice = Notice {
                    id: team.generation.into(),
                    turn: gather.turn,
                    call: gather.call,
                    is_gather: true,
                };
                let waited = gather.started.elapsed();
                self.post(&team, Channel::Host, notice, waited);
                self.note_wait(waited, self.awaited_in(&team, Channel::Host));
            }
        }
    }

    pub fn describe(&self, side: Side, wait: &Report) -> String {
        let team = self.team_of(side, wait);
        let missing = team.as_ref().and_then(|(team, channel)| {
            let id = notice_of(team, *channel, wait)?.id;
            self.liveness.missing(hub_tag(team, *channel), id)
        });
        let team = team.as_ref().map(|(team, _)| &**team);
        let mut awaited = Reporter::new(&self.memory, side).awaited(wait, team, missing);
        if side == Side::Kernel {
            awaited += &self.launches.describe(self.device.running_kernels());
        }
        match side == Side::Kernel && self.has_lazy_kernels.load(Ordering::Relaxed) {
            true => format!("{awaited} ({LAZY_LOADING})"),
            false => awaited,
        }
    }

    fn awaited_in(&self, team: &Turns, channel: Channel) -> Awaited {
        match self.liveness.first_leaving_pe() {
            _ if team.slot == WORLD_SLOT && channel == Channel::Host => Awaited::World,
            Some(pe) if team.members.member(pe).is_some() => Awaited::ExitedMember,
            _ => Awaited::Others,
        }
    }

    fn team_of(&self, side: Side, wait: &Report) -> Option<(Arc<Turns>, Channel)> {
        let (slot, channel) = self.memory.slots().channel_at(side, wait.team)?;
        Some((self.team(slot)?, channel))
    }

    /// Posts less and less often, since a large job may wait for minutes.
    fn post(&self, team: &Turns, channel: Channel, notice: Notice, waited: Duration) {
        let (tag, now) = (hub_tag(team, channel), Instant::now());
        let mut posted = self.posted.lock();
        if posted
            .get(&tag)
            .is_some_and(|&(id, due)| id == notice.id && now < due)
        {
            return;
        }
        let pause = (waited / 16).clamp(self.linger / 2, Notice::RENEWAL);
        posted.insert(tag, (notice.id, now + pause));
        self.liveness
            .post(tag, team.members.iter().collect(), notice);
    }

    /// Prints the line for a wait that began at `started`, in units of `tick` that wrap, unless its
    /// stall has had one.
    fn report(&self, kind: Kind, started: u32, tick: Duration, awaited: impl FnOnce() -> String) {
        let near = (self.report_after / TOGETHER).div_duration_f64(tick).ceil() as u32;
        let mut reported = self.reported.lock();
        let starts = reported.entry(kind).or_default();
        let is_near = |other: &u32| (started.wrapping_sub(*other) as i32).unsigned_abs() <= near;
        let known = starts
            .iter()
            .position(is_near)
            .and_then(|index| starts.remove(index));
        starts.push_front(known.unwrap_or(started));
        starts.truncate(REMEMBERED);
        if known.is_none() {
            let (pe, time, awaited) = (self.memory.my_pe(), self.report_after, awaited());
            let exited = self
                .liveness
                .first_leaving_pe()
                .filter(|&other| other != pe);
            let exited = exited.map(|pe| format!("; PE {pe} has exited without finalize"));
            let exited = exited.unwrap_or_default();
            output::report(format_args!(
                "PE {pe} has waited {time:?} for {awaited}, and keeps waiting{exited}"
            ));
        }
    }
}

/// How long a wait lasts before the host and the other PEs hear of it. That is well before it is
/// reported or times out, so that the message can say who is missing.
pub(crate) fn linger_time(settings: &Settings) -> Duration {
    let limits = [settings.stall_report, Duration::from_secs(1)];
    settings
        .timeout
        .into_iter()
        .chain(limits)
        .min()
        .unwrap_or_default()
        / 4
}

fn hub_tag(team: &Turns, channel: Channel) -> u32 {
    (team.slot * Channel::ALL.len() + channel as usize) as u32
}

/// For a collective, `expected` is its signature with a few bits of its turn, and `observed` the
/// channel's counters.
fn notice_of(team: &Turns, channel: Channel, wait: &Report) -> Option<Notice> {
    if !is_collective(wait) {
        return None;
    }
    let turn = match channel {
        Channel::Host => team.of_collective()?,
        Channel::Kernel | Channel::Stream => wait.expected >> TURN_SHIFT,
    };
    let identity = (team.generation, turn, wait.expected, wait.observed);
    Some(Notice {
        id: BuildHasherDefault::<DefaultHasher>::default().hash_one(identity),
        turn,
        call: collective_with_layout(wait),
        is_gather: false,
    })
}
