//! Whether this host has an active RDMA port. It asks sysfs, and so also works in a program that has
//! no engine for one, or no libibverbs.

use std::fs;
use std::path::{Path, PathBuf};

pub(super) const DEVICES: &str = "/sys/class/infiniband";

pub(super) fn has_active(devices: &Path) -> bool {
    let mut ports = entries(devices).flat_map(|device| entries(&device.join("ports")));
    ports.any(|port| {
        fs::read_to_string(port.join("state")).is_ok_and(|state| state.contains("ACTIVE"))
    })
}

fn entries(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    entries.map(|entry| entry.path())
}

#[test]
fn only_an_active_port_counts() {
    let devices = tempfile::tempdir().unwrap();
    let add = |port: &str, state| {
        fs::create_dir_all(devices.path().join(port)).unwrap();
        fs::write(devices.path().join(port).join("state"), state).unwrap();
    };
    assert!(!has_active(&devices.path().join("absent")));
    add("mlx5_0/ports/1", "1: DOWN\n");
    assert!(!has_active(devices.path()));
    add("mlx5_1/ports/2", "4: ACTIVE\n");
    assert!(has_active(devices.path()));
}
