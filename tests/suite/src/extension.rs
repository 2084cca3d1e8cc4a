//! The parts of the extension API that neither the building blocks nor the C interface use.

use std::cell::Cell;
use std::thread;
use std::time::Duration;

use rocshmem::ext::{CollectiveLaunch, Event};
use rocshmem::{Cmp, Image, Result, Shape, Sym, World};

use crate::harness::{Job, assert_refused, kernels_overlap};

const IMAGE: Image = rocshmem::include_image!("small");

#[test]
fn an_event_orders_two_streams() {
    Job::exactly(1).run(|pe| {
        if !kernels_overlap() {
            return Ok(());
        }
        let (words, other) = (pe.alloc_zeroed::<u64>(3)?, pe.stream()?);
        let [gate, first, second] = [0, 1, 2].map(|index| words.at(index));
        pe.stream.wait_until(gate, Cmp::Eq, 1)?;
        pe.stream.p(first, 7, 0)?;
        let event = Event::new(&pe.stream)?;
        event.hold(&other)?;
        other.put(second, first, 0)?;
        thread::sleep(Duration::from_millis(50));
        assert!(!event.has_happened()?);
        pe.p(gate, 1, 0)?;
        pe.quiet()?;
        other.synchronize()?;
        assert!(event.has_happened()?);
        assert_eq!(pe.read(second)?, [7]);
        Ok(())
    });
}

#[test]
fn a_prepared_launch_is_checked_once_and_then_waits_for_no_pe() {
    Job::exactly(2).run(|pe| {
        let (kernel, gate) = (
            pe.kernel(IMAGE, "gather_at_gate")?,
            pe.alloc_zeroed::<u64>(1)?,
        );
        let too_many = Shape::new(if pe.me == 1 { 1 << 20 } else { 1 }, 1);
        assert_refused(
            CollectiveLaunch::new(&kernel, too_many),
            &["on PE 1", "not co-resident"],
        );
        let (launch, verdict) = (
            CollectiveLaunch::new(&kernel, Shape::new(2, 1))?,
            pe.alloc_zeroed::<u64>(3)?,
        );
        for turn in 0..pe.n {
            for blocks in [2_u64, 4, 6].into_iter().filter(|_| turn == pe.me) {
                // SAFETY: these are the kernel's parameters.
                unsafe { launch.launch(&pe.stream, &[&**pe, &verdict, &gate, &blocks]) }?;
            }
            pe.stream.synchronize()?;
            pe.process.meet()?;
        }
        assert_eq!((pe.read(&gate)?, pe.read(&verdict)?), (vec![6], vec![0; 3]));
        Ok(())
    });
}

/// PE 0 waits for PE 1, which never answers. Each wait has a world of its own.
#[test]
fn an_interrupt_ends_every_kind_of_wait() {
    type Wait = fn(&World, &Sym<u64>) -> Result<()>;
    let waits: [Wait; 6] = [
        |world, word| world.wait_until(word, Cmp::Eq, 1).map(drop),
        |world, word| {
            world
                .wait_until_for(word, Cmp::Eq, 1, Duration::from_secs(600))
                .map(drop)
        },
        |world, _| world.barrier_all(),
        |world, _| world.alloc::<u8>(1).map(drop),
        |world, word| world.set_lock(word).and_then(|()| world.set_lock(word)),
        |world, word| {
            let stream = world.stream()?;
            stream.wait_until(word, Cmp::Eq, 1)?;
            stream.synchronize()
        },
    ];
    Job::exactly(2).run(|pe| {
        for wait in waits {
            let world = pe.process.side_world()?.init()?;
            let (word, asked) = (world.alloc_zeroed::<u64>(1)?, Cell::new(0));
            if pe.me == 0 {
                // The first two answers let it go on.
                let is_interrupted = || asked.replace(asked.get() + 1) >= 2;
                let outcome = world
                    .extension()
                    .interruptible(is_interrupted, || wait(&world, &word));
                assert_refused(outcome, &["PE 0 failed the job", "it was interrupted"]);
                assert!(asked.get() >= 3);
            }
            pe.process.meet()?;
        }
        Ok(())
    });
}
