//! Communication in stream order. Both sides of a transfer are symmetric, because the call returns
//! before it uses them.

use rocshmem_abi::StrictVerb;

use crate::atomic::to_bits;
use crate::{
    Atomic, AtomicElement, Cmp, Element, Error, Integer, Operation, Packet, Pod, Result, SignalOp,
    Stream, Strides, SymSlice,
};

/// Each call has the meaning and the errors of the [`Context`](crate::Context) call of that name.
impl Stream {
    /// Puts all of `source` at the start of `pe`'s `dest`.
    pub fn put<'a, T: Pod>(
        &self,
        dest: impl Into<SymSlice<'a, T>>,
        source: impl Into<SymSlice<'a, T>>,
        pe: usize,
    ) -> Result<()> {
        let dest = self.runtime.on_pe(dest, pe)?;
        let (to, from) = self.runtime.transfer(dest, source.into(), pe)?;
        self.runtime.tally(Operation::Put, pe, from.bytes);
        self.call(&[to, from], |calls| {
            calls.put(to.offset, calls.local(from.offset), from.bytes, pe)
        })
    }

    /// Gets all of `pe`'s `source` to the start of `dest`.
    pub fn get<'a, T: Pod>(
        &self,
        dest: impl Into<SymSlice<'a, T>>,
        source: impl Into<SymSlice<'a, T>>,
        pe: usize,
    ) -> Result<()> {
        let source = self.runtime.on_pe(source, pe)?;
        let (to, from) = self.runtime.transfer(dest.into(), source, pe)?;
        self.runtime.tally(Operation::Get, pe, from.bytes);
        self.call(&[to, from], |calls| {
            calls.get(calls.local(to.offset), from.offset, from.bytes, pe)
        })
    }

    /// Puts one number.
    pub fn p<'a, T: Element>(
        &self,
        dest: impl Into<SymSlice<'a, T>>,
        value: T,
        pe: usize,
    ) -> Result<()> {
        let to = self.runtime.word(dest, pe)?;
        self.runtime.tally(Operation::Put, pe, to.bytes);
        self.call(&[to], |calls| {
            calls.put_value(to.offset, to_bits(value), to.bytes, pe)
        })
    }

    /// A strided put.
    pub fn iput<'a, T: Pod>(
        &self,
        dest: impl Into<SymSlice<'a, T>>,
        source: impl Into<SymSlice<'a, T>>,
        strides: Strides,
        pe: usize,
    ) -> Result<()> {
        let dest = self.runtime.on_pe(dest, pe)?;
        self.strided(dest, source.into(), strides, true, pe)
    }

    /// A strided get.
    pub fn iget<'a, T: Pod>(
        &self,
        dest: impl Into<SymSlice<'a, T>>,
        source: impl Into<SymSlice<'a, T>>,
        strides: Strides,
        pe: usize,
    ) -> Result<()> {
        let source = self.runtime.on_pe(source, pe)?;
        self.strided(dest.into(), source, strides, false, pe)
    }

    fn strided<T: Pod>(
        &self,
        dest: SymSlice<'_, T>,
        source: SymSlice<'_, T>,
        strides: Strides,
        is_put: bool,
        pe: usize,
    ) -> Result<()> {
        let extents = strides.extents()?;
        let (to, from) = (
            self.runtime.prefix(dest, extents.0)?,
            self.runtime.prefix(source, extents.1)?,
        );
        if to.bytes == 0 {
            return Ok(());
        }
        self.runtime.tally(
            if is_put {
                Operation::Put
            } else {
                Operation::Get
            },
            pe,
            strides.bytes::<T>(),
        );
        self.call(&[to, from], |calls| {
            calls.strided(
                calls.local(to.offset),
                calls.local(from.offset),
                strides.in_bytes::<T>(),
                is_put,
                pe,
            )
        })
    }

    /// Puts all of `source`, then updates `pe`'s signal.
    pub fn put_signal<'a, T: Pod>(
        &self,
        dest: impl Into<SymSlice<'a, T>>,
        source: impl Into<SymSlice<'a, T>>,
        signal: impl Into<SymSlice<'a, u64>>,
        value: u64,
        op: SignalOp,
        pe: usize,
    ) -> Result<()> {
        let dest = self.runtime.on_pe(dest, pe)?;
        let (to, from) = self.runtime.transfer(dest, source.into(), pe)?;
        let signal = self.runtime.word(signal, pe)?;
        self.runtime.tally(Operation::Put, pe, from.bytes);
        self.runtime.tally(Operation::Signal, pe, signal.bytes);
        self.call(&[to, from, signal], |calls| {
            calls.put_signal(
                to.offset,
                calls.local(from.offset),
                from.bytes,
                (signal.offset, value, op),
                pe,
            )
        })
    }

    /// Stores to `pe`'s signal, after the stream's earlier work.
    pub fn signal_set<'a>(
        &self,
        signal: impl Into<SymSlice<'a, u64>>,
        value: u64,
        pe: usize,
    ) -> Result<()> {
        self.atomic(signal, Atomic::signal(SignalOp::Set, value), pe)
    }

    /// Adds to `pe`'s signal, after the stream's earlier work.
    pub fn signal_add<'a>(
        &self,
        signal: impl Into<SymSlice<'a, u64>>,
        value: u64,
        pe: usize,
    ) -> Result<()> {
        self.atomic(signal, Atomic::signal(SignalOp::Add, value), pe)
    }

    /// Applies an atomic to `pe`'s word.
    pub fn atomic<'a, T: AtomicElement>(
        &self,
        dest: impl Into<SymSlice<'a, T>>,
        atomic: Atomic<T>,
        pe: usize,
    ) -> Result<()> {
        let word = self.runtime.word(dest, pe)?;
        self.runtime.tally(atomic.operation, pe, word.bytes);
        self.call(&[word], |calls| {
            calls.catch_up(StrictVerb::Complete)?;
            calls.atomic(word.offset, atomic.raw, 0, pe)
        })
    }

    /// The same, and stores the word's earlier value in this PE's `fetched`.
    pub fn atomic_into<'a, T: AtomicElement>(
        &self,
        fetched: impl Into<SymSlice<'a, T>>,
        dest: impl Into<SymSlice<'a, T>>,
        atomic: Atomic<T>,
        pe: usize,
    ) -> Result<()> {
        let (fetched, word) = (
            self.runtime.prefix(fetched, 1)?,
            self.runtime.word(dest, pe)?,
        );
        self.runtime.tally(atomic.operation, pe, word.bytes);
        self.call(&[fetched, word], |calls| {
            calls.catch_up(StrictVerb::Complete)?;
            calls.atomic(word.offset, atomic.raw, calls.local(fetched.offset), pe)
        })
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
        let words = self.runtime.span(variables)?;
        self.call(&[words], |calls| {
            calls.wait_all(
                T::TYPE,
                words.offset,
                words.bytes / size_of::<T>(),
                cmp,
                to_bits(value),
            )
        })
    }

    /// Completes the stream's earlier operations, its kernels' too, before later work starts. It
    /// serves as a fence as well.
    pub fn quiet(&self) -> Result<()> {
        self.call(&[], |calls| {
            calls.catch_up(StrictVerb::Complete)?;
            calls.quiet()
        })
    }

    /// Holds later work until this PE has the lock.
    pub fn set_lock<'a>(&self, lock: impl Into<SymSlice<'a, u64>>) -> Result<()> {
        let lock = self.runtime.lock_word(lock)?;
        self.call(&[lock], |calls| calls.set_lock(lock.offset))
    }

    /// Completes the stream's earlier operations, then releases the lock.
    pub fn clear_lock<'a>(&self, lock: impl Into<SymSlice<'a, u64>>) -> Result<()> {
        let lock = self.runtime.lock_word(lock)?;
        self.call(&[lock], |calls| {
            calls.catch_up(StrictVerb::Complete)?;
            calls.clear_lock(lock.offset)
        })
    }

    /// Sends all of `source` as a flag-in-data message.
    pub fn send<'a, T: Pod>(
        &self,
        mailbox: impl Into<SymSlice<'a, Packet>>,
        source: impl Into<SymSlice<'a, T>>,
        sequence: u32,
        pe: usize,
    ) -> Result<()> {
        let mailbox = self.runtime.on_pe(mailbox, pe)?;
        let from = self.runtime.span(source)?;
        let mailbox = self.runtime.mailbox::<u8>(mailbox, from.bytes, sequence)?;
        self.runtime.tally(Operation::Message, pe, from.bytes);
        self.call(&[mailbox, from], |calls| {
            calls.send(
                mailbox.offset,
                calls.local(from.offset),
                from.bytes,
                sequence,
                pe,
            )
        })
    }

    /// Holds later work until that message has filled all of `dest`.
    pub fn receive<'a, T: Pod>(
        &self,
        dest: impl Into<SymSlice<'a, T>>,
        mailbox: impl Into<SymSlice<'a, Packet>>,
        sequence: u32,
    ) -> Result<()> {
        let to = self.runtime.span(dest)?;
        let mailbox = self
            .runtime
            .mailbox::<u8>(mailbox.into(), to.bytes, sequence)?;
        if to.overlaps(&mailbox) {
            return Err(Error::Invalid("mailbox and destination overlap".into()));
        }
        self.call(&[mailbox, to], |calls| {
            calls.receive(calls.local(to.offset), mailbox.offset, to.bytes, sequence)
        })
    }
}
