//! Ends the waits that a PE may have left unanswered by exiting without finalize.

use std::sync::OnceLock;
use std::time::{Duration, Instant};

use rocshmem_bootstrap::Liveness;

/// How long a wait may go on after such an exit, since another PE may be what it waits for.
const GRACE: Duration = Duration::from_secs(1);

#[derive(Default)]
pub(super) struct EarlyExit {
    /// The grace runs from here. The record of a wait may be older than the PE's last puts.
    first_seen: OnceLock<Instant>,
}

impl EarlyExit {
    /// Takes note of a wait in which a PE at its exit would play no part.
    pub fn note_wait(&self, liveness: &Liveness, waited: Duration) {
        if let Some(pe) = liveness.first_leaving_pe()
            && waited.min(self.first_seen.get_or_init(Instant::now).elapsed()) > GRACE
        {
            liveness.count_as_lost(pe);
        }
    }
}
