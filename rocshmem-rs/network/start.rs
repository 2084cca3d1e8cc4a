//! Chooses an engine with the other PEs, makes the queues, and starts the proxy.

use std::sync::Arc;
use std::time::{Duration, Instant};

use rocshmem_abi::{self as abi, Queue, REGIONS};
use rocshmem_bootstrap::Bootstrap;
use rocshmem_device::access::{BlockingCalls, Pinned, copy_shared};
use rocshmem_device::{Device, HostMemory, Region};
use rocshmem_net::{Bounce, Duties, Engine, Proxy, RegionInfo, Rings, Setup, Target};
use rocshmem_settings::{NetChoice, names};

use super::tables::Table;
use super::target::ThisPe;
use super::{Network, engines};
use crate::gather::{agree, gather};
use crate::loader::Builtins;
use crate::memory::{Memory, Place, Side};
use crate::monitor::Monitor;
use crate::service::Executor;
use crate::{Error, Result, Settings};

/// A peer's death breaks its links too, and the job's liveness tells that story better.
const NEWS_DELAY: Duration = Duration::from_secs(1);

/// The entries in each queue.
pub(crate) fn queue_depth(settings: &Settings, n_pes: usize) -> Result<usize> {
    const ENTRIES_IN_ALL: usize = 64 << 10;
    const MOST_QUEUES: usize = 1024;
    let refuse = |name, value, range| Error::Invalid(format!("{name}={value} is not {range}"));
    if settings.net_queues > MOST_QUEUES {
        return Err(refuse(
            names::NET_QUEUES,
            settings.net_queues,
            "from 1 to 1024",
        ));
    }
    match settings.gda_sq_size {
        None => Ok(
            (ENTRIES_IN_ALL / (n_pes * settings.net_queues).next_power_of_two()).clamp(64, 4096),
        ),
        Some(depth @ 4..=32768) if depth.is_power_of_two() => Ok(depth),
        Some(depth) => Err(refuse(
            names::GDA_SQ_SIZE,
            depth,
            "a power of two from 4 to 32768",
        )),
    }
}

/// What the network is built on.
pub(crate) struct Prerequisites<'a> {
    pub bootstrap: &'a dyn Bootstrap,
    pub settings: &'a Settings,
    pub device: &'a Arc<dyn Device>,
    pub calls: &'a Arc<BlockingCalls>,
    pub builtins: &'a Builtins,
    pub memory: &'a Arc<Memory>,
    pub monitor: &'a Arc<Monitor>,
    pub executor: &'a Arc<Executor>,
    /// Whether all PEs share a loopback interface.
    pub is_one_host: bool,
    /// The start of the error if no engine works.
    pub why_needed: &'a str,
}

