//! What the host's calls do in strict mode.

use rocshmem_abi::{AtomicOp, Order, SignalOp};

use super::held::{Item, Local, Origin, Source, Work};
use super::{StrictMode, is_from_kernel};
use crate::atomic::RawAtomic;
use crate::heap::Span;
use crate::runtime::{Runtime, report};
use crate::{Atomic, Error, Result};

/// One of the host's contexts in strict mode. PEs are numbered in the world, and a peer's memory is
/// named by its offset in the heap.
///
/// # Errors
/// [`Error::Job`] once the job has failed.
#[derive(Clone, Copy)]
pub struct StrictContext<'a> {
    mode: StrictMode<'a>,
    origin: Origin,
}

impl Runtime {
    /// Calls with equal `context` numbers share their fences and quiets.
    #[inline]
    pub fn strict_context(&self, context: u64) -> Option<StrictContext<'_>> {
        self.strict().map(|mode| StrictContext {
            mode,
            origin: Origin::Host(context),
        })
    }
}

impl StrictContext<'_> {
    /// Checks that a range lies in one allocation. `call` is its kind, such as `put`.
    ///
    /// # Errors
    /// [`Error::Invalid`] if not.
    pub fn check_range(&self, call: &str, offset: usize, bytes: usize) -> Result<()> {
        self.mode.runtime.watch.check()?;
        let room = self.mode.strict.allocations.read().room_at(offset);
        if bytes <= room {
            return Ok(());
        }
        let (call, place) = (
            format!("a host thread's {call}"),
            format!("heap offset {offset}"),
        );
        Err(Error::Invalid(report::unallocated(
            &call,
            &place,
            bytes as u64,
            room as u64,
        )))
    }

    /// Whether an atomic or a signal of this kind can be held. On a host heap all can.
    pub fn may_hold(&self, op: AtomicOp) -> bool {
        self.mode.strict.holdable >> op as u32 & 1 != 0
    }

    /// Holds a put, and the update of a signal that follows it. Unless it is `blocking`, the source
    /// is read on delivery.
    ///
    /// # Safety
    /// `pe` is a PE, ranges of the heap have passed [`check_range`](Self::check_range), and the
    /// signal is aligned. Memory of the process has that many bytes, until the call returns or,
    /// unless it is `blocking`, until a quiet.
    #[cold]
    pub unsafe fn put(
        &self,
        dest: usize,
        (source, bytes): (Local, usize),
        signal: Option<(usize, u64, SignalOp)>,
        pe: usize,
        blocking: bool,
    ) -> Result<()> {
        let put = |source| Work::Put {
            dest,
            source,
            signal: signal.map(|(word, value, op)| (word, Atomic::signal(op, value).raw)),
        };
        let courier = &mut *self.mode.courier()?;
        if blocking || bytes == 0 {
            // SAFETY: the caller's promise.
            return unsafe {
                self.mode
                    .put_now(courier, self.origin, pe, (source, bytes), put)
            };
        }
        courier.hold(
            self.mode.runtime,
            self.origin,
            pe,
            put(Source::Late(source, bytes)),
        )
    }

    /// Holds a put of a copy of `source`.
    pub(crate) fn put_copy(
        &self,
        dest: usize,
        source: &[u8],
        signal: Option<(usize, u64, SignalOp)>,
        pe: usize,
    ) -> Result<()> {
        let source = (Local::Process(source.as_ptr() as usize), source.len());
        // SAFETY: the slice outlives a blocking put.
        unsafe { self.put(dest, source, signal, pe, true) }
    }

    /// Holds a non-blocking put from the heap.
    pub(crate) fn put_late(
        &self,
        dest: usize,
        source: Span,
        signal: Option<(usize, u64, SignalOp)>,
        pe: usize,
    ) -> Result<()> {
        // SAFETY: the source is in the heap.
        unsafe {
            self.put(
                dest,
                (Local::Heap(source.offset), source.bytes),
                signal,
                pe,
                false,
            )
        }
    }

    /// Holds a non-blocking get.
    ///
    /// # Safety
    /// `pe` is a PE, and ranges of the heap have passed [`check_range`](Self::check_range). Memory
    /// of the process has room for that many bytes until a quiet.
    #[cold]
    pub unsafe fn get(&self, dest: Local, source: usize, bytes: usize, pe: usize) -> Result<()> {
        if bytes == 0 {
            return self.mode.runtime.watch.check();
        }
        self.hold(
            pe,
            Work::Get {
                dest,
                source,
                bytes,
            },
        )
    }

    /// Holds a relaxed atomic of `width` bytes that fetches nothing.
    ///
    /// # Errors
    /// Also if that is no aligned word of 4 or 8 bytes in an allocation of a PE, or if the atomic
    /// [cannot be held](Self::may_hold).
    #[cold]
    pub fn update(
        &self,
        word: usize,
        op: AtomicOp,
        width: usize,
        operand: u64,
        pe: usize,
    ) -> Result<()> {
        if !matches!(width, 4 | 8) || !self.may_hold(op) {
            return Err(Error::Invalid(format!(
                "strict mode cannot hold the atomic {op:?} of {width} bytes"
            )));
        }
        if !word.is_multiple_of(width) {
            return Err(Error::Misaligned {
                offset: word,
                alignment: width,
            });
        }
        self.mode.runtime.check_pe(pe)?;
        self.check_range("atomic", word, width)?;
        let atomic = RawAtomic {
            op,
            width,
            operand,
            compare: 0,
            order: Order::Relaxed,
        };
        self.hold(pe, Work::Update((word, atomic)))
    }

    /// Delivers what must precede an operation that is not held: an atomic on `word`, or any other.
    #[cold]
    pub fn settle(&self, word: Option<usize>, pe: usize) -> Result<()> {
        let is_earlier = |item: &Item| {
            item.is_fenced() && item.origin == self.origin || word.is_some() && item.word() == word
        };
        let courier = &mut *self.mode.courier()?;
        courier.settle(self.mode.runtime, |item| item.pe == pe && is_earlier(item))
    }

    /// A fence towards one PE, or all.
    #[cold]
    pub fn fence(&self, pe: Option<usize>) -> Result<()> {
        let courier = &mut *self.mode.courier()?;
        courier.fence(self.mode.runtime, self.mode.has_pointers(), |item| {
            self.covers(item, pe)
        })?;
        // The caller's own stores are ordered too.
        std::sync::atomic::fence(std::sync::atomic::Ordering::SeqCst);
        self.mode.runtime.watch.check()
    }

    /// A quiet towards one PE, or all. It covers the kernels that have ended too.
    #[cold]
    pub fn quiet(&self, pe: Option<usize>) -> Result<()> {
        self.mode
            .complete(|item| self.covers(item, pe) || is_from_kernel(item))
    }

    /// A quiet on every context.
    #[cold]
    pub fn quiet_all(&self) -> Result<()> {
        self.mode.complete(|_| true)
    }

    /// Says that the program has a pointer to a peer's memory.
    #[cold]
    pub fn expect_stores(&self) -> Result<()> {
        self.mode.point(&mut *self.mode.courier()?)
    }

    fn covers(&self, item: &Item, pe: Option<usize>) -> bool {
        item.origin == self.origin && pe.is_none_or(|pe| item.pe == pe)
    }

    fn hold(&self, pe: usize, work: Work) -> Result<()> {
        let courier = &mut *self.mode.courier()?;
        courier.hold(self.mode.runtime, self.origin, pe, work)
    }
}
