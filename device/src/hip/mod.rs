//! The HIP back end, for ROCm 6 and later. The runtime is loaded on first use.

mod code_object;
mod event;
#[cfg(test)]
mod header_check;
mod heaps;
mod kfd;
mod library;
mod links;
mod memory;
mod module;
mod nic_access;
mod occupancy;
mod processor;
mod runtime;
mod stream;

use std::num::NonZeroUsize;
use std::sync::Arc;

use hip_sys::hiprt::{hipDeviceAttribute_t as Attribute, hipDeviceP2PAttr};

use self::runtime::{Gpu, MEMORY_TYPE_DEVICE, call, query};
use crate::gpu::text;
use crate::{
    Backend, Choice, Device, DeviceInfo, Driver, Duty, Error, HeapLayout, Heaps, Module, NicAccess,
    Region, Result, Stream,
};

pub(crate) struct HipDriver;

/// All visible devices, by ordinal.
fn gpus() -> Result<Vec<Gpu>> {
    const FIRST_OF_ROCM_6: i32 = 60_000_000;
    // SAFETY: both write only to their argument. A count of 0 is an error to the runtime.
    let (count, version) = unsafe {
        (
            query!(hipGetDeviceCount())?,
            query!(hipRuntimeGetVersion())?,
        )
    };
    if version < FIRST_OF_ROCM_6 {
        return Err(Error(format!(
            "the HIP runtime has version {version}: use ROCm 6 or later"
        )));
    }
    Ok((0..count).map(Gpu).collect())
}

fn name(gpu: Gpu) -> Result<String> {
    // SAFETY: it writes no more than that length.
    text(|buffer, length| unsafe { call!(hipDeviceGetName(buffer, length, gpu.0)) })
}

fn bus_id(gpu: Gpu) -> Result<String> {
    // SAFETY: it writes no more than that length.
    text(|buffer, length| unsafe { call!(hipDeviceGetPCIBusId(buffer, length, gpu.0)) })
}

fn attribute(gpu: Gpu, attribute: Attribute) -> Result<u32> {
    // SAFETY: for the attributes that we ask about, it writes one integer to its first argument.
    Ok(unsafe { query!(hipDeviceGetAttribute(attribute, gpu.0)) }? as u32)
}

fn clock_hz(gpu: Gpu) -> Result<u64> {
    match attribute(gpu, Attribute::hipDeviceAttributeWallClockRate)? {
        0 => Err(Error(
            "the runtime does not know the GPU's wall-clock rate".into(),
        )),
        kilohertz => Ok(u64::from(kilohertz) * 1000),
    }
}

impl Driver for HipDriver {
    fn devices(&self) -> Result<Vec<String>> {
        gpus()?.into_iter().map(name).collect()
    }

    fn ids(&self) -> Result<Vec<String>> {
        gpus()?.into_iter().map(bus_id).collect()
    }

    fn chosen(&self) -> Option<Choice> {
        // Every thread starts on device 0, so only its use tells that choice from none.
        let gpu = Gpu::current().ok()?;
        (gpu.0 != 0 || gpu.is_in_use()).then(|| Choice::ordinal(gpu.0 as usize))
    }

    fn open(&self, choice: Choice, _: u32) -> Result<Arc<dyn Device>> {
        let gpu = gpus()?[choice.ordinal];
        let info = DeviceInfo {
            backend: Backend::Hip,
            ordinal: choice.ordinal,
            name: name(gpu)?,
            architecture: format!("gfx{:x}", processor::Processor::of(gpu)?.0),
            id: bus_id(gpu)?,
            wave_size: attribute(gpu, Attribute::hipDeviceAttributeWarpSize)?,
            multiprocessors: occupancy::multiprocessors(gpu)?,
            percentage: 100,
            clock_hz: clock_hz(gpu)?,
            // A runtime that cannot answer promises nothing.
            host_atomics: attribute(gpu, Attribute::hipDeviceAttributeHostNativeAtomicSupported)
                .is_ok_and(|supported| supported != 0),
        };
        Ok(Arc::new(HipDevice {
            gpu,
            info,
            flush_register: nic_access::flush_register(gpu)?,
        }))
    }
}

