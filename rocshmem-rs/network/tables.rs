//! Lays out what the network code of one side reads.

use rocshmem_abi::{LARGE_BOUNCES, Network, QUEUES_PER_TALLY, Queue, SMALL_BOUNCES};

/// A [`Network`], its queues, their tallies, and the bounce buffers' flags.
pub(super) struct Table {
    queues: usize,
    tallies: usize,
    bounce_busy: usize,
    pub bytes: usize,
}

impl Table {
    pub fn new(queue_count: usize) -> Self {
        let queues = size_of::<Network>().next_multiple_of(align_of::<Queue>());
        let tallies = queues + queue_count * size_of::<Queue>();
        let bounce_busy =
            tallies + queue_count.div_ceil(QUEUES_PER_TALLY as usize) * size_of::<u32>();
        Self {
            queues,
            tallies,
            bounce_busy,
            bytes: bounce_busy + (SMALL_BOUNCES + LARGE_BOUNCES) as usize * size_of::<u32>(),
        }
    }

    /// The bytes to put at `address`.
    pub fn contents(&self, address: u64, network: Network, queues: &[Queue]) -> Vec<u8> {
        let network = Network {
            queues: address + self.queues as u64,
            tallies: address + self.tallies as u64,
            bounce_busy: address + self.bounce_busy as u64,
            ..network
        };
        let mut bytes = vec![0; self.bytes];
        bytes[..size_of::<Network>()].copy_from_slice(bytemuck::bytes_of(&network));
        bytes[self.queues..self.tallies].copy_from_slice(bytemuck::cast_slice(queues));
        bytes
    }
}
