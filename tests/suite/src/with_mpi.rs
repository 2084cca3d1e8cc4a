//! Programs that use MPI themselves.

use rocshmem::mpi::collective::SystemOperation;
use rocshmem::mpi::topology::{Color, SimpleCommunicator};
use rocshmem::mpi::traits::{Communicator, CommunicatorCollectives};
use rocshmem::{Builder, Meeting, mpi};

use crate::harness::{Checked, Job, Pe};
use crate::launches::{IMAGE, greet};

fn assert_mpi_works() {
    let (world, mut sum) = (SimpleCommunicator::world(), 0);
    world.all_reduce_into(&1, &mut sum, SystemOperation::sum());
    assert_eq!(sum, world.size());
}

fn use_both(pe: Pe, rank: usize, size: usize) -> Checked {
    assert_eq!((pe.me, pe.n), (rank, size));
    assert_mpi_works();
    greet(&pe, IMAGE)?;
    pe.finalize()?;
    assert_mpi_works();
    Ok(())
}

#[test]
fn init_starts_mpi_if_the_program_has_not() {
    Job::exactly(3).under_mpirun().run_without_init(|process| {
        let pe = Pe::new(rocshmem::init()?)?;
        assert!(pe.transports().contains("over mpi"));
        assert!(mpi::initialize().is_none(), "MPI can be started only once");
        use_both(pe, process.rank, process.size)
    });
}

#[test]
fn init_before_and_after_the_programs_own_and_on_a_part_of_it() {
    Job::exactly(4).under_mpirun().run_without_init(|process| {
        let (rank, size) = (process.rank, process.size);
        let early = Pe::new(process.side_world()?.init()?)?;
        let universe = mpi::initialize().ok_or("init by a unique id has started MPI")?;
        use_both(early, rank, size)?;
        use_both(Pe::new(rocshmem::init()?)?, rank, size)?;

        // Two jobs at once, each numbered backwards. Init keeps a copy of the communicator.
        let color = Color::with_value(rank as i32 % 2);
        let half = universe
            .world()
            .split_by_color_with_key(color, -(rank as i32));
        let meeting = Meeting::mpi(&half.ok_or("every rank has a color")?);
        let pe = Pe::new(Builder::new().meeting(meeting).init()?)?;
        use_both(pe, 1 - rank / 2, 2)
    });
}
