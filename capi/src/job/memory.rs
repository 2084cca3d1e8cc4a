//! Allocation by address.

use rocshmem::{Error, Pod, Sym, SymSlice};

use super::{Job, report};
use crate::Address;

impl Job {
    pub fn malloc(&self, bytes: usize) -> Address {
        self.keep(self.world.alloc(bytes))
    }

    pub fn calloc(&self, count: usize, size: usize) -> Address {
        self.keep(self.world.alloc_zeroed(count.saturating_mul(size)))
    }

    /// Null if no block can have that alignment.
    pub fn align(&self, alignment: usize, bytes: usize) -> Address {
        match self.world.alloc_aligned(bytes, alignment) {
            // The heaps are not aligned that well, which all PEs find alike.
            Err(error @ Error::Invalid(_)) if alignment.is_power_of_two() => {
                if self.world.my_pe() == 0 {
                    report(error);
                }
                0
            }
            block => self.keep(block),
        }
    }

    pub fn realloc(&self, address: Address, bytes: usize) -> Address {
        if address == 0 {
            return self.malloc(bytes);
        }
        let Some(mut block) = self.allocations.lock().remove(&address) else {
            self.fail(format_args!(
                "{address:#x} is not an allocation of the symmetric heap"
            ))
        };
        match self.world.realloc(&mut block, bytes) {
            Ok(()) => self.keep(Ok(block)),
            Err(error) => {
                self.keep(Ok(block));
                self.keep(Err(error))
            }
        }
    }

    pub fn free(&self, address: Address) {
        self.realloc(address, 0);
    }

    /// Null for an empty block, and if the heap is full.
    fn keep(&self, block: rocshmem::Result<Sym<u8>>) -> Address {
        match block {
            Ok(block) if block.is_empty() => 0,
            Ok(block) => {
                let address = block.as_ptr() as Address;
                self.allocations.lock().insert(address, block);
                address
            }
            Err(error @ Error::HeapFull { .. }) => {
                if self.world.my_pe() == 0 {
                    match &self.size_variable {
                        Some(name) => {
                            report(format_args!("{error} (here {name}, which overrides it)"))
                        }
                        None => report(error),
                    }
                }
                0
            }
            Err(error) => self.fail(error),
        }
    }

    /// Those bytes, if they are all in the heap. An empty range may be anywhere.
    pub fn try_slice(&self, address: Address, bytes: usize) -> Option<SymSlice<'_, u8>> {
        let start = if bytes == 0 {
            0
        } else {
            address.checked_sub(self.heap.as_ptr() as Address)?
        };
        let end = start
            .checked_add(bytes)
            .filter(|&end| end <= self.heap.len())?;
        Some(self.heap.slice(start..end))
    }

    /// In strict mode, the offset of a range in the heap. The job ends if it is not in one
    /// allocation.
    #[inline]
    pub fn allocated_offset(&self, call: &str, address: Address, bytes: usize) -> Option<usize> {
        let strict = self.world.strict_context(0)?;
        self.try_slice(address, bytes)?;
        if bytes == 0 {
            return Some(0);
        }
        let offset = address - self.heap.as_ptr() as Address;
        self.ok(strict.check_range(call, offset, bytes));
        Some(offset)
    }

    pub fn slice<T: Pod>(&self, address: Address, count: usize) -> SymSlice<'_, T> {
        let bytes = count.saturating_mul(size_of::<T>());
        self.allocated_offset("call", address, bytes);
        match self.try_slice(address, bytes) {
            Some(slice) => slice.cast(),
            None => self.fail(format_args!(
                "{bytes} bytes at {address:#x} are outside symmetric memory"
            )),
        }
    }
}
