//! The built-in kernels that carry out each kind of operation. The same call queues a kernel on a
//! stream or, on a host heap, runs its CPU build on the calling thread.

use std::any::Any;

use rocshmem_abi::ElementType::{BF16, F16, F32};
use rocshmem_abi::{
    ContextData, KernelCall, MOST_COLLECTIVE_BLOCKS, Phase, Reduction, SMALL_TEAM, StrictVerb,
    TraceMark, WideRounds, kernels,
};
use rocshmem_bootstrap::interrupt;
use rocshmem_device::cpu::CpuKernel;
use rocshmem_device::{Result, Shape, Stream};

use super::collective::Pattern;
use super::{Collective, Kind, Local, Op, Start, Way, wide_rounds};
use crate::ReduceOp::{Average, Sum};
use crate::loader::Builtins;
use crate::memory::{Channel, Memory, Side};
use crate::views::Views;
use crate::{SignalOp, Strides};

const ONE_THREAD: Shape = Shape::new(1, 1);
const THREADS: u32 = 256;
const CPU_BLOCKS: u32 = 2;
/// What a block moves with one round of loads.
const BYTES_PER_BLOCK: usize = 32 << 10;
/// From here on a copy takes several times as long as an engine needs to start.
const LEAST_FOR_COPY_ENGINE: usize = 8 << 20;
/// The last thread enters the call. In a wave of its own, it holds up none that polls.
const BARRIER_THREADS: u32 = 65;
const COLLECTIVE_THREADS: u32 = 512;
/// What one block moves in about the time that several take to find their last. It is more than a
/// round of packets or a tree carries, so a member that spreads a collective and one that does not
/// still meet.
const ONE_BLOCK_BYTES: usize = 32 << 10;
/// A staged collective has a stripe for each so many bytes: what a block moves with one round of loads.
const LEAST_STRIPE_BYTES: usize = 16 << 10;
/// More would leave each too little of a staging area to hide its flags' latency.
const MOST_STRIPES: usize = 32;

/// The multiprocessors that PEs can count on.
#[derive(Clone, Copy)]
pub(crate) struct GpuShare {
    pub own: u32,
    /// The least of any PE in the job.
    pub least: u32,
}

pub(super) struct Kernels<'a> {
    pub memory: &'a Memory,
    pub views: &'a Views,
    /// Those that `stream` can launch, or else the CPU's.
    pub builtins: &'a Builtins,
    pub stream: Option<&'a dyn Stream>,
    /// Whose sync words a collective uses.
    pub channel: Channel,
    /// `None` on the CPU back end.
    pub share: Option<GpuShare>,
}

/// What follows one of an operation's kernels.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Next {
    Kernel,
    Nothing,
    /// Nothing, and the kernel will show the ticket that it was offered.
    Ticket,
}

fn grid(items: usize, items_per_block: usize) -> Shape {
    const MOST_BLOCKS: usize = 1 << 20;
    Shape::new(
        items.div_ceil(items_per_block).clamp(1, MOST_BLOCKS) as u32,
        THREADS,
    )
}

