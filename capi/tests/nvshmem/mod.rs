//! NVSHMEM's interface.

use std::path::PathBuf;
use std::sync::LazyLock;

use rstest::rstest;

use crate::{Link, build, compile, job, library, run};

static INIT: LazyLock<PathBuf> = LazyLock::new(|| compile(&["nvshmem_init.cpp"], &[]));
const LINKS: [(Link, &str); 3] = [
    (Link::SharedMemory, "4"),
    (Link::Tcp, "4"),
    (Link::Mixed, "2"),
];

#[rstest]
fn each_form_of_a_routine_works(#[values("-DON_HOST", "-DON_DEVICE")] side: &str) {
    let flags = [side, &library("so").display().to_string()];
    let program = build(&format!("nvshmem{side}"), &["nvshmem.cpp"], &flags);
    for (link, on_host) in LINKS {
        run(job(&program, 4, link).args([on_host]), 0);
    }
}

#[test]
fn init_has_two_stages_and_nests_with_rocshmems() {
    for (link, on_host) in LINKS {
        run(
            job(&INIT, 4, link)
                .args([on_host])
                .env("NVSHMEM_SYMMETRIC_SIZE", " 1.5g"),
            0,
        );
    }
}

#[test]
fn a_malformed_size_is_named() {
    let job = job(&INIT, 1, Link::SharedMemory).args(["1"]);
    let (_, errors) = run(job.env("NVSHMEM_SYMMETRIC_SIZE", "much"), 1);
    assert!(
        errors.contains("NVSHMEM_SYMMETRIC_SIZE=\"much\" is not a number"),
        "{errors}"
    );
}
