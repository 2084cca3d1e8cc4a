//! Init. Each step ends with the PEs agreeing on its outcome, so that all fail together.

use std::sync::atomic::AtomicU32;
use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;
use rocshmem_abi::Agent;
use rocshmem_bootstrap::Bootstrap;
use rocshmem_device::{Backend, Choice, Device, HostMemory, Region};
use rocshmem_ipc::Host;
use rocshmem_settings::{AtomicsChoice, SettingError};
use rocshmem_teams::Members;
use serde::{Deserialize, Serialize};

use super::Runtime;
use super::builtin::Builtins;
use super::collective::{agree, check_equal, gather};
use super::lane::Lane;
use super::memory::{self, Memory, Side};
use super::service::Service;
use super::share::Share;
use super::slot::{SHARED_SLOT, WORLD_SLOT};
use super::statistics::HostTallies;
use super::view::View;
use super::watch::Watch;
use crate::heap::FreeList;
use crate::policy::Policies;
use crate::team::TeamPool;
use crate::{Error, Result, Settings, probe};

/// What the program asked for, captured on its thread.
pub(crate) struct Request {
    pub settings: Settings,
    pub malformed: Option<SettingError>,
    pub policies: Policies,
    pub ordinal: Option<usize>,
    /// The GPUs that were current on that thread.
    pub current: Vec<(Backend, Choice)>,
}

#[derive(Serialize, Deserialize)]
struct Hello {
    /// What must be the same on all PEs.
    terms: Vec<String>,
    machine: String,
    host: String,
}

pub(crate) fn start(bootstrap: Box<dyn Bootstrap>, request: Request) -> Result<Arc<Runtime>> {
    let parts = match Parts::assemble(&*bootstrap, &request) {
        Ok(parts) => parts,
        Err(error) => {
            // All PEs fail here. Leaving together keeps one's exit from hiding the cause from another.
            let _ = bootstrap.finalize();
            return Err(error);
        }
    };
    let Parts {
        device,
        share,
        agent,
        memory,
        local,
    } = parts;
    let runtime = Runtime {
        service: local.service,
        lanes: Mutex::new(vec![local.lane]),
        queues: Mutex::default(),
        modules: Mutex::default(),
        builtins: local.builtins,
        kernel_view: local.kernel_view,
        host_view: local.host_view,
        watch: local.watch,
        free_list: Mutex::new(FreeList::new(memory.heap_size)),
        teams: TeamPool::new(&memory.slots),
        predefined: OnceLock::new(),
        host_contexts: AtomicU32::new(0),
        tallies: HostTallies::new(memory.heaps.len(), request.settings.stats),
        memory,
        retired: Arc::default(),
        device,
        share,
        agent,
        policies: request.policies,
        settings: request.settings,
        bootstrap,
    };
    // Every peer is mapped, so the shared team has them all.
    let all = Members::world(runtime.memory.heaps.len());
    let install = || {
        Ok([
            runtime.install_team(all.clone(), WORLD_SLOT)?,
            runtime.install_team(all.clone(), SHARED_SLOT)?,
        ])
    };
    let _ = runtime.predefined.set(runtime.agree("init", install())?);
    Ok(Arc::new(runtime))
}

struct Parts {
    local: Local,
    memory: Arc<Memory>,
    device: Arc<dyn Device>,
    share: Share,
    agent: Agent,
}

impl Parts {
    fn assemble(bootstrap: &dyn Bootstrap, request: &Request) -> Result<Self> {
        let (my_pe, settings) = (bootstrap.pe(), &request.settings);
        let selection = match &request.malformed {
            Some(error) => Err(error.clone().into()),
            None => probe::select(settings),
        };
        let selection = agree(bootstrap, "choosing a back end", selection)?;
        let hellos = gather(
            bootstrap,
            "comparing settings",
            hello(request, selection.backend),
        )?;
        for term in 0..hellos[0].terms.len() {
            check_equal(
                hellos
                    .iter()
                    .map(|hello| hello.terms[term].clone())
                    .enumerate(),
            )?;
        }
        check_reachable(&hellos, request)?;
        if let (0, Some(reason)) = (my_pe, &selection.passed_over) {
            eprintln!(
                "rocshmem: this machine has a GPU, but the job runs on the {} back end, because {reason}",
                selection.backend
            );
        }

        let neighbours: Vec<_> = (0..hellos.len())
            .filter(|&pe| hellos[pe].machine == hellos[my_pe].machine)
            .collect();
        let local_rank = neighbours.partition_point(|&pe| pe < my_pe);
        let device = agree(
            bootstrap,
            "opening devices",
            open_device(request, &selection, local_rank),
        )?;
        let info = device.info();
        let ids = gather(bootstrap, "naming devices", Ok(info.id.clone()))?;
        let sharers: Vec<_> = neighbours
            .into_iter()
            .filter(|&pe| ids[pe] == info.id)
            .collect();
        let share = Share::new(info, &sharers);

        let native = gather(
            bootstrap,
            "choosing the agent",
            has_native_atomics(&*device, settings, &ids),
        )?;
        let agent = if native.contains(&false) {
            Agent::Service
        } else {
            Agent::Caller
        };
        let memory = Memory::connect(bootstrap, &*device, settings, agent)?;
        let local = Local::prepare(bootstrap, &device, &memory, settings, agent);
        let local = agree(bootstrap, "loading kernels", local)?;
        Ok(Self {
            local,
            memory,
            device,
            share,
            agent,
        })
    }
}