impl Kernels<'_> {
    pub fn side(&self) -> Side {
        self.stream.map_or(Side::Host, |_| Side::Kernel)
    }

    fn run<C: KernelCall>(&self, shape: Shape, call: C) -> Result<()> {
        self.start(shape, call, false)
    }

    /// For the kernels of `builtin/collectives.hpp`, which call `await_earlier_kernels`.
    fn run_early<C: KernelCall>(&self, shape: Shape, call: C) -> Result<()> {
        self.start(shape, call, self.memory.allows_early_starts())
    }

    fn start<C: KernelCall>(&self, shape: Shape, call: C, is_early: bool) -> Result<()> {
        let kernel = self.builtins.kernel(C::KERNEL);
        // On the CPU, fibers would only take turns, but blocks are threads.
        let shape = (self.share).map_or(Shape::new(shape.blocks.x.min(CPU_BLOCKS), 1), |_| shape);
        // SAFETY: an `Op` names checked memory, which stays until its kernels have ended.
        unsafe {
            match self.stream {
                Some(stream) if is_early => {
                    return call.with_arguments(|it| stream.launch_early(kernel, &shape, it));
                }
                Some(stream) => return stream.call(kernel, shape, call),
                None => {
                    let kernel: &CpuKernel =
                        (kernel as &dyn Any).downcast_ref().expect("the CPU's");
                    call.with_arguments(|arguments| kernel.call(arguments, interrupt::poll));
                }
            }
        }
        Ok(())
    }

    /// Holds the stream until the strict thread has done that for its earlier kernels.
    pub fn catch_up(&self, verb: StrictVerb) -> Result<()> {
        self.run(
            ONE_THREAD,
            kernels::CatchUp(self.views.world(self.side()), verb),
        )
    }

    /// Leaves a record of the time in the trace.
    pub fn stamp(&self, mark: TraceMark, label: u64, queued: u64) -> Result<()> {
        let world = self.views.world(self.side());
        self.run(ONE_THREAD, kernels::Stamp(world, mark, label, queued))
    }

    /// Runs the operation's kernel with that index. Kernels find the caller's side at `local`, which
    /// is 0 if there is none.
    pub fn step(&self, op: &Op<'_>, local: u64, index: usize, ticket: Option<u64>) -> Result<Next> {
        match op.kind {
            Kind::Collective(call) => self.collective_step(call, local, index, ticket),
            _ => self.only_step(op, local).map(|()| Next::Nothing),
        }
    }

    /// For an operation that is no collective.
    fn only_step(&self, op: &Op<'_>, local: u64) -> Result<()> {
        let (mut ctx, pe) = (self.views.world(self.side()), op.pe as i32);
        ctx.agent = self.views.agent(self.side(), op.is_within_host());
        let address = |offset| self.memory.local(self.side(), offset);
        let (remote, local_bytes, one_block) =
            (address(op.remote.offset), op.local.bytes, grid(1, 1));
        // One request moves any size over the network.
        let copy = grid(
            if self.memory.is_mapped(op.pe) {
                local_bytes
            } else {
                0
            },
            BYTES_PER_BLOCK,
        );
        let peer = || self.memory.heap(op.pe).plus(op.remote.offset).kernel;
        let put = || match self.copy_engine(op) {
            // SAFETY: an `Op` names checked memory, which stays until its work has ended.
            Some(stream) => unsafe { stream.copy(peer(), local, local_bytes) },
            None => self.run(copy, kernels::Put(ctx, remote, local, local_bytes, pe)),
        };
        match op.kind {
            Kind::Put(Some((word, signal))) => {
                // A large payload goes ahead. Stream order puts its stores before the signal's release.
                let is_large = local_bytes > 2 * BYTES_PER_BLOCK;
                if is_large {
                    put()?;
                }
                let (local_bytes, word) =
                    (if is_large { 0 } else { local_bytes }, address(word.offset));
                let how = match signal.op {
                    rocshmem_abi::AtomicOp::Set => SignalOp::Set,
                    _ => SignalOp::Add,
                };
                self.run(
                    one_block,
                    kernels::PutSignal(
                        ctx,
                        remote,
                        local,
                        local_bytes,
                        word,
                        signal.operand,
                        how,
                        pe,
                    ),
                )
            }
            Kind::Put(None) | Kind::Write => put(),
            Kind::Get | Kind::Read(_) => match self.copy_engine(op) {
                // SAFETY: both ranges have been checked, and live as long as the stream uses them.
                Some(stream) => unsafe { stream.copy(local, peer(), local_bytes) },
                None => self.run(copy, kernels::Get(ctx, local, remote, local_bytes, pe)),
            },
            Kind::Strided(
                way,
                Strides {
                    dest,
                    source,
                    block: run,
                    count,
                },
            ) => {
                let shape = grid(
                    count,
                    if run < THREADS as usize {
                        THREADS as usize
                    } else {
                        1
                    },
                );
                let (to, from, is_put) = match way {
                    Way::Put => (remote, local, 1),
                    Way::Get => (local, remote, 0),
                };
                let [dest, source] = [dest, source].map(|stride| stride as isize);
                self.run(
                    shape,
                    kernels::Strided(ctx, to, from, dest, source, run, count, is_put, pe),
                )
            }
            Kind::PutValue(bits) => self.run(
                ONE_THREAD,
                kernels::PutValue(ctx, remote, bits, op.remote.bytes as u32, pe),
            ),
            Kind::Atomic(a) => self.run(
                ONE_THREAD,
                kernels::Atomic(
                    ctx, a.op, a.width, remote, a.operand, a.compare, local, a.order, pe,
                ),
            ),
            Kind::Wait(element, cmp, bits) => {
                let count = op.remote.bytes / element.size();
                self.run(
                    ONE_THREAD,
                    kernels::WaitAll(ctx, element, remote, count, cmp, bits),
                )
            }
            Kind::SetLock => self.run(ONE_THREAD, kernels::SetLock(ctx, remote)),
            Kind::TryLock => self.run(ONE_THREAD, kernels::TryLock(ctx, remote, local)),
            Kind::ClearLock => self.run(ONE_THREAD, kernels::ClearLock(ctx, remote)),
            Kind::Send(number) => self.run(
                one_block,
                kernels::Send(ctx, remote, local, local_bytes, number, pe),
            ),
            Kind::Receive(number) => self.run(
                one_block,
                kernels::Receive(ctx, local, remote, local_bytes, number),
            ),
            Kind::Quiet(_) | Kind::Fence(_) => self.run(ONE_THREAD, kernels::Quiet(ctx)),
            Kind::Collective(_) => unreachable!("`step` takes collectives"),
        }
    }

    /// The stream, if the driver is to do that put or get. Between two GPUs it uses a copy engine,
    /// and leaves the multiprocessors to the program. From host to host it would block the caller.
    fn copy_engine(&self, op: &Op<'_>) -> Option<&dyn Stream> {
        let suits = op.local.bytes >= LEAST_FOR_COPY_ENGINE
            && self.memory.is_mapped(op.pe)
            && !self.memory.is_host_heap();
        self.stream.filter(|_| suits)
    }

    /// A large collective of mapped members is one kernel of many blocks.
    fn collective_step(
        &self,
        call: Collective<'_>,
        extra: u64,
        index: usize,
        ticket: Option<u64>,
    ) -> Result<Next> {
        let team = self.views.context(call.team, self.side(), self.channel);
        let (dest, source) = (call.dest, call.source);
        let [to, from] = [dest, source].map(|buffer| self.address_of(buffer));
        let (shown, ticket) = ticket.map_or((Next::Nothing, 0), |ticket| (Next::Ticket, ticket));
        if let Pattern::Reduce(element @ (F16 | BF16 | F32), op @ (Sum | Average), kind) =
            call.pattern
            && let Some((shape, rounds)) = self.wide_rounds(&team, call, kind)
        {
            let sum = kernels::ShortFloatSum(
                team, ticket, rounds, to, from, dest.bytes, element, op, kind,
            );
            return self.run_early(shape, sum).map(|()| shown);
        }
        if call.is_staged() {
            return self.stage(team, call).map(|()| Next::Nothing);
        }
        let blocks = self.blocks_for(&team, call.pattern, dest.bytes.max(source.bytes));
        let scatters = matches!(call.pattern, Pattern::Reduce(.., Reduction::Scatter));
        let phases: &[Phase] = match (blocks, scatters && to == from) {
            (1, _) => &[Phase::Whole],
            (_, false) => &[Phase::Spread],
            (_, true) => &[Phase::Spread, Phase::Tidy],
        };
        let (phase, shape) = (phases[index], Shape::new(blocks, COLLECTIVE_THREADS));
        macro_rules! run {
            ($kernel:ident, $($argument:expr),*) => {
                self.run_early(shape, kernels::$kernel(team, phase, to, from, $($argument),*))
            };
        }
        match call.pattern {
            Pattern::Barrier => {
                let shape = Shape::new(1, BARRIER_THREADS);
                return self
                    .run_early(shape, kernels::Barrier(team, ticket))
                    .map(|()| shown);
            }
            Pattern::Broadcast(root) => run!(Broadcast, source.bytes, root as i32),
            Pattern::Fcollect => run!(Fcollect, source.bytes),
            Pattern::Collect => run!(Collect, source.bytes, dest.bytes, extra),
            Pattern::Alltoall => run!(Alltoall, source.bytes / call.team.n_pes()),
            Pattern::Alltoalls(s) => run!(
                Alltoalls,
                s.dest as isize,
                s.source as isize,
                s.block,
                s.count
            ),
            Pattern::Alltoallv(size) => {
                let [room, len] = [dest, source].map(|span| span.bytes / size.max(1));
                run!(Alltoallv, extra, size, room, len)
            }
            Pattern::Reduce(
                element @ (F16 | BF16 | F32),
                op @ (Sum | Average),
                kind @ (Reduction::All | Reduction::Scatter),
            ) if matches!(phase, Phase::Spread) && team.n_pes as u32 <= SMALL_TEAM => self
                .run_early(
                    shape,
                    kernels::FloatSum(team, to, from, dest.bytes, element, op, kind),
                ),
            Pattern::Reduce(element, op, kind) if team.all_mapped == 0 => self.run_early(
                shape,
                kernels::ReduceAcrossNodes(team, to, from, dest.bytes, element, op, kind),
            ),
            Pattern::Reduce(element, op, kind) => run!(Reduce, dest.bytes, element, op, kind),
        }?;
        Ok(phases
            .get(index + 1)
            .map_or(Next::Nothing, |_| Next::Kernel))
    }

    /// Runs a collective that has a buffer outside the heap.
    fn stage(&self, team: ContextData, call: Collective<'_>) -> Result<()> {
        let (dest, source) = (call.dest, call.source);
        let (mut root, mut reduction) = (0, (F32, Sum, Reduction::All));
        let bytes = match call.pattern {
            Pattern::Broadcast(from) => {
                root = from as i32;
                source.bytes
            }
            Pattern::Fcollect => source.bytes,
            Pattern::Alltoall => source.bytes / call.team.n_pes(),
            Pattern::Reduce(element, op, kind) => {
                reduction = (element, op, kind);
                dest.bytes
            }
            other => unreachable!("{other:?} takes no `LocalSlice`"),
        };
        let stripes = dest.bytes.max(source.bytes).div_ceil(LEAST_STRIPE_BYTES);
        let stripes = stripes.min(MOST_STRIPES) as u32;
        let areas = self.side().of(self.memory.slots().staging_areas());
        let [to, from] = [dest, source].map(|buffer| self.address_of(buffer));
        let (operation, (element, op, kind)) = (call.operation(), reduction);
        self.run_early(
            Shape::new(stripes.min(self.most_blocks()), COLLECTIVE_THREADS),
            kernels::Staged(
                team, areas, stripes, operation, to, from, bytes, root, element, op, kind,
            ),
        )
    }

    /// Where these kernels find it.
    pub fn address_of(&self, local: Local<'_>) -> u64 {
        match local.start {
            Start::Heap(_, offset) => self.memory.local(self.side(), offset),
            Start::Host(address) | Start::Device(address) => address,
        }
    }

    /// One block on each multiprocessor of its share keeps the memory busy, and leaves room for the
    /// other PEs on its GPU to arrive.
    fn most_blocks(&self) -> u32 {
        (self.share.map_or(CPU_BLOCKS, |share| share.own)).min(MOST_COLLECTIVE_BLOCKS)
    }

    /// They are the same on all members.
    fn wide_rounds(
        &self,
        team: &ContextData,
        call: Collective<'_>,
        kind: Reduction,
    ) -> Option<(Shape, WideRounds)> {
        let suits = self.channel == Channel::Stream && team.all_mapped != 0;
        let inboxes = suits.then(|| self.memory.slots().inboxes(call.team.slot()))?;
        // These blocks stay until all members have come. With half a share, a late PE finds room on
        // a shared GPU even while each other PE waits in the calls of two teams.
        let most_blocks = (self.share).map_or(CPU_BLOCKS, |share| (share.least / 2).max(1));
        wide_rounds::plan(
            inboxes,
            team.n_pes as usize,
            (kind, call.source.bytes),
            most_blocks,
        )
    }

    fn blocks_for(&self, team: &ContextData, pattern: Pattern, bytes: usize) -> u32 {
        let is_tree = matches!(pattern, Pattern::Broadcast(_)) && team.n_pes as u32 > SMALL_TEAM;
        if self.stream.is_none() || team.all_mapped == 0 || is_tree || bytes <= ONE_BLOCK_BYTES {
            return 1;
        }
        (2 * bytes)
            .div_ceil(ONE_BLOCK_BYTES)
            .min(self.most_blocks() as usize) as u32
    }
}
