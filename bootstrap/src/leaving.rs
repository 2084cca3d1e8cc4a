//! A PE that is at its exit without having finalized, but stays so that the others can finish.

use crate::wire::ToHub;
use crate::{Failure, Liveness};

impl Liveness {
    /// Tells all PEs that this one is at its exit. That is no failure yet.
    pub fn announce_leaving(&self) {
        if let Some(client) = self.client() {
            client.tell(&ToHub::Leaving);
        }
    }

    /// The first PE that has called [`announce_leaving`](Self::announce_leaving).
    pub fn first_leaving_pe(&self) -> Option<usize> {
        self.client()?.first_leaving_pe()
    }

    /// Fails the job as if `pe` had gone. The hub has been told when this returns.
    pub fn count_as_lost(&self, pe: usize) {
        self.announce(|_| Failure::Lost { pe });
    }
}
