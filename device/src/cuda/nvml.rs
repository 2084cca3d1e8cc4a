//! Asks NVIDIA's management library about GPUs that `CUDA_VISIBLE_DEVICES` hides from the driver.

use std::ffi::{CString, c_char, c_uint, c_void};
use std::sync::LazyLock;

use libloading::Library;

type NvmlDevice = *mut c_void;
type Init = unsafe extern "C" fn() -> c_uint;
type ByUuid = unsafe extern "C" fn(*const c_char, *mut NvmlDevice) -> c_uint;
type PeerStatus = unsafe extern "C" fn(NvmlDevice, NvmlDevice, c_uint, *mut c_uint) -> c_uint;

/// `NVML_SUCCESS` and `NVML_P2P_STATUS_OK`.
const OK: c_uint = 0;
/// `NVML_P2P_CAPS_INDEX_ATOMICS`.
const ATOMICS: c_uint = 3;

/// Started once, since that takes long. NVML counts its starts, so the program's own are unaffected.
static NVML: LazyLock<Option<Library>> = LazyLock::new(|| {
    // SAFETY: the library's initializers are harmless, and the function has that type.
    unsafe {
        let library = Library::new("libnvidia-ml.so.1").ok()?;
        let status = library.get::<Init>("nvmlInit_v2").ok()?();
        (status == OK).then_some(library)
    }
});

/// Whether one GPU is known to have atomics on another's memory. NVML does not know a MIG instance
/// by such a name, nor a GPU that a cgroup hides.
pub(super) fn has_atomics(own: &str, peer: &str) -> bool {
    peer_status(own, peer) == Some(OK)
}

fn peer_status(own: &str, peer: &str) -> Option<c_uint> {
    let (library, mut status) = (NVML.as_ref()?, !OK);
    // SAFETY: the functions have those types, and write only to their last argument.
    unsafe {
        let by_uuid = library.get::<ByUuid>("nvmlDeviceGetHandleByUUID").ok()?;
        let find = |id| {
            let mut device = std::ptr::null_mut();
            (by_uuid(name(id)?.as_ptr(), &mut device) == OK).then_some(device)
        };
        let ask = library.get::<PeerStatus>("nvmlDeviceGetP2PStatus").ok()?;
        (ask(find(own)?, find(peer)?, ATOMICS, &mut status) == OK).then_some(status)
    }
}

/// NVML's spelling of the 32 digits of a UUID.
fn name(id: &str) -> Option<CString> {
    let groups = [0..8, 8..12, 12..16, 16..20, 20..32].map(|digits| id.get(digits));
    let groups: Vec<_> = groups.into_iter().collect::<Option<_>>()?;
    CString::new(format!("GPU-{}", groups.join("-"))).ok()
}
