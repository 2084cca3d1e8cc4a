//! The polling kernel's protocol, with the CPU's build of its kernel. Jobs use it on GPUs alone.

use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::time::{Duration, Instant};

use rocshmem_device::access::Poller;
use rocshmem_device::{Backend, Choice, Store};

use crate::loader::Builtins;

/// Kernels come and go meanwhile, so that some requests find theirs stopping.
#[test]
fn a_request_is_complete_on_return_or_never_carried_out() {
    const ENOUGH: usize = 300;
    let driver = Backend::Cpu.driver().unwrap();
    let device = driver.open(Choice::ordinal(0), 64).unwrap();
    let builtins = Builtins::load(&*device, true).unwrap();
    let heap = [const { AtomicU64::new(0) }; 2];
    let address = heap.as_ptr() as u64;
    // SAFETY: that is the polling kernel.
    let mut poller =
        unsafe { Poller::new(&*device, builtins.module().kernel("rocshmem_poll").unwrap()) }
            .unwrap();

    let (started, mut bits, mut expected) = (Instant::now(), 0, [0; 2]);
    let (mut taken, mut loaded) = (0, 0);
    while taken < ENOUGH || loaded < ENOUGH {
        assert!(
            started.elapsed() < Duration::from_secs(120),
            "{taken} taken"
        );
        bits += 0x1_0000_0001;
        // The second overwrites half of the first.
        let stores = [(0, 8, bits), (4, 4, 7), (8, 8, !bits)].map(|(at, width, bits)| Store {
            address: address + at,
            width,
            bits,
        });
        // SAFETY: these are words of the heap.
        if unsafe { poller.store(&stores) }.unwrap() {
            (taken, expected) = (taken + 1, [7 << 32 | bits & 0xffff_ffff, !bits]);
        }
        assert_eq!(heap.each_ref().map(|word| word.load(SeqCst)), expected);
        // SAFETY: so is this.
        if let Some(found) = unsafe { poller.load(address + 12, 4) }.unwrap() {
            assert_eq!(found, expected[1] >> 32);
            loaded += 1;
        }
    }
}
