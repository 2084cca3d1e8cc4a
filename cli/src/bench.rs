//! `rocshmem bench`.

use std::io::{self, Write};
use std::path::PathBuf;

use anyhow::Result;
use rocshmem_bench::Measurement;

/// The hidden subcommand that the benchmark's PEs run.
pub const PE_COMMAND: &str = "bench-pe";

#[derive(clap::Args)]
pub struct Options {
    /// Print one JSON object a line
    #[arg(long)]
    json: bool,
    /// Describe the cases instead of running them
    #[arg(long, conflicts_with = "json")]
    list: bool,
    /// A program that measures baselines; benches/compare.sh builds one
    #[arg(long, value_name = "PROGRAM")]
    peer: Option<PathBuf>,
    /// A program that measures the baseline of `halo` under mpirun; that script builds it too
    #[arg(long, value_name = "PROGRAM")]
    mpi_peer: Option<PathBuf>,
    /// Cases or groups; all by default
    cases: Vec<String>,
}

pub fn run(options: &Options) -> Result<()> {
    let cases = rocshmem_bench::select(&options.cases)?;
    let mut out = io::stdout();
    if options.list {
        return Ok(cases.iter().try_for_each(|case| {
            writeln!(out, "{:<20} {:<6} {}", case.name, case.group, case.what)
        })?);
    }
    let mut is_first = true;
    let report = |measurement: Measurement| {
        if options.json {
            return writeln!(out, "{}", serde_json::to_string(&measurement)?);
        }
        let Measurement {
            case,
            unit,
            ours,
            baseline,
            speedup,
            device,
            ..
        } = measurement;
        if std::mem::take(&mut is_first) {
            writeln!(
                out,
                "{device}\n{:<20} {:>12} {:>12} {:<5} {:>8}",
                "case", "ours", "baseline", "unit", "speed-up"
            )?;
        }
        let cell = |value: Option<f64>, digits| {
            value.map_or("-".into(), |value| format!("{value:.digits$}"))
        };
        writeln!(
            out,
            "{case:<20} {ours:>12.3} {:>12} {unit:<5} {:>8}",
            cell(baseline, 3),
            cell(speedup, 2)
        )
    };
    rocshmem_bench::run(
        &cases,
        (&std::env::current_exe()?, PE_COMMAND),
        options.peer.as_deref(),
        options.mpi_peer.as_deref(),
        report,
    )
}
