//! Room for a large job's file descriptors, without taking the program's.
//!
//! `select` can watch only descriptors below 1,024, which is why the soft limit is usually that.
//! The limit bounds the number that a new descriptor may get, and not those that are open. So once
//! half of the low numbers are in use, [`lift`] raises the soft limit, moves a descriptor of ours
//! above the low numbers, and puts the limit back. The program keeps its limit and its low numbers,
//! and its children inherit what they would have without us.

use std::fs;
use std::io;
use std::os::fd::{AsRawFd, OwnedFd};

use rustix::fs::{Mode, OFlags, open};
use rustix::io::{Errno, fcntl_dupfd_cloexec};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use crate::{Error, fork};

/// For listeners, pollers, heaps and modules, whose number does not grow with the job.
const SPARE: u64 = 16;

/// Moves a descriptor out of the program's way, if the low numbers are running out and the hard
/// limit leaves room above them. Call it before the descriptor is registered with a poller.
pub fn lift<T: Into<OwnedFd> + From<OwnedFd>>(descriptor: T) -> T {
    fork::exclude(|| lift_unforked(descriptor))
}

/// The caller holds the [`fork`] lock, since a child would inherit the raised limit.
pub(crate) fn lift_unforked<T: Into<OwnedFd> + From<OwnedFd>>(descriptor: T) -> T {
    let descriptor = descriptor.into();
    let limit = getrlimit(Resource::Nofile);
    let low = limit.current.unwrap_or(u64::MAX);
    let low = low.min(libc::FD_SETSIZE as u64) as i32;
    if !(low / 2..low).contains(&descriptor.as_raw_fd()) {
        return descriptor.into();
    }
    let raised = Rlimit {
        current: limit.maximum,
        ..limit
    };
    let moved = setrlimit(Resource::Nofile, raised).and_then(|()| {
        let moved = fcntl_dupfd_cloexec(&descriptor, low);
        setrlimit(Resource::Nofile, limit).and(moved)
    });
    moved.unwrap_or(descriptor).into()
}

/// Checks that the hard limit leaves `who` room for `each` more descriptors for each PE.
///
/// # Errors
/// It does not. The text gives the limit that would do.
pub fn check_room(who: &str, each: usize, n_pes: usize) -> Result<(), Error> {
    let in_use = fs::read_dir("/proc/self/fd").map_or(0, Iterator::count);
    let needed = (each.saturating_mul(n_pes) as u64).saturating_add(in_use as u64 + SPARE);
    match getrlimit(Resource::Nofile).maximum {
        Some(limit) if limit < needed => Err(Error::Meeting(format!(
            "{who} needs {needed} file descriptors for {n_pes} PEs, but the hard limit on open \
             files (ulimit -Hn) is {limit}"
        ))),
        _ => Ok(()),
    }
}

/// Whether `error` means that this process has no descriptor left.
pub(crate) fn have_run_out(error: &io::Error) -> bool {
    Errno::from_io_error(error) == Some(Errno::MFILE)
}

/// Takes the numbers of standard streams that are closed. A heap or a socket would otherwise get
/// one, and with it all that the program prints. Reading and writing them still fails.
pub(crate) fn reserve_standard_streams() {
    while let Ok(placeholder) = open("/", OFlags::PATH | OFlags::CLOEXEC, Mode::empty())
        && placeholder.as_raw_fd() <= libc::STDERR_FILENO
    {
        std::mem::forget(placeholder);
    }
}
