//! Chooses an engine with the other PEs, makes the queues, and starts the proxy.

use std::sync::Arc;
use std::time::{Duration, Instant};

use rocshmem_abi::{self as abi, PIECE_ALIGNMENT, SendQueue};
use rocshmem_bootstrap::Bootstrap;
use rocshmem_bootstrap::output::report;
use rocshmem_device::Device;
use rocshmem_device::access::{BlockingCalls, Pinned};
use rocshmem_net::{Bounce, Engine, OnHost, Proxy, ProxyConfig, RegionInfo, RegionRegistry};
use rocshmem_net::{Rings, Setup, TableMemory, TableView};
use rocshmem_settings::{NetChoice, names};

use super::tables::OnDevice;
use super::target::ThisPe;
use super::{Network, engines, rdma_ports};
use crate::gather::{agree, gather};
use crate::loader::Builtins;
use crate::memory::{Memory, Place, Side};
use crate::monitor::Monitor;
use crate::service::Executor;
use crate::{Backend, Error, Result, Settings};

/// How long a broken link waits to be reported. A peer's death breaks its links too, and the
/// bootstrap's notice of that names the true cause.
const LINK_FAILURE_DELAY: Duration = Duration::from_secs(1);

/// The WQEs in each queue.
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

type Connected = (Box<dyn Engine>, RegionRegistry);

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
    /// The PCI addresses of the GPUs of this machine's PEs that precede this one.
    pub earlier_gpus: &'a [Option<String>],
    /// The start of the error if no engine works.
    pub why_needed: &'a str,
}

