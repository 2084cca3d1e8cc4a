//! Atomics and signals. They go to the same agent as those of kernels.

use rocshmem_abi::AtomicOp;

use crate::atomic::RawAtomic;
use crate::op::Local;
use crate::{
    Atomic, AtomicElement, Context, Integer, IpcPolicy, NetworkPolicy, Pod, Result, SignalOp,
    SymSlice,
};

/// OpenSHMEM's names for relaxed atomics: one that drops the earlier value, and one that returns it.
macro_rules! named_atomics {
    ($($plain:ident, $fetching:ident = $atomic:ident($($operand:ident)?) $(where $bound:ident)?: $doc:literal;)*) => {$(
        #[doc = $doc]
        pub fn $plain<'a, T: AtomicElement $(+ $bound)?>(&self, dest: impl Into<SymSlice<'a, T>>, $($operand: T,)? pe: usize) -> Result<()> {
            self.update(dest.into(), Atomic::<T>::$atomic($($operand)?).raw, pe)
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
        let mut earlier = [T::zeroed()];
        self.run(
            self.target(pe)?
                .atomic(dest.into(), atomic.raw, Local::dest(&mut earlier))?,
        )?;
        Ok(earlier[0])
    }

    /// An atomic that need not be complete before a quiet. It is relaxed, or releases.
    fn update<T: Pod>(
        &self,
        dest: SymSlice<'_, T>,
        mut atomic: RawAtomic,
        pe: usize,
    ) -> Result<()> {
        // Its result is dropped, so a swap is a store.
        if atomic.op == AtomicOp::Swap {
            atomic.op = AtomicOp::Set;
        }
        self.run(self.target(pe)?.atomic(dest, atomic, Local::EMPTY)?)
    }

    /// Starts an atomic. This PE's `fetched` holds the earlier value after a quiet.
    pub fn atomic_nbi<'a, T: AtomicElement>(
        &self,
        fetched: impl Into<SymSlice<'a, T>>,
        dest: impl Into<SymSlice<'a, T>>,
        atomic: Atomic<T>,
        pe: usize,
    ) -> Result<()> {
        let target = self.target(pe)?;
        self.run(target.atomic(dest.into(), atomic.raw, target.local(fetched.into().at(0))?)?)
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
        let target = self.target(pe)?;
        let kind = target.signalled(signal.into(), value, op)?;
        self.run(target.copy(kind, dest.into(), Local::source(source))?)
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
        let target = self.target(pe)?;
        let kind = target.signalled(signal.into(), value, op)?;
        self.run(target.put(kind, dest.into(), source.into())?)
    }

    /// Stores to `pe`'s signal, with release.
    pub fn signal_set<'a>(
        &self,
        signal: impl Into<SymSlice<'a, u64>>,
        value: u64,
        pe: usize,
    ) -> Result<()> {
        self.update(signal.into(), RawAtomic::signal(SignalOp::Set, value), pe)
    }

    /// Adds to `pe`'s signal, with release.
    pub fn signal_add<'a>(
        &self,
        signal: impl Into<SymSlice<'a, u64>>,
        value: u64,
        pe: usize,
    ) -> Result<()> {
        self.update(signal.into(), RawAtomic::signal(SignalOp::Add, value), pe)
    }

    /// Reads this PE's signal, with acquire.
    pub fn signal_fetch<'a>(&self, signal: impl Into<SymSlice<'a, u64>>) -> Result<u64> {
        self.observe(signal.into())
    }
}
