//! Blocking calls that need the device wherever the heap is: on its plain memory, and on its queues.

use rocshmem_device::{Backend, Stream};

use super::{Lane, Work};
use crate::Result;
use crate::runtime::Runtime;
use crate::runtime::builtin::Calls;

impl Runtime {
    /// Copies to memory that kernels can reach.
    ///
    /// # Safety
    /// `dest` has room.
    pub unsafe fn upload(&self, dest: u64, bytes: &[u8]) -> Result<()> {
        // SAFETY: the caller vouches for the destination.
        self.with_copying_lane(|lane| unsafe { lane.upload(dest, bytes) })
    }

    /// Copies from memory that kernels can reach.
    ///
    /// # Safety
    /// `source` has that many bytes.
    pub unsafe fn download(&self, bytes: &mut [u8], source: u64) -> Result<()> {
        // SAFETY: the caller vouches for the source.
        self.with_copying_lane(|lane| unsafe { lane.download(bytes, source) })
    }

    fn with_copying_lane(
        &self,
        call: impl FnOnce(&Lane) -> rocshmem_device::Result<()>,
    ) -> Result<()> {
        match self.device.info().backend {
            Backend::Cpu => self.with_lane(Work::Copies, call),
            _ => self.with_device_lane(Work::Copies, call),
        }
    }

    /// Waits for the `work` that `queue` puts on a stream.
    pub fn on_device(
        &self,
        work: Work,
        queue: impl FnOnce(&dyn Stream) -> rocshmem_device::Result<()>,
    ) -> Result<()> {
        self.with_device_lane(work, |lane| {
            let stream = lane.stream().expect("a lane on the device");
            queue(stream).and(stream.synchronize())
        })
    }

    /// Runs built-in kernels on the device, and waits for them.
    pub fn call_on_device(
        &self,
        calls: impl FnOnce(Calls<'_>) -> rocshmem_device::Result<()>,
    ) -> Result<()> {
        self.lend(false, |lane| {
            let queues = lane.queues();
            queues.pick(self, Work::Kernels)?;
            calls(queues.calls(self)?).and(queues.stream().synchronize())
        })
    }

    /// Whether a kernel that is launched now gets past the program's work.
    pub fn kernels_get_through(&self) -> Result<bool> {
        if !self.device.shares_queues() {
            return Ok(true);
        }
        self.lend(false, |lane| lane.queues().is_clear(self, Work::Kernels))
    }
}
