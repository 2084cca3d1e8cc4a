//! Collectives. Each blocks if `stream` is null, and otherwise runs on the stream that it points to.

use std::ffi::c_int;

use rocshmem::{ReduceOp, bf16, f16};
use rocshmem_abi::ElementType;

use super::job;
use super::operations::{OptionalStream, on_stream, with_type};
use crate::Address;
use crate::job::Handle;
use crate::job::routine;

/// Calls the method of that name, of the team or of the stream.
macro_rules! run {
    ($team:ident, $stream:ident, $method:ident($($argument:expr),*)) => {{
        let team = job().team($team);
        match $stream {
            // SAFETY: the C caller gives a live stream of this PE's device.
            Some(&raw) => unsafe { on_stream(raw, |stream| stream.$method(&team, $($argument),*)) },
            None => job().ok(team.$method($($argument),*)),
        }
    }};
}

#[unsafe(no_mangle)]
unsafe extern "C" fn rocshmem_rs_barrier(team: Handle, stream: OptionalStream) {
    routine!("*_barrier* or *_sync*", {
        run!(team, stream, barrier());
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn rocshmem_rs_broadcast(
    team: Handle,
    dest: Address,
    source: Address,
    bytes: usize,
    root: c_int,
    stream: OptionalStream,
) {
    routine!("*broadcast*", {
        let (dest, source) = (job().slice::<u8>(dest, bytes), job().slice(source, bytes));
        run!(team, stream, broadcast(dest, source, root as usize));
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn rocshmem_rs_fcollect(
    team: Handle,
    dest: Address,
    source: Address,
    bytes: usize,
    stream: OptionalStream,
) {
    routine!("*fcollect*", {
        let total = bytes.saturating_mul(job().team(team).n_pes());
        let (dest, source) = (job().slice::<u8>(dest, total), job().slice(source, bytes));
        run!(team, stream, fcollect(dest, source));
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn rocshmem_rs_alltoall(
    team: Handle,
    dest: Address,
    source: Address,
    bytes: usize,
    stream: OptionalStream,
) {
    routine!("*alltoall*", {
        let bytes = bytes.saturating_mul(job().team(team).n_pes());
        let (dest, source) = (job().slice::<u8>(dest, bytes), job().slice(source, bytes));
        run!(team, stream, alltoall(dest, source));
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn rocshmem_rs_reduce(
    team: Handle,
    element: ElementType,
    op: ReduceOp,
    scatters: bool,
    dest: Address,
    source: Address,
    count: usize,
    stream: OptionalStream,
) {
    routine!("*_reduce*", {
        with_type!(
            element,
            [I8 i8, I16 i16, I32 i32, I64 i64, U8 u8, U16 u16, U32 u32, U64 u64, F16 f16, BF16 bf16, F32 f32, F64 f64],
            T => {
                let portions = if scatters { job().team(team).n_pes() } else { 1 };
                let (dest, source) = (job().slice::<T>(dest, count), job().slice(source, count.saturating_mul(portions)));
                match scatters {
                    true => run!(team, stream, reduce_scatter(dest, source, op)),
                    false => run!(team, stream, reduce(dest, source, op)),
                }
            }
        );
    })
}
