//! The service thread. It forwards kernels' reports and, where it is the job's agent, does all
//! atomics on this PE's heap.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, Ordering};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use rocshmem_abi::{Agent, AtomicOp, Order, SERVICE_SLOTS, ServiceSlot};
use rocshmem_device::Device;

use super::lane::Lane;
use super::memory::Memory;
use super::watch::Watch;
use crate::atomic::RawAtomic;
use crate::{Error, Result};

const REPORT_INTERVAL: Duration = Duration::from_millis(20);
/// An agent polls this long after a request, and then naps between looks.
const ALERT_TIME: Duration = Duration::from_millis(5);
const NAP: Duration = Duration::from_millis(1);

pub(super) struct Service {
    stopping: Arc<AtomicBool>,
    thread: Mutex<Option<JoinHandle<()>>>,
}

impl Service {
    pub fn start(
        memory: Arc<Memory>,
        watch: Arc<Watch>,
        device: &dyn Device,
        agent: Agent,
    ) -> Result<Self> {
        let copier = (agent == Agent::Service && !memory.is_host_heap)
            .then(|| Lane::new(device, false))
            .transpose()?;
        let stopping = Arc::new(AtomicBool::new(false));
        let stop = stopping.clone();
        let run = move || {
            let mut last_request = Instant::now();
            while !stop.load(Ordering::Relaxed) {
                watch.forward_reports();
                if agent != Agent::Service {
                    thread::park_timeout(REPORT_INTERVAL);
                    continue;
                }
                match watch.fail_on_error(serve(&memory, copier.as_ref())) {
                    Ok(true) => last_request = Instant::now(),
                    Ok(false) if last_request.elapsed() < ALERT_TIME => thread::yield_now(),
                    Ok(false) => thread::park_timeout(NAP),
                    Err(_) => return,
                }
            }
        };
        let thread = thread::Builder::new()
            .name("rocshmem-service".into())
            .spawn(run);
        let thread = thread
            .map_err(|error| Error::Invalid(format!("starting the service thread: {error}")))?;
        Ok(Self {
            stopping,
            thread: Mutex::new(Some(thread)),
        })
    }

    pub fn stop(&self) {
        self.stopping.store(true, Ordering::Relaxed);
        if let Some(thread) = self.thread.lock().take() {
            thread.thread().unpark();
            let _ = thread.join();
        }
    }
}

impl Drop for Service {
    fn drop(&mut self) {
        self.stop();
    }
}

/// Answers every pending request, and says whether there was one.
fn serve(memory: &Memory, copier: Option<&Lane>) -> rocshmem_device::Result<bool> {
    let mut served = false;
    for caller in 0..memory.heaps.len() {
        let row = memory.service_row(memory.my_pe, caller).host as *mut ServiceSlot;
        for index in 0..SERVICE_SLOTS as usize {
            // SAFETY: the row is mapped while `memory` lives. The caller leaves a slot alone from
            // its release of `pending`, which this acquires, until this releases it in turn.
            unsafe {
                let slot = row.add(index);
                let pending = AtomicU32::from_ptr(&raw mut (*slot).pending);
                if pending.load(Ordering::Acquire) != 0 {
                    let result = execute(memory, copier, &slot.read_volatile())?;
                    (&raw mut (*slot).result).write_volatile(result);
                    pending.store(0, Ordering::Release);
                    served = true;
                }
            }
        }
    }
    Ok(served)
}

fn execute(
    memory: &Memory,
    copier: Option<&Lane>,
    request: &ServiceSlot,
) -> rocshmem_device::Result<u64> {
    let (offset, width) = (request.offset as usize, request.width as usize);
    let fits = matches!(width, 4 | 8) && offset.is_multiple_of(width) && offset < memory.heap_size;
    let Some(op) = AtomicOp::from_code(request.op).filter(|_| fits) else {
        return Err(rocshmem_device::Error(format!(
            "a peer asked for a malformed atomic: {request:?}"
        )));
    };
    let atomic = RawAtomic {
        op,
        width,
        operand: request.operand,
        compare: request.compare,
        order: Order::SeqCst,
    };
    let word = memory.heaps[memory.my_pe].plus(offset);

    if let Some(copier) = copier {
        // No other agent writes the word, and copy engines work while kernels fill the GPU.
        let mut earlier = [0; 8];
        // SAFETY: the word is inside the heap.
        unsafe {
            copier.download(&mut earlier[..width], word.kernel)?;
            let earlier = u64::from_le_bytes(earlier);
            let later = atomic.applied_to(earlier);
            if later != earlier {
                copier.upload(word.kernel, &later.to_le_bytes()[..width])?;
            }
            return Ok(earlier);
        }
    }
    // On a host heap, host calls use the CPU's atomics too.
    const ORDER: Ordering = Ordering::SeqCst;
    // SAFETY: the word is aligned and inside the heap.
    Ok(unsafe {
        if width == 4 {
            let update = |bits: u32| Some(atomic.applied_to(bits.into()) as u32);
            AtomicU32::from_ptr(word.host as *mut _)
                .fetch_update(ORDER, ORDER, update)
                .unwrap_or_default()
                .into()
        } else {
            let update = |bits| Some(atomic.applied_to(bits));
            AtomicU64::from_ptr(word.host as *mut _)
                .fetch_update(ORDER, ORDER, update)
                .unwrap_or_default()
        }
    })
}
