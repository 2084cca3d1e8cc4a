//! All-gathers in MPI's own messages.
//!
//! They are point-to-point and non-blocking: an MPI collective needs a communicator for each set of
//! members, cannot say who is missing, and cannot be abandoned when a peer dies.

use std::collections::{HashMap, VecDeque};
use std::ffi::c_int;
use std::time::{Duration, Instant};
use std::{mem, thread};

use mpi::ffi;
use mpi::traits::{AsRaw, Communicator, Equivalence, Source};
use parking_lot::{Mutex, RwLockReadGuard};
use serde_bytes::{ByteBuf, Bytes};

use super::lifetime::{CALLS, Duplicate};
use crate::patience::{Patience, name_pes};
use crate::wire::Call;
use crate::{Error, interrupt};

/// One tag for all: MPI has too few to give each call its own, so a message carries its call.
const TAG: c_int = 0;
/// MPI has no wait that a failure can end, so a waiter polls: at full speed for this long.
const EAGER: Duration = Duration::from_millis(2);
const LONGEST_PAUSE: Duration = Duration::from_millis(10);
/// How long a message that a failure overtook may take to arrive.
const STRAGGLER_LIMIT: Duration = Duration::from_millis(100);

pub(crate) struct Messages {
    communicator: Duplicate,
    inbox: Mutex<Inbox>,
}

#[derive(Default)]
struct Inbox {
    /// For each sender, in the order of sending.
    arriving: HashMap<usize, VecDeque<Transfer>>,
    arrived: HashMap<(usize, Call), VecDeque<Vec<u8>>>,
}

/// A buffer and the requests that use it. If they never complete, it is leaked.
struct Transfer {
    buffer: Vec<u8>,
    requests: Vec<ffi::MPI_Request>,
}

// SAFETY: under `MPI_THREAD_MULTIPLE`, any one thread at a time may test a request.
unsafe impl Send for Transfer {}

impl Transfer {
    fn is_complete(&mut self) -> bool {
        self.requests.retain_mut(|request| {
            let mut complete = 0;
            // SAFETY: the request is active, and its buffer is alive.
            unsafe { ffi::MPI_Test(request, &mut complete, ffi::RSMPI_STATUS_IGNORE) };
            complete == 0
        });
        self.requests.is_empty()
    }
}

impl Drop for Transfer {
    fn drop(&mut self) {
        if !self.requests.is_empty() {
            mem::forget(mem::take(&mut self.buffer));
        }
    }
}

impl Messages {
    pub(super) fn new(communicator: &Duplicate) -> Self {
        Self {
            communicator: communicator.clone(),
            inbox: Mutex::default(),
        }
    }

    /// Returns the parts in ascending order of PE.
    pub fn gather(
        &self,
        call: &Call,
        bytes: &[u8],
        patience: &mut Patience,
    ) -> Result<Vec<Vec<u8>>, Error> {
        let mut calling = CALLS.read_recursive();
        let mut sending = self.send(call, bytes);
        let mut parts = vec![None; call.members.len()];
        let (start, mut failed_at) = (Instant::now(), None);
        loop {
            let missing = self.collect(call, &mut parts);
            if sending.is_complete() && missing.is_empty() {
                return Ok(parts.into_iter().flatten().collect());
            }
            if interrupt::is_hooked() {
                RwLockReadGuard::unlocked(&mut calling, interrupt::poll);
            }
            match patience.liveness.check() {
                Ok(()) => patience.check(|| name_pes(&missing))?,
                Err(error)
                    if failed_at.get_or_insert_with(Instant::now).elapsed() > STRAGGLER_LIMIT =>
                {
                    return Err(error);
                }
                Err(_) => {}
            }
            match start.elapsed() {
                waited if waited < EAGER => thread::yield_now(),
                waited => thread::sleep(LONGEST_PAUSE.min(waited / 32)),
            }
        }
    }

    fn send(&self, call: &Call, bytes: &[u8]) -> Transfer {
        let buffer = postcard::to_allocvec(&(call, Bytes::new(bytes))).expect("bytes serialize");
        let send_to = |&pe: &usize| {
            // SAFETY: the transfer keeps `buffer` alive and unchanged until the request completes.
            // Its length fits, since `bytes` is within `GATHER_LIMIT`.
            unsafe {
                let mut request = ffi::RSMPI_REQUEST_NULL;
                ffi::MPI_Isend(
                    buffer.as_ptr().cast(),
                    buffer.len() as c_int,
                    u8::equivalent_datatype().as_raw(),
                    pe as c_int,
                    TAG,
                    self.communicator.get().as_raw(),
                    &mut request,
                );
                request
            }
        };
        Transfer {
            requests: call.members.iter().map(send_to).collect(),
            buffer,
        }
    }

    /// Fills in the parts that have arrived, and returns the PEs whose parts have not.
    fn collect(&self, call: &Call, parts: &mut [Option<Vec<u8>>]) -> Vec<usize> {
        let mut inbox = self.inbox.lock();
        while let Some((pe, transfer)) = self.start_receiving() {
            inbox.arriving.entry(pe).or_default().push_back(transfer);
        }
        inbox.file_arrivals();
        let mut missing = Vec::new();
        for (&pe, part) in call
            .members
            .iter()
            .zip(parts)
            .filter(|(_, part)| part.is_none())
        {
            *part = inbox.take(pe, call);
            missing.extend(part.is_none().then_some(pe));
        }
        missing
    }

    /// The caller holds the inbox's lock, so the probed message is the one received.
    fn start_receiving(&self) -> Option<(usize, Transfer)> {
        let communicator = self.communicator.get();
        let status = communicator.any_process().immediate_probe_with_tag(TAG)?;
        let length = status.count(u8::equivalent_datatype());
        let mut buffer = vec![0u8; length as usize];
        // SAFETY: the transfer keeps `buffer` alive and unread until the request completes.
        let request = unsafe {
            let mut request = ffi::RSMPI_REQUEST_NULL;
            ffi::MPI_Irecv(
                buffer.as_mut_ptr().cast(),
                length,
                u8::equivalent_datatype().as_raw(),
                status.source_rank(),
                TAG,
                communicator.as_raw(),
                &mut request,
            );
            request
        };
        Some((
            status.source_rank() as usize,
            Transfer {
                buffer,
                requests: vec![request],
            },
        ))
    }
}

impl Inbox {
    fn file_arrivals(&mut self) {
        self.arriving.retain(|&pe, transfers| {
            while let Some(first) = transfers.front_mut()
                && first.is_complete()
            {
                let (call, bytes): (Call, ByteBuf) = postcard::from_bytes(&first.buffer)
                    .expect("only `send` uses this communicator");
                self.arrived
                    .entry((pe, call))
                    .or_default()
                    .push_back(bytes.into_vec());
                transfers.pop_front();
            }
            !transfers.is_empty()
        });
    }

    fn take(&mut self, pe: usize, call: &Call) -> Option<Vec<u8>> {
        let key = (pe, call.clone());
        let queue = self.arrived.get_mut(&key)?;
        let part = queue.pop_front();
        if queue.is_empty() {
            self.arrived.remove(&key);
        }
        part
    }
}
