//! Compiles the examples' kernels for each compiler that is found.

fn main() -> Result<(), rocshmem_kernels::Error> {
    for example in ["bfs", "cg", "jacobi", "moe"] {
        rocshmem_kernels::Build::new(format!("{example}/{example}.hip")).compile()?;
    }
    Ok(())
}
