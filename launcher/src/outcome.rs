//! How a job ended, and the status that stands for it.

use std::fmt;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;

use signal_hook::low_level::signal_name;

use crate::Failure;

/// As with `timeout(1)`.
const TIMED_OUT: i32 = 124;

/// How a job ended. It displays as one line for the user.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Outcome {
    /// The status of the PE that failed first, with 128 + N for signal N; or that of a global exit;
    /// or 128 + N if we got signal N; or 124 at the time limit. It is 1 in place of 0 if output
    /// was lost.
    pub status: i32,
    /// The PE that failed first.
    pub failed_pe: Option<usize>,
    /// What ended the job, unless all PEs ran to their end.
    pub failure: Option<Failure>,
    /// Whether the time limit ended the job.
    pub timed_out: bool,
    /// Why not all of the PEs' output could be passed on.
    pub lost_output: Option<String>,
}

/// What the launcher saw of a job.
#[derive(Default)]
pub(crate) struct Record {
    pub failure: Option<Failure>,
    /// The first signal that we got.
    pub signal: Option<i32>,
    /// The PEs that ended before we signalled them, in order.
    pub exits: Vec<(usize, ExitStatus)>,
    pub lost_output: Option<String>,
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
            status: if status == 0 && self.lost_output.is_some() {
                1
            } else {
                status
            },
            failed_pe: self
                .failure
                .as_ref()
                .and_then(Failure::pe)
                .filter(|_| status != 0),
            timed_out: self.failure == Some(Failure::Interrupted) && self.signal.is_none(),
            failure: self.failure,
            lost_output: self.lost_output,
        }
    }

    /// The status of the PE that failed first. If that is 0 or the launcher had to end the PE, it
    /// is the first other status that is not 0, or else 1.
    fn status_for(&self, failed_pe: usize) -> i32 {
        let failed = self.exits.iter().filter(|(_, status)| !status.success());
        let status = failed
            .min_by_key(|(pe, _)| *pe != failed_pe)
            .map(|(_, status)| status);
        status
            .and_then(|status| status.code().or(status.signal().map(|signal| 128 + signal)))
            .unwrap_or(1)
    }
}

impl fmt::Display for Outcome {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(cause) = &self.lost_output {
            f.write_str(cause)?;
            if self.failure.is_none() {
                return Ok(());
            }
            f.write_str("; ")?;
        }
        match &self.failure {
            None => f.write_str("all PEs succeeded"),
            Some(_) if self.timed_out => f.write_str("the job reached its time limit"),
            Some(Failure::Lost { pe }) => {
                write!(f, "PE {pe} ended the job (status {})", self.status)?;
                // A wrapper script passes a signal on as such a status too.
                let signal = signal_name(self.status - 128);
                signal.map_or(Ok(()), |name| write!(f, ", which stands for {name}"))
            }
            Some(exit @ Failure::Exit { .. }) => exit.fmt(f),
            Some(failure) => write!(f, "{failure} (status {})", self.status),
        }
    }
}
