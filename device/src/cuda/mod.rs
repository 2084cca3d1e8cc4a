//! The CUDA back end, on the driver API, which is loaded at run time. It calls nothing newer than
//! CUDA 12.0 without checking the driver's version.

mod bypass;
mod context;
mod event;
mod heaps;
mod launch_thread;
mod memory;
mod module;
mod nic_access;
mod nvml;
mod stream;
mod virtual_memory;

use std::sync::Arc;

use cudarc::driver::sys::{self, CUdevice, CUdevice_attribute as Attribute};
use parking_lot::RwLock;

use self::context::{Context, call, query};
use self::heaps::CudaHeaps;
use self::launch_thread::LaunchThread;
use self::stream::CudaStream;
use self::virtual_memory::{Pieces, Reservation};
use crate::gpu::text;
use crate::{
    Backend, Choice, Device, DeviceInfo, Driver, Duty, Error, HEAP_ALIGNMENT, HeapLayout, Heaps,
    Module, NicAccess, PIECE_SPARE_BYTES, Region, Result, Stream,
};

pub(crate) struct CudaDriver;

fn is_installed() -> bool {
    // SAFETY: it loads NVIDIA's driver library, whose initializers are harmless.
    unsafe { sys::is_culib_present() }
}

/// The handles of all visible devices, by ordinal.
fn handles() -> Result<Vec<CUdevice>> {
    if !is_installed() {
        return Err(Error(
            "the NVIDIA driver (libcuda.so.1) is not installed".into(),
        ));
    }
    // SAFETY: the library is present, and these calls write only to their first argument.
    unsafe {
        call!(cuInit(0))?;
        match query!(cuDeviceGetCount())? {
            0 => Err(Error("no device".into())),
            count => (0..count)
                .map(|ordinal| query!(cuDeviceGet(ordinal)))
                .collect(),
        }
    }
}

fn name(device: CUdevice) -> Result<String> {
    // SAFETY: it writes no more than that length.
    text(|buffer, length| unsafe { call!(cuDeviceGetName(buffer, length, device)) })
}

fn uuid(device: CUdevice) -> Result<String> {
    // SAFETY: it writes only to its first argument.
    let uuid = unsafe { query!(cuDeviceGetUuid_v2(device)) }?;
    Ok(format!(
        "{:032x}",
        u128::from_be_bytes(bytemuck::cast(uuid.bytes))
    ))
}

fn attribute(device: CUdevice, attribute: Attribute) -> Result<u32> {
    // SAFETY: it writes only to its first argument.
    Ok(unsafe { query!(cuDeviceGetAttribute(attribute, device)) }? as u32)
}

/// The share that MPS grants this process. The driver counts only its multiprocessors.
fn mps_percentage() -> u32 {
    let setting = std::env::var("CUDA_MPS_ACTIVE_THREAD_PERCENTAGE").ok();
    setting
        .and_then(|text| text.trim().parse::<f32>().ok())
        .map_or(100, |share| (share as u32).clamp(1, 100))
}

impl Driver for CudaDriver {
    fn devices(&self) -> Result<Vec<String>> {
        handles()?.into_iter().map(name).collect()
    }

    fn ids(&self) -> Result<Vec<String>> {
        handles()?.into_iter().map(uuid).collect()
    }

    fn chosen(&self) -> Option<Choice> {
        if !is_installed() {
            return None;
        }
        // SAFETY: both write only to their argument, and fail if no context is current.
        let (context, device) = unsafe {
            (
                query!(cuCtxGetCurrent()).ok()?,
                query!(cuCtxGetDevice()).ok()?,
            )
        };
        let ordinal = handles()
            .ok()?
            .iter()
            .position(|&handle| handle == device)?;
        Some(Choice {
            context: Some(context as usize),
            ..Choice::ordinal(ordinal)
        })
    }

