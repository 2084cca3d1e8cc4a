//! What a library or a language binding needs beyond the safe API. [`blocks`](crate::blocks) and
//! the C interface use nothing else. `docs/extending.md` is the guide.
//!
//! | To | Use |
//! |---|---|
//! | set something up on all PEs, or on none | [`Extension::gather`], [`Extension::agree`] |
//! | keep memory until streams are done with it | [`Resource`], [`Extension::queue`], [`Extension::users`], [`Table`] |
//! | run kernels | [`Extension::library`], [`Extension::bind`], [`Extension::starting_early`], [`CollectiveLaunch`] |
//! | order streams | [`Event`] |
//! | queue work on a stream that the program names with each call | [`ForeignStreams`] |
//! | let Ctrl-C end a wait | [`Extension::interruptible`] |
//! | name a call in traces and profilers | [`HostCall`] |
//! | work by address | [`Extension::slice_at`], [`Op`], [`Extension::submit`] |
//! | call the device library from host code | [`Extension::bind_host`], [`Extension::intercept`] |

mod addresses;
mod event;
mod foreign_streams;
mod table;

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::thread::JoinHandle;

pub use rocshmem_abi as abi;
use rocshmem_bootstrap::interrupt;
pub use rocshmem_bootstrap::{host_id, output};
pub use rocshmem_device as device;
use rocshmem_device::access::BlockingCalls;
pub use rocshmem_net::StagingRing;
use serde::Serialize;
use serde::de::DeserializeOwned;

pub use self::event::Event;
pub use self::foreign_streams::ForeignStreams;
pub use self::table::Table;
pub use super::stream::CollectiveLaunch;
pub use crate::atomic::RawAtomic;
pub use crate::fork::DropMutex;
pub use crate::heap::FreeList;
use crate::job::Runtime;
pub use crate::memory::GRANULE;
pub use crate::op::{Collective, Kind, LOCK_HOME, Local, Op, Way};
pub use crate::sym::{Resource, Span};
pub use crate::trace::HostCall;
pub use crate::usage::Users;
use crate::{Context, Error, Image, Module, Result, Settings, Stream, Team};

/// A world, whatever its policies. It keeps the world's memory, but not its place in the job.
///
/// # Errors
/// A call that can fail returns [`Error::Job`] once the job has failed, and [`Error::Forked`] in a
/// forked child.
#[derive(Clone)]
pub struct Extension(pub(super) Arc<Runtime>);

impl<I, N> Context<I, N> {
    /// The way to [`ext`](crate::ext) for this context's world.
    pub fn extension(&self) -> Extension {
        Extension::of(&self.runtime)
    }
}

/// The job.
impl Extension {
    pub(super) fn of(runtime: &Arc<Runtime>) -> Self {
        Self(runtime.clone())
    }

    /// The world's default context.
    pub fn context(&self) -> Context {
        Context::new(&self.0, self.0.world_team.clone(), 0)
    }

    /// The settings in force.
    pub fn settings(&self) -> &Settings {
        &self.0.settings
    }

    /// Checks that `other`, which owns `what`, is this world.
    pub fn check_same(&self, other: &Self, what: &str) -> Result<()> {
        Arc::ptr_eq(&self.0, &other.0)
            .then_some(())
            .ok_or_else(|| Error::foreign(what))
    }

    /// Checks that the world has that PE.
    pub fn check_pe(&self, pe: usize) -> Result<()> {
        self.0.memory.check_pe(pe).map(drop)
    }

    /// Every PE's `part`, over the bootstrap. Collective, in order with allocations and the world's
    /// blocking collectives. If a PE has an error, or another `call`, all get an error.
    pub fn gather<T: Serialize + DeserializeOwned>(
        &self,
        call: &str,
        part: Result<T>,
    ) -> Result<Vec<T>> {
        self.0.consensus.gather(call, part)
    }

    /// The same, but it gives this PE's own `outcome`.
    pub fn agree<T>(&self, call: &str, outcome: Result<T>) -> Result<T> {
        self.0.consensus.agree(call, outcome)
    }

    /// What [`Builder::spare_teams`](crate::Builder::spare_teams) was given.
    pub fn spare_teams(&self) -> usize {
        self.0.memory.slots().spare().len()
    }

    /// Makes a team of `size` PEs from `start`, `stride` apart, in the spare slot with that index.
    /// Only its members call this, and they meet by other means before any uses it. Keep it until
    /// finalize.
    ///
    /// # Errors
    /// [`Error::BadSplit`]; or this PE is no member, or the slot is missing or taken.
    pub fn spare_team(
        &self,
        index: usize,
        start: usize,
        stride: isize,
        size: usize,
    ) -> Result<Team> {
        let (memory, world) = (&self.0.memory, self.0.world_team.members());
        let members = world.split_strided(start, stride, size)?;
        let team = match (
            memory.slots().spare().nth(index),
            members.member(memory.my_pe()),
        ) {
            (Some(slot), Some(_)) => self.0.teams.create(members, slot)?,
            _ => None,
        };
        let refusal = format!("the spare team {index} is missing or taken, or lacks this PE");
        Ok(Team(Context::new(
            &self.0,
            team.ok_or(Error::Invalid(refusal))?,
            0,
        )))
    }

