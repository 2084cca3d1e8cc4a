//! Init. Each step ends with the PEs agreeing on its outcome, so that all fail together.

use std::mem::offset_of;
use std::os::fd::OwnedFd;
use std::sync::atomic::AtomicU32;
use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;
use rocshmem_abi::{Agent, State};
use rocshmem_bootstrap::Bootstrap;
use rocshmem_bootstrap::output::report;
use rocshmem_device::{Backend, Choice, Device, HostMemory, Region};
use rocshmem_ipc::Host;
use rocshmem_settings::SettingError;
use rocshmem_teams::Members;
use serde::{Deserialize, Serialize};

use super::Runtime;
use super::builtin::Builtins;
use super::collective::{agree, check_equal, gather};
use super::lane::{Bypass, Lane};
use super::memory::{Memory, Side};
use super::network::{self, Network};
use super::reach::Reach;
use super::service::{Executor, Service};
use super::share::Share;
use super::slot::{SHARED_SLOT, WORLD_SLOT};
use super::statistics::HostTallies;
use super::strict::{self, Strict};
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
    pub heap_file: Option<OwnedFd>,
    /// The GPUs that were current on that thread.
    pub current: Vec<(Backend, Choice)>,
}

#[derive(Serialize, Deserialize)]
struct Hello {
    /// What must be the same on all PEs.
    terms: Vec<String>,
    machine: String,
    host: String,
    /// Equal for PEs that share a loopback interface.
    loopback: [u8; 16],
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
        network,
        builtins,
        watch,
        shared_team,
    } = parts;
    let runtime = Runtime {
        network,
        service: local.service,
        strict: local.strict,
        lanes: Mutex::new(vec![local.lane]),
        bypass: Bypass::default(),
        queues: Mutex::default(),
        modules: Mutex::default(),
        halo_module: OnceLock::new(),
        spare_tables: Default::default(),
        builtins,
        kernel_view: local.kernel_view,
        host_view: local.host_view,
        watch,
        free_list: Mutex::new(if request.settings.check {
            FreeList::wary(memory.heap_size)
        } else {
            FreeList::new(memory.heap_size)
        }),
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
    // Serving peers has opened the bypass, or tried to.
    if agent == Agent::Service && !runtime.memory.is_host_heap && runtime.device.shares_queues() {
        runtime.bypass.open(&*runtime.device, runtime.my_pe());
    }
    let all = Members::world(runtime.memory.heaps.len());
    let install = || {
        Ok([
            runtime.install_team(all, WORLD_SLOT)?,
            runtime.install_team(shared_team, SHARED_SLOT)?,
        ])
    };
    let _ = runtime.predefined.set(runtime.agree("init", install())?);
    Ok(Arc::new(runtime))
}

struct Parts {
    network: Option<Network>,
    local: Local,
    builtins: Builtins,
    watch: Arc<Watch>,
    memory: Arc<Memory>,
    device: Arc<dyn Device>,
    share: Share,
    agent: Agent,
    shared_team: Members,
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
        let hosts = Vec::from_iter(hellos.iter().map(|hello| &*hello.host));
        let reach = Reach::of_hosts(&hosts, request)?;
        if let (0, Some(reason)) = (my_pe, &selection.passed_over) {
            report(format_args!(
                "this machine has a GPU, but the job runs on the {} back end, because {reason}",
                selection.backend
            ));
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

        let (reach, mut agent) = reach.with_devices(bootstrap, &*device, &ids, request)?;
        let memory = Memory::connect(bootstrap, &*device, request, agent, reach.mapped_by(my_pe))?;
        let watch = Watch::new(
            memory.clone(),
            bootstrap.liveness().clone(),
            &device,
            settings,
        );
        let load = || {
            Ok((
                Builtins::load(&*device, memory.is_host_heap, reach.gap.is_some())?,
                Executor::new(memory.clone(), &*device, agent)?,
            ))
        };
        let ((builtins, for_proxy), executor) = agree(bootstrap, "loading kernels", load())?;

        let network = reach.gap.as_deref().map(|why_needed| network::Parts {
            bootstrap,
            settings,
            device: &device,
            memory: &memory,
            watch: &watch,
            executor: &executor,
            is_one_host: hellos
                .iter()
                .all(|hello| hello.loopback == hellos[0].loopback),
            why_needed,
        });
        let network = network.map(|parts| parts.start(for_proxy)).transpose()?;
        if network.as_ref().is_some_and(|network| network.nic_atomics) {
            agent = Agent::Network;
        }
        let seed = strict::agree_on_seed(bootstrap, settings)?;
        let service = Service::start(executor, watch.clone(), agent);
        let local = service.and_then(|service| {
            Local::prepare(
                service,
                &*device,
                &memory,
                settings,
                agent,
                network.as_ref(),
                seed,
            )
        });
        Ok(Self {
            local: agree(bootstrap, "describing the job to kernels", local)?,
            network,
            builtins,
            watch,
            memory,
            device,
            share,
            agent,
            shared_team: reach.shared_team(my_pe),
        })
    }
}

fn hello(request: &Request, backend: Backend) -> Result<Hello> {
    let settings = &request.settings;
    network::queue_depth(settings, 1)?;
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
        format!("ROCSHMEM_NET={}", settings.net),
        format!("ROCSHMEM_NET_QUEUES={}", settings.net_queues),
        format!("ROCSHMEM_CHECK={}", settings.check),
    ];
    Ok(Hello {
        terms,
        machine: host.machine,
        host: host.id,
        loopback: rocshmem_bootstrap::host_id(),
    })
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

/// What a PE sets up by itself.
struct Local {
    service: Service,
    strict: Option<Box<Strict>>,
    lane: Lane,
    kernel_view: View,
    host_view: Option<View>,
}

impl Local {
    fn prepare(
        service: Service,
        device: &dyn Device,
        memory: &Memory,
        settings: &Settings,
        agent: Agent,
        network: Option<&Network>,
        strict_seed: Option<u64>,
    ) -> Result<Self> {
        let strict = strict_seed.map(|seed| Strict::new(seed, device, memory, agent).map(Box::new));
        let strict = strict.transpose()?;
        let bytes = View::storage_bytes(memory.heaps.len(), settings);
        let view = |side, storage: Box<dyn Region>, agent, clock_hz, lane: &Lane| -> Result<View> {
            let address = storage.address();
            let (view, contents) =
                View::new(side, memory, storage, agent, network, clock_hz, settings);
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
        if let Some(strict) = &strict {
            let field = kernel_view.context.state + offset_of!(State, strict) as u64;
            // SAFETY: that is a word of the view's storage.
            unsafe { lane.upload(field, &strict.state_address().to_ne_bytes()) }?;
        }
        let mut host_view = None;
        if memory.is_host_heap {
            // A service thread uses the CPU's instructions on this heap, so host calls may too.
            let agent = if agent == Agent::Service {
                Agent::Caller
            } else {
                agent
            };
            lane = Lane::new(device, true)?;
            let storage = Box::new(HostMemory::new(bytes)?);
            host_view = Some(view(
                Side::Host,
                storage,
                agent,
                rocshmem_device::cpu::CLOCK_HZ,
                &lane,
            )?);
        }
        Ok(Self {
            service,
            strict,
            lane,
            kernel_view,
            host_view,
        })
    }
}
