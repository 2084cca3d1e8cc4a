//! The rocshmem-rs device library, and the build helper that compiles kernels against it.
