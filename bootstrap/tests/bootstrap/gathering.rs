//! All-gathers in a healthy job.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::{fs, thread, time::Duration};

use rocshmem_bootstrap::UniqueId;
use rstest::rstest;

use crate::support::*;

#[rstest]
fn gathers_from_all(#[values(1, 2, 8, 64)] n_pes: usize) {
    let jobs = world(n_pes, &settings());
    threads(n_pes, |pe| {
        assert_eq!(
            (jobs[pe].pe(), jobs[pe].n_pes(), jobs[pe].name()),
            (pe, n_pes, "tcp")
        );
        exercise(&jobs[pe]);
    });
}

#[rstest]
fn an_all_to_all_gives_each_pe_its_own_parts(#[values(1, 7)] n_pes: usize) {
    let jobs = world(n_pes, &settings());
    let part = |from: usize, to: usize| {
        format!("{from}>{to}")
            .repeat((1 + from + to) % 3)
            .into_bytes()
    };
    threads(n_pes, |pe| {
        assert_says(
            jobs[pe].all_to_all("parts", Vec::new()),
            &format!("takes {n_pes} parts"),
        );
        let found = jobs[pe].all_to_all("parts", (0..n_pes).map(|to| part(pe, to)).collect());
        assert_eq!(
            found.unwrap(),
            Vec::from_iter((0..n_pes).map(|from| part(from, pe)))
        );
        exercise(&jobs[pe]);
    });
}

#[test]
fn a_barrier_holds_until_all_have_come() {
    let (jobs, arrived) = (world(4, &settings()), AtomicUsize::new(0));
    threads(4, |pe| {
        for round in 1..=100 {
            arrived.fetch_add(1, Ordering::SeqCst);
            jobs[pe].barrier("barrier").unwrap();
            assert!(arrived.load(Ordering::SeqCst) >= 4 * round);
        }
    });
}

#[test]
fn channels_and_disjoint_members_run_at_once() {
    let jobs = world(4, &settings());
    threads(12, |thread| {
        let (pe, tag) = (thread % 4, thread as u64 / 4);
        let members = match tag {
            0 => vec![pe, pe ^ 2],
            _ => vec![2, 0, 3, 1],
        };
        (0..100).for_each(|round| exchange(&jobs[pe], tag, &members, round));
    });
}

#[test]
fn gathers_more_than_sockets_hold() {
    let jobs = world(3, &settings());
    let part = |pe: usize| vec![pe as u8; (pe + 1) << 22];
    threads(3, |pe| {
        assert!(jobs[pe].all_gather("big", &part(pe)).unwrap() == [0, 1, 2].map(part))
    });
}

#[rstest]
#[case(&[0, 2], "PE 2 is out of range")]
#[case(&[0, 1, 0], "PE 0 is a member twice")]
#[case(&[1], "not a member")]
#[case(&[], "not a member")]
fn bad_members_are_refused(#[case] members: &[usize], #[case] words: &str) {
    let jobs = world(2, &settings());
    assert_says(jobs[0].all_gather_among("split", 0, members, &[]), words);
    threads(2, |pe| exercise(&jobs[pe]));
}

#[test]
fn a_second_thread_in_the_same_call_is_refused() {
    let jobs = world(2, &settings());
    let results = threads(2, |_| {
        // The other thread stays in its call until PE 1 comes.
        jobs[0]
            .barrier("twice")
            .inspect_err(|_| jobs[1].barrier("twice").unwrap())
    });
    assert_says(
        results.into_iter().find(Result::is_err).unwrap(),
        "another thread",
    );
}

#[test]
fn two_worlds_are_independent() {
    let (failing, healthy) = (world(2, &settings()), world(2, &settings()));
    failing[1].liveness().fail("on purpose");
    assert_says(failing[0].barrier("barrier"), "on purpose");
    threads(2, |pe| exercise(&healthy[pe]));
}

#[test]
fn cycles_leak_nothing() {
    as_pe(|| {
        let cycle = |n_pes| {
            let id = UniqueId::new(&settings()).unwrap();
            threads(n_pes, |pe| {
                exercise(&join(id, pe, n_pes, &settings()).unwrap())
            });
        };
        let count = || {
            ["fd", "task"].map(|kind| fs::read_dir(format!("/proc/self/{kind}")).unwrap().count())
        };
        let before = count();
        (0..200).for_each(|round| cycle([4, 2][round % 2]));
        // A thread stays listed for a moment after it is joined.
        thread::sleep(Duration::from_millis(100));
        assert_eq!(count(), before);
    });
    Process::start(&mut this_test()).finish();
}

#[test]
fn a_waiting_job_sleeps() {
    as_pe(|| {
        let schedule = |task: fs::DirEntry| fs::read_to_string(task.path().join("status")).unwrap();
        let switches = || -> usize {
            let all: String = fs::read_dir("/proc/self/task")
                .unwrap()
                .flatten()
                .map(schedule)
                .collect();
            let counts = all.lines().filter(|line| line.contains("ctxt_switches"));
            counts
                .map(|line| {
                    line.split_whitespace()
                        .last()
                        .unwrap()
                        .parse::<usize>()
                        .unwrap()
                })
                .sum()
        };
        let jobs = world(4, &settings());
        threads(4, |pe| {
            if pe == 0 {
                thread::sleep(Duration::from_millis(300));
                let before = switches();
                thread::sleep(Duration::from_millis(500));
                assert!(switches() - before < 10);
            }
            jobs[pe].barrier("barrier").unwrap();
        });
    });
    Process::start(&mut this_test()).finish();
}
