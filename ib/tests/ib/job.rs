//! A job whose PEs all live in this process, with the test in the place of their proxies.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, AtomicU64, Ordering::SeqCst};
use std::time::{Duration, Instant};

use rocshmem_abi::{AtomicOp, Network, REGION_BOUNCE, REGION_HEAP};
use rocshmem_device::{Backend, Choice, Device, Handle, Heaps, HostHeaps};
use rocshmem_net::{Atomic, Engine, Error, Inline, Location, Op, RegionInfo, Request, Result};
use rocshmem_net::{OnHost, RegionRegistry, Setup, TableView, TargetPe};
use rocshmem_settings::Settings;

/// More than Soft-RoCE's largest message.
pub const LARGE: usize = 9 << 20;
const SMALL: usize = 64 << 10;

pub type Open = fn(&Setup) -> Result<Box<dyn Engine>>;
/// Gives the address on the GPU of a heap that is there.
type PlaceHeap = Arc<dyn Fn(&(HostHeaps, Handle)) -> u64>;

/// How a PE is set up.
#[derive(Clone)]
pub struct Options {
    pub open: Open,
    pub settings: Settings,
    pub device: Arc<dyn Device>,
    /// The first piece, and the room for it and others, if that is more.
    pub heap_bytes: usize,
    pub reserved_bytes: usize,
    pub place_heap: Option<PlaceHeap>,
    pub queue_sets: usize,
    pub depth: usize,
}

impl Default for Options {
    fn default() -> Self {
        let cpu = Backend::Cpu.driver().unwrap().open(Choice::ordinal(0), 64);
        Self {
            open: rocshmem_ib::open_verbs,
            settings: Settings::default(),
            device: cpu.unwrap(),
            heap_bytes: SMALL,
            reserved_bytes: 0,
            place_heap: None,
            queue_sets: 1,
            depth: 64,
        }
    }
}

impl Options {
    pub fn with(variables: &[(&str, &str)]) -> Self {
        let lookup = |name| variables.iter().find(|(known, _)| *known == name);
        let (settings, errors) = Settings::read_with(|name| lookup(name).map(|(_, value)| value));
        assert_eq!(errors, []);
        Self {
            settings,
            ..Self::default()
        }
    }
}

pub struct Memory {
    regions: [(HostHeaps, Handle); 2],
    pub abort: AtomicU64,
}

impl Memory {
    pub fn address(&self, place: Location) -> u64 {
        self.regions[place.region as usize].0.address(0) + place.offset
    }

    pub fn word(&self, place: Location) -> &AtomicU64 {
        // SAFETY: tests name aligned words inside the regions.
        unsafe { AtomicU64::from_ptr(self.address(place) as *mut _) }
    }

    pub fn write(&self, place: Location, bytes: &[u8]) {
        // SAFETY: tests name ranges inside the regions, and no request is in flight.
        unsafe { (self.address(place) as *mut u8).copy_from(bytes.as_ptr(), bytes.len()) }
    }

    pub fn read(&self, place: Location, bytes: usize) -> Vec<u8> {
        // SAFETY: as for `write`.
        unsafe { std::slice::from_raw_parts(self.address(place) as *const u8, bytes).into() }
    }
}

impl TargetPe for Memory {
    fn atomic(&self, word: Location, atomic: Atomic) -> Result<u64> {
        assert_eq!(atomic.width, 4, "the NIC does the wider atomics");
        // SAFETY: as for `word`.
        let word = unsafe { AtomicU32::from_ptr(self.address(word) as *mut _) };
        let update = |bits: u32| Some(atomic.applied_to(bits.into()) as u32);
        Ok(word.fetch_update(SeqCst, SeqCst, update).unwrap().into())
    }

    fn has_failed(&self) -> bool {
        self.abort.load(SeqCst) != 0
    }

    fn abort_flag(&self) -> u64 {
        self.abort.as_ptr() as u64
    }
}

