//! The job's first failure, and how it spreads.
//!
//! A PE that fails the job writes the failure to its liveness connections, ends its hub if it runs
//! one, sets its own copy, and runs its callbacks, in that order: once the process can see the
//! failure it may exit, so the others must have been told. A PE that learns of a failure does the
//! same, but writes a goodbye, so that its exit is not taken for the cause. A liveness connection
//! that closes before its world is over counts as the loss of its PE.

use std::io::Write;
use std::net::{Shutdown, TcpStream};
use std::sync::{Arc, Once, OnceLock};
use std::{fmt, mem};

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use crate::Error;
use crate::client::HubClient;
use crate::hub::Hub;
use crate::output::report;
use crate::wire::{ToHub, frame};

/// Keeps a failure small enough for a socket's buffer, so that sending it never blocks.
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
    /// Set only while `subscribers` is locked.
    failure: OnceLock<Failure>,
    subscribers: Mutex<Subscribers>,
    has_said_activity: Once,
}

/// All who must hear of a failure.
#[derive(Default)]
struct Subscribers {
    callbacks: Vec<Callback>,
    /// Liveness connections, each with the number by which its hub knows this PE.
    connections: Vec<(Arc<TcpStream>, usize)>,
    /// The hub, if this PE runs it. It is told directly, as the process may be about to exit.
    hub: Option<Hub>,
    /// The way to the hub for [`Notice`](crate::Notice)s.
    client: Option<Arc<HubClient>>,
    /// Whether this PE has left the job, after which a closed connection is no failure.
    left: bool,
}

impl Subscribers {
    /// Sends each hub the message for the number by which it knows this PE.
    fn tell_hubs(&self, message: impl Fn(usize) -> ToHub) {
        for (stream, pe) in &self.connections {
            // If the connection is broken, its hub is gone or already counts this PE as lost.
            let _ = (&**stream).write_all(&frame(&message(*pe)));
        }
    }
}

type Callback = Box<dyn FnOnce(&Failure) + Send>;

impl Liveness {
    /// The job's failure. While there is none, this is one atomic load.
    #[inline]
    pub fn failure(&self) -> Option<Failure> {
        self.0.failure.get().cloned()
    }

    /// Fails the whole job. The hub has been told when this returns.
    pub fn fail(&self, cause: &str) {
        let end = (CAUSE_LIMIT..cause.len()).find(|&end| cause.is_char_boundary(end));
        let cause = || cause[..end.unwrap_or(cause.len())].to_owned();
        self.announce(|pe| Failure::Reported { pe, cause: cause() });
    }

    /// Tells all PEs and the launcher to exit with `status`, unless the job has already failed. The
    /// hub has been told when this returns.
    pub fn request_exit(&self, status: i32) {
        self.announce(|pe| Failure::Exit { pe, status });
    }

    /// Runs `f` on the thread that learns of the failure, or at once if the job has already failed.
    /// Dropping the bootstrap discards callbacks that have not run.
    pub fn on_failure(&self, f: impl FnOnce(&Failure) + Send + 'static) {
        let mut subscribers = self.0.subscribers.lock();
        if let Some(failure) = self.0.failure.get() {
            drop(subscribers);
            f(failure);
        } else {
            subscribers.callbacks.push(Box::new(f));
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
            subscribers: Mutex::default(),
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

    /// Hubs are told in the order in which they were added.
    pub(crate) fn add_connection(&self, stream: Arc<TcpStream>, known_as: usize) {
        self.0
            .subscribers
            .lock()
            .connections
            .push((stream, known_as));
    }

    pub(crate) fn set_client(&self, client: Arc<HubClient>) {
        self.0.subscribers.lock().client = Some(client);
    }

    pub(crate) fn client(&self) -> Option<Arc<HubClient>> {
        self.0.subscribers.lock().client.clone()
    }

    pub(crate) fn own_hub(&self, hub: Hub) {
        self.0.subscribers.lock().hub = Some(hub);
    }

    /// Takes note of a failure that began elsewhere.
    pub(crate) fn learn(&self, failure: Failure) {
        self.raise(failure, |subscribers| {
            // If this process now exits, the launcher must not take it for the cause.
            subscribers.tell_hubs(|_| ToHub::Goodbye);
            !subscribers.left
        });
    }

    /// Raises a failure that begins here. `failure_of` takes this PE's number, as each hub knows
    /// it.
    pub(crate) fn announce(&self, failure_of: impl Fn(usize) -> Failure) {
        self.raise(failure_of(self.0.pe), |subscribers| {
            subscribers.tell_hubs(|pe| ToHub::Fail(failure_of(pe)));
            true
        });
    }

    /// If `failure` is the first, runs `tell`, and keeps the failure unless that returns false.
    fn raise(&self, failure: Failure, tell: impl FnOnce(&Subscribers) -> bool) {
        let mut subscribers = self.0.subscribers.lock();
        if self.0.failure.get().is_some() || !tell(&subscribers) {
            return;
        }
        // Others hear first: once this process can see the failure, it may exit.
        if let Some(hub) = &subscribers.hub {
            hub.lock().end(failure.clone());
        }
        let failure = self.0.failure.get_or_init(|| failure);
        let callbacks = mem::take(&mut subscribers.callbacks);
        drop(subscribers);
        for callback in callbacks {
            callback(failure);
        }
    }

    /// Closes the connections and stops the hub. Unless `finalized`, the others count this PE as
    /// lost.
    pub(crate) fn leave(&self, finalized: bool) {
        let left = Subscribers {
            left: true,
            ..Subscribers::default()
        };
        let subscribers = mem::replace(&mut *self.0.subscribers.lock(), left);
        let blameless = finalized || self.0.failure.get().is_some();
        if blameless {
            subscribers.tell_hubs(|_| ToHub::Goodbye);
        }
        for (stream, _) in &subscribers.connections {
            // Unlike a close, this also works when a forked child holds the socket.
            let _ = stream.shutdown(Shutdown::Both);
        }
        if let Some(hub) = subscribers.hub.as_ref().filter(|_| !blameless) {
            hub.lock().end(Failure::Lost { pe: self.0.pe });
        }
    }
}

impl fmt::Debug for Liveness {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Liveness").field(&self.failure()).finish()
    }
}
