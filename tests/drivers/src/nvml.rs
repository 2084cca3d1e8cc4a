//! NVIDIA's management library, which also knows the GPUs that are hidden from CUDA. A device's
//! handle is one more than its place in the host.

use std::ffi::{CStr, c_char};

use crate::machine::Gpu;
use crate::state::{Refusal, require};

const NOT_FOUND: u32 = 6;
const CAPABILITY_ATOMICS: u32 = 3;
const PEER_NOT_SUPPORTED: u32 = 5;

fn name(gpu: Gpu) -> String {
    let mut name = format!("GPU-{:032x}", gpu.uuid());
    [24, 20, 16, 12]
        .into_iter()
        .for_each(|at| name.insert(at, '-'));
    name
}

entry_points! {
    fn nvmlInit_v2(state) {
        state.has_nvml_started = true;
    }

    fn nvmlDeviceGetHandleByUUID(state, uuid: *const c_char, device: &mut usize) {
        require(state.has_nvml_started, "nvmlInit has been called")?;
        // SAFETY: the caller gives a terminated string.
        let uuid = unsafe { CStr::from_ptr(uuid) }.to_string_lossy();
        let found = Gpu::all().into_iter().find(|&gpu| !gpu.is_denied() && name(gpu) == uuid);
        *device = found.ok_or(Refusal::Status(NOT_FOUND))?.0 + 1;
    }

    fn nvmlDeviceGetP2PStatus(_, own: usize, peer: usize, capability: u32, status: &mut u32) {
        require(own > 0 && peer > 0, "both handles are devices'")?;
        let (own, peer) = (Gpu(own - 1), Gpu(peer - 1));
        let is_able = match capability {
            CAPABILITY_ATOMICS => own.has_atomics_on(peer),
            _ => own.reaches(peer),
        };
        *status = if is_able { 0 } else { PEER_NOT_SUPPORTED };
    }
}
