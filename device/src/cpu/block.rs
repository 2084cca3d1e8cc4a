//! Runs one block: its threads are fibers, which switch at barriers and in spins.

use std::cell::Cell;
use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};
use std::{hint, ptr, thread};

use corosensei::stack::DefaultStack;
use corosensei::{Coroutine, CoroutineResult, Yielder};
use fastrand::Rng;
use parking_lot::Mutex;
use rocshmem_abi::{CpuThread, Dim3, Pause};

use crate::{Error, Result, Shape};

pub(super) type Entry = unsafe extern "C" fn(*const CpuThread, *const *const u8);

const STACK_BYTES: usize = 256 << 10;

/// Waits a little after `polls` polls in vain: first hot, then giving way to other processes,
/// which may be the ones awaited, and at last asleep.
pub fn back_off(polls: u64) {
    match polls {
        0..32 => hint::spin_loop(),
        32..8192 if give_way() => {}
        _ => thread::sleep(Duration::from_micros(50)),
    }
}

/// Yields, unless that has lately cost this thread a whole time slice. Beside programs that never
/// yield, only a thread that sleeps is soon run again.
pub fn give_way() -> bool {
    const TIME_SLICE: Duration = Duration::from_millis(1);
    const REMEMBERED_FOR: Duration = Duration::from_millis(50);
    thread_local!(static LAST_LOSS: Cell<Option<Instant>> = const { Cell::new(None) });
    let before = Instant::now();
    if LAST_LOSS
        .get()
        .is_some_and(|loss| before - loss < REMEMBERED_FOR)
    {
        return false;
    }
    thread::yield_now();
    if before.elapsed() > TIME_SLICE {
        LAST_LOSS.set(Some(Instant::now()));
    }
    true
}

/// Stacks of finished fibers.
#[derive(Default)]
pub(super) struct Stacks(Mutex<Vec<DefaultStack>>);

/// The coordinates of the `index`th point of `extent`.
fn point(index: u64, extent: Dim3) -> Dim3 {
    let (width, height) = (u64::from(extent.x), u64::from(extent.y));
    Dim3 {
        x: (index % width) as u32,
        y: (index / width % height) as u32,
        z: (index / width / height) as u32,
    }
}

/// Runs a grid of one thread, which needs no fiber. `on_spin` is called between polls in vain.
///
/// # Safety
/// The arguments match the kernel, and running it is sound.
pub(super) unsafe fn run_alone(entry: Entry, arguments: *const *const u8, on_spin: fn()) {
    extern "C" fn pause(on_spin: u64, reason: Pause, value: u64) -> u64 {
        if reason == Pause::Spin {
            back_off(value);
            // SAFETY: the thread below has that function as its scheduler.
            unsafe { std::mem::transmute::<usize, fn()>(on_spin as usize)() };
        }
        value
    }
    let one = Dim3 { x: 1, y: 1, z: 1 };
    let thread = CpuThread {
        block_size: one,
        grid_size: one,
        wave_size: 1,
        pause: pause as *const () as u64,
        scheduler: on_spin as usize as u64,
        ..CpuThread::default()
    };
    // SAFETY: the caller matches the arguments to the kernel.
    unsafe { entry(&thread, arguments) }
}

type Request = (Pause, u64);
type Fiber = Coroutine<u64, Request, (), DefaultStack>;
/// The way out of the fiber that is running.
type Exit = Cell<*const Yielder<u64, Request>>;

extern "C" fn suspend(exit: u64, reason: Pause, value: u64) -> u64 {
    // SAFETY: `run_block` passes its own `Exit`, which outlives the fibers.
    let exit = unsafe { &*(exit as *const Exit) };
    let yielder = exit.get();
    // SAFETY: every fiber stores its yielder when it starts and, below, when it resumes.
    let answer = unsafe { &*yielder }.suspend((reason, value));
    exit.set(yielder);
    answer
}

#[derive(Clone, Copy, PartialEq)]
enum State {
    /// It can run, and its pause returns this.
    Ready(u64),
    Waiting(Pause),
    Done,
}

/// The barrier of a wave or of the block. Threads that have finished count as arrived.
struct Barrier {
    kind: Pause,
    threads: Range<usize>,
    live: usize,
    arrived: usize,
    value: u64,
}

impl Barrier {
    fn new(kind: Pause, threads: Range<usize>) -> Self {
        Self {
            kind,
            live: threads.len(),
            threads,
            arrived: 0,
            value: 0,
        }
    }

    fn open_if_full(&mut self, states: &mut [State]) {
        if self.arrived > 0 && self.arrived == self.live {
            for state in &mut states[self.threads.clone()] {
                if *state == State::Waiting(self.kind) {
                    *state = State::Ready(self.value);
                }
            }
            (self.arrived, self.value) = (0, 0);
        }
    }
}

/// A launch, as each of its blocks sees it.
pub(super) struct Grid<'a> {
    pub entry: Entry,
    pub arguments: &'a [Vec<u8>],
    pub shape: Shape,
    pub wave_size: u32,
    pub stacks: &'a Stacks,
    /// Decides the order of threads, and the first block. Without it they go by their numbers.
    pub shuffle_seed: Option<u64>,
    /// A block has failed, so the others, which may be waiting for it, stop.
    pub has_failed: AtomicBool,
}

