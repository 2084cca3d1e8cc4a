//! A PE goes in each phase of a job that has no launcher to tell the others. PE 0 runs its hub.

use std::convert::Infallible;
use std::{fs, process, thread};

use rocshmem::{Builder, Cmp, ReduceOp, Result, Sym, World};
use rstest::rstest;

use super::be_killed;
use crate::failures::{HEAD_START, Transcript, note_departure};
use crate::harness::{Checked, Job, Process, assert_refused};

pub fn unsupervised(process: &Process) -> Checked<Builder> {
    Ok(process
        .side_world()?
        .settings(|settings| settings.launcher_addr = None))
}

fn lost(pe: usize) -> String {
    format!("PE {pe} died or left the job without finalizing")
}

/// How often the bootstrap's reader has slept, which it does once for each step of init. `None`
/// until this PE has its seat: before that, nobody can know of it.
fn steps_taken() -> Option<usize> {
    let threads = fs::read_dir("/proc/self/task").ok()?.flatten();
    let threads =
        Vec::from_iter(threads.flat_map(|thread| fs::read_to_string(thread.path().join("status"))));
    let named = |name| threads.iter().find(|status| status.contains(name));
    let (_, count) = named("rocshmem-live")
        .and(named("rocshmem-data"))?
        .split_once("\nvoluntary_ctxt_switches:")?;
    count.split_whitespace().next()?.parse().ok()
}

#[rstest]
fn in_init(#[values(0, 1)] departing_pe: usize, #[values(0, 5, 9, 13, 17)] steps: usize) {
    Job::exactly(3)
        .losing(departing_pe)
        .run_without_init(|process| {
            // Both heaps and a network are then set up.
            let host = Some(format!("host {}", process.rank / 2));
            let builder =
                unsupervised(process)?.settings(|settings| settings.bootstrap_hostid = host);
            // The steps go on, in case init is quicker than the thread that counts them.
            let work = || -> Result<Infallible> {
                let world = builder.init()?;
                loop {
                    world.alloc::<u8>(1)?;
                }
            };
            let transcript = Transcript::begin(process)?;
            thread::scope(|scope| {
                if process.rank == departing_pe {
                    scope.spawn(|| {
                        while steps_taken().is_none_or(|taken| taken < steps) {
                            thread::yield_now();
                        }
                        note_departure(process);
                        be_killed(process);
                    });
                }
                assert_refused(work(), &[&lost(departing_pe)]);
            });
            transcript.assert_survived("in ", &lost(departing_pe))
        });
}

#[derive(Clone, Copy, PartialEq)]
enum Way {
    Killed,
    Panic,
    Exit,
}

type Phase = fn(World, &Sym<u64>) -> Result<()>;

#[rstest]
#[case::allocation(|world: World, _: &_| world.alloc::<u8>(5).map(drop), "in alloc(5 bytes", [Way::Killed, Way::Panic])]
#[case::split(|world: World, _: &_| world.split_2d(2).map(drop), "in split_2d(width 2) on the world", [Way::Panic, Way::Exit])]
#[case::reduction(|world: World, word: &_| world.reduce::<u64>(word, word, ReduceOp::Sum), "waiting for PE", [Way::Exit, Way::Killed])]
#[case::wait(|world: World, word: &_| world.wait_until(word, Cmp::Gt, 4_u64).map(drop), "waiting for the word at heap offset 0, which is 0, to exceed 4", [Way::Killed, Way::Exit])]
#[case::finalize(|world: World, _: &_| world.finalize(), "in finalize", [Way::Exit, Way::Killed])]
fn after_init(
    #[case] phase: Phase,
    #[case] doing: &str,
    #[case] ways: [Way; 2],
    #[values(0, 1)] departing_pe: usize,
) {
    let (job, way) = (Job::exactly(3).without_mpirun(), ways[departing_pe]);
    let job = if way == Way::Exit {
        job
    } else {
        job.losing(departing_pe)
    };
    job.run_without_init(|process| {
        let world = unsupervised(process)?.init()?;
        let word = world.alloc_zeroed(1)?;
        process.meet()?;
        if process.rank == departing_pe {
            thread::sleep(HEAD_START);
            note_departure(process);
            match way {
                Way::Killed => be_killed(process),
                Way::Panic => panic!("this PE is meant to panic"),
                Way::Exit => process::exit(0),
            }
        }
        let cause = match way {
            Way::Panic => format!("PE {departing_pe} failed the job: it panicked"),
            Way::Killed | Way::Exit => lost(departing_pe),
        };
        let transcript = Transcript::begin(process)?;
        assert_refused(phase(world, &word), &[&cause]);
        transcript.assert_survived(doing, &cause)
    });
}
