//! The CUDA, HIP and CPU back ends of rocshmem-rs.
