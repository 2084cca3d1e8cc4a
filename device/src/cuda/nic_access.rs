//! GPUDirect RDMA.

use std::os::fd::{FromRawFd, OwnedFd};

use cudarc::driver::sys::{self, CUdevice_attribute as Attribute};

use super::context::{call, query};
use super::memory;
use super::{CudaDevice, attribute};
use crate::gpu::text;
use crate::{Dmabuf, Error, NicAccess, Region, Result};

impl CudaDevice {
    /// The program's `cudaMemcpy` may otherwise return while its data are on their way, which only
    /// CUDA's own later work waits for, and a NIC does not. Virtual memory has no attribute for
    /// this, so it takes the context's flag.
    fn make_copies_synchronous(&self) -> Result<()> {
        const FIRST_WITH_THE_FLAG: i32 = 12010;
        const SYNC_MEMOPS: u32 = sys::CUctx_flags::CU_CTX_SYNC_MEMOPS as u32;
        /// Contexts report it, but it is not among the flags that can be set.
        const MAP_HOST: u32 = sys::CUctx_flags::CU_CTX_MAP_HOST as u32;
        let _current = self.context.enter()?;
        // SAFETY: the queries write only to their argument, and the driver has the last call.
        unsafe {
            let flags = query!(cuCtxGetFlags())?;
            // Setting the flag may wait for running kernels, so that happens once.
            if flags & SYNC_MEMOPS != 0 || query!(cuDriverGetVersion())? < FIRST_WITH_THE_FLAG {
                return Ok(());
            }
            call!(cuCtxSetFlags(flags & !MAP_HOST | SYNC_MEMOPS))
        }
    }
}

impl NicAccess for CudaDevice {
    fn pci_address(&self) -> Result<String> {
        // SAFETY: it writes no more than that length.
        text(|buffer, length| unsafe { call!(cuDeviceGetPCIBusId(buffer, length, self.handle)) })
            .map(|address| address.to_ascii_lowercase())
    }

    fn prepare_for_nic(&self) -> Result<()> {
        use sys::CUflushGPUDirectRDMAWritesOptions::CU_FLUSH_GPU_DIRECT_RDMA_WRITES_OPTION_HOST as BY_HOST;
        const FLUSHES: Attribute =
            Attribute::CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_FLUSH_WRITES_OPTIONS;
        if !self.orders_nic_writes() && attribute(self.handle, FLUSHES)? & BY_HOST as u32 == 0 {
            return Err(Error(
                "the GPU may reorder a NIC's writes, and its driver cannot flush them".into(),
            ));
        }
        self.make_copies_synchronous()
    }

    fn export_dmabuf(&self, address: u64, bytes: usize) -> Result<Dmabuf> {
        use sys::CUmemRangeHandleType::CU_MEM_RANGE_HANDLE_TYPE_DMA_BUF_FD as DMABUF;
        const SUPPORTED: Attribute = Attribute::CU_DEVICE_ATTRIBUTE_DMA_BUF_SUPPORTED;
        if attribute(self.handle, SUPPORTED)? == 0 {
            return Err(Error("the GPU's driver exports no dmabuf".into()));
        }
        let _current = self.context.enter()?;
        let mut fd = -1;
        // SAFETY: the driver checks the range, and writes a new descriptor, which the caller owns.
        let fd = unsafe {
            let out = (&raw mut fd).cast();
            call!(cuMemGetHandleForAddressRange(
                out, address, bytes, DMABUF, 0
            ))?;
            OwnedFd::from_raw_fd(fd)
        };
        Ok(Dmabuf { fd, offset: 0 })
    }

    fn registration_remedy(&self) -> &'static str {
        "use NVIDIA's open kernel modules on Linux 5.12 or later, or run `modprobe nvidia-peermem`"
    }

    unsafe fn map_doorbell(&self, address: u64, bytes: usize) -> Result<Box<dyn Region>> {
        let flags = sys::CU_MEMHOSTREGISTER_IOMEMORY;
        // SAFETY: the caller keeps these pages mapped while the result lives.
        match unsafe { memory::register(self.context, address, bytes, flags) } {
            Ok(registration) => Ok(Box::new(registration)),
            Err(cause) => Err(Error(format!(
                "{cause} (load the nvidia module with \
                 NVreg_RegistryDwords=\"PeerMappingOverride=1;\")"
            ))),
        }
    }

    fn orders_nic_writes(&self) -> bool {
        use sys::CUGPUDirectRDMAWritesOrdering::CU_GPU_DIRECT_RDMA_WRITES_ORDERING_OWNER as OWNER;
        const ORDERING: Attribute = Attribute::CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_WRITES_ORDERING;
        attribute(self.handle, ORDERING).is_ok_and(|ordering| ordering >= OWNER as u32)
    }

    fn flush_nic_writes(&self) -> Result<()> {
        use sys::CUflushGPUDirectRDMAWritesScope::CU_FLUSH_GPU_DIRECT_RDMA_WRITES_TO_OWNER as OWNER;
        use sys::CUflushGPUDirectRDMAWritesTarget::CU_FLUSH_GPU_DIRECT_RDMA_WRITES_TARGET_CURRENT_CTX as CURRENT;
        let _current = self.context.enter()?;
        // SAFETY: it takes no pointers.
        unsafe { call!(cuFlushGPUDirectRDMAWrites(CURRENT, OWNER)) }
    }
}
