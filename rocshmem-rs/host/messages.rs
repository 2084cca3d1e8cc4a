//! Flag-in-data messages, which hosts and kernels can exchange with each other.

use crate::runtime::SCRATCH_BYTES;
use crate::{
    Context, IpcPolicy, NetworkPolicy, Operation, Packet, Pod, Result, SymSlice, packets_for,
};

/// The mailbox bytes that carry one scratch memory's worth of payload.
const MAILBOX_STEP: usize = packets_for::<u8>(SCRATCH_BYTES) * size_of::<Packet>();

impl<I: IpcPolicy, N: NetworkPolicy> Context<I, N> {
    /// Sends `source` to `pe`'s mailbox, a zeroed allocation of [`packets_for`] packets.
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
        let pe = self.world_pe(pe)?;
        let start = self
            .runtime
            .mailbox::<T>(self.runtime.on_pe(mailbox, pe)?, source.len(), sequence)?
            .offset;
        self.runtime
            .tally(Operation::Message, pe, size_of_val(source));
        self.strict()
            .map_or(Ok(()), |strict| strict.settle(None, pe))?;
        let parts = bytemuck::cast_slice::<T, u8>(source).chunks(SCRATCH_BYTES);
        parts
            .zip((start..).step_by(MAILBOX_STEP))
            .try_for_each(|(part, packets)| {
                self.runtime.call(part, &mut [], |calls, scratch| {
                    calls.send(packets, scratch, part.len(), sequence, pe)
                })
            })
    }

    /// Waits for that message in this PE's mailbox, and fills `dest` with it.
    pub fn receive<'a, T: Pod>(
        &self,
        dest: &mut [T],
        mailbox: impl Into<SymSlice<'a, Packet>>,
        sequence: u32,
    ) -> Result<()> {
        let start = self
            .runtime
            .mailbox::<T>(mailbox.into(), dest.len(), sequence)?
            .offset;
        let parts = bytemuck::cast_slice_mut::<T, u8>(dest).chunks_mut(SCRATCH_BYTES);
        parts
            .zip((start..).step_by(MAILBOX_STEP))
            .try_for_each(|(part, packets)| {
                let bytes = part.len();
                self.runtime.call(&[], part, |calls, scratch| {
                    calls.receive(scratch, packets, bytes, sequence)
                })
            })
    }
}
