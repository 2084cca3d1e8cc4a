//! Whether a world still takes calls.

use std::sync::atomic::{AtomicU8, Ordering};

use parking_lot::{RwLock, RwLockReadGuard};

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

pub(super) struct Lifecycle {
    phase: AtomicU8,
    /// Held for reading from a stream call's look at `phase` until its work is queued.
    queueing: RwLock<()>,
}

impl Lifecycle {
    pub fn new() -> Self {
        Self {
            phase: AtomicU8::new(Phase::Open as u8),
            queueing: RwLock::default(),
        }
    }

    pub fn enter(&self, phase: Phase) {
        // Relaxed: where order matters, `queueing` or the abort flag gives it.
        self.phase.fetch_max(phase as u8, Ordering::Relaxed);
    }

    #[inline]
    pub fn has_reached(&self, phase: Phase) -> bool {
        self.phase.load(Ordering::Relaxed) >= phase as u8
    }

    /// Keeps [`close_streams`](Self::close_streams) from returning while the result lives. `None`
    /// once that has been called.
    pub fn admit(&self) -> Option<RwLockReadGuard<'_, ()>> {
        let guard = self.queueing.read_recursive();
        (!self.has_reached(Phase::Closing)).then_some(guard)
    }

    /// On return, streams have all the work that they will ever get.
    pub fn close_streams(&self) {
        self.enter(Phase::Closing);
        drop(self.queueing.write());
    }
}
