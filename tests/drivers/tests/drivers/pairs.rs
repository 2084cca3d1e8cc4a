//! What the PEs of a host find out about each pair, on both vendors' GPUs.

use rocshmem_device::Backend::{self, Cuda};

use crate::double::on_pes;
use crate::pe::open;

/// Has PE N use GPU N. A row of `expected` is a PE's view of each: `a` for a mapping with atomics,
/// `m` for one without, `-` where the driver knows of no access, and `x` where a trial fails.
fn check(backend: Backend, machine: impl Fn(usize) -> String, expected: &[&str]) {
    let machines = Vec::from_iter((0..expected.len()).map(machine));
    on_pes(&machines, |job| {
        let visible = backend.driver().unwrap().ids().unwrap();
        let ordinal = job.pe() % visible.len();
        let (device, all) = (open(backend, ordinal), Vec::from_iter(0..job.n_pes()));
        assert_eq!(device.info().id, visible[ordinal]);
        let ids = job.all_gather("ids", device.info().id.as_bytes()).unwrap();
        let trials = rocshmem_ipc::try_mapping(job, &all, &*device).unwrap();
        let view = ids.iter().zip(trials).map(|(id, trial)| {
            match (device.peer_atomics(str::from_utf8(id).unwrap()), trial) {
                (Err(_), _) => '-',
                (_, Err(_)) => 'x',
                (Ok(true), _) => 'a',
                (Ok(false), _) => 'm',
            }
        });
        assert_eq!(String::from_iter(view), expected[job.pe()]);
    });
}

#[test]
fn nvlink_joins_eight_gpus() {
    check(Cuda, |_| "gpus=8".into(), &["aaaaaaaa"; 8]);
}

#[test]
fn pcie_joins_the_gpus_of_a_socket_without_atomics() {
    let machine = |_| "gpus=4 island=2 pcie".into();
    check(Cuda, machine, &["am--", "ma--", "--am", "--ma"]);
}

#[test]
fn gpus_that_a_variable_hides_keep_their_atomics() {
    let machine = |pe| format!("gpus=3 island=2 visible={pe}");
    check(Cuda, machine, &["aax", "aax", "xxa"]);
}

#[test]
fn hidden_gpus_on_pcie_get_no_atomics() {
    check(
        Cuda,
        |pe| format!("gpus=2 pcie visible={pe}"),
        &["am", "ma"],
    );
}

#[test]
fn a_cgroup_leaves_only_the_pes_of_one_gpu_mapped() {
    let machine = |pe| format!("gpus=2 cgroup visible={}", pe / 2);
    check(Cuda, machine, &["aaxx", "aaxx", "xxaa", "xxaa"]);
}

#[test]
fn a_pe_that_can_share_nothing_holds_nobody_up() {
    on_pes(&["gpus=2", "gpus=2 mib=1"], |job| {
        let trials = rocshmem_ipc::try_mapping(job, &[0, 1], &*open(Cuda, job.pe()));
        match job.pe() {
            0 => assert!(trials.unwrap()[1].is_err()),
            _ => assert!(trials.unwrap_err().to_string().contains("OUT_OF_MEMORY")),
        }
    });
}

#[test]
fn only_a_gpu_without_mps_is_time_sliced() {
    on_pes(&["", "mps"], |job| {
        assert_eq!(open(Cuda, 0).is_time_sliced(), job.pe() == 0);
    });
}

#[cfg(feature = "hip")]
mod amd {
    use rocshmem_device::Backend::Hip;

    use super::check;

    #[test]
    fn xgmi_joins_eight_instincts() {
        check(Hip, |_| "gpus=8".into(), &["aaaaaaaa"; 8]);
    }

    #[test]
    fn radeons_on_pcie_are_kept_apart() {
        check(Hip, |_| "gpus=2 radeon pcie".into(), &["a-", "-a"]);
    }

    #[test]
    fn containers_with_their_own_pids_cannot_map_each_other() {
        check(Hip, |_| "gpus=2 own_pids".into(), &["ax", "xa"]);
    }
}
