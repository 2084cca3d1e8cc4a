//! Which RDMA ports this host has, which of them can carry a job, and which one a PE takes.

use std::fmt;
use std::sync::Arc;

use rocshmem_settings::{Settings, names};
use sideway::ibverbs::device::{Device, DeviceInfo, DeviceList, TransportType};
use sideway::ibverbs::device_context::{AtomicCapability, DeviceAttr, DeviceContext, PortState};

use crate::addressing::LocalPort;
use crate::choice::{self, PortFacts};
use crate::topology::{self, Distance};
use crate::{Error, Result};

const SOFT_ROCE_VENDOR: u32 = 0xff_ffff;

/// A port that can carry a job.
#[derive(Clone)]
pub(crate) struct Port {
    pub context: Arc<DeviceContext>,
    pub source: LocalPort,
    pub limits: Limits,
    pub is_soft_roce: bool,
}

/// What a port can do at most.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Limits {
    pub megabits: u64,
    pub message_bytes: u32,
    pub queue_pairs: usize,
    pub queue_depth: u32,
    pub completions: u32,
    /// Reads and atomics in flight on one queue pair, as requester and as responder.
    pub reads: u8,
}

/// What was found of one port, or of a whole NIC that was not looked into.
pub(crate) struct Finding {
    /// `NAME:PORT`, or `NAME`.
    pub name: String,
    /// The port, or why it is of no use.
    pub port: Result<Port>,
}

/// Looks at every RDMA port of this host.
///
/// # Errors
/// The host has none.
pub(crate) fn survey(settings: &Settings) -> Result<Vec<Finding>> {
    let devices = DeviceList::new().map_err(|error| {
        let Error(cause) = Error::at("listing RDMA devices")(error);
        Error(format!(
            "{cause}; install libibverbs with its providers, and load the NIC's driver and ib_uverbs"
        ))
    })?;
    let mut findings = Vec::new();
    for device in &devices {
        match examine(&device, settings) {
            Ok(ports) => findings.extend(ports),
            Err(error) => findings.push(Finding {
                name: device.name(),
                port: Err(error),
            }),
        }
    }
    if findings.is_empty() {
        return Err(Error("this host has no RDMA device".into()));
    }
    Ok(findings)
}

/// All findings in one line, which is an error if no port is usable.
pub(crate) fn describe(findings: &[Finding]) -> Result<String> {
    let is_any_usable = findings.iter().any(|finding| finding.port.is_ok());
    let description = is_any_usable.then(|| list(findings));
    description.ok_or_else(|| none_usable(findings))
}

fn none_usable(findings: &[Finding]) -> Error {
    Error(format!("no RDMA port is usable ({})", list(findings)))
}

fn list(findings: &[Finding]) -> String {
    Vec::from_iter(findings.iter().map(Finding::to_string)).join("; ")
}

fn examine(device: &Device, settings: &Settings) -> Result<Vec<Finding>> {
    let name = device.name();
    if device.transport_type() != TransportType::InfiniBand {
        return Err(Error("it is neither InfiniBand nor RoCE".into()));
    }
    let context = device.open().map_err(Error::at("opening it"))?;
    let attributes = context.query_device().map_err(Error::at("querying it"))?;
    if attributes.atomic_capability() == AtomicCapability::None {
        return Err(Error("it has no atomics".into()));
    }
    let finding = |number| Finding {
        name: format!("{name}:{number}"),
        port: check_allowed(&name, number, settings)
            .and_then(|()| Port::examine(&context, &attributes, number, settings)),
    };
    Ok((1..=attributes.phys_port_cnt()).map(finding).collect())
}

fn check_allowed(device: &str, port: u8, settings: &Settings) -> Result<()> {
    let is_this = |name: &str| name == device || name == format!("{device}:{port}");
    let (is_allowed, setting) = match (&settings.use_ib_hca, &settings.hca_list) {
        (Some(name), _) => (is_this(name), names::USE_IB_HCA),
        (None, Some(list)) => {
            let names = list.trim_start_matches('^').split(',');
            let is_listed = names.map(str::trim).any(is_this);
            (is_listed != list.starts_with('^'), names::HCA_LIST)
        }
        (None, None) => return Ok(()),
    };
    let excluded = || Error(format!("{setting} excludes it"));
    is_allowed.then_some(()).ok_or_else(excluded)
}

impl Port {
    fn examine(
        context: &Arc<DeviceContext>,
        device: &DeviceAttr,
        number: u8,
        settings: &Settings,
    ) -> Result<Self> {
        let port = context.query_port(number);
        let port = port.map_err(Error::at("querying it"))?;
        match port.port_state() {
            PortState::Active | PortState::ActiveDefer => {}
            PortState::Initializing | PortState::Armed => {
                return Err(Error("it is not active: start a subnet manager".into()));
            }
            PortState::Down | PortState::Nop => return Err(Error("its link is down".into())),
        }
        let reads = device.max_qp_rd_atom().min(device.max_qp_init_rd_atom());
        Ok(Self {
            context: context.clone(),
            source: LocalPort::find(context, number, &port, settings)?,
            limits: Limits {
                megabits: choice::megabits(port.attr.active_width, port.attr.active_speed),
                message_bytes: port.attr.max_msg_sz,
                queue_pairs: device.max_qp() as usize,
                queue_depth: device.max_qp_wr() as u32,
                completions: device.max_cqe() as u32,
                reads: reads.min(16) as u8,
            },
            is_soft_roce: device.vendor_id() == SOFT_ROCE_VENDOR,
        })
    }

    /// The port of the last of a host's PEs whose GPUs have those PCI addresses.
    ///
    /// # Errors
    /// Why each port is of no use.
    pub fn choose(findings: &[Finding], gpus: &[Option<String>]) -> Result<Self> {
        let usable = Vec::from_iter(findings.iter().flat_map(|finding| &finding.port));
        let facts = Vec::from_iter(usable.iter().map(|port| PortFacts {
            is_infiniband: port.source.address.is_infiniband(),
            megabits: port.limits.megabits,
        }));
        let distance = |gpu: &Option<String>, port: &Self| {
            let nic = topology::rdma_device(&port.context.name());
            let gpu = gpu.as_deref().map(topology::pci_device);
            gpu.map_or(Distance::Far, |gpu| topology::distance(&gpu, &nic))
        };
        let row = |gpu| usable.iter().map(|port| distance(gpu, port)).collect();
        let taken = choice::assign(&facts, &Vec::from_iter(gpus.iter().map(row)));
        let own = taken.and_then(|mut taken| taken.pop());
        Ok(usable[own.ok_or_else(|| none_usable(findings))?].clone())
    }
}

impl fmt::Display for Port {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let LocalPort { port, address, .. } = self.source;
        write!(f, "{}:{port} ({address})", self.context.name())
    }
}

impl fmt::Display for Finding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.port {
            Ok(port) => port.fmt(f),
            Err(reason) => write!(f, "{}: {reason}", self.name),
        }
    }
}
