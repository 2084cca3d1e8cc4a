//! Atomics and signals.

use std::ffi::c_int;

use bytemuck::{Pod, cast};
use rocshmem::ext::RawAtomic;
use rocshmem_abi::{AtomicOp, SignalOp};

use super::globals::owners_of;
use super::{checks, core, rma, with_core};
use crate::Address;
use crate::job::Handle;

#[inline]
fn bits<T: Pod>(value: T) -> u64 {
    if size_of::<T>() == size_of::<u32>() {
        cast::<T, u32>(value).into()
    } else {
        cast(value)
    }
}

#[inline]
fn from_bits<T: Pod>(bits: u64) -> T {
    if size_of::<T>() == size_of::<u32>() {
        cast(bits as u32)
    } else {
        cast(bits)
    }
}

/// An atomic that returns the earlier value.
#[inline(never)]
pub(super) fn fetch<T: Pod>(
    ctx: Handle,
    op: AtomicOp,
    dest: Address,
    operand: T,
    compare: T,
    pe: c_int,
) -> T {
    if let Some(checks) = checks::of(ctx) {
        checks.atomic(
            RawAtomic::new(op, size_of::<T>(), 0),
            size_of::<T>(),
            dest,
            pe,
            true,
        );
    }
    if let Some(owners) = owners_of(dest) {
        let operands = [bits(operand), bits(compare)];
        return from_bits(owners.atomic(ctx, (op, size_of::<T>()), dest, operands, pe));
    }
    // SAFETY: the core checks the only address.
    let earlier = with_core(ctx, |ctx, globals| unsafe {
        core::fetch(
            ctx,
            op,
            size_of::<T>(),
            globals.in_heap(dest),
            bits(operand),
            bits(compare),
            pe,
        )
    });
    from_bits(earlier)
}

/// An atomic that need not be complete before a quiet.
#[inline(never)]
pub(super) fn update<T: Pod>(ctx: Handle, op: AtomicOp, dest: Address, operand: T, pe: c_int) {
    let atomic = || RawAtomic::new(op, size_of::<T>(), bits(operand));
    if checks::of(ctx)
        .is_some_and(|checks| checks.atomic(atomic(), size_of::<T>(), dest, pe, false))
    {
        return;
    }
    if let Some(owners) = owners_of(dest) {
        owners.atomic(ctx, (op, size_of::<T>()), dest, [bits(operand), 0], pe);
        return;
    }
    // SAFETY: the core checks the only address.
    with_core(ctx, |ctx, globals| unsafe {
        core::update(
            ctx,
            op,
            size_of::<T>(),
            globals.in_heap(dest),
            bits(operand),
            pe,
        )
    });
}

pub(super) fn signal(ctx: Handle, signal: Address, value: u64, op: SignalOp, pe: c_int) {
    // SAFETY: an empty payload has no local address.
    unsafe { rma::put_signal(ctx, 0, 0, 0, (signal, value, op as c_int), pe, false) }
}
