//! Jobs that run at once with the same root address and secret.

use std::env;

use rstest::rstest;

use crate::meeting::dial;
use crate::support::*;

/// `job` is the variable in which the jobs differ.
#[rstest]
#[case::srun(
    "SLURM_PROCID=# SLURM_STEP_NUM_TASKS=2 SLURM_JOB_ID=7",
    "SLURM_STEP_ID"
)]
#[case::srun_with_a_hook(
    "RANK=# WORLD_SIZE=2 SLURM_PROCID=# SLURM_STEP_NUM_TASKS=2",
    "SLURM_STEP_ID"
)]
#[case::srun_with_our_numbers(
    "ROCSHMEM_PE=# ROCSHMEM_N_PES=2 SLURM_PROCID=# SLURM_STEP_NUM_TASKS=2",
    "SLURM_JOB_ID"
)]
#[case::mpirun("OMPI_COMM_WORLD_RANK=# OMPI_COMM_WORLD_SIZE=2", "PMIX_NAMESPACE")]
#[case::torchrun("RANK=# WORLD_SIZE=2 TORCHELASTIC_RUN_ID=none", "MASTER_PORT")]
#[case::hydra("PMI_RANK=# PMI_SIZE=2 MPI_LOCALNRANKS=2", "only the proxy's option")]
fn two_jobs_take_turns(#[case] variables: &'static str, #[case] job: &str) {
    as_pe(|| {
        let (name, job) = (env::var("JOB").unwrap(), from_environment().unwrap());
        let names = job.all_gather("names", name.as_bytes()).unwrap();
        assert_eq!(names, [name.as_bytes(); 2]);
        job.finalize().unwrap();
    });
    let root = free_address();
    let start = |name, pe| {
        let proxy = [
            "/bin/sh",
            "-c",
            r#"shift; "$@"; exit"#,
            "--control-port",
            name,
        ];
        let mut command = this_test_under(&proxy);
        at_root(&mut command, root).envs(assignments(variables, pe));
        command.envs([("JOB", name), (job, name), ("ROCSHMEM_STALL_REPORT", "0.1")]);
        Process::start(&mut command)
    };
    let first = start("1", 0);
    dial(root);
    let mut second = [start("2", 1), start("2", 0)];
    for pe in &mut second {
        let line = pe.next_line();
        assert!(line.contains("has waited"), "{line}");
    }
    for pe in [start("1", 1), first].into_iter().chain(second) {
        pe.finish();
    }
}

#[test]
fn a_second_pe_0_of_one_job_fails_at_once() {
    as_pe(|| assert_says(from_environment(), "two processes claim to be PE 0"));
    let root = free_address();
    let start = || {
        Process::start(at_root(&mut this_test(), root).envs(assignments("RANK=0 WORLD_SIZE=2", 0)))
    };
    let _first = start();
    dial(root);
    start().finish();
}

#[test]
fn a_step_on_other_hosts_than_the_root_fails_at_once() {
    // Preparing opens no connection.
    as_pe(|| {
        assert_says(
            prepare_from_environment(),
            "not the host on which srun has started PE 0",
        )
    });
    let step = "SLURM_PROCID=0 SLURM_STEP_NUM_TASKS=2 ROCSHMEM_ROOT_ADDR=192.0.2.99:29600 ROCSHMEM_JOB_SECRET=s";
    Process::start(this_test().envs(assignments(step, 0))).finish();
}
