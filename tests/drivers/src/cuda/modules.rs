//! Modules. Any image loads, with every kernel and variable that is asked for. Kernels do nothing.

use std::collections::BTreeMap;
use std::ffi::{CStr, CString, c_char};

use cudarc::driver::sys::CUlaunchConfig;
use rustix::param::page_size;

use crate::memory::Mapping;
use crate::state::{INVALID_VALUE, alive, fail_if, require};

/// A kernel's handle is its module's.
pub(super) struct ModuleState {
    context: usize,
    variables: BTreeMap<CString, u64>,
}

entry_points! {
    fn cuModuleLoadData(state, module: &mut usize, _image: usize) {
        let (context, variables) = (state.cuda.current()?, BTreeMap::new());
        *module = state.cuda.new_handle();
        state.cuda.modules.insert(*module, ModuleState { context, variables });
    }

    fn cuModuleUnload(state, module: usize) {
        for address in alive(state.cuda.modules.remove(&module))?.variables.into_values() {
            state.memory.remove(address)?;
        }
    }

    fn cuModuleGetGlobal_v2(state, address: &mut u64, _bytes: usize, module: usize, name: *const c_char) {
        let gpu = state.cuda.current_gpu()?;
        let module = alive(state.cuda.modules.get_mut(&module))?;
        // SAFETY: the caller gives a terminated string.
        let name = unsafe { CStr::from_ptr(name) };
        if !module.variables.contains_key(name) {
            let (backing, context) = (state.memory.create(gpu, page_size(), false, false)?, Some(module.context));
            let start = state.memory.place(Mapping { backing, access: vec![gpu], context })?;
            if name == c"rocshmem_module_info" {
                // SAFETY: the range is not the host's.
                unsafe { state.memory.write(gpu, start, &rocshmem_abi::HASH.to_le_bytes()) }?;
            }
            module.variables.insert(name.into(), start);
        }
        *address = module.variables[name];
    }

    fn cuModuleGetLoadingMode(_, mode: &mut u32) {
        *mode = cudarc::driver::sys::CUmoduleLoadingMode::CU_MODULE_EAGER_LOADING as u32;
    }

    fn cuModuleGetFunction(state, function: &mut usize, module: usize, _name: usize) {
        *function = alive(state.cuda.modules.get(&module)).map(|_| module)?;
    }

    fn cuFuncGetParamInfo(_, _function: usize, _index: usize, _offset: usize, _size: usize) {
        fail_if(true, INVALID_VALUE)?;
    }

    fn cuFuncGetAttribute(state, value: &mut i32, _attribute: u32, function: usize) {
        *value = alive(state.cuda.modules.get(&function)).map(|_| 1024)?;
    }

    fn cuLaunchKernelEx(state, config: &CUlaunchConfig, function: usize, _arguments: usize, _extra: usize) {
        let context = alive(state.cuda.modules.get(&function))?.context;
        require(context == state.cuda.current()?, "the kernel is of the current context")?;
        state.cuda.enqueue(config.hStream as usize)?;
    }
}
