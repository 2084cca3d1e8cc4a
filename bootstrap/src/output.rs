//! Writing to outputs that may be closed or full, without ending the process.

use std::fmt::Display;
use std::io::{self, Write};
use std::{mem, ptr};

/// Prints `rocshmem: ` and `message` to standard error. One write keeps the line whole among those
/// of other PEs. A line that cannot be written is dropped: there is nowhere left to say so.
pub fn report(message: impl Display) {
    let line = format!("rocshmem: {message}\n");
    let _ = without_signals(|| io::stderr().write_all(line.as_bytes()));
}

/// Runs `write`. A closed pipe or `ulimit -f` then gives its error, and no SIGPIPE or SIGXFSZ. The
/// program's own handlers and its other threads are not affected.
pub fn without_signals<T>(write: impl FnOnce() -> io::Result<T>) -> io::Result<T> {
    let mut before = signal_set(&[]);
    let both = signal_set(&[libc::SIGPIPE, libc::SIGXFSZ]);
    // SAFETY: both sets are initialized.
    unsafe { libc::pthread_sigmask(libc::SIG_BLOCK, &both, &mut before) };
    let result = write();
    let raised = match result.as_ref().map_err(io::Error::raw_os_error) {
        Err(Some(libc::EPIPE)) => Some(libc::SIGPIPE),
        Err(Some(libc::EFBIG)) => Some(libc::SIGXFSZ),
        _ => None,
    };
    if let Some(signal) = raised {
        // Linux sends it to the thread that wrote, where it is now pending.
        // SAFETY: the set is initialized, all zeros is a time of 0, and the details may be null.
        unsafe { libc::sigtimedwait(&signal_set(&[signal]), ptr::null_mut(), &mem::zeroed()) };
    }
    // SAFETY: the first call has filled `before`.
    unsafe { libc::pthread_sigmask(libc::SIG_SETMASK, &before, ptr::null_mut()) };
    result
}

fn signal_set(signals: &[libc::c_int]) -> libc::sigset_t {
    // SAFETY: a set is plain integers, and these calls only write to it.
    unsafe {
        let mut set = mem::zeroed();
        libc::sigemptyset(&mut set);
        for &signal in signals {
            libc::sigaddset(&mut set, signal);
        }
        set
    }
}
