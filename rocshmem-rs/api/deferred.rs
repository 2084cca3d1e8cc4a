//! The stream of a context's non-blocking calls on a device heap.
//!
//! Where the program's work can block a hardware queue, each call follows a probe through this very
//! stream. A probe that is late stays in it, so nobody waits for the stream but for a call's sake.

use std::sync::Arc;

use parking_lot::Mutex;

use crate::job::Runtime;
use crate::op::Op;
use crate::{Result, Stream};

#[derive(Default)]
pub(super) struct Deferred(Mutex<Queue>);

#[derive(Default)]
struct Queue {
    /// From the first call on.
    stream: Option<Stream>,
    has_calls: bool,
}

impl Deferred {
    /// Queues `op`. If the program's work would hold it up, this instead completes the earlier
    /// calls, and returns false.
    pub fn try_queue(&self, runtime: &Arc<Runtime>, op: Op<'_>) -> Result<bool> {
        runtime.monitor.check_not_forked()?;
        let queue = &mut *self.0.lock();
        if runtime.device.shares_queues() {
            // Behind a long copy, a probe would be late too.
            queue.complete()?;
        }
        let stream = match &mut queue.stream {
            Some(stream) => stream,
            none => none.insert(Stream::own(runtime)?),
        };
        let is_clear = (runtime.paths)
            .on_device(|calls| calls.kernels_get_through(stream.tracked.stream()))?;
        if is_clear {
            queue.has_calls = true;
            stream.run(op)?;
        }
        Ok(is_clear)
    }

    /// Waits for the calls that have been queued.
    pub fn complete(&self, runtime: &Runtime) -> Result<()> {
        runtime.monitor.check_not_forked()?;
        self.0.lock().complete()
    }
}

impl Queue {
    fn complete(&mut self) -> Result<()> {
        if let (Some(stream), true) = (&self.stream, self.has_calls) {
            stream.tracked.synchronize()?;
            self.has_calls = false;
        }
        Ok(())
    }
}
