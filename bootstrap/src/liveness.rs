//! The job's first failure, and how it spreads.

use std::io::Write;
use std::net::{Shutdown, TcpStream};
use std::sync::{Arc, Once, OnceLock};
use std::{fmt, mem};

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use crate::Error;
use crate::hub::Hub;
use crate::output::report;
use crate::relay::Relay;
use crate::wire::{ToHub, frame};

/// Notices stay small enough for a socket's buffer, so sending one never blocks.
const CAUSE_LIMIT: usize = 8 << 10;

/// What ended a job.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Failure {
    /// A PE died, became unreachable, or left without finalizing.
    Lost {
        /// The PE that is gone.
        pe: usize,
    },
    /// A PE failed the job.
    Reported {
        /// The PE that did so.
        pe: usize,
        /// Its reason.
        cause: String,
    },
    /// The launcher got a signal, reached its time limit, or died.
    Interrupted,
    /// A PE asked all PEs to exit.
    Exit {
        /// The PE that asked.
        pe: usize,
        /// The status to exit with.
        status: i32,
    },
}

impl Failure {
    /// The PE at the origin of the failure, if there is one.
    pub fn pe(&self) -> Option<usize> {
        match *self {
            Self::Lost { pe } | Self::Reported { pe, .. } | Self::Exit { pe, .. } => Some(pe),
            Self::Interrupted => None,
        }
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Lost { pe } => write!(f, "PE {pe} died or left the job without finalizing"),
            Self::Reported { pe, cause } => write!(f, "PE {pe} failed the job: {cause}"),
            Self::Interrupted => f.write_str("the job was interrupted"),
            Self::Exit { pe, status } => write!(f, "PE {pe} ended the job with status {status}"),
        }
    }
}

/// A handle on the health of a job. The first failure that a PE learns of is the one it keeps.
#[derive(Clone)]
pub struct Liveness(Arc<Shared>);

struct Shared {
    pe: usize,
    /// Set only while `audience` is locked.
    failure: OnceLock<Failure>,
    audience: Mutex<Audience>,
    has_said_activity: Once,
}

/// All who must hear of a failure.
#[derive(Default)]
struct Audience {
    callbacks: Vec<Callback>,
    /// Liveness connections, each with the number by which its far end knows this PE.
    wires: Vec<(Arc<TcpStream>, usize)>,
    /// The hub, if this PE runs it. It is told directly, as the process may be about to exit.
    hub: Option<Hub>,
    /// The way to the hub for [`Notice`](crate::Notice)s.
    relay: Option<Arc<Relay>>,
    left: bool,
}

type Callback = Box<dyn FnOnce(&Failure) + Send>;

impl Liveness {
    /// The job's failure. While there is none, this is one atomic load.
    #[inline]
    pub fn failure(&self) -> Option<Failure> {
        self.0.failure.get().cloned()
    }

    /// Fails the whole job. The notice has been sent when this returns.
    pub fn fail(&self, cause: &str) {
        let starts = cause
            .char_indices()
            .take_while(|&(start, _)| start < CAUSE_LIMIT);
        let cause: String = starts.map(|(_, character)| character).collect();
        self.announce(|pe| Failure::Reported {
            pe,
            cause: cause.clone(),
        });
    }

    /// Tells all PEs and the launcher to exit with `status`, unless the job has already failed. The
    /// notice has been sent when this returns.
    pub fn request_exit(&self, status: i32) {
        self.announce(|pe| Failure::Exit { pe, status });
    }

    /// Runs `f` on the thread that learns of the failure, or at once if the job has already failed.
    /// Dropping the bootstrap discards callbacks that have not run.
    pub fn on_failure(&self, f: impl FnOnce(&Failure) + Send + 'static) {
        let mut audience = self.0.audience.lock();
        if let Some(failure) = self.0.failure.get() {
            drop(audience);
            f(failure);
        } else {
            audience.callbacks.push(Box::new(f));
        }
    }

