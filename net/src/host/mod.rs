//! The host's handle on the proxy: its start and stop, and the calls of host threads.
//!
//! A call goes to the proxy through a channel, with a guard that the proxy drops on completion.
//! Unregistered memory passes through a staging slot of the bounce region, which the guard holds,
//! or for a small write through a staging ring.
//! The guard also holds an epoch (`epoch.rs`), by which a quiet waits for the call.
//! A fence goes through the channel too, and the proxy applies it to each peer's next request.

mod calls;
mod epoch;
#[cfg(test)]
mod proxy_tests;

use std::io;
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering, fence};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use crossbeam::channel::{Receiver, SendTimeoutError, Sender, bounded};
use parking_lot::{Mutex, RwLock};
use rocshmem_abi::{REGION_BOUNCE, REGION_HEAP};
use rustix::event::{EventfdFlags, eventfd};

use self::epoch::{CurrentEpoch, Epoch};
use crate::progress::Progress;
use crate::proxy::Worker;
use crate::{
    Bounce, Engine, Error, Location, Op, ProxyConfig, RegionRegistry, Regions, Request, Result,
    Rings, StagingRing, Way,
};

const QUEUED_CALLS: usize = 1024;
/// How often a blocked call asks whether to go on.
const WAIT_INTERVAL: Duration = Duration::from_millis(10);

/// Called now and then while a host call waits, with the PE that it waits for, if that is known.
/// False ends the call with [`Error::Stopped`].
pub type KeepWaiting<'a> = &'a mut dyn FnMut(Option<usize>) -> bool;

/// How host threads wake the proxy, stop it, and hand it new regions.
pub(crate) struct Control {
    /// An eventfd, on which the proxy sleeps.
    pub wakeup: OwnedFd,
    pub is_asleep: AtomicBool,
    /// Whether requests may come that do not wake it.
    pub expects_kernels: AtomicBool,
    pub progress: Progress,
    stopping: AtomicBool,
    /// The newest snapshot, and whether the proxy has yet to adopt it.
    pub regions: RwLock<Arc<Regions>>,
    pub has_new_regions: AtomicBool,
    /// The fences that the proxy has yet to reach.
    pub queued_fences: AtomicUsize,
}

impl Control {
    fn wake(&self) {
        fence(Ordering::SeqCst); // Pairs with the fence in `Worker::nap`.
        if self.is_asleep.load(Ordering::Relaxed) && self.is_asleep.swap(false, Ordering::Relaxed) {
            // The counter cannot fill up, and a nap ends by itself anyway.
            let _ = rustix::io::write(&self.wakeup, &1_u64.to_ne_bytes());
        }
    }

    pub fn is_stopping(&self) -> bool {
        self.stopping.load(Ordering::Relaxed)
    }
}

/// A part of the bounce region, on loan.
struct StagingSlot {
    offset: u64,
    home: Sender<u64>,
}

impl StagingSlot {
    fn location(&self) -> Location {
        Location {
            region: REGION_BOUNCE,
            offset: self.offset,
        }
    }
}

impl Drop for StagingSlot {
    fn drop(&mut self) {
        let _ = self.home.send(self.offset);
    }
}

/// What a call holds until it is complete.
pub(crate) struct CallGuard {
    slot: Option<StagingSlot>,
    /// Takes the staging slot to a caller that waits for what is in it.
    reader: Option<Sender<StagingSlot>>,
    _epoch: Arc<Epoch>,
}

impl CallGuard {
    pub fn complete(self) {
        if let (Some(reader), Some(slot)) = (self.reader, self.slot) {
            let _ = reader.send(slot);
        }
    }
}

#[derive(Clone, Copy)]
pub(crate) enum Recipient {
    Peer(usize),
    /// Each of [`Engine::take_direct_peers`].
    DirectPeers,
    /// Nobody: the call marks the place of a fence.
    Fence,
}

pub(crate) struct HostCall {
    pub to: Recipient,
    pub request: Request,
    pub guard: CallGuard,
}

impl HostCall {
    /// A call without a staging slot, made again for `pe`. The same quiet waits for it.
    pub fn repeat_for(&self, pe: usize) -> Self {
        let guard = CallGuard {
            slot: None,
            reader: None,
            _epoch: self.guard._epoch.clone(),
        };
        Self {
            to: Recipient::Peer(pe),
            request: self.request,
            guard,
        }
    }
}

