//! The service thread. It forwards kernels' reports and, where it is the job's agent, does all
//! atomics on this PE's heap.
//!
//! Each mapped caller has a row of service slots in the owner's control area. It fills one and sets
//! `pending`; the owner does the atomic, writes the result, and clears `pending`.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, Ordering};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use rocshmem_abi::{Agent, AtomicOp, SERVICE_SLOTS, ServiceSlot};
use rocshmem_device::access::Copier;
use rocshmem_device::cpu::{give_way, read_released};
use rocshmem_device::{Device, Store};
use rocshmem_net::Atomic;

use crate::Result;
use crate::memory::Memory;
use crate::monitor::Monitor;

const REPORT_INTERVAL: Duration = Duration::from_millis(20);
/// An agent polls this long after a request, and then naps for an eighth of its idle time.
const ALERT_TIME: Duration = Duration::from_millis(5);
const LONGEST_NAP: Duration = Duration::from_millis(5);

pub(crate) struct Service {
    stopping: Arc<AtomicBool>,
    thread: Mutex<Option<JoinHandle<()>>>,
}

impl Service {
    pub fn start(executor: Arc<Executor>, monitor: Arc<Monitor>, agent: Agent) -> Result<Self> {
        let stopping = Arc::new(AtomicBool::new(false));
        let (stop, spawner) = (stopping.clone(), monitor.clone());
        let run = move || {
            let mut last_request = Instant::now();
            while !stop.load(Ordering::Relaxed) {
                monitor.forward_reports();
                if agent != Agent::Service {
                    thread::park_timeout(REPORT_INTERVAL);
                    continue;
                }
                match monitor.fail_on_error(serve(&executor)) {
                    Ok(true) => last_request = Instant::now(),
                    Ok(false) if last_request.elapsed() < ALERT_TIME && give_way() => {}
                    Ok(false) => thread::park_timeout(LONGEST_NAP.min(last_request.elapsed() / 8)),
                    Err(_) => return,
                }
            }
        };
        Ok(Self {
            stopping,
            thread: Mutex::new(Some(spawner.spawn("service", run)?)),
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
fn serve(executor: &Executor) -> rocshmem_device::Result<bool> {
    let memory = &executor.memory;
    let mut served = false;
    for &caller in memory.mapped() {
        let row = memory.control().service_row(memory.my_pe(), caller).host as *mut ServiceSlot;
        for index in 0..SERVICE_SLOTS as usize {
            let execute = |offset, atomic| executor.execute(offset, atomic);
            // SAFETY: the row is mapped while `memory` lives, and this is the one service thread.
            served |= unsafe { answer(row.add(index), execute) }?;
        }
    }
    Ok(served)
}

/// Answers the slot's request, and says whether there was one.
///
/// # Safety
/// The slot is mapped, and no other thread answers it.
unsafe fn answer(
    slot: *mut ServiceSlot,
    execute: impl FnOnce(usize, Atomic) -> rocshmem_device::Result<u64>,
) -> rocshmem_device::Result<bool> {
    // SAFETY: the slot is mapped. Its caller leaves it alone from its release of `pending`, which
    // this acquires, until this releases it in turn.
    unsafe {
        let pending = AtomicU32::from_ptr(&raw mut (*slot).pending);
        if pending.load(Ordering::Acquire) == 0 {
            return Ok(false);
        }
        let request = read_released(slot);
        let atomic = Atomic {
            op: AtomicOp::from_code(request.op).ok_or_else(|| malformed(&request))?,
            width: request.width as usize,
            operand: request.operand,
            compare: request.compare,
        };
        let result = execute(request.offset as usize, atomic)?;
        (&raw mut (*slot).result).write_volatile(result);
        pending.store(0, Ordering::Release);
    }
    Ok(true)
}

/// Does atomics on this PE's heap, for the service thread and for the proxy.
pub(crate) struct Executor {
    /// Its lock makes the two one agent. Absent on a host heap, and if kernels are the agent.
    copier: Option<Mutex<Copier>>,
    memory: Arc<Memory>,
}

impl Executor {
    pub fn new(memory: Arc<Memory>, device: &dyn Device, agent: Agent) -> Result<Arc<Self>> {
        let copies = agent == Agent::Service && !memory.is_host_heap();
        let copier = copies
            .then(|| Copier::new(device))
            .transpose()?
            .map(Mutex::new);
        Ok(Arc::new(Self { copier, memory }))
    }

    pub fn copier(&self) -> Option<&Mutex<Copier>> {
        self.copier.as_ref()
    }

    /// Gives the word's earlier bits, except after a set.
    pub fn execute(&self, offset: usize, atomic: Atomic) -> rocshmem_device::Result<u64> {
        let (memory, width) = (&self.memory, atomic.width);
        // The team slots have offsets below 0.
        let is_in_slots = offset.wrapping_neg().wrapping_sub(1) < memory.origin();
        let is_word = matches!(width, 4 | 8) && offset.is_multiple_of(width);
        if !(is_word && (is_in_slots || memory.holds(offset, width))) {
            return Err(malformed(&(offset, atomic)));
        }
        let word = memory.heap(memory.my_pe()).plus(offset);
        if !memory.is_host_heap() {
            let mut copier = self.copier.as_ref().expect("this is the agent").lock();
            let (address, is_set) = (word.kernel, atomic.op == AtomicOp::Set);
            // SAFETY: the word is aligned and inside the heap.
            return unsafe {
                let earlier = if is_set {
                    0
                } else {
                    copier.load(address, width)?
                };
                let bits = atomic.applied_to(earlier);
                if is_set || bits != earlier {
                    copier.store(&[Store {
                        address,
                        width,
                        bits,
                    }])?;
                }
                copier.settle().map(|()| earlier)
            };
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
}

fn malformed(request: &dyn std::fmt::Debug) -> rocshmem_device::Error {
    rocshmem_device::Error(format!("a peer asked for a malformed atomic: {request:?}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The other thread plays the kernel.
    #[test]
    fn each_request_gets_its_own_answer() {
        const REQUESTS: u64 = 500;
        let mut slot = ServiceSlot {
            op: AtomicOp::Add as u32,
            ..ServiceSlot::default()
        };
        let address = &raw mut slot as usize;
        let slot = || address as *mut ServiceSlot;
        // SAFETY: the slot outlives both threads, and is this one's while `pending` is 0.
        let call = |operand| unsafe {
            let pending = AtomicU32::from_ptr(&raw mut (*slot()).pending);
            (*slot()).operand = operand;
            pending.store(1, Ordering::Release);
            while pending.load(Ordering::Acquire) != 0 {
                thread::yield_now();
            }
            (*slot()).result
        };
        thread::scope(|scope| {
            let caller = scope.spawn(|| (0..REQUESTS).map(call).eq(1..=REQUESTS));
            while !caller.is_finished() {
                // SAFETY: the slot outlives both threads, and only this one answers.
                unsafe { answer(slot(), |_, atomic| Ok(atomic.applied_to(1))) }.unwrap();
                thread::yield_now();
            }
            assert!(caller.join().unwrap());
        });
    }
}
