//! Whether a world still takes calls.

use std::sync::atomic::Ordering;

use super::Monitor;
use crate::{Error, Result};

/// A world's phases, in order. It never goes back to an earlier one.
#[derive(Clone, Copy)]
pub(super) enum Phase {
    Open,
    /// Finalize has begun, and streams take no more work.
    Closing,
    /// Finalize has ended, and every call is refused.
    Closed,
    /// This is the copy of a world in a forked child.
    Forked,
}

impl Monitor {
    fn enter(&self, phase: Phase) {
        // Relaxed: where order matters, `queueing` or the abort flag gives it.
        self.phase.fetch_max(phase as u8, Ordering::Relaxed);
    }

    #[inline]
    fn has_reached(&self, phase: Phase) -> bool {
        self.phase.load(Ordering::Relaxed) >= phase as u8
    }

    /// [`check`](Self::check) for a call that queues work on a stream. Finalize waits for the
    /// result to be dropped, and then for that work.
    pub fn admit(&self) -> Result<impl Sized> {
        self.check()?;
        let guard = self.queueing.read_recursive();
        let is_open = !self.has_reached(Phase::Closing);
        is_open.then_some(guard).ok_or(Error::Finalized)
    }

    /// On return, streams have all the work that they will ever get.
    pub fn close_streams(&self) {
        self.enter(Phase::Closing);
        drop(self.queueing.write());
    }

    /// Refuses all calls, once every PE is at the end of finalize. The abort flag ends the waits of
    /// other threads' blocking calls, which nobody is left to answer.
    pub fn close(&self) {
        self.enter(Phase::Closed);
        self.abort_flag().store(1, Ordering::SeqCst);
    }

    /// Marks this as a forked child's copy.
    pub fn disown(&self) {
        self.enter(Phase::Forked);
    }

    /// Whether the world has been finalized, or is a forked child's copy.
    #[inline]
    pub fn is_closed(&self) -> bool {
        self.has_reached(Phase::Closed)
    }

    /// Whether this is a forked child, which must wait for nothing and take no lock.
    pub fn is_forked(&self) -> bool {
        self.has_reached(Phase::Forked)
    }

    /// For a call that works after the job has failed, but needs the parent's threads or driver.
    pub fn check_not_forked(&self) -> Result<()> {
        if self.is_forked() {
            return Err(Error::Forked);
        }
        Ok(())
    }
}
