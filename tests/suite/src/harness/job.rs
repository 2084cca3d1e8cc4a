//! A test's description of its job, and the side of the harness that starts and judges it.

use std::cell::Cell;
use std::ffi::OsString;
use std::path::Path;
use std::process::Command;
use std::time::{Duration, Instant};
use std::{env, thread};

use parking_lot::{Condvar, Mutex};
use rocshmem::Failure;
use rocshmem::launch::Output;
use rocshmem::settings::names;

use super::options::OPTIONS;
use super::{Checked, Pe, Process, process};

/// A test has one, and ends by running it: in a PE, [`run`](Self::run) does not return.
#[must_use]
pub struct Job {
    pe_counts: Vec<usize>,
    env: Vec<(&'static str, String)>,
    nodes: usize,
    is_alone: bool,
    uses_mpirun: bool,
    lost_pe: Option<usize>,
    exit: Option<Failure>,
    stdout: &'static [&'static str],
    stderr: Vec<&'static str>,
    afterwards: Option<fn(&Path)>,
}

impl Job {
    /// Runs at each of these PE counts, or at those of `ROCSHMEM_TEST_PES`. On the CPU back end
    /// the runs alternate between waves of 32 and 64.
    pub fn on<const N: usize>(pe_counts: [usize; N]) -> Self {
        Self {
            pe_counts: OPTIONS.pe_counts.clone().unwrap_or(pe_counts.into()),
            ..Self::exactly(1)
        }
    }

    /// For a body that needs this many PEs, or gains nothing from other counts.
    pub fn exactly(n_pes: usize) -> Self {
        Self {
            pe_counts: vec![n_pes],
            env: Vec::new(),
            nodes: OPTIONS.nodes,
            is_alone: false,
            uses_mpirun: OPTIONS.uses_mpirun,
            lost_pe: None,
            exit: None,
            stdout: &[],
            stderr: Vec::new(),
            afterwards: None,
        }
    }

    pub fn env(mut self, name: &'static str, value: &str) -> Self {
        self.env.push((name, value.into()));
        self
    }

    /// Makes the PEs act as if they were on several hosts.
    pub fn nodes(mut self, nodes: usize) -> Self {
        self.nodes = nodes;
        self.without_mpirun()
    }

    /// Whether the suite's variables put a network between some of its PEs.
    pub fn uses_network(&self) -> bool {
        self.nodes > 1 || rocshmem::Settings::from_env().is_ok_and(|it| it.disable_ipc)
    }

    /// Runs while no other job does.
    pub fn alone(mut self) -> Self {
        self.is_alone = true;
        self
    }

    /// Uses our launcher, whatever the environment says.
    pub fn without_mpirun(mut self) -> Self {
        self.uses_mpirun = false;
        self
    }

    /// Uses `mpirun`, whatever the environment says.
    #[cfg(feature = "mpi")]
    pub fn under_mpirun(mut self) -> Self {
        self.uses_mpirun = true;
        self
    }

    /// Expects the job to fail, and the launcher to blame `pe`, which calls
    /// [`Process::mark_finished`] before it goes.
    pub fn losing(mut self, pe: usize) -> Self {
        self.lost_pe = Some(pe);
        self.without_mpirun()
    }

