//! When a wait reports a stall, and when it gives up.

use std::time::{Duration, Instant};

use rocshmem_settings::{Settings, names};

use crate::output::report;
use crate::{Error, Liveness};

/// Both count from the start of a wait.
#[derive(Clone, Copy)]
pub(crate) struct WaitLimits {
    report_after: Duration,
    /// With the name of the setting that it comes from.
    give_up_after: Option<(Duration, &'static str)>,
}

impl WaitLimits {
    pub fn of_calls(settings: &Settings) -> Self {
        Self {
            report_after: settings.stall_report,
            give_up_after: settings.timeout.map(|limit| (limit, names::TIMEOUT)),
        }
    }

    pub fn of_meeting(settings: &Settings) -> Self {
        let calls = Self::of_calls(settings);
        let own = (settings.bootstrap_timeout, names::BOOTSTRAP_TIMEOUT);
        let give_up_after = calls.give_up_after.into_iter().chain([own]).min();
        Self {
            give_up_after,
            ..calls
        }
    }
}

/// The clock of one wait. It reports a stall once, and fails the job at the time limit.
pub(crate) struct WaitTimer<'a> {
    pub what: &'a str,
    pub liveness: &'a Liveness,
    limits: WaitLimits,
    start: Instant,
    reported: bool,
}

impl<'a> WaitTimer<'a> {
    pub fn new(what: &'a str, limits: WaitLimits, liveness: &'a Liveness) -> Self {
        Self {
            what,
            liveness,
            limits,
            start: Instant::now(),
            reported: false,
        }
    }

    /// How long the waiter may sleep before it calls [`Self::check`].
    pub fn left(&self) -> Duration {
        let report = (!self.reported).then_some(self.limits.report_after);
        let give_up = self.limits.give_up_after.map(|(limit, _)| limit);
        let next = report.into_iter().chain(give_up).min();
        next.unwrap_or(Duration::MAX)
            .saturating_sub(self.start.elapsed())
    }

    /// Prints the stall report or fails the job, if either is due. `missing` names who is awaited.
    pub fn check(&mut self, missing: impl FnOnce() -> String) -> Result<(), Error> {
        if !self.left().is_zero() {
            return Ok(());
        }
        let (what, waited) = (self.what, self.start.elapsed());
        let (seconds, missing) = (waited.as_secs_f64(), missing());
        if let Some((limit, setting)) = self.limits.give_up_after
            && waited >= limit
        {
            return Err(self.liveness.fail_with(&format!(
                "{what} timed out after {seconds:.1} s ({setting}), waiting for {missing}"
            )));
        }
        self.reported = true;
        let pe = self.liveness.pe();
        report(format_args!(
            "PE {pe} has waited {seconds:.1} s in {what} for {missing}"
        ));
        Ok(())
    }
}

/// Lists ascending PEs as in "PEs 1, 4-9".
pub fn name_pes(pes: &[usize]) -> String {
    let runs = pes.chunk_by(|a, b| a + 1 == *b).map(|run| match run {
        [first, _, .., last] => format!("{first}-{last}"),
        [first, second] => format!("{first}, {second}"),
        _ => run[0].to_string(),
    });
    let list = runs.collect::<Vec<_>>().join(", ");
    match pes.len() {
        0 => "data that is on its way".to_owned(),
        1 => format!("PE {list}"),
        _ => format!("PEs {list}"),
    }
}
