//! Which PEs map each other's heaps, and who does the atomics.

use rocshmem_abi::Agent;
use rocshmem_bootstrap::Bootstrap;
use rocshmem_bootstrap::output::report;
use rocshmem_device::Device;
use rocshmem_settings::AtomicsChoice;
use rocshmem_teams::Members;

use super::start::Request;
use crate::gather::gather;
use crate::memory::is_host_heap;
use crate::{Error, Result};

/// The same on all PEs.
pub(super) struct Reach {
    /// For each PE, the first that it maps.
    groups: Vec<usize>,
    /// The first pair that IPC cannot connect, and why.
    pub gap: Option<String>,
}

impl Reach {
    /// From each PE's host alone.
    pub fn of_hosts(hosts: &[&str], request: &Request) -> Result<Self> {
        let alone = || Vec::from_iter(0..hosts.len());
        let (groups, why) = if !request.policies.ipc {
            (
                alone(),
                "the world's policy is IpcOff; use IpcOn, which needs the `ipc` feature",
            )
        } else if request.settings.disable_ipc {
            (alone(), "ROCSHMEM_DISABLE_IPC is set; unset it")
        } else {
            let mut firsts = std::collections::HashMap::new();
            let first = |(pe, host)| *firsts.entry(host).or_insert(pe);
            (
                hosts.iter().enumerate().map(first).collect(),
                "they differ in host, network namespace or ROCSHMEM_BOOTSTRAP_HOSTID; start all PEs on one host",
            )
        };
        let unreachable = groups.iter().position(|&first| first != 0);
        let gap = unreachable.map(|pe| format!("PE 0 cannot reach PE {pe}. IPC: {why}"));
        Self { groups, gap }.checked(request)
    }

    fn checked(self, request: &Request) -> Result<Self> {
        match &self.gap {
            Some(gap) if !request.policies.network => Err(Error::Unreachable(format!(
                "{gap}. Network: the world's policy is NetworkOff"
            ))),
            _ => Ok(self),
        }
    }

    /// Collective. Gives up IPC if any GPU cannot reach another of its host, and chooses the agent
    /// for a job in which no NIC does atomics. `ids` names each PE's device.
    pub fn with_devices(
        mut self,
        bootstrap: &dyn Bootstrap,
        device: &dyn Device,
        ids: &[String],
        request: &Request,
    ) -> Result<(Self, Agent)> {
        let (my_pe, on_host) = (bootstrap.pe(), is_host_heap(device, &request.settings));
        let is_native = if on_host {
            Ok(device.info().host_atomics)
        } else {
            self.mapped_by(my_pe).into_iter().try_fold(true, |is_native, pe| {
                let peer = device.peer_atomics(&ids[pe]).map_err(|error| {
                    format!("PE {my_pe} cannot reach PE {pe}. IPC: {error}; ROCSHMEM_HEAP_KIND=host needs none")
                });
                peer.map(|peer| is_native && peer)
            })
        };
        let all: std::result::Result<Vec<_>, String> =
            gather(bootstrap, "choosing the agent", Ok(is_native))?
                .into_iter()
                .collect();
        let is_native = all.map(|all| !all.contains(&false)).unwrap_or_else(|gap| {
            if my_pe == 0 && request.policies.network {
                report(format_args!(
                    "all PEs use the network, which is far slower than IPC. {gap}"
                ));
            }
            self.groups = Vec::from_iter(0..ids.len());
            self.gap = Some(gap);
            false
        });
        // The proxy does the network's atomics with the CPU's instructions, or else with copies.
        let agent = match request.settings.atomics {
            AtomicsChoice::Auto if is_native && (on_host || self.gap.is_none()) => Agent::Caller,
            _ => Agent::Service,
        };
        Ok((self.checked(request)?, agent))
    }

    pub fn mapped_by(&self, pe: usize) -> Vec<usize> {
        let all = 0..self.groups.len();
        all.filter(|&other| self.groups[other] == self.groups[pe])
            .collect()
    }

    /// The same as a team.
    pub fn shared_team(&self, pe: usize) -> Members {
        let choices = Vec::from_iter(self.groups.iter().map(|&group| (Some(group as u64), 0)));
        Members::world(choices.len()).split_by_colour(self.groups[pe] as u64, &choices)
    }
}
