//! Global exit, while the other PEs do anything but expect it.

use std::{hint, thread};

use rocshmem::{Shape, World};
use rstest::rstest;

use crate::failures::{DEPARTING_PE, Fixture};
use crate::harness::{Caller, Job, Scope};
use crate::teams::IMAGE;

const BYSTANDER: usize = 2;
const UNFLUSHED: [&str; 6] = [
    "<Rust on PE 0>",
    "<Rust on PE 1>",
    "<Rust on PE 2>",
    "<C on PE 0>",
    "<C on PE 1>",
    "<C on PE 2>",
];

/// Neither ends a line, so both stay in their buffers until something flushes them.
fn print_without_flushing(pe: usize) {
    print!("<Rust on PE {pe}>");
    // SAFETY: the format takes one int.
    unsafe { libc::printf(c"<C on PE %d>".as_ptr(), pe as libc::c_int) };
}

fn sleep(_world: World) {
    loop {
        thread::park();
    }
}

fn compute(_world: World) {
    loop {
        hint::spin_loop();
    }
}

fn split(world: World) {
    drop(world.split_2d(1));
}

fn finalize(world: World) {
    drop(world.finalize());
}

/// PE 0 waits in every way at once. No PE may get past what it is doing.
#[rstest]
#[case::from_the_host(Caller::Host, 7, sleep)]
#[case::from_the_host_with_success(Caller::Host, 0, finalize)]
#[case::from_a_kernel(Caller::Kernel(Scope::Thread), 42, split)]
#[case::from_a_kernel_with_success(Caller::Kernel(Scope::Thread), 0, compute)]
fn every_pe_ends(#[case] caller: Caller, #[case] status: i32, #[case] pastime: fn(World)) {
    let job = Job::exactly(3).exiting(DEPARTING_PE, status, &UNFLUSHED);
    job.run_without_init(|process| {
        let fixture = Fixture::new(rocshmem::init()?)?;
        // SAFETY: the image comes from the build script.
        let kernel = unsafe { fixture.world.load(IMAGE) }?.kernel("end_the_job")?;
        let (stream, zero) = (
            fixture.world.stream()?,
            fixture.world.alloc_zeroed::<u64>(1)?,
        );
        print_without_flushing(process.rank);
        process.mark_finished();
        if process.rank == BYSTANDER {
            process.meet()?;
            pastime(fixture.world);
        } else {
            fixture.play(
                process,
                0,
                "no wait returns",
                |Fixture { world, .. }| {
                    if caller == Caller::Host {
                        world.global_exit(status);
                    }
                    // SAFETY: these are the kernel's parameters.
                    unsafe { stream.launch(&kernel, Shape::new(2, 3), &[&world, &zero, &status]) }
                        .expect("the job is still sound");
                    sleep(world);
                },
            )?;
        }
        panic!("the PE went on after a global exit");
    });
}

#[test]
fn an_exit_as_a_value_ends_nothing() {
    Job::exactly(1).run_without_init(|_| {
        let error = rocshmem::Error::from(rocshmem::Failure::Exit { pe: 0, status: 3 });
        assert!(error.to_string().contains("with status 3"));
        Ok(())
    });
}
