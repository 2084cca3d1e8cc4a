//! Moves the executable's variables into a `memfd`, at their offsets in the image, while the
//! process has one thread. They never move back.
//!
//! The constructor runs before any allocator or sanitizer is ready, and fork handlers run while
//! those are locked. So both make system calls themselves, and allocate nothing. With the static
//! library this module's statics are among the variables, so none is written during a move.

use std::ffi::c_int;
use std::ops::Range;
use std::os::fd::{BorrowedFd, FromRawFd, IntoRawFd, OwnedFd};
use std::ptr;
use std::sync::atomic::{AtomicI32, AtomicU64, Ordering::Relaxed};

use rustix::fs::{FallocateFlags, MemfdFlags, fallocate, fstat, ftruncate, memfd_create};
use rustix::io::{Errno, Result, fcntl_dupfd_cloexec};
use rustix::mm::{MapFlags, MprotectFlags, ProtFlags, mmap, munmap};
use rustix::process::{Resource, getrlimit};

use super::elf::{Constructor, Image, Strings, page_size};
use super::procfs::{self, Mapping, PAGES_AT_ONCE, for_each_mapping};
use super::safety::{self, Hazard};
use super::{early, fork};
use crate::Address;

pub(super) const READ_WRITE: ProtFlags = ProtFlags::READ.union(ProtFlags::WRITE);

/// Above the descriptors that programs expect to be given, or choose by number.
const LOWEST_DESCRIPTOR: i32 = 200;

/// The code of what the constructor found, or 0.
static HAZARD: AtomicU64 = AtomicU64::new(Hazard::LoadedLate as u64);
/// The inode of the variables' file, or 0 while they are private.
static INODE: AtomicU64 = AtomicU64::new(0);
static DESCRIPTOR: AtomicI32 = AtomicI32::new(-1);

/// The lowest priority runs first among an executable's constructors.
#[used]
#[unsafe(link_section = ".init_array.00000")]
static ON_LOAD: Constructor = on_load;

/// # Safety
/// Only the loader calls it.
unsafe extern "C" fn on_load(argc: c_int, argv: Strings, environment: Strings) {
    let image = Image::of_executable();
    let hazard = safety::check(image).and_then(|()| fork::register()).err();
    HAZARD.store(hazard.map_or(0, |hazard| hazard as u64), Relaxed);
    if hazard.is_none() {
        // Init finds out whether this has worked.
        let _ = share(image);
    }
    // SAFETY: these are the loader's.
    unsafe { early::start_c_library(argc, argv, environment) };
}

/// The file that all variables are in, zero beyond the image.
pub(super) fn file_for_heap(image: Image) -> std::result::Result<OwnedFd, Hazard> {
    // A static link keeps only the parts of the library that something refers to.
    std::hint::black_box(&ON_LOAD);
    if let Some(hazard) = Hazard::from_code(HAZARD.load(Relaxed)) {
        return Err(hazard);
    }
    // This is a forked child, whose copy is private.
    if !is_shared() {
        if !procfs::has_one_thread() {
            return Err(Hazard::LoadedLate);
        }
        share(image).map_err(|_| Hazard::NoFile)?;
    }
    let file = file().filter(|_| all_variables(image, is_of_file) == Ok(true));
    release_heap();
    file.and_then(|file| file.try_clone_to_owned().ok())
        .ok_or(Hazard::NoFile)
}

/// Frees what a heap has left in the file, which outlives it.
pub(in super::super) fn release_heap() {
    let start = Image::of_executable().span().len() as u64;
    if let Some(file) = file() {
        let flags = FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE;
        fallocate(file, flags, start, i64::MAX as u64 / 2).expect("a memfd may have holes");
    }
}

pub(super) fn is_shared() -> bool {
    INODE.load(Relaxed) != 0
}

pub(super) fn is_of_file(mapping: &Mapping) -> bool {
    mapping.is_shared && mapping.inode == INODE.load(Relaxed)
}

/// The variables' file, unless the program has closed its descriptor.
pub(super) fn file() -> Option<BorrowedFd<'static>> {
    // SAFETY: only a forked child closes it, and `fstat` harms no other file with that number.
    let file = is_shared().then(|| unsafe { BorrowedFd::borrow_raw(DESCRIPTOR.load(Relaxed)) })?;
    (fstat(file).ok()?.st_ino == INODE.load(Relaxed)).then_some(file)
}

/// In a forked child: closes the parent's file, lets `replace` unmap it, and forgets it.
pub(super) fn leave_file(replace: impl FnOnce()) {
    if file().is_some() {
        // SAFETY: the descriptor is still the one that `share` kept, and no other thread exists.
        drop(unsafe { OwnedFd::from_raw_fd(DESCRIPTOR.load(Relaxed)) });
    }
    replace();
    INODE.store(0, Relaxed);
}

