//! Ways to make PEs and launchers out of a test.

use std::io::{BufRead, BufReader};
use std::process::{self, Child, Command, Stdio};
use std::time::Duration;
use std::{env, fs, thread};

use rocshmem_bootstrap::{Bootstrap, Error, Meeting, prepare};
use rocshmem_launcher::Job;
use rocshmem_settings::Settings;

const IS_LAUNCHER: &str = "LAUNCHER_TEST_LAUNCHER";
const TIME_LIMIT: Duration = Duration::from_secs(20);
pub const SHORT_GRACE: Duration = Duration::from_millis(300);

pub fn script(n_pes: usize, text: &str) -> Job {
    Job::new("/bin/sh", n_pes)
        .args(["-c", text])
        .time_limit(TIME_LIMIT)
}

fn own_arguments() -> [String; 3] {
    [thread::current().name().unwrap(), "--exact", "--nocapture"].map(String::from)
}

/// A job whose PEs run the current test up to [`as_pe`].
pub fn this_test(n_pes: usize) -> Job {
    Job::new(env::current_exe().unwrap(), n_pes)
        .args(own_arguments())
        .time_limit(TIME_LIMIT)
}

/// In a PE, runs `body` with the PE's number and exits with its result.
pub fn as_pe(body: impl FnOnce(usize) -> i32) {
    if let Some(pe) = Settings::from_env().unwrap().pe {
        process::exit(body(pe));
    }
}

pub fn meet() -> Result<Box<dyn Bootstrap>, Error> {
    prepare(Meeting::Environment, &Settings::from_env().unwrap())?.connect()
}

pub fn sorted_lines(text: &str) -> Vec<&str> {
    let mut lines: Vec<_> = text.lines().collect();
    lines.sort_unstable();
    lines
}

/// A process that runs a job.
pub struct Launcher(pub Child);

impl Launcher {
    /// In that process, runs `body` and exits with its result.
    pub fn start(body: impl FnOnce() -> i32) -> Self {
        if env::var_os(IS_LAUNCHER).is_some() {
            process::exit(body());
        }
        let mut command = Command::new(env::current_exe().unwrap());
        command.args(own_arguments()).env(IS_LAUNCHER, "1");
        command
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped());
        Self(command.spawn().unwrap())
    }

    /// Of its standard error.
    pub fn next_line(&mut self) -> String {
        let mut line = String::new();
        BufReader::with_capacity(1, self.0.stderr.as_mut().unwrap())
            .read_line(&mut line)
            .unwrap();
        line.trim_end().to_owned()
    }
}

impl Drop for Launcher {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

#[track_caller]
pub fn eventually(condition: impl Fn() -> bool) {
    let pause = || thread::sleep(Duration::from_millis(20));
    assert!(
        std::iter::repeat_with(pause)
            .take(250)
            .any(|()| condition())
    );
}

pub fn is_gone(pid: &str) -> bool {
    let pid: u32 = pid.parse().unwrap();
    fs::read_to_string(format!("/proc/{pid}/stat")).map_or(true, |stat| stat.contains(") Z "))
}
