//! Events, on streams and in captures.

use rocshmem_device::{Backend::Cuda, Region, Result, Stream, StreamOrder};

use crate::double::{call, on_machine};
use crate::pe::*;

fn queue_work(stream: &dyn Stream, memory: &dyn Region) -> Result<()> {
    // SAFETY: every test's memory has a word, and outlives its streams.
    unsafe { stream.zero(memory.address(), 8) }
}

/// The nodes, roots and leaves of the graph that `body` makes `stream` capture.
fn capture(stream: &dyn Stream, body: impl FnOnce()) -> [usize; 3] {
    let (mut graph, mut shape) = (0_usize, [0_usize; 3]);
    // SAFETY: the stream is alive, and the results have those types.
    unsafe {
        call("cuStreamBeginCapture_v2", [stream.raw(), 0]);
        body();
        call(
            "cuStreamEndCapture",
            [stream.raw(), &raw mut graph as usize],
        );
        call("double_graph_shape", [graph, &raw mut shape as usize]);
    }
    shape
}

#[test]
fn an_event_happens_with_the_work_before_its_record() {
    on_machine("gpus=2", || {
        let device = open(Cuda, 1);
        let (memory, stream) = (device.allocate(8).unwrap(), device.create_stream().unwrap());
        let event = stream.create_event().unwrap();
        assert_eq!(event.has_happened(), Ok(true));
        queue_work(&*stream, &*memory).unwrap();
        event.record(&*stream).unwrap();
        assert_eq!((event.has_happened(), stream.is_idle()), (Ok(false), false));
        stream.synchronize().unwrap();
        assert_eq!((event.has_happened(), stream.is_idle()), (Ok(true), true));
    });
}

#[test]
fn asking_about_a_captured_event_does_not_spoil_the_capture() {
    on_machine("", || {
        let stream = open(Cuda, 0).create_stream().unwrap();
        let event = stream.create_event().unwrap();
        capture(&*stream, || {
            event.record(&*stream).unwrap();
            assert_says(event.has_happened(), "graph");
            assert!(!stream.is_idle());
        });
        event.record(&*stream).unwrap();
        assert_eq!(event.has_happened(), Ok(true));
    });
}

#[test]
fn a_captured_order_starts_with_one_wait_and_ends_with_one_record() {
    on_machine("", || {
        let device = open(Cuda, 0);
        let memory = device.allocate(8).unwrap();
        let [first, second] = [(); 2].map(|()| device.create_stream().unwrap());
        // SAFETY: the memory has a word, and outlives the order.
        let mut order = unsafe { StreamOrder::new(&*first, memory.address()) }.unwrap();
        let mut append = |stream| {
            let queue = |_| queue_work(stream, &*memory).map(|()| false);
            order.append(stream, queue).unwrap()
        };
        append(&*second);
        let fork = first.create_event().unwrap();
        let shape = capture(&*first, || {
            append(&*first);
            fork.record(&*first).unwrap();
            fork.hold(&*second).unwrap();
            append(&*first);
            append(&*second);
        });
        assert_eq!(shape, [1 + 3 + 1, 1, 1]);
        append(&*first);
    });
}

#[test]
fn work_gets_tickets_on_one_stream_and_others_wait_for_the_last() {
    on_machine("", || {
        let device = open(Cuda, 0);
        let memory = device.allocate(8).unwrap();
        let [first, second] = [(); 2].map(|()| device.create_stream().unwrap());
        // SAFETY: the memory has a word, and outlives the order.
        let mut order = unsafe { StreamOrder::new(&*first, memory.address()) }.unwrap();
        let mut tickets = Vec::new();
        // The work is empty, so only a wait for a ticket makes a stream busy.
        let mut append = |stream| {
            let queue = |ticket: Option<u64>| {
                tickets.push(ticket);
                Ok(ticket.is_some())
            };
            order.append(stream, queue).unwrap()
        };
        for stream in [&first, &first, &first, &second, &second] {
            append(&**stream);
        }
        assert_eq!((first.is_idle(), second.is_idle()), (true, false));
        // The waits for the event and the ticket, and the record.
        assert_eq!(capture(&*first, || append(&*first)), [3, 1, 1]);
        append(&*second);
        assert_eq!(tickets, [None, Some(1), Some(2), None, Some(3), None, None]);
    });
}
