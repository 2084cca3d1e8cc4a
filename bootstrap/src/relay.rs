//! A PE's end of its data connection: all-gathers by way of the hub.

use std::collections::VecDeque;
use std::collections::hash_map::{Entry, HashMap};
use std::io::{self, ErrorKind};
use std::net::{Shutdown, TcpStream};
use std::os::fd::AsRawFd;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex, MutexGuard};
use serde_bytes::ByteBuf;
use socket2::SockRef;

use crate::link::{Host, Link};
use crate::patience::{Patience, name_pes};
use crate::wire::{Call, Contribution, ToHub, ToPe, frame};
use crate::{Error, Liveness, Notice, interrupt};

/// How long to expect something that a working hub sends at once.
const REPLY_LIMIT: Duration = Duration::from_millis(500);
/// How often a sender whose socket is full looks at the clock and for a failure.
const SEND_SLICE: Duration = Duration::from_millis(100);

pub(crate) struct Relay {
    host: Host,
    stream: Arc<TcpStream>,
    /// Bytes that found the socket full. Any sender writes them, and none blocks with the lock.
    unsent: Mutex<VecDeque<u8>>,
    inbox: Mutex<Inbox>,
    changed: Condvar,
}

#[derive(Default)]
struct Inbox {
    results: HashMap<Call, Vec<ByteBuf>>,
    missing: HashMap<Call, Vec<usize>>,
    /// By channel, the id of the notice that the hub has yet to answer.
    posted: HashMap<u64, u64>,
    /// By channel, the id of the last notice that it has answered, and who was missing.
    answers: HashMap<u64, (u64, Vec<usize>)>,
    leaver: Option<usize>,
    failed: bool,
    /// Nothing more will arrive.
    closed: bool,
    finalized: bool,
}

impl Relay {
    pub fn new(link: &Link, host: Host, liveness: &Liveness) -> Arc<Self> {
        let stream = link.stream.clone();
        let (unsent, inbox, changed) = Default::default();
        let relay = Arc::new(Self {
            host,
            stream,
            unsent,
            inbox,
            changed,
        });
        liveness.post_through(relay.clone());
        let waiters = relay.clone();
        liveness.on_failure(move |_| waiters.update(|inbox| inbox.failed = true));
        relay
    }

