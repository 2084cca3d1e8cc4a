//! Device memory. Heaps are virtual-memory allocations: they are reference-counted, so a peer's
//! mapping outlives its owner, and they can be mapped at equal distances.

use std::ops::Range;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};

use cudarc::driver::sys::CUmemAllocationHandleType as HandleType;
use cudarc::driver::sys::{self, CUdevice, CUmemGenericAllocationHandle};

use super::context::{Context, call, query};
use crate::host_memory::base_alignment;
use crate::{Error, HEAP_ALIGNMENT, Handle, Heaps, Region, Result};

const DESCRIPTOR: HandleType = HandleType::CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR;

pub(super) struct Allocation {
    context: Context,
    address: u64,
}

impl Allocation {
    pub fn new(context: Context, bytes: usize) -> Result<Self> {
        let _current = context.enter()?;
        // SAFETY: it writes only to its first argument.
        let address = unsafe { query!(cuMemAlloc_v2(bytes)) }?;
        Ok(Self { context, address })
    }
}

impl Region for Allocation {
    fn address(&self) -> u64 {
        self.address
    }
}

impl Drop for Allocation {
    fn drop(&mut self) {
        let _current = self.context.enter();
        // SAFETY: the allocation is this value's own.
        let _ = unsafe { call!(cuMemFree_v2(self.address)) };
    }
}

pub(super) struct Registration {
    context: Context,
    host: u64,
    device: u64,
}

impl Registration {
    /// # Safety
    /// The range stays mapped while the result lives.
    pub unsafe fn new(context: Context, host: u64, bytes: usize) -> Result<Self> {
        // SAFETY: the caller's promise.
        unsafe { Self::with_flags(context, host, bytes, 0) }
    }

    /// # Safety
    /// As for [`new`](Self::new).
    pub unsafe fn with_flags(
        context: Context,
        host: u64,
        bytes: usize,
        flags: u32,
    ) -> Result<Self> {
        let _current = context.enter()?;
        let flags = flags | sys::CU_MEMHOSTREGISTER_PORTABLE | sys::CU_MEMHOSTREGISTER_DEVICEMAP;
        // SAFETY: the caller's promise.
        unsafe { call!(cuMemHostRegister_v2(host as *mut _, bytes, flags)) }?;
        let mut registration = Self {
            context,
            host,
            device: 0,
        };
        // SAFETY: the range has just been registered.
        registration.device = unsafe { query!(cuMemHostGetDevicePointer_v2(host as *mut _, 0)) }?;
        Ok(registration)
    }
}

impl Region for Registration {
    fn address(&self) -> u64 {
        self.device
    }
}

impl Drop for Registration {
    fn drop(&mut self) {
        let _current = self.context.enter();
        // SAFETY: the registration is this value's own.
        let _ = unsafe { call!(cuMemHostUnregister(self.host as *mut _)) };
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

pub(super) struct CudaHeaps {
    context: Context,
    location: sys::CUmemLocation,
    /// The reservation, which has room to align the own heap, and the first heap in it.
    reserved: Range<u64>,
    window: u64,
    bytes: usize,
    mapped: Vec<bool>,
    own: Physical,
}

impl CudaHeaps {
    pub fn new(
        context: Context,
        device: CUdevice,
        bytes: usize,
        slots: usize,
        own: usize,
    ) -> Result<Self> {
        let _current = context.enter()?;
        // SAFETY: zero is valid for every field, and the calls write only to their first argument.
        let mut heaps = unsafe {
            let mut properties: sys::CUmemAllocationProp = std::mem::zeroed();
            properties.type_ = sys::CUmemAllocationType::CU_MEM_ALLOCATION_TYPE_PINNED;
            properties.requestedHandleTypes = DESCRIPTOR;
            properties.location.type_ = sys::CUmemLocationType::CU_MEM_LOCATION_TYPE_DEVICE;
            properties.location.id = device;
            // A NIC can register only memory that was created for it, which some GPUs refuse.
            let mut for_nics = properties;
            for_nics.allocFlags.gpuDirectRDMACapable = 1;
            let physical = query!(cuMemCreate(bytes, &for_nics, 0))
                .or_else(|_| query!(cuMemCreate(bytes, &properties, 0)));
            let physical = Physical(physical?);
            let (alignment, before_own) = (base_alignment(bytes), (own * bytes) as u64);
            let span = bytes * slots + alignment;
            let start = query!(cuMemAddressReserve(span, HEAP_ALIGNMENT, 0, 0))?;
            Self {
                context,
                location: properties.location,
                reserved: start..start + span as u64,
                window: (start + before_own).next_multiple_of(alignment as u64) - before_own,
                bytes,
                mapped: vec![false; slots],
                own: physical,
            }
        };
        heaps.map(own, heaps.own.0)?;
        Ok(heaps)
    }

    fn map(&mut self, slot: usize, memory: CUmemGenericAllocationHandle) -> Result<()> {
        assert!(!self.mapped[slot]);
        let flags = sys::CUmemAccess_flags::CU_MEM_ACCESS_FLAGS_PROT_READWRITE;
        let access = sys::CUmemAccessDesc {
            location: self.location,
            flags,
        };
        // SAFETY: the slot is an empty part of this value's reservation.
        unsafe {
            call!(cuMemMap(self.address(slot), self.bytes, 0, memory, 0))?;
            self.mapped[slot] = true;
            call!(cuMemSetAccess(self.address(slot), self.bytes, &access, 1))
        }
    }
}

impl Heaps for CudaHeaps {
    fn export(&self) -> Result<Handle> {
        let _current = self.context.enter()?;
        let mut fd = -1;
        // SAFETY: for this handle type the driver writes a new descriptor, which the caller owns.
        let fd = unsafe {
            call!(cuMemExportToShareableHandle(
                (&raw mut fd).cast(),
                self.own.0,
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

    fn import(&mut self, slot: usize, handle: Handle) -> Result<()> {
        let fd = handle
            .fd
            .ok_or_else(|| Error("the handle has no descriptor".into()))?;
        let _current = self.context.enter()?;
        // SAFETY: for this handle type the pointer's value is the descriptor.
        let memory = unsafe {
            query!(cuMemImportFromShareableHandle(
                fd.as_raw_fd() as usize as *mut _,
                DESCRIPTOR
            ))
        };
        let memory = Physical(memory?);
        self.map(slot, memory.0)
    }

    fn address(&self, slot: usize) -> u64 {
        self.window + (slot * self.bytes) as u64
    }
}

impl Drop for CudaHeaps {
    fn drop(&mut self) {
        let _current = self.context.enter();
        // SAFETY: the mappings and the reservation are this value's own.
        unsafe {
            for slot in (0..self.mapped.len()).filter(|&slot| self.mapped[slot]) {
                let _ = call!(cuMemUnmap(self.address(slot), self.bytes));
            }
            let Range { start, end } = self.reserved;
            let _ = call!(cuMemAddressFree(start, (end - start) as usize));
        }
    }
}
