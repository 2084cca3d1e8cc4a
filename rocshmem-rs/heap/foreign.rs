//! Keeps freed memory mapped while kernels that the library has not launched may still use it.
//! Programs free right after a launch, as `cudaFree` allows. Waiting for the device as that does
//! could hang, since its kernels may be waiting for this thread.

use std::sync::{Arc, mpsc};
use std::thread::JoinHandle;
use std::time::Duration;

use parking_lot::Mutex;

use crate::Result;
use crate::monitor::Monitor;
use crate::usage::Usage;

/// How long a free waits for the device.
const LIMIT: Duration = Duration::from_millis(50);

pub(super) struct ForeignWork {
    monitor: Arc<Monitor>,
    usage: Arc<Usage>,
    /// No driver says whether a whole device is idle, so a thread waits for that.
    waiter: Mutex<Option<JoinHandle<()>>>,
}

impl ForeignWork {
    pub fn new(monitor: Arc<Monitor>, usage: Arc<Usage>) -> Self {
        let waiter = Mutex::default();
        Self {
            monitor,
            usage,
            waiter,
        }
    }

    /// Whether all that was launched before this call has ended.
    pub fn has_ended(&self) -> Result<bool> {
        let mut waiter = self.waiter.lock();
        if waiter.as_ref().is_some_and(|waiter| !waiter.is_finished()) {
            return Ok(false);
        }
        let (usage, (sender, ended)) = (self.usage.clone(), mpsc::channel());
        let thread = self
            .monitor
            .spawn("drain", move || _ = sender.send(usage.drain()))?;
        match ended.recv_timeout(LIMIT) {
            Ok(outcome) => thread.join().map_or(Ok(false), |()| outcome.map(|()| true)),
            Err(_) => {
                *waiter = Some(thread);
                Ok(false)
            }
        }
    }
}

impl Drop for ForeignWork {
    /// A world ends only once its device has drained, so this does not wait long.
    fn drop(&mut self) {
        self.waiter.get_mut().take().map(JoinHandle::join);
    }
}
