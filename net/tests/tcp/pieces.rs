//! Heap pieces and registered buffers that come and go.

use std::ops::Range;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::thread;

use rocshmem_abi::*;
use rocshmem_net::{Error, RegionRegistry, Result, Way};

use crate::support::*;
use crate::traffic::post_write;

const STEP: u64 = PIECE_ALIGNMENT as u64;

/// Counted from the end of the first piece.
fn steps(start: usize, end: usize) -> Range<usize> {
    HEAP_BYTES + start * STEP as usize..HEAP_BYTES + end * STEP as usize
}

fn step(index: u64) -> u64 {
    HEAP_BYTES as u64 + index * STEP
}

fn remove_piece(pes: &[Pe], range: Range<usize>) {
    for pe in pes {
        pe.proxy.change_regions(|it| it.remove_piece(range.clone()));
    }
}

fn round_trip(pe: &Pe, offset: u64, value: u8) -> Result<()> {
    let (sent, mut fetched) = ([value; 100], [0; 100]);
    pe.proxy
        .write(1, heap(offset), &sent, &mut keep_waiting())?;
    pe.proxy
        .read(1, heap(offset), &mut fetched, &mut keep_waiting())?;
    assert_eq!(fetched, sent);
    Ok(())
}

#[track_caller]
fn assert_refused<T: std::fmt::Debug>(outcome: Result<T>, phrase: &str) {
    assert!(
        matches!(&outcome, Err(Error::Local(text)) if text.contains(phrase)),
        "{outcome:?}"
    );
}

fn register(pe: &Pe, address: u64, bytes: usize) -> Result<()> {
    // SAFETY: tests transfer only from and to memory that outlives the job.
    pe.proxy
        .change_regions(|it| unsafe { it.register_buffer(Some(address), address, bytes) })
}

#[test]
fn pieces_come_and_go_under_traffic() {
    let (pes, is_over) = (&job(), AtomicBool::new(false));
    thread::scope(|scope| {
        let traffic = scope.spawn(|| {
            for value in (0..=u8::MAX).cycle().take_while(|_| !is_over.load(SeqCst)) {
                round_trip(&pes[0], 0, value).unwrap();
            }
        });
        let outcome = (0..30).try_for_each(|round| {
            let range = steps(round % 3, 3 + round % 2);
            add_piece(pes, range.clone());
            round_trip(&pes[0], step(2), round as u8)?;
            remove_piece(pes, range);
            Ok::<_, Error>(())
        });
        is_over.store(true, SeqCst);
        traffic.join().unwrap();
        outcome.unwrap();
    });
    assert_works(pes);
}

#[test]
fn a_host_call_outside_one_piece_is_an_error_and_sends_nothing() {
    let pes = &job();
    add_piece(pes, steps(0, 1));
    for offset in [step(0) - 8, step(1) - 8, step(1), step(1 << 20), u64::MAX] {
        assert_refused(round_trip(&pes[0], offset, 1), "one committed piece");
        let ends = [heap(0), heap(offset)];
        assert_refused(
            pes[0]
                .proxy
                .transfer(Way::Get, 1, ends, 16, &mut keep_waiting()),
            "one committed piece",
        );
    }
    assert!(pes[1].memory.is_blank());
    assert_works(pes);
}

#[test]
fn a_kernels_request_outside_one_piece_is_an_error_completion() {
    for offset in [step(0) - 2, step(1)] {
        let pes = &job();
        add_piece(pes, steps(0, 1));
        let queue = &pes[0].queue;
        assert_eq!(
            post_write(queue, queue.rkey, offset as u32).0,
            COMPLETION_ERROR
        );
        assert!(pes[1].memory.is_blank());
    }
}

#[test]
fn a_peers_request_to_a_removed_piece_is_refused() {
    let pes = &job();
    add_piece(pes, steps(0, 1));
    remove_piece(&pes[1..], steps(0, 1));
    pes[0]
        .proxy
        .write(1, heap(step(0)), &[1], &mut keep_waiting())
        .unwrap();
    assert!(eventually(|| pes[1].memory.failure()).contains("outside symmetric memory"));
    assert!(pes[1].memory.is_blank());
    // A proxy that has ended holds up no change.
    remove_piece(&pes[1..], 0..HEAP_BYTES);
}

