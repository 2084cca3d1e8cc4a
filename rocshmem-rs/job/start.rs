//! Init. Each step ends with the PEs agreeing on its outcome, so that all fail together.

use std::sync::Arc;
use std::sync::atomic::AtomicU32;

use rocshmem_abi::{Agent, Builtin};
use rocshmem_bootstrap::Bootstrap;
use rocshmem_bootstrap::fork::disown_on_fork;
use rocshmem_bootstrap::output::report;
use rocshmem_device::access::BlockingCalls;
use rocshmem_device::{Backend, Choice, Device};
use rocshmem_ipc::Host;
use rocshmem_settings::{SettingError, names};
use serde::{Deserialize, Serialize};

use super::Runtime;
use super::reach::Reach;
use super::share::Share;
use crate::check::{Checks, Counters, Strict, agree_on_seed};
use crate::consensus::Consensus;
use crate::gather::{agree, gather};
use crate::heap::{Heap, Pieces};
use crate::loader::{Builtins, Needs};
use crate::memory::{FIRST_GENERATION, HeapStart, Memory, SHARED_SLOT};
use crate::modules::Modules;
use crate::monitor::Monitor;
use crate::network::{self, Prerequisites};
use crate::op::Paths;
use crate::policy::Policies;
use crate::service::{Executor, Service};
use crate::teams::Teams;
use crate::usage::Usage;
use crate::views::Views;
use crate::{Error, Result, Settings, probe};

/// What the program asked for, captured on its thread.
pub(crate) struct Request {
    pub settings: Settings,
    pub malformed: Option<SettingError>,
    pub policies: Policies,
    pub ordinal: Option<usize>,
    pub heap_start: HeapStart,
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
    let bootstrap = Arc::<dyn Bootstrap>::from(bootstrap);
    let runtime =
        survey(&*bootstrap, &request).and_then(|site| assemble(&bootstrap, &request, site));
    // All PEs fail together. Leaving together keeps one's exit from hiding the cause from another.
    let runtime = Arc::new(runtime.inspect_err(|_| drop(bootstrap.finalize()))?);
    disown_on_fork(Arc::<Runtime>::downgrade(&runtime));
    Ok(runtime)
}

/// What the PEs find out about each other before they share memory.
struct Site {
    device: Arc<dyn Device>,
    share: Share,
    reach: Reach,
    /// Who does atomics, unless a NIC turns out to.
    agent: Agent,
    /// Whether all PEs share a loopback interface.
    is_one_host: bool,
}

/// Compares the PEs' settings, opens their devices, and finds out who can map whom.
fn survey(bootstrap: &dyn Bootstrap, request: &Request) -> Result<Site> {
    let my_pe = bootstrap.pe();
    let selection = match &request.malformed {
        Some(error) => Err(error.clone().into()),
        None => probe::select(&request.settings),
    };
    let selection = agree(bootstrap, "choosing a back end", selection)?;
    let hellos = gather(
        bootstrap,
        "comparing settings",
        hello(request, selection.backend),
    )?;
    for (index, term) in hellos[0].terms.iter().enumerate() {
        let mut theirs = hellos
            .iter()
            .map(|hello| hello.terms[index].clone())
            .enumerate();
        if let Some(other) = theirs.find(|other| other.1 != *term) {
            return Err(Error::Mismatch {
                first: (0, term.clone()),
                other,
            });
        }
    }
    let hosts = Vec::from_iter(hellos.iter().map(|hello| &*hello.host));
    let reach = Reach::of_hosts(&hosts, request)?;
    if let (0, Some(reason)) = (my_pe, &selection.passed_over) {
        report(format_args!(
            "this machine has a GPU, but the job runs on the {} back end, because {reason}",
            selection.backend
        ));
    }

    let mut neighbours = Vec::from_iter(0..hellos.len());
    neighbours.retain(|&pe| hellos[pe].machine == hellos[my_pe].machine);
    let device = open_device(
        request,
        &selection,
        neighbours.partition_point(|&pe| pe < my_pe),
    );
    let device = agree(bootstrap, "opening devices", device)?;
    let ids = gather(bootstrap, "naming devices", Ok(device.info().id.clone()))?;
    neighbours.retain(|&pe| ids[pe] == ids[my_pe]);
    let (reach, agent) = reach.with_devices(bootstrap, &*device, &ids, request)?;
    Ok(Site {
        share: Share::new(device.info(), &neighbours),
        is_one_host: hellos
            .iter()
            .all(|hello| hello.loopback == hellos[0].loopback),
        device,
        reach,
        agent,
    })
}

