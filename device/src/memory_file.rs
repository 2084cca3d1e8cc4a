//! Files in memory, for shared heaps and for modules. They have no name to leave behind.

use std::os::fd::OwnedFd;

use rustix::fs::{MemfdFlags, ftruncate, memfd_create};
use rustix::process::{Resource, getrlimit};

use crate::{Error, Result};

pub(crate) fn create(name: &str) -> Result<OwnedFd> {
    memfd_create(name, MemfdFlags::CLOEXEC).map_err(Error::at("memfd_create"))
}

/// Makes `file`, which holds `what`, that large.
pub(crate) fn resize(file: &OwnedFd, what: &str, bytes: usize) -> Result<()> {
    // Past the limit, the kernel would end the process with SIGXFSZ.
    match getrlimit(Resource::Fsize).current {
        Some(limit) if limit < bytes as u64 => Err(Error(format!(
            "{what} is a file in memory of {bytes} bytes, but the limit on file sizes (ulimit -f) \
             is {limit} bytes"
        ))),
        _ => ftruncate(file, bytes as u64).map_err(Error::at(&format!("sizing {what}"))),
    }
}
