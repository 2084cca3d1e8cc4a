//! A part of the symmetric heap that each PE divides in its own way.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::heap::{FreeList, GRANULE};
use crate::runtime::Runtime;
use crate::runtime::tables::Table;
use crate::stream::Queue;
use crate::{
    Context, Error, Image, IpcPolicy, Kernel, NetworkPolicy, Pod, Result, Stream, Sym, SymSlice,
    World,
};

/// The memory of exchanges, halos and windows. Every PE's arena has the same size, and holds pieces
/// whose sizes are that PE's own business.
///
/// Dropping one of those objects waits for nobody. Making another reclaims the memory, once every
/// PE has dropped the old one and no stream uses the arena.
pub struct Arena(pub(super) Arc<Shared>);

pub(super) struct Shared {
    pub context: Context,
    pub memory: Sym<u8>,
    pub halo_kernel: Kernel,
    /// Has no work but quiets.
    stream: Stream,
    books: Mutex<Books>,
}

struct Books {
    free: FreeList,
    /// The objects made so far, which numbers them alike on all PEs.
    objects: u64,
    /// The pieces of the objects that this PE has dropped.
    retired: BTreeMap<u64, Vec<usize>>,
    /// The pieces that have been given back, each with the queues that may still use it.
    draining: Vec<(usize, Vec<Weak<Queue>>)>,
    tags: BTreeSet<u64>,
}

impl Arena {
    /// Takes `bytes` of every PE's heap. Collective.
    ///
    /// # Errors
    /// As [`World::alloc`].
    pub fn new<I: IpcPolicy, N: NetworkPolicy>(world: &World<I, N>, bytes: usize) -> Result<Self> {
        let runtime = &world.runtime;
        let memory = world.alloc(bytes.max(1).div_ceil(GRANULE).saturating_mul(GRANULE))?;
        let parts = runtime
            .halo_kernel()
            .and_then(|kernel| Ok((kernel, Stream::own(runtime)?)));
        let (halo_kernel, stream) = runtime.agree("making an arena", parts)?;
        let books = Books {
            free: FreeList::new(memory.len()),
            objects: 0,
            retired: BTreeMap::new(),
            draining: Vec::new(),
            tags: BTreeSet::new(),
        };
        Ok(Self(Arc::new(Shared {
            context: Context::new(runtime.clone(), runtime.world_team().clone(), 0),
            memory,
            halo_kernel,
            stream,
            books: Mutex::new(books),
        })))
    }

    /// The bytes that this PE has not given out.
    pub fn free_bytes(&self) -> usize {
        self.0.books.lock().free.free_bytes()
    }

    /// Starts to make an object, and reclaims those that all PEs have dropped. Collective.
    pub(super) fn lease(&self, call: &str) -> Result<Lease> {
        let arena = &self.0;
        arena.context.runtime.watch.check_not_forked()?;
        let mut dropped = BTreeSet::from_iter(arena.books.lock().retired.keys().copied());
        if arena.context.runtime.is_in_use(arena.memory.block.offset) {
            dropped.clear();
        }
        // A dropped object's last signals may still be on the wire.
        let quiet = if dropped.is_empty() {
            Ok(())
        } else {
            arena.quiet()
        };
        let lists = arena.gather(call, quiet.map(|()| dropped))?;
        let mut books = arena.books.lock();
        let everywhere = lists.into_iter().reduce(|all, list| &all & &list);
        for object in everywhere.unwrap_or_default() {
            for offset in books.retired.remove(&object).unwrap_or_default() {
                books.free.release(offset);
            }
        }
        books.objects += 1;
        Ok(Lease {
            arena: arena.clone(),
            object: books.objects,
            pieces: Mutex::default(),
            tag: None,
        })
    }
}

impl Runtime {
    /// Loads it on the first call. Like the other built-in kernels it has every path compiled in,
    /// and so fits any world.
    pub(crate) fn halo_kernel(self: &Arc<Self>) -> Result<Kernel> {
        const NAME: &str = "rocshmem_halo";
        let image: Image<'_> = include!(concat!(env!("OUT_DIR"), "/blocks.image.rs"));
        let load = || {
            let backend = self.device.info().backend;
            let code = image.fastest(backend, self.network.is_some()).code(backend);
            let code = code.map_err(|problem| rocshmem_device::Error(problem.into()))?;
            // SAFETY: the image is our build script's output.
            unsafe { self.device.load(code) }
        };
        let module = self.halo_module.get_or_init(load).as_ref();
        Ok(Kernel {
            loaded: module.map_err(Clone::clone)?.kernel(NAME)?,
            name: NAME.into(),
            runtime: self.clone(),
        })
    }
}

