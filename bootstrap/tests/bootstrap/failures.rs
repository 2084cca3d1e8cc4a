//! PEs that leave, die, stall or give up.

use std::sync::mpsc;
use std::{io, process, thread, time::Duration};

use rocshmem_bootstrap::Failure;
use rocshmem_settings::Settings;
use rstest::rstest;
use rustix::process::{Pid, Signal, kill_process};

use crate::support::*;

fn wait_for_input_to_close() {
    io::read_to_string(io::stdin()).unwrap();
}

#[rstest]
fn a_dropped_pe_fails_pending_and_future_calls(#[values(0, 2)] leaving_pe: usize) {
    let mut jobs = world(4, &settings());
    let leaving = jobs.remove(leaving_pe);
    let lost = Failure::Lost { pe: leaving_pe };
    within_two_seconds(|| {
        thread::spawn(move || {
            thread::sleep(Duration::from_millis(50));
            drop(leaving);
        });
        threads(3, |index| {
            assert_eq!(failure(jobs[index].barrier("pending")), lost);
            assert_eq!(failure(jobs[index].finalize()), lost);
        })
    });
}

#[rstest]
fn a_killed_pe_is_named(#[values(0, 2)] victim: usize) {
    as_pe(|| {
        let job = from_environment().unwrap();
        job.barrier("start").unwrap();
        eprintln!("ready");
        if job.pe() == victim {
            wait_for_input_to_close();
        }
        assert_eq!(
            failure(job.barrier("pending")),
            Failure::Lost { pe: victim }
        );
    });
    let mut pes = numbered(4);
    pes.iter_mut()
        .for_each(|pe| assert_eq!(pe.next_line(), "ready\n"));
    drop(pes.remove(victim));
    within_two_seconds(|| pes.into_iter().map(Process::finish).count());
}

#[test]
fn a_latecomer_hears_who_died_during_the_meeting() {
    as_pe(|| {
        let pending = prepare_from_environment().unwrap();
        eprintln!("ready");
        if std::env::var("ROCSHMEM_PE").unwrap() == "2" {
            wait_for_input_to_close();
        }
        assert_eq!(failure(pending.connect()), Failure::Lost { pe: 1 });
    });
    let mut pes = numbered(3);
    pes.iter_mut()
        .for_each(|pe| assert_eq!(pe.next_line(), "ready\n"));
    thread::sleep(Duration::from_secs(1)); // PE 1 registers.
    drop(pes.remove(1));
    thread::sleep(Duration::from_millis(300)); // PE 0 hears of it, and is about to stop its hub.
    pes.into_iter().rev().for_each(|pe| drop(pe.finish()));
}

#[rstest]
fn a_notice_survives_an_immediate_exit(
    #[values(0, 2)] sender: usize,
    #[values(true, false)] exit: bool,
) {
    as_pe(|| {
        let job = from_environment().unwrap();
        job.barrier("start").unwrap();
        if job.pe() == sender {
            job.liveness().on_failure(|_| process::exit(0));
            if exit {
                job.liveness().request_exit(7)
            } else {
                job.liveness().fail("why")
            }
        }
        let expected = match exit {
            true => Failure::Exit {
                pe: sender,
                status: 7,
            },
            false => Failure::Reported {
                pe: sender,
                cause: "why".into(),
            },
        };
        assert_eq!(failure(job.barrier("pending")), expected);
    });
    for (pe, process) in numbered(4).into_iter().enumerate() {
        let activity =
            format!("rocshmem: PE {pe} was in pending when PE {sender} failed the job: why\n");
        assert_eq!(
            process.finish(),
            if exit || pe == sender { "" } else { &activity }
        );
    }
}

#[test]
fn a_complete_gather_outlives_a_member_that_leaves_at_once() {
    for _ in 0..30 {
        let id = rocshmem_bootstrap::UniqueId::new(&settings()).unwrap();
        threads(6, |pe| {
            let job = join(id, pe, 6, &settings()).unwrap();
            assert_eq!(job.all_gather("errors", &[1; 50_000]).unwrap().len(), 6);
        });
    }
}

#[test]
fn the_first_failure_reaches_callbacks_and_stays() {
    let (jobs, (heard, hearing)) = (world(3, &settings()), mpsc::channel());
    let listen = |job: &Job| {
        let heard = heard.clone();
        job.liveness()
            .on_failure(move |failure| heard.send(failure.clone()).unwrap());
    };
    jobs.iter().for_each(listen);
    assert_eq!(jobs[0].liveness().failure(), None);
    jobs[1].liveness().fail("first");
    let first = Failure::Reported {
        pe: 1,
        cause: "first".into(),
    };
    for _ in &jobs {
        assert_eq!(hearing.recv_timeout(Duration::from_secs(2)).unwrap(), first);
    }
    jobs[2].liveness().request_exit(0);
    listen(&jobs[2]);
    assert_eq!(Vec::from_iter(hearing.try_iter()), [first]);
}

#[rstest]
fn leaving_after_finalize_is_no_failure(#[values(0, 1)] leaving_pe: usize) {
    let mut jobs = world(3, &settings());
    threads(3, |pe| jobs[pe].finalize().unwrap());
    jobs.remove(leaving_pe);
    thread::sleep(Duration::from_millis(100));
    for job in jobs {
        assert_eq!(job.liveness().failure(), None);
        assert_says(job.barrier("late"), "late: the job has been finalized");
    }
}

#[test]
fn finalize_does_not_pair_with_another_call() {
    let jobs = world(2, &settings());
    threads(2, |pe| {
        assert_says(
            if pe == 0 {
                jobs[0].finalize()
            } else {
                jobs[1].barrier("malloc")
            },
            "called malloc",
        );
    });
}

#[test]
fn a_timeout_fails_all_and_names_the_missing() {
    let jobs = world(
        4,
        &Settings {
            timeout: Some(Duration::from_secs(1)),
            ..settings()
        },
    );
    let words = "(ROCSHMEM_TIMEOUT), waiting for PEs 1, 3";
    threads(2, |index| {
        assert_says(jobs[2 * index].barrier("malloc"), words)
    });
    assert_says(jobs[3].barrier("late"), "malloc timed out after 1.");
}

#[rstest]
#[case::guest(1, "for PE 1\n")]
#[case::root(0, "for PE 0, which does not answer\n")]
fn a_stopped_pe_gets_one_report_and_may_go_on(#[case] stopped: usize, #[case] ending: &str) {
    as_pe(|| {
        let settings = Settings {
            stall_report: Duration::from_millis(100),
            ..Settings::from_env().unwrap()
        };
        let job = rocshmem_bootstrap::prepare(rocshmem_bootstrap::Meeting::Environment, &settings);
        let job = job.unwrap().connect().unwrap();
        eprintln!("ready");
        wait_for_input_to_close();
        job.barrier("checkpoint").unwrap();
        job.finalize().unwrap();
    });
    let mut pes = numbered(2);
    pes.iter_mut()
        .for_each(|pe| while !matches!(&*pe.next_line(), "ready\n" | "") {});
    let (sleeper, mut waiter) = (pes.remove(stopped), pes.remove(0));
    kill_process(Pid::from_child(&sleeper.0), Signal::STOP).unwrap();
    waiter.0.stdin.take();
    let report = waiter.next_line();
    assert!(
        report.ends_with(&format!(" s in checkpoint {ending}")),
        "{report}"
    );
    thread::sleep(Duration::from_millis(700));
    kill_process(Pid::from_child(&sleeper.0), Signal::CONT).unwrap();
    sleeper.finish();
    assert!(!waiter.finish().contains("checkpoint"));
}
