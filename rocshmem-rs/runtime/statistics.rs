//! Counts of operations and bytes, by kind and by peer.

use std::fmt;
use std::sync::atomic::{AtomicU64, Ordering};

use rocshmem_abi::Tally;

use super::Runtime;
use crate::{Error, Operation, Result};

pub(super) fn table_bytes(n_pes: usize) -> usize {
    Operation::ALL.len() * n_pes * size_of::<Tally>()
}

/// The calls and bytes of host and stream calls, in the order of the kernels' table. Empty when
/// statistics are off.
pub(super) struct HostTallies(Vec<[AtomicU64; 2]>);

impl HostTallies {
    pub fn new(n_pes: usize, is_on: bool) -> Self {
        let entries = if is_on {
            Operation::ALL.len() * n_pes
        } else {
            0
        };
        Self((0..entries).map(|_| Default::default()).collect())
    }
}

/// What one PE has done, from its host, its streams and its kernels together.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Statistics {
    /// The counts that are not zero, by kind and then by peer.
    pub rows: Vec<Traffic>,
}

/// The operations of one kind towards one peer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Traffic {
    /// The kind. A put with signal is a put and a signal.
    pub operation: Operation,
    /// The peer's number in the world. Collectives count towards the PE itself.
    pub pe: usize,
    /// Calls. A group's call is one.
    pub calls: u64,
    /// Payload bytes; for a collective, those of this PE's source.
    pub bytes: u64,
}

impl fmt::Display for Statistics {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            formatter,
            "{:<10} {:>6} {:>14} {:>18}",
            "operation", "peer", "calls", "bytes"
        )?;
        self.rows.iter().try_for_each(
            |&Traffic {
                 operation,
                 pe,
                 calls,
                 bytes,
             }| {
                write!(
                    formatter,
                    "\n{:<10} {pe:>6} {calls:>14} {bytes:>18}",
                    format!("{operation:?}").to_lowercase()
                )
            },
        )
    }
}

impl Runtime {
    /// Counts a host or stream call towards a PE of the world.
    #[inline]
    pub fn tally(&self, operation: Operation, pe: usize, bytes: usize) {
        if self.settings.stats {
            let [calls, total] = &self.tallies.0[operation as usize * self.memory.heaps.len() + pe];
            calls.fetch_add(1, Ordering::Relaxed);
            total.fetch_add(bytes as u64, Ordering::Relaxed);
        }
    }

    /// The address of the kernels' table, which is in device memory.
    fn kernel_tallies(&self) -> Result<u64> {
        if !self.settings.stats {
            return Err(Error::Invalid(
                "statistics are off; set ROCSHMEM_STATS=1".into(),
            ));
        }
        Ok(self.kernel_view.tallies)
    }

    pub fn statistics(&self) -> Result<Statistics> {
        let mut kernels = vec![Tally::default(); self.tallies.0.len()];
        // SAFETY: both tables have that size.
        unsafe {
            self.download(
                bytemuck::cast_slice_mut(&mut kernels),
                self.kernel_tallies()?,
            )
        }?;
        let n_pes = self.memory.heaps.len();
        let rows = self.tallies.0.iter().zip(kernels).enumerate().map(
            |(index, ([calls, bytes], kernel))| Traffic {
                operation: Operation::ALL[index / n_pes],
                pe: index % n_pes,
                calls: calls.load(Ordering::Relaxed) + kernel.calls,
                bytes: bytes.load(Ordering::Relaxed) + kernel.bytes,
            },
        );
        Ok(Statistics {
            rows: rows.filter(|row| row.calls > 0).collect(),
        })
    }

    pub fn reset_statistics(&self) -> Result<()> {
        self.tallies
            .0
            .iter()
            .flatten()
            .for_each(|count| count.store(0, Ordering::Relaxed));
        let zeros = vec![0; table_bytes(self.memory.heaps.len())];
        // SAFETY: the table has that size.
        unsafe { self.upload(self.kernel_tallies()?, &zeros) }
    }
}
