//! Ways to run PEs.

use std::io::{BufRead, BufReader, Read};
use std::net::{SocketAddr, TcpListener};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};
use std::{env, process, thread};

use rocshmem_bootstrap::{Bootstrap, Error, Failure, Meeting, Pending, UniqueId, prepare};
use rocshmem_settings::Settings;

pub type Job = Box<dyn Bootstrap>;

pub const IS_PE: &str = "BOOTSTRAP_TEST_PE";

/// With a limit, so that a bug fails a test instead of hanging it.
pub fn settings() -> Settings {
    Settings {
        timeout: Some(Duration::from_secs(20)),
        ..Settings::default()
    }
}

pub fn join(id: UniqueId, pe: usize, n_pes: usize, settings: &Settings) -> Result<Job, Error> {
    prepare(Meeting::UniqueId { id, pe, n_pes }, settings)?.connect()
}

pub fn threads<T: Send>(count: usize, body: impl Fn(usize) -> T + Sync) -> Vec<T> {
    thread::scope(|scope| {
        let body = &body;
        let all: Vec<_> = (0..count)
            .map(|index| scope.spawn(move || body(index)))
            .collect();
        all.into_iter()
            .map(|thread| thread.join().unwrap())
            .collect()
    })
}

pub fn world(n_pes: usize, settings: &Settings) -> Vec<Job> {
    let id = UniqueId::new(settings).unwrap();
    threads(n_pes, |pe| join(id, pe, n_pes, settings).unwrap())
}

/// Gathers something that differs by PE and `round`, and checks it.
pub fn exchange(job: &Job, tag: u64, members: &[usize], round: usize) {
    let part = |pe: usize| format!("{tag}/{round}/{pe}").repeat(pe % 5).into_bytes();
    let parts = job
        .all_gather_among("exchange", tag, members, &part(job.pe()))
        .unwrap();
    assert_eq!(
        parts,
        members.iter().map(|&pe| part(pe)).collect::<Vec<_>>()
    );
}

pub fn exercise(job: &Job) {
    exchange(job, 0, &Vec::from_iter(0..job.n_pes()), 0);
    job.finalize().unwrap();
}

pub fn failure<T>(result: Result<T, Error>) -> Failure {
    match result.err() {
        Some(Error::Job(failure)) => failure,
        other => panic!("expected a failed job, got {other:?}"),
    }
}

#[track_caller]
pub fn assert_says<T>(result: Result<T, Error>, words: &str) {
    let error = result.err().expect("an error").to_string();
    assert!(error.contains(words), "{error}");
}

pub fn within_two_seconds<T>(body: impl FnOnce() -> T) -> T {
    let start = Instant::now();
    let result = body();
    assert!(
        start.elapsed() < Duration::from_secs(2),
        "took {:?}",
        start.elapsed()
    );
    result
}

/// Below the ephemeral range, so that no other test's socket can take it in the meantime.
pub fn free_address() -> SocketAddr {
    let random = || 10_000 + (getrandom::u32().unwrap() % 20_000) as u16;
    let mut addresses = std::iter::repeat_with(|| SocketAddr::from(([127, 0, 0, 1], random())));
    addresses
        .find(|address| TcpListener::bind(address).is_ok())
        .unwrap()
}

/// In a process that [`this_test`] started, runs `body` and exits.
pub fn as_pe(body: impl FnOnce()) {
    if env::var_os(IS_PE).is_some() {
        body();
        process::exit(0);
    }
}

pub fn from_environment() -> Result<Job, Error> {
    prepare_from_environment()?.connect()
}

pub fn prepare_from_environment() -> Result<Pending, Error> {
    prepare(Meeting::Environment, &Settings::from_env().unwrap())
}

/// The command that runs the current test again, as a PE.
pub fn this_test() -> Command {
    this_test_under(&[])
}

/// The same, as the last arguments of `wrapper`.
pub fn this_test_under(wrapper: &[&str]) -> Command {
    let test = env::current_exe().unwrap();
    let words = [wrapper, &[test.to_str().unwrap()]].concat();
    let mut command = Command::new(words[0]);
    command.args(&words[1..]);
    command.args([thread::current().name().unwrap(), "--exact", "--nocapture"]);
    command
        .env_clear()
        .env(IS_PE, "1")
        .env("ROCSHMEM_TIMEOUT", "20");
    command
}

/// A PE that is killed if its test fails.
pub struct Process(pub Child);

impl Process {
    pub fn start(command: &mut Command) -> Self {
        let command = command
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::piped());
        Self(command.spawn().unwrap())
    }

    pub fn next_line(&mut self) -> String {
        let mut line = String::new();
        BufReader::with_capacity(1, self.0.stderr.as_mut().unwrap())
            .read_line(&mut line)
            .unwrap();
        line
    }

    /// Closes its input, checks that it succeeds, and returns the rest of its standard error.
    pub fn finish(mut self) -> String {
        self.0.stdin.take();
        let mut stderr = String::new();
        self.0
            .stderr
            .as_mut()
            .unwrap()
            .read_to_string(&mut stderr)
            .unwrap();
        assert!(self.0.wait().unwrap().success(), "{stderr}");
        stderr
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

/// Starts the current test as `n_pes` processes with a root address and a secret.
pub fn processes(
    n_pes: usize,
    variables: impl Fn(usize) -> Vec<(&'static str, String)>,
) -> Vec<Process> {
    let root = free_address();
    let start = |pe| Process::start(at_root(&mut this_test(), root).envs(variables(pe)));
    (0..n_pes).map(start).collect()
}

pub fn at_root(command: &mut Command, root: SocketAddr) -> &mut Command {
    command
        .env("ROCSHMEM_ROOT_ADDR", root.to_string())
        .env("ROCSHMEM_JOB_SECRET", root.to_string())
}

/// Splits `A=1 B=#` into variables, with `pe` in place of `#`.
pub fn assignments(text: &'static str, pe: usize) -> Vec<(&'static str, String)> {
    let pairs = text.split(' ').map(|pair| pair.split_once('=').unwrap());
    pairs
        .map(|(name, value)| (name, value.replace('#', &pe.to_string())))
        .collect()
}

pub fn numbered(n_pes: usize) -> Vec<Process> {
    processes(n_pes, |pe| {
        vec![
            ("ROCSHMEM_PE", pe.to_string()),
            ("ROCSHMEM_N_PES", n_pes.to_string()),
        ]
    })
}
