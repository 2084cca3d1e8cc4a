//! The verbs engine: one reliable connection to each PE, this one included, driven by the proxy.
//!
//! A large job makes most connections on [first use](first_use).
//!
//! `post` only queues a request in its link's `sequence`. `progress` polls the one completion
//! queue, and then posts for each link a batch of the work requests that may go now. Only a batch's
//! last one is signalled. That is a read of the peer's abort flag, so no failed PE's data pass for
//! good.

mod completions;
mod first_use;
mod link;
mod message;
mod sequence;

use std::os::fd::BorrowedFd;
use std::sync::Arc;
use std::time::Duration;

use rocshmem_device::{HostMemory, Region};
use rocshmem_net::{Engine, Regions, Registrar, Request, Setup, TargetPe};
use sideway::ibverbs::AccessFlags;
use sideway::ibverbs::memory_region::MemoryRegion;

use self::completions::Completions;
pub(crate) use self::completions::explain;
use self::link::{LinkState, RECEIVES, Scratch, Tag, VerbsLink};
use self::message::{Introduction, LinkMessage};
use self::sequence::{AtomicResult, Sequence, WorkRequest};
use crate::discovery::Port;
use crate::endpoint::{Endpoint, Keys};
use crate::events::{self, NicEvent, Timer};
use crate::pair::Pair;
use crate::registration::{Key, Nic};
use crate::{Error, Result};

/// A work request and the check that follows it.
const LEAST_DEPTH: u32 = 2;
/// An mlx5 NIC's limit counts blocks of 64 bytes, and its provider sets this many aside a request.
const BLOCKS_PER_REQUEST: u32 = 4;
const PROBE_POLL_INTERVAL: Duration = Duration::from_micros(200);

/// Fields are in the order in which they must end.
pub(crate) struct Verbs {
    /// By PE.
    links: Vec<VerbsLink>,
    peers: Vec<Endpoint>,
    my_pe: usize,
    completions: Completions,
    _registrations: [Arc<MemoryRegion>; 2],
    _scratch: HostMemory,
    pub nic: Nic,
    pub port: Port,
    pub endpoint: Endpoint,
    regions: Arc<Regions>,
    /// The host address of the bounce region.
    bounce: u64,
    depth: u32,
    target: Arc<dyn TargetPe>,
    /// Whether a copy from the GPU's heap could miss a write that the NIC has already made.
    needs_flush: bool,
    /// The PEs whose links have news since the last `progress`, some of them more than once.
    touched: Vec<usize>,
    succeeded: Vec<Tag>,
    batch: Vec<WorkRequest>,
    event_timer: Timer,
}

impl Verbs {
    pub fn open(setup: &Setup, port: Port) -> Result<Self> {
        let depth = depth(setup, &port)?;
        let domain = port.context.alloc_pd();
        let domain = domain.map_err(Error::at("allocating a protection domain"))?;
        let gpu = setup.device.nic_access();
        let scratch = HostMemory::new(setup.n_pes * size_of::<Scratch>())?;

        let nic = Nic {
            domain,
            device: setup.device.clone(),
        };
        let flag = setup.target.abort_flag();
        // SAFETY: the flag outlives the engine and is only read. The scratch memory ends after its
        // registration, and is reached by volatile accesses alone.
        let (abort_flag, scratches) = unsafe {
            (
                nic.register_host(flag, size_of::<u64>(), AccessFlags::RemoteRead)?,
                nic.register_host(scratch.address(), scratch.bytes(), AccessFlags::LocalWrite)?,
            )
        };

        // When a link fails, all its work completes, signalled or not.
        let entries = setup.n_pes as u32 * (depth + RECEIVES as u32);
        let completions = Completions::new(&port.context, entries)?;
        let links = (0..setup.n_pes).map(|pe| {
            let own = Key {
                address: scratch.address() + (pe * size_of::<Scratch>()) as u64,
                key: scratches.lkey(),
            };
            // SAFETY: each link has its own part of the new memory, and ends before it.
            unsafe { VerbsLink::new(pe, own) }
        });
        let links = links.collect();

        // A random start keeps an earlier job's stray packets from being taken for ours.
        let random = getrandom::u32().map_err(|error| Error(format!("getrandom: {error}")))?;
        let endpoint = Endpoint {
            address: port.source.address,
            first_packet: random & 0xff_ffff,
            reads: port.limits.reads,
            message_bytes: port.limits.message_bytes,
            keys: Keys {
                heap: setup.heap.address,
                abort_flag: Key {
                    address: flag,
                    key: abort_flag.rkey(),
                },
            },
            pairs: vec![0; setup.n_pes],
        };
        let mut engine = Self {
            links,
            peers: Vec::new(),
            my_pe: setup.my_pe,
            completions,
            _registrations: [abort_flag, scratches],
            _scratch: scratch,
            nic,
            port,
            endpoint,
            regions: Arc::default(),
            bounce: setup.bounce.address,
            depth,
            target: setup.target.clone(),
            needs_flush: setup.heap.on_device && gpu.is_some_and(|gpu| !gpu.orders_nic_writes()),
            touched: Vec::new(),
            succeeded: Vec::new(),
            batch: Vec::new(),
            event_timer: Timer::new(),
        };
        let is_eager = setup.n_pes <= setup.settings.ib_eager_pes;
        for pe in 0..setup.n_pes {
            if is_eager || first_use::are_neighbours(setup.my_pe, pe, setup.n_pes) {
                engine.create_pair(pe)?;
            }
        }
        Ok(engine)
    }