/// Makes the parts, each from earlier ones.
fn assemble(shared: &Arc<dyn Bootstrap>, request: &Request, site: Site) -> Result<Runtime> {
    let Site {
        device,
        share,
        reach,
        agent,
        is_one_host,
    } = site;
    let (bootstrap, settings, my_pe) = (&**shared, &request.settings, shared.pe());
    let (start, mapped) = (&request.heap_start, reach.mapped_by(my_pe));
    let memory = Memory::connect(bootstrap, &device, settings, start, agent, mapped)?;
    let monitor = Monitor::new(
        memory.clone(),
        bootstrap.liveness().clone(),
        &device,
        settings,
    );
    let load = || {
        let builtins = Builtins::load(&*device, reach.gap.is_some())?;
        let calls = blocking_calls(&device, &builtins, settings, my_pe)?;
        let executor = Executor::new(memory.clone(), &*device, agent)?;
        if executor.copier().is_some() {
            // Serving peers has opened the bypass, or tried to, so host calls may as well have it.
            calls.bypass();
        }
        Ok((builtins, calls, executor))
    };
    let (builtins, calls, executor) = agree(bootstrap, "loading kernels", load())?;

    let network = reach.gap.as_deref().map(|why_needed| {
        let (device, calls, builtins, memory) = (&device, &calls, &builtins, &memory);
        let (monitor, executor) = (&monitor, &executor);
        Prerequisites {
            bootstrap,
            settings,
            device,
            calls,
            builtins,
            memory,
            monitor,
            executor,
            is_one_host,
            why_needed,
        }
        .start()
    });
    let network = network.transpose()?.map(Arc::new);
    let agent = match &network {
        Some(network) if network.nic_atomics() => Agent::Network,
        _ => agent,
    };
    let seed = agree_on_seed(bootstrap, settings)?;

    // The rest needs no other PE.
    let finish = || {
        let service = Service::start(executor, monitor.clone(), agent)?;
        let views = Views::new(
            &*device,
            calls.clone(),
            memory.clone(),
            network.as_deref(),
            agent,
            settings,
        );
        let views = Arc::new(views?);
        let gpu_share = (device.info().backend != Backend::Cpu).then_some(share.multiprocessors);
        let paths = Paths::new(
            memory.clone(),
            monitor.clone(),
            views.clone(),
            network.clone(),
            calls,
            builtins,
            gpu_share,
        );
        let paths = Arc::new(paths?);
        let usage = Arc::new(Usage::new(monitor.clone(), device.clone()));
        let consensus = Arc::new(Consensus::new(shared.clone(), monitor.clone()));
        let teams = Teams::new(
            memory.clone(),
            monitor.clone(),
            views.clone(),
            usage.clone(),
        );
        let world_team = teams.install(consensus.world_turns().clone())?;
        let shared_team = monitor.add_team(reach.shared_team(my_pe), SHARED_SLOT, FIRST_GENERATION);
        let shared_team = teams.install(shared_team)?;

        let strict = seed.map(|seed| Strict::new(seed, &*device, &memory, &monitor, &paths, agent));
        let strict = strict.transpose()?.map(Arc::new);
        if let Some(strict) = &strict {
            views.set_strict_state(strict.state_address())?;
            strict.start()?;
        }
        let counters = || Counters::new(memory.n_pes(), views.kernel_tallies());
        let checks = Arc::new(Checks::new(settings.stats.then(counters), strict));
        let pieces = Pieces::new(
            memory.clone(),
            monitor.clone(),
            consensus.clone(),
            network.clone(),
            views.clone(),
            settings,
        );
        let needs = Needs {
            network: network.is_some(),
            instrumented: (settings.check.then_some(names::CHECK))
                .or(settings.stats.then_some(names::STATS)),
            policies: Some(request.policies),
        };
        Ok(Runtime {
            settings: settings.clone(),
            heap: Heap::new(
                pieces,
                memory.clone(),
                consensus.clone(),
                paths.clone(),
                checks.clone(),
                usage.clone(),
            ),
            modules: Modules::new(device.clone(), views.clone(), needs),
            host_contexts: AtomicU32::new(0),
            device,
            share,
            agent,
            memory,
            monitor,
            consensus,
            network,
            views,
            paths,
            checks,
            usage,
            teams,
            world_team,
            shared_team,
            service,
        })
    };
    agree(bootstrap, "init", finish())
}

