//! Solves Laplace's equation on a square by Jacobi iteration. The kernels exchange halos
//! themselves, so the host launches once. The result must equal one PE's, bit for bit.

#[macro_use]
#[path = "../output.rs"]
mod output;

mod layout;

use std::process::ExitCode;
use std::time::Instant;

use anyhow::Result;
use clap::{Parser, value_parser};
use rocshmem::{Backend, Shape, World};

use crate::layout::Layout;

/// Solves Laplace's equation on a square, with halos exchanged by the kernels.
#[derive(Parser)]
struct Options {
    /// PEs to start, unless a launcher has started them
    #[arg(long, default_value_t = 4, value_parser = value_parser!(u16).range(1..))]
    pes: u16,
    /// Interior points along each side
    #[arg(long, default_value_t = 512, value_parser = value_parser!(u32).range(1..=65536))]
    size: u32,
    /// Jacobi iterations
    #[arg(long, default_value_t = 1000)]
    iterations: u32,
}

fn main() -> ExitCode {
    run(&Options::parse()).unwrap_or_else(|error| {
        errln!("jacobi: {error:#}");
        ExitCode::FAILURE
    })
}

fn run(options: &Options) -> Result<ExitCode> {
    if let Some(status) = rocshmem::launch::start_pes(options.pes.into())? {
        return Ok(status);
    }
    let world = rocshmem::init()?;
    let is_right = solve(&world, options)?;
    world.finalize()?;
    Ok(if is_right {
        ExitCode::SUCCESS
    } else {
        ExitCode::FAILURE
    })
}

/// Whether the result is right. Only PE 0 checks.
fn solve(
    world: &World,
    &Options {
        size, iterations, ..
    }: &Options,
) -> Result<bool> {
    // SAFETY: the image is our build script's output.
    let kernel = unsafe { world.load(rocshmem::include_image!("jacobi")) }?.kernel("jacobi")?;
    let device = world.device();
    let threads = if device.backend == Backend::Cpu {
        8
    } else {
        1024
    };
    let blocks = if device.backend == Backend::Cpu {
        1
    } else {
        kernel.resident_blocks(Shape::new(1, threads))?
    };
    // PEs may have different GPUs, and must agree on the layout.
    let offered = world.alloc::<u32>(1)?;
    world.write(&offered, &[blocks])?;
    world.barrier_all()?;
    let blocks = (0..world.n_pes()).try_fold(blocks, |least, pe| {
        world.g(&offered, pe).map(|blocks| blocks.min(least))
    })?;
    let layout = Layout::new(size, world.n_pes() as u32, blocks);

    let cells = world.alloc::<f64>(2 * layout.per_pe as usize * layout.buffer_len())?;
    let signals = world.alloc_zeroed::<u64>(4 * layout.per_pe as usize)?;
    for (start, part) in layout.strips_of(world.my_pe()) {
        let values: Vec<_> = part.map(|cell| initial(cell, layout.width())).collect();
        world.write(cells.slice(start..), &values)?;
        world.write(cells.slice(start + layout.buffer_len()..), &values)?;
    }
    let stream = world.stream()?;
    world.barrier_all()?;

    let started = Instant::now();
    // SAFETY: these are the kernel's parameters, and the allocations fit the layout.
    unsafe {
        stream.launch_collective(
            &kernel,
            Shape::new(layout.per_pe, threads),
            &[world, &layout, &cells, &signals, &iterations],
        )
    }?;
    stream.synchronize()?;
    world.barrier_all()?;
    let time = started.elapsed();
    if world.my_pe() != 0 {
        return Ok(true);
    }

    outln!(
        "jacobi: {size} x {size} grid, {iterations} iterations, {} PEs",
        world.n_pes()
    )?;
    outln!("device: {} ({} back end)", device.name, device.backend)?;
    outln!("transports: {}", world.transports())?;
    outln!(
        "time: {time:.3?}, {:.2?} an iteration",
        time / iterations.max(1)
    )?;

    let expected = reference(layout.width(), iterations);
    let mut wrong = 0;
    for pe in 0..world.n_pes() {
        for (start, part) in layout.strips_of(pe) {
            let mut found = vec![0.0; part.len()];
            world.get(
                &mut found,
                cells.slice(start + iterations as usize % 2 * layout.buffer_len()..),
                pe,
            )?;
            wrong += found
                .iter()
                .zip(&expected[part])
                .filter(|(found, expected)| found != expected)
                .count();
        }
    }
    if wrong == 0 {
        outln!("check: passed, equal to the single-PE reference")?;
    } else {
        errln!("check: FAILED, {wrong} cells differ from the single-PE reference");
    }
    Ok(wrong == 0)
}

/// The boundary is x² - y², which is also the solution. The interior starts uneven everywhere, so
/// that a lost or stale halo shows in the first iteration.
fn initial(cell: usize, width: usize) -> f64 {
    let (row, column, last) = (cell / width, cell % width, width - 1);
    if row % last == 0 || column % last == 0 {
        (column as f64 / last as f64).powi(2) - (row as f64 / last as f64).powi(2)
    } else {
        ((row * 31 + column * 17) % 101) as f64 / 101.0
    }
}

/// The same iterations on one whole grid.
fn reference(width: usize, iterations: u32) -> Vec<f64> {
    let mut old: Vec<_> = (0..width * width)
        .map(|cell| initial(cell, width))
        .collect();
    let mut next = old.clone();
    for _ in 0..iterations {
        for (rows, row) in old
            .windows(3 * width)
            .step_by(width)
            .zip(next[width..].chunks_mut(width))
        {
            let (above, middle, below) =
                (&rows[..width], &rows[width..2 * width], &rows[2 * width..]);
            for column in 1..width - 1 {
                row[column] = 0.25
                    * ((above[column] + below[column]) + (middle[column - 1] + middle[column + 1]));
            }
        }
        std::mem::swap(&mut old, &mut next);
    }
    old
}
