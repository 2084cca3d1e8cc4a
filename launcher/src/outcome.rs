//! How a job ended, and the status that stands for it.

use std::fmt;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;

use crate::Failure;

/// As with `timeout(1)`.
const TIMED_OUT: i32 = 124;

/// How a job ended. It displays as one line for the user.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Outcome {
    /// The status of the PE that failed first, with 128 + N for signal N; or that of a global exit;
    /// or 128 + N if we got signal N; or 124 at the time limit.
    pub status: i32,
    /// The PE that failed first.
    pub failed_pe: Option<usize>,
    /// What ended the job, unless all PEs ran to their end.
    pub failure: Option<Failure>,
    /// Whether the time limit ended the job.
    pub timed_out: bool,
}

/// What the launcher saw of a job.
#[derive(Default)]
pub(crate) struct Record {
    pub failure: Option<Failure>,
    /// The first signal that we got.
    pub signal: Option<i32>,
    /// The PEs that ended before we signalled them, in order.
    pub exits: Vec<(usize, ExitStatus)>,
}

impl Record {
    pub fn outcome(self) -> Outcome {
        let status = match &self.failure {
            None => 0,
            Some(Failure::Exit { status, .. }) => *status,
            Some(Failure::Interrupted) => self.signal.map_or(TIMED_OUT, |signal| 128 + signal),
            Some(Failure::Lost { pe } | Failure::Reported { pe, .. }) => self.status_for(*pe),
        };
        Outcome {
            status,
            failed_pe: self
                .failure
                .as_ref()
                .and_then(Failure::pe)
                .filter(|_| status != 0),
            timed_out: self.failure == Some(Failure::Interrupted) && self.signal.is_none(),
            failure: self.failure,
        }
    }

    /// A culprit that exited with 0, or not by itself, has no status that would show the failure.
    fn status_for(&self, culprit: usize) -> i32 {
        let failed = self.exits.iter().filter(|(_, status)| !status.success());
        let status = failed
            .min_by_key(|(pe, _)| *pe != culprit)
            .map(|(_, status)| status);
        status
            .and_then(|status| status.code().or(status.signal().map(|signal| 128 + signal)))
            .unwrap_or(1)
    }
}

impl fmt::Display for Outcome {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.failure {
            None => f.write_str("all PEs succeeded"),
            Some(_) if self.timed_out => f.write_str("the job reached its time limit"),
            Some(Failure::Lost { pe }) => {
                write!(f, "PE {pe} ended the job (status {})", self.status)
            }
            Some(exit @ Failure::Exit { .. }) => exit.fmt(f),
            Some(failure) => write!(f, "{failure} (status {})", self.status),
        }
    }
}
