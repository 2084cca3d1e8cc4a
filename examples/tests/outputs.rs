//! An example whose output is full says so.

mod support;

use std::fs::File;
use std::process::Command;

use rstest::rstest;

#[rstest]
#[case("bfs", &["--vertices", "8"])]
#[case("cg", &["--size", "4"])]
#[case("jacobi", &["--size", "8", "--iterations", "1"])]
#[case("moe", &["--rounds", "1"])]
fn a_full_output_is_named(#[case] name: &str, #[case] arguments: &[&str]) {
    let output = Command::new(support::example(name))
        .args(arguments)
        .envs([("ROCSHMEM_PE", "0"), ("ROCSHMEM_N_PES", "1")])
        .stdout(File::create("/dev/full").unwrap())
        .output()
        .unwrap();
    let stderr = String::from_utf8_lossy(&output.stderr);
    assert_eq!(output.status.code(), Some(1), "{stderr}");
    assert!(
        stderr.contains("standard output: No space left"),
        "{stderr}"
    );
}
