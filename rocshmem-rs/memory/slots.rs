//! The layout of a team's slot. Slots are symmetric, and precede the users' part of the heap.

use std::ops::Range;

use rocshmem_abi::{
    INBOX_HEADER_BYTES, INBOXES, Packet, ROUND_PACKETS, STAGING_AREA_BYTES, STAGING_AREAS,
    STAGING_BYTES, SyncWords,
};
use rocshmem_teams::Nodes;

use super::{GRANULE, Place, Side};
use crate::Settings;

pub(crate) const WORLD_SLOT: usize = 0;
pub(crate) const SHARED_SLOT: usize = 1;
pub(crate) const FIRST_USER_SLOT: usize = 2;

/// The generation of the teams that exist from init on. No slot ever has generation 0.
pub(crate) const FIRST_GENERATION: u32 = 1;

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

/// The room for rows in each of a team's inboxes.
const INBOX_ROOM: usize = 64 << 10;
/// The same in the first slots. Beyond it, barriers cost less than the inboxes' traffic.
const LARGE_INBOX_ROOM: usize = 1 << 20;
const LARGE_INBOX_SLOTS: usize = FIRST_USER_SLOT + 2;

/// What streams have for staging where reductions go by nodes. A step then moves enough to hide most
/// of its barrier.
const WIDE_STAGING_BYTES: usize = 1 << 20;
/// The first slots, which splits take first, have that. All would not fit the heap's first piece.
const WIDE_SLOTS: usize = 16;

/// Where a team of mapped members receives the streams' wide rounds. A new one must find them zeroed.
#[derive(Clone, Copy)]
pub(crate) struct Inboxes {
    pub start: Place,
    /// For rows, in each.
    pub room: usize,
}

impl Inboxes {
    pub fn bytes_of_each(self) -> usize {
        INBOX_HEADER_BYTES as usize + self.room
    }

    pub fn bytes(self) -> usize {
        INBOXES as usize * self.bytes_of_each()
    }
}

/// A slot has an area for each channel, each side's table of members' heaps, their numbers, and the
/// tables of their nodes.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Slots {
    start: Place,
    n_pes: usize,
    count: usize,
    first_spare: usize,
    /// Those with wide staging. None unless a team can have several nodes, not all of one member.
    wide: usize,
}

impl Slots {
    pub(super) fn new(nodes: &[usize], settings: &Settings, spare: usize) -> Self {
        let first_spare = FIRST_USER_SLOT + settings.max_num_teams;
        let has_shared_nodes = Nodes::new(nodes.iter().copied()).are_shared();
        Self {
            start: Place::default(),
            n_pes: nodes.len(),
            count: first_spare + spare,
            first_spare,
            wide: if has_shared_nodes { WIDE_SLOTS } else { 0 },
        }
    }

    pub(super) fn at(self, start: Place) -> Self {
        Self { start, ..self }
    }

    pub(super) fn bytes(&self) -> usize {
        self.slot_offset(self.count) + (STAGING_AREAS * STAGING_AREA_BYTES) as usize
    }

    /// The staging areas follow the slots, and all teams share them.
    pub fn staging_areas(&self) -> Place {
        self.place(self.count, 0)
    }

    pub fn count(&self) -> usize {
        self.count
    }

    /// The last slots, which no split takes.
    pub fn spare(&self) -> Range<usize> {
        self.first_spare..self.count
    }

    /// Wide staging lies over the inboxes, for which a team of several nodes has no use.
    pub fn staging_bytes(&self, slot: usize, channel: Channel) -> usize {
        let least = (16 * self.n_pes).max(STAGING_BYTES as usize);
        match channel {
            Channel::Stream if slot < self.wide => least.max(WIDE_STAGING_BYTES),
            _ => least,
        }
        .next_multiple_of(GRANULE)
    }

    /// They follow the staging bytes that a small team's streams use.
    fn inboxes_after(slot: usize, channel: Place) -> Inboxes {
        Inboxes {
            start: channel.plus(CLEARED_BYTES + STAGING_BYTES as usize),
            room: match slot < LARGE_INBOX_SLOTS {
                true => LARGE_INBOX_ROOM,
                false => INBOX_ROOM,
            },
        }
    }

