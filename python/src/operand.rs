//! The arrays that calls are given: ours, PyTorch's, and any with the CUDA array interface or the
//! buffer protocol.

use pyo3::buffer::PyUntypedBuffer;
use pyo3::exceptions::{PyTypeError, PyValueError};
use pyo3::intern;
use pyo3::prelude::*;
use rocshmem::{LocalSlice, SymSlice};

use crate::dtype::{self, Dtype};
use crate::job::Job;
use crate::memory::Memory;
use crate::tensor;

/// Their address, count and type.
pub(crate) type Elements = (u64, usize, &'static Dtype);

/// Contiguous elements, which stay in place while this lives.
pub(crate) struct Operand {
    /// What errors call it.
    pub name: &'static str,
    pub address: u64,
    pub count: usize,
    pub dtype: &'static Dtype,
    pub place: Place,
    is_read_only: bool,
    _owner: Owner,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Place {
    Host,
    /// With its ordinal, if the array tells.
    Gpu(Option<usize>),
}

#[expect(dead_code, reason = "it is only kept")]
enum Owner {
    Object(Py<PyAny>),
    Buffer(PyUntypedBuffer),
}

impl Operand {
    /// One that the call only reads.
    pub fn of(name: &'static str, object: &Bound<'_, PyAny>) -> PyResult<Self> {
        let py = object.py();
        if let Ok(memory) = object.cast::<Memory>() {
            let memory = memory.get();
            let (address, count, dtype) = (memory.address, memory.count, memory.dtype);
            let place = memory.gpu.map_or(Place::Host, |gpu| Place::Gpu(Some(gpu)));
            return Ok(Self::new(name, object, (address, count, dtype), place));
        }
        if let Some((elements, place)) = tensor::describe(name, object)? {
            return Ok(Self::new(name, object, elements, place));
        }
        match object.getattr_opt(intern!(py, "__cuda_array_interface__"))? {
            Some(interface) => Self::of_cuda_array(name, object, &interface),
            None => Self::of_buffer(name, object),
        }
    }

    /// One that the call writes.
    pub fn writable(name: &'static str, object: &Bound<'_, PyAny>) -> PyResult<Self> {
        let operand = Self::of(name, object)?;
        match operand.is_read_only {
            true => Err(PyValueError::new_err(format!("{name} is read-only"))),
            false => Ok(operand),
        }
    }

    fn new(
        name: &'static str,
        object: &Bound<'_, PyAny>,
        (address, count, dtype): Elements,
        place: Place,
    ) -> Self {
        Self {
            name,
            address,
            count,
            dtype,
            place,
            is_read_only: false,
            _owner: Owner::Object(object.clone().unbind()),
        }
    }

    fn of_cuda_array(
        name: &'static str,
        array: &Bound<'_, PyAny>,
        interface: &Bound<'_, PyAny>,
    ) -> PyResult<Self> {
        let typestr: String = interface.get_item("typestr")?.extract()?;
        let known = typestr.strip_prefix(['<', '|', '=']).and_then(|rest| {
            let mut letters = rest.chars();
            Dtype::of_kind(letters.next()?, letters.as_str().parse().ok()?)
        });
        let dtype = match known {
            Some(dtype) => dtype,
            None => Dtype::named(array.getattr("dtype")?.str()?.to_str()?)?,
        };
        let shape: Vec<usize> = interface.get_item("shape")?.extract()?;
        let strides: Option<Vec<isize>> = interface.call_method1("get", ("strides",))?.extract()?;
        let count = shape.iter().product();
        let mut next = dtype.size;
        for (&extent, &stride) in shape.iter().zip(&strides.unwrap_or_default()).rev() {
            if count > 0 && extent > 1 && stride != next as isize {
                return Err(not_contiguous(name));
            }
            next *= extent;
        }
        let (address, is_read_only) = interface.get_item("data")?.extract()?;
        // The interface does not name the GPU. CuPy's and JAX's arrays do.
        let id = array.getattr("device").and_then(|it| it.getattr("id"));
        let place = Place::Gpu(id.and_then(|id| id.extract()).ok());
        Ok(Self {
            is_read_only,
            ..Self::new(name, array, (address, count, dtype), place)
        })
    }

    fn of_buffer(name: &'static str, object: &Bound<'_, PyAny>) -> PyResult<Self> {
        let py = object.py();
        // The buffer of an array without dimensions has no shape, which PyO3 refuses.
        let is_scalar = (object.getattr_opt(intern!(py, "ndim"))?).is_some_and(|it| {
            it.extract::<usize>()
                .is_ok_and(|dimensions| dimensions == 0)
        });
        let buffer = match is_scalar {
            true => pyo3::types::PyMemoryView::from(object).and_then(|view| {
                let format = view.getattr("format")?;
                let bytes = view.call_method1("cast", ("B",))?;
                PyUntypedBuffer::get(&bytes.call_method1("cast", (format,))?)
            }),
            false => PyUntypedBuffer::get(object),
        };
        let buffer = buffer.map_err(|cause| {
            let error = PyTypeError::new_err(format!("{name} is no array of numbers ({cause})"));
            error.set_cause(py, Some(cause));
            error
        })?;
        let format = buffer.format().to_string_lossy();
        let kind = match format.trim_start_matches(['<', '@', '=']) {
            "?" => 'b',
            "b" | "h" | "i" | "l" | "q" | "n" => 'i',
            "B" | "H" | "I" | "L" | "Q" | "N" | "c" => 'u',
            "e" | "f" | "d" => 'f',
            "Zf" | "Zd" => 'c',
            _ => 'V',
        };
        let dtype = Dtype::of_kind(kind, buffer.item_size())
            .ok_or_else(|| dtype::unknown(&format!("of {name}, whose format is {format:?},")))?;
        if !buffer.is_c_contiguous() {
            return Err(not_contiguous(name));
        }
        Ok(Self {
            name,
            address: buffer.buf_ptr() as u64,
            count: buffer.item_count(),
            dtype,
            place: Place::Host,
            is_read_only: buffer.readonly(),
            _owner: Owner::Buffer(buffer),
        })
    }

    pub fn bytes(&self) -> usize {
        self.count * self.dtype.size
    }

    /// Its bytes, if they are in the heap.
    pub fn in_heap<'a>(&'a self, job: &'a Job) -> Option<SymSlice<'a, u8>> {
        // SAFETY: an array in the heap keeps its allocation, which is then not reused before the
        // device has finished the work that was queued meanwhile.
        unsafe { job.extension.slice_at(self.address, self.bytes()) }
    }

    pub fn symmetric<'a>(&'a self, job: &'a Job) -> PyResult<SymSlice<'a, u8>> {
        self.in_heap(job).ok_or_else(|| {
            PyValueError::new_err(format!(
                "{} is not symmetric: it must be part of an array that this world has allocated",
                self.name
            ))
        })
    }

    /// Its bytes as the caller's side of a call on a stream. With `is_plain`, as if outside the heap.
    pub fn local<'a>(&'a self, job: &'a Job, is_plain: bool) -> PyResult<LocalSlice<'a, u8>> {
        match self.in_heap(job) {
            Some(slice) if !is_plain => return Ok(slice.into()),
            Some(_) => {}
            None => self.check_place(job, false)?,
        }
        // SAFETY: it is on the PE's device. `Queue::keep` holds it for our streams, and on the
        // program's own its allocator does, as for any kernel.
        Ok(unsafe { job.extension.plain_slice(self.address, self.bytes()) })
    }

    /// Checks that it is on the PE's device, or where that is allowed on the host.
    pub fn check_place(&self, job: &Job, allows_host: bool) -> PyResult<()> {
        let is_right = match (self.place, job.gpu()) {
            (Place::Host, gpu) => allows_host || gpu.is_none(),
            (Place::Gpu(ordinal), Some(gpu)) => ordinal.is_none_or(|ordinal| ordinal == gpu),
            (Place::Gpu(_), None) => false,
        };
        let describe = |place| match place {
            Place::Host => "cpu".into(),
            Place::Gpu(None) => "a GPU".into(),
            Place::Gpu(Some(ordinal)) => format!("cuda:{ordinal}"),
        };
        let own = job.gpu().map_or(Place::Host, |gpu| Place::Gpu(Some(gpu)));
        is_right.then_some(()).ok_or_else(|| {
            let (name, place, own) = (self.name, describe(self.place), describe(own));
            PyValueError::new_err(format!("{name} is on {place}, but the world is on {own}"))
        })
    }

    /// Checks that it has the dtype of `other`, and `count` elements.
    pub fn check_like(&self, other: &Self, count: usize) -> PyResult<()> {
        let (name, others) = (self.name, other.name);
        if !std::ptr::eq(self.dtype, other.dtype) {
            let (own, wanted) = (self.dtype.name, other.dtype.name);
            let problem = format!("{name} has the dtype {own}, but {others} has {wanted}");
            return Err(PyTypeError::new_err(problem));
        }
        if self.count != count {
            return Err(PyValueError::new_err(format!(
                "{name} has {} elements, but needs {count} for the {} of {others}",
                self.count, other.count
            )));
        }
        Ok(())
    }
}

pub(crate) fn not_contiguous(name: &str) -> PyErr {
    PyValueError::new_err(format!("{name} is not contiguous in C order"))
}