/// The engine and the registry end before the memory.
pub struct Pe {
    pub engine: Box<dyn Engine>,
    registry: RegionRegistry,
    /// What this PE's peers need for its first piece.
    first_rkey: Vec<u8>,
    /// The address of the kernels' table, with direct queues.
    pub table: u64,
    pub memory: Arc<Memory>,
    /// Requests that are posted and not complete, by peer.
    pub outstanding: Vec<usize>,
}

impl Pe {
    pub fn open(my_pe: usize, n_pes: usize, options: &Options) -> Result<Self> {
        let sizes = [options.heap_bytes.max(options.reserved_bytes), SMALL];
        let memory = Arc::new(Memory {
            regions: sizes.map(|bytes| HostHeaps::single(bytes).unwrap()),
            abort: AtomicU64::new(0),
        });
        let [mut heap, bounce] = std::array::from_fn(|region| RegionInfo {
            address: memory.regions[region].0.address(0),
            bytes: sizes[region],
            on_device: false,
        });
        let heaps = &memory.regions[REGION_HEAP as usize];
        if let Some(place_heap) = &options.place_heap {
            (heap.address, heap.on_device) = (place_heap(heaps), true);
        }
        let setup = Setup {
            my_pe,
            n_pes,
            settings: &options.settings,
            device: &options.device,
            earlier_gpus: &vec![None; my_pe],
            heap,
            bounce,
            target: memory.clone(),
            queue_sets: options.queue_sets,
            depth: options.depth,
        };
        let engine = (options.open)(&setup)?;
        let mut registry = RegionRegistry::new(&setup, &*engine)?;
        Ok(Self {
            // SAFETY: the memory outlives the registry.
            first_rkey: unsafe { registry.register_piece(0..options.heap_bytes) }?,
            engine,
            registry,
            table: 0,
            memory,
            outstanding: vec![0; n_pes],
        })
    }

    pub fn change<T>(&mut self, change: impl FnOnce(&mut RegionRegistry) -> T) -> T {
        let outcome = change(&mut self.registry);
        self.registry
            .publish(|regions| self.engine.set_regions(regions));
        outcome
    }

    fn connect(
        &mut self,
        endpoints: &[Vec<u8>],
        first: Range<usize>,
        rkeys: &[Vec<u8>],
    ) -> Result<()> {
        self.engine.connect(endpoints)?;
        if let Some(queues) = self.engine.direct_queues() {
            let n_pes = endpoints.len() as u32;
            let network = Network {
                n_pes,
                queue_sets: queues.len() as u32 / n_pes,
                is_direct: 1,
                ..Network::default()
            };
            let view = TableView {
                network,
                queues,
                heap: 0,
                bounce: 0,
                is_host: false,
                flushes_buffers: false,
            };
            self.table = self.registry.add_table(Box::new(OnHost), view)?.network;
        }
        self.change(|registry| registry.connect_piece(first, rkeys))
    }

    pub fn progress(&mut self) -> Result<bool> {
        let outstanding = &mut self.outstanding;
        self.engine.progress(&mut |pe, count| {
            outstanding[pe] = outstanding[pe].checked_sub(count).expect("so many posted");
        })
    }
}

pub struct Job {
    pub pes: Vec<Pe>,
}

impl Job {
    pub fn new(n_pes: usize, options: Options) -> Self {
        Self::of(&vec![options; n_pes]).unwrap()
    }

    pub fn of(options: &[Options]) -> Result<Self> {
        let open = |(pe, own)| Pe::open(pe, options.len(), own);
        let pes = options.iter().enumerate().map(open);
        let mut pes = pes.collect::<Result<Vec<_>>>()?;
        let endpoint = |pe: &Pe| (pe.engine.endpoint(), pe.engine.endpoint_parts().unwrap());
        let all = Vec::from_iter(pes.iter().map(endpoint));
        let rkeys = Vec::from_iter(pes.iter().map(|pe| pe.first_rkey.clone()));
        for (index, (pe, own)) in pes.iter_mut().zip(options).enumerate() {
            let endpoints = all
                .iter()
                .map(|(common, parts)| [&common[..], &parts[index]].concat());
            let endpoints = Vec::from_iter(endpoints);
            pe.connect(&endpoints, 0..own.heap_bytes, &rkeys)?;
        }
        Ok(Self { pes })
    }

