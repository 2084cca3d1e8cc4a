//! The requests to one peer: which work requests they become, when those may be posted, and when
//! a request is complete. Nothing here calls the NIC.
//!
//! The peer's NIC does a read, an atomic or a send after all earlier writes. Nothing else is sure:
//! a write, an atomic or a send may pass an earlier read or atomic, and under adaptive routing a
//! write may pass an earlier write. Atomic messages and compare-and-swap loops take effect later
//! still.
//!
//! So what follows a fence waits here until the work that it could pass has finished.
//! `IBV_SEND_FENCE` is no help. It does not wait for writes, and Soft-RoCE stalls on it after a
//! retransmission, because the reads behind the fenced request still count as outstanding.
//!
//! Soft-RoCE acknowledges a write or a send that comes again with the number of the last atomic, and
//! its requester then completes that atomic without a result. So there an atomic waits until no
//! earlier write or send can be sent again.

use std::collections::{HashMap, VecDeque};

use rocshmem_abi::{AtomicOp, UNLIKELY_HALF};
use rocshmem_net::{Atomic, Inline, Location, Op, Request};

use super::message::{Introduction, LinkMessage, MESSAGE_WINDOW};

/// The words for which a link keeps a guess.
const MOST_GUESSES: usize = 256;

/// One work request.
#[derive(Clone, Copy, Debug)]
pub(super) enum WorkRequest {
    WriteInline(Location, Inline),
    Write(RdmaTransfer),
    Read(RdmaTransfer),
    FetchAdd {
        word: Location,
        operand: u64,
        result_place: ResultPlace,
    },
    CompareSwap {
        word: Location,
        compare: u64,
        swap: u64,
        result_place: ResultPlace,
    },
    Send(LinkMessage),
    /// Reads the peer's abort flag. No read passes earlier work, so this also shows that earlier
    /// writes have left the peer's NIC, and that what was read before was not garbage.
    Check,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct RdmaTransfer {
    pub remote: Location,
    pub local: Location,
    pub bytes: u32,
}

/// Where the NIC leaves an atomic's result.
#[derive(Clone, Copy, Debug)]
pub(super) enum ResultPlace {
    Caller(Location),
    Nowhere,
    Loop,
}

/// The work requests that must have finished before one that follows the last fence is posted.
#[derive(Clone, Copy, Default)]
struct Fence {
    for_writes: u64,
    for_others: u64,
}

/// A result for the host to store, if anybody wants it.
pub(super) type AtomicResult = (Option<Location>, u64);

/// A started request is complete when that count reaches the number.
#[derive(Clone, Copy)]
enum Pending {
    Finished(u64),
    Answered(u64),
    Looped(u64),
}

/// A 64-bit atomic that the NIC lacks, done by compare-and-swap.
struct Loop {
    word: Location,
    atomic: Atomic,
    result: Option<Location>,
    guess: u64,
    /// The number of the work request in flight.
    attempt: Option<u64>,
}

#[derive(Default)]
pub(super) struct Sequence {
    /// The send queue's size. `posted - finished` never exceeds it, since a full queue is not
    /// something that every NIC reports.
    depth: u64,
    message_bytes: usize,
    /// Accepted, and not wholly posted.
    waiting: VecDeque<Request>,
    pending: VecDeque<Pending>,
    /// Work requests, which are numbered from 1.
    posted: u64,
    finished: u64,
    /// The last read or atomic among them.
    last_fetch: u64,
    /// The last write or send among them that an atomic must wait for.
    last_store: u64,
    is_soft_roce: bool,
    fence: Fence,
    /// Where the results of unanswered messages go.
    unanswered: VecDeque<Option<Location>>,
    answered: u64,
    /// Answers that the peer waits for.
    owed: VecDeque<u32>,
    /// Those that wait for a place in the window.
    introductions: VecDeque<Introduction>,
    /// There is one at a time, since two on one word would only defeat each other.
    looping: Option<Loop>,
    looped: u64,
    /// What loops have left in their words, which is the best guess for the next one there.
    left_behind: HashMap<Location, u64>,
}

impl Sequence {
    pub fn new(depth: u32, message_bytes: u32, is_soft_roce: bool) -> Self {
        Self {
            depth: depth.into(),
            message_bytes: message_bytes as usize,
            is_soft_roce,
            ..Self::default()
        }
    }

