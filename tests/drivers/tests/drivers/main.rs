//! The GPU back ends, on doubles of their drivers.

mod cuda_events;
mod cuda_heaps;
mod cuda_nics;
mod double;
#[cfg(feature = "hip")]
mod hip;
#[cfg(feature = "jobs")]
mod jobs;
mod pairs;
mod pe;
