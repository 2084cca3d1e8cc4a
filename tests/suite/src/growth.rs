//! The heap that grows. Every job here has no size set.

use std::time::Instant;
use std::{fs, thread};

use rocshmem::settings::names;
use rocshmem::{Cmp, Error, Image, ReduceOp, Shape, SignalOp, Sym};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use crate::harness::{
    Checked, Job, Pe, Scope, assert_refused, assert_same, kernels_overlap, stamp, stamps,
};

const IMAGE: Image = rocshmem::include_image!("growth");
const SMALL: Image = rocshmem::include_image!("small");
const MIB: usize = 1 << 20;

/// A blank variable counts as unset, whatever the environment has.
fn growing(job: Job) -> Job {
    job.env(names::HEAP_SIZE, "")
}

fn on_host(job: Job) -> Job {
    growing(job).env(names::HEAP_KIND, "host")
}

/// The bytes in the heap's pieces, from the error for an allocation that no machine has room for.
fn heap_size(pe: &Pe) -> usize {
    match pe.alloc::<u8>(1 << 59) {
        Err(Error::HeapFull { size, .. }) => size,
        other => panic!("an impossible allocation gave {other:?}"),
    }
}

/// Puts to the next PE at both ends of an allocation.
fn use_both_ends(pe: &Pe, words: &Sym<u64>, round: usize) -> Checked {
    let ends = [0, words.len() - 1];
    for end in ends {
        pe.p(words.at(end), stamp(pe.me, pe.next, round, end), pe.next)?;
    }
    pe.barrier_all()?;
    for end in ends {
        assert_eq!(
            pe.g(words.at(end), pe.me)?,
            stamp(pe.previous, pe.me, round, end)
        );
    }
    Ok(pe.barrier_all()?)
}

#[test]
fn it_starts_small_and_takes_3_gib() {
    growing(Job::exactly(2)).run(|pe| {
        assert!(heap_size(pe) <= 48 * MIB, "the team slots take 12 MiB more");
        let (early, team) = (
            pe.alloc::<u64>(2)?,
            pe.split_strided(0, 1, pe.n)?.expect("a member"),
        );
        let (context, greet) = (team.create_context()?, pe.kernel(SMALL, "greet")?);
        let large = pe.alloc::<u64>((3 << 30) / 8)?;
        use_both_ends(pe, &large, 0)?;
        use_both_ends(pe, &early, 1)?;

        // A team, a context and a module from before work on memory from after.
        let last = large.at(large.len() - 1);
        context.write(last, &[1])?;
        context.reduce(last, last, ReduceOp::Sum)?;
        assert_eq!(pe.read(last)?, [pe.n as u64]);
        pe.barrier_all()?;
        pe.run(&greet, Shape::new(1, 1), &[&last])?;
        pe.wait_until(last, Cmp::Ne, pe.n as u64)?;
        Ok(())
    });
}

#[test]
fn a_running_kernel_uses_memory_that_is_newer_than_its_context() {
    growing(Job::on([1, 3])).run(|pe| {
        if !kernels_overlap() {
            return Ok(());
        }
        let (kernel, inbox) = (
            pe.kernel(IMAGE, "use_grown_heap")?,
            pe.alloc_zeroed::<u64>(2)?,
        );
        pe.start(
            &pe.stream,
            &kernel,
            Shape::new(1, pe.group_size(Scope::Block)),
            &[&inbox],
        )?;
        pe.wait_until(inbox.at(1), Cmp::Eq, 1)?;
        // Neither mapping nor unmapping may wait for the kernel.
        pe.free(pe.alloc::<u8>(200 * MIB)?)?;
        let grown = pe.alloc::<u64>(100 * MIB / 8)?;
        pe.write(&grown, &[0; 4096])?;
        pe.barrier_all()?;
        pe.signal_set(&inbox, grown.as_ptr() as u64, pe.me)?;
        pe.finish(&pe.stream, "a stale context")?;
        Ok(pe.barrier_all()?)
    });
}

