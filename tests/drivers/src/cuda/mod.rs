//! The CUDA driver API. Handles are numbers, which are never used twice.

mod devices;
mod graphs;
mod memory;
mod modules;
mod streams;

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::sync::Arc;

use crate::machine::Gpu;
use crate::memory::Backing;
use crate::state::{Outcome, Refusal};

thread_local! {
    /// The thread's contexts. The last is current.
    static STACK: RefCell<Vec<usize>> = RefCell::default();
}

struct ContextState {
    gpu: Gpu,
    is_primary: bool,
    flags: u32,
}

#[derive(Default)]
pub struct Cuda {
    is_initialized: bool,
    last_handle: usize,
    contexts: BTreeMap<usize, ContextState>,
    allocations: BTreeMap<usize, Arc<Backing>>,
    streams: BTreeMap<usize, streams::StreamState>,
    events: BTreeMap<usize, streams::EventState>,
    modules: BTreeMap<usize, modules::ModuleState>,
    graphs: BTreeMap<usize, graphs::Graph>,
}

impl Cuda {
    /// Contexts last as long as their process, and graphs are the program's.
    pub fn live_objects(&self) -> usize {
        let pushed = STACK.with_borrow(Vec::len);
        self.allocations.len()
            + self.streams.len()
            + self.events.len()
            + self.modules.len()
            + pushed
    }

    fn new_handle(&mut self) -> usize {
        self.last_handle += 0x100;
        self.last_handle
    }

    fn current(&self) -> Outcome<usize> {
        let current = STACK.with_borrow(|stack| stack.last().copied());
        current.ok_or(Refusal::Misuse("a context is current"))
    }

    fn current_gpu(&self) -> Outcome<Gpu> {
        Ok(self.contexts[&self.current()?].gpu)
    }
}
