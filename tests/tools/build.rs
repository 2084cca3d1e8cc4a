//! Compiles one source as a debug build does, and as `ROCSHMEM_SANITIZE=address` does.

use std::env;

use rocshmem_kernels::{Build, Error, Target};

fn main() -> Result<(), Error> {
    println!("cargo::rerun-if-changed=build.rs");
    if !cfg!(feature = "tools") {
        return Ok(());
    }
    let module = |name| {
        Build::new("src/overrun.hip")
            .name(name)
            .only(&[Target::Cpu])
    };
    // Set for this package alone, these make no other package build again.
    // SAFETY: the script has no other thread between two compilations.
    unsafe { env::set_var("DEBUG", "true") };
    module("debug").without_instrumented_image().compile()?;
    // SAFETY: as above.
    unsafe { env::set_var("ROCSHMEM_SANITIZE", "address") };
    module("sanitized").compile().map(drop)
}
