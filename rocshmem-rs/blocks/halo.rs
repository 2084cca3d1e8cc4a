//! Halo plans. `blocks/halo.hpp` has the protocol.

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::marker::PhantomData;

use bytemuck::bytes_of;
use rocshmem_abi::{HaloLink, HaloPlan};

use super::arena::Lease;
use super::edges::{End, Ends, check_counts};
use super::state::{Idle, Started};
use super::{Arena, Buffer};
use crate::ext::{Extension, GRANULE, Resource, Table};
use crate::{Argument, Backend, Error, Pod, Result, Shape, Stream, Sym, SymSlice};

/// An edge is cut into links of about this size, so that several blocks can serve it.
const LINK_BYTES: usize = 8 << 10;
const GPU_THREADS: u32 = 256;

/// What a PE swaps with one peer, which may be itself. Either list may be empty.
#[derive(Clone, Debug, Default)]
pub struct Neighbour {
    /// The peer.
    pub pe: usize,
    /// The indices of the elements that go there.
    pub send: Vec<u32>,
    /// The indices that the elements of its `send` list get here, in the same order.
    pub receive: Vec<u32>,
}

mod sealed {
    pub trait Sealed<T> {
        fn elements(&self) -> usize;
    }
}

/// An array of `T`s that kernels can reach: a [`Sym`], a [`SymSlice`] or a [`Buffer`].
pub trait Field<T>: Argument + sealed::Sealed<T> {}

macro_rules! fields {
    ($($array:ty),*) => {$(
        impl<T: Pod> Field<T> for $array {}
        impl<T: Pod> sealed::Sealed<T> for $array {
            fn elements(&self) -> usize {
                self.len()
            }
        }
    )*};
}
fields!(Sym<T>, SymSlice<'_, T>, Buffer<T>);

/// A plan for updating the ghost elements of fields of `T`s. One kernel gathers straight into the
/// neighbours' memory, and another waits and scatters. All rounds of one halo must be in order: on
/// one stream, or with a synchronization between.
///
/// A kernel that is given an idle halo receives a `rocshmem::blocks::Halo<T>`, and can do both
/// steps itself.
///
/// ```
/// use rocshmem::blocks::{Arena, Halo, Neighbour};
///
/// let world = rocshmem::init()?;
/// let (stream, arena) = (world.stream()?, Arena::new(&world, 1 << 20)?);
/// let periodic = Neighbour { pe: world.my_pe(), send: vec![1, 2], receive: vec![3, 0] };
/// let halo = Halo::<f64>::new(&arena, 4, &[periodic])?;
/// let field = world.alloc(4)?;
/// world.write(&field, &[0.0, 1.0, 2.0, 0.0])?;
/// let started = halo.start(&stream, &field)?;
/// // Work that needs no ghost element can be queued here.
/// let _halo = started.finish(&stream, &field)?;
/// stream.synchronize()?;
/// assert_eq!(world.read(&field)?, [2.0, 1.0, 2.0, 1.0]);
/// world.finalize()?;
/// # Ok::<(), rocshmem::Error>(())
/// ```
///
/// It cannot be started twice,
///
/// ```compile_fail,E0599
/// fn twice(halo: rocshmem::blocks::Halo<f64>, on: &rocshmem::Stream, field: &rocshmem::Sym<f64>) {
///     halo.start(on, field).unwrap().start(on, field);
/// }
/// ```
///
/// or given a field of another type:
///
/// ```compile_fail,E0277
/// fn mistyped(halo: rocshmem::blocks::Halo<f64>, on: &rocshmem::Stream, field: &rocshmem::Sym<f32>) {
///     halo.start(on, field);
/// }
/// ```
///
/// # Errors
/// Neighbours wait for each round, so a field that is too short or out of reach fails the job.
#[must_use]
pub struct Halo<T, State = Idle> {
    plan: Plan,
    types: PhantomData<(T, State)>,
}

#[derive(Clone, Copy, PartialEq)]
enum Steps {
    Send,
    Receive,
    Both,
}

struct Plan {
    lease: Lease,
    /// The plan's links, and their indices.
    _tables: [Table; 2],
    table: HaloPlan,
    shape: Shape,
    field_len: usize,
    /// Whether an element is both sent and overwritten.
    overlaps: bool,
}

impl<T: Pod> Halo<T> {
    /// A plan for fields of at least `field_len` elements. Collective.
    ///
    /// # Errors
    /// An index or a PE is out of range, a PE or a received index is listed twice, the two ends of
    /// an edge disagree, or an arena is full. All PEs get the error.
    pub fn new(arena: &Arena, field_len: usize, neighbours: &[Neighbour]) -> Result<Self> {
        const { assert!(size_of::<T>() > 0 && size_of::<T>() < 1 << 30) }
        let call = format!("making a halo of {}-byte elements", size_of::<T>());
        let lease = arena.lease(&call)?;
        let own = check_lists(arena, field_len, neighbours).and_then(|()| {
            Ok(Ends {
                sends: reserve::<T>(&lease, neighbours, |lists| &lists.send)?,
                receives: reserve::<T>(&lease, neighbours, |lists| &lists.receive)?,
            })
        });
        let ends = arena.0.gather(&call, own)?;
        check_counts(&ends)?;
        let plan = Plan::new::<T>(lease, field_len, neighbours, &ends);
        Ok(Self::of(arena.0.world.agree(&call, plan)?))
    }

    /// Queues the kernel that sends. It waits only for a neighbour that is two rounds behind.
    pub fn start(self, stream: &Stream, field: &impl Field<T>) -> Result<Halo<T, Started<T>>> {
        self.plan.launch(stream, field, Steps::Send)?;
        Ok(Halo::of(self.plan))
    }

    /// Queues both steps, as one kernel where the lists allow.
    pub fn exchange(&mut self, stream: &Stream, field: &impl Field<T>) -> Result<()> {
        if !self.plan.overlaps {
            return self.plan.launch(stream, field, Steps::Both);
        }
        self.plan.launch(stream, field, Steps::Send)?;
        self.plan.launch(stream, field, Steps::Receive)
    }
}

impl<T: Pod> Halo<T, Started<T>> {
    /// Queues the kernel that waits and scatters. The stream's later work sees the ghost elements.
    pub fn finish(self, stream: &Stream, field: &impl Field<T>) -> Result<Halo<T>> {
        self.plan.launch(stream, field, Steps::Receive)?;
        Ok(Halo::of(self.plan))
    }
}

impl<T, State> Halo<T, State> {
    fn of(plan: Plan) -> Self {
        Self {
            plan,
            types: PhantomData,
        }
    }
}

impl<T> Argument for Halo<T> {
    fn bytes(&self) -> Cow<'_, [u8]> {
        bytes_of(&self.plan.table).into()
    }

    fn check(&self, world: &Extension) -> Result<Option<Resource>> {
        self.plan.check(world)
    }
}

