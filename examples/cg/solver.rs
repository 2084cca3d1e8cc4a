//! The iterations. All numbers stay on the device; the host only looks at the status now and then.

use anyhow::Result;
use rocshmem::blocks::{Arena, Buffer, Halo, Space};
use rocshmem::{Argument, Backend, Pod, ReduceOp, Shape, World, Zeroable};
use sprs::CsMat;

use crate::matrix;
use crate::partition::{Part, SEGMENTS};

const ITERATIONS_PER_LOOK: u64 = 16;

#[derive(Clone, Copy, PartialEq)]
pub enum Verdict {
    Open,
    Converged,
    NotPositiveDefinite,
}

/// `SolveStatus` in cg.hip.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Status {
    verdict: u64,
    pub iterations: u64,
    pub squared_residual: f64,
}

impl Status {
    pub fn is(&self, verdict: Verdict) -> bool {
        self.verdict == verdict as u64
    }
}

/// `System` in cg.hip.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct System {
    indices: [u64; 3],
    numbers: [u64; 6],
    partial: u64,
    status: u64,
    first_segment: u32,
    segments: u32,
}

pub struct Goal {
    pub squared_residual: f64,
    pub most_iterations: u64,
}

fn upload<T: Pod>(world: &World, values: &[T]) -> rocshmem::Result<Buffer<T>> {
    let buffer = Buffer::new(world, Space::Device, values.len())?;
    buffer.write(0, values).map(|()| buffer)
}

/// Iterates from zero, and gives the last status and the whole solution.
pub fn solve(
    world: &World,
    matrix: &CsMat<f64>,
    right_side: &[f64],
    goal: &Goal,
    mut watch: impl FnMut(&Status),
) -> Result<(Status, Vec<f64>)> {
    // SAFETY: the image is our build script's output.
    let module = unsafe { world.load(rocshmem::include_image!("cg")) }?;
    let [multiply, advance, turn] = ["multiply", "advance", "turn"].map(|name| module.kernel(name));
    let (multiply, advance, turn) = (multiply?, advance?, turn?);
    let part = Part::new(matrix, world.my_pe(), world.n_pes());
    let rows = part.rows.clone();

    let diagonal = matrix::diagonal(matrix);
    let first_direction = Vec::from_iter(right_side.iter().zip(&diagonal).map(|(b, d)| b / d));
    let zeros = vec![0.0; rows.len()];
    let with_ghosts = [&first_direction[rows.clone()], &vec![0.0; part.ghosts]].concat();
    let indices = [
        upload(world, &part.segment_starts)?,
        upload(world, &part.row_starts)?,
        upload(world, &part.columns)?,
    ];
    let numbers = [
        upload(world, &part.values)?,
        upload(world, &diagonal[rows.clone()])?,
        upload(world, &zeros)?,
        upload(world, &right_side[rows.clone()])?,
        upload(world, &with_ghosts)?,
        upload(world, &zeros)?,
    ];
    let [_, _, solution, _, direction, _] = &numbers;
    let status = upload(world, &[Status::zeroed()])?;
    let partial = world.alloc_zeroed::<f64>(2 * SEGMENTS)?;
    let curvatures = world.alloc::<f64>(SEGMENTS)?;
    let norms = [
        world.alloc_zeroed::<f64>(2 * SEGMENTS)?,
        world.alloc(2 * SEGMENTS)?,
    ];
    let products = right_side.iter().zip(&first_direction).map(|(b, z)| b * z);
    world.write(&norms[0], &[products.sum()])?;
    let system = System {
        indices: indices.each_ref().map(|buffer| buffer.as_ptr() as u64),
        numbers: numbers.each_ref().map(|buffer| buffer.as_ptr() as u64),
        partial: partial.as_ptr() as u64,
        status: status.as_ptr() as u64,
        first_segment: part.segments.start as u32,
        segments: part.segments.len() as u32,
    };

    let arena = Arena::new(world, arena_bytes(world, &part)?)?;
    let mut halo = Halo::<f64>::new(&arena, with_ghosts.len(), &part.neighbours)?;
    let stream = world.stream()?;
    let shape = match world.device().backend {
        Backend::Cpu => Shape::new(1, 1),
        _ => Shape::new(system.segments.max(1), 256),
    };
    let launch = |kernel, arguments: &[&dyn Argument]| {
        // SAFETY: these are the kernels' parameters, and the loop below waits for them on every
        // path, so the memory that `system` names outlives them.
        unsafe { stream.launch(kernel, shape, arguments) }
    };

    let mut seen = Status::zeroed();
    while seen.is(Verdict::Open) && seen.iterations < goal.most_iterations {
        let until = (seen.iterations + ITERATIONS_PER_LOOK).min(goal.most_iterations);
        let queued = (seen.iterations as usize..until as usize).try_for_each(|iteration| {
            let (old, new) = (&norms[iteration % 2], &norms[1 - iteration % 2]);
            halo.exchange(&stream, direction)?;
            launch(&multiply, &[&system])?;
            stream.reduce(world, &curvatures, partial.slice(..SEGMENTS), ReduceOp::Sum)?;
            launch(&advance, &[&system, &curvatures, old])?;
            stream.reduce(world, new, &partial, ReduceOp::Sum)?;
            launch(&turn, &[&system, old, new, &goal.squared_residual])
        });
        queued.and(stream.synchronize())?;
        seen = status.read(0..1)?[0];
        watch(&seen);
    }

    let [own, whole] = [world.alloc(matrix.rows())?, world.alloc(matrix.rows())?];
    world.write(&own, &solution.read(0..rows.len())?)?;
    world.collect(&whole, own.slice(..rows.len()))?;
    Ok((seen, world.read(&whole)?))
}

/// Room for the halo of the PE that needs most.
fn arena_bytes(world: &World, part: &Part) -> Result<usize> {
    const PER_ELEMENT: usize = 24;
    const PER_NEIGHBOUR: usize = 2048;
    let lists = part.neighbours.iter();
    let elements: usize = lists
        .map(|lists| lists.send.len() + lists.receive.len())
        .sum();
    let bytes = world.alloc::<u64>(1)?;
    let own = elements * PER_ELEMENT + world.n_pes() * PER_NEIGHBOUR;
    world.write(&bytes, &[own as u64])?;
    world.reduce(&bytes, &bytes, ReduceOp::Max)?;
    Ok(world.read(&bytes)?[0] as usize)
}