/// The proxy thread. Any number of threads may make calls.
///
/// # Errors
/// A call returns [`Error::Stopped`] if the proxy or its [`KeepWaiting`] has ended. After a failure
/// it may also succeed without effect, so callers ask the job's health afterwards.
/// A range that is not within one piece or buffer is an [`Error::Local`], and nothing is sent.
pub struct Proxy {
    thread: Mutex<Option<JoinHandle<Box<dyn Engine>>>>,
    control: Arc<Control>,
    calls: Sender<HostCall>,
    slots: (Sender<u64>, Receiver<u64>),
    /// For this type's calls, and for device code on host threads.
    staging: [StagingRing; Bounce::RINGS],
    epoch: Mutex<CurrentEpoch>,
    registry: Mutex<RegionRegistry>,
    rings: Arc<Rings>,
    bounce: Arc<Bounce>,
}

impl Proxy {
    /// Starts the thread. `bounce` is the region that the engine was opened with.
    pub fn start(
        config: ProxyConfig,
        registry: RegionRegistry,
        bounce: Arc<Bounce>,
    ) -> Result<Self> {
        let refused =
            |error: io::Error| Error::Local(format!("starting the proxy thread: {error}"));
        let wakeup = eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK);
        let control = Arc::new(Control {
            wakeup: wakeup.map_err(|error| refused(error.into()))?,
            is_asleep: AtomicBool::new(false),
            expects_kernels: AtomicBool::new(false),
            progress: Progress::default(),
            stopping: AtomicBool::new(false),
            regions: RwLock::new(Arc::new(registry.regions().clone())),
            has_new_regions: AtomicBool::new(false),
            queued_fences: AtomicUsize::new(0),
        });
        let slots = bounded(Bounce::staging_offsets().count());
        for offset in Bounce::staging_offsets() {
            slots.0.send(offset).expect("there is room");
        }
        let (calls, taken) = bounded(QUEUED_CALLS);
        let rings = config.rings.clone();
        let worker = Worker::new(config, taken, control.clone(), bounce.clone());
        let thread = thread::Builder::new().name("rocshmem-proxy".into());
        Ok(Self {
            thread: Mutex::new(Some(thread.spawn(|| worker.run()).map_err(refused)?)),
            control,
            calls,
            slots,
            staging: std::array::from_fn(|ring| StagingRing::new(&bounce, ring)),
            epoch: Mutex::default(),
            registry: Mutex::new(registry),
            rings,
            bounce,
        })
    }

    /// Ends the thread, closes the engine and deregisters all memory.
    pub fn stop(&self) {
        self.control.stopping.store(true, Ordering::Relaxed);
        self.control.wake();
        if let Some(thread) = self.thread.lock().take() {
            drop(thread.join());
        }
        self.registry.lock().close();
    }

    /// Adds or removes pieces or buffers. On return the proxy serves those that were added, and
    /// neither it nor the NIC touches those that were removed.
    pub fn change_regions<T>(&self, change: impl FnOnce(&mut RegionRegistry) -> T) -> T {
        let mut registry = self.registry.lock();
        let outcome = change(&mut registry);
        registry.publish(|regions| {
            *self.control.regions.write() = regions;
            self.control.has_new_regions.store(true, Ordering::Release);
            let is_adopted = || !self.control.has_new_regions.load(Ordering::Acquire);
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
        self.control.regions.read().find_buffer(address, bytes)
    }

    /// Ends a nap, because requests are likely soon.
    pub fn wake(&self) {
        self.control.wake();
    }

    /// Keeps naps short from now on, because kernels cannot end them.
    pub fn expect_kernels(&self) {
        self.control.expects_kernels.store(true, Ordering::Relaxed);
    }

    /// Waits a little after `polls` polls in vain for something that the proxy may bring.
    pub fn back_off(&self, polls: u64) {
        self.control.progress.back_off(polls);
    }

    /// The ring for device code on host threads, which posts to queues and completes them itself.
    pub fn ring_for_queues(&self) -> &StagingRing {
        &self.staging[1]
    }

    /// Starts a read from each peer that kernels have reached through direct queues. Such a read
    /// completes only if the peer has not failed, so a quiet after it shows that what the kernels
    /// have read was not garbage.
    pub fn check_direct_peers(&self, keep_waiting: KeepWaiting) -> Result<()> {
        let [heap, sink] =
            [REGION_HEAP, REGION_BOUNCE].map(|region| Location { region, offset: 0 });
        let read = awaited(Way::Get.op(heap, sink, 1), false);
        self.submit_request(Recipient::DirectPeers, read, None, None, keep_waiting)
    }

    /// Makes all that a quiet would complete reach each peer before later calls and later WQEs.
    pub fn fence(&self, keep_waiting: KeepWaiting) -> Result<()> {
        // Calls may overtake WQEs. This quiet also ends the wait of WQEs behind earlier fences.
        let has_entries = (0..self.rings.len()).any(|ring| self.is_busy(ring));
        // An engine may refuse a fenced request until reads have ended, which would hold up WQEs.
        if has_entries || self.epoch.lock().has_reads {
            return self.quiet(keep_waiting);
        }
        // Relaxed: the proxy that has acquired a later WQE's doorbell record sees this too.
        let queued = &self.control.queued_fences;
        queued.fetch_add(1, Ordering::Relaxed);
        let mark = awaited(Op::Nop, true);
        self.submit_request(Recipient::Fence, mark, None, None, keep_waiting)
            .inspect_err(|_| _ = queued.fetch_sub(1, Ordering::Relaxed))
    }

    /// Completes the earlier calls to all peers but `pe`.
    pub fn quiet_except(&self, pe: usize, keep_waiting: KeepWaiting) -> Result<()> {
        let is_complete = self.epoch.lock().waits_only_for(pe);
        fence(Ordering::Acquire); // Pairs with the release in the last epoch's drop.
        match is_complete {
            true => Ok(()),
            false => self.quiet(keep_waiting),
        }
    }

    fn is_busy(&self, ring: usize) -> bool {
        self.rings.posted_after(ring, self.rings.completed(ring)) > 0
    }

    /// Completes all earlier calls, and all that kernels have posted to the proxy's queues.
    pub fn quiet(&self, keep_waiting: KeepWaiting) -> Result<()> {
        for ring in (0..self.rings.len()).filter(|&ring| self.is_busy(ring)) {
            // A peer puts off its answers until a request is awaited, as this no-op is.
            self.submit(self.rings.peer(ring), Op::Nop, None, None, keep_waiting)?;
        }
        let ended = self.epoch.lock().end();
        self.wait_until(None, keep_waiting, || Arc::strong_count(&ended) == 1)?;
        fence(Ordering::Acquire); // Pairs with the release in each guard's drop.
        drop(ended);
        for ring in 0..self.rings.len() {
            let start = self.rings.completed(ring);
            let count = self.rings.posted_after(ring, start);
            let is_done = || self.rings.completed(ring).wrapping_sub(start) >= count;
            self.wait_until(Some(self.rings.peer(ring)), keep_waiting, is_done)?;
        }
        Ok(())
    }

    fn wait_until(
        &self,
        pe: Option<usize>,
        keep_waiting: KeepWaiting,
        mut is_done: impl FnMut() -> bool,
    ) -> Result<()> {
        let mut polls = 0;
        while !is_done() {
            if polls == 0 {
                self.control.wake();
            }
            if !keep_waiting(pe) {
                return Err(Error::Stopped);
            }
            self.back_off(polls);
            polls += 1;
        }
        Ok(())
    }

    fn submit(
        &self,
        pe: usize,
        op: Op,
        slot: Option<StagingSlot>,
        reader: Option<Sender<StagingSlot>>,
        keep_waiting: KeepWaiting,
    ) -> Result<()> {
        let request = awaited(op, false);
        self.submit_request(Recipient::Peer(pe), request, slot, reader, keep_waiting)
    }

    fn submit_request(
        &self,
        to: Recipient,
        request: Request,
        slot: Option<StagingSlot>,
        reader: Option<Sender<StagingSlot>>,
        keep_waiting: KeepWaiting,
    ) -> Result<()> {
        let pe = match to {
            Recipient::Peer(pe) => Some(pe),
            Recipient::DirectPeers | Recipient::Fence => None,
        };
        let epoch = self.epoch.lock().join(to, &request.op, reader.is_some());
        let mut call = HostCall {
            to,
            request,
            guard: CallGuard {
                slot,
                reader,
                _epoch: epoch,
            },
        };
        loop {
            match self.calls.send_timeout(call, WAIT_INTERVAL) {
                Ok(()) => break,
                Err(SendTimeoutError::Timeout(again)) if keep_waiting(pe) => call = again,
                Err(_) => return Err(Error::Stopped),
            }
        }
        self.control.wake();
        Ok(())
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        self.stop();
    }
}

fn awaited(op: Op, fenced: bool) -> Request {
    Request {
        op,
        fenced,
        awaited: true,
    }
}