    /// Files what the hub sends, until it has no more to say.
    pub fn receive_all(&self, mut link: Link, liveness: &Liveness) {
        loop {
            match link.receive() {
                Ok(ToPe::Gathered(call, parts)) => self.update(|inbox| {
                    inbox.results.insert(call, parts);
                }),
                Ok(ToPe::Missing(call, pes)) => self.update(|inbox| {
                    if let Some(id) = inbox.posted.remove(&call.channel) {
                        inbox.answers.insert(call.channel, (id, pes));
                    } else {
                        inbox.missing.insert(call, pes);
                    }
                }),
                Ok(ToPe::Leaving(pe)) => self.inbox.lock().leaver = Some(pe),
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

    /// Returns the parts in ascending order of PE.
    pub fn gather(
        &self,
        call: &Call,
        finalizes: bool,
        bytes: &[u8],
        patience: &mut Patience,
    ) -> Result<Vec<Vec<u8>>, Error> {
        let (what, bytes) = (patience.what.to_owned(), bytes.to_vec().into());
        let contribution = Contribution {
            what,
            finalizes,
            bytes,
        };
        self.send(&ToHub::Gather(call.clone(), contribution), patience)?;
        self.wait(call, patience)
    }

    pub fn wait(&self, call: &Call, patience: &mut Patience) -> Result<Vec<Vec<u8>>, Error> {
        let unanswered = |inbox: &mut Inbox| !inbox.closed && !inbox.results.contains_key(call);
        loop {
            let healthy = |inbox: &mut Inbox| unanswered(inbox) && !inbox.failed;
            let mut inbox = self.wait_while(patience.left(), healthy);
            if inbox.failed {
                // News of the failure may have overtaken the result. It is repeated behind it.
                drop(inbox);
                inbox = self.wait_while(REPLY_LIMIT, unanswered);
            }
            if let Some(parts) = inbox.results.remove(call) {
                return Ok(parts.into_iter().map(ByteBuf::into_vec).collect());
            }
            let over = inbox.failed || inbox.closed;
            drop(inbox);
            if over {
                return Err(self.broken(patience));
            }
            patience.check(|| self.ask_who_is_missing(call))?;
        }
    }

    fn send(&self, message: &ToHub, patience: &mut Patience) -> Result<(), Error> {
        self.enqueue(message);
        while !self.flush().map_err(|_| self.broken(patience))? {
            interrupt::poll();
            patience.liveness.check()?;
            patience.check(|| self.silent_hub())?;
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

    /// Sends a notice without waiting. One at a time is under way on a channel, so that they do
    /// not pile up while the hub is stopped.
    pub fn post(&self, team: Call, notice: Notice) {
        if let Entry::Vacant(entry) = self.inbox.lock().posted.entry(team.channel) {
            entry.insert(notice.id);
            self.enqueue(&ToHub::Waiting(team, notice));
        }
        let _ = self.flush();
    }

    pub fn answer(&self, channel: u64, id: u64) -> Option<Vec<usize>> {
        let inbox = self.inbox.lock();
        let (answered, missing) = inbox.answers.get(&channel)?;
        (*answered == id).then(|| missing.clone())
    }

    pub fn leaver(&self) -> Option<usize> {
        self.inbox.lock().leaver
    }

    /// Sends a short message without waiting. What does not fit goes out with the next one.
    pub fn tell(&self, message: &ToHub) {
        self.enqueue(message);
        let _ = self.flush();
    }

    fn enqueue(&self, message: &ToHub) {
        let (frame, mut unsent) = (frame(message), self.unsent.lock());
        match unsent.is_empty() {
            true => *unsent = frame.into(),
            false => unsent.extend(frame),
        }
    }

    /// Writes what the socket has room for, and says whether that was everything.
    fn flush(&self) -> io::Result<bool> {
        let (socket, mut unsent) = (SockRef::from(&*self.stream), self.unsent.lock());
        let flags = libc::MSG_DONTWAIT | libc::MSG_NOSIGNAL;
        match socket.send_with_flags(unsent.make_contiguous(), flags) {
            Ok(count) if count == unsent.len() => *unsent = VecDeque::new(),
            Ok(count) => drop(unsent.drain(..count)),
            Err(error) if error.kind() == ErrorKind::WouldBlock || unsent.is_empty() => {}
            Err(error) => return Err(error),
        }
        Ok(unsent.is_empty())
    }

    fn ask_who_is_missing(&self, call: &Call) -> String {
        self.inbox.lock().missing.remove(call);
        self.tell(&ToHub::WhoIsMissing(call.clone()));
        let unanswered = |inbox: &mut Inbox| !inbox.closed && !inbox.missing.contains_key(call);
        let missing = self
            .wait_while(REPLY_LIMIT, unanswered)
            .missing
            .remove(call);
        missing.map_or_else(|| self.silent_hub(), |pes| name_pes(&pes))
    }

    fn silent_hub(&self) -> String {
        format!("{}, which does not answer", self.host.name())
    }

    /// Explains why a call can get no result. The cause may still be on the liveness connection.
    fn broken(&self, patience: &Patience) -> Error {
        if self
            .wait_while(REPLY_LIMIT, |inbox| !inbox.failed && !inbox.finalized)
            .finalized
        {
            return Error::call(patience.what, "the job has been finalized");
        }
        let (host, what) = (self.host.name(), patience.what);
        patience
            .liveness
            .fail_with(&format!("the connection to {host} broke in {what}"))
    }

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
