//! Solves a sparse symmetric positive definite system by conjugate gradients, with a halo plan and
//! reductions on the device. The result is the same, bit for bit, on any number of PEs.

#[macro_use]
#[path = "../output.rs"]
mod output;

mod matrix;
mod partition;
mod solver;

use std::path::PathBuf;
use std::process::ExitCode;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use clap::{Parser, value_parser};
use rocshmem::World;
use sprs::CsMat;

use crate::solver::{Goal, Status, Verdict};

const PROGRESS_INTERVAL: Duration = Duration::from_secs(1);
/// Rounding lets the true residual drift from the one that the iterations carry.
const DRIFT: f64 = 10.0;

/// Solves A x = b by conjugate gradients, for a b whose solution is known.
#[derive(Parser)]
struct Options {
    /// A Matrix Market file with a symmetric positive definite matrix; by default, a mesh
    file: Option<PathBuf>,
    /// PEs to start, unless a launcher has started them
    #[arg(long, default_value_t = 4, value_parser = value_parser!(u16).range(1..))]
    pes: u16,
    /// Points along each side of the mesh
    #[arg(long, default_value_t = 128, conflicts_with = "file", value_parser = value_parser!(u16).range(1..=16384))]
    size: u16,
    /// The residual to reach, relative to b
    #[arg(long, default_value_t = 1e-10)]
    tolerance: f64,
    /// Iterations after which to give up
    #[arg(long, default_value_t = 100_000, value_parser = value_parser!(u64).range(1..))]
    max_iterations: u64,
}

fn main() -> ExitCode {
    run(&Options::parse()).unwrap_or_else(|error| {
        errln!("cg: {error:#}");
        ExitCode::FAILURE
    })
}

fn run(options: &Options) -> Result<ExitCode> {
    ensure!(
        options.tolerance > 0.0 && options.tolerance < 1.0,
        "the tolerance must be between 0 and 1"
    );
    // First, so that a bad file is reported once and starts no PE.
    let matrix = match &options.file {
        Some(path) => matrix::read(path)?,
        None => matrix::mesh(options.size.into()),
    };
    if let Some(status) = rocshmem::launch::start_pes(options.pes.into())? {
        return Ok(status);
    }
    let world = rocshmem::init()?;
    let check = solve(&world, &matrix, options)?;
    // Every PE has the same verdict, and reports it before any can be ended for another's status.
    if let Err(error) = &check {
        errln!("cg: PE {}: {error}", world.my_pe());
    }
    world.finalize()?;
    Ok(check.map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS))
}

/// The inner result says whether the solution is good.
fn solve(world: &World, matrix: &CsMat<f64>, options: &Options) -> Result<Result<()>> {
    let is_first = world.my_pe() == 0;
    let known = Vec::from_iter((0..matrix.rows()).map(|row| 1.0 + (row as f64).sin() / 2.0));
    let right_side = matrix::multiply(matrix, &known);
    let scale = norm(right_side.iter().copied());
    ensure!(
        scale.is_finite(),
        "the matrix's entries are too large to square"
    );
    let goal = Goal {
        squared_residual: (options.tolerance * scale).powi(2),
        most_iterations: options.max_iterations,
    };
    if is_first {
        let (rows, entries, device) = (matrix.rows(), matrix.nnz(), world.device());
        outln!("cg: {rows} rows, {entries} entries, {} PEs", world.n_pes())?;
        outln!("device: {} ({} back end)", device.name, device.backend)?;
        outln!("transports: {}", world.transports())?;
    }

    let started = Instant::now();
    let mut shown = started;
    let show_progress = |status: &Status| {
        if is_first && shown.elapsed() >= PROGRESS_INTERVAL {
            let residual = status.squared_residual.sqrt() / scale;
            errln!("iteration {}: residual {residual:.2e}", status.iterations);
            shown = Instant::now();
        }
    };
    let (status, solution) = solver::solve(world, matrix, &right_side, &goal, show_progress)?;
    let (time, iterations) = (started.elapsed(), status.iterations);

    let reached = matrix::multiply(matrix, &solution);
    let residual = norm(right_side.iter().zip(&reached).map(|(b, ax)| b - ax)) / scale;
    let judge = || {
        ensure!(
            !status.is(Verdict::NotPositiveDefinite),
            "the matrix is not positive definite: iteration {} met a direction without positive curvature",
            iterations + 1
        );
        ensure!(
            status.is(Verdict::Converged),
            "no convergence in {iterations} iterations (--max-iterations): the residual is {residual:.2e}"
        );
        ensure!(
            residual <= DRIFT * options.tolerance,
            "the true residual is {residual:.2e}: rounding keeps this matrix from that --tolerance"
        );
        Ok(())
    };
    let verdict = judge();
    if is_first && verdict.is_ok() {
        outln!("time: {time:.3?}, set-up included")?;
        // A singular matrix has other solutions, whose residual is as small.
        let error = norm(known.iter().zip(&solution).map(|(a, b)| a - b));
        let error = error / norm(known.iter().copied());
        outln!("distance from the known solution: {error:.1e}")?;
        outln!("check: passed, true residual {residual:e} after {iterations} iterations")?;
    }
    Ok(verdict)
}

fn norm(vector: impl Iterator<Item = f64>) -> f64 {
    vector.map(|value| value * value).sum::<f64>().sqrt()
}
