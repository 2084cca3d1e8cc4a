//! What kernels see of halos and windows. Kernels trust the links, their indices and the slots'
//! entries, so those are in the PE's private device memory. Other addresses are those of this PE's
//! copy of the heap.

use crate::header::shared_structs;

shared_structs! {
    /// One end of a link, which is a stretch of a halo's edge. Both ends cut an edge alike.
    struct HaloLink {
        /// A `u32` for each element: its index in the field.
        indices: u64,
        /// Room for two rounds' elements, on the receiver.
        inbox: u64,
        /// As much room on the sender, for a receiver that is not mapped.
        outbox: u64,
        /// On the receiver, the signal that counts the rounds that have arrived.
        arrived: u64,
        /// On the sender, the signal that counts the rounds that the receiver has read.
        consumed: u64,
        /// The rounds that this end has done. It is in the heap so that a graph can be replayed.
        rounds: u64,
        /// The number of elements, which is not 0.
        count: u32,
        /// The PE at the other end.
        pe: i32,
    }

    /// A PE's part of a halo.
    struct HaloPlan {
        /// The sending ends' [`HaloLink`]s, and then the receiving ends'.
        links: u64,
        /// The number of sending ends.
        sends: u32,
        /// The number of receiving ends.
        receives: u32,
        /// The widest unit in which an element may be moved: 1, 4 or 8 bytes.
        word_bytes: u32,
        /// The units in an element.
        element_words: u32,
    }

    /// The words that a slot's owner keeps for it.
    struct SlotState {
        /// The copies out of the slot.
        sent: u64,
        /// The copies into it.
        received: u64,
        /// Non-zero if the next fence is to destroy it.
        doomed: u64,
    }

    /// A slot of a window.
    struct SlotEntry {
        /// Its key.
        key: u64,
        /// Its memory, on its owner.
        data: u64,
        /// Its size.
        bytes: u64,
        /// Its [`SlotState`], on its owner. 0 if no slot has the key.
        state: u64,
        /// Its lock.
        lock: u64,
        /// Its owner.
        pe: u64,
    }

    /// The slots of a window, on all PEs.
    struct WindowTable {
        /// The [`SlotEntry`]s, in the order of their keys.
        entries: u64,
        /// Their number.
        count: u64,
    }
}
