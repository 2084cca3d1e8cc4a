//! What depends on a GPU's instruction set, which AMD calls its processor.

use std::ffi::CStr;

use super::runtime::{Gpu, query};
use crate::{Error, Result};

/// The hexadecimal digits of its name: gfx90a is `Processor(0x90a)`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Processor(pub u32);

impl Processor {
    pub fn of(gpu: Gpu) -> Result<Self> {
        // SAFETY: it writes only to its first argument. The runtime keeps this symbol for the struct
        // of ROCm 5, which is that of the bindings.
        let properties = unsafe { query!(hipGetDeviceProperties(gpu.0)) }?;
        let name = CStr::from_bytes_until_nul(bytemuck::cast_slice(&properties.gcnArchName));
        let name = name.unwrap_or_default().to_string_lossy();
        Self::named(&name).ok_or_else(|| Error(format!("the GPU is of an unknown kind, {name:?}")))
    }

    /// From a target such as `gfx90a:xnack-`.
    pub fn named(target: &str) -> Option<Self> {
        let digits = target.strip_prefix("gfx")?.split(':').next()?;
        u32::from_str_radix(digits, 16).ok().map(Self)
    }

    /// Whether it pairs its compute units into work-group processors, as Radeons do.
    pub fn is_rdna(self) -> bool {
        self.0 >= 0x1000
    }

    /// gfx90a, gfx942, gfx950 and their like.
    pub fn is_cdna2_or_later(self) -> bool {
        self.0 == 0x90a || (0x940..0x1000).contains(&self.0)
    }
}
