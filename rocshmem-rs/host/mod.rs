//! Communication from the host. Arguments are checked here, against their allocation.

mod atomics;
mod device_memory;
mod messages;
mod rma;
mod sync;
mod waits;

use std::marker::PhantomData;
use std::sync::{Arc, OnceLock};

use rocshmem_abi::ContextData;
pub use waits::WaitSet;

use crate::heap::Retired;
use crate::runtime::Runtime;
use crate::runtime::strict::StrictContext;
use crate::team::TeamState;
use crate::{DefaultIpc, DefaultNetwork, Error, IpcPolicy, NetworkPolicy, Result, Stream};

/// Communicates from the host. It belongs to a team, whose numbering it uses and over which its
/// collectives run, and its fence and quiet cover its own calls only. Threads may share one.
///
/// # Errors
/// Any call returns [`Error::BadPe`], [`Error::OutOfRange`] or [`Error::Misaligned`] for such an
/// argument, or [`Error::InvalidTeam`], and then does nothing. It returns [`Error::Job`] once the
/// job has failed.
///
/// # A full GPU
/// On a device heap, blocking puts and gets, waits and tests use copy engines. The other calls run
/// a small kernel. Under MPS and on AMD GPUs, that waits while spinning blocks occupy every
/// multiprocessor.
pub struct Context<I = DefaultIpc, N = DefaultNetwork> {
    /// Runs the non-blocking calls on a device heap, from the first one on.
    deferred: OnceLock<Stream>,
    pub(crate) team: Arc<TeamState>,
    /// What a kernel receives.
    pub(crate) data: ContextData,
    pub(crate) runtime: Arc<Runtime>,
    policies: PhantomData<(I, N)>,
}

impl<I, N> Context<I, N> {
    pub(crate) fn new(runtime: Arc<Runtime>, team: Arc<TeamState>, id: u32) -> Self {
        let data = ContextData { id, ..team.kernel };
        Self {
            deferred: OnceLock::new(),
            team,
            data,
            runtime,
            policies: PhantomData,
        }
    }

    pub(crate) fn check_owner(&self, world: &Retired) -> Result<()> {
        self.runtime.check_is(world, "context")
    }

    /// A member's number in the world.
    #[inline]
    fn world_pe(&self, pe: usize) -> Result<usize> {
        self.team.check()?;
        let members = &self.team.members;
        members.world_pe(pe).ok_or_else(|| Error::BadPe {
            pe,
            n_pes: members.len(),
        })
    }

    #[inline]
    fn strict(&self) -> Option<StrictContext<'_>> {
        self.runtime.strict_context(self.data.id.into())
    }

    /// The stream for non-blocking calls. It is `None` in strict mode, which holds them, and where
    /// they are done at once: on a host heap, and while the program's work would hold them up.
    fn deferred(&self) -> Result<Option<&Stream>> {
        if self.deferred.get().is_none()
            && !self.runtime.memory.is_host_heap
            && self.strict().is_none()
        {
            let _ = self.deferred.set(Stream::own(&self.runtime)?);
        }
        match self.deferred.get() {
            Some(stream) if self.runtime.kernels_get_through()? => Ok(Some(stream)),
            // What is done at once must not overtake the stream, whose work is ahead of the program's.
            Some(stream) => stream.complete().map(|()| None),
            None => Ok(None),
        }
    }
}

impl<I: IpcPolicy, N: NetworkPolicy> Context<I, N> {
    /// This PE's number in the team; `usize::MAX` in the invalid team.
    pub fn my_pe(&self) -> usize {
        self.team.my_pe()
    }

    /// The number of PEs in the team.
    pub fn n_pes(&self) -> usize {
        self.team.members.len()
    }

    /// The number in `other`'s team of this team's member `pe`, if it is in both.
    pub fn translate_pe(&self, pe: usize, other: &Self) -> Option<usize> {
        self.team.members.translate(pe, &other.team.members)
    }

    /// Another context on the same team. Its non-blocking calls go on if it is dropped.
    ///
    /// # Errors
    /// [`Error::InvalidTeam`].
    pub fn create_context(&self) -> Result<Self> {
        self.team.check()?;
        Ok(Self::new(
            self.runtime.clone(),
            self.team.clone(),
            self.runtime.next_context_id(),
        ))
    }
}

#[cfg(feature = "ipc")]
impl<N: NetworkPolicy> Context<crate::IpcOn, N> {
    /// The address at which this PE's kernels, and on a host heap its host code, reach `pe`'s copy
    /// by plain loads and stores. `None` if that heap is not mapped.
    pub fn ptr<'a, T: crate::Pod>(
        &self,
        slice: impl Into<crate::SymSlice<'a, T>>,
        pe: usize,
    ) -> Result<Option<*mut T>> {
        let (memory, pe) = (&self.runtime.memory, self.world_pe(pe)?);
        let slice = self.runtime.on_pe(slice, pe)?;
        let place = memory.heaps[pe].plus(self.runtime.span(slice)?.offset);
        self.strict()
            .map_or(Ok(()), |strict| strict.expect_stores())?;
        Ok(memory.is_mapped(pe).then_some(place.kernel as *mut T))
    }
}

impl<I: IpcPolicy, N: NetworkPolicy> std::fmt::Debug for Context<I, N> {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(
            formatter,
            "Context(PE {} of {})",
            self.my_pe(),
            self.n_pes()
        )
    }
}
