//! Puts and gets whose local side is the GPU's plain memory, for a binding that works by address.

use crate::runtime::Work;
use crate::{Context, IpcPolicy, NetworkPolicy, Operation, Result, SymSlice};

/// What goes through host memory at a time, where the device cannot copy by itself.
const PIECE_BYTES: usize = 4 << 20;

impl<I: IpcPolicy, N: NetworkPolicy> Context<I, N> {
    /// Whether `address` is in memory of a GPU, which the host cannot dereference.
    #[doc(hidden)]
    pub fn is_device_memory(&self, address: u64) -> bool {
        self.runtime.device.is_device_memory(address)
    }

    /// Fills all of `pe`'s `dest`.
    ///
    /// # Safety
    /// `source` is that many bytes of device memory outside the heap.
    #[doc(hidden)]
    pub unsafe fn put_from_device(
        &self,
        dest: SymSlice<'_, u8>,
        source: u64,
        pe: usize,
    ) -> Result<()> {
        if let Some(remote) = self.device_address(Operation::Put, dest, pe)? {
            // SAFETY: the caller vouches for the source, and the destination is in a mapped heap.
            return unsafe { self.copy_on_device(remote, source, dest.len()) };
        }
        in_pieces(dest.len(), |start, piece| {
            // SAFETY: the piece is part of the caller's source.
            unsafe { self.runtime.download(piece, source + start as u64) }?;
            self.put(dest.slice(start..), piece, pe)
        })
    }

    /// Gets all of `pe`'s `source`.
    ///
    /// # Safety
    /// `dest` is that many bytes of device memory outside the heap.
    #[doc(hidden)]
    pub unsafe fn get_to_device(
        &self,
        dest: u64,
        source: SymSlice<'_, u8>,
        pe: usize,
    ) -> Result<()> {
        if let Some(remote) = self.device_address(Operation::Get, source, pe)? {
            // SAFETY: the caller vouches for the destination, and the source is in a mapped heap.
            return unsafe { self.copy_on_device(dest, remote, source.len()) };
        }
        in_pieces(source.len(), |start, piece| {
            self.get(piece, source.slice(start..), pe)?;
            // SAFETY: the piece is part of the caller's destination.
            unsafe { self.runtime.upload(dest + start as u64, piece) }
        })
    }

    /// # Safety
    /// Kernels can reach both ranges, which are apart.
    unsafe fn copy_on_device(&self, dest: u64, source: u64, bytes: usize) -> Result<()> {
        let work = match self.runtime.memory.is_host_heap {
            true => Work::Either,
            false => Work::Kernels,
        };
        // SAFETY: the caller vouches for both ranges, and this waits for the copy.
        (self.runtime).on_device(work, |stream| unsafe {
            stream.copy_within(dest, source, bytes)
        })
    }

    /// Where the device reaches `pe`'s copy, if it can and strict mode need not see the call, which
    /// is then counted.
    fn device_address(
        &self,
        operation: Operation,
        slice: SymSlice<'_, u8>,
        pe: usize,
    ) -> Result<Option<u64>> {
        let (runtime, pe) = (&self.runtime, self.world_pe(pe)?);
        let span = runtime.span(runtime.on_pe(slice, pe)?)?;
        if !runtime.memory.is_mapped(pe) || self.strict().is_some() {
            return Ok(None);
        }
        runtime.tally(operation, pe, span.bytes);
        Ok(Some(runtime.memory.heaps[pe].plus(span.offset).kernel))
    }
}

fn in_pieces(bytes: usize, mut copy: impl FnMut(usize, &mut [u8]) -> Result<()>) -> Result<()> {
    let mut buffer = vec![0; bytes.min(PIECE_BYTES)];
    (0..bytes)
        .step_by(PIECE_BYTES)
        .try_for_each(|start| copy(start, &mut buffer[..PIECE_BYTES.min(bytes - start)]))
}
