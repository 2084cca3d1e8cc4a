//! The hub's table of each PE's latest [`Notice`] on each team. It tells who is missing from a long
//! wait, and whose collective calls differ. No I/O.

use std::collections::{BTreeMap, HashMap};
use std::time::{Duration, Instant};

use crate::wire::GatherId;
use crate::{Failure, Notice};

/// How long two different calls must both be seen to last. A notice may be out of date when it
/// arrives, but not for this long.
const CONFLICT_TIME: Duration = Duration::from_secs(1);

#[derive(Default)]
pub(super) struct WaitTable {
    teams: HashMap<GatherId, BTreeMap<usize, Entry>>,
}

/// Two PEs stay in different calls.
#[derive(Debug, PartialEq)]
pub(super) struct Conflict {
    pub pes: [usize; 2],
    pub failure: Failure,
}

/// A notice, and when it was first and last posted.
struct Entry {
    notice: Notice,
    first: Instant,
    last: Instant,
}

impl Entry {
    fn conflicts_with(&self, other: &Self) -> bool {
        let (ours, theirs) = (&self.notice, &other.notice);
        let together = self.last.min(other.last) - self.first.max(other.first);
        ours.turn == theirs.turn
            && ours.call != theirs.call
            && !(ours.is_gather && theirs.is_gather)
            && together >= CONFLICT_TIME
    }
}

impl WaitTable {
    /// Takes `pe`'s notice, and gives the members that have not come to its turn.
    pub fn post(
        &mut self,
        pe: usize,
        team: &GatherId,
        notice: Notice,
        now: Instant,
    ) -> Result<Vec<usize>, Conflict> {
        self.teams.retain(|_, entries| {
            entries.retain(|_, entry| now - entry.last < Notice::LIFETIME);
            !entries.is_empty()
        });
        let entries = self.teams.entry(team.clone()).or_default();
        let repeated = entries.get(&pe).filter(|entry| entry.notice == notice);
        let first = repeated.map_or(now, |entry| entry.first);
        let entry = Entry {
            notice,
            first,
            last: now,
        };
        entries.insert(pe, entry);
        let own = &entries[&pe];
        if let Some((other, theirs)) = entries.iter().find(|(_, entry)| own.conflicts_with(entry)) {
            let cause = format!(
                "collectives do not match: it calls {}, but PE {other} calls {}",
                own.notice.call, theirs.notice.call
            );
            let (pes, failure) = ([pe, *other], Failure::Reported { pe, cause });
            return Err(Conflict { pes, failure });
        }
        let turn_of = |member: &usize| entries.get(member).map(|entry| entry.notice.turn);
        let is_missing = |member: &usize| turn_of(member) != Some(own.notice.turn);
        Ok(team.members.iter().filter(is_missing).collect())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Posts each (millisecond, PE, id, turn, call), and gives the last answer. `alloc` and `free`
    /// are all-gathers.
    fn answer(posts: &[(u64, usize, u64, u64, &str)]) -> Result<Vec<usize>, Conflict> {
        let (mut table, start) = (WaitTable::default(), Instant::now());
        let team = GatherId::new(0, vec![0, 1, 4, 5]);
        posts
            .iter()
            .try_fold(Vec::new(), |_, &(time, pe, id, turn, call)| {
                let is_gather = ["alloc", "free"].contains(&call);
                let notice = Notice {
                    id,
                    turn,
                    call: call.into(),
                    is_gather,
                };
                table.post(pe, &team, notice, start + Duration::from_millis(time))
            })
    }

    /// PEs 0 and 1 each post twice, `apart` milliseconds apart.
    fn both_wait(
        apart: u64,
        ids: [u64; 2],
        turns: [u64; 2],
        calls: [&str; 2],
    ) -> Result<Vec<usize>, Conflict> {
        answer(&[
            (0, 0, 0, turns[0], calls[0]),
            (0, 1, ids[0], turns[1], calls[1]),
            (apart, 0, 0, turns[0], calls[0]),
            (apart, 1, ids[1], turns[1], calls[1]),
        ])
    }

    #[test]
    fn members_in_another_turn_or_long_silent_are_missing() {
        let posts = [
            (0, 5, 0, 7, "sum"),
            (9000, 4, 0, 6, "sum"),
            (9000, 1, 0, 7, "sum"),
            (9000, 0, 0, 7, "sum"),
        ];
        assert_eq!(answer(&posts), Ok(vec![4, 5]));
    }

    #[test]
    fn different_calls_that_last_together_fail_the_job() {
        let conflict = both_wait(1000, [0, 0], [7, 7], ["barrier", "alloc"]).unwrap_err();
        assert!(
            (conflict.failure)
                .to_string()
                .ends_with("it calls alloc, but PE 0 calls barrier")
        );
    }

    #[test]
    fn nothing_less_does() {
        assert!(both_wait(999, [0, 0], [7, 7], ["barrier", "sum"]).is_ok());
        assert!(both_wait(1000, [0, 1], [7, 7], ["barrier", "sum"]).is_ok());
        assert!(both_wait(1000, [0, 0], [7, 8], ["barrier", "sum"]).is_ok());
        assert!(both_wait(1000, [0, 0], [7, 7], ["sum", "sum"]).is_ok());
        assert!(both_wait(1000, [0, 0], [7, 7], ["alloc", "free"]).is_ok());
        // A PE that is stopped leaves its last notice behind.
        assert!(
            answer(&[
                (0, 0, 0, 7, "sum"),
                (0, 1, 0, 7, "barrier"),
                (2000, 1, 0, 7, "barrier")
            ])
            .is_ok()
        );
    }
}
