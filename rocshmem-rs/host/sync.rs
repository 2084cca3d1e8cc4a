//! Ordering and locks.

use std::sync::atomic::{Ordering, fence};

use crate::{Context, IpcPolicy, NetworkPolicy, Result, SymSlice};

impl<I: IpcPolicy, N: NetworkPolicy> Context<I, N> {
    /// Completes this context's earlier calls. Work on streams is not among them.
    pub fn quiet(&self) -> Result<()> {
        self.complete(None)
    }

    /// A quiet. Only strict mode leaves out what is not aimed at the given PE of the world.
    #[inline]
    fn complete(&self, pe: Option<usize>) -> Result<()> {
        if let Some(strict) = self.strict() {
            strict.quiet(pe)?;
        }
        // Direct stores to a host heap are complete once no later load can pass them.
        fence(Ordering::SeqCst);
        self.deferred
            .get()
            .map_or_else(|| self.runtime.quiet_network(), |stream| stream.complete())
    }

    /// Makes this context's earlier puts and atomics reach each PE before its later ones.
    pub fn fence(&self) -> Result<()> {
        self.strict()
            .map_or_else(|| self.quiet(), |strict| strict.fence(None))
    }

    /// [`quiet`](Self::quiet) for the calls aimed at one PE.
    pub fn quiet_pe(&self, pe: usize) -> Result<()> {
        self.complete(Some(self.world_pe(pe)?))
    }

    /// [`fence`](Self::fence) for the calls aimed at one PE.
    pub fn fence_pe(&self, pe: usize) -> Result<()> {
        let pe = Some(self.world_pe(pe)?);
        self.strict()
            .map_or_else(|| self.complete(pe), |strict| strict.fence(pe))
    }

    /// Waits for a lock, which is a zeroed word that hosts and kernels may share. First come,
    /// first served.
    pub fn set_lock<'a>(&self, lock: impl Into<SymSlice<'a, u64>>) -> Result<()> {
        let lock = self.runtime.lock_word(lock)?;
        self.runtime
            .call(&[], &mut [], |calls, _| calls.set_lock(lock.offset))
    }

    /// Takes the lock if it is free, and says whether it did.
    pub fn try_lock<'a>(&self, lock: impl Into<SymSlice<'a, u64>>) -> Result<bool> {
        let lock = self.runtime.lock_word(lock)?;
        let mut taken = [0; 8];
        self.runtime.call(&[], &mut taken, |calls, scratch| {
            calls.try_lock(lock.offset, scratch)
        })?;
        Ok(taken != [0; 8])
    }

    /// A quiet, then the lock's release. Releasing a lock that nobody holds fails the job.
    pub fn clear_lock<'a>(&self, lock: impl Into<SymSlice<'a, u64>>) -> Result<()> {
        let lock = self.runtime.lock_word(lock)?;
        self.quiet()?;
        self.runtime
            .call(&[], &mut [], |calls, _| calls.clear_lock(lock.offset))
    }
}
