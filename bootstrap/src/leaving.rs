//! A PE that is at its exit without having finalized, but stays so that the others can finish.
//!
//! From then on the others tell the hub of their long waits. It counts that PE as lost once one
//! needs that very PE, or nobody is left at work to end them.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::Liveness;
use crate::wire::ToHub;

/// Whom a wait needs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Awaited {
    /// The members of a team, among which is the first PE that has exited.
    ExitedMember,
    /// Other PEs, which may all be at work.
    Others,
    /// All PEs in a host call of the world, such as the finalize that an exit implies.
    World,
}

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

    /// Tells the hub that this PE is still in a wait that has lasted so long.
    pub fn post_wait_after_exit(&self, waited: Duration, awaited: Awaited) {
        if let Some(client) = self.client() {
            client.tell(&ToHub::StillWaiting(waited, awaited));
        }
    }
}
