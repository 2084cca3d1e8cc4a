//! The hook that runs while a thread waits.

use std::cell::Cell;
use std::panic::catch_unwind;
use std::time::{Duration, Instant};
use std::{io, thread};

use rocshmem_bootstrap::interrupt::{INTERVAL, is_hooked, poll, with_hook};
use rocshmem_bootstrap::{Error, Failure};
use rstest::rstest;
use rustix::process::{Pid, Signal, kill_process};

use crate::support::*;

/// Fails the job at the hook's 30th call. Calls 100 ms apart would take too long.
pub fn assert_hook_ends<T>(job: &Job, wait: impl FnOnce() -> Result<T, Error>) {
    let calls = Cell::new(0);
    let hook = || {
        if calls.replace(calls.get() + 1) == 29 {
            job.liveness().fail("Ctrl-C");
        }
    };
    let (pe, cause) = (job.pe(), "Ctrl-C".into());
    let result = within_two_seconds(|| with_hook(&hook, wait));
    assert_eq!(failure(result), Failure::Reported { pe, cause });
}

fn poll_when_due() {
    thread::sleep(INTERVAL);
    poll();
}

#[rstest]
fn a_hook_ends_a_wait(#[values(0, 1)] pe: usize, #[values(false, true)] finalizes: bool) {
    let jobs = world(2, &settings());
    assert_hook_ends(&jobs[pe], || match finalizes {
        true => jobs[pe].finalize(),
        false => jobs[pe].barrier("pending"),
    });
}

#[test]
fn a_hook_ends_a_send_to_a_stopped_hub() {
    as_pe(|| {
        let job = from_environment().unwrap();
        eprintln!("ready");
        io::read_to_string(io::stdin()).unwrap();
        assert_hook_ends(&job, || job.all_gather("big", &vec![0; 32 << 20]));
    });
    let mut pes = numbered(2);
    pes.iter_mut()
        .for_each(|pe| assert_eq!(pe.next_line(), "ready\n"));
    kill_process(Pid::from_child(&pes[0].0), Signal::STOP).unwrap();
    pes.remove(1).finish();
}

#[test]
fn an_inner_hook_hides_the_outer_until_its_call_ends() {
    let last = Cell::new("");
    with_hook(&|| last.set("outer"), || {
        with_hook(&|| last.set("inner"), poll_when_due);
        assert_eq!(last.get(), "inner");
        poll_when_due();
        assert_eq!(last.get(), "outer");
    });
    assert!(!is_hooked());
}

#[test]
fn a_hook_is_its_threads_alone() {
    with_hook(&|| {}, || {
        assert!(is_hooked() && !thread::spawn(is_hooked).join().unwrap());
    });
}

#[test]
fn a_panic_leaves_the_hooks_in_order() {
    with_hook(&|| panic!("in the hook"), || {
        assert!(catch_unwind(poll_when_due).is_err());
        assert!(is_hooked());
    });
    assert!(catch_unwind(|| with_hook(&|| {}, || panic!("in the call"))).is_err());
    assert!(!is_hooked());
}

#[test]
fn a_hook_is_not_re_entered() {
    let calls = Cell::new(0);
    let hook = || {
        calls.set(calls.get() + 1);
        poll_when_due();
    };
    with_hook(&hook, poll);
    assert_eq!(calls.get(), 1);
}

#[test]
fn calls_are_an_interval_apart() {
    let (calls, start) = (Cell::new(0), Instant::now());
    while calls.get() < 4 {
        with_hook(&|| calls.set(calls.get() + 1), poll);
    }
    assert!(start.elapsed() >= Duration::from_millis(60));
}