    fn open(&self, choice: Choice, _: u32) -> Result<Arc<dyn Device>> {
        let handle = handles()?[choice.ordinal];
        let context = match choice.context {
            Some(context) => Context(context),
            // Never released, as in the CUDA runtime: the program's own allocations live in it.
            // SAFETY: it writes only to its first argument.
            None => Context(unsafe { query!(cuDevicePrimaryCtxRetain(handle)) }? as usize),
        };
        let _current = context.enter()?;
        let under_mps = attribute(handle, Attribute::CU_DEVICE_ATTRIBUTE_MPS_ENABLED) != Ok(0);
        let info = DeviceInfo {
            backend: Backend::Cuda,
            ordinal: choice.ordinal,
            name: name(handle)?,
            architecture: format!(
                "sm_{}{}",
                attribute(
                    handle,
                    Attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR
                )?,
                attribute(
                    handle,
                    Attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR
                )?
            ),
            id: uuid(handle)?,
            wave_size: attribute(handle, Attribute::CU_DEVICE_ATTRIBUTE_WARP_SIZE)?,
            multiprocessors: attribute(
                handle,
                Attribute::CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT,
            )?,
            percentage: if under_mps { mps_percentage() } else { 100 },
            clock_hz: 1_000_000_000,
            host_atomics: attribute(
                handle,
                Attribute::CU_DEVICE_ATTRIBUTE_HOST_NATIVE_ATOMIC_SUPPORTED,
            )? != 0,
        };
        Ok(Arc::new(CudaDevice {
            handle,
            context,
            is_bypass: false,
            pieces: Arc::default(),
            info,
        }))
    }
}

struct CudaDevice {
    handle: CUdevice,
    context: Context,
    /// Whether that is the library's second context, and not the program's.
    is_bypass: bool,
    pieces: Arc<RwLock<Pieces>>,
    info: DeviceInfo,
}

impl Device for CudaDevice {
    fn info(&self) -> &DeviceInfo {
        &self.info
    }

    fn make_current(&self) -> Result<()> {
        // SAFETY: the context is alive.
        unsafe { call!(cuCtxSetCurrent(self.context.raw())) }
    }

    fn peer_atomics(&self, id: &str) -> Result<bool> {
        use sys::CUdevice_P2PAttribute::CU_DEVICE_P2P_ATTRIBUTE_NATIVE_ATOMIC_SUPPORTED as ATOMICS;
        if id == self.info.id {
            return Ok(true);
        }
        // A GPU that is hidden from this process may still be mapped, and NVML knows it.
        let Some(peer) = handles()?
            .into_iter()
            .find(|&peer| uuid(peer).is_ok_and(|uuid| uuid == id))
        else {
            return Ok(nvml::has_atomics(&self.info.id, id));
        };
        // SAFETY: both write only to their first argument.
        unsafe {
            if query!(cuDeviceCanAccessPeer(self.handle, peer))? == 0 {
                return Err(Error(
                    "the GPUs have no peer access (see `nvidia-smi topo -p2p r`)".into(),
                ));
            }
            Ok(query!(cuDeviceGetP2PAttribute(ATOMICS, self.handle, peer))? != 0)
        }
    }

    fn is_default_stream_busy(&self) -> bool {
        !CudaStream::adopt(self.context, 0).is_idle()
    }

    fn is_time_sliced(&self) -> bool {
        attribute(self.handle, Attribute::CU_DEVICE_ATTRIBUTE_MPS_ENABLED) == Ok(0)
    }

    fn allocate(&self, bytes: usize) -> Result<Box<dyn Region>> {
        Ok(Box::new(memory::allocate(self.context, bytes)?))
    }

    fn allocate_coherent(&self, bytes: usize) -> Result<Box<dyn Region>> {
        let _current = self.context.enter()?;
        if virtual_memory::check_support(self.handle).is_err() {
            return self.allocate(bytes);
        }
        let bytes = (bytes + PIECE_SPARE_BYTES).next_multiple_of(HEAP_ALIGNMENT);
        let reserved = Reservation::new(self.context, self.handle, bytes, self.pieces.clone())?;
        Ok(Box::new(memory::Piece::filling(reserved)?))
    }

