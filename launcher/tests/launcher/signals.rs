//! Signals to the launcher.

use std::os::unix::process::ExitStatusExt;
use std::thread;
use std::time::{Duration, Instant};

use rstest::rstest;
use rustix::process::{Pid, Signal, kill_process};

use crate::support::*;

fn send(launcher: &Launcher, signal: Signal) {
    kill_process(Pid::from_child(&launcher.0), signal).unwrap();
}

#[rstest]
fn pes_hear_of_a_signal_before_they_get_it(#[values(Signal::INT, Signal::TERM)] signal: Signal) {
    as_pe(|_| {
        let mut signals = signal_hook::iterator::Signals::new([signal.as_raw()]).unwrap();
        let world = meet().unwrap();
        eprintln!("ready");
        signals.forever().next();
        eprintln!("{:?}", world.liveness().failure());
        0
    });
    let mut launcher = Launcher::start(|| {
        this_test(2)
            .handle_signals(true)
            .grace(SHORT_GRACE * 2)
            .run()
            .unwrap()
            .status
    });
    assert_eq!([launcher.next_line(), launcher.next_line()], ["ready"; 2]);
    send(&launcher, signal);
    assert_eq!(
        [launcher.next_line(), launcher.next_line()],
        ["Some(Interrupted)"; 2]
    );
    assert_eq!(
        launcher.0.wait().unwrap().code(),
        Some(128 + signal.as_raw())
    );
}

#[test]
fn signals_end_the_process_again_after_the_job() {
    let mut launcher = Launcher::start(|| {
        script(1, "").handle_signals(true).run().unwrap();
        eprintln!("done");
        thread::sleep(Duration::from_secs(10));
        0
    });
    assert_eq!(launcher.next_line(), "done");
    send(&launcher, Signal::TERM);
    assert_eq!(launcher.0.wait().unwrap().signal(), Some(libc::SIGTERM));
}

#[rstest]
#[case::stubborn_child("trap '' TERM; sleep 60 & echo $! >&2; wait")]
#[case::own_group("exec setsid sh -c 'echo $$ >&2; exec sleep 60'")]
fn a_killed_launcher_leaves_no_pe(#[case] text: &str) {
    let mut launcher = Launcher::start(|| script(2, text).grace(SHORT_GRACE).run().unwrap().status);
    let pids = [launcher.next_line(), launcher.next_line()];
    assert!(!pids.iter().any(|pid| is_gone(pid)));
    send(&launcher, Signal::KILL);
    eventually(|| pids.iter().all(|pid| is_gone(pid)));
}

#[test]
fn pes_hear_that_the_launcher_was_killed() {
    as_pe(|_| {
        let world = meet().unwrap();
        world.liveness().on_failure(|_| std::process::exit(0));
        eprintln!("{}", std::process::id());
        loop {
            thread::park();
        }
    });
    let mut launcher = Launcher::start(|| this_test(2).run().unwrap().status);
    let pids = [launcher.next_line(), launcher.next_line()];
    let start = Instant::now();
    send(&launcher, Signal::KILL);
    eventually(|| pids.iter().all(|pid| is_gone(pid)));
    assert!(
        start.elapsed() < Duration::from_secs(2),
        "a signal ended them"
    );
}
