//! Tells AddressSanitizer which parts of a host heap lie between allocations.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use rocshmem_device::cpu::Sanitizer;

use crate::memory::Memory;

/// The sanitizer needs memory for each byte that it guards, and a gap may have gigabytes.
const GUARDED_BYTES: usize = 1 << 20;

pub(super) struct Gaps {
    /// Offsets, which are poisoned in every mapped heap.
    poisoned: Vec<Range<usize>>,
    /// The start of the lowest allocation that there has been.
    lowest: usize,
    sanitizer: &'static Sanitizer,
    memory: Arc<Memory>,
}

impl Gaps {
    /// `None` without the sanitizer, and for a heap that it does not see.
    pub fn new(memory: &Arc<Memory>) -> Option<Self> {
        Some(Self {
            poisoned: Vec::new(),
            lowest: usize::MAX,
            sanitizer: Sanitizer::get().filter(|_| memory.is_host_heap())?,
            memory: memory.clone(),
        })
    }

    /// `ends` has the offsets of each allocation's start and end.
    pub fn update(&mut self, ends: &BTreeMap<usize, usize>) {
        self.lowest = ends.keys().take(1).fold(self.lowest, |a, &b| a.min(b));
        let starts = [self.lowest].into_iter().chain(ends.values().copied());
        let limits = ends.keys().copied().chain([self.memory.capacity()]);
        let gaps = starts.zip(limits).filter(|(start, limit)| start < limit);
        let gaps =
            Vec::from_iter(gaps.map(|(start, limit)| start..limit.min(start + GUARDED_BYTES)));
        let lacks = |list: &[Range<usize>], gap: &Range<usize>| {
            list.binary_search_by_key(&(gap.start, gap.end), |it| (it.start, it.end))
                .is_err()
        };
        for gone in self.poisoned.iter().filter(|gap| lacks(&gaps, gap)) {
            self.mark(gone, false);
        }
        for new in gaps.iter().filter(|gap| lacks(&self.poisoned, gap)) {
            self.mark(new, true);
        }
        self.poisoned = gaps;
    }

    fn mark(&self, gap: &Range<usize>, is_poisoned: bool) {
        for &pe in self.memory.mapped() {
            let address = self.memory.heap(pe).plus(gap.start).host;
            // SAFETY: the gap is within the heap's reserved addresses, and `drop` allows it again
            // while `memory` still holds them.
            unsafe { self.sanitizer.set_poisoned(address, gap.len(), is_poisoned) };
        }
    }
}

impl Drop for Gaps {
    fn drop(&mut self) {
        self.poisoned.iter().for_each(|gap| self.mark(gap, false));
    }
}
