//! The collective calls that allocate and free.

use crate::{IpcPolicy, NetworkPolicy, Pod, Result, Sym, World};

/// Every PE must make these calls in the same order, with the same arguments. If they do not, or
/// if the heap is full and cannot grow, all get the same error, and the job can go on.
impl<I: IpcPolicy, N: NetworkPolicy> World<I, N> {
    /// Allocates `len` elements with arbitrary contents, aligned to at least 128 bytes. An empty
    /// allocation does not synchronize.
    ///
    /// # Errors
    /// [`Error::HeapFull`](crate::Error::HeapFull) or [`Error::Mismatch`](crate::Error::Mismatch).
    pub fn alloc<T: Pod>(&self, len: usize) -> Result<Sym<T>> {
        self.alloc_aligned(len, 1)
    }

    /// The same with zeros, which are in place on every PE when it returns.
    ///
    /// # Errors
    /// As [`alloc`](Self::alloc).
    pub fn alloc_zeroed<T: Pod>(&self, len: usize) -> Result<Sym<T>> {
        self.quiet()?;
        self.runtime
            .heap
            .allocate(bytes::<T>(len), align_of::<T>(), true)
            .map(Sym::new)
    }

    /// As [`alloc`](Self::alloc), aligned to a power of two on every PE. That may be as much as
    /// 1 GiB or the size of a fixed heap, and on an AMD GPU 8 MiB.
    ///
    /// # Errors
    /// Also [`Error::Invalid`](crate::Error::Invalid) if it is no power of two, or more than the heaps allow.
    pub fn alloc_aligned<T: Pod>(&self, len: usize, alignment: usize) -> Result<Sym<T>> {
        self.quiet()?;
        let alignment = if alignment.is_power_of_two() {
            alignment.max(align_of::<T>())
        } else {
            alignment
        };
        self.runtime
            .heap
            .allocate(bytes::<T>(len), alignment, false)
            .map(Sym::new)
    }

    /// Changes an allocation's length, and keeps its alignment and as much of its contents as
    /// fits. It first waits for the streams that use it.
    ///
    /// # Errors
    /// As [`alloc`](Self::alloc). The allocation is then unchanged.
    pub fn realloc<T: Pod>(&self, sym: &mut Sym<T>, len: usize) -> Result<()> {
        self.quiet()?;
        let (heap, allocation) = (&self.runtime.heap, &mut sym.allocation);
        if allocation.bytes == 0 {
            *allocation = heap.allocate(bytes::<T>(len), allocation.alignment, false)?;
            return Ok(());
        }
        heap.reallocate(allocation, bytes::<T>(len))
    }

    /// Waits for the streams that use an allocation and for all PEs, and then frees it. Dropping
    /// it does as well, without waiting.
    ///
    /// # Errors
    /// [`Error::Mismatch`](crate::Error::Mismatch) if PEs free different allocations. It then counts as dropped.
    pub fn free<T: Pod>(&self, mut sym: Sym<T>) -> Result<()> {
        self.realloc(&mut sym, 0)
    }
}

fn bytes<T>(len: usize) -> u128 {
    len as u128 * size_of::<T>() as u128
}
