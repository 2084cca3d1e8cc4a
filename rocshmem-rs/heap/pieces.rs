//! When the heap grows and shrinks, and by which piece. Every PE decides alike.
//!
//! A large allocation gets a piece to itself, so that freeing it frees the piece. Small ones share
//! pieces, whose size grows with the heap, so that there are never many. A piece's *room* is the range
//! of heap offsets that can be allocated in it.

use std::ops::Range;
use std::sync::Arc;

use rocshmem_abi::MOST_PIECES;
use rocshmem_device::{HEAP_ALIGNMENT, PIECE_SPARE_BYTES};

use super::FreeList;
use crate::consensus::Consensus;
use crate::gather::agree;
use crate::memory::{GRANULE, Growth, Memory};
use crate::monitor::Monitor;
use crate::network::Network;
use crate::views::Views;
use crate::{Error, Result, Settings};

/// The least piece for small allocations. Free pieces of this much in all are kept, so that a loop
/// of allocating and freeing does not map memory each time.
pub(super) const SHARED_BYTES: usize = 64 << 20;
/// A piece for small allocations is at least this share of the heap.
const SHARED_SHARE: usize = 8;

pub(crate) struct Pieces {
    pub(super) memory: Arc<Memory>,
    monitor: Arc<Monitor>,
    pub(super) consensus: Arc<Consensus>,
    network: Option<Arc<Network>>,
    views: Arc<Views>,
    is_forced: bool,
}

impl Pieces {
    pub fn new(
        memory: &Arc<Memory>,
        monitor: &Arc<Monitor>,
        consensus: &Arc<Consensus>,
        network: &Option<Arc<Network>>,
        views: &Arc<Views>,
        settings: &Settings,
    ) -> Self {
        let is_forced = settings.heap_always_grows && matches!(memory.growth(), Growth::UpTo(_));
        Self {
            memory: memory.clone(),
            monitor: monitor.clone(),
            consensus: consensus.clone(),
            network: network.clone(),
            views: views.clone(),
            is_forced,
        }
    }

    /// The offset of a new allocation, for which the heap grows if it must. Collective. While it
    /// `is_busy`, free pieces go only if the new one needs their memory.
    pub(super) fn allocate(
        &self,
        list: &mut FreeList,
        requested: u128,
        alignment: usize,
        is_busy: bool,
    ) -> Result<usize> {
        let bytes = requested.min(1 << 60) as usize;
        if !is_busy {
            self.shrink(list, bytes)?;
        }
        // Bindings count on the first allocation's being at offset 0.
        let is_forced = self.is_forced && list.free_bytes() < list.size();
        if !is_forced && let Some(offset) = list.allocate(bytes, alignment) {
            return Ok(offset);
        }
        let mut grown = self.grow(list, bytes, alignment, !is_busy);
        if is_busy && matches!(grown, Err(Error::Invalid(_))) {
            grown = self.grow(list, bytes, alignment, true);
        }
        let limit = match grown {
            Ok(offset) => return Ok(offset),
            Err(error @ (Error::Job(_) | Error::Mismatch { .. })) => return Err(error),
            Err(error) => error.to_string(),
        };
        let full = |list: &FreeList| Error::HeapFull {
            requested,
            free: list.free_bytes(),
            largest: list.largest_free(),
            size: list.size(),
            limit,
        };
        list.allocate(bytes, alignment).ok_or_else(|| full(list))
    }

    /// Gives free pieces back, but for a few small ones and one that suits an allocation of `wanted`
    /// bytes. Every PE has completed its operations on them.
    pub(super) fn shrink(&self, list: &mut FreeList, wanted: usize) -> Result<()> {
        let mut allowance = if self.is_forced { 0 } else { SHARED_BYTES };
        let mut wanted = Some(wanted).filter(|_| !self.is_forced);
        for room in self.free_pieces(list) {
            // Others would take the rest of a larger piece, and keep all of it mapped.
            let suits = |bytes: &mut usize| bytes.next_multiple_of(GRANULE) == room.len();
            if wanted.take_if(suits).is_none() {
                match allowance.checked_sub(room.len()) {
                    Some(rest) => allowance = rest,
                    None => self.release(list, room)?,
                }
            }
        }
        Ok(())
    }

    fn free_pieces(&self, list: &FreeList) -> Vec<Range<usize>> {
        let later = self.memory.pieces().into_iter().skip(1);
        later.filter(|room| list.is_free(room)).collect()
    }

