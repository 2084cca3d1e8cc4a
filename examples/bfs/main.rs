//! Breadth-first search on a graph whose vertices are dealt out to the PEs. The kernel uses shared
//! memory, shuffles, and local and remote atomics. Every distance must equal one processor's.

#[macro_use]
#[path = "../output.rs"]
mod output;

mod graph;

use std::process::ExitCode;
use std::time::Instant;

use anyhow::{Result, ensure};
use clap::{Parser, value_parser};
use rocshmem::{Backend, Pod, Shape, Sym, World, Zeroable};

use crate::graph::{Graph, UNREACHED};

/// The launch bound of `expand`.
const MOST_THREADS: u32 = 256;

/// Searches a random graph breadth first, with the frontier built by remote atomics.
#[derive(Parser)]
struct Options {
    /// PEs to start, unless a launcher has started them
    #[arg(long, default_value_t = 4, value_parser = value_parser!(u16).range(1..))]
    pes: u16,
    /// Vertices in the graph
    #[arg(long, default_value_t = 20000, value_parser = value_parser!(u32).range(1..=1 << 24))]
    vertices: u32,
    /// The average number of edges at a vertex
    #[arg(long, default_value_t = 16, value_parser = value_parser!(u32).range(..=128))]
    degree: u32,
    /// The vertex to start from
    #[arg(long, default_value_t = 0)]
    root: u32,
    /// Decides the graph
    #[arg(long, default_value_t = 1)]
    seed: u64,
}

/// As in `bfs.hip`.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Counters {
    lengths: [u32; 2],
    taken: u32,
    remaining: u32,
    edges: u64,
}

fn main() -> ExitCode {
    run(&Options::parse()).unwrap_or_else(|error| {
        errln!("bfs: {error:#}");
        ExitCode::FAILURE
    })
}

fn run(options: &Options) -> Result<ExitCode> {
    let (root, vertices) = (options.root, options.vertices);
    ensure!(
        root < vertices,
        "--root {root} is not among the {vertices} vertices"
    );
    if let Some(status) = rocshmem::launch::start_pes(options.pes.into())? {
        return Ok(status);
    }
    let world = rocshmem::init()?;
    let graph = Graph::random(vertices, options.degree, options.seed);
    let found = search(&world, &graph, options)?;
    let is_right = world.my_pe() != 0 || check(&world, &graph, options, &found)?;
    world.finalize()?;
    Ok(if is_right {
        ExitCode::SUCCESS
    } else {
        ExitCode::FAILURE
    })
}

struct Found {
    distances: Sym<u32>,
    counters: Sym<Counters>,
}

fn search(world: &World, graph: &Graph, options: &Options) -> Result<Found> {
    // SAFETY: the image is our build script's output.
    let module = unsafe { world.load(rocshmem::include_image!("bfs")) }?;
    let (expand, end_level) = (module.kernel("expand")?, module.kernel("end_level")?);
    let shape = match world.device().backend {
        Backend::Cpu => Shape::new(2, 128),
        _ => Shape::new(
            expand.resident_blocks(Shape::new(1, MOST_THREADS))?,
            MOST_THREADS,
        ),
    };

    // An allocation has the same size on every PE.
    let (me, n_pes, root) = (world.my_pe(), world.n_pes(), options.root as usize);
    let rows = (options.vertices as usize).div_ceil(n_pes);
    let most_edges = (0..n_pes).map(|pe| graph.part(pe, n_pes).targets.len());
    let starts = world.alloc::<u32>(rows + 1)?;
    let targets = world.alloc::<u32>(most_edges.fold(1, usize::max))?;
    let frontiers = [world.alloc::<u32>(rows)?, world.alloc::<u32>(rows)?];
    let (distances, counters) = (world.alloc(rows)?, world.alloc_zeroed::<Counters>(1)?);
    let part = graph.part(me, n_pes);
    world.write(&starts, &part.starts)?;
    world.write(&targets, &part.targets)?;
    world.write(&distances, &vec![UNREACHED; rows])?;
    if root % n_pes == me {
        world.write(distances.at(root / n_pes), &[0])?;
        world.write(&frontiers[0], &[(root / n_pes) as u32])?;
        let lengths = [1, 0];
        world.write(
            &counters,
            &[Counters {
                lengths,
                ..Counters::zeroed()
            }],
        )?;
    }
    let stream = world.stream()?;
    world.barrier_all()?;

    let started = Instant::now();
    for level in 0_u32.. {
        let [frontier, next] = [level, level + 1].map(|turn| &frontiers[turn as usize % 2]);
        // SAFETY: these are the kernels' parameters. A vertex enters a frontier once, so each has room.
        unsafe {
            stream.launch(
                &expand,
                shape,
                &[
                    world, &starts, &targets, &distances, frontier, next, &counters, &level,
                ],
            )?;
            stream.launch(&end_level, Shape::new(1, 1), &[world, &counters, &level])?;
        }
        stream.synchronize()?;
        if world.read(&counters)?[0].remaining == 0 {
            break;
        }
    }
    if me == 0 {
        let (time, device) = (started.elapsed(), world.device());
        outln!("bfs: {} vertices, {n_pes} PEs", options.vertices)?;
        outln!("device: {} ({} back end)", device.name, device.backend)?;
        outln!("transports: {}", world.transports())?;
        outln!("time: {time:.3?}")?;
    }
    Ok(Found {
        distances,
        counters,
    })
}

fn check(world: &World, graph: &Graph, options: &Options, found: &Found) -> Result<bool> {
    let (expected, expected_edges) = graph.search(options.root);
    let (mut wrong, mut edges) = (0, 0);
    let (mut distances, mut counters) = (vec![0; found.distances.len()], vec![Counters::zeroed()]);
    for pe in 0..world.n_pes() {
        world.get(&mut distances, &found.distances, pe)?;
        world.get(&mut counters, &found.counters, pe)?;
        let own = expected.iter().skip(pe).step_by(world.n_pes());
        wrong += own
            .zip(&distances)
            .filter(|(expected, found)| expected != found)
            .count();
        edges += counters[0].edges;
    }
    if wrong > 0 || edges != expected_edges {
        errln!("check: FAILED, {wrong} distances differ, after {edges} of {expected_edges} edges");
        return Ok(false);
    }
    let reached = expected.iter().filter(|&&distance| distance != UNREACHED);
    let (count, depth) = (reached.clone().count(), reached.max().unwrap_or(&0));
    outln!(
        "check: passed, {count} vertices reached over {edges} edges, at most {depth} from the root"
    )?;
    Ok(true)
}
