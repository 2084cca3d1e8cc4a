//! The bootstrap's errors.

use std::io;

use crate::Failure;

/// Why a bootstrap call failed.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The job has failed, for all its PEs.
    #[error("{0}")]
    Job(Failure),
    /// This process cannot meet its peers as it was asked to. The text gives the remedy.
    #[error("{0}")]
    Meeting(String),
    /// A call was misused, and nothing was sent.
    #[error("{what}: {problem}")]
    Call {
        /// The operation, as the caller named it.
        what: String,
        /// What is wrong with the call.
        problem: String,
    },
    /// The operating system refused something.
    #[error("cannot {action}: {cause}")]
    Io {
        /// What was tried.
        action: String,
        /// The system's error.
        cause: io::Error,
    },
}

impl Error {
    pub(crate) fn io<E: Into<io::Error>>(action: impl Into<String>) -> impl FnOnce(E) -> Self {
        move |cause| Self::Io {
            action: action.into(),
            cause: cause.into(),
        }
    }

    pub(crate) fn is_io(&self, kind: io::ErrorKind) -> bool {
        matches!(self, Self::Io { cause, .. } if cause.kind() == kind)
    }

    pub(crate) fn call(what: &str, problem: impl Into<String>) -> Self {
        Self::Call {
            what: what.to_owned(),
            problem: problem.into(),
        }
    }
}