impl Argument for Plan {
    fn bytes(&self) -> Cow<'_, [u8]> {
        bytes_of(&self.table).into()
    }

    fn check(&self, world: &Extension) -> Result<Option<Resource>> {
        self.lease.arena.memory.check(world)
    }
}

fn check_lists(arena: &Arena, field_len: usize, neighbours: &[Neighbour]) -> Result<()> {
    let refuse = |problem| Err(Error::Invalid(problem));
    let (mut pes, mut ghosts) = (BTreeSet::new(), HashSet::new());
    for Neighbour { pe, send, receive } in neighbours {
        arena.0.world.check_pe(*pe)?;
        if !pes.insert(pe) {
            return refuse(format!("PE {pe} is listed twice as a neighbour"));
        }
        let mut indices = send.iter().chain(receive);
        if let Some(index) = indices.find(|&&index| index as usize >= field_len) {
            return refuse(format!(
                "index {index} in the lists for PE {pe} is out of range: the field has {field_len} elements"
            ));
        }
        if let Some(index) = receive.iter().find(|&&index| !ghosts.insert(index)) {
            return refuse(format!("index {index} is received twice"));
        }
    }
    Ok(())
}

/// How both ends of an edge lay out their range of the arena. Each link has a granule with a signal
/// and a count of rounds. Room for two rounds of each link follows.
struct Layout {
    link_len: usize,
    boxes: usize,
    bytes: usize,
}

impl Layout {
    fn of<T>(count: usize) -> Self {
        let link_len = (LINK_BYTES / size_of::<T>()).max(1);
        let boxes = count.div_ceil(link_len) * GRANULE;
        Self {
            link_len,
            boxes,
            bytes: boxes + 2 * count * size_of::<T>(),
        }
    }
}

/// Prepares this PE's ends of the edges in one direction.
fn reserve<T>(
    lease: &Lease,
    neighbours: &[Neighbour],
    list: fn(&Neighbour) -> &[u32],
) -> Result<BTreeMap<usize, End>> {
    let arena = &lease.arena;
    let end = |neighbour: &Neighbour| {
        let count = list(neighbour).len();
        let layout = Layout::of::<T>(count);
        let offset = lease.take(layout.bytes)?;
        let zeros = vec![0_u8; layout.boxes];
        arena
            .context
            .write(arena.slice(offset, zeros.len()), &zeros)?;
        Ok((neighbour.pe, End { count, offset }))
    };
    let used = neighbours.iter().filter(|&lists| !list(lists).is_empty());
    used.map(end).collect()
}

