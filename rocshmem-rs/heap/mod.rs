//! Allocating from the symmetric heap.
//!
//! The allocator's state is outside the heap, and is the same on every PE because all make the same
//! calls, which each call verifies by an all-gather. That goes over the bootstrap, so only zeroing
//! and moving need room on a GPU. With it each PE tells of the allocations that it has dropped and its
//! streams are done with. One that all PEs have told of is free.

mod free_list;
mod pieces;

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;
use rocshmem_device::HEAP_ALIGNMENT;

pub use self::free_list::FreeList;
pub(crate) use self::pieces::Pieces;
use self::pieces::SHARED_BYTES;
use crate::check::Checks;
use crate::consensus::Consensus;
use crate::fork::DropMutex;
use crate::memory::{GRANULE, Memory, Side};
use crate::op::{Kind, Op, Paths};
use crate::sym::{Allocation, Resource, Span};
use crate::usage::Usage;
use crate::{Error, Result};

pub(crate) struct Heap {
    ledger: Mutex<Ledger>,
    dropped: Arc<DropMutex<Vec<usize>>>,
    pieces: Pieces,
    memory: Arc<Memory>,
    consensus: Arc<Consensus>,
    paths: Arc<Paths>,
    checks: Arc<Checks>,
    usage: Arc<Usage>,
}

struct Ledger {
    list: FreeList,
    /// By offset, how many PEs have dropped an allocation that others still hold.
    drops: HashMap<usize, usize>,
    /// Whether some PE had kernels running, as this call began, that may use freed memory. Programs
    /// free right after a launch, as `cudaFree` allows, so no piece is then unmapped needlessly.
    is_busy: bool,
}

impl Heap {
    pub fn new(pieces: Pieces, paths: Arc<Paths>, checks: Arc<Checks>, usage: Arc<Usage>) -> Self {
        let (memory, consensus) = (pieces.memory.clone(), pieces.consensus.clone());
        let list = match checks.strict() {
            Some(_) => FreeList::wary(memory.heap_size()),
            None => FreeList::new(memory.heap_size()),
        };
        let ledger = Mutex::new(Ledger {
            list,
            drops: HashMap::new(),
            is_busy: false,
        });
        Self {
            ledger,
            pieces,
            dropped: Arc::default(),
            memory,
            consensus,
            paths,
            checks,
            usage,
        }
    }

    pub fn allocate(&self, bytes: u128, alignment: usize, zeroed: bool) -> Result<Allocation> {
        let valid = match alignment.is_power_of_two() {
            true => Ok(()),
            false => Err(Error::Invalid(format!(
                "an alignment of {alignment} is not a power of two"
            ))),
        };
        let alignment = alignment.max(GRANULE);
        if bytes == 0 {
            return valid.map(|()| self.handle(0, 0, alignment));
        }
        let name = if zeroed { "alloc_zeroed" } else { "alloc" };
        let ledger = &mut *self.ledger.lock();
        self.enter(
            ledger,
            &format!("{name}({bytes} bytes, aligned to {alignment})"),
            valid,
        )?;
        if alignment > HEAP_ALIGNMENT {
            self.check_heaps_are_aligned(alignment)?;
        }
        let allocation = self.place(ledger, bytes, alignment)?;
        if zeroed {
            let zeroed = self.paths.zero(span_of(&allocation));
            self.consensus.agree("zeroing an allocation", zeroed)?;
        }
        Ok(allocation)
    }

    /// With no bytes, this frees it.
    pub fn reallocate(&self, old: &mut Allocation, bytes: u128) -> Result<()> {
        let what = format!("{} bytes at offset {}", old.bytes, old.offset);
        let call = match bytes {
            0 => format!("free({what})"),
            _ => format!("realloc({what}, to {bytes} bytes)"),
        };
        let idle = match Arc::ptr_eq(&old.memory, &self.memory) {
            true => self
                .usage
                .users(self.resource(old.offset))
                .and_then(|users| users.wait()),
            false => Err(Error::foreign("allocation")),
        };
        let ledger = &mut *self.ledger.lock();
        self.enter(ledger, &call, idle)?;

        let mut new = self.handle(0, 0, old.alignment);
        if bytes > 0 {
            let wanted = usize::try_from(bytes).unwrap_or(usize::MAX);
            // One with a piece to itself keeps all of that, or moves if that frees much.
            let own_piece = self.pieces.piece_filled_by(&ledger.list, old.offset);
            let frees_much =
                |piece: &usize| wanted.saturating_add(wanted.max(SHARED_BYTES)) <= *piece;
            let moved = match own_piece
                .filter(frees_much)
                .map(|_| self.place(ledger, bytes, old.alignment))
            {
                Some(Err(Error::HeapFull { .. })) => None,
                moved => moved.transpose()?,
            };
            if moved.is_none()
                && own_piece.map_or_else(
                    || ledger.list.resize(old.offset, wanted),
                    |piece| wanted <= piece,
                )
            {
                old.bytes = wanted;
                return self.note_size(old.offset, old.bytes);
            }
            new = moved.map_or_else(|| self.place(ledger, bytes, old.alignment), Ok)?;
            let kept = old.bytes.min(new.bytes);
            let [to, from] = [&new, &*old].map(|allocation| span_of(allocation).part(0, kept));
            let copied = self
                .paths
                .run(Op::new(Kind::Write, to, self.memory.my_pe(), from.into()));
            self.consensus.agree("moving an allocation", copied)?;
        }
        old.bytes = 0;
        self.release(ledger, std::mem::replace(old, new).offset)?;
        match ledger.is_busy {
            true => Ok(()),
            false => self.pieces.shrink(&mut ledger.list, 0),
        }
    }

