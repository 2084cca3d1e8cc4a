//! What a PE's device can do with the heaps of the others on its host.

use rocshmem_bootstrap::Bootstrap;
use rocshmem_device::{Backend, Device};
use serde::{Deserialize, Serialize};

use crate::Result;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(super) enum PeerAccess {
    None,
    LoadsAndStores,
    Atomics,
}

/// One PE's findings.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Peers {
    /// For each PE of its host, itself included, ascending.
    pub access: Vec<PeerAccess>,
    /// The first that it cannot map, with the cause and the remedy.
    pub refusal: Option<(usize, String)>,
}

impl Peers {
    /// Where the heaps are in host memory, which every PE of a host can map.
    pub fn of_host_heaps(device: &dyn Device, count: usize) -> Self {
        Self {
            access: vec![access(device.info().host_atomics); count],
            refusal: None,
        }
    }

    /// Collective over `members`. `ids` names their devices, and `visible` those that this PE
    /// sees.
    pub fn examine(
        bootstrap: &dyn Bootstrap,
        device: &dyn Device,
        members: &[usize],
        ids: &[&str],
        visible: &[String],
    ) -> Result<Self> {
        let info = device.info();
        // CUDA's descriptors reach every process on the same GPU. HIP's handles name a process id.
        let is_in_doubt = ids.iter().any(|&id| id != info.id)
            || info.backend == Backend::Hip && members.len() > 1;
        let trials = match is_in_doubt {
            true => rocshmem_ipc::try_mapping(bootstrap, members, device)?,
            false => vec![Ok(()); members.len()],
        };
        let mut refusal = None;
        let examine = |((&pe, &id), trial): ((&usize, &&str), rocshmem_device::Result<()>)| {
            let is_visible = visible.iter().any(|visible| visible == id);
            let trial = trial.map_err(|error| {
                format!("{error}; {}", remedy(info.backend, &info.name, is_visible))
            });
            let atomics = device
                .peer_atomics(id)
                .map_err(|error| format!("{error}; ROCSHMEM_HEAP_KIND=host needs none"));
            let found = atomics.and_then(|atomics| trial.map(|()| access(atomics)));
            found.unwrap_or_else(|cause| {
                refusal.get_or_insert((pe, cause));
                PeerAccess::None
            })
        };
        let access = members.iter().zip(ids).zip(trials).map(examine).collect();
        Ok(Self { access, refusal })
    }
}

fn access(has_atomics: bool) -> PeerAccess {
    match has_atomics {
        true => PeerAccess::Atomics,
        false => PeerAccess::LoadsAndStores,
    }
}

/// What to do about a peer's heap that the driver would not map.
fn remedy(backend: Backend, gpu_name: &str, is_peer_visible: bool) -> &'static str {
    match (backend, is_peer_visible) {
        _ if gpu_name.contains("MIG") => {
            "MIG instances cannot map each other's memory, so use whole GPUs"
        }
        (Backend::Hip, true) => {
            "containers must share their process ids, as with docker's --pid=host"
        }
        (Backend::Hip, false) => {
            "let each PE open its peers' GPUs and see their processes, as with Slurm's \
             --gres-flags=allow-task-sharing and docker's --pid=host"
        }
        (_, false) => {
            "let each PE open its peers' GPUs, as with Slurm's --gres-flags=allow-task-sharing"
        }
        (_, true) => "ROCSHMEM_HEAP_KIND=host needs no peer access",
    }
}

#[test]
fn each_obstacle_has_its_remedy() {
    for (backend, name, is_visible, words) in [
        (
            Backend::Cuda,
            "NVIDIA H100 MIG 1g.10gb",
            false,
            "whole GPUs",
        ),
        (Backend::Cuda, "NVIDIA H100", false, "allow-task-sharing"),
        (
            Backend::Hip,
            "AMD Instinct MI300X",
            false,
            "allow-task-sharing",
        ),
        (Backend::Hip, "AMD Instinct MI300X", true, "--pid=host"),
    ] {
        assert!(remedy(backend, name, is_visible).contains(words), "{name}");
    }
}
