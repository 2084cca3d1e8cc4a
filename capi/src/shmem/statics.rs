//! Makes an executable's global and static variables symmetric.
//!
//! The executable's image is copied into an allocation of the heap, whose pages are then mapped a
//! second time over its writable part. A variable and its place in the allocation are the same
//! memory, so one addition turns its address into a heap address, which every transport can reach.
//! Constants are only copied, which lets peers read them.

use std::cell::RefCell;
use std::ffi::{c_int, c_void};
use std::ops::Range;
use std::{io, ptr, slice};

use rocshmem::Sym;

use super::JOB;
use crate::Address;
use crate::job::{Job, die};

/// Executables that differ a little still ask for heaps of one size.
const ROOM_GRANULE: usize = 16 << 20;

/// Where the executable is loaded, in whole pages.
#[derive(Default)]
pub(super) struct Image {
    span: Range<Address>,
    readable: Vec<Range<Address>>,
    writable: Vec<Range<Address>>,
}

impl Image {
    pub fn of_executable() -> Self {
        unsafe extern "C" fn first(
            object: *mut libc::dl_phdr_info,
            _: usize,
            image: *mut c_void,
        ) -> c_int {
            // SAFETY: the loader describes an object, and `image` is the local below.
            unsafe {
                let headers =
                    slice::from_raw_parts((*object).dlpi_phdr, (*object).dlpi_phnum.into());
                *image.cast() = Image::new((*object).dlpi_addr as Address, headers);
            }
            1
        }
        let mut image = Self::default();
        // SAFETY: the callback takes that argument. The first object is the executable.
        unsafe { libc::dl_iterate_phdr(Some(first), (&raw mut image).cast()) };
        image
    }

    fn new(base: Address, headers: &[libc::Elf64_Phdr]) -> Self {
        // SAFETY: it takes no pointer.
        let page = unsafe { libc::sysconf(libc::_SC_PAGESIZE) } as usize;
        let bytes = |header: &libc::Elf64_Phdr| {
            let start = base + header.p_vaddr as usize;
            start..start + header.p_memsz as usize
        };
        let of_type = |kind| headers.iter().filter(move |header| header.p_type == kind);
        let loaded = |flag| {
            let segments = of_type(libc::PT_LOAD).filter(move |header| header.p_flags & flag != 0);
            segments
                .map(bytes)
                .map(|range| range.start / page * page..range.end.next_multiple_of(page))
        };
        // The loader has made these pages read-only again, and they stay so.
        let sealed = of_type(libc::PT_GNU_RELRO)
            .map(bytes)
            .next()
            .unwrap_or_default();
        let unsealed = |range: Range<Address>| {
            let starts_sealed = (sealed.start / page * page..sealed.end).contains(&range.start);
            (if starts_sealed {
                sealed.end / page * page
            } else {
                range.start
            })..range.end
        };
        let readable = Vec::from_iter(loaded(libc::PF_R));
        Self {
            span: readable[0].start..readable[readable.len() - 1].end,
            writable: loaded(libc::PF_W)
                .map(unsealed)
                .filter(|range| !range.is_empty())
                .collect(),
            readable,
        }
    }

    /// The bytes of the heap that it takes.
    pub fn room(&self) -> usize {
        self.span.len().next_multiple_of(ROOM_GRANULE)
    }
}

pub(super) struct Statics {
    image: Image,
    /// From a variable's address to its place in the heap, wrapping.
    shift: usize,
    _room: Sym<u8>,
}

impl Statics {
    /// Collective. No other thread may write a global meanwhile.
    pub fn share(image: Image, job: &Job) -> Self {
        const LARGEST_PAGE: usize = 64 << 10;
        let room = job.ok(job.world.alloc_aligned::<u8>(image.room(), LARGEST_PAGE));
        let shift = (room.as_ptr() as Address).wrapping_sub(image.span.start);
        // SAFETY: the allocation is a new heap's first, so it is zero, and it spans the image. The
        // pages that replace the variables' have the same contents. An old size of 0 maps shared
        // pages once more.
        let mapped = unsafe {
            for range in &image.readable {
                copy_onto_zeros(range.start.wrapping_add(shift), range);
            }
            image
                .writable
                .iter()
                .try_for_each(|range| remap(range.start.wrapping_add(shift), 0, range))
        };
        if let Err(error) = mapped {
            job.fail(format_args!("making global variables symmetric: {error}"));
        }
        // No peer may write a variable before its owner has copied it.
        job.ok(job.world.barrier_all());
        Self {
            image,
            shift,
            _room: room,
        }
    }

