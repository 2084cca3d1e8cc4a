//! Makes many small stores to device memory with one kernel, where a copy for each would take
//! microseconds. The kernel cannot start on a full GPU, so the host may withdraw its offer. The
//! kernel sets `started` and then reads `withdrawn`; the host does the reverse. So a kernel that
//! the host has not seen start finds the offer withdrawn, and stores nothing.

use std::mem::offset_of;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::{Duration, Instant};

use rocshmem_abi::{SCATTER_ENDED, ScatterOffer, WordAccess, kernels};

use super::Pinned;
use crate::{Device, Duty, Kernel, Result, Shape, Store, Stream};

const MOST_WRITES: usize = 64 << 10;
const SHAPE: Shape = Shape::new(1, 512);
/// Waiting longer for the kernel than the copies would take gains nothing.
const COPY_TIME: Duration = Duration::from_micros(3);
const LAUNCH_TIME: Duration = Duration::from_micros(100);

pub(super) struct Scatter {
    /// Waits for its kernel before the memory goes.
    stream: Box<dyn Stream>,
    kernel: Box<dyn Kernel>,
    /// A [`ScatterOffer`], and the writes.
    memory: Pinned,
    /// A kernel whose offer was withdrawn may not have run yet.
    is_withdrawn: bool,
}

impl Scatter {
    pub fn new(device: &dyn Device, kernel: Box<dyn Kernel>) -> Result<Self> {
        let bytes = size_of::<ScatterOffer>() + MOST_WRITES * size_of::<WordAccess>();
        Ok(Self {
            stream: device.create_stream_for(Duty::OptionalKernels)?,
            kernel,
            memory: Pinned::new(device, bytes)?,
            is_withdrawn: false,
        })
    }

    fn word(&self, offset: usize) -> &AtomicU32 {
        // SAFETY: it is a field of the offer, which both sides access atomically.
        unsafe { AtomicU32::from_ptr((self.memory.host() as usize + offset) as *mut u32) }
    }

    /// Whether the last kernel is done with the memory. Asking the driver could wait for its lock.
    fn has_ended(&self) -> Result<bool> {
        if self.stream.is_idle() {
            self.stream.synchronize()?;
        }
        // Acquire: pairs with the kernel's release after its writes.
        Ok(self
            .word(offset_of!(ScatterOffer, started))
            .load(Ordering::Acquire)
            == SCATTER_ENDED)
    }

    /// Does all of the stores, in any order, or none.
    ///
    /// # Safety
    /// `new` was given `rocshmem_scatter`, and these are aligned words that kernels can reach.
    pub unsafe fn run(&mut self, writes: &[Store]) -> Result<bool> {
        if writes.len() > MOST_WRITES || (self.is_withdrawn && !self.has_ended()?) {
            return Ok(false);
        }
        let offer = self.memory.host() as *mut ScatterOffer;
        let count = writes.len() as u32;
        // SAFETY: the memory has room, and no kernel uses it now. The caller vouches for the rest.
        unsafe {
            offer.write(ScatterOffer::default());
            let list = offer.add(1).cast::<WordAccess>();
            for (index, store) in writes.iter().enumerate() {
                list.add(index).write(store.into());
            }
            let call = kernels::Scatter(self.memory.kernel(), count);
            self.stream.call(&*self.kernel, SHAPE, call)?;
        }
        let has_started = || {
            self.word(offset_of!(ScatterOffer, started))
                .load(Ordering::SeqCst)
                != 0
        };
        let deadline = Instant::now() + LAUNCH_TIME + COPY_TIME * count;
        while !has_started() && Instant::now() < deadline {
            std::hint::spin_loop();
        }
        if !has_started() {
            // SeqCst, here and in `has_started`: the load must not pass this store.
            self.word(offset_of!(ScatterOffer, withdrawn))
                .store(1, Ordering::SeqCst);
        }
        self.is_withdrawn = !has_started();
        if self.is_withdrawn {
            return Ok(false);
        }
        while !self.has_ended()? {
            std::hint::spin_loop();
        }
        Ok(self
            .word(offset_of!(ScatterOffer, taken))
            .load(Ordering::Acquire)
            != 0)
    }
}
