//! This PE, as an engine sees it.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use parking_lot::Mutex;
use rocshmem_abi::REGION_HEAP;
use rocshmem_device::access::Copier;
use rocshmem_net::{Atomic, Error, Location, Result, Target};

use crate::monitor::Monitor;
use crate::service::Executor;

pub(super) struct ThisPe {
    pub executor: Arc<Executor>,
    pub monitor: Arc<Monitor>,
}

impl Target for ThisPe {
    fn atomic(&self, word: Location, atomic: Atomic) -> Result<u64> {
        if word.region != REGION_HEAP {
            return Err(Error::Local(format!(
                "a peer asked for an atomic at {word:?}"
            )));
        }
        Ok(self.executor.execute(word.offset as usize, atomic)?)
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
