//! Registering memory with a NIC.

use std::os::fd::AsRawFd;
use std::sync::Arc;

use rocshmem_abi::RegionKey;
use rocshmem_device::NicAccess;
use rocshmem_net::RegionInfo;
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

impl From<Key> for RegionKey {
    fn from(key: Key) -> Self {
        Self {
            base: key.address,
            key: key.key,
            reserved: 0,
        }
    }
}

/// A registered region. The default is an absent one.
#[derive(Default)]
pub(crate) struct Registration {
    pub local: Key,
    pub remote: Key,
    _region: Option<Arc<MemoryRegion>>,
}

/// All that a peer may do to symmetric memory. Relaxed ordering is left out, since it would let a
/// signal pass its payload.
pub(crate) fn symmetric_access() -> AccessFlags {
    AccessFlags::LocalWrite
        | AccessFlags::RemoteWrite
        | AccessFlags::RemoteRead
        | AccessFlags::RemoteAtomic
}

impl Registration {
    /// # Safety
    /// The range stays mapped while the result lives, and nothing holds a reference into it.
    pub unsafe fn of_host(
        domain: &Arc<ProtectionDomain>,
        address: u64,
        bytes: usize,
        access: AccessFlags,
    ) -> Result<Self> {
        if bytes == 0 {
            return Ok(Self::default());
        }
        let step = format!("registering {bytes} bytes of host memory");
        // SAFETY: the caller's promise.
        let region = unsafe { domain.reg_mr(address as usize, bytes, access) };
        Ok(Self::new(address, region.map_err(Error::pinning(&step))?))
    }

    /// Registers a GPU's memory as a dmabuf, or else through a peer memory module.
    ///
    /// # Safety
    /// The region is part of a heap of that GPU's, which outlives the result.
    pub unsafe fn of_gpu(
        domain: &Arc<ProtectionDomain>,
        gpu: &dyn NicAccess,
        RegionInfo { address, bytes, .. }: RegionInfo,
        access: AccessFlags,
    ) -> Result<Self> {
        let as_dmabuf = || {
            let pages = bytes.next_multiple_of(rustix::param::page_size());
            // The registration keeps the buffer alive, so the descriptor may close.
            let dmabuf = gpu.export_dmabuf(address, pages)?;
            let fd = dmabuf.fd.as_raw_fd();
            // SAFETY: the buffer holds that range from that offset.
            unsafe { domain.reg_dmabuf_mr(dmabuf.offset, bytes, address, fd, access) }
                .map_err(Error::at("ibv_reg_dmabuf_mr"))
        };
        let region = as_dmabuf().or_else(|no_dmabuf| {
            // SAFETY: the caller's promise.
            unsafe { domain.reg_mr(address as usize, bytes, access) }.map_err(|error| {
                Error(format!(
                    "the NIC cannot register the GPU's heap as a dmabuf ({no_dmabuf}) or as peer \
                     memory ({}): {}; or set {}=host",
                    Error::at("ibv_reg_mr")(error),
                    gpu.registration_remedy(),
                    names::HEAP_KIND,
                ))
            })
        })?;
        Ok(Self::new(address, region))
    }

    fn new(address: u64, region: Arc<MemoryRegion>) -> Self {
        let key = |key| Key { address, key };
        Self {
            local: key(region.lkey()),
            remote: key(region.rkey()),
            _region: Some(region),
        }
    }
}
