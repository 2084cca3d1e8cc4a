//! The building blocks.

mod arenas;
mod buffers;
mod exchanges;
mod halos;
#[cfg(feature = "opencl")]
mod opencl;
mod sequences;
mod windows;

use std::time::Duration;

use rocshmem::blocks::Arena;
use rocshmem::{Image, World};

use crate::harness::{Checked, Pe, assert_refused};

pub const IMAGE: Image = rocshmem::include_image!("blocks");
const ARENA_BYTES: usize = 8 << 20;
/// Long enough for a PE that nothing holds back to get ahead.
const PAUSE: Duration = Duration::from_millis(30);

/// The elements from one PE to another. Some edges are empty, some go one way, and some are loops.
fn uneven(from: usize, to: usize) -> usize {
    [3, 2500, 0, 1, 0, 130, 1025][(from * 3 + to) % 7]
}

/// Lets PE 0 do `misuse` in a world of its own, and checks that every PE learns the cause.
fn assert_fails_job<Objects>(
    pe: &Pe,
    cause: &str,
    prepare: impl FnOnce(&World, &Arena) -> Checked<Objects>,
    misuse: impl FnOnce(&World, Objects) -> rocshmem::Result<()>,
) -> Checked {
    let world = pe.process.side_world()?.init()?;
    let objects = prepare(&world, &Arena::new(&world, 4096)?)?;
    pe.process.meet()?;
    if pe.me == 0 {
        assert_refused(misuse(&world, objects), &[cause]);
    } else {
        assert_refused(world.barrier_all(), &[cause]);
    }
    pe.process.meet()?;
    Ok(())
}
