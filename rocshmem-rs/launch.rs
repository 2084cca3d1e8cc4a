//! Starting PEs on this host, as `rocshmem run` does.

use std::env;
use std::ffi::OsStr;
use std::process::ExitCode;

pub use rocshmem_bootstrap::launched;
pub use rocshmem_launcher::{Job, Outcome, Output};

use crate::{Backend, Error, Result, Settings, probe};
use rocshmem_bootstrap::output::report;
use rocshmem_settings::DeviceChoice;

/// A job of `n_pes` copies of `program`. If they will share an NVIDIA GPU, it runs under MPS.
///
/// # Errors
/// A setting is malformed.
pub fn job(program: impl AsRef<OsStr>, n_pes: usize) -> Result<Job> {
    // The program may have kernels for a GPU that this build has none for.
    let nvidia_gpus = match Settings::from_env()?.device {
        DeviceChoice::Auto | DeviceChoice::Cuda => Backend::Cuda
            .driver()
            .and_then(|driver| driver.devices())
            .map_or(0, |names| names.len()),
        DeviceChoice::Hip | DeviceChoice::Cpu => 0,
    };
    Ok(Job::new(program.as_ref(), n_pes).nvidia_gpus(nvidia_gpus))
}

/// Makes a program start its own PEs. In a process that a launcher has started, it returns `None`
/// at once. In any other, it runs `n_pes` copies with the same arguments, and returns their status.
///
/// ```no_run
/// # use std::process::ExitCode;
/// fn main() -> rocshmem::Result<ExitCode> {
///     if let Some(status) = rocshmem::launch::start_pes(4)? {
///         return Ok(status);
///     }
///     let world = rocshmem::init()?;
///     println!("PE {} of {}", world.my_pe(), world.n_pes());
///     world.finalize()?;
///     Ok(ExitCode::SUCCESS)
/// }
/// ```
///
/// # Errors
/// A setting is malformed, or the PEs cannot be started.
pub fn start_pes(n_pes: usize) -> Result<Option<ExitCode>> {
    if launched() {
        return Ok(None);
    }
    let program = env::current_exe()
        .map_err(|error| Error::Invalid(format!("finding this program: {error}")))?;
    let mut job = job(program, n_pes)?
        .args(env::args_os().skip(1))
        .handle_signals(true);
    if probe::backend(&Settings::from_env()?)? != Backend::Cuda {
        job = job.nvidia_gpus(0);
    }
    Ok(Some(exit_code(&job.run()?)))
}

/// A launcher's own status for a job that has ended. It says why, unless the job succeeded.
pub fn exit_code(outcome: &Outcome) -> ExitCode {
    if outcome.status != 0 {
        report(outcome);
    }
    ExitCode::from(outcome.status as u8)
}