    /// Returns whether there was room.
    pub fn accept(&mut self, request: &Request) -> bool {
        let has_room = self.waiting.len() < self.depth as usize;
        if has_room {
            self.waiting.push_back(*request);
        }
        has_room
    }

    /// Queues the answer to the peer's next message.
    pub fn queue_answer(&mut self, earlier: u32) {
        self.owed.push_back(earlier);
    }

    pub fn queue_introduction(&mut self, news: Introduction) {
        self.introductions.push_back(news);
    }

    /// Fills the empty `batch` with what can be posted now.
    pub fn next_batch(&mut self, batch: &mut Vec<WorkRequest>) {
        // A stream of answers would keep such an atomic waiting for ever. The wait here needs only
        // the peer's NIC.
        if self.is_soft_roce && self.is_atomic_due() {
            if self.finished < self.last_store {
                return;
            }
            self.attempt(batch);
            if self.has_credit() {
                self.start_next(batch);
            }
        }
        // Answers go first: the peer's requests must not wait for ours, which may wait for them.
        while self.has_credit()
            && let Some(earlier) = self.owed.pop_front()
        {
            self.push(batch, WorkRequest::Send(LinkMessage::Answer(earlier)));
        }
        while self.has_credit()
            && self.unanswered.len() < MESSAGE_WINDOW
            && let Some(news) = self.introductions.pop_front()
        {
            self.unanswered.push_back(None);
            self.push(batch, WorkRequest::Send(LinkMessage::Introduction(news)));
        }
        self.attempt(batch);
        while self.has_credit() && self.start_next(batch) {}
        if batch
            .iter()
            .any(|work| !matches!(work, WorkRequest::Send(_)))
        {
            self.push(batch, WorkRequest::Check);
        }
    }

    /// Fills the empty `batch` with a [`WorkRequest::Check`] alone, before the first request.
    pub fn probe(&mut self, batch: &mut Vec<WorkRequest>) {
        self.push(batch, WorkRequest::Check);
    }

    /// Whether all that has been posted has finished.
    pub fn is_drained(&self) -> bool {
        self.finished == self.posted
    }

    /// Takes the news that `count` more work requests have succeeded. `found` is what lies in
    /// [`ResultPlace::Loop`]. Returns the outcome of a loop that this ends.
    pub fn finish(&mut self, count: u32, found: u64) -> Option<AtomicResult> {
        self.finished += u64::from(count);
        let looping = self.looping.as_mut()?;
        looping
            .attempt
            .take_if(|attempt| *attempt <= self.finished)?;
        let later = looping.atomic.applied_to(found);
        // An attempt that missed is still a good atomic read, which may be all that is needed.
        if found != looping.guess && found != later {
            looping.guess = found;
            return None;
        }
        if self.left_behind.len() == MOST_GUESSES {
            self.left_behind.clear();
        }
        self.left_behind.insert(looping.word, later);
        self.looped += 1;
        self.looping.take().map(|done| (done.result, found))
    }

    /// Takes an answer. Returns nothing if no message awaits one.
    pub fn take_answer(&mut self, earlier: u32) -> Option<AtomicResult> {
        let result = self.unanswered.pop_front()?;
        self.answered += 1;
        Some((result, earlier.into()))
    }

    /// The number of requests that have become complete, with all before them.
    pub fn take_complete(&mut self) -> usize {
        let is_complete = |pending: &&Pending| match **pending {
            Pending::Finished(number) => number <= self.finished,
            Pending::Answered(number) => number <= self.answered,
            Pending::Looped(number) => number <= self.looped,
        };
        let count = self.pending.iter().take_while(is_complete).count();
        self.pending.drain(..count);
        count
    }

