//! Locks, which kernels, streams and hosts of all PEs share.

use std::thread;

use rocshmem::{Image, Shape, include_image};

use crate::harness::{Checked, Job, Pe, Scope, assert_same, kernels_overlap};

pub const IMAGE: Image = include_image!("sync");

/// The tickets start just below their wrap.
pub fn holders_exclude_each_other(pe: &Pe, rounds: usize) -> Checked {
    const BLOCKS: usize = 2;
    const FIRST_TICKET: u32 = u32::MAX - 4;
    let idle_at = |ticket: u32| u64::from(ticket) << 32 | u64::from(ticket);
    let kernel = pe.kernel(IMAGE, "count_under_lock")?;
    let count_once = pe.kernel(IMAGE, "count_once")?;
    let (stream, owner) = (pe.stream()?, pe.n - 1);
    let host_rounds = if kernels_overlap() { rounds.min(10) } else { 0 };
    for scope in Scope::ALL {
        let threads = pe.group_size(scope);
        let (counts, zero) = (
            pe.alloc_zeroed::<u64>(threads as usize)?,
            pe.alloc_zeroed::<u64>(1)?,
        );
        let lock = pe.alloc_from(&[idle_at(FIRST_TICKET)])?;
        pe.start(
            &pe.stream,
            &kernel,
            Shape::new(BLOCKS as u32, threads),
            &[&(scope as u32), &lock, &counts, &zero, &(rounds as u32)],
        )?;
        for _ in 0..host_rounds {
            pe.set_lock(&lock)?;
            let before = pe.g(&counts, owner)?;
            thread::yield_now();
            pe.p(&counts, before + 1, owner)?;
            pe.clear_lock(&lock)?;

            stream.set_lock(&lock)?;
            pe.start(&stream, &count_once, Shape::new(1, 1), &[&counts])?;
            stream.clear_lock(&lock)?;
            // Streams can share a hardware queue, where the host's next wait would block these.
            stream.synchronize()?;
        }
        pe.finish(&pe.stream, format!("locking by a {scope:?}"))?;
        pe.barrier_all()?;

        let mut expected = vec![(pe.n * BLOCKS * rounds) as u64; counts.len()];
        expected[0] += (pe.n * 2 * host_rounds) as u64;
        let mut found = vec![0; counts.len()];
        pe.get(&mut found, &counts, owner)?;
        assert_same(
            &found,
            &expected,
            format!("counts under a {scope:?}'s lock"),
        );
        let last_ticket = FIRST_TICKET.wrapping_add(expected[0] as u32);
        assert_eq!(
            pe.g(&lock, 0)?,
            idle_at(last_ticket),
            "the lock after its wrap"
        );
    }
    Ok(())
}

pub fn try_lock_takes_only_a_free_lock(pe: &Pe) -> Checked {
    let kernel = pe.kernel(IMAGE, "try_the_lock")?;
    let lock = pe.alloc_zeroed::<u64>(1)?;
    let try_in_kernel = |scope: Scope, is_free: bool| {
        let shape = Shape::new(1, pe.group_size(scope));
        pe.run(
            &kernel,
            shape,
            &[&(scope as u32), &lock, &u32::from(is_free)],
        )
    };
    for (turn, scope) in Scope::ALL.map(Some).into_iter().chain([None]).enumerate() {
        let is_holder = pe.me == turn % pe.n;
        match scope {
            _ if !is_holder => {}
            Some(scope) => try_in_kernel(scope, true)?,
            None => assert!(pe.try_lock(&lock)?, "the host did not get a free lock"),
        }
        pe.barrier_all()?;
        assert!(!pe.try_lock(&lock)?, "the host got a lock that is held");
        try_in_kernel(scope.unwrap_or(Scope::Thread), false)?;
        pe.barrier_all()?;
        if is_holder {
            pe.clear_lock(&lock)?;
        }
        pe.barrier_all()?;
    }
    Ok(())
}

#[test]
fn exclusion_and_trying() {
    Job::on([1, 2, 3, 7]).run(|pe| {
        holders_exclude_each_other(pe, pe.rounds(24, 400))?;
        try_lock_takes_only_a_free_lock(pe)
    });
}
