//! Atomics on a GPU's heap, in a job of two hosts with two PEs each.

use std::thread;
use std::time::Duration;

use rocshmem::settings::names;
use rocshmem::{Atomic, Cmp, Shape, SignalOp};

use super::{IMAGE, device_of};
use crate::harness::{Checked, Job, Pe};

fn two_hosts() -> Job {
    let job = Job::exactly(4).nodes(2).env(names::DISABLE_IPC, "0");
    job.env(names::ATOMICS, "auto")
        .env(names::CPU_PLAYS_GPU, "1")
}

/// The other PE of this host.
fn neighbour(pe: &Pe) -> usize {
    pe.me ^ 1
}

/// A PE of the other host.
fn stranger(pe: &Pe) -> usize {
    pe.me ^ 2
}

/// None of these calls waits, so they arrive together.
fn a_batch_keeps_each_words_order(pe: &Pe) -> Checked {
    const WORDS: usize = 100;
    const ROUNDS: u32 = 3;
    let words = pe.alloc_zeroed::<u32>(WORDS)?;
    let fetched = pe.alloc_zeroed::<u32>(ROUNDS as usize * WORDS)?;
    let value = |index: usize| (index / WORDS * (index % WORDS + 1)) as u32;
    for index in 0..fetched.len() {
        let (word, step) = (words.at(index % WORDS), (index % WORDS + 1) as u32);
        let atomic = match index % 3 {
            0 => Atomic::compare_swap(value(index), value(index) + step),
            _ => Atomic::add(step),
        };
        pe.atomic_nbi(fetched.at(index), word, atomic, stranger(pe))?;
    }
    pe.barrier_all()?;
    assert!(
        pe.read(&fetched)?
            .into_iter()
            .eq((0..fetched.len()).map(value))
    );
    let totals = (1..=WORDS as u32).map(|step| ROUNDS * step);
    assert!(pe.read(&words)?.into_iter().eq(totals));
    Ok(())
}

/// Word 0 is updated by the PEs that map it, and word 1 by those that do not.
fn every_caller_adds_within_the_host(pe: &Pe) -> Checked {
    const THREADS: u32 = 70;
    let (words, local) = (pe.alloc_zeroed::<u64>(4)?, pe.within_host()?);
    let kernel = pe.kernel(IMAGE, "add_within_host")?;
    let second = pe.stream()?;
    // GPUs may lack native atomics on each other's memory.
    let is_native = !pe.settings().check && !pe.is_gpu();
    pe.start(
        &pe.stream,
        &kernel,
        Shape::new(1, THREADS),
        &[&local, &words, &u32::from(is_native)],
    )?;
    for owner in 0..pe.n {
        let word = words.at(usize::from(!pe.maps(owner)));
        local.atomic_add(word, 1, owner)?;
        second.within_host(|stream| {
            stream.signal_add(word, 1, owner)?;
            stream.put_signal(words.at(2), words.at(3), word, 1, SignalOp::Add, owner)
        })?;
    }
    second.synchronize()?;
    local.quiet()?;
    pe.finish(&pe.stream, "adding within the host")?;
    pe.barrier_all()?;
    let total = 2 * (2 * u64::from(THREADS) + 3);
    assert_eq!(pe.read(words.slice(..2))?, [total; 2]);
    local.signal_set(words.at(2), 1, neighbour(pe))?;
    pe.wait_until(words.at(2), Cmp::Eq, 1)?;
    Ok(pe.barrier_all()?)
}

/// On a GPU, a wave's equal adds to one word travel, or pass its gate, as one.
fn each_lane_of_a_wave_fetches_a_value_of_its_own(pe: &Pe, owner: usize) -> Checked {
    const THREADS: u64 = 150;
    const START: u64 = (1 << 32) - 20;
    let (wide, narrow) = (pe.alloc_from(&[START, 0, 0])?, pe.alloc_from(&[1000_u32])?);
    let found = pe.alloc::<u64>(2 * THREADS as usize)?;
    let (kernel, owner) = (pe.kernel(IMAGE, "add_as_a_wave")?, owner as i32);
    let shape = Shape::new(1, THREADS as u32);
    pe.run(&kernel, shape, &[&wide, &narrow, &found, &owner])?;
    pe.barrier_all()?;
    let mut found = pe.read(&found)?;
    found.sort_unstable();
    let expected = (1001 - THREADS..=1000).chain((0..THREADS).map(|rank| START + 3 * rank));
    assert_eq!(found, Vec::from_iter(expected));
    let first = START + 3 * THREADS + (0..THREADS).sum::<u64>() + THREADS / 2;
    assert_eq!(pe.read(&wide)?, [first, THREADS / 2, THREADS]);
    assert_eq!(pe.read(&narrow)?, [1000 - THREADS as u32]);
    Ok(())
}

#[test]
fn batches_and_contexts_within_the_host() {
    two_hosts().run(|pe| {
        a_batch_keeps_each_words_order(pe)?;
        each_lane_of_a_wave_fetches_a_value_of_its_own(pe, neighbour(pe))?;
        each_lane_of_a_wave_fetches_a_value_of_its_own(pe, stranger(pe))?;
        every_caller_adds_within_the_host(pe)
    });
}