    /// An allocation has one offset on all PEs, so it is no better aligned than the worst of their heaps.
    fn check_heaps_are_aligned(&self, alignment: usize) -> Result<()> {
        let own = self.memory.local(Side::Kernel, 0).trailing_zeros();
        let all = self.consensus.gather("aligning an allocation", Ok(own))?;
        let most = 1_usize << all.into_iter().fold(own, u32::min);
        if alignment <= most {
            return Ok(());
        }
        Err(Error::Invalid(format!(
            "an alignment of {alignment} is more than the heaps' own, which is {most}"
        )))
    }

    /// Checks that all PEs make this call, and frees the allocations that all have dropped.
    fn enter(&self, ledger: &mut Ledger, call: &str, ready: Result<()>) -> Result<()> {
        let mut unused = Vec::new();
        let part = ready.and_then(|()| {
            let is_idle = |&mut offset: &mut usize| self.usage.is_idle(self.resource(offset));
            unused.extend(self.dropped.lock().extract_if(.., is_idle));
            // A put that is still on its way must not land in the memory's next owner.
            self.checks.deliver_everything()?;
            self.paths.quiet_network()?;
            let has_grown = self.memory.pieces().len() > 1;
            let is_busy = || match self.memory.is_pinned() {
                // A driver unregisters host memory only when all kernels have ended.
                true => self.usage.may_have_work(),
                false => self.usage.has_foreign_work(),
            };
            Ok((unused.clone(), has_grown && is_busy()))
        });
        let lists = self.consensus.gather(call, part);
        let lists = lists.inspect_err(|_| self.dropped.lock().append(&mut unused))?;
        ledger.is_busy = lists.iter().any(|&(_, is_busy)| is_busy);
        for offset in lists.into_iter().flat_map(|(unused, _)| unused) {
            let drops = ledger.drops.entry(offset).or_default();
            *drops += 1;
            if *drops == self.memory.n_pes() {
                ledger.drops.remove(&offset);
                self.release(ledger, offset)?;
            }
        }
        Ok(())
    }

    fn place(&self, ledger: &mut Ledger, bytes: u128, alignment: usize) -> Result<Allocation> {
        let offset = self
            .pieces
            .allocate(&mut ledger.list, bytes, alignment, ledger.is_busy)?;
        self.note_size(offset, bytes as usize)?;
        Ok(self.handle(offset, bytes as usize, alignment))
    }

    fn release(&self, ledger: &mut Ledger, offset: usize) -> Result<()> {
        ledger.list.release(offset);
        self.note_size(offset, 0)
    }

    fn note_size(&self, offset: usize, bytes: usize) -> Result<()> {
        let Some(strict) = self.checks.strict() else {
            return Ok(());
        };
        let noted = strict.note_size(offset, bytes);
        match bytes {
            0 => noted,
            // A peer's put must not arrive while this PE's sanitizer takes the bytes for a gap.
            _ => self.consensus.agree("noting an allocation", noted),
        }
    }

    fn resource(&self, offset: usize) -> Resource {
        Resource::at(self.memory.local(Side::Kernel, offset))
    }

    fn handle(&self, offset: usize, bytes: usize, alignment: usize) -> Allocation {
        let (memory, dropped) = (self.memory.clone(), self.dropped.clone());
        Allocation {
            memory,
            dropped,
            offset,
            bytes,
            alignment,
        }
    }
}

fn span_of(allocation: &Allocation) -> Span {
    Span::untracked(allocation.offset, allocation.bytes)
}