    /// Prints that this PE was `doing` something when the job failed, unless it has said so
    /// already, or is itself the cause.
    pub fn say_activity(&self, doing: impl FnOnce() -> String) {
        let pe = self.0.pe;
        let is_news = |failure: &&Failure| {
            failure.pe() != Some(pe) && !matches!(failure, Failure::Exit { .. })
        };
        if let Some(failure) = self.0.failure.get().filter(is_news) {
            // Other callers wait for the line, since they may end the process.
            self.0.has_said_activity.call_once(|| {
                report(format_args!("PE {pe} was {} when {failure}", doing()));
            });
        }
    }

    pub(crate) fn new(pe: usize) -> Self {
        Self(Arc::new(Shared {
            pe,
            failure: OnceLock::new(),
            audience: Mutex::default(),
            has_said_activity: Once::new(),
        }))
    }

    pub(crate) fn pe(&self) -> usize {
        self.0.pe
    }

    pub(crate) fn check(&self) -> Result<(), Error> {
        self.failure()
            .map_or(Ok(()), |failure| Err(Error::Job(failure)))
    }

    /// Fails the job, and returns the failure that came first.
    pub(crate) fn fail_with(&self, cause: &str) -> Error {
        self.fail(cause);
        self.check().expect_err("the job has just failed")
    }

    /// Wires are told in the order in which they were added.
    pub(crate) fn add_wire(&self, wire: Arc<TcpStream>, known_as: usize) {
        self.0.audience.lock().wires.push((wire, known_as));
    }

    pub(crate) fn post_through(&self, relay: Arc<Relay>) {
        self.0.audience.lock().relay = Some(relay);
    }

    pub(crate) fn relay(&self) -> Option<Arc<Relay>> {
        self.0.audience.lock().relay.clone()
    }

    pub(crate) fn host(&self, hub: Hub) {
        self.0.audience.lock().hub = Some(hub);
    }

    /// Takes note of a failure that began elsewhere.
    pub(crate) fn learn(&self, failure: Failure) {
        self.raise(failure, |audience| {
            // If this process now exits, the launcher must not take it for the cause.
            for (wire, _) in &audience.wires {
                let _ = (&**wire).write_all(&frame(&ToHub::Goodbye));
            }
            !audience.left
        });
    }

    pub(crate) fn announce(&self, failure_of: impl Fn(usize) -> Failure) {
        self.raise(failure_of(self.0.pe), |audience| {
            for (wire, pe) in &audience.wires {
                // If the wire is broken, its far end is gone or already counts us as lost.
                let _ = (&**wire).write_all(&frame(&ToHub::Fail(failure_of(*pe))));
            }
            true
        });
    }

    /// Keeps `failure` if it is the first and `admit` agrees.
    fn raise(&self, failure: Failure, admit: impl FnOnce(&Audience) -> bool) {
        let mut audience = self.0.audience.lock();
        if self.0.failure.get().is_some() || !admit(&audience) {
            return;
        }
        // Others hear first: once this process can see the failure, it may exit.
        if let Some(hub) = &audience.hub {
            hub.lock().end(failure.clone());
        }
        let failure = self.0.failure.get_or_init(|| failure);
        let callbacks = mem::take(&mut audience.callbacks);
        drop(audience);
        for callback in callbacks {
            callback(failure);
        }
    }

    /// Closes the wires and stops the hub. Unless `finalized`, the others count this PE as lost.
    pub(crate) fn leave(&self, finalized: bool) {
        let left = Audience {
            left: true,
            ..Audience::default()
        };
        let audience = mem::replace(&mut *self.0.audience.lock(), left);
        let blameless = finalized || self.0.failure.get().is_some();
        for (wire, _) in &audience.wires {
            if blameless {
                let _ = (&**wire).write_all(&frame(&ToHub::Goodbye));
            }
            // Unlike a close, this also works when a forked child holds the socket.
            let _ = wire.shutdown(Shutdown::Both);
        }
        if let Some(hub) = audience.hub.as_ref().filter(|_| !blameless) {
            hub.lock().end(Failure::Lost { pe: self.0.pe });
        }
    }
}

impl fmt::Debug for Liveness {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Liveness").field(&self.failure()).finish()
    }
}