    /// Where a channel starts in its slot.
    fn channel_offset(&self, slot: usize, channel: Channel) -> usize {
        match channel {
            Channel::Kernel => 0,
            Channel::Stream => self.channel_end(slot, Channel::Kernel),
            Channel::Host => self.channel_end(slot, Channel::Stream),
        }
    }

    fn channel_end(&self, slot: usize, channel: Channel) -> usize {
        let mut rest = self.staging_bytes(slot, channel);
        if channel == Channel::Stream {
            let inboxes = Self::inboxes_after(slot, Place::default());
            rest = rest.max(STAGING_BYTES as usize + inboxes.bytes());
        }
        self.channel_offset(slot, channel) + CLEARED_BYTES + rest
    }

    fn slot_bytes(&self, slot: usize) -> usize {
        let of_members = self.n_pes * (Side::ALL.len() * size_of::<u64>() + size_of::<i32>());
        let of_nodes = (3 * self.n_pes + 1) * size_of::<u32>();
        self.channel_end(slot, Channel::Host) + (of_members + of_nodes).next_multiple_of(GRANULE)
    }

    fn slot_offset(&self, slot: usize) -> usize {
        // The slots between two of these have the same size.
        let bounds = [0, LARGE_INBOX_SLOTS, self.wide.max(LARGE_INBOX_SLOTS), slot];
        let runs = bounds.windows(2).map(|run| run[0]..run[1].min(slot));
        runs.map(|run| run.len() * self.slot_bytes(run.start)).sum()
    }

    fn place(&self, slot: usize, offset: usize) -> Place {
        self.start.plus(self.slot_offset(slot) + offset)
    }

    pub fn channel(&self, slot: usize, channel: Channel) -> Place {
        self.place(slot, self.channel_offset(slot, channel))
    }

    pub fn inboxes(&self, slot: usize) -> Inboxes {
        Self::inboxes_after(slot, self.channel(slot, Channel::Stream))
    }

    /// The slot and the channel that start at an address.
    pub fn channel_at(&self, side: Side, address: u64) -> Option<(usize, Channel)> {
        let mut all = (0..self.count).flat_map(|slot| Channel::ALL.map(|channel| (slot, channel)));
        all.find(|&(slot, channel)| side.of(self.channel(slot, channel)) == address)
    }

    pub fn heap_table(&self, slot: usize, side: Side) -> Place {
        let tables = self.place(slot, self.channel_end(slot, Channel::Host));
        tables.plus(side as usize * self.n_pes * size_of::<u64>())
    }

    pub fn member_table(&self, slot: usize) -> Place {
        (self.heap_table(slot, Side::Host)).plus(self.n_pes * size_of::<u64>())
    }

    pub fn node_tables(&self, slot: usize) -> Place {
        self.member_table(slot).plus(self.n_pes * size_of::<i32>())
    }
}

#[cfg(test)]
mod tests {
    use super::super::mappings::FIRST_BYTES;
    use super::*;

    #[test]
    fn slots_are_apart_and_leave_room_in_the_first_piece() {
        // The C interface asks for the most spare teams.
        let slots = Slots::new(
            &Vec::from_iter((0..256).map(|pe| pe / 8)),
            &Settings::default(),
            16,
        );
        assert!(slots.bytes() < FIRST_BYTES - (2 << 20), "{}", slots.bytes());
        for slot in 0..slots.count() {
            let end = slots.node_tables(slot).kernel + (3 * 256 + 1) * 4;
            assert!(end <= slots.place(slot + 1, 0).kernel);
            let address = slots.channel(slot, Channel::Host).kernel;
            let inboxes = slots.inboxes(slot);
            assert!(inboxes.start.plus(inboxes.bytes()).kernel <= address);
            assert_eq!(
                slots.channel_at(Side::Kernel, address),
                Some((slot, Channel::Host))
            );
        }
    }
}
