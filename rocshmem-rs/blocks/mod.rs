//! What applications would otherwise each build from puts. `docs/building-blocks.md` is the guide.
//!
//! | To | Use |
//! |---|---|
//! | swap a typed message with each neighbour | [`Exchange`], or its [`Sender`] and [`Receiver`] |
//! | update the ghost cells of a field | [`Halo`] |
//! | publish memory whose size differs between PEs | [`Window`] |
//! | give those three their memory | [`Arena`] |
//! | copy between host, pinned, device and symmetric memory | [`Buffer`] |
//! | run a list of steps that can be suspended or cancelled | [`Sequence`] |

mod arena;
mod buffer;
mod edges;
mod exchange;
mod halo;
#[cfg(feature = "opencl")]
pub mod opencl;
mod sequence;
pub mod state;
mod window;

pub use arena::Arena;
pub(crate) use arena::halo_kernel;
pub use buffer::{Buffer, Counts, Space};
pub use exchange::{Exchange, Receiver, Sender};
pub use halo::{Field, Halo, Neighbour};
pub use sequence::{Progress, Run, Sequence};
pub use window::{Slot, Window};
