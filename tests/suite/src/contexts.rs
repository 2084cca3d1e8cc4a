//! Host contexts and the kernels' pool, which use their team's numbering.

use std::thread;

use rocshmem::settings::AtomicsChoice;
use rocshmem::{Atomic, Cmp, Pod, Shape, SignalOp, Team, Zeroable};

use crate::harness::{
    Checked, Job, Pe, Scope, assert_refused, assert_same, kernels_overlap, stamps,
};
use crate::teams::{IMAGE, in_threads};

/// As in `teams.hip`.
#[derive(Clone, Copy, Debug, PartialEq, Pod, Zeroable)]
#[repr(C)]
struct Shared {
    zero: u64,
    lock: u64,
    under_lock: u64,
    visits: u64,
    sender: u64,
}

/// A PE's neighbours in a team whose numbers differ from the world's.
struct Ring {
    team: Team,
    next: usize,
    /// These are numbers in the world.
    sender: usize,
    receiver: usize,
}

impl Ring {
    /// The odd PEs, or the even ones, in reverse.
    fn new(pe: &Pe) -> Checked<Self> {
        let team = pe.split_by_colour(Some(pe.me as u64 % 2), -(pe.me as i64))?;
        let members = Vec::from_iter((0..pe.n).rev().filter(|other| other % 2 == pe.me % 2));
        let (me, n) = ((pe.n - 1 - pe.me) / 2, members.len());
        Ok(Self {
            team: team.expect("a member"),
            next: (me + 1) % n,
            sender: members[(me + n - 1) % n],
            receiver: members[(me + 1) % n],
        })
    }
}

fn the_pool_runs_dry_and_fills_again(pe: &Pe) -> Checked {
    let size = pe.settings().max_num_contexts as u32;
    let (kernel, ids) = (
        pe.kernel(IMAGE, "drain_pool")?,
        pe.alloc::<u32>(size as usize)?,
    );
    for _ in 0..2 {
        pe.run(&kernel, Shape::new(1, 1), &[&ids, &size])?;
        let mut ids = pe.read(&ids)?;
        ids.sort_unstable();
        assert_same(&ids, &Vec::from_iter(1..=size), "the contexts' numbers");
    }
    Ok(())
}

/// The lock is one for the whole job, whichever team's context takes it.
fn groups_share_a_small_pool(pe: &Pe, ring: &Ring) -> Checked {
    const BLOCKS: u32 = 3;
    let (kernel, size) = (
        pe.kernel(IMAGE, "share_pool")?,
        pe.settings().max_num_contexts,
    );
    let rounds = pe.rounds(3, 20);
    for (scope, groups_in_block) in [(Scope::Thread, 1), (Scope::Wave, 2), (Scope::Block, 1)] {
        let (shared, holders) = (pe.alloc_zeroed::<Shared>(1)?, pe.alloc_zeroed::<u32>(size)?);
        pe.run(
            &kernel,
            Shape::new(BLOCKS, groups_in_block * pe.group_size(scope)),
            &[
                &(scope as u32),
                &ring.team,
                &shared,
                &holders,
                &(size as u32),
                &(rounds as u32),
            ],
        )?;
        pe.barrier_all()?;
        let found = pe.g(&shared, pe.me)?;
        let visits = u64::from(BLOCKS * groups_in_block) * rounds as u64;
        let expected = Shared {
            under_lock: if pe.me == 0 { visits * pe.n as u64 } else { 0 },
            visits,
            sender: ring.sender as u64 + 1,
            ..found
        };
        assert_eq!(found, expected, "{scope:?}");
    }
    Ok(())
}

/// Each thread has its own context and its own part of `words`. All share the counters.
fn host_threads_use_their_own_contexts(pe: &Pe, ring: &Ring) -> Checked {
    const THREADS: usize = 3;
    const LEN: usize = 40;
    let rounds = pe.rounds(4, 8);
    let words = pe.alloc_zeroed::<u64>(THREADS * (2 * LEN + 2))?;
    let counters = pe.alloc_zeroed::<u64>(2)?;
    let (visits, lock, under_lock) = (counters.at(0), pe.alloc_zeroed(1)?, counters.at(1));
    let (me, next) = (pe.me, ring.next);
    let communicate = |thread: usize| -> Checked {
        let context = ring.team.create_context()?;
        assert_eq!(context.my_pe(), ring.team.my_pe());
        let own = words.slice(thread * (2 * LEN + 2)..);
        let (inbox, outbox) = (own.slice(..LEN), own.slice(LEN..2 * LEN));
        let (signal, fetched) = (own.at(2 * LEN), own.at(2 * LEN + 1));
        let sent = stamps(me, ring.receiver, thread, LEN);
        context.write(outbox, &sent)?;
        context.put(inbox, &sent[..1], next)?;
        context.put_nbi(inbox.slice(1..), outbox.slice(1..LEN / 2), next)?;
        context.fence()?;
        let rest = inbox.slice(LEN / 2..);
        context.put_signal(rest, &sent[LEN / 2..], signal, 1, SignalOp::Add, next)?;
        context.wait_until(signal, Cmp::Eq, 1)?;
        let expected = stamps(ring.sender, me, thread, LEN);
        assert_same(&context.read(inbox)?, &expected, "what a context put");
        context.quiet()?;
        assert_eq!(context.g(inbox.at(LEN - 1), next)?, sent[LEN - 1]);
        for _ in 0..rounds {
            context.atomic_add(visits, me as u64, next)?;
            context.atomic_nbi(fetched, visits, Atomic::inc(), next)?;
            context.quiet()?;
            while !context.try_lock(&lock)? {
                thread::yield_now();
            }
            pe.p(under_lock, pe.g(under_lock, 0)? + 1, 0)?;
            pe.quiet()?;
            context.clear_lock(&lock)?;
        }
        let n = ring.team.n_pes();
        assert_refused(context.p(inbox, 0, n), &[&format!("there are {n} PEs")]);
        Ok(())
    };
    in_threads(0..THREADS, communicate)?;
    pe.barrier_all()?;
    let turns = (THREADS * rounds) as u64;
    assert_eq!(pe.g(visits, me)?, turns * (ring.sender as u64 + 1));
    assert_eq!(pe.g(under_lock, 0)?, turns * pe.n as u64);
    assert_eq!(ring.team.ptr(&words, next)?, pe.ptr(&words, ring.receiver)?);
    Ok(pe.barrier_all()?)
}

#[test]
fn on_hosts_and_from_the_pool() {
    Job::on([1, 2, 3, 4, 7, 8]).run(|pe| {
        assert_eq!(pe.settings().max_num_contexts, 1024);
        the_pool_runs_dry_and_fills_again(pe)?;
        let service = kernels_overlap().then_some(AtomicsChoice::Service);
        for atomics in [pe.settings().atomics].into_iter().chain(service) {
            let builder = pe.process.side_world()?.settings(|settings| {
                settings.atomics = atomics;
                settings.max_num_contexts = 2;
            });
            let pe = Pe::new(builder.init()?)?;
            let ring = Ring::new(&pe)?;
            groups_share_a_small_pool(&pe, &ring)?;
            the_pool_runs_dry_and_fills_again(&pe)?;
            host_threads_use_their_own_contexts(&pe, &ring)?;
            pe.finalize()?;
        }
        Ok(())
    });
}
