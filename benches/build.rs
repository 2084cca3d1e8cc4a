//! Compiles the benchmark kernels, as a user's project would.

fn main() -> Result<(), rocshmem_kernels::Error> {
    for source in ["kernels/ours.hip", "kernels/app.hip"] {
        rocshmem_kernels::Build::new(source)
            .without_instrumented_image()
            .compile()?;
    }
    Ok(())
}
