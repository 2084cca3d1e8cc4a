//! The other end of a queue. It makes the accesses of the proxy's `Rings`, with the same orderings,
//! or those of a NIC that reads the record only when it sees the doorbell.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use rocshmem_abi::*;

use crate::memory::{self, word};
use crate::pe::{Pe, at};

/// Serves the queue until all other threads have ended. Gives the number of transfers.
pub fn serve(pe: &Pe) -> usize {
    let layout = &pe.layout;
    let SendQueue { depth, .. } = layout.queue;
    let (mut fetched, mut reported) = (layout.queue.reserved, layout.queue.reserved);
    let (mut last_doorbell, mut transfers) = (0, 0);
    while pe.is_running() {
        if layout.queue.doorbell != 0 {
            let doorbell = word(at(&layout.doorbell)).load(Acquire);
            if doorbell == std::mem::replace(&mut last_doorbell, doorbell) {
                memory::relax();
                continue;
            }
        }
        let record = u32::from_be(word(at(&layout.doorbell_record)).load(Acquire) as u32);
        let count = record.wrapping_sub(fetched) & 0xffff;
        assert!(count <= depth, "the record went back, or overran the queue");
        if count == 0 {
            memory::relax();
            continue;
        }
        for _ in 0..count {
            transfers += usize::from(carry_out(pe, fetched));
            fetched = fetched.wrapping_add(1);
            // The proxy merges the completions of a batch.
            if layout.queue.doorbell != 0 {
                complete(pe, &mut reported, fetched);
            }
        }
        if layout.queue.doorbell == 0 {
            complete(pe, &mut reported, fetched);
        }
    }
    transfers
}

/// Whether the entry moves data.
fn carry_out(pe: &Pe, index: u32) -> bool {
    let slot = &pe.layout.entries[(index % pe.layout.queue.depth) as usize];
    memory::read(at(slot));
    // SAFETY: no other thread is running.
    let entry = unsafe { *slot.get() };
    let control = u32::from_be(entry.index_opcode);
    assert_eq!(control >> 8, index & 0xffff, "the slot holds another entry");
    let local = u64::from_be(bytemuck::cast([entry.segments[6], entry.segments[7]]));
    match control & 0xff {
        OPCODE_WRITE => memory::read(local),
        OPCODE_READ => memory::write(local),
        opcode => assert_eq!(opcode, OPCODE_NOP),
    }
    control & 0xff != OPCODE_NOP
}

fn complete(pe: &Pe, reported: &mut u32, end: u32) {
    let (layout, depth) = (&pe.layout, pe.layout.queue.depth);
    if layout.queue.doorbell != 0 {
        let consumed = u32::from_be(word(at(&layout.completion_record)).load(Relaxed) as u32);
        let unread = reported.wrapping_sub(consumed) & 0xff_ffff;
        assert!(unread < depth, "the completion queue overflows");
    }
    let owner = u32::from(*reported & depth != 0);
    let last_word = end.wrapping_sub(1) << 16 | COMPLETION_OK << 4 | owner;
    let completion = &layout.completions[(*reported % depth) as usize];
    word(at(&completion.index_opcode_owner)).store(last_word.to_be().into(), Release);
    *reported = reported.wrapping_add(1);
}
