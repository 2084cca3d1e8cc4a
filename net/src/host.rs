//! The host's handle on the proxy: its start and stop, and the calls of host threads.

use std::os::fd::OwnedFd;
use std::sync::atomic::{AtomicBool, Ordering, fence};
use std::sync::{Arc, OnceLock};
use std::thread::{self, JoinHandle};
use std::time::Duration;
use std::{io, mem, ptr};

use crossbeam::channel::{Receiver, RecvTimeoutError, SendTimeoutError, Sender, bounded};
use parking_lot::{Mutex, RwLock};
use rocshmem_abi::{LARGEST_TRANSFER, REGION_BOUNCE, REGION_HEAP};
use rocshmem_device::cpu::back_off;
use rustix::event::{EventfdFlags, eventfd};

use crate::bounce::STAGE_BYTES;
use crate::proxy::Worker;
use crate::{
    Bounce, Duties, Engine, Error, Inline, Location, Op, Regions, Registry, Request, Result, Rings,
    Way,
};

const QUEUED_CALLS: usize = 1024;
/// How often a blocked call asks whether to go on.
const GLANCE: Duration = Duration::from_millis(10);

/// Called now and then while a host call waits, with the PE that it waits for, if that is known.
/// False ends the call with [`Error::Stopped`].
pub type Patience<'a> = &'a mut dyn FnMut(Option<usize>) -> bool;

/// Wakes the proxy from a nap.
pub(crate) struct Alarm {
    pub bell: OwnedFd,
    pub is_set: AtomicBool,
    stopping: AtomicBool,
    /// The newest snapshot, and whether the proxy has yet to adopt it.
    pub regions: RwLock<Arc<Regions>>,
    pub has_new_regions: AtomicBool,
}

impl Alarm {
    fn ring(&self) {
        fence(Ordering::SeqCst); // Pairs with the fence in `Worker::nap`.
        if self.is_set.swap(false, Ordering::Relaxed) {
            // The counter cannot fill up, and a nap ends by itself anyway.
            let _ = rustix::io::write(&self.bell, &1_u64.to_ne_bytes());
        }
    }

    pub fn is_stopping(&self) -> bool {
        self.stopping.load(Ordering::Relaxed)
    }
}

/// The time between two quiets. It lives while a call from it or from before it is unfinished.
#[derive(Default)]
struct Epoch {
    next: OnceLock<Arc<Epoch>>,
}

/// A part of the bounce region, on loan.
struct Stage {
    offset: u64,
    home: Sender<u64>,
}

impl Stage {
    fn location(&self) -> Location {
        Location {
            region: REGION_BOUNCE,
            offset: self.offset,
        }
    }
}

impl Drop for Stage {
    fn drop(&mut self) {
        let _ = self.home.send(self.offset);
    }
}

/// What a call holds until it is complete.
pub(crate) struct Receipt {
    stage: Option<Stage>,
    /// Takes the stage to a caller that waits for what is in it.
    reader: Option<Sender<Stage>>,
    _epoch: Arc<Epoch>,
}

impl Receipt {
    pub fn sign(self) {
        if let (Some(reader), Some(stage)) = (self.reader, self.stage) {
            let _ = reader.send(stage);
        }
    }
}

pub(crate) struct Call {
    /// `None` stands for each of [`Engine::take_direct_peers`].
    pub pe: Option<usize>,
    pub request: Request,
    pub receipt: Receipt,
}

impl Call {
    /// A call without a stage, made again for `pe`. The same quiet waits for it.
    pub fn repeat_for(&self, pe: usize) -> Self {
        let receipt = Receipt {
            stage: None,
            reader: None,
            _epoch: self.receipt._epoch.clone(),
        };
        Self {
            pe: Some(pe),
            request: self.request,
            receipt,
        }
    }
}

/// The proxy thread. Any number of threads may make calls.
///
/// # Errors
/// A call returns [`Error::Stopped`] if the proxy or its [`Patience`] has ended. After a failure it
/// may also succeed without effect, so callers ask the job's health afterwards.
/// A range that is not within one piece or buffer is an [`Error::Local`], and nothing is sent.
pub struct Proxy {
    thread: Mutex<Option<JoinHandle<Box<dyn Engine>>>>,
    alarm: Arc<Alarm>,
    calls: Sender<Call>,
    stages: (Sender<u64>, Receiver<u64>),
    epoch: Mutex<Arc<Epoch>>,
    registry: Mutex<Registry>,
    rings: Arc<Rings>,
    bounce: Arc<Bounce>,
}

