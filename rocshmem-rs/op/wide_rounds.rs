//! Which sums pass through their team's inboxes, and how. `builtin/wide_round.hpp` has the protocol.

use rocshmem_abi::{CLERK_THREADS, MOST_WORKERS, Reduction, SMALL_TEAM, WideRounds};
use rocshmem_device::Shape;

use crate::memory::Inboxes;

/// What a thread sends at once.
const CHUNK: usize = 16;
/// Beyond so many received bytes, a second round takes less time than the traffic that it saves.
const MOST_IN_ONE_ROUND: usize = 384 << 10;

/// `None` if a sum with a source of `bytes` does not fit. All members give the same `most_blocks`.
pub(super) fn plan(
    inboxes: Inboxes,
    members: usize,
    (kind, bytes): (Reduction, usize),
    most_blocks: u32,
) -> Option<(Shape, WideRounds)> {
    if members > SMALL_TEAM as usize || !(1..=inboxes.room).contains(&bytes) {
        return None;
    }
    let whole = bytes.next_multiple_of(CHUNK);
    // Two members receive as much in either way.
    let is_short = members <= 2 || whole * (members - 1) <= MOST_IN_ONE_ROUND;
    let slice = whole.div_ceil(members).next_multiple_of(CHUNK);
    let (row_bytes, stride) = match kind {
        Reduction::All if is_short && whole * members <= inboxes.room => (whole, 0),
        Reduction::All => (slice, slice),
        Reduction::Scatter if slice * members == bytes => (slice, slice),
        _ => return None,
    };
    let chunks = (row_bytes / CHUNK) as u32;
    // Small blocks are faster, unless their threads would take more than one chunk each.
    let workers = match chunks <= most_blocks * MOST_WORKERS / 2 {
        true => MOST_WORKERS / 2,
        false => MOST_WORKERS,
    };
    let blocks = chunks.div_ceil(workers).min(most_blocks);
    let rounds = WideRounds {
        inboxes: inboxes.start.kernel,
        inbox_bytes: inboxes.bytes_of_each() as u32,
        row_bytes: row_bytes as u32,
        stride: stride as u32,
        reserved: 0,
    };
    (row_bytes * members <= inboxes.room)
        .then_some((Shape::new(blocks, workers + CLERK_THREADS), rounds))
}
