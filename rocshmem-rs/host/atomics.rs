//! Atomics and signals. They go to the same agent as those of kernels.

use bytemuck::{bytes_of, cast_slice};
use rocshmem_abi::AtomicOp;

use crate::atomic::from_bits;
use crate::runtime::strict::StrictContext;
use crate::{
    Atomic, AtomicElement, Context, Integer, IpcPolicy, NetworkPolicy, Operation, Pod, Result,
    SignalOp, SymSlice,
};

/// OpenSHMEM's names for relaxed atomics: one that drops the earlier value, and one that returns it.
macro_rules! named_atomics {
    ($($plain:ident, $fetching:ident = $atomic:ident($($operand:ident)?) $(where $bound:ident)?: $doc:literal;)*) => {$(
        #[doc = $doc]
        pub fn $plain<'a, T: AtomicElement $(+ $bound)?>(&self, dest: impl Into<SymSlice<'a, T>>, $($operand: T,)? pe: usize) -> Result<()> {
            self.update(dest.into(), Atomic::$atomic($($operand)?), pe)
        }

        #[doc = concat!($doc, " Returns the earlier value.")]
        pub fn $fetching<'a, T: AtomicElement $(+ $bound)?>(&self, dest: impl Into<SymSlice<'a, T>>, $($operand: T,)? pe: usize) -> Result<T> {
            self.atomic(dest, Atomic::$atomic($($operand)?), pe)
        }
    )*};
}

