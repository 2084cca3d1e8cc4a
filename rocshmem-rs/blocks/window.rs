//! Windows: memory that PEs publish under keys.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::mem::offset_of;

use bytemuck::{Zeroable, bytes_of, cast_slice, cast_slice_mut};
use rocshmem_abi::{SlotEntry, SlotState, WindowTable};
use serde::{Deserialize, Serialize};

use super::arena::{Lease, Shared};
use super::{Arena, Counts};
use crate::ext::{Extension, LOCK_HOME, Resource, Table, Users};
use crate::{Argument, Cmp, Error, Pod, Result, SignalOp, SymSlice};

/// Slots of memory that PEs have published under one tag, each with its own key and size. A kernel
/// that is given a window receives a `rocshmem::blocks::Window`.
///
/// ```
/// use rocshmem::blocks::{Arena, Counts, Window};
///
/// let world = rocshmem::init()?;
/// let arena = Arena::new(&world, 1 << 20)?;
/// let (me, n_pes) = (world.my_pe() as u64, world.n_pes() as u64);
/// let window = Window::publish(&arena, 7, &[(me, 64)])?;
/// window.slot((me + 1) % n_pes)?.put(8, &[42_u32])?;
/// let own = window.slot(me)?;
/// own.wait(Counts { sent: 0, received: 1 })?;
/// assert_eq!(world.read(own.local::<u32>()?.at(2))?, [42]);
/// world.finalize()?;
/// # Ok::<(), rocshmem::Error>(())
/// ```
pub struct Window {
    lease: Lease,
    tag: u64,
    slots: BTreeMap<u64, SlotLayout>,
    /// The offset of this PE's [`SlotState`]s, and their number.
    states: (usize, usize),
    /// The [`SlotEntry`]s of `table`.
    entries: Table,
    table: WindowTable,
}

/// Offsets are in the owner's arena. The lock's is in PE 0's, which is the home of all locks.
#[derive(Clone, Copy, Serialize, Deserialize)]
struct SlotLayout {
    pe: usize,
    data: usize,
    bytes: usize,
    state: usize,
    lock: usize,
}

impl Window {
    /// Publishes this PE's slots, each a key and a size in bytes, with arbitrary contents.
    /// Collective, with one tag.
    ///
    /// # Errors
    /// Two slots have the same key, the tag is in use, or an arena is full. All PEs get the error.
    pub fn publish(arena: &Arena, tag: u64, slots: &[(u64, usize)]) -> Result<Self> {
        let call = format!("publishing window {tag}");
        let mut lease = arena.lease(&call)?;
        let (arena, mut states) = (&arena.0, 0);
        let own = lease.claim_tag(tag).and_then(|()| {
            states = lease.take_with(&vec![SlotState::zeroed(); slots.len()])?;
            let layout = |(index, &(key, bytes)): (usize, &(u64, usize))| {
                let layout = SlotLayout {
                    pe: arena.context.my_pe(),
                    data: lease.take(bytes)?,
                    bytes,
                    state: states + index * size_of::<SlotState>(),
                    lock: 0,
                };
                Ok((key, layout))
            };
            slots.iter().enumerate().map(layout).collect()
        });
        let mut all = BTreeMap::new();
        for (key, layout) in arena.gather::<Vec<_>>(&call, own)?.concat() {
            if let Some(SlotLayout { pe, .. }) = all.insert(key, layout) {
                return Err(Error::Invalid(format!(
                    "window {tag} has the duplicate key {key}, on PE {pe} and on PE {}",
                    layout.pe
                )));
            }
        }

        let is_home = arena.context.my_pe() == LOCK_HOME;
        let mut entries = None;
        let locks = arena.table::<SlotEntry>(all.len()).and_then(|table| {
            entries = Some(table);
            lease.take_with(&vec![0_u64; if is_home { all.len() } else { 0 }])
        });
        let locks = arena.gather(&call, locks)?[LOCK_HOME];
        for (index, layout) in all.values_mut().enumerate() {
            layout.lock = locks + index * size_of::<u64>();
        }
        let mut window = Self {
            lease,
            tag,
            slots: all,
            states: (states, slots.len()),
            entries: entries.expect("every PE has its part"),
            table: WindowTable::zeroed(),
        };
        window.write_table().map(|()| window)
    }

