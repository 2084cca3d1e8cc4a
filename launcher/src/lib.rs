//! Starts and supervises the PEs of a rocshmem-rs job on one host.