/// Whether every page of the variables is in a mapping that `holds`.
fn all_variables(image: Image, holds: impl Fn(&Mapping) -> bool) -> Result<bool> {
    let mut missing = 0;
    for range in image.variables() {
        missing += range.len();
        for_each_mapping(range, |mapping| {
            missing -= if holds(&mapping) {
                mapping.range.len()
            } else {
                0
            };
            Ok(())
        })?;
    }
    Ok(missing == 0)
}

/// The process has one thread. After an error, every variable still has its value.
fn share(image: Image) -> Result<()> {
    let span = image.span();
    let is_plain = |mapping: &Mapping| {
        !mapping.is_shared && mapping.protection == MprotectFlags::READ | MprotectFlags::WRITE
    };
    // A file over the limit raises a signal.
    let largest_file = getrlimit(Resource::Fsize).current.unwrap_or(u64::MAX);
    if span.len() as u64 > largest_file || !all_variables(image, is_plain)? {
        return Err(Errno::NOTSUP);
    }
    let file = memfd_create(c"rocshmem-heap", MemfdFlags::CLOEXEC)?;
    let file = fcntl_dupfd_cloexec(&file, LOWEST_DESCRIPTOR)
        .or_else(|_| fcntl_dupfd_cloexec(&file, libc::STDERR_FILENO + 1))?;
    ftruncate(&file, span.len() as u64)?;
    INODE.store(fstat(&file)?.st_ino, Relaxed);
    DESCRIPTOR.store(file.into_raw_fd(), Relaxed);

    let (file, pagemap) = (self::file(), procfs::open(c"/proc/self/pagemap").ok());
    let file = file.ok_or(Errno::BADF)?;
    // In parts, so that few pages are resident twice.
    let part_bytes = PAGES_AT_ONCE * page_size();
    let move_mapping = |Mapping { range, inode, .. }| {
        let pagemap = pagemap.as_ref().filter(|_| inode == 0);
        range.clone().step_by(part_bytes).try_for_each(|start| {
            let part = start..range.end.min(start + part_bytes);
            // SAFETY: the part is readable and writable, this is the only thread, and signals wait.
            unsafe { move_part(part, file, start - span.start, pagemap) }
        })
    };
    let mask = fork::swap_signal_mask(u64::MAX);
    let moved = (image.variables()).try_for_each(|range| for_each_mapping(range, move_mapping));
    fork::swap_signal_mask(mask);
    moved
}

/// # Safety
/// `part` is readable and writable pages, which nothing writes meanwhile.
unsafe fn move_part(
    part: Range<Address>,
    file: BorrowedFd,
    offset: usize,
    pagemap: Option<&OwnedFd>,
) -> Result<()> {
    let (bytes, offset) = (part.len(), offset as u64);
    // SAFETY: the kernel places the first mapping, whose pages are new. The second replaces the
    // part by pages with the same contents.
    unsafe {
        let copy = mmap(
            ptr::null_mut(),
            bytes,
            READ_WRITE,
            MapFlags::SHARED,
            file,
            offset,
        )?;
        for page in procfs::touched_pages(pagemap, part.clone()) {
            copy_onto_zeros(copy as Address + (page.start - part.start), page);
        }
        munmap(copy, bytes)?;
        let flags = MapFlags::SHARED | MapFlags::FIXED;
        mmap(part.start as *mut _, bytes, READ_WRITE, flags, file, offset).map(drop)
    }
}

/// Copies what is readable of the image, except the variables, to `shift` bytes further.
///
/// # Safety
/// That place is writable, and zero wherever it differs from the image.
pub(super) unsafe fn copy_constants(image: Image, shift: usize) -> Result<()> {
    image.loaded().try_for_each(|segment| {
        // Variables end a segment.
        let variables = image
            .variables()
            .find(|range| segment.contains(&range.start));
        let constants = segment.start..variables.map_or(segment.end, |range| range.start);
        for_each_mapping(
            constants,
            |Mapping {
                 range, protection, ..
             }| {
                if protection.contains(MprotectFlags::READ) {
                    // SAFETY: the pages are readable, and the caller vouches for the destination.
                    unsafe { copy_onto_zeros(range.start.wrapping_add(shift), range) };
                }
                Ok(())
            },
        )
    })
}

/// Skips zeros, so that they cost no memory. It is no `memcpy`, which an address sanitizer would
/// stop between two variables.
///
/// # Safety
/// `source` is readable, `dest` is as many writable bytes, and all are multiples of 16.
pub(super) unsafe fn copy_onto_zeros(dest: Address, source: Range<Address>) {
    let (mut from, mut to) = (source.start, dest);
    while from < source.end {
        // SAFETY: both words are within the ranges that the caller vouches for.
        unsafe {
            let word = (from as *const u128).read_volatile();
            if word != 0 {
                (to as *mut u128).write(word);
            }
        }
        from += size_of::<u128>();
        to += size_of::<u128>();
    }
}
