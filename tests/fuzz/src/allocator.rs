//! No length that an input claims may become a large allocation.

use std::alloc::{GlobalAlloc, Layout, System};

/// serde reserves up to 1 MiB for a list before it has seen the elements.
const MOST_BYTES: usize = 2 << 20;

struct Modest;

#[global_allocator]
static ALLOCATOR: Modest = Modest;

// SAFETY: it passes each call on to the system's allocator, or fails it, which aborts.
unsafe impl GlobalAlloc for Modest {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        if layout.size() > MOST_BYTES {
            return std::ptr::null_mut();
        }
        // SAFETY: `GlobalAlloc` gives no empty layout.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, memory: *mut u8, layout: Layout) {
        // SAFETY: `alloc` got this memory from `System`, with this layout.
        unsafe { System.dealloc(memory, layout) }
    }
}
