//! The description of a job.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::io::{self, IsTerminal, Write};
use std::process::Command;
use std::time::Duration;

use rocshmem_bootstrap::descriptors;
use rocshmem_settings::names::BOOTSTRAP_HOSTID;

use crate::lines::Unbuffered;
use crate::{Error, Outcome, supervise};

/// A program to run as several PEs on this host.
#[derive(Clone, Debug)]
#[must_use]
pub struct Job {
    pub(crate) program: OsString,
    args: Vec<OsString>,
    pub(crate) env: BTreeMap<OsString, OsString>,
    pub(crate) n_pes: usize,
    nodes: usize,
    pub(crate) nvidia_gpus: usize,
    pub(crate) handle_signals: bool,
    pub(crate) time_limit: Option<Duration>,
    pub(crate) grace: Duration,
}

/// What the PEs printed, line by line. Bytes that are not UTF-8 are replaced.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Output {
    /// Their standard output.
    pub stdout: String,
    /// Their standard error, and the launcher's warnings.
    pub stderr: String,
}

impl Job {
    /// `n_pes` copies of `program`. PE 0 gets our standard input.
    pub fn new(program: impl AsRef<OsStr>, n_pes: usize) -> Self {
        Self {
            program: program.as_ref().to_owned(),
            args: Vec::new(),
            env: BTreeMap::new(),
            n_pes,
            nodes: 1,
            nvidia_gpus: 0,
            handle_signals: false,
            time_limit: None,
            grace: Duration::from_secs(2),
        }
    }

    /// Adds arguments for every PE.
    pub fn args(mut self, args: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Self {
        self.args
            .extend(args.into_iter().map(|arg| arg.as_ref().to_owned()));
        self
    }

    /// Sets an environment variable for every PE.
    pub fn env(mut self, name: impl AsRef<OsStr>, value: impl AsRef<OsStr>) -> Self {
        self.env
            .insert(name.as_ref().to_owned(), value.as_ref().to_owned());
        self
    }

    /// Makes the PEs act as if they were on `nodes` hosts, each with consecutive numbers.
    pub fn nodes(self, nodes: usize) -> Self {
        Self { nodes, ..self }
    }

    /// The number of NVIDIA GPUs that the PEs will use. More PEs than that share them through MPS.
    pub fn nvidia_gpus(self, nvidia_gpus: usize) -> Self {
        Self {
            nvidia_gpus,
            ..self
        }
    }

    /// Makes SIGINT and SIGTERM end the job instead of this process. Between such jobs they end
    /// the process, so leave this off if the program has handlers of its own.
    pub fn handle_signals(self, handle_signals: bool) -> Self {
        Self {
            handle_signals,
            ..self
        }
    }

    /// Ends the job after `limit`, with status 124.
    pub fn time_limit(self, limit: Duration) -> Self {
        Self {
            time_limit: Some(limit),
            ..self
        }
    }

    /// How long the PEs of a failed job have before a signal, and again before SIGKILL. 2 s unless
    /// set.
    pub fn grace(self, grace: Duration) -> Self {
        Self { grace, ..self }
    }

    /// Runs the job. Its lines go to our standard output and error, whole.
    pub fn run(&self) -> Result<Outcome, Error> {
        // What this process has printed comes first. If this fails, so will the PEs' first line.
        let _ = io::stdout().flush();
        // A person at a terminal must see a prompt in order to answer it.
        let prompts = [io::stdout().is_terminal(), io::stderr().is_terminal()]
            .map(|is_seen| is_seen && io::stdin().is_terminal());
        self.check()?;
        supervise::run(
            self,
            &mut Unbuffered(io::stdout()),
            &mut Unbuffered(io::stderr()),
            prompts,
        )
    }

    /// Runs the job and captures its lines.
    pub fn output(&self) -> Result<(Outcome, Output), Error> {
        let (mut stdout, mut stderr) = (Vec::new(), Vec::new());
        let outcome = self.run_into(&mut stdout, &mut stderr)?;
        let [stdout, stderr] =
            [stdout, stderr].map(|bytes| String::from_utf8_lossy(&bytes).into_owned());
        Ok((outcome, Output { stdout, stderr }))
    }

    /// Runs the job, and writes its lines to these as they come.
    pub fn run_into(
        &self,
        stdout: &mut (dyn Write + Send),
        stderr: &mut (dyn Write + Send),
    ) -> Result<Outcome, Error> {
        self.check()?;
        supervise::run(self, stdout, stderr, [false; 2])
    }

    fn check(&self) -> Result<(), Error> {
        let Self { n_pes, nodes, .. } = *self;
        if nodes == 0 || nodes > n_pes {
            return Err(Error::Shape { n_pes, nodes });
        }
        // Each PE has two pipes, and two connections to the hub.
        Ok(descriptors::check_room("the launcher", 4, n_pes)?)
    }

    /// Whether the PEs get a value for `name` from the user.
    pub(crate) fn sets(&self, name: &str) -> bool {
        let value = self
            .env
            .get(OsStr::new(name))
            .cloned()
            .or_else(|| std::env::var_os(name));
        value.is_some_and(|value| !value.is_empty())
    }

    pub(crate) fn command(&self, pe: usize) -> Command {
        let mut command = Command::new(&self.program);
        command.args(&self.args).envs(&self.env);
        if self.nodes > 1 {
            command.env(
                BOOTSTRAP_HOSTID,
                format!("node{}", pe * self.nodes / self.n_pes),
            );
        }
        command
    }
}
