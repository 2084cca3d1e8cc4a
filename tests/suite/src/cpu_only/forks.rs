//! Children that PEs fork. A GPU's driver does not survive in one.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::time::Duration;
use std::{fs, process, thread};

use rocshmem::Cmp;
use rocshmem::blocks::{Arena, Buffer, Sequence, Space, Window};
use rocshmem::settings::names;
use rstest::rstest;
use rustix::process::{Pid, WaitOptions, waitpid};

use crate::failures::{DEPARTING_PE, LOST};
use crate::harness::{Checked, Job, OPTIONS, assert_refused};

const FORKED: [&str; 1] = ["forked child"];

/// Gives the child's `body` its copy of `inherited`, and the parent its own back. A child that
/// hangs is ended by a signal.
fn fork<T>(inherited: T, body: impl FnOnce(T)) -> (Pid, T) {
    // SAFETY: the child runs only `body`, and the C library's allocator works after a fork.
    let child = unsafe { libc::fork() };
    if let Some(child) = Pid::from_raw(child) {
        return (child, inherited);
    }
    // SAFETY: these calls take any number.
    unsafe {
        libc::alarm(2 * OPTIONS.timeout_seconds as u32);
        let outcome = catch_unwind(AssertUnwindSafe(|| body(inherited)));
        libc::_exit(outcome.is_err().into())
    }
}

fn assert_succeeds(child: Pid) -> Checked {
    let (_, status) = waitpid(Some(child), WaitOptions::empty())?.expect("it has ended");
    assert_eq!(status.exit_status(), Some(0), "{status:?}");
    Ok(())
}

#[rstest]
#[case::mapped(names::DISABLE_IPC, "0")]
#[case::over_tcp(names::DISABLE_IPC, "1")]
#[case::in_strict_mode(names::CHECK, "1")]
fn a_child_that_drops_everything_leaves_the_job_alone(
    #[case] setting: &'static str,
    #[case] value: &str,
) {
    Job::exactly(2).env(setting, value).run_without_init(|_| {
        let world = rocshmem::init()?;
        let (stream, gate) = (Arc::new(world.stream()?), world.alloc_zeroed::<u64>(1)?);
        let (team, arena) = (world.split_strided(0, 1, 2)?, Arena::new(&world, 4096)?);
        let window = Window::publish(&arena, 0, &[])?;
        let buffer = Buffer::<u8>::new(&world, Space::Pinned, 2)?;
        stream.wait_until(&gate, Cmp::Eq, 1)?;
        buffer.copy_from_on(&stream, 0, &buffer, 1..2)?;
        let run = Sequence::new().then(|_| Ok(())).start(&stream)?;

        let handles = (world, gate, (stream, team, window, arena, buffer, run));
        let (child, (world, gate, _others)) = fork(handles, drop);
        assert_succeeds(child)?;
        world.p(&gate, 1, 1 - world.my_pe())?;
        world.barrier_all()?;
        Ok(world.finalize()?)
    });
}

#[test]
fn a_childs_calls_are_refused() {
    Job::exactly(2).run_without_init(|_| {
        let world = rocshmem::init()?;
        let (stream, word) = (world.stream()?, world.alloc_zeroed::<u64>(1)?);
        let (child, world) = fork(world, |world| {
            assert_refused(world.p(&word, 1, 0), &FORKED);
            assert_refused(world.barrier_all(), &FORKED);
            assert_refused(world.alloc::<u8>(1), &FORKED);
            assert_refused(world.stream(), &FORKED);
            assert_refused(stream.quiet(), &FORKED);
            assert_refused(stream.synchronize(), &FORKED);
            assert_refused::<()>(
                Err(world.extension().fail("the child's own trouble")),
                &FORKED,
            );
            assert_refused(world.finalize(), &FORKED);
        });
        assert_succeeds(child)?;
        world.barrier_all()?;
        assert_eq!(world.read(&word)?, [0]);
        Ok(world.finalize()?)
    });
}

#[test]
fn a_child_cannot_wait_for_its_parents_threads() {
    Job::exactly(1).run_without_init(|_| {
        let pending = rocshmem::Builder::new().init_in_background()?;
        while !pending.is_ready() {
            thread::yield_now();
        }
        let (child, pending) = fork(pending, |pending| assert_refused(pending.wait(), &FORKED));
        assert_succeeds(child)?;

        let world = pending.wait()?;
        let (stream, gate) = (Arc::new(world.stream()?), world.alloc_zeroed::<u64>(1)?);
        stream.wait_until(&gate, Cmp::Eq, 1)?;
        let run = Sequence::new().then(|_| Ok(())).start(&stream)?;
        let (child, mut run) = fork(run, |mut run| assert_refused(run.wait(), &FORKED));
        assert_succeeds(child)?;
        world.write(&gate, &[1])?;
        run.wait()?;
        Ok(world.finalize()?)
    });
}

/// The TCP sockets among this process's first descriptors.
fn tcp_sockets() -> usize {
    let is_tcp = |&descriptor: &i32| {
        let (mut protocol, mut size) = (0, size_of::<libc::c_int>() as libc::socklen_t);
        let (level, option) = (libc::SOL_SOCKET, libc::SO_PROTOCOL);
        // SAFETY: it takes any number, and writes at most `size` bytes.
        unsafe {
            libc::getsockopt(
                descriptor,
                level,
                option,
                (&raw mut protocol).cast(),
                &mut size,
            )
        };
        protocol == libc::IPPROTO_TCP
    };
    (0..1024).filter(is_tcp).count()
}

/// PE 0 runs the hub of a side world, so there is every kind of socket.
#[test]
fn a_child_holds_no_socket_of_the_job() {
    let job = Job::exactly(2).env(names::DISABLE_IPC, "1");
    let job = job.env(names::NET, "tcp").without_mpirun();
    job.run_without_init(|process| {
        let world = process.side_world()?.init()?;
        world.barrier_all()?;
        assert!(tcp_sockets() >= 4);
        assert_succeeds(fork((), |()| assert_eq!(tcp_sockets(), 0)).0)?;
        world.barrier_all()?;
        Ok(world.finalize()?)
    });
}

/// No launcher watches a side world, so only the sockets can tell.
#[test]
fn peers_learn_of_an_exit_although_a_child_lives_on() {
    Job::exactly(2)
        .without_mpirun()
        .run_without_init(|process| {
            let world = process.side_world()?.init()?;
            let (word, done) = (world.alloc_zeroed::<u64>(1)?, process.folder.join("done"));
            process.meet()?;
            if process.rank == DEPARTING_PE {
                fork((), |()| {
                    while process.folder.exists() && !done.exists() {
                        thread::sleep(Duration::from_millis(10));
                    }
                });
                process.mark_finished();
                process::exit(0);
            }
            assert_refused(world.wait_until(&word, Cmp::Eq, 1), &[LOST]);
            Ok(fs::write(done, "")?)
        });
}
