//! Notices of long waits in collective calls, most of which do not pass through the hub.
//!
//! A PE that has waited long posts a [`Notice`], and renews it while it waits. The hub answers each
//! with the members that have none for the same turn, and fails the job if two members are seen to
//! stay in different calls.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::Liveness;
use crate::wire::GatherId;

/// Keeps the answers to notices apart from those about all-gathers.
const NOTICE_TAGS: u64 = 1 << 62;

/// A PE's long wait for the other members of a team.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Notice {
    /// Tells this wait from the PE's earlier and later ones.
    pub id: u64,
    /// The same on all members that have made as many calls on the team.
    pub turn: u64,
    /// The same on all members that make the same call.
    pub call: String,
    /// Whether the call is an all-gather. Two that differ are no conflict here: they complete,
    /// and their callers see the mismatch in the result.
    pub is_gather: bool,
}

impl Notice {
    /// A notice must be posted again within this time, for as long as its wait lasts.
    pub const RENEWAL: Duration = Duration::from_secs(2);
    pub(crate) const LIFETIME: Duration = Duration::from_secs(5);
}

impl Liveness {
    /// Tells the hub of a wait among `members`, which all name the same `tag`, without waiting
    /// for an answer. The hub fails the job if their calls differ for a second.
    pub fn post(&self, tag: u32, members: Vec<usize>, notice: Notice) {
        let tag = NOTICE_TAGS | u64::from(tag);
        if let Some(client) = self.client() {
            client.post(GatherId::new(tag, members), notice);
        }
    }

    /// The members that were missing at the hub's last answer, if that was about this wait.
    pub fn missing(&self, tag: u32, id: u64) -> Option<Vec<usize>> {
        self.client()?.answer(NOTICE_TAGS | u64::from(tag), id)
    }
}
