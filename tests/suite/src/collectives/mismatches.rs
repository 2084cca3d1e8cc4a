//! Members whose collectives differ.

use rocshmem::{ReduceOp, Result, Sym, World};

use crate::harness::{Job, assert_refused};

/// A call, which differs on the PE that is `odd`.
type Call = fn(&World, &Sym<u32>, bool) -> Result<()>;

const LARGE: usize = 100_000;

fn sum(world: &World, words: &Sym<u32>, count: usize) -> Result<()> {
    world.reduce(words, words.slice(..count), ReduceOp::Sum)
}

const MISMATCHES: [(Call, [&str; 2]); 7] = [
    (
        |world, words, odd| {
            let dest = words.slice(8..if odd { 10 } else { 16 });
            world.collect(dest, words.slice(..1)).map(drop)
        },
        ["room for 8 bytes", "room for 32 bytes"],
    ),
    (
        |world, words, odd| sum(world, words, 1 + usize::from(odd)),
        ["reduce(4 bytes of u32, sum)", "reduce(8 bytes"],
    ),
    (
        |world, words, odd| sum(world, words, if odd { 0 } else { 3 }),
        ["reduce(0 bytes", "reduce(12 bytes"],
    ),
    (
        |world, words, odd| sum(world, words, LARGE - usize::from(odd)),
        ["400000 bytes", "399996 bytes"],
    ),
    (
        |world, words, odd| world.broadcast(words, words.slice(..2), usize::from(odd)),
        ["broadcast(8 bytes, root 0)", "root 1"],
    ),
    (
        |world, words, odd| {
            if odd {
                world.barrier()
            } else {
                sum(world, words, LARGE)
            }
        },
        ["calls barrier", "calls reduce"],
    ),
    (
        |world, words, odd| match odd {
            true => world.reduce(words.all().cast::<f32>(), words.at(0).cast(), ReduceOp::Sum),
            false => sum(world, words, 1),
        },
        ["of f32", "of u32"],
    ),
];

#[test]
fn calls_that_differ_fail_on_every_member_and_are_both_shown() {
    Job::exactly(3).run_without_init(|process| {
        for (call, both) in MISMATCHES {
            let builder = process.side_world()?;
            let world = builder
                .settings(|settings| settings.disable_ipc = false)
                .settings(|settings| settings.bootstrap_hostid = None)
                .init()?;
            let words = world.alloc_zeroed::<u32>(LARGE)?;
            let result = call(&world, &words, world.my_pe() == 1);
            assert_refused(result, &["collectives do not match", both[0], both[1]]);
        }
        Ok(())
    });
}
