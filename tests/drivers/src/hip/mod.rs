//! The HIP runtime of ROCm 6.

mod devices;
mod memory;
mod streams;

use std::cell::Cell;
use std::collections::{BTreeMap, BTreeSet};
use std::os::fd::OwnedFd;

use crate::machine::Gpu;
use crate::state::Outcome;

thread_local! {
    static ORDINAL: Cell<i32> = Cell::default();
}

#[derive(Default)]
pub struct Hip {
    last_handle: usize,
    /// The ordinals of the devices that have had memory or streams.
    active: BTreeSet<i32>,
    /// By address, the allocations that have IPC handles.
    exported: BTreeMap<u64, OwnedFd>,
    /// The addresses of other processes' allocations.
    opened: BTreeSet<u64>,
    streams: BTreeMap<usize, streams::HipStreamState>,
    /// For each, the stream of its last record, and how much work that had.
    events: BTreeMap<usize, (usize, u64)>,
}

impl Hip {
    pub fn live_objects(&self) -> usize {
        self.streams.len() + self.events.len()
    }

    fn new_handle(&mut self) -> usize {
        self.last_handle += 0x100;
        self.last_handle
    }

    fn use_current(&mut self) -> Outcome<Gpu> {
        self.active.insert(ORDINAL.get());
        Gpu::of(ORDINAL.get())
    }
}
