//! Starting a job's PEs, and watching them until all have ended.
//!
//! One thread for each PE waits for its exit. Those threads, the hub and the signal handler send
//! events to the calling thread, which alone acts. When the job fails, the hub first tells the PEs,
//! so that their kernels drain. PEs that outlast the grace get a signal, and later SIGKILL.

use std::io::{self, PipeReader, Write};
use std::mem;
use std::panic::resume_unwind;
use std::process::ExitStatus;
use std::sync::mpsc::{self, Receiver, Sender};
use std::thread::{Builder, Scope, scope};
use std::time::{Duration, Instant};

use rocshmem_bootstrap::{Supervisor, descriptors, output};
use rustix::process::Signal;

use crate::group::Group;
use crate::mps::Mps;
use crate::outcome::Record;
use crate::signals::SignalHandler;
use crate::{Error, Failure, Job, Outcome, lines};

/// Signals this close together count as one: `timeout` signals both its child and its group.
const DUPLICATE_SIGNAL_TIME: Duration = Duration::from_millis(100);

enum Event {
    Exited(usize, io::Result<ExitStatus>),
    /// The failure has been raised in every PE.
    Ended(Failure),
    Signal(i32),
}

/// How far the job is on its way to a forced end. Each stage but the last has a deadline.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
enum Stage {
    Running,
    Draining,
    Signalled,
    Killed,
}

struct Run<'a> {
    job: &'a Job,
    group: Group,
    supervisor: Supervisor,
    record: Record,
    stage: Stage,
    since: Instant,
}

pub(crate) fn run(
    job: &Job,
    stdout: &mut (dyn Write + Send),
    stderr: &mut (dyn Write + Send),
    [out_prompts, err_prompts]: [bool; 2],
) -> Result<Outcome, Error> {
    let (events, inbox) = mpsc::channel();
    let (on_signal, on_end) = (events.clone(), events.clone());
    let catch = || SignalHandler::start(move |signal| drop(on_signal.send(Event::Signal(signal))));
    let handler = job.handle_signals.then(catch).transpose()?;
    let mps = Mps::start(job, stderr)?;
    let (stop, stop_writer) = io::pipe()?;

    // Locals drop in reverse on every path: first the PEs go, then their output ends.
    scope(|scope| {
        let _handler = handler;
        let stop_writer = stop_writer;
        let mut run = Run {
            job,
            group: Group::new(job.grace)?,
            supervisor: Supervisor::start(move |failure| drop(on_end.send(Event::Ended(failure))))?,
            record: Record::default(),
            stage: Stage::Running,
            since: Instant::now(),
        };
        let (mut outs, mut errs) = (Vec::new(), Vec::new());
        for pe in 0..job.n_pes {
            let (out, err) = run.start(pe, mps.as_ref(), scope, events.clone())?;
            outs.push(out);
            errs.push(err);
        }
        let forwarders = [
            Builder::new().spawn_scoped(scope, || {
                forward("output", outs, &stop, stdout, out_prompts)
            })?,
            Builder::new()
                .spawn_scoped(scope, || forward("error", errs, &stop, stderr, err_prompts))?,
        ];
        run.watch(&inbox)?;
        let mut record = mem::take(&mut run.record);
        drop((run, stop_writer));
        let [out, err] =
            forwarders.map(|thread| thread.join().unwrap_or_else(|panic| resume_unwind(panic)));
        record.lost_output = out.and(err).err();
        Ok(record.outcome())
    })
}

/// Passes on the PEs' standard `stream`, or says why it cannot.
fn forward(
    stream: &str,
    pipes: Vec<PipeReader>,
    stop: &PipeReader,
    out: &mut dyn Write,
    prompts: bool,
) -> Result<(), String> {
    output::without_signals(|| lines::merge(pipes, stop, out, prompts))
        .map_err(|error| format!("cannot write to standard {stream}: {error}"))
}

impl Run<'_> {
    /// Returns the PE's standard output and error.
    fn start<'scope>(
        &mut self,
        pe: usize,
        mps: Option<&Mps>,
        scope: &'scope Scope<'scope, '_>,
        events: Sender<Event>,
    ) -> Result<(PipeReader, PipeReader), Error> {
        let ((out, out_end), (err, err_end)) = (io::pipe()?, io::pipe()?);
        let mut command = self.job.command(pe);
        command.envs(self.supervisor.environment(pe, self.job.n_pes));
        command.stdout(out_end).stderr(err_end);
        if let Some(mps) = mps {
            mps.configure(&mut command);
        }
        let mut child = self
            .group
            .spawn(pe, command)
            .map_err(|cause| Error::Start {
                program: self.job.program.display().to_string(),
                cause,
            })?;
        Builder::new().spawn_scoped(scope, move || {
            drop(events.send(Event::Exited(pe, child.wait())))
        })?;
        Ok((descriptors::lift(out), descriptors::lift(err)))
    }

    fn watch(&mut self, inbox: &Receiver<Event>) -> io::Result<()> {
        while !self.group.is_empty() {
            match inbox.recv_timeout(self.time_left()) {
                Ok(event) => self.handle(event)?,
                Err(_) => self.escalate(),
            }
        }
        // The last exit may be what ended the job.
        inbox.try_iter().try_for_each(|event| self.handle(event))
    }

    fn handle(&mut self, event: Event) -> io::Result<()> {
        match event {
            Event::Exited(pe, status) => {
                self.group.remove(pe);
                let status = status?;
                if self.stage < Stage::Signalled {
                    self.record.exits.push((pe, status));
                }
                self.supervisor.pe_exited(pe, status.success());
            }
            Event::Ended(failure) => {
                self.record.failure = Some(failure);
                if self.stage == Stage::Running {
                    self.enter(Stage::Draining);
                }
            }
            Event::Signal(signal) => {
                self.record.signal.get_or_insert(signal);
                // A second Ctrl-C cuts the grace short.
                if self.stage == Stage::Running || self.since.elapsed() > DUPLICATE_SIGNAL_TIME {
                    self.escalate();
                }
            }
        }
        Ok(())
    }

    fn time_left(&self) -> Duration {
        let limit = match self.stage {
            Stage::Running => self.job.time_limit,
            Stage::Draining | Stage::Signalled => Some(self.job.grace),
            Stage::Killed => None,
        };
        limit.map_or(Duration::MAX, |limit| {
            limit.saturating_sub(self.since.elapsed())
        })
    }

    fn escalate(&mut self) {
        match self.stage {
            Stage::Running => {
                self.supervisor.interrupt();
                self.enter(Stage::Draining);
            }
            Stage::Draining => {
                let received = self.record.signal.and_then(Signal::from_named_raw);
                self.group.signal(received.unwrap_or(Signal::TERM));
                self.enter(Stage::Signalled);
            }
            Stage::Signalled | Stage::Killed => {
                self.group.signal(Signal::KILL);
                self.enter(Stage::Killed);
            }
        }
    }

    fn enter(&mut self, stage: Stage) {
        (self.stage, self.since) = (stage, Instant::now());
    }
}
