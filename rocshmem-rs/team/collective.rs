//! A collective whose arguments have been checked, for a blocking call or for a stream.

use rocshmem_abi::{ElementType, Reduction};

use super::TeamState;
use crate::heap::Span;
use crate::runtime::Runtime;
use crate::{Element, Error, Operation, Pod, ReduceOp, Result, Strides, SymSlice};

#[derive(Clone, Copy, Debug)]
pub(crate) struct Collective {
    pub dest: Span,
    pub source: Span,
    pub kind: Kind,
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Kind {
    Broadcast {
        root: usize,
    },
    Fcollect,
    Collect,
    Alltoall,
    /// In bytes, with the count for each member.
    Alltoalls(Strides),
    Alltoallv {
        element_size: usize,
    },
    Reduce {
        element: ElementType,
        op: ReduceOp,
        reduction: Reduction,
    },
}

impl Collective {
    pub fn operation(&self) -> Operation {
        match self.kind {
            Kind::Broadcast { .. } => Operation::Broadcast,
            Kind::Fcollect | Kind::Collect => Operation::Collect,
            Kind::Alltoall | Kind::Alltoalls(_) | Kind::Alltoallv { .. } => Operation::Alltoall,
            Kind::Reduce { .. } => Operation::Reduce,
        }
    }

    /// Refuses buffers that overlap, unless the destination starts at one of the `in_place` offsets.
    fn apart_or(self, in_place: &[usize]) -> Result<Self> {
        if self.dest.overlaps(&self.source) && !in_place.contains(&self.dest.offset) {
            return Err(Error::Invalid(
                "source and destination overlap, in a way that is not in place".into(),
            ));
        }
        Ok(self)
    }
}

/// Checks one call's buffers against a team.
pub(crate) struct Buffers<'a, T> {
    pub runtime: &'a Runtime,
    pub team: &'a TeamState,
    pub dest: SymSlice<'a, T>,
    pub source: SymSlice<'a, T>,
}

impl<T: Pod> Buffers<'_, T> {
    /// All of the source, and `dest_len` elements of the destination.
    fn with(&self, dest_len: usize, kind: Kind) -> Result<Collective> {
        let source = self.runtime.span(self.source)?;
        Ok(Collective {
            dest: self.runtime.prefix(self.dest, dest_len)?,
            source,
            kind,
        })
    }

    /// The source's elements for each member.
    fn piece(&self) -> Result<usize> {
        let (len, n_pes) = (self.source.len(), self.team.members.len());
        if len.is_multiple_of(n_pes) {
            return Ok(len / n_pes);
        }
        Err(Error::Invalid(format!(
            "a source of {len} elements does not divide among {n_pes} members"
        )))
    }

    pub fn broadcast(&self, root: usize) -> Result<Collective> {
        let n_pes = self.team.members.len();
        if root >= n_pes {
            return Err(Error::BadRoot { root: root as i128 });
        }
        let call = self.with(self.source.len(), Kind::Broadcast { root })?;
        call.apart_or(&[call.source.offset])
    }

    pub fn fcollect(&self) -> Result<Collective> {
        let call = self.with(self.source.len() * self.team.members.len(), Kind::Fcollect)?;
        call.apart_or(&[call
            .source
            .offset
            .wrapping_sub(self.team.my_pe() * call.source.bytes)])
    }

    pub fn collect(&self) -> Result<Collective> {
        self.with(self.dest.len(), Kind::Collect)?.apart_or(&[])
    }

    pub fn alltoall(&self) -> Result<Collective> {
        self.piece()?;
        self.with(self.source.len(), Kind::Alltoall)?.apart_or(&[])
    }

    pub fn alltoalls(&self, strides: Strides) -> Result<Collective> {
        let all = Strides {
            count: strides.count.saturating_mul(self.team.members.len()),
            ..strides
        };
        let (dest_len, source_len) = all.extents()?;
        let (dest, source) = (
            self.runtime.prefix(self.dest, dest_len)?,
            self.runtime.prefix(self.source, source_len)?,
        );
        let strides = if dest.bytes == 0 {
            Strides::new(1, 1, 0)
        } else {
            Strides {
                count: strides.count,
                ..all.in_bytes::<T>()
            }
        };
        // Strided buffers may interleave.
        if dest.bytes > 0 && dest.offset == source.offset {
            return Err(Error::Invalid("source and destination overlap".into()));
        }
        Ok(Collective {
            dest,
            source,
            kind: Kind::Alltoalls(strides),
        })
    }

    pub fn alltoallv(&self) -> Result<Collective> {
        self.with(
            self.dest.len(),
            Kind::Alltoallv {
                element_size: size_of::<T>(),
            },
        )?
        .apart_or(&[])
    }
}

impl<T: Element> Buffers<'_, T> {
    fn reduction(&self, dest_len: usize, op: ReduceOp, reduction: Reduction) -> Result<Collective> {
        if T::TYPE.is_float() && matches!(op, ReduceOp::And | ReduceOp::Or | ReduceOp::Xor) {
            return Err(Error::Invalid(format!(
                "the operator {op:?} takes integers only"
            )));
        }
        let call = self.with(
            dest_len,
            Kind::Reduce {
                element: T::TYPE,
                op,
                reduction,
            },
        )?;
        let own_part = if reduction == Reduction::Scatter {
            self.team.my_pe() * call.dest.bytes
        } else {
            0
        };
        call.apart_or(&[call.source.offset, call.source.offset + own_part])
    }

    pub fn reduce(&self, op: ReduceOp) -> Result<Collective> {
        self.reduction(self.source.len(), op, Reduction::All)
    }

    pub fn reduce_scatter(&self, op: ReduceOp) -> Result<Collective> {
        self.reduction(self.piece()?, op, Reduction::Scatter)
    }

    pub fn inclusive_scan(&self, op: ReduceOp) -> Result<Collective> {
        self.reduction(self.source.len(), op, Reduction::InclusiveScan)
    }

    pub fn exclusive_scan(&self, op: ReduceOp) -> Result<Collective> {
        self.reduction(self.source.len(), op, Reduction::ExclusiveScan)
    }
}
