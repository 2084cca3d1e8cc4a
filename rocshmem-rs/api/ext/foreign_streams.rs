//! Work on the program's own streams.

use std::ffi::c_void;
use std::sync::OnceLock;

use super::Extension;
use crate::{Result, Stream};

/// Most programs communicate on one or two streams.
const KEPT: usize = 8;

/// For a binding that is given a `cudaStream_t` or `hipStream_t` with each call. The library keeps
/// no notes of such a stream's work, so the program may destroy the stream between two calls.
pub struct ForeignStreams {
    world: Extension,
    /// A wrapper holds only the handle, so it also serves a later stream that has the same.
    wrappers: [OnceLock<Stream>; KEPT],
}

impl ForeignStreams {
    /// Those of that world's device.
    pub fn new(world: Extension) -> Self {
        Self {
            world,
            wrappers: Default::default(),
        }
    }

    /// Lends `raw` to `work`. Null is the default stream. Tell lent streams apart by
    /// [`Stream::raw`], since their [`Stream::id`] is only the wrapper's.
    ///
    /// # Errors
    /// Those of `work`, the back end is the CPU, or this process is a forked child.
    ///
    /// # Safety
    /// `raw` is a live stream of this PE's device and context. The allocations and teams that the
    /// queued work uses outlive it.
    pub unsafe fn lend<T>(
        &self,
        raw: *mut c_void,
        work: impl FnOnce(&Stream) -> Result<T>,
    ) -> Result<T> {
        self.world.check_not_forked()?;
        let mut kept = self.wrappers.iter().map_while(OnceLock::get);
        let mut unkept = None;
        let stream = match kept.find(|stream| stream.raw() == raw) {
            Some(stream) => stream,
            // SAFETY: the caller vouches for the stream, and only calls with its handle use the wrapper.
            None => unkept.insert(unsafe { Stream::foreign(&self.world.0, raw) }?),
        };
        let result = work(stream)?;
        if let Some(stream) = unkept
            && let Some(free) = self.wrappers.iter().find(|slot| slot.get().is_none())
        {
            // If another thread has taken that slot, a later call tries the next.
            let _ = free.set(stream);
        }
        Ok(result)
    }
}