    /// Says whether what has been read so far can be trusted.
    pub fn check(&self) -> Result<()> {
        self.0.monitor.check()
    }

    /// The word behind [`check`](Self::check), which is not 0 once the job has failed or ended.
    pub fn abort_flag(&self) -> &AtomicU64 {
        self.0.monitor.abort_flag()
    }

    /// Fails in a forked child alone, which must wait for nothing and take no lock.
    pub fn check_not_forked(&self) -> Result<()> {
        self.0.monitor.check_not_forked()
    }

    /// Fails the job on every PE, unless it has failed already, and gives the first cause.
    pub fn fail(&self, cause: &str) -> Error {
        self.say_activity("outside any wait");
        self.check()
            .err()
            .unwrap_or_else(|| self.0.monitor.fail(cause))
    }

    /// Precedes a destructor's wait: a panicking PE's kernels may wait for peers that wait for it.
    pub fn fail_if_panicking(&self) {
        self.0.monitor.fail_if_panicking();
    }

    /// If the job has failed, says that this PE was `doing` that, unless a wait has spoken for it.
    pub fn say_activity(&self, doing: &str) {
        if let Err(Error::Job(_)) = self.check() {
            self.0.monitor.say_activity(|| doing.into());
        }
    }

    /// Precedes a finalize that the program's exit implies. The job fails if for a second a
    /// collective then waits for this PE, or all other PEs wait, unless all are in that finalize.
    pub fn announce_exit(&self) {
        self.0.monitor.liveness().announce_leaving();
    }

    /// Runs `call`. While that waits for anything, this thread asks `is_interrupted` about every
    /// 20 ms. If it says so, the job fails, which ends the wait: a collective cannot be left halfway.
    pub fn interruptible<T>(
        &self,
        is_interrupted: impl Fn() -> bool,
        call: impl FnOnce() -> T,
    ) -> T {
        let hook = || {
            if is_interrupted() {
                self.0.monitor.liveness().fail("it was interrupted");
            }
        };
        interrupt::with_hook(&hook, call)
    }

    /// Starts a thread, named for its `role`, whose panic fails the job.
    pub fn spawn(
        &self,
        role: &'static str,
        work: impl FnOnce() + Send + 'static,
    ) -> Result<JoinHandle<()>> {
        self.0.monitor.spawn(role, work)
    }
}

/// A name that is equal for the PEs of one machine.
///
/// # Errors
/// `/proc` is not mounted.
pub fn machine_name(settings: &Settings) -> Result<String> {
    let host = crate::job::this_host(None)?;
    Ok(host.machine + settings.bootstrap_hostid.as_deref().unwrap_or_default())
}

/// The device and its streams.
impl Extension {
    /// The blocks that this PE's share of its device is sure to hold at once.
    pub fn resident_blocks(&self, per_multiprocessor: u32) -> u32 {
        self.0.share.resident_blocks(per_multiprocessor)
    }

    /// This PE's device.
    pub fn device(&self) -> &dyn device::Device {
        &*self.0.device
    }

    /// Makes a blocking call, which the program's own work cannot hold up. Its error fails the job.
    pub fn on_device<T>(
        &self,
        call: impl FnOnce(&BlockingCalls) -> device::Result<T>,
    ) -> Result<T> {
        self.0.paths.on_device(call)
    }

    /// Queues `work`, and notes that it uses `resources`. No allocation among them is reused before
    /// the work is done.
    pub fn queue(
        &self,
        stream: &Stream,
        resources: impl IntoIterator<Item = Resource>,
        work: impl FnOnce(&dyn device::Stream) -> device::Result<()>,
    ) -> Result<()> {
        self.check_same(&Self::of(&stream.runtime), "stream")?;
        stream.queue(resources, work)
    }

    /// The streams whose work may still use `resource`.
    pub fn users(&self, resource: Resource) -> Result<Users> {
        self.0.usage.users(resource)
    }

    /// Waits for all of this PE's kernels, which end their waits once the job has failed.
    pub fn drain(&self) -> Result<()> {
        self.0.drain()
    }

    /// Whether this job loads the [instrumented](Image::instrumented) image of a module.
    pub fn is_instrumented(&self) -> bool {
        self.0.modules.needs().instrumented.is_some()
    }

    /// Whether this job's modules need their network code.
    pub fn uses_network(&self) -> bool {
        self.0.modules.needs().network
    }

    /// The same kernel, which may start while its stream's last is still ending. That shortens the
    /// gap between them.
    ///
    /// # Safety
    /// It calls `vendor::await_earlier_kernels()` before it touches memory that an earlier kernel
    /// writes, or writes any that it reads.
    pub unsafe fn starting_early(&self, mut kernel: crate::Kernel) -> crate::Kernel {
        kernel.starts_early = self.0.memory.allows_early_starts();
        kernel
    }

    /// Loads a library's image, the first time. Unlike a program's it suits a world of any policies,
    /// and its calls are neither counted nor held by strict mode.
    ///
    /// # Safety
    /// The image holds the build helper's output with both policies on, and no other has its name.
    pub unsafe fn library(&self, image: Image<'static>) -> Result<Module> {
        self.check_not_forked()?;
        // SAFETY: the caller vouches for the image.
        Ok(Module::new(
            unsafe { self.0.modules.library(image) }?,
            image.name,
            &self.0,
        ))
    }
}
