//! Jobs of torchrun's that set few or none of our variables.

use std::fs::{self, Permissions};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::Path;
use std::process::Command;

use rstest::rstest;

use crate::support::*;

/// A worker of three, of which its host has `local`.
fn worker(pe: usize, local: usize, temporary: &Path) -> Command {
    let mut command = this_test();
    let variables = "RANK=# WORLD_SIZE=3 MASTER_ADDR=localhost MASTER_PORT=29500";
    command
        .envs(assignments(variables, pe))
        .env("LOCAL_WORLD_SIZE", local.to_string())
        .env("TORCHELASTIC_RUN_ID", temporary)
        .env("TMPDIR", temporary);
    command
}

#[rstest]
#[case::one_host_needs_nothing(3, None)]
#[case::several_need_only_a_secret(1, Some(("ROCSHMEM_JOB_SECRET", "shared")))]
fn workers_meet(#[case] local: usize, #[case] secret: Option<(&str, &str)>) {
    as_pe(|| {
        let job = from_environment().unwrap();
        eprint!("{} of {}", job.pe(), job.n_pes());
        exercise(&job);
    });
    let folder = tempfile::tempdir().unwrap();
    let pes = [0, 1, 2].map(|pe| Process::start(worker(pe, local, folder.path()).envs(secret)));
    assert_eq!(pes.map(Process::finish), ["0 of 3", "1 of 3", "2 of 3"]);
    let files = fs::read_dir(&folder).unwrap().count();
    assert_eq!(files, usize::from(secret.is_none()));
}

#[test]
fn several_hosts_are_asked_for_a_secret_alone() {
    as_pe(|| assert_says(from_environment(), "the same ROCSHMEM_JOB_SECRET"));
    Process::start(&mut worker(1, 1, tempfile::tempdir().unwrap().path())).finish();
}

#[rstest]
#[case::readable_by_others(0o644, 64, false)]
#[case::short(0o600, 0, false)]
#[case::linked(0o600, 64, true)]
fn a_secret_that_others_may_know_is_refused(
    #[case] mode: u32,
    #[case] digits: usize,
    #[case] is_link: bool,
) {
    as_pe(|| assert_says(from_environment(), "cannot hold this user's secret"));
    let (folder, user) = (tempfile::tempdir().unwrap(), rustix::process::geteuid());
    let (planted, file) = (
        folder.path().join("planted"),
        format!("rocshmem-secret-{}", user.as_raw()),
    );
    fs::write(&planted, "0".repeat(digits)).unwrap();
    fs::set_permissions(&planted, Permissions::from_mode(mode)).unwrap();
    let place = if is_link { symlink } else { fs::rename };
    place(planted, folder.path().join(file)).unwrap();
    Process::start(&mut worker(1, 3, folder.path())).finish();
}
