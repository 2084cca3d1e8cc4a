//! Compiles the suite's kernels.

use rocshmem_kernels::{Build, Error};

const MODULES: &[&str] = &["copies", "elements"];

fn main() -> Result<(), Error> {
    let module = |name: &str| Build::new(format!("kernels/{name}.hip"));
    for name in MODULES {
        module(name).compile()?;
    }
    Ok(())
}
