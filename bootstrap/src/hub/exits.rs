//! The hub's table of the PEs that are [at their exit](crate::leaving), and of the others' waits
//! since. No I/O.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::time::{Duration, Instant};

/// How long all PEs must be seen to wait together. News of a wait may be out of date when it
/// arrives, but not for this long.
const STANDSTILL_TIME: Duration = Duration::from_secs(1);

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

    pub fn note_wait(&mut self, pe: usize, waited: Duration, now: Instant) {
        if let Some(since) = now.checked_sub(waited).filter(|_| !self.has_exited(pe)) {
            self.waits.insert(pe, since..=now);
        }
    }

    /// The first PE that has exited, if none of `n_pes` has been at work for some time.
    pub fn cause_of_standstill(&self, n_pes: usize) -> Option<usize> {
        let first = (self.first).filter(|_| self.exits.len() + self.waits.len() == n_pes)?;
        let starts = self.waits.values().map(RangeInclusive::start);
        let since = starts.chain(self.exits.values()).max()?;
        let until = self.waits.values().map(RangeInclusive::end).min()?;
        (*until - *since >= STANDSTILL_TIME).then_some(first)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// PE 2 of three exits at second 10. Each wait is (PE, from, until), in seconds.
    fn cause(waits: &[(usize, u64, u64)]) -> Option<usize> {
        let (mut table, start) = (ExitTable::default(), Instant::now());
        let at = |second| start + Duration::from_secs(second);
        table.note_exit(2, at(10));
        for &(pe, from, until) in waits {
            table.note_wait(pe, at(until) - at(from), at(until));
        }
        table.cause_of_standstill(3)
    }

    #[test]
    fn all_must_wait_together_after_the_exit() {
        assert_eq!(cause(&[(0, 0, 12), (1, 11, 12)]), Some(2));
        assert_eq!(cause(&[(0, 0, 99)]), None);
        assert_eq!(cause(&[(0, 0, 99), (2, 10, 99)]), None);
        assert_eq!(cause(&[(0, 0, 10), (1, 0, 10)]), None);
        assert_eq!(cause(&[(0, 0, 12), (1, 12, 99)]), None);
    }
}
