//! The queues through which kernels reach a network. Their format is that of an mlx5 NIC, whether
//! such a NIC reads them or the proxy thread does.
//!
//! A queue takes work queue entries (WQEs) and gives completion queue entries (CQEs).
//! Fields of [`Wqe`] and [`Cqe`] are big-endian. Everything else is little-endian.
//!
//! # The WQEs that kernels write
//!
//! Each fills at most one [`Wqe`]. After the control segment come:
//!
//! | Opcode | Segments |
//! |---|---|
//! | [`OPCODE_NOP`] | none |
//! | [`OPCODE_WRITE`] | remote address; then data, up to [`INLINE_BYTES`] inline, or nothing |
//! | [`OPCODE_READ`] | remote address, data |
//! | [`OPCODE_FETCH_ADD`], [`OPCODE_COMPARE_SWAP`] | remote address, atomic, data (8 bytes) |
//! | [`OPCODE_SEND`] | an inline [`ProxyCommand`], on proxied queues only |

use crate::header::{shared_constants, shared_structs};

shared_constants! {
    /// The heap's whole reservation, and the only region that peers may address.
    REGION_HEAP = 0;
    /// The region of host memory that stands in for unregistered local memory. Its first word takes
    /// the results that nobody wants.
    REGION_BOUNCE = 1;
    /// The regions from this number on are the program's registered buffers.
    FIRST_BUFFER_REGION = 2;
    /// The most buffers that a PE can have registered at once.
    MOST_BUFFERS = 256;
    /// The most regions.
    REGIONS = FIRST_BUFFER_REGION + MOST_BUFFERS;
    /// The most pieces that the heap has at once.
    MOST_PIECES = 1024;
    /// A piece starts at a multiple of this.
    PIECE_ALIGNMENT = 2 << 20;

    /// Does nothing but complete.
    OPCODE_NOP = 0x00;
    /// An RDMA write.
    OPCODE_WRITE = 0x08;
    /// A send.
    OPCODE_SEND = 0x0a;
    /// An RDMA read.
    OPCODE_READ = 0x10;
    /// A 64-bit compare-and-swap.
    OPCODE_COMPARE_SWAP = 0x11;
    /// A 64-bit fetch-and-add.
    OPCODE_FETCH_ADD = 0x12;
    /// In [`Wqe::flags`]: report a completion.
    WQE_SIGNALLED = 0x08;
    /// In [`Wqe::flags`]: this WQE, and so every later one, takes effect after all earlier
    /// ones. It is mlx5's strong order. What mlx5 calls a fence waits only for reads and atomics,
    /// and under adaptive routing a write can pass an earlier write.
    WQE_FENCED = 0x60;
    /// In a data segment's byte count: the bytes follow.
    INLINE_FLAG = 0x8000_0000;
    /// The most that a write carries inline.
    INLINE_BYTES = 28;
    /// The most that one WQE moves.
    LARGEST_TRANSFER = 1 << 30;
    /// Both halves of an unlikely word. A NIC fetches by swapping that for itself: a read could pass
    /// the caller's earlier atomics, and an add of 0 would store over an update within the host.
    UNLIKELY_HALF = 0xd3a5_96c7;

    /// A completion's opcode after success.
    COMPLETION_OK = 0;
    /// Its opcode after an error.
    COMPLETION_ERROR = 13;
    /// The opcode of a completion that has never been written.
    COMPLETION_INVALID = 15;
    /// The syndrome of a WQE that was dropped because of an earlier failure.
    SYNDROME_FLUSHED = 0x05;
    /// The syndrome of a WQE whose peer does not answer.
    SYNDROME_RETRIES_EXCEEDED = 0x15;

    /// Bytes in a small bounce buffer.
    SMALL_BOUNCE_BYTES = 64;
    /// The small bounce buffers of a [`Network`].
    SMALL_BOUNCES = 2048;
    /// Bytes in a large bounce buffer.
    LARGE_BOUNCE_BYTES = 4096;
    /// The large bounce buffers of a [`Network`], which follow the small ones.
    LARGE_BOUNCES = 512;
    /// Bytes in a huge bounce buffer.
    HUGE_BOUNCE_BYTES = 128 << 10;
    /// The huge bounce buffers of a [`Network`], which follow the large ones.
    HUGE_BOUNCES = 32;
    /// Bytes in a bounce buffer for rows: a word from each lane of the widest wave.
    ROW_BOUNCE_BYTES = 64 * 8;
    /// The bounce buffers for rows, which come last. Each of the four counts is a power of two.
    ROW_BOUNCES = 2048;
    /// This many neighbouring queues share a count of their unfinished WQEs.
    QUEUES_PER_PENDING_COUNT = 32;
    /// A [`ProxyCommand::op`] that asks the caller's own host to flush the NIC's writes to the
    /// heap.
    COMMAND_FLUSH = 0xf;
}

