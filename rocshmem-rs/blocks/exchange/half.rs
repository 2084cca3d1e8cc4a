//! What the sending and the receiving half have in common.
//!
//! Each end of an edge has one signal, to which the other end posts a [`Notice`]. The receiver's
//! says that it has finished a round, and offers its buffer for the next. A sender whose elements
//! fit that buffer puts them there. Otherwise its notice tells the receiver, which grows and then
//! gets them, so growing needs no collective call.

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::blocks::arena::{Lease, Shared};
use crate::ext::GRANULE;
use crate::{Cmp, Error, Pod, Result, Stream, SymSlice};

/// The fields of a signal. A zeroed one is round 0's, and offers no room.
#[derive(Clone, Copy, Default)]
pub(super) struct Notice {
    /// It may wrap, since neither end is ever more than one round ahead.
    pub round: u8,
    /// The bytes of an element that is sent, or the most for which there is room.
    pub width: usize,
    /// Where in the poster's arena the message is, or may go.
    pub offset: usize,
}

const WIDTH_BITS: u32 = 20;

impl Notice {
    pub fn pack(self) -> u64 {
        let place = ((self.offset / GRANULE) << WIDTH_BITS | self.width) as u64;
        place << u8::BITS | u64::from(self.round)
    }

    fn unpack(word: u64) -> Self {
        let place = (word >> u8::BITS) as usize;
        Self {
            round: word as u8,
            width: place % (1 << WIDTH_BITS),
            offset: (place >> WIDTH_BITS) * GRANULE,
        }
    }
}

pub(super) struct Edge {
    pub count: usize,
    /// The offsets of this end's signal and of the other's.
    pub own_signal: usize,
    pub peer_signal: usize,
    /// The offset of this end's message.
    pub part: usize,
    /// The last that this end has seen.
    pub notice: Notice,
}

pub(super) struct Half {
    pub lease: Arc<Lease>,
    pub edges: BTreeMap<usize, Edge>,
    pub round: u8,
    pub name: String,
    /// The bytes that the buffer has for each element.
    pub width: usize,
    buffer: Option<usize>,
    /// The id of the stream on which this half ended its last round. The next round begins only after
    /// a signal of that stream's, so its earlier work is done with the buffer.
    last_stream: u64,
}

impl Half {
    pub fn new(lease: Arc<Lease>, edges: BTreeMap<usize, Edge>) -> Self {
        Self {
            lease,
            edges,
            round: 0,
            name: String::new(),
            width: 0,
            buffer: None,
            last_stream: 0,
        }
    }

    pub fn arena(&self) -> &Shared {
        &self.lease.arena
    }

    pub fn count(&self, pe: usize) -> usize {
        self.edges.get(&pe).map_or(0, |edge| edge.count)
    }

    pub fn capacity(&self) -> usize {
        self.edges.values().map(|edge| edge.count).sum::<usize>() * self.width
    }

    pub fn view<T: Pod>(&self, pe: usize) -> Result<SymSlice<'_, T>> {
        self.arena().world.check_pe(pe)?;
        let part = self.edges.get(&pe).map_or(0, |edge| edge.part);
        let arena = self.arena();
        Ok(arena.view(arena.context.my_pe(), part, self.count(pe)))
    }

    /// Notes the stream that signals the end of this half's round.
    pub fn end_round_on(&mut self, stream: &Stream) {
        self.last_stream = stream.id();
    }

    /// Whether every peer has posted its notice of this round.
    pub fn has_notices(&self) -> Result<bool> {
        let arena = self.arena();
        for edge in self.edges.values() {
            let word = arena.context.signal_fetch(arena.word(edge.own_signal))?;
            if Notice::unpack(word).round != self.round {
                // The caller probably polls, and that peer may need this core.
                std::thread::yield_now();
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// Waits for those notices.
    pub fn await_notices(&mut self) -> Result<()> {
        let arena = &self.lease.arena;
        for edge in self.edges.values_mut() {
            if edge.notice.round != self.round {
                let (signal, last) = (arena.word(edge.own_signal), edge.notice.pack());
                edge.notice = Notice::unpack(arena.context.wait_until(signal, Cmp::Ne, last)?);
            }
        }
        Ok(())
    }

    /// Makes room for `T`s, and says whether the buffer has moved. No peer may be using it.
    pub fn grow<T>(&mut self) -> Result<bool> {
        const {
            assert!(size_of::<T>() > 0 && size_of::<T>() < 1 << WIDTH_BITS);
            assert!(align_of::<T>() <= GRANULE);
        }
        if size_of::<T>() <= self.width || self.edges.is_empty() {
            return Ok(false);
        }
        let room = |edge: &Edge| (edge.count * size_of::<T>()).next_multiple_of(GRANULE);
        if let Some(old) = self.buffer.take() {
            // Any other stream may have been given a view.
            let users = self.arena().users()?.except(self.last_stream);
            self.lease.give_back(old, users);
        }
        let buffer = self.lease.take(self.edges.values().map(room).sum());
        let mut part = buffer.map_err(|error| self.fail_job(&error.to_string()))?;
        (self.buffer, self.width) = (Some(part), size_of::<T>());
        for edge in self.edges.values_mut() {
            edge.part = part;
            part += room(edge);
        }
        Ok(true)
    }

    pub fn fail_job(&self, cause: &str) -> Error {
        let cause = format!("in the exchange `{}`: {cause}", self.name);
        self.arena().fail_job(&cause)
    }
}
