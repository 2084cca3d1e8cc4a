//! The driver traits of rocshmem-rs, and their CUDA, HIP and CPU back ends.
//!
//! Callers check arguments; back ends only report what their driver refuses. Addresses are `u64`,
//! because the host may not be able to dereference them.

pub mod access;
mod backend;
pub mod cpu;
#[cfg(feature = "cuda")]
mod cuda;
#[cfg(any(feature = "cuda", feature = "hip"))]
mod gpu;
mod heaps;
#[cfg(feature = "hip")]
mod hip;
mod host_heaps;
mod host_memory;
mod memory_file;
mod nic_access;
mod order;
mod traits;

pub use backend::Backend;
pub use heaps::{HEAP_ALIGNMENT, Handle, HeapLayout, Heaps, PIECE_SPARE_BYTES};
pub use host_heaps::HostHeaps;
pub use host_memory::HostMemory;
pub use nic_access::{Dmabuf, NicAccess};
pub use order::StreamOrder;
pub use rocshmem_abi::Dim3;
pub use traits::*;

/// A multiple of this is whole pages on every supported host.
pub const LARGEST_BASE_PAGE: usize = 64 << 10;

/// What a driver refused, or why a back end is unavailable.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct Error(pub String);

impl Error {
    /// For `map_err`: names the step that failed.
    pub(crate) fn at<E: std::fmt::Display>(step: &str) -> impl Fn(E) -> Self {
        move |cause| Self(format!("{step}: {cause}"))
    }
}

/// A result with this crate's [`Error`].
pub type Result<T> = std::result::Result<T, Error>;
