//! The collective calls that allocate and free. They go over the bootstrap, so they never need a
//! free GPU.

use std::collections::BTreeSet;

use rocshmem_device::HEAP_ALIGNMENT;

use super::{Block, FreeList, GRANULE, Sym};
use crate::runtime::Runtime;
use crate::{Error, IpcPolicy, NetworkPolicy, Pod, Result, World};

/// Every PE must make these calls in the same order, with the same arguments. If they do not, or
/// if the heap is full, all get the same error, and the job can go on.
impl<I: IpcPolicy, N: NetworkPolicy> World<I, N> {
    /// Allocates `len` elements with arbitrary contents, aligned to at least 128 bytes. An empty
    /// allocation does not synchronize.
    ///
    /// # Errors
    /// [`Error::HeapFull`] or [`Error::Mismatch`].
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
            .allocate(bytes::<T>(len), align_of::<T>(), true)
            .map(Sym::new)
    }

    /// As [`alloc`](Self::alloc), aligned to a power of two on every PE. That may be as much as the
    /// heap's size or 1 GiB, and on an AMD GPU 8 MiB.
    ///
    /// # Errors
    /// Also [`Error::Invalid`] if it is no power of two, or more than the heaps allow.
    pub fn alloc_aligned<T: Pod>(&self, len: usize, alignment: usize) -> Result<Sym<T>> {
        self.quiet()?;
        let alignment = if alignment.is_power_of_two() {
            alignment.max(align_of::<T>())
        } else {
            alignment
        };
        self.runtime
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
        let runtime = &self.runtime;
        if sym.is_empty() {
            sym.block = runtime.allocate(bytes::<T>(len), sym.block.alignment, false)?;
            return Ok(());
        }
        runtime.reallocate(&mut sym.block, bytes::<T>(len))
    }

    /// Waits for the streams that use an allocation and for all PEs, and then frees it. Dropping
    /// it does as well, without waiting.
    ///
    /// # Errors
    /// [`Error::Mismatch`] if PEs free different allocations. It then counts as dropped.
    pub fn free<T: Pod>(&self, mut sym: Sym<T>) -> Result<()> {
        self.realloc(&mut sym, 0)
    }
}

fn bytes<T>(len: usize) -> u128 {
    len as u128 * size_of::<T>() as u128
}

impl Runtime {
    fn allocate(&self, bytes: u128, alignment: usize, zeroed: bool) -> Result<Block> {
        let valid = if alignment.is_power_of_two() {
            Ok(())
        } else {
            Err(Error::Invalid(format!(
                "an alignment of {alignment} is not a power of two"
            )))
        };
        let alignment = alignment.max(GRANULE);
        if bytes == 0 {
            return valid.map(|()| self.block(0, 0, alignment));
        }
        let name = if zeroed { "alloc_zeroed" } else { "alloc" };
        let mut list = self.free_list.lock();
        self.enter(
            &mut list,
            &format!("{name}({bytes} bytes, aligned to {alignment})"),
            valid,
        )?;
        if alignment > HEAP_ALIGNMENT {
            self.check_heaps_are_aligned(alignment)?;
        }
        let block = self.place(&mut list, bytes, alignment)?;
        if zeroed {
            self.agree(
                "zeroing an allocation",
                self.zero(block.offset, block.bytes),
            )?;
        }
        Ok(block)
    }

    /// A block has one offset on all PEs, so it is no better aligned than the worst of their heaps.
    fn check_heaps_are_aligned(&self, alignment: usize) -> Result<()> {
        let own = self.kernel_view.local(0).trailing_zeros();
        let all = self.gather("aligning an allocation", Ok(own))?;
        let most = 1_usize << all.into_iter().fold(own, u32::min);
        if alignment <= most {
            return Ok(());
        }
        Err(Error::Invalid(format!(
            "an alignment of {alignment} is more than the heaps' own, which is {most}"
        )))
    }

    fn reallocate(&self, block: &mut Block, bytes: u128) -> Result<()> {
        let old = format!("{} bytes at offset {}", block.bytes, block.offset);
        let call = if bytes == 0 {
            format!("free({old})")
        } else {
            format!("realloc({old}, to {bytes} bytes)")
        };
        let idle = block
            .check_owner(&self.retired)
            .and_then(|()| self.await_users(block.offset));
        let mut list = self.free_list.lock();
        self.enter(&mut list, &call, idle)?;

        if bytes > 0 && usize::try_from(bytes).is_ok_and(|bytes| list.resize(block.offset, bytes)) {
            block.bytes = bytes as usize;
            return self.note_size(block.offset, block.bytes);
        }
        let mut moved = self.block(0, 0, block.alignment);
        if bytes > 0 {
            moved = self.place(&mut list, bytes, block.alignment)?;
            let me = self.my_pe();
            self.agree(
                "moving an allocation",
                self.copy((me, moved.offset), (me, block.offset), block.bytes),
            )?;
        }
        list.release(block.offset);
        block.bytes = 0;
        self.note_size(std::mem::replace(block, moved).offset, 0)
    }

    /// Checks that all PEs make this call, and reclaims the blocks that all have retired.
    fn enter(&self, list: &mut FreeList, call: &str, ready: Result<()>) -> Result<()> {
        let unused = ready.and_then(|()| {
            let mut retired = self.retired.lock().clone();
            retired.retain(|&block| !self.is_in_use(block));
            // A put that is still on its way must not land in the block's next owner.
            self.complete_everything().map(|()| retired)
        });
        let lists: Vec<BTreeSet<usize>> = self.gather(call, unused)?;
        for offset in lists
            .into_iter()
            .reduce(|all, list| &all & &list)
            .unwrap_or_default()
        {
            self.retired.lock().remove(&offset);
            list.release(offset);
            self.note_size(offset, 0)?;
        }
        Ok(())
    }

    fn place(&self, list: &mut FreeList, bytes: u128, alignment: usize) -> Result<Block> {
        match usize::try_from(bytes)
            .ok()
            .and_then(|bytes| list.allocate(bytes, alignment))
        {
            Some(offset) => {
                self.note_size(offset, bytes as usize)?;
                Ok(self.block(offset, bytes as usize, alignment))
            }
            None => Err(Error::HeapFull {
                requested: bytes,
                free: list.free_bytes(),
                largest: list.largest_free(),
                size: self.memory.heap_size,
            }),
        }
    }

    fn block(&self, offset: usize, bytes: usize, alignment: usize) -> Block {
        let address = if bytes == 0 {
            0
        } else {
            self.kernel_view.local(offset)
        };
        Block {
            retired: self.retired.clone(),
            offset,
            bytes,
            alignment,
            address,
        }
    }
}
