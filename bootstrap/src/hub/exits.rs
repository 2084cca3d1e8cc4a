//! The hub's table of the PEs that are [at their exit](crate::leaving), and of the others' waits
//! since. No I/O.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::time::{Duration, Instant};

use crate::Awaited;

/// How long waits must be seen to last after an exit. News of a wait may be out of date when it
/// arrives, but not for this long.
const GRACE: Duration = Duration::from_secs(1);

#[derive(Default)]
pub(super) struct ExitTable {
    first: Option<usize>,
    /// By PE, as is the next.
    exits: BTreeMap<usize, Instant>,
    /// When each PE is known to have been in its latest wait.
    waits: BTreeMap<usize, RangeInclusive<Instant>>,
}

impl ExitTable {
    /// Says whether `pe` is the first.
    pub fn note_exit(&mut self, pe: usize, now: Instant) -> bool {
        self.exits.insert(pe, now);
        self.waits.remove(&pe);
        *self.first.get_or_insert(pe) == pe
    }

    pub fn has_exited(&self, pe: usize) -> bool {
        self.exits.contains_key(&pe)
    }

    /// Takes `pe`'s wait, and gives the first PE that has exited if the wait is in vain.
    pub fn note_wait(
        &mut self,
        pe: usize,
        (waited, awaited): (Duration, Awaited),
        n_pes: usize,
        now: Instant,
    ) -> Option<usize> {
        let first = self.first.filter(|_| !self.has_exited(pe))?;
        let since = now.checked_sub(waited)?;
        self.waits.insert(pe, since..=now);
        let in_vain = match awaited {
            Awaited::ExitedMember => now - since.max(self.exits[&first]),
            Awaited::Others => self.standstill(n_pes)?,
            Awaited::World => return None,
        };
        (in_vain >= GRACE).then_some(first)
    }

    /// For how long none of `n_pes` is known to have been at work.
    fn standstill(&self, n_pes: usize) -> Option<Duration> {
        if self.exits.len() + self.waits.len() < n_pes {
            return None;
        }
        let starts = self.waits.values().map(RangeInclusive::start);
        let since = starts.chain(self.exits.values()).max()?;
        let until = self.waits.values().map(RangeInclusive::end).min()?;
        Some(*until - *since)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// PE 2 of three exits at second 10. Each wait is (PE, from, until), in seconds.
    fn cause(awaited: Awaited, waits: &[(usize, u64, u64)]) -> Option<usize> {
        let (mut table, start) = (ExitTable::default(), Instant::now());
        let at = |second| start + Duration::from_secs(second);
        table.note_exit(2, at(10));
        waits.iter().find_map(|&(pe, from, until)| {
            table.note_wait(pe, (at(until) - at(from), awaited), 3, at(until))
        })
    }

    #[test]
    fn all_must_wait_together_after_the_exit() {
        let cause = |waits| cause(Awaited::Others, waits);
        assert_eq!(cause(&[(0, 0, 12), (1, 11, 12)]), Some(2));
        assert_eq!(cause(&[(0, 0, 99)]), None);
        assert_eq!(cause(&[(0, 0, 99), (2, 10, 99)]), None);
        assert_eq!(cause(&[(0, 0, 10), (1, 0, 10)]), None);
        assert_eq!(cause(&[(0, 0, 12), (1, 12, 99)]), None);
    }

    #[test]
    fn one_wait_for_that_very_pe_is_enough() {
        assert_eq!(cause(Awaited::ExitedMember, &[(0, 0, 11)]), Some(2));
        assert_eq!(cause(Awaited::ExitedMember, &[(0, 0, 10)]), None);
        assert_eq!(cause(Awaited::World, &[(0, 0, 99), (1, 0, 99)]), None);
    }
}
