//! Generates the exports of `<shmem.h>`, and compiles the device library for host threads.

use std::path::{Path, PathBuf};
use std::{env, fs, io};

fn main() -> io::Result<()> {
    let out = PathBuf::from(env::var_os("OUT_DIR").expect("set by Cargo"));
    fs::write(out.join("exports.rs"), rocshmem_capi_generator::exports())?;

    // A definition that differs from the table of signatures conflicts with its declaration.
    let declarations = out.join("declarations.hpp");
    let preamble =
        "#include <active_set.hpp>\n#include <wide_arithmetic.hpp>\nusing namespace rocshmem;\n";
    fs::write(
        &declarations,
        format!("{preamble}{}", rocshmem_abi::cpp_core()),
    )?;

    let builtin = rocshmem_kernels::builtin_dir();
    let library = rocshmem_kernels::include_dir();
    for folder in [Path::new("core"), &library, &builtin] {
        println!("cargo::rerun-if-changed={}", folder.display());
    }
    // C programs must link without the C++ library.
    cc::Build::new()
        .cpp(true)
        .cpp_link_stdlib(None)
        .std("c++17")
        .opt_level(if env::var("OPT_LEVEL").as_deref() == Ok("0") {
            1
        } else {
            2
        })
        .debug(false)
        .flags([
            "-fno-exceptions",
            "-fno-strict-aliasing",
            "-fvisibility=hidden",
        ])
        .includes([library, builtin, "core".into()])
        .flag("-include")
        .flag(&declarations)
        .files(["core/access.cpp", "core/collectives.cpp", "core/waits.cpp"])
        .compile("rocshmem_core");
    // Its exit and fork handlers cannot be taken back, so it must stay loaded. Its constructor
    // must run before any other library can start a thread or register a fork handler.
    println!("cargo::rustc-cdylib-link-arg=-Wl,-soname,librocshmem_rs.so,-z,nodelete,-z,initfirst");
    Ok(())
}
