//! Reads what a kernel needs of a GPU from its descriptor in the compiler's output. The formats are
//! in LLVM's "Clang Offload Bundler" and "User Guide for AMDGPU Backend".

use object::read::elf::ElfFile64;
use object::{LittleEndian, Object, ObjectSection, ObjectSymbol};

use super::processor::Processor;

const BUNDLE_MAGIC: &[u8] = b"__CLANG_OFFLOAD_BUNDLE__";
const DESCRIPTOR_BYTES: u64 = 64;

/// What each wave or block of a kernel holds while it is resident.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Needs {
    pub wave_size: u32,
    /// With the accumulation registers, where they share a file.
    pub vector_registers: u32,
    /// RDNA has enough for every wave, and does not count them.
    pub scalar_registers: u32,
    pub shared_bytes: u32,
    /// Whether a block may spread over both compute units of an RDNA work-group processor.
    pub is_wgp_mode: bool,
}

/// The needs of `kernel` in each code object of `image` that the runtime may choose for
/// `processor`. There is none if the image is compressed, or is not machine code.
pub(super) fn needs_of(image: &[u8], processor: Processor, kernel: &str) -> Vec<Needs> {
    let objects = match bundled(image) {
        Some(entries) => chosen(&entries, processor),
        None => vec![image],
    };
    let descriptors = objects.iter().filter_map(|code| descriptor(code, kernel));
    descriptors.map(|bytes| decode(bytes, processor)).collect()
}

/// A bundle's code objects, each with its target, such as `gfx90a:xnack-` or `gfx11-generic`.
fn bundled(image: &[u8]) -> Option<Vec<(&str, &[u8])>> {
    fn take_number(rest: &mut &[u8]) -> Option<usize> {
        Some(u64::from_le_bytes(rest.split_off(..8)?.try_into().ok()?) as usize)
    }
    let rest = &mut image.strip_prefix(BUNDLE_MAGIC)?;
    let mut entries = Vec::new();
    for _ in 0..take_number(rest)? {
        let (offset, bytes, id_bytes) =
            (take_number(rest)?, take_number(rest)?, take_number(rest)?);
        let id = str::from_utf8(rest.split_off(..id_bytes)?).ok()?;
        if let Some(start) = id.find("gfx") {
            entries.push((&id[start..], image.get(offset..)?.get(..bytes)?));
        }
    }
    Some(entries)
}

/// Those for the processor itself, or else the generic ones of its generation.
fn chosen<'a>(entries: &[(&str, &'a [u8])], processor: Processor) -> Vec<&'a [u8]> {
    let matching = |fits: &dyn Fn(&str) -> bool| {
        let found = entries.iter().filter(|(target, _)| fits(target));
        Vec::from_iter(found.map(|&(_, code)| code))
    };
    let own = matching(&|target| Processor::named(target) == Some(processor));
    if !own.is_empty() {
        return own;
    }
    let generation = format!("gfx{:x}-", processor.0 >> 8);
    matching(&|target| target.starts_with(&generation))
}

fn descriptor<'a>(code: &'a [u8], kernel: &str) -> Option<&'a [u8]> {
    let file = ElfFile64::<LittleEndian>::parse(code).ok()?;
    let mut symbols = file.dynamic_symbols();
    let name = format!("{kernel}.kd");
    let symbol = symbols.find(|symbol| symbol.name() == Ok(&name))?;
    let section = file.section_by_index(symbol.section_index()?).ok()?;
    section
        .data_range(symbol.address(), DESCRIPTOR_BYTES)
        .ok()?
}

fn decode(descriptor: &[u8], processor: Processor) -> Needs {
    let word = |at: usize| u32::from_le(bytemuck::pod_read_unaligned(&descriptor[at..at + 4]));
    let (group_segment_fixed_size, compute_pgm_rsrc1, properties) = (word(0), word(48), word(56));
    let wave_size = if properties >> 10 & 1 != 0 { 32 } else { 64 };
    let vector_unit = if wave_size == 32 || processor.is_cdna2_or_later() {
        8
    } else {
        4
    };
    Needs {
        wave_size,
        vector_registers: ((compute_pgm_rsrc1 & 0x3f) + 1) * vector_unit,
        scalar_registers: ((compute_pgm_rsrc1 >> 6 & 0xf) + 1) * 8,
        shared_bytes: group_segment_fixed_size,
        is_wgp_mode: compute_pgm_rsrc1 >> 29 & 1 != 0,
    }
}
