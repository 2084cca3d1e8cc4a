//! A module for the CPU is a shared object, loaded from memory.

use std::fs::File;
use std::io::Write;
use std::os::fd::AsRawFd;
use std::sync::Arc;

use libloading::os::unix::{Library, RTLD_LOCAL, RTLD_NOW};
use rocshmem_abi as abi;
use rustix::fs::{MemfdFlags, memfd_create};

use super::block;
use crate::{Error, Kernel, Module, Result, Shape};

/// With the limits below, this bounds a launch's OS threads and fiber stacks.
pub(super) const MULTIPROCESSORS: u32 = 8;
const BLOCKS_PER_MULTIPROCESSOR: u64 = 4;
const THREADS_PER_MULTIPROCESSOR: u64 = 1024;

struct Loaded {
    library: Library,
    /// The loader knows objects by path, so the descriptor's number must not be reused meanwhile.
    _file: File,
}

/// A loaded shared object. Each load is a separate copy, with its own variables.
pub struct CpuModule(Arc<Loaded>);

impl CpuModule {
    /// Loads the build helper's output for the CPU.
    ///
    /// # Safety
    /// As [`Device::load`](crate::Device::load).
    pub unsafe fn load(code: &[u8]) -> Result<Self> {
        let fd = memfd_create("rocshmem-module", MemfdFlags::CLOEXEC);
        let mut file = File::from(fd.map_err(Error::at("memfd_create"))?);
        file.write_all(code)
            .map_err(Error::at("writing a module to memory"))?;
        let path = format!("/proc/self/fd/{}", file.as_raw_fd());
        // SAFETY: the caller vouches for the code, its initializers included.
        let library =
            unsafe { Library::open(Some(&path), RTLD_NOW | RTLD_LOCAL) }.map_err(|error| {
                let cause = std::error::Error::source(&error).unwrap_or(&error);
                Error(format!("loading a module: {cause}"))
            })?;
        Ok(Self(Arc::new(Loaded {
            library,
            _file: file,
        })))
    }

    /// As [`Module::kernel`], with its type known.
    pub fn cpu_kernel(&self, name: &str) -> Result<CpuKernel> {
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
        Ok(CpuKernel {
            entry,
            parameter_sizes: sizes.into(),
            _module: self.0.clone(),
        })
    }
}

impl Module for CpuModule {
    fn kernel(&self, name: &str) -> Result<Box<dyn Kernel>> {
        Ok(Box::new(self.cpu_kernel(name)?))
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
    /// Runs the kernel on the calling thread, as a grid of one thread.
    ///
    /// # Safety
    /// As [`Stream::launch`](crate::Stream::launch).
    pub unsafe fn call(&self, arguments: &[&[u8]]) {
        const MOST_ARGUMENTS: usize = 16;
        let mut addresses = [std::ptr::null(); MOST_ARGUMENTS];
        for (index, argument) in arguments.iter().enumerate() {
            addresses[index] = argument.as_ptr();
        }
        // SAFETY: the caller's promise.
        unsafe { block::run_alone(self.entry, addresses.as_ptr()) }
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
