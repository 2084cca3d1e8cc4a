//! The cases of group `app` that the host takes part in.

pub(crate) mod halo;
pub(crate) mod jacobi;
mod layout;

use std::time::Instant;

use anyhow::Result;
use rocshmem::World;

use crate::REPEATS;

/// The median time of `run`, each time after `prepare` on all PEs.
fn median(
    world: &World,
    mut prepare: impl FnMut() -> Result<()>,
    mut run: impl FnMut() -> Result<()>,
) -> Result<f64> {
    let mut times = Vec::new();
    for _ in 0..=REPEATS {
        prepare()?;
        world.barrier_all()?;
        let start = Instant::now();
        run()?;
        times.push(start.elapsed().as_secs_f64());
        world.barrier_all()?;
    }
    times[1..].sort_by(f64::total_cmp);
    Ok(times[1 + REPEATS / 2])
}
