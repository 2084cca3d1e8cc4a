//! Catching SIGINT and SIGTERM while a job runs.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::{self, JoinHandle};

use parking_lot::Mutex;
use signal_hook::consts::{SIGINT, SIGTERM};
use signal_hook::iterator::{Handle, Signals};

const CAUGHT: [i32; 2] = [SIGINT, SIGTERM];

/// `signal_hook` cannot restore a signal's default action, so it is made to emulate that action
/// whenever no job is catching.
static HANDLERS: Mutex<Option<Handlers>> = Mutex::new(None);

struct Handlers {
    count: usize,
    /// Whether `count` is 0, for the signal handler to read.
    use_default: Arc<AtomicBool>,
}

/// Catches until it is dropped.
pub(crate) struct SignalHandler {
    handle: Handle,
    thread: Option<JoinHandle<()>>,
}

impl SignalHandler {
    pub fn start(on_signal: impl FnMut(i32) + Send + 'static) -> io::Result<Self> {
        let mut signals = Signals::new(CAUGHT)?;
        let handle = signals.handle();
        let thread = thread::Builder::new().spawn(move || signals.forever().for_each(on_signal))?;
        count_handlers(1)?;
        Ok(Self {
            handle,
            thread: Some(thread),
        })
    }
}

impl Drop for SignalHandler {
    fn drop(&mut self) {
        let _ = count_handlers(-1);
        self.handle.close();
        let _ = self.thread.take().map(JoinHandle::join);
    }
}

fn count_handlers(change: isize) -> io::Result<()> {
    let mut handlers = HANDLERS.lock();
    let handlers = match &mut *handlers {
        Some(handlers) => handlers,
        first_time => {
            let use_default = Arc::new(AtomicBool::new(false));
            for signal in CAUGHT {
                signal_hook::flag::register_conditional_default(signal, use_default.clone())?;
            }
            first_time.insert(Handlers {
                count: 0,
                use_default,
            })
        }
    };
    handlers.count = handlers.count.saturating_add_signed(change);
    handlers
        .use_default
        .store(handlers.count == 0, Ordering::SeqCst);
    Ok(())
}
