//! Choosing a back end at run time.

use std::fmt;
use std::sync::Arc;

use crate::{Device, Driver, Error, Result};

/// A kind of device.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Backend {
    /// NVIDIA GPUs.
    Cuda,
    /// AMD GPUs.
    Hip,
    /// The host's processor.
    Cpu,
}

impl Backend {
    /// All back ends, in order of preference.
    pub const ALL: [Self; 3] = [Self::Cuda, Self::Hip, Self::Cpu];

    /// The back end's driver. Nothing is loaded before one of its methods is called.
    ///
    /// # Errors
    /// Its Cargo feature is off.
    pub fn driver(self) -> Result<&'static dyn Driver> {
        match self {
            #[cfg(feature = "cuda")]
            Self::Cuda => Ok(&crate::cuda::CudaDriver),
            #[cfg(feature = "hip")]
            Self::Hip => Ok(&crate::hip::HipDriver),
            Self::Cpu => Ok(&CpuDriver),
            #[allow(unreachable_patterns, reason = "it depends on the features")]
            _ => Err(Error(format!(
                "this program was built without the `{self}` feature"
            ))),
        }
    }

    /// Whether the kernel offers such a GPU, even if this program cannot use it.
    pub fn has_device_node(self) -> bool {
        match self {
            Self::Cuda => std::path::Path::new("/dev/nvidiactl").exists(),
            Self::Hip => std::path::Path::new("/dev/kfd").exists(),
            Self::Cpu => false,
        }
    }
}

impl fmt::Display for Backend {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.pad(match self {
            Self::Cuda => "cuda",
            Self::Hip => "hip",
            Self::Cpu => "cpu",
        })
    }
}

struct CpuDriver;

impl Driver for CpuDriver {
    fn devices(&self) -> Result<Vec<String>> {
        Ok(vec![crate::cpu::NAME.into()])
    }

    fn chosen(&self) -> Option<crate::Choice> {
        None
    }

    fn open(&self, choice: crate::Choice, cpu_wave_size: u32) -> Result<Arc<dyn Device>> {
        Ok(Arc::new(crate::cpu::CpuDevice::new(
            cpu_wave_size,
            choice.plays_gpu,
        )))
    }
}
