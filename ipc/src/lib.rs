//! Exports and maps the heaps of rocshmem-rs PEs on one host.

#![forbid(unsafe_code)]

mod host;
mod sockets;
mod trial;

use rocshmem_bootstrap::Bootstrap;
use rocshmem_device::Handle;

pub use host::Host;
pub use trial::try_mapping;

/// Why heaps could not be mapped.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The job has failed.
    #[error(transparent)]
    Bootstrap(#[from] rocshmem_bootstrap::Error),
    /// This PE could not do its part. The others have been able to finish theirs.
    #[error("{0}")]
    Local(String),
}

/// The bootstrap tag of the exchange. Hosts share it, because their members are disjoint.
const TAG: u64 = u64::MAX;

/// Linux limits the descriptors that a user has in flight to the limit on open files.
const MOST_IN_FLIGHT: usize = 512;

fn gather_among(
    bootstrap: &dyn Bootstrap,
    members: &[usize],
    bytes: &[u8],
) -> Result<Vec<Vec<u8>>, Error> {
    Ok(bootstrap.all_gather_among("mapping heaps", TAG, members, bytes)?)
}

/// Sends `handle` to the other `members`, and gives `import` the index and the handle of each of them.
/// Collective over `members`, which are on one [`Host`] and include the caller.
///
/// # Errors
/// After [`Error::Local`] the caller must tell the others, some of which cannot know.
pub fn exchange_handles(
    bootstrap: &dyn Bootstrap,
    members: &[usize],
    handle: &Handle,
    mut import: impl FnMut(usize, Handle) -> rocshmem_device::Result<()>,
) -> Result<(), Error> {
    let count = members.len();
    if count == 1 {
        return Ok(());
    }
    let own = members
        .iter()
        .position(|&pe| pe == bootstrap.pe())
        .expect("the caller is a member");
    let gather = |bytes: &[u8]| gather_among(bootstrap, members, bytes);

    let inbox = sockets::Inbox::open()
        .map_err(|error| format!("opening a socket for heap handles: {error}"));
    let addresses = gather(inbox.as_ref().map_or(&[], sockets::Inbox::address))?;
    let inbox = inbox.map_err(Error::Local)?;
    if addresses.iter().any(Vec::is_empty) {
        return Ok(());
    }

    // Sending never blocks, and all handles of a round have been sent before any is taken, so the
    // only waits are the bootstrap's, which a dead peer ends.
    let mut outcome = Ok(());
    let distances: Vec<_> = (1..count).collect();
    for round in distances.chunks((MOST_IN_FLIGHT / 2 / count).max(1)) {
        for index in round.iter().map(|distance| (own + distance) % count) {
            let sent = sockets::send(&addresses[index], own, handle);
            outcome =
                outcome.and(sent.map_err(|error| {
                    format!("sending the heap to PE {}: {error}", members[index])
                }));
        }
        if gather(&[u8::from(outcome.is_ok())])?
            .iter()
            .any(|sent| sent != &[1])
        {
            break;
        }
        for _ in round {
            outcome = outcome.and_then(|()| {
                let (index, handle) = inbox
                    .take()
                    .map_err(|error| format!("receiving a heap: {error}"))?;
                import(index, handle)
                    .map_err(|error| format!("mapping the heap of PE {}: {error}", members[index]))
            });
        }
    }
    outcome.map_err(Error::Local)
}
