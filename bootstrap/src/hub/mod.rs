//! The hub: one thread that admits PEs, completes their all-gathers and spreads their failures.
//!
//! All its sockets are non-blocking, so no peer, stopped or hostile, can hold up the others.

mod board;
mod connections;
mod state;
mod world;

use std::io;
use std::net::TcpListener;
use std::sync::Arc;
use std::thread::{self, JoinHandle};
use std::time::Instant;

use mio::{Events, Poll, Waker};
use parking_lot::{Mutex, MutexGuard};

use self::connections::{Connections, WAKER};
use self::state::State;
use crate::key::{JobId, SharedKey};
use crate::panics::panic_in;
use crate::{Error, Failure};

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Serves {
    /// This meeting only. The hub then stops listening, which frees the address for the next.
    Meeting(u64),
    /// Every meeting of a launcher's PEs.
    Launcher,
}

pub(crate) struct Hub {
    state: Arc<Mutex<State>>,
    waker: Waker,
    thread: Option<JoinHandle<()>>,
}

impl Hub {
    pub fn start(
        listener: TcpListener,
        key: SharedKey,
        job: JobId,
        serves: Serves,
    ) -> Result<Self, Error> {
        let start = || {
            let poll = Poll::new()?;
            let waker = Waker::new(poll.registry(), WAKER)?;
            let connections = Connections::new(listener, key, job, poll.registry().try_clone()?)?;
            let state = Arc::new(Mutex::new(State::new(connections, serves)));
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

    pub fn lock(&self) -> MutexGuard<'_, State> {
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

fn serve(mut poll: Poll, state: &Mutex<State>) {
    let mut events = Events::with_capacity(256);
    let mut time_left = None;
    while time_left.is_none_or(|left: std::time::Duration| !left.is_zero()) {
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
