//! All-gather, barrier and liveness for rocshmem-rs jobs, over TCP or MPI.
//!
//! PEs meet at a hub, which is a thread of the launcher under `rocshmem run` and of PE 0 otherwise.
//! Each PE has two connections to it. One carries all-gathers. The other carries only news of
//! failure, which therefore never waits behind data; when it closes, the PE is gone. Each starts
//! with the [`handshake`].
//!
//! ```
//! use rocshmem_bootstrap::{Meeting, prepare};
//! use rocshmem_settings::Settings;
//!
//! let job = prepare(Meeting::Environment, &Settings::from_env()?)?.connect()?;
//! let greetings = job.all_gather("greetings", b"hello")?;
//! assert_eq!(greetings.len(), job.n_pes());
//! job.finalize()?;
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod client;
mod compact;
mod defaults;
pub mod descriptors;
mod endpoint;
mod environment;
mod error;
mod exit;
pub mod fork;
pub mod handshake;
mod hub;
pub mod interrupt;
mod key;
mod leaving;
mod liveness;
mod meeting;
mod member;
mod notice;
pub mod output;
#[cfg(feature = "mpi")]
mod over_mpi;
mod panics;
mod root;
pub mod sockets;
mod supervisor;
mod timer;
mod unique_id;
mod wire;

pub use environment::launched;
pub use error::Error;
pub use exit::end_process;
pub use key::SharedKey;
pub use leaving::Awaited;
pub use liveness::{Failure, Liveness};
pub use meeting::{Meeting, Pending, prepare};
#[cfg(feature = "mpi")]
pub use mpi;
pub use notice::Notice;
#[cfg(feature = "mpi")]
pub use over_mpi::MpiMeeting;
pub use supervisor::Supervisor;
pub use timer::name_pes;
pub use unique_id::{UniqueId, host_id};

/// One PE's connection to its job.
///
/// Dropping it before [`finalize`](Self::finalize) tells the other PEs that this one has left, and
/// does not wait for them.
pub trait Bootstrap: Send + Sync {
    /// This PE's number.
    fn pe(&self) -> usize;

    /// The number of PEs.
    fn n_pes(&self) -> usize;

    /// How the PEs met: `"tcp"` or `"mpi"`.
    fn name(&self) -> &'static str;

    /// Returns the `bytes` of each of `members`, in the order of `members`. Lengths may differ.
    ///
    /// `members` includes the caller. Calls that differ in `tag` or in their set of members may
    /// run at once on different threads. `what` names the operation in stall reports and errors.
    ///
    /// A call that every member has entered returns its result even if one of them leaves at once,
    /// so PEs can gather their errors and then fail together.
    ///
    /// # Errors
    /// [`Error::Job`] once the job has failed, and [`Error::Call`] for bad arguments.
    fn all_gather_among(
        &self,
        what: &str,
        tag: u64,
        members: &[usize],
        bytes: &[u8],
    ) -> Result<Vec<Vec<u8>>, Error>;

    /// [`all_gather_among`](Self::all_gather_among) all PEs, with tag 0.
    fn all_gather(&self, what: &str, bytes: &[u8]) -> Result<Vec<Vec<u8>>, Error> {
        self.all_gather_among(what, 0, &Vec::from_iter(0..self.n_pes()), bytes)
    }

    /// Gives each PE its one of `parts`, and returns each PE's part for this one. It has tag 0.
    ///
    /// # Errors
    /// As for an all-gather.
    fn all_to_all(&self, what: &str, parts: Vec<Vec<u8>>) -> Result<Vec<Vec<u8>>, Error>;

    /// Waits for all PEs, with tag 0.
    fn barrier(&self, what: &str) -> Result<(), Error> {
        self.all_gather(what, &[]).map(drop)
    }

    /// The key with which PEs prove to each other that they belong to this job.
    fn shared_key(&self) -> SharedKey;

    /// The job's health.
    fn liveness(&self) -> &Liveness;

    /// Waits for all PEs. From then on a PE may leave without failing the job.
    fn finalize(&self) -> Result<(), Error>;
}
