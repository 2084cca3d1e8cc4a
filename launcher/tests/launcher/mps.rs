//! Sharing a GPU, against a mock of NVIDIA's control program.

use std::fs;
use std::io::Write;
use std::path::{Path, PathBuf};

use rocshmem_launcher::Job;
use rstest::{fixture, rstest};
use tempfile::TempDir;

use crate::support::*;

const REPORT: &str = r#"[ -e "$CUDA_MPS_PIPE_DIRECTORY/control" ] && printf client
    echo " ${CUDA_MPS_ACTIVE_THREAD_PERCENTAGE:--} ${CUDA_DEVICE_MAX_CONNECTIONS:--}""#;

/// Holds the mock, its journal, and the job's temporary files.
#[fixture]
fn host() -> TempDir {
    let host = tempfile::tempdir().unwrap();
    let mock = host.path().join("nvidia-cuda-mps-control");
    // Written by another process: a file that we had open for writing might be too busy to run.
    let install = script(1, r#"printf %s "$TEXT" >"$MOCK"; chmod +x "$MOCK""#);
    install
        .env("TEXT", include_str!("mock-mps-control.sh"))
        .env("MOCK", mock)
        .output()
        .unwrap();
    fs::create_dir(host.path().join("t mp")).unwrap();
    host
}

fn on(host: &Path, job: Job) -> Job {
    job.env("PATH", format!("{}:/usr/bin:/bin", host.display()))
        .env("TMPDIR", host.join("t mp"))
        .env("JOURNAL", host.join("journal"))
        .env("CUDA_MPS_PIPE_DIRECTORY", host)
        .env("CUDA_MPS_ACTIVE_THREAD_PERCENTAGE", "")
        .env("CUDA_DEVICE_MAX_CONNECTIONS", "")
}

/// The journal, and the number of temporary files that are left.
fn traces(host: &TempDir) -> (String, usize) {
    let journal = fs::read_to_string(host.path().join("journal")).unwrap_or_default();
    (
        journal,
        fs::read_dir(host.path().join("t mp")).unwrap().count(),
    )
}

#[rstest]
#[case(2, 1, "client - 8", "start\nquit\n")]
#[case(5, 2, "client - 8", "start\nquit\n")]
#[case(16, 1, "client - 3", "start\nquit\n")]
#[case(101, 1, "client - 1", "start\nquit\n")]
#[case(2, 2, " - -", "")]
#[case(2, 0, " - -", "")]
fn a_private_daemon_serves_pes_that_share(
    host: TempDir,
    #[case] n_pes: usize,
    #[case] gpus: usize,
    #[case] line: &str,
    #[case] journal: &str,
) {
    let (_, output) = on(host.path(), script(n_pes, REPORT))
        .nvidia_gpus(gpus)
        .output()
        .unwrap();
    assert_eq!(
        (output.stdout, &*output.stderr),
        (format!("{line}\n").repeat(n_pes), "")
    );
    assert_eq!(traces(&host), (journal.into(), 0));
}

#[rstest]
fn a_running_daemon_and_the_users_share_are_kept(host: TempDir) {
    fs::write(host.path().join("control"), "").unwrap();
    let job = on(host.path(), script(2, REPORT)).env("CUDA_MPS_ACTIVE_THREAD_PERCENTAGE", "20");
    assert_eq!(
        job.nvidia_gpus(1).output().unwrap().1.stdout,
        "client 20 8\n".repeat(2)
    );
    assert_eq!(traces(&host), (String::new(), 0));
}

#[rstest]
#[case("PATH", "/nowhere", "nvidia-cuda-mps-control is not on PATH")]
#[case("REFUSE", "no permission", "failed with status 1: no permission")]
fn without_a_daemon_the_cost_is_told_once(
    host: TempDir,
    #[case] name: &str,
    #[case] value: &str,
    #[case] reason: &str,
) {
    let job = on(host.path(), script(3, REPORT)).env(name, value);
    let (outcome, output) = job.nvidia_gpus(1).output().unwrap();
    assert_eq!((outcome.status, output.stdout), (0, " - -\n".repeat(3)));
    assert_eq!(output.stderr.lines().count(), 1);
    assert!(
        output.stderr.contains(reason) && output.stderr.contains("milliseconds"),
        "{}",
        output.stderr
    );
    assert_eq!(traces(&host), (String::new(), 0));
}

#[test]
fn a_killed_launcher_leaves_no_daemon() {
    let mut launcher = Launcher::start(|| {
        let host = PathBuf::from(std::io::read_to_string(std::io::stdin()).unwrap());
        let job = on(&host, script(2, "echo ready >&2; exec sleep 60"));
        job.nvidia_gpus(1).grace(SHORT_GRACE).run().unwrap().status
    });
    let host = host();
    write!(
        launcher.0.stdin.take().unwrap(),
        "{}",
        host.path().display()
    )
    .unwrap();
    assert_eq!(launcher.next_line(), "ready");
    assert_eq!(traces(&host), ("start\n".into(), 1));
    drop(launcher);
    eventually(|| traces(&host) == ("start\nquit\n".into(), 0));
}
