//! A kernel that polls host memory, and makes a few small accesses for the host sooner than the
//! driver does. It is launched only while requests come in quick succession, and soon ends by
//! itself, so it hardly delays a program's kernels or its device-wide synchronize. Nothing waits
//! for it to start, which it cannot on a full GPU.
//!
//! The host writes one request at a time to a [`PollArea`], as packets that carry its number, and
//! only while the area says that the kernel runs. The kernel replies with the same number. If it
//! stops without a reply, the request is never carried out: the next kernel starts at a later number.

use std::mem::offset_of;
use std::sync::atomic::{AtomicU32, AtomicU64, Ordering};
use std::time::{Duration, Instant};

use rocshmem_abi::{
    POLLED_ACCESSES, POLLED_LOAD, POLLER_LAUNCHED, POLLER_RUNNING, POLLER_STOPPED, Packet,
    PollArea, WordAccess, kernels,
};

use super::Pinned;
use super::spin::Spin;
use crate::{Device, Duty, Kernel, Result, Shape, Store, Stream};

/// No longer than the pause after which the kernel ends.
const QUICK: Duration = Duration::from_micros(100);
/// A kernel that needs the whole GPU may have to wait for that pause, so it takes this many quick
/// requests to launch one.
const WORTH_A_LAUNCH: u32 = 64;
/// A kernel that takes longer has been descheduled, or the device has failed.
const REPLY_TIME: Duration = Duration::from_millis(1);

/// The host's side of the polling kernel.
pub struct Poller {
    /// Waits for its kernel before the area goes.
    stream: Box<dyn Stream>,
    kernel: Box<dyn Kernel>,
    area: Pinned,
    /// That of the last request.
    number: u32,
    last_request: Instant,
    quick_requests: u32,
}

impl Poller {
    /// # Errors
    /// The driver refuses a stream or memory.
    ///
    /// # Safety
    /// `kernel` is the built-in `rocshmem_poll`.
    pub unsafe fn new(device: &dyn Device, kernel: Box<dyn Kernel>) -> Result<Self> {
        Ok(Self {
            stream: device.create_stream_for(Duty::OptionalKernels)?,
            kernel,
            area: Pinned::new(device, size_of::<PollArea>())?,
            number: 0,
            last_request: Instant::now(),
            quick_requests: 0,
        })
    }

    /// Completes the stores in their order, or does none and gives false.
    ///
    /// # Errors
    /// The driver has failed.
    ///
    /// # Safety
    /// They are to aligned words that kernels can reach.
    pub unsafe fn store(&mut self, stores: &[Store]) -> Result<bool> {
        let fits = stores.len() <= POLLED_ACCESSES as usize;
        Ok(fits && self.request(stores)?.is_some())
    }

    /// Reads a word, if the kernel is there to do it.
    ///
    /// # Errors
    /// The driver has failed.
    ///
    /// # Safety
    /// It is an aligned word that kernels can reach.
    pub unsafe fn load(&mut self, address: u64, width: usize) -> Result<Option<u64>> {
        self.request(&[Store {
            address,
            width: width | POLLED_LOAD as usize,
            bits: 0,
        }])
    }

    fn request(&mut self, accesses: &[Store]) -> Result<Option<u64>> {
        if self.state().load(Ordering::Relaxed) != POLLER_RUNNING {
            self.note_request();
            return self.launch_if_worthwhile().map(|()| None);
        }
        self.number = self.number.wrapping_add(1);
        for index in 0..POLLED_ACCESSES as usize {
            let access: WordAccess = accesses.get(index).map(Into::into).unwrap_or_default();
            let step = index * size_of::<Packet>();
            self.send(offset_of!(PollArea, words) + step, access.address_width);
            self.send(offset_of!(PollArea, values) + step, access.value);
        }
        self.note_request();
        let mut spin = Spin::start();
        loop {
            // Acquire: after this, the kernel's last reply is visible.
            let has_stopped = self.state().load(Ordering::Acquire) != POLLER_RUNNING;
            let reply = self.reply();
            if reply.is_some() || has_stopped {
                return Ok(reply);
            }
            if spin.pause() > REPLY_TIME && self.stream.is_idle() {
                self.stream.synchronize()?;
            }
        }
    }

    fn note_request(&mut self) {
        let now = Instant::now();
        self.quick_requests = match now - self.last_request < QUICK {
            true => self.quick_requests.saturating_add(1),
            false => 0,
        };
        self.last_request = now;
    }

    fn launch_if_worthwhile(&mut self) -> Result<()> {
        if self.quick_requests < WORTH_A_LAUNCH
            || self.state().load(Ordering::Acquire) != POLLER_STOPPED
        {
            return Ok(());
        }
        self.state().store(POLLER_LAUNCHED, Ordering::Relaxed);
        let call = kernels::Poll(self.area.kernel(), self.number.wrapping_add(1));
        let shape = Shape::new(1, POLLED_ACCESSES);
        // SAFETY: `new` was given that kernel, and the area outlives it.
        unsafe { self.stream.call(&*self.kernel, shape, call) }
    }

    fn state(&self) -> &AtomicU32 {
        let address = self.area.host() as usize + offset_of!(PollArea, state);
        // SAFETY: it is a field of the area, which both sides access atomically.
        unsafe { AtomicU32::from_ptr(address as *mut u32) }
    }

    fn packet(&self, offset: usize) -> &[AtomicU64; 2] {
        // SAFETY: callers name a packet of the area, whose words both sides access atomically.
        unsafe { &*((self.area.host() as usize + offset) as *const [AtomicU64; 2]) }
    }

    fn send(&self, offset: usize, payload: u64) {
        let halves = [payload & u64::from(u32::MAX), payload >> 32];
        for (word, half) in self.packet(offset).iter().zip(halves) {
            // Release: the access follows whatever this thread has completed.
            word.store(u64::from(self.number) << 32 | half, Ordering::Release);
        }
    }

    fn reply(&self) -> Option<u64> {
        let packet = self.packet(offset_of!(PollArea, reply));
        // Acquire: pairs with the kernel's fence after the accesses.
        let [low, high] = packet.each_ref().map(|word| word.load(Ordering::Acquire));
        let is_whole = [low, high].map(|word| (word >> 32) as u32) == [self.number; 2];
        is_whole.then_some(high << 32 | low & u64::from(u32::MAX))
    }
}