impl Shared {
    /// If there is no room, it waits for the pieces that are draining, one after another.
    fn allocate(&self, bytes: usize) -> Result<usize> {
        loop {
            let mut books = self.books.lock();
            self.release_drained(&mut books);
            if let Some(offset) = books.free.allocate(bytes.max(1), GRANULE) {
                return Ok(offset);
            }
            if books.draining.is_empty() {
                return Err(Error::Invalid(format!(
                    "the arena is full: {bytes} bytes were requested, {} of {} are free, and the largest free piece has {}; give Arena::new more",
                    books.free.free_bytes(),
                    self.memory.len(),
                    books.free.largest_free()
                )));
            }
            let (offset, users) = books.draining.remove(0);
            drop(books);
            let users = Vec::from_iter(users.iter().filter_map(Weak::upgrade));
            self.context.runtime.await_queues(&users)?;
            self.books.lock().free.release(offset);
        }
    }

    fn release_drained(&self, books: &mut Books) {
        books.draining.retain_mut(|(offset, users)| {
            let arena = self.memory.block.offset;
            users.retain(|queue| queue.upgrade().is_some_and(|queue| queue.may_use(arena)));
            if users.is_empty() {
                books.free.release(*offset);
            }
            !users.is_empty()
        });
    }

    /// `len` elements, from a byte offset on.
    pub fn slice<T: Pod>(&self, offset: usize, len: usize) -> SymSlice<'_, T> {
        let bytes = self.memory.slice(offset..offset + len * size_of::<T>());
        bytes.cast()
    }

    /// The same for the program, whose calls then refuse to use the offset on any PE but `home`.
    pub fn view<T: Pod>(&self, home: usize, offset: usize, len: usize) -> SymSlice<'_, T> {
        let mut slice = self.slice(offset, len);
        slice.home = Some(home);
        slice
    }

    /// Room for `len` elements that kernels trust, and that therefore cannot be in the heap.
    pub fn table<T>(&self, len: usize) -> Result<Table> {
        let bytes = len * size_of::<T>();
        Table::new(&self.context.runtime, bytes, self.memory.block.offset)
    }

    /// The queues whose work may still touch the arena.
    pub fn users(&self) -> Vec<Arc<Queue>> {
        self.context.runtime.users(self.memory.block.offset)
    }

    pub fn word(&self, offset: usize) -> SymSlice<'_, u64> {
        self.slice(offset, 1)
    }

    /// Where this PE's kernels find an offset.
    pub fn address(&self, offset: usize) -> u64 {
        self.memory.as_ptr() as u64 + offset as u64
    }

    /// Completes the host's calls, and those of kernels that have ended.
    pub fn quiet(&self) -> Result<()> {
        self.stream.quiet()?;
        self.stream.synchronize()?;
        self.context.quiet()
    }

    /// Every PE's `part`, if all have one and make this call on this arena.
    pub fn gather<T: Serialize + DeserializeOwned>(
        &self,
        call: &str,
        part: Result<T>,
    ) -> Result<Vec<T>> {
        let call = format!("{call} in the arena at {}", self.memory.block.offset);
        self.context.runtime.gather(&call, part)
    }

    /// For an error that peers cannot learn of otherwise, and that would leave them waiting.
    pub fn fail_job(&self, cause: &str) -> Error {
        self.context.runtime.watch.fail(cause)
    }
}

/// One object's pieces of an arena.
pub(super) struct Lease {
    pub arena: Arc<Shared>,
    object: u64,
    pieces: Mutex<BTreeSet<usize>>,
    tag: Option<u64>,
}

impl Lease {
    /// The offset of a new piece with arbitrary contents.
    pub fn take(&self, bytes: usize) -> Result<usize> {
        let offset = self.arena.allocate(bytes)?;
        self.pieces.lock().insert(offset);
        Ok(offset)
    }

    /// The offset of a new piece that holds `values`.
    pub fn take_with<T: Pod>(&self, values: &[T]) -> Result<usize> {
        let offset = self.take(size_of_val(values))?;
        let piece = self.arena.slice(offset, values.len());
        self.arena.context.write(piece, values).map(|()| offset)
    }

    /// Frees a piece once `users` are done. No peer, and no other queue, touches it any more.
    pub fn give_back(&self, offset: usize, users: &[Arc<Queue>]) {
        self.pieces.lock().remove(&offset);
        let mut books = self.arena.books.lock();
        books
            .draining
            .push((offset, users.iter().map(Arc::downgrade).collect()));
        self.arena.release_drained(&mut books);
    }

    /// Keeps other objects from having this tag.
    pub fn claim_tag(&mut self, tag: u64) -> Result<()> {
        if !self.arena.books.lock().tags.insert(tag) {
            return Err(Error::Invalid(format!(
                "the arena already has a window with tag {tag}"
            )));
        }
        self.tag = Some(tag);
        Ok(())
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        if self.arena.context.runtime.watch.is_forked() {
            return;
        }
        let pieces = Vec::from_iter(std::mem::take(self.pieces.get_mut()));
        let mut books = self.arena.books.lock();
        books.retired.insert(self.object, pieces);
        if let Some(tag) = self.tag {
            books.tags.remove(&tag);
        }
    }
}

impl std::fmt::Debug for Arena {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(formatter, "Arena({} bytes)", self.0.memory.len())
    }
}
