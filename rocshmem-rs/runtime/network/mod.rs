//! The network of a job in which some heaps are not mapped, and the host's calls through it.

pub(crate) mod engines;
mod start;
mod tables;
mod target;

use std::time::Instant;

use rocshmem_abi::REGION_HEAP;
use rocshmem_device::Region;
use rocshmem_net::{Location, Patience, Proxy};

pub(super) use self::start::{Parts, queue_depth};
use super::Runtime;
use super::memory::Side;
use crate::Result;

pub(crate) struct Network {
    pub proxy: Proxy,
    /// The engine's.
    pub name: &'static str,
    pub nic_atomics: bool,
    /// Whether kernels see a NIC's writes only after a flush.
    pub needs_flush: bool,
    /// Whether a NIC reads the kernels' queues, which the proxy then cannot complete.
    is_direct: bool,
    /// By [`Side`]. Each starts with an `abi::Network`.
    tables: Vec<Box<dyn Region>>,
}

impl Network {
    pub(super) fn table(&self, side: Side) -> u64 {
        self.tables[side as usize].address()
    }
}

pub(super) fn in_heap(offset: usize) -> Location {
    Location {
        region: REGION_HEAP,
        offset: offset as u64,
    }
}

impl Runtime {
    /// Makes a call that waits for the proxy, if there is one.
    pub(super) fn with_proxy(
        &self,
        call: impl FnOnce(&Proxy, Patience) -> rocshmem_net::Result<()>,
    ) -> Result<()> {
        self.watch.check()?;
        let Some(network) = &self.network else {
            return Ok(());
        };
        let started = Instant::now();
        let outcome = call(&network.proxy, &mut |pe| {
            let awaited = || super::report::awaited_network(pe);
            self.watch.endure(started.elapsed(), awaited).is_ok()
        });
        if outcome.is_err() {
            return Err(self.watch.cause());
        }
        self.watch.check()
    }

    /// Completes all that the host has sent, and all that kernels have which are no longer running.
    #[inline]
    pub fn quiet_network(&self) -> Result<()> {
        let Some(network) = &self.network else {
            return self.watch.check();
        };
        if network.is_direct {
            self.call_on_device(|calls| calls.quiet())?;
            self.with_proxy(Proxy::check_direct_peers)?;
        }
        self.with_proxy(Proxy::quiet)
    }

    /// Kernels cannot wake the proxy, so the host does when it starts one.
    #[inline]
    pub fn expect_traffic(&self) {
        if let Some(network) = &self.network {
            network.proxy.wake();
        }
    }
}
