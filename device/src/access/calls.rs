//! Streams for the blocking calls of host threads. Each call borrows one, so that threads need not
//! take turns.
//!
//! On CUDA, work that the program has queued behind a waiting kernel blocks a hardware queue, and
//! the wait may be for this very call. The device's bypass has queues of its own, but costs memory,
//! and without MPS its kernels wait for a time slice. So a call first sends a probe through the
//! program's queues, and takes the bypass only if that does not come back. Copies lose nothing in
//! the bypass, so a program that makes many gets one, and its copies are no longer probed.

use std::sync::atomic::{AtomicBool, AtomicU32, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use parking_lot::Mutex;
use rocshmem_abi::kernels;

use super::spin::Spin;
use super::{Pinned, copy_shared};
use crate::{Backend, Device, Duty, Error, Kernel, Region, Result, Shape, Stream};

/// The most that a call's kernels can take from the host, or give to it.
pub const SCRATCH_BYTES: usize = 256 << 10;
/// How long a probe may take until one has been late. A GPU that is merely busy should not cost the
/// program a bypass.
const FIRST_PROBE_TIME: Duration = Duration::from_millis(20);
const LATER_PROBE_TIME: Duration = Duration::from_micros(500);
/// The copies of a PE that are probed before it gets a bypass for them.
const PROBED_COPIES: u32 = 200;
/// An upload of this size takes a copy engine's queue.
const PROBE_BYTES: usize = 32 << 10;

/// What a call needs of the device.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Work {
    /// Copies between the host and the device.
    Copies,
    /// Kernels, with which the driver also fills memory and copies within the device.
    Kernels,
    /// Whichever of them the driver chooses.
    Either,
}

/// Runs work on a device and waits for it, whatever the program has queued.
///
/// # Errors
/// Each call returns what the driver has refused.
pub struct BlockingCalls {
    idle: Mutex<Vec<Streams>>,
    probe: Box<dyn Kernel>,
    device: Arc<dyn Device>,
    /// From the first time that it is needed; `None` if the driver has refused one.
    bypass: OnceLock<Option<Arc<dyn Device>>>,
    on_refusal: Box<dyn Fn(&Error) + Send + Sync>,
    always_bypasses: bool,
    probed_copies: AtomicU32,
    has_late_probe: AtomicBool,
}

/// What one call uses. The streams come first, so that they wait for their work before the memory
/// goes.
struct Streams {
    own: Box<dyn Stream>,
    in_bypass: Option<Box<dyn Stream>>,
    /// The number of the last probe, which its kernel stores at the start of its host memory.
    probe: u32,
    /// On the host and on the device. Absent if the program cannot hold up `own`.
    probe_memory: Option<(Pinned, Box<dyn Region>)>,
    scratch: Pinned,
}

/// One call's streams, on loan.
pub struct Call<'a> {
    calls: &'a BlockingCalls,
    streams: &'a mut Streams,
}

impl BlockingCalls {
    /// With `always_bypasses` no call probes, and so none waits for the program's `cudaFree` either.
    /// `on_refusal` is told if the driver refuses a bypass.
    ///
    /// # Safety
    /// `probe` is the built-in `rocshmem_probe`, on `device`.
    pub unsafe fn new(
        device: Arc<dyn Device>,
        probe: Box<dyn Kernel>,
        always_bypasses: bool,
        on_refusal: impl Fn(&Error) + Send + Sync + 'static,
    ) -> Self {
        Self {
            idle: Mutex::default(),
            probe,
            device,
            bypass: OnceLock::new(),
            on_refusal: Box::new(on_refusal),
            always_bypasses,
            probed_copies: AtomicU32::new(0),
            has_late_probe: AtomicBool::new(false),
        }
    }

    /// Makes the streams for one more call at a time. Doing that later may wait for a kernel.
    pub fn reserve(&self) -> Result<()> {
        let streams = self.create()?;
        self.idle.lock().push(streams);
        Ok(())
    }

    fn create(&self) -> Result<Streams> {
        let device = &*self.device;
        let probe_memory = || {
            Ok((
                Pinned::new(device, 2 * PROBE_BYTES)?,
                device.allocate(PROBE_BYTES)?,
            ))
        };
        Ok(Streams {
            own: device.create_stream_for(Duty::HostCalls)?,
            in_bypass: None,
            probe: 0,
            probe_memory: device.shares_queues().then(probe_memory).transpose()?,
            scratch: Pinned::new(device, SCRATCH_BYTES)?,
        })
    }

    /// Opens the bypass, if the device needs one.
    pub fn bypass(&self) -> Option<&dyn Device> {
        let open = || self.device.bypass().inspect_err(&self.on_refusal).ok();
        let open = || self.device.shares_queues().then(open)?;
        self.bypass.get_or_init(open).as_deref()
    }