    /// One slot is kept back for the batch's [`WorkRequest::Check`].
    fn has_credit(&self) -> bool {
        self.posted - self.finished + 1 < self.depth
    }

    fn push(&mut self, batch: &mut Vec<WorkRequest>, work: WorkRequest) {
        batch.push(work);
        self.posted += 1;
        match work {
            WorkRequest::Read(_)
            | WorkRequest::FetchAdd { .. }
            | WorkRequest::CompareSwap { .. } => self.last_fetch = self.posted,
            WorkRequest::Check => {}
            _ if self.is_soft_roce => self.last_store = self.posted,
            _ => {}
        }
    }

    fn is_atomic_due(&self) -> bool {
        let next = self.waiting.front().map(|request| request.op);
        matches!(next, Some(Op::Atomic { atomic, .. }) if atomic.width == 8)
            || self.looping.as_ref().is_some_and(|it| it.attempt.is_none())
    }

    /// Posts at most one work request for the oldest waiting request. Returns false if it must
    /// wait.
    fn start_next(&mut self, batch: &mut Vec<WorkRequest>) -> bool {
        let Some(request) = self.waiting.front_mut() else {
            return false;
        };
        if request.fenced && (self.looping.is_some() || !self.unanswered.is_empty()) {
            return false;
        }
        if std::mem::take(&mut request.fenced) {
            self.fence = Fence {
                for_writes: self.posted,
                for_others: self.last_fetch,
            };
        }
        let must_wait = match request.op {
            Op::Nop => false,
            Op::Write { .. } | Op::WriteInline { .. } => self.finished < self.fence.for_writes,
            // A loop's next attempt would follow this later atomic on its word.
            Op::Atomic { remote, .. }
                if self.looping.as_ref().is_some_and(|it| it.word == remote) =>
            {
                true
            }
            Op::Atomic { atomic, .. } if atomic.width == 8 && self.finished < self.last_store => {
                true
            }
            Op::Read { .. } | Op::Atomic { .. } => self.finished < self.fence.for_others,
        };
        if must_wait {
            return false;
        }
        let mut is_whole = true;
        let mut cut = |remote: &mut Location, local: &mut Location, left: &mut usize| {
            let bytes = self.message_bytes.min(*left);
            let transfer = RdmaTransfer {
                remote: *remote,
                local: *local,
                bytes: bytes as u32,
            };
            (*remote, *local, *left) = (remote.plus(bytes), local.plus(bytes), *left - bytes);
            is_whole = *left == 0;
            transfer
        };
        let work = match &mut request.op {
            Op::Nop => None,
            Op::WriteInline { remote, payload } => {
                Some(WorkRequest::WriteInline(*remote, *payload))
            }
            Op::Write {
                remote,
                local,
                bytes,
            } => Some(WorkRequest::Write(cut(remote, local, bytes))),
            Op::Read {
                remote,
                local,
                bytes,
            } => Some(WorkRequest::Read(cut(remote, local, bytes))),
            &mut Op::Atomic {
                remote,
                atomic,
                result,
            } => match native(remote, atomic, result) {
                None => return self.start_emulated(batch, remote, atomic, result),
                work => work,
            },
        };
        if let Some(work) = work {
            self.push(batch, work);
        }
        if is_whole {
            self.mark_posted(Pending::Finished(self.posted));
        }
        true
    }

