//! The job as device code sees it: its contexts, and the [`State`] and tables that they point to.
//! The device's kernels have one such view. On a host heap, the device code that host threads call
//! has another.
//!
//! A context has a snapshot of the heap's size, and device code reads the live size in the state
//! only for an address beyond that. So an old copy stays right, and one that is bound stays fast.

use std::collections::BTreeSet;
use std::mem::offset_of;
use std::sync::Arc;
use std::time::Duration;

use bytemuck::{bytes_of, cast_slice};
use rocshmem_abi::{Agent, ContextData, Operation, State, TICKS_PER_BEAT_LOG2, Tally};
use rocshmem_device::access::{BlockingCalls, LateWord, SCRATCH_BYTES, copy_shared};
use rocshmem_device::{Device, HostMemory, Region, cpu};
use rocshmem_teams::Members;

use crate::fork::DropMutex;
use crate::memory::{Channel, FIRST_GENERATION, Growth, Memory, Side, WORLD_SLOT};
use crate::monitor::linger_time;
use crate::network::Network;
use crate::sym::Resource;
use crate::{Result, Settings};

const SNAPSHOT: u64 = offset_of!(ContextData, heap_size) as u64;

/// Who does the atomics of the job's contexts.
#[derive(Clone, Copy)]
pub(crate) struct Agents {
    pub usual: Agent,
    /// For those whose atomics stay within the host.
    pub within_host: Agent,
}

pub(crate) struct Views {
    agents: Agents,
    memory: Arc<Memory>,
    calls: Arc<BlockingCalls>,
    /// The world's default context, by [`Side`].
    world: Vec<ContextData>,
    /// The address of the kernels' statistics, or 0.
    tallies: u64,
    /// The snapshots of bound contexts.
    snapshots: DropMutex<BTreeSet<(Side, u64)>>,
    /// Writes the kernels' ones, if the heap can grow and the program can block the device's queues.
    late_size: Option<LateWord>,
    /// By [`Side`]. Each starts with the state.
    storage: Vec<Box<dyn Region>>,
}

/// A team's default context, by [`Side`].
#[derive(Debug)]
pub(crate) struct TeamView {
    slot: usize,
    contexts: Vec<ContextData>,
}

impl TeamView {
    /// `usize::MAX` in the invalid team.
    pub fn my_pe(&self) -> usize {
        self.contexts[0].my_pe as usize
    }

    pub fn n_pes(&self) -> usize {
        self.contexts[0].n_pes as usize
    }

    pub fn slot(&self) -> usize {
        self.slot
    }

    /// Its slot.
    pub fn resource(&self) -> Resource {
        Resource::at(self.contexts[0].sync)
    }
}

impl Views {
    pub fn new(
        device: &dyn Device,
        calls: Arc<BlockingCalls>,
        memory: Arc<Memory>,
        network: Option<&Network>,
        agents: Agents,
        settings: &Settings,
    ) -> Result<Self> {
        // Each side's storage has its state, its service rows, its statistics and its context pool.
        let (n_pes, rows) = (memory.n_pes(), size_of::<State>());
        let tallies = rows + n_pes * size_of::<u64>();
        let counts = usize::from(settings.stats) * Operation::ALL.len() * n_pes;
        let pool = tallies + counts * size_of::<Tally>();
        let end = pool + settings.max_num_contexts * size_of::<u32>();

        let can_grow = matches!(memory.growth(), Growth::UpTo(_));
        let late_size = (can_grow && device.shares_queues()).then(|| LateWord::new(device));
        let mut views = Self {
            agents,
            memory: memory.clone(),
            calls,
            world: Vec::new(),
            tallies: 0,
            snapshots: DropMutex::default(),
            late_size: late_size.transpose()?,
            storage: Vec::new(),
        };
        for &side in memory.sides() {
            let (storage, clock_hz): (Box<dyn Region>, _) = match side {
                Side::Kernel if can_grow || device.shares_queues() => {
                    (device.allocate_coherent(end)?, device.info().clock_hz)
                }
                Side::Kernel => (device.allocate(end)?, device.info().clock_hz),
                Side::Host => (Box::new(HostMemory::new(end)?), cpu::CLOCK_HZ),
            };
            let start = storage.address();
            let context = ContextData {
                heap: memory.local(side, 0),
                heap_size: memory.heap_size() as u64,
                state: start,
                agent: views.agent(side, false),
                uses_network: network.is_some().into(),
                needs_flush: network.is_some_and(Network::needs_flush).into(),
                ..ContextData::default()
            };
            let all = Members::world(n_pes);
            let world = views.team_context(side, context, &all, WORLD_SLOT, FIRST_GENERATION);
            // A float saturates, and no wait outlasts the largest count.
            let beats_a_second = clock_hz as f64 / f64::from(1 << TICKS_PER_BEAT_LOG2);
            let beats = |time: Duration| (time.as_secs_f64() * beats_a_second).ceil() as u32;
            let table = network.map(|it| it.table(side)).unwrap_or_default();
            let state = State {
                health: side.of(memory.control().health(side)),
                abort: side.of(memory.control().abort_flag()),
                timeout_beats: beats(settings.timeout.unwrap_or(Duration::MAX)),
                linger_beats: beats(linger_time(settings)),
                clock_khz: (clock_hz / 1000) as u32,
                service_rows: start + rows as u64,
                agent_within_host: views.agent(side, true).into(),
                network: table.network,
                queues: table.queues,
                world,
                heap_size: world.heap_size,
                tallies: if settings.stats {
                    start + tallies as u64
                } else {
                    0
                },
                pool: start + pool as u64,
                pool_size: settings.max_num_contexts as u32,
                ..State::default()
            };
            let mut rows = vec![0; n_pes];
            for &owner in memory.mapped() {
                rows[owner] = side.of(memory.control().service_row(owner, memory.my_pe()));
            }
            let mut bytes = [bytes_of(&state), cast_slice(&rows)].concat();
            bytes.resize(end, 0);
            // SAFETY: the storage has that size, and is that side's.
            unsafe { views.write(side, start, &bytes) }?;
            if side == Side::Kernel {
                views.tallies = state.tallies;
            }
            views.world.push(world);
            views.storage.push(storage);
        }
        Ok(views)
    }

