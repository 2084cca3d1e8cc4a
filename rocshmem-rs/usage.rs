//! Which streams still use what.
//!
//! A stream numbers its calls, and notes for each [`Resource`] the last call that was given it.
//! When the stream is found idle, the notes of the calls up to then go. Nothing is freed or reused
//! while a stream has a note of it.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::sync::{Arc, Weak};
use std::thread;

use parking_lot::Mutex;
use rocshmem_bootstrap::interrupt;
use rocshmem_device::{Device, Stream};
use rustc_hash::FxHashMap;

use crate::Result;
use crate::monitor::{Declined, Monitor};
use crate::sym::Resource;

pub(crate) struct Usage {
    /// Every stream that is alive or has work left. Dropping one waits for that work.
    streams: Mutex<Vec<Arc<Tracked>>>,
    next_id: AtomicU64,
    has_foreign_kernels: AtomicBool,
    monitor: Arc<Monitor>,
    device: Arc<dyn Device>,
}

/// A device's stream, with what its work may still touch.
pub(crate) struct Tracked {
    id: u64,
    stream: Box<dyn Stream>,
    /// Whether [`Usage`] has been given it. Otherwise nobody would read its notes.
    is_listed: bool,
    uses: Mutex<Uses>,
    monitor: Arc<Monitor>,
}

#[derive(Default)]
struct Uses {
    calls: u64,
    last_calls: FxHashMap<Resource, u64>,
    /// The calls that the program has synchronized with.
    reported: u64,
    /// A kernel's refused collective, which may have been among the later calls.
    declined: Option<Declined>,
}

/// The streams that used a resource at one time.
#[derive(Default)]
pub struct Users(Vec<(Weak<Tracked>, Resource)>);

impl Tracked {
    pub fn id(&self) -> u64 {
        self.id
    }

    pub fn stream(&self) -> &dyn Stream {
        &*self.stream
    }

    pub fn is_listed(&self) -> bool {
        self.is_listed
    }

    pub fn calls(&self) -> u64 {
        self.uses.lock().calls
    }

    /// Notes a call that has just been queued.
    pub fn note(&self, resources: impl IntoIterator<Item = Resource>) {
        if !self.is_listed {
            return;
        }
        let uses = &mut *self.uses.lock();
        uses.calls += 1;
        let notes = resources.into_iter().map(|resource| (resource, uses.calls));
        uses.last_calls.extend(notes);
    }

    /// Forgets the calls made so far if `finished` says that they are done.
    fn settle(&self, finished: impl FnOnce() -> bool) {
        let calls = self.calls();
        if finished() {
            self.uses
                .lock()
                .last_calls
                .retain(|_, &mut call| call > calls);
        }
    }

    fn may_use(&self, resource: Resource) -> bool {
        let is_noted = || self.uses.lock().last_calls.contains_key(&resource);
        if is_noted() {
            self.settle(|| self.stream.is_idle());
        }
        is_noted()
    }

    /// An error fails the job at once, which ends the waits of other streams' kernels.
    pub fn synchronize(&self) -> Result<()> {
        self.monitor.check_not_forked()?;
        let mut result = Ok(());
        self.settle(|| {
            self.monitor.await_interruptibly(&*self.stream);
            result = self.stream.synchronize();
            result.is_ok()
        });
        self.monitor.fail_on_error(result)
    }
}

impl Users {
    /// Leaves out the stream with that [id](crate::Stream::id).
    #[must_use]
    pub fn except(mut self, stream: u64) -> Self {
        self.0
            .retain(|(user, _)| user.upgrade().is_some_and(|user| user.id != stream));
        self
    }

    /// Whether none of them uses the resource any more.
    pub fn are_done(&mut self) -> bool {
        self.0
            .retain(|(user, resource)| user.upgrade().is_some_and(|user| user.may_use(*resource)));
        self.0.is_empty()
    }

    /// Waits for each of them, even after an error.
    ///
    /// # Errors
    /// The job has failed, and some of their work may still be running.
    pub fn wait(self) -> Result<()> {
        let users = self.0.iter().filter_map(|(user, _)| user.upgrade());
        let each = users.map(|user| user.synchronize());
        each.fold(Ok(()), Result::and)
    }
}

impl Usage {
    pub fn new(monitor: Arc<Monitor>, device: Arc<dyn Device>) -> Self {
        Self {
            streams: Mutex::default(),
            next_id: AtomicU64::new(1),
            has_foreign_kernels: AtomicBool::new(false),
            monitor,
            device,
        }
    }