shared_structs! {
    /// A work queue entry: a control segment and three others of 16 bytes.
    #[repr(align(64))]
    struct Wqe {
        /// The low 16 bits of its index, shifted left by 8, and the opcode.
        index_opcode: u32,
        /// The queue's number, shifted left by 8, and the number of segments.
        queue_segments: u32,
        /// [`WQE_SIGNALLED`] and [`WQE_FENCED`].
        flags: u32,
        /// Zero.
        immediate: u32,
        /// The other segments.
        segments: [u32; 12],
    }

    /// A completion queue entry. It also completes all earlier WQEs of its queue.
    #[repr(align(64))]
    struct Cqe {
        /// Not read.
        unused: [u32; 13],
        /// After an error, the syndrome in the low byte.
        syndrome: u32,
        /// The queue's number in the low 24 bits.
        queue: u32,
        /// The low 16 bits of the WQE's index, shifted left by 16; the opcode, shifted left by 4;
        /// and in the lowest bit the parity of the lap. Written last.
        index_opcode_owner: u32,
    }

    /// Work that no NIC can do, which a kernel sends inline to its own PE's proxy.
    struct ProxyCommand {
        /// An [`AtomicOp`](crate::AtomicOp), or [`COMMAND_FLUSH`].
        op: u32,
        /// The word's size in bytes.
        width: u32,
        /// The word's region.
        region: u32,
        /// The offset of the 8-byte result in [`REGION_BOUNCE`].
        result: u32,
        /// The word's offset in its region.
        offset: u64,
        /// The operand's bits.
        operand: u64,
        /// What a compare-and-swap expects.
        compare: u64,
    }

    /// Memory that can be the local side of a transfer.
    struct LocalRegion {
        /// Where kernels find it.
        address: u64,
        /// Its size.
        bytes: u64,
        /// The address by which a WQE names its first byte.
        base: u64,
        /// Its lkey. On direct queues the heap has one for each piece instead.
        lkey: u32,
        /// For a registered buffer, a number that no earlier one had; otherwise 0. The host writes
        /// the other fields only while this is 0, so they are whole if a kernel reads the same
        /// non-zero version before and after them.
        version: u32,
    }

    /// A send queue to one peer, with a completion queue of its own. What every post reads comes
    /// first, since a GPU fetches 32 bytes at a time.
    #[repr(align(64))]
    struct SendQueue {
        /// `depth` [`Wqe`]s.
        entries: u64,
        /// The big-endian `u32` that takes the low 16 bits of the number of WQEs posted.
        doorbell_record: u64,
        /// What to add to this PE's copy of a symmetric address, to get the peer's as a WQE names it.
        /// The kernels' table computes it from `remote_base`.
        to_remote: u64,
        /// A power of two from 4 to 32768.
        depth: u32,
        /// The queue pair's number.
        number: u32,
        /// The rkey of all the peer's heap. 0 on a direct queue, which takes [`Network::piece_keys`].
        rkey: u32,
        /// The PE at its other end.
        peer: u32,
        /// The register that takes the first 8 bytes of the last WQE; 0 if the proxy watches the record.
        doorbell: u64,
        /// `completion_depth` [`Cqe`]s, which start with [`COMPLETION_INVALID`] or as an earlier lap's.
        completions: u64,
        /// The big-endian `u32` that takes the low 24 bits of `consumed`.
        completion_record: u64,
        /// The address by which a WQE names the first byte of the peer's heap.
        remote_base: u64,
        /// A power of two, at least `depth`.
        completion_depth: u32,
        /// Padding.
        gap: [u32; 7],
        /// WQEs that threads have claimed. The four counters wrap, and on a new queue pair they
        /// start at 0. `net/queue.hpp` has their protocol.
        reserved: u32,
        /// WQEs that are written, with none missing before them.
        written: u32,
        /// WQEs that are known to be complete.
        completed: u32,
        /// Completions that have been read.
        consumed: u32,
        /// Non-zero while a thread reads completions.
        polling: u32,
        /// WQEs that no quiet need wait for: they are complete, or a barrier's flags. It starts as
        /// `completed` does.
        quieted: u32,
    }

    /// Who may use a bounce buffer. `net/bounce.hpp` has the protocol.
    struct BounceState {
        /// Non-zero while a thread has borrowed it. Only that thread accesses the other fields.
        busy: u32,
        /// One more than the index of a queue whose WQEs may still read it, or else 0.
        queue: u32,
        /// They are done when that queue's `completed` has reached this.
        ticket: u32,
        /// Padding.
        padding: u32,
    }

    /// What the network code of one PE's kernels reads, in the memory nearest to them. It is
    /// followed by [`REGIONS`] [`LocalRegion`]s.
    struct Network {
        /// `(queue_sets + is_direct) * n_pes` [`SendQueue`]s: that of a set and a PE is at
        /// `set * n_pes + pe`.
        queues: u64,
        /// A `u32` for each [`QUEUES_PER_PENDING_COUNT`] queues: their WQEs that are not complete.
        pending_counts: u64,
        /// A [`BounceState`] for each bounce buffer.
        bounce_states: u64,
        /// For direct queues, a `u16` for each [`PIECE_ALIGNMENT`] bytes of the heap: the number of
        /// their piece, from 1, or 0 if they are not committed.
        piece_numbers: u64,
        /// For direct queues, `n_pes + 1` `u32`s for each piece number: every PE's rkey, and then
        /// this PE's lkey. Those of number 0 are 0, which a NIC refuses.
        piece_keys: u64,
        /// The offset of the bounce buffers in their region.
        bounce_offset: u64,
        /// 1 if kernels see what a NIC has written to the heap only after a [`COMMAND_FLUSH`].
        host_flushes: u32,
        /// The number of PEs.
        n_pes: u32,
        /// The caller's number.
        my_pe: u32,
        /// The sets of queues, one to each PE, over which contexts are spread.
        queue_sets: u32,
        /// 1 if a NIC reads those sets. One more set, a proxied one, then takes the
        /// [`ProxyCommand`]s.
        is_direct: u32,
        /// No region from this number on is in use. It changes while kernels run.
        region_count: u32,
    }
}
