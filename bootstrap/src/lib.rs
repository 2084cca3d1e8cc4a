//! All-gather, barrier and liveness for rocshmem-rs jobs, over TCP or MPI.
