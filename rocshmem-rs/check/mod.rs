//! Statistics and strict mode. Every host and stream operation passes through here once, on its way
//! to [`Paths`](crate::op::Paths).

mod statistics;
mod strict;

use std::sync::Arc;

use rocshmem_abi::StrictVerb;

pub(crate) use self::statistics::Counters;
pub use self::statistics::{Statistics, Traffic};
pub(crate) use self::strict::{Strict, agree_on_seed};
use crate::Result;
use crate::op::{Kind, Op};

pub(crate) struct Checks {
    counters: Option<Counters>,
    strict: Option<Arc<Strict>>,
}

impl Checks {
    pub fn new(counters: Option<Counters>, strict: Option<Arc<Strict>>) -> Self {
        Self { counters, strict }
    }

    pub fn counters(&self) -> Option<&Counters> {
        self.counters.as_ref()
    }

    #[inline]
    pub fn strict(&self) -> Option<&Strict> {
        self.strict.as_deref()
    }

    /// Sees an operation of the host's context with that number. True if strict mode has taken it
    /// over, and false if it must still be done.
    #[inline]
    pub fn on_host(&self, context: u64, op: &Op<'_>) -> Result<bool> {
        self.count(op);
        self.strict()
            .map_or(Ok(false), |strict| strict.intercept(context, op))
    }

    /// Sees an operation of a stream, and gives what the stream must first ask of strict mode for
    /// its earlier kernels.
    pub fn on_stream(&self, op: &Op<'_>) -> Option<StrictVerb> {
        self.count(op);
        self.strict().map(|_| match op.kind {
            Kind::Atomic(_) | Kind::Quiet(_) | Kind::Fence(_) | Kind::ClearLock => {
                StrictVerb::Complete
            }
            Kind::Collective(call) if call.operation() == crate::Operation::Barrier => {
                StrictVerb::Complete
            }
            Kind::Put(_) | Kind::PutValue(_) | Kind::Get | Kind::Strided(..) => StrictVerb::Settle,
            Kind::Write | Kind::Read(_) | Kind::Wait(..) | Kind::Collective(_) => {
                StrictVerb::Settle
            }
            Kind::SetLock | Kind::TryLock | Kind::Send(_) | Kind::Receive(_) => StrictVerb::Settle,
        })
    }

    #[inline]
    fn count(&self, op: &Op<'_>) {
        if let Some(counters) = &self.counters {
            counters.count(op);
        }
    }

    /// Delivers all that strict mode holds.
    pub fn deliver_everything(&self) -> Result<()> {
        self.strict().map_or(Ok(()), Strict::deliver_everything)
    }
}
