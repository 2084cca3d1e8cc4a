//! Allocating from the symmetric heap. The allocator's state is outside the heap, and is the same
//! on every PE because all make the same calls, which each call verifies.

mod collective;
mod free_list;
mod sym;

pub(crate) use free_list::{FreeList, GRANULE};
pub(crate) use sym::{Block, Retired, Span};
pub use sym::{Sym, SymSlice};
