//! Compares the old bindings' constants and sizes with the headers under `HIP_PATH`.

use std::io::Write;
use std::process::{Command, Stdio};

use hip_sys::hiprt::{
    hipDeviceAttribute_t::*, hipDeviceP2PAttr::*, hipError_t::*, hipFunction_attribute::*,
    hipMemcpyKind::*, hipStreamCaptureMode::*, hipStreamCaptureStatus::*, *,
};

use super::runtime::{
    IPC_LAZY_PEER_ACCESS, MALLOC_UNCACHED, MEMORY_TYPE_DEVICE, POINTER_ATTRIBUTE_WORDS,
};

macro_rules! named {
    ($($constant:ident)*) => {
        [$((stringify!($constant), $constant as u64)),*]
    };
}

#[test]
fn the_bindings_agree_with_the_current_headers() {
    let bound = named! {
        hipSuccess hipErrorNoDevice hipErrorNoBinaryForGpu hipErrorNotReady hipStreamCaptureModeRelaxed
        hipDeviceAttributeComputeCapabilityMajor hipDeviceAttributeComputeCapabilityMinor
        hipDeviceAttributeHdpMemFlushCntl hipDeviceAttributeHostNativeAtomicSupported
        hipDeviceAttributeMaxThreadsPerMultiProcessor
        hipDeviceAttributeMultiprocessorCount hipDeviceAttributeWallClockRate
        hipDeviceAttributeWarpSize hipDevP2PAttrNativeAtomicSupported
        hipDeviceMallocDefault hipDeviceMallocFinegrained hipHostRegisterMapped
        hipHostRegisterPortable hipEventDisableTiming hipMemcpyDefault hipStreamNonBlocking hipStreamCaptureStatusNone
        hipStreamCaptureStatusActive HIP_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK HIP_IPC_HANDLE_SIZE
    };
    let own = [
        ("hipMemoryTypeDevice", MEMORY_TYPE_DEVICE.into()),
        (
            "sizeof(hipPointerAttribute_t)",
            8 * POINTER_ATTRIBUTE_WORDS as u64,
        ),
        ("__builtin_offsetof(hipPointerAttribute_t, type)", 0),
        ("hipDeviceMallocUncached", MALLOC_UNCACHED.into()),
        ("hipIpcMemLazyEnablePeerAccess", IPC_LAZY_PEER_ACCESS.into()),
        (
            "sizeof(hipIpcMemHandle_t)",
            size_of::<hipIpcMemHandle_t>() as u64,
        ),
        (
            "sizeof(hipDeviceProp_tR0000)",
            size_of::<hipDeviceProp_t>() as u64,
        ),
        (
            "__builtin_offsetof(hipDeviceProp_tR0000, gcnArchName)",
            std::mem::offset_of!(hipDeviceProp_t, gcnArchName) as u64,
        ),
    ];
    let root = std::env::var("HIP_PATH").unwrap_or_else(|_| "/opt/rocm".into());
    let mut compiler = Command::new("c++")
        .args(["-fsyntax-only", "-std=c++17", "-D__HIP_PLATFORM_AMD__"])
        .args(["-I", &format!("{root}/include"), "-x", "c++", "-"])
        .stdin(Stdio::piped())
        .spawn()
        .expect("a C++ compiler");
    let mut source = compiler.stdin.take().unwrap();
    writeln!(source, "#include <hip/hip_runtime_api.h>").unwrap();
    writeln!(source, "#include <hip/hip_deprecated.h>").unwrap();
    for (name, value) in bound.iter().chain(&own) {
        writeln!(source, "static_assert({name} == {value}, \"{name}\");").unwrap();
    }
    drop(source);
    assert!(compiler.wait().unwrap().success());
}
