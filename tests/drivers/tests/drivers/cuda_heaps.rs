//! The growing heap, and the bypass's way into it.

use rocshmem_device::access::Copier;
use rocshmem_device::{Backend::Cuda, PIECE_SPARE_BYTES, Store};

use crate::double::{count, on_machine, on_pes};
use crate::pe::*;

#[test]
fn pes_on_four_gpus_share_pieces_that_come_and_go() {
    on_pes(&["gpus=4"; 4], |job| {
        let device = open(Cuda, job.pe());
        let capacity = 2 * device.growth_limit().unwrap();
        let heaps = &mut *device.create_heaps(layout(4, job.pe(), capacity)).unwrap();
        assert_eq!(heaps.address(3) - heaps.address(0), 3 * capacity as u64);
        let stream = device.create_stream().unwrap();
        let pieces = [0..4, 4..10, 12..14].map(|mib| mib.start * MIB..mib.end * MIB);
        for piece in &pieces {
            grow(job, heaps, piece.clone());
            exchange_bytes(job, &*stream, heaps, piece.end - 256);
        }

        heaps.release(pieces[1].clone());
        assert_eq!(count("double_used_bytes"), 6 * MIB);
        // The gap takes a piece of another size, between two that stay.
        grow(job, heaps, 4 * MIB..12 * MIB);
        for offset in [0, 4 * MIB, 11 * MIB, 12 * MIB] {
            exchange_bytes(job, &*stream, heaps, offset);
        }
    });
}

#[test]
fn a_mapping_outlives_its_owners_heap() {
    on_pes(&["gpus=2"; 2], |job| {
        let device = open(Cuda, job.pe());
        let mut heaps = device.create_heaps(layout(2, job.pe(), 8 * MIB)).unwrap();
        grow(job, &mut *heaps, 0..2 * MIB);
        let stream = device.create_stream().unwrap();
        write(&*stream, heaps.address(job.pe()), b"kept");
        let heaps = Some(heaps).filter(|_| job.pe() == 0);
        job.barrier("dropping").unwrap();
        match heaps {
            Some(heaps) => assert_eq!(read(&*stream, heaps.address(1), 4), b"kept"),
            None => assert_eq!(count("double_used_bytes"), 0),
        }
    });
}

#[test]
fn a_full_gpu_refuses_a_piece_and_takes_a_smaller_one() {
    on_machine("mib=16", || {
        let mut heaps = lone_heap(&*open(Cuda, 0));
        assert_says(heaps.commit(4 * MIB..18 * MIB), "OUT_OF_MEMORY");
        heaps.release(4 * MIB..18 * MIB);
        heaps.commit(4 * MIB..16 * MIB).unwrap();
        assert_eq!(count("double_used_bytes"), 16 * MIB);
    });
}

#[test]
fn a_refused_import_leaves_nothing_mapped() {
    on_machine("gpus=2 island=1", || {
        let devices = [0, 1].map(|ordinal| open(Cuda, ordinal));
        let [mut own, mut peer] =
            [0, 1].map(|pe| devices[pe].create_heaps(layout(2, pe, 8 * MIB)).unwrap());
        let handle = peer.commit(0..2 * MIB).unwrap();
        assert_says(own.import(1, 0..2 * MIB, handle), "cuMemSetAccess");
        assert!(!devices[0].is_device_memory(own.address(1)));
    });
}

#[test]
fn a_gpu_without_virtual_memory_names_the_host_heap() {
    on_machine("no_vmm", || {
        let heaps = open(Cuda, 0).create_heaps(layout(1, 0, 8 * MIB));
        assert_says(heaps, "ROCSHMEM_HEAP_KIND=host");
    });
}

#[test]
fn a_coarser_granularity_is_refused_before_any_piece() {
    on_machine("granule_mib=4", || {
        let heaps = open(Cuda, 0).create_heaps(layout(1, 0, 8 * MIB));
        assert_says(heaps, "granules of 4194304 bytes");
    });
}

/// Its second rows go to the piece's spare bytes, which in a large piece are too far for a pitch.
#[test]
fn the_bypass_uploads_any_length_and_changes_nothing_else() {
    on_machine("", || {
        let device = open(Cuda, 0);
        let mut heaps = lone_heap(&*device);
        let stream = device.bypass().unwrap().create_stream().unwrap();
        heaps.commit(4 * MIB..3 << 30).unwrap();
        const WINDOW: usize = 130 << 10;
        let last = |end| end - PIECE_SPARE_BYTES - WINDOW;
        for offset in [0, last(4 * MIB), 4 * MIB, last(3 << 30)] {
            let window = heaps.address(0) + offset as u64;
            for len in [1, 15, 16, 17, 4099, WINDOW - 1] {
                let mut expected = vec![0xee; WINDOW];
                write(&*stream, window, &expected);
                let data = Vec::from_iter((0..len).map(|index| (index % 199) as u8));
                write(&*stream, window + (WINDOW - len) as u64, &data);
                expected[WINDOW - len..].copy_from_slice(&data);
                assert!(
                    read(&*stream, window, WINDOW) == expected,
                    "{len} at {offset}"
                );
            }
        }
    });
}

#[test]
fn the_copier_stores_words_of_every_width() {
    on_machine("", || {
        let device = open(Cuda, 0);
        let heaps = lone_heap(&*device);
        let (mut copier, stream) = (
            Copier::new(&*device).unwrap(),
            device.create_stream().unwrap(),
        );
        let start = heaps.address(0);
        assert!(device.is_device_memory(start));
        let stores = [(0, 8), (8, 4), (12, 2), (14, 1)].map(|(at, width)| Store {
            address: start + at,
            width,
            bits: 0x0807_0605_0403_0201,
        });
        // SAFETY: these are aligned words of device memory, which outlives the copier.
        unsafe { copier.store(&stores) }.unwrap();
        copier.settle().unwrap();
        let expected = [1, 2, 3, 4, 5, 6, 7, 8, 1, 2, 3, 4, 1, 2, 1, 0];
        assert_eq!(read(&*stream, start, 16), expected);
    });
}

#[test]
fn the_bypass_copies_from_the_programs_own_memory() {
    on_machine("", || {
        let device = open(Cuda, 0);
        let (heaps, source) = (lone_heap(&*device), device.allocate(4).unwrap());
        let stream = device.bypass().unwrap().create_stream().unwrap();
        write(&*stream, source.address(), b"word");
        // SAFETY: both ranges have four bytes, and outlive the read's wait.
        unsafe { stream.copy(heaps.address(0), source.address(), 4) }.unwrap();
        assert_eq!(read(&*stream, heaps.address(0), 4), b"word");
    });
}
