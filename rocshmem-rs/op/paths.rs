//! Picks an operation's way to memory. `api/dispatch.rs` asks for the proxy's first, and may defer
//! a non-blocking call to a stream.
//!
//! | Operation | Host heap | Device heap | Peer not mapped |
//! |---|---|---|---|
//! | a host's put, get, read or write | direct | copy engine | proxy |
//! | a host's atomic or strided call | as in the next row | as in the next row | proxy, through `proxied.rs` |
//! | a host's other calls | the kernel's CPU build, on this thread | kernel, awaited | the same, and the kernel posts to the network |
//! | any call on a stream | kernel | kernel | the same |
//!
//! A driver's error fails the job, since it leaves work undone that peers may be waiting for.

use std::sync::atomic::{Ordering, fence};
use std::sync::{Arc, OnceLock};

use rocshmem_abi::{StrictVerb, TraceMark};
use rocshmem_device::access::{BlockingCalls, SCRATCH_BYTES, Work, copy_shared};
use rocshmem_device::{Device, Stream};
use rocshmem_net::Proxy;

use super::kernels::{GpuShare, Kernels, Next};
use super::proxied::Proxied;
use super::{Kind, Op, Start, Target, Way};
use crate::loader::Builtins;
use crate::memory::{Channel, Memory, Side};
use crate::monitor::Monitor;
use crate::network::Network;
use crate::sym::Span;
use crate::views::Views;
use crate::{Backend, Packet, Result, Strides, packets_for};

pub(crate) struct Paths {
    pub(super) memory: Arc<Memory>,
    pub(super) monitor: Arc<Monitor>,
    views: Arc<Views>,
    network: Option<Arc<Network>>,
    calls: Arc<BlockingCalls>,
    on_device: Builtins,
    /// From the first call that takes the device's bypass.
    in_bypass: OnceLock<rocshmem_device::Result<Builtins>>,
    /// Present on a host heap.
    on_host: Option<Builtins>,
    /// `None` on the CPU back end.
    share: Option<GpuShare>,
}

impl Paths {
    pub fn new(
        memory: Arc<Memory>,
        monitor: Arc<Monitor>,
        views: Arc<Views>,
        network: Option<Arc<Network>>,
        calls: Arc<BlockingCalls>,
        on_device: Builtins,
        share: Option<GpuShare>,
    ) -> Result<Self> {
        let load = || {
            let cpu = Backend::Cpu
                .driver()?
                .open(rocshmem_device::Choice::ordinal(0), 64)?;
            Builtins::load(&*cpu, network.is_some())
        };
        Ok(Self {
            on_host: memory.is_host_heap().then(load).transpose()?,
            in_bypass: OnceLock::new(),
            memory,
            monitor,
            views,
            network,
            calls,
            on_device,
            share,
        })
    }

    /// Does a host's operation. A put to a peer that is not mapped, and a non-blocking get from one,
    /// are complete only after [`quiet_network`](Self::quiet_network). The signal of a put is the
    /// dispatcher's to send.
    pub fn run(&self, op: Op<'_>) -> Result<()> {
        match op.kind {
            Kind::Put(signal) => {
                debug_assert!(signal.is_none());
                self.copy(Way::Put, op)
            }
            Kind::Write => self.copy(Way::Put, op),
            // A copy engine moves whole words, and a long `memcpy` need not.
            Kind::Read(width) if self.memory.is_host_heap() && op.local.bytes > width => {
                let words = Strides::new(width, width, op.local.bytes / width).block(width);
                (0..words.count).try_for_each(|word| self.run(op.runs(Way::Get, words, word, 1)))
            }
            Kind::Get | Kind::Read(_) => self.copy(Way::Get, op),
            Kind::Strided(way, strides) => self.strided(op, way, strides),
            Kind::Send(_) | Kind::Receive(_) => {
                in_parts(op.local.bytes, SCRATCH_BYTES, |at, bytes| {
                    let [start, len] =
                        [at, bytes].map(|bytes| packets_for::<u8>(bytes) * size_of::<Packet>());
                    self.run_kernels(Op {
                        remote: op.remote.part(start, len),
                        local: op.local.part(at, bytes),
                        ..op
                    })
                })
            }
            Kind::Quiet(_) | Kind::Fence(_) => {
                // Direct stores to a host heap are complete once no later load can pass them.
                fence(Ordering::SeqCst);
                // The proxy cannot order what kernels post to a NIC themselves.
                match (op.kind, self.network()) {
                    (Kind::Fence(_), Some(network)) if !network.is_direct() => {
                        network.call(Proxy::fence)
                    }
                    _ => self.quiet_network(),
                }
            }
            Kind::PutValue(_)
            | Kind::Atomic(_)
            | Kind::Wait(..)
            | Kind::SetLock
            | Kind::TryLock
            | Kind::ClearLock
            | Kind::Collective(_) => self.run_kernels(op),
        }
    }

