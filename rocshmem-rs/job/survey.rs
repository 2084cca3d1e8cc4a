//! The first steps of init: the PEs compare their settings, open their devices, and find out who
//! can map whom.
//!
//! What all PEs gather costs the hub the square of their number, so that is kept to digests. Names
//! go only to the PEs of the same machine.

use std::sync::Arc;

use rocshmem_abi::Agent;
use rocshmem_bootstrap::Bootstrap;
use rocshmem_bootstrap::output::report;
use rocshmem_device::{Backend, Choice, Device};
use rocshmem_ipc::Host;
use rocshmem_settings::names;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::peers::Peers;
use super::placement::{Preference, Visibility, place};
use super::reach::{Reach, first_alike};
use super::share::Share;
use super::start::Request;
use super::terms::{compare_terms, terms};
use crate::gather::{agree, gather, gather_by};
use crate::memory::is_host_heap;
use crate::probe::{self, Selection};
use crate::{Error, Result, network};

/// What every PE learns of every other. Each field is a digest.
#[derive(Serialize, Deserialize)]
struct Hello {
    /// Of what must be the same on all PEs.
    terms: u64,
    machine: u64,
    host: u64,
    /// Equal for PEs that share a loopback interface.
    loopback: u64,
}

/// What the PEs of a machine learn of each other's open devices.
#[derive(Serialize, Deserialize)]
struct Opened {
    id: String,
    pci_address: Option<String>,
}

/// What the PEs find out about each other before they share memory.
pub(super) struct Site {
    pub device: Arc<dyn Device>,
    pub share: Share,
    /// The blocks that every PE of the job is sure to have resident, however large they are.
    pub least_blocks: u32,
    pub reach: Reach,
    /// Who does atomics, unless a NIC turns out to.
    pub agent: Agent,
    /// Whether all PEs share a loopback interface.
    pub is_one_host: bool,
    /// The PCI addresses of the GPUs of this machine's PEs that precede this one.
    pub earlier_gpus: Vec<Option<String>>,
    /// The first PEs of one machine that are in different network namespaces.
    pub isolated: Option<[usize; 2]>,
    /// The first PEs that take turns on a GPU, unless the launcher has said so.
    pub time_sliced: Option<[usize; 2]>,
}

pub(super) fn survey(bootstrap: &dyn Bootstrap, request: &Request) -> Result<Site> {
    let (my_pe, settings) = (bootstrap.pe(), &request.settings);
    let selection = match &request.malformed {
        Some(error) => Err(error.clone().into()),
        None => probe::select(settings),
    };
    let selection = selection.and_then(|chosen| Ok((visibility(request, &chosen)?, chosen)));
    let (gpus, selection) = agree(bootstrap, "choosing a back end", selection)?;
    let terms = terms(request, selection.backend);
    let hellos = gather(bootstrap, "comparing settings", hello(request, &terms))?;
    if hellos.iter().any(|hello| hello.terms != hellos[0].terms) {
        compare_terms(&gather(bootstrap, "showing settings", Ok(terms))?)?;
    }
    let hosts = Vec::from_iter(hellos.iter().map(|hello| hello.host));
    let reach = Reach::of_hosts(&hosts, request.policies, settings)?;
    if let (0, Some(reason)) = (my_pe, &selection.passed_over) {
        report(format_args!(
            "this machine has a GPU, but the job runs on the {} back end, because {reason}",
            selection.backend
        ));
    }

    let machines = first_alike(hellos.iter().map(|hello| hello.machine));
    let mut neighbours = Vec::from_iter(0..hellos.len());
    neighbours.retain(|&pe| machines[pe] == machines[my_pe]);
    rocshmem_device::cpu::share_cores_among(neighbours.len());
    let local_rank_of = |pe| neighbours.partition_point(|&other| other < pe);
    let views = gather_among(bootstrap, &neighbours, "placing PEs", gpus)?;
    let local_rank = local_rank_of(my_pe);
    let device = open_device(
        request,
        &selection,
        place(selection.backend, &views)[local_rank],
    );
    let device = agree(bootstrap, "opening devices", device)?;
    let opened = gather_among(
        bootstrap,
        &neighbours,
        "describing devices",
        describe(&*device),
    )?;
    let own = (digest(&device.info().id), device.is_time_sliced());
    let devices = gather(bootstrap, "naming devices", Ok(own))?;

    let gpus = first_alike(machines.iter().zip(devices.iter().map(|device| device.0)));
    let sharers = Vec::from_iter((0..gpus.len()).filter(|&pe| gpus[pe] == gpus[my_pe]));
    let share = Share::new(device.info(), &sharers);

    let (members, on_host) = (reach.mapped_by(my_pe), is_host_heap(&*device, settings));
    let ids = Vec::from_iter(members.iter().map(|&pe| &*opened[local_rank_of(pe)].id));
    let peers = match on_host {
        true => Ok(Peers::of_host_heaps(&*device, members.len())),
        false => Peers::examine(bootstrap, &*device, &members, &ids, &views[local_rank].ids),
    };
    let own = peers.map(|peers| (peers, share.resident_blocks(1)));
    let all = gather(bootstrap, "examining peers", own)?;
    let (peers, blocks): (Vec<_>, Vec<_>) = all.into_iter().unzip();
    let reach = reach.with_peers(&peers, request.policies)?;

    // `rocshmem run` starts MPS for more PEs than GPUs, or says why it cannot.
    let launcher_has_said =
        std::env::var_os(names::LAUNCHER_ADDR).is_some() && hellos.len() > selection.devices;
    let earlier = opened.into_iter().take(local_rank);
    Ok(Site {
        share,
        least_blocks: blocks.into_iter().min().expect("this PE's"),
        agent: reach.agent(settings.atomics, on_host),
        is_one_host: hellos
            .iter()
            .all(|hello| hello.loopback == hellos[0].loopback),
        earlier_gpus: earlier.map(|device| device.pci_address).collect(),
        isolated: first_pair(&machines, |first, pe| {
            hellos[first].loopback != hellos[pe].loopback
        }),
        time_sliced: first_pair(&gpus, |_, pe| devices[pe].1 && !launcher_has_said),
        device,
        reach,
    })
}

