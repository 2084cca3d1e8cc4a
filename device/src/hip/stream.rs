//! Streams, the library's own or the program's.

use std::any::Any;

use hip_sys::hiprt::{self as sys, hipStreamCaptureStatus as Capture};

use super::event::HipEvent;
use super::library::hipStreamQuery;
use super::module::HipKernel;
use super::runtime::{Gpu, call, is_ready, query};
use crate::gpu::argument_addresses;
use crate::{Duty, Event, Kernel, Result, Shape, Stream};

/// From ROCm 6.4, a plain copy of up to 16 KiB is a kernel. That cannot start on a full GPU, and
/// tears a word by moving it byte by byte. A 2-D copy to or from registered host memory goes to a
/// copy engine whatever its size, so the library's small copies are of that kind.
const SMALL_BYTES: usize = 256 << 10;

pub(super) struct HipStream {
    gpu: Gpu,
    raw: usize,
    owned: bool,
    /// Whether it is for the library's own work.
    has_duty: bool,
}

impl HipStream {
    /// The streams of one priority share four hardware queues, and in each a spinning kernel holds
    /// up all that follows. So every duty has a priority to itself.
    pub fn new(gpu: Gpu, duty: Option<Duty>) -> Result<Self> {
        let _current = gpu.enter()?;
        let (mut lowest, mut highest) = (0, 0);
        // SAFETY: it writes only to its arguments.
        unsafe { call!(hipDeviceGetStreamPriorityRange(&mut lowest, &mut highest)) }?;
        let priority = match duty {
            None => 0,
            Some(Duty::HostCalls) => lowest,
            Some(Duty::Serving | Duty::OptionalKernels) => highest,
        };
        // SAFETY: it writes only to its first argument.
        let raw = unsafe {
            query!(hipStreamCreateWithPriority(
                sys::hipStreamNonBlocking,
                priority
            ))
        }?;
        Ok(Self {
            gpu,
            raw: raw as usize,
            owned: true,
            has_duty: duty.is_some(),
        })
    }

    pub fn adopt(gpu: Gpu, raw: usize) -> Self {
        Self {
            gpu,
            raw,
            owned: false,
            has_duty: false,
        }
    }

    fn handle(&self) -> sys::hipStream_t {
        self.raw as sys::hipStream_t
    }
}

impl Stream for HipStream {
    unsafe fn copy(&self, dest: u64, source: u64, bytes: usize) -> Result<()> {
        let _current = self.gpu.enter()?;
        let (dest, source) = (dest as *mut _, source as *const _);
        let (kind, stream) = (sys::hipMemcpyKind::hipMemcpyDefault, self.handle());
        // With an odd pitch the runtime makes a linear copy of the row, at any alignment.
        let pitch = bytes | 1;
        // SAFETY: the caller keeps both ranges valid, and one row ends before its pitch matters.
        // Addresses are unified, so the runtime finds the direction.
        unsafe {
            match self.has_duty && bytes <= SMALL_BYTES {
                true => call!(hipMemcpy2DAsync(
                    dest, pitch, source, pitch, bytes, 1, kind, stream
                )),
                false => call!(hipMemcpyAsync(dest, source, bytes, kind, stream)),
            }
        }
    }

    unsafe fn zero(&self, dest: u64, bytes: usize) -> Result<()> {
        let _current = self.gpu.enter()?;
        // SAFETY: the caller keeps the range valid until the stream has been synchronized.
        unsafe { call!(hipMemsetAsync(dest as *mut _, 0, bytes, self.handle())) }
    }

    unsafe fn launch(&self, kernel: &dyn Kernel, shape: &Shape, arguments: &[&[u8]]) -> Result<()> {
        let kernel = (kernel as &dyn Any)
            .downcast_ref::<HipKernel>()
            .expect("a HIP kernel");
        let mut addresses = argument_addresses(arguments);
        let _current = self.gpu.enter()?;
        // SAFETY: the caller matches the arguments to the kernel. The runtime only reads the arguments.
        unsafe {
            call!(hipModuleLaunchKernel(
                kernel.handle(),
                shape.blocks.x,
                shape.blocks.y,
                shape.blocks.z,
                shape.threads.x,
                shape.threads.y,
                shape.threads.z,
                shape.shared_bytes,
                self.handle(),
                addresses.as_mut_ptr(),
                std::ptr::null_mut()
            ))
        }
    }

    fn create_event(&self) -> Result<Box<dyn Event>> {
        Ok(Box::new(HipEvent::new(self.gpu)?))
    }

    fn synchronize(&self) -> Result<()> {
        let _current = self.gpu.enter()?;
        // SAFETY: the stream is alive.
        unsafe { call!(hipStreamSynchronize(self.handle())) }
    }

    fn is_idle(&self) -> bool {
        let _current = self.gpu.enter();
        let mut capture = Capture::hipStreamCaptureStatusActive;
        // SAFETY: the stream is alive. A query would spoil a capture, so that is ruled out first.
        unsafe {
            call!(hipStreamIsCapturing(self.handle(), &mut capture)).is_ok()
                && capture == Capture::hipStreamCaptureStatusNone
                && is_ready("hipStreamQuery", hipStreamQuery(self.handle())) == Ok(true)
        }
    }

    fn raw(&self) -> usize {
        self.raw
    }
}

impl Drop for HipStream {
    fn drop(&mut self) {
        if self.owned {
            let _ = self.synchronize();
            let _current = self.gpu.enter();
            // SAFETY: the stream is this value's own.
            let _ = unsafe { call!(hipStreamDestroy(self.handle())) };
        }
    }
}
