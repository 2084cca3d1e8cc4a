//! Jobs that succeed: their environment, input and output.

use std::io::{Read, Write};
use std::thread;

use rocshmem_launcher::Job;
use rstest::rstest;

use crate::support::*;

#[test]
fn each_pe_gets_its_place() {
    let job = script(
        5,
        "echo $ROCSHMEM_PE/$ROCSHMEM_N_PES $ROCSHMEM_BOOTSTRAP_HOSTID $A",
    );
    let (outcome, output) = job.nodes(2).env("A", "a").output().unwrap();
    assert_eq!(
        (outcome.status, outcome.failed_pe, outcome.failure),
        (0, None, None)
    );
    let expected = [
        "0/5 node0 a",
        "1/5 node0 a",
        "2/5 node0 a",
        "3/5 node1 a",
        "4/5 node1 a",
    ];
    assert_eq!(sorted_lines(&output.stdout), expected);
}

#[rstest]
#[case::many_pes(1, 64)]
#[case::many_jobs(8, 3)]
fn pes_meet_again_and_again(#[case] jobs: usize, #[case] n_pes: usize) {
    as_pe(|pe| {
        for _ in 0..2 {
            for world in [meet().unwrap(), meet().unwrap()] {
                assert_eq!(
                    world.all_gather("numbers", &[pe as u8]).unwrap().concat(),
                    Vec::from_iter(0..n_pes as u8)
                );
                world.finalize().unwrap();
            }
        }
        0
    });
    let job = this_test(n_pes);
    thread::scope(|scope| {
        for _ in 0..jobs {
            scope.spawn(|| {
                let (outcome, output) = job.output().unwrap();
                assert_eq!((outcome.status, &*output.stderr), (0, ""));
            });
        }
    });
}

#[test]
fn lines_stay_whole() {
    let pieces = "for line in 1 2 3; do for piece in 1 2; do printf $ROCSHMEM_PE; sleep 0.02; done; echo; done";
    let (_, output) = script(3, &format!("{pieces}; printf end >&2"))
        .output()
        .unwrap();
    assert_eq!(
        sorted_lines(&output.stdout),
        [["00"; 3], ["11"; 3], ["22"; 3]].concat()
    );
    assert_eq!(output.stderr, "end\nend\nend");
}

#[test]
fn a_very_long_line_passes() {
    let (_, output) = script(1, "head -c 3000000 /dev/zero").output().unwrap();
    assert!(output.stdout == "\0".repeat(3_000_000));
}

#[test]
fn input_goes_to_pe_0_and_any_bytes_come_back() {
    let text = "[ $ROCSHMEM_PE = 0 ] && sleep 0.1 && cat >&2 || cat";
    let mut launcher = Launcher::start(|| script(3, text).run().unwrap().status);
    launcher
        .0
        .stdin
        .take()
        .unwrap()
        .write_all(b"\xff\xfe\nlast")
        .unwrap();
    let mut echoed = Vec::new();
    launcher
        .0
        .stderr
        .take()
        .unwrap()
        .read_to_end(&mut echoed)
        .unwrap();
    assert_eq!(echoed, b"\xff\xfe\nlast");
}

#[test]
fn a_closed_output_ends_the_writers() {
    let mut launcher =
        Launcher::start(|| script(2, "echo ready >&2; exec yes").run().unwrap().status);
    assert_eq!(launcher.next_line(), "ready");
    launcher.0.stdout.take();
    assert_eq!(launcher.0.wait().unwrap().code(), Some(128 + libc::SIGPIPE));
}

#[test]
fn background_children_end_with_the_job() {
    let (outcome, output) = script(2, "sleep 60 & echo $!").output().unwrap();
    assert_eq!((outcome.status, output.stdout.lines().count()), (0, 2));
    eventually(|| output.stdout.lines().all(is_gone));
}

#[rstest]
#[case(Job::new("true", 0), "cannot place 0 PEs")]
#[case(Job::new("true", 2).nodes(3), "2 PEs on 3 nodes")]
#[case(Job::new("true", 2).nodes(0), "2 PEs on 0 nodes")]
#[case(
    Job::new("/no/such/program", 2),
    "cannot start /no/such/program: No such file"
)]
fn an_impossible_job_is_an_error(#[case] job: Job, #[case] words: &str) {
    let error = job.output().unwrap_err().to_string();
    assert!(error.contains(words), "{error}");
}
