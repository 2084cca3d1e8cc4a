//! The memory and the kernels of an exchange. `kernels/channel.hpp` has the protocol.

use std::borrow::Cow;
use std::sync::Arc;

use rocshmem::ext::{Extension, Resource, Table};
use rocshmem::{Argument, Backend, Error, Kernel, Result, Shape, Stream, Sym, Team, World};

use crate::operands::require;
use crate::relays::Relays;
use crate::shared::{Links, MOST_MEMBERS, MOST_THREADS, Packing, Terms};

/// Rows start at multiples of it.
pub(crate) const LINE: usize = 128;
/// A slot's size is a multiple of it, so that both halves start at a line.
pub(crate) const SLOT_GRAIN: usize = 2 * LINE;
/// Offsets in a slot have 32 bits.
const MOST_SLOT_BYTES: usize = 1 << 30;

pub(crate) struct Channels {
    team: Arc<Team>,
    kernels: Vec<Kernel>,
    threads: u32,
    /// The same on all members, as is all that follows.
    pub count: usize,
    /// Those in a slot, for a dispatch.
    pub areas: usize,
    links: Links,
    words: Sym<u64>,
    slots: Sym<u8>,
    _members: Table,
}

impl Channels {
    /// Up to `most` channels that share `bytes`. Collective over the world.
    pub fn new(
        world: &World,
        team: Arc<Team>,
        bytes: usize,
        most: usize,
        names: &[&str],
    ) -> Result<Self> {
        const CALL: &str = "making an expert exchange";
        let (extension, device, size) = (world.extension(), world.device(), team.n_pes());
        let is_cpu = device.backend == Backend::Cpu;
        // On the CPU, fibers would only take turns. Strict mode has some, to shuffle them. The
        // kernels assume whole waves or one thread, and on a GPU exactly this size.
        let threads = match (is_cpu, world.settings().check) {
            (false, _) => MOST_THREADS,
            (true, false) => 1,
            (true, true) => 2 * device.wave_size,
        };
        let prepare = || {
            team.check(&extension)?;
            extension
                .world_pe(&team, 0)
                .map_err(|_| Error::InvalidTeam)?;
            require!(
                size <= MOST_MEMBERS as usize,
                "the team has {size} members, but the limit is {MOST_MEMBERS}"
            );
            // SAFETY: the image is our build script's output.
            let module = unsafe { world.load(rocshmem::include_image!("experts")) }?;
            // SAFETY: each of its kernels begins with that wait.
            let early = |kernel| unsafe { extension.starting_early(kernel) };
            names
                .iter()
                .map(|name| module.kernel(name).map(early))
                .collect()
        };
        let kernels: Vec<_> = extension.agree(CALL, prepare())?;

        // Blocks wait for other members, so each has a multiprocessor of this PE's share.
        let share = if is_cpu {
            2
        } else {
            extension.resident_blocks(1) as usize
        };
        let node = extension.world_pe(&world.team_shared(), 0);
        let all = extension.gather(CALL, node.map(|node| (node, share, size)))?;
        let count = all.iter().map(|pe| pe.1).fold(most, usize::min).max(1);
        // Allocations are alike on all PEs, whose teams may differ.
        let largest = all.iter().map(|pe| pe.2).fold(1, usize::max);
        let channel_words = (2 + 3 * largest).next_multiple_of(LINE / 8);
        let words: Sym<u64> =
            world.alloc_zeroed(count * channel_words + 2 * largest * size_of::<Terms>() / 8)?;
        let slot_bytes = (bytes / (2 * count) / SLOT_GRAIN * SLOT_GRAIN).min(MOST_SLOT_BYTES);
        let slots = world.alloc(2 * count * slot_bytes)?;

        let link = || {
            let node_of = |member| Ok(all[extension.world_pe(&team, member)?].0);
            let nodes = Result::<Vec<_>>::from_iter((0..size).map(node_of))?;
            let relays = Relays::new(&nodes, team.my_pe());
            let companion = words.check(&extension)?.expect("an allocation");
            let mut members = Table::new(&extension, size_of_val(&*relays.members), companion)?;
            members.write(&relays.members)?;
            Ok((relays, members))
        };
        let (relays, members) = extension.agree(CALL, link())?;
        let links = Links {
            members: members.address(),
            words: words.as_ptr() as u64,
            terms: words.as_ptr().wrapping_add(count * channel_words) as u64,
            slots: slots.as_ptr() as u64,
            slot_bytes: slot_bytes as u64,
            channel_words: channel_words as u32,
            nodes: relays.nodes,
        };
        Ok(Self {
            team,
            kernels,
            threads,
            count,
            areas: relays.areas,
            links,
            words,
            slots,
            _members: members,
        })
    }

    pub fn members(&self) -> usize {
        self.team.n_pes()
    }

    pub fn is_one_node(&self) -> bool {
        self.links.nodes == 1
    }

    pub fn has_room(&self, slot_bytes: usize) -> bool {
        slot_bytes as u64 <= self.links.slot_bytes
    }

    pub fn require_room(&self, slot_bytes: usize) -> Result<()> {
        require!(
            slot_bytes <= MOST_SLOT_BYTES,
            "this call needs {slot_bytes} bytes for one multiprocessor's tokens, but the limit is {MOST_SLOT_BYTES}"
        );
        require!(
            self.has_room(slot_bytes),
            "the exchange was made with {} bytes, but this call needs {}: see its size hint",
            self.slots.len(),
            2 * self.count * slot_bytes.next_multiple_of(SLOT_GRAIN)
        );
        Ok(())
    }

    /// Queues the kernel with that index, in `terms.blocks` blocks.
    ///
    /// # Safety
    /// `rest` are its parameters after the number of tokens. They are as large as `terms` says, and
    /// `packing` fits a slot.
    pub unsafe fn launch(
        &self,
        stream: &Stream,
        kernel: usize,
        (terms, packing, tokens): (Terms, Packing, u32),
        rest: &[&dyn Argument],
    ) -> Result<()> {
        let links = WithResource(&self.links, &self.words);
        let terms_and_slots = WithResource(&terms, &self.slots);
        let first: [&dyn Argument; 5] = [&*self.team, &links, &terms_and_slots, &packing, &tokens];
        let shape = Shape::new(terms.blocks, self.threads);
        // SAFETY: the caller vouches for the rest. The kernels check each index that they read,
        // but those in `members`, which no call can change.
        unsafe { stream.launch(&self.kernels[kernel], shape, &[&first, rest].concat()) }
    }
}

/// An argument whose launch also keeps an allocation.
struct WithResource<'a>(&'a dyn Argument, &'a dyn Argument);

impl Argument for WithResource<'_> {
    fn bytes(&self) -> Cow<'_, [u8]> {
        self.0.bytes()
    }

    fn check(&self, world: &Extension) -> Result<Option<Resource>> {
        self.1.check(world)
    }
}

impl Packing {
    /// An area with `head` bytes, then `count` records, and then as many rows; and its size.
    pub(crate) fn of(
        head: usize,
        count: usize,
        record_words: usize,
        row_bytes: usize,
    ) -> (Self, usize) {
        let rows = (head + count * record_words * 4).next_multiple_of(LINE);
        let bytes = rows + count * row_bytes;
        let packing = Self {
            chunk_tokens: count as u32,
            record_words: record_words as u32,
            row_bytes: row_bytes as u32,
            records: head as u32,
            rows: rows as u32,
            area_bytes: bytes as u32,
        };
        (packing, bytes)
    }
}
