//! Work in stream order.

mod launch;
mod operations;

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;
use rocshmem_abi::StrictVerb;

use crate::Result;
use crate::heap::Span;
use crate::runtime::builtin::Calls;
use crate::runtime::{Declined, Runtime};
use crate::team::TeamState;

/// An ordered queue of kernels and communication. Its calls check their arguments and return at
/// once; failures of the work itself show in [`synchronize`](Self::synchronize).
///
/// Dropping a stream does not wait for its work, which goes on, unless the stream was adopted.
pub struct Stream {
    queue: Arc<Queue>,
    is_adopted: bool,
    pub(crate) runtime: Arc<Runtime>,
}

/// A device stream, with the allocations that its work may still touch.
pub(crate) struct Queue {
    stream: Box<dyn rocshmem_device::Stream>,
    uses: Mutex<Uses>,
}

#[derive(Default)]
struct Uses {
    calls: u64,
    /// An allocation's offset, to the last call that was given it.
    blocks: HashMap<usize, u64>,
    /// The calls that the program has synchronized with.
    reported: u64,
    /// A refusal that may have come from one of the others.
    declined: Option<Declined>,
}

impl Queue {
    /// Forgets the calls made so far if `finished` says that they are done.
    fn settle(&self, finished: impl FnOnce() -> bool) {
        let calls = self.uses.lock().calls;
        if finished() {
            self.uses.lock().blocks.retain(|_, &mut call| call > calls);
        }
    }

    pub fn may_use(&self, block: usize) -> bool {
        let is_listed = || self.uses.lock().blocks.contains_key(&block);
        if is_listed() {
            self.settle(|| self.stream.is_idle());
        }
        is_listed()
    }

    pub fn synchronize(&self) -> rocshmem_device::Result<()> {
        let mut result = Ok(());
        self.settle(|| {
            result = self.stream.synchronize();
            result.is_ok()
        });
        result
    }
}

impl Stream {
    /// One for the library's own work.
    pub(crate) fn own(runtime: &Arc<Runtime>) -> Result<Self> {
        Ok(Self::over(runtime, runtime.own_stream()?, false))
    }

    pub(crate) fn over(
        runtime: &Arc<Runtime>,
        stream: Box<dyn rocshmem_device::Stream>,
        is_adopted: bool,
    ) -> Self {
        let queue = Arc::new(Queue {
            stream,
            uses: Mutex::default(),
        });
        let mut queues = runtime.queues.lock();
        queues.retain(|queue| Arc::strong_count(queue) > 1 || !queue.stream.is_idle());
        queues.push(queue.clone());
        Self {
            queue,
            is_adopted,
            runtime: runtime.clone(),
        }
    }

    /// Waits for all work on the stream, and for what it has sent over the network.
    ///
    /// # Errors
    /// [`Error::Job`](crate::Error::Job) if any PE has failed. Results then mean nothing. Or,
    /// once, the error of a collective that a kernel of this PE was refused; the job can then go on.
    /// A kernel does not know its stream, so every stream that had work under way gives that error.
    pub fn synchronize(&self) -> Result<()> {
        let watch = &self.runtime.watch;
        watch.check_not_forked()?;
        let calls = self.queue.uses.lock().calls;
        self.complete()
            .inspect_err(|_| watch.say_awaited(|| "a stream".into()))?;
        let queues = self.runtime.queues.lock();
        if let Some(declined) = watch.take_declined() {
            for queue in queues.iter() {
                let mut uses = queue.uses.lock();
                if uses.calls > uses.reported || Arc::ptr_eq(queue, &self.queue) {
                    uses.declined = Some(declined);
                }
            }
        }
        let mut uses = self.queue.uses.lock();
        uses.reported = calls;
        uses.declined
            .take()
            .map_or(Ok(()), |declined| Err(declined.into()))
    }

    /// The same for the library's own streams, which leave a refusal to the program's.
    pub(crate) fn complete(&self) -> Result<()> {
        self.runtime.watch.check_not_forked()?;
        self.runtime.watch.fail_on_error(self.queue.synchronize())?;
        self.runtime.deliver_for_kernels()?;
        self.runtime.quiet_network()
    }

    /// The `cudaStream_t` or `hipStream_t`, for the program's own calls. Null on the CPU.
    pub fn raw(&self) -> *mut std::ffi::c_void {
        self.queue.stream.raw() as *mut _
    }

    /// Lets go of an adopted stream without waiting for its work.
    ///
    /// # Safety
    /// The allocations and teams that this work uses outlive it.
    pub unsafe fn forget(mut self) {
        self.is_adopted = false;
        self.leave_world();
    }

    pub(crate) fn as_queue(&self) -> &Arc<Queue> {
        &self.queue
    }

    fn leave_world(&self) {
        let mut queues = self.runtime.queues.lock();
        queues.retain(|queue| !Arc::ptr_eq(queue, &self.queue));
    }

    /// Queues work that touches the allocations at these offsets.
    pub(crate) fn queue(
        &self,
        blocks: impl IntoIterator<Item = usize>,
        work: impl FnOnce(&dyn rocshmem_device::Stream) -> rocshmem_device::Result<()>,
    ) -> Result<()> {
        let _admitted = self.runtime.watch.admit()?;
        let result = work(&*self.queue.stream);
        self.runtime.expect_traffic();
        // The caller still borrows the allocations, so none can have been retired yet.
        let mut uses = self.queue.uses.lock();
        uses.calls += 1;
        let call = uses.calls;
        uses.blocks
            .extend(blocks.into_iter().map(|block| (block, call)));
        Ok(result?)
    }

    /// As [`call`](Self::call), for a collective, which follows the team's last on any stream.
    pub(crate) fn call_in_order(
        &self,
        team: &TeamState,
        spans: &[Span],
        collective: impl Fn(Calls<'_>) -> rocshmem_device::Result<()>,
    ) -> Result<()> {
        // A forked child must not wait for a lock that another thread held at the fork.
        self.runtime.watch.check_not_forked()?;
        let order = &mut *self.runtime.teams.stream_orders[team.slot].lock();
        team.check()?;
        self.call(spans, |calls| {
            let stream = &*self.queue.stream;
            let order = match order {
                Some(order) => order,
                None => order.insert(stream.create_order()?),
            };
            order.append(stream, &|| collective(calls))
        })
    }

    pub(crate) fn call(
        &self,
        spans: &[Span],
        calls: impl FnOnce(Calls<'_>) -> rocshmem_device::Result<()>,
    ) -> Result<()> {
        self.queue(spans.iter().map(|span| span.block), |stream| {
            let on_stream = self.runtime.calls_on(stream);
            on_stream.catch_up(StrictVerb::Settle)?;
            calls(on_stream)
        })
    }
}

impl Drop for Stream {
    fn drop(&mut self) {
        if !self.is_adopted || self.runtime.watch.is_forked() {
            return;
        }
        // The program may now destroy its stream, after which nobody can ask about it.
        self.runtime.fail_if_panicking();
        let _ = self.queue.synchronize();
        self.leave_world();
    }
}

impl std::fmt::Debug for Stream {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(formatter, "Stream({:?})", self.raw())
    }
}
