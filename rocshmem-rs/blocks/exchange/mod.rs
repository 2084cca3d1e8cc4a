//! Typed exchange buffers: one message a round for each peer.

mod half;
mod receiver;
mod sender;

use std::collections::BTreeMap;
use std::sync::Arc;

use self::half::{Edge, Half, Notice};
pub use self::receiver::Receiver;
pub use self::sender::Sender;
use super::Arena;
use super::arena::Lease;
use super::edges::{End, Ends, check_counts};
use super::state::{Complete, Filling, Idle, Started};
use crate::{Error, Pod, Result, Stream, SymSlice};

/// A [`Sender`] and a [`Receiver`] that go through their rounds together. Each round has a name,
/// which errors quote, and an element type of its own. Exchanges share nothing, so any number can
/// overlap, in any order.
///
/// ```
/// use rocshmem::blocks::{Arena, Exchange};
///
/// let world = rocshmem::init()?;
/// let (stream, arena) = (world.stream()?, Arena::new(&world, 1 << 20)?);
/// let counts = vec![2; world.n_pes()];
/// let exchange = Exchange::new(&arena, &counts, &counts)?.begin::<f32>("pressure")?;
/// for pe in 0..world.n_pes() {
///     world.write(exchange.outgoing(pe)?, &[1.5, 2.5])?;
/// }
/// let exchange = exchange.start(&stream)?.wait()?;
/// assert_eq!(world.read(exchange.incoming(0)?)?, [1.5, 2.5]);
/// let _idle = exchange.finish(&stream)?;
/// world.finalize()?;
/// # Ok::<(), rocshmem::Error>(())
/// ```
///
/// It cannot be started twice,
///
/// ```compile_fail,E0599
/// fn twice(exchange: rocshmem::blocks::Exchange, stream: &rocshmem::Stream) {
///     exchange.begin::<f32>("p").unwrap().start(stream).unwrap().start(stream);
/// }
/// ```
///
/// read early,
///
/// ```compile_fail,E0599
/// fn early(exchange: rocshmem::blocks::Exchange, stream: &rocshmem::Stream) {
///     exchange.begin::<f32>("p").unwrap().start(stream).unwrap().incoming(0);
/// }
/// ```
///
/// read late,
///
/// ```compile_fail,E0505
/// use rocshmem::blocks::{Exchange, state::Complete};
/// fn late(exchange: Exchange<Complete<f32>>, world: &rocshmem::World, stream: &rocshmem::Stream) {
///     let message = exchange.incoming(0).unwrap();
///     exchange.finish(stream);
///     world.read(message);
/// }
/// ```
///
/// or given another type than the round's:
///
/// ```compile_fail,E0277
/// fn mistyped(exchange: rocshmem::blocks::Exchange, world: &rocshmem::World) {
///     world.write::<u8>(exchange.begin::<f32>("p").unwrap().outgoing(0).unwrap(), &[1]);
/// }
/// ```
///
/// # Errors
/// Peers wait for a round that has begun, so an error in one fails the job: an arena without room
/// to grow, or elements whose size differs between the two ends.
#[must_use]
pub struct Exchange<State = Idle> {
    sender: Sender<State>,
    receiver: Receiver<State>,
}

impl<State> Exchange<State> {
    /// The sending half.
    pub fn sender(&self) -> &Sender<State> {
        &self.sender
    }

    /// The receiving half.
    pub fn receiver(&self) -> &Receiver<State> {
        &self.receiver
    }
}