    /// The address under which the heap has a variable. Any other address stays as it is.
    #[inline]
    pub fn in_heap(&self, address: Address) -> Address {
        if self.image.span.contains(&address) {
            address.wrapping_add(self.shift)
        } else {
            address
        }
    }

    /// Gives the variables private pages again, so that they do not keep the heap alive.
    pub fn withdraw(self, job: &Job) {
        if let Err(error) = self
            .snapshot()
            .and_then(|copies| copies.iter().try_for_each(Snapshot::install))
        {
            job.fail(format_args!("making global variables private: {error}"));
        }
    }

    fn snapshot(&self) -> io::Result<Vec<Snapshot>> {
        self.image
            .writable
            .iter()
            .cloned()
            .map(Snapshot::of)
            .collect()
    }
}

/// A private copy of some of the executable's pages.
struct Snapshot {
    address: Address,
    original: Range<Address>,
}

impl Snapshot {
    fn of(original: Range<Address>) -> io::Result<Self> {
        let (protection, flags) = (
            libc::PROT_READ | libc::PROT_WRITE,
            libc::MAP_PRIVATE | libc::MAP_ANONYMOUS,
        );
        // SAFETY: the kernel chooses the address of the new pages, which are zero and as many.
        unsafe {
            let address = mapping(libc::mmap(
                ptr::null_mut(),
                original.len(),
                protection,
                flags,
                -1,
                0,
            ))?;
            copy_onto_zeros(address, &original);
            Ok(Self { address, original })
        }
    }

    fn install(&self) -> io::Result<()> {
        // SAFETY: the copy has the contents of the pages that it replaces.
        unsafe { remap(self.address, self.original.len(), &self.original) }
    }
}

fn mapping(result: *mut c_void) -> io::Result<Address> {
    if result == libc::MAP_FAILED {
        Err(io::Error::last_os_error())
    } else {
        Ok(result as Address)
    }
}

/// # Safety
/// The program must not be able to tell the pages at `source` from those of `dest`.
unsafe fn remap(source: Address, old_bytes: usize, dest: &Range<Address>) -> io::Result<()> {
    let flags = libc::MREMAP_MAYMOVE | libc::MREMAP_FIXED;
    // SAFETY: the caller's promise.
    mapping(unsafe { libc::mremap(source as *mut _, old_bytes, dest.len(), flags, dest.start) })
        .map(drop)
}

/// Skips zeros, so that a large array that is still untouched costs no memory. It is no `memcpy`,
/// which an address sanitizer would stop between two variables.
///
/// # Safety
/// `source` is readable pages, and `dest` as many writable ones.
unsafe fn copy_onto_zeros(dest: Address, source: &Range<Address>) {
    let (mut from, mut to) = (source.start, dest);
    while from < source.end {
        // SAFETY: the caller's promise.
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

/// Shared pages stay shared across `fork`, so a child is given a copy of the variables.
pub(super) fn keep_forks_apart() {
    thread_local!(static FOR_CHILD: RefCell<Vec<Snapshot>> = const { RefCell::new(Vec::new()) });
    fn or_die<T>(result: io::Result<T>) -> T {
        result.unwrap_or_else(|error| {
            die(format_args!("copying global variables for a fork: {error}"))
        })
    }
    extern "C" fn before() {
        if let Some(state) = JOB.get().filter(|_| super::setup::is_member()) {
            FOR_CHILD.set(or_die(state.statics.snapshot()));
        }
    }
    extern "C" fn in_parent() {
        for copy in FOR_CHILD.take() {
            // SAFETY: nothing else knows these pages.
            unsafe { libc::munmap(copy.address as *mut _, copy.original.len()) };
        }
    }
    extern "C" fn in_child() {
        or_die(FOR_CHILD.take().iter().try_for_each(Snapshot::install));
    }
    // SAFETY: the handlers take no arguments, and stay loaded.
    unsafe { libc::pthread_atfork(Some(before), Some(in_parent), Some(in_child)) };
}
