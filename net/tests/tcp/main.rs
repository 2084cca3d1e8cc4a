//! The proxy and the TCP engine, with all PEs in this process and no kernels.

mod intruders;
mod pieces;
mod support;
mod tables;
mod threads;
mod traffic;
