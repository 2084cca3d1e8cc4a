//! Panics in the bootstrap's threads, which would otherwise leave every PE waiting.

use std::panic::{AssertUnwindSafe, catch_unwind};

/// Runs `work` on the thread of that name. If it panics, gives the cause to fail the job with.
pub(crate) fn panic_in(thread: &str, work: impl FnOnce()) -> Option<String> {
    let panic = catch_unwind(AssertUnwindSafe(work)).err()?;
    let message = match panic.downcast::<String>() {
        Ok(message) => *message,
        Err(other) => String::from(*other.downcast_ref::<&str>().unwrap_or(&"no message")),
    };
    Some(format!("the {thread} thread panicked: {message}"))
}
