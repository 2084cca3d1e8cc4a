//! The one way for the host to read and write a device's memory. Copies to heaps and coherent memory
//! wait neither for room on the GPU, nor for a hardware queue that the program's work can block.
//!
//! | For | Use |
//! |---|---|
//! | a host thread's own call | [`BlockingCalls`] |
//! | peers' requests, in order | [`Copier`], which hands small stores to a kernel when that is sooner |
//! | a word that may arrive late, in the program's memory | [`LateWord`] |
//! | memory that the host can address | [`copy_shared`] |
//! | host memory that the device can reach | [`Pinned`] |

mod calls;
mod copier;
mod late_word;
mod pinned;
mod poller;
mod scatter;
mod spin;
mod words;

pub use calls::{BlockingCalls, Call, SCRATCH_BYTES, Work};
pub use copier::Copier;
pub use late_word::LateWord;
pub use pinned::Pinned;
pub use poller::Poller;
pub use words::copy_shared;
