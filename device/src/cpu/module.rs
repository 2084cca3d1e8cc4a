//! A module for the CPU is a shared object, loaded from memory.

use std::fs::{self, File};
use std::io::Write;
use std::os::fd::AsRawFd;
use std::path::PathBuf;
use std::sync::Arc;

use libloading::os::unix::{Library, RTLD_LOCAL, RTLD_NOW};
use rocshmem_abi as abi;

use super::block;
use crate::{Error, Kernel, Module, Result, Shape, memory_file};

/// With the limits below, this bounds a launch's OS threads and fiber stacks.
pub(super) const MULTIPROCESSORS: u32 = 8;
const BLOCKS_PER_MULTIPROCESSOR: u64 = 4;
const THREADS_PER_MULTIPROCESSOR: u64 = 1024;

struct Loaded {
    library: Library,
    _file: ObjectFile,
}

/// A shared object in memory. The loader and debuggers know it by its path, so the descriptor's
/// number must not be reused while it is loaded.
struct ObjectFile {
    file: Option<File>,
    path: PathBuf,
}

impl ObjectFile {
    fn new(code: &[u8]) -> Result<Self> {
        let file = memory_file::create("rocshmem-module")?;
        memory_file::resize(&file, "a module", code.len())?;
        let mut file = File::from(file);
        file.write_all(code)
            .map_err(Error::at("writing a module to memory"))?;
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

/// A loaded shared object. Each load is a separate copy, with its own variables.
pub struct CpuModule(Arc<Loaded>);

impl CpuModule {
    /// Loads the build helper's output for the CPU.
    ///
    /// # Safety
    /// As [`Device::load`](crate::Device::load).
    pub unsafe fn load(code: &[u8]) -> Result<Self> {
        let file = ObjectFile::new(code)?;
        // SAFETY: the caller vouches for the code, its initializers included.
        let library =
            unsafe { Library::open(Some(&file.path), RTLD_NOW | RTLD_LOCAL) }.map_err(|error| {
                let cause = std::error::Error::source(&error).unwrap_or(&error);
                Error(format!("loading a module: {cause}"))
            })?;
        Ok(Self(Arc::new(Loaded {
            library,
            _file: file,
        })))
    }
}

impl Module for CpuModule {
    fn kernel(&self, name: &str) -> Result<Box<dyn Kernel>> {
        let description = self
            .variable(&format!("rocshmem_cpu_{name}"))
            .map_err(|_| Error("the module has no such kernel".into()))?;
        // SAFETY: `ROCSHMEM_CPU_ENTRY` defines that symbol as this struct, whose fields are the
        // function and the array that its documentation names.
        let (entry, sizes) = unsafe {
            let description = *(description as *const abi::CpuKernel);
            let sizes = description.parameter_sizes as *const usize;
            (
                std::mem::transmute::<u64, block::Entry>(description.entry),
                std::slice::from_raw_parts(sizes, description.parameter_count as usize),
            )
        };
        Ok(Box::new(CpuKernel {
            entry,
            parameter_sizes: sizes.into(),
            _module: self.0.clone(),
        }))
    }

    fn variable(&self, name: &str) -> Result<u64> {
        // SAFETY: the symbol is taken as an address only.
        let symbol = unsafe { self.0.library.get::<*mut u8>(name) };
        Ok(*symbol.map_err(|_| Error(format!("the module has no variable `{name}`")))? as u64)
    }
}

/// A kernel of a [`CpuModule`].
#[derive(Clone)]
pub struct CpuKernel {
    pub(super) entry: block::Entry,
    parameter_sizes: Arc<[usize]>,
    _module: Arc<Loaded>,
}

impl CpuKernel {
    /// Runs the kernel on the calling thread, as a grid of one thread. It calls `on_spin` while it
    /// waits.
    ///
    /// # Safety
    /// As [`Stream::launch`](crate::Stream::launch).
    pub unsafe fn call(&self, arguments: &[&[u8]], on_spin: fn()) {
        const MOST_ARGUMENTS: usize = 16;
        let mut addresses = [std::ptr::null(); MOST_ARGUMENTS];
        for (index, argument) in arguments.iter().enumerate() {
            addresses[index] = argument.as_ptr();
        }
        // SAFETY: the caller matches the arguments to the kernel.
        unsafe { block::run_alone(self.entry, addresses.as_ptr(), on_spin) }
    }
}

pub(super) fn blocks_per_multiprocessor(shape: &Shape) -> u32 {
    (THREADS_PER_MULTIPROCESSOR / shape.block_threads().max(1)).min(BLOCKS_PER_MULTIPROCESSOR)
        as u32
}

impl Kernel for CpuKernel {
    fn blocks_per_multiprocessor(&self, shape: &Shape) -> Result<u32> {
        Ok(blocks_per_multiprocessor(shape))
    }

    fn parameter_sizes(&self) -> Option<&[usize]> {
        Some(&self.parameter_sizes)
    }
}
