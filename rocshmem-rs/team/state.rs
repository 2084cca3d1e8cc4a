//! A team's life on one PE: taking a slot, filling it, and giving it back.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering};

use bytemuck::{bytes_of, cast_slice};
use parking_lot::Mutex;
use rocshmem_abi::{ContextData, SyncWords};
use rocshmem_device::StreamOrder;
use rocshmem_teams::{Members, SlotPool};

use crate::runtime::memory::Side;
use crate::runtime::slot::{CLEARED_BYTES, Channel, FIRST_USER_SLOT, Slots, WORLD_SLOT};
use crate::runtime::view::{FIRST_GENERATION, heap_table};
use crate::runtime::{DropMutex, Runtime, Turns};
use crate::{Error, Result};

pub(crate) struct TeamPool {
    pub slots: Mutex<SlotPool>,
    /// The slots of teams that were dropped.
    retired: Arc<DropMutex<Vec<usize>>>,
    last_generation: AtomicU32,
    /// By slot, from the first collective on a stream. Captured graphs use them, and may outlive
    /// their team. The lock is held while a collective is queued, and while its team is destroyed.
    pub stream_orders: Vec<Mutex<Option<Box<dyn StreamOrder>>>>,
}

impl TeamPool {
    pub fn new(slots: &Slots) -> Self {
        Self {
            slots: Mutex::new(SlotPool::new(FIRST_USER_SLOT..slots.count)),
            retired: Arc::default(),
            last_generation: AtomicU32::new(FIRST_GENERATION),
            stream_orders: Vec::from_iter((0..slots.count).map(|_| Mutex::default())),
        }
    }
}

pub(crate) struct TeamState {
    pub members: Members,
    /// It also names the team's channel of the bootstrap.
    pub slot: usize,
    /// The default context, as kernels see it and as the host does on a host heap.
    pub kernel: ContextData,
    pub host: Option<ContextData>,
    /// Held during a blocking collective, and during a split.
    pub host_calls: Mutex<()>,
    pub turns: Arc<Turns>,
    is_gone: AtomicBool,
    retired: Arc<DropMutex<Vec<usize>>>,
}

impl TeamState {
    #[inline]
    pub fn check(&self) -> Result<()> {
        if self.is_gone.load(Ordering::Relaxed) {
            Err(Error::InvalidTeam)
        } else {
            Ok(())
        }
    }

    pub fn my_pe(&self) -> usize {
        self.kernel.my_pe as usize
    }
}

impl Drop for TeamState {
    fn drop(&mut self) {
        if self.slot >= FIRST_USER_SLOT
            && self.check().is_ok()
            && let Some(mut retired) = self.retired.lock_in_drop()
        {
            retired.push(self.slot);
        }
    }
}

impl Runtime {
    /// Fills a slot that this PE has taken. Members must not use the team before all have done so.
    pub fn install_team(&self, members: Members, slot: usize) -> Result<Arc<TeamState>> {
        let (memory, pool) = (&*self.memory, &self.teams);
        let generation = if slot < FIRST_USER_SLOT {
            FIRST_GENERATION
        } else {
            pool.last_generation
                .fetch_add(1, Ordering::Relaxed)
                .wrapping_add(1)
                .max(FIRST_GENERATION)
        };
        let team = Arc::new(TeamState {
            kernel: self
                .kernel_view
                .team_context(memory, &members, slot, generation),
            host: self
                .host_view
                .as_ref()
                .map(|view| view.team_context(memory, &members, slot, generation)),
            turns: Arc::new(Turns::new(members.clone(), slot, generation)),
            members,
            slot,
            host_calls: Mutex::default(),
            is_gone: AtomicBool::new(false),
            retired: pool.retired.clone(),
        });
        self.watch.add_team(&team.turns);
        self.reset_channels(slot, generation)?;
        for side in Side::ALL {
            self.write(
                self.my_pe(),
                memory.slots.heap_table(slot, side),
                cast_slice(&heap_table(memory, &team.members, side)),
            )?;
        }
        let numbers: Vec<_> = team.members.iter().map(|pe| pe as i32).collect();
        self.write(
            self.my_pe(),
            memory.slots.member_table(slot),
            cast_slice(&numbers),
        )?;
        Ok(team)
    }

    /// The team without members, which kernels can be given on PEs that are in no team.
    pub fn invalid_team(&self) -> Arc<TeamState> {
        Arc::new(TeamState {
            members: Members::world(0),
            slot: WORLD_SLOT,
            kernel: ContextData {
                my_pe: -1,
                n_pes: 0,
                generation: 0,
                ..self.kernel_view.context
            },
            host: None,
            turns: Arc::new(Turns::new(Members::world(0), WORLD_SLOT, 0)),
            host_calls: Mutex::default(),
            is_gone: AtomicBool::new(true),
            retired: self.teams.retired.clone(),
        })
    }

    /// Counts start afresh, so nothing of the slot's last team can be taken for this one's.
    fn reset_channels(&self, slot: usize, generation: u32) -> Result<()> {
        let mut cleared = bytes_of(&SyncWords {
            generation,
            ..SyncWords::default()
        })
        .to_vec();
        cleared.resize(CLEARED_BYTES, 0);
        Channel::ALL.into_iter().try_for_each(|channel| {
            self.write(
                self.my_pe(),
                self.memory.slots.channel(slot, channel),
                &cleared,
            )
        })
    }

    /// This PE's free slots. A peer touches a slot only during a collective that this PE is in, so
    /// a dropped team's is free as soon as this PE's streams are done with it.
    pub fn free_slots(&self) -> BTreeSet<usize> {
        let mut retired = self.teams.retired.lock();
        let mut slots = self.teams.slots.lock();
        for slot in retired.extract_if(.., |&mut slot| {
            !self.is_in_use(self.memory.slots.offset(slot))
        }) {
            slots.release(slot);
        }
        slots.free().clone()
    }

    pub fn destroy_team(&self, team: &TeamState) -> Result<()> {
        let _calls = team.host_calls.lock();
        let _stream_calls = self.teams.stream_orders[team.slot].lock();
        team.check()?;
        if team.slot < FIRST_USER_SLOT {
            return Err(Error::Invalid("the shared team cannot be destroyed".into()));
        }
        self.gather_in(
            team,
            "destroy a team",
            self.await_users(self.memory.slots.offset(team.slot))
                .and_then(|()| self.deliver_everything()),
        )?;
        team.is_gone.store(true, Ordering::Relaxed);
        self.reset_channels(team.slot, 0)?;
        self.teams.slots.lock().release(team.slot);
        Ok(())
    }
}
