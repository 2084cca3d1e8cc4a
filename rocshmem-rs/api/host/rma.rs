//! Put and get.

use crate::op::{Kind, Local, Way};
use crate::{Context, Error, IpcPolicy, NetworkPolicy, Pod, Result, Strides, SymSlice};

impl<I: IpcPolicy, N: NetworkPolicy> Context<I, N> {
    /// Copies `source` to the start of `pe`'s `dest`. The data need not have arrived before a quiet.
    pub fn put<'a, T: Pod>(
        &self,
        dest: impl Into<SymSlice<'a, T>>,
        source: &[T],
        pe: usize,
    ) -> Result<()> {
        self.run(
            self.target(pe)?
                .copy(Kind::Put(None), dest.into(), Local::source(source))?,
        )
    }

    /// Fills `dest` from the start of `pe`'s `source`.
    pub fn get<'a, T: Pod>(
        &self,
        dest: &mut [T],
        source: impl Into<SymSlice<'a, T>>,
        pe: usize,
    ) -> Result<()> {
        self.run(
            self.target(pe)?
                .copy(Kind::Get, source.into(), Local::dest(dest))?,
        )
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
        self.run(
            self.own()
                .copy(Kind::Write, dest.into(), Local::source(source))?,
        )
    }

    /// A copy of all of this PE's own `source`.
    pub fn read<'a, T: Pod>(&self, source: impl Into<SymSlice<'a, T>>) -> Result<Vec<T>> {
        let source = source.into();
        let mut values = bytemuck::zeroed_vec::<T>(source.len());
        self.run(
            self.own()
                .op(Kind::Read(usize::MAX), source, Local::dest(&mut values))?,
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
        self.run(
            self.target(pe)?
                .put(Kind::Put(None), dest.into(), source.into())?,
        )
    }

    /// Starts to get all of `pe`'s `source` to the start of `dest`, which is valid after a quiet.
    pub fn get_nbi<'a, T: Pod>(
        &self,
        dest: impl Into<SymSlice<'a, T>>,
        source: impl Into<SymSlice<'a, T>>,
        pe: usize,
    ) -> Result<()> {
        self.run(self.target(pe)?.get(dest.into(), source.into())?)
    }

    /// A strided put.
    pub fn iput<'a, T: Pod>(
        &self,
        dest: impl Into<SymSlice<'a, T>>,
        source: &[T],
        strides: Strides,
        pe: usize,
    ) -> Result<()> {
        let local = |len| check_len(source.len(), len).map(|()| Local::source(&source[..len]));
        self.run(
            self.target(pe)?
                .strided(Way::Put, dest.into(), strides, local)?,
        )
    }

    /// A strided get.
    pub fn iget<'a, T: Pod>(
        &self,
        dest: &mut [T],
        source: impl Into<SymSlice<'a, T>>,
        strides: Strides,
        pe: usize,
    ) -> Result<()> {
        let (room, dest) = (dest.len(), Local::dest(dest));
        let local = |len| check_len(room, len).map(|()| dest.part(0, len * size_of::<T>()));
        self.run(
            self.target(pe)?
                .strided(Way::Get, source.into(), strides, local)?,
        )
    }
}

fn check_len(len: usize, end: usize) -> Result<()> {
    (end <= len)
        .then_some(())
        .ok_or(Error::OutOfRange { start: 0, end, len })
}
