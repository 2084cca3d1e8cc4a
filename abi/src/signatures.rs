//! The signatures of the C++ functions that Rust calls: the built-in kernels, and the C interface's
//! core. Rust's calls and C++'s declarations both come from here. The build scripts compile those
//! declarations together with the definitions, so a mismatch does not compile.
//!
//! A parameter has its Rust type and, if it is an address, its C++ type.

use crate::*;

trait Parameter {
    const CPP: &str;
}

macro_rules! parameters {
    ($($rust:ty => $cpp:literal),* ; $($shared:ident),*) => {
        $(impl Parameter for $rust { const CPP: &str = $cpp; })*
        $(impl Parameter for $shared { const CPP: &str = concat!("abi::", stringify!($shared)); })*
    };
}

parameters!(
    bool => "bool", i32 => "int", u32 => "uint32_t", u64 => "uint64_t", usize => "size_t",
    isize => "ptrdiff_t", ContextData => "Context<>";
    AtomicOp, Cmp, ElementType, Operation, Order, Phase, ReduceOp, Reduction, SignalOp, StrictVerb, TraceMark
);

macro_rules! cpp_type {
    () => {
        "void"
    };
    ($type:ty) => {
        <$type as Parameter>::CPP
    };
    ($type:ty as $cpp:literal) => {
        $cpp
    };
}

/// The arguments of a built-in kernel.
pub trait KernelCall {
    /// The kernel.
    const KERNEL: Builtin;

    /// Gives `launch` each argument's bytes.
    fn with_arguments<R>(&self, launch: impl FnOnce(&[&[u8]]) -> R) -> R;
}

macro_rules! builtin_kernels {
    ($($name:ident = $symbol:ident($($parameter:ident: $type:ty $(as $cpp:literal)?),*);)*) => {
        /// A kernel of `kernels/builtin`, which describes each.
        #[derive(Clone, Copy, Debug)]
        #[allow(missing_docs)]
        pub enum Builtin { $($name,)* }

        impl Builtin {
            /// The kernels' names, in the order of the variants.
            pub const SYMBOLS: &[&str] = &[$(concat!("rocshmem_", stringify!($symbol))),*];
        }

        /// The arguments of each [`Builtin`].
        pub mod kernels {
            use super::*;
            $(
                #[doc = concat!("`", stringify!($symbol($($parameter),*)), "`")]
                pub struct $name($(pub $type),*);

                impl KernelCall for $name {
                    const KERNEL: Builtin = Builtin::$name;

                    #[inline]
                    fn with_arguments<R>(&self, launch: impl FnOnce(&[&[u8]]) -> R) -> R {
                        let Self($($parameter),*) = self;
                        launch(&[$(bytemuck::bytes_of($parameter)),*])
                    }
                }
            )*
        }

        /// The C++ declarations of the built-in kernels.
        pub fn cpp_kernels() -> String {
            [$(format!(
                "extern \"C\" __global__ void rocshmem_{}({});\n",
                stringify!($symbol),
                [$(cpp_type!($type $(as $cpp)?)),*].join(", ")
            )),*].concat()
        }
    };
}

builtin_kernels! {
    Put = put(ctx: ContextData, dest: u64 as "char*", source: u64 as "const char*", bytes: usize, pe: i32);
    Get = get(ctx: ContextData, dest: u64 as "char*", source: u64 as "const char*", bytes: usize, pe: i32);
    PutSignal = put_signal(ctx: ContextData, dest: u64 as "char*", source: u64 as "const char*", bytes: usize, signal: u64 as "uint64_t*", value: u64, op: SignalOp, pe: i32);
    Strided = strided(ctx: ContextData, dest: u64 as "char*", source: u64 as "const char*", dest_stride: isize, source_stride: isize, run: usize, runs: usize, is_put: i32, pe: i32);
    PutValue = put_value(ctx: ContextData, dest: u64 as "void*", bits: u64, bytes: u32, pe: i32);
    Atomic = atomic(ctx: ContextData, op: AtomicOp, width: usize, dest: u64 as "void*", operand: u64, compare: u64, fetched: u64 as "void*", order: Order, pe: i32);
    WaitAll = wait_all(ctx: ContextData, element: ElementType, variables: u64 as "const void*", count: usize, cmp: Cmp, bits: u64);
    Quiet = quiet(ctx: ContextData);
    CatchUp = catch_up(ctx: ContextData, verb: StrictVerb);
    Stamp = stamp(ctx: ContextData, mark: TraceMark, label: u64, queued: u64);
    SetLock = set_lock(ctx: ContextData, lock: u64 as "uint64_t*");
    TryLock = try_lock(ctx: ContextData, lock: u64 as "uint64_t*", taken: u64 as "uint64_t*");
    ClearLock = clear_lock(ctx: ContextData, lock: u64 as "uint64_t*");
    Send = send(ctx: ContextData, mailbox: u64 as "Packet*", source: u64 as "const char*", bytes: usize, sequence: u32, pe: i32);
    Receive = receive(ctx: ContextData, dest: u64 as "char*", mailbox: u64 as "const Packet*", bytes: usize, sequence: u32);

    Barrier = barrier(team: ContextData, ticket: u64);
    Broadcast = broadcast(team: ContextData, phase: Phase, dest: u64 as "char*", source: u64 as "const char*", bytes: usize, root: i32);
    Fcollect = fcollect(team: ContextData, phase: Phase, dest: u64 as "char*", source: u64 as "const char*", bytes: usize);
    Collect = collect(team: ContextData, phase: Phase, dest: u64 as "char*", source: u64 as "const char*", bytes: usize, capacity: usize, total: u64 as "uint64_t*");
    Alltoall = alltoall(team: ContextData, phase: Phase, dest: u64 as "char*", source: u64 as "const char*", bytes: usize);
    Alltoalls = alltoalls(team: ContextData, phase: Phase, dest: u64 as "char*", source: u64 as "const char*", dest_stride: isize, source_stride: isize, run: usize, runs: usize);
    Alltoallv = alltoallv(team: ContextData, phase: Phase, dest: u64 as "char*", source: u64 as "const char*", portions: u64 as "const Portion*", scale: usize, dest_count: usize, source_count: usize);
    Reduce = reduce(team: ContextData, phase: Phase, dest: u64 as "char*", source: u64 as "const char*", bytes: usize, element: ElementType, op: ReduceOp, kind: Reduction);
    ReduceAcrossNodes = reduce_across_nodes(team: ContextData, dest: u64 as "char*", source: u64 as "const char*", bytes: usize, element: ElementType, op: ReduceOp, kind: Reduction);
    FloatSum = float_sum(team: ContextData, dest: u64 as "char*", source: u64 as "const char*", bytes: usize, element: ElementType, op: ReduceOp, kind: Reduction);
    ShortFloatSum = short_float_sum(team: ContextData, ticket: u64, rounds: WideRounds as "abi::WideRounds", dest: u64 as "char*", source: u64 as "const char*", bytes: usize, element: ElementType, op: ReduceOp, kind: Reduction);
    Staged = staged(team: ContextData, areas: u64 as "char*", most_stripes: u32, operation: Operation, dest: u64 as "char*", source: u64 as "const char*", bytes: usize, root: i32, element: ElementType, op: ReduceOp, kind: Reduction);

    Probe = probe(answer: u64 as "uint32_t*", number: u32);
    Scatter = scatter(offer: u64 as "abi::ScatterOffer*", count: u32);
    ApplyAtomics = apply_atomics(offer: u64 as "abi::ScatterOffer*", count: u32);
    Poll = poll(area: u64 as "abi::PollArea*", first: u32);
}

