//! Lists of steps that run on a stream, and can be stopped between any two.

use std::ops::Range;
use std::panic::resume_unwind;
use std::sync::Arc;
use std::thread::{self, JoinHandle};

use parking_lot::Condvar;

use super::Buffer;
use crate::ext::DropMutex;
use crate::{Argument, Error, Kernel, Pod, Result, Shape, Stream};

type Step = Arc<dyn Fn(&Stream) -> Result<()> + Send + Sync>;

/// An ordered list of launches, copies and communication, which can be started many times.
///
/// Work that a stream has been given cannot be taken back. So a thread queues each step when the
/// one before it has ended, which costs a synchronization a step. Put calls that need no stop
/// between them into one step.
///
/// ```
/// use std::sync::Arc;
/// use rocshmem::blocks::{Progress, Sequence};
///
/// let world = rocshmem::init()?;
/// let (stream, counter) = (Arc::new(world.stream()?), Arc::new(world.alloc_zeroed::<u64>(1)?));
/// let signal = counter.clone();
/// let sequence = Sequence::new().then(move |stream| stream.signal_add(&*signal, 1, 0));
/// assert_eq!(sequence.start(&stream)?.wait()?, Progress::Finished);
/// world.finalize()?;
/// # Ok::<(), rocshmem::Error>(())
/// ```
#[derive(Clone, Default)]
#[must_use]
pub struct Sequence {
    steps: Vec<Step>,
}

impl Sequence {
    /// A sequence without steps.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds a step that queues any work, such as puts, waits, collectives or a halo exchange.
    pub fn then(mut self, step: impl Fn(&Stream) -> Result<()> + Send + Sync + 'static) -> Self {
        self.steps.push(Arc::new(step));
        self
    }

    /// Adds a [`Buffer::copy_from_on`].
    pub fn copy<T: Pod>(
        self,
        dest: Arc<Buffer<T>>,
        offset: usize,
        source: Arc<Buffer<T>>,
        range: Range<usize>,
    ) -> Self {
        self.then(move |stream| dest.copy_from_on(stream, offset, &source, range.clone()))
    }

    /// Adds a [`Stream::launch`].
    ///
    /// # Safety
    /// As that call, in every run.
    pub unsafe fn launch(
        self,
        kernel: Arc<Kernel>,
        shape: Shape,
        arguments: Vec<Arc<dyn Argument + Send + Sync>>,
    ) -> Self {
        self.then(move |stream| {
            let arguments = Vec::from_iter(arguments.iter().map(|one| &**one as &dyn Argument));
            // SAFETY: whoever added this step vouched for the launch in every run.
            unsafe { stream.launch(&kernel, shape, &arguments) }
        })
    }

    /// Starts a run, behind the stream's earlier work.
    ///
    /// # Errors
    /// The system has no thread left.
    pub fn start(&self, stream: &Arc<Stream>) -> Result<Run> {
        let control = Arc::new(Control {
            status: DropMutex::new((Command::Run, Progress::Running { done: 0 })),
            changed: Condvar::new(),
        });
        let (steps, stream, shared) = (self.steps.clone(), stream.clone(), control.clone());
        let drive = move || {
            let mut ending = Ending(&shared, Progress::Failed { step: 0 });
            for (done, step) in steps.iter().enumerate() {
                if !shared.may_go_on(done) {
                    ending.1 = Progress::Cancelled { done };
                    return Ok(());
                }
                ending.1 = Progress::Failed { step: done };
                step(&stream).and_then(|()| stream.synchronize())?;
            }
            ending.1 = Progress::Finished;
            Ok(())
        };
        let driver = thread::Builder::new().name("rocshmem-run".into());
        let driver = driver
            .spawn(drive)
            .map_err(|error| Error::Invalid(format!("starting a sequence's thread: {error}")))?;
        Ok(Run {
            control,
            driver: Some(driver),
        })
    }
}

/// How far a [`Run`] is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Progress {
    /// It is going on.
    Running {
        /// The steps that have ended.
        done: usize,
    },
    /// It has stopped, and can be resumed.
    Suspended {
        /// The steps that have ended.
        done: usize,
    },
    /// It has stopped for good.
    Cancelled {
        /// The steps that have ended. No other has started.
        done: usize,
    },
    /// A step has failed, and [`Run::wait`] says why.
    Failed {
        /// Its index.
        step: usize,
    },
    /// All steps have ended.
    Finished,
}

#[derive(Clone, Copy, PartialEq)]
enum Command {
    Run,
    Suspend,
    Cancel,
}

struct Control {
    status: DropMutex<(Command, Progress)>,
    changed: Condvar,
}

impl Control {
    /// Holds the driver before a step while the run is suspended.
    fn may_go_on(&self, done: usize) -> bool {
        let mut status = self.status.lock();
        while status.0 == Command::Suspend {
            status.1 = Progress::Suspended { done };
            self.changed.notify_all();
            self.changed.wait(&mut status);
        }
        status.1 = Progress::Running { done };
        status.0 == Command::Run
    }
}

/// Publishes how a run has ended, even if a step panics.
struct Ending<'a>(&'a Control, Progress);

impl Drop for Ending<'_> {
    fn drop(&mut self) {
        self.0.status.lock().1 = self.1;
        self.0.changed.notify_all();
    }
}

/// One run of a [`Sequence`]. A step that has started always ends, and peers that wait for a later
/// step keep waiting. Dropping a run cancels it, without waiting.
#[must_use]
pub struct Run {
    control: Arc<Control>,
    driver: Option<JoinHandle<Result<()>>>,
}

impl Run {
    /// How far it is now.
    pub fn poll(&self) -> Progress {
        self.control.status.lock().1
    }

    /// Waits until it has ended or is suspended.
    ///
    /// # Errors
    /// That of the step that has failed, once.
    ///
    /// # Panics
    /// A step has panicked.
    pub fn wait(&mut self) -> Result<Progress> {
        if self.control.status.is_forked() {
            return Err(Error::Forked);
        }
        let mut status = self.control.status.lock();
        self.control.changed.wait_while(&mut status, |status| {
            matches!(status.1, Progress::Running { .. })
        });
        let progress = status.1;
        drop(status);
        let has_ended = !matches!(progress, Progress::Suspended { .. });
        if let Some(driver) = self.driver.take_if(|_| has_ended) {
            driver.join().unwrap_or_else(|panic| resume_unwind(panic))?;
        }
        Ok(progress)
    }

    /// Stops it before its next step.
    pub fn suspend(&self) {
        self.command(Command::Suspend);
    }

    /// Lets a suspended run go on.
    pub fn resume(&self) {
        self.command(Command::Run);
    }

    /// Drops the steps that have not started.
    pub fn cancel(&self) {
        self.command(Command::Cancel);
    }

    fn command(&self, command: Command) {
        let mut status = self.control.status.lock();
        if status.0 != Command::Cancel {
            status.0 = command;
        }
        // A wait that follows must not return before the driver has woken.
        if let (Command::Run | Command::Cancel, Progress::Suspended { done }) = *status {
            status.1 = Progress::Running { done };
        }
        self.control.changed.notify_all();
    }
}

impl Drop for Run {
    fn drop(&mut self) {
        if self.control.status.is_forked() {
            // The child has no such thread to detach.
            std::mem::forget(self.driver.take());
        } else {
            self.cancel();
        }
    }
}
