//! Checked runtime calls, and making a device current for their duration.
//!
//! The bindings of `hip-sys` date from ROCm 5.4. What we use of them is unchanged in ROCm 6.3 and
//! 7.1, apart from the constants below. `header_check` compares the values.

use std::ffi::{c_int, c_uint};
use std::marker::PhantomData;

use hip_sys::hiprt::{hipError_t as Status, hipStreamCaptureMode as CaptureMode};

use super::library;
use crate::{Error, Result};

/// `hipDeviceMallocUncached`, which the bindings lack.
pub(super) const MALLOC_UNCACHED: c_uint = 3;
/// `hipIpcMemLazyEnablePeerAccess`. The bindings have 0, which ROCm 6 refuses.
pub(super) const IPC_LAZY_PEER_ACCESS: c_uint = 1;
/// `hipMemoryTypeDevice`. The bindings have its value from before ROCm 6.
pub(super) const MEMORY_TYPE_DEVICE: c_uint = 2;
/// `sizeof(hipPointerAttribute_t)` in words, of which the first is the memory's type.
pub(super) const POINTER_ATTRIBUTE_WORDS: usize = 4;

pub(super) fn check(name: &str, status: Result<c_uint>) -> Result<()> {
    const NO_DEVICE: c_uint = Status::hipErrorNoDevice as c_uint;
    const NO_BINARY: c_uint = Status::hipErrorNoBinaryForGpu as c_uint;
    let cause = match status? {
        0 => return Ok(()),
        NO_DEVICE => "the HIP runtime finds no device".into(),
        NO_BINARY => {
            "the module has no code for this GPU: add it to ROCSHMEM_HIP_ARCHS and build again"
                .into()
        }
        status => format!("{name}: {}", library::status_name(status)),
    };
    clear_last_error();
    Err(Error(cause))
}

/// Whether a query has found its work done.
pub(super) fn is_ready(name: &str, status: Result<c_uint>) -> Result<bool> {
    if status == Ok(Status::hipErrorNotReady as c_uint) {
        clear_last_error();
        return Ok(false);
    }
    check(name, status).map(|()| true)
}

/// The program must not find our status when it checks its own next launch.
fn clear_last_error() {
    // SAFETY: it takes no arguments.
    let _ = unsafe { library::hipGetLastError() };
}

/// Calls a runtime function, and names it in the error.
macro_rules! call {
    ($function:ident($($argument:expr),*)) => {
        $crate::hip::runtime::check(stringify!($function), $crate::hip::library::$function($($argument),*))
    };
}

/// The same for a function whose first parameter receives its result.
macro_rules! query {
    ($function:ident($($argument:expr),*)) => {{
        let mut result = std::mem::MaybeUninit::zeroed();
        $crate::hip::runtime::call!($function(result.as_mut_ptr() $(, $argument)*)).map(|()| result.assume_init())
    }};
}

pub(super) use {call, query};

/// The `hipMemoryType` of an address. The bindings' struct has an enum with the old values.
pub(super) fn memory_type(address: u64) -> Result<c_uint> {
    let mut attributes = [0_u64; POINTER_ATTRIBUTE_WORDS];
    // SAFETY: the array has the struct's size and alignment, and the address is only looked up.
    unsafe {
        call!(hipPointerGetAttributes(
            attributes.as_mut_ptr().cast(),
            address as *const _
        ))
    }?;
    Ok(attributes[0] as c_uint)
}

/// A device, by its ordinal.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Gpu(pub c_int);

/// Restores the thread's earlier state when dropped.
pub(super) struct Current {
    /// Unless it was the same.
    device: Option<Gpu>,
    capture_mode: CaptureMode,
    _on_one_thread: PhantomData<*const ()>,
}

impl Gpu {
    pub fn current() -> Result<Self> {
        // SAFETY: it writes only to its argument.
        unsafe { query!(hipGetDevice()) }.map(Self)
    }

    /// Whether this process has memory or streams there.
    pub fn is_in_use(self) -> bool {
        let (mut flags, mut active) = (0, 0);
        // SAFETY: it writes only to its last two arguments.
        let asked = unsafe { call!(hipDevicePrimaryCtxGetState(self.0, &mut flags, &mut active)) };
        asked.is_ok() && active != 0
    }

    pub fn make_current(self) -> Result<()> {
        // SAFETY: the runtime checks the ordinal.
        unsafe { call!(hipSetDevice(self.0)) }
    }

    /// While any thread captures a graph, the runtime would refuse some of our calls and spoil that
    /// capture. They concern other streams, so this also lifts that ban.
    pub fn enter(self) -> Result<Current> {
        let earlier = Some(Self::current()?).filter(|&earlier| earlier != self);
        if earlier.is_some() {
            self.make_current()?;
        }
        let mut current = Current {
            device: earlier,
            capture_mode: CaptureMode::hipStreamCaptureModeRelaxed,
            _on_one_thread: PhantomData,
        };
        current.swap_capture_mode().map(|()| current)
    }

    pub fn synchronize(self) -> Result<()> {
        let _current = self.enter()?;
        // SAFETY: it takes no arguments.
        unsafe { call!(hipDeviceSynchronize()) }
    }
}

impl Current {
    fn swap_capture_mode(&mut self) -> Result<()> {
        // SAFETY: it swaps its argument with the thread's mode.
        unsafe { call!(hipThreadExchangeStreamCaptureMode(&mut self.capture_mode)) }
    }
}

impl Drop for Current {
    fn drop(&mut self) {
        let _ = self.swap_capture_mode();
        if let Some(earlier) = self.device {
            let _ = earlier.make_current();
        }
    }
}
