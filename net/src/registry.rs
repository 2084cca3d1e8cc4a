//! Adding and removing heap pieces and registered buffers while traffic flows.
//!
//! A change is made on the caller's thread, because a NIC can take a second to pin memory. It goes
//! to the NIC, to the kernels' tables and to a private [`Regions`], which
//! [`publish`](RegionRegistry::publish) then hands to the proxy. No request may name the memory in
//! question until that is done, so the order of these steps does not matter to other traffic.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

use rocshmem_abi::*;

use crate::regions::{Buffer, Piece};
use crate::table::KernelTable;
use crate::{
    Engine, Error, RegionInfo, Regions, Result, Setup, TableAddresses, TableMemory, TableView,
};

/// Memory that a NIC can reach, at its own addresses, until this is dropped.
#[derive(Default)]
pub struct NicRegistration {
    /// For this PE's requests.
    pub lkey: u32,
    /// For its peers'.
    pub rkey: u32,
    /// Deregisters when it is dropped.
    pub handle: Option<Box<dyn Send>>,
}

/// Registers memory with an engine's NIC, from any thread.
pub trait Registrar: Send {
    /// Peers get access only if it `is_symmetric`.
    ///
    /// # Safety
    /// The memory stays mapped while the result lives, and no Rust reference points into it.
    unsafe fn register(&self, memory: RegionInfo, is_symmetric: bool) -> Result<NicRegistration>;
}

#[derive(PartialEq, Eq, Hash)]
enum RegionId {
    Piece(usize),
    Buffer(usize),
}

/// Owns a PE's registrations. A method that fails changes nothing.
#[derive(Default)]
pub struct RegionRegistry {
    regions: Regions,
    registrar: Option<Box<dyn Registrar>>,
    registrations: HashMap<RegionId, NicRegistration>,
    /// Removed, but still in the proxy's snapshot.
    retired: Vec<NicRegistration>,
    tables: Vec<KernelTable>,
}

/// The lowest index from `first` that `table` does not use.
fn first_free<T>(table: &[Option<T>], first: usize) -> usize {
    (first..)
        .find(|&index| table.get(index).is_none_or(Option::is_none))
        .expect("tables end")
}

fn overlap(first: &Range<u64>, second: &Range<u64>) -> bool {
    first.start < second.end && second.start < first.end
}

impl RegionRegistry {
    /// With the bounce region and no piece, for an engine that was opened with `setup`.
    pub fn new(setup: &Setup, engine: &dyn Engine) -> Result<Self> {
        let mut registry = Self {
            registrar: engine.registrar(),
            ..Self::default()
        };
        registry.regions.heap = setup.heap;
        // SAFETY: a setup's memory outlives the engine and the registry.
        unsafe { registry.add_buffer(REGION_BOUNCE as usize, setup.bounce, 0) }?;
        Ok(registry)
    }

    /// Makes a table, keeps it up to date from now on, and gives its addresses. No piece or buffer
    /// has been added yet.
    pub fn add_table(
        &mut self,
        memory: Box<dyn TableMemory>,
        view: TableView,
    ) -> Result<TableAddresses> {
        let table = KernelTable::new(memory, view, &self.regions)?;
        let addresses = table.addresses();
        self.tables.push(table);
        Ok(addresses)
    }

    /// The pieces and buffers as they are now.
    pub(crate) fn regions(&self) -> &Regions {
        &self.regions
    }

    /// Gives `adopt` a snapshot, and then deregisters what has been removed. When `adopt` returns,
    /// the engine uses no older snapshot.
    pub fn publish(&mut self, adopt: impl FnOnce(Arc<Regions>)) {
        adopt(Arc::new(self.regions.clone()));
        self.retired.clear();
    }

    /// Deregisters everything, once the engine has closed. The tables stay.
    pub(crate) fn close(&mut self) {
        self.registrations.clear();
        self.registrar = None;
    }

