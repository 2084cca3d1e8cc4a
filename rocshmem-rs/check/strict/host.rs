//! What strict mode does with the host's operations.

use std::sync::atomic::{Ordering, fence};

use super::Strict;
use super::held::{Item, Origin};
use crate::Result;
use crate::op::{Kind, Local, Op, Way};

impl Strict {
    /// Holds `op`, and gives true; or delivers what must precede it, and gives false. Operations
    /// with equal `context` numbers share their fences and quiets.
    #[cold]
    pub(in crate::check) fn intercept(&self, context: u64, op: &Op<'_>) -> Result<bool> {
        let origin = Origin::Host(context);
        let hold = |op| self.scheduler()?.hold(origin, op);
        let covers = |item: &Item, pe: Option<usize>| {
            item.origin == origin && pe.is_none_or(|pe| item.pe() == pe)
        };
        match (op.kind, op.local.in_heap()) {
            (Kind::Put(_), _) => hold(*op)?,
            (Kind::Get, _) if !op.is_blocking => hold(*op)?,
            (Kind::Strided(Way::Put, strides), _) => {
                (0..strides.count).try_for_each(|run| hold(op.runs(Way::Put, strides, run, 1)))?
            }
            (Kind::Atomic(atomic), _) if op.local.bytes == 0 && self.may_hold(atomic.op) => {
                hold(*op)?
            }
            // The atomic cannot be held, but its result can.
            (Kind::Atomic(_), Some(fetched)) => {
                self.settle(context, Some(op.remote.offset), op.pe)?;
                let mut earlier = [0_u64];
                let earlier = Local::dest(&mut earlier).part(0, fetched.bytes);
                self.paths.run(Op {
                    local: earlier,
                    ..*op
                })?;
                self.scheduler()?.hold(
                    origin,
                    Op::new(Kind::Put(None), fetched, self.my_pe, earlier),
                )?;
            }
            (Kind::Fence(pe), _) => {
                self.scheduler()?
                    .fence(self.has_pointers(), |item| covers(item, pe))?;
                // The caller's own stores are ordered too.
                fence(Ordering::SeqCst);
            }
            (kind, _) => {
                match kind {
                    Kind::Atomic(_) => self.settle(context, Some(op.remote.offset), op.pe)?,
                    Kind::PutValue(_) | Kind::Send(_) => self.settle(context, None, op.pe)?,
                    // A quiet covers the kernels that have ended too.
                    Kind::Quiet(pe) => {
                        self.complete(|item| covers(item, pe) || item.is_from_kernel())?
                    }
                    Kind::Put(_) | Kind::Fence(_) => unreachable!("held above"),
                    // The memory model orders none of these after what is held, except by a quiet.
                    Kind::Get
                    | Kind::Strided(..)
                    | Kind::Write
                    | Kind::Read(_)
                    | Kind::Wait(..)
                    | Kind::Receive(_) => {}
                    Kind::SetLock | Kind::TryLock | Kind::ClearLock | Kind::Collective(_) => {}
                }
                return Ok(false);
            }
        }
        self.monitor.check().map(|()| true)
    }

    /// Delivers what must precede an operation that is not held: an atomic on `word`, or any other.
    pub fn settle(&self, context: u64, word: Option<usize>, pe: usize) -> Result<()> {
        let is_earlier = |item: &Item| {
            item.is_fenced() && item.origin == Origin::Host(context)
                || word.is_some() && item.word() == word
        };
        self.scheduler()?
            .settle(|item| item.pe() == pe && is_earlier(item))
    }
}
