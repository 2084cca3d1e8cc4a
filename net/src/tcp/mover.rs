//! Copies between the engine's staging memory and this PE's regions.

use std::ptr;
use std::sync::Arc;
use std::sync::atomic::{AtomicU8, AtomicU16, AtomicU32, AtomicU64, Ordering, fence};

use parking_lot::MutexGuard;
use rocshmem_abi::{REGION_HEAP, REGIONS, SmallWrite};
use rocshmem_device::Store;

use crate::extents::Extents;
use crate::{Copier, Location, RegionInfo, Result, Setup, Target};

/// Fewer small writes land one by one sooner than a kernel starts.
const WORTH_A_SCATTER: usize = 32;
/// Up to this size, a copy goes word by word: somebody may be waiting on any of them.
const SHORT: usize = 32;

/// A copy is done only after [`settle`](Self::settle).
pub(super) struct Mover {
    pub extents: Extents,
    pub target: Arc<dyn Target>,
    regions: [RegionInfo; REGIONS as usize],
    /// Small writes to a device heap since the last fence.
    small: Vec<SmallWrite>,
}

impl Mover {
    pub fn new(setup: &Setup) -> Self {
        Self {
            extents: Extents::of(&setup.regions),
            target: setup.target.clone(),
            regions: setup.regions,
            small: Vec::new(),
        }
    }

    /// # Safety
    /// `payload` stays as it is until this has settled.
    pub unsafe fn deliver(&mut self, to: Location, payload: &[u8]) -> Result<()> {
        let (address, on_device) = self.locate(to, payload.len());
        let width = payload.len().min(8);
        let is_words = payload.len().is_power_of_two() && to.offset.is_multiple_of(width as u64);
        if on_device && is_words && payload.len() <= 16 {
            for (word, offset) in payload.chunks(width).zip((to.offset..).step_by(width)) {
                let mut value = [0; 8];
                value[..width].copy_from_slice(word);
                self.small
                    .push(SmallWrite::new(offset, width, u64::from_le_bytes(value)));
            }
            return Ok(());
        }
        self.issue_small_writes()?;
        // SAFETY: the destination is in a region, and the caller keeps the source.
        unsafe { self.copy(address, payload.as_ptr() as u64, payload.len(), on_device) }
    }

    /// # Safety
    /// `to` has room for `bytes`, and nobody touches them until this has settled.
    pub unsafe fn collect(&mut self, to: *mut u8, from: Location, bytes: usize) -> Result<()> {
        let (address, on_device) = self.locate(from, bytes);
        // SAFETY: the source is in a region, and the caller vouches for the destination.
        unsafe { self.copy(to as u64, address, bytes, on_device) }
    }

    /// Earlier copies take effect before a later copy or atomic at `next`.
    pub fn fence(&mut self, next: Location) -> Result<()> {
        // The copier orders its own work, and not the host's.
        if self.regions[next.region as usize].on_device {
            self.issue_small_writes()
        } else {
            self.settle()
        }
    }

    pub fn settle(&mut self) -> Result<()> {
        self.issue_small_writes()?;
        if let Some(copier) = self.target.copier() {
            copier.lock().settle()?;
        }
        // The host's own copies are ordered against what follows, as the copier's now are.
        fence(Ordering::SeqCst);
        Ok(())
    }

    fn copier(&self) -> MutexGuard<'_, Copier> {
        let copier = self.target.copier();
        copier.expect("a device heap has one").lock()
    }

    fn issue_small_writes(&mut self) -> Result<()> {
        if self.small.is_empty() {
            return Ok(());
        }
        let is_scattered = self.small.len() >= WORTH_A_SCATTER && {
            self.copier().settle()?;
            self.target.scatter(&self.small)?
        };
        if !is_scattered {
            let heap = self.regions[REGION_HEAP as usize].address;
            let stores = self.small.iter().map(|write| Store {
                address: heap + (write.offset_size >> 8),
                width: write.offset_size as u8 as usize,
                bits: write.value,
            });
            // SAFETY: `deliver` has checked that the words are in the heap.
            unsafe { self.copier().store(stores) };
        }
        self.small.clear();
        Ok(())
    }

    fn locate(&self, start: Location, bytes: usize) -> (u64, bool) {
        assert!(self.extents.holds(start, bytes));
        let region = self.regions[start.region as usize];
        (region.address + start.offset, region.on_device)
    }

    /// # Safety
    /// Both ranges are valid until this has settled, and apart.
    unsafe fn copy(&mut self, to: u64, from: u64, bytes: usize, on_device: bool) -> Result<()> {
        macro_rules! copy_words {
            ($atomic:ident) => {
                for at in (0..bytes as u64).step_by(size_of::<$atomic>()) {
                    let word = $atomic::from_ptr((from + at) as *mut _).load(Ordering::Relaxed);
                    $atomic::from_ptr((to + at) as *mut _).store(word, Ordering::Relaxed);
                }
            };
        }
        // SAFETY: the caller's promise. Each word is aligned to its size.
        unsafe {
            match (to | from | bytes as u64).trailing_zeros() {
                _ if on_device => self.copier().copy(to, from, bytes)?,
                _ if bytes > SHORT => {
                    ptr::copy_nonoverlapping(from as *const u8, to as *mut u8, bytes)
                }
                0 => copy_words!(AtomicU8),
                1 => copy_words!(AtomicU16),
                2 => copy_words!(AtomicU32),
                _ => copy_words!(AtomicU64),
            }
        }
        Ok(())
    }
}
