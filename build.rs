//! Compiles the built-in kernels for each compiler that is found.

fn main() -> Result<(), rocshmem_kernels::Error> {
    rocshmem_kernels::Build::new(rocshmem_kernels::builtin_source()).compile()?;
    Ok(())
}