impl Proxy {
    /// Starts the thread. `bounce` is the region that the engine was opened with.
    pub fn start(duties: Duties, registry: Registry, bounce: Arc<Bounce>) -> Result<Self> {
        let refused =
            |error: io::Error| Error::Local(format!("starting the proxy thread: {error}"));
        let bell = eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK);
        let alarm = Arc::new(Alarm {
            bell: bell.map_err(|error| refused(error.into()))?,
            is_set: AtomicBool::new(false),
            stopping: AtomicBool::new(false),
            regions: RwLock::new(Arc::new(registry.regions().clone())),
            has_new_regions: AtomicBool::new(false),
        });
        let stages = bounded(Bounce::stage_offsets().count());
        for offset in Bounce::stage_offsets() {
            stages.0.send(offset).expect("there is room");
        }
        let (calls, taken) = bounded(QUEUED_CALLS);
        let rings = duties.rings.clone();
        let worker = Worker::new(duties, taken, alarm.clone());
        let thread = thread::Builder::new().name("rocshmem-proxy".into());
        Ok(Self {
            thread: Mutex::new(Some(thread.spawn(|| worker.run()).map_err(refused)?)),
            alarm,
            calls,
            stages,
            epoch: Mutex::default(),
            registry: Mutex::new(registry),
            rings,
            bounce,
        })
    }

    /// Ends the thread, closes the engine and deregisters all memory.
    pub fn stop(&self) {
        self.alarm.stopping.store(true, Ordering::Relaxed);
        self.alarm.ring();
        if let Some(thread) = self.thread.lock().take() {
            drop(thread.join());
        }
        self.registry.lock().close();
    }

    /// Adds or removes pieces or buffers. On return the proxy serves those that were added, and
    /// neither it nor the NIC touches those that were removed.
    pub fn change_regions<T>(&self, change: impl FnOnce(&mut Registry) -> T) -> T {
        let mut registry = self.registry.lock();
        let outcome = change(&mut registry);
        registry.publish(|regions| {
            *self.alarm.regions.write() = regions;
            self.alarm.has_new_regions.store(true, Ordering::Release);
            let is_adopted = || !self.alarm.has_new_regions.load(Ordering::Acquire);
            let is_running = &mut |_| {
                self.thread
                    .lock()
                    .as_ref()
                    .is_some_and(|it| !it.is_finished())
            };
            // A proxy that has ended touches nothing either.
            let _ = self.wait_until(None, is_running, is_adopted);
        });
        outcome
    }

    /// Where a range lies in a registered buffer, by its host address or else its GPU's.
    pub fn find_buffer(&self, address: u64, bytes: usize) -> Option<Location> {
        self.alarm.regions.read().find_buffer(address, bytes)
    }

    /// Ends a nap, because requests are likely soon.
    pub fn wake(&self) {
        self.alarm.ring();
    }

    /// Starts to write `bytes`, which are free again on return.
    pub fn write(
        &self,
        pe: usize,
        remote: Location,
        bytes: &[u8],
        patience: Patience,
    ) -> Result<()> {
        self.check(remote, None, bytes.len())?;
        for (part, at) in bytes.chunks(STAGE_BYTES).zip((0..).step_by(STAGE_BYTES)) {
            let remote = remote.plus(at);
            if let Some(payload) = Inline::new(part) {
                self.submit(
                    pe,
                    Op::WriteInline { remote, payload },
                    None,
                    None,
                    patience,
                )?;
                continue;
            }
            let stage = self.borrow_stage(patience)?;
            // SAFETY: the stage is this thread's, and has room for a part.
            unsafe { ptr::copy_nonoverlapping(part.as_ptr(), self.address(&stage), part.len()) };
            let write = Way::Put.op(remote, stage.location(), part.len());
            self.submit(pe, write, Some(stage), None, patience)?;
        }
        Ok(())
    }

    /// Fills `bytes`.
    pub fn read(
        &self,
        pe: usize,
        remote: Location,
        bytes: &mut [u8],
        patience: Patience,
    ) -> Result<()> {
        self.check(remote, None, bytes.len())?;
        for (part, at) in bytes
            .chunks_mut(STAGE_BYTES)
            .zip((0..).step_by(STAGE_BYTES))
        {
            let remote = remote.plus(at);
            let stage = self.borrow_stage(patience)?;
            let (bytes, (reader, filled)) = (part.len(), bounded(1));
            let read = Way::Get.op(remote, stage.location(), bytes);
            self.submit(pe, read, Some(stage), Some(reader), patience)?;
            let stage = receive(&filled, Some(pe), patience)?;
            // SAFETY: the stage is this thread's again, and holds a part.
            unsafe { ptr::copy_nonoverlapping(self.address(&stage), part.as_mut_ptr(), bytes) };
        }
        Ok(())
    }

    /// Starts to copy between a peer's heap and this PE's heap or one of its buffers.
    pub fn transfer(
        &self,
        way: Way,
        pe: usize,
        [remote, local]: [Location; 2],
        bytes: usize,
        patience: Patience,
    ) -> Result<()> {
        self.check(remote, Some(local), bytes)?;
        for at in (0..bytes).step_by(LARGEST_TRANSFER as usize) {
            let bytes = (bytes - at).min(LARGEST_TRANSFER as usize);
            let [remote, local] = [remote, local].map(|start| start.plus(at));
            self.submit(pe, way.op(remote, local, bytes), None, None, patience)?;
        }
        Ok(())
    }

    /// Starts a read from each peer that kernels have reached through direct queues. Such a read
    /// completes only if the peer has not failed, so a quiet after it shows that what the kernels
    /// have read was not garbage.
    pub fn check_direct_peers(&self, patience: Patience) -> Result<()> {
        let [heap, sink] =
            [REGION_HEAP, REGION_BOUNCE].map(|region| Location { region, offset: 0 });
        self.submit(None, Way::Get.op(heap, sink, 1), None, None, patience)
    }

    /// Completes all earlier calls, and all that kernels have posted to the proxy's queues.
    pub fn quiet(&self, patience: Patience) -> Result<()> {
        for ring in 0..self.rings.len() {
            // A peer answers at once only what is awaited.
            if self.rings.posted_after(ring, self.rings.completed(ring)) > 0 {
                self.submit(self.rings.peer(ring), Op::Nop, None, None, patience)?;
            }
        }
        let next = Arc::<Epoch>::default();
        let ended = mem::replace(&mut *self.epoch.lock(), next.clone());
        let _ = ended.next.set(next);
        self.wait_until(None, patience, || Arc::strong_count(&ended) == 1)?;
        fence(Ordering::Acquire); // Pairs with the release in each receipt's drop.
        drop(ended);
        for ring in 0..self.rings.len() {
            let start = self.rings.completed(ring);
            let count = self.rings.posted_after(ring, start);
            let is_done = || self.rings.completed(ring).wrapping_sub(start) >= count;
            self.wait_until(Some(self.rings.peer(ring)), patience, is_done)?;
        }
        Ok(())
    }

    fn wait_until(
        &self,
        pe: Option<usize>,
        patience: Patience,
        is_done: impl Fn() -> bool,
    ) -> Result<()> {
        let mut polls = 0;
        while !is_done() {
            if polls == 0 {
                self.alarm.ring();
            }
            if !patience(pe) {
                return Err(Error::Stopped);
            }
            back_off(polls);
            polls += 1;
        }
        Ok(())
    }

    fn check(&self, remote: Location, local: Option<Location>, bytes: usize) -> Result<()> {
        let regions = self.alarm.regions.read();
        let stray = Some(remote).filter(|&remote| !regions.shares(remote, bytes));
        match stray.or(local.filter(|&local| regions.local(local, bytes).is_none())) {
            Some(start) if bytes > 0 => Err(Error::unregistered(start, bytes)),
            _ => Ok(()),
        }
    }

    fn borrow_stage(&self, patience: Patience) -> Result<Stage> {
        Ok(Stage {
            offset: receive(&self.stages.1, None, patience)?,
            home: self.stages.0.clone(),
        })
    }

    fn address(&self, stage: &Stage) -> *mut u8 {
        (self.bounce.memory().host() + stage.offset) as *mut u8
    }

    fn submit(
        &self,
        pe: impl Into<Option<usize>>,
        op: Op,
        stage: Option<Stage>,
        reader: Option<Sender<Stage>>,
        patience: Patience,
    ) -> Result<()> {
        let pe = pe.into();
        let mut call = Call {
            pe,
            request: Request {
                op,
                fenced: false,
                awaited: true,
            },
            receipt: Receipt {
                stage,
                reader,
                _epoch: self.epoch.lock().clone(),
            },
        };
        loop {
            match self.calls.send_timeout(call, GLANCE) {
                Ok(()) => break,
                Err(SendTimeoutError::Timeout(again)) if patience(pe) => call = again,
                Err(_) => return Err(Error::Stopped),
            }
        }
        self.alarm.ring();
        Ok(())
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        self.stop();
    }
}

fn receive<T>(from: &Receiver<T>, pe: Option<usize>, patience: Patience) -> Result<T> {
    loop {
        match from.recv_timeout(GLANCE) {
            Ok(value) => return Ok(value),
            Err(RecvTimeoutError::Timeout) if patience(pe) => {}
            Err(_) => return Err(Error::Stopped),
        }
    }
}
