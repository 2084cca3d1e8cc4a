//! The results of `rocshmem bench`, and their plot. Reading them needs no runtime and no kernels.

mod plot;

use serde::{Deserialize, Serialize};

pub use plot::plot;

/// The group whose cases have a result for each of many sizes.
pub const SWEEP_GROUP: &str = "sweep";

/// The result of a case, or of one size of a sweep: a line of `rocshmem bench --json`.
#[derive(Clone, Debug, Default, Deserialize, Serialize)]
pub struct Measurement {
    /// The case's name.
    pub case: String,
    /// `us` and `ns` are times; any other unit is a rate.
    pub unit: String,
    /// Our figure.
    pub ours: f64,
    /// The baseline's figure, if it ran.
    pub baseline: Option<f64>,
    /// How many times better our figure is.
    pub speedup: Option<f64>,
    /// The device's name.
    pub device: String,
    /// The number of GPUs among which the PEs are spread, which is 0 on the CPU.
    pub gpus: usize,
    /// The number of PEs.
    pub pes: usize,
    /// The bytes of a buffer.
    pub bytes: u64,
    /// Each PE's tokens, in a sweep that goes by those.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tokens: Option<u64>,
    /// The case's group.
    pub group: String,
    /// What the case measures.
    pub what: String,
    /// What the baseline is, if it ran.
    pub baseline_name: Option<String>,
    /// The version of the baseline's library, if it has given one.
    pub baseline_version: Option<String>,
}

impl Measurement {
    /// Whether the figures are times, of which less is better.
    pub fn is_time(&self) -> bool {
        matches!(self.unit.as_str(), "us" | "ns")
    }

    /// Its place in a sweep.
    pub fn size(&self) -> u64 {
        self.tokens.unwrap_or(self.bytes)
    }

    /// Such a place as it is printed.
    pub fn size_text(&self, size: u64) -> String {
        match self.tokens {
            Some(_) if size == 1 => "1 token".into(),
            Some(_) => format!("{size} tokens"),
            None => size_text(size),
        }
    }

    /// The unit as it is printed.
    pub fn unit_symbol(&self) -> &str {
        if self.unit == "us" { "µs" } else { &self.unit }
    }
}

/// The sweeps among `results`, each with its sizes.
pub fn sweeps(results: &[Measurement]) -> impl Iterator<Item = &[Measurement]> {
    results
        .chunk_by(|a, b| a.case == b.case)
        .filter(|sizes| sizes[0].group == SWEEP_GROUP)
}

/// A size in the largest unit that divides it, as in `64 KiB`.
pub fn size_text(bytes: u64) -> String {
    let power = (bytes.max(1).trailing_zeros() / 10).min(3);
    let unit = ["B", "KiB", "MiB", "GiB"][power as usize];
    format!("{} {unit}", bytes >> (10 * power))
}