    /// The tag under which it was published.
    pub fn tag(&self) -> u64 {
        self.tag
    }

    /// The keys of all PEs' slots, in order.
    pub fn keys(&self) -> impl Iterator<Item = u64> {
        self.slots.keys().copied()
    }

    /// Any PE's slot.
    ///
    /// # Errors
    /// No slot has that key.
    pub fn slot(&self, key: u64) -> Result<Slot<'_>> {
        let unknown = || Error::Invalid(format!("window {} has no slot with key {key}", self.tag));
        Ok(Slot {
            arena: &self.lease.arena,
            key,
            layout: *self.slots.get(&key).ok_or_else(unknown)?,
        })
    }

    /// Waits for the streams that use the arena, completes all PEs' copies, and destroys the slots
    /// for which any PE has asked. Collective.
    ///
    /// # Errors
    /// The job has failed, or another PE makes another collective call.
    pub fn fence(&mut self) -> Result<()> {
        let (arena, call) = (&self.lease.arena, format!("a fence of window {}", self.tag));
        let idle = arena.users()?.wait();
        arena.gather(&call, idle.and_then(|()| arena.quiet()))?;

        let (me, (first, count)) = (arena.context.my_pe(), self.states);
        let doomed = arena.context.read(arena.slice::<SlotState>(first, count));
        let doomed = doomed.map(|states| {
            let state =
                |layout: &SlotLayout| states[(layout.state - first) / size_of::<SlotState>()];
            let slots = self.slots.iter();
            let doomed = slots.filter(|(_, layout)| layout.pe == me && state(layout).doomed != 0);
            Vec::from_iter(doomed.map(|(&key, _)| key))
        });
        let doomed = arena.gather(&call, doomed)?.concat();
        for layout in doomed.iter().filter_map(|key| self.slots.remove(key)) {
            if layout.pe == me {
                self.lease.give_back(layout.data, Users::default());
            }
        }
        if doomed.is_empty() {
            return Ok(());
        }
        self.write_table()
    }

    fn write_table(&mut self) -> Result<()> {
        let arena = &self.lease.arena;
        let entries = Vec::from_iter(self.slots.iter().map(|(&key, layout)| SlotEntry {
            key,
            data: arena.address(layout.data),
            bytes: layout.bytes as u64,
            state: arena.address(layout.state),
            lock: arena.address(layout.lock),
            pe: layout.pe as u64,
        }));
        self.table = WindowTable {
            entries: self.entries.address(),
            count: entries.len() as u64,
        };
        self.entries.write(&entries)
    }
}

impl Argument for Window {
    fn bytes(&self) -> Cow<'_, [u8]> {
        bytes_of(&self.table).into()
    }

    fn check(&self, world: &Extension) -> Result<Option<Resource>> {
        self.lease.arena.memory.check(world)
    }
}

/// A slot of a [`Window`], on any PE. Offsets are in bytes.
///
/// # Errors
/// A copy past the slot's end is refused, and then moves and counts nothing.
#[derive(Clone, Copy)]
pub struct Slot<'a> {
    arena: &'a Shared,
    key: u64,
    layout: SlotLayout,
}

const SENT: usize = offset_of!(SlotState, sent);
const RECEIVED: usize = offset_of!(SlotState, received);

impl<'a> Slot<'a> {
    /// Its owner.
    pub fn pe(&self) -> usize {
        self.layout.pe
    }

    /// Its size in bytes.
    pub fn size(&self) -> usize {
        self.layout.bytes
    }

