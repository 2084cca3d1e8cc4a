//! The pause between two polls on the host.

use std::time::{Duration, Instant};

use rocshmem_bootstrap::Awaited;
use rocshmem_device::cpu::back_off;

use super::Monitor;
use crate::Result;

const POLLS_PER_CHECK: u64 = 64;

pub(crate) struct Spin {
    polls: u64,
    started: Option<Instant>,
    limit: Option<Duration>,
    is_late: bool,
}

impl Spin {
    pub fn new(limit: Option<Duration>) -> Self {
        Self {
            polls: 0,
            started: None,
            limit,
            is_late: limit == Some(Duration::ZERO),
        }
    }

    /// False once a poll that began after the limit has been in vain: what arrived in time counts,
    /// even if this thread was held up. A wait without a limit is reported, and may time out.
    pub fn again(&mut self, monitor: &Monitor, awaited: impl Fn() -> String) -> Result<bool> {
        if self.is_late {
            return Ok(false);
        }
        back_off(self.polls);
        self.polls += 1;
        if let Some(limit) = self.limit {
            rocshmem_bootstrap::interrupt::poll();
            self.is_late = self.waited() >= limit;
        } else if self.polls.is_multiple_of(POLLS_PER_CHECK) {
            monitor.stalls.note_wait(self.waited(), Awaited::Others);
            monitor.endure(self.waited(), awaited)?;
        }
        Ok(true)
    }

    fn waited(&mut self) -> Duration {
        self.started.get_or_insert_with(Instant::now).elapsed()
    }
}
