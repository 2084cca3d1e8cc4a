//! What the network code of kernels reads, and how the host changes it while they run.
//!
//! The host writes one allocation: a [`Network`], its [`LocalRegion`]s and, for direct queues only,
//! the pieces' keys and numbers. Kernels write another: the [`SendQueue`]s, their pending counts,
//! and the bounce buffers' states.
//!
//! Kernels look up only pieces that are connected, so those entries never change under a reader.
//! But a kernel that searches for its buffer reads past others: see [`LocalRegion::version`].

use std::mem::offset_of;
use std::ops::Range;
use std::sync::atomic::{Ordering, fence};

use bytemuck::{bytes_of, cast_slice};
use rocshmem_abi::*;
use rocshmem_device::access::copy_shared;
use rocshmem_device::{HostMemory, Region};

use crate::regions::{Piece, REGION_HOST, granules};
use crate::wqe::local_key;
use crate::{Error, RegionInfo, Regions, Result};

/// The memory that holds a [`Network`] and all that it points to.
pub trait TableMemory: Send {
    /// That many bytes, aligned to 64. If it `is_live`, the host writes it while kernels run.
    fn allocate(&self, bytes: usize, is_live: bool) -> Result<Box<dyn Region>>;

    /// Copies `bytes` without tearing an aligned word. On return, running kernels can see them.
    ///
    /// # Safety
    /// The range at `address` is within a live result of [`allocate`](Self::allocate).
    unsafe fn write(&self, address: u64, bytes: &[u8]) -> Result<()>;
}

/// The [`TableMemory`] of code that runs on the host.
pub struct OnHost;

impl TableMemory for OnHost {
    fn allocate(&self, bytes: usize, _: bool) -> Result<Box<dyn Region>> {
        Ok(Box::new(HostMemory::new(bytes)?))
    }

    unsafe fn write(&self, address: u64, bytes: &[u8]) -> Result<()> {
        // SAFETY: the caller keeps the destination within an allocation of the table's.
        unsafe { copy_shared(address, bytes.as_ptr() as u64, bytes.len()) };
        fence(Ordering::SeqCst); // A reader that sees a later write sees this one.
        Ok(())
    }
}

/// How one kind of processor, the GPU or the host, sees the network.
pub struct TableView {
    /// Its settings. The table fills in the addresses of its own parts.
    pub network: Network,
    /// As [`Network::queues`].
    pub queues: Vec<SendQueue>,
    /// Where it finds the heap.
    pub heap: u64,
    /// Where it finds the bounce region.
    pub bounce: u64,
    /// Whether it is the host, which cannot address a GPU's buffers.
    pub is_host: bool,
    /// Whether it sees a NIC's writes to a GPU's buffer only after a flush.
    pub flushes_buffers: bool,
}

/// Where kernels find a table.
#[derive(Clone, Copy, Debug, Default)]
pub struct TableAddresses {
    /// That of the [`Network`].
    pub network: u64,
    /// As [`Network::queues`].
    pub queues: u64,
}

pub(crate) struct KernelTable {
    storage: Box<dyn Region>,
    _queue_storage: Box<dyn Region>,
    memory: Box<dyn TableMemory>,
    view: TableView,
    last_version: u32,
}

fn region_offset(region: usize) -> usize {
    size_of::<Network>() + region * size_of::<LocalRegion>()
}

/// Where parts of those sizes start when they follow each other, and where the last one ends.
fn lay_out(sizes: [usize; 3]) -> ([usize; 3], usize) {
    let mut end = 0_usize;
    let starts = sizes.map(|bytes| {
        let start = end.next_multiple_of(align_of::<SendQueue>());
        end = start + bytes;
        start
    });
    (starts, end)
}

impl KernelTable {
    /// With the heap and the bounce region of `regions`, which has nothing else yet.
    pub fn new(
        memory: Box<dyn TableMemory>,
        mut view: TableView,
        regions: &Regions,
    ) -> Result<Self> {
        let mut queues = std::mem::take(&mut view.queues);
        for queue in &mut queues {
            queue.to_remote = queue.remote_base.wrapping_sub(view.heap);
        }
        let (is_direct, n_pes) = (view.network.is_direct as usize, view.network.n_pes as usize);
        let (starts, bytes) = lay_out([
            region_offset(REGIONS as usize),
            is_direct * (MOST_PIECES as usize + 1) * (n_pes + 1) * size_of::<u32>(),
            is_direct * granules(&(0..regions.heap.bytes)).len() * size_of::<u16>(),
        ]);
        let (queue_starts, queue_bytes) = lay_out([
            size_of_val(&queues[..]),
            queues.len().div_ceil(QUEUES_PER_PENDING_COUNT as usize) * size_of::<u32>(),
            (SMALL_BOUNCES + LARGE_BOUNCES + HUGE_BOUNCES + ROW_BOUNCES) as usize
                * size_of::<BounceState>(),
        ]);
        let (storage, queue_storage) = (
            memory.allocate(bytes, true)?,
            memory.allocate(queue_bytes, false)?,
        );
        let network = &mut view.network;
        [_, network.piece_keys, network.piece_numbers] =
            starts.map(|start| storage.address() + start as u64);
        [
            network.queues,
            network.pending_counts,
            network.bounce_states,
        ] = queue_starts.map(|start| queue_storage.address() + start as u64);
        network.region_count = FIRST_BUFFER_REGION;
        let table = Self {
            storage,
            _queue_storage: queue_storage,
            memory,
            view,
            last_version: 0,
        };

        let bounce = regions.buffers[REGION_BOUNCE as usize].expect("a registry has one");
        let fixed = [
            table.describe(REGION_HEAP as usize, table.view.heap, regions.heap, 0),
            table.describe(
                REGION_BOUNCE as usize,
                table.view.bounce,
                bounce.memory,
                bounce.lkey,
            ),
        ];
        let fill = |address, mut contents: Vec<u8>, bytes| {
            contents.resize(bytes, 0);
            table.write(address, &contents)
        };
        let network = &table.view.network;
        fill(
            table.address(),
            [bytes_of(network), cast_slice(&fixed)].concat(),
            bytes,
        )?;
        fill(network.queues, cast_slice(&queues).into(), queue_bytes)?;
        Ok(table)
    }