impl Prerequisites<'_> {
    /// Collective.
    pub fn start(&self) -> Result<Network> {
        let (bounce, target) = agree(self.bootstrap, "preparing the network", self.prepare())?;
        let memory = self.memory;
        let heap = memory.heap(memory.my_pe());
        let heap = RegionInfo {
            address: if memory.is_host_heap() {
                heap.host
            } else {
                heap.kernel
            },
            bytes: memory.heap_bytes(),
            on_device: !memory.is_host_heap(),
        };
        let setup = Setup {
            my_pe: memory.my_pe(),
            n_pes: memory.n_pes(),
            settings: self.settings,
            device: self.device,
            regions: [heap, bounce.info()],
            target,
            lanes: self.settings.net_queues,
            depth: queue_depth(self.settings, memory.n_pes())?,
        };
        let engine = self.choose_engine(&setup)?;
        agree(
            self.bootstrap,
            "starting the network",
            self.drive(engine, &setup, &bounce),
        )
    }

    fn prepare(&self) -> Result<(Arc<Bounce>, Arc<dyn Target>)> {
        let device = &**self.device;
        if let Some(copier) = self.executor.copier() {
            // SAFETY: that is the module.
            unsafe { copier.lock().use_kernels(device, self.builtins.module()) }?;
        }
        let target = ThisPe {
            executor: self.executor.clone(),
            monitor: self.monitor.clone(),
        };
        Ok((
            Arc::new(Bounce::new(device, self.memory.sides().len())?),
            Arc::new(target),
        ))
    }

    /// The first candidate that works on every PE.
    fn choose_engine(&self, setup: &Setup) -> Result<Box<dyn Engine>> {
        let mut reasons = String::new();
        for candidate in engines::candidates(self.settings.net) {
            match self.connect(candidate, setup) {
                Err(error @ (Error::Unreachable(_) | Error::Peer { .. })) => {
                    reasons += &format!(" {candidate}: {error}.");
                }
                outcome => return outcome,
            }
        }
        Err(Error::Unreachable(format!(
            "{}. Network ({}={}):{reasons}",
            self.why_needed,
            names::NET,
            self.settings.net
        )))
    }

    fn connect(&self, candidate: NetChoice, setup: &Setup) -> Result<Box<dyn Engine>> {
        let opened = engines::open(
            candidate,
            setup,
            self.bootstrap.shared_key(),
            self.is_one_host,
        );
        let card = opened
            .as_ref()
            .map(|engine| engine.card())
            .map_err(|error| error.clone().into());
        let cards = gather(self.bootstrap, &format!("opening {candidate}"), card)?;
        let mut engine = opened?;
        let connected = engine.connect(&cards).map_err(Error::from);
        agree(
            self.bootstrap,
            &format!("connecting {candidate}"),
            connected,
        )?;
        Ok(engine)
    }

    fn drive(
        &self,
        mut engine: Box<dyn Engine>,
        setup: &Setup,
        bounce: &Arc<Bounce>,
    ) -> Result<Network> {
        let (memory, n_pes, nic_atomics) = (self.memory, setup.n_pes, engine.nic_atomics());
        let mut direct = engine.direct_queues();
        let is_direct = direct.is_some();
        let is_unordered = self
            .device
            .nic_access()
            .is_some_and(|nic| !nic.orders_nic_writes());
        let needs_flush = nic_atomics && !memory.is_host_heap() && is_unordered;

        // Kernels' lanes come first: their errand lane alone, if a NIC reads the others.
        let peers = Vec::from_iter((0..n_pes).filter(|&pe| nic_atomics || !memory.is_mapped(pe)));
        let proxied_lanes = |side| {
            if side == Side::Kernel && !is_direct {
                setup.lanes
            } else {
                1
            }
        };
        let lanes = self
            .memory
            .sides()
            .iter()
            .map(|&side| proxied_lanes(side))
            .sum();
        let wrap_soon = self.settings.net_wrap_soon;
        let rings = Rings::new(
            &**self.device,
            peers.repeat(lanes),
            setup.depth as u32,
            wrap_soon,
        )?;

        let (mut tables, mut next_ring) = (Vec::new(), 0..);
        for &side in self.memory.sides() {
            let mut queues = direct.take().unwrap_or_default();
            let direct_lanes = queues.len() / n_pes;
            for lane in direct_lanes..direct_lanes + proxied_lanes(side) {
                queues.resize((lane + 1) * n_pes, Queue::default());
                for (&pe, ring) in peers.iter().zip(&mut next_ring) {
                    queues[lane * n_pes + pe] =
                        rings.descriptor(ring, address(side, rings.memory()));
                }
            }
            let mut regions = [0; REGIONS as usize];
            regions[abi::REGION_HEAP as usize] = side.of(memory.heap(memory.my_pe()));
            regions[abi::REGION_BOUNCE as usize] = address(side, bounce.memory());
            let network = abi::Network {
                regions,
                region_bytes: setup.regions.map(|region| region.bytes as u64),
                bounce_offset: Bounce::pool_offset(side as usize),
                host_flushes: needs_flush.into(),
                n_pes: n_pes as u32,
                my_pe: memory.my_pe() as u32,
                lanes: direct_lanes.max(proxied_lanes(side)) as u32,
                has_errand_lane: (direct_lanes > 0).into(),
                ..abi::Network::default()
            };
            tables.push(self.publish(side, network, &queues)?);
        }

        let (device, monitor, name) = (self.device.clone(), self.monitor.clone(), engine.name());
        let flush = move || {
            Ok(device
                .nic_access()
                .map_or(Ok(()), |nic| nic.flush_nic_writes())?)
        };
        let duties = Duties {
            engine,
            rings: Arc::new(rings),
            regions: setup.regions,
            target: setup.target.clone(),
            n_pes,
            jitter: self.settings.net_jitter,
            flush: needs_flush.then(|| Box::new(flush) as _),
            fail: Box::new(move |error| fail_job(&monitor, name, error)),
        };
        Ok(Network {
            proxy: Proxy::start(duties, bounce.clone())?,
            monitor: self.monitor.clone(),
            name,
            nic_atomics,
            needs_flush,
            is_direct,
            tables,
        })
    }

    fn publish(
        &self,
        side: Side,
        network: abi::Network,
        queues: &[Queue],
    ) -> Result<Box<dyn Region>> {
        let table = Table::new(queues.len());
        let storage: Box<dyn Region> = match side {
            Side::Kernel => self.device.allocate(table.bytes)?,
            Side::Host => Box::new(HostMemory::new(table.bytes)?),
        };
        let contents = table.contents(storage.address(), network, queues);
        // SAFETY: the storage has that size, and is that side's.
        unsafe {
            match side {
                Side::Kernel => self.calls.upload(storage.address(), &contents)?,
                Side::Host => copy_shared(storage.address(), contents.as_ptr() as u64, table.bytes),
            }
        }
        Ok(storage)
    }
}

fn address(side: Side, memory: &Pinned) -> u64 {
    side.of(Place {
        kernel: memory.kernel(),
        host: memory.host(),
    })
}

fn fail_job(monitor: &Monitor, engine: &str, error: &rocshmem_net::Error) {
    let started = Instant::now();
    let is_link = matches!(error, rocshmem_net::Error::Link { .. });
    while is_link && monitor.check().is_ok() && started.elapsed() < NEWS_DELAY {
        std::thread::sleep(Duration::from_millis(1));
    }
    if monitor.check().is_ok() {
        monitor.fail(&format!("{error} ({engine})"));
    }
}
