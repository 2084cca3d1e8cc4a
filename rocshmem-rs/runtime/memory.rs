//! The memory that PEs share: their heaps, and a control area in host memory for each.

use std::sync::Arc;

use rocshmem_abi::{Agent, Health, SERVICE_SLOTS, ServiceSlot};
use rocshmem_bootstrap::Bootstrap;
use rocshmem_device::{
    Backend, Device, HEAP_ALIGNMENT, Heaps, HostHeaps, LARGEST_BASE_PAGE, Region,
};
use rocshmem_settings::HeapKind;

use super::collective::agree;
use super::slot::Slots;
use super::start::Request;
use crate::heap::GRANULE;
use crate::{Error, Result, Settings};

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
    pub my_pe: usize,
    /// Bytes of each heap that users may allocate. The slots follow.
    pub heap_size: usize,
    pub slots: Slots,
    pub is_host_heap: bool,
    /// All bytes of each heap.
    pub heap_bytes: usize,
    /// The PEs that have mapped each other, ascending. This is one of them.
    pub mapped: Vec<usize>,
    /// By PE, and 0 where it is not mapped.
    pub heaps: Vec<Place>,
    /// In the order of `mapped`.
    controls: Vec<Place>,
}

impl Memory {
    /// Collective.
    pub fn connect(
        bootstrap: &dyn Bootstrap,
        device: &dyn Device,
        request: &Request,
        agent: Agent,
        mapped: Vec<usize>,
    ) -> Result<Arc<Self>> {
        let (my_pe, n_pes, settings) = (bootstrap.pe(), bootstrap.n_pes(), &request.settings);
        let is_host_heap = is_host_heap(device, settings);
        let heap_size = (settings.heap_size.min(1 << 48) as usize).next_multiple_of(GRANULE);
        let slots = Slots::new(heap_size, n_pes, settings);
        let heap_bytes = slots.end().next_multiple_of(HEAP_ALIGNMENT);
        let (count, own) = (mapped.len(), mapped.partition_point(|&pe| pe < my_pe));
        let rows = if agent == Agent::Service { count } else { 0 };
        let control_bytes = (ROWS_OFFSET + rows * ROW_BYTES).next_multiple_of(LARGEST_BASE_PAGE);

        let create = || -> rocshmem_device::Result<[Box<dyn Heaps>; 2]> {
            let heaps: Box<dyn Heaps> = match &request.heap_file {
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
            slots,
            is_host_heap,
            heap_bytes,
            mapped,
            heaps,
            controls,
        }))
    }

    #[inline]
    pub fn is_mapped(&self, pe: usize) -> bool {
        self.heaps[pe].kernel != 0
    }

    /// A mapped PE's place among the others.
    fn slot(&self, pe: usize) -> usize {
        self.mapped.partition_point(|&other| other < pe)
    }

    /// The flag that all mapped PEs watch.
    pub fn abort_flag(&self) -> Place {
        self.controls[0].plus(std::mem::offset_of!(Health, abort))
    }

    pub fn health(&self, side: Side) -> Place {
        self.controls[self.slot(self.my_pe)].plus(side as usize * size_of::<Health>())
    }

    /// The service slots that `owner` keeps for `caller`. Both are mapped.
    pub fn service_row(&self, owner: usize, caller: usize) -> Place {
        self.controls[self.slot(owner)].plus(ROWS_OFFSET + self.slot(caller) * ROW_BYTES)
    }
}

pub(super) fn is_host_heap(device: &dyn Device, settings: &Settings) -> bool {
    device.info().backend == Backend::Cpu || settings.heap_kind == HeapKind::Host
}