    fn create_pair(&mut self, pe: usize) -> Result<()> {
        let (domain, queue) = (&self.nic.domain, &self.completions.queue);
        self.endpoint.pairs[pe] =
            self.links[pe].create_pair(domain, queue, &self.port.source, self.depth)?;
        Ok(())
    }

    /// Takes and returns the endpoint of `pe`, and connects its link unless that waits for its first
    /// use. PEs come in ascending order.
    pub fn connect_to(&mut self, pe: usize, endpoint: &[u8]) -> Result<Endpoint> {
        let peer = self.endpoint.decode_like(endpoint, self.links.len())?;
        let (link, own) = (&mut self.links[pe], &self.endpoint);
        if link.state == LinkState::Unused {
            // A peer on another kind of network must still let init go on to the next engine.
            self.port.source.route(&peer.address)?;
        } else {
            (link.pair()).connect(&self.port.source, own, &peer, peer.pairs[0])?;
            link.state = LinkState::Ready;
        }
        link.peer = peer.keys;
        let message_bytes = own.message_bytes.min(peer.message_bytes);
        link.sequence = Sequence::new(self.depth, message_bytes, self.port.is_soft_roce);
        self.peers.push(peer.clone());
        Ok(peer)
    }

    /// Fails if the NIC, or any of this engine's queue pairs, has broken.
    fn check_events(&self) -> rocshmem_net::Result<()> {
        while let Some(event) = events::next(&self.port.context)? {
            match event {
                NicEvent::Harmless => {}
                NicEvent::BrokenNic(cause) => {
                    return Err(Error(format!("{}: {cause}", self.port)).into());
                }
                NicEvent::BrokenPair { number, cause } => {
                    let index = self.endpoint.pairs.iter().position(|&own| own == number);
                    let pe = index.expect("the context is this engine's alone") % self.links.len();
                    return Err(on_link(pe)(Error(format!(
                        "its queue pair is broken: {cause}"
                    ))));
                }
            }
        }
        Ok(())
    }

    /// Gives an introduction, if one has come.
    fn on_success(&mut self, tag: Tag) -> Result<Option<Introduction>> {
        let link = &mut self.links[tag.pe];
        let outcome = if tag.is_receive {
            match link.receive()? {
                LinkMessage::Answer(earlier) => {
                    let outcome = link.sequence.take_answer(earlier);
                    Some(outcome.ok_or_else(|| Error("it sent an answer unasked".into()))?)
                }
                LinkMessage::Introduction(news) => {
                    link.sequence.queue_answer(0);
                    return Ok(Some(news));
                }
                LinkMessage::Request(word, atomic) => {
                    if !self.regions.shares_word(word, atomic.width) {
                        return Err(Error(format!(
                            "it asked for an atomic at {word:?}, which is misaligned or outside \
                             symmetric memory"
                        )));
                    }
                    if let Some(gpu) = self.nic.device.nic_access().filter(|_| self.needs_flush) {
                        gpu.flush_nic_writes()?;
                    }
                    let earlier = self.target.atomic(word, atomic);
                    let earlier = earlier.map_err(Error::at("doing an atomic for it"))?;
                    link.sequence.queue_answer(earlier as u32);
                    None
                }
            }
        } else if link.peer_has_failed() {
            // This work never completes. The peer announces the cause, which says more than an
            // error from here could, and ends all waits.
            None
        } else {
            link.sequence.finish(tag.count, link.loop_result())
        };
        outcome.inspect(|&outcome| self.store(outcome));
        Ok(None)
    }

    fn store(&self, (result, value): AtomicResult) {
        if let Some(result) = result {
            // SAFETY: the proxy has checked that these are eight aligned bytes of the bounce
            // region, which is host memory. Their owner reads them after the completion.
            unsafe { ((self.bounce + result.offset) as *mut u64).write_volatile(value.to_le()) };
        }
    }

