//! Compiles the built-in kernels for each compiler that is found.

fn main() -> Result<(), rocshmem_kernels::Error> {
    // The host counts the calls that it makes.
    rocshmem_kernels::Build::new(rocshmem_kernels::builtin_source())
        .without_instrumented_image()
        .network(cfg!(any(feature = "tcp", feature = "ib")))
        .compile()?;
    Ok(())
}
