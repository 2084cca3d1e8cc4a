//! A kernel that does a few small accesses to a device heap for the host, sooner than the driver
//! does them. It is started only while those come in quick succession, and soon ends by itself,
//! so it is little in the way of a program's kernels and of its device-wide synchronize. Nothing
//! waits for it to start, which it cannot on a full GPU.

use std::mem::offset_of;
use std::sync::atomic::{AtomicU32, AtomicU64, Ordering};
use std::time::{Duration, Instant};

use bytemuck::bytes_of;
use rocshmem_abi::{
    PORTER_ABSENT, PORTER_ACCESSES, PORTER_CALLED, PORTER_LOAD, PORTER_PRESENT, Packet, PorterDesk,
    SmallWrite,
};
use rocshmem_device::{Device, Duty, Kernel, Result, Shape, Store, Stream};

use crate::Pinned;

/// No longer than the pause after which the kernel ends.
const QUICK: Duration = Duration::from_micros(100);
/// A kernel that needs the whole GPU may have to wait for that pause. So many orders pay for it.
const WORTH_A_CALL: u32 = 64;
/// A kernel that takes longer has been descheduled, or the device has failed.
const ANSWER_TIME: Duration = Duration::from_millis(1);

/// The host's side of the kernel.
pub struct Porter {
    /// Waits for its kernel before the desk goes.
    stream: Box<dyn Stream>,
    kernel: Box<dyn Kernel>,
    desk: Pinned,
    heap: u64,
    /// The number of the last order.
    order: u32,
    last_wish: Instant,
    quick_wishes: u32,
}

impl Porter {
    /// # Errors
    /// The driver refuses a stream or memory.
    ///
    /// # Safety
    /// `kernel` is `rocshmem_porter`, and `heap` the address of a heap in kernels.
    pub unsafe fn new(
        device: &dyn Device,
        kernel: Box<dyn Kernel>,
        heap: u64,
    ) -> crate::Result<Self> {
        Ok(Self {
            stream: device.create_stream_for(Duty::OptionalKernels)?,
            kernel,
            desk: Pinned::new(device, size_of::<PorterDesk>())?,
            heap,
            order: 0,
            last_wish: Instant::now(),
            quick_wishes: 0,
        })
    }

    /// Completes the stores in their order, or does none and gives false.
    ///
    /// # Errors
    /// The driver has failed.
    ///
    /// # Safety
    /// They are to aligned words of the heap.
    pub unsafe fn store(&mut self, stores: &[Store]) -> Result<bool> {
        let mut accesses = [SmallWrite::default(); PORTER_ACCESSES as usize];
        if stores.len() > accesses.len() {
            return Ok(false);
        }
        for (access, store) in accesses.iter_mut().zip(stores) {
            *access = SmallWrite::new(store.address - self.heap, store.width, store.bits);
        }
        Ok(self.ask(&accesses)?.is_some())
    }

    /// Reads a word, if the kernel is there to do it.
    ///
    /// # Errors
    /// The driver has failed.
    ///
    /// # Safety
    /// It is an aligned word of the heap.
    pub unsafe fn load(&mut self, address: u64, width: usize) -> Result<Option<u64>> {
        let mut accesses = [SmallWrite::default(); PORTER_ACCESSES as usize];
        accesses[0] = SmallWrite::new(address - self.heap, width | PORTER_LOAD as usize, 0);
        self.ask(&accesses)
    }

    fn ask(&mut self, accesses: &[SmallWrite]) -> Result<Option<u64>> {
        if self.presence().load(Ordering::Relaxed) != PORTER_PRESENT {
            self.note_wish();
            return self.call_if_worthwhile().map(|()| None);
        }
        self.order = self.order.wrapping_add(1);
        for (index, access) in accesses.iter().enumerate() {
            let step = index * size_of::<Packet>();
            self.seal(offset_of!(PorterDesk, places) + step, access.offset_size);
            self.seal(offset_of!(PorterDesk, values) + step, access.value);
        }
        self.note_wish();
        loop {
            // Acquire: after this, the kernel's last receipt is visible. An order without one is
            // never carried out, since the next kernel starts at a later number.
            let has_left = self.presence().load(Ordering::Acquire) != PORTER_PRESENT;
            let receipt = self.receipt();
            if receipt.is_some() || has_left {
                return Ok(receipt);
            }
            if self.last_wish.elapsed() > ANSWER_TIME && self.stream.is_idle() {
                self.stream.synchronize()?;
            }
        }
    }

    fn note_wish(&mut self) {
        let now = Instant::now();
        self.quick_wishes = match now - self.last_wish < QUICK {
            true => self.quick_wishes.saturating_add(1),
            false => 0,
        };
        self.last_wish = now;
    }

    fn call_if_worthwhile(&mut self) -> Result<()> {
        if self.quick_wishes < WORTH_A_CALL
            || self.presence().load(Ordering::Acquire) != PORTER_ABSENT
        {
            return Ok(());
        }
        self.presence().store(PORTER_CALLED, Ordering::Relaxed);
        let (desk, next) = (self.desk.kernel(), self.order.wrapping_add(1));
        let arguments = [bytes_of(&self.heap), bytes_of(&desk), bytes_of(&next)];
        let shape = Shape::new(1, PORTER_ACCESSES);
        // SAFETY: these are the kernel's parameters, and the desk outlives it.
        unsafe { self.stream.launch(&*self.kernel, &shape, &arguments) }
    }

    fn presence(&self) -> &AtomicU32 {
        let address = self.desk.host() as usize + offset_of!(PorterDesk, presence);
        // SAFETY: it is a field of the desk, which both sides access atomically.
        unsafe { AtomicU32::from_ptr(address as *mut u32) }
    }

    fn packet(&self, offset: usize) -> &[AtomicU64; 2] {
        // SAFETY: callers name a packet of the desk, whose words both sides access atomically.
        unsafe { &*((self.desk.host() as usize + offset) as *const [AtomicU64; 2]) }
    }

    fn seal(&self, offset: usize, payload: u64) {
        for (word, half) in self
            .packet(offset)
            .iter()
            .zip([payload as u32, (payload >> 32) as u32])
        {
            // Release: the access follows whatever this thread has completed.
            word.store(
                u64::from(self.order) << 32 | u64::from(half),
                Ordering::Release,
            );
        }
    }

    fn receipt(&self) -> Option<u64> {
        let packet = self.packet(offset_of!(PorterDesk, receipt));
        // Acquire: pairs with the kernel's fence after the accesses.
        let [low, high] = packet.each_ref().map(|word| word.load(Ordering::Acquire));
        let is_sealed = [low, high].map(|word| (word >> 32) as u32) == [self.order; 2];
        is_sealed.then_some(high << 32 | low & u64::from(u32::MAX))
    }
}
