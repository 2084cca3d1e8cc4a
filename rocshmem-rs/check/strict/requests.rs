//! Serves the requests of kernels.

use std::sync::atomic::Ordering;

use rocshmem_abi::{AtomicOp, STRICT_ALL, StrictRequest, StrictVerb};
use rocshmem_device::cpu::back_off;

use super::Strict;
use super::held::{Item, Origin};
use super::scheduler::Scheduler;
use crate::Result;
use crate::atomic::RawAtomic;
use crate::op::{Kind, Local, Op};
use crate::sym::Span;

impl Strict {
    /// Serves the requests that are ready, up to so many, and says whether there were any.
    pub(super) fn serve_some(&self, scheduler: &mut Scheduler, most: usize) -> Result<bool> {
        let ring = &self.ring;
        let mut serve = |request, payload: &[u8]| self.serve(scheduler, request, payload);
        let served = std::iter::from_fn(|| ring.take(&mut serve))
            .take(most)
            .try_fold(false, |_, outcome| outcome.map(|()| true))?;
        if !scheduler.held.any(Item::is_from_kernel) {
            // Release: a kernel that finds nothing held sees all that was delivered.
            let taken = ring.taken().load(Ordering::Relaxed);
            ring.delivered().store(taken, Ordering::Release);
        }
        Ok(served)
    }

    /// Serves every request of the kernels that have ended.
    pub(super) fn serve_all(&self, scheduler: &mut Scheduler) -> Result<()> {
        let ring = &self.ring;
        let last = ring.last_written();
        // A gap is a running kernel's, which is about to fill it.
        for polls in 0.. {
            if ring.taken().load(Ordering::Relaxed) >= last {
                break;
            }
            if !self.serve_some(scheduler, 1)? {
                self.monitor.check()?;
                back_off(polls);
            }
        }
        Ok(())
    }

    fn serve(
        &self,
        scheduler: &mut Scheduler,
        request: StrictRequest,
        payload: &[u8],
    ) -> Result<()> {
        let (origin, pe) = (Origin::Kernel(request.context), request.pe as usize);
        let span = |offset: u64| Span::untracked(offset as usize, request.bytes as usize);
        let (width, local) = (request.width as usize, Local::from(span(request.local)));
        let update = AtomicOp::from_code(request.op)
            .filter(|_| width != 0)
            .map(|op| {
                (
                    Span::untracked(request.word as usize, width),
                    RawAtomic::new(op, width, request.operand),
                )
            });
        let put = |local| Op::new(Kind::Put(update), span(request.remote), pe, local);
        let is_to_peer = |item: &Item| request.pe == STRICT_ALL || item.pe() == pe;
        let is_covered = |item: &Item| {
            is_to_peer(item)
                && (item.origin == origin || request.context == STRICT_ALL && item.is_from_kernel())
        };
        let op = match StrictVerb::from_code(request.verb).expect("kernels share the ABI") {
            StrictVerb::PutPayload => put(Local::source(&payload[..local.bytes])),
            StrictVerb::PutLate => put(local),
            StrictVerb::PutCopy => Op {
                is_blocking: true,
                ..put(local)
            },
            StrictVerb::Get => Op::new(Kind::Get, span(request.remote), pe, local),
            StrictVerb::Update => {
                let (word, atomic) = update.expect("an update has a word");
                Op::new(Kind::Atomic(atomic), word, pe, Local::EMPTY)
            }
            StrictVerb::Fence => return scheduler.fence(self.has_pointers(), is_covered),
            StrictVerb::Complete => return scheduler.complete(is_covered),
            StrictVerb::Point => return self.stop_deferring_fences(scheduler),
            StrictVerb::Settle => {
                let word = update.map(|(word, _)| word.offset);
                return scheduler.settle(|item| {
                    item.is_fenced() && is_covered(item)
                        || word.is_some() && item.word() == word && is_to_peer(item)
                });
            }
        };
        scheduler.hold(origin, op)
    }
}
