fn main() -> Result<(), rocshmem_kernels::Error> {
    rocshmem_kernels::Build::new("src/ring.hip").compile()?;
    Ok(())
}