impl Exchange {
    /// An exchange with these counts of elements, one for each PE. Collective.
    ///
    /// # Errors
    /// The two ends of an edge disagree, or an arena is full. All PEs get the error.
    pub fn new(arena: &Arena, send_counts: &[usize], receive_counts: &[usize]) -> Result<Self> {
        const CALL: &str = "making an exchange";
        let lease = Arc::new(arena.lease(CALL)?);
        let mut departed = 0;
        let own = (|| {
            departed = lease.take_with(&[0_u64])?;
            Ok(Ends {
                sends: signals_for(&lease, send_counts)?,
                receives: signals_for(&lease, receive_counts)?,
            })
        })();
        let ends = arena.0.gather(CALL, own)?;
        check_counts(&ends)?;

        let me = arena.0.context.my_pe();
        let half = |own: &BTreeMap<usize, End>, other: fn(&Ends) -> &BTreeMap<usize, End>| {
            let edge = |(&pe, end): (&usize, &End)| {
                let edge = Edge {
                    count: end.count,
                    own_signal: end.offset,
                    peer_signal: other(&ends[pe])[&me].offset,
                    part: 0,
                    notice: Notice::default(),
                };
                (pe, edge)
            };
            Half::new(lease.clone(), own.iter().map(edge).collect())
        };
        Ok(Self {
            sender: Sender::new(half(&ends[me].sends, |ends| &ends.receives), departed),
            receiver: Receiver::new(half(&ends[me].receives, |ends| &ends.sends)),
        })
    }

    /// The halves, which can go through their rounds apart.
    pub fn split(self) -> (Sender, Receiver) {
        (self.sender, self.receiver)
    }

    /// Makes a pair of two halves.
    pub fn join(sender: Sender, receiver: Receiver) -> Self {
        Self { sender, receiver }
    }

    /// Waits until the peers have finished the last round, and makes room for `T`s.
    pub fn begin<T: Pod>(self, name: &str) -> Result<Exchange<Filling<T>>> {
        Ok(Exchange {
            sender: self.sender.begin(name)?,
            receiver: self.receiver.enter(),
        })
    }
}

/// An end with a zeroed signal for each count that is not 0.
fn signals_for(lease: &Lease, counts: &[usize]) -> Result<BTreeMap<usize, End>> {
    let (n_pes, room) = (lease.arena.context.n_pes(), lease.arena.memory.len());
    if counts.len() != n_pes {
        return Err(Error::Invalid(format!(
            "an exchange needs a count for each of the {n_pes} PEs, but has {}",
            counts.len()
        )));
    }
    if let Some(count) = counts.iter().find(|&&count| count > room) {
        return Err(Error::Invalid(format!(
            "a message of {count} elements cannot fit an arena of {room} bytes"
        )));
    }
    let peers = Vec::from_iter((0..n_pes).filter(|&pe| counts[pe] > 0));
    let offsets = (lease.take_with(&vec![0_u64; peers.len()])?..).step_by(size_of::<u64>());
    let end = |(pe, offset)| {
        let count = counts[pe];
        (pe, End { count, offset })
    };
    Ok(peers.into_iter().zip(offsets).map(end).collect())
}

impl<T: Pod> Exchange<Filling<T>> {
    /// The message for `pe`, for the host or a kernel to write. It is on this PE only.
    pub fn outgoing(&self, pe: usize) -> Result<SymSlice<'_, T>> {
        self.sender.view(pe)
    }

    /// Sends the messages after the stream's earlier work. Nothing that it queues waits for a peer.
    pub fn start(self, stream: &Stream) -> Result<Exchange<Started<T>>> {
        Ok(Exchange {
            receiver: self.receiver.enter::<Idle>().start(self.sender.name()),
            sender: self.sender.start(stream)?,
        })
    }
}

impl<T: Pod> Exchange<Started<T>> {
    /// Whether all messages have been sent, in both directions.
    pub fn test(&self) -> Result<bool> {
        Ok(self.sender.test()? && self.receiver.test()?)
    }

    /// Waits until this PE's messages have left, and its peers' have arrived.
    pub fn wait(self) -> Result<Exchange<Complete<T>>> {
        Ok(Exchange {
            sender: self.sender.wait()?,
            receiver: self.receiver.wait()?,
        })
    }
}

impl<T: Pod> Exchange<Complete<T>> {
    /// The message from `pe`, for the host or a kernel to read. It is on this PE only.
    pub fn incoming(&self, pe: usize) -> Result<SymSlice<'_, T>> {
        self.receiver.view(pe)
    }

    /// Lets the peers go on after the stream's earlier work, which may still read the messages.
    pub fn finish(self, stream: &Stream) -> Result<Exchange> {
        let receiver = self.receiver.finish(stream)?;
        Ok(Exchange::join(self.sender.finish(), receiver))
    }
}
