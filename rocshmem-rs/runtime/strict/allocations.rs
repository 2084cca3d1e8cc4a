//! The allocations as the program asked for them, for the host's and the kernels' range checks.

use std::collections::BTreeMap;
use std::mem::offset_of;

use bytemuck::{bytes_of, cast_slice};
use rocshmem_abi::{Allocation, STRICT_ALLOCATIONS, StrictState};
use rocshmem_device::{Device, Region};

use crate::Result;
use crate::runtime::Runtime;
use crate::runtime::lane::Lane;

pub(super) struct Allocations {
    /// The offsets of each one's start and end.
    ends: BTreeMap<usize, usize>,
    version: u64,
    /// The kernels' [`StrictState`], and their copy of the table.
    state: Box<dyn Region>,
}

impl Allocations {
    pub fn new(device: &dyn Device, state: StrictState) -> rocshmem_device::Result<Self> {
        let table = STRICT_ALLOCATIONS as usize * size_of::<Allocation>();
        let allocations = Self {
            ends: BTreeMap::new(),
            version: 0,
            state: device.allocate(size_of::<StrictState>() + table)?,
        };
        let lane = Lane::new(device, device.info().backend == crate::Backend::Cpu)?;
        // SAFETY: the memory starts with room for the state.
        unsafe { lane.upload(allocations.state_address(), bytes_of(&state)) }?;
        Ok(allocations)
    }

    pub fn state_address(&self) -> u64 {
        self.state.address()
    }

    /// The bytes from `offset` to the end of its allocation, or 0.
    pub fn room_at(&self, offset: usize) -> usize {
        let last = self.ends.range(..=offset).next_back();
        last.map_or(0, |(_, end)| end.saturating_sub(offset))
    }

    /// Notes that the allocation at `offset` now has so many bytes, or none.
    pub fn resize(&mut self, runtime: &Runtime, offset: usize, bytes: usize) -> Result<()> {
        match bytes {
            0 => self.ends.remove(&offset),
            _ => self.ends.insert(offset, offset + bytes),
        };
        let mut table = Vec::from_iter(self.ends.iter().map(|(&start, &end)| Allocation {
            start: start as u64,
            end: end as u64,
        }));
        // Kernels take those that do not fit for one.
        while table.len() > STRICT_ALLOCATIONS as usize {
            let last = table.pop().expect("it is too long");
            table.last_mut().expect("it was too long").end = last.end;
        }
        self.step_version(runtime)?;
        self.upload(runtime, size_of::<StrictState>(), cast_slice(&table))?;
        self.upload(
            runtime,
            offset_of!(StrictState, allocations),
            bytes_of(&table.len()),
        )?;
        self.step_version(runtime)
    }

    fn step_version(&mut self, runtime: &Runtime) -> Result<()> {
        self.version += 1;
        self.upload(
            runtime,
            offset_of!(StrictState, version),
            bytes_of(&self.version),
        )
    }

    fn upload(&self, runtime: &Runtime, offset: usize, bytes: &[u8]) -> Result<()> {
        // Kernels on the CPU see the uploads in their order, as those on a GPU do.
        std::sync::atomic::fence(std::sync::atomic::Ordering::Release);
        // SAFETY: callers stay within the state and its table.
        unsafe { runtime.upload(self.state.address() + offset as u64, bytes) }
    }
}