fn hello(request: &Request, backend: Backend) -> Result<Hello> {
    let settings = &request.settings;
    let host = Host::this(settings.bootstrap_hostid.as_deref());
    let host = host.map_err(|error| {
        Error::Unreachable(format!("identifying this host from /proc: {error}"))
    })?;
    let terms = vec![
        format!(
            "rocshmem {} (ABI {:016x})",
            env!("CARGO_PKG_VERSION"),
            rocshmem_abi::abi_hash()
        ),
        request.policies.to_string(),
        format!("the {backend} back end (ROCSHMEM_DEVICE)"),
        format!("ROCSHMEM_HEAP_SIZE={}", settings.heap_size),
        format!("ROCSHMEM_HEAP_KIND={}", settings.heap_kind),
        format!("ROCSHMEM_MAX_NUM_TEAMS={}", settings.max_num_teams),
        format!("ROCSHMEM_ATOMICS={}", settings.atomics),
        format!("ROCSHMEM_DISABLE_IPC={}", settings.disable_ipc),
    ];
    Ok(Hello {
        terms,
        machine: host.machine,
        host: host.id,
    })
}

fn check_reachable(hellos: &[Hello], request: &Request) -> Result<()> {
    let (pe, why_not_ipc) = if hellos.len() == 1 {
        return Ok(());
    } else if !request.policies.ipc {
        (
            1,
            "the world's policy is IpcOff; use IpcOn, which needs the `ipc` feature",
        )
    } else if request.settings.disable_ipc {
        (1, "ROCSHMEM_DISABLE_IPC is set; unset it")
    } else if let Some(pe) = hellos.iter().position(|hello| hello.host != hellos[0].host) {
        (
            pe,
            "they differ in host, network namespace or ROCSHMEM_BOOTSTRAP_HOSTID; start all PEs on one host",
        )
    } else {
        return Ok(());
    };
    Err(Error::Unreachable(format!(
        "PE 0 cannot reach PE {pe}. IPC: {why_not_ipc}. Network: the world's policy is NetworkOff"
    )))
}

fn open_device(
    request: &Request,
    selection: &probe::Selection,
    local_rank: usize,
) -> Result<Arc<dyn Device>> {
    let current = request
        .current
        .iter()
        .find(|(backend, _)| *backend == selection.backend)
        .map(|&(_, choice)| choice);
    let choice = match (request.ordinal, current) {
        _ if selection.backend == Backend::Cpu => Choice::ordinal(0),
        (Some(ordinal), _) if ordinal >= selection.devices => {
            return Err(Error::Invalid(format!(
                "GPU {ordinal} is out of range: there are {} {} devices",
                selection.devices, selection.backend
            )));
        }
        (Some(ordinal), current) => current
            .filter(|current| current.ordinal == ordinal)
            .unwrap_or(Choice::ordinal(ordinal)),
        (None, current) => current.unwrap_or(Choice::ordinal(local_rank % selection.devices)),
    };
    Ok(selection
        .driver
        .open(choice, request.settings.cpu_wave_size)?)
}

/// Whether this PE's own atomics are atomic against every other PE's, on every heap.
fn has_native_atomics(device: &dyn Device, settings: &Settings, ids: &[String]) -> Result<bool> {
    let mut native = settings.atomics == AtomicsChoice::Auto;
    if memory::is_host_heap(device, settings) {
        return Ok(native && device.info().host_atomics);
    }
    for (pe, id) in ids.iter().enumerate() {
        native &= device.peer_atomics(id).map_err(|error| {
            Error::Unreachable(format!(
                "cannot reach PE {pe}. IPC: {error}; ROCSHMEM_HEAP_KIND=host needs none. Network: the world's policy is NetworkOff"
            ))
        })?;
    }
    Ok(native)
}

/// What a PE sets up by itself.
struct Local {
    service: Service,
    lane: Lane,
    builtins: Builtins,
    kernel_view: View,
    host_view: Option<View>,
    watch: Arc<Watch>,
}

impl Local {
    fn prepare(
        bootstrap: &dyn Bootstrap,
        shared_device: &Arc<dyn Device>,
        memory: &Arc<Memory>,
        settings: &Settings,
        agent: Agent,
    ) -> Result<Self> {
        let device = &**shared_device;
        let bytes = View::storage_bytes(memory.heaps.len(), settings);
        let view = |side, storage: Box<dyn Region>, agent, clock_hz, lane: &Lane| -> Result<View> {
            let address = storage.address();
            let (view, contents) = View::new(side, memory, storage, agent, clock_hz, settings);
            // SAFETY: the storage has that size, and is on the lane's side.
            unsafe { lane.upload(address, &contents) }?;
            Ok(view)
        };
        let mut lane = Lane::new(device, false)?;
        let kernel_view = view(
            Side::Kernel,
            device.allocate(bytes)?,
            agent,
            device.info().clock_hz,
            &lane,
        )?;
        let mut host_view = None;
        if memory.is_host_heap {
            // The CPU is this heap's agent either way, so host calls use its instructions.
            lane = Lane::new(device, true)?;
            let storage = Box::new(HostMemory::new(bytes)?);
            host_view = Some(view(
                Side::Host,
                storage,
                Agent::Caller,
                rocshmem_device::cpu::CLOCK_HZ,
                &lane,
            )?);
        }
        let builtins = Builtins::load(device, memory.is_host_heap)?;
        let watch = Watch::new(
            memory.clone(),
            bootstrap.liveness().clone(),
            shared_device,
            settings,
        );
        let service = Service::start(memory.clone(), watch.clone(), device, agent)?;
        Ok(Self {
            service,
            lane,
            builtins,
            kernel_view,
            host_view,
            watch,
        })
    }
}