#[test]
fn a_bad_piece_is_refused_and_the_job_goes_on() {
    let pes = &job();
    let add = |range| {
        // SAFETY: nothing is sent to the pieces that this adds.
        let register = |it: &mut RegionRegistry| unsafe { it.register_piece(range) };
        pes[0].proxy.change_regions(register)
    };
    assert_refused(add(0..STEP as usize), "overlaps");
    assert_refused(add(HEAP_BYTES + 8..HEAP_BYTES + 16), "misaligned");
    assert_refused(add(steps(0, 1 << 30)), "outside the reservation");
    let connected = pes[0]
        .proxy
        .change_regions(|it| it.connect_piece(steps(0, 1), &[]));
    assert_refused(connected, "not registered");
    pes[0].proxy.change_regions(|it| {
        for index in 1..MOST_PIECES as usize {
            // SAFETY: nothing is sent to it.
            unsafe { it.register_piece(steps(index, index + 1)) }.unwrap();
        }
    });
    assert_refused(add(steps(0, 1)), "takes 1024");
    assert_works(pes);
}

#[test]
fn a_buffer_is_sent_and_filled_without_the_bounce_region() {
    const BYTES: usize = 1 << 20;
    for on_device in [false, true] {
        let words = Vec::from_iter((0..BYTES as u64 / 4 + 1).map(AtomicU64::new));
        let [first, _second] = &job();
        let (proxy, address) = (&first.proxy, words.as_ptr() as u64 + 3);
        let host = (!on_device).then_some(address);
        // SAFETY: the words outlive the job.
        proxy
            .change_regions(|it| unsafe { it.register_buffer(host, address, 2 * BYTES) })
            .unwrap();
        assert_eq!(proxy.find_buffer(address + 1, 2 * BYTES), None);
        for (way, at) in [(Way::Put, 0), (Way::Get, BYTES as u64)] {
            let local = proxy.find_buffer(address + at, BYTES).unwrap();
            proxy
                .transfer(way, 1, [heap(5), local], BYTES, &mut keep_waiting())
                .unwrap();
            proxy.quiet(&mut keep_waiting()).unwrap();
        }
        let bytes = Vec::from_iter(
            words
                .iter()
                .flat_map(|word| word.load(SeqCst).to_ne_bytes()),
        );
        assert!(bytes[3..][..BYTES] == bytes[3 + BYTES..][..BYTES]);
        let bounce = first.bounce.info();
        // SAFETY: the region is mapped, and no request is in flight.
        let bounce =
            unsafe { std::slice::from_raw_parts(bounce.address as *const u8, bounce.bytes) };
        assert!(bounce.iter().all(|&byte| byte == 0));
        proxy
            .change_regions(|it| it.unregister_buffer(address))
            .unwrap();
        assert_eq!(proxy.find_buffer(address, 1), None);
    }
}

#[test]
fn a_peer_cannot_address_a_buffer() {
    let word = AtomicU64::new(0);
    let [_, second] = &job();
    register(second, word.as_ptr() as u64, 8).unwrap();
    let failure = crate::intruders::failure_after_write(second, FIRST_BUFFER_REGION as u8);
    assert!(failure.contains("outside symmetric memory"), "{failure}");
    assert_eq!(word.load(SeqCst), 0);
}

#[test]
fn buffers_that_overlap_or_are_too_many_are_refused() {
    let [pe, _] = &job();
    let unregister = |address| pe.proxy.change_regions(|it| it.unregister_buffer(address));
    for index in 1..=u64::from(MOST_BUFFERS) {
        register(pe, 16 * index, 16).unwrap();
    }
    assert_refused(
        register(pe, 1, 16),
        "overlap the registered buffer of 16 bytes at 0x10",
    );
    assert_refused(
        register(pe, pe.memory.words().as_ptr() as u64, 1),
        "overlap the symmetric heap",
    );
    assert_refused(register(pe, 1, 0), "empty");
    assert_refused(register(pe, u64::MAX, 2), "wraps");
    assert_refused(register(pe, 1, 15), "256 buffers are registered");
    assert_refused(unregister(17), "no registered buffer starts at 0x11");
    unregister(16).unwrap();
    register(pe, 1, 31).unwrap();
}
