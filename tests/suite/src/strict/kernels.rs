//! The bugs of `strict.hip`.

use std::ptr;

use rocshmem::Cmp;
use rocshmem::settings::names;
use rstest::rstest;

use super::{DATA, FLAG, Program, ROW_WORDS, Symptom, catches, catches_in, holding_signals};
use crate::harness::Job;

#[rstest]
#[case::flag_without_fence(Program::FlagWithoutFence)]
#[case::fence_for_a_third_pe(Program::FenceForAThirdPe)]
#[case::source_reused_early(Program::SourceReusedEarly)]
#[case::get_read_early(Program::GetReadEarly)]
#[case::sync_for_barrier(Program::SyncForBarrier)]
#[case::quiet_on_another_context(Program::QuietOnAnotherContext)]
fn wrong_data(#[case] program: Program) {
    catches(Symptom::WrongData, |run| {
        run.launch(program, 1, ptr::null_mut())?.synchronize()
    });
}

#[test]
fn signals_in_order() {
    catches_in(holding_signals(), Symptom::WrongData, |run| {
        run.launch(Program::SignalsInOrder, 1, ptr::null_mut())?
            .synchronize()
    });
}

#[rstest]
#[case::range(Program::PutPastTheEnd, "goes 8 bytes past the end of its allocation")]
#[case::index(Program::IndexPastTheEnd, "is in no allocation")]
#[case::context(
    Program::ContextUsedAfterDestroy,
    "a context or team that has been destroyed"
)]
#[case::buffers(Program::BuffersDiffer, "its destination at heap offset")]
#[case::strides(Program::StridesDiffer, "its destination stride of")]
fn refused(#[case] program: Program, #[case] error: &'static str) {
    catches(Symptom::Error(error), |run| {
        let (extra, _neighbour) = (run.alloc::<u64>(16)?, run.alloc::<u64>(16)?);
        run.launch(program, 1, extra.as_ptr())?.synchronize()
    });
}

#[test]
fn use_after_free() {
    catches(Symptom::Error("it has been freed"), |run| {
        let mut block = run.alloc::<u64>(16)?;
        let address = block.as_ptr();
        if !run.is_fixed {
            run.realloc(&mut block, 0)?;
        }
        let _successor = run.alloc::<u64>(16)?;
        run.launch(Program::UseAfterFree, 1, address)?.synchronize()
    });
}

#[test]
fn the_end_of_a_kernel_is_taken_for_a_quiet() {
    catches(Symptom::WrongData, |run| {
        let stream = run.launch(Program::PutAndEnd, 1, ptr::null_mut())?;
        if run.me == 0 {
            if run.is_fixed {
                stream.quiet()?;
            }
            stream.p(run.words.at(FLAG), 1, 1)?;
        }
        if run.me == 1 {
            run.wait_until(run.words.at(FLAG), Cmp::Eq, 1)?;
            run.expect(DATA)?;
        }
        run.sync_all()?;
        stream.synchronize()
    });
}

#[test]
fn last_thread_sends_early() {
    let job = Job::exactly(3).env(names::DEVICE, "cpu");
    catches_in(job, Symptom::WrongData, |run| {
        run.launch(
            Program::LastThreadSendsEarly,
            ROW_WORDS as u32,
            ptr::null_mut(),
        )?
        .synchronize()
    });
}
