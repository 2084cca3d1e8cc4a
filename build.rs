//! Compiles the built-in kernels for each compiler that is found.

use std::path::PathBuf;
use std::time::UNIX_EPOCH;
use std::{env, fs};

use rocshmem_kernels::{Build, builtin_dir};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    // A definition that differs from the table of signatures conflicts with its declaration.
    let declared = PathBuf::from(env::var_os("OUT_DIR").expect("set by Cargo")).join("builtin.hip");
    let text = format!("#include <builtin.hip>\n{}", rocshmem_abi::cpp_kernels());
    fs::write(&declared, text)?;
    // Cargo would run this script again for a source that is newer than the script's start.
    fs::File::open(&declared)?.set_modified(UNIX_EPOCH)?;
    for source in [builtin_dir().join("blocks.hip"), declared] {
        // The host counts the calls that it makes.
        Build::new(source)
            .include(builtin_dir())
            .without_instrumented_image()
            .network(cfg!(any(feature = "tcp", feature = "ib")))
            .compile()?;
    }
    Ok(())
}
