//! What a PE holds between init and finalize, shared by its world, streams and modules.

pub(crate) mod builtin;
mod collective;
pub(crate) mod exit;
mod fork;
mod lane;
pub(crate) mod memory;
pub(crate) mod network;
mod reach;
mod report;
mod service;
pub(crate) mod share;
pub(crate) mod slot;
pub(crate) mod start;
pub(crate) mod statistics;
pub(crate) mod strict;
pub(crate) mod tables;
pub(crate) mod view;
mod watch;

use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;
use rocshmem_abi::Agent;
use rocshmem_bootstrap::Bootstrap;
use rocshmem_device::{Device, Duty, Module, Stream};

pub(crate) use self::fork::DropMutex;
pub(crate) use self::lane::{SCRATCH_BYTES, Work};
pub(crate) use self::watch::{Declined, Spin, Turns};
use crate::heap::{FreeList, Retired, Span};
use crate::policy::Policies;
use crate::stream::Queue;
use crate::team::{TeamPool, TeamState};
use crate::{Error, Pod, Result, Settings, SymSlice};

/// The PE of the world whose copy of a lock is the one in use, as in `locks.hpp`.
pub(crate) const LOCK_HOME: usize = 0;

/// Fields drop in order: first what runs, then what it runs on.
pub(crate) struct Runtime {
    /// Every stream that is alive or has work left. Dropping one waits for that work.
    pub queues: Mutex<Vec<Arc<Queue>>>,
    /// Absent if every heap is mapped.
    pub network: Option<network::Network>,
    service: service::Service,
    strict: Option<Box<strict::Strict>>,
    lanes: Mutex<Vec<lane::Lane>>,
    bypass: lane::Bypass,
    /// Users' modules. Unloading one would wait for running kernels, which may wait for this PE.
    pub modules: Mutex<Vec<Arc<dyn Module>>>,
    pub halo_module: OnceLock<rocshmem_device::Result<Box<dyn Module>>>,
    spare_tables: tables::SpareTables,
    builtins: builtin::Builtins,
    /// The job as the device's kernels see it.
    pub kernel_view: view::View,
    /// The job as the built-in kernels see it when the host calls them directly, which it does
    /// on a host heap.
    pub host_view: Option<view::View>,
    pub watch: Arc<watch::Watch>,
    pub memory: Arc<memory::Memory>,
    pub free_list: Mutex<FreeList>,
    pub retired: Retired,
    pub teams: TeamPool,
    /// The world and the shared team, by slot.
    predefined: OnceLock<[Arc<TeamState>; 2]>,
    host_contexts: AtomicU32,
    tallies: statistics::HostTallies,
    pub device: Arc<dyn Device>,
    pub share: share::Share,
    pub agent: Agent,
    pub policies: Policies,
    pub settings: Settings,
    pub bootstrap: Box<dyn Bootstrap>,
}

impl Runtime {
    pub fn my_pe(&self) -> usize {
        self.memory.my_pe
    }

    pub fn world_team(&self) -> &Arc<TeamState> {
        &self.predefined.get().expect("set by init")[slot::WORLD_SLOT]
    }

    pub fn shared_team(&self) -> &Arc<TeamState> {
        &self.predefined.get().expect("set by init")[slot::SHARED_SLOT]
    }

    /// Host contexts are numbered after the pool's. Two may share a number, and so their queues.
    pub fn next_context_id(&self) -> u32 {
        self.settings.max_num_contexts as u32
            + 1
            + self.host_contexts.fetch_add(1, Ordering::Relaxed) % (1 << 30)
    }

    /// A stream for a host call, which must not queue behind the program's kernels.
    pub fn own_stream(&self) -> Result<Box<dyn Stream>> {
        self.watch.check_not_forked()?;
        Ok(self.device.create_stream_for(Duty::HostCalls)?)
    }

    /// Checks that this runtime, which owns `what`, is the one that `world` identifies.
    pub fn check_is(&self, world: &Retired, what: &str) -> Result<()> {
        if Arc::ptr_eq(world, &self.retired) {
            return Ok(());
        }
        Err(Error::Invalid(format!(
            "the {what} belongs to another world"
        )))
    }

    /// Precedes a destructor's wait: a panicking PE's kernels may wait for peers that wait for it.
    pub fn fail_if_panicking(&self) {
        if std::thread::panicking() && !self.watch.is_closed() {
            self.watch.fail("it panicked");
        }
    }

    pub fn check_pe(&self, pe: usize) -> Result<()> {
        let n_pes = self.memory.heaps.len();
        if pe < n_pes {
            Ok(())
        } else {
            Err(Error::BadPe { pe, n_pes })
        }
    }

