//! The proxy's turns, with the test in a kernel's place.

use std::sync::atomic::{AtomicU32, AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, mpsc};
use std::time::Duration;

use bytemuck::Zeroable;
use rocshmem_abi::*;
use rocshmem_device::{Backend, Choice};

use crate::{Atomic, Bounce, Engine, Error, Location, Op, Proxy, ProxyConfig, Request};
use crate::{RegionRegistry, Regions, Result, Rings, TargetPe};

const TIME_LIMIT: Duration = Duration::from_secs(30);

/// Completes an empty request in the same turn, as the verbs engine does.
struct Prompt {
    takes_one: Box<dyn Fn() -> bool + Send>,
    taken: usize,
}

impl Engine for Prompt {
    fn name(&self) -> &'static str {
        "prompt"
    }

    fn nic(&self) -> String {
        String::new()
    }

    fn endpoint(&self) -> Vec<u8> {
        Vec::new()
    }

    fn connect(&mut self, _: &[Vec<u8>]) -> Result<()> {
        Ok(())
    }

    fn nic_atomics(&self) -> bool {
        true
    }

    fn set_regions(&mut self, _: Arc<Regions>) {}

    fn post(&mut self, _: usize, request: &Request) -> Result<bool> {
        assert_eq!(request.op, Op::Nop);
        let is_taken = (self.takes_one)();
        self.taken += usize::from(is_taken);
        Ok(is_taken)
    }

    fn progress(&mut self, completed: &mut dyn FnMut(usize, usize)) -> Result<bool> {
        completed(0, std::mem::take(&mut self.taken));
        Ok(false)
    }

    fn seal(&mut self) {}
}

struct Healthy;

impl TargetPe for Healthy {
    fn atomic(&self, _: Location, _: Atomic) -> Result<u64> {
        unreachable!("there is no peer")
    }

    fn has_failed(&self) -> bool {
        false
    }

    fn abort_flag(&self) -> u64 {
        unreachable!("there is no peer")
    }
}

fn word(address: u64) -> &'static AtomicU32 {
    // SAFETY: callers name a word of the rings, while the proxy keeps them.
    unsafe { AtomicU32::from_ptr(address as *mut u32) }
}

fn ask_for_a_flush(queue: &SendQueue) {
    let mut entry = Wqe {
        index_opcode: (queue.reserved << 8 | OPCODE_SEND).to_be(),
        queue_segments: 4_u32.to_be(),
        flags: WQE_SIGNALLED.to_be(),
        ..Wqe::zeroed()
    };
    entry.segments[0] = (INLINE_FLAG | size_of::<ProxyCommand>() as u32).to_be();
    entry.segments[1] = COMMAND_FLUSH;
    // SAFETY: the first slot is free.
    unsafe { (queue.entries as *mut Wqe).write(entry) };
    word(queue.doorbell_record).store((queue.reserved + 1).to_be(), SeqCst);
}

/// The opcode of the first CQE, once that has the owner bit of the first lap.
fn outcome(queue: &SendQueue) -> Option<u32> {
    let last_word = queue.completions + std::mem::offset_of!(Cqe, index_opcode_owner) as u64;
    let status = u32::from_be(word(last_word).load(SeqCst));
    (status & 1 == 1).then_some(status >> 4 & 0xf)
}

/// `flush` gets the queue, and the number of flushes before it. Gives the proxy's failure too.
fn start(
    takes_one: impl Fn() -> bool + Send + 'static,
    flush: impl Fn(&SendQueue, usize) -> Result<()> + Send + 'static,
) -> (Proxy, mpsc::Receiver<Error>) {
    let driver = Backend::Cpu.driver().unwrap();
    let device = driver.open(Choice::ordinal(0), 64).unwrap();
    let rings = Arc::new(Rings::new(&*device, vec![0], 8, false).unwrap());
    let (queue, count) = (
        rings.descriptor(0, rings.memory().host()),
        AtomicUsize::new(0),
    );
    let (fail, failure) = mpsc::channel();
    let config = ProxyConfig {
        engine: Box::new(Prompt {
            takes_one: Box::new(takes_one),
            taken: 0,
        }),
        rings,
        target: Arc::new(Healthy),
        n_pes: 1,
        jitter: None,
        flush: Some(Box::new(move || flush(&queue, count.fetch_add(1, SeqCst)))),
        fail: Box::new(move |error| fail.send(error.clone()).unwrap()),
    };
    let bounce = Arc::new(Bounce::new(&*device, 0).unwrap());
    (
        Proxy::start(config, RegionRegistry::default(), bounce).unwrap(),
        failure,
    )
}

/// The request comes during an idle turn's flush, which is too early to serve it.
#[test]
fn a_request_completes_only_after_a_later_flush() {
    let (note, outcomes) = mpsc::channel();
    let _proxy = start(
        || true,
        move |queue, count| {
            match count {
                0 => ask_for_a_flush(queue),
                1 | 2 => note.send(outcome(queue)).unwrap(),
                _ => {}
            }
            Ok(())
        },
    );
    assert_eq!(outcomes.recv_timeout(TIME_LIMIT), Ok(None));
    assert_eq!(outcomes.recv_timeout(TIME_LIMIT), Ok(Some(COMPLETION_OK)));
}

#[test]
fn a_flush_that_fails_fails_the_job() {
    let refusal = || Error::Local("the driver refuses".into());
    let (_proxy, failure) = start(|| true, move |_, _| Err(refusal()));
    assert_eq!(failure.recv_timeout(TIME_LIMIT), Ok(refusal()));
}

#[test]
fn a_panic_of_the_proxy_fails_the_job() {
    let (_proxy, failure) = start(|| true, |_, _| panic!("a bug"));
    let cause = Error::Local("the proxy thread panicked: a bug".into());
    assert_eq!(failure.recv_timeout(TIME_LIMIT), Ok(cause));
}

/// Another thread may queue a fence just then, behind a read that the engine refuses until it has
/// taken that WQE.
#[test]
fn a_queued_fence_holds_up_no_wqe_that_was_refused_before() {
    let ((offer, offers), (answer, answers)) = (mpsc::channel(), mpsc::channel());
    let takes_one = move || offer.send(()).is_ok() && answers.recv().unwrap_or(true);
    let (proxy, _) = start(takes_one, |queue, count| {
        if count == 0 {
            ask_for_a_flush(queue);
        }
        Ok(())
    });
    offers.recv_timeout(TIME_LIMIT).unwrap();
    proxy.control.queued_fences.store(1, SeqCst);
    answer.send(false).unwrap();
    drop(answer);
    assert_eq!(offers.recv_timeout(TIME_LIMIT), Ok(()));
}