    pub fn add_piece(&mut self, range: Range<usize>) -> Result<()> {
        // SAFETY: all the reservation is mapped, and outlives the registry.
        let register = |it: &mut RegionRegistry| unsafe { it.register_piece(range.clone()) };
        let rkeys = self.pes.iter_mut().map(|pe| pe.change(register));
        let rkeys = rkeys.collect::<Result<Vec<_>>>()?;
        let connect = |it: &mut RegionRegistry| it.connect_piece(range.clone(), &rkeys);
        self.pes.iter_mut().try_for_each(|pe| pe.change(connect))
    }

    pub fn remove_piece(&mut self, range: Range<usize>) {
        for pe in &mut self.pes {
            pe.change(|registry| registry.remove_piece(range.clone()));
        }
    }

    pub fn memory(&self, pe: usize) -> &Memory {
        &self.pes[pe].memory
    }

    pub fn load(&self, pe: usize, place: Location) -> u64 {
        self.memory(pe).word(place).load(SeqCst)
    }

    pub fn store(&self, pe: usize, place: Location, value: u64) {
        self.memory(pe).word(place).store(value, SeqCst);
    }

    pub fn post(&mut self, from: usize, to: usize, op: Op) {
        self.post_fenced_if(false, from, to, op);
    }

    pub fn post_fenced_if(&mut self, fenced: bool, from: usize, to: usize, op: Op) {
        let request = Request {
            op,
            fenced,
            awaited: false,
        };
        let is_accepted = |job: &mut Self| job.pes[from].engine.post(to, &request).unwrap();
        self.run_until(is_accepted).unwrap();
        self.pes[from].outstanding[to] += 1;
    }

    /// Completes all requests.
    pub fn quiet(&mut self) -> Result<()> {
        let is_idle = |pe: &Pe| pe.outstanding.iter().all(|&count| count == 0);
        self.run_until(|job| job.pes.iter().all(is_idle))
    }

    /// Gives requests that must not complete the time to do so.
    pub fn linger(&mut self) {
        let start = Instant::now();
        let is_over = |_: &mut Self| start.elapsed() > Duration::from_millis(300);
        self.run_until(is_over).unwrap();
    }

    /// The error that an engine is about to give.
    pub fn failure(&mut self) -> Error {
        self.run_until(|_| false).unwrap_err()
    }

    pub fn run_until(&mut self, mut is_done: impl FnMut(&mut Self) -> bool) -> Result<()> {
        let start = Instant::now();
        while !is_done(self) {
            assert!(start.elapsed().as_secs() < 60, "the job is stuck");
            for pe in &mut self.pes {
                pe.progress()?;
            }
            std::thread::yield_now();
        }
        Ok(())
    }
}

pub fn heap(offset: u64) -> Location {
    let region = REGION_HEAP;
    Location { region, offset }
}

pub fn bounce(offset: u64) -> Location {
    let region = REGION_BOUNCE;
    Location { region, offset }
}

pub fn put(remote: Location, value: u64) -> Op {
    let payload = Inline::new(&value.to_le_bytes()).unwrap();
    Op::WriteInline { remote, payload }
}

pub fn get(remote: Location, local: Location) -> Op {
    let bytes = 8;
    Op::Read {
        remote,
        local,
        bytes,
    }
}

pub fn update(remote: Location, op: AtomicOp, width: usize, operand: u64, result: u64) -> Op {
    let atomic = Atomic {
        op,
        width,
        operand,
        compare: 0,
    };
    Op::Atomic {
        remote,
        atomic,
        result: Some(bounce(result)),
    }
}
