//! Rank arithmetic and the slot pool of rocshmem-rs teams.

#![forbid(unsafe_code)]

mod members;
mod slots;

pub use members::{BadSplit, Members};
pub use slots::{SlotPool, common_slot};