    /// # Safety
    /// As for [`Registrar::register`].
    unsafe fn register(&self, memory: RegionInfo, is_symmetric: bool) -> Result<NicRegistration> {
        match &self.registrar {
            // SAFETY: the caller keeps the memory mapped, and free of references.
            Some(registrar) => unsafe { registrar.register(memory, is_symmetric) },
            None => Ok(NicRegistration::default()),
        }
    }

    /// Opens a range of heap offsets to peers, and gives what they need for
    /// [`connect_piece`](Self::connect_piece).
    ///
    /// # Safety
    /// The range is mapped until its removal has been published, or the registry ends.
    pub unsafe fn register_piece(&mut self, range: Range<usize>) -> Result<Vec<u8>> {
        let (heap, pieces) = (self.regions.heap, &self.regions.pieces);
        let refuse = |why| Err(Error::Local(format!("the heap piece {range:#x?} {why}")));
        let is_aligned = range.start.is_multiple_of(PIECE_ALIGNMENT as usize);
        if range.is_empty() || !is_aligned || range.end > heap.bytes {
            return refuse("is empty, misaligned or outside the reservation");
        }
        let wide = |range: &Range<usize>| range.start as u64..range.end as u64;
        if pieces
            .iter()
            .flatten()
            .any(|other| overlap(&wide(&other.range), &wide(&range)))
        {
            return refuse("overlaps another");
        }
        let number = first_free(pieces, 1);
        if number > MOST_PIECES as usize {
            return refuse(&format!("is one too many: the network takes {MOST_PIECES}"));
        }
        // SAFETY: the caller keeps the range mapped, and nothing holds a reference into the heap.
        let registration = unsafe { self.register(heap.part(range.start, range.len()), true) }?;
        let NicRegistration { lkey, rkey, .. } = registration;
        let piece = Piece {
            range: range.clone(),
            lkey,
            rkeys: Arc::default(),
        };
        self.regions.set_piece(number, &range, Some(piece));
        self.registrations
            .insert(RegionId::Piece(number), registration);
        Ok(rkey.to_le_bytes().into())
    }

    fn find_piece(&self, range: &Range<usize>) -> Option<(usize, Piece)> {
        let mut pieces = self.regions.pieces.iter().enumerate();
        pieces.find_map(|(number, piece)| {
            Some((
                number,
                piece
                    .as_ref()
                    .filter(|piece| piece.range == *range)?
                    .clone(),
            ))
        })
    }

    /// Takes every PE's result of [`register_piece`](Self::register_piece).
    pub fn connect_piece(&mut self, range: Range<usize>, peers: &[Vec<u8>]) -> Result<()> {
        let refuse = |why| Error::Local(format!("the heap piece {range:#x?} {why}"));
        let (number, mut piece) = self
            .find_piece(&range)
            .ok_or_else(|| refuse("is not registered"))?;
        let rkeys = peers
            .iter()
            .map(|rkey| Some(u32::from_le_bytes(rkey[..].try_into().ok()?)));
        piece.rkeys = rkeys
            .collect::<Option<_>>()
            .ok_or_else(|| refuse("has a malformed rkey"))?;
        for table in &self.tables {
            table.add_piece(number, &piece)?;
        }
        self.regions.set_piece(number, &range, Some(piece));
        Ok(())
    }

    /// Removes the piece with exactly that range, if there is one.
    pub fn remove_piece(&mut self, range: Range<usize>) {
        let Some((number, _)) = self.find_piece(&range) else {
            return;
        };
        for table in &self.tables {
            // If the driver has failed, the table keeps keys that the NIC refuses.
            let _ = table.remove_piece(&range);
        }
        self.regions.set_piece(number, &range, None);
        self.retired
            .extend(self.registrations.remove(&RegionId::Piece(number)));
    }

