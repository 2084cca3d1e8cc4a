//! A PE's end of its data connection: all-gathers by way of the hub.
//!
//! A calling thread queues its frame, writes until the queue is empty, and then waits on the inbox.
//! One reader thread files all that the hub sends there, under the id of its all-gather, so any
//! number of threads may wait at once. Every wait polls the [`interrupt`] hook with no lock held.

use std::collections::VecDeque;
use std::collections::hash_map::{Entry, HashMap};
use std::io::ErrorKind;
use std::net::{Shutdown, TcpStream};
use std::os::fd::AsRawFd;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex, MutexGuard};
use socket2::SockRef;

use crate::compact::{PeSet, Portions};
use crate::endpoint::{HubConnection, HubOwner};
use crate::timer::{WaitTimer, name_pes};
use crate::wire::{GatherId, ToHub, ToPe, frame};
use crate::{Error, Liveness, Notice, interrupt};

/// How long to expect something that a working hub sends at once.
const REPLY_LIMIT: Duration = Duration::from_millis(500);
/// How often a sender whose socket is full looks at the clock and for a failure.
const SEND_SLICE: Duration = Duration::from_millis(100);

pub(crate) struct HubClient {
    owner: HubOwner,
    stream: Arc<TcpStream>,
    /// Bytes that found the socket full. Any sender writes them, and none blocks with the lock.
    unsent: Mutex<VecDeque<u8>>,
    inbox: Mutex<Inbox>,
    changed: Condvar,
}

#[derive(Default)]
struct Inbox {
    results: HashMap<GatherId, Portions>,
    /// The answers to [`ToHub::WhoIsMissing`].
    missing: HashMap<GatherId, PeSet>,
    /// By tag, the id of the notice that the hub has yet to answer.
    posted: HashMap<u64, u64>,
    /// By tag, the id of the last notice that it has answered, and who was missing.
    answers: HashMap<u64, (u64, Vec<usize>)>,
    first_leaving_pe: Option<usize>,
    failed: bool,
    /// Nothing more will arrive.
    closed: bool,
    finalized: bool,
}

impl HubClient {
    pub fn new(connection: &HubConnection, owner: HubOwner, liveness: &Liveness) -> Arc<Self> {
        let stream = connection.stream.clone();
        let (unsent, inbox, changed) = Default::default();
        let client = Arc::new(Self {
            owner,
            stream,
            unsent,
            inbox,
            changed,
        });
        liveness.set_client(client.clone());
        let waiters = client.clone();
        liveness.on_failure(move |_| waiters.update(|inbox| inbox.failed = true));
        client
    }

    /// Files what the hub sends, until it has no more to say.
    pub fn receive_all(&self, mut connection: HubConnection, liveness: &Liveness) {
        loop {
            match connection.receive() {
                Ok(ToPe::Gathered(call, portions)) => self.update(|inbox| {
                    inbox.results.insert(call, portions);
                }),
                Ok(ToPe::Missing(call, pes)) => self.update(|inbox| {
                    if let Some(id) = inbox.posted.remove(&call.tag) {
                        inbox.answers.insert(call.tag, (id, pes.iter().collect()));
                    } else {
                        inbox.missing.insert(call, pes);
                    }
                }),
                Ok(ToPe::Leaving(pe)) => self.inbox.lock().first_leaving_pe = Some(pe),
                Ok(ToPe::Finalized) => break self.update(|inbox| inbox.finalized = true),
                Ok(ToPe::Failed(failure)) => break liveness.learn(failure),
                Err(_) => break,
            }
        }
        self.update(|inbox| inbox.closed = true);
    }

    pub fn close(&self) {
        let _ = self.stream.shutdown(Shutdown::Both);
    }

    /// Returns the portions of `call` in ascending order of PE.
    pub fn wait(&self, call: &GatherId, timer: &mut WaitTimer) -> Result<Vec<Vec<u8>>, Error> {
        let unanswered = |inbox: &mut Inbox| !inbox.closed && !inbox.results.contains_key(call);
        loop {
            let healthy = |inbox: &mut Inbox| unanswered(inbox) && !inbox.failed;
            let mut inbox = self.wait_while(timer.left(), healthy);
            if inbox.failed {
                // The failure may have overtaken the result. The hub repeats the failure behind all
                // results, and that closes the inbox.
                drop(inbox);
                inbox = self.wait_while(REPLY_LIMIT, unanswered);
            }
            if let Some(portions) = inbox.results.remove(call) {
                drop(inbox);
                let malformed = || {
                    timer
                        .liveness
                        .fail_with("the hub has sent a malformed result")
                };
                return portions.expand(call.members.len()).ok_or_else(malformed);
            }
            let over = inbox.failed || inbox.closed;
            drop(inbox);
            if over {
                return Err(self.broken(timer));
            }
            timer.check(|| self.ask_who_is_missing(call))?;
        }
    }

