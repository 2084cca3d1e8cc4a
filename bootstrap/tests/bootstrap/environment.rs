//! The variables of other launchers.

use std::os::unix::process::CommandExt;
use std::{fs, thread};

use rocshmem_bootstrap::{UniqueId, launched};
use rstest::rstest;
use rustix::pty::OpenptFlags;

use crate::support::*;

#[rstest]
#[case::torchrun("RANK", "WORLD_SIZE", "LOCAL_WORLD_SIZE")]
#[case::open_mpi(
    "OMPI_COMM_WORLD_RANK",
    "OMPI_COMM_WORLD_SIZE",
    "OMPI_COMM_WORLD_LOCAL_SIZE"
)]
#[case::pmi("PMI_RANK", "PMI_SIZE", "MPI_LOCALNRANKS")]
#[case::slurm("SLURM_PROCID", "SLURM_STEP_NUM_TASKS", "SLURM_STEP_TASKS_PER_NODE")]
fn meets_by_rank_variables(
    #[case] rank: &'static str,
    #[case] size: &'static str,
    #[case] local: &'static str,
) {
    as_pe(|| {
        assert!(launched());
        assert!(format!("{:?}", UniqueId::new(&settings()).unwrap()).contains("127.0.0.1"));
        say_place();
    });
    let pes = processes(3, |pe| {
        let outer_step = [("SLURM_PROCID", 0), ("SLURM_STEP_NUM_TASKS", 1)];
        let all = outer_step
            .into_iter()
            .chain([(rank, pe), (size, 3), (local, 3)]);
        all.map(|(name, value)| (name, value.to_string())).collect()
    });
    assert_eq!(Vec::from_iter(pes.into_iter().map(Process::finish)), PLACES);
}

#[rstest]
#[case::no_launcher(&[])]
#[case::sbatch(&[("SLURM_PROCID", "0"), ("SLURM_NTASKS", "4")])]
#[case::salloc(&[("SLURM_PROCID", "0"), ("SLURM_STEP_NUM_TASKS", "4"), ("SLURM_STEP_ID", "4294967290")])]
#[case::srun_pty(&[("SLURM_PROCID", "0"), ("SLURM_STEP_NUM_TASKS", "1"), ("SLURM_PTY_PORT", "1")])]
#[case::srun_pty_with_pmi(&[("SLURM_PROCID", "0"), ("SLURM_STEP_NUM_TASKS", "1"), ("SLURM_PTY_PORT", "1"), ("PMI_RANK", "0"), ("PMI_SIZE", "1")])]
#[case::srun_pty_with_pmix(&[("SLURM_PROCID", "0"), ("SLURM_STEP_NUM_TASKS", "1"), ("SLURM_PTY_PORT", "1"), ("PMIX_RANK", "0"), ("PMIX_NAMESPACE", "slurm.pmix.1.0")])]
#[case::srun_pty_in_a_container(&[("SLURM_PROCID", "0"), ("SLURM_STEP_NUM_TASKS", "1"), ("SLURM_PTY_PORT", "1"), ("RANK", "0"), ("WORLD_SIZE", "1")])]
fn is_alone(#[case] variables: &[(&str, &str)]) {
    as_pe(|| {
        let job = from_environment().unwrap();
        assert_eq!((launched(), job.pe(), job.n_pes()), (false, 0, 1));
        exercise(&job);
    });
    Process::start(this_test().envs(variables.iter().copied())).finish();
}

#[rstest]
#[case::torchrun(&[("RANK", "0"), ("WORLD_SIZE", "2")], "ROCSHMEM_ROOT_ADDR")]
#[case::no_secret(&[("RANK", "0"), ("WORLD_SIZE", "2"), ("ROCSHMEM_ROOT_ADDR", "localhost:1")], "ROCSHMEM_JOB_SECRET")]
#[case::srun(&[("SLURM_PROCID", "1"), ("SLURM_STEP_NUM_TASKS", "2")], "srun started 2 PEs")]
#[case::bad_rank(&[("RANK", "first"), ("WORLD_SIZE", "2")], "RANK=\"first\"")]
#[case::half(&[("ROCSHMEM_PE", "1")], "ROCSHMEM_N_PES")]
#[case::hook(&[("RANK", "0"), ("WORLD_SIZE", "1"), ("SLURM_PROCID", "1"), ("SLURM_STEP_NUM_TASKS", "2")], "srun started 2 PEs")]
#[case::step_from_a_pty_shell(&[("SLURM_PROCID", "0"), ("SLURM_STEP_NUM_TASKS", "2"), ("SLURM_PTY_PORT", "1")], "srun started 2 PEs")]
#[case::pmi_port(&[("PMI_ID", "1"), ("PMI_PORT", "localhost:1"), ("ROCSHMEM_ROOT_ADDR", "localhost:1")], "ROCSHMEM_N_PES")]
#[case::pmix(&[("PMIX_RANK", "1"), ("PMIX_NAMESPACE", "prterun"), ("ROCSHMEM_ROOT_ADDR", "localhost:1")], "ROCSHMEM_N_PES")]
fn never_runs_alone_under_a_launcher(#[case] variables: &[(&str, &str)], #[case] words: &str) {
    as_pe(|| assert_says(from_environment(), words));
    let mut pe = this_test();
    // Not a command of the shell in which the tests may be running.
    // SAFETY: the closure makes one system call, which is allowed after a fork.
    unsafe { pe.pre_exec(|| Ok(rustix::process::setsid().map(drop)?)) };
    Process::start(pe.envs(variables.iter().copied())).finish();
}

