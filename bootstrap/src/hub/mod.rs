//! The hub: one thread that admits PEs, completes their all-gathers and spreads their failures.
//!
//! 1. A PE opens a data connection, and then a liveness connection that registers it in a *world*:
//!    the PEs of one meeting. When the last has registered, the hub completes the meeting.
//! 2. For an all-gather each member sends its portion. After the last, the hub sends all portions
//!    to every member.
//! 3. A world ends once: by the all-gather of finalize, by a PE's report, or when a liveness
//!    connection closes. The hub says which on both connections of each PE. On the data connection
//!    that comes behind all results, so an all-gather that completed is never lost to a failure.
//!
//! All its sockets are non-blocking, so no peer, stopped or hostile, can hold up the others.

mod connections;
mod exits;
mod state;
mod waits;
mod world;

use std::io;
use std::net::TcpListener;
use std::sync::Arc;
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use mio::{Events, Poll, Waker};
use parking_lot::{Mutex, MutexGuard};

use self::connections::{Connections, WAKER};
use self::state::HubState;
use crate::endpoint::HubEndpoint;
use crate::panics::panic_in;
use crate::{Error, Failure};

/// The meetings for which a hub admits PEs.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Serves {
    /// This meeting only. The hub then stops listening, which frees the address for the next.
    Meeting(u64),
    /// Every meeting of a launcher's PEs.
    Launcher,
}

pub(crate) struct Hub {
    state: Arc<Mutex<HubState>>,
    waker: Waker,
    thread: Option<JoinHandle<()>>,
}

impl Hub {
    /// `expected_pes` may all connect at once.
    pub fn start(
        listener: TcpListener,
        endpoint: HubEndpoint,
        serves: Serves,
        expected_pes: usize,
    ) -> Result<Self, Error> {
        let start = || {
            let poll = Poll::new()?;
            let waker = Waker::new(poll.registry(), WAKER)?;
            let connections = Connections::new(
                listener,
                endpoint,
                expected_pes,
                poll.registry().try_clone()?,
            )?;
            let state = Arc::new(Mutex::new(HubState::new(connections, serves)));
            let shared = state.clone();
            let builder = thread::Builder::new().name("rocshmem-hub".to_owned());
            let thread = Some(builder.spawn(move || serve(poll, &shared))?);
            io::Result::Ok(Self {
                state,
                waker,
                thread,
            })
        };
        start().map_err(Error::io("start the bootstrap's hub"))
    }

    pub fn lock(&self) -> MutexGuard<'_, HubState> {
        self.state.lock()
    }
}

impl Drop for Hub {
    fn drop(&mut self) {
        self.lock().stopping_since = Some(Instant::now());
        if let (Ok(()), Some(thread)) = (self.waker.wake(), self.thread.take()) {
            let _ = thread.join();
        }
    }
}

fn serve(mut poll: Poll, state: &Mutex<HubState>) {
    let mut events = Events::with_capacity(256);
    let mut time_left = None;
    while time_left != Some(Duration::ZERO) {
        // A wait on a valid descriptor fails only when a signal interrupts it.
        let _ = poll.poll(&mut events, time_left);
        let mut state = state.lock();
        for event in &events {
            // The hub goes on, because it must still tell the PEs.
            if let Some(cause) = panic_in("hub", || state.serve(event.token())) {
                state.end(Failure::Reported { pe: 0, cause });
            }
        }
        time_left = state.time_left();
    }
}