    /// Its memory, for use that it does not count. Calls that name it on another PE are refused.
    ///
    /// # Errors
    /// It is another PE's.
    pub fn local<T: Pod>(&self) -> Result<SymSlice<'a, T>> {
        self.check_own()?;
        let bytes = self
            .arena
            .view::<u8>(self.pe(), self.layout.data, self.size());
        Ok(bytes.cast())
    }

    /// Copies into it. It counts a message once it has the data.
    pub fn put<T: Pod>(&self, offset: usize, source: &[T]) -> Result<()> {
        let dest = self.range(offset, size_of_val(source))?;
        let (context, counter) = (&self.arena.context, self.word(RECEIVED));
        context.put_signal(
            dest,
            cast_slice(source),
            counter,
            1,
            SignalOp::Add,
            self.pe(),
        )
    }

    /// Copies out of it. It counts a message once it has been read.
    pub fn get<T: Pod>(&self, dest: &mut [T], offset: usize) -> Result<()> {
        let source = self.range(offset, size_of_val(dest))?;
        let context = &self.arena.context;
        context.get(cast_slice_mut(dest), source, self.pe())?;
        self.count(SENT)
    }

    /// Copies from another slot, and waits for that. Both count the message.
    ///
    /// # Errors
    /// Also if neither slot is this PE's own, or the ranges overlap.
    pub fn copy_from(
        &self,
        offset: usize,
        source: Slot<'_>,
        source_offset: usize,
        bytes: usize,
    ) -> Result<()> {
        let (to, from) = (
            self.range(offset, bytes)?,
            source.range(source_offset, bytes)?,
        );
        let context = &self.arena.context;
        if source.pe() == context.my_pe() {
            context.put_nbi(to, from, self.pe())?;
        } else {
            self.check_own()?;
            context.get_nbi(to, from, source.pe())?;
        }
        context.quiet()?;
        source.count(SENT).and_then(|()| self.count(RECEIVED))
    }

    /// The messages that it has sent and received so far.
    pub fn counts(&self) -> Result<Counts> {
        let fetch = |field| self.arena.context.atomic_fetch(self.word(field), self.pe());
        Ok(Counts {
            sent: fetch(SENT)?,
            received: fetch(RECEIVED)?,
        })
    }

    /// Waits until it has sent and received at least that many messages in all.
    ///
    /// # Errors
    /// It is another PE's.
    pub fn wait(&self, expected: Counts) -> Result<()> {
        self.check_own()?;
        for (field, count) in [(SENT, expected.sent), (RECEIVED, expected.received)] {
            let counter = self.word(field);
            self.arena.context.wait_until(counter, Cmp::Ge, count)?;
        }
        Ok(())
    }

    /// Its lock, for [`set_lock`](crate::Context::set_lock) and its siblings, on a host or a stream.
    pub fn lock(&self) -> SymSlice<'a, u64> {
        self.arena.view(LOCK_HOME, self.layout.lock, 1)
    }

    /// Has the window's next fence destroy it. Until then it works as before.
    pub fn destroy(self) -> Result<()> {
        let doomed = self.word(offset_of!(SlotState, doomed));
        self.arena.context.signal_set(doomed, 1, self.pe())
    }

    fn word(&self, field: usize) -> SymSlice<'a, u64> {
        self.arena.word(self.layout.state + field)
    }

    fn count(&self, field: usize) -> Result<()> {
        self.arena
            .context
            .signal_add(self.word(field), 1, self.pe())
    }

    fn range(&self, offset: usize, bytes: usize) -> Result<SymSlice<'a, u8>> {
        let (end, size) = (offset.saturating_add(bytes), self.size());
        if end > size {
            return Err(Error::Invalid(format!(
                "a copy up to byte {end} goes past the end of the slot with key {}, which has {size} bytes",
                self.key
            )));
        }
        Ok(self.arena.slice(self.layout.data + offset, bytes))
    }

    fn check_own(&self) -> Result<()> {
        if self.pe() == self.arena.context.my_pe() {
            return Ok(());
        }
        Err(Error::Invalid(format!(
            "the call needs a slot of the caller's own, but the one with key {} is on PE {}",
            self.key,
            self.pe()
        )))
    }
}
