//! Allocation by address.

use rocshmem::ext::Span;
use rocshmem::{Error, Pod, Sym, SymSlice};

use super::{Instance, report};
use crate::Address;

impl Instance {
    pub fn malloc(&self, bytes: usize) -> Address {
        self.keep(self.world.alloc(bytes))
    }

    pub fn calloc(&self, count: usize, size: usize) -> Address {
        self.calloc_aligned(count, size, 1)
    }

    pub fn calloc_aligned(&self, count: usize, size: usize, alignment: usize) -> Address {
        self.ok(self.world.quiet());
        self.keep(
            self.extension
                .alloc_zeroed(count.saturating_mul(size), alignment),
        )
    }

    /// Null if no allocation can have that alignment.
    pub fn align(&self, alignment: usize, bytes: usize) -> Address {
        match self.world.alloc_aligned(bytes, alignment) {
            // The heaps are not aligned that well, which all PEs find alike.
            Err(error @ Error::Invalid(_)) if alignment.is_power_of_two() => {
                if self.world.my_pe() == 0 {
                    report(error);
                }
                0
            }
            allocation => self.keep(allocation),
        }
    }

    pub fn realloc(&self, address: Address, bytes: usize) -> Address {
        if address == 0 {
            return self.malloc(bytes);
        }
        let Some(mut allocation) = self.allocations.lock().remove(&address) else {
            self.fail(format_args!(
                "{address:#x} is not an allocation of the symmetric heap"
            ))
        };
        match self.world.realloc(&mut allocation, bytes) {
            Ok(()) => self.keep(Ok(allocation)),
            Err(error) => {
                self.keep(Ok(allocation));
                self.keep(Err(error))
            }
        }
    }

    pub fn free(&self, address: Address) {
        self.realloc(address, 0);
    }

    /// Null for an empty allocation, and if the heap is full.
    fn keep(&self, allocation: rocshmem::Result<Sym<u8>>) -> Address {
        match allocation {
            Ok(allocation) if allocation.is_empty() => 0,
            Ok(allocation) => {
                let address = allocation.as_ptr() as Address;
                self.allocations.lock().insert(address, allocation);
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
        // SAFETY: a C program frees its memory only when its calls are done with it.
        unsafe { self.extension.slice_at(address as u64, bytes) }
    }

    /// The same for a `call` such as "put". In strict mode the job ends if they are in the heap, but
    /// not in one allocation.
    pub fn try_span(&self, call: &str, address: Address, bytes: usize) -> Option<Span> {
        let slice = self.try_slice(address, bytes)?;
        Some(self.ok(self.extension.span(call, slice)))
    }

    pub fn slice<T: Pod>(&self, address: Address, count: usize) -> SymSlice<'_, T> {
        let bytes = count.saturating_mul(size_of::<T>());
        let slice = self.try_slice(address, bytes).unwrap_or_else(|| {
            self.fail(format_args!(
                "{bytes} bytes at {address:#x} are outside symmetric memory"
            ))
        });
        self.ok(self.extension.span("call", slice));
        slice.cast()
    }
}
