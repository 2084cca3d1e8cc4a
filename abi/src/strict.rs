//! How kernels hand their operations to the host in strict mode, and what they check ranges
//! against. Offsets are those in the heap, and PEs are numbered in the world.

use crate::header::{shared_constants, shared_enums, shared_structs};

shared_constants! {
    /// The ring slots of a [`StrictQueue`].
    STRICT_SLOTS = 512;
    /// The room for a put's bytes that follows each [`StrictSlot`].
    STRICT_PAYLOAD = 1024;
    /// The [`Allocation`]s that follow a [`StrictState`].
    STRICT_ALLOCATIONS = 16384;
    /// The context or PE of a request that covers them all.
    STRICT_ALL = u32::MAX;
    /// How many runs at the end of a strided put are held.
    STRICT_STRIDED_BLOCKS = 64;
}

shared_enums! {
    /// What a [`StrictRequest`] asks for. A put that has a `width` also updates a signal.
    enum StrictVerb {
        /// Hold a put of the ring slot's payload.
        PutPayload,
        /// Hold a put of what is at `local` now.
        PutCopy,
        /// Hold a put of what is at `local` when it is delivered.
        PutLate,
        /// Hold a get to `local`.
        Get,
        /// Hold an atomic.
        Update,
        /// Order what is held before what follows.
        Fence,
        /// Deliver what must precede an operation that is not held. If that has a `width`, it is an
        /// atomic on `word`.
        Settle,
        /// Deliver everything.
        Complete,
        /// Take note that the program stores through pointers to its peers.
        Point,
    }
}

shared_structs! {
    /// An operation to hold, or a demand to deliver some.
    struct StrictRequest {
        /// A [`StrictVerb`].
        verb: u32,
        /// The context's id.
        context: u32,
        /// The peer.
        pe: u32,
        /// The [`AtomicOp`](crate::AtomicOp) for `word`.
        op: u32,
        /// The size of `word`, or 0.
        width: u64,
        /// The offset of an atomic's or a signal's word.
        word: u64,
        /// The operand's bits.
        operand: u64,
        /// The offset of the peer's side of a transfer.
        remote: u64,
        /// The offset of the caller's side.
        local: u64,
        /// The transfer's size.
        bytes: u64,
    }

    /// A ring slot of a [`StrictQueue`].
    #[repr(align(16))]
    struct StrictSlot {
        /// The request.
        request: StrictRequest,
        /// Its number, from 1. Written last, with release.
        number: u64,
        /// Padding.
        reserved: u64,
    }

    /// The header of a ring in host memory, which its slots follow. Only the host writes it.
    #[repr(align(16))]
    struct StrictQueue {
        /// The requests that the host has dealt with.
        taken: u64,
        /// No request with a number up to this is still held.
        delivered: u64,
        /// Non-zero once the host knows that the program has pointers to its peers.
        has_pointers: u64,
        /// Padding.
        reserved: u64,
    }

    /// The bytes that the program asked for.
    struct Allocation {
        /// The offset of the first.
        start: u64,
        /// The offset after the last.
        end: u64,
    }

    /// Strict mode's state in device memory. The allocations follow it, in the order of offsets.
    struct StrictState {
        /// The [`StrictQueue`].
        queue: u64,
        /// The requests that have been given a number.
        posted: u64,
        /// A recent [`StrictQueue::taken`].
        taken: u64,
        /// Non-zero while a thread refreshes `taken`.
        polling: u64,
        /// A bit for each [`AtomicOp`](crate::AtomicOp) that may be held.
        holdable: u64,
        /// Odd while the host rewrites the allocations.
        version: u64,
        /// The number of allocations.
        allocations: u64,
    }
}
