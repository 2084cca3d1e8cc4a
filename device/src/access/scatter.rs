//! Makes many small stores or atomics on device memory with one kernel, where a copy for each would take
//! microseconds. The kernel cannot start on a full GPU, so the host may withdraw its offer. The
//! kernel sets `started` and then reads `withdrawn`; the host does the reverse. So a kernel that
//! the host has not seen start finds the offer withdrawn, and does nothing.

use std::mem::offset_of;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;

use rocshmem_abi::{SCATTER_ENDED, ScatterOffer, WordAccess, WordAtomic, kernels};

use super::Pinned;
use super::spin::Spin;
use crate::{Device, Duty, Kernel, Result, Shape, Store, Stream};

/// Room for the work that follows an offer.
const LIST_BYTES: usize = 1 << 20;
const SHAPE: Shape = Shape::new(1, 512);
/// Waiting longer for the kernel than the copies would take gains nothing.
const COPY_TIME: Duration = Duration::from_micros(3);
const LAUNCH_TIME: Duration = Duration::from_micros(100);

pub(super) struct Scatter {
    /// Waits for its kernel before the memory goes.
    stream: Box<dyn Stream>,
    for_stores: Box<dyn Kernel>,
    for_atomics: Box<dyn Kernel>,
    /// A [`ScatterOffer`], and the work.
    memory: Pinned,
    /// A kernel whose offer was withdrawn may not have run yet.
    is_withdrawn: bool,
}

impl Scatter {
    pub fn new(
        device: &dyn Device,
        for_stores: Box<dyn Kernel>,
        for_atomics: Box<dyn Kernel>,
    ) -> Result<Self> {
        let bytes = size_of::<ScatterOffer>() + LIST_BYTES;
        Ok(Self {
            stream: device.create_stream_for(Duty::OptionalKernels)?,
            for_stores,
            for_atomics,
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
    pub unsafe fn store(&mut self, writes: &[Store]) -> Result<bool> {
        let Some(count) = self.fill(writes.iter().map(WordAccess::from))? else {
            return Ok(false);
        };
        let call = kernels::Scatter(self.memory.kernel(), count);
        // SAFETY: the offer is filled in. The caller vouches for the kernel and the words.
        unsafe { self.stream.call(&*self.for_stores, SHAPE, call) }?;
        self.await_offer(count)
    }

    /// Does all of the atomics, in any order, and leaves each one's result in it; or does none.
    ///
    /// # Safety
    /// `new` was given `rocshmem_apply_atomics`, and these are on aligned words that kernels can reach.
    pub unsafe fn apply(&mut self, atomics: &mut [WordAtomic]) -> Result<bool> {
        let Some(count) = self.fill(atomics.iter().copied())? else {
            return Ok(false);
        };
        let call = kernels::ApplyAtomics(self.memory.kernel(), count);
        // SAFETY: the offer is filled in. The caller vouches for the kernel and the words.
        unsafe { self.stream.call(&*self.for_atomics, SHAPE, call) }?;
        let is_taken = self.await_offer(count)?;
        if is_taken {
            // SAFETY: the list has that many, and its kernel has ended.
            unsafe {
                self.list::<WordAtomic>()
                    .copy_to(atomics.as_mut_ptr(), atomics.len())
            };
        }
        Ok(is_taken)
    }

    fn list<T>(&self) -> *mut T {
        (self.memory.host() as usize + size_of::<ScatterOffer>()) as *mut T
    }

    /// Makes an offer of `work` and gives its length, unless that does not fit or the memory is in use.
    fn fill<T>(&mut self, work: impl ExactSizeIterator<Item = T>) -> Result<Option<u32>> {
        let count = work.len();
        if count * size_of::<T>() > LIST_BYTES || (self.is_withdrawn && !self.has_ended()?) {
            return Ok(None);
        }
        // SAFETY: the memory has room, and no kernel uses it now.
        unsafe {
            (self.memory.host() as *mut ScatterOffer).write(ScatterOffer::default());
            for (index, item) in (0..count).zip(work) {
                self.list::<T>().add(index).write(item);
            }
        }
        Ok(Some(count as u32))
    }

    /// Whether the kernel that has just been launched has done the work. If not, it never will.
    fn await_offer(&mut self, count: u32) -> Result<bool> {
        let has_started = || {
            self.word(offset_of!(ScatterOffer, started))
                .load(Ordering::SeqCst)
                != 0
        };
        let mut spin = Spin::start();
        while !has_started() && spin.pause() < LAUNCH_TIME + COPY_TIME * count {}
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
            spin.pause();
        }
        Ok(self
            .word(offset_of!(ScatterOffer, taken))
            .load(Ordering::Acquire)
            != 0)
    }
}
