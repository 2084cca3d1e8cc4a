//! OpenCL buffers as end points of copies. OpenCL shares no addresses with the other spaces, so
//! data passes through host memory.

use std::ops::Range;
use std::process;

pub use opencl3;
use opencl3::command_queue::CommandQueue;
use opencl3::error_codes::ClError;
use opencl3::event::Event;
use opencl3::memory::{self, ClMem};
use opencl3::types::CL_NON_BLOCKING;

use super::buffer::{Counters, check_range};
use super::{Buffer, Counts};
use crate::{Error, Pod, Result};

/// A buffer of the program's OpenCL context.
///
/// Every copy runs on the caller's command queue, behind its earlier commands, and gives a
/// [`Transfer`]. To block, call [`Transfer::wait`] at once.
///
/// # Errors
/// A call returns [`Error::OutOfRange`] for a range that does not fit, and then does nothing.
pub struct ClBuffer<T> {
    memory: memory::Buffer<T>,
    len: usize,
    counters: Counters,
}

/// A copy on a command queue. Dropping it waits as well, but hides errors.
#[must_use]
pub struct Transfer<'a, T: Pod> {
    /// Absent for an empty copy.
    event: Option<Event>,
    /// The queue uses it until the event. Owning it makes a forgotten transfer harmless.
    staged: Vec<T>,
    /// Where the staged elements go afterwards.
    dest: Option<(&'a Buffer<T>, usize)>,
    /// The process that has OpenCL's threads. A forked child would wait for ever.
    process: u32,
}

fn refused(error: ClError) -> Error {
    Error::Invalid(format!("OpenCL refused the call: {error}"))
}

impl<T: Pod> ClBuffer<T> {
    /// Adopts a buffer, with as many elements as it holds.
    pub fn new(memory: memory::Buffer<T>) -> Result<Self> {
        Ok(Self {
            len: memory.size().map_err(refused)? / size_of::<T>().max(1),
            memory,
            counters: Counters::default(),
        })
    }

    /// The OpenCL object, for the program's kernels.
    pub fn memory(&self) -> &memory::Buffer<T> {
        &self.memory
    }

    /// The copies that have been queued between it and other buffers.
    pub fn counts(&self) -> Counts {
        self.counters.read()
    }

    /// Copies `range` of `source`, as it is now, here from element `offset` on.
    pub fn copy_from(
        &mut self,
        queue: &CommandQueue,
        offset: usize,
        source: &Buffer<T>,
        range: Range<usize>,
    ) -> Result<Transfer<'static, T>> {
        let at = self.byte_offset(offset, range.len())?;
        let staged = source.read(range)?;
        // SAFETY: the range is checked, and the transfer keeps the vector until the event.
        let event = (!staged.is_empty()).then(|| unsafe {
            queue.enqueue_write_buffer(&mut self.memory, CL_NON_BLOCKING, at, &staged, &[])
        });
        let transfer = Transfer::new(event, staged, None)?;
        Counters::count_copy(&self.counters, &source.counters);
        Ok(transfer)
    }

    /// Copies `range` to `dest`, from element `offset` on. The wait delivers it.
    pub fn copy_to<'a>(
        &self,
        queue: &CommandQueue,
        range: Range<usize>,
        dest: &'a Buffer<T>,
        offset: usize,
    ) -> Result<Transfer<'a, T>> {
        let len = check_range(&range, self.len)?;
        check_range(&(offset..offset.saturating_add(len)), dest.len())?;
        let (at, mut staged) = (range.start * size_of::<T>(), bytemuck::zeroed_vec(len));
        // SAFETY: the range is checked, and the transfer keeps the vector until the event.
        let event = (len > 0).then(|| unsafe {
            queue.enqueue_read_buffer(&self.memory, CL_NON_BLOCKING, at, &mut staged, &[])
        });
        let transfer = Transfer::new(event, staged, Some((dest, offset)))?;
        Counters::count_copy(&dest.counters, &self.counters);
        Ok(transfer)
    }

    /// Copies `range` of another OpenCL buffer here, from element `offset` on.
    pub fn copy_from_cl(
        &mut self,
        queue: &CommandQueue,
        offset: usize,
        source: &Self,
        range: Range<usize>,
    ) -> Result<Transfer<'static, T>> {
        let len = check_range(&range, source.len)?;
        let (to, from) = (self.byte_offset(offset, len)?, range.start * size_of::<T>());
        let bytes = len * size_of::<T>();
        // SAFETY: the ranges are checked, and OpenCL keeps both buffers until the copy is done.
        let event = (len > 0).then(|| unsafe {
            queue.enqueue_copy_buffer(&source.memory, &mut self.memory, from, to, bytes, &[])
        });
        let transfer = Transfer::new(event, Vec::new(), None)?;
        Counters::count_copy(&self.counters, &source.counters);
        Ok(transfer)
    }

    fn byte_offset(&self, offset: usize, len: usize) -> Result<usize> {
        check_range(&(offset..offset.saturating_add(len)), self.len)?;
        Ok(offset * size_of::<T>())
    }
}

impl<'a, T: Pod> Transfer<'a, T> {
    fn new(
        event: Option<opencl3::Result<Event>>,
        staged: Vec<T>,
        dest: Option<(&'a Buffer<T>, usize)>,
    ) -> Result<Self> {
        Ok(Self {
            event: event.transpose().map_err(refused)?,
            staged,
            dest,
            process: process::id(),
        })
    }

    /// Waits until the destination has the data.
    pub fn wait(mut self) -> Result<()> {
        self.complete()
    }

    fn complete(&mut self) -> Result<()> {
        let dest = self.dest.take();
        if let Some(event) = self.event.take() {
            // After a failed wait the queue may still use the staged elements.
            let leak = |_: &ClError| std::mem::forget(std::mem::take(&mut self.staged));
            event.wait().inspect_err(leak).map_err(refused)?;
        }
        dest.map_or(Ok(()), |(dest, offset)| dest.write(offset, &self.staged))
    }
}

impl<T: Pod> Drop for Transfer<'_, T> {
    fn drop(&mut self) {
        if self.process == process::id() {
            let _ = self.complete();
        } else {
            std::mem::forget(self.event.take());
        }
    }
}
