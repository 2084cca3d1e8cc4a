//! The variables of other launchers.

use std::{fs, thread};

use rocshmem_bootstrap::{UniqueId, launched};
use rstest::rstest;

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
        let job = from_environment().unwrap();
        eprint!("{} of {}", job.pe(), job.n_pes());
        exercise(&job);
    });
    let pes = processes(3, |pe| {
        let outer_step = [("SLURM_PROCID", 0), ("SLURM_STEP_NUM_TASKS", 1)];
        let all = outer_step
            .into_iter()
            .chain([(rank, pe), (size, 3), (local, 3)]);
        all.map(|(name, value)| (name, value.to_string())).collect()
    });
    assert_eq!(
        Vec::from_iter(pes.into_iter().map(Process::finish)),
        ["0 of 3", "1 of 3", "2 of 3"]
    );
}

#[rstest]
#[case::no_launcher(&[])]
#[case::sbatch(&[("SLURM_PROCID", "0"), ("SLURM_NTASKS", "4")])]
#[case::salloc(&[("SLURM_PROCID", "0"), ("SLURM_STEP_NUM_TASKS", "4"), ("SLURM_STEP_ID", "4294967290")])]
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
fn never_runs_alone_under_a_launcher(#[case] variables: &[(&str, &str)], #[case] words: &str) {
    as_pe(|| assert_says(from_environment(), words));
    Process::start(this_test().envs(variables.iter().copied())).finish();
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
