//! Which port a PE takes, from a description of its host.
//!
//! The kind of network comes first, and is the same for all PEs of a host, since an InfiniBand port
//! cannot talk to an Ethernet one. Among that kind's ports a PE takes the nearest to its GPU, then
//! the fastest, then the one that the fewest PEs have taken.

use std::cmp::Reverse;

use crate::topology::Distance;

/// A host with InfiniBand usually has Ethernet ports too, for other uses. Ethernet is its fabric
/// only if those carry more than this many times as much.
const ETHERNET_HANDICAP: u64 = 2;

#[derive(Clone, Copy, Debug)]
pub(crate) struct PortFacts {
    pub is_infiniband: bool,
    pub megabits: u64,
}

/// The index in `ports` of each PE's port. `distances` has, for each of a host's PEs in order, its
/// distance from every port. A PE's choice depends on the earlier ones alone.
pub(crate) fn assign(ports: &[PortFacts], distances: &[Vec<Distance>]) -> Option<Vec<usize>> {
    let total = |is_infiniband| -> u64 {
        let of_kind = ports
            .iter()
            .filter(|port| port.is_infiniband == is_infiniband);
        of_kind.map(|port| port.megabits.max(1)).sum()
    };
    let is_infiniband = total(false) <= ETHERNET_HANDICAP * total(true);
    let mut users = vec![0; ports.len()];
    let choose = |distances: &Vec<Distance>| {
        let fabric = (0..ports.len()).filter(|&port| ports[port].is_infiniband == is_infiniband);
        let cost = |&port: &usize| (distances[port], Reverse(ports[port].megabits), users[port]);
        fabric.min_by_key(cost).inspect(|&port| users[port] += 1)
    };
    distances.iter().map(choose).collect()
}

/// A port's rate, from the codes for its width and its speed. An unknown code counts as the least.
pub(crate) fn megabits(width: u8, speed: u8) -> u64 {
    let lanes = match width {
        16 => 2,
        2 => 4,
        4 => 8,
        8 => 12,
        _ => 1,
    };
    lanes
        * match speed {
            2 => 5_000,
            4 | 8 => 10_000,
            16 => 14_000,
            32 => 25_000,
            64 => 50_000,
            128 => 100_000,
            _ => 2_500,
        }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A port: whether it is InfiniBand, its gigabits, and its PCIe switch.
    type Described = (bool, u64, usize);
    /// In a virtual machine, every device hangs from the root.
    const FLAT: usize = usize::MAX;

    /// `gpus` has each PE's switch. A socket has four.
    fn taken(ports: &[Described], gpus: &[usize]) -> Vec<usize> {
        let distance = |gpu: usize, nic: usize| match gpu {
            FLAT => Distance::Links(2),
            _ if gpu == nic => Distance::Links(4),
            _ if gpu / 4 == nic / 4 => Distance::SameNode,
            _ => Distance::Far,
        };
        let row = |&gpu| ports.iter().map(|port| distance(gpu, port.2)).collect();
        let facts = ports.iter().map(|&(is_infiniband, gigabits, _)| PortFacts {
            is_infiniband,
            megabits: 1000 * gigabits,
        });
        assign(
            &Vec::from_iter(facts),
            &Vec::from_iter(gpus.iter().map(row)),
        )
        .unwrap()
    }

    fn rails(is_infiniband: bool) -> Vec<Described> {
        Vec::from_iter((0..8).map(|switch| (is_infiniband, 400, switch)))
    }

    #[test]
    fn eight_roce_nics_beat_an_infiniband_storage_port() {
        let ports = [rails(false), vec![(true, 400, 0)]].concat();
        assert_eq!(
            taken(&ports, &[3, 2, 1, 0, 7, 6, 5, 4]),
            [3, 2, 1, 0, 7, 6, 5, 4]
        );
    }

    #[test]
    fn a_slower_port_on_the_same_switch_takes_nobody() {
        let ports = [vec![(true, 100, 0)], rails(true)].concat();
        assert_eq!(taken(&ports, &[0, 0, 1]), [1, 1, 2]);
    }

    #[test]
    fn nearer_ethernet_does_not_split_a_host_between_two_networks() {
        let ports = [(false, 100, 4), (false, 100, 4), (true, 100, 0)];
        assert_eq!(taken(&ports, &[0, 1, 4, 5]), [2; 4]);
    }

    #[test]
    fn a_flat_tree_spreads_pes_over_the_fastest_ports() {
        let ports = [vec![(false, 100, 0)], rails(false)].concat();
        assert_eq!(taken(&ports, &[FLAT; 9]), [1, 2, 3, 4, 5, 6, 7, 8, 1]);
    }

    #[test]
    fn pes_that_alternate_between_sockets_use_all_ports() {
        let ports = [0, 0, 4, 4].map(|switch| (true, 200, switch));
        assert_eq!(taken(&ports, &[1, 5, 2, 6]), [0, 2, 1, 3]);
    }

    #[test]
    fn a_rate_is_lanes_times_their_speed() {
        let rates =
            [(2, 128), (16, 64), (1, 32), (0, 0)].map(|(width, speed)| megabits(width, speed));
        assert_eq!(rates, [400_000, 100_000, 25_000, 2_500]);
    }
}
