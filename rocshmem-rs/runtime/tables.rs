//! Device memory for the addresses and indices that kernels trust. It is outside the heap, where
//! no call of any PE can write.

use std::sync::Arc;

use parking_lot::Mutex;
use rocshmem_device::Region;

use super::Runtime;
use crate::{Pod, Result};

/// The memory of dropped tables. It is reused and not freed, because a GPU's driver would wait for
/// all running kernels, which may wait for this PE.
#[derive(Default)]
pub(crate) struct SpareTables(Mutex<Vec<Storage>>);

struct Storage {
    region: Box<dyn Region>,
    /// A power of two.
    bytes: usize,
    /// The allocation that a stream is given whenever its kernel reads the table.
    companion: usize,
}

pub(crate) struct Table {
    /// Present until drop.
    storage: Option<Storage>,
    runtime: Arc<Runtime>,
}

impl Table {
    /// Room for `bytes`, which is not reused while a stream uses the allocation at `companion`.
    pub fn new(runtime: &Arc<Runtime>, bytes: usize, companion: usize) -> Result<Self> {
        let bytes = bytes.next_power_of_two();
        let suits = |spare: &Storage| spare.bytes == bytes && !runtime.is_in_use(spare.companion);
        let mut spares = runtime.spare_tables.0.lock();
        let region = match spares.iter().position(suits) {
            Some(index) => spares.swap_remove(index).region,
            None => runtime.device.allocate(bytes)?,
        };
        Ok(Self {
            storage: Some(Storage {
                region,
                bytes,
                companion,
            }),
            runtime: runtime.clone(),
        })
    }

    fn storage(&self) -> &Storage {
        self.storage.as_ref().expect("present until drop")
    }

    /// Where kernels find it.
    pub fn address(&self) -> u64 {
        self.storage().region.address()
    }

    /// Stores `values` at its start. No kernel may be reading it.
    pub fn write<T: Pod>(&mut self, values: &[T]) -> Result<()> {
        let bytes = size_of_val(values);
        assert!(bytes <= self.storage().bytes);
        if bytes == 0 {
            return Ok(());
        }
        // SAFETY: the table has room.
        unsafe {
            self.runtime
                .upload(self.address(), bytemuck::cast_slice(values))
        }
    }
}

impl Drop for Table {
    fn drop(&mut self) {
        if self.runtime.watch.is_forked() {
            std::mem::forget(self.storage.take());
        } else {
            let spares = &self.runtime.spare_tables;
            spares.0.lock().extend(self.storage.take());
        }
    }
}
