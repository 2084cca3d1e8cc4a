//! The device library beside HIP's own header, which defines the same keywords and coordinates.

use rocshmem_codegen_tests::{Target, hip_headers};

#[test]
#[cfg_attr(
    not(all(has_hipcc, has_hip_headers)),
    ignore = "needs a clang++ that knows gfx950, and HIP: set ROCSHMEM_HIPCC and HIP_PATH"
)]
fn the_library_compiles_with_the_real_header() {
    let headers = format!("-isystem{}", hip_headers().display());
    let included_by_us = ["-UROCSHMEM_NO_HIP_RUNTIME"].as_slice();
    let included_before = ["-include", "hip/hip_runtime.h"].as_slice();
    for inclusion in [included_by_us, included_before] {
        // `-nogpuinc` leaves out clang's half of the runtime's declarations.
        let common = [&headers, "-include", "__clang_hip_runtime_wrapper.h"];
        // The coordinates are calls into the device libraries, so the code cannot be linked.
        let flags = [&common, inclusion, &["-emit-llvm", "-Werror"]].concat();
        let result = Target::Amd("gfx942").try_compile("exchange.hip", &flags);
        assert_eq!(result.err(), None);
    }
}
