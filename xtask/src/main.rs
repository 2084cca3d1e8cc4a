//! Chores of the repository.

mod abi;
mod install;
mod macros;
mod performance;
mod timeline;

use std::path::{Path, PathBuf};

use anyhow::Result;
use clap::Parser;

/// Chores of the rocshmem-rs repository.
#[derive(Parser)]
#[command(bin_name = "cargo xtask")]
enum Task {
    /// Rewrite the C++ header of shared definitions, the guards against a program's macros, and the ABI hash
    Abi,
    /// Write all C and C++ headers, the generated ones too, to a folder
    Headers { folder: PathBuf },
    /// Build and install the libraries, headers and commands for C and C++ programs
    Install(install::Options),
    /// Rewrite the figures and the plot of the performance page and the README
    Performance {
        /// What benches/compare.sh has printed; by default the run that the pages show now
        run: Option<PathBuf>,
    },
    /// Print an SVG picture of a file from ROCSHMEM_TRACE, as the debugging page has one
    Timeline { trace: PathBuf },
}

fn repository() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("..")
}

fn main() -> Result<()> {
    match Task::parse() {
        Task::Abi => abi::write(),
        Task::Headers { folder } => Ok(rocshmem_capi_generator::write_headers(&folder)?),
        Task::Install(options) => install::run(&options),
        Task::Performance { run } => performance::publish(run),
        Task::Timeline { trace } => timeline::draw(&trace).map(|svg| print!("{svg}")),
    }
}
