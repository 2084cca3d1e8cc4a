//! A GPU as the engines see it. Whatever it maps appears at a second address, so an engine that
//! hands kernels a host address is found out.

use std::ops::Range;
use std::os::fd::OwnedFd;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex};

use rocshmem_device::{Device, DeviceInfo, Dmabuf, Error, Heaps, Module, NicAccess};
use rocshmem_device::{Region, Result, Stream};
use rustix::mm::{MremapFlags, mremap, munmap};

type Ranges = Arc<Mutex<Vec<Range<u64>>>>;

#[derive(Default)]
pub struct Gpu {
    /// What the next export gives.
    pub dmabuf: Mutex<Option<OwnedFd>>,
    pub refuses_doorbells: bool,
    pub flushes: AtomicUsize,
    pub mapped: Ranges,
    pub doorbells: Ranges,
}

struct Alias(Range<u64>, Ranges);

impl Alias {
    /// # Safety
    /// The range is whole pages of a shared mapping.
    unsafe fn map(address: u64, bytes: usize, ranges: &Ranges) -> Box<dyn Region> {
        // SAFETY: with an old size of 0, the call leaves the old mapping as it is.
        let start = unsafe { mremap(address as *mut _, 0, bytes, MremapFlags::MAYMOVE) }.unwrap();
        let range = start as u64..start as u64 + bytes as u64;
        ranges.lock().unwrap().push(range.clone());
        Box::new(Self(range, ranges.clone()))
    }
}

impl Region for Alias {
    fn address(&self) -> u64 {
        self.0.start
    }
}

impl Drop for Alias {
    fn drop(&mut self) {
        self.1.lock().unwrap().retain(|range| *range != self.0);
        // SAFETY: the second mapping is this value's own.
        unsafe { munmap(self.0.start as *mut _, (self.0.end - self.0.start) as usize) }.unwrap();
    }
}

fn unsupported<T>() -> Result<T> {
    Err(Error("not supported".into()))
}

impl NicAccess for Gpu {
    fn pci_address(&self) -> Result<String> {
        unsupported()
    }

    fn export_dmabuf(&self, _: u64, _: usize) -> Result<Dmabuf> {
        let fd = self.dmabuf.lock().unwrap().take();
        fd.map_or_else(unsupported, |fd| Ok(Dmabuf { fd, offset: 0 }))
    }

    fn registration_remedy(&self) -> &'static str {
        "load the vendor's module"
    }

    unsafe fn map_doorbell(&self, address: u64, bytes: usize) -> Result<Box<dyn Region>> {
        if self.refuses_doorbells {
            return unsupported();
        }
        // SAFETY: the double's doorbells are in shared pages.
        Ok(unsafe { Alias::map(address, bytes, &self.doorbells) })
    }

    fn orders_nic_writes(&self) -> bool {
        false
    }

    fn flush_nic_writes(&self) -> Result<()> {
        self.flushes.fetch_add(1, SeqCst);
        Ok(())
    }
}

impl Device for Gpu {
    fn nic_access(&self) -> Option<&dyn NicAccess> {
        Some(self)
    }

    unsafe fn register_host(&self, address: u64, bytes: usize) -> Result<Box<dyn Region>> {
        // SAFETY: queue memory must be shared, or a fork would copy it.
        Ok(unsafe { Alias::map(address, bytes, &self.mapped) })
    }

    fn info(&self) -> &DeviceInfo {
        unreachable!("engines do not depend on the kind of GPU")
    }

    fn make_current(&self) -> Result<()> {
        unsupported()
    }

    fn peer_atomics(&self, _: &str) -> Result<bool> {
        unsupported()
    }

    fn allocate(&self, _: usize) -> Result<Box<dyn Region>> {
        unsupported()
    }

    fn create_heaps(&self, _: rocshmem_device::HeapLayout) -> Result<Box<dyn Heaps>> {
        unsupported()
    }

    fn create_stream(&self) -> Result<Box<dyn Stream>> {
        unsupported()
    }

    unsafe fn adopt_stream(&self, _: usize) -> Result<Box<dyn Stream>> {
        unsupported()
    }

    unsafe fn load(&self, _: &[u8]) -> Result<Box<dyn Module>> {
        unsupported()
    }

    fn synchronize(&self) -> Result<()> {
        unsupported()
    }
}