#[rstest]
#[case::hook_under_mpirun("RANK=0 WORLD_SIZE=1 OMPI_COMM_WORLD_RANK=# OMPI_COMM_WORLD_SIZE=3")]
#[case::hook_under_hydra("RANK=0 WORLD_SIZE=1 PMI_RANK=# PMI_SIZE=3 MPI_LOCALNRANKS=3")]
#[case::program_under_mpirun("RANK=# WORLD_SIZE=3 OMPI_COMM_WORLD_RANK=0 OMPI_COMM_WORLD_SIZE=1")]
#[case::part_of_a_step("RANK=# WORLD_SIZE=3 SLURM_PROCID=1# SLURM_STEP_NUM_TASKS=16")]
#[case::program_in_a_pty_shell(
    "RANK=# WORLD_SIZE=3 SLURM_PROCID=0 SLURM_STEP_NUM_TASKS=1 SLURM_PTY_PORT=1"
)]
#[case::pmi_port("PMI_ID=# PMI_PORT=localhost:1 ROCSHMEM_N_PES=3")]
fn the_innermost_launcher_numbers_the_pes(#[case] variables: &'static str) {
    as_pe(say_place);
    let pes = processes(3, |pe| assignments(variables, pe));
    assert_eq!(Vec::from_iter(pes.into_iter().map(Process::finish)), PLACES);
}

#[rstest]
#[case::hook("RANK=0 WORLD_SIZE=2")]
#[case::torchrun("RANK=0 WORLD_SIZE=1 TORCHELASTIC_RUN_ID=none")]
fn variables_that_mpirun_has_inherited_do_not_count(#[case] variables: &'static str) {
    as_pe(say_place);
    let mpirun = r#"OMPI_COMM_WORLD_RANK=$0 OMPI_COMM_WORLD_SIZE=3 "$@"; exit"#;
    let root = free_address();
    let pes = [0, 1, 2].map(|pe| {
        let mut command = this_test_under(&["/bin/sh", "-c", mpirun, &pe.to_string()]);
        Process::start(at_root(&mut command, root).envs(assignments(variables, pe)))
    });
    assert_eq!(pes.map(Process::finish), PLACES);
}

#[test]
fn a_command_in_the_shell_of_a_step_of_several_tasks_is_no_pe() {
    as_pe(|| assert!(!launched()));
    let terminal = rustix::pty::openpt(OpenptFlags::RDWR | OpenptFlags::NOCTTY).unwrap();
    rustix::pty::unlockpt(&terminal).unwrap();
    let name = rustix::pty::ptsname(&terminal, []).unwrap();
    // A session leader takes the first terminal that it opens. -m turns job control on.
    let shell = r#"exec 3<>"$0"; set -m; "$@"; exit"#;
    let mut command = this_test_under(&[
        "setsid",
        "-w",
        "/bin/sh",
        "-c",
        shell,
        name.to_str().unwrap(),
    ]);
    let step = "SLURM_PROCID=0 SLURM_STEP_NUM_TASKS=4 SLURM_PTY_PORT=1";
    Process::start(command.envs(assignments(step, 0))).finish();
}

const PLACES: [&str; 3] = ["0 of 3", "1 of 3", "2 of 3"];

fn say_place() {
    let job = from_environment().unwrap();
    eprint!("{} of {}", job.pe(), job.n_pes());
    exercise(&job);
}

#[test]
fn a_one_host_job_listens_on_loopback_only() {
    as_pe(|| drop(from_environment()));
    let port = free_address().port();
    let _root = Process::start(
        this_test()
            .envs([
                ("RANK", "0"),
                ("WORLD_SIZE", "2"),
                ("LOCAL_WORLD_SIZE", "2"),
                ("ROCSHMEM_JOB_SECRET", "s"),
            ])
            .env("ROCSHMEM_ROOT_ADDR", format!("0.0.0.0:{port}")),
    );
    let listening = format!(":{port:04X} 00000000:0000 0A");
    let table = std::iter::repeat_with(|| {
        thread::sleep(std::time::Duration::from_millis(20));
        fs::read_to_string("/proc/net/tcp").unwrap()
    });
    let table = table
        .take(500)
        .find(|table| table.contains(&listening))
        .unwrap();
    assert!(table.contains(&format!("0100007F{listening}")));
}
