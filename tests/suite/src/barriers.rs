//! Barriers and syncs, back to back.

use rocshmem::{Shape, Stream, Sym};

use crate::harness::{Checked, Job, Pe, Scope, assert_same, stamp};
use crate::locks::IMAGE;

fn expected(pe: &Pe, round: usize) -> Vec<u64> {
    Vec::from_iter((0..pe.n).map(|source| stamp(source, pe.me, round, 0)))
}

/// `slots` has two halves, which the rounds use in turn, with a word for each PE.
fn meet_on_host(pe: &Pe, slots: &Sym<u64>, staged: &Sym<u64>, round: usize) -> Checked {
    let half = slots.slice(round % 2 * pe.n..).slice(..pe.n);
    for target in 0..pe.n {
        pe.put_nbi(half.at(pe.me), staged.at(round * pe.n + target), target)?;
    }
    match round % 3 {
        0 => pe.quiet().and(pe.sync_all())?,
        _ => pe.barrier_all()?,
    }
    assert_same(
        &pe.read(half)?,
        &expected(pe, round),
        "after a host barrier",
    );
    Ok(())
}

/// Copies what it finds after the barrier to the round's part of `log`.
fn meet_on_stream(
    pe: &Pe,
    stream: &Stream,
    slots: &Sym<u64>,
    log: &Sym<u64>,
    round: usize,
) -> Checked {
    let half = slots.slice(round % 2 * pe.n..).slice(..pe.n);
    for target in 0..pe.n {
        stream.p(half.at(pe.me), stamp(pe.me, target, round, 0), target)?;
    }
    match round % 3 {
        0 => stream.quiet().and(stream.sync_all())?,
        _ => stream.barrier_all()?,
    }
    Ok(stream.get(log.slice(round * pe.n..), half, pe.me)?)
}

/// All three kinds run at once, so that they would disturb each other if they shared a word.
pub fn nobody_leaves_before_all_have_entered(pe: &Pe, kernel_rounds: usize) -> Checked {
    let (kernel, stream) = (pe.kernel(IMAGE, "barriers")?, pe.stream()?);
    let rounds = pe.rounds(12, 24);
    let staged = (0..rounds * pe.n).map(|at| stamp(pe.me, at % pe.n, at / pe.n, 0));
    let staged = pe.alloc_from(&Vec::from_iter(staged))?;
    let groups = Scope::ALL.map(|scope| (scope, pe.group_size(scope)));
    // A block of three has fewer threads than some jobs have PEs.
    for (scope, threads) in groups.into_iter().chain([(Scope::Block, 3)]) {
        for only_sync in [0_u32, 1] {
            let for_kernel = pe.alloc_zeroed::<u64>(2 * pe.n * threads as usize)?;
            let (for_host, for_stream) = (pe.alloc_zeroed(2 * pe.n)?, pe.alloc_zeroed(2 * pe.n)?);
            let log = pe.alloc_zeroed(rounds * pe.n)?;
            pe.start(
                &pe.stream,
                &kernel,
                Shape::new(1, threads),
                &[
                    &(scope as u32),
                    &only_sync,
                    &for_kernel,
                    &(kernel_rounds as u32),
                ],
            )?;
            for round in 0..rounds {
                meet_on_stream(pe, &stream, &for_stream, &log, round)?;
                meet_on_host(pe, &for_host, &staged, round)?;
            }
            stream.synchronize()?;
            let logged = Vec::from_iter((0..rounds).flat_map(|round| expected(pe, round)));
            assert_same(&pe.read(&log)?, &logged, "after stream barriers");
            pe.finish(
                &pe.stream,
                format!("a {scope:?} of {threads}, only sync: {only_sync}"),
            )?;
        }
    }
    Ok(())
}

#[test]
fn in_kernels_on_streams_and_on_hosts() {
    Job::on([1, 2, 3, 4, 7])
        .run(|pe| nobody_leaves_before_all_have_entered(pe, pe.rounds(60, 3000)));
}