struct HipDevice {
    gpu: Gpu,
    info: DeviceInfo,
    /// The address of the register that flushes a NIC's writes, if they need that.
    flush_register: Option<NonZeroUsize>,
}

impl Device for HipDevice {
    fn info(&self) -> &DeviceInfo {
        &self.info
    }

    fn make_current(&self) -> Result<()> {
        self.gpu.make_current()
    }

    fn peer_atomics(&self, id: &str) -> Result<bool> {
        const ATOMICS: hipDeviceP2PAttr = hipDeviceP2PAttr::hipDevP2PAttrNativeAtomicSupported;
        if id == self.info.id {
            return Ok(true);
        }
        let is_peer = |&peer: &Gpu| bus_id(peer).is_ok_and(|found| found == id);
        let Some(peer) = gpus()?.into_iter().find(is_peer) else {
            // A GPU that is hidden from the runtime may still be mapped, and the kernel knows it.
            let link = kfd::link(kfd::NODES.as_ref(), &self.info.id, id).unwrap_or_default();
            links::check_store_order(self.gpu, link.is_xgmi)?;
            return Ok(link.has_atomics);
        };
        links::check_store_order(self.gpu, links::is_xgmi(self.gpu, peer))?;
        // SAFETY: both write only to their first argument.
        unsafe {
            if query!(hipDeviceCanAccessPeer(self.gpu.0, peer.0))? == 0 {
                return Err(Error(
                    "the GPUs have no peer access (see `rocm-smi --showtopoaccess`)".into(),
                ));
            }
            Ok(query!(hipDeviceGetP2PAttribute(ATOMICS, self.gpu.0, peer.0))? != 0)
        }
    }

    fn allocate(&self, bytes: usize) -> Result<Box<dyn Region>> {
        Ok(Box::new(memory::private(self.gpu, bytes)?))
    }

    fn allocate_coherent(&self, bytes: usize) -> Result<Box<dyn Region>> {
        Ok(Box::new(memory::coherent(self.gpu, bytes)?))
    }

    unsafe fn register_host(&self, address: u64, bytes: usize) -> Result<Box<dyn Region>> {
        // SAFETY: the caller keeps these pages mapped while the result lives.
        let registration = unsafe { memory::register(self.gpu, address, bytes) };
        Ok(Box::new(registration?))
    }

    fn create_heaps(&self, layout: HeapLayout) -> Result<Box<dyn Heaps>> {
        Ok(Box::new(heaps::HipHeaps::new(self.gpu, layout)?))
    }

    fn nic_access(&self) -> Option<&dyn NicAccess> {
        Some(self)
    }

    fn create_stream(&self) -> Result<Box<dyn Stream>> {
        Ok(Box::new(stream::HipStream::new(self.gpu, None)?))
    }

    fn create_stream_for(&self, duty: Duty) -> Result<Box<dyn Stream>> {
        Ok(Box::new(stream::HipStream::new(self.gpu, Some(duty))?))
    }

    fn is_device_memory(&self, address: u64) -> bool {
        runtime::memory_type(address).is_ok_and(|kind| kind == MEMORY_TYPE_DEVICE)
    }

    unsafe fn adopt_stream(&self, raw: usize) -> Result<Box<dyn Stream>> {
        Ok(Box::new(stream::HipStream::adopt(self.gpu, raw)))
    }

    unsafe fn load(&self, code: &[u8]) -> Result<Box<dyn Module>> {
        // SAFETY: the caller gives a compiler's output for this back end.
        let module = unsafe { module::HipModule::load(self.gpu, code) };
        Ok(Box::new(module?))
    }

    fn synchronize(&self) -> Result<()> {
        self.gpu.synchronize()
    }
}
