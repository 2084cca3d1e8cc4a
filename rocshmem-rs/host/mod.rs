//! Communication from the host. Arguments are checked here, against their allocation.

mod atomics;
mod messages;
mod rma;
mod sync;
mod waits;

use std::marker::PhantomData;
use std::sync::Arc;

pub use waits::WaitSet;

use crate::runtime::Runtime;
use crate::{DefaultIpc, DefaultNetwork, IpcPolicy, NetworkPolicy, Result, Stream};

/// Communicates from the host. Threads may share one.
///
/// # Errors
/// Any call returns [`Error::BadPe`](crate::Error::BadPe),
/// [`Error::OutOfRange`](crate::Error::OutOfRange) or
/// [`Error::Misaligned`](crate::Error::Misaligned) for such an argument, and then does nothing. It
/// returns [`Error::Job`](crate::Error::Job) once the job has failed.
///
/// # A full GPU
/// On a device heap, puts, gets, waits and tests use copy engines. The other calls run a small
/// kernel, so they wait while spinning blocks occupy every multiprocessor.
pub struct Context<I = DefaultIpc, N = DefaultNetwork> {
    /// Runs the non-blocking calls. Absent on a host heap, where they are done at once.
    deferred: Option<Stream>,
    pub(crate) runtime: Arc<Runtime>,
    policies: PhantomData<(I, N)>,
}

impl<I: IpcPolicy, N: NetworkPolicy> Context<I, N> {
    pub(crate) fn new(runtime: Arc<Runtime>) -> Result<Self> {
        let deferred = (!runtime.memory.is_host_heap)
            .then(|| Stream::new(&runtime))
            .transpose()?;
        Ok(Self {
            deferred,
            runtime,
            policies: PhantomData,
        })
    }

    /// This PE's number.
    pub fn my_pe(&self) -> usize {
        self.runtime.my_pe()
    }

    /// The number of PEs.
    pub fn n_pes(&self) -> usize {
        self.runtime.memory.heaps.len()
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
        self.runtime.check_pe(pe)?;
        let place = self.runtime.memory.heaps[pe].plus(self.runtime.span(slice)?.offset);
        Ok(Some(place.kernel as *mut T))
    }
}
