//! An operation of the host or of a stream, as one value.
//!
//! A public call checks its arguments with a [`Target`], which gives an [`Op`]. `api/dispatch.rs`
//! shows that to [`check`](crate::check), and hands it to [`Paths`], which picks its way to memory.
//! To add an operation, add a [`Kind`]: the compiler then names each place that must handle it.

mod arguments;
mod collective;
mod copies;
mod kernels;
mod paths;
mod proxied;
mod wide_rounds;

use std::marker::PhantomData;

use rocshmem_abi::ElementType;
pub use rocshmem_net::Way;

pub use self::arguments::LOCK_HOME;
pub(crate) use self::arguments::Target;
pub(crate) use self::collective::Buffers;
pub use self::collective::Collective;
pub(crate) use self::kernels::GpuShare;
pub(crate) use self::paths::Paths;
use crate::atomic::RawAtomic;
use crate::sym::{Resource, Span};
use crate::{Cmp, Error, Pod, Result, Strides};

/// An operation whose arguments have been checked.
#[derive(Clone, Copy, Debug)]
pub struct Op<'a> {
    /// What it does.
    pub kind: Kind<'a>,
    /// The symmetric memory that it acts on.
    pub remote: Span,
    /// Whose copy of that, by its number in the world.
    pub pe: usize,
    /// The caller's side.
    pub local: Local<'a>,
    /// Whether the caller's side is free again when a host's call returns, or only after a quiet.
    pub is_blocking: bool,
}

/// What an [`Op`] does.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub enum Kind<'a> {
    /// Copies `local` to `remote`, and then updates that signal, if there is one.
    Put(Option<(Span, RawAtomic)>),
    /// Copies `remote` to `local`.
    Get,
    /// Either of those for runs of bytes.
    Strided(Way, Strides),
    /// Puts the low bytes of this value. For a stream, which cannot borrow a source.
    PutValue(u64),
    /// Updates the word `remote`, and leaves its earlier value in `local` unless that is empty.
    Atomic(RawAtomic),
    /// Copies `local` to this PE's `remote`, which is no communication.
    Write,
    /// Copies this PE's `remote` to `local`, and tears no word of this size, unless that is `usize::MAX`.
    Read(usize),
    /// Waits until each variable of `remote` compares so with these bits.
    Wait(ElementType, Cmp, u64),
    /// Waits for the lock `remote`.
    SetLock,
    /// Takes it if it is free, and says so in the `u64` at `local`.
    TryLock,
    /// Releases it.
    ClearLock,
    /// Sends `local` to the mailbox `remote`, with this sequence number.
    Send(u32),
    /// Waits for that message in this PE's mailbox, and copies it to `local`.
    Receive(u32),
    /// Completes earlier operations: at least those aimed at this PE, or all.
    Quiet(Option<usize>),
    /// Orders them before later ones.
    Fence(Option<usize>),
    /// A collective with the destination `remote`. `local` has an alltoallv's portions, or takes a
    /// collect's total.
    Collective(Collective<'a>),
}

/// The caller's side of an [`Op`].
#[derive(Clone, Copy, Debug)]
pub struct Local<'a> {
    pub(crate) start: Start,
    pub(crate) bytes: usize,
    /// What must stay in place while it is on a stream.
    owner: Resource,
    borrow: PhantomData<&'a [u8]>,
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Start {
    /// An allocation, and an offset in this PE's heap.
    Heap(Resource, usize),
    Host(u64),
    Device(u64),
}

impl<'a> Local<'a> {
    /// No bytes.
    pub const EMPTY: Self = Self::new(Start::Host(0), 0);

    const fn new(start: Start, bytes: usize) -> Self {
        Self {
            start,
            bytes,
            owner: match start {
                Start::Heap(allocation, _) => allocation,
                _ => Resource::NONE,
            },
            borrow: PhantomData,
        }
    }

    /// Memory outside the heap: the host's, or else a GPU's.
    ///
    /// # Safety
    /// An operation that is given the result may read or write that many bytes there, until its
    /// call returns or, unless it is blocking, until a quiet.
    pub unsafe fn at(address: u64, bytes: usize, is_on_device: bool) -> Self {
        Self::new(
            if is_on_device {
                Start::Device(address)
            } else {
                Start::Host(address)
            },
            bytes,
        )
    }

    /// For a blocking operation that only reads it.
    pub(crate) fn source<T: Pod>(values: &'a [T]) -> Self {
        Self::new(Start::Host(values.as_ptr() as u64), size_of_val(values))
    }

    /// For a blocking operation that may write it.
    pub(crate) fn dest<T: Pod>(values: &'a mut [T]) -> Self {
        Self::new(Start::Host(values.as_mut_ptr() as u64), size_of_val(values))
    }

    /// So many of its bytes, from `at` on.
    pub(crate) fn part(self, at: usize, bytes: usize) -> Self {
        assert!(at + bytes <= self.bytes);
        let start = match self.start {
            Start::Heap(allocation, offset) => Start::Heap(allocation, offset + at),
            Start::Host(address) => Start::Host(address + at as u64),
            Start::Device(address) => Start::Device(address + at as u64),
        };
        Self {
            start,
            bytes,
            ..self
        }
    }

