//! The rocshmem command: run, info and bench.
