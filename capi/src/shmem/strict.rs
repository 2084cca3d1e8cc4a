//! What the routines do first in strict mode. A call with a bad PE or an address that is not
//! symmetric is left to the core, which refuses it.

use std::ffi::c_int;

use rocshmem::{Local, StrictContext};
use rocshmem_abi::{AtomicOp, SignalOp};

use super::rma::Blocks;
use super::{JOB, State};
use crate::Address;
use crate::job::{Handle, WORLD};

pub(super) struct Strict {
    state: &'static State,
    handle: Handle,
    context: StrictContext<'static>,
}

/// A context in strict mode, if that is on.
#[inline(always)]
pub(super) fn of(handle: Handle) -> Option<Strict> {
    let state = JOB.expect();
    // The world's handle is that of the default context, whose number is 0.
    let context = state.job.world.strict_context((handle ^ WORLD) as u64)?;
    Some(Strict {
        state,
        handle,
        context,
    })
}

/// Ends the job if one of the ranges is in the heap, but not in one allocation.
#[inline(always)]
pub(super) fn admit<const N: usize>(call: &str, ranges: impl FnOnce() -> [(Address, usize); N]) {
    if let Some(strict) = of(WORLD) {
        for (address, bytes) in ranges() {
            strict.offset(call, address, bytes);
        }
    }
}

#[inline(always)]
pub(super) fn quiet(handle: Handle) {
    if let Some(strict) = of(handle) {
        strict.quiet(None);
    }
}

/// A quiet on every context.
pub(super) fn quiet_all() {
    if let Some(strict) = of(WORLD) {
        strict.state.job.ok(strict.context.quiet_all());
    }
}

/// The calls that give a `bool` say whether they have taken the operation over.
impl Strict {
    #[cold]
    pub unsafe fn put(
        &self,
        [dest, source]: [Address; 2],
        bytes: usize,
        signal: Option<(Address, u64, SignalOp)>,
        pe: c_int,
        blocking: bool,
    ) -> bool {
        let held = || {
            let signal = match signal {
                Some((word, value, op)) => Some((self.word("signal", word, 8)?, value, op)),
                None => None,
            };
            let (pe, dest) = (self.world_pe(pe)?, self.offset("put", dest, bytes)?);
            let source = (self.local("put", source, bytes), bytes);
            // SAFETY: the caller's promise.
            Some(unsafe { self.context.put(dest, source, signal, pe, blocking) })
        };
        self.is_done(held())
    }

    #[cold]
    pub unsafe fn get(
        &self,
        [dest, source]: [Address; 2],
        bytes: usize,
        pe: c_int,
        blocking: bool,
    ) -> bool {
        let held = || {
            let (pe, source) = (self.world_pe(pe)?, self.offset("get", source, bytes)?);
            let dest = self.local("get", dest, bytes);
            // SAFETY: the caller's promise.
            (!blocking).then(|| unsafe { self.context.get(dest, source, bytes, pe) })
        };
        self.is_done(held())
    }

    #[cold]
    pub unsafe fn strided(
        &self,
        is_put: bool,
        buffers: [Address; 2],
        blocks: Blocks,
        pe: c_int,
    ) -> bool {
        let call = if is_put { "put" } else { "get" };
        let (Some(to), Some(from)) = (blocks.extent(0), blocks.extent(1)) else {
            return false;
        };
        let dest = self.offset(call, buffers[0], to);
        self.offset(call, buffers[1], from);
        is_put
            && dest.and(self.world_pe(pe)).is_some()
            && (0..blocks.count).all(|index| {
                let block =
                    [0, 1].map(|side| buffers[side] + index * blocks.strides[side] as usize);
                // SAFETY: the caller's promise.
                unsafe { self.put(block, blocks.bytes, None, pe, true) }
            })
    }

    #[cold]
    pub fn update(
        &self,
        op: AtomicOp,
        width: usize,
        dest: Address,
        operand: u64,
        pe: c_int,
    ) -> bool {
        let held = || {
            let (pe, word) = (self.world_pe(pe)?, self.word("atomic", dest, width)?);
            Some(self.context.update(word, op, width, operand, pe))
        };
        self.is_done(held())
    }

    /// Delivers what must precede a fetching atomic.
    #[cold]
    pub fn settle(&self, width: usize, dest: Address, pe: c_int) {
        let place = self.world_pe(pe).zip(self.word("atomic", dest, width));
        self.is_done(place.map(|(pe, word)| self.context.settle(Some(word), pe)));
    }

    /// Delivers what must precede any other operation that is not held.
    #[cold]
    pub fn settle_fenced(&self, pe: c_int) {
        self.is_done(self.world_pe(pe).map(|pe| self.context.settle(None, pe)));
    }

    #[cold]
    pub fn fence(&self) {
        self.state.job.ok(self.context.fence(None));
    }

    /// Towards one PE, or all.
    #[cold]
    pub fn quiet(&self, pe: Option<c_int>) {
        let pe = pe.and_then(|pe| self.world_pe(pe));
        self.state.job.ok(self.context.quiet(pe));
    }

    #[cold]
    pub fn expect_stores(&self) {
        self.state.job.ok(self.context.expect_stores());
    }

    fn is_done(&self, outcome: Option<rocshmem::Result<()>>) -> bool {
        outcome.map(|outcome| self.state.job.ok(outcome)).is_some()
    }

    fn world_pe(&self, pe: c_int) -> Option<usize> {
        let job = &self.state.job;
        job.view(self.handle);
        job.translate_pe(self.handle, pe, WORLD).try_into().ok()
    }

    /// Where a symmetric range starts in the heap. The job ends if it is not in one allocation.
    #[cold]
    fn offset(&self, call: &str, address: Address, bytes: usize) -> Option<usize> {
        let State { job, globals, .. } = self.state;
        job.allocated_offset(call, globals.in_heap(address), bytes)
    }

    fn word(&self, call: &str, address: Address, width: usize) -> Option<usize> {
        self.offset(call, address, width)
            .filter(|offset| offset.is_multiple_of(width))
    }

    fn local(&self, call: &str, address: Address, bytes: usize) -> Local {
        let State { job, globals, .. } = self.state;
        job.allocated_offset(call, globals.local(address), bytes)
            .map_or(Local::Process(address), Local::Heap)
    }
}
