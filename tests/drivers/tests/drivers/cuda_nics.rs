//! What a NIC needs of an NVIDIA GPU.

use std::fs::File;
use std::os::unix::fs::FileExt;

use rocshmem_device::Backend::Cuda;

use crate::double::{call, count, on_machine};
use crate::pe::*;

#[test]
fn later_pieces_and_buffers_are_exported_after_their_handles_have_gone() {
    on_machine("gpus=2", || {
        let device = open(Cuda, 1);
        let (mut heaps, buffer) = (lone_heap(&*device), device.allocate(2 * MIB).unwrap());
        heaps.commit(4 * MIB..6 * MIB).unwrap();
        let (gpu, stream) = (
            device.nic_access().unwrap(),
            device.create_stream().unwrap(),
        );
        assert_eq!(gpu.pci_address().unwrap(), "0000:1b:00.0");
        for start in [heaps.address(0) + 4 * MIB as u64, buffer.address()] {
            let dmabuf = gpu.export_dmabuf(start, 2 * MIB).unwrap();
            File::from(dmabuf.fd)
                .write_all_at(b"RDMA", dmabuf.offset + 8)
                .unwrap();
            assert_eq!(read(&*stream, start + 8, 4), b"RDMA");
        }
    });
}

#[test]
fn a_gpu_without_rdma_still_has_a_heap_that_grows() {
    on_machine("no_rdma", || {
        let device = open(Cuda, 0);
        let mut heaps = lone_heap(&*device);
        heaps.commit(4 * MIB..6 * MIB).unwrap();
        let gpu = device.nic_access().unwrap();
        assert_says(gpu.export_dmabuf(heaps.address(0), MIB), "no dmabuf");
    });
}

#[test]
fn a_nic_makes_the_programs_copies_synchronous_and_keeps_its_other_flags() {
    const BLOCKING_SYNC: usize = 0x4;
    const MAP_HOST: usize = 0x8;
    const SYNC_MEMOPS: usize = 0x80;
    on_machine("unordered", || {
        let (device, mut context) = (open(Cuda, 0), 0_usize);
        // SAFETY: these take a result and an ordinal, a context, and flags.
        unsafe {
            call("cuDevicePrimaryCtxRetain", [&raw mut context as usize, 0]);
            call("cuCtxPushCurrent_v2", [context, 0]);
            call("cuCtxSetFlags", [BLOCKING_SYNC, 0]);
        }
        let gpu = device.nic_access().unwrap();
        gpu.prepare_for_nic().unwrap();
        assert_eq!(
            count("cuCtxGetFlags"),
            BLOCKING_SYNC | MAP_HOST | SYNC_MEMOPS
        );
        assert_eq!(count("cuCtxPopCurrent_v2"), context);
        assert!(!gpu.orders_nic_writes());
        gpu.flush_nic_writes().unwrap();
    });
}

#[test]
fn a_driver_without_that_flag_is_not_asked_for_it() {
    on_machine("version=12000 no_flush", || {
        assert_eq!(
            open(Cuda, 0).nic_access().unwrap().prepare_for_nic(),
            Ok(())
        );
    });
}

#[test]
fn a_gpu_that_needs_a_flush_and_has_none_refuses_a_nic() {
    on_machine("unordered no_flush", || {
        assert_says(
            open(Cuda, 0).nic_access().unwrap().prepare_for_nic(),
            "cannot flush",
        );
    });
}
