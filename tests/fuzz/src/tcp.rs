//! No frame reaches outside symmetric memory, and none is taken before it is whole.

#[allow(dead_code, reason = "only the decoder is wanted")]
mod wire;

use std::ops::Range;

use rocshmem_abi::{PIECE_ALIGNMENT, REGION_HEAP};

use self::wire::{Frame, HEADER, LARGEST_PAYLOAD, frame_bytes, take};
use crate::Regions;

const GRANULE: usize = PIECE_ALIGNMENT as usize;
/// One that is small enough for an input to cross its end, a gap, and two that touch.
const PIECES: [Range<usize>; 3] = [0..1000, 2 * GRANULE..3 * GRANULE, 3 * GRANULE..5 * GRANULE];

pub fn decode(mut stream: &[u8]) {
    let regions = Regions::of_sizes(&PIECES, 1 << 20);
    loop {
        let before = stream;
        let frame = match take(&mut stream, &regions) {
            Ok(Some((frame, _))) => frame,
            // A connection keeps the rest, so that must be less than a frame.
            Ok(None) => return assert!(before.len() < frame_bytes(LARGEST_PAYLOAD)),
            Err(_) => return,
        };
        let taken = before.len() - stream.len();
        assert!(taken >= HEADER && taken.is_multiple_of(8));
        assert_eq!(take(&mut &before[..taken - 1], &regions), Ok(None));
        let (place, bytes) = match frame {
            Frame::Write(place, payload) => (place, payload.len()),
            Frame::Read(place, bytes) => (place, bytes),
            Frame::Atomic(place, atomic) => {
                assert!([4, 8].contains(&atomic.width));
                assert!(place.offset.is_multiple_of(atomic.width as u64));
                (place, atomic.width)
            }
            _ => continue,
        };
        assert_eq!(place.region, REGION_HEAP);
        let start = place.offset as usize;
        assert!(
            PIECES
                .iter()
                .any(|piece| piece.contains(&start) && bytes <= piece.end - start)
        );
    }
}
