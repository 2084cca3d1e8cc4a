//! This PE, as an engine sees it.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use parking_lot::Mutex;
use rocshmem_device::Device;
use rocshmem_device::access::Copier;
use rocshmem_net::{Atomic, Location, Result, TargetPe};

use crate::monitor::Monitor;
use crate::service::Executor;

pub(super) struct ThisPe {
    pub device: Arc<dyn Device>,
    pub executor: Arc<Executor>,
    pub monitor: Arc<Monitor>,
    /// The offset in the heap's region of heap offset 0.
    pub origin: usize,
    /// Whether the heap, or any buffer so far, is on the GPU.
    pub uses_device_memory: AtomicBool,
}

impl ThisPe {
    /// Shows running kernels what a NIC has written to the GPU's memory.
    pub fn flush_nic_writes(&self) -> Result<()> {
        let uses_device_memory = self.uses_device_memory.load(Ordering::Relaxed);
        let gpu = self.device.nic_access().filter(|_| uses_device_memory);
        Ok(gpu.map_or(Ok(()), |gpu| gpu.flush_nic_writes())?)
    }
}

impl TargetPe for ThisPe {
    fn atomic(&self, word: Location, atomic: Atomic) -> Result<u64> {
        Ok(self.atomics(&[(word, atomic)])?[0])
    }

    fn atomics(&self, batch: &[(Location, Atomic)]) -> Result<Vec<u64>> {
        let offset = |word: Location| (word.offset as usize).wrapping_sub(self.origin);
        let batch = Vec::from_iter(batch.iter().map(|&(word, atomic)| (offset(word), atomic)));
        Ok(self.executor.serve_network(&batch)?)
    }

    fn copier(&self) -> Option<&Mutex<Copier>> {
        self.executor.copier()
    }

    fn has_failed(&self) -> bool {
        // Acquire: pairs with the fence between a kernel's raising the flag and its garbage. The
        // fence keeps the load after the reads of the data in question.
        std::sync::atomic::fence(Ordering::Acquire);
        self.monitor.abort_flag().load(Ordering::Acquire) != 0
    }

    fn abort_flag(&self) -> u64 {
        self.monitor.abort_flag().as_ptr() as u64
    }
}
