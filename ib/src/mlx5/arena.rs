//! The memory of direct queues, which the provider allocates from us so that kernels can reach it.
//!
//! It is host memory: the provider initializes it with the CPU, and the kernel driver pins it.

use std::cell::RefCell;
use std::ffi::c_void;
use std::ptr;
use std::sync::Arc;

use rdma_mummy_sys::ibv_pd;
use rocshmem_device::{Device, Heaps, HostHeaps, Region};

use crate::{Error, Result};

const FIRST_CHUNK_BYTES: usize = 256 << 10;
const LARGEST_CHUNK_BYTES: usize = 64 << 20;
/// Keeps doorbell records, which are 8 bytes long, in cache lines of their own.
const LEAST_ALIGNMENT: usize = 128;

/// Shared memory, which a `fork` does not copy from under the NIC.
struct Chunk {
    /// This ends before the mapping.
    for_kernels: Box<dyn Region>,
    mapping: HostHeaps,
    bytes: usize,
    used: usize,
}

/// Hands out zeroed memory, and takes all of it back at its end.
pub(super) struct Arena {
    device: Arc<dyn Device>,
    chunks: RefCell<Vec<Chunk>>,
    /// Why the last allocation failed, which the provider cannot pass on.
    failure: RefCell<Option<Error>>,
}

impl Arena {
    pub fn new(device: Arc<dyn Device>) -> Self {
        Self {
            device,
            chunks: RefCell::default(),
            failure: RefCell::default(),
        }
    }

    /// Where kernels find `bytes` that the provider keeps at `host`.
    pub fn for_kernels<T>(&self, host: *mut T, bytes: usize) -> Result<u64> {
        let chunks = self.chunks.borrow();
        let found = chunks.iter().rev().find_map(|chunk| {
            let offset = (host as u64).checked_sub(chunk.mapping.address(0))?;
            (offset as usize + bytes <= chunk.used).then(|| chunk.for_kernels.address() + offset)
        });
        found.ok_or_else(|| {
            Error("libmlx5 ignores a parent domain's allocator: update rdma-core".into())
        })
    }

    pub fn take_failure(&self) -> Option<Error> {
        self.failure.take()
    }

    fn allocate(&self, bytes: usize, alignment: usize) -> Result<u64> {
        let mut chunks = self.chunks.borrow_mut();
        let alignment = alignment.max(LEAST_ALIGNMENT);
        let start_in = |chunk: &Chunk| chunk.used.next_multiple_of(alignment);
        let last = chunks.last();
        if last.is_none_or(|last| start_in(last) + bytes > last.bytes) {
            let grown = last.map_or(FIRST_CHUNK_BYTES, |last| 2 * last.bytes);
            let needed = bytes.next_multiple_of(FIRST_CHUNK_BYTES);
            chunks.push(self.new_chunk(grown.min(LARGEST_CHUNK_BYTES).max(needed))?);
        }
        let chunk = chunks.last_mut().expect("one was just added");
        let start = start_in(chunk);
        chunk.used = start + bytes;
        Ok(chunk.mapping.address(0) + start as u64)
    }

    fn new_chunk(&self, bytes: usize) -> Result<Chunk> {
        let (mapping, _) = HostHeaps::single(bytes)?;
        // SAFETY: the range is whole pages, and the chunk ends the registration first.
        let for_kernels = unsafe { self.device.register_host(mapping.address(0), bytes) }?;
        Ok(Chunk {
            for_kernels,
            mapping,
            bytes,
            used: 0,
        })
    }
}

/// A parent domain's `alloc`.
///
/// # Safety
/// `arena` is a live [`Arena`] that no other thread uses.
pub(super) unsafe extern "C" fn allocate(
    _: *mut ibv_pd,
    arena: *mut c_void,
    bytes: usize,
    alignment: usize,
    _resource: u64,
) -> *mut c_void {
    // SAFETY: the provider passes the parent domain's context, a live arena that one thread uses.
    let arena = unsafe { &*arena.cast::<Arena>() };
    match arena.allocate(bytes, alignment) {
        Ok(address) => address as *mut _,
        Err(error) => {
            arena.failure.replace(Some(error));
            ptr::null_mut()
        }
    }
}

/// A parent domain's `free`. Queues end together, just before their arena.
pub(super) extern "C" fn release(_: *mut ibv_pd, _: *mut c_void, _: *mut c_void, _: u64) {}
