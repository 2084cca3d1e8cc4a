//! The structs, constants and type table that rocshmem-rs hosts and kernels share.
