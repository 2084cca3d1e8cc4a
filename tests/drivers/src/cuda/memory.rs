//! Allocations, virtual memory, and registered host memory.

use cudarc::driver::sys::{self, CUmemAccessDesc, CUmemAllocationHandleType, CUmemAllocationProp};
use rustix::param::page_size;

use crate::machine::{self, Gpu, has};
use crate::memory::{AddressSpace, Backing, Mapping};
use crate::state::{INVALID_DEVICE, NOT_SUPPORTED, Outcome, alive, fail_if, require};

const DESCRIPTOR: CUmemAllocationHandleType =
    CUmemAllocationHandleType::CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR;

fn granule() -> usize {
    machine::number("granule_mib").unwrap_or(2) << 20
}

fn check_multiples(start: u64, bytes: usize, unit: usize) -> Outcome {
    let holds = bytes > 0 && (start as usize | bytes).is_multiple_of(unit);
    require(holds, "the address and the size are whole granules")
}

fn gpu_at(location: sys::CUmemLocation) -> Outcome<Gpu> {
    let is_device = location.type_ == sys::CUmemLocationType::CU_MEM_LOCATION_TYPE_DEVICE;
    require(is_device, "the location is a device")?;
    Gpu::of(location.id)
}

fn whole_mapping(memory: &mut AddressSpace, start: u64, bytes: usize) -> Outcome<&mut Mapping> {
    let mapping = alive(memory.mappings.get_mut(&start))?;
    let is_whole = mapping.context.is_none() && mapping.backing.bytes == bytes;
    require(is_whole, "the range is all that cuMemMap has mapped").map(|()| mapping)
}

