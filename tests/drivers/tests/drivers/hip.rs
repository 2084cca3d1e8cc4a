//! The HIP back end.

use rocshmem_device::{Backend::Hip, Choice, Duty};

use crate::double::{call, count, on_machine, on_pes};
use crate::pe::*;

#[test]
fn pes_on_four_gpus_share_their_heaps() {
    on_pes(&["gpus=4"; 4], |job| {
        let device = open(Hip, job.pe());
        let heaps = &mut *device.create_heaps(layout(4, job.pe(), 8 * MIB)).unwrap();
        let stream = device.create_stream_for(Duty::Serving).unwrap();
        for piece in [0..2 * MIB, 2 * MIB..8 * MIB] {
            grow(job, heaps, piece.clone());
            exchange_bytes(job, &*stream, heaps, piece.end - 256);
        }
        assert_eq!(count("hipGetDevice"), 0, "the thread keeps its device");
    });
}

#[test]
fn the_first_gpu_counts_as_chosen_once_the_program_uses_it() {
    on_machine("gpus=2", || {
        let driver = Hip.driver().unwrap();
        let _on_another = open(Hip, 1).allocate(8).unwrap();
        assert_eq!(driver.chosen(), None);
        let _on_the_first = open(Hip, 0).allocate(8).unwrap();
        assert_eq!(driver.chosen(), Some(Choice::ordinal(0)));
        // SAFETY: it takes an ordinal.
        unsafe { call("hipSetDevice", [1, 0]) };
        assert_eq!(driver.chosen(), Some(Choice::ordinal(1)));
    });
}

#[test]
fn the_program_finds_none_of_our_statuses() {
    // SAFETY: it takes no arguments. The call fails the test unless the last error is none.
    let assert_no_last_error = || unsafe { call("hipGetLastError", [0, 0]) };
    on_machine("mib=4", || {
        let device = open(Hip, 0);
        assert_says(device.allocate(8 * MIB), "hipErrorOutOfMemory");
        assert_no_last_error();

        let (memory, stream) = (
            device.allocate(16).unwrap(),
            device.create_stream().unwrap(),
        );
        // SAFETY: both words are in the memory, which outlives the stream.
        unsafe { stream.copy(memory.address(), memory.address() + 8, 8) }.unwrap();
        let event = stream.create_event().unwrap();
        event.record(&*stream).unwrap();
        assert_eq!((event.has_happened(), stream.is_idle()), (Ok(false), false));
        assert_no_last_error();
    });
}

#[test]
fn a_status_that_the_bindings_lack_is_an_error_with_its_number() {
    on_machine("status=4242", || {
        assert_says(Hip.driver().unwrap().devices(), "(4242)")
    });
}

#[test]
fn rocm_5_is_refused() {
    on_machine("version=50731921", || {
        assert_says(Hip.driver().unwrap().devices(), "ROCm 6")
    });
}