    /// The size of the large piece that the allocation at `offset` has to itself, if it has one.
    pub(super) fn piece_filled_by(&self, list: &FreeList, offset: usize) -> Option<usize> {
        let bytes = list.size_at(offset);
        let is_piece = self.memory.pieces()[1..].contains(&(offset..offset + bytes));
        (is_piece && bytes > SHARED_BYTES).then_some(bytes)
    }

    /// Adds a piece, and allocates at its start.
    fn grow(
        &self,
        list: &mut FreeList,
        bytes: usize,
        alignment: usize,
        may_release: bool,
    ) -> Result<usize> {
        let refuse = |reason: &str| Err(Error::Invalid(reason.into()));
        match self.memory.growth() {
            Growth::SizeIsSet => {
                return refuse("raise ROCSHMEM_HEAP_SIZE, or unset it to let the heap grow");
            }
            Growth::Unsupported => {
                return refuse("this GPU's driver cannot let it grow, so raise ROCSHMEM_HEAP_SIZE");
            }
            Growth::UpTo(memory) if bytes > memory => {
                return refuse(&format!(
                    "it cannot grow beyond the {memory} bytes of memory"
                ));
            }
            Growth::UpTo(_) => {}
        }
        // No free piece has room, and their memory may be what the new one needs.
        if may_release {
            (self.free_pieces(list).into_iter()).try_for_each(|room| self.release(list, room))?;
        }
        let own = bytes.next_multiple_of(GRANULE);
        let shared = SHARED_BYTES.max(list.size() / SHARED_SHARE);
        let shared = shared.next_multiple_of(HEAP_ALIGNMENT) - PIECE_SPARE_BYTES;
        let add = |bytes| self.add(list.size(), bytes, alignment);
        let room = match own < shared / 2 && !self.is_forced {
            true => add(shared).or_else(|_| add(own)),
            false => add(own),
        };
        let room = room.map_err(|error| match error {
            Error::Job(_) | Error::Mismatch { .. } => error,
            error => Error::Invalid(format!("it cannot grow: {error}")),
        })?;
        list.add(room.clone());
        list.claim(room.start, own);
        Ok(room.start)
    }

    /// Adds a piece with room for `bytes` to a heap of `size`, on all PEs or on none.
    fn add(&self, size: usize, bytes: usize, alignment: usize) -> Result<Range<usize>> {
        let (memory, refuse) = (&self.memory, |reason| Err(Error::Invalid(reason)));
        let pieces = memory.pieces();
        if memory.growth() < Growth::UpTo(size + bytes) {
            return refuse("it would be larger than the memory".into());
        }
        if pieces.len() >= MOST_PIECES as usize {
            return refuse(format!("it has {MOST_PIECES} pieces already"));
        }
        let starts = pieces.iter().map(|room| {
            (room.end + PIECE_SPARE_BYTES).next_multiple_of(alignment.max(HEAP_ALIGNMENT))
        });
        let limits = pieces[1..]
            .iter()
            .map(|room| room.start)
            .chain([memory.capacity()]);
        let Some((start, _)) = starts
            .zip(limits)
            .find(|(start, limit)| start + bytes + PIECE_SPARE_BYTES <= *limit)
        else {
            return refuse(format!(
                "no gap in its {} bytes of addresses is large enough, which a limit such as ulimit -v makes fewer",
                memory.capacity()
            ));
        };
        let room = start..start + bytes;
        self.consensus.in_turn("growing the heap", |bootstrap| {
            // After this no PE still maps a released piece, whose memory is therefore free.
            agree(bootstrap, "growing the heap", Ok(()))?;
            memory.commit(bootstrap, room.clone())?;
            // SAFETY: `remove` takes the piece from the network before it unmaps it.
            let share = |network: &Network| unsafe { network.add_piece(bootstrap, &room) };
            let shared = self.network.as_deref().map_or(Ok(()), share);
            let published = shared.and_then(|()| {
                agree(
                    bootstrap,
                    "publishing the heap's size",
                    self.views.publish_heap_size(),
                )
            });
            published.or_else(|error| self.remove(room.clone()).and(Err(error)))
        })?;
        Ok(room)
    }

    fn release(&self, list: &mut FreeList, room: Range<usize>) -> Result<()> {
        list.remove(room.clone());
        self.remove(room)
    }

    fn remove(&self, room: Range<usize>) -> Result<()> {
        if let Some(network) = &self.network {
            network.remove_piece(&room);
        }
        self.memory.release(room);
        // No agreement follows, and a PE that went on alone would allocate unlike the others.
        let published = self.views.publish_heap_size();
        published.map_err(|error| self.monitor.fail(&error.to_string()))
    }
}
