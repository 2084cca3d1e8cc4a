//! The host's end of the ring through which kernels hand over their operations.
//!
//! A kernel takes the next number, waits until `taken` shows that its slot is free, fills the slot,
//! and releases the number into it. The host takes the slots in order, and counts them in `taken`.

use std::sync::atomic::{AtomicU64, Ordering};

use rocshmem_abi::{STRICT_PAYLOAD, STRICT_SLOTS, StrictQueue, StrictRequest, StrictSlot};
use rocshmem_device::Device;
use rocshmem_device::access::Pinned;

const SLOTS: u64 = STRICT_SLOTS as u64;
const SLOT_BYTES: usize = size_of::<StrictSlot>() + STRICT_PAYLOAD as usize;

/// One thread at a time may take requests.
pub(super) struct Ring {
    memory: Pinned,
}

macro_rules! counters {
    ($($field:ident),*) => {$(
        pub fn $field(&self) -> &AtomicU64 {
            let queue = self.memory.host() as *mut StrictQueue;
            // SAFETY: the word is mapped while `self` lives, and only accessed atomically.
            unsafe { AtomicU64::from_ptr(&raw mut (*queue).$field) }
        }
    )*};
}

impl Ring {
    pub fn new(device: &dyn Device) -> rocshmem_device::Result<Self> {
        let bytes = size_of::<StrictQueue>() + SLOTS as usize * SLOT_BYTES;
        Pinned::new(device, bytes).map(|memory| Self { memory })
    }

    /// Where kernels find it.
    pub fn address(&self) -> u64 {
        self.memory.kernel()
    }

    counters!(taken, delivered, has_pointers);

    fn slot(&self, number: u64) -> *mut StrictSlot {
        let offset = size_of::<StrictQueue>() + (number % SLOTS) as usize * SLOT_BYTES;
        (self.memory.host() as usize + offset) as *mut StrictSlot
    }

    fn is_written(&self, number: u64) -> bool {
        // SAFETY: as for the counters. Acquire: pairs with the kernel's release of the slot.
        unsafe { AtomicU64::from_ptr(&raw mut (*self.slot(number)).number) }.load(Ordering::Acquire)
            == number
    }

    /// The number of the last request that has been written. Earlier ones may not have been yet.
    pub fn last_written(&self) -> u64 {
        let taken = self.taken().load(Ordering::Relaxed);
        (taken + 1..=taken + SLOTS)
            .rfind(|&number| self.is_written(number))
            .unwrap_or(taken)
    }

    /// Gives `serve` the next request and its slot's payload. `None` if there is none yet.
    pub fn take<T>(&self, serve: impl FnOnce(StrictRequest, &[u8]) -> T) -> Option<T> {
        let number = self.taken().load(Ordering::Relaxed) + 1;
        if !self.is_written(number) {
            return None;
        }
        let slot = self.slot(number);
        // SAFETY: no kernel writes to the slot again before the store below.
        let result = unsafe {
            let payload = std::slice::from_raw_parts(slot.add(1).cast(), STRICT_PAYLOAD as usize);
            serve((*slot).request, payload)
        };
        // Release: the kernel that sees it sees what was delivered, and may reuse the slot.
        self.taken().store(number, Ordering::Release);
        Some(result)
    }
}

#[cfg(test)]
mod tests {
    use std::thread;

    use rocshmem_device::{Backend, Choice};

    use super::*;

    /// Writes request `number` as a kernel does, with the number as its operand and its payload.
    fn post(queue: &Ring, number: u64) {
        while queue.taken().load(Ordering::Acquire) + SLOTS < number {
            thread::yield_now();
        }
        let slot = queue.slot(number);
        // SAFETY: the slot's last request has been taken, so it is this thread's until the release.
        unsafe {
            (*slot).request.operand = number;
            slot.add(1).cast::<u64>().write(number);
            AtomicU64::from_ptr(&raw mut (*slot).number).store(number, Ordering::Release);
        }
    }

    #[test]
    fn requests_of_several_threads_are_taken_whole_and_in_order() {
        const THREADS: u64 = 3;
        let device = Backend::Cpu.driver().unwrap().open(Choice::ordinal(0), 64);
        let (queue, posted) = (Ring::new(&*device.unwrap()).unwrap(), AtomicU64::new(1));
        let read = |request: StrictRequest, payload: &[u8]| {
            [request.operand, bytemuck::pod_read_unaligned(&payload[..8])]
        };
        let mut taken = Vec::new();
        thread::scope(|scope| {
            for _ in 0..THREADS {
                scope.spawn(|| {
                    (0..SLOTS).for_each(|_| post(&queue, posted.fetch_add(1, Ordering::Relaxed)));
                });
            }
            while taken.len() < (THREADS * SLOTS) as usize {
                queue
                    .take(read)
                    .map_or_else(thread::yield_now, |words| taken.push(words));
            }
        });
        assert!(
            taken
                .into_iter()
                .eq((1..=THREADS * SLOTS).map(|number| [number; 2]))
        );
    }
}