/// A host thread and a stream keep sending, while pieces come and go.
#[test]
fn it_grows_and_shrinks_under_traffic() {
    const LEN: usize = 3000;
    growing(Job::on([3])).run(|pe| {
        let (by_host, by_stream) = (pe.alloc::<u64>(LEN)?, pe.alloc::<u64>(LEN)?);
        let source = pe.alloc_from(&stamps(pe.me, pe.next, 0, LEN))?;
        let signal = pe.alloc_zeroed::<u64>(1)?;
        let send = |is_done: &dyn Fn() -> bool| -> Checked<u64> {
            let (context, mut rounds, mut echo) = (pe.create_context()?, 0, vec![0; LEN]);
            while rounds == 0 || !is_done() {
                rounds += 1;
                let sent = stamps(pe.me, pe.next, rounds, LEN);
                pe.stream
                    .put_signal(&by_stream, &source, &signal, 1, SignalOp::Add, pe.next)?;
                context.put(&by_host, &sent, pe.next)?;
                context.quiet()?;
                context.get(&mut echo, &by_host, pe.next)?;
                assert_same(&echo, &sent, format_args!("round {rounds}"));
                pe.stream.synchronize()?;
            }
            Ok(rounds as u64)
        };
        let change = || -> Checked {
            let mut held = Vec::new();
            for round in 0..pe.rounds(12, 60) {
                held.push(pe.alloc::<u64>([70, 3, 34, 20][round % 4] * MIB / 8)?);
                if held.len() > 2 {
                    pe.free(held.remove(round % 3))?;
                }
                held.iter()
                    .try_for_each(|words| use_both_ends(pe, words, round))?;
            }
            Ok(())
        };
        let rounds = thread::scope(|scope| {
            let changer = scope.spawn(change);
            let sent = send(&|| changer.is_finished());
            changer.join().expect("its checks hold").and(sent)
        })?;
        assert_eq!(pe.atomic_fetch(&signal, pe.next)?, rounds);
        pe.barrier_all()?;
        assert_same(
            &pe.read(&by_stream)?,
            &stamps(pe.previous, pe.me, 0, LEN),
            "the stream's",
        );
        Ok(())
    });
}

/// The shared memory that this process has resident.
fn shared_mib() -> Checked<usize> {
    let status = fs::read_to_string("/proc/self/status")?;
    let line = status
        .lines()
        .find_map(|line| line.strip_prefix("RssShmem:"));
    let kib = line.and_then(|line| line.trim().strip_suffix(" kB"));
    Ok(kib.unwrap_or("0").parse::<usize>()? >> 10)
}

#[test]
fn large_freed_ranges_go_back_to_the_system() {
    on_host(Job::exactly(2)).run(|pe| {
        let (size, resident) = (heap_size(pe), shared_mib()?);
        let is_back = |what: &str| -> Checked {
            assert!(heap_size(pe) < size + 65 * MIB, "{what}");
            assert!(shared_mib()? < resident + 20, "{what}");
            Ok(())
        };
        let mut large = pe.alloc_zeroed::<u8>(150 * MIB)?;
        // Small allocations that come later must not hold its piece.
        let _small = [(); 3].map(|()| pe.alloc::<u8>(4096));
        let place = large.as_ptr();
        pe.write(&large, &[7])?;
        pe.realloc(&mut large, 10)?;
        assert_eq!(pe.read(large.at(0))?, [7]);
        is_back("after a realloc")?;
        let large = pe.alloc_zeroed::<u8>(150 * MIB)?;
        assert!(
            large.as_ptr() == place || pe.settings().heap_always_grows,
            "addresses are reused"
        );
        pe.free(large)?;
        is_back("after a free")?;
        drop(pe.alloc_zeroed::<u8>(150 * MIB)?);
        is_back("after a drop")
    });
}

#[test]
fn no_small_allocation_holds_a_large_piece() {
    on_host(Job::exactly(1)).run(|pe| {
        let size = heap_size(pe);
        drop(pe.alloc::<u8>(1000 * MIB)?);
        let mut large = pe.alloc::<u8>(600 * MIB)?;
        pe.realloc(&mut large, 400 * MIB)?;
        let _small = pe.alloc::<u8>(100 * MIB)?;
        pe.free(large)?;
        assert!(heap_size(pe) < size + 170 * MIB);
        Ok(())
    });
}

/// As a C++ program does, whose kernels' buffers the library cannot know.
#[test]
fn freed_memory_stays_mapped_while_a_foreign_kernel_runs() {
    on_host(Job::exactly(2)).run(|pe| {
        pe.extension().kernel_data(pe);
        let (gate, resident) = (pe.alloc_zeroed::<u64>(1)?, shared_mib()?);
        let (large, small) = (pe.alloc_zeroed::<u8>(150 * MIB)?, pe.alloc::<u8>(1)?);
        pe.write(&large, &vec![7; large.len()])?;
        if pe.me == 1 {
            pe.stream.wait_until(&gate, Cmp::Eq, 1)?;
        }
        pe.free(large)?;
        drop(pe.alloc::<u8>(1)?);
        assert!(shared_mib()? > resident + 100, "it is unmapped");
        pe.p(&gate, 1, pe.me)?;
        pe.quiet()?;
        pe.stream.synchronize()?;
        pe.free(small)?;
        // A GPU's driver would wait for all kernels to unpin it, and nothing shows that none runs.
        let is_pinned = pe.device().backend != rocshmem::Backend::Cpu;
        let found = shared_mib()?;
        match is_pinned {
            true => assert!(found > resident + 100, "it is unmapped"),
            false => assert!(found < resident + 20, "it is still mapped"),
        }
        Ok(())
    });
}

