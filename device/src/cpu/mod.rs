//! The CPU back end. A stream is a worker thread, a block is an OS thread, and a block's threads
//! are fibers on it.

mod block;
mod crash;
mod exchange;
mod lockstep;
mod module;
mod object_file;
mod panics;
mod polling;
mod preemption;
mod running;
mod sanitizer;
mod scheduler;
mod shared;
mod signals;
mod stream;

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, OnceLock};

pub use crash::linger_after_a_crash;
pub use module::{CpuKernel, CpuModule};
pub use panics::catch_panic;
pub use polling::{back_off, back_off_with, crowding, give_way, is_crowded, share_cores_among};
pub use sanitizer::Sanitizer;
pub use shared::read_released;

use crate::{
    Backend, Device, DeviceInfo, Error, HeapLayout, Heaps, HostHeaps, HostMemory, Module,
    NicAccess, Region, Result, RunningKernel, Stream,
};

pub(crate) const NAME: &str = "CPU";

/// Ticks a second of the clock that kernels read.
pub const CLOCK_HZ: u64 = 1_000_000_000;

/// What a device's streams have in common.
#[derive(Default)]
struct Shared {
    stacks: block::Stacks,
    workers: running::Workers,
    /// The number by which a crash report calls this process.
    pe: AtomicUsize,
}

#[derive(Clone)]
pub(crate) struct CpuDevice {
    info: DeviceInfo,
    plays_gpu: bool,
    shared: Arc<Shared>,
    shuffle_seed: OnceLock<u64>,
    /// The first panic of any stream.
    panic: Arc<OnceLock<Error>>,
}

impl CpuDevice {
    pub fn new(wave_size: u32, plays_gpu: bool) -> Self {
        let info = DeviceInfo {
            backend: Backend::Cpu,
            ordinal: 0,
            name: NAME.into(),
            architecture: std::env::consts::ARCH.into(),
            // The operating system runs every process's blocks, so no two PEs compete for room.
            id: format!("process {}", std::process::id()),
            wave_size,
            multiprocessors: module::MULTIPROCESSORS,
            percentage: 100,
            clock_hz: CLOCK_HZ,
            host_atomics: true,
        };
        Self {
            info,
            plays_gpu,
            shared: Arc::default(),
            shuffle_seed: OnceLock::new(),
            panic: Arc::default(),
        }
    }
}

struct Unmoved(u64);

impl Region for Unmoved {
    fn address(&self) -> u64 {
        self.0
    }
}

impl Device for CpuDevice {
    fn info(&self) -> &DeviceInfo {
        &self.info
    }

    fn make_current(&self) -> Result<()> {
        Ok(())
    }

    fn peer_atomics(&self, _: &str) -> Result<bool> {
        Ok(true)
    }

    fn allocate(&self, bytes: usize) -> Result<Box<dyn Region>> {
        Ok(Box::new(HostMemory::new(bytes)?))
    }

    unsafe fn register_host(&self, address: u64, _: usize) -> Result<Box<dyn Region>> {
        Ok(Box::new(Unmoved(address)))
    }

    fn create_heaps(&self, layout: HeapLayout) -> Result<Box<dyn Heaps>> {
        Ok(Box::new(HostHeaps::new(layout, None)?))
    }

    fn growth_limit(&self) -> Option<usize> {
        Some(HostHeaps::growth_limit())
    }

    fn nic_access(&self) -> Option<&dyn NicAccess> {
        None
    }

    fn create_stream(&self) -> Result<Box<dyn Stream>> {
        Ok(Box::new(stream::CpuStream::new(self)?))
    }

    fn shares_queues(&self) -> bool {
        self.plays_gpu
    }

    fn bypass(&self) -> Result<Arc<dyn Device>> {
        Ok(Arc::new(Self {
            plays_gpu: false,
            ..self.clone()
        }))
    }

    unsafe fn adopt_stream(&self, _: usize) -> Result<Box<dyn Stream>> {
        Err(Error(
            "the CPU back end cannot use a GPU runtime's stream".into(),
        ))
    }

    unsafe fn load(&self, code: &[u8]) -> Result<Box<dyn Module>> {
        // SAFETY: the caller gives a compiler's output for this back end.
        Ok(Box::new(unsafe { CpuModule::load(code) }?))
    }

    fn shuffle_threads(&self, seed: u64) {
        self.shuffle_seed.get_or_init(|| seed);
    }

    fn name_pe(&self, pe: usize) {
        self.shared.pe.store(pe, Ordering::Relaxed);
    }

    fn running_kernels(&self) -> Option<Vec<RunningKernel>> {
        Some(self.shared.workers.list())
    }

    fn panic(&self) -> Option<Error> {
        self.panic.get().cloned()
    }

    fn synchronize(&self) -> Result<()> {
        Ok(())
    }
}
