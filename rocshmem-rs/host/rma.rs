//! Put and get.

use bytemuck::{cast_slice, cast_slice_mut};

use crate::runtime::SCRATCH_BYTES;
use crate::runtime::strict::Local;
use crate::{Context, Error, IpcPolicy, NetworkPolicy, Operation, Pod, Result, Strides, SymSlice};

impl<I: IpcPolicy, N: NetworkPolicy> Context<I, N> {
    /// Copies `source` to the start of `pe`'s `dest`. The data need not have arrived before a quiet.
    pub fn put<'a, T: Pod>(
        &self,
        dest: impl Into<SymSlice<'a, T>>,
        source: &[T],
        pe: usize,
    ) -> Result<()> {
        let pe = self.world_pe(pe)?;
        let dest = self.runtime.on_pe(dest, pe)?;
        let to = self.runtime.prefix(dest, source.len())?;
        self.runtime.tally(Operation::Put, pe, to.bytes);
        if let Some(strict) = self.strict() {
            return strict.put_copy(to.offset, cast_slice(source), None, pe);
        }
        self.runtime.write(pe, to.offset, cast_slice(source))
    }

    /// Fills `dest` from the start of `pe`'s `source`.
    pub fn get<'a, T: Pod>(
        &self,
        dest: &mut [T],
        source: impl Into<SymSlice<'a, T>>,
        pe: usize,
    ) -> Result<()> {
        let pe = self.world_pe(pe)?;
        let source = self.runtime.on_pe(source, pe)?;
        let from = self.runtime.prefix(source, dest.len())?;
        self.runtime.tally(Operation::Get, pe, from.bytes);
        self.runtime.read(pe, from.offset, cast_slice_mut(dest))
    }

    /// Puts one value.
    pub fn p<'a, T: Pod>(
        &self,
        dest: impl Into<SymSlice<'a, T>>,
        value: T,
        pe: usize,
    ) -> Result<()> {
        self.put(dest, &[value], pe)
    }

    /// Gets one value.
    pub fn g<'a, T: Pod>(&self, source: impl Into<SymSlice<'a, T>>, pe: usize) -> Result<T> {
        let mut value = [T::zeroed()];
        self.get(&mut value, source, pe)?;
        Ok(value[0])
    }

    /// Copies `source` to the start of this PE's own `dest`.
    pub fn write<'a, T: Pod>(&self, dest: impl Into<SymSlice<'a, T>>, source: &[T]) -> Result<()> {
        self.runtime.write(
            self.runtime.my_pe(),
            self.runtime.prefix(dest, source.len())?.offset,
            cast_slice(source),
        )
    }

    /// A copy of all of this PE's own `source`.
    pub fn read<'a, T: Pod>(&self, source: impl Into<SymSlice<'a, T>>) -> Result<Vec<T>> {
        let source = source.into();
        let mut values = bytemuck::zeroed_vec(source.len());
        self.runtime.read(
            self.runtime.my_pe(),
            self.runtime.span(source)?.offset,
            cast_slice_mut(&mut values),
        )?;
        Ok(values)
    }

    /// Starts to put all of `source` at the start of `pe`'s `dest`. Leave `source` unchanged until
    /// a quiet.
    pub fn put_nbi<'a, T: Pod>(
        &self,
        dest: impl Into<SymSlice<'a, T>>,
        source: impl Into<SymSlice<'a, T>>,
        pe: usize,
    ) -> Result<()> {
        let pe = self.world_pe(pe)?;
        if let Some(stream) = self.deferred()? {
            return stream.put(dest, source, pe);
        }
        let dest = self.runtime.on_pe(dest, pe)?;
        let (to, from) = self.runtime.transfer(dest, source.into(), pe)?;
        self.runtime.tally(Operation::Put, pe, from.bytes);
        if let Some(strict) = self.strict() {
            return strict.put_late(to.offset, from, None, pe);
        }
        self.runtime.copy(
            (pe, to.offset),
            (self.runtime.my_pe(), from.offset),
            from.bytes,
        )
    }

    /// Starts to get all of `pe`'s `source` to the start of `dest`, which is valid after a quiet.
    pub fn get_nbi<'a, T: Pod>(
        &self,
        dest: impl Into<SymSlice<'a, T>>,
        source: impl Into<SymSlice<'a, T>>,
        pe: usize,
    ) -> Result<()> {
        let pe = self.world_pe(pe)?;
        if let Some(stream) = self.deferred()? {
            return stream.get(dest, source, pe);
        }
        let source = self.runtime.on_pe(source, pe)?;
        let (to, from) = self.runtime.transfer(dest.into(), source, pe)?;
        self.runtime.tally(Operation::Get, pe, from.bytes);
        if let Some(strict) = self.strict() {
            // SAFETY: the destination is in the heap.
            return unsafe { strict.get(Local::Heap(to.offset), from.offset, from.bytes, pe) };
        }
        self.runtime.copy(
            (self.runtime.my_pe(), to.offset),
            (pe, from.offset),
            from.bytes,
        )
    }

    /// A strided put.
    pub fn iput<'a, T: Pod>(
        &self,
        dest: impl Into<SymSlice<'a, T>>,
        source: &[T],
        strides: Strides,
        pe: usize,
    ) -> Result<()> {
        let pe = self.world_pe(pe)?;
        let extents = strides.extents()?;
        let dest = self.runtime.on_pe(dest, pe)?;
        let start = self.runtime.prefix(dest, extents.0)?.offset;
        let source: &[u8] = cast_slice(
            source
                .get(..extents.1)
                .ok_or(too_short(source.len(), extents.1))?,
        );
        self.runtime.tally(Operation::Put, pe, strides.bytes::<T>());
        for (first, batch) in batches::<T>(strides) {
            let (offset, source) = (start + first * batch.dest, &source[first * batch.source..]);
            if let Some(strict) = self.strict() {
                let runs = source.chunks(batch.source).take(batch.count);
                for (run, offset) in runs.zip((offset..).step_by(batch.dest)) {
                    strict.put_copy(offset, &run[..batch.block], None, pe)?;
                }
                continue;
            }
            if batch.count == 1 {
                self.runtime.write(pe, offset, &source[..batch.block])?;
                continue;
            }
            let packed = Vec::from_iter(
                source
                    .chunks(batch.source)
                    .take(batch.count)
                    .map(|run| &run[..batch.block]),
            )
            .concat();
            let batch = Strides {
                source: batch.block,
                ..batch
            };
            self.runtime.call(&packed, &mut [], |calls, scratch| {
                calls.strided(calls.local(offset), scratch, batch, true, pe)
            })?;
        }
        Ok(())
    }

    /// A strided get.
    pub fn iget<'a, T: Pod>(
        &self,
        dest: &mut [T],
        source: impl Into<SymSlice<'a, T>>,
        strides: Strides,
        pe: usize,
    ) -> Result<()> {
        let pe = self.world_pe(pe)?;
        let extents = strides.extents()?;
        let source = self.runtime.on_pe(source, pe)?;
        let start = self.runtime.prefix(source, extents.1)?.offset;
        let error = too_short(dest.len(), extents.0);
        let dest: &mut [u8] = cast_slice_mut(dest.get_mut(..extents.0).ok_or(error)?);
        self.runtime.tally(Operation::Get, pe, strides.bytes::<T>());
        for (first, batch) in batches::<T>(strides) {
            let (offset, dest) = (
                start + first * batch.source,
                &mut dest[first * batch.dest..],
            );
            if batch.count == 1 {
                self.runtime.read(pe, offset, &mut dest[..batch.block])?;
                continue;
            }
            let mut packed = vec![0; batch.count * batch.block];
            let packing = Strides {
                dest: batch.block,
                ..batch
            };
            self.runtime.call(&[], &mut packed, |calls, scratch| {
                calls.strided(scratch, calls.local(offset), packing, false, pe)
            })?;
            for (run, bytes) in dest.chunks_mut(batch.dest).zip(packed.chunks(batch.block)) {
                run[..batch.block].copy_from_slice(bytes);
            }
        }
        Ok(())
    }
}

fn too_short(len: usize, end: usize) -> Error {
    Error::OutOfRange { start: 0, end, len }
}

/// Splits a checked transfer into parts that fit the scratch memory or have one block, each with
/// the index of its first block, and in bytes.
fn batches<T>(strides: Strides) -> impl Iterator<Item = (usize, Strides)> {
    let is_empty = strides.count == 0 || strides.block == 0 || size_of::<T>() == 0;
    let bytes = if is_empty {
        Strides::new(1, 1, 0)
    } else {
        strides.in_bytes::<T>()
    };
    let most = (SCRATCH_BYTES / bytes.block).max(1);
    (0..bytes.count).step_by(most).map(move |first| {
        (
            first,
            Strides {
                count: most.min(bytes.count - first),
                ..bytes
            },
        )
    })
}
