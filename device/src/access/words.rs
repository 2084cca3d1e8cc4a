//! Copies of memory that others may access meanwhile.

use std::ptr;
use std::sync::atomic::{AtomicU8, AtomicU16, AtomicU32, AtomicU64, Ordering};

/// Up to this size, a copy goes word by word: somebody may be waiting on any of them.
const SHORT: usize = 32;

/// Copies within the host's address space. A short copy tears no aligned word.
///
/// # Safety
/// Both ranges are mapped, and apart.
#[inline]
pub unsafe fn copy_shared(dest: u64, source: u64, bytes: usize) {
    macro_rules! copy_words {
        ($atomic:ident) => {
            for at in (0..bytes as u64).step_by(size_of::<$atomic>()) {
                let word = $atomic::from_ptr((source + at) as *mut _).load(Ordering::Relaxed);
                $atomic::from_ptr((dest + at) as *mut _).store(word, Ordering::Relaxed);
            }
        };
    }
    // SAFETY: the caller vouches for both ranges, and each word is aligned to its size.
    unsafe {
        match (dest | source | bytes as u64).trailing_zeros() {
            _ if bytes > SHORT => ptr::copy_nonoverlapping(source as _, dest as *mut u8, bytes),
            0 => copy_words!(AtomicU8),
            1 => copy_words!(AtomicU16),
            2 => copy_words!(AtomicU32),
            _ => copy_words!(AtomicU64),
        }
    }
}
