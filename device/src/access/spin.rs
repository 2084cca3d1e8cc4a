//! A wait for a kernel that should answer within microseconds.

use std::time::{Duration, Instant};

use crate::cpu::back_off;

/// A kernel that takes longer may need this core, for its launch or for itself.
const HOT_TIME: Duration = Duration::from_micros(50);

pub(super) struct Spin {
    started: Instant,
    slow_polls: u64,
}

impl Spin {
    pub fn start() -> Self {
        Self {
            started: Instant::now(),
            slow_polls: 0,
        }
    }

    /// Waits a little, and gives the time since the start. A caller that then polls once more sees
    /// an answer that has come while it was descheduled.
    pub fn pause(&mut self) -> Duration {
        back_off(self.slow_polls);
        let waited = self.started.elapsed();
        self.slow_polls += u64::from(waited > HOT_TIME);
        waited
    }
}
