//! A team's life on one PE: taking a slot, filling it, and giving it back.

use std::collections::BTreeSet;
use std::mem::offset_of;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering};

use bytemuck::{bytes_of, cast_slice};
use parking_lot::{Mutex, MutexGuard};
use rocshmem_abi::{NodeLayout, SMALL_TEAM, SyncWords};
use rocshmem_device::{Stream, StreamOrder};
use rocshmem_teams::{Members, Nodes, SlotPool};

use crate::fork::DropMutex;
use crate::memory::{
    CLEARED_BYTES, Channel, FIRST_GENERATION, FIRST_USER_SLOT, Memory, Place, Side, WORLD_SLOT,
};
use crate::monitor::{Monitor, Turns};
use crate::sym::Resource;
use crate::usage::Usage;
use crate::views::{TeamView, Views};
use crate::{Error, Result};

pub(crate) struct Teams {
    free: Mutex<SlotPool>,
    /// Those that a binding has not used yet.
    spare: Mutex<SlotPool>,
    /// The slots of teams that were dropped.
    dropped: Arc<DropMutex<Vec<usize>>>,
    last_generation: AtomicU32,
    /// By slot, from the first collective on a stream. Captured graphs use them, and may outlive
    /// their team.
    stream_orders: Vec<Mutex<Option<StreamOrder>>>,
    memory: Arc<Memory>,
    monitor: Arc<Monitor>,
    views: Arc<Views>,
    usage: Arc<Usage>,
}

pub(crate) struct TeamState {
    turns: Arc<Turns>,
    view: TeamView,
    host_calls: Mutex<()>,
    is_gone: AtomicBool,
    dropped: Arc<DropMutex<Vec<usize>>>,
}

impl TeamState {
    #[inline]
    pub fn check(&self) -> Result<()> {
        match self.is_gone.load(Ordering::Relaxed) {
            true => Err(Error::InvalidTeam),
            false => Ok(()),
        }
    }

    #[inline]
    pub fn members(&self) -> &Members {
        &self.turns.members
    }

    #[inline]
    pub fn turns(&self) -> &Turns {
        &self.turns
    }

    pub fn view(&self) -> &TeamView {
        &self.view
    }

    /// Waits until no other thread is in a blocking collective or a split of this team.
    pub fn begin_host_call(&self) -> Result<MutexGuard<'_, ()>> {
        let guard = self.host_calls.lock();
        self.check().map(|()| guard)
    }
}

impl Drop for TeamState {
    fn drop(&mut self) {
        if self.turns.slot >= FIRST_USER_SLOT
            && self.check().is_ok()
            && let Some(mut dropped) = self.dropped.lock_in_drop()
        {
            dropped.push(self.turns.slot);
        }
    }
}

impl Teams {
    pub fn new(
        memory: &Arc<Memory>,
        monitor: &Arc<Monitor>,
        views: &Arc<Views>,
        usage: &Arc<Usage>,
    ) -> Self {
        let (count, spare) = (memory.slots().count(), memory.slots().spare());
        Self {
            free: Mutex::new(SlotPool::new(FIRST_USER_SLOT..spare.start)),
            spare: Mutex::new(SlotPool::new(spare)),
            dropped: Arc::default(),
            last_generation: AtomicU32::new(FIRST_GENERATION),
            stream_orders: Vec::from_iter((0..count).map(|_| Mutex::default())),
            memory: memory.clone(),
            monitor: monitor.clone(),
            views: views.clone(),
            usage: usage.clone(),
        }
    }

    /// Makes a team in `slot`, unless another thread has taken that.
    pub fn create(&self, members: Members, slot: usize) -> Result<Option<Arc<TeamState>>> {
        if !self.free.lock().take(slot) && !self.spare.lock().take(slot) {
            return Ok(None);
        }
        let last = self.last_generation.fetch_add(1, Ordering::Relaxed);
        let generation = last.wrapping_add(1).max(FIRST_GENERATION);
        self.install(self.monitor.add_team(members, slot, generation))
            .map(Some)
    }

    /// Fills a slot that this PE has taken. Members must not use the team before all have done so.
    pub fn install(&self, turns: Arc<Turns>) -> Result<Arc<TeamState>> {
        let (team, slots) = (self.state(turns), self.memory.slots());
        let (members, slot) = (team.members(), team.turns.slot);
        let order = self.stream_orders[slot].lock();
        let nodes = Some(self.memory.nodes_of(members)).filter(|nodes| nodes.count() > 1);
        self.reset_channels(slot, &order, |channel| SyncWords {
            generation: team.turns.generation,
            nodes: (nodes.as_ref()).map_or_else(NodeLayout::default, |nodes| {
                self.node_layout(&team, nodes, channel)
            }),
            ..SyncWords::default()
        })?;
        // A new host heap is zeroed, and its pages take no memory until they are touched.
        let is_zeroed = slot < FIRST_USER_SLOT && self.memory.is_host_heap();
        if let Some(nodes) = nodes {
            self.write(slots.node_tables(slot), cast_slice(&nodes.tables()))?;
        } else if !is_zeroed && team.view.n_pes() <= SMALL_TEAM as usize {
            let inboxes = slots.inboxes(slot);
            self.write(inboxes.start, &vec![0; inboxes.bytes()])?;
        }
        for side in Side::ALL {
            self.write(
                slots.heap_table(slot, side),
                cast_slice(&self.views.heap_table(members, side)),
            )?;
        }
        let numbers = Vec::from_iter(members.iter().map(|pe| pe as i32));
        self.write(slots.member_table(slot), cast_slice(&numbers))?;
        Ok(team)
    }

