//! Exports memory as a DLPack capsule, and views arrays through their class's table of C functions.
//! The structs have the layout of `dlpack.h`.

use std::ffi::{CStr, c_void};
use std::mem::MaybeUninit;
use std::ptr::NonNull;
use std::sync::Arc;

use pyo3::ffi;
use pyo3::prelude::*;
use pyo3::types::PyCapsule;
use rocshmem::Backend;

use crate::dtype::DTYPES;
use crate::memory::{Keeper, Memory};
use crate::operand::{Elements, Place};

const CPU: i32 = 1;
const CUDA: i32 = 2;
const ROCM: i32 = 10;

#[repr(C)]
pub(crate) struct Device {
    pub kind: i32,
    pub id: i32,
}

impl Device {
    pub fn of(memory: &Memory) -> Self {
        let kind = match memory.backend {
            Backend::Cpu => CPU,
            Backend::Cuda => CUDA,
            Backend::Hip => ROCM,
        };
        let id = memory.gpu.unwrap_or(0) as i32;
        Self { kind, id }
    }
}

#[repr(C)]
struct Tensor {
    data: u64,
    device: Device,
    dimensions: i32,
    code: u8,
    bits: u8,
    lanes: u16,
    shape: *const i64,
    strides: *const i64,
    byte_offset: u64,
}

#[repr(C)]
struct Unversioned {
    tensor: Tensor,
    context: *mut c_void,
    deleter: unsafe extern "C" fn(*mut Self),
}

#[repr(C)]
struct Versioned {
    version: [u32; 2],
    context: *mut c_void,
    deleter: unsafe extern "C" fn(*mut Self),
    flags: u64,
    tensor: Tensor,
}

trait Managed: Sized {
    /// The capsule's name until a consumer takes it over.
    const NAME: &'static CStr;
}

impl Managed for Unversioned {
    const NAME: &'static CStr = c"dltensor";
}

impl Managed for Versioned {
    const NAME: &'static CStr = c"dltensor_versioned";
}

/// A managed tensor, and after it what that points to.
#[repr(C)]
struct Export<M> {
    managed: M,
    _parts: (Vec<i64>, Vec<i64>, Arc<Keeper>),
}

/// # Safety
/// `managed` starts a boxed [`Export`], which nobody uses any more.
unsafe extern "C" fn delete<M>(managed: *mut M) {
    // SAFETY: the caller vouches for it.
    drop(unsafe { Box::from_raw(managed.cast::<Export<M>>()) });
}

/// # Safety
/// `capsule` is one that [`wrap`] made for `M`, and is being destroyed.
unsafe extern "C" fn delete_if_unused<M: Managed>(capsule: *mut ffi::PyObject) {
    // SAFETY: a consumer renames the capsule when it takes over the deletion.
    unsafe {
        if ffi::PyCapsule_IsValid(capsule, M::NAME.as_ptr()) != 0 {
            delete::<M>(ffi::PyCapsule_GetPointer(capsule, M::NAME.as_ptr()).cast());
        }
    }
}

fn wrap<M: Managed>(py: Python<'_>, export: Export<M>) -> PyResult<Bound<'_, PyCapsule>> {
    let pointer = NonNull::from(Box::leak(Box::new(export))).cast();
    let destructor: ffi::PyCapsule_Destructor = delete_if_unused::<M>;
    // SAFETY: the box lives until the capsule or its consumer deletes it.
    unsafe { PyCapsule::new_with_pointer_and_destructor(py, pointer, M::NAME, Some(destructor)) }
}

pub(crate) fn export<'py>(
    py: Python<'py>,
    memory: &Memory,
    shape: Vec<i64>,
    is_versioned: bool,
) -> PyResult<Bound<'py, PyCapsule>> {
    let stride = |axis: usize| shape[axis + 1..].iter().product::<i64>();
    let strides = Vec::from_iter((0..shape.len()).map(stride));
    let tensor = Tensor {
        data: memory.address,
        device: Device::of(memory),
        dimensions: shape.len() as i32,
        code: memory.dtype.code,
        bits: (memory.dtype.size * 8) as u8,
        lanes: 1,
        shape: shape.as_ptr(),
        strides: strides.as_ptr(),
        byte_offset: 0,
    };
    let (context, _parts) = (
        std::ptr::null_mut(),
        (shape, strides, memory.keeper.clone()),
    );
    if is_versioned {
        let managed = Versioned {
            version: [1, 1],
            context,
            deleter: delete,
            flags: 0,
            tensor,
        };
        return wrap(py, Export { managed, _parts });
    }
    let managed = Unversioned {
        tensor,
        context,
        deleter: delete,
    };
    wrap(py, Export { managed, _parts })
}

type View = unsafe extern "C" fn(*mut ffi::PyObject, *mut Tensor) -> i32;

/// The start of a `DLPackExchangeAPI`.
#[repr(C)]
struct ExchangeApi {
    version: [u32; 2],
    _others: [*const c_void; 4],
    view: Option<View>,
}

/// Views the arrays of exactly one class.
pub(crate) struct Viewer {
    class: Py<PyAny>,
    view: View,
}

impl Viewer {
    /// `None` if the class has no such function.
    pub fn of(class: &Bound<'_, PyAny>) -> PyResult<Option<Self>> {
        let Some(capsule) = class.getattr_opt("__dlpack_c_exchange_api__")? else {
            return Ok(None);
        };
        let table = (capsule.cast::<PyCapsule>()?).pointer_checked(Some(c"dlpack_exchange_api"))?;
        let table = table.cast::<ExchangeApi>().as_ptr();
        // SAFETY: a capsule of that name has a table that lives as long as the process. All versions
        // start with their number.
        let view = unsafe { ((*table).version[0] == 1).then(|| (*table).view) };
        let class = class.clone().unbind();
        Ok(view.flatten().map(|view| Self { class, view }))
    }

    /// `None` unless it has elements of one of our types, in C order, on a CPU or a GPU.
    pub fn view(&self, array: &Bound<'_, PyAny>) -> Option<(Elements, Place)> {
        if array.get_type_ptr().cast() != self.class.as_ptr() {
            return None;
        }
        let mut tensor = MaybeUninit::uninit();
        // SAFETY: the array is of the function's class, and this thread has the GIL.
        if unsafe { (self.view)(array.as_ptr(), tensor.as_mut_ptr()) } != 0 {
            drop(PyErr::take(array.py()));
            return None;
        }
        // SAFETY: the call has filled it in.
        let tensor = unsafe { tensor.assume_init() };
        let mut count = 1;
        for axis in (0..tensor.dimensions as usize).rev() {
            // SAFETY: both have an entry for each dimension, until Python code runs again.
            let [extent, stride] =
                [tensor.shape, tensor.strides].map(|it| unsafe { *it.add(axis) });
            count = (extent == 1 || stride == count).then(|| count * extent)?;
        }
        let kind = (tensor.code, usize::from(tensor.bits), tensor.lanes);
        let dtype = DTYPES.iter().find(|it| (it.code, 8 * it.size, 1) == kind)?;
        let place = match tensor.device.kind {
            CPU => Place::Host,
            CUDA | ROCM => Place::Gpu(Some(tensor.device.id as usize)),
            _ => return None,
        };
        let address = tensor.data + tensor.byte_offset;
        Some(((address, count as usize, dtype), place))
    }
}
