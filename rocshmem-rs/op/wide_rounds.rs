//! Which sums pass through their team's inboxes, and how. `builtin/wide_round.hpp` has the protocol.

use rocshmem_abi::{CLERK_THREADS, MOST_WORKERS, Reduction, SMALL_TEAM, WideRounds};
use rocshmem_device::Shape;

use crate::memory::Inboxes;

/// What a thread sends at once.
const CHUNK: usize = 16;
/// Beyond so many received bytes, a second round takes less time than the traffic that it saves.
const MOST_IN_ONE_ROUND: usize = 384 << 10;

/// `None` if a sum with a source of `bytes` does not fit. All members can count on a `share` of
/// multiprocessors.
pub(super) fn plan(
    inboxes: Inboxes,
    members: usize,
    (kind, bytes): (Reduction, usize),
    share: u32,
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
    // Even two calls of so many blocks by every other PE leave a late one its share of their GPU.
    let (chunks, unobtrusive) = ((row_bytes / CHUNK) as u32, (share / 2).max(1));
    // Small blocks are faster, unless large ones spare the grid its wait for block 0's verdict.
    let workers = [MOST_WORKERS / 2, MOST_WORKERS]
        .into_iter()
        .find(|&workers| chunks <= unobtrusive * workers)
        .unwrap_or(MOST_WORKERS / 2);
    let blocks = chunks.div_ceil(workers).min(share);
    let rounds = WideRounds {
        inboxes: inboxes.start.kernel,
        inbox_bytes: inboxes.bytes_of_each() as u32,
        row_bytes: row_bytes as u32,
        stride: stride as u32,
        may_dismiss: (blocks > unobtrusive).into(),
    };
    (row_bytes * members <= inboxes.room)
        .then_some((Shape::new(blocks, workers + CLERK_THREADS), rounds))
}
