//! The layout of a team's slot. Slots follow the users' part of the heap.

use rocshmem_abi::{Packet, ROUND_PACKETS, STAGING_BYTES, SyncWords};

use super::memory::Side;
use crate::Settings;
use crate::heap::GRANULE;

pub(crate) const WORLD_SLOT: usize = 0;
pub(crate) const SHARED_SLOT: usize = 1;
pub(crate) const FIRST_USER_SLOT: usize = 2;

/// Who calls a collective. Each caller has its own sync words, so they may overlap.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Channel {
    Kernel,
    Stream,
    Host,
}

impl Channel {
    pub const ALL: [Self; 3] = [Self::Kernel, Self::Stream, Self::Host];
}

/// The part of a channel that a new team must find zeroed.
pub(crate) const CLEARED_BYTES: usize =
    size_of::<SyncWords>() + 2 * ROUND_PACKETS as usize * size_of::<Packet>();

/// A slot has an area for each channel, each side's table of members' heaps, and their numbers.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Slots {
    start: usize,
    n_pes: usize,
    pub count: usize,
}

impl Slots {
    pub fn new(heap_size: usize, n_pes: usize, settings: &Settings) -> Self {
        Self {
            start: heap_size,
            n_pes,
            count: FIRST_USER_SLOT + settings.max_num_teams,
        }
    }

    fn channel_bytes(&self) -> usize {
        CLEARED_BYTES
            + (STAGING_BYTES as usize)
                .max(16 * self.n_pes)
                .next_multiple_of(GRANULE)
    }

    /// A slot's offset in the heap.
    pub fn offset(&self, slot: usize) -> usize {
        let tables = self.n_pes * (Side::ALL.len() * size_of::<u64>() + size_of::<i32>());
        self.start
            + slot * (Channel::ALL.len() * self.channel_bytes() + tables.next_multiple_of(GRANULE))
    }

    /// The least size of the heap.
    pub fn end(&self) -> usize {
        self.offset(self.count) + rocshmem_device::HEAP_SPARE_BYTES
    }

    pub fn channel(&self, slot: usize, channel: Channel) -> usize {
        self.offset(slot) + channel as usize * self.channel_bytes()
    }

    /// The slot and the channel that start at a heap offset.
    pub fn channel_at(&self, offset: usize) -> Option<(usize, Channel)> {
        let slot = offset.checked_sub(self.start)? / (self.offset(1) - self.start);
        let is_it = |&channel: &Channel| slot < self.count && self.channel(slot, channel) == offset;
        Some((slot, Channel::ALL.into_iter().find(is_it)?))
    }

    pub fn heap_table(&self, slot: usize, side: Side) -> usize {
        self.offset(slot)
            + Channel::ALL.len() * self.channel_bytes()
            + side as usize * self.n_pes * size_of::<u64>()
    }

    pub fn member_table(&self, slot: usize) -> usize {
        self.heap_table(slot, Side::Kernel) + Side::ALL.len() * self.n_pes * size_of::<u64>()
    }
}
