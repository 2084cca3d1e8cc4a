//! The memory that PEs share: their heaps, and a control area in host memory for each.
//!
//! A heap is one reserved range of addresses: the team slots, the gates, and from its *origin* on the
//! users' bytes. Heap offsets count from the origin. Memory is committed in *pieces*, which are at the same
//! offsets on every PE. The first has the slots too, and stays. No allocation spans two pieces.

mod board;
mod control;
mod mappings;
mod slots;

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use parking_lot::{Mutex, RwLock};
use rocshmem_abi::{Agent, GATES, Gate};
use rocshmem_bootstrap::Bootstrap;
use rocshmem_bootstrap::fork::{Inherited, disown_on_fork};
use rocshmem_device::{Backend, Device};
use rocshmem_settings::HeapKind;
use rocshmem_teams::{Members, Nodes};

pub(crate) use self::control::Control;
use self::mappings::Mappings;
pub(crate) use self::mappings::{Growth, HeapStart, piece_for};
pub(crate) use self::slots::*;
use crate::{Error, Result, Settings};

/// Every allocation starts at a multiple of this, and has whole ones to itself.
pub const GRANULE: usize = rocshmem_abi::HEAP_GRANULE as usize;

/// The gates end at the origin.
pub(crate) const GATE_BYTES: usize = GATES as usize * size_of::<Gate>();

/// One place, as each side addresses it.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Place {
    pub kernel: u64,
    /// Meaningless for device memory.
    pub host: u64,
}

impl Place {
    pub fn plus(self, bytes: usize) -> Self {
        Self {
            kernel: self.kernel.wrapping_add(bytes as u64),
            host: self.host.wrapping_add(bytes as u64),
        }
    }
}

/// Which side runs a kernel: the device, or the host by calling it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Side {
    Kernel,
    Host,
}

impl Side {
    pub const ALL: [Self; 2] = [Self::Kernel, Self::Host];

    pub fn of(self, place: Place) -> u64 {
        match self {
            Self::Kernel => place.kernel,
            Self::Host => place.host,
        }
    }
}

pub(crate) struct Memory {
    my_pe: usize,
    /// The PEs that have mapped each other, ascending. This is one of them.
    mapped: Vec<usize>,
    /// By PE, the first that it maps.
    nodes: Vec<usize>,
    /// By PE, its heap's origin, or 0 if that is not mapped.
    heaps: Vec<Place>,
    slots: Slots,
    control: Control,
    is_host_heap: bool,
    is_on_gpu: bool,
    origin: usize,
    capacity: usize,
    growth: Growth,
    /// The bytes that can be allocated in the first piece.
    first_bytes: usize,
    /// The same for each piece, from its start to their end.
    pieces: RwLock<BTreeMap<usize, usize>>,
    /// The greatest of those ends.
    heap_size: AtomicUsize,
    mappings: Mutex<Mappings>,
}

impl Memory {
    /// Collective. `nodes` has, for each PE, the first that it maps.
    pub fn connect(
        bootstrap: &dyn Bootstrap,
        device: &Arc<dyn Device>,
        settings: &Settings,
        start: &HeapStart,
        agent: Agent,
        nodes: Vec<usize>,
    ) -> Result<Arc<Self>> {
        let (my_pe, n_pes) = (bootstrap.pe(), bootstrap.n_pes());
        let mapped = Vec::from_iter((0..n_pes).filter(|&pe| nodes[pe] == nodes[my_pe]));
        let slots = Slots::new(&nodes, settings, start.spare_teams);
        let prefix = slots.bytes() + GATE_BYTES;
        let (mappings, first) = Mappings::new(bootstrap, device, settings, start, prefix, &mapped)?;
        let mut heaps = vec![Place::default(); n_pes];
        for (&pe, place) in mapped.iter().zip(&first.starts) {
            heaps[pe] = place.plus(first.origin);
        }
        let memory = Arc::new(Self {
            my_pe,
            slots: slots.at(first.starts[mapped.partition_point(|&pe| pe < my_pe)]),
            control: Control::connect(bootstrap, &**device, agent, &mapped)?,
            is_host_heap: is_host_heap(&**device, settings),
            is_on_gpu: device.info().backend != Backend::Cpu,
            origin: first.origin,
            capacity: first.capacity,
            growth: first.growth,
            first_bytes: first.bytes,
            pieces: RwLock::new([(0, first.bytes)].into()),
            heap_size: first.bytes.into(),
            mappings: Mutex::new(mappings),
            mapped,
            nodes,
            heaps,
        });
        // An allocation may be the last to hold it.
        disown_on_fork(Arc::<Self>::downgrade(&memory));
        Ok(memory)
    }

