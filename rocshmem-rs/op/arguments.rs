//! Checks the arguments of a call that involves one PE, for the host and for streams alike.

use super::{Kind, Local, Op, Start, Way};
use crate::atomic::RawAtomic;
use crate::memory::Memory;
use crate::monitor::ZERO_SEQUENCE;
use crate::sym::Span;
use crate::{Error, LocalSlice, Packet, Pod, Result, SignalOp, Strides, SymSlice, packets_for};

/// The PE of the world whose copy of a lock is the one in use, as in `locks.hpp`.
pub const LOCK_HOME: usize = 0;

/// A PE of the world, which exists.
#[derive(Clone, Copy)]
pub(crate) struct Target<'m> {
    memory: &'m Memory,
    pe: usize,
}

impl<'m> Target<'m> {
    #[inline]
    pub fn new(memory: &'m Memory, pe: usize) -> Result<Self> {
        memory.check_pe(pe).map(|pe| Self { memory, pe })
    }

    #[inline]
    pub fn own(memory: &'m Memory) -> Self {
        Self {
            memory,
            pe: memory.my_pe(),
        }
    }

    /// Checks all of a slice, as this target's memory.
    pub fn span<T: Pod>(self, slice: SymSlice<'_, T>) -> Result<Span> {
        slice.span(self.memory, Some(self.pe))
    }

    /// Checks all of a slice, as the caller's side.
    pub fn local<'a, T: Pod>(self, slice: impl Into<LocalSlice<'a, T>>) -> Result<Local<'static>> {
        let slice = slice.into();
        let span = Self::own(self.memory).span(slice.range)?;
        Ok(match slice.is_in_heap {
            true => span.into(),
            false if span.bytes == 0 => Span::EMPTY.into(),
            false => Local {
                owner: span.allocation,
                ..Local::new(Start::Device(span.offset as u64), span.bytes)
            },
        })
    }

    /// An operation on `remote`.
    pub fn op<'a, T: Pod>(
        self,
        kind: Kind<'a>,
        remote: SymSlice<'_, T>,
        local: Local<'a>,
    ) -> Result<Op<'a>> {
        Ok(Op::new(kind, self.span(remote)?, self.pe, local))
    }

    /// One that names no memory.
    pub fn plain(self, kind: Kind<'_>) -> Op<'_> {
        Op::new(kind, Span::EMPTY, self.pe, Local::EMPTY)
    }

    /// A copy between all of `local` and the start of `remote`.
    pub fn copy<'a, T: Pod>(
        self,
        kind: Kind<'a>,
        remote: SymSlice<'_, T>,
        local: Local<'a>,
    ) -> Result<Op<'a>> {
        let op = self.op(
            kind,
            remote.slice(..local.bytes / size_of::<T>().max(1)),
            local,
        )?;
        op.check_apart(self.memory.my_pe())
    }

    /// A put of all of `source`.
    pub fn put<'a, 's, T: Pod>(
        self,
        kind: Kind<'a>,
        dest: SymSlice<'_, T>,
        source: impl Into<LocalSlice<'s, T>>,
    ) -> Result<Op<'a>> {
        self.copy(kind, dest, self.local(source)?)
    }

    /// A get of all of `source`.
    pub fn get<'d, T: Pod>(
        self,
        dest: impl Into<LocalSlice<'d, T>>,
        source: SymSlice<'_, T>,
    ) -> Result<Op<'static>> {
        self.span(source)?;
        self.copy(
            Kind::Get,
            source,
            self.local(dest.into().slice(..source.len()))?,
        )
    }

    /// The kind of a put that updates that signal.
    pub fn signalled(
        self,
        signal: SymSlice<'_, u64>,
        value: u64,
        op: SignalOp,
    ) -> Result<Kind<'static>> {
        Ok(Kind::Put(Some((
            self.span(signal.at(0))?,
            RawAtomic::signal(op, value),
        ))))
    }

    /// `local` gives the caller's side, of so many elements.
    pub fn strided<'a, T: Pod>(
        self,
        way: Way,
        remote: SymSlice<'_, T>,
        strides: Strides,
        local: impl FnOnce(usize) -> Result<Local<'a>>,
    ) -> Result<Op<'a>> {
        let (remote_len, local_len) = match (way, strides.extents()?) {
            (Way::Put, (dest, source)) => (dest, source),
            (Way::Get, (dest, source)) => (source, dest),
        };
        let (remote, local) = (self.span(remote.slice(..remote_len))?, local(local_len)?);
        Ok(Op::new(
            Kind::Strided(way, strides.in_bytes::<T>()),
            remote,
            self.pe,
            local,
        ))
    }

    pub fn atomic<'a, T: Pod>(
        self,
        word: SymSlice<'_, T>,
        atomic: RawAtomic,
        fetched: Local<'a>,
    ) -> Result<Op<'a>> {
        self.op(Kind::Atomic(atomic), word.at(0), fetched)
    }

    pub fn lock<'a>(
        self,
        kind: Kind<'a>,
        lock: SymSlice<'_, u64>,
        taken: Local<'a>,
    ) -> Result<Op<'a>> {
        Self {
            pe: LOCK_HOME,
            ..self
        }
        .op(kind, lock.at(0), taken)
    }

    /// A send or a receive.
    pub fn message<'a>(
        self,
        kind: Kind<'a>,
        mailbox: SymSlice<'_, Packet>,
        payload: Local<'a>,
    ) -> Result<Op<'a>> {
        if let Kind::Send(0) | Kind::Receive(0) = kind {
            return Err(Error::Invalid(ZERO_SEQUENCE.into()));
        }
        let op = self.op(
            kind,
            mailbox.slice(..packets_for::<u8>(payload.bytes)),
            payload,
        )?;
        match (kind, payload.in_heap()) {
            (Kind::Receive(_), Some(dest)) if dest.overlaps(&op.remote) => {
                Err(Error::Invalid("mailbox and destination overlap".into()))
            }
            _ => Ok(op),
        }
    }
}
