//! Ordering and locks.

use crate::op::{Kind, Local};
use crate::{Context, IpcPolicy, NetworkPolicy, Result, SymSlice};

impl<I: IpcPolicy, N: NetworkPolicy> Context<I, N> {
    /// Completes this context's earlier calls. Work on streams is not among them.
    pub fn quiet(&self) -> Result<()> {
        self.run(self.own().plain(Kind::Quiet(None)))
    }

    /// Makes this context's earlier puts and atomics reach each PE before its later ones.
    pub fn fence(&self) -> Result<()> {
        self.run(self.own().plain(Kind::Fence(None)))
    }

    /// [`quiet`](Self::quiet) for the calls aimed at one PE.
    pub fn quiet_pe(&self, pe: usize) -> Result<()> {
        self.run(self.own().plain(Kind::Quiet(Some(self.world_pe(pe)?))))
    }

    /// [`fence`](Self::fence) for the calls aimed at one PE.
    pub fn fence_pe(&self, pe: usize) -> Result<()> {
        self.run(self.own().plain(Kind::Fence(Some(self.world_pe(pe)?))))
    }

    /// Waits for a lock, which is a zeroed word that hosts and kernels may share. First come,
    /// first served.
    pub fn set_lock<'a>(&self, lock: impl Into<SymSlice<'a, u64>>) -> Result<()> {
        self.run(self.own().lock(Kind::SetLock, lock.into(), Local::EMPTY)?)
    }

    /// Takes the lock if it is free, and says whether it did.
    pub fn try_lock<'a>(&self, lock: impl Into<SymSlice<'a, u64>>) -> Result<bool> {
        let mut taken = [0_u64];
        self.run(
            self.own()
                .lock(Kind::TryLock, lock.into(), Local::dest(&mut taken))?,
        )?;
        Ok(taken != [0])
    }

    /// A quiet, then the lock's release. Releasing a lock that nobody holds fails the job.
    pub fn clear_lock<'a>(&self, lock: impl Into<SymSlice<'a, u64>>) -> Result<()> {
        self.run(
            self.own()
                .lock(Kind::ClearLock, lock.into(), Local::EMPTY)?,
        )
    }
}
