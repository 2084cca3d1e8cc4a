//! What a binding for another language needs, which works by address and calls the device library
//! itself.

use std::mem::ManuallyDrop;

use rocshmem_abi::ContextData;

use crate::heap::Block;
use crate::runtime::slot::Channel;
use crate::runtime::strict::StrictContext;
use crate::{Context, Error, IpcPolicy, NetworkPolicy, Result, Sym, Team, World};

impl<I: IpcPolicy, N: NetworkPolicy> World<I, N> {
    /// All of the heap that can be allocated, as if it were one allocation.
    ///
    /// # Safety
    /// Calls that are given parts of it are checked against the heap only, and nothing keeps those
    /// parts from being freed. While the world lives, the result must not be dropped, freed or
    /// reallocated.
    pub unsafe fn whole_heap(&self) -> ManuallyDrop<Sym<u8>> {
        ManuallyDrop::new(Sym::new(Block {
            retired: self.runtime.retired.clone(),
            offset: 0,
            bytes: self.runtime.memory.heap_size,
            alignment: rocshmem_device::HEAP_ALIGNMENT,
            address: self.runtime.kernel_view.local(0),
        }))
    }

    /// The team of all PEs.
    pub fn team_world(&self) -> Team<I, N> {
        Team(Context::new(
            self.runtime.clone(),
            self.runtime.world_team().clone(),
            0,
        ))
    }

    /// What such code must tell strict mode, if that is on. Calls with equal `context` numbers share
    /// their fences and quiets; the default context's is 0.
    #[inline]
    pub fn strict_context(&self, context: u64) -> Option<StrictContext<'_>> {
        self.runtime.strict_context(context)
    }

    /// Wakes the proxy, if there is one. Code that posts work by itself cannot.
    #[inline]
    pub fn expect_traffic(&self) {
        self.runtime.expect_traffic();
    }

    /// Says whether what has been read so far can be trusted.
    ///
    /// # Errors
    /// [`Error::Job`] once the job has failed.
    #[inline]
    pub fn check(&self) -> Result<()> {
        self.runtime.watch.check()
    }

    /// Fails the job on every PE, unless it has failed already, and gives the first cause.
    pub fn fail(&self, cause: &str) -> Error {
        let watch = &self.runtime.watch;
        self.check()
            .inspect_err(|_| watch.say_activity(|| "outside any wait".into()))
            .err()
            .unwrap_or_else(|| watch.fail(cause))
    }

    /// Starts a thread of the binding's, named for its `role`, whose panic fails the job.
    ///
    /// # Errors
    /// The system has no thread left.
    pub fn spawn(
        &self,
        role: &'static str,
        work: impl FnOnce() + Send + 'static,
    ) -> Result<std::thread::JoinHandle<()>> {
        self.runtime.watch.spawn(role, work)
    }

    /// Waits for this PE's kernels, which end their waits once the job has failed.
    pub fn drain(&self) {
        let _ = self.runtime.drain();
    }
}

impl<I: IpcPolicy, N: NetworkPolicy> Context<I, N> {
    /// The bytes of the `rocshmem::Context<>` that a kernel receives.
    pub fn kernel_data(&self) -> ContextData {
        self.runtime.watch.expect_foreign_kernels();
        self.data
    }

    /// Counts a collective that is about to run on [`host_data`](Self::host_data), so that it can
    /// be told from a peer's allocation or split.
    #[inline]
    pub fn enter_collective(&self) {
        self.team.turns.enter_collective();
    }

    /// The context for device code that is compiled for host threads; `None` on a device heap. Its
    /// collectives count as this context's blocking ones, so the two must not overlap.
    pub fn host_data(&self) -> Option<ContextData> {
        let channel = self
            .runtime
            .memory
            .slots
            .channel(self.team.slot, Channel::Host);
        Some(ContextData {
            sync: self.runtime.host_view.as_ref()?.local(channel),
            ..self.team.host?
        })
    }
}
