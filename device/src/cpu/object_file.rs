//! The file from which a module is loaded.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::{Read, Write};
use std::os::fd::AsRawFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::PathBuf;

use libloading::os::unix::{Library, RTLD_NOW};
use parking_lot::Mutex;

use crate::{Error, Result, memory_file};

/// A shared object. The loader and debuggers know it by its path, so the descriptor's number must
/// not be reused while it is loaded.
pub(super) struct ObjectFile {
    file: Option<File>,
    pub path: PathBuf,
}

impl ObjectFile {
    pub fn in_memory(code: &[u8]) -> Result<Self> {
        let file = memory_file::create("rocshmem-module")?;
        memory_file::resize(&file, "a module", code.len())?;
        let mut file = File::from(file);
        file.write_all(code)
            .map_err(Error::at("writing a module to memory"))?;
        Self::new(file)
    }

    /// The build's own file, in which a profiler finds symbols. A module with debug information ends
    /// in its path. It must still equal `code`, and no other user may be able to change it.
    pub fn on_disk(code: &[u8]) -> Option<Self> {
        // A second load of one file would share the variables of the first.
        static USED: Mutex<Vec<(u64, u64)>> = Mutex::new(Vec::new());
        let path = code.rsplit(|&byte| byte == 0).next()?;
        let mut options = File::options();
        options
            .read(true)
            .custom_flags(libc::O_NONBLOCK | libc::O_NOFOLLOW);
        let mut file = options.open(OsStr::from_bytes(path)).ok()?;
        let facts = file.metadata().ok()?;
        let is_own =
            facts.uid() == rustix::process::geteuid().as_raw() && facts.mode() & 0o022 == 0;
        if !is_own || !facts.is_file() || facts.len() != code.len() as u64 {
            return None;
        }
        let mut contents = Vec::new();
        file.read_to_end(&mut contents).ok()?;
        let (mut used, id) = (USED.lock(), (facts.dev(), facts.ino()));
        if contents != code || used.contains(&id) {
            return None;
        }
        used.push(id);
        Self::new(file).ok()
    }

    fn new(file: File) -> Result<Self> {
        // Under `/proc/self`, a debugger would open a descriptor of its own, and hang if that is a
        // pipe. The link gives our number in `/proc`, which may be of another PID namespace.
        let process = fs::read_link("/proc/self").map_err(Error::at("reading /proc/self"))?;
        Ok(Self {
            path: format!("/proc/{}/fd/{}", process.display(), file.as_raw_fd()).into(),
            file: Some(file),
        })
    }
}

impl Drop for ObjectFile {
    /// The loader keeps an object that has unique symbols, or thread-local destructors to run.
    fn drop(&mut self) {
        // SAFETY: with this flag nothing is loaded, so no initializer runs.
        if unsafe { Library::open(Some(&self.path), RTLD_NOW | libc::RTLD_NOLOAD) }.is_ok() {
            std::mem::forget(self.file.take());
        }
    }
}
