//! The calls of libmlx5 that `rdma-mummy-sys` declares no wrapper for.

use std::ffi::c_int;
use std::sync::LazyLock;

use libloading::Library;
use rdma_mummy_sys as sys;

use crate::{Error, Result};

type IsSupported = unsafe extern "C" fn(*mut sys::ibv_device) -> bool;
type CreateCq = unsafe extern "C" fn(
    *mut sys::ibv_context,
    *mut sys::ibv_cq_init_attr_ex,
    *mut sys::mlx5dv_cq_init_attr,
) -> *mut sys::ibv_cq_ex;
type InitObj = unsafe extern "C" fn(*mut sys::mlx5dv_obj, u64) -> c_int;

pub(super) struct Mlx5Library {
    pub is_supported: IsSupported,
    pub create_cq: CreateCq,
    pub init_obj: InitObj,
    _library: Library,
}

impl Mlx5Library {
    pub fn get() -> Result<&'static Self> {
        static LOADED: LazyLock<Result<Mlx5Library>> = LazyLock::new(|| {
            Mlx5Library::load().map_err(Error::at("loading libmlx5.so.1 (ibverbs-providers)"))
        });
        LOADED.as_ref().map_err(Clone::clone)
    }

    fn load() -> std::result::Result<Self, libloading::Error> {
        // SAFETY: the library's initializers only register it as a provider. The types are those
        // of `mlx5dv.h`, and the library is never unloaded.
        unsafe {
            let library = Library::new("libmlx5.so.1")?;
            Ok(Self {
                is_supported: *library.get("mlx5dv_is_supported")?,
                create_cq: *library.get("mlx5dv_create_cq")?,
                init_obj: *library.get("mlx5dv_init_obj")?,
                _library: library,
            })
        }
    }
}
