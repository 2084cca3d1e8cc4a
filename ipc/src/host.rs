//! Telling which PEs can share memory.

use std::{fs, io};

/// Where a process runs.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Host {
    /// Equal for processes under one kernel, which compete for its GPUs.
    pub machine: String,
    /// Equal for processes that can also pass each other handles.
    pub id: String,
}

impl Host {
    /// This process's host. Processes that give different `name`s count as on different hosts.
    ///
    /// # Errors
    /// `/proc` is not mounted.
    pub fn this(name: Option<&str>) -> io::Result<Self> {
        let machine = fs::read_to_string("/proc/sys/kernel/random/boot_id")?
            .trim()
            .to_owned();
        // Abstract sockets, through which handles travel, belong to a network namespace.
        let namespace = fs::read_link("/proc/self/ns/net")?;
        let id = format!(
            "{machine} {} {}",
            namespace.display(),
            name.unwrap_or_default()
        );
        Ok(Self { machine, id })
    }
}
