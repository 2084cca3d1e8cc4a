//! The links between GPUs, from the kernel driver's topology in sysfs. It also has the GPUs that
//! `HIP_VISIBLE_DEVICES` and `ROCR_VISIBLE_DEVICES` hide from the runtime.

use std::fs;
use std::path::{Path, PathBuf};

/// It has a numbered folder for each CPU and GPU.
pub(super) const NODES: &str = "/sys/class/kfd/kfd/topology/nodes";

// From Linux's `kfd_sysfs.h`.
const TYPE_XGMI: u64 = 11;
const NO_ATOMICS: u64 = 1 << 2 | 1 << 3;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct KfdLink {
    pub is_xgmi: bool,
    pub has_atomics: bool,
}

/// The link between the GPUs with those PCI addresses. A cgroup makes its hidden GPUs unreadable.
pub(super) fn link(nodes: &Path, from: &str, to: &str) -> Option<KfdLink> {
    let (from, to) = (node(nodes, from)?, node(nodes, to)?);
    let to = to.file_name()?.to_str()?.parse().ok()?;
    // Direct links are in the first folder, and those through a CPU in the second.
    let kinds = ["io_links", "p2p_links"].into_iter();
    let mut links = kinds.flat_map(|kind| entries(&from.join(kind)));
    let link = links.find(|link| property(link, "node_to") == Some(to))?;
    Some(KfdLink {
        is_xgmi: property(&link, "type")? == TYPE_XGMI,
        has_atomics: property(&link, "flags")? & NO_ATOMICS == 0,
    })
}

fn node(nodes: &Path, address: &str) -> Option<PathBuf> {
    entries(nodes)
        .into_iter()
        .find(|node| pci_address(node).is_some_and(|found| found.eq_ignore_ascii_case(address)))
}

fn pci_address(node: &Path) -> Option<String> {
    let (domain, location) = (property(node, "domain")?, property(node, "location_id")?);
    let (bus, device, function) = (location >> 8, location >> 3 & 0x1f, location & 7);
    Some(format!("{domain:04x}:{bus:02x}:{device:02x}.{function}"))
}

fn entries(folder: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    entries.map(|entry| entry.path()).collect()
}

fn property(folder: &Path, name: &str) -> Option<u64> {
    let text = fs::read_to_string(folder.join("properties")).ok()?;
    let mut pairs = text.lines().filter_map(|line| line.split_once(' '));
    pairs.find(|pair| pair.0 == name)?.1.parse().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_hidden_peer_is_found_by_its_pci_address() {
        let nodes = tempfile::tempdir().unwrap();
        for (folder, properties) in [
            ("0", "location_id 0\ndomain 0\n"),
            ("2", "simd_count 1216\nlocation_id 6656\ndomain 0\n"),
            ("3", "location_id 15104\ndomain 0\n"),
            ("4", "location_id 15104\ndomain 1\n"),
            ("2/io_links/0", "type 2\nnode_to 0\nflags 1\n"),
            ("2/io_links/1", "type 11\nnode_to 3\nflags 1\n"),
            ("2/p2p_links/0", "type 2\nnode_to 4\nflags 15\n"),
        ] {
            let folder = nodes.path().join(folder);
            fs::create_dir_all(&folder).unwrap();
            fs::write(folder.join("properties"), properties).unwrap();
        }
        let to = |peer| {
            link(nodes.path(), "0000:1A:00.0", peer).map(|link| (link.is_xgmi, link.has_atomics))
        };
        assert_eq!(to("0000:3b:00.0"), Some((true, true)));
        assert_eq!(to("0001:3b:00.0"), Some((false, false)));
        assert_eq!(to("0000:5c:00.0"), None);
    }
}