    /// Checks all of a slice, as this PE's memory unless it has passed [`on_pe`](Self::on_pe).
    pub fn span<'a, T: Pod>(&self, slice: impl Into<SymSlice<'a, T>>) -> Result<Span> {
        let slice = slice.into();
        check_home(slice.home, self.my_pe())?;
        slice.span(&self.retired)
    }

    /// Checks the first `len` elements of a slice.
    pub fn prefix<'a, T: Pod>(
        &self,
        slice: impl Into<SymSlice<'a, T>>,
        len: usize,
    ) -> Result<Span> {
        self.span(slice.into().slice(..len))
    }

    /// Checks that `pe` has a copy of the slice. The other checks take the result for that copy.
    pub fn on_pe<'a, T: Pod>(
        &self,
        slice: impl Into<SymSlice<'a, T>>,
        pe: usize,
    ) -> Result<SymSlice<'a, T>> {
        self.check_pe(pe)?;
        let mut slice = slice.into();
        check_home(slice.home.take(), pe)?;
        Ok(slice)
    }

    /// Checks the first element of a slice on `pe`.
    pub fn word<'a, T: Pod>(&self, slice: impl Into<SymSlice<'a, T>>, pe: usize) -> Result<Span> {
        self.prefix(self.on_pe(slice, pe)?, 1)
    }

    /// Checks a lock.
    pub fn lock_word<'a>(&self, lock: impl Into<SymSlice<'a, u64>>) -> Result<Span> {
        self.word(lock, LOCK_HOME)
    }

    /// Checks a transfer of all of `source` to the start of `dest`. One of them is this PE's, and
    /// the other has passed [`on_pe`](Self::on_pe).
    pub fn transfer<T: Pod>(
        &self,
        dest: SymSlice<'_, T>,
        source: SymSlice<'_, T>,
        pe: usize,
    ) -> Result<(Span, Span)> {
        let (from, to) = (self.span(source)?, self.prefix(dest, source.len())?);
        if pe == self.my_pe() && to.overlaps(&from) {
            return Err(Error::Invalid("source and destination overlap".into()));
        }
        Ok((to, from))
    }

    /// Checks a message's arguments, and gives its packets.
    pub fn mailbox<T>(
        &self,
        mailbox: SymSlice<'_, crate::Packet>,
        count: usize,
        sequence: u32,
    ) -> Result<Span> {
        if sequence == 0 {
            return Err(Error::Invalid(report::ZERO_SEQUENCE.into()));
        }
        self.prefix(mailbox, crate::packets_for::<T>(count))
    }

    fn live_queues(&self) -> Vec<Arc<Queue>> {
        self.queues.lock().clone()
    }

    /// The queues whose work may still touch the allocation or slot at that offset.
    pub fn users(&self, block: usize) -> Vec<Arc<Queue>> {
        let mut queues = self.live_queues();
        queues.retain(|queue| queue.may_use(block));
        queues
    }

    /// Whether there is such a queue.
    pub fn is_in_use(&self, block: usize) -> bool {
        self.live_queues().iter().any(|queue| queue.may_use(block))
    }

    /// Waits for those queues. After an error, some of their work may still be running.
    pub fn await_users(&self, block: usize) -> Result<()> {
        self.watch.check_not_forked()?;
        self.await_queues(&self.users(block))
    }

    /// Waits for each queue, even after an error. That fails the job at once, which ends the waits
    /// of the other queues' kernels.
    pub fn await_queues(&self, queues: &[Arc<Queue>]) -> Result<()> {
        let mut outcome = Ok(());
        for queue in queues {
            outcome = outcome.and(self.watch.fail_on_error(queue.synchronize()));
        }
        outcome
    }

    /// Waits for everything that runs on the device, even after an error.
    pub fn drain(&self) -> Result<()> {
        self.watch.check_not_forked()?;
        let queued = self.await_queues(&self.live_queues());
        queued.and(self.watch.fail_on_error(self.device.synchronize()))
    }

    /// Completes the calls of all contexts, and of the kernels that have ended.
    pub fn complete_everything(&self) -> Result<()> {
        self.deliver_everything()?;
        self.quiet_network()
    }

    pub fn finalize(&self) -> Result<()> {
        self.watch.check_not_forked()?;
        self.watch.close_streams();
        let drained = self.drain().and_then(|()| self.complete_everything());
        self.agree("finalize", drained)?;
        if let Some(network) = &self.network {
            network.proxy.stop();
        }
        self.service.stop();
        let left = self.bootstrap.finalize();
        left.map_err(|error| Error::from(error).unless_exiting())?;
        self.watch.close();
        Ok(())
    }
}

/// Checks that `pe` has a slice with that home.
#[inline]
fn check_home(home: Option<usize>, pe: usize) -> Result<()> {
    match home {
        Some(home) if home != pe => Err(Error::Invalid(format!(
            "the slice is a piece of an arena, which only PE {home} has, but the call would use it on PE {pe}"
        ))),
        _ => Ok(()),
    }
}
