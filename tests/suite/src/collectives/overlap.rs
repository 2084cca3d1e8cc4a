//! Collectives of one team that one PE starts from several streams or groups.

use std::thread;
use std::time::Duration;

use rocshmem::{Cmp, Image, ReduceOp, Shape, include_image};
use rstest::rstest;

use super::ONE_BLOCK_BYTES;
use crate::harness::{Checked, Job, Pe, Scope, assert_refused, assert_same, kernels_overlap};

const IMAGE: Image = include_image!("overlap");

/// On each PE one of the two streams is held up, and on its neighbours the other. A sum that
/// overtook the held one would meet the neighbour's sum of the other buffer.
#[rstest]
#[case::packets(3)]
#[case::many_blocks(ONE_BLOCK_BYTES)]
fn sums_on_two_streams_run_in_the_order_of_the_calls(#[case] count: usize) {
    Job::on([2, 3]).run(|pe| {
        let streams = [pe.stream()?, pe.stream()?];
        let buffers = [pe.alloc::<u32>(count)?, pe.alloc::<u32>(count)?];
        let gate = pe.alloc_zeroed::<u64>(1)?;
        for round in 1..=4 {
            let values = [round, 100 * round];
            for (buffer, value) in buffers.iter().zip(values) {
                pe.write(buffer, &vec![value; count])?;
            }
            if kernels_overlap() {
                streams[(pe.me + round as usize) % 2].wait_until(&gate, Cmp::Ge, round.into())?;
            }
            for (stream, buffer) in streams.iter().zip(&buffers) {
                stream.reduce(pe, buffer, buffer, ReduceOp::Sum)?;
            }
            thread::sleep(Duration::from_millis(50));
            pe.write(&gate, &[round.into()])?;
            for ((stream, buffer), value) in streams.iter().zip(&buffers).zip(values) {
                stream.synchronize()?;
                assert_same(&pe.read(buffer)?, &vec![value * pe.n as u32; count], "sums");
            }
        }
        Ok(())
    });
}

/// Of one stream's short sums, all but the first leave a ticket and no event.
#[test]
fn a_sum_on_another_stream_follows_a_run_of_short_ones() {
    Job::on([2, 3]).run(|pe| {
        let (streams, gate) = ([pe.stream()?, pe.stream()?], pe.alloc_zeroed::<u64>(1)?);
        for (round, count) in (1..).zip([4, 20_000, 200_000]) {
            let sums = pe.alloc_from(&vec![1.0_f32; count])?;
            let sum = |stream: usize| streams[stream].reduce(pe, &sums, &sums, ReduceOp::Sum);
            sum(0)?;
            if kernels_overlap() && pe.me == 0 {
                streams[0].wait_until(&gate, Cmp::Ge, round)?;
            }
            streams[0].barrier(pe)?;
            [0, 0, 1, 1, 0].into_iter().try_for_each(sum)?;
            thread::sleep(Duration::from_millis(50));
            pe.write(&gate, &[round])?;
            streams[0].synchronize()?;
            assert_same(&pe.read(&sums)?, &vec![pe.n.pow(6) as f32; count], "sums");
        }
        Ok(())
    });
}

/// PE 1 stays away, so the first group is still in its call when the second begins.
fn fails_as_an_overlap(start: impl Fn(&Pe) -> Checked) {
    Job::exactly(2).run_without_init(|process| {
        let pe = Pe::new(process.side_world()?.init()?)?;
        let never = pe.alloc_zeroed::<u64>(1)?;
        start(&pe)?;
        let ending = pe.stream.synchronize();
        let ending = ending.and_then(|()| pe.wait_until(&never, Cmp::Ne, 0));
        assert_refused(ending, &["the team is already in a collective"]);
        Ok(())
    });
}

#[rstest]
#[case::packets(1)]
#[case::barriers(10_000)]
fn two_blocks_in_one_sum_fail_the_job(#[case] count: usize) {
    fails_as_an_overlap(|pe| {
        let words = pe.alloc_zeroed::<u32>(2 * count)?;
        let kernel = pe.kernel(IMAGE, "sum_in_every_block")?;
        let shape = Shape::new(2, pe.group_size(Scope::Block));
        if pe.me == 0 {
            pe.start(&pe.stream, &kernel, shape, &[&words, &count])?;
        }
        Ok(())
    });
}

#[test]
fn two_threads_in_one_barrier_fail_the_job() {
    fails_as_an_overlap(|pe| {
        let kernel = pe.kernel(IMAGE, "barrier_in_every_thread")?;
        if pe.me == 0 {
            pe.start(&pe.stream, &kernel, Shape::new(1, 2), &[])?;
        }
        Ok(())
    });
}

#[test]
fn blocks_may_take_turns_on_a_team() {
    Job::on([1, 3]).run(|pe| {
        let (turn, word) = (pe.alloc_zeroed::<u64>(1)?, pe.alloc::<u32>(1)?);
        let turns = pe.rounds(20, 2000) as u32;
        let shape = Shape::new(2, pe.group_size(Scope::Block));
        pe.run(
            &pe.kernel(IMAGE, "blocks_take_turns")?,
            shape,
            &[&turn, &word, &turns],
        )
    });
}
