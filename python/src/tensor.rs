//! Finds the elements of PyTorch's tensors.
//!
//! Each method of a tensor takes a noticeable part of a kernel launch, and `__dlpack__` more than
//! one. So a usual tensor is read in one step, through DLPack's table of C functions.

use pyo3::exceptions::{PyTypeError, PyValueError};
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::PyDict;

use crate::dlpack::Viewer;
use crate::dtype::{self, DTYPES, Dtype};
use crate::operand::{Elements, Place, not_contiguous};

struct Torch {
    tensor: Py<PyAny>,
    viewer: Option<Viewer>,
    dtypes: Vec<(Py<PyAny>, &'static Dtype)>,
}

impl Torch {
    /// `None` until the program has imported it.
    fn get(py: Python<'_>) -> PyResult<Option<&'static Self>> {
        static TORCH: PyOnceLock<Torch> = PyOnceLock::new();
        static MODULES: PyOnceLock<Py<PyDict>> = PyOnceLock::new();
        if let Some(torch) = TORCH.get(py) {
            return Ok(Some(torch));
        }
        let modules = MODULES.import(py, "sys", "modules")?;
        let Some(module) = modules.get_item(intern!(py, "torch"))? else {
            return Ok(None);
        };
        let Some(tensor) = module.getattr_opt("Tensor")? else {
            return Ok(None);
        };
        let find = |dtype: &'static Dtype| Some((module.getattr(dtype.name).ok()?.unbind(), dtype));
        let dtypes = DTYPES.iter().filter_map(find).collect();
        let torch = Self {
            viewer: Viewer::of(&tensor)?,
            tensor: tensor.unbind(),
            dtypes,
        };
        Ok(Some(TORCH.get_or_init(py, || torch)))
    }
}

/// `None` if it is no tensor. Errors call it `name`.
pub(crate) fn describe(
    name: &str,
    tensor: &Bound<'_, PyAny>,
) -> PyResult<Option<(Elements, Place)>> {
    let py = tensor.py();
    let Some(torch) = Torch::get(py)? else {
        return Ok(None);
    };
    if let Some((elements, place)) = torch.viewer.as_ref().and_then(|viewer| viewer.view(tensor))
        && is_shown_truly(elements.2)
        && has_memory(tensor, elements)?
    {
        return Ok(Some((elements, place)));
    }
    let is_tensor = tensor.is_instance(torch.tensor.bind(py))?;
    is_tensor.then(|| ask(name, tensor, torch)).transpose()
}

/// A view hides a pending conjugation, and shows integers of under 8 bits as bytes.
fn is_shown_truly(dtype: &Dtype) -> bool {
    !matches!((dtype.kind, dtype.size), ('c', _) | ('i' | 'u', 1))
}

/// A tensor without memory gives 0 or its offset for an address.
fn has_memory(tensor: &Bound<'_, PyAny>, (address, _, dtype): Elements) -> PyResult<bool> {
    const BEYOND_ANY_OFFSET: u64 = 1 << 40;
    if address >= BEYOND_ANY_OFFSET {
        return Ok(true);
    }
    let offset = tensor.call_method0(intern!(tensor.py(), "storage_offset"))?;
    Ok(address != 0 && address != offset.extract::<u64>()? * dtype.size as u64)
}

/// The way for any tensor, which also says what is wrong with one.
fn ask(name: &str, tensor: &Bound<'_, PyAny>, torch: &Torch) -> PyResult<(Elements, Place)> {
    let py = tensor.py();
    let given = tensor.getattr(intern!(py, "dtype"))?;
    let known = torch.dtypes.iter().find(|(dtype, _)| dtype.is(&given));
    let dtype = known.ok_or_else(|| dtype::unknown(&given.to_string()))?.1;
    let ask = |method| tensor.call_method0(method);
    if !ask(intern!(py, "is_contiguous"))?.is_truthy()?
        || dtype.kind == 'c' && ask(intern!(py, "is_conj"))?.is_truthy()?
    {
        return Err(not_contiguous(name));
    }
    let address = ask(intern!(py, "data_ptr"))?.extract()?;
    let count = ask(intern!(py, "numel"))?.extract()?;
    let place = if tensor.getattr(intern!(py, "is_cuda"))?.is_truthy()? {
        Place::Gpu(Some(ask(intern!(py, "get_device"))?.extract()?))
    } else if tensor.getattr(intern!(py, "is_cpu"))?.is_truthy()? {
        Place::Host
    } else {
        let device = tensor.getattr("device")?;
        return Err(PyValueError::new_err(format!("{name} is on {device}")));
    };
    if count > 0 && !has_memory(tensor, (address, count, dtype))? {
        let class = tensor.get_type().name()?;
        let problem = format!("{name} is a {class}, which has no memory of its own");
        return Err(PyTypeError::new_err(problem));
    }
    Ok(((address, count, dtype), place))
}
