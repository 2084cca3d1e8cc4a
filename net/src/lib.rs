//! The network of rocshmem-rs. Kernels write mlx5 work queue entries (WQEs); a proxy thread reads
//! them and hands [`Request`]s to an [`Engine`], unless the engine lets a NIC read them directly.
//!
//! | Part | Job |
//! |---|---|
//! | [`Rings`] | the send and completion queues that the proxy serves in a NIC's place |
//! | [`Proxy`] | starts and stops the proxy thread, and takes host threads' calls |
//! | [`StagingRing`] | holds the data of small host calls, so that they need not wait |
//! | [`RegionRegistry`] | adds and removes heap pieces and buffers, for the NIC, the proxy and kernels |
//! | [`Regions`] | what every request is checked against |
//! | [`Engine`] | carries requests to peers: TCP here, verbs and mlx5 in `rocshmem-ib` |

mod bounce;
mod engine;
mod host;
mod jitter;
mod naps;
mod progress;
mod proxy;
mod regions;
mod registry;
mod request;
mod rings;
mod staging;
mod table;
mod target;
#[cfg(feature = "tcp")]
pub mod tcp;
mod wqe;

pub use bounce::Bounce;
pub use engine::{DirectQueues, Engine, Setup};
pub use host::{KeepWaiting, Proxy};
pub use proxy::ProxyConfig;
pub use regions::Regions;
pub use registry::{NicRegistration, RegionRegistry, Registrar};
pub use request::{Atomic, Inline, Location, Op, Request, Way};
pub use rings::Rings;
pub use staging::StagingRing;
pub use table::{OnHost, TableAddresses, TableMemory, TableView};
pub use target::{RegionInfo, TargetPe};

/// Why an engine cannot start or go on.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    /// A peer cannot be reached any more, or has refused a request.
    #[error("the link to PE {pe} failed: {cause}")]
    Link {
        /// The peer.
        pe: usize,
        /// What happened.
        cause: String,
    },
    /// Something on this PE is missing or has failed. The text gives the remedy, if there is one.
    #[error("{0}")]
    Local(String),
    /// A host call has given up, because the job has failed.
    #[error("the network has stopped")]
    Stopped,
}

impl Error {
    /// A request names a range for which [`Regions`] has no entry.
    pub fn unregistered(Location { region, offset }: Location, bytes: usize) -> Self {
        Self::Local(format!(
            "{bytes} bytes at offset {offset} of region {region} are not within one committed piece \
             of the heap, or one registered buffer"
        ))
    }
}

impl From<rocshmem_device::Error> for Error {
    fn from(error: rocshmem_device::Error) -> Self {
        Self::Local(error.0)
    }
}

/// A result with this crate's [`Error`].
pub type Result<T> = std::result::Result<T, Error>;
