//! The library's reports, and writing to outputs that may be closed or full.

use std::fmt::Display;
use std::io::{self, Write};
use std::{mem, ptr};

use log::{Level, Metadata};

const TARGET: &str = "rocshmem";

/// Logs a warning with the target `rocshmem`. If the program has set no logger, prints `rocshmem: `
/// and `message` to standard error.
pub fn report(message: impl Display) {
    emit(Level::Warn, &message);
}

/// Like [`report`], at the level `Info`.
pub fn inform(message: impl Display) {
    emit(Level::Info, &message);
}

fn emit(level: Level, message: &dyn Display) {
    if has_logger() {
        log::log!(target: TARGET, level, "{message}");
        // The process may be about to end without running its exit handlers.
        return log::logger().flush();
    }
    // One write keeps the line whole among those of other PEs. If it fails, nobody can be told.
    let line = format!("{TARGET}: {message}\n");
    let _ = without_signals(|| io::stderr().write_all(line.as_bytes()));
}

/// `log` does not say, and its maximum level is no guide, since that is set apart from the logger.
/// But its stand-in for a logger has no fields and enables nothing. A program's logger that is like
/// it in both ways is taken for it, which errs towards printing.
fn has_logger() -> bool {
    let mut error = Metadata::builder();
    error.level(Level::Error).target(TARGET);
    size_of_val(log::logger()) > 0 || log::logger().enabled(&error.build())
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
