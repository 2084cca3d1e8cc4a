//! The benchmark cases behind `rocshmem bench`. `docs/performance.md` gives the method.

mod app;
mod cases;
mod jobs;
mod pe;
mod sockets;

use anyhow::{Context, Result, bail, ensure};
use rocshmem::{Backend, Settings, probe};
use rocshmem_bench_report::Measurement;

pub use cases::{CASES, Case};
pub use jobs::Programs;
pub use pe::run_pe;

/// Timed runs of each case, after one that warms up.
const REPEATS: usize = 7;

/// Follows a [`run`].
pub trait Observer: Sync {
    /// The run will take this many timings, ours and the peers'.
    fn planned(&self, timings: usize);
    /// One of them is done.
    fn timed(&self, label: &str);
    /// A job has written this to its standard error.
    fn warned(&self, text: &str);
    /// A case, or a size of a sweep, has its result.
    ///
    /// # Errors
    /// The result cannot be shown, which ends the run.
    fn measured(&mut self, measurement: Measurement) -> std::io::Result<()>;
}

/// The cases that these names of cases or groups select; all for none.
///
/// # Errors
/// A name is unknown.
pub fn select(names: &[String]) -> Result<Vec<Case>> {
    let selects = |name: &String, case: &Case| [case.name, case.group].contains(&name.as_str());
    if let Some(unknown) = names
        .iter()
        .find(|name| !CASES.iter().any(|case| selects(name, case)))
    {
        let known: Vec<_> = CASES.iter().map(|case| case.name).collect();
        bail!(
            "there is no case or group `{unknown}`; the cases are {}",
            known.join(", ")
        );
    }
    Ok(CASES
        .iter()
        .filter(|case| names.is_empty() || names.iter().any(|name| selects(name, case)))
        .copied()
        .collect())
}

/// Runs cases, in as few jobs as possible.
///
/// # Errors
/// A job fails, or finds wrong data.
pub fn run(cases: &[Case], programs: &Programs, observer: &mut dyn Observer) -> Result<()> {
    let backend = probe::backend(&Settings::from_env()?)?;
    ensure!(
        programs.peer.or(programs.mpi_peer).is_none() || backend == Backend::Cuda,
        "the peer needs an NVIDIA GPU, but the back end is {backend}"
    );
    let devices = probe::devices(backend)?;
    let gpus = if backend == Backend::Cpu {
        0
    } else {
        devices.len()
    };
    let points: Vec<_> = cases.iter().flat_map(|case| case.points(backend)).collect();
    let by_peers = points
        .iter()
        .filter(|case| programs.peer_of(case).is_some());
    let reference_of = |case: &Case| Some(case.reference?.sized_for(backend));
    observer
        .planned(points.len() + by_peers.count() + points.iter().filter_map(reference_of).count());
    for batch in points.chunk_by(Case::shares_job) {
        let references = Vec::from_iter(batch.iter().filter_map(reference_of));
        let ours = programs.run_ours(batch, &references, observer)?;
        let figure_of = |case: &Case| {
            let label = case.label();
            (ours.seconds(&label).map(|seconds| case.figure(seconds)))
                .with_context(|| format!("{label} printed no result"))
        };
        let theirs = programs.run_peer(batch, observer)?;
        for case in batch {
            let figure = figure_of(case)?;
            let baseline = match reference_of(case) {
                Some(reference) => Some(figure_of(&reference)?),
                None => (theirs.seconds(&case.label()).or(ours.seconds(pe::BASELINE)))
                    .map(|seconds| case.figure(seconds)),
            };
            observer.measured(Measurement {
                case: case.name.into(),
                unit: case.unit.symbol().into(),
                ours: figure,
                baseline,
                speedup: baseline.map(|baseline| case.unit.speedup(figure, baseline)),
                device: devices[0].clone(),
                gpus: gpus.min(case.pes),
                pes: case.pes,
                bytes: case.bytes,
                tokens: None,
                group: case.group.into(),
                what: case.what.into(),
                baseline_name: baseline.map(|_| case.baseline.into()),
                baseline_version: theirs.version.clone(),
            })?;
        }
    }
    Ok(())
}
