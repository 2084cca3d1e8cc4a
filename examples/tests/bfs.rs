//! The breadth-first search example, as a user starts it.

mod support;

use std::process::Command;

use rstest::rstest;
use support::example;

#[rstest]
#[case::waves_of_64("--vertices 1000", "ROCSHMEM_CPU_WAVE_SIZE=64")]
#[case::waves_of_32("--pes 3 --vertices 1001 --root 500", "ROCSHMEM_CPU_WAVE_SIZE=32")]
#[case::many_levels("--pes 2 --vertices 500 --degree 2", "ROCSHMEM_STATS=1")]
#[case::more_pes_than_vertices("--pes 3 --vertices 2 --degree 0", "ROCSHMEM_STATS=0")]
#[case::over_the_network("--pes 2 --vertices 200", "ROCSHMEM_DISABLE_IPC=1")]
#[case::in_strict_mode("--pes 2 --vertices 100 --degree 4", "ROCSHMEM_CHECK=1")]
fn it_equals_the_reference(#[case] arguments: &str, #[case] setting: &str) {
    let mut command = Command::new(example("bfs"));
    command
        .args(arguments.split(' '))
        .envs(setting.split_once('='));
    let output = command.env("ROCSHMEM_TIMEOUT", "60").output().unwrap();
    assert!(output.status.success(), "{output:?}");
    assert!(String::from_utf8_lossy(&output.stdout).contains("check: passed"));
}

#[test]
fn a_root_outside_the_graph_is_refused() {
    let mut command = Command::new(example("bfs"));
    let output = command
        .args(["--vertices", "5", "--root", "5"])
        .output()
        .unwrap();
    assert_eq!(output.status.code(), Some(1));
    assert!(String::from_utf8_lossy(&output.stderr).contains("--root 5 is not among"));
}