    unsafe fn register_host(&self, address: u64, bytes: usize) -> Result<Box<dyn Region>> {
        // SAFETY: the caller keeps the range mapped.
        Ok(Box::new(unsafe {
            memory::register(self.context, address, bytes, 0)
        }?))
    }

    fn create_heaps(&self, layout: HeapLayout) -> Result<Box<dyn Heaps>> {
        Ok(Box::new(CudaHeaps::new(
            self.context,
            self.handle,
            layout,
            self.pieces.clone(),
        )?))
    }

    fn growth_limit(&self) -> Option<usize> {
        // SAFETY: it writes only to its first argument.
        unsafe { query!(cuDeviceTotalMem_v2(self.handle)) }.ok()
    }

    fn nic_access(&self) -> Option<&dyn NicAccess> {
        Some(self)
    }

    fn create_stream(&self) -> Result<Box<dyn Stream>> {
        Ok(Box::new(match self.is_bypass {
            true => CudaStream::bypassing(self.context, self.pieces.clone())?,
            false => CudaStream::new(self.context)?,
        }))
    }

    fn create_stream_for(&self, duty: Duty) -> Result<Box<dyn Stream>> {
        match duty {
            Duty::OptionalKernels => {
                Ok(Box::new(LaunchThread::new(CudaStream::new(self.context)?)?))
            }
            Duty::Serving => match self.bypass() {
                Ok(bypass) => bypass.create_stream(),
                Err(_) => self.create_stream(),
            },
            Duty::HostCalls => self.create_stream(),
        }
    }

    fn shares_queues(&self) -> bool {
        !self.is_bypass
    }

    fn bypass(&self) -> Result<Arc<dyn Device>> {
        Ok(Arc::new(Self {
            handle: self.handle,
            context: bypass::context(self.context, self.handle)?,
            is_bypass: true,
            pieces: self.pieces.clone(),
            info: self.info.clone(),
        }))
    }

    fn is_device_memory(&self, address: u64) -> bool {
        let mut attribute = sys::CUpointer_attribute::CU_POINTER_ATTRIBUTE_MEMORY_TYPE;
        let mut kind = 0_u32;
        let mut result = (&raw mut kind).cast();
        // SAFETY: it writes one `u32` for this attribute, which is 0 for an address that it does
        // not know. It needs no current context.
        let asked = unsafe {
            call!(cuPointerGetAttributes(
                1,
                &mut attribute,
                &mut result,
                address
            ))
        };
        asked.is_ok() && kind == sys::CUmemorytype::CU_MEMORYTYPE_DEVICE as u32
    }

    fn loads_kernels_lazily(&self) -> bool {
        let mut mode = sys::CUmoduleLoadingMode::CU_MODULE_EAGER_LOADING;
        // SAFETY: it writes only to its argument.
        let asked = unsafe { call!(cuModuleGetLoadingMode(&mut mode)) };
        asked.is_ok() && mode == sys::CUmoduleLoadingMode::CU_MODULE_LAZY_LOADING
    }

    unsafe fn adopt_stream(&self, raw: usize) -> Result<Box<dyn Stream>> {
        Ok(Box::new(CudaStream::adopt(self.context, raw)))
    }

    unsafe fn load(&self, code: &[u8]) -> Result<Box<dyn Module>> {
        if self.is_bypass {
            bypass::prepare_for_kernels(self.context)?;
        }
        // SAFETY: the caller vouches for the code.
        Ok(Box::new(unsafe {
            module::CudaModule::load(self.context, code)
        }?))
    }

    fn synchronize(&self) -> Result<()> {
        let _current = self.context.enter()?;
        // SAFETY: it takes no arguments.
        unsafe { call!(cuCtxSynchronize()) }
    }
}
