//! Streams and events. Work takes effect at once, but counts as running until its stream is
//! synchronized.

use std::time::Duration;
use std::{mem, slice, thread};

use cudarc::driver::sys::{CUDA_MEMCPY2D, CUstreamBatchMemOpParams, CUstreamBatchMemOpType};

use super::Cuda;
use super::devices::MAX_PITCH;
use super::graphs::Frontier;
use crate::machine::Gpu;
use crate::state::{INVALID_VALUE, NOT_READY, Outcome, alive, fail_if, require};

const WAIT_EXTERNAL: u32 = 1;

#[derive(Default)]
pub(super) struct StreamState {
    context: usize,
    queued: u64,
    finished: u64,
    pub capture: Option<Frontier>,
}

#[derive(Default)]
pub(super) struct EventState {
    context: usize,
    /// The stream of the last record, and how much work it had.
    after: (usize, u64),
    /// Where that stream was in its capture.
    capture: Option<Frontier>,
}

impl Cuda {
    pub(super) fn stream(&mut self, handle: usize) -> Outcome<&mut StreamState> {
        alive(self.streams.get_mut(&handle))
    }

    /// Counts a piece of work. Gives the GPU that does it, or none if a graph has captured it.
    pub(super) fn enqueue(&mut self, handle: usize) -> Outcome<Option<Gpu>> {
        let context = self.current()?;
        let is_current = self.stream(handle)?.context == context;
        require(is_current, "the stream is of the current context")?;
        if self.stream(handle)?.capture.is_some() {
            return self.capture_node(handle).map(|()| None);
        }
        self.stream(handle)?.queued += 1;
        self.current_gpu().map(Some)
    }

    fn uncaptured(&mut self, handle: usize) -> Outcome<&mut StreamState> {
        let stream = self.stream(handle)?;
        require(stream.capture.is_none(), "the stream is not capturing").map(|()| stream)
    }
}

