//! What the runtime sets up for one PE's kernels, at its smallest.

use std::cell::{Cell, UnsafeCell};
use std::rc::Rc;

use bytemuck::Zeroable;
use rocshmem_abi::*;

use crate::memory::{BLOCK_BYTES, declare_block, declare_word};

const MOST_ENTRIES: usize = 16;
const BLOCKS: usize = 3;
pub const CONTEXTS: usize = 2;

/// Memory of [`BLOCK_BYTES`].
type Block = Wqe;

/// The words that are declared to loom only lend their addresses.
#[derive(Zeroable)]
#[repr(C)]
pub struct Layout {
    pub state: State,
    pub network: Network,
    /// These must follow the network.
    pub regions: [LocalRegion; 2],
    pub queue: SendQueue,
    /// All that the library writes in place.
    pub entries: [UnsafeCell<Wqe>; MOST_ENTRIES],
    pub completions: [Cqe; MOST_ENTRIES],
    pub doorbell_record: u32,
    pub doorbell: u64,
    pub completion_record: u32,
    pub pending_count: u32,
    pub heap: [Block; BLOCKS],
    pub bounce: Block,
    pub bounce_state: BounceState,
    pub contexts: [u32; CONTEXTS],
}

#[derive(Clone)]
pub struct Pe {
    pub layout: Rc<Layout>,
    /// Threads that have not ended. loom does not see it, so it orders nothing.
    running: Rc<Cell<usize>>,
}

pub fn at<T>(place: &T) -> u64 {
    std::ptr::from_ref(place) as u64
}

impl Pe {
    /// With one queue of `depth` entries, whose counters wrap after the first lap.
    pub fn new(depth: u32, is_direct: bool) -> Self {
        let mut layout = Rc::new(Layout::zeroed());
        let own = Rc::get_mut(&mut layout).expect("it is new");
        let first = depth.wrapping_neg();
        own.queue = SendQueue {
            entries: at(&own.entries),
            doorbell_record: at(&own.doorbell_record),
            doorbell: if is_direct { at(&own.doorbell) } else { 0 },
            completions: at(&own.completions),
            completion_record: at(&own.completion_record),
            depth,
            completion_depth: depth,
            to_remote: at(&own.heap).wrapping_neg(),
            // No model changes the pieces, so a direct queue too takes one key for the heap.
            rkey: 1,
            reserved: first,
            ..SendQueue::zeroed()
        };
        own.network = Network {
            queues: at(&own.queue),
            pending_counts: at(&own.pending_count),
            bounce_states: at(&own.bounce_state),
            n_pes: 1,
            queue_sets: 1,
            ..Network::zeroed()
        };
        let heap = (REGION_HEAP, at(&own.heap), BLOCKS as u64);
        for (region, address, blocks) in [heap, (REGION_BOUNCE, at(&own.bounce), 1)] {
            own.regions[region as usize] = LocalRegion {
                address,
                bytes: blocks * BLOCK_BYTES,
                base: address,
                ..LocalRegion::zeroed()
            };
        }
        own.state.queues = at(&own.queue);
        own.state.network = at(&own.network);
        (own.state.pool, own.state.pool_size) = (at(&own.contexts), CONTEXTS as u32);

        let queue = &own.queue;
        for counter in [
            &queue.reserved,
            &queue.written,
            &queue.completed,
            &queue.consumed,
            &queue.quieted,
        ] {
            declare_word(at(counter), first);
        }
        declare_word(at(&own.doorbell_record), (first & 0xffff).to_be());
        declare_word(at(&own.completion_record), (first & 0xff_ffff).to_be());
        declare_word(at(&own.doorbell), 0);
        let flags = [
            &queue.polling,
            &own.pending_count,
            &own.bounce_state.busy,
            &own.bounce_state.queue,
            &own.bounce_state.ticket,
            &own.state.pool_claims,
        ];
        for word in flags.into_iter().chain(&own.contexts) {
            declare_word(at(word), 0);
        }
        for completion in &own.completions[..depth as usize] {
            declare_word(
                at(&completion.index_opcode_owner),
                (COMPLETION_INVALID << 4).to_be(),
            );
        }
        let blocks = own.heap.iter().chain([&own.bounce]).map(at);
        let entries = own.entries[..depth as usize].iter().map(at);
        blocks.chain(entries).for_each(declare_block);
        Self {
            layout,
            running: Rc::default(),
        }
    }

    /// The library writes nothing through it: its stores go to the declared words.
    pub fn state(&self) -> *mut State {
        at(&self.layout.state) as *mut State
    }

    pub fn block(&self, index: usize) -> u64 {
        at(&self.layout.heap[index])
    }

    pub fn spawn(&self, body: impl FnOnce(&Self) + 'static) -> loom::thread::JoinHandle<()> {
        let pe = self.clone();
        self.running.set(self.running.get() + 1);
        loom::thread::spawn(move || {
            body(&pe);
            pe.running.set(pe.running.get() - 1);
        })
    }

    /// Lets a new thread run to its end, in one way only, and acquires nothing from it.
    pub fn let_run(&self, body: impl FnOnce(&Self) + 'static) {
        loom::stop_exploring();
        let earlier = self.running.get();
        self.spawn(body);
        while self.running.get() > earlier {
            loom::thread::yield_now();
        }
        loom::explore();
    }

    pub fn is_running(&self) -> bool {
        self.running.get() > 0
    }
}
