//! The functions of `core/`, which describes them.

use std::ffi::c_int;

use rocshmem_abi::{AtomicOp, Cmp, ContextData, ElementType, ReduceOp, Reduction, SignalOp};

use super::collectives::WideType;
use crate::Address;

/// What the core calls between two polls in vain.
#[unsafe(no_mangle)]
extern "C" fn rocshmem_core_back_off(polls: u64) {
    rocshmem_device::cpu::back_off(polls);
}

/// What the core calls if a member of an active set finds that the next has other buffers.
#[unsafe(no_mangle)]
extern "C" fn rocshmem_core_refuse_buffers(pe: c_int) -> ! {
    super::job().fail(format_args!(
        "collectives do not match: it passes other buffers or strides than PE {pe}"
    ))
}

/// Declares each function with a context before its other parameters.
macro_rules! functions {
    ($(fn $name:ident($($parameter:ident: $type:ty),*) $(-> $result:ty)?;)*) => {
        unsafe extern "C" {$(
            #[link_name = concat!("rocshmem_core_", stringify!($name))]
            pub(super) fn $name(context: &ContextData, $($parameter: $type),*) $(-> $result)?;
        )*}
    };
}

functions! {
    fn put(dest: Address, source: Address, bytes: usize, pe: c_int, blocking: bool);
    fn get(dest: Address, source: Address, bytes: usize, pe: c_int, blocking: bool);
    fn put_signal(dest: Address, source: Address, bytes: usize, signal: Address, value: u64, op: SignalOp, pe: c_int, blocking: bool);
    fn strided(is_put: bool, dest: Address, source: Address, dest_stride: isize, source_stride: isize, block: usize, blocks: usize, pe: c_int);
    fn fetch(op: AtomicOp, width: usize, dest: Address, operand: u64, compare: u64, pe: c_int) -> u64;
    fn update(op: AtomicOp, width: usize, dest: Address, operand: u64, pe: c_int);
    fn ptr(address: Address, pe: c_int) -> Address;
    fn fence();
    fn quiet();
    fn quiet_pe(pe: c_int);

    fn all(element: ElementType, variables: Address, count: usize, status: *const c_int, cmp: Cmp, values: Address, step: usize, blocking: bool) -> usize;
    fn some(element: ElementType, variables: Address, count: usize, status: *const c_int, cmp: Cmp, values: Address, step: usize, blocking: bool, indices: *mut usize, most: usize) -> usize;
    fn await_signal(signal: Address, cmp: Cmp, value: u64) -> u64;
    fn set_lock(lock: Address);
    fn try_lock(lock: Address) -> bool;
    fn clear_lock(lock: Address);

    fn barrier(words: Address);
    fn broadcast(words: Address, dest: Address, source: Address, bytes: usize, root: c_int);
    fn collect(words: Address, dest: Address, source: Address, bytes: usize) -> usize;
    fn fcollect(words: Address, dest: Address, source: Address, bytes: usize);
    fn alltoall(words: Address, dest: Address, source: Address, bytes: usize);
    fn alltoalls(words: Address, dest: Address, source: Address, dest_stride: isize, source_stride: isize, block: usize, count: usize);
    fn reduce(words: Address, dest: Address, source: Address, bytes: usize, element: ElementType, op: ReduceOp, kind: Reduction);
    fn reduce_wide(words: Address, dest: Address, source: Address, bytes: usize, element: WideType, op: ReduceOp, kind: Reduction);
}
