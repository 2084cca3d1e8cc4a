//! Loads the HIP runtime on first use, so that a program also starts where there is none.
//!
//! Statuses are integers, since a runtime may return codes that the bindings' enum lacks.

#![allow(non_snake_case, reason = "the functions have HIP's names")]
#![allow(clippy::too_many_arguments, reason = "and HIP's parameters")]

use std::env;
use std::ffi::{CStr, c_char, c_int, c_uint, c_ulonglong, c_void};
use std::path::PathBuf;
use std::sync::LazyLock;

use hip_sys::hiprt::{self as sys, *};
use libloading::os::unix::{Library, RTLD_LAZY};

use crate::{Error, Result};

const NAMES: [&str; 3] = ["libamdhip64.so", "libamdhip64.so.7", "libamdhip64.so.6"];

/// Never unloaded.
static LIBRARY: LazyLock<Result<Library>> = LazyLock::new(load);

fn load() -> Result<Library> {
    // SAFETY: it loads AMD's runtime, whose initializers are harmless.
    let open = |path: PathBuf, flags| unsafe { Library::open(Some(path), RTLD_LAZY | flags) };
    // The program's own runtime comes first: a second would not know its streams and memory.
    let in_use = |name: &str| open(name.into(), libc::RTLD_NOLOAD).ok();
    if let Some(library) = NAMES.into_iter().rev().find_map(in_use) {
        return Ok(library);
    }
    let roots = ["HIP_PATH", "ROCM_PATH"]
        .into_iter()
        .filter_map(env::var_os);
    let roots = roots.map(PathBuf::from).chain(["/opt/rocm".into()]);
    // A bare name goes by the loader's own search path.
    let folders = [PathBuf::new()]
        .into_iter()
        .chain(roots.map(|root| root.join("lib")));
    let mut cause = String::new();
    for path in folders.flat_map(|folder| NAMES.map(|name| folder.join(name))) {
        match open(path, 0) {
            Ok(library) => return Ok(library),
            // A runtime that is there but lacks a dependency says more than the names that are not.
            Err(error) => {
                let text = std::error::Error::source(&error).map(ToString::to_string);
                let is_absence = |text: &String| {
                    text.contains("libamdhip64") && text.contains("cannot open shared object")
                };
                cause = text
                    .filter(|text| !is_absence(text))
                    .map_or(cause, |text| format!(" ({text})"));
            }
        }
    }
    Err(Error(format!(
        "the HIP runtime (libamdhip64.so) cannot be loaded{cause}: install ROCm, or set ROCM_PATH \
         to its folder"
    )))
}

/// # Safety
/// `F` is that function's type.
unsafe fn symbol<F: Copy>(name: &str) -> Result<F> {
    let library = LIBRARY.as_ref().map_err(Clone::clone)?;
    // SAFETY: `F` is the function's type, and the library stays loaded.
    let function = unsafe { library.get::<F>(name) };
    Ok(*function
        .map_err(|_| Error(format!("the HIP runtime lacks {name}: use ROCm 6 or later")))?)
}

/// The runtime's own name for a status.
pub(super) fn status_name(status: c_uint) -> String {
    // SAFETY: that is the function's type. For any status it returns a constant string.
    let name = unsafe {
        symbol::<unsafe extern "C" fn(c_uint) -> *const c_char>("hipGetErrorName")
            .map(|name_of| CStr::from_ptr(name_of(status)).to_string_lossy())
    };
    format!("{} ({status})", name.unwrap_or("status".into()))
}

/// Defines functions that give the status of the runtime's, or an error if they cannot be called.
/// Each has the obligations that HIP's manual gives it.
macro_rules! functions {
    ($($name:ident($($argument:ident: $type:ty),*);)*) => {$(
        // This compares the signature with the bindings', and leaves nothing for the linker.
        const _: unsafe extern "C" fn($($type),*) -> hipError_t = sys::$name;

        pub(super) unsafe fn $name($($argument: $type),*) -> Result<c_uint> {
            static FUNCTION: LazyLock<Result<unsafe extern "C" fn($($type),*) -> c_uint>> =
                // SAFETY: that is its type in the bindings, but for the status.
                LazyLock::new(|| unsafe { symbol(stringify!($name)) });
            // SAFETY: the caller meets the function's obligations.
            Ok(unsafe { FUNCTION.clone()?($($argument),*) })
        }
    )*};
}

