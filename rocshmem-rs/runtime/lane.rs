//! How a blocking host call reaches the heap: directly on a host heap, and otherwise through a
//! stream of its own, so that host threads never wait for each other.

mod device_memory;
mod queues;

use std::ptr;
use std::sync::atomic::{AtomicU8, AtomicU16, AtomicU32, AtomicU64, Ordering, fence};

use rocshmem_device::{Device, HostMemory, Region, Stream};
use rocshmem_net::Way;

pub(super) use self::queues::Bypass;
use self::queues::Queues;
pub(crate) use self::queues::Work;
use super::Runtime;
use super::builtin::Calls;
use super::network::in_heap;
use crate::Result;

/// The most that one built-in kernel takes from or gives to the host.
pub(crate) const SCRATCH_BYTES: usize = 256 << 10;

pub(crate) struct Lane {
    /// With the scratch memory's registration. Absent on a host heap.
    device: Option<(Queues, Box<dyn Region>)>,
    scratch: HostMemory,
}

impl Lane {
    pub fn new(device: &dyn Device, is_direct: bool) -> rocshmem_device::Result<Self> {
        let mut lane = Self {
            device: None,
            scratch: HostMemory::new(SCRATCH_BYTES)?,
        };
        if !is_direct {
            // SAFETY: these are whole pages, and the lane drops them after their registration.
            let registration =
                unsafe { device.register_host(lane.scratch.address(), lane.scratch.bytes()) }?;
            lane.device = Some((Queues::new(device)?, registration));
        }
        Ok(lane)
    }

    fn stream(&self) -> Option<&dyn Stream> {
        self.device.as_ref().map(|(queues, _)| queues.stream())
    }

    fn queues(&mut self) -> &mut Queues {
        &mut self.device.as_mut().expect("a lane on the device").0
    }

    /// # Safety
    /// Both ranges are valid for this lane's side, and apart.
    unsafe fn copy(&self, dest: u64, source: u64, bytes: usize) -> rocshmem_device::Result<()> {
        // SAFETY: the caller's promise, which holds until the copy has completed.
        unsafe {
            match self.stream() {
                _ if bytes == 0 => {}
                Some(stream) => return stream.copy(dest, source, bytes).and(stream.synchronize()),
                None => copy_shared(dest as *mut u8, source as *const u8, bytes),
            }
        }
        Ok(())
    }

    /// # Safety
    /// `dest` has room, and is nobody's Rust reference.
    pub unsafe fn upload(&self, dest: u64, bytes: &[u8]) -> rocshmem_device::Result<()> {
        let mut source = bytes.as_ptr();
        // SAFETY: the caller vouches for the destination, and the scratch memory has room.
        unsafe {
            if let Some(scratch) = self.staging(bytes.len()) {
                scratch.copy_from(source, bytes.len());
                source = scratch;
            }
            self.copy(dest, source as u64, bytes.len())
        }
    }

    /// # Safety
    /// `source` has that many bytes.
    pub unsafe fn download(&self, bytes: &mut [u8], source: u64) -> rocshmem_device::Result<()> {
        let dest = self.staging(bytes.len());
        // SAFETY: the caller vouches for the source, and the scratch memory has room.
        unsafe {
            self.copy(
                dest.unwrap_or(bytes.as_mut_ptr()) as u64,
                source,
                bytes.len(),
            )?;
            if let Some(scratch) = dest {
                scratch.copy_to(bytes.as_mut_ptr(), bytes.len());
            }
        }
        Ok(())
    }

    /// The scratch memory, if a copy of that size should pass through it. Only from registered
    /// memory is a copy sure to be a copy engine's, which moves whole words and needs no free
    /// multiprocessor.
    fn staging(&self, bytes: usize) -> Option<*mut u8> {
        (self.device.is_some() && bytes <= SCRATCH_BYTES).then(|| self.scratch.address() as *mut u8)
    }
}

