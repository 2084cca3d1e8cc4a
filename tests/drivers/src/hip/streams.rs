//! Streams and events. Work takes effect at once, but counts as running until its stream is
//! synchronized.

use std::ops::RangeInclusive;

use super::Hip;
use crate::machine::Gpu;
use crate::state::{NOT_READY, NOT_SUPPORTED, Outcome, alive, fail_if, require};

/// From the highest to the lowest.
const PRIORITIES: RangeInclusive<i32> = -1..=1;

pub(super) struct HipStreamState {
    gpu: Gpu,
    queued: u64,
    finished: u64,
}

impl Hip {
    fn stream(&mut self, handle: usize) -> Outcome<&mut HipStreamState> {
        alive(self.streams.get_mut(&handle))
    }

    /// Counts a piece of work, and gives the GPU that does it.
    fn enqueue(&mut self, handle: usize) -> Outcome<Gpu> {
        let stream = self.stream(handle)?;
        stream.queued += 1;
        Ok(stream.gpu)
    }
}

entry_points! {
    fn hipDeviceGetStreamPriorityRange(_, lowest: &mut i32, highest: &mut i32) {
        (*highest, *lowest) = PRIORITIES.into_inner();
    }

    fn hipStreamCreateWithPriority(state, stream: &mut usize, flags: u32, priority: i32) {
        require(flags <= 1 && PRIORITIES.contains(&priority), "the flags and the priority exist")?;
        let gpu = state.hip.use_current()?;
        *stream = state.hip.new_handle();
        state.hip.streams.insert(*stream, HipStreamState { gpu, queued: 0, finished: 0 });
    }

    fn hipStreamDestroy(state, stream: usize) {
        alive(state.hip.streams.remove(&stream))?;
    }

    fn hipStreamSynchronize(state, stream: usize) {
        let stream = state.hip.stream(stream)?;
        stream.finished = stream.queued;
    }

    fn hipStreamQuery(state, stream: usize) {
        let stream = state.hip.stream(stream)?;
        fail_if(stream.finished < stream.queued, NOT_READY)?;
    }

    fn hipStreamIsCapturing(state, stream: usize, status: &mut u32) {
        *status = state.hip.stream(stream).map(|_| 0)?;
    }

    fn hipStreamGetCaptureInfo(state, stream: usize, status: &mut u32, _number: &mut u64) {
        *status = state.hip.stream(stream).map(|_| 0)?;
    }

    fn hipMemcpyAsync(state, dest: u64, source: u64, bytes: usize, _kind: u32, stream: usize) {
        // SAFETY: the caller's host ranges are valid.
        unsafe { state.memory.copy(state.hip.enqueue(stream)?, dest, source, bytes) }?;
    }

    fn hipMemcpy2DAsync(
        state, dest: u64, dest_pitch: usize, source: u64, source_pitch: usize, width: usize,
        height: usize, _kind: u32, stream: usize,
    ) {
        require(width <= dest_pitch.min(source_pitch), "rows do not overlap")?;
        fail_if(height != 1, NOT_SUPPORTED)?;
        // SAFETY: the caller's host rows are valid.
        unsafe { state.memory.copy(state.hip.enqueue(stream)?, dest, source, width) }?;
    }

    fn hipEventCreateWithFlags(state, event: &mut usize, _flags: u32) {
        *event = state.hip.new_handle();
        state.hip.events.insert(*event, (0, 0));
    }

    fn hipEventDestroy(state, event: usize) {
        alive(state.hip.events.remove(&event))?;
    }

    fn hipEventRecord(state, event: usize, stream: usize) {
        let queued = state.hip.stream(stream)?.queued;
        *alive(state.hip.events.get_mut(&event))? = (stream, queued);
    }

    fn hipEventQuery(state, event: usize) {
        let &(stream, queued) = alive(state.hip.events.get(&event))?;
        let stream = state.hip.streams.get(&stream);
        fail_if(stream.is_some_and(|stream| stream.finished < queued), NOT_READY)?;
    }
}