    /// Expects `pe` to end the job with a global exit, and `stdout` to hold these phrases. PEs call
    /// [`Process::mark_finished`] beforehand.
    pub fn exiting(mut self, pe: usize, status: i32, stdout: &'static [&'static str]) -> Self {
        self.exit = Some(Failure::Exit { pe, status });
        self.stdout = stdout;
        self.without_mpirun()
    }

    /// Expects some PE to print `phrase` on its standard error.
    pub fn printing(mut self, phrase: &'static str) -> Self {
        self.stderr.push(phrase);
        self
    }

    /// Calls `check` with the job's [`Process::folder`] once all PEs have ended.
    pub fn afterwards(mut self, check: fn(&Path)) -> Self {
        self.afterwards = Some(check);
        self
    }

    /// Runs `body` on each PE, between init and finalize.
    pub fn run(self, body: impl FnOnce(&Pe) -> Checked) {
        self.run_without_init(|_| {
            let pe = Pe::new(rocshmem::init()?)?;
            body(&pe)?;
            pe.finalize()
        });
    }

    /// Runs `body` in each process of the job.
    pub fn run_without_init(mut self, body: impl FnOnce(&Process) -> Checked) {
        if let Some(process) = Process::current() {
            process.run_and_exit(body);
        }
        thread_local!(static HAS_RUN: Cell<bool> = const { Cell::new(false) });
        assert!(!HAS_RUN.replace(true), "a test can have only one job");
        let thread = thread::current();
        let test = thread.name().expect("libtest names a test's thread");
        if test.starts_with("cpu_only::") {
            self = self.env(names::DEVICE, "cpu");
        }
        for (&n_pes, wave) in self.pe_counts.iter().zip([32, 64].into_iter().cycle()) {
            self.run_once(test, n_pes, wave);
        }
    }

    fn run_once(&self, test: &str, n_pes: usize, wave: u32) {
        let folder = tempfile::tempdir().expect("a folder for the job");
        let mut command = Vec::from_iter(OPTIONS.wrapper.iter().map(OsString::from));
        command.push(env::current_exe().expect("this program's path").into());
        command.extend([test, "--exact", "--include-ignored", "--nocapture"].map(OsString::from));
        let mut env: Vec<(&str, OsString)> = vec![
            (process::FOLDER, folder.path().into()),
            (names::TIMEOUT, OPTIONS.timeout_seconds.to_string().into()),
            (names::CPU_WAVE_SIZE, wave.to_string().into()),
            // Under MPS a GPU has about 120 queues for all jobs, and a PE may have two contexts.
            ("CUDA_DEVICE_MAX_CONNECTIONS", "4".into()),
        ];
        env.extend(self.env.iter().map(|(name, value)| (*name, value.into())));

        let _seats = Seats::take(if self.is_alone {
            OPTIONS.pes_at_once
        } else {
            n_pes
        });
        let started = Instant::now();
        let mut local_pes = 0..n_pes;
        let (ending, output) = if let Some(host) = &OPTIONS.host {
            local_pes = host.share_of(n_pes);
            host.run(&command, env, test, n_pes)
        } else if self.uses_mpirun {
            mpirun(&command, env, n_pes)
        } else {
            self.launch(&command, env, n_pes)
        };
        let mut problems = Vec::from_iter(ending.err());
        let unfinished = local_pes.filter(|&pe| !process::has_finished(folder.path(), pe));
        problems.extend(unfinished.map(|pe| format!("PE {pe} did not finish the test")));
        let unsaid = self.stderr.iter().filter(|&p| !output.stderr.contains(p));
        let unsaid = unsaid.chain(self.stdout.iter().filter(|&p| !output.stdout.contains(p)));
        problems.extend(unsaid.map(|phrase| format!("no PE printed {phrase:?}")));
        assert!(
            problems.is_empty(),
            "with {n_pes} PEs (CPU waves of {wave}): {}\n--- stderr\n{}--- stdout\n{}",
            problems.join("; "),
            output.stderr,
            without_libtest_lines(&output.stdout),
        );
        if let Some(check) = self.afterwards {
            check(folder.path());
        }
        println!("{test}: {n_pes} PEs in {:.1?}", started.elapsed());
    }

    fn launch(&self, command: &[OsString], env: Vec<(&str, OsString)>, n_pes: usize) -> Ending {
        let job = rocshmem::launch::job(&command[0], n_pes).expect("valid settings");
        let job = env
            .into_iter()
            .fold(job, |job, (name, value)| job.env(name, value))
            .args(&command[1..])
            .nodes(self.nodes.min(n_pes))
            .time_limit(time_limit())
            // PEs get the time to report and to drain: a killed one can harm a shared GPU.
            .grace(Duration::from_secs(OPTIONS.timeout_seconds as u64));
        let (outcome, output) = job.output().expect("the job starts");
        let as_expected = match (&self.exit, self.lost_pe) {
            (Some(Failure::Exit { status, .. }), _) => {
                let has_panicked = output.stderr.contains("panicked");
                outcome.failure == self.exit && outcome.status == *status && !has_panicked
            }
            (_, None) => outcome.status == 0,
            (_, lost) => outcome.failed_pe == lost,
        };
        (as_expected.then_some(()).ok_or(outcome.to_string()), output)
    }
}

/// Whether the job ended as it should, and what it printed.
pub(super) type Ending = (Result<(), String>, Output);

/// Longer than a wait's own timeout, whose message says more.
fn time_limit() -> Duration {
    Duration::from_secs(3 * OPTIONS.timeout_seconds as u64)
}

fn mpirun(command: &[OsString], env: Vec<(&str, OsString)>, n_pes: usize) -> Ending {
    // Open MPI's launchers race to create a session folder that they share.
    let session = tempfile::tempdir().expect("a folder for mpirun");
    let output = Command::new("mpirun")
        .args(["-np", &n_pes.to_string()])
        .args(command)
        .envs(env)
        .env("MPIEXEC_TIMEOUT", time_limit().as_secs().to_string())
        .env("OMPI_MCA_orte_tmpdir_base", session.path())
        .env("OMPI_MCA_rmaps_base_oversubscribe", "1")
        .env("OMPI_MCA_hwloc_base_binding_policy", "none")
        .env("OMPI_MCA_mpi_yield_when_idle", "1")
        .env("OMPI_ALLOW_RUN_AS_ROOT", "1")
        .env("OMPI_ALLOW_RUN_AS_ROOT_CONFIRM", "1")
        .output()
        .expect("mpirun starts");
    let ending = output.status.success().then_some(());
    let [stdout, stderr] =
        [&output.stdout, &output.stderr].map(|bytes| String::from_utf8_lossy(bytes).into_owned());
    (
        ending.ok_or(format!("mpirun ended with {}", output.status)),
        Output { stdout, stderr },
    )
}

fn without_libtest_lines(stdout: &str) -> String {
    let lines = stdout.lines();
    let kept = lines.filter(|line| !["", "running 1 test"].contains(line));
    Vec::from_iter(kept).join("\n")
}

/// A job's part of the PEs that may run at once.
struct Seats(usize);

static TAKEN: Mutex<usize> = Mutex::new(0);
static FREED: Condvar = Condvar::new();

impl Seats {
    fn take(n_pes: usize) -> Self {
        let mut taken = TAKEN.lock();
        FREED.wait_while(&mut taken, |taken| {
            *taken > 0 && *taken + n_pes > OPTIONS.pes_at_once
        });
        *taken += n_pes;
        Self(n_pes)
    }
}

impl Drop for Seats {
    fn drop(&mut self) {
        *TAKEN.lock() -= self.0;
        FREED.notify_all();
    }
}
