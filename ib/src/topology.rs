//! Distances in the PCI tree, as sysfs shows it.

use std::fs;
use std::path::{Path, PathBuf};

/// How far a NIC is from a GPU. Nearer is less.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Distance {
    /// Under one root complex, with this many links between them.
    Links(usize),
    /// Under two root complexes of one NUMA node.
    SameNode,
    /// Anywhere else, or not known.
    Far,
}

pub(crate) fn pci_device(address: &str) -> PathBuf {
    Path::new("/sys/bus/pci/devices").join(address)
}

pub(crate) fn rdma_device(name: &str) -> PathBuf {
    Path::new("/sys/class/infiniband").join(name).join("device")
}

/// Each path is, or links to, a device's folder.
pub(crate) fn distance(first: &Path, second: &Path) -> Distance {
    let (above_first, above_second) = (ancestry(first), ancestry(second));
    let pairs = above_first.iter().zip(&above_second);
    let shared = pairs.take_while(|(one, other)| one == other).count();
    if shared > 0 {
        Distance::Links(above_first.len() + above_second.len() - 2 * shared)
    } else if numa_node(first).is_some_and(|node| numa_node(second) == Some(node)) {
        Distance::SameNode
    } else {
        Distance::Far
    }
}

/// The root complex, the bridges below it and the device itself.
fn ancestry(device: &Path) -> Vec<String> {
    let folder = device.canonicalize().unwrap_or_default();
    let names = folder
        .iter()
        .map(|name| name.to_string_lossy().into_owned());
    names
        .skip_while(|name| !(name.starts_with("pci") && name.contains(':')))
        .collect()
}

/// A machine without NUMA reports -1.
fn numa_node(device: &Path) -> Option<u32> {
    let text = fs::read_to_string(device.join("numa_node")).ok()?;
    text.trim().parse().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_switch_is_nearer_than_a_root_complex_a_node_and_the_rest() {
        let sysfs = tempfile::tempdir().unwrap();
        let device = |path: &str, node: &str| {
            let folder = sysfs.path().join("devices").join(path);
            fs::create_dir_all(&folder).unwrap();
            fs::write(folder.join("numa_node"), node).unwrap();
            let link = sysfs.path().join(folder.file_name().unwrap());
            std::os::unix::fs::symlink(folder, &link).unwrap();
            link
        };
        let gpu = device("pci0000:10/10:01.0/11:00.0/12:00.0/13:00.0", "0\n");
        let nics = [
            device("pci0000:10/10:01.0/11:00.0/12:01.0/14:00.0", "0\n"),
            device("pci0000:10/10:02.0/15:00.0", "0\n"),
            device("pci0000:40/40:01.0/41:00.0", "0\n"),
            device("pci0000:80/80:01.0/81:00.0", "1\n"),
            sysfs.path().join("virtual"),
        ];
        let distances = nics.map(|nic| distance(&gpu, &nic));
        use Distance::*;
        assert_eq!(distances, [Links(4), Links(6), SameNode, Far, Far]);
        assert!(distances.is_sorted());
    }
}
