//! What a child that a PE forks must give up.
//!
//! Peers learn of a PE's death when its sockets close, and a child's copies would keep them open.
//! So a fork handler replaces those copies, and tells the values that registered here that they
//! are now in a child. One lock, which the forking thread holds across the fork, keeps a fork from
//! coming between a socket's creation and its registration.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::io;
use std::mem::{self, ManuallyDrop, MaybeUninit};
use std::os::fd::{AsRawFd, OwnedFd, RawFd};
use std::sync::{LazyLock, Mutex, MutexGuard, PoisonError, Weak};

use crate::descriptors;

/// A value with threads or a driver behind it, neither of which a forked child has.
pub trait Inherited: Send + Sync {
    /// Runs in the child, inside `fork`, so it may neither lock nor allocate.
    fn disown(&self);
}

/// A device and an inode, which tell a socket from a later file with the same descriptor.
type Identity = (libc::dev_t, libc::ino_t);

#[derive(Default)]
struct Registry {
    sockets: BTreeMap<RawFd, Identity>,
    values: Vec<Weak<dyn Inherited>>,
}

/// The standard library's mutex is one word, which a child can release whoever waited for it. It is
/// boxed because a C program's static data may still be shared with the parent at that time.
static REGISTRY: LazyLock<Box<Mutex<Registry>>> = LazyLock::new(|| {
    // SAFETY: the handlers do not unwind, and the child's neither allocates nor waits for a lock.
    unsafe { libc::pthread_atfork(Some(before_fork), Some(in_parent), Some(in_child)) };
    Box::default()
});

thread_local! {
    /// It needs no destructor, so it can be used while its thread ends.
    static HELD: Cell<Option<ManuallyDrop<MutexGuard<'static, Registry>>>> =
        const { Cell::new(None) };
}

fn lock() -> MutexGuard<'static, Registry> {
    REGISTRY.lock().unwrap_or_else(PoisonError::into_inner)
}

/// The socket that `open` gives, which no forked child will hold. Forks wait for `open`, so it must
/// not block. The socket is also [lifted](descriptors::lift), which must come before registering.
pub fn close_on_fork<S>(open: impl FnOnce() -> io::Result<S>) -> io::Result<S>
where
    S: AsRawFd + Into<OwnedFd> + From<OwnedFd>,
{
    let mut registry = lock();
    let socket = descriptors::lift_unforked(open()?);
    let identity = identity_of(socket.as_raw_fd()).ok_or_else(io::Error::last_os_error)?;
    registry.sockets.insert(socket.as_raw_fd(), identity);
    Ok(socket)
}

/// Runs `work` while forks, and other such work, wait.
pub(crate) fn exclude<T>(work: impl FnOnce() -> T) -> T {
    let _registry = lock();
    work()
}

/// Makes each forked child [disown](Inherited::disown) its copy of `value`, and never drop it.
pub fn disown_on_fork(value: Weak<dyn Inherited>) {
    let mut registry = lock();
    registry.values.retain(|value| value.strong_count() > 0);
    registry.values.push(value);
}

fn identity_of(descriptor: RawFd) -> Option<Identity> {
    let mut status = MaybeUninit::<libc::stat>::uninit();
    // SAFETY: `fstat` takes any number, and fills the struct if it returns 0.
    let status = unsafe {
        (libc::fstat(descriptor, status.as_mut_ptr()) == 0).then(|| status.assume_init())
    }?;
    Some((status.st_dev, status.st_ino))
}

extern "C" fn before_fork() {
    HELD.set(Some(ManuallyDrop::new(lock())));
}

extern "C" fn in_parent() {
    drop(HELD.take().map(ManuallyDrop::into_inner));
}

extern "C" fn in_child() {
    let Some(registry) = HELD.take().map(ManuallyDrop::into_inner) else {
        return;
    };
    for (&descriptor, &identity) in &registry.sockets {
        if identity_of(descriptor) == Some(identity) {
            disconnect(descriptor);
        }
    }
    for value in registry.values.iter().filter_map(Weak::upgrade) {
        value.disown();
        mem::forget(value);
    }
}

/// Puts an unconnected socket in the descriptor's place, which its owner may still close.
fn disconnect(descriptor: RawFd) {
    // SAFETY: the child has one thread, so nothing else takes the number while it is free. Closing
    // first leaves room for the new socket even if the table of descriptors is full.
    unsafe {
        libc::close(descriptor);
        let blank = libc::socket(libc::AF_UNIX, libc::SOCK_STREAM | libc::SOCK_CLOEXEC, 0);
        if blank >= 0 && blank != descriptor {
            libc::dup3(blank, descriptor, libc::O_CLOEXEC);
            libc::close(blank);
        }
    }
}