/// Copies to or from memory that others may access meanwhile. A lone word moves in one access,
/// because somebody may be waiting on it.
///
/// # Safety
/// Both ranges are valid, and apart.
#[inline]
unsafe fn copy_shared(dest: *mut u8, source: *const u8, bytes: usize) {
    macro_rules! move_word {
        ($atomic:ident) => {
            $atomic::from_ptr(dest.cast()).store(
                $atomic::from_ptr(source.cast_mut().cast()).load(Ordering::Relaxed),
                Ordering::Relaxed,
            )
        };
    }
    let aligned = (dest as usize | source as usize).is_multiple_of(bytes);
    // SAFETY: the caller's promise, and the words are aligned.
    unsafe {
        match bytes {
            1 => move_word!(AtomicU8),
            2 if aligned => move_word!(AtomicU16),
            4 if aligned => move_word!(AtomicU32),
            8 if aligned => move_word!(AtomicU64),
            _ => ptr::copy_nonoverlapping(source, dest, bytes),
        }
    }
}

impl Runtime {
    /// Lends a lane for the heap. The job fails if `call` does.
    #[inline]
    fn with_lane<T>(
        &self,
        work: Work,
        call: impl FnOnce(&Lane) -> rocshmem_device::Result<T>,
    ) -> Result<T> {
        match self.memory.is_host_heap {
            true => self.lend(true, |lane| call(lane)),
            false => self.with_device_lane(work, call),
        }
    }

    /// The same for the device's memory, wherever the heap is.
    fn with_device_lane<T>(
        &self,
        work: Work,
        call: impl FnOnce(&Lane) -> rocshmem_device::Result<T>,
    ) -> Result<T> {
        self.lend(false, |lane| {
            lane.queues().pick(self, work)?;
            call(lane)
        })
    }

    fn lend<T>(
        &self,
        is_direct: bool,
        call: impl FnOnce(&mut Lane) -> rocshmem_device::Result<T>,
    ) -> Result<T> {
        self.watch.check()?;
        let idle = {
            let mut lanes = self.lanes.lock();
            let found = lanes
                .iter()
                .rposition(|lane| lane.device.is_none() == is_direct);
            found.map(|index| lanes.swap_remove(index))
        };
        let lane = idle.map_or_else(|| Lane::new(&*self.device, is_direct), Ok);
        let mut lane = self.watch.fail_on_error(lane)?;
        let result = call(&mut lane);
        self.lanes.lock().push(lane);
        let value = self.watch.fail_on_error(result)?;
        // Acquire: what follows a read that saw a flag sees what preceded the flag.
        fence(Ordering::Acquire);
        self.watch.check().map(|()| value)
    }

    /// Where lanes find a heap offset of `pe`.
    fn lane_address(&self, pe: usize, offset: usize) -> u64 {
        let place = self.memory.heaps[pe].plus(offset);
        if self.memory.is_host_heap {
            place.host
        } else {
            place.kernel
        }
    }

    fn assert_in_heap(&self, offset: usize, bytes: usize) {
        assert!(offset + bytes <= self.memory.slots.end());
    }

    pub fn write(&self, pe: usize, offset: usize, bytes: &[u8]) -> Result<()> {
        self.assert_in_heap(offset, bytes.len());
        if !self.memory.is_mapped(pe) {
            return self
                .with_proxy(|proxy, patience| proxy.write(pe, in_heap(offset), bytes, patience));
        }
        // SAFETY: the range is in a mapped heap, to which safe code has no references.
        self.with_lane(Work::Copies, |lane| unsafe {
            lane.upload(self.lane_address(pe, offset), bytes)
        })
    }

    pub fn read(&self, pe: usize, offset: usize, bytes: &mut [u8]) -> Result<()> {
        self.assert_in_heap(offset, bytes.len());
        if !self.memory.is_mapped(pe) {
            return self
                .with_proxy(|proxy, patience| proxy.read(pe, in_heap(offset), bytes, patience));
        }
        // SAFETY: the range is in a mapped heap.
        self.with_lane(Work::Copies, |lane| unsafe {
            lane.download(bytes, self.lane_address(pe, offset))
        })
    }