    /// Lends streams to `call`, which waits for all that it queues.
    pub fn lend<T>(&self, call: impl FnOnce(Call<'_>) -> Result<T>) -> Result<T> {
        let idle = self.idle.lock().pop();
        let mut streams = idle.map_or_else(|| self.create(), Ok)?;
        let result = call(Call {
            calls: self,
            streams: &mut streams,
        });
        self.idle.lock().push(streams);
        result
    }

    /// Waits for the `work` that `queue` puts on a stream.
    pub fn run(&self, work: Work, queue: impl FnOnce(&dyn Stream) -> Result<()>) -> Result<()> {
        self.lend(|mut call| call.run(work, |stream, _| queue(stream)))
    }

    /// Copies to memory that kernels can reach.
    ///
    /// # Safety
    /// `dest` has room, and is nobody's Rust reference.
    pub unsafe fn upload(&self, dest: u64, bytes: &[u8]) -> Result<()> {
        // SAFETY: the caller vouches for the destination.
        unsafe { self.copy([dest, bytes.as_ptr() as u64], bytes.len(), true) }
    }

    /// Copies from memory that kernels can reach.
    ///
    /// # Safety
    /// `source` has that many bytes.
    pub unsafe fn download(&self, bytes: &mut [u8], source: u64) -> Result<()> {
        // SAFETY: the caller vouches for the source.
        unsafe { self.copy([bytes.as_mut_ptr() as u64, source], bytes.len(), false) }
    }

    /// # Safety
    /// Both ranges are valid. The source of an upload, or else the destination, is the host's.
    unsafe fn copy(&self, [dest, source]: [u64; 2], bytes: usize, is_upload: bool) -> Result<()> {
        let is_direct = self.device.info().backend == Backend::Cpu && !self.device.shares_queues();
        // SAFETY: the caller vouches for both ranges, the scratch memory has room, and each copy is
        // awaited.
        unsafe {
            if is_direct || bytes == 0 {
                copy_shared(dest, source, bytes);
                return Ok(());
            }
            self.lend(|mut call| {
                // Only with pinned memory is a copy sure to be a copy engine's, which moves whole
                // words and needs no free multiprocessor.
                let scratch = call.scratch().host();
                let mut copy = |to, from| {
                    call.run(Work::Copies, |stream, _| {
                        stream.copy_by_engine(to, from, bytes)
                    })
                };
                if bytes > SCRATCH_BYTES {
                    copy(dest, source)
                } else if is_upload {
                    copy_shared(scratch, source, bytes);
                    copy(dest, scratch)
                } else {
                    copy(scratch, source).map(|()| copy_shared(dest, scratch, bytes))
                }
            })
        }
    }

    /// Whether a kernel that is launched on `stream` now gets past the program's work. The stream
    /// has no work but late probes, and is dropped before this is.
    pub fn kernels_get_through(&self, stream: &dyn Stream) -> Result<bool> {
        let probe = |mut call: Call<'_>| call.is_clear(Work::Kernels, Some(stream));
        Ok(!self.device.shares_queues() || stream.is_idle() && self.lend(probe)?)
    }
}

impl Call<'_> {
    /// [`SCRATCH_BYTES`] for this call alone.
    pub fn scratch(&self) -> &Pinned {
        &self.streams.scratch
    }

    /// Waits for the `work` that `queue` puts on a stream. If that is one of the bypass, which has
    /// kernels of its own, `queue` is given the bypass too.
    pub fn run<T>(
        &mut self,
        work: Work,
        queue: impl FnOnce(&dyn Stream, Option<&dyn Device>) -> Result<T>,
    ) -> Result<T> {
        let calls = self.calls;
        let skips_probe = calls.always_bypasses
            || work == Work::Copies
                && (calls.bypass.get().is_some()
                    || calls.probed_copies.fetch_add(1, Ordering::Relaxed) >= PROBED_COPIES);
        let is_blocked = skips_probe || !self.is_clear(work, None)?;
        let bypass = is_blocked.then(|| calls.bypass()).flatten();
        let stream = match (bypass, &mut self.streams.in_bypass) {
            (None, _) => &self.streams.own,
            (Some(_), Some(stream)) => stream,
            (Some(bypass), none) => none.insert(bypass.create_stream_for(Duty::HostCalls)?),
        };
        let queued = queue(&**stream, bypass);
        stream.synchronize().and(queued)
    }

    /// Whether such work gets through the program's queues now, on the call's own stream or on
    /// `other`. A probe that does not is left behind, and harms nothing when it runs.
    fn is_clear(&mut self, work: Work, other: Option<&dyn Stream>) -> Result<bool> {
        let Streams {
            own,
            probe,
            probe_memory: Some((memory, on_device)),
            ..
        } = self.streams
        else {
            return Ok(true);
        };
        let stream = other.unwrap_or(&**own);
        // SAFETY: the word is aligned and lives with `memory`, and both sides access it atomically.
        let answer = unsafe { AtomicU32::from_ptr(memory.host() as *mut u32) };
        if answer.load(Ordering::Relaxed) != *probe {
            return Ok(false);
        }
        *probe = probe.wrapping_add(1);
        // SAFETY: the ranges have those sizes and outlive the stream, and nobody reads what is
        // copied. `new` was given the probe's kernel.
        unsafe {
            if work != Work::Kernels {
                // Each direction has queues of its own, and small uploads share those of kernels.
                let buffer = memory.host() + PROBE_BYTES as u64;
                stream.copy(on_device.address(), buffer, PROBE_BYTES)?;
                stream.copy(buffer, on_device.address(), size_of::<u64>())?;
            }
            let call = kernels::Probe(memory.kernel(), *probe);
            stream.call(&*self.calls.probe, Shape::new(1, 1), call)?;
        }
        let has_late_probe = &self.calls.has_late_probe;
        let limit = match has_late_probe.load(Ordering::Relaxed) {
            true => LATER_PROBE_TIME,
            false => FIRST_PROBE_TIME,
        };
        let mut spin = Spin::start();
        loop {
            let waited = spin.pause();
            if answer.load(Ordering::Relaxed) == *probe {
                return Ok(true);
            }
            if waited > limit {
                has_late_probe.store(true, Ordering::Relaxed);
                return Ok(false);
            }
        }
    }
}