    /// # Safety
    /// Code of that side finds room for the bytes at `address`.
    pub unsafe fn write(&self, side: Side, address: u64, bytes: &[u8]) -> Result<()> {
        // SAFETY: the caller vouches for the destination.
        unsafe {
            match side {
                // A longer upload may need a free multiprocessor.
                Side::Kernel => (bytes.chunks(SCRATCH_BYTES))
                    .zip((address..).step_by(SCRATCH_BYTES))
                    .try_for_each(|(part, to)| self.calls.upload(to, part))?,
                Side::Host => copy_shared(address, bytes.as_ptr() as u64, bytes.len()),
            }
        }
        Ok(())
    }

    /// Stores a copy of a context, and keeps its snapshot of the heap's size current.
    ///
    /// # Safety
    /// Code of that side finds room for one at `address`, until that is unbound or the heap has
    /// changed for the last time.
    pub unsafe fn bind(&self, side: Side, address: u64, context: ContextData) -> Result<()> {
        let mut snapshots = self.snapshots.lock();
        // SAFETY: the caller vouches for the destination.
        unsafe { self.write(side, address, bytes_of(&self.current(context))) }?;
        snapshots.insert((side, address + SNAPSHOT));
        Ok(())
    }

    pub fn unbind(&self, side: Side, address: u64) {
        if let Some(mut snapshots) = self.snapshots.lock_in_drop() {
            snapshots.remove(&(side, address + SNAPSHOT));
            self.settle();
        }
    }

    /// Waits until no write to a bound context is on its way.
    pub fn settle(&self) {
        self.late_size.as_ref().inspect(|late| late.settle());
    }

    /// Tells device code of the heap's size, which has changed. Bound contexts may learn it later.
    pub fn publish_heap_size(&self) -> Result<()> {
        let (snapshots, size) = (self.snapshots.lock(), self.memory.heap_size() as u64);
        let fields = [
            offset_of!(State, heap_size) as u64,
            offset_of!(State, world) as u64 + SNAPSHOT,
        ];
        let states = self.memory.sides().iter().zip(&self.storage);
        let in_states =
            states.flat_map(|(&side, state)| fields.map(|field| (side, state.address() + field)));
        let (late, at_once): (Vec<_>, Vec<_>) = (snapshots.iter().copied())
            .partition(|&(side, _)| side == Side::Kernel && self.late_size.is_some());
        // SAFETY: these are words of the states, and of bound contexts. Unbinding settles.
        unsafe {
            for (side, word) in in_states.chain(at_once) {
                self.write(side, word, bytes_of(&size))?;
            }
            if let Some(late_size) = &self.late_size {
                late_size.write(size, late.into_iter().map(|(_, word)| word))?;
            }
        }
        Ok(())
    }

