//! A buffer whose streams cannot all be awaited.

use std::thread::{scope, sleep};

use rocshmem::blocks::{Buffer, Space};
use rocshmem::{Cmp, Shape};

use crate::blocks::IMAGE;
use crate::failures::HEAD_START;
use crate::harness::{Job, assert_refused};

#[test]
fn a_dropped_buffer_outlives_one_stream_when_another_fails() {
    const BYTES: usize = 1 << 20;
    Job::exactly(1).run_without_init(|process| {
        let world = process.side_world()?.init()?;
        // SAFETY: the image comes from the build script.
        let deadlock = unsafe { world.load(IMAGE) }?.kernel("deadlock")?;
        let (failing, busy) = (world.stream()?, world.stream()?);
        let [source, dest] = [(); 2].map(|()| Buffer::<u8>::new(&world, Space::Device, BYTES));
        let (source, dest, gates) = (source?, dest?, world.alloc_zeroed::<u64>(2)?);

        failing.wait_until(gates.at(0), Cmp::Eq, 1)?;
        // SAFETY: it has no parameters, and touches no memory.
        unsafe { failing.launch(&deadlock, Shape::new(1, 2), &[]) }?;
        dest.copy_from_on(&failing, 0, &source, 0..1)?;
        // The job's failure ends this wait.
        busy.wait_until(gates.at(1), Cmp::Eq, 1)?;
        for _ in 0..1000 {
            dest.copy_from_on(&busy, 0, &source, 0..BYTES)?;
        }
        scope(|threads| {
            threads.spawn(|| drop(source));
            sleep(HEAD_START);
            // The failure may already show in this call.
            let _ = world.write(&gates, &[1]);
        });
        assert_refused(busy.synchronize(), &["deadlocked"]);
        Ok(())
    });
}
