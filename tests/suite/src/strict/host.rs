//! Bugs of host programs.

use rocshmem::ext::{Kind, Local, Op, RawAtomic};
use rocshmem::settings::names;
use rocshmem::{Atomic, Cmp, Result, SignalOp};
use rocshmem_abi::AtomicOp;

use super::{
    DATA, FLAG, OTHER, OTHER_FLAG, Run, Symptom, VALUE, catches, catches_in, holding_signals,
};
use crate::harness::{Job, assert_refused};

/// PE 0 sends, and PE 1 expects the data once the word at `flag` is 1. Nobody quiets before that.
fn message(job: Job, flag: impl Fn(&Run) -> usize, send: impl Fn(&Run) -> Result<()>) {
    catches_in(job, Symptom::WrongData, |run| {
        run.barrier_all()?;
        if run.me == 0 {
            send(run)?;
        }
        if run.me == 1 {
            run.wait_until(run.words.at(flag(run)), Cmp::Eq, 1)?;
            run.expect(DATA)?;
        }
        run.barrier_all()
    });
}

/// An atomic that fetches is never held, and on a GPU's heap neither is an add.
#[rstest::rstest]
fn flag_without_fence(#[values(false, true)] fetches: bool) {
    message(
        Job::exactly(3),
        |_| FLAG,
        |run| {
            run.p(run.words.at(DATA), VALUE, 1)?;
            if run.is_fixed {
                run.fence()?;
            }
            match fetches {
                true => run.atomic_fetch_inc(run.words.at(FLAG), 1).map(drop),
                false => run.atomic_inc(run.words.at(FLAG), 1),
            }
        },
    );
}

#[test]
fn source_reused_early() {
    message(
        Job::exactly(3),
        |_| FLAG,
        |run| {
            let source = run.words.at(OTHER);
            run.write(source, &[VALUE])?;
            run.put_nbi(run.words.at(DATA), source, 1)?;
            if run.is_fixed {
                run.quiet()
            } else {
                run.fence()
            }?;
            run.write(source, &[0])?;
            run.p(run.words.at(FLAG), 1, 1)
        },
    );
}

#[test]
fn signals_in_order() {
    message(
        holding_signals(),
        |run| if run.is_fixed { FLAG } else { OTHER_FLAG },
        |run| {
            [(DATA, FLAG), (OTHER, OTHER_FLAG)]
                .map(|(dest, signal)| (run.words.at(dest), run.words.at(signal)))
                .into_iter()
                .try_for_each(|(dest, signal)| {
                    run.put_signal(dest, &[VALUE], signal, 1, SignalOp::Set, 1)
                })
        },
    );
}

#[test]
fn sync_for_barrier() {
    catches(Symptom::WrongData, |run| {
        run.barrier_all()?;
        run.p(run.words.at(DATA), VALUE, (run.me + 1) % run.n_pes())?;
        if run.is_fixed {
            run.barrier_all()
        } else {
            run.sync_all()
        }?;
        run.expect(DATA)
    });
}

#[rstest::rstest]
fn result_read_early(#[values(false, true)] is_atomic: bool) {
    catches(Symptom::WrongData, |run| {
        let (dest, source) = (run.words.at(OTHER), run.words.at(DATA));
        run.write(source, &[VALUE])?;
        run.barrier_all()?;
        if is_atomic {
            run.atomic_nbi(dest, source, Atomic::fetch(), 0)?;
        } else {
            run.get_nbi(dest, source, 0)?;
        }
        if run.is_fixed {
            run.quiet()?;
        }
        run.expect(OTHER)
    });
}

#[test]
fn a_bindings_update_is_checked() {
    let job = Job::exactly(1).env(names::CHECK, "1");
    job.env(names::HEAP_KIND, "host").run_without_init(|_| {
        let world = rocshmem::init()?;
        let first = world.alloc_zeroed::<u64>(1)?;
        let (extension, start) = (world.extension(), first.as_ptr() as u64);
        // SAFETY: `first` outlives the one slice that is used.
        let at = |address| unsafe { extension.slice_at(address, 8) };
        assert!(at(start + (1 << 40)).is_none() && at(u64::MAX - 7).is_none());
        let word =
            |address| extension.span("atomic", at(address).expect("in the heap").cast::<u64>());
        assert_refused(word(start + 4096), &["is in no allocation"]);
        assert_refused(word(start + 4), &["misaligned"]);
        assert_refused(extension.world_pe(&world, 1), &["PE 1 is out of range"]);
        let set = Kind::Atomic(RawAtomic::new(AtomicOp::Set, 8, 7));
        // SAFETY: that is an aligned word of this PE's.
        assert!(unsafe { extension.intercept(0, &Op::new(set, word(start)?, 0, Local::EMPTY)) }?);
        world.quiet()?;
        assert_eq!(world.read(&first)?, [7]);
        Ok(world.finalize()?)
    });
}
