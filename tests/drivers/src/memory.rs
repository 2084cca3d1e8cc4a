//! Device memory, and a process's unified address space.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::os::fd::{BorrowedFd, IntoRawFd, RawFd};
use std::os::unix::fs::FileExt;
use std::sync::{Arc, Weak};
use std::{ptr, slice};

use rustix::fs::{MemfdFlags, memfd_create};
use rustix::mm::{MapFlags, ProtFlags, mmap_anonymous, munmap};

use crate::machine::{self, Gpu};
use crate::state::{OUT_OF_MEMORY, Outcome, Refusal, alive, fail_if, require};

/// Physical memory. Its file's name tells an importer which GPU has it.
pub struct Backing {
    file: File,
    pub gpu: Gpu,
    pub bytes: usize,
    pub is_shareable: bool,
    pub is_for_nics: bool,
}

impl Backing {
    pub fn export(&self) -> RawFd {
        self.file.try_clone().unwrap().into_raw_fd()
    }

    pub fn import(fd: RawFd) -> Outcome<Arc<Self>> {
        let name = alive(fs::read_link(format!("/proc/self/fd/{fd}")).ok())?;
        let gpu = name.to_str().and_then(|name| name.split('#').nth(1));
        let gpu = gpu.ok_or(Refusal::Misuse("the descriptor is an exported one"))?;
        // SAFETY: the descriptor is open, as its link shows, and the caller keeps it for this call.
        let file = unsafe { BorrowedFd::borrow_raw(fd) }.try_clone_to_owned();
        let file = File::from(file.unwrap());
        Ok(Arc::new(Self {
            gpu: Gpu(gpu.parse().unwrap()),
            bytes: file.metadata().unwrap().len() as usize,
            is_shareable: false,
            is_for_nics: false,
            file,
        }))
    }
}

pub struct Mapping {
    pub backing: Arc<Backing>,
    /// The GPUs that may read and write it.
    pub access: Vec<Gpu>,
    /// The context that has allocated it, unless it is virtual memory, which belongs to none.
    pub context: Option<usize>,
}

/// Each map is keyed by a range's start.
#[derive(Default)]
pub struct AddressSpace {
    reservations: BTreeMap<u64, usize>,
    pub mappings: BTreeMap<u64, Mapping>,
    pinned: BTreeMap<u64, usize>,
    created: Vec<Weak<Backing>>,
}

fn containing(ranges: &BTreeMap<u64, usize>, address: u64) -> Option<u64> {
    let (&start, &bytes) = ranges.range(..=address).next_back()?;
    Some(start + bytes as u64).filter(|&end| address < end)
}

impl AddressSpace {
    pub fn live_objects(&self) -> usize {
        self.reservations.len() + self.mappings.len() + self.pinned.len()
    }

    /// Of the memory that this process has created, what it still holds.
    pub fn used_bytes(&self) -> usize {
        let held = self.created.iter().filter_map(Weak::upgrade);
        held.map(|backing| backing.bytes).sum()
    }

    pub fn create(
        &mut self,
        gpu: Gpu,
        bytes: usize,
        is_shareable: bool,
        is_for_nics: bool,
    ) -> Outcome<Arc<Backing>> {
        let is_full = self.used_bytes() + bytes > machine::memory_bytes();
        fail_if(is_full, OUT_OF_MEMORY)?;
        let file = memfd_create(format!("gpu#{}#", gpu.0), MemfdFlags::CLOEXEC);
        let file = File::from(file.unwrap());
        file.set_len(bytes as u64).unwrap();
        let backing = Arc::new(Backing {
            file,
            gpu,
            bytes,
            is_shareable,
            is_for_nics,
        });
        self.created.push(Arc::downgrade(&backing));
        Ok(backing)
    }

    pub fn reserve(&mut self, bytes: usize, alignment: usize) -> Outcome<u64> {
        let (flags, total) = (MapFlags::PRIVATE | MapFlags::NORESERVE, bytes + alignment);
        // SAFETY: the kernel chooses unused addresses.
        let start = unsafe { mmap_anonymous(ptr::null_mut(), total, ProtFlags::empty(), flags) };
        let start = start.map_err(|_| Refusal::Status(OUT_OF_MEMORY))? as u64;
        let start = start.next_multiple_of(alignment as u64);
        self.reservations.insert(start, bytes);
        Ok(start)
    }

