//! Delivers many small writes to a device heap with one kernel, where a copy for each would take
//! microseconds. The kernel cannot start on a full GPU, so it can be called off.

use std::mem::offset_of;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::{Duration, Instant};

use bytemuck::bytes_of;
use rocshmem_abi::{SCATTER_ENDED, ScatterOffer, SmallWrite};
use rocshmem_device::{Device, Duty, Kernel, Shape, Stream};
use rocshmem_net::{Pinned, Result};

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
    heap: u64,
    /// A kernel that was called off may not have run yet.
    is_called_off: bool,
}

impl Scatter {
    pub fn new(device: &dyn Device, kernel: Box<dyn Kernel>, heap: u64) -> Result<Self> {
        let bytes = size_of::<ScatterOffer>() + MOST_WRITES * size_of::<SmallWrite>();
        Ok(Self {
            stream: device.create_stream_for(Duty::OptionalKernels)?,
            kernel,
            memory: Pinned::new(device, bytes)?,
            heap,
            is_called_off: false,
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

    /// Does all of the writes, which lie in the heap, or none.
    pub fn run(&mut self, writes: &[SmallWrite]) -> Result<bool> {
        if writes.len() > MOST_WRITES || (self.is_called_off && !self.has_ended()?) {
            return Ok(false);
        }
        let offer = self.memory.host() as *mut ScatterOffer;
        let (address, count) = (self.memory.kernel(), writes.len() as u32);
        // SAFETY: the memory has room, and no kernel uses it now. These are the kernel's parameters.
        unsafe {
            offer.write(ScatterOffer::default());
            offer
                .add(1)
                .cast::<SmallWrite>()
                .copy_from(writes.as_ptr(), writes.len());
            let arguments = [bytes_of(&self.heap), bytes_of(&address), bytes_of(&count)];
            self.stream.launch(&*self.kernel, &SHAPE, &arguments)?;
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
            // Dekker's protocol: each side stores its flag and then loads the other's, so a kernel
            // that is not seen to have started finds the offer withdrawn.
            self.word(offset_of!(ScatterOffer, withdrawn))
                .store(1, Ordering::SeqCst);
        }
        self.is_called_off = !has_started();
        if self.is_called_off {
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
