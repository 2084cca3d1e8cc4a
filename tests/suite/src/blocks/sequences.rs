//! Sequences and their runs.

use std::sync::Arc;
use std::thread::{sleep, yield_now};

use rocshmem::blocks::{Buffer, Progress, Sequence, Space};
use rocshmem::{Cmp, Shape, SignalOp};

use super::{IMAGE, PAUSE};
use crate::harness::{Checked, Job, Pe, assert_refused};

#[test]
fn sequences() {
    Job::on([2]).run(|pe| {
        steps_run_in_order_again_and_again(pe)?;
        a_run_stops_between_steps(pe)
    });
}

fn append(pe: &Pe, sequence: Sequence, number: &Arc<Buffer<u64>>, digit: u64) -> Checked<Sequence> {
    let (kernel, context) = (
        Arc::new(pe.kernel(IMAGE, "append_digit")?),
        pe.create_context()?,
    );
    // SAFETY: these are the kernel's parameters, and it has no use for a verdict.
    Ok(unsafe {
        sequence.launch(
            kernel,
            Shape::new(1, 1),
            vec![
                Arc::new(context),
                Arc::new(0_u64),
                number.clone(),
                Arc::new(digit),
            ],
        )
    })
}

fn steps_run_in_order_again_and_again(pe: &Pe) -> Checked {
    let buffer = |space| Buffer::<u64>::new(pe, space, 1).map(Arc::new);
    let (number, outbox) = (buffer(Space::Device)?, buffer(Space::Symmetric)?);
    let (inbox, result) = (buffer(Space::Symmetric)?, buffer(Space::Host)?);
    let (signal, next) = (pe.alloc_zeroed::<u64>(1)?, pe.next);
    let boxes = [inbox.clone(), outbox.clone()];
    let sequence = append(pe, Sequence::new(), &number, pe.me as u64 % 9 + 1)?
        .copy(outbox, 0, number, 0..1)
        .then(move |stream| {
            let [inbox, outbox] = boxes.each_ref().map(|one| one.as_sym().expect("symmetric"));
            stream.put_signal(inbox, outbox, &signal, 1, SignalOp::Add, next)?;
            stream.barrier_all()
        })
        .copy(result.clone(), 0, inbox, 0..1)
        .then(|stream| stream.barrier_all());
    let stream = Arc::new(pe.stream()?);
    for ones in [1, 11, 111] {
        assert_eq!(sequence.start(&stream)?.wait()?, Progress::Finished);
        assert_eq!(result.read(0..1)?, [ones * (pe.previous as u64 % 9 + 1)]);
    }
    Ok(())
}

fn a_run_stops_between_steps(pe: &Pe) -> Checked {
    let number = Arc::new(Buffer::<u64>::new(pe, Space::Pinned, 1)?);
    let (gate, stream) = (Arc::new(pe.alloc::<u64>(1)?), Arc::new(pe.stream()?));
    let awaited = gate.clone();
    let sequence = append(pe, Sequence::new(), &number, 1)?
        .then(move |stream| stream.wait_until(&*awaited, Cmp::Eq, 1));
    let sequence = append(pe, sequence, &number, 2)?;
    let start_and_hold = || -> Checked<_> {
        pe.write(&*gate, &[0]).and(number.write(0, &[0]))?;
        let run = sequence.start(&stream)?;
        while run.poll() != (Progress::Running { done: 1 }) {
            yield_now();
        }
        Ok(run)
    };

    for (resumes, ending, result) in [
        (true, Progress::Finished, 12),
        (false, Progress::Cancelled { done: 2 }, 1),
    ] {
        let mut run = start_and_hold()?;
        run.suspend();
        sleep(PAUSE);
        assert_eq!(run.poll(), Progress::Running { done: 1 });
        pe.write(&*gate, &[1])?;
        assert_eq!(run.wait()?, Progress::Suspended { done: 2 });
        sleep(PAUSE);
        assert_eq!(number.read(0..1)?, [1]);
        if !resumes {
            run.cancel();
        }
        run.resume();
        assert_eq!((run.wait()?, run.poll()), (ending, ending));
        assert_eq!(number.read(0..1)?, [result]);
    }

    drop(start_and_hold()?);
    pe.write(&*gate, &[1])?;
    while Arc::strong_count(&stream) > 1 {
        yield_now();
    }
    assert_eq!(number.read(0..1)?, [1]);

    let failing = sequence.copy(number.clone(), 1, number.clone(), 0..1);
    let mut run = append(pe, failing, &number, 3)?.start(&stream)?;
    assert_refused(run.wait(), &["outside"]);
    assert_eq!(run.poll(), Progress::Failed { step: 3 });
    assert_eq!(number.read(0..1)?, [112]);
    Ok(())
}
