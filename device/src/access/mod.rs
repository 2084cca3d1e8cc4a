//! The one way for the host to read and write a device's memory. None of it needs room on the GPU,
//! or a hardware queue that the program's work can block.
//!
//! | For | Use |
//! |---|---|
//! | a host thread's own call | [`BlockingCalls`] |
//! | peers' requests, in order | [`Copier`], which hands small stores to a kernel when that is sooner |
//! | memory that the host can address | [`copy_shared`] |
//! | host memory that the device can reach | [`Pinned`] |

mod calls;
mod copier;
mod pinned;
mod poller;
mod scatter;
mod words;

pub use calls::{BlockingCalls, Call, SCRATCH_BYTES, Work};
pub use copier::Copier;
pub use pinned::Pinned;
pub use poller::Poller;
pub use words::copy_shared;
