//! A driver that loads kernels lazily waits for running ones to do so.

use rocshmem::{Atomic, Cmp, Image, Packet, Shape, SignalOp, Strides, include_image};

use super::cases::{Kind, cases};
use super::stage::Stage;
use crate::harness::{Caller, Checked, Pe};

const SMALL: Image = include_image!("small");

/// It must come first in its job.
pub fn no_built_in_kernel_waits_for_a_spinning_one(pe: &Pe, stage: &Stage) -> Checked {
    let spinner = pe.kernel(SMALL, "gather_at_gate")?;
    let (gate, lock) = (pe.alloc_zeroed::<u64>(1)?, pe.alloc_zeroed::<u64>(1)?);
    let (words, mailbox) = (pe.alloc_zeroed::<u64>(7)?, pe.alloc_zeroed::<Packet>(1)?);
    pe.start(&pe.stream, &spinner, Shape::new(1, 1), &[&gate, &2_u64])?;
    pe.wait_until(&gate, Cmp::Eq, 1)?;

    // Each call passes the first word on to the next.
    let (stream, word, me) = (&stage.stream, |index| words.at(index), pe.me);
    stream.p(word(0), 7, me)?;
    stream.put(word(1), word(0), me)?;
    stream.get(word(2), word(1), me)?;
    stream.iput(word(3), word(2), Strides::new(1, 1, 1), me)?;
    stream.put_signal(word(4), word(3), word(6), 3, SignalOp::Set, me)?;
    stream.send(&mailbox, word(4), 1, me)?;
    stream.receive(word(5), &mailbox, 1)?;
    stream.set_lock(&lock)?;
    stream.atomic(word(6), Atomic::add(4), me)?;
    stream.quiet()?;
    stream.clear_lock(&lock)?;
    stream.wait_until(word(6), Cmp::Eq, 7)?;
    stream.synchronize()?;
    assert_eq!(pe.read(&words)?, [7; 7]);

    let team = pe.split_strided(0, 1, pe.n)?.expect("a member");
    stage.check::<u16>(&team, Caller::Stream, 0, &cases(Kind::all(), &[3], pe.n))?;
    if me == 0 {
        assert!(pe.try_lock(&lock)?, "every PE has released the lock");
    }
    team.destroy()?;

    assert_eq!(pe.atomic_fetch_add(&gate, 1, me)?, 1);
    pe.finish(&pe.stream, "the spinning kernel")
}