    #[inline]
    fn current(&self, context: ContextData) -> ContextData {
        ContextData {
            heap_size: self.memory.heap_size() as u64,
            ..context
        }
    }

    /// The world's default context.
    #[inline]
    pub fn world(&self, side: Side) -> ContextData {
        self.current(self.world[side as usize])
    }

    /// A context's [`ContextData::agent`].
    #[inline]
    pub fn agent(&self, side: Side, is_within_host: bool) -> u32 {
        let agent = match is_within_host {
            true => self.agents.within_host,
            false => self.agents.usual,
        };
        match (side, agent) {
            // A service thread uses the CPU's instructions on a host heap, so host calls may too.
            (Side::Host, Agent::Service) => Agent::Caller as u32,
            _ => agent as u32,
        }
    }

    pub fn kernel_tallies(&self) -> u64 {
        self.tallies
    }

    /// Tells kernels where strict mode's state is.
    pub fn set_strict_state(&self, address: u64) -> Result<()> {
        self.set_address(offset_of!(State, strict), address)
    }

    /// Tells kernels where to leave their records for a trace.
    pub fn set_trace_buffer(&self, address: u64) -> Result<()> {
        self.set_address(offset_of!(State, trace), address)
    }

    fn set_address(&self, field: usize, address: u64) -> Result<()> {
        let field = self.world(Side::Kernel).state + field as u64;
        // SAFETY: that is a word of the kernels' storage.
        unsafe { self.write(Side::Kernel, field, bytes_of(&address)) }
    }

    /// Of a team that has this PE, or no members.
    pub fn team(&self, members: &Members, slot: usize, generation: u32) -> TeamView {
        let context = |&side| match members.len() {
            0 => ContextData {
                my_pe: -1,
                n_pes: 0,
                generation,
                ..self.world(side)
            },
            _ => self.team_context(side, self.world(side), members, slot, generation),
        };
        TeamView {
            slot,
            contexts: self.memory.sides().iter().map(context).collect(),
        }
    }

    /// A team's default context, for the calls of `channel`.
    pub fn context(&self, team: &TeamView, side: Side, channel: Channel) -> ContextData {
        ContextData {
            sync: side.of(self.memory.slots().channel(team.slot, channel)),
            ..self.current(team.contexts[side as usize])
        }
    }

    /// Each member's heap, or 0.
    pub fn heap_table(&self, members: &Members, side: Side) -> Vec<u64> {
        members
            .iter()
            .map(|pe| side.of(self.memory.heap(pe)))
            .collect()
    }

    fn team_context(
        &self,
        side: Side,
        world: ContextData,
        members: &Members,
        slot: usize,
        generation: u32,
    ) -> ContextData {
        let (heaps, slots) = (self.heap_table(members, side), self.memory.slots());
        let first = heaps
            .iter()
            .position(|&heap| heap != 0)
            .expect("the own heap");
        let (window_stride, window_count) = window(&heaps[first..]);
        ContextData {
            window: heaps[first],
            window_stride,
            peer_heaps: side.of(slots.heap_table(slot, side)),
            sync: side.of(slots.channel(slot, Channel::Kernel)),
            members: match slot {
                WORLD_SLOT => 0,
                _ => side.of(slots.member_table(slot)),
            },
            my_pe: members.member(self.memory.my_pe()).expect("a member") as i32,
            n_pes: members.len() as i32,
            window_first: first as i32,
            window_count,
            generation,
            all_mapped: (!heaps.contains(&0)).into(),
            ..world
        }
    }
}

/// The distance between the first two heaps, and how many heaps keep to it.
fn window(heaps: &[u64]) -> (u64, u32) {
    let mut distances = heaps
        .windows(2)
        .take_while(|pair| pair[1] != 0)
        .map(|pair| pair[1].wrapping_sub(pair[0]))
        .peekable();
    let stride = distances.peek().copied().unwrap_or(0);
    (
        stride,
        1 + distances.take_while(|&distance| distance == stride).count() as u32,
    )
}

#[cfg(test)]
mod tests {
    use super::window;

    #[test]
    fn the_window_ends_at_the_first_heap_out_of_step() {
        assert_eq!(window(&[8]), (0, 1));
        assert_eq!(window(&[8, 0, 12]), (0, 1));
        assert_eq!(window(&[8, 12, 16, 24, 28]), (4, 3));
        assert_eq!(window(&[16, 12, 8]), (4_u64.wrapping_neg(), 3));
    }
}
