//! Catching SIGINT and SIGTERM while a job runs.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::{self, JoinHandle};

use parking_lot::Mutex;
use signal_hook::consts::{SIGINT, SIGTERM};
use signal_hook::iterator::{Handle, Signals};

const CAUGHT: [i32; 2] = [SIGINT, SIGTERM];

/// A handler cannot be taken out again, so one acts as the default whenever no job is catching.
static CATCHERS: Mutex<Option<Catchers>> = Mutex::new(None);

struct Catchers {
    count: usize,
    none: Arc<AtomicBool>,
}

/// Catches until it is dropped.
pub(crate) struct Catcher {
    handle: Handle,
    thread: Option<JoinHandle<()>>,
}

impl Catcher {
    pub fn start(on_signal: impl FnMut(i32) + Send + 'static) -> io::Result<Self> {
        let mut signals = Signals::new(CAUGHT)?;
        let handle = signals.handle();
        let thread = thread::Builder::new().spawn(move || signals.forever().for_each(on_signal))?;
        count_catchers(1)?;
        Ok(Self {
            handle,
            thread: Some(thread),
        })
    }
}

impl Drop for Catcher {
    fn drop(&mut self) {
        let _ = count_catchers(-1);
        self.handle.close();
        let _ = self.thread.take().map(JoinHandle::join);
    }
}

fn count_catchers(change: isize) -> io::Result<()> {
    let mut catchers = CATCHERS.lock();
    let catchers = match &mut *catchers {
        Some(catchers) => catchers,
        first_time => {
            let none = Arc::new(AtomicBool::new(false));
            for signal in CAUGHT {
                signal_hook::flag::register_conditional_default(signal, none.clone())?;
            }
            first_time.insert(Catchers { count: 0, none })
        }
    };
    catchers.count = catchers.count.saturating_add_signed(change);
    catchers.none.store(catchers.count == 0, Ordering::SeqCst);
    Ok(())
}
