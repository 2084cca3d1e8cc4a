//! Picks a stream for a host call that the program's work cannot hold up.
//!
//! On CUDA, work that the program has queued behind a waiting kernel blocks a hardware queue, and
//! the wait may be for this very call. The device's bypass has queues of its own, but costs memory,
//! and without MPS its kernels wait for a time slice. So a call first sends a probe through the
//! program's queues, and takes the bypass only if that does not come back. Copies lose nothing in
//! the bypass, so a program that makes many gets one, and its copies are no longer probed.

use std::sync::atomic::{AtomicBool, AtomicU32, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use rocshmem_bootstrap::output::report;
use rocshmem_device::access::Pinned;
use rocshmem_device::{Device, Duty, Region, Result, Stream};

use crate::runtime::Runtime;
use crate::runtime::builtin::Calls;

/// How long a probe may take until one has been late. A GPU that is merely busy should not cost the
/// program a bypass.
const FIRST_PROBE_TIME: Duration = Duration::from_millis(20);
const LATER_PROBE_TIME: Duration = Duration::from_micros(500);
/// The copies of a PE that are probed before it gets a bypass for them.
const PROBED_COPIES: u32 = 200;
/// An upload of this size takes a copy engine's queue.
const PROBE_BYTES: usize = 32 << 10;

/// What a call needs of the device.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Work {
    /// Copies between the host and the device.
    Copies,
    /// Kernels, with which the driver also fills memory and copies within the device.
    Kernels,
    Either,
}

/// The device's bypass, from the first time that it is needed.
#[derive(Default)]
pub(crate) struct Bypass {
    /// `None` if the driver has refused one.
    device: OnceLock<Option<Arc<dyn Device>>>,
    probed_copies: AtomicU32,
    has_late_probe: AtomicBool,
}

impl Bypass {
    pub fn open(&self, device: &dyn Device, my_pe: usize) -> Option<&dyn Device> {
        let say_why = |error: &_| {
            report(format_args!(
                "PE {my_pe} cannot have a second context on its GPU ({error}), so peers' requests and host calls may wait behind its streams. Leave 600 MiB of the GPU's memory free, and under MPS lower CUDA_DEVICE_MAX_CONNECTIONS"
            ));
        };
        let open = || device.bypass().inspect_err(say_why).ok();
        self.device.get_or_init(open).as_deref()
    }
}

/// A lane's streams. They wait for their work before the probe's memory goes.
pub(super) struct Queues {
    own: Box<dyn Stream>,
    bypass: Option<Box<dyn Stream>>,
    /// Whether the current call takes the bypass.
    is_bypassing: bool,
    /// The number of the last probe, which its kernel stores at the start of its host memory.
    probe: u32,
    /// On the host and on the device. Absent if the program cannot hold up `own`.
    probe_memory: Option<(Pinned, Box<dyn Region>)>,
}

impl Queues {
    pub fn new(device: &dyn Device) -> Result<Self> {
        let probe_memory = || {
            let on_host = Pinned::new(device, 2 * PROBE_BYTES)?;
            Ok((on_host, device.allocate(PROBE_BYTES)?))
        };
        Ok(Self {
            own: device.create_stream_for(Duty::HostCalls)?,
            bypass: None,
            is_bypassing: false,
            probe: 0,
            probe_memory: device.shares_queues().then(probe_memory).transpose()?,
        })
    }

    /// The one that [`pick`](Self::pick) has picked.
    pub fn stream(&self) -> &dyn Stream {
        let bypass = self.bypass.as_ref().filter(|_| self.is_bypassing);
        &**bypass.unwrap_or(&self.own)
    }

    pub fn calls<'a>(&'a self, runtime: &'a Runtime) -> Result<Calls<'a>> {
        match runtime.bypass.device.get() {
            Some(Some(device)) if self.is_bypassing => runtime.calls_in(&**device, self.stream()),
            _ => Ok(runtime.calls_on(self.stream())),
        }
    }

    pub fn pick(&mut self, runtime: &Runtime, work: Work) -> Result<()> {
        let bypass = &runtime.bypass;
        self.is_bypassing = false;
        if self.probe_memory.is_none() {
            return Ok(());
        }
        // Strict mode delivers through lanes, and a probe would wait for the program's `cudaFree`.
        let skips_probe = runtime.settings.check
            || work == Work::Copies
                && (bypass.device.get().is_some()
                    || bypass.probed_copies.fetch_add(1, Ordering::Relaxed) >= PROBED_COPIES);
        if !skips_probe && self.is_clear(runtime, work)? {
            return Ok(());
        }
        if let Some(device) = bypass.open(&*runtime.device, runtime.my_pe()) {
            if self.bypass.is_none() {
                self.bypass = Some(device.create_stream_for(Duty::HostCalls)?);
            }
            self.is_bypassing = true;
        }
        Ok(())
    }

    /// Whether such work gets through the program's queues now. A probe that does not is left
    /// behind, and harms nothing when it runs.
    pub fn is_clear(&mut self, runtime: &Runtime, work: Work) -> Result<bool> {
        let Some((memory, on_device)) = &self.probe_memory else {
            return Ok(true);
        };
        // SAFETY: the word is aligned and lives with `memory`, and both sides access it atomically.
        let answer = unsafe { AtomicU32::from_ptr(memory.host() as *mut u32) };
        if answer.load(Ordering::Relaxed) != self.probe {
            return Ok(false);
        }
        if work != Work::Kernels {
            // Each direction has queues of its own, and small uploads share those of kernels.
            let buffer = memory.host() + PROBE_BYTES as u64;
            // SAFETY: both ranges have that size and outlive the stream, and nobody reads them.
            unsafe {
                self.own.copy(on_device.address(), buffer, PROBE_BYTES)?;
                self.own
                    .copy(buffer, on_device.address(), size_of::<u64>())?;
            }
        }
        self.probe = self.probe.wrapping_add(1);
        runtime
            .calls_on(&*self.own)
            .probe(memory.kernel(), self.probe)?;
        let has_late_probe = &runtime.bypass.has_late_probe;
        let deadline = match has_late_probe.load(Ordering::Relaxed) {
            true => Instant::now() + LATER_PROBE_TIME,
            false => Instant::now() + FIRST_PROBE_TIME,
        };
        loop {
            // The clock comes first, so that a thread that was descheduled still sees the answer.
            let is_late = Instant::now() > deadline;
            if answer.load(Ordering::Relaxed) == self.probe {
                return Ok(true);
            }
            if is_late {
                has_late_probe.store(true, Ordering::Relaxed);
                return Ok(false);
            }
            std::hint::spin_loop();
        }
    }
}