impl<I: IpcPolicy, N: NetworkPolicy> Context<I, N> {
    /// Applies an atomic to `pe`'s word, and returns the earlier value.
    pub fn atomic<'a, T: AtomicElement>(
        &self,
        dest: impl Into<SymSlice<'a, T>>,
        atomic: Atomic<T>,
        pe: usize,
    ) -> Result<T> {
        let pe = self.world_pe(pe)?;
        let word = self.runtime.word(dest, pe)?;
        self.runtime.tally(atomic.operation, pe, word.bytes);
        if atomic.raw.releases() {
            self.quiet()?;
        }
        if let Some(strict) = self.strict() {
            strict.settle(Some(word.offset), pe)?;
        }
        let mut earlier = [0; 8];
        self.runtime.call(&[], &mut earlier, |calls, scratch| {
            calls.atomic(word.offset, atomic.raw, scratch, pe)
        })?;
        Ok(from_bits(u64::from_le_bytes(earlier)))
    }

    /// An atomic that need not be complete before a quiet. It is relaxed, or releases.
    fn update<T: AtomicElement>(
        &self,
        dest: SymSlice<'_, T>,
        atomic: Atomic<T>,
        pe: usize,
    ) -> Result<()> {
        let raw = atomic.raw;
        // Its result is dropped, so a swap is a store.
        let op = if raw.op == AtomicOp::Swap {
            AtomicOp::Set
        } else {
            raw.op
        };
        let Some(strict) = self.strict().filter(|strict| strict.may_hold(op)) else {
            return self.atomic(dest, atomic, pe).map(drop);
        };
        let pe = self.world_pe(pe)?;
        let word = self.runtime.word(dest, pe)?;
        self.runtime.tally(atomic.operation, pe, word.bytes);
        if raw.releases() {
            self.quiet()?;
        }
        strict.update(word.offset, op, raw.width, raw.operand, pe)
    }

    /// Strict mode, if it can hold a put together with such a signal.
    fn holding_signals(&self, op: SignalOp) -> Option<StrictContext<'_>> {
        self.strict()
            .filter(|strict| strict.may_hold(Atomic::signal(op, 0).raw.op))
    }

    /// Counts a put with a signal.
    fn tally_signalled(&self, bytes: usize, pe: usize) {
        self.runtime.tally(Operation::Put, pe, bytes);
        self.runtime.tally(Operation::Signal, pe, size_of::<u64>());
    }

    /// Starts an atomic. This PE's `fetched` holds the earlier value after a quiet.
    pub fn atomic_nbi<'a, T: AtomicElement>(
        &self,
        fetched: impl Into<SymSlice<'a, T>>,
        dest: impl Into<SymSlice<'a, T>>,
        atomic: Atomic<T>,
        pe: usize,
    ) -> Result<()> {
        if let Some(strict) = self.strict() {
            let fetched = self.runtime.prefix(fetched, 1)?.offset;
            let earlier = self.atomic(dest, atomic, pe)?;
            return strict.put_copy(fetched, bytes_of(&earlier), None, self.runtime.my_pe());
        }
        let pe = self.world_pe(pe)?;
        // The host's puts reach the proxy by another way than atomics, which could overtake them.
        if atomic.raw.releases() {
            self.runtime.quiet_network()?;
        }
        if let Some(stream) = self.deferred()? {
            return stream.atomic_into(fetched, dest, atomic, pe);
        }
        let (fetched, word) = (
            self.runtime.prefix(fetched, 1)?,
            self.runtime.word(dest, pe)?,
        );
        self.runtime.tally(atomic.operation, pe, word.bytes);
        self.runtime.call(&[], &mut [], |calls, _| {
            calls.atomic(word.offset, atomic.raw, calls.local(fetched.offset), pe)
        })
    }

    /// Reads `pe`'s word.
    pub fn atomic_fetch<'a, T: AtomicElement>(
        &self,
        source: impl Into<SymSlice<'a, T>>,
        pe: usize,
    ) -> Result<T> {
        self.atomic(source, Atomic::fetch(), pe)
    }

    /// Replaces `pe`'s word if it equals `expected`. Returns the earlier value either way.
    pub fn atomic_compare_swap<'a, T: AtomicElement + Integer>(
        &self,
        dest: impl Into<SymSlice<'a, T>>,
        expected: T,
        value: T,
        pe: usize,
    ) -> Result<T> {
        self.atomic(dest, Atomic::compare_swap(expected, value), pe)
    }

    named_atomics! {
        atomic_set, atomic_swap = swap(value): "Replaces `pe`'s word.";
        atomic_add, atomic_fetch_add = add(value): "Adds to `pe`'s word.";
        atomic_inc, atomic_fetch_inc = inc(): "Adds one to `pe`'s word.";
        atomic_and, atomic_fetch_and = and(value) where Integer: "Bitwise and on `pe`'s word.";
        atomic_or, atomic_fetch_or = or(value) where Integer: "Bitwise or on `pe`'s word.";
        atomic_xor, atomic_fetch_xor = xor(value) where Integer: "Bitwise exclusive or on `pe`'s word.";
    }

    /// Puts, then updates `pe`'s signal, which is never visible before the payload.
    pub fn put_signal<'a, T: Pod>(
        &self,
        dest: impl Into<SymSlice<'a, T>>,
        source: &[T],
        signal: impl Into<SymSlice<'a, u64>>,
        value: u64,
        op: SignalOp,
        pe: usize,
    ) -> Result<()> {
        let signal = signal.into();
        let word = self.runtime.word(signal, self.world_pe(pe)?)?.offset;
        if let Some(strict) = self.holding_signals(op) {
            let pe = self.world_pe(pe)?;
            let dest = self.runtime.on_pe(dest, pe)?;
            let to = self.runtime.prefix(dest, source.len())?;
            self.tally_signalled(to.bytes, pe);
            return strict.put_copy(to.offset, cast_slice(source), Some((word, value, op)), pe);
        }
        self.put(dest, source, pe)?;
        self.atomic(signal, Atomic::signal(op, value), pe).map(drop)
    }

    /// Starts the same for all of a symmetric `source`. Leave it unchanged until a quiet.
    pub fn put_signal_nbi<'a, T: Pod>(
        &self,
        dest: impl Into<SymSlice<'a, T>>,
        source: impl Into<SymSlice<'a, T>>,
        signal: impl Into<SymSlice<'a, u64>>,
        value: u64,
        op: SignalOp,
        pe: usize,
    ) -> Result<()> {
        if let Some(stream) = self.deferred()? {
            return stream.put_signal(dest, source, signal, value, op, self.world_pe(pe)?);
        }
        let signal = signal.into();
        let word = self.runtime.word(signal, self.world_pe(pe)?)?.offset;
        if let Some(strict) = self.holding_signals(op) {
            let pe = self.world_pe(pe)?;
            let dest = self.runtime.on_pe(dest, pe)?;
            let (to, from) = self.runtime.transfer(dest, source.into(), pe)?;
            self.tally_signalled(to.bytes, pe);
            return strict.put_late(to.offset, from, Some((word, value, op)), pe);
        }
        self.put_nbi(dest, source, pe)?;
        self.atomic(signal, Atomic::signal(op, value), pe).map(drop)
    }

    /// Stores to `pe`'s signal, with release.
    pub fn signal_set<'a>(
        &self,
        signal: impl Into<SymSlice<'a, u64>>,
        value: u64,
        pe: usize,
    ) -> Result<()> {
        self.update(signal.into(), Atomic::signal(SignalOp::Set, value), pe)
    }

    /// Adds to `pe`'s signal, with release.
    pub fn signal_add<'a>(
        &self,
        signal: impl Into<SymSlice<'a, u64>>,
        value: u64,
        pe: usize,
    ) -> Result<()> {
        self.update(signal.into(), Atomic::signal(SignalOp::Add, value), pe)
    }

    /// Reads this PE's signal, with acquire.
    pub fn signal_fetch<'a>(&self, signal: impl Into<SymSlice<'a, u64>>) -> Result<u64> {
        self.observe(self.runtime.prefix(signal, 1)?.offset)
    }
}
