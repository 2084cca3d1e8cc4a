//! Checked driver calls, and making a context current for their duration.

use std::marker::PhantomData;

use cudarc::driver::sys::{self, CUresult, CUstreamCaptureMode};

use crate::{Error, Result};

pub(super) fn check(name: &str, status: CUresult) -> Result<()> {
    match status {
        CUresult::CUDA_SUCCESS => Ok(()),
        CUresult::CUDA_ERROR_NO_BINARY_FOR_GPU => Err(Error(
            "the module has no code for this GPU: add it to ROCSHMEM_CUDA_ARCHS and build again"
                .into(),
        )),
        _ => Err(Error(format!("{name}: {status:?}"))),
    }
}

/// Calls a driver function, and names it in the error.
macro_rules! call {
    ($function:ident($($argument:expr),*)) => {
        $crate::cuda::context::check(stringify!($function), cudarc::driver::sys::$function($($argument),*))
    };
}

/// The same for a function whose first parameter receives its result.
macro_rules! query {
    ($function:ident($($argument:expr),*)) => {{
        let mut result = std::mem::MaybeUninit::zeroed();
        $crate::cuda::context::call!($function(result.as_mut_ptr() $(, $argument)*)).map(|()| result.assume_init())
    }};
}

/// A function in the form that it has had since before CUDA 12.0. The bindings have only a later
/// form, which older drivers lack.
///
/// # Safety
/// `F` is that function's type.
pub(super) unsafe fn older_form<F: Copy>(name: &str) -> Result<F> {
    // SAFETY: `F` is the function's type. The driver's library is never unloaded.
    let function = unsafe { sys::culib().get::<F>(name.as_bytes()) };
    Ok(*function.map_err(Error::at(name))?)
}

pub(super) use {call, query};

/// A context that outlives the library's use of it: a primary one, or the program's own.
#[derive(Clone, Copy)]
pub(super) struct Context(pub usize);

/// Restores the thread's earlier context when dropped.
pub(super) struct Current {
    has_pushed: bool,
    _stays_on_its_thread: PhantomData<*const ()>,
}

/// Restores the thread's earlier capture mode and context when dropped.
pub(super) struct Entered {
    mode: CUstreamCaptureMode,
    _current: Current,
}

impl Context {
    pub fn raw(self) -> sys::CUcontext {
        self.0 as sys::CUcontext
    }

    /// Enough for the calls that no capture bans, such as a launch.
    pub fn make_current(self) -> Result<Current> {
        // The program's threads mostly have it already, and asking is much faster than pushing.
        // SAFETY: it writes only to its first argument.
        let has_pushed = unsafe { query!(cuCtxGetCurrent()) }? != self.raw();
        if has_pushed {
            // SAFETY: the context is alive.
            unsafe { call!(cuCtxPushCurrent_v2(self.raw())) }?;
        }
        Ok(Current {
            has_pushed,
            _stays_on_its_thread: PhantomData,
        })
    }

    /// While any thread captures a graph, the driver would refuse some of our calls and spoil that
    /// capture. They concern other streams, so this also lifts that ban.
    pub fn enter(self) -> Result<Entered> {
        let _current = self.make_current()?;
        let mut mode = CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_RELAXED;
        // SAFETY: it swaps its argument with the thread's mode.
        unsafe { call!(cuThreadExchangeStreamCaptureMode(&mut mode)) }?;
        Ok(Entered { mode, _current })
    }
}

impl Drop for Current {
    fn drop(&mut self) {
        if self.has_pushed {
            // SAFETY: it undoes this thread's push.
            let _ = unsafe { query!(cuCtxPopCurrent_v2()) };
        }
    }
}

impl Drop for Entered {
    fn drop(&mut self) {
        // SAFETY: it swaps its argument with the thread's mode.
        let _ = unsafe { call!(cuThreadExchangeStreamCaptureMode(&mut self.mode)) };
    }
}
