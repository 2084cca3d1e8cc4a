//! Devices, and a thread's state.

use std::cell::Cell;
use std::ffi::c_char;

use hip_sys::hiprt::{hipDeviceAttribute_t, hipDeviceP2PAttr, hipDeviceProp_t};

use super::ORDINAL;
use crate::machine::{self, Gpu, has};
use crate::state::{INVALID_VALUE, LAST_FAILURE, Refusal, fail_if, require, write_text};

const LINK_PCIE: u32 = 2;
const LINK_XGMI: u32 = 4;

thread_local! {
    static CAPTURE_MODE: Cell<u32> = Cell::default();
}

#[unsafe(no_mangle)]
extern "C" fn hipGetLastError() -> u32 {
    LAST_FAILURE.take()
}

#[unsafe(no_mangle)]
extern "C" fn hipGetErrorName(status: u32) -> *const c_char {
    let name = match status {
        crate::state::OUT_OF_MEMORY => c"hipErrorOutOfMemory",
        _ => c"hipErrorUnknown",
    };
    name.as_ptr()
}

entry_points! {
    fn hipRuntimeGetVersion(_, version: &mut i32) {
        *version = machine::number("version").unwrap_or(60_342_134) as i32;
    }

    fn hipGetDeviceCount(_, count: &mut i32) {
        machine::number("status").map_or(Ok(()), |status| fail_if(true, status as u32))?;
        *count = Gpu::visible().len() as i32;
    }

    fn hipGetDevice(_, ordinal: &mut i32) {
        *ordinal = ORDINAL.get();
    }

    fn hipSetDevice(_, ordinal: i32) {
        ORDINAL.set(Gpu::of(ordinal).map(|_| ordinal)?);
    }

    fn hipDevicePrimaryCtxGetState(state, ordinal: i32, flags: &mut u32, active: &mut i32) {
        Gpu::of(ordinal)?;
        (*flags, *active) = (0, state.hip.active.contains(&ordinal).into());
    }

    fn hipThreadExchangeStreamCaptureMode(_, mode: &mut u32) {
        require(*mode <= 2, "the mode exists")?;
        *mode = CAPTURE_MODE.replace(*mode);
    }

    fn hipDeviceGetName(_, buffer: *mut c_char, length: i32, ordinal: i32) {
        Gpu::of(ordinal)?;
        // SAFETY: the caller's buffer has that length.
        unsafe { write_text("Double", buffer, length) }?;
    }

    fn hipDeviceGetPCIBusId(_, buffer: *mut c_char, length: i32, ordinal: i32) {
        // SAFETY: the caller's buffer has that length.
        unsafe { write_text(&Gpu::of(ordinal)?.bus_id(), buffer, length) }?;
    }

    fn hipGetDeviceProperties(_, properties: &mut hipDeviceProp_t, ordinal: i32) {
        Gpu::of(ordinal)?;
        let target = if has("radeon") { "gfx1100" } else { "gfx942:sramecc+:xnack-" };
        let name = &mut properties.gcnArchName;
        // SAFETY: the field has that length.
        unsafe { write_text(target, name.as_mut_ptr(), name.len() as i32) }?;
    }

    fn hipDeviceGetAttribute(_, value: *mut i32, attribute: hipDeviceAttribute_t, ordinal: i32) {
        use hipDeviceAttribute_t::*;
        Gpu::of(ordinal)?;
        let [on_instinct, on_radeon] = match attribute {
            hipDeviceAttributeWarpSize => [64, 32],
            hipDeviceAttributeMultiprocessorCount => [304, 48],
            hipDeviceAttributeMaxThreadsPerMultiProcessor => [2048, 2048],
            hipDeviceAttributeWallClockRate => [100_000, 100_000],
            hipDeviceAttributeHostNativeAtomicSupported => [1, 1],
            hipDeviceAttributeComputeCapabilityMajor => [9, 11],
            hipDeviceAttributeComputeCapabilityMinor => [4, 0],
            hipDeviceAttributeHdpMemFlushCntl => {
                // SAFETY: for this attribute the caller has room for a pointer.
                unsafe { value.cast::<usize>().write(0) };
                return Ok(());
            }
            _ => return Err(Refusal::Status(INVALID_VALUE)),
        };
        // SAFETY: the caller has room for an integer.
        unsafe { value.write(if has("radeon") { on_radeon } else { on_instinct }) };
    }

    fn hipDeviceCanAccessPeer(_, can: &mut i32, own: i32, peer: i32) {
        *can = (own != peer && Gpu::of(own)?.reaches(Gpu::of(peer)?)).into();
    }

    fn hipDeviceGetP2PAttribute(_, value: &mut i32, attribute: hipDeviceP2PAttr, own: i32, peer: i32) {
        require(own != peer, "the devices differ")?;
        fail_if(attribute != hipDeviceP2PAttr::hipDevP2PAttrNativeAtomicSupported, INVALID_VALUE)?;
        *value = Gpu::of(own)?.has_atomics_on(Gpu::of(peer)?).into();
    }

    fn hipExtGetLinkTypeAndHopCount(_, own: i32, peer: i32, kind: &mut u32, hops: &mut u32) {
        require(Gpu::of(own)? != Gpu::of(peer)?, "the devices differ")?;
        (*kind, *hops) = if has("pcie") { (LINK_PCIE, 2) } else { (LINK_XGMI, 1) };
    }
}
