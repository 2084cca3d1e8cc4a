//! Heaps, whose pieces are virtual-memory allocations. Those are reference-counted, so a peer's
//! mapping outlives its owner, and they can be mapped at addresses that were reserved earlier.

use std::collections::BTreeMap;
use std::ops::Range;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};
use std::sync::Arc;

use cudarc::driver::sys::CUmemAllocationHandleType as HandleType;
use cudarc::driver::sys::{self, CUdevice, CUmemGenericAllocationHandle};
use parking_lot::RwLock;

use super::context::{Context, call, query};
use crate::{Error, HEAP_ALIGNMENT, Handle, HeapLayout, Heaps, Result};

const DESCRIPTOR: HandleType = HandleType::CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR;

/// The addresses of a device's mapped pieces, for the uploads of its bypass.
#[derive(Default)]
pub(super) struct Pieces {
    /// From each one's start to its end.
    ends: BTreeMap<u64, u64>,
    /// Where the own heap starts.
    own: u64,
}

impl Pieces {
    pub fn containing(&self, address: u64) -> Option<Range<u64>> {
        let (&start, &end) = self.ends.range(..=address).next_back()?;
        (address < end).then_some(start..end)
    }

    pub fn first_own(&self) -> Option<Range<u64>> {
        self.containing(self.own)
    }
}

/// A reference to physical memory. A mapping holds another.
struct Physical(CUmemGenericAllocationHandle);

impl Drop for Physical {
    fn drop(&mut self) {
        // SAFETY: the reference is this value's own.
        let _ = unsafe { call!(cuMemRelease(self.0)) };
    }
}

fn properties(device: CUdevice) -> sys::CUmemAllocationProp {
    // SAFETY: zero is valid for every field.
    let mut properties: sys::CUmemAllocationProp = unsafe { std::mem::zeroed() };
    properties.type_ = sys::CUmemAllocationType::CU_MEM_ALLOCATION_TYPE_PINNED;
    properties.requestedHandleTypes = DESCRIPTOR;
    properties.location.type_ = sys::CUmemLocationType::CU_MEM_LOCATION_TYPE_DEVICE;
    properties.location.id = device;
    properties
}

/// Whether the device can map pieces at every multiple of [`HEAP_ALIGNMENT`].
fn check_support(device: CUdevice) -> Result<()> {
    let least = sys::CUmemAllocationGranularity_flags::CU_MEM_ALLOC_GRANULARITY_MINIMUM;
    // SAFETY: it writes only to its first argument.
    let granule = unsafe { query!(cuMemGetAllocationGranularity(&properties(device), least)) };
    match granule.map_err(Error::at("the GPU has no virtual memory to share"))? {
        granule if HEAP_ALIGNMENT.is_multiple_of(granule) => Ok(()),
        granule => Err(Error(format!(
            "the GPU maps granules of {granule} bytes, and the heap needs {HEAP_ALIGNMENT}"
        ))),
    }
}

pub(super) struct CudaHeaps {
    context: Context,
    device: CUdevice,
    layout: HeapLayout,
    reserved: u64,
    pieces: Arc<RwLock<Pieces>>,
}

impl CudaHeaps {
    pub fn new(
        context: Context,
        device: CUdevice,
        layout: HeapLayout,
        pieces: Arc<RwLock<Pieces>>,
    ) -> Result<Self> {
        let _current = context.enter()?;
        check_support(device).map_err(|cause| {
            Error(format!(
                "{cause}; ROCSHMEM_HEAP_KIND=host puts the heap in host memory"
            ))
        })?;
        // SAFETY: it writes only to its first argument.
        let reserved = unsafe { query!(cuMemAddressReserve(layout.span(), HEAP_ALIGNMENT, 0, 0)) }?;
        pieces.write().own = layout.address(reserved, layout.own);
        Ok(Self {
            context,
            device,
            layout,
            reserved,
            pieces,
        })
    }

    fn map(&self, index: usize, piece: Range<usize>, memory: &Physical) -> Result<()> {
        assert!(piece.end <= self.layout.capacity);
        let start = self.address(index) + piece.start as u64;
        let access = sys::CUmemAccessDesc {
            location: properties(self.device).location,
            flags: sys::CUmemAccess_flags::CU_MEM_ACCESS_FLAGS_PROT_READWRITE,
        };
        // SAFETY: the piece is an empty part of this value's reservation.
        unsafe {
            call!(cuMemMap(start, piece.len(), 0, memory.0, 0))?;
            self.pieces
                .write()
                .ends
                .insert(start, start + piece.len() as u64);
            call!(cuMemSetAccess(start, piece.len(), &access, 1))
                .inspect_err(|_| self.unmap(start..start + 1))
        }
    }

    /// Unmaps the pieces that start at those addresses.
    fn unmap(&self, starts: Range<u64>) {
        let _current = self.context.enter();
        let found = Vec::from_iter(
            self.pieces
                .read()
                .ends
                .range(starts)
                .map(|(&start, &end)| (start, end)),
        );
        for (start, end) in found {
            self.pieces.write().ends.remove(&start);
            // SAFETY: the mapping is this value's own, and no longer in use.
            let _ = unsafe { call!(cuMemUnmap(start, (end - start) as usize)) };
        }
    }
}

impl Heaps for CudaHeaps {
    fn commit(&mut self, piece: Range<usize>) -> Result<Handle> {
        let _current = self.context.enter()?;
        // A NIC can register only memory that was created for it, which some GPUs refuse.
        let (plain, mut for_nics) = (properties(self.device), properties(self.device));
        for_nics.allocFlags.gpuDirectRDMACapable = 1;
        // SAFETY: it writes only to its first argument.
        let create = |properties| unsafe { query!(cuMemCreate(piece.len(), properties, 0)) };
        let memory = Physical(create(&for_nics).or_else(|_| create(&plain))?);
        self.map(self.layout.own, piece, &memory)?;
        let mut fd = -1;
        // SAFETY: for this handle type the driver writes a new descriptor, which the caller owns.
        let fd = unsafe {
            call!(cuMemExportToShareableHandle(
                (&raw mut fd).cast(),
                memory.0,
                DESCRIPTOR,
                0
            ))?;
            OwnedFd::from_raw_fd(fd)
        };
        Ok(Handle {
            bytes: Vec::new(),
            fd: Some(fd),
        })
    }

    fn import(&mut self, index: usize, piece: Range<usize>, handle: Handle) -> Result<()> {
        let (fd, _current) = (handle.into_fd()?, self.context.enter()?);
        let shared = fd.as_raw_fd() as usize as *mut _;
        // SAFETY: for this handle type the pointer's value is the descriptor.
        let memory =
            Physical(unsafe { query!(cuMemImportFromShareableHandle(shared, DESCRIPTOR)) }?);
        self.map(index, piece, &memory)
    }

    fn release(&mut self, piece: Range<usize>) {
        for heap in (0..self.layout.count).map(|index| self.address(index)) {
            self.unmap(heap + piece.start as u64..heap + piece.end as u64);
        }
    }

    fn address(&self, index: usize) -> u64 {
        self.layout.address(self.reserved, index)
    }
}

impl Drop for CudaHeaps {
    fn drop(&mut self) {
        self.release(0..self.layout.capacity);
        let _current = self.context.enter();
        // SAFETY: the reservation is this value's own, and now empty.
        let _ = unsafe { call!(cuMemAddressFree(self.reserved, self.layout.span())) };
    }
}