entry_points! {
    fn cuMemAlloc_v2(state, address: &mut u64, bytes: usize) {
        require(bytes > 0, "the size is not 0")?;
        let (gpu, context) = (state.cuda.current_gpu()?, Some(state.cuda.current()?));
        let backing = state.memory.create(gpu, bytes.next_multiple_of(page_size()), false, true)?;
        *address = state.memory.place(Mapping { backing, access: vec![gpu], context })?;
    }

    fn cuMemFree_v2(state, address: u64) {
        state.cuda.current()?;
        alive(state.memory.mappings.get(&address).and_then(|mapping| mapping.context))?;
        state.memory.remove(address)?;
    }

    fn cuMemGetAllocationGranularity(
        _, bytes: &mut usize, properties: &CUmemAllocationProp, _option: u32,
    ) {
        fail_if(has("no_vmm"), NOT_SUPPORTED)?;
        *bytes = gpu_at(properties.location).map(|_| granule())?;
    }

    fn cuMemAddressReserve(
        state, start: &mut u64, bytes: usize, alignment: usize, hint: u64, flags: u64,
    ) {
        fail_if(has("no_vmm"), NOT_SUPPORTED)?;
        check_multiples(hint, bytes, page_size())?;
        require(flags == 0, "the flags are 0")?;
        require(alignment.count_ones() <= 1, "the alignment is 0 or a power of two")?;
        *start = state.memory.reserve(bytes, alignment.max(granule()))?;
    }

    fn cuMemAddressFree(state, start: u64, bytes: usize) {
        state.memory.unreserve(start, bytes)?;
    }

    fn cuMemCreate(
        state, handle: &mut usize, bytes: usize, properties: &CUmemAllocationProp, flags: u64,
    ) {
        check_multiples(0, bytes, granule())?;
        let is_pinned = properties.type_ == sys::CUmemAllocationType::CU_MEM_ALLOCATION_TYPE_PINNED;
        require(is_pinned && flags == 0, "the memory is pinned, and the flags are 0")?;
        let is_shareable = properties.requestedHandleTypes == DESCRIPTOR;
        let is_for_nics = properties.allocFlags.gpuDirectRDMACapable != 0;
        fail_if(is_for_nics && has("no_rdma"), INVALID_DEVICE)?;
        let gpu = gpu_at(properties.location)?;
        let backing = state.memory.create(gpu, bytes, is_shareable, is_for_nics)?;
        *handle = state.cuda.new_handle();
        state.cuda.allocations.insert(*handle, backing);
    }

    fn cuMemRelease(state, handle: usize) {
        alive(state.cuda.allocations.remove(&handle))?;
    }

    fn cuMemMap(state, start: u64, bytes: usize, offset: usize, handle: usize, flags: u64) {
        let backing = alive(state.cuda.allocations.get(&handle))?.clone();
        check_multiples(start, bytes, granule())?;
        require(offset == 0 && flags == 0, "the offset and the flags are 0")?;
        require(bytes == backing.bytes, "the size is the allocation's")?;
        state.memory.map(start, Mapping { backing, access: Vec::new(), context: None })?;
    }

    fn cuMemSetAccess(state, start: u64, bytes: usize, access: &CUmemAccessDesc, count: usize) {
        let mapping = whole_mapping(&mut state.memory, start, bytes)?;
        let read_write = sys::CUmemAccess_flags::CU_MEM_ACCESS_FLAGS_PROT_READWRITE;
        fail_if(count != 1 || access.flags != read_write, NOT_SUPPORTED)?;
        let gpu = gpu_at(access.location)?;
        fail_if(!gpu.reaches(mapping.backing.gpu), INVALID_DEVICE)?;
        mapping.access.push(gpu);
    }

    fn cuMemUnmap(state, start: u64, bytes: usize) {
        whole_mapping(&mut state.memory, start, bytes)?;
        state.memory.mappings.remove(&start);
    }

    fn cuMemExportToShareableHandle(
        state, fd: &mut i32, handle: usize, kind: CUmemAllocationHandleType, flags: u64,
    ) {
        let backing = alive(state.cuda.allocations.get(&handle))?;
        require(kind == DESCRIPTOR && backing.is_shareable, "cuMemCreate was told of the type")?;
        require(flags == 0, "the flags are 0")?;
        *fd = backing.export();
    }

    fn cuMemImportFromShareableHandle(
        state, handle: &mut usize, fd: usize, kind: CUmemAllocationHandleType,
    ) {
        fail_if(kind != DESCRIPTOR, NOT_SUPPORTED)?;
        let backing = Backing::import(fd as i32)?;
        fail_if(backing.gpu.is_denied(), INVALID_DEVICE)?;
        *handle = state.cuda.new_handle();
        state.cuda.allocations.insert(*handle, backing);
    }

    fn cuMemGetHandleForAddressRange(
        state, fd: &mut i32, start: u64, bytes: usize, _kind: u32, _flags: u64,
    ) {
        require(!has("no_rdma"), "the device supports dmabuf")?;
        check_multiples(start, bytes, page_size())?;
        state.memory.locate(state.cuda.current_gpu()?, start, bytes)?;
        let backing = &alive(state.memory.at(start))?.0.backing;
        require(backing.is_for_nics, "the memory was created for GPUDirect RDMA")?;
        *fd = backing.export();
    }

    fn cuMemHostRegister_v2(state, start: u64, bytes: usize, _flags: u32) {
        state.cuda.current()?;
        state.memory.pin(start, bytes)?;
    }

    fn cuMemHostGetDevicePointer_v2(state, address: &mut u64, host: u64, flags: u32) {
        require(state.memory.is_pinned(host) && flags == 0, "the memory is registered")?;
        *address = host;
    }

    fn cuMemHostUnregister(state, start: u64) {
        state.cuda.current()?;
        state.memory.unpin(start)?;
    }

    fn cuPointerGetAttributes(
        state, count: u32, attribute: &sys::CUpointer_attribute, value: &mut &mut u32, address: u64,
    ) {
        let kind = sys::CUpointer_attribute::CU_POINTER_ATTRIBUTE_MEMORY_TYPE;
        fail_if(count != 1 || *attribute != kind, NOT_SUPPORTED)?;
        **value = match state.memory.at(address) {
            Some(_) => sys::CUmemorytype::CU_MEMORYTYPE_DEVICE as u32,
            None if state.memory.is_pinned(address) => sys::CUmemorytype::CU_MEMORYTYPE_HOST as u32,
            None => 0,
        };
    }
}
