//! Ordering, waits, tests and locks.

use std::ffi::c_int;
use std::ptr;

use rocshmem_abi::{Cmp, ElementType, Integer};

use super::{core, job, with_core};
use crate::Address;
use crate::job::{Handle, INVALID, WORLD};

pub(super) fn fence(ctx: Handle) {
    if ctx != INVALID {
        // SAFETY: it takes no address.
        with_core(ctx, |ctx, _| unsafe { core::fence(ctx) });
    }
}

pub(super) fn quiet(ctx: Handle) {
    if ctx != INVALID {
        // SAFETY: it takes no address.
        with_core(ctx, |ctx, _| unsafe { core::quiet(ctx) });
    }
}

pub(super) unsafe fn quiet_pes(ctx: Handle, pes: *const c_int, count: usize) {
    for index in (0..count).filter(|_| ctx != INVALID) {
        // SAFETY: the caller's promise.
        with_core(ctx, |ctx, _| unsafe {
            core::quiet_pe(ctx, pes.add(index).read())
        });
    }
}

#[inline]
fn comparison(code: c_int) -> Cmp {
    job().decode(Cmp::from_code, code, "a comparison")
}

/// The conditions of a wait or test. It must not outlive the values.
pub(super) struct Conditions {
    element: ElementType,
    variables: Address,
    count: usize,
    status: *const c_int,
    cmp: c_int,
    values: Address,
    /// 1 if each variable has its own value.
    step: usize,
}

pub(super) fn vector<T: Integer>(
    variables: Address,
    count: usize,
    status: *const c_int,
    cmp: c_int,
    values: Address,
) -> Conditions {
    Conditions {
        element: T::TYPE,
        variables,
        count,
        status,
        cmp,
        values,
        step: 1,
    }
}

pub(super) fn set<T: Integer>(
    variables: Address,
    count: usize,
    status: *const c_int,
    cmp: c_int,
    value: &T,
) -> Conditions {
    Conditions {
        step: 0,
        ..vector::<T>(
            variables,
            count,
            status,
            cmp,
            ptr::from_ref(value) as Address,
        )
    }
}

pub(super) fn one<T: Integer>(variable: Address, cmp: c_int, value: &T) -> Conditions {
    set(variable, 1, ptr::null(), cmp, value)
}

impl Conditions {
    #[inline(never)]
    pub unsafe fn all(&self, blocking: bool) -> c_int {
        let Self {
            element,
            variables,
            count,
            status,
            cmp,
            values,
            step,
        } = *self;
        // SAFETY: the caller's promise.
        with_core(WORLD, |ctx, at| unsafe {
            core::all(
                ctx,
                element,
                at(variables),
                count,
                status,
                comparison(cmp),
                values,
                step,
                blocking,
            ) as c_int
        })
    }

    pub unsafe fn any(&self, blocking: bool) -> usize {
        let mut index = usize::MAX;
        // SAFETY: the caller's promise, and there is room for one index.
        unsafe { self.collect(&raw mut index, 1, blocking) };
        index
    }

    pub unsafe fn some(&self, indices: *mut usize, blocking: bool) -> usize {
        // SAFETY: the caller's promise.
        unsafe { self.collect(indices, self.count, blocking) }
    }

    #[inline(never)]
    unsafe fn collect(&self, indices: *mut usize, most: usize, blocking: bool) -> usize {
        let Self {
            element,
            variables,
            count,
            status,
            cmp,
            values,
            step,
        } = *self;
        // SAFETY: the caller's promise.
        with_core(WORLD, |ctx, at| unsafe {
            core::some(
                ctx,
                element,
                at(variables),
                count,
                status,
                comparison(cmp),
                values,
                step,
                blocking,
                indices,
                most,
            )
        })
    }
}

pub(super) fn await_signal(signal: Address, cmp: c_int, value: u64) -> u64 {
    // SAFETY: the core checks the only address.
    with_core(WORLD, |ctx, at| unsafe {
        core::await_signal(ctx, at(signal), comparison(cmp), value)
    })
}

pub(super) fn set_lock(lock: Address) {
    // SAFETY: the core checks the only address.
    with_core(WORLD, |ctx, at| unsafe { core::set_lock(ctx, at(lock)) });
}

pub(super) fn try_lock(lock: Address) -> bool {
    // SAFETY: the core checks the only address.
    with_core(WORLD, |ctx, at| unsafe { core::try_lock(ctx, at(lock)) })
}

pub(super) fn clear_lock(lock: Address) {
    // SAFETY: the core checks the only address.
    with_core(WORLD, |ctx, at| unsafe { core::clear_lock(ctx, at(lock)) });
}