    /// How many bytes after `other` it starts, if they overlap.
    pub(crate) fn distance_in(self, other: Self) -> Option<isize> {
        let (own, others) = match (self.start, other.start) {
            (Start::Heap(_, own), Start::Heap(_, others)) => (own, others),
            (Start::Device(own), Start::Device(others)) => (own as usize, others as usize),
            _ => return None,
        };
        let overlaps = own.max(others) < (own + self.bytes).min(others + other.bytes);
        overlaps.then(|| own.wrapping_sub(others) as isize)
    }

    pub(crate) fn in_heap(self) -> Option<Span> {
        let Start::Heap(allocation, offset) = self.start else {
            return None;
        };
        Some(Span {
            allocation,
            offset,
            bytes: self.bytes,
        })
    }
}

impl From<Span> for Local<'_> {
    fn from(span: Span) -> Self {
        Self::new(Start::Heap(span.allocation, span.offset), span.bytes)
    }
}

/// What a kind of operation does besides acting on `remote`.
struct Effects {
    writes_local: bool,
    /// Whether the caller's earlier operations must take effect before it does.
    releases: bool,
    also_uses: [Resource; 3],
}

impl Effects {
    const NONE: Self = Self {
        writes_local: false,
        releases: false,
        also_uses: [Resource::NONE; 3],
    };
}

impl<'a> Op<'a> {
    /// One that is blocking unless the caller's side is in the heap.
    pub fn new(kind: Kind<'a>, remote: Span, pe: usize, local: Local<'a>) -> Self {
        let is_blocking = local.in_heap().is_none();
        Self {
            kind,
            remote,
            pe,
            local,
            is_blocking,
        }
    }

    /// Has no wildcard, so that each new kind must say.
    fn effects(&self) -> Effects {
        let mut effects = Effects::NONE;
        match self.kind {
            Kind::Put(Some((signal, _))) => effects.also_uses[0] = signal.allocation,
            Kind::Get | Kind::Read(_) | Kind::TryLock | Kind::Receive(_) => {
                effects.writes_local = true
            }
            Kind::Strided(way, _) => effects.writes_local = way == Way::Get,
            Kind::Atomic(atomic) => {
                (effects.writes_local, effects.releases) = (true, atomic.releases())
            }
            Kind::ClearLock => effects.releases = true,
            Kind::Collective(call) => {
                effects.writes_local = matches!(call.pattern, collective::Pattern::Collect);
                effects.also_uses = [call.dest.owner, call.source.owner, call.team.resource()];
            }
            Kind::Put(None) | Kind::PutValue(_) | Kind::Write | Kind::Send(_) => {}
            Kind::Wait(..) | Kind::SetLock | Kind::Quiet(_) | Kind::Fence(_) => {}
        }
        effects
    }

    pub(crate) fn releases(&self) -> bool {
        self.effects().releases
    }

    /// The same, with its atomic or signal staying within the host if `wanted`.
    pub(crate) fn within_host(mut self, wanted: bool) -> Self {
        if let Kind::Atomic(atomic) | Kind::Put(Some((_, atomic))) = &mut self.kind {
            atomic.is_within_host |= wanted;
        }
        self
    }

    pub(crate) fn is_within_host(&self) -> bool {
        matches!(self.kind, Kind::Atomic(it) | Kind::Put(Some((_, it))) if it.is_within_host)
    }

    /// Whether a host's call may leave it to a stream, whose kernels cannot reach all host memory.
    pub(crate) fn can_be_deferred(&self) -> bool {
        matches!(self.kind, Kind::Put(_) | Kind::Get | Kind::Atomic(_))
            && !self.is_blocking
            && !matches!(self.local.start, Start::Host(_))
    }

    /// Refuses a put or get within one PE whose two sides overlap.
    pub(crate) fn check_apart(self, my_pe: usize) -> Result<Self> {
        let is_own_copy = matches!(self.kind, Kind::Put(_) | Kind::Get) && self.pe == my_pe;
        match self.local.in_heap() {
            Some(local) if is_own_copy && local.overlaps(&self.remote) => {
                Err(Error::Invalid("source and destination overlap".into()))
            }
            _ => Ok(self),
        }
    }

    /// What must stay in place while it is on a stream.
    pub(crate) fn resources(&self) -> impl Iterator<Item = Resource> {
        [self.remote.allocation, self.local.owner]
            .into_iter()
            .chain(self.effects().also_uses)
    }

    /// A strided transfer's `count` runs from number `first` on. One run is a plain put or get.
    pub(crate) fn runs(self, way: Way, strides: Strides, first: usize, count: usize) -> Self {
        let (remote, local, plain) = match way {
            Way::Put => (strides.dest, strides.source, Kind::Put(None)),
            Way::Get => (strides.source, strides.dest, Kind::Get),
        };
        let extent = |stride| (count - 1) * stride + strides.block;
        Self {
            kind: if count == 1 {
                plain
            } else {
                Kind::Strided(way, Strides { count, ..strides })
            },
            remote: self.remote.part(first * remote, extent(remote)),
            local: self.local.part(first * local, extent(local)),
            ..self
        }
    }
}
