//! Registering memory with a NIC.

use std::os::fd::AsRawFd;
use std::sync::Arc;

use rocshmem_device::{Device, NicAccess};
use rocshmem_net::{NicRegistration, RegionInfo, Registrar};
use rocshmem_settings::names;
use serde::{Deserialize, Serialize};
use sideway::ibverbs::AccessFlags;
use sideway::ibverbs::memory_region::MemoryRegion;
use sideway::ibverbs::protection_domain::ProtectionDomain;

use crate::{Error, Result};

/// How a work request names a place in registered memory.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Key {
    pub address: u64,
    pub key: u32,
}

impl Key {
    pub fn plus(self, bytes: u64) -> Self {
        Self {
            address: self.address + bytes,
            ..self
        }
    }
}

/// All that a peer may do to symmetric memory. Relaxed ordering is left out, since it would let a
/// signal pass its payload.
pub(crate) fn symmetric_access() -> AccessFlags {
    AccessFlags::LocalWrite
        | AccessFlags::RemoteWrite
        | AccessFlags::RemoteRead
        | AccessFlags::RemoteAtomic
}

/// An engine's protection domain, and the device whose memory it may be asked to register.
#[derive(Clone)]
pub(crate) struct Nic {
    pub domain: Arc<ProtectionDomain>,
    pub device: Arc<dyn Device>,
}

impl Nic {
    /// # Safety
    /// The range stays mapped while the result lives, and nothing holds a reference into it.
    pub unsafe fn register_host(
        &self,
        address: u64,
        bytes: usize,
        access: AccessFlags,
    ) -> Result<Arc<MemoryRegion>> {
        // SAFETY: the caller keeps the range mapped, and free of references.
        unsafe { self.domain.reg_mr(address as usize, bytes, access) }.map_err(Error::pinning(
            &format!("registering {bytes} bytes of host memory"),
        ))
    }

    /// Registers a GPU's memory as a dmabuf, or else through a peer memory module.
    ///
    /// # Safety
    /// The memory is that GPU's, and outlives the result.
    unsafe fn register_gpu(
        &self,
        gpu: &dyn NicAccess,
        RegionInfo { address, bytes, .. }: RegionInfo,
        access: AccessFlags,
    ) -> Result<Arc<MemoryRegion>> {
        gpu.prepare_for_nic().map_err(|cause| {
            let setting = names::HEAP_KIND;
            Error(format!(
                "{cause}: use host memory, which for the heap is {setting}=host"
            ))
        })?;
        let as_dmabuf = || {
            // A GPU exports whole pages, and a buffer may start anywhere in one.
            let page = rustix::param::page_size();
            let lead = address as usize % page;
            let (start, bytes) = (address - lead as u64, lead + bytes);
            // The registration keeps the dmabuf alive, so the descriptor may close.
            let dmabuf = gpu.export_dmabuf(start, bytes.next_multiple_of(page))?;
            let fd = dmabuf.fd.as_raw_fd();
            // SAFETY: the dmabuf holds that range from that offset.
            unsafe {
                self.domain
                    .reg_dmabuf_mr(dmabuf.offset, bytes, start, fd, access)
            }
            .map_err(Error::at("ibv_reg_dmabuf_mr"))
        };
        as_dmabuf().or_else(|no_dmabuf| {
            // SAFETY: the caller keeps the memory allocated while the result lives.
            unsafe { self.domain.reg_mr(address as usize, bytes, access) }.map_err(|error| {
                Error(format!(
                    "the NIC cannot register {bytes} bytes of the GPU's memory as a dmabuf \
                     ({no_dmabuf}) or as peer memory ({}): {}; or use host memory, which for the \
                     heap is {}=host",
                    Error::at("ibv_reg_mr")(error),
                    gpu.registration_remedy(),
                    names::HEAP_KIND,
                ))
            })
        })
    }
}

impl Registrar for Nic {
    unsafe fn register(
        &self,
        memory: RegionInfo,
        is_symmetric: bool,
    ) -> rocshmem_net::Result<NicRegistration> {
        let access = match is_symmetric {
            true => symmetric_access(),
            false => AccessFlags::LocalWrite,
        };
        // SAFETY: the caller keeps the memory mapped while the result lives, and free of
        // references.
        let region = unsafe {
            match self.device.nic_access().filter(|_| memory.on_device) {
                Some(gpu) => self.register_gpu(gpu, memory, access),
                None => self.register_host(memory.address, memory.bytes, access),
            }
        }?;
        Ok(NicRegistration {
            lkey: region.lkey(),
            rkey: region.rkey(),
            handle: Some(Box::new(region)),
        })
    }
}