entry_points! {
    fn cuStreamCreate(state, stream: &mut usize, _flags: u32) {
        let context = state.cuda.current()?;
        *stream = state.cuda.new_handle();
        state.cuda.streams.insert(*stream, StreamState { context, ..Default::default() });
    }

    fn cuStreamDestroy_v2(state, stream: usize) {
        alive(state.cuda.streams.remove(&stream))?;
    }

    fn cuStreamGetId(state, stream: usize, identity: &mut u64) {
        *identity = state.cuda.uncaptured(stream).map(|_| stream as u64)?;
    }

    fn cuStreamWaitValue64_v2(state, stream: usize, address: u64, _least: u64, _flags: u32) {
        require(state.memory.at(address).is_some(), "the word is mapped")?;
        state.cuda.enqueue(stream)?;
    }

    fn cuStreamSynchronize(state, stream: usize) {
        let stream = state.cuda.uncaptured(stream)?;
        stream.finished = stream.queued;
    }

    fn double_run_foreign_kernel(state, milliseconds: u64) {
        state.foreign_kernel = Duration::from_millis(milliseconds);
    }

    fn cuCtxSynchronize(state) {
        thread::sleep(mem::take(&mut state.foreign_kernel));
        let context = state.cuda.current()?;
        for stream in state.cuda.streams.values_mut().filter(|stream| stream.context == context) {
            stream.finished = stream.queued;
        }
    }

    fn cuStreamQuery(state, stream: usize) {
        let stream = state.cuda.uncaptured(stream)?;
        fail_if(stream.finished < stream.queued, NOT_READY)?;
    }

    fn cuMemcpyAsync(state, dest: u64, source: u64, bytes: usize, stream: usize) {
        let owner = state.memory.at(dest).and_then(|(mapping, _)| mapping.context);
        let is_across = owner.is_some() && owner != state.cuda.current().ok();
        state.copies_across_contexts += usize::from(is_across);
        if let Some(gpu) = state.cuda.enqueue(stream)? {
            // SAFETY: the caller's host ranges are valid.
            unsafe { state.memory.copy(gpu, dest, source, bytes) }?;
        }
    }

    fn cuMemcpy2DAsync_v2(state, copy: &CUDA_MEMCPY2D, stream: usize) {
        let (width, pitches) = (copy.WidthInBytes, [copy.dstPitch, copy.srcPitch]);
        require(pitches.iter().all(|&pitch| pitch >= width), "rows do not overlap")?;
        fail_if(pitches.iter().any(|&pitch| pitch > MAX_PITCH), INVALID_VALUE)?;
        let Some(gpu) = state.cuda.enqueue(stream)? else { return Ok(()) };
        state.memory.locate(gpu, copy.dstDevice, (copy.Height - 1) * copy.dstPitch + width)?;
        for row in 0..copy.Height {
            let [to, from] = pitches.map(|pitch| (row * pitch) as u64);
            // SAFETY: the caller's host rows are valid.
            unsafe { state.memory.copy(gpu, copy.dstDevice + to, copy.srcDevice + from, width) }?;
        }
    }

    fn cuMemsetD8Async(state, dest: u64, value: u8, bytes: usize, stream: usize) {
        if let Some(gpu) = state.cuda.enqueue(stream)? {
            alive(state.memory.at(dest))?;
            // SAFETY: the range is not the host's.
            unsafe { state.memory.write(gpu, dest, &vec![value; bytes]) }?;
        }
    }

    fn cuStreamBatchMemOp_v2(
        state, stream: usize, count: u32, batch: *const CUstreamBatchMemOpParams, flags: u32,
    ) {
        require(count < 256 && flags == 0, "the count is below 256, and the flags are 0")?;
        let Some(gpu) = state.cuda.enqueue(stream)? else { return Ok(()) };
        // SAFETY: the caller gives that many writes, and `alive` finds their words on the device.
        unsafe {
            for write in slice::from_raw_parts(batch, count as usize).iter().map(|op| op.writeValue) {
                let narrow = CUstreamBatchMemOpType::CU_STREAM_MEM_OP_WRITE_VALUE_32;
                let width = if write.operation == narrow { 4 } else { 8 };
                require(write.address.is_multiple_of(width as u64), "the word is aligned")?;
                // Unlike a copy, which the driver routes, this runs in the context's address space.
                let owner = alive(state.memory.at(write.address))?.0.context;
                let is_mapped = owner.is_none() || owner == state.cuda.current().ok();
                require(is_mapped, "the word is not in another context's allocation")?;
                let bytes = write.__bindgen_anon_1.value64.to_le_bytes();
                state.memory.write(gpu, write.address, &bytes[..width])?;
            }
        }
    }

    fn cuEventCreate(state, event: &mut usize, _flags: u32) {
        let context = state.cuda.current()?;
        *event = state.cuda.new_handle();
        state.cuda.events.insert(*event, EventState { context, ..Default::default() });
    }

    fn cuEventDestroy_v2(state, event: usize) {
        alive(state.cuda.events.remove(&event))?;
    }

    fn cuEventRecord(state, event: usize, handle: usize) {
        let stream = alive(state.cuda.streams.get(&handle))?;
        let event = alive(state.cuda.events.get_mut(&event))?;
        require(event.context == stream.context, "the event is of the stream's context")?;
        (event.after, event.capture) = ((handle, stream.queued), stream.capture.clone());
    }

    fn cuEventQuery(state, event: usize) {
        let event = alive(state.cuda.events.get(&event))?;
        require(event.capture.is_none(), "the event was not last recorded in a capture")?;
        let stream = state.cuda.streams.get(&event.after.0);
        fail_if(stream.is_some_and(|stream| stream.finished < event.after.1), NOT_READY)?;
    }

    fn cuStreamWaitEvent(state, handle: usize, event: usize, flags: u32) {
        let event = alive(state.cuda.events.get(&event))?;
        let (is_recorded, recorded_at) = (event.after.0 != 0, event.capture.clone());
        match (&mut state.cuda.stream(handle)?.capture, recorded_at) {
            (_, _) if flags == WAIT_EXTERNAL => state.cuda.capture_node(handle)?,
            (Some(own), Some(other)) => own.join(other)?,
            (Some(_), None) => require(!is_recorded, "a capture waits for no work outside it")?,
            (own @ None, other) => *own = other,
        }
    }
}
