//! The memory that PEs share: their heaps, and a control area in host memory for each.

mod slots;

use std::os::fd::OwnedFd;
use std::sync::Arc;

use rocshmem_abi::{Agent, Health, SERVICE_SLOTS, ServiceSlot};
use rocshmem_bootstrap::Bootstrap;
use rocshmem_device::{
    Backend, Device, HEAP_ALIGNMENT, Heaps, HostHeaps, LARGEST_BASE_PAGE, Region,
};
use rocshmem_settings::HeapKind;

pub(crate) use self::slots::*;
use crate::gather::agree;
use crate::{Error, Result, Settings};

/// Every allocation starts at a multiple of this, and has whole ones to itself.
pub const GRANULE: usize = rocshmem_abi::HEAP_GRANULE as usize;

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
            kernel: self.kernel + bytes as u64,
            host: self.host + bytes as u64,
        }
    }
}

/// Which side runs a kernel: the device, or the host by calling it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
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

/// A control area holds a [`Health`] for each [`Side`], and from here a row of service slots for
/// each mapped PE.
const ROWS_OFFSET: usize = 4096;
const ROW_BYTES: usize = SERVICE_SLOTS as usize * size_of::<ServiceSlot>();

pub(crate) struct Memory {
    /// These end before the mappings that they cover.
    _registrations: Vec<Box<dyn Region>>,
    _mappings: [Box<dyn Heaps>; 2],
    my_pe: usize,
    /// Bytes of each heap that users may allocate. The slots follow.
    heap_size: usize,
    slots: Slots,
    is_host_heap: bool,
    /// All bytes of each heap.
    heap_bytes: usize,
    /// The PEs that have mapped each other, ascending. This is one of them.
    mapped: Vec<usize>,
    /// By PE, and 0 where it is not mapped.
    heaps: Vec<Place>,
    /// In the order of `mapped`.
    controls: Vec<Place>,
}