    /// The team without members, which kernels can be given on PEs that are in no team.
    pub fn invalid(&self) -> Arc<TeamState> {
        self.state(Arc::new(Turns::new(Members::world(0), WORLD_SLOT, 0)))
    }

    fn state(&self, turns: Arc<Turns>) -> Arc<TeamState> {
        Arc::new(TeamState {
            view: self
                .views
                .team(&turns.members, turns.slot, turns.generation),
            host_calls: Mutex::default(),
            is_gone: AtomicBool::new(turns.generation == 0),
            dropped: self.dropped.clone(),
            turns,
        })
    }

    fn node_layout(&self, team: &TeamState, nodes: &Nodes, channel: Channel) -> NodeLayout {
        /// The partial results of one chunk of 16-bit floats.
        const ROW_GRAIN: usize = 32;
        let (slots, slot) = (self.memory.slots(), team.turns.slot);
        let (own, rank) = nodes.locate(team.view.my_pe());
        // As `node_reductions.hpp` lays them out.
        let rows = 2 * (nodes.count() - 1) + nodes.most_served();
        let row_bytes = slots.staging_bytes(slot, channel) / rows / ROW_GRAIN * ROW_GRAIN;
        NodeLayout {
            count: nodes.count() as u32,
            own: own as u32,
            first: nodes.positions(own).start as u32,
            size: nodes.positions(own).len() as u32,
            rank: rank as u32,
            row_bytes: if nodes.are_shared() {
                row_bytes as u32
            } else {
                0
            },
            tables: slots.node_tables(slot).kernel - slots.channel(slot, channel).kernel,
        }
    }

    /// Counts start afresh, so nothing of the slot's last team can be taken for this one's. The
    /// ticket stays, since a captured graph may wait for it.
    fn reset_channels(
        &self,
        slot: usize,
        order: &Option<StreamOrder>,
        words: impl Fn(Channel) -> SyncWords,
    ) -> Result<()> {
        let ticket = order.as_ref().map_or(0, StreamOrder::last_ticket);
        Channel::ALL.into_iter().try_for_each(|channel| {
            let mut cleared = bytes_of(&SyncWords {
                ticket,
                ..words(channel)
            })
            .to_vec();
            cleared.resize(CLEARED_BYTES, 0);
            self.write(self.memory.slots().channel(slot, channel), &cleared)
        })
    }

    fn write(&self, place: Place, bytes: &[u8]) -> Result<()> {
        let side = self.memory.heap_side();
        // SAFETY: callers name a part of a slot, and give no more bytes than it has.
        unsafe { self.views.write(side, side.of(place), bytes) }
    }

    /// This PE's free slots. A peer touches a slot only during a collective that this PE is in, so
    /// a dropped team's is free as soon as this PE's streams are done with it.
    pub fn free_slots(&self) -> BTreeSet<usize> {
        let (mut dropped, mut free) = (self.dropped.lock(), self.free.lock());
        let resource =
            |slot| Resource::at(self.memory.slots().channel(slot, Channel::Kernel).kernel);
        for slot in dropped.extract_if(.., |&mut slot| self.usage.is_idle(resource(slot))) {
            free.release(slot);
        }
        free.free().clone()
    }

    /// Held while a collective of the team is queued on a stream, and while the team is destroyed.
    pub fn lock_stream_order(
        &self,
        team: &TeamState,
    ) -> Result<MutexGuard<'_, Option<StreamOrder>>> {
        // A forked child must not wait for a lock that another thread held at the fork.
        self.monitor.check_not_forked()?;
        let order = self.stream_orders[team.turns.slot].lock();
        team.check().map(|()| order)
    }

    pub fn new_stream_order(
        &self,
        team: &TeamState,
        stream: &dyn Stream,
    ) -> rocshmem_device::Result<StreamOrder> {
        let words = self
            .memory
            .slots()
            .channel(team.turns.slot, Channel::Stream);
        // SAFETY: the word is in the heap, which outlives the streams' work.
        unsafe { StreamOrder::new(stream, words.plus(offset_of!(SyncWords, ticket)).kernel) }
    }

    /// `meet` is told whether this PE's streams are done with the team, and waits for its members.
    pub fn destroy(
        &self,
        team: &TeamState,
        meet: impl FnOnce(Result<()>) -> Result<()>,
    ) -> Result<()> {
        let (_call, order) = (team.begin_host_call()?, self.lock_stream_order(team)?);
        if team.turns.slot < FIRST_USER_SLOT {
            return Err(Error::Invalid(
                "the world and the shared team cannot be destroyed".into(),
            ));
        }
        meet(self.usage.users(team.view.resource())?.wait())?;
        team.is_gone.store(true, Ordering::Relaxed);
        self.reset_channels(team.turns.slot, &order, |_| SyncWords::default())?;
        self.free.lock().release(team.turns.slot);
        Ok(())
    }
}
