//! GPU-initiated OpenSHMEM. This crate starts processes (PEs), gives each a symmetric heap and
//! connects them; running kernels then read, write and update each other's heaps by themselves.
//!
//! ```
//! use rocshmem::Cmp;
//!
//! let world = rocshmem::init()?;
//! let next = (world.my_pe() + 1) % world.n_pes();
//! let inbox = world.alloc_zeroed::<u64>(1)?;
//! world.p(&inbox, 42, next)?;
//! world.wait_until(&inbox, Cmp::Eq, 42)?;
//! world.finalize()?;
//! # Ok::<(), rocshmem::Error>(())
//! ```
//!
//! | To | Use |
//! |---|---|
//! | start | [`init`], [`Builder`], [`launch`] |
//! | allocate | [`World::alloc`] and its siblings, which give a [`Sym`] |
//! | communicate from the host | [`Context`], to which a [`World`] dereferences |
//! | work in groups of PEs | [`Context::split_strided`] and its siblings, which give a [`Team`] |
//! | communicate in stream order | [`Stream`] |
//! | exchange halos, publish windows, copy between memory spaces | [`blocks`] |
//! | run your own kernels | [`include_image!`], [`World::load`], [`Stream::launch_collective`] |
//!
//! A call with a bad argument returns an [`Error`] and changes nothing. When a PE dies, or a
//! kernel makes a bad call, the whole job fails: kernels drain, and every PE's next call that
//! waits or reads returns [`Error::Job`].

mod atomic;
pub mod blocks;
mod error;
mod heap;
mod host;
mod init;
pub mod launch;
mod module;
mod policy;
pub mod probe;
mod raw;
mod runtime;
mod stream;
mod strides;
mod team;
mod world;

pub use atomic::{Atomic, AtomicElement};
pub use bytemuck::{Pod, Zeroable};
pub use error::{Error, Result};
pub use heap::{Sym, SymSlice};
pub use host::{Context, WaitSet};
pub use init::{Builder, PendingWorld, init};
pub use module::{Argument, Image, Kernel, Module};
pub use policy::*;
pub use rocshmem_abi::{
    Cmp, Element, Integer, Operation, Order, Packet, Portion, ReduceOp, SignalOp, bf16, f16,
};
#[cfg(feature = "mpi")]
pub use rocshmem_bootstrap::mpi;
#[doc(hidden)]
pub use rocshmem_bootstrap::output;
pub use rocshmem_bootstrap::{Failure, Meeting, UniqueId};
pub use rocshmem_device::{Backend, DeviceInfo, Shape};
pub use rocshmem_settings::{self as settings, Settings};
pub use rocshmem_teams::BadSplit;
pub use runtime::statistics::{Statistics, Traffic};
#[doc(hidden)]
pub use runtime::strict::{Local, StrictContext};
pub use stream::Stream;
pub use strides::Strides;
pub use team::Team;
pub use world::World;

/// The number of [`Packet`]s in a mailbox for messages of `count` elements.
pub const fn packets_for<T>(count: usize) -> usize {
    count
        .saturating_mul(size_of::<T>())
        .div_ceil(rocshmem_abi::PACKET_PAYLOAD as usize)
}
