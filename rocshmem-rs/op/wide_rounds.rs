//! Which sums pass through their team's inboxes, and how. `builtin/wide_round.hpp` has the protocol.

use rocshmem_abi::{SMALL_TEAM, WIDE_ROUND_THREADS, WIDE_ROUND_WORKERS, WideRounds};
use rocshmem_device::Shape;

use crate::memory::Inboxes;

/// What a thread sends at once.
const CHUNK: usize = 16;
/// Beyond so many received bytes, a second round takes less time than the traffic that it saves.
const MOST_IN_ONE_ROUND: usize = 384 << 10;

/// `None` if a sum of `bytes` does not fit. All members can count on a `share` of multiprocessors.
pub(super) fn plan(
    inboxes: Inboxes,
    members: usize,
    bytes: usize,
    share: u32,
) -> Option<(Shape, WideRounds)> {
    if members > SMALL_TEAM as usize || !(1..=inboxes.room).contains(&bytes) {
        return None;
    }
    let whole = bytes.next_multiple_of(CHUNK);
    // Two members receive as much in either way.
    let is_short = members <= 2 || whole * (members - 1) <= MOST_IN_ONE_ROUND;
    let (row_bytes, stride) = match is_short && whole * members <= inboxes.room {
        true => (whole, 0),
        false => [whole.div_ceil(members).next_multiple_of(CHUNK); 2].into(),
    };
    let blocks = (row_bytes / CHUNK).div_ceil(WIDE_ROUND_WORKERS as usize);
    let blocks = blocks.min(share as usize);
    let rounds = WideRounds {
        inboxes: inboxes.start.kernel,
        inbox_bytes: inboxes.bytes_of_each() as u32,
        row_bytes: row_bytes as u32,
        stride: stride as u32,
        // Even two such calls of every other PE leave a late one its share of their GPU.
        may_dismiss: (blocks > (share as usize / 2).max(1)).into(),
    };
    (row_bytes * members <= inboxes.room)
        .then_some((Shape::new(blocks as u32, WIDE_ROUND_THREADS), rounds))
}