    /// Lets memory be the local side of transfers. Without a host address it is a GPU's.
    ///
    /// # Safety
    /// The memory is mapped until its removal has been published, or the registry ends. No transfer
    /// uses it during this call: the threads of a group could disagree on whether it is registered.
    pub unsafe fn register_buffer(
        &mut self,
        host_address: Option<u64>,
        kernel_address: u64,
        bytes: usize,
    ) -> Result<()> {
        let address = host_address.unwrap_or(kernel_address);
        let refuse = |why: &str| {
            Err(Error::Local(format!(
                "cannot register {bytes} bytes at {address:#x}: {why}"
            )))
        };
        if bytes == 0
            || address
                .max(kernel_address)
                .checked_add(bytes as u64)
                .is_none()
        {
            return refuse("the range is empty, or wraps around");
        }
        let span = |start: u64, bytes: usize| start..start + bytes as u64;
        let overlaps =
            |other: RegionInfo| overlap(&span(address, bytes), &span(other.address, other.bytes));
        if overlaps(self.regions.heap) {
            return refuse("they overlap the symmetric heap, which needs no registration");
        }
        let mut others = self
            .regions
            .buffers
            .iter()
            .skip(FIRST_BUFFER_REGION as usize)
            .flatten();
        if let Some(Buffer { memory, .. }) = others.find(|other| {
            let for_kernels = span(other.kernel_address, other.memory.bytes);
            overlaps(other.memory) || overlap(&span(kernel_address, bytes), &for_kernels)
        }) {
            return refuse(&format!(
                "they overlap the registered buffer of {} bytes at {:#x}",
                memory.bytes, memory.address
            ));
        }
        let region = first_free(&self.regions.buffers, FIRST_BUFFER_REGION as usize);
        if region >= REGIONS as usize {
            return refuse(&format!(
                "{MOST_BUFFERS} buffers are registered, which is the limit"
            ));
        }
        let memory = RegionInfo {
            address,
            bytes,
            on_device: host_address.is_none(),
        };
        // SAFETY: the caller keeps the memory mapped.
        unsafe { self.add_buffer(region, memory, kernel_address) }
    }

    /// # Safety
    /// As for [`Registrar::register`].
    unsafe fn add_buffer(
        &mut self,
        region: usize,
        memory: RegionInfo,
        kernel_address: u64,
    ) -> Result<()> {
        // SAFETY: the caller keeps the memory mapped, and free of references.
        let registration = unsafe { self.register(memory, false) }?;
        let buffer = Buffer {
            memory,
            kernel_address,
            lkey: registration.lkey,
        };
        self.regions.set_buffer(region, Some(buffer));
        self.registrations
            .insert(RegionId::Buffer(region), registration);
        self.show_buffer(region)
            .inspect_err(|_| drop(self.remove_buffer(region)))
    }

    /// Lets device code on host threads name any host memory, unless a NIC would have to register
    /// that. Says whether it has.
    ///
    /// # Safety
    /// That code keeps the local side of each transfer valid until it is complete or the proxy has
    /// stopped. None of it runs during this call.
    pub unsafe fn register_host_memory(&mut self) -> Result<bool> {
        if self.registrar.is_none() {
            self.regions.has_host_memory = true;
            self.tables
                .iter()
                .try_for_each(KernelTable::show_host_memory)?;
        }
        Ok(self.regions.has_host_memory)
    }

    /// Removes the buffer that starts at `kernel_address`. Its transfers are complete.
    pub fn unregister_buffer(&mut self, kernel_address: u64) -> Result<()> {
        let buffers = &self.regions.buffers;
        let region = (FIRST_BUFFER_REGION as usize..buffers.len())
            .find(|&region| buffers[region].is_some_and(|it| it.kernel_address == kernel_address));
        let unknown = || {
            Error::Local(format!(
                "no registered buffer starts at {kernel_address:#x}"
            ))
        };
        self.remove_buffer(region.ok_or_else(unknown)?)
    }

    fn remove_buffer(&mut self, region: usize) -> Result<()> {
        self.regions.set_buffer(region, None);
        self.retired
            .extend(self.registrations.remove(&RegionId::Buffer(region)));
        self.show_buffer(region)
    }

    fn show_buffer(&mut self, region: usize) -> Result<()> {
        self.tables
            .iter_mut()
            .try_for_each(|table| table.show_buffer(region, &self.regions))
    }
}
