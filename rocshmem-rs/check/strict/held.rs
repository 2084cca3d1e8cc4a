//! The operations that are held back, and the orders in which the memory model lets them arrive.

use std::time::Instant;

use fastrand::Rng;

use crate::op::{Kind, Op};

/// Whose fence and quiet cover an operation.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Origin {
    /// A context's id.
    Kernel(u32),
    /// Any number that tells contexts apart.
    Host(u64),
}

pub(crate) struct Item {
    pub origin: Origin,
    /// A put, a get, or an atomic that fetches nothing.
    pub op: Op<'static>,
    /// The source of a blocking put, at which `op` points.
    copy: Vec<u8>,
    pub since: Instant,
    number: u64,
    /// The number of the first item after the first fence that follows this one.
    fence: Option<u64>,
    /// Items that may arrive in any order leave by this.
    lot: u32,
}

impl Item {
    pub fn pe(&self) -> usize {
        self.op.pe
    }

    pub fn is_from_kernel(&self) -> bool {
        matches!(self.origin, Origin::Kernel(_))
    }

    pub fn is_get(&self) -> bool {
        matches!(self.op.kind, Kind::Get)
    }

    pub fn is_fenced(&self) -> bool {
        self.fence.is_some()
    }

    /// The word, if this is an atomic. Those on one word keep their order, which signals need not.
    pub fn word(&self) -> Option<usize> {
        matches!(self.op.kind, Kind::Atomic(_)).then_some(self.op.remote.offset)
    }

    fn must_precede(&self, later: &Self) -> bool {
        let is_fenced_off = self.fence.is_some_and(|first| first <= later.number)
            && self.origin == later.origin
            && !later.is_get();
        self.pe() == later.pe()
            && (is_fenced_off || self.word().is_some_and(|w| later.word() == Some(w)))
    }
}

const MOST_ITEMS: usize = 256;
pub(super) const MOST_COPIED_BYTES: usize = 32 << 20;

pub(super) struct Held {
    /// In the order of their calls.
    items: Vec<Item>,
    next_number: u64,
    copied_bytes: usize,
    /// Whether an item has been added since one was last chosen.
    has_new_item: bool,
    lots: Rng,
}

impl Held {
    pub fn new(lots: Rng) -> Self {
        Self {
            items: Vec::new(),
            next_number: 0,
            copied_bytes: 0,
            has_new_item: false,
            lots,
        }
    }

    pub fn add(&mut self, origin: Origin, op: Op<'static>, copy: Vec<u8>) {
        let item = Item {
            origin,
            op,
            copy,
            since: Instant::now(),
            number: self.next_number,
            fence: None,
            lot: self.lots.u32(..),
        };
        self.copied_bytes += item.copy.len();
        self.items.push(item);
        self.next_number += 1;
        self.has_new_item = true;
    }

    pub fn is_overfull(&self) -> bool {
        self.items.len() > MOST_ITEMS || self.copied_bytes > MOST_COPIED_BYTES
    }

    pub fn any(&self, wanted: impl Fn(&Item) -> bool) -> bool {
        self.items.iter().any(wanted)
    }

    /// Orders the puts and atomics that are `covered` before all that follow. It orders no get.
    pub fn fence(&mut self, covered: impl Fn(&Item) -> bool) {
        for item in &mut self.items {
            if covered(item) && !item.is_get() {
                item.fence.get_or_insert(self.next_number);
            }
        }
    }

    /// The next to deliver on the way to all that are `wanted`. After a call that is the newest,
    /// since a flag that overtakes its data is the commonest bug, and otherwise it is drawn by lot.
    pub fn choose(&mut self, wanted: impl Fn(&Item) -> bool) -> Option<Item> {
        let mut candidates = (0..self.items.len()).filter(|&index| wanted(&self.items[index]));
        let mut chosen = if self.has_new_item {
            candidates.next_back()
        } else {
            candidates.min_by_key(|&index| self.items[index].lot)
        }?;
        for earlier in (0..chosen).rev() {
            if self.items[earlier].must_precede(&self.items[chosen]) {
                chosen = earlier;
            }
        }
        self.has_new_item = false;
        Some(self.remove(chosen))
    }

    pub fn oldest(&mut self) -> Option<Item> {
        (!self.items.is_empty()).then(|| self.remove(0))
    }

    fn remove(&mut self, index: usize) -> Item {
        let item = self.items.remove(index);
        self.copied_bytes -= item.copy.len();
        item
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;
    use crate::Atomic;
    use crate::op::Local;
    use crate::sym::Span;

    const FIRST: Origin = Origin::Host(0);

    fn put(pe: usize) -> Op<'static> {
        Op::new(Kind::Put(None), Span::EMPTY, pe, Local::EMPTY)
    }

    fn add(word: usize) -> Op<'static> {
        Op::new(
            Kind::Atomic(Atomic::add(1_u64).raw),
            Span::untracked(word, 8),
            1,
            Local::EMPTY,
        )
    }

    fn order(seed: u64, calls: impl Fn(&mut Held)) -> Vec<u64> {
        let mut held = Held::new(Rng::with_seed(seed));
        calls(&mut held);
        std::iter::from_fn(|| held.choose(|_| true))
            .map(|item| item.number)
            .collect()
    }

    fn orders(calls: impl Fn(&mut Held)) -> Vec<Vec<u64>> {
        Vec::from_iter(BTreeSet::from_iter((0..64).map(|seed| order(seed, &calls))))
    }

    #[test]
    fn the_newest_leaves_first_and_the_seed_orders_the_rest() {
        let calls = |count| {
            move |held: &mut Held| (0..count).for_each(|_| held.add(FIRST, put(1), Vec::new()))
        };
        assert_eq!(orders(calls(3)), [[2, 0, 1], [2, 1, 0]]);
        assert_eq!(order(7, calls(20)), order(7, calls(20)));
    }

    #[test]
    fn a_fence_orders_one_context_towards_one_pe() {
        let fenced_before = |origin, pe| {
            orders(|held| {
                held.add(FIRST, put(1), Vec::new());
                held.fence(|_| true);
                held.add(origin, put(pe), Vec::new());
            })
        };
        assert_eq!(fenced_before(FIRST, 1), [[0, 1]]);
        assert_eq!(fenced_before(FIRST, 2), [[1, 0]]);
        assert_eq!(fenced_before(Origin::Host(1), 1), [[1, 0]]);
    }

    #[test]
    fn atomics_keep_their_order_on_one_word_only() {
        let after_word_0 = |word| {
            orders(|held| {
                held.add(FIRST, add(0), Vec::new());
                held.add(Origin::Kernel(3), add(word), Vec::new());
            })
        };
        assert_eq!(after_word_0(0), [[0, 1]]);
        assert_eq!(after_word_0(8), [[1, 0]]);
    }
}
