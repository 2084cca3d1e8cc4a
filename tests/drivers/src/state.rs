//! What a process's drivers remember, and how a call ends.

use std::cell::Cell;
use std::ffi::{c_char, c_int};
use std::sync::{LazyLock, Mutex};
use std::time::Duration;

use crate::cuda::Cuda;
use crate::memory::AddressSpace;

// The statuses that both vendors number alike.
pub const INVALID_VALUE: u32 = 1;
pub const OUT_OF_MEMORY: u32 = 2;
pub const INVALID_DEVICE: u32 = 101;
pub const NOT_READY: u32 = 600;
pub const NOT_SUPPORTED: u32 = 801;

pub enum Refusal {
    /// The caller has broken this rule.
    Misuse(&'static str),
    /// The call is allowed, and has this status on this machine.
    Status(u32),
}

pub type Outcome<T = ()> = Result<T, Refusal>;

pub fn require(holds: bool, rule: &'static str) -> Outcome {
    holds.then_some(()).ok_or(Refusal::Misuse(rule))
}

pub fn fail_if(fails: bool, status: u32) -> Outcome {
    (!fails).then_some(()).ok_or(Refusal::Status(status))
}

/// Something that the caller must have made, and not yet destroyed.
pub fn alive<T>(found: Option<T>) -> Outcome<T> {
    found.ok_or(Refusal::Misuse("a handle or address is alive"))
}

/// # Safety
/// `buffer` has room for `length` bytes.
pub unsafe fn write_text(text: &str, buffer: *mut c_char, length: c_int) -> Outcome {
    require(text.len() < length as usize, "the buffer has room")?;
    let terminated = format!("{text}\0");
    // SAFETY: the caller's buffer has `length` bytes, which is enough.
    unsafe { buffer.copy_from(terminated.as_ptr().cast(), terminated.len()) };
    Ok(())
}

#[derive(Default)]
pub struct State {
    pub memory: AddressSpace,
    pub cuda: Cuda,
    #[cfg(feature = "hip")]
    pub hip: crate::hip::Hip,
    pub has_nvml_started: bool,
    /// Copies by one context to another's allocation.
    pub copies_across_contexts: usize,
    /// How long the next wait for a whole device lasts.
    pub foreign_kernel: Duration,
    misuses: usize,
}

static STATE: LazyLock<Mutex<State>> = LazyLock::new(Mutex::default);

thread_local! {
    pub static LAST_FAILURE: Cell<u32> = Cell::default();
}

pub fn serve(name: &str, call: impl FnOnce(&mut State) -> Outcome) -> u32 {
    let state = &mut *STATE.lock().unwrap();
    match call(state) {
        Ok(()) => 0,
        Err(Refusal::Status(status)) => {
            LAST_FAILURE.set(status);
            status
        }
        Err(Refusal::Misuse(rule)) => {
            eprintln!("{name} is refused, since this does not hold: {rule}");
            state.misuses += 1;
            INVALID_VALUE
        }
    }
}

entry_points! {
    fn double_misuses(state, count: &mut usize) {
        *count = state.misuses;
    }

    fn double_live_objects(state, count: &mut usize) {
        *count = state.memory.live_objects() + state.cuda.live_objects();
        #[cfg(feature = "hip")]
        {
            *count += state.hip.live_objects();
        }
    }

    fn double_copies_across_contexts(state, count: &mut usize) {
        *count = state.copies_across_contexts;
    }

    fn double_used_bytes(state, bytes: &mut usize) {
        *bytes = state.memory.used_bytes();
    }
}