    fn send(&mut self, pe: usize) -> Result<()> {
        let link = &mut self.links[pe];
        self.batch.clear();
        match link.state {
            LinkState::Unused => return self.start_connecting(pe),
            LinkState::Created | LinkState::Connected => return Ok(()),
            LinkState::Ready => {}
        }
        link.sequence.next_batch(&mut self.batch);
        // The batch's data exist by now, so they are sound unless the job has already failed.
        if self.batch.is_empty() || self.target.has_failed() {
            return Ok(());
        }
        link.post(&self.batch, &self.regions)
    }
}

/// The send queues' size: that of the kernels' queues, as far as the NIC allows.
fn depth(setup: &Setup, port: &Port) -> Result<u32> {
    let (limits, n_pes) = (port.limits, setup.n_pes);
    let share = (limits.completions / n_pes as u32).saturating_sub(RECEIVES as u32);
    let most = share.min(limits.queue_depth / BLOCKS_PER_REQUEST);
    if most < LEAST_DEPTH || n_pes > limits.queue_pairs {
        return Err(Error(format!(
            "{port} has {} queue pairs and {} completions, too few for {n_pes} PEs",
            limits.queue_pairs, limits.completions
        )));
    }
    Ok((setup.depth as u32).clamp(LEAST_DEPTH, most))
}

/// For `map_err`: blames the link to `pe`.
pub(crate) fn on_link(pe: usize) -> impl Fn(Error) -> rocshmem_net::Error {
    move |Error(cause)| rocshmem_net::Error::Link { pe, cause }
}

impl Engine for Verbs {
    fn name(&self) -> &'static str {
        "verbs"
    }

    fn nic(&self) -> String {
        self.port.to_string()
    }

    fn endpoint(&self) -> Vec<u8> {
        self.endpoint.encode()
    }

    fn endpoint_parts(&self) -> Option<Vec<Vec<u8>>> {
        Some(self.endpoint.encode_pairs(self.links.len()))
    }

    fn connect(&mut self, endpoints: &[Vec<u8>]) -> rocshmem_net::Result<()> {
        for (pe, endpoint) in endpoints.iter().enumerate() {
            self.connect_to(pe, endpoint).map_err(on_link(pe))?;
        }
        Ok(())
    }

    /// A link that passes nothing ends in an error once its retries are spent.
    fn probe_links(&mut self) -> rocshmem_net::Result<()> {
        let links = self.links.iter_mut().enumerate();
        for (pe, link) in links.filter(|(_, link)| link.state == LinkState::Ready) {
            self.batch.clear();
            link.sequence.probe(&mut self.batch);
            link.post(&self.batch, &self.regions).map_err(on_link(pe))?;
        }
        while !self.links.iter().all(|link| link.sequence.is_drained()) {
            if self.target.has_failed() {
                return Err(Error("the job has failed".into()).into());
            }
            if !self.progress(&mut |_, _| {})? {
                std::thread::sleep(PROBE_POLL_INTERVAL);
            }
        }
        Ok(())
    }

    fn nic_atomics(&self) -> bool {
        true
    }

    fn registrar(&self) -> Option<Box<dyn Registrar>> {
        Some(Box::new(self.nic.clone()))
    }

    fn set_regions(&mut self, regions: Arc<Regions>) {
        self.regions = regions;
    }

    fn post(&mut self, pe: usize, request: &Request) -> rocshmem_net::Result<bool> {
        if self.touched.last() != Some(&pe) {
            self.touched.push(pe);
        }
        Ok(self.links[pe].sequence.accept(request))
    }

    fn progress(&mut self, completed: &mut dyn FnMut(usize, usize)) -> rocshmem_net::Result<bool> {
        self.succeeded.clear();
        self.completions.poll(&mut self.succeeded)?;
        if self.event_timer.is_due() {
            self.check_events()?;
        }
        let mut happened = !self.succeeded.is_empty();
        for index in 0..self.succeeded.len() {
            let tag = self.succeeded[index];
            if let Some(news) = self.on_success(tag).map_err(on_link(tag.pe))? {
                self.on_introduction(tag.pe, news)?;
            }
            self.touched.push(tag.pe);
        }
        while let Some(pe) = self.touched.pop() {
            self.send(pe).map_err(on_link(pe))?;
            let count = self.links[pe].sequence.take_complete();
            if count > 0 {
                completed(pe, count);
            }
            happened |= count > 0 || !self.batch.is_empty();
        }
        Ok(happened)
    }

    fn wake_on(&mut self) -> Option<BorrowedFd<'_>> {
        Some(self.completions.wake_on())
    }

    fn seal(&mut self) {
        self.links.iter_mut().for_each(VerbsLink::seal);
    }
}
