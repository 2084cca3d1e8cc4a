//! The pool of team slots, each of which holds one team's sync and scratch memory.
//!
//! Each PE has its own pool, and a team uses the same team slot on all its members. So the members
//! of a split gather their free sets, each computes the same [`common_slot`], and each takes it.

use std::collections::BTreeSet;
use std::ops::Range;

/// One PE's free team slots.
#[derive(Clone, Debug)]
pub struct SlotPool(BTreeSet<usize>);

impl SlotPool {
    /// A pool in which these slots are free.
    pub fn new(slots: Range<usize>) -> Self {
        Self(slots.collect())
    }

    /// The free slots.
    pub fn free(&self) -> &BTreeSet<usize> {
        &self.0
    }

    /// Takes a slot, unless it is taken.
    pub fn take(&mut self, slot: usize) -> bool {
        self.0.remove(&slot)
    }

    /// Gives a taken slot back.
    pub fn release(&mut self, slot: usize) {
        assert!(self.0.insert(slot), "slot {slot} was free");
    }
}

/// A team slot that is in the free set of every member: number `turn` of those, wrapping around.
/// Splits that run at once pass different `turn`s, so that they do not keep choosing the same one.
pub fn common_slot<'a>(
    members: impl IntoIterator<Item = &'a BTreeSet<usize>>,
    turn: usize,
) -> Option<usize> {
    let mut members = members.into_iter();
    let first = members.next()?.clone();
    let common = members.fold(first, |common, free| &common & free);
    common.iter().nth(turn.checked_rem(common.len())?).copied()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn members_agree_on_a_slot_that_all_have_free() {
        let mut pools = [SlotPool::new(2..6), SlotPool::new(2..6)];
        assert!(pools[0].take(2) && pools[1].take(3) && !pools[1].take(3));
        let choice =
            |pools: &[SlotPool; 2], turn| common_slot(pools.iter().map(SlotPool::free), turn);
        assert_eq!(
            [0, 1, 2].map(|turn| choice(&pools, turn)),
            [Some(4), Some(5), Some(4)]
        );

        assert!(pools[0].take(4) && pools[1].take(5));
        assert_eq!(choice(&pools, 0), None);
        pools[1].release(3);
        assert_eq!(choice(&pools, 0), Some(3));
    }
}
