//! Whole jobs, of shell scripts and of this test program.

mod failures;
mod mps;
mod running;
mod signals;
mod support;