/// Pairs each PE with the first of its group, which `firsts` gives, and finds a pair that `is_it`.
fn first_pair(firsts: &[usize], is_it: impl Fn(usize, usize) -> bool) -> Option<[usize; 2]> {
    let mut pairs = firsts.iter().enumerate().map(|(pe, &first)| [first, pe]);
    pairs.find(|&[first, pe]| first != pe && is_it(first, pe))
}

fn gather_among<T: Serialize + DeserializeOwned>(
    bootstrap: &dyn Bootstrap,
    members: &[usize],
    call: &str,
    part: T,
) -> Result<Vec<T>> {
    gather_by(call, Ok(part), members.iter().copied(), |message| {
        bootstrap.all_gather_among(call, 0, members, message)
    })
}

/// FNV-1a, which is the same in every build.
fn digest(bytes: impl AsRef<[u8]>) -> u64 {
    let mix = |hash: u64, &byte: &u8| (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3);
    bytes.as_ref().iter().fold(0xcbf2_9ce4_8422_2325, mix)
}

pub(crate) fn this_host(name: Option<&str>) -> Result<Host> {
    Host::this(name)
        .map_err(|error| Error::Unreachable(format!("identifying this host from /proc: {error}")))
}

fn hello(request: &Request, terms: &[String]) -> Result<Hello> {
    let settings = &request.settings;
    network::queue_depth(settings, 1)?;
    let host = this_host(settings.bootstrap_hostid.as_deref())?;
    Ok(Hello {
        terms: digest(terms.join("\0")),
        machine: digest(host.machine),
        host: digest(host.id),
        loopback: digest(rocshmem_bootstrap::host_id()),
    })
}

fn visibility(request: &Request, selection: &Selection) -> Result<Visibility> {
    let preference = match (request.ordinal, current(request, selection.backend)) {
        _ if selection.backend == Backend::Cpu => Preference::None,
        (Some(ordinal), _) => Preference::Named(ordinal),
        (None, Some(current)) => Preference::Current(current.ordinal),
        (None, None) => Preference::None,
    };
    let ids = selection.driver.ids()?;
    Ok(Visibility { ids, preference })
}

fn current(request: &Request, backend: Backend) -> Option<Choice> {
    let found = request.current.iter().find(|current| current.0 == backend);
    found.map(|&(_, choice)| choice)
}

fn open_device(
    request: &Request,
    selection: &Selection,
    ordinal: usize,
) -> Result<Arc<dyn Device>> {
    if ordinal >= selection.devices {
        return Err(Error::Invalid(format!(
            "GPU {ordinal} is out of range: there are {} {} devices",
            selection.devices, selection.backend
        )));
    }
    // The current one comes with the program's context.
    let current = current(request, selection.backend).filter(|current| current.ordinal == ordinal);
    let mut choice = current.unwrap_or(Choice::ordinal(ordinal));
    choice.plays_gpu = request.settings.cpu_plays_gpu;
    Ok(selection
        .driver
        .open(choice, request.settings.cpu_wave_size)?)
}

fn describe(device: &dyn Device) -> Opened {
    Opened {
        id: device.info().id.clone(),
        pci_address: device.nic_access().and_then(|gpu| gpu.pci_address().ok()),
    }
}
