//! Finding out whose heaps a PE can map, by mapping a small one of each. No driver call tells
//! whether a cgroup, MIG or a PID namespace stands in the way.

use rocshmem_bootstrap::Bootstrap;
use rocshmem_device::{Device, HEAP_ALIGNMENT, Handle, HeapLayout};

use crate::{Error, exchange_handles, gather_among};

/// For each of `members`, whether `device` can map its heap. Collective over them, as
/// [`exchange_handles`] is.
///
/// # Errors
/// After [`Error::Local`] this PE can share no heap at all, and the caller must tell the others.
pub fn try_mapping(
    bootstrap: &dyn Bootstrap,
    members: &[usize],
    device: &dyn Device,
) -> Result<Vec<rocshmem_device::Result<()>>, Error> {
    let piece = 0..HEAP_ALIGNMENT;
    let layout = HeapLayout {
        count: members.len(),
        own: members.partition_point(|&pe| pe < bootstrap.pe()),
        capacity: piece.end,
        origin: 0,
    };
    let made = device
        .create_heaps(layout)
        .and_then(|mut heaps| Ok((heaps.commit(piece.clone())?, heaps)));
    // A PE with no heap still takes part, or the others would wait for it.
    let (handle, mut heaps) = match made {
        Ok((handle, heaps)) => (handle, Ok(heaps)),
        Err(error) => (Handle::default(), Err(error)),
    };
    let mut outcomes = vec![Ok(()); members.len()];
    let exchanged = exchange_handles(bootstrap, members, &handle, |index, handle| {
        if let Ok(heaps) = &mut heaps {
            outcomes[index] = heaps.import(index, piece.clone(), handle);
        }
        Ok(())
    });
    // A HIP handle can be opened only while its heap lives.
    gather_among(bootstrap, members, &[])?;
    heaps.map_err(|error| Error::Local(format!("sharing the GPU's memory: {error}")))?;
    exchanged.map(|()| outcomes)
}
