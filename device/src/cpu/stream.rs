//! A stream on the CPU is a worker thread with a queue.

use std::any::Any;
use std::panic::resume_unwind;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::thread::{self, JoinHandle};

use crossbeam::channel::{self, Sender};
use fastrand::Rng;
use parking_lot::{Condvar, Mutex};

use super::block::Grid;
use super::module::{self, CpuKernel};
use super::{CpuDevice, Shared, catch_panic};
use crate::access::copy_shared;
use crate::{Error, Event, Kernel, Result, Shape, Stream};

type Task = Box<dyn FnOnce() -> Result<()> + Send>;

#[derive(Default)]
struct Progress {
    queued: u64,
    finished: u64,
    /// The first error. As on a GPU, the stream runs nothing after it.
    error: Option<Error>,
}

pub(super) struct CpuStream {
    /// Present until drop.
    worker: Option<(Sender<Task>, JoinHandle<()>)>,
    progress: SharedProgress,
    wave_size: u32,
    shared: Arc<Shared>,
    /// Gives each launch its seed, if threads are shuffled.
    seeds: Option<Mutex<Rng>>,
}

impl CpuStream {
    pub fn new(device: &CpuDevice) -> Result<Self> {
        let (sender, tasks) = channel::unbounded::<Task>();
        let progress = Arc::new((Mutex::new(Progress::default()), Condvar::new()));
        let (reported, first_panic) = (progress.clone(), device.panic.clone());
        let work = move || {
            let mut outcome = Ok(());
            for task in tasks {
                outcome = outcome.and_then(|()| {
                    catch_panic("stream", task)
                        .inspect_err(|panic| drop(first_panic.set(panic.clone())))?
                });
                let mut progress = reported.0.lock();
                progress.error = outcome.clone().err();
                progress.finished += 1;
                reported.1.notify_all();
            }
        };
        let thread = thread::Builder::new()
            .name("rocshmem-stream".into())
            .spawn(work);
        let thread = thread.map_err(Error::at("starting a stream's thread"))?;
        Ok(Self {
            worker: Some((sender, thread)),
            progress,
            wave_size: device.info.wave_size,
            shared: device.shared.clone(),
            seeds: (device.shuffle_seed.get()).map(|&seed| Rng::with_seed(seed).into()),
        })
    }

    fn queue(&self, task: impl FnOnce() -> Result<()> + Send + 'static) -> Result<()> {
        let (sender, _) = self.worker.as_ref().expect("present until drop");
        let mut progress = self.progress.0.lock();
        sender
            .send(Box::new(task))
            .map_err(|_| Error("the stream's thread has ended".into()))?;
        progress.queued += 1;
        Ok(())
    }
}

/// Stops a grid's other blocks, which may be waiting for one whose thread panics.
struct StopOnPanic<'a>(&'a Grid<'a>);

impl Drop for StopOnPanic<'_> {
    fn drop(&mut self) {
        if thread::panicking() {
            self.0.has_failed.store(true, Ordering::Relaxed);
        }
    }
}

/// Runs as many blocks at once as the device claims to hold, each on its own OS thread.
///
/// # Safety
/// The arguments match the kernel, and running it is sound.
unsafe fn run_grid(grid: &Grid<'_>) -> Result<()> {
    let blocks = grid.shape.block_count();
    let resident = module::resident_blocks(&grid.shape);
    let next = AtomicU64::new(0);
    let first = grid.shuffle_seed.map_or(0, |seed| seed % blocks);
    let run_blocks = || {
        let _guard = StopOnPanic(grid);
        let indices = std::iter::repeat_with(|| next.fetch_add(1, Ordering::Relaxed));
        let indices = indices.take_while(|&index| index < blocks);
        // SAFETY: the caller matches the arguments to the kernel.
        unsafe { grid.run_blocks(indices.map(|index| (first + index) % blocks)) }
    };
    thread::scope(|scope| {
        let others = (1..blocks.min(resident.into()))
            .map(|_| thread::Builder::new().spawn_scoped(scope, run_blocks))
            .collect::<std::io::Result<Vec<_>>>()
            .inspect_err(|_| grid.has_failed.store(true, Ordering::Relaxed))
            .map_err(Error::at("starting a block's thread"))?;
        run_blocks()?;
        others
            .into_iter()
            .try_for_each(|other| other.join().unwrap_or_else(|panic| resume_unwind(panic)))
    })
}

impl Stream for CpuStream {
    unsafe fn copy(&self, dest: u64, source: u64, bytes: usize) -> Result<()> {
        self.queue(move || {
            // SAFETY: the caller keeps both ranges valid and apart.
            unsafe { copy_shared(dest, source, bytes) };
            Ok(())
        })
    }

    unsafe fn zero(&self, dest: u64, bytes: usize) -> Result<()> {
        self.queue(move || {
            // SAFETY: the caller keeps the range valid.
            unsafe { std::ptr::write_bytes(dest as *mut u8, 0, bytes) };
            Ok(())
        })
    }

