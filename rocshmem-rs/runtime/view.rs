//! Builds the context, the state and the tables that kernels read.

use std::time::Duration;

use rocshmem_abi::{Agent, ContextData, State, TICKS_PER_BEAT_LOG2};
use rocshmem_device::Region;

use super::memory::{Memory, Side};
use crate::Settings;

pub(crate) struct View {
    pub context: ContextData,
    _storage: Box<dyn Region>,
}

impl View {
    /// The bytes that [`View::new`] needs.
    pub fn storage_bytes(n_pes: usize) -> usize {
        size_of::<State>() + 2 * n_pes * size_of::<u64>()
    }

    /// The view, and the bytes that must be copied to `storage`.
    pub fn new(
        side: Side,
        memory: &Memory,
        storage: Box<dyn Region>,
        agent: Agent,
        clock_hz: u64,
        settings: &Settings,
    ) -> (Self, Vec<u8>) {
        let (my_pe, n_pes) = (memory.my_pe, memory.heaps.len());
        let heaps: Vec<_> = memory.heaps.iter().map(|&heap| side.of(heap)).collect();
        let rows: Vec<_> = (0..n_pes)
            .map(|owner| side.of(memory.service_row(owner, my_pe)))
            .collect();
        let peer_heaps = storage.address() + size_of::<State>() as u64;
        let beats = |time: Duration| {
            // A float saturates, and no wait outlasts the largest count.
            (time.as_secs_f64() * clock_hz as f64 / f64::from(1 << TICKS_PER_BEAT_LOG2)).ceil()
                as u32
        };
        let state = State {
            health: side.of(memory.health(side)),
            abort: side.of(memory.abort_flag()),
            stall_beats: beats(settings.stall_report),
            timeout_beats: beats(settings.timeout.unwrap_or(Duration::MAX)),
            service_rows: peer_heaps + size_of_val(&*heaps) as u64,
            ..State::default()
        };
        let (window_stride, window_count) = window(&heaps);
        let context = ContextData {
            heap: heaps[my_pe],
            heap_size: memory.heap_size as u64,
            window: heaps[0],
            window_stride,
            peer_heaps,
            state: storage.address(),
            my_pe: my_pe as i32,
            n_pes: n_pes as i32,
            window_first: 0,
            window_count,
            agent: agent as u32,
            reserved: 0,
        };
        let bytes = [
            bytemuck::bytes_of(&state),
            bytemuck::cast_slice(&heaps),
            bytemuck::cast_slice(&rows),
        ]
        .concat();
        (
            Self {
                context,
                _storage: storage,
            },
            bytes,
        )
    }

    /// The address of a heap offset on this PE.
    pub fn local(&self, offset: usize) -> u64 {
        self.context.heap + offset as u64
    }
}

/// The distance between the first two heaps, and how many heaps keep to it.
fn window(heaps: &[u64]) -> (u64, u32) {
    let mut distances = heaps
        .windows(2)
        .map(|pair| pair[1].wrapping_sub(pair[0]))
        .peekable();
    let stride = distances.peek().copied().unwrap_or(0);
    (
        stride,
        1 + distances.take_while(|&distance| distance == stride).count() as u32,
    )
}

#[cfg(test)]
mod tests {
    use super::window;

    #[test]
    fn the_window_ends_at_the_first_heap_out_of_step() {
        assert_eq!(window(&[8]), (0, 1));
        assert_eq!(window(&[8, 12, 16, 24, 28]), (4, 3));
        assert_eq!(window(&[16, 12, 8]), (4_u64.wrapping_neg(), 3));
    }
}
