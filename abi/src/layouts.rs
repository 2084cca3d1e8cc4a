//! Structs and constants. Addresses are as the code that reads the struct sees them.

use crate::header::{shared_constants, shared_structs};

shared_constants! {
    /// The heap's size, and the start and end of each allocation, are multiples of this, so that no
    /// two allocations share a cache line.
    HEAP_GRANULE = 128;
    /// Kernels keep time in beats. This is the log2 of the clock ticks in one.
    TICKS_PER_BEAT_LOG2 = 16;
    /// Atomics that one PE can have waiting for service threads.
    SERVICE_SLOTS = 32;
    /// The [`Gate`]s that end at the start of each heap. A word's is number `offset / 8`, cut to 32
    /// bits, modulo this prime, so that words at a regular distance have different gates.
    GATES = 1021;
    /// Teams up to this size talk to all members at once; larger ones take logarithmic rounds.
    SMALL_TEAM = 16;
    /// The most rounds of a barrier between nodes. Each multiplies the nodes that a node has heard
    /// from by [`SMALL_TEAM`].
    NODE_ROUNDS = 5;
    /// The packets that a small collective may receive. A channel has room for two such rounds.
    ROUND_PACKETS = 1024;
    /// The inboxes that a team has for [`WideRounds`].
    INBOXES = 3;
    /// What precedes an inbox's rows: a word for each member of a small team.
    INBOX_HEADER_BYTES = 128;
    /// The most threads of a block that move a wide round's data.
    MOST_WORKERS = 512;
    /// Its other threads: room for one wave of any width.
    CLERK_THREADS = 64;
    /// The most blocks of a collective's kernel.
    MOST_COLLECTIVE_BLOCKS = 512;
    /// A collective's signature has, from the lowest bit up: this many bits of its size in bytes,
    SIGNATURE_SIZE_BITS = 40;
    /// this many of its root or of its reduction's type, operator and kind, a nibble each,
    SIGNATURE_DETAIL_BITS = 16;
    /// this many of its [`Operation`](crate::Operation), and the rest of its turn on the team.
    SIGNATURE_OPERATION_BITS = 4;
    /// The length of `SyncWords::layout`.
    LAYOUT_WORDS = 5;
    /// The least that a channel has for staging. It also has 16 bytes for each member.
    STAGING_BYTES = 65536;
    /// A PE's staging areas, through which collectives pass buffers that are outside the heap.
    STAGING_AREAS = 3;
    /// The size of each.
    STAGING_AREA_BYTES = 4194304;
    /// The most members of such a collective, whose rows must fit [`STAGING_BYTES`] too.
    MOST_STAGED_MEMBERS = 1024;
    /// Payload bytes in a [`Packet`].
    PACKET_PAYLOAD = 8;
    /// The most dynamic shared memory of a CPU module that has `extern __shared__` arrays.
    CPU_EXTERN_SHARED_BYTES = 262144;
    /// The steps that a [`CpuPath`] has room for.
    CPU_PATH_STEPS = 1024;
}