    unsafe fn launch(&self, kernel: &dyn Kernel, shape: &Shape, arguments: &[&[u8]]) -> Result<()> {
        let kernel = (kernel as &dyn Any)
            .downcast_ref::<CpuKernel>()
            .expect("a CPU kernel")
            .clone();
        let arguments: Vec<_> = arguments.iter().map(|bytes| bytes.to_vec()).collect();
        let (shape, shared) = (*shape, self.shared.clone());
        // Source that is written for CUDA's warps would give wrong answers on wider waves.
        let wave_size = match kernel.facts.has_cuda_warps {
            0 => self.wave_size,
            _ => 32,
        };
        let shuffle_seed = self.seeds.as_ref().map(|seeds| seeds.lock().u64(..));
        self.queue(move || {
            // Moving the whole kernel in keeps its module loaded.
            let kernel = kernel;
            let grid = Grid {
                entry: kernel.entry,
                name: &kernel.name,
                module: kernel.facts,
                path: kernel.path,
                arguments: &arguments,
                shape,
                wave_size,
                shared: &shared,
                shuffle_seed,
                has_failed: false.into(),
            };
            // SAFETY: `launch`'s caller matched the arguments to the kernel, and these are their copies.
            unsafe { run_grid(&grid) }
        })
    }

    fn create_event(&self) -> Result<Box<dyn Event>> {
        Ok(Box::new(CpuEvent::default()))
    }

    fn synchronize(&self) -> Result<()> {
        let mut progress = self.progress.0.lock();
        let queued = progress.queued;
        self.progress
            .1
            .wait_while(&mut progress, |progress| progress.finished < queued);
        progress.error.clone().map_or(Ok(()), Err)
    }

    fn is_idle(&self) -> bool {
        let progress = self.progress.0.lock();
        progress.finished == progress.queued
    }

    fn raw(&self) -> usize {
        0
    }
}

type SharedProgress = Arc<(Mutex<Progress>, Condvar)>;

/// The stream of the last record, and the tasks that it has finished once that has happened.
#[derive(Default)]
struct CpuEvent(Mutex<(SharedProgress, u64)>);

fn on_cpu(stream: &dyn Stream) -> &CpuStream {
    (stream as &dyn Any).downcast_ref().expect("a CPU stream")
}

impl Event for CpuEvent {
    fn record(&self, stream: &dyn Stream) -> Result<()> {
        let progress = &on_cpu(stream).progress;
        let end = progress.0.lock().queued;
        *self.0.lock() = (progress.clone(), end);
        Ok(())
    }

    fn hold(&self, stream: &dyn Stream) -> Result<()> {
        let (stream, (other, end)) = (on_cpu(stream), self.0.lock().clone());
        if Arc::ptr_eq(&other, &stream.progress) {
            return Ok(());
        }
        stream.queue(move || {
            (other.1).wait_while(&mut other.0.lock(), |progress| progress.finished < end);
            Ok(())
        })
    }

    fn has_happened(&self) -> Result<bool> {
        let (progress, end) = self.0.lock().clone();
        Ok(progress.0.lock().finished >= end)
    }
}

impl Drop for CpuStream {
    fn drop(&mut self) {
        if let Some((sender, thread)) = self.worker.take() {
            drop(sender);
            let _ = thread.join();
        }
    }
}

#[cfg(test)]
mod tests {
    use rocshmem_abi::{CpuThread, Pause};

    use super::*;

    /// Block 0 deadlocks, and the other waits for ever.
    unsafe extern "C" fn wait_for_a_deadlock(place: *const CpuThread, _: *const *const u8) {
        // SAFETY: the scheduler passes the running thread's place.
        let place = unsafe { place.read() };
        // SAFETY: that field holds such a function.
        let pause: extern "C" fn(u64, Pause, u64) -> u64 =
            unsafe { std::mem::transmute(place.pause as usize) };
        let reason = match (place.block_index.x, place.thread_index.x) {
            (0, 0) => Pause::Wave,
            (0, _) => Pause::Block,
            _ => Pause::Spin,
        };
        loop {
            pause(place.scheduler, reason, 0);
        }
    }

    #[test]
    fn a_panic_is_the_error_of_the_stream_and_of_the_device() {
        let device = CpuDevice::new(32, false);
        let stream = CpuStream::new(&device).unwrap();
        stream.queue(|| panic!("a bug")).unwrap();
        let expected = Error("the stream thread panicked: a bug".into());
        assert_eq!(stream.synchronize(), Err(expected.clone()));
        assert_eq!(device.panic.get(), Some(&expected));
    }

    #[test]
    fn one_blocks_error_ends_the_grid() {
        let grid = Grid {
            entry: wait_for_a_deadlock,
            name: &"waiter".into(),
            module: Default::default(),
            path: None,
            arguments: &[],
            shape: Shape::new(2, 2),
            wave_size: 32,
            shared: &Shared::default(),
            shuffle_seed: None,
            has_failed: false.into(),
        };
        // SAFETY: the kernel has no parameters.
        let error = unsafe { run_grid(&grid) }.unwrap_err();
        assert!(error.to_string().contains("deadlocked"), "{error}");
    }
}
