//! Safe code on another thread, or on the host, that races with a call under way.

use std::thread::{scope, sleep};
use std::time::{Duration, Instant};

use rocshmem::{Cmp, Portion};

use super::HEAD_START;
use crate::harness::{Checked, Job, OPTIONS, assert_refused};

const FINALIZED: [&str; 1] = ["has been finalized"];

/// PE 0 stays in finalize until its other thread has been refused, because PE 1 waits for that.
#[test]
fn streams_take_no_work_once_finalize_has_begun() {
    Job::exactly(2).run_without_init(|process| {
        let world = rocshmem::init()?;
        let stream = world.stream()?;
        if process.rank == 1 {
            process.meet()?;
            return Ok(world.finalize()?);
        }
        scope(|threads| -> Checked {
            let finalizer = threads.spawn(|| world.finalize());
            let (started, limit) = (Instant::now(), OPTIONS.timeout_seconds as u64 / 2);
            while stream.quiet().is_ok() && started.elapsed().as_secs() < limit {
                sleep(Duration::from_millis(1));
            }
            let last = stream.quiet();
            process.meet()?;
            finalizer.join().expect("it does not panic")?;
            assert_refused(last, &FINALIZED);
            Ok(())
        })
    });
}

#[test]
fn finalize_ends_another_threads_blocking_call() {
    Job::exactly(1).run_without_init(|_| {
        let world = rocshmem::init()?;
        // A GPU's finalize waits for the kernel behind a lock, but a wait needs none.
        let (context, word) = (world.create_context()?, world.alloc_zeroed::<u64>(1)?);
        let is_gpu = world.device().backend != rocshmem::Backend::Cpu;
        world.set_lock(&word)?;
        let started = Instant::now();
        scope(|threads| {
            threads.spawn(|| assert_refused(context.wait_until(&word, Cmp::Eq, 0), &FINALIZED));
            if !is_gpu {
                threads.spawn(|| assert_refused(context.set_lock(&word), &FINALIZED));
            }
            sleep(HEAD_START);
            world.finalize()
        })?;
        // A wait that times out gives the same error.
        assert!(started.elapsed().as_secs() < OPTIONS.timeout_seconds as u64);
        Ok(())
    });
}

/// PE 0's kernel has seen good portions, and waits for PE 1, when its host changes them.
#[test]
fn portions_that_change_under_an_alltoallv_cannot_leave_the_source() {
    Job::exactly(2).run_without_init(|process| {
        let world = process.side_world()?.init()?;
        let (source, dest) = (world.alloc_zeroed::<u64>(2)?, world.alloc::<u64>(2)?);
        let (portions, stream) = (world.alloc::<Portion>(2)?, world.stream()?);
        let portion = |pe, source_offset| Portion {
            dest_offset: pe,
            dest_count: 1,
            source_offset,
            source_count: 1,
        };
        world.write(&portions, &[portion(0, 0), portion(1, 1)])?;
        if process.rank == 0 {
            stream.alltoallv(&world, &dest, &source, &portions)?;
            sleep(HEAD_START);
            // If the kernel is slow to start, it fails the job before this call returns.
            let _ = world.write(portions.at(1), &[portion(1, 1000)]);
        }
        process.meet()?;
        let queued = match process.rank {
            1 => stream.alltoallv(&world, &dest, &source, &portions),
            _ => Ok(()),
        };
        let outcome = queued.and_then(|()| stream.synchronize());
        assert_refused(outcome, &["the portion for member 1 is outside its buffer"]);
        process.meet()
    });
}
