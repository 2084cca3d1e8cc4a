//! How many blocks a GPU is sure to hold at once. A collective launch of more would hang.
//!
//! HIP's own answer is of no use for that. On gfx9 it leaves out the trap handler's scalar
//! registers, and is a wave too high. On gfx1100 it is 0 for some kernels that fit.

#[cfg(test)]
mod tests;

use hip_sys::hiprt::hipDeviceAttribute_t as Attribute;

use super::attribute;
use super::code_object::Needs;
use super::processor::Processor;
use super::runtime::Gpu;
use crate::{Result, Shape};

/// The most shared memory of a block, and that of a compute unit, except on gfx950.
const SHARED_BYTES: u32 = 64 << 10;

/// The GPU's multiprocessors: work-group processors on RDNA, and compute units elsewhere.
pub(super) fn multiprocessors(gpu: Gpu) -> Result<u32> {
    let reported = attribute(gpu, Attribute::hipDeviceAttributeMultiprocessorCount)?;
    let threads = attribute(
        gpu,
        Attribute::hipDeviceAttributeMaxThreadsPerMultiProcessor,
    )?;
    let waves = threads / attribute(gpu, Attribute::hipDeviceAttributeWarpSize)?;
    Ok(dependable(Processor::of(gpu)?, reported, waves))
}

/// Of `reported` multiprocessors, each said to hold so many `waves`.
fn dependable(processor: Processor, reported: u32, waves: u32) -> u32 {
    match processor {
        // Its dispatcher cannot fill them all with one grid. This is the runtime's own count for
        // cooperative launches, which it reports only under HSA_COOP_CU_COUNT=1.
        Processor(0x90a) => (reported / 8 * 8).saturating_sub(8).max(1),
        // Under GPU_ENABLE_WGP_MODE=0 the runtime counts compute units.
        _ if processor.is_rdna() && waves < 64 => reported.div_ceil(2),
        _ => reported,
    }
}

pub(super) fn blocks_per_multiprocessor(processor: Processor, needs: Needs, shape: &Shape) -> u32 {
    // A block's waves share a compute unit, or both of a work-group processor.
    let (places, simds, units) = match (processor.is_rdna(), needs.is_wgp_mode) {
        (false, _) => (1, 4, 1),
        (true, true) => (1, 4, 2),
        (true, false) => (2, 2, 1),
    };
    let (unit_bytes, granule) = match processor {
        Processor(0x950) => (160 << 10, 1280),
        _ if processor.is_rdna() => (SHARED_BYTES, 1024),
        _ => (SHARED_BYTES, 512),
    };
    let shared_bytes = needs.shared_bytes.saturating_add(shape.shared_bytes);
    if shared_bytes > unit_bytes {
        return 0;
    }
    let waves = shape.block_threads().div_ceil(needs.wave_size.into());
    let by_waves = u64::from(simds * waves_per_simd(processor, needs)).checked_div(waves);
    let by_shared = (units * unit_bytes).checked_div(shared_bytes.next_multiple_of(granule));
    // A block of one wave takes none of the hardware's barriers.
    let by_barriers = if waves > 1 { units * 16 } else { u32::MAX };
    let blocks = by_barriers.min(by_shared.unwrap_or(u32::MAX));
    places * blocks.min(by_waves.unwrap_or(0) as u32)
}

fn waves_per_simd(processor: Processor, needs: Needs) -> u32 {
    // The size of a SIMD's vector register file, and the granule in which waves take from it.
    let (file, granule) = if processor.is_rdna() {
        let is_large = matches!(processor.0, 0x1100 | 0x1101 | 0x1151 | 0x1200 | 0x1201);
        let (file, granule) = if is_large { (1536, 24) } else { (1024, 16) };
        let lanes = needs.wave_size / 32;
        (file / lanes, granule / lanes)
    } else if processor.is_cdna2_or_later() {
        (512, 8)
    } else {
        (256, 4)
    };
    let by_vectors = file / needs.vector_registers.next_multiple_of(granule);
    if processor.is_rdna() {
        return by_vectors.min(16);
    }
    const SCALAR_FILE: u32 = 800;
    const FOR_THE_TRAP_HANDLER: u32 = 16;
    let scalars = needs.scalar_registers.next_multiple_of(16) + FOR_THE_TRAP_HANDLER;
    by_vectors.min(SCALAR_FILE / scalars).min(8)
}
