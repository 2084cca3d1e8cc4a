//! What the environment changes about a run of the suite. `README.md` lists the variables.

use std::env;
use std::sync::LazyLock;

use super::hosts::Host;

pub struct Options {
    pub pe_counts: Option<Vec<usize>>,
    pub wrapper: Vec<String>,
    pub divisor: usize,
    pub sample: usize,
    pub seed: u64,
    pub operations: Option<usize>,
    pub kernels_overlap: bool,
    pub nodes: usize,
    pub uses_mpirun: bool,
    pub host: Option<Host>,
    pub pes_at_once: usize,
    pub timeout_seconds: usize,
}

pub static OPTIONS: LazyLock<Options> = LazyLock::new(|| Options {
    pe_counts: text("ROCSHMEM_TEST_PES").map(|list| {
        let counts = list.split(',');
        Vec::from_iter(counts.map(|count| positive("ROCSHMEM_TEST_PES", count)))
    }),
    wrapper: text("ROCSHMEM_TEST_WRAPPER")
        .map(|command| command.split_whitespace().map(String::from).collect())
        .unwrap_or_default(),
    divisor: number("ROCSHMEM_TEST_DIVISOR", 1),
    sample: number("ROCSHMEM_TEST_SAMPLE", 1),
    seed: number("ROCSHMEM_TEST_SEED", 1) as u64,
    operations: text("ROCSHMEM_TEST_OPERATIONS")
        .map(|text| positive("ROCSHMEM_TEST_OPERATIONS", &text)),
    kernels_overlap: text("ROCSHMEM_TEST_SERIAL_KERNELS").is_none(),
    nodes: number("ROCSHMEM_TEST_NODES", 1),
    uses_mpirun: match text("ROCSHMEM_TEST_LAUNCHER").as_deref() {
        None | Some("rocshmem") => false,
        Some("mpirun") if cfg!(feature = "mpi") => true,
        Some(other) => panic!(
            "ROCSHMEM_TEST_LAUNCHER={other}: expected rocshmem or, with the `mpi` feature, mpirun"
        ),
    },
    host: text("ROCSHMEM_TEST_HOST").map(|text| {
        Host::parse(&text)
            .unwrap_or_else(|| panic!("ROCSHMEM_TEST_HOST={text}: expected RANK/COUNT"))
    }),
    // With two contexts of four connections each, they leave an MPS server some of its queues.
    pes_at_once: number("ROCSHMEM_TEST_PES_AT_ONCE", 12),
    timeout_seconds: number("ROCSHMEM_TEST_TIMEOUT", 60),
});

/// What `ROCSHMEM_TEST_SAMPLE` leaves of a list of independent cases: at least one, and others at
/// each `turn`.
pub fn sampled<T>(cases: impl IntoIterator<Item = T>, turn: usize) -> Vec<T> {
    let cases = Vec::from_iter(cases);
    let first = turn % OPTIONS.sample.min(cases.len()).max(1);
    Vec::from_iter(cases.into_iter().skip(first).step_by(OPTIONS.sample))
}

fn text(name: &str) -> Option<String> {
    env::var(name).ok().filter(|text| !text.trim().is_empty())
}

fn number(name: &str, default: usize) -> usize {
    text(name).map_or(default, |text| positive(name, &text))
}

fn positive(name: &str, text: &str) -> usize {
    let number = text.trim().parse().ok().filter(|&number| number > 0);
    number.unwrap_or_else(|| panic!("{name}: {text:?} is not a whole number above 0"))
}