    /// Stops early if the job fails or the connection breaks, which [`Self::wait`] then reports:
    /// the bytes that are left may be another thread's, and this call's result on its way.
    pub fn send(&self, message: &ToHub, timer: &mut WaitTimer) -> Result<(), Error> {
        self.enqueue(message);
        while self.flush() && timer.liveness.failure().is_none() {
            interrupt::poll();
            timer.check(|| self.silent_hub())?;
            let mut socket = libc::pollfd {
                fd: self.stream.as_raw_fd(),
                events: libc::POLLOUT,
                revents: 0,
            };
            let limit = interrupt::sleep_limit(SEND_SLICE).as_millis() as _;
            // SAFETY: the pointer is to one entry, as the count says.
            unsafe { libc::poll(&mut socket, 1, limit) };
        }
        Ok(())
    }

    /// Sends a notice without waiting. One at a time is under way on a tag, so that they do
    /// not pile up while the hub is stopped.
    pub fn post(&self, team: GatherId, notice: Notice) {
        if let Entry::Vacant(entry) = self.inbox.lock().posted.entry(team.tag) {
            entry.insert(notice.id);
            self.enqueue(&ToHub::Waiting(team, notice));
        }
        self.flush();
    }

    pub fn answer(&self, tag: u64, id: u64) -> Option<Vec<usize>> {
        let inbox = self.inbox.lock();
        let (answered, missing) = inbox.answers.get(&tag)?;
        (*answered == id).then(|| missing.clone())
    }

    pub fn first_leaving_pe(&self) -> Option<usize> {
        self.inbox.lock().first_leaving_pe
    }

    /// Sends a short message without waiting. What does not fit goes out with the next one.
    pub fn tell(&self, message: &ToHub) {
        self.enqueue(message);
        self.flush();
    }

    fn enqueue(&self, message: &ToHub) {
        let (frame, mut unsent) = (frame(message), self.unsent.lock());
        match unsent.is_empty() {
            true => *unsent = frame.into(),
            false => unsent.extend(frame),
        }
    }

    /// Writes what the socket has room for, and says whether more is left to write.
    fn flush(&self) -> bool {
        let (socket, mut unsent) = (SockRef::from(&*self.stream), self.unsent.lock());
        let flags = libc::MSG_DONTWAIT | libc::MSG_NOSIGNAL;
        match socket.send_with_flags(unsent.make_contiguous(), flags) {
            Ok(count) if count == unsent.len() => *unsent = VecDeque::new(),
            Ok(count) => drop(unsent.drain(..count)),
            Err(error) if error.kind() == ErrorKind::WouldBlock => {}
            Err(_) => {
                unsent.clear();
                self.close();
            }
        }
        !unsent.is_empty()
    }

    fn ask_who_is_missing(&self, call: &GatherId) -> String {
        self.inbox.lock().missing.remove(call);
        self.tell(&ToHub::WhoIsMissing(call.clone()));
        let unanswered = |inbox: &mut Inbox| !inbox.closed && !inbox.missing.contains_key(call);
        let mut inbox = self.wait_while(REPLY_LIMIT, unanswered);
        let missing = inbox.missing.remove(call);
        missing.map_or_else(
            || self.silent_hub(),
            |pes| name_pes(&Vec::from_iter(pes.iter())),
        )
    }

    fn silent_hub(&self) -> String {
        format!("{}, which does not answer", self.owner.name())
    }

    /// Explains why a call can get no result. The cause may still be on the liveness connection.
    fn broken(&self, timer: &WaitTimer) -> Error {
        let unexplained = |inbox: &mut Inbox| !inbox.failed && !inbox.finalized;
        if self.wait_while(REPLY_LIMIT, unexplained).finalized {
            return Error::call(timer.what, "the job has been finalized");
        }
        let (owner, what) = (self.owner.name(), timer.what);
        let cause = format!("the connection to {owner} broke in {what}");
        timer.liveness.fail_with(&cause)
    }

    /// Gives the locked inbox once `condition` is false, or after `limit`.
    fn wait_while(
        &self,
        limit: Duration,
        mut condition: impl FnMut(&mut Inbox) -> bool,
    ) -> MutexGuard<'_, Inbox> {
        let start = Instant::now();
        loop {
            interrupt::poll();
            let sleep = interrupt::sleep_limit(limit.saturating_sub(start.elapsed()));
            let mut inbox = self.inbox.lock();
            self.changed
                .wait_while_for(&mut inbox, &mut condition, sleep);
            if !condition(&mut inbox) || start.elapsed() >= limit {
                return inbox;
            }
        }
    }

    fn update(&self, change: impl FnOnce(&mut Inbox)) {
        change(&mut self.inbox.lock());
        self.changed.notify_all();
    }
}
