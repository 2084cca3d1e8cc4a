//! Panics in the library's own threads, which nobody would otherwise see before a hang.

use std::panic::{AssertUnwindSafe, catch_unwind};

use crate::{Error, Result};

/// Runs `work`, and turns its panic into an error that names `thread` and quotes the message. What
/// `work` has touched may then be half changed, so the caller must fail the job.
pub fn catch_panic<T>(thread: &str, work: impl FnOnce() -> T) -> Result<T> {
    catch_unwind(AssertUnwindSafe(work)).map_err(|panic| {
        let message = (panic.downcast_ref::<String>().map(String::as_str))
            .or_else(|| panic.downcast_ref::<&str>().copied());
        let message = message.unwrap_or("no message");
        Error(format!("the {thread} thread panicked: {message}"))
    })
}
