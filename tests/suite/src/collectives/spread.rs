//! Collectives on a stream that are one kernel of many blocks.

use std::thread::sleep;
use std::time::Duration;

use rocshmem::ReduceOp::Sum;
use rocshmem::{Context, bf16, f16};

use super::STAGE_BYTES;
use super::cases::{Kind, cases as cases_of, vary};
use super::numbers::Number;
use super::stage::Stage;
use crate::harness::{Caller, Checked, Job, Pe, assert_same, sampled};

/// Far longer than a block watches for a late member.
const LATE: Duration = Duration::from_millis(60);

const CHUNK: usize = 16;
/// The longest sum that the world makes in wide rounds.
const INBOX: usize = 1 << 20;

fn float_sums<T: Number>(stage: &Stage, team: &Context) -> Checked {
    let n = team.n_pes();
    let one_round = ((384 << 10) / (n - 1).max(1)).min(INBOX / n);
    let edges = [CHUNK, 256 * CHUNK, one_round, 300_000, INBOX];
    let counts = edges.map(|bytes| bytes / size_of::<T>());
    let counts = Vec::from_iter(
        counts
            .into_iter()
            .flat_map(|count| [count - 1, count, count + 1]),
    );
    let mut cases = cases_of([Kind::Reduce], &counts, n);
    let longest = INBOX / n / CHUNK * CHUNK;
    let portions =
        [CHUNK, 8192, 8200, longest, longest + CHUNK].map(|bytes| bytes / size_of::<T>());
    cases.extend(cases_of([Kind::ReduceScatter], &portions, n));
    let turn = T::TYPE as usize;
    vary(&mut cases, n, turn);
    stage.check::<T>(team, Caller::Stream, turn, &sampled(cases, turn))
}

/// Sums `len` elements in place, `calls` times over, after `before`.
fn repeated_sum(pe: &Pe, len: usize, calls: u32, before: impl Fn()) -> Checked {
    let value = |index: usize, member: usize| (index % 7 + member) as f32;
    let sums = pe.alloc_from(&Vec::from_iter((0..len).map(|index| value(index, pe.me))))?;
    pe.barrier_all()?;
    before();
    for _ in 0..calls {
        pe.stream.reduce(pe, &sums, &sums, Sum)?;
    }
    pe.stream.synchronize()?;
    let once = |index| (0..pe.n).map(|member| value(index, member)).sum::<f32>();
    let expected = (0..len).map(|index| once(index) * pe.n.pow(calls - 1) as f32);
    assert_same(&pe.read(&sums)?, &Vec::from_iter(expected), "repeated sums");
    Ok(())
}

/// An inbox has no form for such a word.
fn words_of_all_ones_are_nans(pe: &Pe) -> Checked {
    for len in [64, 200_000] {
        let value = |index: usize| match index / 2 % (pe.n + 1) == pe.me {
            true => f32::from_bits(u32::MAX),
            false => 1.0,
        };
        let sums = pe.alloc_from(&Vec::from_iter((0..len).map(value)))?;
        pe.stream.reduce(pe, &sums, &sums, Sum)?;
        pe.stream.synchronize()?;
        pe.barrier_all()?;
        let (own, mut first) = (pe.read(&sums)?, vec![0.0; len]);
        pe.get(&mut first, &sums, 0)?;
        for (index, (own, first)) in own.into_iter().zip(first).enumerate() {
            assert_eq!(own.to_bits(), first.to_bits());
            assert!(own.is_nan() != (index / 2 % (pe.n + 1) == pe.n && own == pe.n as f32));
        }
    }
    Ok(())
}

/// The shorter sum is a wide round, whose blocks only wait.
pub fn parts_that_blocks_abandon_are_moved(pe: &Pe) -> Checked {
    for (late, len) in [0, pe.n - 1]
        .into_iter()
        .flat_map(|late| [(late, INBOX / 5), (late, INBOX / 3)])
    {
        repeated_sum(pe, len, 2, || {
            if pe.me == late {
                sleep(LATE);
            }
        })?;
    }
    Ok(())
}

/// In place, so the result overwrites a portion that the late member has yet to sum.
fn a_scatter_outlasts_a_late_member(pe: &Pe) -> Checked {
    let portion = INBOX / pe.n / CHUNK * CHUNK / size_of::<f32>();
    let value = |index: usize, member: usize| (index % 11 + member) as f32;
    let own = (0..portion * pe.n).map(|index| value(index, pe.me));
    let sums = pe.alloc_from(&Vec::from_iter(own))?;
    if pe.me == pe.n - 1 {
        sleep(LATE);
    }
    pe.stream.reduce_scatter(pe, &sums, &sums, Sum)?;
    pe.stream.synchronize()?;
    let sum = |index| (0..pe.n).map(|member| value(index, member)).sum::<f32>();
    let expected = Vec::from_iter((pe.me * portion..).take(portion).map(sum));
    assert_same(
        &pe.read(sums.slice(..portion))?,
        &expected,
        "a late scatter",
    );
    Ok(())
}

#[test]
fn sums_of_floats_at_every_size_and_with_late_members() {
    Job::on([1, 2, 3, 8]).run(|pe| {
        let stage = Stage::new(pe, STAGE_BYTES)?;
        float_sums::<f16>(&stage, pe)?;
        float_sums::<bf16>(&stage, pe)?;
        float_sums::<f32>(&stage, pe)?;
        // Calls of one round and of two come back to each inbox.
        for len in [1000, 200_000, 1000, 200_000] {
            repeated_sum(pe, len, 4, || ())?;
        }
        words_of_all_ones_are_nans(pe)?;
        a_scatter_outlasts_a_late_member(pe)?;
        parts_that_blocks_abandon_are_moved(pe)
    });
}