    /// Reads words of this PE's that peers may be updating, and tears none.
    pub fn read_words(&self, offset: usize, bytes: &mut [u8], width: usize) -> Result<()> {
        // A copy engine moves whole words; `memcpy` need not.
        let step = if self.memory.is_host_heap {
            width
        } else {
            bytes.len().max(1)
        };
        self.assert_in_heap(offset, bytes.len());
        self.with_lane(Work::Copies, |lane| {
            let addresses = (self.lane_address(self.my_pe(), offset)..).step_by(step);
            // SAFETY: the range is in a mapped heap.
            bytes
                .chunks_mut(step)
                .zip(addresses)
                .try_for_each(|(part, address)| unsafe { lane.download(part, address) })
        })
    }

    /// Copies between two ranges that are apart. Each starts at a PE and an offset. If one PE is not
    /// mapped, the other is this one, and the copy ends with the next quiet.
    pub fn copy(&self, dest: (usize, usize), source: (usize, usize), bytes: usize) -> Result<()> {
        self.assert_in_heap(dest.1.max(source.1), bytes);
        let (to, from) = (in_heap(dest.1), in_heap(source.1));
        for (way, pe, ends) in [
            (Way::Put, dest.0, [to, from]),
            (Way::Get, source.0, [from, to]),
        ] {
            if !self.memory.is_mapped(pe) {
                return self
                    .with_proxy(|proxy, patience| proxy.transfer(way, pe, ends, bytes, patience));
            }
        }
        let [dest, source] = [dest, source].map(|(pe, offset)| self.lane_address(pe, offset));
        // SAFETY: both ranges are in a mapped heap.
        self.with_lane(Work::Kernels, |lane| unsafe {
            lane.copy(dest, source, bytes)
        })
    }

    /// Zeroes a range of this PE's heap.
    pub fn zero(&self, offset: usize, bytes: usize) -> Result<()> {
        let address = self.lane_address(self.my_pe(), offset);
        // SAFETY: callers pass an allocation, which nobody uses yet.
        self.with_lane(Work::Kernels, |lane| unsafe {
            match lane.stream() {
                Some(stream) => stream.zero(address, bytes).and(stream.synchronize()),
                None => {
                    ptr::write_bytes(address as *mut u8, 0, bytes);
                    Ok(())
                }
            }
        })
    }

    /// Runs built-in kernels and waits for them. They find `input` at the address that `calls` is
    /// given, and what they leave there is copied to `output`.
    pub fn call(
        &self,
        input: &[u8],
        output: &mut [u8],
        mut calls: impl FnMut(Calls<'_>, u64) -> rocshmem_device::Result<()>,
    ) -> Result<()> {
        self.call_in_steps(input, output, |on_lane, scratch, _| {
            calls(on_lane, scratch).map(|()| false)
        })
    }

    /// The same for kernels that must each end before the next is queued, since they may wait for
    /// peers while the program blocks a hardware queue. `step` is also given its index, and says
    /// whether another follows.
    pub fn call_in_steps(
        &self,
        input: &[u8],
        output: &mut [u8],
        mut step: impl FnMut(Calls<'_>, u64, usize) -> rocshmem_device::Result<bool>,
    ) -> Result<()> {
        assert!(input.len().max(output.len()) <= SCRATCH_BYTES);
        self.expect_traffic();
        self.lend(self.memory.is_host_heap, |lane| {
            let scratch = lane.scratch.address() as *mut u8;
            // SAFETY: the scratch memory is large enough, and no kernel uses it now.
            unsafe { ptr::copy_nonoverlapping(input.as_ptr(), scratch, input.len()) };
            for index in 0.. {
                let goes_on = match &mut lane.device {
                    Some((queues, scratch)) => {
                        queues.pick(self, Work::Kernels)?;
                        let goes_on = step(queues.calls(self)?, scratch.address(), index);
                        queues.stream().synchronize().and(goes_on)?
                    }
                    None => step(self.direct_calls(), scratch as u64, index)?,
                };
                if !goes_on {
                    break;
                }
            }
            // SAFETY: the scratch memory is large enough, and its kernels have ended.
            unsafe { ptr::copy_nonoverlapping(scratch, output.as_mut_ptr(), output.len()) };
            Ok(())
        })
    }
}