impl Grid<'_> {
    /// # Safety
    /// The arguments match the kernel, and running it is sound.
    pub unsafe fn run_block(&self, index: u64) -> Result<()> {
        let arguments: Vec<_> = self.arguments.iter().map(|bytes| bytes.as_ptr()).collect();
        let mut shared = vec![0_u128; (self.shape.shared_bytes as usize).div_ceil(16)];
        let exit = Exit::new(ptr::null());
        let mut place = CpuThread {
            thread_index: Dim3::default(),
            block_index: point(index, self.shape.blocks),
            block_size: self.shape.threads,
            grid_size: self.shape.blocks,
            wave_size: self.wave_size.into(),
            shared_memory: shared.as_mut_ptr() as u64,
            pause: suspend as *const () as u64,
            scheduler: &raw const exit as u64,
        };
        let (entry, arguments, exit, place) = (
            self.entry,
            arguments.as_ptr(),
            &raw const exit,
            &raw mut place,
        );
        let body = move |yielder: &Yielder<u64, Request>, _| {
            // SAFETY: no fiber runs after this function returns, so the pointers to its locals
            // are valid. The caller vouches for the kernel.
            unsafe {
                (*exit).set(yielder);
                entry(place, arguments);
            }
        };

        let mut fibers: Vec<Option<Fiber>> =
            (0..self.shape.block_threads()).map(|_| None).collect();
        let points: Vec<_> = (0..fibers.len() as u64)
            .map(|thread| point(thread, self.shape.threads))
            .collect();
        let chance = self.shuffle_seed.map(|seed| Rng::with_seed(seed ^ index));
        let result = schedule(
            fibers.len(),
            self.wave_size as usize,
            chance,
            |thread, answer| {
                if self.has_failed.load(Ordering::Relaxed) {
                    return Ok(None);
                }
                let slot = &mut fibers[thread];
                let fiber = match slot {
                    Some(fiber) => fiber,
                    None => {
                        let stack = self
                            .stacks
                            .0
                            .lock()
                            .pop()
                            .map_or_else(|| DefaultStack::new(STACK_BYTES), Ok);
                        slot.insert(Fiber::with_stack(
                            stack.map_err(Error::at("a fiber's stack"))?,
                            body,
                        ))
                    }
                };
                // SAFETY: `place` is alive, and no fiber is running.
                unsafe { (*place).thread_index = points[thread] };
                if let CoroutineResult::Yield(request) = fiber.resume(answer) {
                    return Ok(Some(request));
                }
                self.stacks
                    .0
                    .lock()
                    .extend(slot.take().map(Fiber::into_stack));
                Ok(None)
            },
        );
        if result.is_err() {
            self.has_failed.store(true, Ordering::Relaxed);
        }
        for mut fiber in fibers.into_iter().flatten() {
            // SAFETY: a suspended fiber holds only kernel frames, which own nothing.
            unsafe { fiber.force_reset() };
        }
        result
    }
}

/// Resumes threads round robin until all are done, and with `chance` in a new order each round.
/// `resume` gives a thread its answer, and returns its next request, if it has not finished.
fn schedule(
    threads: usize,
    wave_size: usize,
    mut chance: Option<Rng>,
    mut resume: impl FnMut(usize, u64) -> Result<Option<Request>>,
) -> Result<()> {
    let mut states = vec![State::Ready(0); threads];
    let mut block = Barrier::new(Pause::Block, 0..threads);
    let mut waves: Vec<_> = (0..threads)
        .step_by(wave_size)
        .map(|first| Barrier::new(Pause::Wave, first..threads.min(first + wave_size)))
        .collect();
    let mut order = Vec::from_iter(0..threads);
    while block.live > 0 {
        if let Some(chance) = &mut chance {
            chance.shuffle(&mut order);
        }
        let mut progressed = false;
        let mut fewest_polls = u64::MAX;
        for &thread in &order {
            let State::Ready(answer) = states[thread] else {
                continue;
            };
            let wave = &mut waves[thread / wave_size];
            match resume(thread, answer)? {
                Some((Pause::Spin, polls)) => {
                    fewest_polls = fewest_polls.min(polls);
                    continue;
                }
                Some((kind, value)) => {
                    let barrier = if kind == Pause::Wave {
                        &mut *wave
                    } else {
                        &mut block
                    };
                    barrier.arrived += 1;
                    barrier.value |= value;
                    states[thread] = State::Waiting(kind);
                }
                None => {
                    wave.live -= 1;
                    block.live -= 1;
                    states[thread] = State::Done;
                }
            }
            wave.open_if_full(&mut states);
            block.open_if_full(&mut states);
            progressed = true;
        }
        match (progressed, fewest_polls) {
            (true, _) => {}
            (false, u64::MAX) => {
                return Err(Error(
                    "a kernel deadlocked: threads of one wave wait at a wave barrier and at a \
                     block barrier; every thread of a group must make the group's calls"
                        .into(),
                ));
            }
            (false, polls) => back_off(polls),
        }
    }
    Ok(())
}
