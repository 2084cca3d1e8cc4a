//! What the back ends of both GPU vendors have in common.

use std::ffi::{CString, c_char, c_int, c_void};
use std::sync::atomic::{AtomicBool, Ordering};

use smallvec::SmallVec;

use crate::{Error, Region, Result};

/// Memory that a driver has allocated, registered or mapped, until this is dropped.
pub(crate) struct DriverMemory {
    pub address: u64,
    /// Gives the memory back. Drop calls it, once.
    release: Box<dyn Fn() + Send + Sync>,
}

impl DriverMemory {
    pub fn new(address: u64, release: impl Fn() + Send + Sync + 'static) -> Self {
        let release = Box::new(release);
        Self { address, release }
    }
}

impl Region for DriverMemory {
    fn address(&self) -> u64 {
        self.address
    }
}

impl Drop for DriverMemory {
    fn drop(&mut self) {
        (self.release)();
    }
}

/// Whether a graph has captured an event's last record. Asking the driver about such an event
/// would invalidate the capture.
#[derive(Default)]
pub(crate) struct LastRecord(AtomicBool);

impl LastRecord {
    pub fn note(&self, is_captured: bool) {
        // Relaxed: a caller that relies on a record orders its query after it.
        self.0.store(is_captured, Ordering::Relaxed);
    }

    pub fn check_is_queued(&self) -> Result<()> {
        match self.0.load(Ordering::Relaxed) {
            true => Err(Error(
                "a graph has captured the event's last record, so only a stream can wait for it"
                    .into(),
            )),
            false => Ok(()),
        }
    }
}

/// A copy of compiled code that is aligned and, in case it is text, terminated.
pub(crate) fn loadable(code: &[u8]) -> Vec<u64> {
    let mut image = vec![0_u64; code.len() / 8 + 1];
    bytemuck::cast_slice_mut(&mut image)[..code.len()].copy_from_slice(code);
    image
}

pub(crate) fn symbol_name(name: &str) -> Result<CString> {
    CString::new(name).map_err(Error::at("a symbol's name"))
}

/// A launch's parameter list. Drivers only read through it.
pub(crate) fn argument_addresses(arguments: &[&[u8]]) -> SmallVec<[*mut c_void; 16]> {
    let addresses = arguments.iter().map(|bytes| bytes.as_ptr());
    addresses.map(|start| start.cast_mut().cast()).collect()
}

/// The string that `fill` writes into a buffer of the given length.
pub(crate) fn text(fill: impl FnOnce(*mut c_char, c_int) -> Result<()>) -> Result<String> {
    let mut buffer = [0_u8; 256];
    fill(buffer.as_mut_ptr().cast(), buffer.len() as c_int)?;
    let written = buffer.split(|&byte| byte == 0).next().unwrap_or_default();
    Ok(String::from_utf8_lossy(written).into())
}
