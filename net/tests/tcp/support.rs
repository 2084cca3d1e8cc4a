//! A PE that consists of a heap, a proxy and one queue to the other PE.

use std::net::SocketAddr;
use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use rocshmem_abi::{REGION_HEAP, SendQueue};
use rocshmem_bootstrap::{SharedKey, sockets::LOOPBACK};
use rocshmem_device::access::Copier;
use rocshmem_device::{Backend, Choice, HeapLayout, Heaps, HostHeaps};
use rocshmem_net::*;
use rocshmem_settings::Settings;

/// The first piece.
pub const HEAP_BYTES: usize = 16 << 20;
/// What later pieces can take.
const MAPPED_BYTES: usize = HEAP_BYTES + (8 << 20);
/// Room for the most pieces. No request goes beyond the mapping.
const RESERVED_BYTES: usize = 3 << 30;
/// As the kernels' table has it.
pub const HEAP_LKEY: u32 = 0x1000;
pub const SECRET: &[u8] = b"the job's secret";
const TIME_LIMIT: Duration = Duration::from_secs(30);

pub fn heap(offset: u64) -> Location {
    Location {
        region: REGION_HEAP,
        offset,
    }
}

pub fn keep_waiting() -> impl FnMut(Option<usize>) -> bool {
    let start = Instant::now();
    move |_| start.elapsed() < TIME_LIMIT
}

pub fn eventually<T>(mut probe: impl FnMut() -> Option<T>) -> T {
    let mut keep_waiting = keep_waiting();
    loop {
        if let Some(value) = probe() {
            return value;
        }
        assert!(keep_waiting(None), "it never happened");
        std::thread::sleep(Duration::from_millis(1));
    }
}

pub struct Memory {
    heap: HostHeaps,
    copier: Mutex<Copier>,
    pub abort: AtomicU64,
    failure: OnceLock<Error>,
}

impl Memory {
    pub fn words(&self) -> &[AtomicU64] {
        // SAFETY: the heap is that large and aligned, and lives as long as `self`.
        unsafe { std::slice::from_raw_parts(self.heap.address(0) as *const _, MAPPED_BYTES / 8) }
    }

    pub fn is_blank(&self) -> bool {
        self.words()
            .iter()
            .all(|word| word.load(Ordering::Relaxed) == 0)
    }

    pub fn failure(&self) -> Option<String> {
        self.failure.get().map(Error::to_string)
    }
}

impl TargetPe for Memory {
    fn atomic(&self, word: Location, atomic: Atomic) -> Result<u64> {
        let word = &self.words()[word.offset as usize / 8];
        Ok(word.swap(
            atomic.applied_to(word.load(Ordering::SeqCst)),
            Ordering::SeqCst,
        ))
    }

    fn copier(&self) -> Option<&Mutex<Copier>> {
        Some(&self.copier)
    }

    fn has_failed(&self) -> bool {
        self.abort.load(Ordering::Acquire) != 0
    }

    fn abort_flag(&self) -> u64 {
        self.abort.as_ptr() as u64
    }
}

pub struct Pe {
    pub proxy: Proxy,
    pub memory: Arc<Memory>,
    pub address: SocketAddr,
    pub queue: SendQueue,
    pub bounce: Arc<Bounce>,
}

pub fn job() -> [Pe; 2] {
    job_with([SECRET; 2])
}

pub fn job_with(secrets: [&[u8]; 2]) -> [Pe; 2] {
    let device = Backend::Cpu
        .driver()
        .unwrap()
        .open(Choice::ordinal(0), 64)
        .unwrap();
    let opened = [0, 1].map(|my_pe| {
        let layout = HeapLayout {
            count: 1,
            own: 0,
            capacity: RESERVED_BYTES,
            origin: 0,
        };
        let mut heap = HostHeaps::new(layout, None).unwrap();
        heap.commit(0..MAPPED_BYTES).unwrap();
        let memory = Arc::new(Memory {
            heap,
            copier: Mutex::new(Copier::new(&*device).unwrap()),
            abort: 0.into(),
            failure: OnceLock::new(),
        });
        let bounce = Arc::new(Bounce::new(&*device, 0).unwrap());
        let heap = RegionInfo {
            address: memory.heap.address(0),
            bytes: RESERVED_BYTES,
            on_device: false,
        };
        let setup = Setup {
            my_pe,
            n_pes: 2,
            settings: &Settings::default(),
            device: &device,
            earlier_gpus: &[],
            heap,
            bounce: bounce.info(),
            target: memory.clone(),
            queue_sets: 1,
            depth: 8,
        };
        let engine = tcp::open(&setup, SharedKey::of(secrets[my_pe]), LOOPBACK).unwrap();
        let registry = RegionRegistry::new(&setup, &*engine).unwrap();
        (my_pe, engine, memory, bounce, registry)
    });
    let endpoints = opened.each_ref().map(|(_, engine, ..)| engine.endpoint());
    let pes = opened.map(|(my_pe, mut engine, memory, bounce, registry)| {
        engine.connect(&endpoints).unwrap();
        let rings = Arc::new(Rings::new(&*device, vec![1 - my_pe], 8, false).unwrap());
        let failing = memory.clone();
        Pe {
            address: String::from_utf8_lossy(&endpoints[my_pe]).parse().unwrap(),
            queue: rings.descriptor(0, rings.memory().host()),
            proxy: Proxy::start(
                ProxyConfig {
                    engine,
                    rings,
                    target: memory.clone(),
                    n_pes: 2,
                    jitter: None,
                    flush: None,
                    fail: Box::new(move |error| drop(failing.failure.set(error.clone()))),
                },
                registry,
                bounce.clone(),
            )
            .unwrap(),
            memory,
            bounce,
        }
    });
    add_piece(&pes, 0..HEAP_BYTES);
    pes
}

pub fn add_piece(pes: &[Pe; 2], range: Range<usize>) {
    // SAFETY: tests name ranges of the mapping, which outlives the proxy.
    let register = |it: &mut RegionRegistry| unsafe { it.register_piece(range.clone()) }.unwrap();
    let rkeys = pes.each_ref().map(|pe| pe.proxy.change_regions(register));
    for pe in pes {
        pe.proxy
            .change_regions(|it| it.connect_piece(range.clone(), &rkeys))
            .unwrap();
    }
}

/// Checks that PE 0 can write to PE 1.
pub fn assert_works([first, second]: &[Pe; 2]) {
    first
        .proxy
        .write(1, heap(8), &7_u64.to_le_bytes(), &mut keep_waiting())
        .unwrap();
    first.proxy.quiet(&mut keep_waiting()).unwrap();
    assert_eq!(second.memory.words()[1].load(Ordering::Relaxed), 7);
    assert_eq!(
        (first.memory.failure(), second.memory.failure()),
        (None, None)
    );
}
