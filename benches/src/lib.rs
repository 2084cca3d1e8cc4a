//! The benchmark cases behind `rocshmem bench`. `docs/performance.md` gives the method.

mod app;
mod cases;
mod pe;
mod sockets;

use std::collections::HashMap;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use rocshmem::launch::{self, Job};
use rocshmem::settings::names;
use rocshmem::{Backend, Settings, probe};
use serde::Serialize;

use cases::Method;
pub use cases::{CASES, Case};
pub use pe::run_pe;

/// Timed runs of each case, after one that warms up.
const REPEATS: usize = 7;

/// A case's result.
#[derive(Clone, Debug, Serialize)]
pub struct Measurement {
    /// The case's name.
    pub case: &'static str,
    /// `us` is a time; any other unit is a rate.
    pub unit: &'static str,
    /// Our figure.
    pub ours: f64,
    /// The baseline's figure, if it ran.
    pub baseline: Option<f64>,
    /// How many times better our figure is.
    pub speedup: Option<f64>,
    /// The device's name.
    pub device: String,
    /// The number of PEs.
    pub pes: usize,
    /// The bytes of a buffer.
    pub bytes: u64,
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
/// `pe_command` is a program and its first argument, which passes the others to [`run_pe`]. `peer`
/// is a program like `peers/nvshmem.cu`, which supplies baselines, and `mpi_peer` is
/// `peers/halo-mpi.cu`.
///
/// # Errors
/// A job fails, or finds wrong data.
pub fn run(
    cases: &[Case],
    pe_command: (&Path, &str),
    peer: Option<&Path>,
    mpi_peer: Option<&Path>,
    mut report: impl FnMut(Measurement) -> std::io::Result<()>,
) -> Result<()> {
    let backend = probe::backend(&Settings::from_env()?)?;
    ensure!(
        peer.or(mpi_peer).is_none() || backend == Backend::Cuda,
        "the peer needs an NVIDIA GPU, but the back end is {backend}"
    );
    let device = probe::devices(backend)?.remove(0);
    let cases: Vec<_> = cases.iter().map(|case| case.sized_for(backend)).collect();
    for batch in cases.chunk_by(|a, b| (a.pes, a.method) == (b.pes, b.method)) {
        let Case {
            pes, method, bytes, ..
        } = batch[0];
        let mut job = launch::job(pe_command.0, pes)?
            .args([pe_command.1])
            .args(batch.iter().map(|case| case.name));
        job = match method {
            Method::Kernel | Method::StreamSum => with_equal_share(job, pes),
            Method::StreamPut => job.env(names::HEAP_SIZE, (3 * bytes).to_string()),
            Method::Network(_) => job.env(names::DISABLE_IPC, "1").env(names::NET, "tcp"),
            Method::Jacobi | Method::Halo | Method::Init => job,
        };
        let ours = seconds_of(job)?;
        let theirs = match peer {
            Some(peer) if matches!(method, Method::Kernel | Method::StreamSum) => {
                run_peer(peer, batch).context("the peer failed")?
            }
            _ if method == Method::Halo => run_mpi_peer(mpi_peer, &batch[0])?,
            _ => HashMap::new(),
        };
        for case in batch {
            let seconds = *ours
                .get(case.name)
                .with_context(|| format!("{} printed no result", case.name))?;
            let baseline = theirs.get(case.name).or(ours.get(pe::BASELINE));
            report(Measurement {
                case: case.name,
                unit: case.unit.symbol(),
                ours: case.figure(seconds),
                baseline: baseline.map(|&seconds| case.figure(seconds)),
                speedup: baseline.map(|baseline| baseline / seconds),
                device: device.clone(),
                pes,
                bytes: case.bytes,
            })?;
        }
    }
    Ok(())
}

/// NVSHMEM needs an MPS percentage for PEs that share a GPU, so both libraries run with one.
fn with_equal_share(job: Job, pes: usize) -> Job {
    let gpus = probe::devices(Backend::Cuda).map_or(pes, |names| names.len());
    job.env(
        "CUDA_MPS_ACTIVE_THREAD_PERCENTAGE",
        (100 / pes.div_ceil(gpus)).to_string(),
    )
}

fn run_peer(peer: &Path, batch: &[Case]) -> Result<HashMap<String, f64>> {
    const WARP: u32 = 32;
    let folder = tempfile::tempdir()?;
    let mut job = with_equal_share(launch::job(peer, batch[0].pes)?, batch[0].pes)
        .args([folder.path()])
        .args([REPEATS.to_string()]);
    for case in batch {
        let threads = if case.threads == 0 {
            WARP
        } else {
            case.threads
        };
        let numbers = [
            case.blocks.into(),
            threads.into(),
            case.bytes / 8,
            case.iterations,
        ];
        job = job
            .args([case.name, case.workload])
            .args(numbers.map(|number| number.to_string()));
    }
    seconds_of(
        job.env("NVSHMEM_BOOTSTRAP_UID_SOCK_IFNAME", "lo")
            .env("NVSHMEM_REMOTE_TRANSPORT", "none")
            .env("NVSHMEM_DISABLE_NCCL", "1"),
    )
}

fn run_mpi_peer(peer: Option<&Path>, case: &Case) -> Result<HashMap<String, f64>> {
    let Some(peer) = peer else {
        return Ok(HashMap::new());
    };
    // Our launcher sets up the sharing of the GPU as for our own PEs, and the first starts all ranks.
    const SCRIPT: &str =
        r#"[ "$ROCSHMEM_PE" != 0 ] || exec mpirun -np "$ROCSHMEM_N_PES" "$0" "$@""#;
    let numbers = [REPEATS as u64, case.bytes / 8, case.iterations];
    let job = launch::job("sh", case.pes)?
        .args(["-c", SCRIPT])
        .args([peer]);
    seconds_of(job.args(numbers.map(|number| number.to_string()))).context("the MPI peer failed")
}

/// Runs a job, and collects its lines of the form `measured NAME SECONDS`.
fn seconds_of(job: Job) -> Result<HashMap<String, f64>> {
    let (outcome, output) = job.handle_signals(true).output()?;
    eprint!("{}", output.stderr);
    ensure!(
        outcome.status == 0,
        "a job ended with status {}",
        outcome.status
    );
    let results = output
        .stdout
        .lines()
        .filter_map(|line| line.strip_prefix("measured ")?.split_once(' '));
    results
        .map(|(name, seconds)| Ok((name.into(), seconds.parse()?)))
        .collect()
}
