//! Strict mode. Puts, atomics and non-blocking gets, of kernels and of the host, are handed to one
//! courier, who delivers them as late and as far out of order as the memory model allows.

mod allocations;
mod courier;
mod held;
mod host;
mod queue;
mod requests;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use fastrand::Rng;
use parking_lot::{Mutex, MutexGuard, RwLock};
use rocshmem_abi::{Agent, AtomicOp, STRICT_SLOTS, StrictState};
use rocshmem_bootstrap::{Bootstrap, output};
use rocshmem_device::Device;

use self::allocations::Allocations;
use self::courier::Courier;
pub use self::held::Local;
use self::held::{Item, MOST_COPIED_BYTES, Origin, Source, Work};
pub use self::host::StrictContext;
use self::queue::Queue;
use super::Runtime;
use super::collective::gather;
use super::lane::Lane;
use super::memory::Memory;
use crate::{Result, Settings};

pub(crate) struct Strict {
    courier: Mutex<Courier>,
    queue: Queue,
    allocations: RwLock<Allocations>,
    /// A bit for each atomic that the courier can apply although the GPU is full.
    holdable: u64,
    thread: Mutex<Option<JoinHandle<()>>>,
    is_stopping: AtomicBool,
}

/// The job's seed, which is PE 0's, if strict mode is on.
pub(super) fn agree_on_seed(bootstrap: &dyn Bootstrap, settings: &Settings) -> Result<Option<u64>> {
    if !settings.check {
        return Ok(None);
    }
    let own = settings
        .check_seed
        .unwrap_or_else(|| fastrand::u32(..).into());
    let seed = gather(bootstrap, "choosing a seed", Ok(own))?[0];
    if bootstrap.pe() == 0 {
        output::report(format_args!(
            "strict mode is on; ROCSHMEM_CHECK_SEED={seed} repeats its choices"
        ));
    }
    Ok(Some(seed))
}

impl Strict {
    pub fn new(seed: u64, device: &dyn Device, memory: &Memory, agent: Agent) -> Result<Self> {
        let mut seeds = Rng::with_seed(seed);
        let mut chance = std::iter::repeat_with(|| seeds.fork())
            .nth(memory.my_pe)
            .expect("it never ends");
        device.shuffle_threads(chance.u64(..));
        let is_all_mapped = memory.mapped.len() == memory.heaps.len();
        let holdable = match agent {
            _ if memory.is_host_heap => u64::MAX,
            // A copy engine's store is as good as the GPU's own.
            Agent::Caller if is_all_mapped => 1 << AtomicOp::Set as u32,
            _ => 0,
        };
        let queue = Queue::new(device)?;
        let state = StrictState {
            queue: queue.address(),
            holdable,
            ..StrictState::default()
        };
        Ok(Self {
            courier: Mutex::new(Courier::new(chance)),
            allocations: RwLock::new(Allocations::new(device, state)?),
            queue,
            holdable,
            thread: Mutex::default(),
            is_stopping: AtomicBool::new(false),
        })
    }

    /// The kernels' [`StrictState`].
    pub fn state_address(&self) -> u64 {
        self.allocations.read().state_address()
    }
}

/// A runtime that is in strict mode.
#[derive(Clone, Copy)]
pub(crate) struct StrictMode<'a> {
    runtime: &'a Runtime,
    strict: &'a Strict,
}

fn is_from_kernel(item: &Item) -> bool {
    matches!(item.origin, Origin::Kernel(_))
}

impl Runtime {
    #[inline]
    pub fn strict(&self) -> Option<StrictMode<'_>> {
        self.strict.as_deref().map(|strict| StrictMode {
            runtime: self,
            strict,
        })
    }

    /// Starts the thread that serves kernels and keeps time. It keeps the runtime until
    /// [`stop_courier`](Self::stop_courier).
    pub fn start_courier(self: &Arc<Self>) -> Result<()> {
        let Some(strict) = &self.strict else {
            return Ok(());
        };
        // Making a lane later may wait for a kernel, which may be waiting for the courier.
        let lane = Lane::new(&*self.device, self.memory.is_host_heap)?;
        self.lanes.lock().push(lane);
        let runtime = self.clone();
        let run = move || drop(runtime.strict().map(StrictMode::run));
        *strict.thread.lock() = Some(self.watch.spawn("strict", run)?);
        Ok(())
    }

    pub fn stop_courier(&self) {
        if let Some(strict) = &self.strict {
            strict.is_stopping.store(true, Ordering::Relaxed);
            let _ = strict.thread.lock().take().map(JoinHandle::join);
        }
    }

    /// Notes that the allocation at `offset` now has so many bytes, or none.
    pub fn note_size(&self, offset: usize, bytes: usize) -> Result<()> {
        self.strict.as_ref().map_or(Ok(()), |strict| {
            strict.allocations.write().resize(self, offset, bytes)
        })
    }

    /// Delivers what kernels have handed over.
    #[inline]
    pub fn deliver_for_kernels(&self) -> Result<()> {
        self.strict()
            .map_or(Ok(()), |strict| strict.complete(is_from_kernel))
    }

    /// Delivers all that is held.
    pub fn deliver_everything(&self) -> Result<()> {
        self.strict_context(0)
            .map_or(Ok(()), |strict| strict.quiet_all())
    }
}

