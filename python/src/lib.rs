//! The native module of the Python package, `rocshmem._native`.
//!
//! It checks operands, releases the GIL and turns errors into exceptions. The public classes are in
//! `python/rocshmem/`, and `_native.pyi` there has this module's types.

mod collectives;
mod command;
mod dlpack;
mod dtype;
mod errors;
mod experts;
mod job;
mod kernels;
mod memory;
mod operand;
mod reclaim;
mod rma;
mod stream;
mod team;
mod tensor;
mod triton;
mod words;
mod world;

#[pyo3::pymodule]
mod _native {
    #[pymodule_export]
    use crate::collectives::{
        all_gather, all_gather_v, all_to_all, all_to_all_strided, all_to_all_v, barrier, broadcast,
        reduce,
    };
    #[pymodule_export]
    use crate::command::command;
    #[pymodule_export]
    use crate::experts::{LowLatency, Normal};
    #[pymodule_export]
    use crate::kernels::{Kernel, compile, compiler_variables, context_bytes, image_for, load};
    #[pymodule_export]
    use crate::memory::Memory;
    #[pymodule_export]
    use crate::rma::{fence, get, put, quiet};
    #[pymodule_export]
    use crate::stream::Stream;
    #[pymodule_export]
    use crate::team::Team;
    #[pymodule_export]
    use crate::triton::{BoundContext, triton_calls};
    #[pymodule_export]
    use crate::words::{atomic, signal, test, wait_until};
    #[pymodule_export]
    use crate::world::{World, host_id, unique_id};

    #[pymodule_export]
    const VERSION: &str = env!("CARGO_PKG_VERSION");
}