    fn start_emulated(
        &mut self,
        batch: &mut Vec<WorkRequest>,
        word: Location,
        atomic: Atomic,
        result: Option<Location>,
    ) -> bool {
        // A narrow word is never updated by the NIC's wide compare-and-swap, which could undo a
        // plain store to its neighbour.
        if atomic.width < size_of::<u64>() {
            if self.unanswered.len() == MESSAGE_WINDOW {
                return false;
            }
            self.unanswered.push_back(result);
            self.push(batch, WorkRequest::Send(LinkMessage::Request(word, atomic)));
            self.mark_posted(Pending::Answered(
                self.answered + self.unanswered.len() as u64,
            ));
            return true;
        }
        if self.looping.is_some() {
            return false;
        }
        // A value that the atomic would leave as it is needs no right guess. The owner may have
        // cleared the word since, as is usual for a signal.
        let known = self.left_behind.get(&word).copied();
        let known = known.filter(|&left| atomic.applied_to(left) != left);
        self.looping = Some(Loop {
            word,
            atomic,
            result,
            guess: known.unwrap_or(0),
            attempt: None,
        });
        self.attempt(batch);
        self.mark_posted(Pending::Looped(self.looped + 1));
        true
    }

    /// Posts the loop's next compare-and-swap, if one is due.
    fn attempt(&mut self, batch: &mut Vec<WorkRequest>) {
        if self.has_credit()
            && self.finished >= self.last_store
            && let Some(looping) = &mut self.looping
            && looping.attempt.is_none()
        {
            looping.attempt = Some(self.posted + 1);
            let work = WorkRequest::CompareSwap {
                word: looping.word,
                compare: looping.guess,
                swap: looping.atomic.applied_to(looping.guess),
                result_place: ResultPlace::Loop,
            };
            self.push(batch, work);
        }
    }

    fn mark_posted(&mut self, pending: Pending) {
        self.waiting.pop_front();
        self.pending.push_back(pending);
    }
}

/// The one work request that does an atomic, if the NIC has it.
fn native(word: Location, atomic: Atomic, result: Option<Location>) -> Option<WorkRequest> {
    let result_place = result.map_or(ResultPlace::Nowhere, ResultPlace::Caller);
    let compare_swap = |compare, swap| WorkRequest::CompareSwap {
        word,
        compare,
        swap,
        result_place,
    };
    let unlikely = u64::from(UNLIKELY_HALF) * 0x1_0000_0001;
    match (atomic.width, atomic.op, atomic.operand) {
        // A kernel's fetch comes as an add of 0.
        (8, AtomicOp::Fetch, _) | (8, AtomicOp::Add, 0) => Some(compare_swap(unlikely, unlikely)),
        (8, AtomicOp::Add, operand) => Some(WorkRequest::FetchAdd {
            word,
            operand,
            result_place,
        }),
        (8, AtomicOp::CompareSwap, swap) => Some(compare_swap(atomic.compare, swap)),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The batches for a write and an atomic, while the peer keeps asking for answers.
    fn batches(op: AtomicOp, is_soft_roce: bool) -> [String; 3] {
        let remote = Location {
            region: 0,
            offset: 0,
        };
        let (payload, result) = (Inline::new(&[1]).unwrap(), Some(remote));
        let atomic = Atomic {
            op,
            width: 8,
            operand: 1,
            compare: 0,
        };
        let mut sequence = Sequence::new(64, 1 << 20, is_soft_roce);
        for op in [
            Op::WriteInline { remote, payload },
            Op::Atomic {
                remote,
                atomic,
                result,
            },
        ] {
            sequence.accept(&Request {
                op,
                fenced: false,
                awaited: true,
            });
        }
        [false, false, true].map(|has_drained| {
            if has_drained {
                sequence.finish((sequence.posted - sequence.finished) as u32, 0);
            }
            let mut batch = Vec::new();
            sequence.queue_answer(0);
            sequence.next_batch(&mut batch);
            String::from_iter(batch.iter().filter_map(|work| match work {
                WorkRequest::Send(_) => Some('s'),
                WorkRequest::WriteInline(..) => Some('w'),
                WorkRequest::Check => None,
                _ => Some('a'),
            }))
        })
    }

    #[test]
    fn on_soft_roce_no_atomic_follows_an_unfinished_write_or_send() {
        for op in [AtomicOp::Add, AtomicOp::Swap] {
            assert_eq!(batches(op, false), ["swa", "s", "s"]);
            assert_eq!(batches(op, true), ["sw", "", "ass"]);
        }
    }
}
