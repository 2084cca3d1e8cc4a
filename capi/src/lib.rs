//! The library behind `<shmem.h>` and `<rocshmem/rocshmem.hpp>`; `docs/c-interface.md` is its
//! manual. It has no Rust interface.
//!
//! Each of the two has a job of its own. Where a routine has no error return, a failure prints its
//! cause and ends the job. A panic cannot leave an `extern "C"` function: it aborts the process.

mod compat;
mod job;
mod shmem;

/// A pointer that a program gave or is given. Only the code that checks it turns it into one.
type Address = usize;
