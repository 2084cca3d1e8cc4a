//! RDMA into the memory of an AMD GPU.

use std::ffi::{c_int, c_void};
use std::num::NonZeroUsize;
use std::os::fd::{FromRawFd, OwnedFd};
use std::sync::atomic::{Ordering, fence};

use hip_sys::hiprt::hipDeviceAttribute_t as Attribute;

use super::runtime::{Gpu, call};
use super::{HipDevice, attribute, bus_id};
use crate::{Device, Dmabuf, Error, NicAccess, Region, Result};

/// `hsa_amd_portable_export_dmabuf`. HIP's own call for this is missing from ROCm 6.
type Export = unsafe extern "C" fn(*const c_void, usize, *mut c_int, *mut u64) -> u32;

impl NicAccess for HipDevice {
    fn pci_address(&self) -> Result<String> {
        bus_id(self.gpu).map(|address| address.to_ascii_lowercase())
    }

    fn export_dmabuf(&self, address: u64, bytes: usize) -> Result<Dmabuf> {
        const NAME: &str = "hsa_amd_portable_export_dmabuf";
        let (mut fd, mut offset) = (-1, 0);
        // SAFETY: HIP has loaded and started this library. The function has that type, checks the
        // range, and on success writes a new descriptor, which the caller owns.
        unsafe {
            let hsa = libloading::Library::new("libhsa-runtime64.so.1").map_err(Error::at(NAME))?;
            let export = hsa.get::<Export>(NAME).map_err(Error::at(NAME))?;
            match export(address as *const _, bytes, &mut fd, &mut offset) {
                0 => Ok(Dmabuf {
                    fd: OwnedFd::from_raw_fd(fd),
                    offset,
                }),
                status => Err(Error(format!("{NAME}: status {status:#x}"))),
            }
        }
    }

    fn registration_remedy(&self) -> &'static str {
        "use a kernel with CONFIG_DMABUF_MOVE_NOTIFY and CONFIG_PCI_P2PDMA, or the amdgpu driver \
         from ROCm with a NIC driver that accepts peer memory"
    }

    unsafe fn map_doorbell(&self, address: u64, bytes: usize) -> Result<Box<dyn Region>> {
        // SAFETY: the caller keeps these pages mapped. HIP has no working flag for I/O memory, and needs none.
        unsafe { self.register_host(address, bytes) }.map_err(|cause| {
            Error(format!(
                "{cause} (use ROCm's amdgpu-dkms driver: the kernel's own maps no I/O memory)"
            ))
        })
    }

    fn orders_nic_writes(&self) -> bool {
        self.flush_register.is_none()
    }

    fn flush_nic_writes(&self) -> Result<()> {
        if let Some(address) = self.flush_register {
            let register = address.get() as *mut u32;
            // SAFETY: the runtime keeps the register mapped for as long as it lives.
            unsafe {
                register.write_volatile(1);
                // The store is posted. A later read of the same device cannot pass it.
                fence(Ordering::SeqCst);
                register.read_volatile();
            }
        }
        Ok(())
    }
}

/// Writes from the bus pass through the host data path, which has a cache of its own, however the
/// heap was allocated. From gfx942 on, Instinct GPUs need no flush.
pub(super) fn flush_register(gpu: Gpu) -> Result<Option<NonZeroUsize>> {
    const FLUSH: Attribute = Attribute::hipDeviceAttributeHdpMemFlushCntl;
    let major = attribute(gpu, Attribute::hipDeviceAttributeComputeCapabilityMajor)?;
    let minor = attribute(gpu, Attribute::hipDeviceAttributeComputeCapabilityMinor)?;
    if major == 9 && minor >= 4 {
        return Ok(None);
    }
    let mut address = 0_usize;
    // SAFETY: for this attribute the runtime writes a whole pointer, which may be null.
    unsafe {
        call!(hipDeviceGetAttribute(
            (&raw mut address).cast(),
            FLUSH,
            gpu.0
        ))
    }?;
    Ok(NonZeroUsize::new(address))
}
