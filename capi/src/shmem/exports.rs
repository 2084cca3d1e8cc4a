//! The exported routines. `capi/generator` writes them from its table, over these names.

// The specification names the routines and their parameters, and generated code is not tidy.
#![allow(
    non_snake_case,
    unused_unsafe,
    clippy::all,
    clippy::undocumented_unsafe_blocks
)]

use std::ffi::{c_char, c_int, c_long};

use rocshmem_abi::{AtomicOp, Cmp, ReduceOp, Reduction, SignalOp};

use super::collectives::{Among, wide};
use super::rma::{Blocks, bytes, store};
use super::{JOB, atomics, job, rma, setup, sync, teams};
use crate::Address;
use crate::job::{Handle, TeamConfig, WORLD};

const WAIT: bool = true;
const NO_WAIT: bool = false;
const PUT: bool = true;
const GET: bool = false;

/// Exports a function of the core whose signature Rust cannot express.
macro_rules! forward_to_core {
    ($name:ident, $target:ident) => {
        #[unsafe(naked)]
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $name() {
            #[cfg(target_arch = "x86_64")]
            std::arch::naked_asm!(concat!("jmp ", stringify!($target)));
            #[cfg(target_arch = "aarch64")]
            std::arch::naked_asm!(concat!("b ", stringify!($target)));
        }
    };
}

include!(concat!(env!("OUT_DIR"), "/exports.rs"));
