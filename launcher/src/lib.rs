//! Starts and supervises the PEs of a rocshmem-rs job on one host.
//!
//! Any number of jobs can run at once, from different threads.
//!
//! ```
//! use rocshmem_launcher::Job;
//!
//! let (outcome, output) = Job::new("echo", 2).args(["hello"]).output()?;
//! assert_eq!((outcome.status, output.stdout.as_str()), (0, "hello\nhello\n"));
//! # Ok::<(), rocshmem_launcher::Error>(())
//! ```

mod group;
mod job;
mod lines;
mod mps;
mod outcome;
mod signals;
mod supervise;

use std::io;

pub use job::{Job, Output};
pub use outcome::Outcome;
pub use rocshmem_bootstrap::Failure;

/// Why a job could not be run. A job that ran and failed has an [`Outcome`] instead.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The job has no PEs, no nodes, or more nodes than PEs.
    #[error("cannot place {n_pes} PEs on {nodes} nodes: a job needs a node, and each node a PE")]
    Shape {
        /// The number of PEs asked for.
        n_pes: usize,
        /// The number of nodes asked for.
        nodes: usize,
    },
    /// The program could not be started.
    #[error("cannot start {program}: {cause}")]
    Start {
        /// The program, as it was named.
        program: String,
        /// The system's error.
        cause: io::Error,
    },
    /// The PEs could not be given a place to meet.
    #[error(transparent)]
    Bootstrap(#[from] rocshmem_bootstrap::Error),
    /// The system refused a pipe, thread or process that supervision needs.
    #[error("cannot supervise the job: {0}")]
    Supervise(#[from] io::Error),
}