    pub fn track(&self, stream: Box<dyn Stream>) -> Arc<Tracked> {
        let tracked = self.wrap(stream, true);
        let mut streams = self.streams.lock();
        streams.retain(|other| Arc::strong_count(other) > 1 || !other.stream.is_idle());
        streams.push(tracked.clone());
        tracked
    }

    /// For a stream that may be destroyed at any time, and so must never be asked about.
    pub fn unlisted(&self, stream: Box<dyn Stream>) -> Arc<Tracked> {
        self.wrap(stream, false)
    }

    fn wrap(&self, stream: Box<dyn Stream>, is_listed: bool) -> Arc<Tracked> {
        Arc::new(Tracked {
            id: self.next_id.fetch_add(1, Ordering::Relaxed),
            stream,
            is_listed,
            uses: Mutex::default(),
            monitor: self.monitor.clone(),
        })
    }

    pub fn untrack(&self, stream: &Tracked) {
        self.streams.lock().retain(|other| other.id != stream.id);
    }

    /// A forked child must not wait for a lock that another thread held at the fork.
    pub fn users(&self, resource: Resource) -> Result<Users> {
        self.monitor.check_not_forked()?;
        let streams = self.streams.lock().clone();
        let users = streams.iter().filter(|stream| stream.may_use(resource));
        let users = users.map(|user| (Arc::downgrade(user), resource));
        Ok(Users(users.collect()))
    }

    pub fn is_idle(&self, resource: Resource) -> bool {
        self.users(resource).is_ok_and(|users| users.0.is_empty())
    }

    pub fn expect_foreign_kernels(&self) {
        self.has_foreign_kernels.store(true, Ordering::Relaxed);
    }

    /// Whether kernels may be running that have left no notes. Only a wait for the whole device could
    /// find them all, and that might hang, or spoil a capture.
    pub fn has_foreign_work(&self) -> bool {
        self.has_foreign_kernels.load(Ordering::Relaxed)
            && (self.device.is_default_stream_busy() || self.has_busy_stream())
    }

    /// Whether any kernel may be running.
    pub fn may_have_work(&self) -> bool {
        self.has_foreign_kernels.load(Ordering::Relaxed) || self.has_busy_stream()
    }

    fn has_busy_stream(&self) -> bool {
        let streams = self.streams.lock();
        streams.iter().any(|tracked| !tracked.stream.is_idle())
    }

    /// Waits for everything that runs on the device, even after an error.
    pub fn drain(&self) -> Result<()> {
        self.monitor.check_not_forked()?;
        let streams = self.streams.lock().clone();
        let each = streams.iter().map(|stream| stream.synchronize());
        let queued = each.fold(Ok(()), Result::and);
        queued.and(self.monitor.fail_on_error(self.synchronize_device()))
    }

    /// A driver cannot be asked whether a whole device is idle, and its wait would not run this
    /// thread's interrupt hook. So with a hook, another thread waits there.
    fn synchronize_device(&self) -> rocshmem_device::Result<()> {
        let device = &*self.device;
        if !interrupt::is_hooked() {
            return device.synchronize();
        }
        thread::scope(|scope| {
            let (sender, outcome) = mpsc::channel();
            let waiter = thread::Builder::new().name("rocshmem-drain".into());
            let _ = waiter.spawn_scoped(scope, move || sender.send(device.synchronize()));
            loop {
                match outcome.recv_timeout(interrupt::INTERVAL) {
                    Ok(result) => return result,
                    Err(RecvTimeoutError::Timeout) => interrupt::poll(),
                    // The thread could not be started.
                    Err(RecvTimeoutError::Disconnected) => return device.synchronize(),
                }
            }
        })
    }

    /// Ends every stream, once its work is done.
    pub fn close(&self) {
        self.streams.lock().clear();
    }

    /// The error of a collective that a kernel was refused, now that `stream` has finished so many
    /// `calls`. A kernel does not know its stream, so each that had work under way gives it once.
    pub fn take_refusal(&self, stream: &Tracked, calls: u64) -> Result<()> {
        let streams = self.streams.lock();
        if let Some(declined) = self.monitor.take_declined() {
            for other in streams.iter() {
                let mut uses = other.uses.lock();
                if uses.calls > uses.reported {
                    uses.declined = Some(declined);
                }
            }
            stream.uses.lock().declined = Some(declined);
        }
        let mut uses = stream.uses.lock();
        uses.reported = calls;
        uses.declined
            .take()
            .map_or(Ok(()), |declined| Err(declined.into()))
    }
}
