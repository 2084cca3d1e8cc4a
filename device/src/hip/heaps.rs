//! Heaps, shared by IPC handle. The runtime places each mapping, so their distances vary.
//!
//! An IPC handle cannot grow, and the virtual-memory calls may give cached memory where uncached is
//! asked for. So a heap takes its whole capacity at once, and every piece's handle is the heap's.
//!
//! A handle can be opened only while its heap lives. HIP leaves a mapping undefined once the owner
//! has freed the heap; the kernel driver counts references to the pages, so a kernel that drains
//! after a peer's death does not fault.

use std::ops::Range;

use bytemuck::{Pod, Zeroable};
use hip_sys::hiprt as sys;

use super::memory;
use super::runtime::{Gpu, IPC_LAZY_PEER_ACCESS, call, query};
use crate::gpu::DriverMemory;
use crate::{Error, HEAP_ALIGNMENT, Handle, HeapLayout, Heaps, Region, Result};

const ALIGNMENT: u64 = HEAP_ALIGNMENT as u64;
/// Of the own heap's origin, and so the most that an allocation can have. It costs as much device memory.
const OWN_ALIGNMENT: u64 = 8 << 20;

/// The bytes of a [`Handle`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
struct Exported {
    allocation: [u8; sys::HIP_IPC_HANDLE_SIZE as usize],
    /// Where the heap starts in the allocation.
    offset: u64,
    bytes: u64,
}

impl Exported {
    fn read(handle: &Handle, bytes: usize) -> Result<Self> {
        let exported: Self = bytemuck::try_pod_read_unaligned(&handle.bytes)
            .ok()
            .filter(|exported: &Self| exported.offset < OWN_ALIGNMENT)
            .ok_or_else(|| Error("the handle is not that of a HIP heap".into()))?;
        if exported.bytes != bytes as u64 {
            return Err(Error("the peer's heap has another size than agreed".into()));
        }
        Ok(exported)
    }

    /// The heap's address, given the allocation's in this process.
    fn heap_in(&self, mapping: u64) -> Result<u64> {
        // The owner chose the offset, so only the driver's habit of putting large allocations on
        // huge-page boundaries aligns the heap here too.
        match mapping + self.offset {
            heap if heap.is_multiple_of(ALIGNMENT) => Ok(heap),
            heap => Err(Error(format!(
                "the runtime mapped a peer's heap at {heap:#x}, not a multiple of {ALIGNMENT:#x}"
            ))),
        }
    }
}

/// Maps a peer's allocation into this process.
fn open(gpu: Gpu, exported: &Exported) -> Result<DriverMemory> {
    let _current = gpu.enter()?;
    let handle = sys::hipIpcMemHandle_t {
        reserved: bytemuck::cast(exported.allocation),
    };
    // SAFETY: it writes only to its first argument, and the driver checks the handle.
    let address = unsafe { query!(hipIpcOpenMemHandle(handle, IPC_LAZY_PEER_ACCESS)) }? as u64;
    Ok(DriverMemory::new(address, move || {
        let _current = gpu.enter();
        // SAFETY: the mapping is the result's own.
        let _ = unsafe { call!(hipIpcCloseMemHandle(address as *mut _)) };
    }))
}

pub(super) struct HipHeaps {
    gpu: Gpu,
    bytes: usize,
    addresses: Vec<Option<u64>>,
    peers: Vec<DriverMemory>,
    own: DriverMemory,
    /// Where the own heap starts in its allocation.
    offset: u64,
}

impl HipHeaps {
    pub fn new(gpu: Gpu, layout: HeapLayout) -> Result<Self> {
        let (bytes, origin) = (layout.capacity, layout.origin as u64);
        let own = memory::coherent(gpu, bytes.saturating_add(OWN_ALIGNMENT as usize))?;
        let mut addresses = vec![None; layout.count];
        let start = (own.address() + origin).next_multiple_of(OWN_ALIGNMENT) - origin;
        addresses[layout.own] = Some(start);
        Ok(Self {
            gpu,
            bytes,
            addresses,
            peers: Vec::new(),
            offset: start - own.address(),
            own,
        })
    }
}

impl Heaps for HipHeaps {
    fn commit(&mut self, _: Range<usize>) -> Result<Handle> {
        let _current = self.gpu.enter()?;
        let start = self.own.address();
        // SAFETY: the allocation is alive, and the call writes only to its first argument.
        let handle = unsafe { query!(hipIpcGetMemHandle(start as *mut _)) }.map_err(|cause| {
            Error(format!(
                "{cause} (a kernel driver that shares memory by dma-buf alone needs \
                 HSA_ENABLE_IPC_MODE_LEGACY=0)"
            ))
        })?;
        let exported = Exported {
            allocation: bytemuck::cast(handle.reserved),
            offset: self.offset,
            bytes: self.bytes as u64,
        };
        Ok(Handle {
            bytes: bytemuck::bytes_of(&exported).into(),
            fd: None,
        })
    }

    fn import(&mut self, index: usize, _: Range<usize>, handle: Handle) -> Result<()> {
        if self.addresses[index].is_some() {
            return Ok(());
        }
        let exported = Exported::read(&handle, self.bytes)?;
        let mapping = open(self.gpu, &exported)?;
        self.addresses[index] = Some(exported.heap_in(mapping.address)?);
        self.peers.push(mapping);
        Ok(())
    }

    fn release(&mut self, _: Range<usize>) {}

    fn address(&self, index: usize) -> u64 {
        self.addresses[index].expect("a heap with a piece")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const EXPORTED: Exported = Exported {
        allocation: [7; 64],
        offset: 0x1000,
        bytes: ALIGNMENT,
    };

    fn handle(bytes: &[u8]) -> Handle {
        Handle {
            bytes: bytes.into(),
            fd: None,
        }
    }

    #[test]
    fn only_a_handle_to_a_heap_of_the_agreed_size_is_read() {
        let bytes = bytemuck::bytes_of(&EXPORTED);
        assert_eq!(Exported::read(&handle(bytes), HEAP_ALIGNMENT), Ok(EXPORTED));

        let refusal = |bytes, size| Exported::read(&handle(bytes), size).unwrap_err().0;
        assert!(refusal(bytes, 2 * HEAP_ALIGNMENT).contains("another size"));
        assert!(refusal(&bytes[1..], HEAP_ALIGNMENT).contains("not that of a HIP heap"));
        let outside = Exported {
            offset: OWN_ALIGNMENT,
            ..EXPORTED
        };
        assert!(refusal(bytemuck::bytes_of(&outside), HEAP_ALIGNMENT).contains("not that of"));
    }

    #[test]
    fn a_mapping_that_misaligns_the_heap_is_refused() {
        assert_eq!(EXPORTED.heap_in(ALIGNMENT - 0x1000), Ok(ALIGNMENT));
        assert!(EXPORTED.heap_in(ALIGNMENT).is_err());
    }
}
