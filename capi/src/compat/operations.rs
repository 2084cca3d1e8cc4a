//! Calls that involve one peer, blocking or on a stream.

use std::ffi::{c_int, c_void};
use std::slice;

use bytemuck::pod_read_unaligned;
use rocshmem::ext::{Kind, Op};
use rocshmem::{Atomic, AtomicElement, Cmp, Integer, SignalOp, Stream, WaitSet};
use rocshmem_abi::{AtomicOp, ElementType};

use super::job;
use crate::Address;
use crate::job::routine;
use crate::job::{Handle, INVALID};

/// Evaluates `$body` with `$T` as the Rust type of an element, which is one of those listed.
macro_rules! with_type {
    ($element:expr, [$($code:ident $type:ty),*], $T:ident => $body:expr) => {
        match $element {
            $(ElementType::$code => { type $T = $type; $body })*
            #[allow(unreachable_patterns)]
            other => unreachable!("the header has no such routine for {other:?}"),
        }
    };
}
pub(super) use with_type;

#[unsafe(no_mangle)]
unsafe extern "C" fn rocshmem_rs_put(
    ctx: Handle,
    dest: Address,
    source: Address,
    bytes: usize,
    pe: c_int,
) {
    // SAFETY: the routine's caller vouches for the source.
    routine!("rocshmem_*put or *_p", unsafe {
        copy(ctx, Kind::Put(None), [dest, source], bytes, pe)
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn rocshmem_rs_get(
    ctx: Handle,
    dest: Address,
    source: Address,
    bytes: usize,
    pe: c_int,
) {
    // SAFETY: the routine's caller vouches for the destination.
    routine!("rocshmem_*get or *_g", unsafe {
        copy(ctx, Kind::Get, [source, dest], bytes, pe)
    })
}

/// # Safety
/// `local` has that many bytes, in any memory.
unsafe fn copy(
    ctx: Handle,
    kind: Kind<'_>,
    [remote, local]: [Address; 2],
    bytes: usize,
    pe: c_int,
) {
    let job = job();
    let (extension, team) = (&job.extension, job.team(ctx));
    let remote = job.ok(extension.span("call", job.slice::<u8>(remote, bytes)));
    let pe = job.ok(extension.world_pe(&team, pe as usize));
    // SAFETY: the caller vouches for the local side, which is as long as the remote one.
    let op = unsafe {
        let op = Op::new(
            kind,
            remote,
            pe,
            job.ok(extension.local("call", local as u64, bytes)),
        );
        job.ok(extension.submit(&team, op));
        op
    };
    if !op.is_blocking {
        job.ok(team.quiet());
    }
}

#[unsafe(no_mangle)]
extern "C" fn rocshmem_rs_quiet(ctx: Handle) {
    routine!("rocshmem_quiet or rocshmem_fence", {
        if ctx != INVALID {
            job().ok(job().team(ctx).quiet());
        }
    })
}

fn apply<W: AtomicElement + Integer>(
    ctx: Handle,
    op: AtomicOp,
    dest: Address,
    [operand, compare]: [W; 2],
    pe: c_int,
) -> W {
    let atomic = match op {
        AtomicOp::Fetch => Atomic::fetch(),
        AtomicOp::Set | AtomicOp::Swap => Atomic::swap(operand),
        AtomicOp::CompareSwap => Atomic::compare_swap(compare, operand),
        AtomicOp::Add => Atomic::add(operand),
        AtomicOp::And => Atomic::and(operand),
        AtomicOp::Or => Atomic::or(operand),
        AtomicOp::Xor => Atomic::xor(operand),
        AtomicOp::FloatAdd => unreachable!("the header has no such routine"),
    };
    let job = job();
    job.ok(job
        .team(ctx)
        .atomic(job.slice(dest, 1), atomic, pe as usize))
}

#[unsafe(no_mangle)]
extern "C" fn rocshmem_rs_atomic(
    ctx: Handle,
    op: AtomicOp,
    width: usize,
    dest: Address,
    operand: u64,
    compare: u64,
    pe: c_int,
) -> u64 {
    routine!("rocshmem_*_atomic_*", {
        if width == size_of::<u32>() {
            apply(ctx, op, dest, [operand as u32, compare as u32], pe).into()
        } else {
            apply(ctx, op, dest, [operand, compare], pe)
        }
    })
}

/// `Wanted` in `compat/library.hpp`.
#[derive(Clone, Copy)]
#[repr(u32)]
#[allow(dead_code, reason = "the header makes them")]
enum Wanted {
    All,
    Any,
    Some,
}

/// `values` has one element, or with a `step` of 1, one for each variable.
#[unsafe(no_mangle)]
unsafe extern "C" fn rocshmem_rs_wait(
    wanted: Wanted,
    blocking: bool,
    element: ElementType,
    variables: Address,
    count: usize,
    indices: *mut usize,
    status: *const c_int,
    cmp: c_int,
    values: *const u8,
    step: usize,
) -> usize {
    routine!("rocshmem_*_wait_until* or *_test*", {
        let job = job();
        let (world, cmp) = (&job.world, job.decode(Cmp::from_code, cmp, "a comparison"));
        // SAFETY: `status` is null, or has an entry for each variable.
        let excluded = Vec::from_iter(
            (0..count).map(|index| !status.is_null() && unsafe { *status.add(index) } != 0),
        );
        with_type!(element, [I16 i16, U16 u16, I32 i32, U32 u32, I64 i64, U64 u64], T => {
            // SAFETY: the header gives one value, or one for each variable.
            let value = |index| pod_read_unaligned::<T>(unsafe { slice::from_raw_parts(values.add(index * step * size_of::<T>()), size_of::<T>()) });
            let values = Vec::from_iter((0..count).map(value));
            let set = WaitSet::vector(job.slice::<T>(variables, count), cmp, &values).excluding(&excluded);
            match (wanted, blocking) {
                (Wanted::All, true) => job.ok(world.wait_until_all(set).map(|()| 1)),
                (Wanted::All, false) => job.ok(world.test_all(set)).into(),
                (Wanted::Any, _) => job.ok(world.wait_until_any(set)).unwrap_or(usize::MAX),
                (Wanted::Some, _) => {
                    let found = job.ok(world.wait_until_some(set));
                    for (position, &index) in found.iter().enumerate() {
                        // SAFETY: the caller has room for an index of each variable.
                        unsafe { indices.add(position).write(index) };
                    }
                    found.len()
                }
            }
        })
    })
}

/// Queues work on a stream of the program's, which may destroy that whenever it likes.
pub(super) unsafe fn on_stream(
    raw: *mut c_void,
    work: impl FnOnce(&Stream) -> rocshmem::Result<()>,
) {
    let job = job();
    // SAFETY: the stream is the program's, and the wrapper ends with this call.
    let stream = job.ok(unsafe { job.world.adopt_stream(raw) });
    job.ok(work(&stream));
    // SAFETY: the program frees its allocations and teams only when its streams are done with them.
    unsafe { stream.forget() };
}

#[unsafe(no_mangle)]
unsafe extern "C" fn rocshmem_rs_copy_on_stream(
    is_put: bool,
    dest: Address,
    source: Address,
    bytes: usize,
    pe: c_int,
    stream: *mut c_void,
) {
    routine!("rocshmem_putmem_on_stream or rocshmem_getmem_on_stream", {
        let (dest, source, pe) = (
            job().slice::<u8>(dest, bytes),
            job().slice(source, bytes),
            pe as usize,
        );
        // SAFETY: the routine's caller gave one of its streams.
        unsafe {
            on_stream(stream, |stream| {
                if is_put {
                    stream.put(dest, source, pe)
                } else {
                    stream.get(dest, source, pe)
                }
            })
        }
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn rocshmem_rs_put_signal_on_stream(
    dest: Address,
    source: Address,
    bytes: usize,
    signal: Address,
    value: u64,
    op: c_int,
    pe: c_int,
    stream: *mut c_void,
) {
    routine!("rocshmem_putmem_signal_on_stream", {
        let job = job();
        let (dest, source) = (job.slice::<u8>(dest, bytes), job.slice(source, bytes));
        let op = job.decode(SignalOp::from_code, op, "a signal operator");
        // SAFETY: the routine's caller gave one of its streams.
        unsafe {
            on_stream(stream, |stream| {
                stream.put_signal(dest, source, job.slice(signal, 1), value, op, pe as usize)
            })
        }
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn rocshmem_rs_wait_on_stream(
    signal: Address,
    cmp: c_int,
    value: u64,
    stream: *mut c_void,
) {
    routine!("rocshmem_signal_wait_until_on_stream", {
        let cmp = job().decode(Cmp::from_code, cmp, "a comparison");
        // SAFETY: the routine's caller gave one of its streams.
        unsafe {
            on_stream(stream, |stream| {
                stream.wait_until(job().slice(signal, 1), cmp, value)
            })
        }
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn rocshmem_rs_quiet_on_stream(stream: *mut c_void) {
    routine!("rocshmem_quiet_on_stream", {
        // SAFETY: the routine's caller gave one of its streams.
        unsafe { on_stream(stream, Stream::quiet) }
    })
}