    pub fn unreserve(&mut self, start: u64, bytes: usize) -> Outcome {
        let is_whole = self.reservations.get(&start) == Some(&bytes);
        require(is_whole, "the range is a whole reservation")?;
        let is_empty = self.mappings.range(start..start + bytes as u64).count() == 0;
        require(is_empty, "nothing is mapped in the reservation")?;
        self.reservations.remove(&start);
        // SAFETY: `reserve` has mapped the range, and nothing can have been stored in it.
        unsafe { munmap(start as *mut _, bytes) }.unwrap();
        Ok(())
    }

    pub fn map(&mut self, start: u64, mapping: Mapping) -> Outcome {
        let end = start + mapping.backing.bytes as u64;
        let is_reserved = containing(&self.reservations, start) >= Some(end);
        require(is_reserved, "the range is in one reservation")?;
        let is_free = self.at(start).is_none() && self.mappings.range(start..end).count() == 0;
        require(is_free, "the range is not mapped yet")?;
        self.mappings.insert(start, mapping);
        Ok(())
    }

    /// Reserves addresses for a mapping alone.
    pub fn place(&mut self, mapping: Mapping) -> Outcome<u64> {
        let start = self.reserve(mapping.backing.bytes, 2 << 20)?;
        self.map(start, mapping).map(|()| start)
    }

    /// Undoes [`place`](Self::place).
    pub fn remove(&mut self, start: u64) -> Outcome {
        let mapping = alive(self.mappings.remove(&start))?;
        self.unreserve(start, mapping.backing.bytes)
    }

    /// The mapping that has `address`, and the offset in it.
    pub fn at(&self, address: u64) -> Option<(&Mapping, u64)> {
        let (&start, mapping) = self.mappings.range(..=address).next_back()?;
        Some((mapping, address - start)).filter(|found| found.1 < mapping.backing.bytes as u64)
    }

    pub fn pin(&mut self, start: u64, bytes: usize) -> Outcome {
        let within = self.pinned.range(start..start + bytes as u64).count();
        let is_new = within == 0 && !self.is_pinned(start);
        require(is_new, "no part of the range is registered yet")?;
        let is_host = bytes > 0 && containing(&self.reservations, start).is_none();
        require(is_host, "the range is host memory")?;
        self.pinned.insert(start, bytes);
        Ok(())
    }

    pub fn unpin(&mut self, start: u64) -> Outcome {
        alive(self.pinned.remove(&start)).map(drop)
    }

    pub fn is_pinned(&self, address: u64) -> bool {
        containing(&self.pinned, address).is_some()
    }

    /// The file and the offset of a range that `gpu` uses, or `None` for host memory.
    pub fn locate(&self, gpu: Gpu, address: u64, bytes: usize) -> Outcome<Option<(&File, u64)>> {
        if containing(&self.reservations, address).is_none() {
            let end = containing(&self.pinned, address).unwrap_or(u64::MAX);
            let fits = address + bytes as u64 <= end;
            return require(fits, "the range is in one registration").map(|()| None);
        }
        let (mapping, offset) = alive(self.at(address))?;
        let fits = offset as usize + bytes <= mapping.backing.bytes;
        require(fits, "the range is in one allocation")?;
        require(mapping.access.contains(&gpu), "the GPU has access")?;
        Ok(Some((&mapping.backing.file, offset)))
    }

    /// # Safety
    /// The range, if it is the host's, is writable.
    pub unsafe fn write(&self, gpu: Gpu, dest: u64, data: &[u8]) -> Outcome {
        match self.locate(gpu, dest, data.len())? {
            Some((file, offset)) => file.write_all_at(data, offset).unwrap(),
            // SAFETY: the caller's range is writable.
            None => unsafe { (dest as *mut u8).copy_from(data.as_ptr(), data.len()) },
        }
        Ok(())
    }

    /// # Safety
    /// Each range that is the host's is valid.
    pub unsafe fn copy(&self, gpu: Gpu, dest: u64, source: u64, bytes: usize) -> Outcome {
        let mut data = vec![0; bytes];
        // SAFETY: the caller's host ranges are valid.
        unsafe {
            match self.locate(gpu, source, bytes)? {
                Some((file, offset)) => file.read_exact_at(&mut data, offset).unwrap(),
                None => data.copy_from_slice(slice::from_raw_parts(source as *const u8, bytes)),
            }
            self.write(gpu, dest, &data)
        }
    }
}
