//! Events. ROCm 6 cannot capture a wait for an event of other work, so a graph's launch is not
//! ordered against that work.

use hip_sys::hiprt::{self as sys, hipStreamCaptureStatus as Capture};

use super::library::hipEventQuery;
use super::runtime::{Gpu, call, is_ready, query};
use crate::gpu::LastRecord;
use crate::{Event, Result, Stream};

pub(super) struct HipEvent {
    gpu: Gpu,
    raw: usize,
    last_record: LastRecord,
}

impl HipEvent {
    pub fn new(gpu: Gpu) -> Result<Self> {
        let _current = gpu.enter()?;
        // SAFETY: it writes only to its first argument.
        let raw = unsafe { query!(hipEventCreateWithFlags(sys::hipEventDisableTiming)) }? as usize;
        Ok(Self {
            gpu,
            raw,
            last_record: LastRecord::default(),
        })
    }

    fn handle(&self) -> sys::hipEvent_t {
        self.raw as sys::hipEvent_t
    }
}

impl Event for HipEvent {
    fn has_happened(&self) -> Result<bool> {
        self.last_record.check_is_queued()?;
        let _current = self.gpu.enter()?;
        // SAFETY: the event is alive.
        is_ready("hipEventQuery", unsafe { hipEventQuery(self.handle()) })
    }

    fn capture_of(&self, stream: &dyn Stream) -> Result<Option<u64>> {
        let _current = self.gpu.enter()?;
        let (mut status, mut number) = (Capture::hipStreamCaptureStatusNone, 0);
        // SAFETY: the stream is alive, and the call writes only to its last two arguments.
        unsafe {
            call!(hipStreamGetCaptureInfo(
                stream.raw() as sys::hipStream_t,
                &mut status,
                &mut number
            ))
        }?;
        Ok((status != Capture::hipStreamCaptureStatusNone).then_some(number))
    }

    fn record(&self, stream: &dyn Stream) -> Result<()> {
        self.last_record.note(self.capture_of(stream)?.is_some());
        let _current = self.gpu.enter()?;
        // SAFETY: the stream and the event are alive.
        unsafe {
            call!(hipEventRecord(
                self.handle(),
                stream.raw() as sys::hipStream_t
            ))
        }
    }

    fn hold(&self, stream: &dyn Stream) -> Result<()> {
        let _current = self.gpu.enter()?;
        // SAFETY: the stream and the event are alive.
        unsafe {
            call!(hipStreamWaitEvent(
                stream.raw() as sys::hipStream_t,
                self.handle(),
                0
            ))
        }
    }
}

impl Drop for HipEvent {
    fn drop(&mut self) {
        let _current = self.gpu.enter();
        // SAFETY: the event is this value's own, and the runtime keeps it for streams that wait.
        let _ = unsafe { call!(hipEventDestroy(self.handle())) };
    }
}
