//! Meetings over MPI. Each test starts `mpirun` on itself.

use std::process::{Command, Output};
use std::{env, thread, time::Duration};

use rocshmem_bootstrap::mpi::{self, Threading, topology::Color, traits::*};
use rocshmem_bootstrap::{Failure, Meeting, prepare};
use rocshmem_settings::Settings;
use rstest::rstest;

use crate::support::*;

fn mpirun(n_pes: usize) -> Output {
    let test = this_test();
    Command::new("mpirun")
        .args([
            "--oversubscribe",
            "--timeout",
            "60",
            "-np",
            &n_pes.to_string(),
        ])
        .arg(test.get_program())
        .args(test.get_args())
        .envs([
            (IS_PE, "1"),
            ("OMPI_ALLOW_RUN_AS_ROOT", "1"),
            ("OMPI_ALLOW_RUN_AS_ROOT_CONFIRM", "1"),
            ("OMPI_MCA_oob_tcp_if_include", "lo"),
            ("OMPI_MCA_btl", "self,vader"),
            ("OMPI_MCA_pml", "ob1"),
            ("OMPI_MCA_odls_base_sigkill_timeout", "0"),
        ])
        // Several mpiruns that start at once race to create a shared session directory.
        .env(
            "OMPI_MCA_orte_tmpdir_base",
            tempfile::tempdir().as_ref().unwrap().path(),
        )
        .output()
        .expect("mpirun is installed")
}

fn succeeds(n_pes: usize) {
    let output = mpirun(n_pes);
    assert!(
        output.status.success(),
        "{}",
        String::from_utf8_lossy(&output.stderr)
    );
}

fn meet(meeting: Meeting, settings: &Settings) -> Job {
    let pending = prepare(meeting, settings).unwrap();
    thread::spawn(|| pending.connect().unwrap()).join().unwrap()
}

#[test]
fn owns_mpi_if_the_program_does_not() {
    as_pe(|| {
        for _ in 0..20 {
            let job = from_environment().unwrap();
            assert_eq!((job.name(), job.n_pes()), ("mpi", 3));
            assert_eq!(
                job.pe().to_string(),
                env::var("OMPI_COMM_WORLD_RANK").unwrap()
            );
            exercise(&job);
        }
        assert!(mpi::initialize().is_none());
        mpi::topology::SimpleCommunicator::world().barrier();
    });
    succeeds(3);
}

#[rstest]
fn shares_the_programs_mpi(#[values(Threading::Single, Threading::Multiple)] level: Threading) {
    as_pe(|| {
        let (universe, _) = mpi::initialize_with_threading(level).unwrap();
        let world = universe.world();
        let half = world
            .split_by_color(Color::with_value(world.rank() % 2))
            .unwrap();
        let (small, all) = (
            meet(Meeting::mpi(&half), &settings()),
            meet(Meeting::mpi_world(), &settings()),
        );
        drop(half);
        assert_eq!((small.pe(), small.n_pes()), (all.pe() / 2, 2));
        threads(3, |tag| {
            (0..30).for_each(|round| exchange(&all, tag as u64, &[3, 1, 0, 2], round))
        });
        let part = |pe: usize| vec![pe as u8; 1 << 20];
        assert!(small.all_gather("big", &part(small.pe())).unwrap() == [0, 1].map(part));
        exercise(&small);
        exercise(&all);
        world.barrier();
        drop(universe);
        assert_says(
            prepare(Meeting::mpi_world(), &settings()),
            "has finalized MPI",
        );
    });
    succeeds(4);
}

#[rstest]
fn a_dropped_pe_is_named(#[values(Threading::Single, Threading::Multiple)] level: Threading) {
    as_pe(|| {
        let _universe = mpi::initialize_with_threading(level).unwrap();
        let job = meet(Meeting::mpi_world(), &settings());
        job.barrier("start").unwrap();
        if job.pe() != 0 {
            assert_eq!(
                within_two_seconds(|| failure(job.barrier("pending"))),
                Failure::Lost { pe: 0 }
            );
        }
        drop(job);
    });
    succeeds(3);
}

#[test]
fn a_hook_ends_a_wait_for_mpis_messages() {
    as_pe(|| {
        let _universe = mpi::initialize_with_threading(Threading::Multiple).unwrap();
        let job = meet(Meeting::mpi_world(), &settings());
        if job.pe() == 0 {
            crate::interrupts::assert_hook_ends(&job, || job.barrier("pending"));
        }
        while job.liveness().failure().is_none() {
            thread::sleep(Duration::from_millis(10));
        }
    });
    succeeds(2);
}

#[test]
fn a_failed_job_exits_without_waiting_in_mpi_finalize() {
    as_pe(|| {
        let job = meet(
            Meeting::mpi_world(),
            &Settings {
                timeout: Some(Duration::from_secs(1)),
                ..settings()
            },
        );
        if job.pe() == 1 {
            thread::sleep(Duration::from_secs(30));
            eprintln!("PE 1 was waited for");
        }
        eprintln!("{}", job.barrier("malloc").unwrap_err());
    });
    let stderr = String::from_utf8(mpirun(2).stderr).unwrap();
    assert!(
        stderr.contains("waiting for PE 1") && !stderr.contains("was waited for"),
        "{stderr}"
    );
}

#[test]
fn the_program_may_finalize_mpi_first() {
    as_pe(|| {
        let (universe, _) = mpi::initialize_with_threading(Threading::Multiple).unwrap();
        let job = meet(Meeting::mpi_world(), &settings());
        exchange(&job, 0, &[0, 1], 1);
        drop(universe);
        exercise(&job);
    });
    succeeds(2);
}
