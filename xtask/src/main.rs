//! Chores of the repository. `cargo xtask abi` rewrites the C++ header of shared definitions.

use std::{error::Error, fs, path::Path};

fn main() -> Result<(), Box<dyn Error>> {
    if std::env::args().skip(1).ne(["abi"]) {
        return Err("usage: cargo xtask abi".into());
    }
    let header = Path::new(env!("CARGO_MANIFEST_DIR")).join("../kernels/include/rocshmem/abi.hpp");
    Ok(fs::write(header, rocshmem_abi::cpp_header())?)
}