shared_structs! {
    /// What a kernel receives as its `Context`. The fast paths read nothing else. PEs are
    /// numbered within the context's team.
    struct ContextData {
        /// The start of the users' bytes in this PE's heap. The team slots lie just below it.
        heap: u64,
        /// A snapshot of `State::heap_size` from when this copy was made, at least
        /// [`HEAP_GRANULE`]. An address beyond it is checked again, against the live size.
        heap_size: u64,
        /// The heap of PE `window_first`. The next `window_count - 1` heaps follow at equal
        /// distances, which saves a table load after every fence.
        window: u64,
        /// That distance, wrapping.
        window_stride: u64,
        /// A `u64` for each PE: its heap, or 0 if that is not mapped.
        peer_heaps: u64,
        /// This PE's [`State`].
        state: u64,
        /// The team's [`SyncWords`] for the caller's channel. Two rounds of [`ROUND_PACKETS`] and
        /// the staging bytes follow them.
        sync: u64,
        /// An `i32` for each PE: its number in the world. 0 for the world itself.
        members: u64,
        /// The caller's number.
        my_pe: i32,
        /// The number of PEs.
        n_pes: i32,
        /// The first PE in the window.
        window_first: i32,
        /// The number of PEs in the window.
        window_count: u32,
        /// An [`Agent`](crate::Agent).
        agent: u32,
        /// Equal to `SyncWords::generation` while the team exists.
        generation: u32,
        /// Non-zero if every member has mapped every other's heap.
        all_mapped: u32,
        /// 0 for a default context. The pool's are numbered from 1, and the host's follow them.
        id: u32,
        /// Non-zero if any heap of the job is not mapped.
        uses_network: u32,
        /// Non-zero if a NIC's writes to the heap must be flushed before a kernel reads them.
        needs_flush: u32,
    }

    /// How a sum passes through its team's inboxes. `builtin/wide_round.hpp` explains the terms.
    struct WideRounds {
        /// The first of this PE's.
        inboxes: u64,
        /// The distance between them.
        inbox_bytes: u32,
        /// What a member sends to each other in a round. A multiple of 16.
        row_bytes: u32,
        /// The distance between the members' slices, or 0 if each gets all of the data.
        stride: u32,
        /// Padding.
        reserved: u32,
    }

    /// Where a member is among its team's nodes, each of which is the members that map each other.
    /// All zero in a team that is one node. `collectives/nodes.hpp` explains the terms.
    struct NodeLayout {
        /// The number of nodes.
        count: u32,
        /// This member's node.
        own: u32,
        /// The position of that node's first member.
        first: u32,
        /// The number of its members.
        size: u32,
        /// This member's number among those.
        rank: u32,
        /// The size of each row of partial results in the staging bytes, a multiple of 32. It is 0
        /// if reductions do not go by nodes.
        row_bytes: u32,
        /// The distance from the [`SyncWords`] to three tables of `u32`s: the member at each
        /// position, each member's node, and each node's first position followed by the team's size.
        tables: u64,
    }

    /// What a node receives in one round of a barrier.
    struct NodeRound {
        /// A stamp from each sender.
        arrivals: [u64; SMALL_TEAM as usize],
    }

    /// The state of one team's collectives on one channel. Counts never reset, and live in the heap
    /// so that a captured graph can be replayed.
    #[repr(align(128))]
    struct SyncWords {
        /// The barriers that this PE has entered.
        barriers: u64,
        /// The sequence number of its last round of packets.
        rounds: u32,
        /// Which team has the team slot; 0 for none.
        generation: u32,
        /// What this PE contributes to a collect.
        published: u64,
        /// The team's nodes.
        nodes: NodeLayout,
        /// In a team of several nodes, a stamp of the last barrier that this PE has entered.
        entered: u64,
        /// The same of the last barrier that its node's first member has let it leave.
        released: u64,
        /// That of the last call that had one and has ended. See `builtin/ticket.hpp`.
        ticket: u64,
        /// The blocks of the current such call that have ended.
        ended: u64,
        /// Padding, so that stores to the next cache line do not hold up the counters' load.
        reserved: [u64; 5],
        /// The signature of the collective that this PE entered last, for a peer that waits long.
        call: u64,
        /// 0 if members may differ in all of that call's buffers. Otherwise 1, the destination's
        /// and the source's heap offset plus 1, and their byte strides; each 0 if it may differ.
        layout: [u64; LAYOUT_WORDS as usize],
        /// The turn of the collective that this PE entered last, plus 1.
        claim: u32,
        /// The blocks of a collective's kernel that have finished; 0 between calls.
        finished: u32,
        /// A bit for each of them that has left its part to another.
        abandoned: [u32; MOST_COLLECTIVE_BLOCKS as usize / 32],
        /// By the parity of its barrier, the staging area that a call has, plus 1; 0 for none.
        staging_claims: [u32; 2],
        /// A stamp of the last barrier that each peer has entered, by member or, in a large team,
        /// by round.
        arrivals: [u64; 32],
        /// In a tree, the barrier that a child's partial result precedes, by round.
        partials: [u64; 31],
        /// In a tree, the barrier that the parent's data precedes. In a large team's kernel of many
        /// blocks, the barrier that the first block has passed.
        parent: u64,
        /// On a node's first member, the stamps from other nodes: by the parity of the barrier, and
        /// then by round.
        node_rounds: [NodeRound; 2 * NODE_ROUNDS as usize],
    }

    /// What one PE exchanges with one member in an `alltoallv`, in elements.
    struct Portion {
        /// Where that member's data goes in the destination.
        dest_offset: u64,
        /// How much that member sends.
        dest_count: u64,
        /// Where the data for that member starts in the source.
        source_offset: u64,
        /// How much goes to that member.
        source_count: u64,
    }

    /// The statistics of one [`Operation`](crate::Operation) towards one PE.
    struct Tally {
        /// Calls. A group's call is one.
        calls: u64,
        /// Payload bytes.
        bytes: u64,
    }

    /// A kernel's account of a bad call or a long wait.
    struct Report {
        /// A [`Problem`](crate::Problem). Written last, with release.
        problem: u32,
        /// An [`Operation`](crate::Operation).
        operation: u32,
        /// The PE addressed or waited for; for a wait, -1 if it could be any.
        pe: i32,
        /// For a wait on a word, a [`Cmp`](crate::Cmp).
        comparison: u32,
        /// The address concerned.
        address: u64,
        /// For a wait, the value it compares with.
        expected: u64,
        /// For a wait, the value it last saw.
        observed: u64,
        /// For a wait, its context's `ContextData::sync`, or 0.
        team: u64,
        /// The beat in which a wait began.
        started: u32,
        /// The beats that it has lasted.
        waited: u32,
        /// For a wait in a team's collective, `SyncWords::layout`.
        layout: [u64; LAYOUT_WORDS as usize],
    }

    /// Host memory through which a PE's host and its kernels tell each other of trouble.
    struct Health {
        /// Non-zero once the job has failed. The PEs of a host all use their first PE's, and
        /// raise it before they can send garbage, so whoever receives garbage can find it raised.
        abort: u64,
        /// The first bad call or time-out.
        fault: Report,
        /// The text that goes with [`Problem::OwnCause`](crate::Problem::OwnCause), padded with zeros.
        cause: [u64; 20],
        /// The last call that was declined without failing the job, or 0. The high half is an
        /// [`Outcome`](crate::Outcome), and the low half its detail. The host clears it.
        declined: u64,
        /// By [`Operation`](crate::Operation): a wait that lasts long, or that the job's failure
        /// has ended. The host takes it by clearing its problem.
        waits: [Report; 1 << SIGNATURE_OPERATION_BITS],
    }

    /// What the slow paths need, in the memory nearest to the code that runs them.
    struct State {
        /// This PE's [`Health`].
        health: u64,
        /// The `Health::abort` of this host's first PE, which all its PEs use.
        abort: u64,
        /// The word that a branch-free access touches when its peer's word is not to be touched.
        sink: u64,
        /// Non-zero once any thread knows that the job has failed.
        failed: u32,
        /// Non-zero once a thread owns `Health::fault`.
        fault_claimed: u32,
        /// The beat in which a thread last read `Health::abort`.
        last_check: u32,
        /// Beats after which a wait fails the job.
        timeout_beats: u32,
        /// Beats after which a wait shows itself in `Health::waits`.
        linger_beats: u32,
        /// Clock ticks in a millisecond.
        clock_khz: u32,
        /// For each of `Health::waits`: all ones while a thread writes it, or else the period in
        /// which one last did.
        waits_claimed: [u32; 1 << SIGNATURE_OPERATION_BITS],
        /// Non-zero while a collective has the staging area of that index. The last is padding.
        staging_taken: [u32; STAGING_AREAS as usize + 1],
        /// A `u64` for each PE: the [`SERVICE_SLOTS`] [`ServiceSlot`]s it keeps for this PE.
        service_rows: u64,
        /// Non-zero while a thread uses the service slot of that index, in any row.
        service_busy: [u32; SERVICE_SLOTS as usize],
        /// The [`Network`](crate::Network), or 0.
        network: u64,
        /// A copy of its `queues`, which spares every post a load that waits for another.
        queues: u64,
        /// The world's default context.
        world: ContextData,
        /// A [`Tally`] for each PE of the world and each operation; 0 without statistics.
        tallies: u64,
        /// A `u32` for each context in the pool: non-zero while it is taken.
        pool: u64,
        /// The contexts in the pool.
        pool_size: u32,
        /// The contexts that are taken, or that a thread is about to take.
        pool_claims: u32,
        /// The [`StrictState`](crate::StrictState), or 0.
        strict: u64,
        /// The committed bytes of the heap that users may address. It never falls, and the host
        /// raises it on every PE before an allocation that needs it returns on any.
        heap_size: u64,
        /// The [`TraceBuffer`](crate::TraceBuffer), or 0.
        trace: u64,
        /// For each of its rings, the records that have been given a number.
        trace_posted: [u64; crate::TRACE_RINGS as usize],
        /// The [`Agent`](crate::Agent) of a context whose atomics stay within the host.
        agent_within_host: u64,
    }

    /// One atomic, handed to the service thread of the word's owner.
    #[repr(align(64))]
    struct ServiceSlot {
        /// Set by the caller after the request, cleared by the owner after the result.
        pending: u32,
        /// An [`AtomicOp`](crate::AtomicOp).
        op: u32,
        /// The word's size in bytes.
        width: u64,
        /// The word's offset in the heap.
        offset: u64,
        /// The operand's bits.
        operand: u64,
        /// What a compare-and-swap expects.
        compare: u64,
        /// The word's earlier bits.
        result: u64,
        /// Non-zero if the owner has done nothing, because the word's [`Gate`] is open.
        is_returned: u64,
        /// Padding to a cache line.
        reserved: u64,
    }

    /// Keeps kernels' atomic instructions and the host's copies apart. See `detail/gate.hpp`.
    #[repr(align(8))]
    struct Gate {
        /// The waves that have entered and not left. Only kernels write it.
        inside: u32,
        /// 1 while the owner's host is the agent. Only that host writes it.
        is_closed: u32,
    }

    /// Room for [`PACKET_PAYLOAD`] bytes of a flag-in-data message.
    #[repr(align(16))]
    struct Packet {
        /// Four payload bytes in the low half of each, the sequence number in the high half.
        words: [u64; 2],
    }

    /// What a module was compiled for. The loader refuses one that does not match the job.
    struct ModuleInfo {
        /// [`HASH`](crate::HASH). Stays the first field in every version.
        abi_hash: u64,
        /// 1 for `IpcOn`.
        ipc: u32,
        /// 1 for `NetworkOn`.
        network: u32,
        /// The wave width that its kernels need, or 0 for any.
        wave_size: u32,
        /// Padding.
        reserved: u32,
    }

    /// Three extents or coordinates.
    struct Dim3 {
        /// The fastest-varying one.
        x: u32,
        /// The second.
        y: u32,
        /// The slowest-varying one.
        z: u32,
    }

    /// What a kernel thread on the CPU back end knows of its place in the launch.
    struct CpuThread {
        /// `threadIdx`.
        thread_index: Dim3,
        /// `blockIdx`.
        block_index: Dim3,
        /// `blockDim`.
        block_size: Dim3,
        /// `gridDim`.
        grid_size: Dim3,
        /// Threads in a wave.
        wave_size: u64,
        /// The block's dynamic shared memory.
        shared_memory: u64,
        /// `uint64_t (*)(uint64_t scheduler, Pause, uint64_t value)`: lets other threads run.
        pause: u64,
        /// That function's first argument.
        scheduler: u64,
    }

    /// One lane's part in a shuffle, vote or barrier on the CPU back end.
    struct CpuExchange {
        /// The lanes to wait for, or 0 for those that reach `line`. Then, those that took part.
        lanes: u64,
        /// The lane's value. Then, its result.
        value: u64,
        /// An [`Exchange`](crate::Exchange).
        kind: u32,
        /// The lane that a shuffle reads.
        source: u32,
        /// The source line of a call without a mask, and 0 for a call with one.
        line: u32,
        /// Padding.
        reserved: u32,
    }

    /// The basic blocks that the running fiber has passed since it was resumed.
    struct CpuPath {
        /// As `CpuThread::pause`, or 0 outside a block.
        pause: u64,
        /// The lowest address of the fiber's stack.
        stack: u64,
        /// The start of the module's code.
        code: u64,
        /// The number of steps. The scheduler takes them, and clears it.
        count: u64,
        /// A `u64` for each: its frame's offset in the stack, and in the low half its own in the code.
        steps: u64,
    }

    /// What `rocshmem_describe_module` says of a CPU module.
    struct CpuModule {
        /// The start of its code.
        code_start: u64,
        /// The end of its code.
        code_end: u64,
        /// Non-zero if its source is written for CUDA's warps of 32.
        has_cuda_warps: u32,
        /// Non-zero if a thread may wait in a loop that calls nothing, as on a volatile.
        may_spin: u32,
        /// Non-zero if it has `extern __shared__` arrays.
        has_extern_shared: u32,
        /// Non-zero if it was built with AddressSanitizer.
        is_sanitized: u32,
    }

    /// A kernel of a CPU module.
    struct CpuKernel {
        /// `void (*)(const CpuThread*, void* const* arguments)`: runs one thread.
        entry: u64,
        /// A `u64` for each parameter: its size.
        parameter_sizes: u64,
        /// The number of parameters.
        parameter_count: u64,
    }
}
