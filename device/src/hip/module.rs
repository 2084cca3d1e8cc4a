//! Modules and their kernels. The runtime loads all of a module's code at once.

use std::sync::Arc;

use hip_sys::hiprt::{self as sys, hipFunction_attribute as Attribute};

use super::code_object::{Needs, needs_of};
use super::occupancy::blocks_per_multiprocessor;
use super::processor::Processor;
use super::runtime::{Gpu, call, query};
use crate::gpu::{loadable, symbol_name};
use crate::{Error, Kernel, Module, Result, Shape};

struct Loaded {
    gpu: Gpu,
    processor: Processor,
    raw: usize,
    /// The runtime keeps pointers into it.
    image: Vec<u64>,
}

impl Loaded {
    fn handle(&self) -> sys::hipModule_t {
        self.raw as sys::hipModule_t
    }
}

impl Drop for Loaded {
    fn drop(&mut self) {
        let _current = self.gpu.enter();
        // Unloading does not wait for the module's running kernels.
        let _ = self.gpu.synchronize();
        // SAFETY: no kernel refers to the module any more, and none is running.
        let _ = unsafe { call!(hipModuleUnload(self.handle())) };
    }
}

pub(super) struct HipModule(Arc<Loaded>);

impl HipModule {
    /// # Safety
    /// `code` is an offload bundle or a code object.
    pub unsafe fn load(gpu: Gpu, code: &[u8]) -> Result<Self> {
        let (image, processor) = (loadable(code), Processor::of(gpu)?);
        let _current = gpu.enter()?;
        // SAFETY: the caller gives a compiler's output for this back end.
        let raw = unsafe { query!(hipModuleLoadData(image.as_ptr().cast())) }? as usize;
        Ok(Self(Arc::new(Loaded {
            gpu,
            processor,
            raw,
            image,
        })))
    }
}

impl Module for HipModule {
    fn kernel(&self, name: &str) -> Result<Box<dyn Kernel>> {
        const MOST_THREADS: Attribute = Attribute::HIP_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK;
        let needs = needs_of(bytemuck::cast_slice(&self.0.image), self.0.processor, name);
        let name = symbol_name(name)?;
        let _current = self.0.gpu.enter()?;
        // SAFETY: the module is loaded, and the calls write only to their first argument.
        unsafe {
            let function = query!(hipModuleGetFunction(self.0.handle(), name.as_ptr()))?;
            Ok(Box::new(HipKernel {
                module: self.0.clone(),
                raw: function as usize,
                most_threads: query!(hipFuncGetAttribute(MOST_THREADS, function))? as u64,
                needs,
            }))
        }
    }

    fn variable(&self, name: &str) -> Result<u64> {
        let name = symbol_name(name)?;
        let _current = self.0.gpu.enter()?;
        let mut bytes = 0;
        // SAFETY: the module is loaded, and the call writes only to its first two arguments.
        let address = unsafe {
            query!(hipModuleGetGlobal(
                &mut bytes,
                self.0.handle(),
                name.as_ptr()
            ))
        };
        Ok(address? as u64)
    }
}

pub(super) struct HipKernel {
    module: Arc<Loaded>,
    raw: usize,
    most_threads: u64,
    /// In each code object that the runtime may have chosen.
    needs: Vec<Needs>,
}

impl HipKernel {
    pub fn handle(&self) -> sys::hipFunction_t {
        self.raw as sys::hipFunction_t
    }
}

impl Kernel for HipKernel {
    fn blocks_per_multiprocessor(&self, shape: &Shape) -> Result<u32> {
        if shape.block_threads() > self.most_threads {
            return Ok(0);
        }
        let blocks = |&needs| blocks_per_multiprocessor(self.module.processor, needs, shape);
        self.needs.iter().map(blocks).min().ok_or_else(|| {
            Error("the kernel's register counts cannot be read from its module: build it for this GPU, \
                   without --offload-compress".into())
        })
    }

    fn parameter_sizes(&self) -> Option<&[usize]> {
        // The runtime has no call for them.
        None
    }
}