#[test]
fn if_one_pe_cannot_grow_all_get_the_error_and_go_on() {
    on_host(Job::on([3])).run(|pe| {
        let (early, usual) = (pe.alloc::<u64>(2)?, getrlimit(Resource::Fsize));
        if pe.me == pe.n - 1 {
            setrlimit(
                Resource::Fsize,
                Rlimit {
                    current: Some(40 << 20),
                    ..usual
                },
            )?;
        }
        let size = heap_size(pe);
        let refused = pe.alloc::<u8>(100 * MIB);
        assert!(
            matches!(refused, Err(Error::HeapFull { .. })),
            "{refused:?}"
        );
        assert_refused(refused, &["it cannot grow", "ulimit -f"]);
        assert_eq!(heap_size(pe), size);
        use_both_ends(pe, &early, 0)?;
        // The second needs a piece, and gets a small one where the usual is refused.
        for words in [
            pe.alloc::<u64>(20 * MIB / 8)?,
            pe.alloc::<u64>(20 * MIB / 8)?,
        ] {
            use_both_ends(pe, &words, 1)?;
        }
        setrlimit(Resource::Fsize, usual)?;
        use_both_ends(pe, &pe.alloc::<u64>(100 * MIB / 8)?, 2)
    });
}

#[test]
fn it_grows_under_a_limit_on_addresses() {
    growing(Job::exactly(3))
        .env(names::DEVICE, "cpu")
        .run_without_init(|_| {
            let limit = Rlimit {
                current: Some(12 << 30),
                ..getrlimit(Resource::As)
            };
            setrlimit(Resource::As, limit)?;
            let pe = Pe::new(rocshmem::init()?)?;
            use_both_ends(&pe, &pe.alloc::<u64>(500 * MIB / 8)?, 0)?;
            assert!(
                Vec::<u8>::new().try_reserve(2 << 30).is_ok(),
                "the program has room too"
            );
            assert_refused(pe.alloc::<u8>(7 << 30), &["heap is full"]);
            pe.finalize()
        });
}

/// Each case fails a world of its own.
#[test]
fn an_address_that_is_not_committed_is_a_reported_error() {
    growing(Job::exactly(2)).run(|pe| {
        for was_committed in [false, true] {
            let world = pe.process.side_world()?.init()?;
            // SAFETY: the image comes from the build script.
            let greet = unsafe { world.load(SMALL) }?.kernel("greet")?;
            let (verdict, stream) = (world.alloc_zeroed::<u64>(3)?, world.stream()?);
            let mut address = verdict.as_ptr() as u64 + (100 << 20);
            if was_committed {
                let large = world.alloc::<u8>(200 * MIB)?;
                address = large.as_ptr() as u64;
                world.free(large)?;
            }
            let extension = world.extension();
            // SAFETY: the address is only compared.
            assert!(unsafe { extension.slice_at(address, 8) }.is_none());
            pe.process.meet()?;
            if pe.me == 0 {
                // SAFETY: these are the kernel's parameters, and the library refuses its call.
                unsafe { stream.launch(&greet, Shape::new(1, 1), &[&world, &verdict, &address]) }?;
            }
            assert_refused(
                world.wait_until(&verdict, Cmp::Eq, u64::MAX),
                &["outside symmetric memory"],
            );
        }
        Ok(())
    });
}

#[test]
fn an_allocation_outlives_finalize() {
    on_host(Job::exactly(2)).run_without_init(|_| {
        let world = rocshmem::init()?;
        let kept = [world.alloc::<u64>(1)?, world.alloc::<u64>(100 * MIB / 8)?];
        kept.iter().try_for_each(|words| world.write(words, &[7]))?;
        world.finalize()?;
        let is_mapped = || {
            Ok::<_, std::io::Error>(
                fs::read_to_string("/proc/self/maps")?.contains("rocshmem-heap"),
            )
        };
        assert!(is_mapped()?);
        for words in &kept {
            // SAFETY: a host heap is host memory, and the allocation is alive.
            assert_eq!(unsafe { words.as_ptr().replace(8) }, 7);
        }
        drop(kept);
        assert!(!is_mapped()?, "the last allocation lets go of the heap");
        Ok(())
    });
}

#[test]
fn allocation_stays_fast_with_many_allocations_and_holes() {
    const TIMED: usize = 2000;
    growing(Job::exactly(1))
        .env(names::HEAP_ALWAYS_GROWS, "0")
        .env(names::CHECK, "0")
        .run(|pe| {
            let time = || -> Checked<f64> {
                let started = Instant::now();
                (0..TIMED).try_for_each(|_| pe.free(pe.alloc::<u8>(1000)?))?;
                Ok(started.elapsed().as_secs_f64())
            };
            let at_first = time()?;
            let mut all = (0..200_000)
                .map(|_| pe.alloc::<u8>(300))
                .collect::<Result<Vec<_>, _>>()?;
            let mut keeps = false;
            all.retain(|_| {
                keeps = !keeps;
                keeps
            });
            // The machine may be busy, so the best of three counts.
            let with_holes = [time()?, time()?, time()?]
                .into_iter()
                .fold(f64::MAX, f64::min);
            assert!(
                with_holes < 10.0 * at_first,
                "{with_holes} s, and at first {at_first} s"
            );
            Ok(())
        });
}