impl Prerequisites<'_> {
    /// Collective.
    pub fn start(&self) -> Result<Network> {
        let (bounce, this_pe) = agree(self.bootstrap, "preparing the network", self.prepare())?;
        let memory = self.memory;
        let heap = RegionInfo {
            address: memory.heap_side().of(memory.start()),
            bytes: memory.origin() + memory.capacity(),
            on_device: !memory.is_host_heap(),
        };
        let setup = Setup {
            my_pe: memory.my_pe(),
            n_pes: memory.n_pes(),
            settings: self.settings,
            device: self.device,
            earlier_gpus: self.earlier_gpus,
            heap,
            bounce: bounce.info(),
            target: this_pe.clone(),
            queue_sets: self.settings.net_queues,
            depth: queue_depth(self.settings, memory.n_pes())?,
        };
        let (engine, registry) = self.choose_engine(&setup)?;
        let network = self.drive(engine, registry, &setup, &bounce, this_pe);
        let network = agree(self.bootstrap, "starting the network", network)?;
        // SAFETY: the first piece stays as long as the memory, which the network holds.
        unsafe { network.add_piece(self.bootstrap, &(0..memory.heap_size())) }?;
        Ok(network)
    }

    fn prepare(&self) -> Result<(Arc<Bounce>, Arc<ThisPe>)> {
        let device = &**self.device;
        if let Some(copier) = self.executor.copier() {
            // SAFETY: those are the built-in kernels, loaded on this device.
            unsafe { copier.lock().use_kernels(device, self.builtins.module()) }?;
        }
        let target = ThisPe {
            executor: self.executor.clone(),
            monitor: self.monitor.clone(),
            device: self.device.clone(),
            origin: self.memory.origin(),
            uses_device_memory: (!self.memory.is_host_heap()).into(),
        };
        Ok((
            Arc::new(Bounce::new(device, self.memory.sides().len())?),
            Arc::new(target),
        ))
    }

    /// The first candidate that works on every PE.
    fn choose_engine(&self, setup: &Setup) -> Result<Connected> {
        let mut reasons = String::new();
        for candidate in engines::candidates(self.settings.net) {
            match self.connect(candidate, setup) {
                Err(error @ (Error::Unreachable(_) | Error::Peer { .. })) => {
                    reasons += &format!(" {candidate}: {error}.");
                }
                Ok(connected) if !reasons.is_empty() => {
                    return self.report_fallback(&reasons).map(|()| connected);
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

    /// Says why `auto` has come down to TCP, if any host has a NIC that could do better. Collective.
    fn report_fallback(&self, reasons: &str) -> Result<()> {
        let has_port = rdma_ports::has_active(rdma_ports::DEVICES.as_ref())
            || engines::describe(NetChoice::Verbs, self.settings).is_ok();
        let all = gather(self.bootstrap, "looking for RDMA ports", Ok(has_port))?;
        if let (0, Some(pe)) = (self.bootstrap.pe(), all.iter().position(|&has| has)) {
            report(format_args!(
                "the job uses TCP, which is far slower than the active RDMA port of PE {pe}'s host.\
                 {reasons} Mend that, or set {}=tcp",
                names::NET
            ));
        }
        Ok(())
    }

    fn connect(&self, candidate: NetChoice, setup: &Setup) -> Result<Connected> {
        let opened = engines::open(
            candidate,
            setup,
            self.bootstrap.shared_key(),
            self.is_one_host,
        );
        let endpoint = opened
            .as_ref()
            .map(|engine| engine.endpoint())
            .map_err(|error| error.clone().into());
        let call = format!("opening {candidate}");
        let mut endpoints = gather(self.bootstrap, &call, endpoint)?;
        let mut engine = opened?;
        if let Some(parts) = engine.endpoint_parts() {
            let theirs = self.bootstrap.all_to_all(&call, parts);
            let theirs = theirs.map_err(|error| Error::from(error).unless_exiting())?;
            for (endpoint, part) in endpoints.iter_mut().zip(theirs) {
                endpoint.extend(part);
            }
        }
        let mut connect = || {
            engine.connect(&endpoints)?;
            // A NIC that cannot register this kind of heap must give way to the next engine.
            let mut registry = RegionRegistry::new(setup, &*engine)?;
            let start = 0..setup.heap.bytes.min(PIECE_ALIGNMENT as usize);
            // SAFETY: the heap's first piece is always mapped, and is at least that long.
            unsafe { registry.register_piece(start.clone()) }?;
            registry.remove_piece(start);
            registry.publish(|regions| engine.set_regions(regions));
            Ok(registry)
        };
        let registry = agree(
            self.bootstrap,
            &format!("connecting {candidate}"),
            connect(),
        )?;
        let probed = engine.probe_links().map_err(Error::from);
        agree(self.bootstrap, &format!("probing {candidate}"), probed)?;
        Ok((engine, registry))
    }

    fn drive(
        &self,
        mut engine: Box<dyn Engine>,
        mut registry: RegionRegistry,
        setup: &Setup,
        bounce: &Arc<Bounce>,
        this_pe: Arc<ThisPe>,
    ) -> Result<Network> {
        let (memory, n_pes, nic_atomics) = (self.memory, setup.n_pes, engine.nic_atomics());
        let mut direct = engine.direct_queues();
        let is_direct = direct.is_some();
        let is_unordered = nic_atomics
            && self
                .device
                .nic_access()
                .is_some_and(|nic| !nic.orders_nic_writes());
        let needs_flush = is_unordered && !memory.is_host_heap();

        // The proxy reads all of the kernels' queue sets, or if a NIC does, one more for commands.
        // The host's side has one set.
        let peers = Vec::from_iter((0..n_pes).filter(|&pe| nic_atomics || !memory.is_mapped(pe)));
        let proxied_sets = |side| {
            if side == Side::Kernel && !is_direct {
                setup.queue_sets
            } else {
                1
            }
        };
        let sets = self
            .memory
            .sides()
            .iter()
            .map(|&side| proxied_sets(side))
            .sum();
        let wrap_soon = self.settings.net_wrap_soon;
        let rings = Rings::new(
            &**self.device,
            peers.repeat(sets),
            setup.depth as u32,
            wrap_soon,
        )?;

        let (mut tables, mut next_ring) = (Vec::new(), 0..);
        for &side in self.memory.sides() {
            let mut queues = direct.take().unwrap_or_default();
            let direct_sets = queues.len() / n_pes;
            for set in direct_sets..direct_sets + proxied_sets(side) {
                queues.resize((set + 1) * n_pes, SendQueue::default());
                for (&pe, ring) in peers.iter().zip(&mut next_ring) {
                    queues[set * n_pes + pe] =
                        rings.descriptor(ring, address(side, rings.memory()));
                }
            }
            let network = abi::Network {
                bounce_offset: Bounce::pool_offset(side as usize),
                host_flushes: needs_flush.into(),
                n_pes: n_pes as u32,
                my_pe: memory.my_pe() as u32,
                queue_sets: direct_sets.max(proxied_sets(side)) as u32,
                is_direct: (direct_sets > 0).into(),
                ..abi::Network::default()
            };
            let view = TableView {
                network,
                queues,
                heap: side.of(memory.start()),
                bounce: address(side, bounce.memory()),
                is_host: side == Side::Host,
                flushes_buffers: is_unordered,
            };
            tables.push(registry.add_table(self.table_memory(side), view)?);
        }

        let (flusher, monitor, name) = (this_pe.clone(), self.monitor.clone(), engine.name());
        let nic = format!("{name} on {}", engine.nic());
        let config = ProxyConfig {
            engine,
            rings: Arc::new(rings),
            target: setup.target.clone(),
            n_pes,
            jitter: self.settings.net_jitter,
            flush: is_unordered.then(|| Box::new(move || flusher.flush_nic_writes()) as _),
            fail: Box::new(move |error| fail_job(&monitor, name, error)),
        };
        let proxy = Proxy::start(config, registry, bounce.clone())?;
        // A program can start kernels on a GPU without the library's knowing.
        if self.device.info().backend != Backend::Cpu {
            proxy.expect_kernels();
        }
        Ok(Network {
            proxy,
            monitor: self.monitor.clone(),
            name,
            nic,
            nic_atomics,
            needs_flush,
            is_direct,
            origin: memory.origin(),
            this_pe,
            tables,
        })
    }

    fn table_memory(&self, side: Side) -> Box<dyn TableMemory> {
        match side {
            Side::Kernel => Box::new(OnDevice {
                device: self.device.clone(),
                calls: self.calls.clone(),
            }),
            Side::Host => Box::new(OnHost),
        }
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
    while is_link && monitor.check().is_ok() && started.elapsed() < LINK_FAILURE_DELAY {
        std::thread::sleep(Duration::from_millis(1));
    }
    if monitor.check().is_ok() {
        monitor.fail(&format!("{error} ({engine})"));
    }
}
