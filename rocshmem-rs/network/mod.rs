//! The network of a job in which some heaps are not mapped, and the host's calls through it.

pub(crate) mod engines;
mod rdma_ports;
mod regions;
mod start;
mod tables;
mod target;

use std::sync::Arc;
use std::time::Instant;

use rocshmem_abi::REGION_HEAP;
use rocshmem_net::{KeepWaiting, Location, Proxy, TableAddresses};

pub(crate) use self::start::{Prerequisites, queue_depth};
use self::target::ThisPe;
use crate::memory::Side;
use crate::monitor::{Monitor, awaited_network};
use crate::{Error, Result};

/// The way to the PEs that are not mapped.
pub(crate) struct Network {
    proxy: Proxy,
    monitor: Arc<Monitor>,
    name: &'static str,
    nic: String,
    nic_atomics: bool,
    needs_flush: bool,
    is_direct: bool,
    /// The offset in [`REGION_HEAP`] of heap offset 0.
    origin: usize,
    this_pe: Arc<ThisPe>,
    /// By [`Side`]. The proxy's registry owns them.
    tables: Vec<TableAddresses>,
}

impl Network {
    /// The engine's name.
    pub fn name(&self) -> &'static str {
        self.name
    }

    pub fn nic(&self) -> &str {
        &self.nic
    }

    pub fn nic_atomics(&self) -> bool {
        self.nic_atomics
    }

    /// Whether kernels see a NIC's writes only after a flush.
    pub fn needs_flush(&self) -> bool {
        self.needs_flush
    }

    /// Whether a NIC reads the kernels' queues, which only a kernel can then complete.
    pub fn is_direct(&self) -> bool {
        self.is_direct
    }

    pub fn table(&self, side: Side) -> TableAddresses {
        self.tables[side as usize]
    }

    /// For the calls that cannot fail. The others go through [`call`](Self::call).
    #[inline]
    pub fn proxy(&self) -> &Proxy {
        &self.proxy
    }

    /// Where every PE has that heap offset.
    pub fn in_heap(&self, offset: usize) -> Location {
        Location {
            region: REGION_HEAP,
            offset: (self.origin + offset) as u64,
        }
    }

    /// Makes a call that waits for the proxy, and then says whether its results can be trusted.
    pub fn call<T>(
        &self,
        call: impl FnOnce(&Proxy, KeepWaiting) -> rocshmem_net::Result<T>,
    ) -> Result<T> {
        self.monitor.check()?;
        let started = Instant::now();
        let outcome = call(&self.proxy, &mut |pe| {
            self.monitor
                .endure(started.elapsed(), || awaited_network(pe))
                .is_ok()
        });
        let value = outcome.map_err(|error| match error {
            rocshmem_net::Error::Stopped => self.monitor.cause(),
            refusal => Error::Invalid(refusal.to_string()),
        })?;
        self.monitor.check().map(|()| value)
    }
}
