//! Modules and their kernels.

use std::ptr;
use std::sync::Arc;

use cudarc::driver::sys::{self, CUfunction_attribute as Attribute};

use super::context::{Context, call, query};
use crate::gpu::{loadable, symbol_name};
use crate::{Error, Kernel, Module, Result, Shape};

struct Loaded {
    context: Context,
    raw: usize,
}

impl Drop for Loaded {
    fn drop(&mut self) {
        let _current = self.context.enter();
        // SAFETY: no kernel refers to the module any more, and the driver waits for running ones.
        let _ = unsafe { call!(cuModuleUnload(self.raw as sys::CUmodule)) };
    }
}

pub(super) struct CudaModule(Arc<Loaded>);

impl CudaModule {
    /// # Safety
    /// `code` is a fatbin, a cubin or PTX.
    pub unsafe fn load(context: Context, code: &[u8]) -> Result<Self> {
        let image = loadable(code);
        let _current = context.enter()?;
        // SAFETY: the caller gives a compiler's output for this back end.
        let raw = unsafe { query!(cuModuleLoadData(image.as_ptr().cast())) }? as usize;
        Ok(Self(Arc::new(Loaded { context, raw })))
    }
}

impl Module for CudaModule {
    fn kernel(&self, name: &str) -> Result<Box<dyn Kernel>> {
        let name = symbol_name(name)?;
        let _current = self.0.context.enter()?;
        // SAFETY: the module is loaded, and the calls write only to their result arguments.
        unsafe {
            let function = query!(cuModuleGetFunction(
                self.0.raw as sys::CUmodule,
                name.as_ptr()
            ))?;
            const FIRST_WITH_PARAMETER_INFO: i32 = 12040;
            let driver = query!(cuDriverGetVersion())?;
            let parameter_sizes = (driver >= FIRST_WITH_PARAMETER_INFO).then(|| {
                let size_of_parameter = |index| {
                    let (mut offset, mut size) = (0, 0);
                    call!(cuFuncGetParamInfo(function, index, &mut offset, &mut size))
                        .ok()
                        .map(|()| size)
                };
                (0..).map_while(size_of_parameter).collect()
            });
            let most_threads = query!(cuFuncGetAttribute(
                Attribute::CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK,
                function
            ))? as u64;
            const FIRST_TO_CAPTURE_EARLY_STARTS: i32 = 12030;
            const FIRST_PTX_TO_AWAIT_KERNELS: i32 = 90;
            let ptx = query!(cuFuncGetAttribute(
                Attribute::CU_FUNC_ATTRIBUTE_PTX_VERSION,
                function
            ))?;
            Ok(Box::new(CudaKernel {
                can_start_early: driver >= FIRST_TO_CAPTURE_EARLY_STARTS
                    && ptx >= FIRST_PTX_TO_AWAIT_KERNELS,
                module: self.0.clone(),
                raw: function as usize,
                most_threads,
                parameter_sizes,
            }))
        }
    }

    fn variable(&self, name: &str) -> Result<u64> {
        let name = symbol_name(name)?;
        let _current = self.0.context.enter()?;
        // SAFETY: the module is loaded, and the size is optional.
        unsafe {
            query!(cuModuleGetGlobal_v2(
                ptr::null_mut(),
                self.0.raw as sys::CUmodule,
                name.as_ptr()
            ))
        }
    }
}

#[derive(Clone)]
pub(super) struct CudaKernel {
    module: Arc<Loaded>,
    raw: usize,
    most_threads: u64,
    pub can_start_early: bool,
    parameter_sizes: Option<Vec<usize>>,
}

impl CudaKernel {
    /// The function, allowed as much shared memory as `shape` asks for. Its context is current.
    pub fn prepared_for(&self, shape: &Shape) -> Result<sys::CUfunction> {
        const LIMIT: Attribute = Attribute::CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES;
        let function = self.raw as sys::CUfunction;
        // SAFETY: the module is loaded.
        unsafe {
            if shape.shared_bytes > 0
                && shape.shared_bytes > query!(cuFuncGetAttribute(LIMIT, function))? as u32
            {
                call!(cuFuncSetAttribute(
                    function,
                    LIMIT,
                    shape.shared_bytes as i32
                ))
                .map_err(Error::at(&format!(
                    "asking for {} bytes of shared memory",
                    shape.shared_bytes
                )))?;
            }
        }
        Ok(function)
    }
}

impl Kernel for CudaKernel {
    fn blocks_per_multiprocessor(&self, shape: &Shape) -> Result<u32> {
        if shape.block_threads() > self.most_threads {
            return Ok(0);
        }
        let _current = self.module.context.enter()?;
        let (function, threads) = (self.prepared_for(shape)?, shape.block_threads() as i32);
        // SAFETY: it writes only to its first argument.
        let blocks = unsafe {
            query!(cuOccupancyMaxActiveBlocksPerMultiprocessor(
                function,
                threads,
                shape.shared_bytes as usize
            ))
        };
        Ok(blocks? as u32)
    }

    fn parameter_sizes(&self) -> Option<&[usize]> {
        self.parameter_sizes.as_deref()
    }
}
