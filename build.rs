//! Compiles the built-in kernels for each compiler that is found.

fn main() -> Result<(), rocshmem_kernels::Error> {
    // The host counts the calls that it makes.
    let builtin = rocshmem_kernels::builtin_source();
    for source in [builtin.with_file_name("blocks.hip"), builtin] {
        rocshmem_kernels::Build::new(source)
            .without_instrumented_image()
            .network(cfg!(any(feature = "tcp", feature = "ib")))
            .compile()?;
    }
    Ok(())
}
