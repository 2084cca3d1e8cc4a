//! Communication in stream order. A call returns before it uses its buffers, so it borrows none of
//! the host's memory.

use crate::atomic::{RawAtomic, to_bits};
use crate::op::{Kind, Local, Way};
use crate::{
    Atomic, AtomicElement, Cmp, Element, Integer, LocalSlice, Packet, Pod, Result, SignalOp,
    Stream, Strides, SymSlice,
};

/// Each call has the meaning and the errors of the [`Context`](crate::Context) call of that name.
impl Stream {
    /// Puts all of `source` at the start of `pe`'s `dest`.
    pub fn put<'a, T: Pod>(
        &self,
        dest: impl Into<SymSlice<'a, T>>,
        source: impl Into<LocalSlice<'a, T>>,
        pe: usize,
    ) -> Result<()> {
        self.run(
            self.target(pe)?
                .put(Kind::Put(None), dest.into(), source.into())?,
        )
    }

    /// Gets all of `pe`'s `source` to the start of `dest`.
    pub fn get<'a, T: Pod>(
        &self,
        dest: impl Into<LocalSlice<'a, T>>,
        source: impl Into<SymSlice<'a, T>>,
        pe: usize,
    ) -> Result<()> {
        self.run(self.target(pe)?.get(dest.into(), source.into())?)
    }

    /// Puts one number.
    pub fn p<'a, T: Element>(
        &self,
        dest: impl Into<SymSlice<'a, T>>,
        value: T,
        pe: usize,
    ) -> Result<()> {
        let kind = Kind::PutValue(to_bits(value));
        self.run(self.target(pe)?.op(kind, dest.into().at(0), Local::EMPTY)?)
    }

    /// A strided put.
    pub fn iput<'a, T: Pod>(
        &self,
        dest: impl Into<SymSlice<'a, T>>,
        source: impl Into<LocalSlice<'a, T>>,
        strides: Strides,
        pe: usize,
    ) -> Result<()> {
        let local = |len| self.own_pe().local(source.into().slice(..len));
        self.run(
            self.target(pe)?
                .strided(Way::Put, dest.into(), strides, local)?,
        )
    }

    /// A strided get.
    pub fn iget<'a, T: Pod>(
        &self,
        dest: impl Into<LocalSlice<'a, T>>,
        source: impl Into<SymSlice<'a, T>>,
        strides: Strides,
        pe: usize,
    ) -> Result<()> {
        let local = |len| self.own_pe().local(dest.into().slice(..len));
        self.run(
            self.target(pe)?
                .strided(Way::Get, source.into(), strides, local)?,
        )
    }

    /// Puts all of `source`, then updates `pe`'s signal.
    pub fn put_signal<'a, T: Pod>(
        &self,
        dest: impl Into<SymSlice<'a, T>>,
        source: impl Into<LocalSlice<'a, T>>,
        signal: impl Into<SymSlice<'a, u64>>,
        value: u64,
        op: SignalOp,
        pe: usize,
    ) -> Result<()> {
        let target = self.target(pe)?;
        let kind = target.signalled(signal.into(), value, op)?;
        self.run(target.put(kind, dest.into(), source.into())?)
    }

    /// Stores to `pe`'s signal, after the stream's earlier work.
    pub fn signal_set<'a>(
        &self,
        signal: impl Into<SymSlice<'a, u64>>,
        value: u64,
        pe: usize,
    ) -> Result<()> {
        self.signal(signal.into(), SignalOp::Set, value, pe)
    }

    /// Adds to `pe`'s signal, after the stream's earlier work.
    pub fn signal_add<'a>(
        &self,
        signal: impl Into<SymSlice<'a, u64>>,
        value: u64,
        pe: usize,
    ) -> Result<()> {
        self.signal(signal.into(), SignalOp::Add, value, pe)
    }

    fn signal(&self, word: SymSlice<'_, u64>, op: SignalOp, value: u64, pe: usize) -> Result<()> {
        let update = RawAtomic::signal(op, value);
        self.run(self.target(pe)?.atomic(word, update, Local::EMPTY)?)
    }

    /// Applies an atomic to `pe`'s word.
    pub fn atomic<'a, T: AtomicElement>(
        &self,
        dest: impl Into<SymSlice<'a, T>>,
        atomic: Atomic<T>,
        pe: usize,
    ) -> Result<()> {
        self.run(
            self.target(pe)?
                .atomic(dest.into(), atomic.raw, Local::EMPTY)?,
        )
    }

    /// The same, and stores the word's earlier value in this PE's `fetched`.
    pub fn atomic_into<'a, T: AtomicElement>(
        &self,
        fetched: impl Into<SymSlice<'a, T>>,
        dest: impl Into<SymSlice<'a, T>>,
        atomic: Atomic<T>,
        pe: usize,
    ) -> Result<()> {
        let fetched = self.own_pe().local(fetched.into().at(0))?;
        self.run(self.target(pe)?.atomic(dest.into(), atomic.raw, fetched)?)
    }

    /// Holds later work until this PE's variable, which may be a signal, meets the condition.
    pub fn wait_until<'a, T: Integer>(
        &self,
        variable: impl Into<SymSlice<'a, T>>,
        cmp: Cmp,
        value: T,
    ) -> Result<()> {
        self.wait_until_all(variable.into().at(0), cmp, value)
    }

    /// The same for each of the variables.
    pub fn wait_until_all<'a, T: Integer>(
        &self,
        variables: impl Into<SymSlice<'a, T>>,
        cmp: Cmp,
        value: T,
    ) -> Result<()> {
        let kind = Kind::Wait(T::TYPE, cmp, to_bits(value));
        self.run(self.own_pe().op(kind, variables.into(), Local::EMPTY)?)
    }

    /// Completes the stream's earlier operations, its kernels' too, before later work starts. It
    /// serves as a fence as well.
    pub fn quiet(&self) -> Result<()> {
        self.run(self.own_pe().plain(Kind::Quiet(None)))
    }

    /// Holds later work until this PE has the lock.
    pub fn set_lock<'a>(&self, lock: impl Into<SymSlice<'a, u64>>) -> Result<()> {
        self.run(
            self.own_pe()
                .lock(Kind::SetLock, lock.into(), Local::EMPTY)?,
        )
    }

    /// Completes the stream's earlier operations, then releases the lock.
    pub fn clear_lock<'a>(&self, lock: impl Into<SymSlice<'a, u64>>) -> Result<()> {
        self.run(
            self.own_pe()
                .lock(Kind::ClearLock, lock.into(), Local::EMPTY)?,
        )
    }

    /// Sends all of `source` as a flag-in-data message.
    pub fn send<'a, T: Pod>(
        &self,
        mailbox: impl Into<SymSlice<'a, Packet>>,
        source: impl Into<SymSlice<'a, T>>,
        sequence: u32,
        pe: usize,
    ) -> Result<()> {
        let (target, kind) = (self.target(pe)?, Kind::Send(sequence));
        self.run(target.message(kind, mailbox.into(), target.local(source.into())?)?)
    }

    /// Holds later work until that message has filled all of `dest`.
    pub fn receive<'a, T: Pod>(
        &self,
        dest: impl Into<SymSlice<'a, T>>,
        mailbox: impl Into<SymSlice<'a, Packet>>,
        sequence: u32,
    ) -> Result<()> {
        let (own, kind) = (self.own_pe(), Kind::Receive(sequence));
        self.run(own.message(kind, mailbox.into(), own.local(dest.into())?)?)
    }
}