    /// Queues an operation whose caller's side, if it has one, is within its kernels' reach. Says
    /// whether it has taken a `ticket` of its team's [`StreamOrder`](rocshmem_device::StreamOrder).
    pub fn enqueue(
        &self,
        stream: &dyn Stream,
        op: &Op<'_>,
        ticket: Option<u64>,
    ) -> rocshmem_device::Result<bool> {
        let kernels = self.kernels(&self.on_device, Some(stream), Channel::Stream);
        let local = kernels.address_of(op.local);
        let mut index = 0;
        loop {
            match kernels.step(op, local, index, ticket)? {
                Next::Kernel => index += 1,
                next => return Ok(next == Next::Ticket),
            }
        }
    }

    /// Holds `stream` until the strict thread has done that for its earlier kernels.
    pub fn catch_up(&self, stream: &dyn Stream, verb: StrictVerb) -> rocshmem_device::Result<()> {
        self.kernels(&self.on_device, Some(stream), Channel::Stream)
            .catch_up(verb)
    }

    /// Queues a record of the time, in a job that is traced.
    pub fn stamp(
        &self,
        stream: &dyn Stream,
        mark: TraceMark,
        label: u64,
        queued: u64,
    ) -> rocshmem_device::Result<()> {
        self.kernels(&self.on_device, Some(stream), Channel::Stream)
            .stamp(mark, label, queued)
    }

    /// Completes all that the host has sent, and all that kernels have which are no longer running.
    #[inline]
    pub fn quiet_network(&self) -> Result<()> {
        let Some(network) = &self.network else {
            return self.monitor.check();
        };
        if network.is_direct() {
            self.await_kernels(Target::own(&self.memory).plain(Kind::Quiet(None)))?;
            network.call(Proxy::check_direct_peers)?;
        }
        network.call(Proxy::quiet)
    }

    /// Completes the host's puts alone, which needs no kernel.
    pub fn quiet_proxy(&self) -> Result<()> {
        self.network().map_or(Ok(()), |it| it.call(Proxy::quiet))
    }

    /// Device code cannot wake the proxy, so the host does.
    #[inline]
    pub fn expect_traffic(&self) {
        if let Some(network) = &self.network {
            network.proxy().wake();
        }
    }

    /// The same for a kernel that has been queued, and may post at any later time.
    #[inline]
    pub fn expect_kernel(&self) {
        if let Some(network) = &self.network {
            network.proxy().expect_kernels();
            network.proxy().wake();
        }
    }

    #[inline]
    pub fn network(&self) -> Option<&Network> {
        self.network.as_deref()
    }

