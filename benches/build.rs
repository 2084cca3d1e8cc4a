//! Compiles the benchmark kernels, as a user's project would.

fn main() -> Result<(), rocshmem_kernels::Error> {
    rocshmem_kernels::Build::new("kernels/ours.hip")
        .without_instrumented_image()
        .compile()?;
    Ok(())
}