impl Memory {
    /// Collective.
    pub fn connect(
        bootstrap: &dyn Bootstrap,
        device: &dyn Device,
        settings: &Settings,
        heap_file: Option<&OwnedFd>,
        agent: Agent,
        mapped: Vec<usize>,
    ) -> Result<Arc<Self>> {
        let (my_pe, n_pes) = (bootstrap.pe(), bootstrap.n_pes());
        let is_host_heap = is_host_heap(device, settings);
        let heap_size = (settings.heap_size.min(1 << 48) as usize).next_multiple_of(GRANULE);
        let slots = Slots::new(n_pes, settings);
        let heap_bytes = (heap_size + slots.bytes() + rocshmem_device::HEAP_SPARE_BYTES)
            .next_multiple_of(HEAP_ALIGNMENT);
        let (count, own) = (mapped.len(), mapped.partition_point(|&pe| pe < my_pe));
        let rows = if agent == Agent::Service { count } else { 0 };
        let control_bytes = (ROWS_OFFSET + rows * ROW_BYTES).next_multiple_of(LARGEST_BASE_PAGE);

        let create = || -> rocshmem_device::Result<[Box<dyn Heaps>; 2]> {
            let heaps: Box<dyn Heaps> = match heap_file {
                _ if !is_host_heap => device.create_heaps(heap_bytes, count, own)?,
                None => Box::new(HostHeaps::new(heap_bytes, count, own)?),
                Some(file) => {
                    let file = file.try_clone().map_err(|error| {
                        rocshmem_device::Error(format!("duplicating a descriptor: {error}"))
                    })?;
                    Box::new(HostHeaps::in_file(file, heap_bytes, count, own)?)
                }
            };
            Ok([heaps, Box::new(HostHeaps::new(control_bytes, count, own)?)])
        };
        let too_large = |error| {
            let size = settings.heap_size;
            Error::Device(rocshmem_device::Error(format!(
                "cannot have a heap of {size} bytes (ROCSHMEM_HEAP_SIZE): {error}"
            )))
        };
        let mut mappings = agree(bootstrap, "creating heaps", create().map_err(too_large))?;
        for heaps in &mut mappings {
            let outcome = rocshmem_ipc::map_peers(bootstrap, &mapped, &mut **heaps);
            agree(bootstrap, "mapping heaps", outcome.map_err(Error::from))?;
        }

        let mut registrations = Vec::new();
        let mut place = |address, bytes, register: bool| {
            if !register {
                return Ok(Place {
                    kernel: address,
                    host: address,
                });
            }
            // SAFETY: the range is a whole slot, and `Memory` ends registrations before mappings.
            let region = unsafe { device.register_host(address, bytes) }?;
            let place = Place {
                kernel: region.address(),
                host: address,
            };
            registrations.push(region);
            Ok(place)
        };
        let places = (0..count).map(|slot| {
            let heap =
                place(mappings[0].address(slot), heap_bytes, is_host_heap).map_err(too_large)?;
            let kernels_use_control = slot == 0 || slot == own || agent == Agent::Service;
            Ok((
                heap,
                place(
                    mappings[1].address(slot),
                    control_bytes,
                    kernels_use_control,
                )?,
            ))
        });
        let (places, controls) = agree(
            bootstrap,
            "registering host memory",
            places.collect::<Result<(Vec<_>, Vec<_>)>>(),
        )?;
        let mut heaps = vec![Place::default(); n_pes];
        for (&pe, place) in mapped.iter().zip(places) {
            heaps[pe] = place;
        }
        Ok(Arc::new(Self {
            _registrations: registrations,
            _mappings: mappings,
            my_pe,
            heap_size,
            slots: slots.at(heaps[my_pe].plus(heap_size)),
            is_host_heap,
            heap_bytes,
            mapped,
            heaps,
            controls,
        }))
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

    /// Where a mapped PE's heap starts.
    #[inline]
    pub fn heap(&self, pe: usize) -> Place {
        self.heaps[pe]
    }

    /// Where `side` finds an offset of this PE's heap.
    #[inline]
    pub fn local(&self, side: Side, offset: usize) -> u64 {
        side.of(self.heaps[self.my_pe]) + offset as u64
    }

    pub fn heap_size(&self) -> usize {
        self.heap_size
    }

    pub fn heap_bytes(&self) -> usize {
        self.heap_bytes
    }

    /// Whether those bytes are in the heap.
    pub fn holds(&self, offset: usize, bytes: usize) -> bool {
        offset
            .checked_add(bytes)
            .is_some_and(|end| end <= self.heap_size)
    }

    pub fn slots(&self) -> &Slots {
        &self.slots
    }

    #[inline]
    pub fn is_host_heap(&self) -> bool {
        self.is_host_heap
    }

    /// The sides that run kernels on this heap.
    pub fn sides(&self) -> &'static [Side] {
        &Side::ALL[..1 + usize::from(self.is_host_heap)]
    }

    pub fn mapped(&self) -> &[usize] {
        &self.mapped
    }

    #[inline]
    pub fn is_mapped(&self, pe: usize) -> bool {
        self.heaps[pe].kernel != 0
    }

    /// A mapped PE's index among the others.
    fn index(&self, pe: usize) -> usize {
        self.mapped.partition_point(|&other| other < pe)
    }

    /// The flag that all mapped PEs watch.
    pub fn abort_flag(&self) -> Place {
        self.controls[0].plus(std::mem::offset_of!(Health, abort))
    }

    pub fn health(&self, side: Side) -> Place {
        self.controls[self.index(self.my_pe)].plus(side as usize * size_of::<Health>())
    }

    /// The service slots that `owner` keeps for `caller`. Both are mapped.
    pub fn service_row(&self, owner: usize, caller: usize) -> Place {
        self.controls[self.index(owner)].plus(ROWS_OFFSET + self.index(caller) * ROW_BYTES)
    }
}

pub(crate) fn is_host_heap(device: &dyn Device, settings: &Settings) -> bool {
    device.info().backend == Backend::Cpu && !settings.cpu_plays_gpu
        || settings.heap_kind == HeapKind::Host
}
