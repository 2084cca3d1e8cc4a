//! A root address and a secret for a job of torchrun's that has been given none.
//!
//! `MASTER_ADDR` is the host of rank 0, also after a restart has moved that. Nothing that torchrun
//! hands out is secret, so only a job on one host gets a secret: one that is kept there in a file
//! that only its user can read.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::Path;

use rocshmem_settings::names::JOB_SECRET;
use rocshmem_settings::{Secret, Settings};

use crate::Error;
use crate::environment::{Rank, variable};
use crate::key::random_bytes;

/// Below Linux's ephemeral ports, and apart from torch's own, which start at 29400.
const FIRST_PORT: u16 = 21000;
const PORTS: u16 = 8000;

/// Adds to `settings` what they lack, as far as it can be had.
pub(crate) fn complete(settings: &mut Settings, rank: &Rank) -> Result<(), Error> {
    if settings.root_addr.is_none() {
        settings.root_addr = root_address(rank);
    }
    if settings.job_secret.is_none() && rank.is_one_host() {
        let user = rustix::process::geteuid().as_raw();
        let file = std::env::temp_dir().join(format!("rocshmem-secret-{user}"));
        let secret = users_secret(&file, user).map_err(|error| {
            let file = file.display();
            Error::Meeting(format!(
                "{file} cannot hold this user's secret ({error}): remove it, or set {JOB_SECRET}"
            ))
        })?;
        settings.job_secret = Some(Secret::new(secret));
    }
    Ok(())
}

/// torchrun listens on `MASTER_PORT` itself, so the port comes from the job's identity. Jobs that
/// draw the same one take turns.
fn root_address(rank: &Rank) -> Option<String> {
    let [low, high, ..] = rank.job().0;
    let port = FIRST_PORT + u16::from_le_bytes([low, high]) % PORTS;
    Some(match variable("MASTER_ADDR") {
        _ if rank.is_one_host() => format!("127.0.0.1:{port}"),
        Some(ip) if ip.contains(':') && !ip.starts_with('[') => format!("[{ip}]:{port}"),
        host => format!("{}:{port}", host?),
    })
}

fn users_secret(file: &Path, user: u32) -> io::Result<String> {
    if !fs::exists(file)? {
        create(file)?;
    }
    // Anybody can have put a link, a pipe or a file of their own there.
    let flags = libc::O_NOFOLLOW | libc::O_NONBLOCK;
    let mut file = File::options().read(true).custom_flags(flags).open(file)?;
    let facts = file.metadata()?;
    if !facts.is_file() || facts.uid() != user || facts.mode() & 0o077 != 0 {
        return Err(io::Error::other("it is not this user's private file"));
    }
    let mut secret = String::new();
    file.read_to_string(&mut secret)?;
    match secret.len() {
        64 => Ok(secret),
        _ => Err(io::Error::other("it does not have 64 digits")),
    }
}

/// All PEs may do this at once. A link appears whole, and only the first is made.
fn create(file: &Path) -> io::Result<()> {
    let digits = || random_bytes().map(|bytes| bytes.map(|byte| format!("{byte:02x}")).concat());
    let draft = file.with_extension(digits()?);
    let mut options = File::options();
    let mut opened = options
        .write(true)
        .create_new(true)
        .mode(0o600)
        .open(&draft)?;
    let written = digits().and_then(|secret| opened.write_all(secret.as_bytes()));
    let linked = written.and_then(|()| fs::hard_link(&draft, file));
    fs::remove_file(draft)?;
    match linked {
        Err(error) if error.kind() == io::ErrorKind::AlreadyExists => Ok(()),
        outcome => outcome,
    }
}
