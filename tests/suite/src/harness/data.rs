//! Test data, in which a swapped sender, a stale round or a shifted index shows.

use std::fmt::{Debug, Display};

use rocshmem::Pod;

/// Fills the bytes that a transfer must leave alone.
pub const GUARD: u8 = 0xa5;

/// As `stamp` in `common.hpp`. Never 0, and readable in hexadecimal.
pub fn stamp(source: usize, target: usize, round: usize, index: usize) -> u64 {
    ((source + 1) << 56 | target << 48 | round << 24 | index) as u64
}

pub fn stamps(source: usize, target: usize, round: usize, len: usize) -> Vec<u64> {
    Vec::from_iter((0..len).map(|index| stamp(source, target, round, index)))
}

/// Scrambled stamps, so that every byte depends on all four numbers.
pub fn noise<T: Pod>(source: usize, target: usize, round: usize, len: usize) -> Vec<T> {
    let bytes = len * size_of::<T>();
    let mut words = stamps(source, target, round, bytes.div_ceil(8));
    for word in &mut words {
        *word = (*word ^ *word >> 32).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        *word ^= *word >> 29;
    }
    bytemuck::pod_collect_to_vec(&bytemuck::cast_slice::<u64, u8>(&words)[..bytes])
}

/// Compares bits, and shows the first difference alone.
#[track_caller]
pub fn assert_same<T: Pod + Debug>(found: &[T], expected: &[T], what: impl Display) {
    assert_eq!(found.len(), expected.len(), "{what}: the lengths differ");
    if bytemuck::cast_slice::<T, u8>(found) == bytemuck::cast_slice::<T, u8>(expected) {
        return;
    }
    for (index, (found, expected)) in found.iter().zip(expected).enumerate() {
        assert!(
            bytemuck::bytes_of(found) == bytemuck::bytes_of(expected),
            "{what}: element {index} is {found:#x?}, not {expected:#x?}"
        );
    }
}
