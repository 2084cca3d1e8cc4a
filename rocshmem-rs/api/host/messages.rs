//! Flag-in-data messages, which hosts and kernels can exchange with each other.

use crate::op::{Kind, Local};
use crate::{Context, IpcPolicy, NetworkPolicy, Packet, Pod, Result, SymSlice};

impl<I: IpcPolicy, N: NetworkPolicy> Context<I, N> {
    /// Sends `source` to `pe`'s mailbox, a zeroed allocation of [`packets_for`](crate::packets_for) packets.
    ///
    /// `sequence` is not 0, and differs from that of the message that the mailbox holds, which
    /// must have been received. A message needs no fence, and vouches for no other data.
    pub fn send<'a, T: Pod>(
        &self,
        mailbox: impl Into<SymSlice<'a, Packet>>,
        source: &[T],
        sequence: u32,
        pe: usize,
    ) -> Result<()> {
        self.run(self.target(pe)?.message(
            Kind::Send(sequence),
            mailbox.into(),
            Local::source(source),
        )?)
    }

    /// Waits for that message in this PE's mailbox, and fills `dest` with it.
    pub fn receive<'a, T: Pod>(
        &self,
        dest: &mut [T],
        mailbox: impl Into<SymSlice<'a, Packet>>,
        sequence: u32,
    ) -> Result<()> {
        self.run(
            self.own()
                .message(Kind::Receive(sequence), mailbox.into(), Local::dest(dest))?,
        )
    }
}
