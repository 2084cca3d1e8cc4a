//! The machine that the doubles play, from the words of `DOUBLE_MACHINE`.
//!
//! | Word | Meaning |
//! |---|---|
//! | `gpus=N` | the host has N GPUs; by default 1 |
//! | `visible=N` | the process sees GPU N alone |
//! | `cgroup` | it may not open the others either |
//! | `island=N` | only GPUs within the same run of N have peer access |
//! | `pcie` | peers have no atomics |
//! | `mib=N` | a GPU's memory; by default 80 GiB |
//! | `granule_mib=N` | the granularity of virtual memory; by default 2 |
//! | `version=N` | the driver's version; by default CUDA 13.0 and ROCm 6.3 |
//! | `mps` | an MPS daemon runs |
//! | `no_vmm`, `no_rdma` | the GPU lacks virtual memory management, or GPUDirect RDMA |
//! | `unordered`, `no_flush` | a NIC's writes need a flush; the host cannot make one |
//! | `radeon` | an AMD GPU is a gfx1100, and not a gfx942 |
//! | `own_pids` | the process has a PID namespace to itself |
//! | `status=N` | HIP fails to start, with that status |

use crate::state::{Outcome, Refusal};

fn value(name: &str) -> Option<String> {
    let words = std::env::var("DOUBLE_MACHINE").unwrap_or_default();
    let mut pairs = words
        .split(' ')
        .map(|word| word.split_once('=').unwrap_or((word, "")));
    pairs.find(|pair| pair.0 == name).map(|pair| pair.1.into())
}

pub fn has(name: &str) -> bool {
    value(name).is_some()
}

pub fn number(name: &str) -> Option<usize> {
    value(name).map(|value| value.parse().expect("a number"))
}

pub fn memory_bytes() -> usize {
    number("mib").unwrap_or(80 << 10) << 20
}

/// A GPU, by its place in the host.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Gpu(pub usize);

impl Gpu {
    pub fn all() -> Vec<Self> {
        Vec::from_iter((0..number("gpus").unwrap_or(1)).map(Self))
    }

    /// By ordinal.
    pub fn visible() -> Vec<Self> {
        number("visible").map_or_else(Self::all, |only| vec![Self(only)])
    }

    pub fn of(ordinal: i32) -> Outcome<Self> {
        let found = Self::visible().get(ordinal as usize).copied();
        found.ok_or(Refusal::Misuse("the ordinal is a visible device's"))
    }

    pub fn is_denied(self) -> bool {
        has("cgroup") && !Self::visible().contains(&self)
    }

    pub fn reaches(self, other: Self) -> bool {
        number("island").is_none_or(|size| self.0 / size == other.0 / size)
    }

    pub fn has_atomics_on(self, other: Self) -> bool {
        self.reaches(other) && !has("pcie")
    }

    pub fn uuid(self) -> u128 {
        0x0123_4567_89ab_cdef_0011_2233_4455_6600 + self.0 as u128
    }

    pub fn bus_id(self) -> String {
        format!("0000:{:02x}:00.0", 0x1a + self.0)
    }
}