fn blocking_calls(
    device: &Arc<dyn Device>,
    builtins: &Builtins,
    settings: &Settings,
    my_pe: usize,
) -> Result<Arc<BlockingCalls>> {
    let say_why = move |error: &_| {
        report(format_args!(
            "PE {my_pe} cannot have a second context on its GPU ({error}), so peers' requests and host calls may wait behind its streams. Leave 600 MiB of the GPU's memory free, and under MPS lower CUDA_DEVICE_MAX_CONNECTIONS"
        ));
    };
    let probe = builtins
        .module()
        .kernel(Builtin::SYMBOLS[Builtin::Probe as usize])?;
    // SAFETY: that is the probe. Strict mode's deliveries never send it, since it would wait for the
    // program's `cudaFree`.
    let calls = unsafe { BlockingCalls::new(device.clone(), probe, settings.check, say_why) };
    // Making streams later may wait for a kernel, which may be waiting for the strict thread.
    if device.info().backend != Backend::Cpu {
        (0..1 + usize::from(settings.check)).try_for_each(|_| calls.reserve())?;
    }
    Ok(Arc::new(calls))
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
            rocshmem_abi::HASH
        ),
        request.policies.to_string(),
        format!("the {backend} back end (ROCSHMEM_DEVICE)"),
        match settings.heap_size {
            0 => "ROCSHMEM_HEAP_SIZE unset".into(),
            bytes => format!("ROCSHMEM_HEAP_SIZE={bytes}"),
        },
        format!(
            "{} bytes of the heap for its global variables",
            request.heap_start.bytes
        ),
        format!(
            "a least heap of {} bytes (NVSHMEM_SYMMETRIC_SIZE)",
            request.heap_start.least_fixed
        ),
        format!("ROCSHMEM_HEAP_ALWAYS_GROWS={}", settings.heap_always_grows),
        format!("ROCSHMEM_HEAP_KIND={}", settings.heap_kind),
        format!("ROCSHMEM_MAX_NUM_TEAMS={}", settings.max_num_teams),
        format!("ROCSHMEM_ATOMICS={}", settings.atomics),
        format!("ROCSHMEM_DISABLE_IPC={}", settings.disable_ipc),
        format!("ROCSHMEM_NET={}", settings.net),
        format!("ROCSHMEM_NET_QUEUES={}", settings.net_queues),
        format!("ROCSHMEM_CHECK={}", settings.check),
        format!("ROCSHMEM_CPU_PLAYS_GPU={}", settings.cpu_plays_gpu),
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
    let mut choice = match (request.ordinal, current) {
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
    choice.plays_gpu = request.settings.cpu_plays_gpu;
    Ok(selection
        .driver
        .open(choice, request.settings.cpu_wave_size)?)
}