/// Passes the functions of `capi/core`, which describes each, to the macro `$define`. Each takes a
/// context by reference before these parameters.
#[macro_export]
macro_rules! core_functions {
    ($define:ident) => { $define! {
        put(dest: usize as "char*", source: usize as "const char*", bytes: usize, pe: i32, blocking: bool);
        get(dest: usize as "char*", source: usize as "const char*", bytes: usize, pe: i32, blocking: bool);
        put_signal(dest: usize as "char*", source: usize as "const char*", bytes: usize, signal: usize as "uint64_t*", value: u64, op: SignalOp, pe: i32, blocking: bool);
        strided(is_put: bool, dest: usize as "char*", source: usize as "const char*", dest_stride: isize, source_stride: isize, run: usize, runs: usize, pe: i32);
        fetch(op: AtomicOp, width: usize, dest: usize as "void*", operand: u64, compare: u64, pe: i32) -> u64;
        start_fetch(op: AtomicOp, width: usize, dest: usize as "void*", operand: u64, compare: u64, result: usize as "uint64_t*", pe: i32);
        update(op: AtomicOp, width: usize, dest: usize as "void*", operand: u64, pe: i32);
        ptr(address: usize as "char*", pe: i32) -> usize as "void*";
        fence();
        quiet();
        quiet_pe(pe: i32);

        all(element: ElementType, variables: usize as "const void*", count: usize, status: *const i32 as "const int*", cmp: Cmp, values: usize as "const void*", step: usize, blocking: bool) -> usize;
        some(element: ElementType, variables: usize as "const void*", count: usize, status: *const i32 as "const int*", cmp: Cmp, values: usize as "const void*", step: usize, blocking: bool, indices: *mut usize as "size_t*", most: usize) -> usize;
        await_signal(signal: usize as "const uint64_t*", cmp: Cmp, value: u64) -> u64;
        set_lock(lock: usize as "uint64_t*");
        try_lock(lock: usize as "uint64_t*") -> bool;
        clear_lock(lock: usize as "uint64_t*");

        barrier(words: usize as "core::SetWords*");
        broadcast(words: usize as "core::SetWords*", dest: usize as "char*", source: usize as "const char*", bytes: usize, root: i32);
        collect(words: usize as "core::SetWords*", dest: usize as "char*", source: usize as "const char*", bytes: usize) -> usize;
        fcollect(words: usize as "core::SetWords*", dest: usize as "char*", source: usize as "const char*", bytes: usize);
        alltoall(words: usize as "core::SetWords*", dest: usize as "char*", source: usize as "const char*", bytes: usize);
        alltoalls(words: usize as "core::SetWords*", dest: usize as "char*", source: usize as "const char*", dest_stride: isize, source_stride: isize, run: usize, runs: usize);
        reduce(words: usize as "core::SetWords*", dest: usize as "char*", source: usize as "const char*", bytes: usize, element: ElementType, op: ReduceOp, kind: Reduction);
        reduce_wide(words: usize as "core::SetWords*", dest: usize as "char*", source: usize as "const char*", bytes: usize, element: WideType as "detail::WideType", op: ReduceOp, kind: Reduction);
    }};
}

macro_rules! declare_core {
    ($($name:ident($($parameter:ident: $type:ty $(as $cpp:literal)?),*) $(-> $result:ty $(as $cpp_result:literal)?)?;)*) => {
        /// The C++ declarations of [`core_functions`].
        pub fn cpp_core() -> String {
            [$(format!(
                "extern \"C\" {} rocshmem_core_{}({});\n",
                cpp_type!($($result $(as $cpp_result)?)?),
                stringify!($name),
                ["const Context<>&" $(, cpp_type!($type $(as $cpp)?))*].join(", ")
            )),*].concat()
        }
    };
}
core_functions!(declare_core);
