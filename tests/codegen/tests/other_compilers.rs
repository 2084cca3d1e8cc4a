//! The device library under the run-time compilers, which have no standard headers, and clang's CUDA.

use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs, ptr};

use libloading::Library;
use rocshmem_codegen_tests::{hip_headers, hipcc, nvcc};
use rocshmem_kernels::include_dir;

const SOURCE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/kernels/every_family.hip");

/// Compiles with NVRTC or hipRTC, whose calls differ only in their `prefix`.
fn compile_at_run_time(library: &Path, prefix: &str, target: &str) {
    type Program = *mut c_void;
    type Strings = *const *const c_char;
    type Create = unsafe extern "C" fn(
        &mut Program,
        *const c_char,
        *const c_char,
        c_int,
        Strings,
        Strings,
    ) -> c_int;
    type Compile = unsafe extern "C" fn(Program, c_int, Strings) -> c_int;
    type Query<T> = unsafe extern "C" fn(Program, *mut T) -> c_int;

    let source = CString::new(fs::read(SOURCE).unwrap()).unwrap();
    let options = [
        "-std=c++17",
        target,
        &format!("-I{}", include_dir().display()),
    ]
    .map(|option| CString::new(option).unwrap());
    let name = |call: &str| format!("{prefix}{call}").into_bytes();
    // SAFETY: those are the calls' types, the strings outlive them, and the log has the room that it
    // asks for.
    unsafe {
        // Their destructors expect to run at exit.
        let library = Box::leak(Box::new(Library::new(library).unwrap()));
        let (mut program, mut length) = (ptr::null_mut(), 0);
        let create = library.get::<Create>(&name("CreateProgram")).unwrap();
        assert_eq!(
            create(
                &mut program,
                source.as_ptr(),
                c"kernel.cu".as_ptr(),
                0,
                ptr::null(),
                ptr::null()
            ),
            0
        );
        let pointers = options.each_ref().map(|option| option.as_ptr());
        let status =
            library.get::<Compile>(&name("CompileProgram")).unwrap()(program, 3, pointers.as_ptr());
        library
            .get::<Query<usize>>(&name("GetProgramLogSize"))
            .unwrap()(program, &mut length);
        let mut log = vec![0_u8; length + 1];
        library.get::<Query<u8>>(&name("GetProgramLog")).unwrap()(program, log.as_mut_ptr());
        let log = CStr::from_bytes_until_nul(&log).unwrap().to_string_lossy();
        assert!(status == 0 && !log.contains("warning"), "{log}");
    }
}

/// The folder with the toolkit's `include` and `lib`.
fn cuda() -> PathBuf {
    nvcc().with_file_name(format!("../targets/{}-linux", env::consts::ARCH))
}

#[test]
#[cfg_attr(
    not(has_nvcc),
    ignore = "needs a CUDA toolkit with NVRTC: set ROCSHMEM_NVCC"
)]
fn nvrtc_compiles_it() {
    let libraries = fs::read_dir(cuda().join("lib"))
        .unwrap()
        .map(|entry| entry.unwrap().path());
    let nvrtc = libraries
        .filter(|path| path.to_string_lossy().contains("/libnvrtc.so"))
        .min();
    compile_at_run_time(&nvrtc.expect("NVRTC's library"), "nvrtc", "-arch=sm_90");
}

#[test]
#[cfg_attr(not(has_hip_headers), ignore = "needs HIP: set HIP_PATH")]
fn hiprtc_compiles_it() {
    let library = hip_headers().with_file_name("lib/libhiprtc.so");
    compile_at_run_time(&library, "hiprtc", "--offload-arch=gfx942");
}

#[test]
#[cfg_attr(
    not(all(has_nvcc, has_hipcc)),
    ignore = "needs a CUDA toolkit and clang: set ROCSHMEM_NVCC and ROCSHMEM_HIPCC"
)]
fn clangs_cuda_compiles_it() {
    // Clang's prelude includes a header of cuRAND, of which it uses nothing.
    let scratch = tempfile::tempdir().unwrap();
    fs::write(scratch.path().join("curand_mtgp32_kernel.h"), "").unwrap();
    let output = Command::new(hipcc())
        .args("-x cuda -std=c++17 -O2 -c --cuda-device-only --offload-arch=sm_90 -Wno-unknown-cuda-version".split(' '))
        .arg(format!("--cuda-path={}", cuda().display()))
        .arg(format!("--ptxas-path={}", nvcc().with_file_name("ptxas").display()))
        .args([include_dir().as_path(), scratch.path()].map(|folder| format!("-I{}", folder.display())))
        .args([SOURCE, "-o"])
        .arg(scratch.path().join("kernel.cubin"))
        .output()
        .unwrap();
    assert!(
        output.status.success(),
        "{}",
        String::from_utf8_lossy(&output.stderr)
    );
}

/// As a debug build does. Operands of assembly then pass through memory, and none is a constant.
#[test]
#[cfg_attr(
    not(has_hipcc),
    ignore = "needs clang for AMD GPUs: set ROCSHMEM_HIPCC"
)]
fn clang_compiles_it_for_amd_without_optimization() {
    let output = Command::new(hipcc())
        .args("-x hip -std=c++17 -O0 -S -o - --cuda-device-only --offload-arch=gfx942".split(' '))
        .args(["-nogpuinc", "-nogpulib", "-DROCSHMEM_NO_HIP_RUNTIME", "-I"])
        .arg(include_dir())
        .arg(SOURCE)
        .output()
        .unwrap();
    let errors = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success(), "{errors}");
}
