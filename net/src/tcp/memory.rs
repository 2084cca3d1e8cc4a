//! Copies between the engine's staging memory and this PE's regions.

use std::sync::Arc;
use std::sync::atomic::{Ordering, fence};

use parking_lot::MutexGuard;
use rocshmem_device::Store;
use rocshmem_device::access::{Copier, copy_shared};

use super::batch::Batch;
use crate::{Atomic, Error, Location, Regions, Result, Setup, TargetPe};

/// From this size on, one copy to the device is sooner than the stores of its words.
const WORTH_A_COPY: usize = 1024;
/// Words of longer writes are issued before they outgrow what one scatter kernel takes.
const MOST_WORDS_HELD: usize = 32 << 10;

/// A copy or an atomic is done only after [`settle`](Self::settle).
pub(super) struct LocalMemory {
    pub regions: Arc<Regions>,
    pub target: Arc<dyn TargetPe>,
    /// Small writes to a device heap since the last fence.
    small: Vec<Store>,
    atomics: Batch,
    /// The wanted results of the atomics that have been applied, for the responder to take.
    pub fetched: Vec<u64>,
}

/// The store of a `word` of up to 8 bytes.
fn store_of(address: u64, word: &[u8]) -> Store {
    let mut value = [0; 8];
    value[..word.len()].copy_from_slice(word);
    Store {
        address,
        width: word.len(),
        bits: u64::from_le_bytes(value),
    }
}

impl LocalMemory {
    pub fn new(setup: &Setup) -> Self {
        Self {
            regions: Arc::default(),
            target: setup.target.clone(),
            small: Vec::new(),
            atomics: Batch::default(),
            fetched: Vec::new(),
        }
    }

    /// Starts to copy `payload` into a region.
    ///
    /// # Safety
    /// `payload` stays as it is until this has settled.
    pub unsafe fn write(&mut self, to: Location, payload: &[u8]) -> Result<()> {
        let (address, on_device) = self.locate(to, payload.len())?;
        let width = payload.len().min(8);
        let is_words = payload.len().is_power_of_two() && address.is_multiple_of(width as u64);
        if on_device && is_words && payload.len() <= 16 {
            for (word, address) in payload.chunks(width).zip((address..).step_by(width)) {
                self.small.push(store_of(address, word));
            }
            return Ok(());
        }
        self.issue_small_writes()?;
        // SAFETY: the destination is in a region, and the caller keeps the source.
        unsafe { self.copy(address, payload.as_ptr() as u64, payload.len(), on_device) }
    }

    /// The same, and tears no aligned word.
    ///
    /// # Safety
    /// As for [`write`](Self::write).
    pub unsafe fn write_words(&mut self, to: Location, mut payload: &[u8]) -> Result<()> {
        let (mut address, on_device) = self.locate(to, payload.len())?;
        // A copy engine moves whole words.
        if on_device && payload.len() >= WORTH_A_COPY {
            // SAFETY: the caller keeps the payload.
            return unsafe { self.write(to, payload) };
        }
        if on_device && address.is_multiple_of(8) {
            // The loop below would take five times as long for each of a row's many words.
            let (words, rest) = payload.as_chunks::<8>();
            let store =
                |(index, word): (usize, &[u8; 8])| store_of(address + 8 * index as u64, word);
            self.small.extend(words.iter().enumerate().map(store));
            (address, payload) = (address + size_of_val(words) as u64, rest);
        }
        while let Some(most) = payload.len().checked_ilog2() {
            let (word, rest) = payload.split_at(1 << most.min(address.trailing_zeros()).min(3));
            if on_device {
                self.small.push(store_of(address, word));
            } else {
                // SAFETY: the destination is in a region of host memory.
                unsafe { copy_shared(address, word.as_ptr() as u64, word.len()) };
            }
            (address, payload) = (address + word.len() as u64, rest);
        }
        if self.small.len() >= MOST_WORDS_HELD {
            self.issue_small_writes()?;
        }
        Ok(())
    }

    /// Starts to copy out of a region.
    ///
    /// # Safety
    /// `to` has room for `bytes`, and nobody touches them until this has settled.
    pub unsafe fn read(&mut self, to: *mut u8, from: Location, bytes: usize) -> Result<()> {
        let (address, on_device) = self.locate(from, bytes)?;
        // SAFETY: the source is in a region, and the caller vouches for the destination.
        unsafe { self.copy(to as u64, address, bytes, on_device) }
    }

    /// Starts an atomic, which follows earlier copies and, if it `is_fenced`, earlier atomics.
    pub fn atomic(
        &mut self,
        word: Location,
        atomic: Atomic,
        is_fenced: bool,
        fetches: bool,
    ) -> Result<()> {
        if !self.atomics.admits(word, is_fenced) {
            self.apply_atomics()?;
        }
        self.atomics.push(word, atomic, is_fenced, fetches);
        Ok(())
    }

    /// Completes the atomics that have been started.
    pub fn apply_atomics(&mut self) -> Result<()> {
        if let Some(word) = self.atomics.first_word() {
            self.fence(word)?;
            self.fetched.extend(self.atomics.apply(&*self.target)?);
        }
        Ok(())
    }

    /// Earlier copies take effect before a later copy or atomic at `next`.
    pub fn fence(&mut self, next: Location) -> Result<()> {
        // The copier orders its own work, and not the host's.
        if self.locate(next, 1)?.1 {
            self.issue_small_writes()
        } else {
            self.complete_copies()
        }
    }

    /// Completes all atomics and copies.
    pub fn settle(&mut self) -> Result<()> {
        self.apply_atomics()?;
        self.complete_copies()
    }

    fn complete_copies(&mut self) -> Result<()> {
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
        copier
            .expect("a PE with regions on the device has one")
            .lock()
    }

    fn issue_small_writes(&mut self) -> Result<()> {
        if !self.small.is_empty() {
            // SAFETY: `write` has checked that these are aligned words of a region.
            unsafe { self.copier().store(&self.small) }?;
            self.small.clear();
        }
        Ok(())
    }

    /// A range was checked when its request came, but its piece may have been removed since.
    fn locate(&self, start: Location, bytes: usize) -> Result<(u64, bool)> {
        let found = self.regions.local(start, bytes);
        let (region, _) = found.ok_or_else(|| Error::unregistered(start, bytes))?;
        Ok((region.address, region.on_device))
    }

    /// # Safety
    /// Both ranges are valid until this has settled, and apart.
    unsafe fn copy(&mut self, to: u64, from: u64, bytes: usize, on_device: bool) -> Result<()> {
        // SAFETY: the caller keeps both ranges valid.
        unsafe {
            match on_device {
                true => self.copier().copy(to, from, bytes)?,
                false => copy_shared(to, from, bytes),
            }
        }
        Ok(())
    }
}
