//! Exports and maps the heaps of rocshmem-rs PEs on one host.
