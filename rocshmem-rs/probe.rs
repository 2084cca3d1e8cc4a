//! What this machine and this build offer, without starting a job.

use rocshmem_device::Driver;
use rocshmem_settings::{DeviceChoice, NetChoice};

use crate::loader::BUILTIN_IMAGE;
use crate::network::engines;
use crate::{Backend, Error, Result, Settings};

/// The names of a back end's devices, by ordinal.
///
/// # Errors
/// Why the back end cannot be used: its feature, its driver, a device or its compiler is missing.
pub fn devices(backend: Backend) -> Result<Vec<String>> {
    let names = backend.driver()?.devices()?;
    match BUILTIN_IMAGE.code(backend) {
        Ok(_) => Ok(names),
        Err(reason) => {
            Err(rocshmem_device::Error(format!("{} is present, but {reason}", names[0])).into())
        }
    }
}

/// The back end that a PE with these settings uses.
///
/// # Errors
/// The settings name one that cannot be used.
pub fn backend(settings: &Settings) -> Result<Backend> {
    Ok(select(settings)?.backend)
}

/// What a network engine would use on this host.
///
/// # Errors
/// Why it cannot be used.
pub fn engine(engine: NetChoice, settings: &Settings) -> Result<String> {
    Ok(engines::describe(engine, settings)?)
}

/// The engine that a job would use if all its hosts were like this one.
///
/// # Errors
/// The settings allow none that can be used.
pub fn network(settings: &Settings) -> Result<NetChoice> {
    let mut reasons = Vec::new();
    for candidate in engines::candidates(settings.net) {
        match engine(candidate, settings) {
            Ok(_) => return Ok(candidate),
            Err(error) => reasons.push(format!("{candidate} is unavailable: {error}")),
        }
    }
    let (choice, reasons) = (settings.net, reasons.join("; "));
    Err(Error::Unreachable(format!(
        "ROCSHMEM_NET={choice}, but {reasons}"
    )))
}

pub(crate) struct Selection {
    pub backend: Backend,
    pub driver: &'static dyn Driver,
    pub devices: usize,
    /// Why a GPU that is there is not used.
    pub passed_over: Option<String>,
}

pub(crate) fn select(settings: &Settings) -> Result<Selection> {
    let candidates: &[Backend] = match settings.device {
        DeviceChoice::Auto => &Backend::ALL,
        DeviceChoice::Cuda => &[Backend::Cuda],
        DeviceChoice::Hip => &[Backend::Hip],
        DeviceChoice::Cpu => &[Backend::Cpu],
    };
    let mut passed_over = None;
    let mut reasons = Vec::new();
    for &backend in candidates {
        match devices(backend) {
            Ok(names) => {
                return Ok(Selection {
                    backend,
                    driver: backend.driver()?,
                    devices: names.len(),
                    passed_over,
                });
            }
            Err(error) => {
                let reason = format!("the {backend} back end is unavailable: {error}");
                if backend.has_device_node()
                    || backend
                        .driver()
                        .is_ok_and(|driver| driver.devices().is_ok())
                {
                    passed_over.get_or_insert(reason.clone());
                }
                reasons.push(reason);
            }
        }
    }
    Err(Error::Device(rocshmem_device::Error(format!(
        "ROCSHMEM_DEVICE={}, but {}",
        settings.device,
        reasons.join("; ")
    ))))
}
