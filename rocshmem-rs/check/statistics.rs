//! Counts of operations and bytes, by kind and by peer.

use std::fmt;
use std::sync::atomic::{AtomicU64, Ordering};

use rocshmem_abi::Tally;

use crate::op::{Kind, Op, Paths, Way};
use crate::{Operation, Result};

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
        for Traffic {
            operation,
            pe,
            calls,
            bytes,
        } in &self.rows
        {
            let name = format!("{operation:?}").to_lowercase();
            write!(formatter, "\n{name:<10} {pe:>6} {calls:>14} {bytes:>18}")?;
        }
        Ok(())
    }
}

/// The host's counts, and the way to the kernels'. Both have an entry for each kind and PE.
pub(crate) struct Counters {
    /// Calls and bytes.
    host: Vec<[AtomicU64; 2]>,
    /// The address of the kernels' [`Tally`]s.
    kernels: u64,
    n_pes: usize,
}

impl Counters {
    pub fn new(n_pes: usize, kernels: u64) -> Self {
        let host = Vec::from_iter((0..Operation::ALL.len() * n_pes).map(|_| Default::default()));
        Self {
            host,
            kernels,
            n_pes,
        }
    }

    pub(super) fn count(&self, op: &Op<'_>) {
        let (operation, bytes) = match op.kind {
            Kind::Put(signal) => {
                if let Some((word, _)) = signal {
                    self.add(Operation::Signal, op.pe, word.bytes);
                }
                (Operation::Put, op.remote.bytes)
            }
            Kind::PutValue(_) => (Operation::Put, op.remote.bytes),
            Kind::Get => (Operation::Get, op.remote.bytes),
            Kind::Strided(Way::Put, runs) => (Operation::Put, runs.count * runs.block),
            Kind::Strided(Way::Get, runs) => (Operation::Get, runs.count * runs.block),
            Kind::Atomic(atomic) => (atomic.operation, atomic.width),
            Kind::Send(_) => (Operation::Message, op.local.bytes),
            Kind::Collective(call) => (call.operation(), call.source.bytes),
            // These send no payload, and kernels do not count them either.
            Kind::Write | Kind::Read(_) | Kind::Wait(..) | Kind::Receive(_) => return,
            Kind::SetLock | Kind::TryLock | Kind::ClearLock | Kind::Quiet(_) | Kind::Fence(_) => {
                return;
            }
        };
        self.add(operation, op.pe, bytes);
    }

    /// Counts a call towards a PE of the world.
    pub fn add(&self, operation: Operation, pe: usize, bytes: usize) {
        let [calls, total] = &self.host[operation as usize * self.n_pes + pe];
        calls.fetch_add(1, Ordering::Relaxed);
        total.fetch_add(bytes as u64, Ordering::Relaxed);
    }

    pub fn read(&self, paths: &Paths) -> Result<Statistics> {
        let mut tallies = vec![Tally::default(); self.host.len()];
        // SAFETY: the kernels' table has that size.
        paths.on_device(|calls| unsafe {
            calls.download(bytemuck::cast_slice_mut(&mut tallies), self.kernels)
        })?;
        let rows = (0..tallies.len()).map(|index| Traffic {
            operation: Operation::ALL[index / self.n_pes],
            pe: index % self.n_pes,
            calls: self.host[index][0].load(Ordering::Relaxed) + tallies[index].calls,
            bytes: self.host[index][1].load(Ordering::Relaxed) + tallies[index].bytes,
        });
        Ok(Statistics {
            rows: rows.filter(|row| row.calls > 0).collect(),
        })
    }

    pub fn reset(&self, paths: &Paths) -> Result<()> {
        for count in self.host.as_flattened() {
            count.store(0, Ordering::Relaxed);
        }
        let zeros = vec![0; self.host.len() * size_of::<Tally>()];
        // SAFETY: the kernels' table has that size.
        paths.on_device(|calls| unsafe { calls.upload(self.kernels, &zeros) })
    }
}
