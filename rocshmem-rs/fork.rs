//! A child that a PE forks is no PE. It inherits every handle, but none of the threads behind them,
//! and it shares the heap and the abort flag with its parent. So its calls return
//! [`Error::Forked`](crate::Error::Forked), and its destructors touch nothing.

use std::ops::Deref;
use std::process;

use parking_lot::{Mutex, MutexGuard};

/// A mutex that a destructor takes. A thread may hold it during a fork, and then holds the child's
/// copy for ever.
#[derive(Debug)]
pub struct DropMutex<T> {
    mutex: Mutex<T>,
    process: u32,
}

impl<T> DropMutex<T> {
    /// One that belongs to this process.
    pub fn new(value: T) -> Self {
        Self {
            mutex: Mutex::new(value),
            process: process::id(),
        }
    }

    /// Whether this is a forked child's copy.
    pub fn is_forked(&self) -> bool {
        self.process != process::id()
    }

    /// Locks it, unless this is a forked child's copy.
    pub fn lock_in_drop(&self) -> Option<MutexGuard<'_, T>> {
        (!self.is_forked()).then(|| self.mutex.lock())
    }
}

impl<T: Default> Default for DropMutex<T> {
    fn default() -> Self {
        Self::new(T::default())
    }
}

impl<T> Deref for DropMutex<T> {
    type Target = Mutex<T>;

    fn deref(&self) -> &Mutex<T> {
        &self.mutex
    }
}
