//! The table of rocshmem-rs settings.
