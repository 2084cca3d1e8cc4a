//! Compiles the examples' kernels for each compiler that is found.

fn main() -> Result<(), rocshmem_kernels::Error> {
    rocshmem_kernels::Build::new("jacobi/jacobi.hip").compile()?;
    Ok(())
}