/// PE 0's host adds without a pause. The other host's adds come alone and in bursts, with pauses in
/// which the gates open again.
fn no_add_is_lost_as_gates_open_and_close(pe: &Pe) -> Checked {
    const BURSTS: [u64; 4] = [1, 1, 2, 60];
    let (words, narrow) = (pe.alloc_zeroed::<u64>(4)?, pe.alloc_zeroed::<u32>(1)?);
    let [signal, stop, rounds] = [0, 2, 3].map(|index| words.slice(index..index + 1));
    let kernel = pe.kernel(IMAGE, "count_until_stopped")?;
    let bursts = BURSTS.into_iter().cycle().take(80);
    pe.barrier_all()?;
    if pe.maps(0) {
        let shape = match pe.is_gpu() {
            true => Shape::new(2, 100),
            false => Shape::new(1, 3),
        };
        pe.run(&kernel, shape, &[&words, &narrow, &0_i32])?;
    } else {
        while pe.g(rounds, stranger(pe))? == 0 {}
        for burst in bursts.clone() {
            (0..burst).try_for_each(|_| pe.atomic_add(signal, 1, 0))?;
            (0..burst).try_for_each(|_| pe.atomic_add(&narrow, 1, 0))?;
            pe.quiet()?;
            thread::sleep(Duration::from_millis(2));
        }
        pe.p(stop, 1, stranger(pe))?;
    }
    pe.barrier_all()?;
    let total = pe.g(rounds, 0)? + pe.g(rounds, 1)? + 2 * bursts.sum::<u64>();
    assert_eq!((pe.g(signal, 0)?, pe.g(&narrow, 0)?), (total, total as u32));
    Ok(pe.barrier_all()?)
}

/// So a mapped peer needs no host thread before, and soon none again.
fn only_the_other_hosts_update_closes_a_gate(pe: &Pe) -> Checked {
    let (words, kernel) = (pe.alloc_zeroed::<u64>(2)?, pe.kernel(IMAGE, "add_at_gate")?);
    let add = |index, adds: u32, is_open| -> Checked {
        let (is_open, owner) = (u32::from(is_open), neighbour(pe) as i32);
        pe.barrier_all()?;
        let arguments: [&dyn rocshmem::Argument; 4] = [&words.at(index), &adds, &is_open, &owner];
        pe.run(&kernel, Shape::new(1, 1), &arguments)?;
        Ok(pe.barrier_all()?)
    };
    add(0, 10, true)?;
    add(1, 10, true)?;
    assert_eq!(pe.atomic_fetch(words.at(0), stranger(pe))?, 10);
    assert_eq!(pe.atomic_fetch_add(words.at(1), 1, stranger(pe))?, 10);
    add(0, 0, true)?;
    add(1, 1, false)?;
    add(1, 10, true)?;
    assert_eq!(pe.read(&words)?, [10, 22]);
    Ok(())
}

fn the_host_waits_until_a_gate_is_empty(pe: &Pe) -> Checked {
    // The gate stays closed, so the word is none that the next check starts with.
    let words = pe.alloc_zeroed::<u64>(4)?;
    let (word, ready) = (words.at(2), words.at(3));
    let kernel = pe.kernel(IMAGE, "linger_in_gate")?;
    pe.barrier_all()?;
    if pe.me == 1 {
        pe.run(&kernel, Shape::new(1, 1), &[&word, &ready, &3_i32])?;
    } else if pe.me == 3 {
        pe.wait_until(ready, Cmp::Ne, 0)?;
        assert_eq!(pe.atomic_fetch_add(word, 1, 1)?, 0);
    }
    Ok(pe.barrier_all()?)
}

#[test]
fn mapped_and_remote_atomics_share_words() {
    two_hosts().run(|pe| {
        // It needs an open gate, as all are at first.
        the_host_waits_until_a_gate_is_empty(pe)?;
        only_the_other_hosts_update_closes_a_gate(pe)?;
        no_add_is_lost_as_gates_open_and_close(pe)
    });
}

/// PE 0 launches far more blocks than the GPU holds, and none of them waits in the library. PE 2
/// needs no kernel to reach it.
#[test]
fn atomics_reach_a_full_gpu_that_spins_in_its_own_loop() {
    const WORDS: usize = 100;
    two_hosts().alone().run(|pe| {
        let (flags, words) = (pe.alloc_zeroed::<u64>(2)?, pe.alloc_zeroed::<u64>(WORDS)?);
        let (count, stop) = (flags.at(0), flags.at(1));
        let (spin, device) = (pe.kernel(IMAGE, "spin_by_itself")?, device_of(pe)?);
        let shape = match pe.is_gpu() {
            true => Shape::new(8 * pe.device().multiprocessors, 1024),
            false => Shape::new(2, 1),
        };
        pe.barrier_all()?;
        pe.process.meet()?;
        if pe.me == 0 {
            pe.start(&pe.stream, &spin, shape, &[&count, &stop])?;
            device.synchronize()?;
            pe.finish(&pe.stream, "spinning")?;
            assert_eq!(pe.g(count, 0)?, shape.block_count() + WORDS as u64);
            assert_eq!(pe.read(&words)?, [1; WORDS]);
        } else if pe.me == 2 {
            while pe.atomic_fetch(count, 0)? == 0 {}
            thread::sleep(Duration::from_millis(50));
            for index in 0..WORDS {
                pe.atomic_add(words.at(index), 1, 0)?;
                pe.atomic_add(count, 1, 0)?;
            }
            pe.signal_add(stop, 1, 0)?;
            pe.quiet()?;
        }
        pe.process.meet()
    });
}