    pub fn addresses(&self) -> TableAddresses {
        TableAddresses {
            network: self.address(),
            queues: self.view.network.queues,
        }
    }

    fn address(&self) -> u64 {
        self.storage.address()
    }

    fn is_direct(&self) -> bool {
        self.view.network.is_direct != 0
    }

    fn write(&self, address: u64, bytes: &[u8]) -> Result<()> {
        // SAFETY: callers index the parts that `new` has sized for the registry's limits.
        unsafe { self.memory.write(address, bytes) }
    }

    fn write_word(&self, offset: usize, word: u32) -> Result<()> {
        self.write(self.address() + offset as u64, bytes_of(&word))
    }

    fn describe(&self, region: usize, address: u64, memory: RegionInfo, lkey: u32) -> LocalRegion {
        let (base, lkey) = match self.is_direct() {
            true => (memory.address, lkey),
            false => (0, local_key(region)),
        };
        LocalRegion {
            address,
            bytes: memory.bytes as u64,
            base,
            lkey,
            version: 0,
        }
    }

    pub(crate) fn add_piece(&self, number: usize, piece: &Piece) -> Result<()> {
        let network = &self.view.network;
        if piece.rkeys.len() != network.n_pes as usize {
            return Err(Error::Local(
                "a heap piece needs one rkey from each PE".into(),
            ));
        }
        if self.is_direct() {
            let row = [&piece.rkeys[..], &[piece.lkey]].concat();
            let address = network.piece_keys + (number * size_of_val(&row[..])) as u64;
            self.write(address, cast_slice(&row))?;
        }
        self.number(&piece.range, number as u16)
    }

    pub(crate) fn remove_piece(&self, range: &Range<usize>) -> Result<()> {
        self.number(range, 0)
    }

    fn number(&self, range: &Range<usize>, number: u16) -> Result<()> {
        if !self.is_direct() {
            return Ok(());
        }
        let granules = granules(range);
        let address = self.view.network.piece_numbers + (granules.start * size_of::<u16>()) as u64;
        self.write(address, cast_slice(&vec![number; granules.len()]))
    }

    /// Shows the host one buffer that spans all addresses, in place of the registered ones.
    pub(crate) fn show_host_memory(&self) -> Result<()> {
        if !self.view.is_host {
            return Ok(());
        }
        let everything = RegionInfo::default().part(0, usize::MAX);
        let entry = LocalRegion {
            version: 1,
            ..self.describe(REGION_HOST as usize, 0, everything, 0)
        };
        let first = region_offset(FIRST_BUFFER_REGION as usize);
        self.write(self.address() + first as u64, bytes_of(&entry))?;
        self.write_word(offset_of!(Network, region_count), FIRST_BUFFER_REGION + 1)
    }

    /// Shows kernels a buffer that has just been added to `regions`, or that it has been removed.
    pub(crate) fn show_buffer(&mut self, region: usize, regions: &Regions) -> Result<()> {
        if self.view.is_host && regions.has_host_memory {
            return Ok(());
        }
        let buffer = regions.buffers.get(region).copied().flatten();
        let mut version = 0;
        if let Some(buffer) = buffer.filter(|it| !(self.view.is_host && it.memory.on_device)) {
            if buffer.memory.on_device && self.view.flushes_buffers {
                self.write_word(offset_of!(Network, host_flushes), 1)?;
            }
            let address = match self.view.is_host {
                true => buffer.memory.address,
                false => buffer.kernel_address,
            };
            let entry = self.describe(region, address, buffer.memory, buffer.lkey);
            self.write(
                self.address() + region_offset(region) as u64,
                bytes_of(&entry),
            )?;
            self.last_version = self.last_version.wrapping_add(1).max(1);
            version = self.last_version;
        }
        self.write_word(
            region_offset(region) + offset_of!(LocalRegion, version),
            version,
        )?;
        self.write_word(
            offset_of!(Network, region_count),
            regions.buffers.len() as u32,
        )
    }
}