functions! {
    hipDeviceCanAccessPeer(can_access_peer: *mut c_int, device_id: c_int, peer_device_id: c_int);
    hipDeviceGetAttribute(pi: *mut c_int, attr: hipDeviceAttribute_t, device_id: c_int);
    hipDeviceGetName(name: *mut c_char, len: c_int, device: hipDevice_t);
    hipDeviceGetP2PAttribute(
        value: *mut c_int, attr: hipDeviceP2PAttr, src_device: c_int, dst_device: c_int
    );
    hipDeviceGetPCIBusId(pci_bus_id: *mut c_char, len: c_int, device: c_int);
    hipDeviceGetStreamPriorityRange(least_priority: *mut c_int, greatest_priority: *mut c_int);
    hipDevicePrimaryCtxGetState(dev: hipDevice_t, flags: *mut c_uint, active: *mut c_int);
    hipDeviceSynchronize();
    hipEventCreateWithFlags(event: *mut hipEvent_t, flags: c_uint);
    hipEventDestroy(event: hipEvent_t);
    hipEventQuery(event: hipEvent_t);
    hipEventRecord(event: hipEvent_t, stream: hipStream_t);
    hipExtGetLinkTypeAndHopCount(
        device1: c_int, device2: c_int, linktype: *mut u32, hopcount: *mut u32
    );
    hipExtMallocWithFlags(ptr: *mut *mut c_void, size_bytes: usize, flags: c_uint);
    hipFree(ptr: *mut c_void);
    hipFuncGetAttribute(value: *mut c_int, attrib: hipFunction_attribute, hfunc: hipFunction_t);
    hipGetDevice(device_id: *mut c_int);
    hipGetDeviceCount(count: *mut c_int);
    hipGetDeviceProperties(prop: *mut hipDeviceProp_t, device_id: c_int);
    hipGetLastError();
    hipHostGetDevicePointer(dev_ptr: *mut *mut c_void, hst_ptr: *mut c_void, flags: c_uint);
    hipHostRegister(host_ptr: *mut c_void, size_bytes: usize, flags: c_uint);
    hipHostUnregister(host_ptr: *mut c_void);
    hipIpcCloseMemHandle(dev_ptr: *mut c_void);
    hipIpcGetMemHandle(handle: *mut hipIpcMemHandle_t, dev_ptr: *mut c_void);
    hipIpcOpenMemHandle(dev_ptr: *mut *mut c_void, handle: hipIpcMemHandle_t, flags: c_uint);
    hipMemcpy2DAsync(
        dst: *mut c_void, dpitch: usize, src: *const c_void, spitch: usize, width: usize,
        height: usize, kind: hipMemcpyKind, stream: hipStream_t
    );
    hipMemcpyAsync(
        dst: *mut c_void, src: *const c_void, size_bytes: usize, kind: hipMemcpyKind,
        stream: hipStream_t
    );
    hipMemsetAsync(dst: *mut c_void, value: c_int, size_bytes: usize, stream: hipStream_t);
    hipModuleGetFunction(function: *mut hipFunction_t, module: hipModule_t, kname: *const c_char);
    hipModuleGetGlobal(
        dptr: *mut hipDeviceptr_t, bytes: *mut usize, hmod: hipModule_t, name: *const c_char
    );
    hipModuleLaunchKernel(
        f: hipFunction_t, grid_dim_x: c_uint, grid_dim_y: c_uint, grid_dim_z: c_uint,
        block_dim_x: c_uint, block_dim_y: c_uint, block_dim_z: c_uint, shared_mem_bytes: c_uint,
        stream: hipStream_t, kernel_params: *mut *mut c_void, extra: *mut *mut c_void
    );
    hipModuleLoadData(module: *mut hipModule_t, image: *const c_void);
    hipModuleUnload(module: hipModule_t);
    hipPointerGetAttributes(attributes: *mut hipPointerAttribute_t, ptr: *const c_void);
    hipRuntimeGetVersion(runtime_version: *mut c_int);
    hipSetDevice(device_id: c_int);
    hipStreamCreateWithPriority(stream: *mut hipStream_t, flags: c_uint, priority: c_int);
    hipStreamDestroy(stream: hipStream_t);
    hipStreamGetCaptureInfo(
        stream: hipStream_t, p_capture_status: *mut hipStreamCaptureStatus, p_id: *mut c_ulonglong
    );
    hipStreamIsCapturing(stream: hipStream_t, p_capture_status: *mut hipStreamCaptureStatus);
    hipStreamQuery(stream: hipStream_t);
    hipStreamSynchronize(stream: hipStream_t);
    hipStreamWaitEvent(stream: hipStream_t, event: hipEvent_t, flags: c_uint);
    hipThreadExchangeStreamCaptureMode(mode: *mut hipStreamCaptureMode);
}