    /// The way to a PE that is not mapped.
    #[inline]
    pub fn proxied(&self, pe: usize) -> Option<Proxied<'_>> {
        let network = self.network().filter(|_| !self.memory.is_mapped(pe))?;
        Some(Proxied {
            paths: self,
            network,
        })
    }

    /// Makes a blocking call on the device, and then says whether its results can be trusted.
    pub fn on_device<T>(
        &self,
        call: impl FnOnce(&BlockingCalls) -> rocshmem_device::Result<T>,
    ) -> Result<T> {
        self.monitor.check()?;
        let value = self.monitor.fail_on_error(call(&self.calls))?;
        // Acquire: what follows a read that saw a flag sees what preceded the flag.
        fence(Ordering::Acquire);
        self.monitor.check().map(|()| value)
    }

    /// Zeroes bytes of this PE's heap, which nobody uses yet.
    pub fn zero(&self, span: Span) -> Result<()> {
        let place = self.memory.heap(self.memory.my_pe()).plus(span.offset);
        // SAFETY: a span is in the heap, to which safe code has no references.
        self.on_device(|calls| unsafe {
            if !self.memory.is_host_heap() {
                return calls.run(Work::Kernels, |stream| {
                    stream.zero(place.kernel, span.bytes)
                });
            }
            (place.host as *mut u8).write_bytes(0, span.bytes);
            Ok(())
        })
    }

    pub(super) fn run_kernels(&self, op: Op<'_>) -> Result<()> {
        self.expect_traffic();
        let Some(builtins) = &self.on_host else {
            return self.await_kernels(op);
        };
        let kernels = self.kernels(builtins, None, Channel::Host);
        let local = kernels.address_of(op.local);
        self.on_device(|_| kernels.step(&op, local, 0, None).map(drop))
    }

    /// Runs an operation's kernels on the device. Each ends before the next is queued, since it may
    /// wait for peers while the program blocks a hardware queue.
    fn await_kernels(&self, op: Op<'_>) -> Result<()> {
        let bytes = op.local.bytes;
        self.on_device(|calls| {
            calls.lend(|mut call| {
                let scratch = call.scratch().host();
                let (local, on_host) = match op.local.start {
                    Start::Heap(_, offset) => (self.memory.local(Side::Kernel, offset), None),
                    Start::Host(address) if bytes > 0 => (call.scratch().kernel(), Some(address)),
                    Start::Host(address) | Start::Device(address) => (address, None),
                };
                if let Some(address) = on_host {
                    assert!(bytes <= SCRATCH_BYTES);
                    // SAFETY: a `Local` vouches for its bytes, and no kernel uses the scratch memory now.
                    unsafe { copy_shared(scratch, address, bytes) };
                }
                for index in 0.. {
                    let step = |stream: &dyn Stream, bypass: Option<&dyn Device>| {
                        let builtins =
                            bypass.map_or(Ok(&self.on_device), |device| self.load_in(device))?;
                        let next = self
                            .kernels(builtins, Some(stream), Channel::Host)
                            .step(&op, local, index, None);
                        self.monitor.await_interruptibly(stream);
                        next
                    };
                    if call.run(Work::Kernels, step)? != Next::Kernel {
                        break;
                    }
                }
                if let Some(address) = on_host.filter(|_| op.effects().writes_local) {
                    // SAFETY: such an operation's `Local` may be written, and its kernels have ended.
                    unsafe { copy_shared(address, scratch, bytes) };
                }
                Ok(())
            })
        })
    }

    fn load_in(&self, bypass: &dyn Device) -> rocshmem_device::Result<&Builtins> {
        let load = || Builtins::load(bypass, self.network.is_some());
        let load = || load().map_err(|error| rocshmem_device::Error(error.to_string()));
        self.in_bypass
            .get_or_init(load)
            .as_ref()
            .map_err(Clone::clone)
    }

    fn kernels<'a>(
        &'a self,
        builtins: &'a Builtins,
        stream: Option<&'a dyn Stream>,
        channel: Channel,
    ) -> Kernels<'a> {
        let (memory, views, share) = (&*self.memory, &*self.views, self.share);
        Kernels {
            memory,
            views,
            builtins,
            stream,
            channel,
            share,
        }
    }
}

/// Calls `part` with the start and the length of each `most` of `total`.
pub(super) fn in_parts(
    total: usize,
    most: usize,
    mut part: impl FnMut(usize, usize) -> Result<()>,
) -> Result<()> {
    (0..total)
        .step_by(most)
        .try_for_each(|at| part(at, most.min(total - at)))
}
