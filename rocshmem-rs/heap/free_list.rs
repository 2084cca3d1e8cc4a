//! A first-fit free list that coalesces.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;

use crate::memory::GRANULE;

/// A wary list takes care over blocks of up to this share of its size, which bounds the waste.
const WARY_SHARE: usize = 256;
const SHUNNED_BLOCKS: usize = 16;

#[derive(Debug)]
#[allow(missing_docs)]
pub struct FreeList {
    /// Offset to size. No two of these ranges touch.
    free: BTreeMap<usize, usize>,
    /// Offset to size.
    used: BTreeMap<usize, usize>,
    /// The largest block that is placed with care, or 0.
    wary_size: usize,
    /// The last such blocks that were released.
    shunned: VecDeque<Range<usize>>,
}

#[allow(missing_docs)]
impl FreeList {
    pub fn new(size: usize) -> Self {
        Self {
            free: BTreeMap::from([(0, size)]),
            used: BTreeMap::new(),
            wary_size: 0,
            shunned: VecDeque::new(),
        }
    }

    /// A list that, while it has room, leaves a gap around small blocks and does not soon reuse
    /// them. An overrun or a stale pointer then hits no allocation.
    pub fn wary(size: usize) -> Self {
        Self {
            wary_size: size / WARY_SHARE,
            ..Self::new(size)
        }
    }

    pub fn free_bytes(&self) -> usize {
        self.free.values().sum()
    }

    pub fn largest_free(&self) -> usize {
        self.free.values().copied().max().unwrap_or(0)
    }

    /// The offset of a new block. `bytes` is not 0.
    pub fn allocate(&mut self, bytes: usize, alignment: usize) -> Option<usize> {
        let size = bytes.checked_next_multiple_of(GRANULE)?;
        let first_fit = || {
            self.free.iter().find_map(|(&offset, &room)| {
                let start = offset.next_multiple_of(alignment);
                (room.checked_sub(start - offset)? >= size).then_some(start)
            })
        };
        let start = self.wary_fit(size, alignment).or_else(first_fit)?;
        self.claim(start, size);
        Some(start)
    }

    fn wary_fit(&self, size: usize, alignment: usize) -> Option<usize> {
        let mut ranges = self.free.iter().take_while(|_| size <= self.wary_size);
        ranges.find_map(|(&offset, &room)| {
            let mut start = (offset + GRANULE.min(offset)).next_multiple_of(alignment);
            while let Some(old) =
                (self.shunned.iter()).find(|old| old.start < start + size && start < old.end)
            {
                start = old.end.next_multiple_of(alignment);
            }
            (start + size + GRANULE <= offset + room).then_some(start)
        })
    }

    pub fn release(&mut self, offset: usize) {
        let (mut start, mut size) = (offset, self.used.remove(&offset).expect("a used block"));
        if size <= self.wary_size {
            self.shunned.push_front(offset..offset + size);
            self.shunned.truncate(SHUNNED_BLOCKS);
        }
        size += self.free.remove(&(offset + size)).unwrap_or(0);
        if let Some((&before, &room)) = self.free.range(..offset).next_back()
            && before + room == offset
        {
            (start, size) = (before, size + room);
        }
        self.free.insert(start, size);
    }

    /// Changes a block's size without moving it, if there is room. `bytes` is not 0.
    pub fn resize(&mut self, offset: usize, bytes: usize) -> bool {
        let old = self.used[&offset];
        let room = old + self.free.get(&(offset + old)).unwrap_or(&0);
        let fits = bytes <= room;
        if fits {
            self.release(offset);
            self.claim(offset, bytes.next_multiple_of(GRANULE));
        }
        fits
    }

    /// Marks a part of one free range as used.
    fn claim(&mut self, start: usize, size: usize) {
        let (&offset, &room) = self.free.range(..=start).next_back().expect("a free range");
        self.free.remove(&offset);
        let rests = [
            (offset, start - offset),
            (start + size, offset + room - start - size),
        ];
        self.free
            .extend(rests.into_iter().filter(|&(_, rest)| rest > 0));
        self.used.insert(start, size);
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    const SIZE: usize = 64 * GRANULE;

    #[test]
    fn a_wary_list_leaves_gaps_and_old_blocks_until_it_is_full() {
        let mut list = FreeList::wary(WARY_SHARE * GRANULE);
        let allocate = |list: &mut FreeList| Some(list.allocate(GRANULE, GRANULE)? / GRANULE);
        assert_eq!([(); 2].map(|()| allocate(&mut list)), [Some(0), Some(2)]);
        list.release(2 * GRANULE);
        assert_eq!(allocate(&mut list), Some(3));
        assert_eq!(
            std::iter::from_fn(|| allocate(&mut list)).count(),
            WARY_SHARE - 2
        );
    }

    proptest! {
        #[test]
        fn blocks_never_overlap_and_all_space_comes_back(
            steps in prop::collection::vec((0..3, 1..SIZE / 4, 0..12_u32, any::<prop::sample::Index>()), 0..80)
        ) {
            let mut list = FreeList::new(SIZE);
            let mut blocks: Vec<(usize, usize)> = Vec::new();
            for (kind, bytes, log_alignment, which) in steps {
                if kind == 0 || blocks.is_empty() {
                    let alignment = 1 << log_alignment;
                    let apart = |start: usize| blocks.iter().all(|&(offset, size)| start + bytes <= offset || offset + size <= start);
                    let first_fit = (0..=SIZE - bytes).step_by(alignment.max(GRANULE)).find(|&start| apart(start));
                    prop_assert_eq!(list.allocate(bytes, alignment), first_fit);
                    blocks.extend(first_fit.map(|offset| (offset, bytes)));
                } else if kind == 1 {
                    list.release(blocks.swap_remove(which.index(blocks.len())).0);
                } else {
                    let index = which.index(blocks.len());
                    let offset = blocks[index].0;
                    let limit = blocks.iter().map(|block| block.0).filter(|&start| start > offset).min();
                    let fits = offset + bytes <= limit.unwrap_or(SIZE);
                    prop_assert_eq!(list.resize(offset, bytes), fits);
                    if fits {
                        blocks[index].1 = bytes;
                    }
                }
            }
            blocks.into_iter().for_each(|(offset, _)| list.release(offset));
            prop_assert_eq!(list.largest_free(), SIZE);
        }
    }
}
