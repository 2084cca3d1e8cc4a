//! Device memory for the addresses and indices that kernels trust.

use rocshmem_device::Region;

use super::{Extension, Resource};
use crate::{Pod, Result};

/// Device memory outside the heap, where no call of any PE can write. Dropping it waits for nothing.
pub struct Table {
    /// Present until drop.
    memory: Option<Box<dyn Region>>,
    bytes: usize,
    companion: Resource,
    world: Extension,
}

impl Table {
    /// Room for `bytes`. Every launch that reads it must also use `companion`, and the room is not
    /// reused while a stream uses that.
    ///
    /// # Errors
    /// The device has no room.
    pub fn new(world: &Extension, bytes: usize, companion: Resource) -> Result<Self> {
        let bytes = bytes.next_power_of_two();
        let memory = Some(world.0.usage.take_memory(bytes)?);
        Ok(Self {
            memory,
            bytes,
            companion,
            world: world.clone(),
        })
    }

    /// Where kernels find it.
    pub fn address(&self) -> u64 {
        self.memory.as_ref().expect("present until drop").address()
    }

    /// Stores `values` at its start. No kernel may be reading it.
    ///
    /// # Errors
    /// The job has failed.
    ///
    /// # Panics
    /// They do not fit.
    pub fn write<T: Pod>(&mut self, values: &[T]) -> Result<()> {
        assert!(size_of_val(values) <= self.bytes);
        // SAFETY: the table has room.
        self.world.on_device(|calls| unsafe {
            calls.upload(self.address(), bytemuck::cast_slice(values))
        })
    }
}

impl Drop for Table {
    fn drop(&mut self) {
        let memory = self.memory.take().expect("present until drop");
        self.world
            .0
            .usage
            .give_back(memory, self.bytes, self.companion);
    }
}
