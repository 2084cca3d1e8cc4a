//! Init. Each step ends with the PEs agreeing on its outcome, so that all fail together.

use std::sync::Arc;
use std::sync::atomic::AtomicU32;

use rocshmem_abi::{Agent, Builtin};
use rocshmem_bootstrap::Bootstrap;
use rocshmem_bootstrap::fork::disown_on_fork;
use rocshmem_bootstrap::output::report;
use rocshmem_device::access::BlockingCalls;
use rocshmem_device::{Backend, Choice, Device};
use rocshmem_settings::{SettingError, misspellings, names};

use super::Runtime;
use super::slow_paths::Outcome;
use super::survey::{Site, survey};
use crate::check::{Checks, Counters, Strict, agree_on_seed};
use crate::consensus::Consensus;
use crate::gather::agree;
use crate::heap::{Heap, Pieces};
use crate::loader::{Builtins, Needs};
use crate::memory::{FIRST_GENERATION, HeapStart, Memory, SHARED_SLOT};
use crate::modules::Modules;
use crate::monitor::Monitor;
use crate::network::Prerequisites;
use crate::op::{GpuShare, Paths};
use crate::policy::Policies;
use crate::service::{Executor, Service};
use crate::tables::Tables;
use crate::teams::Teams;
use crate::trace::{Agreement, Trace};
use crate::usage::Usage;
use crate::views::{Agents, Views};
use crate::{Result, Settings};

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

pub(crate) fn start(bootstrap: Box<dyn Bootstrap>, request: Request) -> Result<Arc<Runtime>> {
    let bootstrap = Arc::<dyn Bootstrap>::from(bootstrap);
    let runtime =
        survey(&*bootstrap, &request).and_then(|site| assemble(&bootstrap, &request, site));
    // All PEs fail together. Leaving together keeps one's exit from hiding the cause from another.
    let runtime = Arc::new(runtime.inspect_err(|_| drop(bootstrap.finalize()))?);
    disown_on_fork(Arc::<Runtime>::downgrade(&runtime));
    Ok(runtime)
}

/// The host threads for whose blocking calls CUDA's streams are made at init. On AMD GPUs so many
/// would take all hardware queues of their priority.
const CALLS_AT_ONCE: usize = 4;

/// Makes the parts, each from earlier ones.
fn assemble(shared: &Arc<dyn Bootstrap>, request: &Request, site: Site) -> Result<Runtime> {
    let (device, share, reach, agent) = (site.device, site.share, site.reach, site.agent);
    let (bootstrap, settings, my_pe) = (&**shared, &request.settings, shared.pe());
    let (start, nodes) = (&request.heap_start, reach.groups().to_vec());
    let memory = Memory::connect(bootstrap, &device, settings, start, agent, nodes)?;
    let monitor = Monitor::new(&memory, bootstrap.liveness(), &device, settings);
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
            is_one_host: site.is_one_host,
            earlier_gpus: &site.earlier_gpus,
            why_needed,
        }
        .start()
    });
    let network = network.transpose()?.map(Arc::new);
    let agent = match &network {
        Some(network) if network.nic_atomics() => Agent::Network,
        _ => agent,
    };
    if my_pe == 0 {
        let outcome = Outcome {
            settings,
            policies: request.policies,
            backend: device.info().backend,
            reach: &reach,
            agent,
            isolated: site.isolated,
            time_sliced: site.time_sliced,
        };
        for line in misspellings().into_iter().chain(outcome.lines()) {
            report(format_args!("{line}"));
        }
    }
    let seed = agree_on_seed(bootstrap, settings)?;
    let tracing = Agreement::reach(bootstrap, settings)?;

    // The rest needs no other PE.
    let finish = || {
        if agent == Agent::Gated {
            executor.use_gates(&calls)?;
        }
        let service = Service::start(executor, monitor.clone(), agent)?;
        // The strict thread delivers what it has held through the job's usual agent.
        let is_native = reach.has_native_atomics(settings.atomics) && !settings.check;
        let agents = Agents {
            usual: agent,
            within_host: if is_native { Agent::Caller } else { agent },
        };
        let views = Views::new(
            &*device,
            calls.clone(),
            memory.clone(),
            network.as_deref(),
            agents,
            settings,
        );
        let views = Arc::new(views?);
        let gpu_share = (device.info().backend != Backend::Cpu).then_some(GpuShare {
            own: share.multiprocessors,
            least: site.least_blocks,
        });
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
        let trace = tracing.map(|it| Trace::start(it, &*device, &memory, &monitor, &views, &paths));
        let trace = trace.transpose()?;
        let consensus = Arc::new(Consensus::new(shared, &memory, &monitor, trace.clone()));
        let teams = Teams::new(&memory, &monitor, &views, &usage);
        let world_team = teams.install(consensus.world_turns().clone())?;
        let shared_team = monitor.add_team(reach.shared_team(my_pe), SHARED_SLOT, FIRST_GENERATION);
        let shared_team = teams.install(shared_team)?;

        let start = |seed| Strict::start(seed, &*device, &memory, &monitor, &views, &paths, agent);
        let strict = seed.map(start).transpose()?;
        let counters = || Counters::new(memory.n_pes(), views.kernel_tallies());
        let checks = Arc::new(Checks::new(settings.stats.then(counters), strict));
        let pieces = Pieces::new(&memory, &monitor, &consensus, &network, &views, settings);
        let needs = Needs {
            network: network.is_some(),
            instrumented: (settings.check.then_some(names::CHECK))
                .or(settings.stats.then_some(names::STATS))
                .or(trace.as_ref().map(|_| names::TRACE)),
            policies: Some(request.policies),
        };
        Ok(Runtime {
            settings: settings.clone(),
            heap: Heap::new(pieces, paths.clone(), checks.clone(), usage.clone()),
            tables: Tables::new(usage.clone(), device.clone()),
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
            trace,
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
    // Making streams later may wait for a kernel, which may be waiting for the very call.
    if device.info().backend != Backend::Cpu {
        let threads = if device.shares_queues() {
            CALLS_AT_ONCE
        } else {
            1
        };
        (0..threads + usize::from(settings.check)).try_for_each(|_| calls.reserve())?;
    }
    Ok(Arc::new(calls))
}