impl Plan {
    fn new<T>(lease: Lease, field_len: usize, lists: &[Neighbour], ends: &[Ends]) -> Result<Self> {
        let arena = &lease.arena;
        let me = arena.context.my_pe();
        let listed = lists
            .iter()
            .map(|lists| lists.send.len() + lists.receive.len());
        let mut index_table = arena.table::<u32>(listed.sum())?;
        let (mut links, mut indices) = (Vec::new(), Vec::new());
        let mut cut = |pe: usize, list: &[u32], own: End, sender: End, receiver: End| {
            let layout = Layout::of::<T>(own.count);
            for (link, first) in (0..own.count).step_by(layout.link_len).enumerate() {
                let (words, boxes) = (link * GRANULE, layout.boxes + 2 * first * size_of::<T>());
                links.push(HaloLink {
                    indices: index_table.address()
                        + ((indices.len() + first) * size_of::<u32>()) as u64,
                    inbox: arena.address(receiver.offset + boxes),
                    outbox: arena.address(sender.offset + boxes),
                    arrived: arena.address(receiver.offset + words),
                    consumed: arena.address(sender.offset + words),
                    rounds: arena.address(own.offset + words + GRANULE / 2),
                    count: layout.link_len.min(own.count - first) as u32,
                    pe: pe as i32,
                });
            }
            indices.extend_from_slice(list);
            links.len() as u32
        };
        let (mut sends, mut all) = (0, 0);
        let by_pe = BTreeMap::from_iter(lists.iter().map(|lists| (lists.pe, lists)));
        for (&pe, &end) in &ends[me].sends {
            sends = cut(pe, &by_pe[&pe].send, end, end, ends[pe].receives[&me]);
        }
        for (&pe, &end) in &ends[me].receives {
            all = cut(pe, &by_pe[&pe].receive, end, ends[pe].sends[&me], end);
        }
        let mut link_table = arena.table::<HaloLink>(links.len())?;
        index_table.write(&indices)?;
        link_table.write(&links)?;
        let word_bytes = match align_of::<T>() {
            8.. => 8,
            4 => 4,
            _ => 1,
        };
        let table = HaloPlan {
            links: link_table.address(),
            sends,
            receives: all.saturating_sub(sends),
            word_bytes,
            element_words: size_of::<T>() as u32 / word_bytes,
        };
        let shape = if arena.world.device().info().backend == Backend::Cpu {
            Shape::new(1, 1)
        } else {
            let resident = arena
                .halo_kernel
                .resident_blocks(Shape::new(1, GPU_THREADS))?;
            // Its blocks wait for peers, so they leave room for the kernels that those wait for.
            let most = resident / 2;
            Shape::new(sends.max(table.receives).min(most).max(1), GPU_THREADS)
        };
        let ghosts: HashSet<_> = lists.iter().flat_map(|lists| &lists.receive).collect();
        let mut sent = lists.iter().flat_map(|lists| &lists.send);
        Ok(Self {
            overlaps: sent.any(|index| ghosts.contains(index)),
            lease,
            _tables: [link_table, index_table],
            table,
            shape,
            field_len,
        })
    }

    fn launch<T>(&self, stream: &Stream, field: &impl Field<T>, steps: Steps) -> Result<()> {
        let arena = &self.lease.arena;
        if field.elements() < self.field_len {
            return Err(arena.fail_job(&format!(
                "a halo for fields of {} elements is given one of {}",
                self.field_len,
                field.elements()
            )));
        }
        // This kernel's signals are not held, and must not overtake those of a user's kernel.
        if arena.world.settings().check {
            stream.quiet()?;
        }
        // The kernel leaves out the step whose field is null.
        let unless = |only| {
            if steps == only {
                &0_u64 as &dyn Argument
            } else {
                field
            }
        };
        let (source, dest) = (unless(Steps::Receive), unless(Steps::Send));
        let arguments = [&arena.context, self as &dyn Argument, source, dest];
        // SAFETY: these are the kernel's parameters, and every index is inside the field. No call
        // can change the indices, since they are outside the heap.
        unsafe { stream.launch(&arena.halo_kernel, self.shape, &arguments) }
            .map_err(|error| arena.fail_job(&error.to_string()))
    }
}