impl StrictMode<'_> {
    /// An error is the job's failure, after which kernels wait for nothing.
    fn run(self) -> Result<()> {
        const SHORTEST_SLEEP: Duration = Duration::from_micros(20);
        const LONGEST_SLEEP: Duration = Duration::from_millis(4);
        let mut last_work = Instant::now();
        while !self.strict.is_stopping.load(Ordering::Relaxed) {
            let mut courier = self.strict.courier.lock();
            let has_served = self.serve_some(&mut courier, STRICT_SLOTS as usize)?;
            if courier.keep_time(self.runtime)? || has_served {
                last_work = Instant::now();
            }
            MutexGuard::unlock_fair(courier);
            if !has_served {
                thread::sleep((last_work.elapsed() / 8).clamp(SHORTEST_SLEEP, LONGEST_SLEEP));
            }
        }
        Ok(())
    }

    /// The check comes first, because in a forked child the lock may be held for ever.
    fn courier(&self) -> Result<MutexGuard<'_, Courier>> {
        self.runtime.watch.check()?;
        Ok(self.strict.courier.lock())
    }

    #[cold]
    fn complete(&self, wanted: impl Fn(&Item) -> bool) -> Result<()> {
        let courier = &mut *self.courier()?;
        self.serve_all(courier)?;
        courier.complete(self.runtime, wanted)
    }

    fn has_pointers(&self) -> bool {
        self.strict.queue.has_pointers().load(Ordering::Relaxed) != 0
    }

    /// The program may store through pointers from now on, so fences can no longer be put off.
    fn point(&self, courier: &mut Courier) -> Result<()> {
        courier.fence(self.runtime, true, |_| false)?;
        // Release: a kernel that sees the flag sees those deliveries.
        self.strict.queue.has_pointers().store(1, Ordering::Release);
        Ok(())
    }

    /// Holds a `put` of what is at `local` now. One that is too large to copy is delivered at once.
    ///
    /// # Safety
    /// The source has that many bytes.
    unsafe fn put_now(
        &self,
        courier: &mut Courier,
        origin: Origin,
        pe: usize,
        (local, bytes): (Local, usize),
        put: impl FnOnce(Source) -> Work,
    ) -> Result<()> {
        let copy = match local {
            _ if bytes == 0 => Vec::new(),
            _ if bytes > MOST_COPIED_BYTES => {
                courier.hold(self.runtime, origin, pe, put(Source::Late(local, bytes)))?;
                return courier
                    .complete(self.runtime, |item| item.origin == origin && item.pe == pe);
            }
            // SAFETY: the caller's promise.
            Local::Process(address) => unsafe {
                std::slice::from_raw_parts(address as *const u8, bytes).to_vec()
            },
            Local::Heap(offset) => {
                let mut copy = vec![0; bytes];
                self.runtime.read(self.runtime.my_pe(), offset, &mut copy)?;
                copy
            }
        };
        courier.hold(self.runtime, origin, pe, put(Source::Copy(copy)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::settings::DeviceChoice;
    use crate::{Builder, Cmp};

    #[test]
    fn a_panic_of_its_thread_ends_a_wait_with_the_cause() -> Result<()> {
        let builder = Builder::new().settings(|settings| {
            (settings.check, settings.device) = (true, DeviceChoice::Cpu);
            settings.timeout = Some(Duration::from_secs(20));
        });
        let world = builder.init()?;
        let word = world.alloc_zeroed::<u64>(1)?;
        // No public call can hold a put that lies outside the heap.
        let strict = world.strict_context(0).expect("strict mode is on");
        strict.put_copy(1 << 60, &[1], None, 0)?;
        let error = world.wait_until(&word, Cmp::Eq, 1).unwrap_err().to_string();
        assert!(
            error.contains("the strict thread panicked: assertion failed"),
            "{error}"
        );
        Ok(())
    }
}