    #[inline]
    pub fn my_pe(&self) -> usize {
        self.my_pe
    }

    #[inline]
    pub fn n_pes(&self) -> usize {
        self.heaps.len()
    }

    pub fn check_pe(&self, pe: usize) -> Result<usize> {
        let n_pes = self.n_pes();
        (pe < n_pes).then_some(pe).ok_or(Error::BadPe { pe, n_pes })
    }

    /// A mapped PE's origin.
    #[inline]
    pub fn heap(&self, pe: usize) -> Place {
        self.heaps[pe]
    }

    /// Where `side` finds an offset of this PE's heap.
    #[inline]
    pub fn local(&self, side: Side, offset: usize) -> u64 {
        side.of(self.heaps[self.my_pe]) + offset as u64
    }

    pub fn slots(&self) -> &Slots {
        &self.slots
    }

    #[inline]
    pub fn is_host_heap(&self) -> bool {
        self.is_host_heap
    }

    /// An early start completes the last kernel's stores only as far as this GPU's memory.
    pub fn allows_early_starts(&self) -> bool {
        !self.is_host_heap
    }

    /// Whether it is a host heap that is registered with a GPU.
    pub fn is_pinned(&self) -> bool {
        self.is_host_heap && self.is_on_gpu
    }

    /// The side whose own memory the heap is.
    pub fn heap_side(&self) -> Side {
        match self.is_host_heap {
            true => Side::Host,
            false => Side::Kernel,
        }
    }

    /// The sides that run kernels on this heap.
    pub fn sides(&self) -> &'static [Side] {
        &Side::ALL[..1 + usize::from(self.is_host_heap)]
    }

    pub fn mapped(&self) -> &[usize] {
        &self.mapped
    }

    pub fn nodes_of(&self, members: &Members) -> Nodes {
        Nodes::new(members.iter().map(|pe| self.nodes[pe]))
    }

    #[inline]
    pub fn is_mapped(&self, pe: usize) -> bool {
        self.heaps[pe].kernel != 0
    }

    pub fn control(&self) -> &Control {
        &self.control
    }

    /// Where this PE's reserved range starts.
    pub fn start(&self) -> Place {
        self.slots.channel(WORLD_SLOT, Channel::Kernel)
    }

    /// The bytes from there to the origin.
    pub fn origin(&self) -> usize {
        self.origin
    }

    /// The bytes of addresses after it, which every PE has reserved.
    pub fn capacity(&self) -> usize {
        self.capacity
    }

    pub fn growth(&self) -> Growth {
        self.growth
    }

    /// The end of the last bytes that can be allocated now.
    #[inline]
    pub fn heap_size(&self) -> usize {
        self.heap_size.load(Ordering::Relaxed)
    }

    /// Whether those bytes are in one piece.
    #[inline]
    pub fn holds(&self, offset: usize, bytes: usize) -> bool {
        let end_of_piece = || {
            self.pieces
                .read()
                .range(..=offset)
                .next_back()
                .map(|(_, &end)| end)
        };
        let end = offset.saturating_add(bytes);
        end <= self.first_bytes || Some(end) <= end_of_piece()
    }

    /// The bytes that can be allocated in each piece.
    pub fn pieces(&self) -> Vec<Range<usize>> {
        self.pieces
            .read()
            .iter()
            .map(|(&start, &end)| start..end)
            .collect()
    }

    /// Adds the piece in which `room` can be allocated. Collective; after an error no PE has it.
    pub fn commit(&self, bootstrap: &dyn Bootstrap, room: Range<usize>) -> Result<()> {
        let piece = piece_for(self.origin, &room);
        self.mappings
            .lock()
            .commit(bootstrap, &self.mapped, piece)?;
        self.change_pieces(|pieces| pieces.insert(room.start, room.end));
        Ok(())
    }

    /// Unmaps that piece. Nothing uses it any more.
    pub fn release(&self, room: Range<usize>) {
        self.change_pieces(|pieces| pieces.remove(&room.start));
        self.mappings.lock().release(piece_for(self.origin, &room));
    }

    fn change_pieces(&self, change: impl FnOnce(&mut BTreeMap<usize, usize>) -> Option<usize>) {
        let pieces = &mut *self.pieces.write();
        change(pieces);
        let (_, &end) = pieces.last_key_value().expect("the first piece stays");
        // Relaxed: whatever tells a thread of a new allocation comes after this.
        self.heap_size.store(end, Ordering::Relaxed);
    }
}

impl Inherited for Memory {
    fn disown(&self) {}
}

pub(crate) fn is_host_heap(device: &dyn Device, settings: &Settings) -> bool {
    device.info().backend == Backend::Cpu && !settings.cpu_plays_gpu
        || settings.heap_kind == HeapKind::Host
}
