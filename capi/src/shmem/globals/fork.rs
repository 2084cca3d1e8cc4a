//! Gives a forked child private variables, since shared pages stay shared across `fork`.
//!
//! These handlers are older than any other, so the copy is made after every other `prepare`
//! handler, and is in place before any other `child` handler. Signals wait from the one to the
//! other. The child keeps its parent's page protections, and whatever the program has mapped over
//! its variables.

use std::cell::Cell;
use std::ops::Range;
use std::os::fd::{AsFd, BorrowedFd};
use std::ptr;

use rustix::fs::{SeekFrom, seek};
use rustix::io::{Errno, Result, pread};
use rustix::mm::{MapFlags, MremapFlags, mmap_anonymous, mprotect, mremap_fixed, munmap};

use super::elf::Image;
use super::pages::{self, READ_WRITE, copy_onto_zeros};
use super::procfs::{self, for_each_mapping};
use super::safety::Hazard;
use crate::Address;

/// What the forking thread keeps from one handler to the next.
#[derive(Clone, Copy)]
struct Fork {
    /// Private pages, laid out as the image.
    copy: Result<Address>,
    signal_mask: u64,
}

thread_local!(static FORK: Cell<Option<Fork>> = const { Cell::new(None) });

pub(super) fn register() -> std::result::Result<(), Hazard> {
    // SAFETY: the handlers take no arguments, and the library is never unloaded.
    match unsafe { libc::pthread_atfork(Some(prepare), Some(in_parent), Some(in_child)) } {
        0 => Ok(()),
        _ => Err(Hazard::NoFile),
    }
}

/// Sets this thread's mask, and gives the old one. Sanitizers intercept `pthread_sigmask`.
pub(super) fn swap_signal_mask(mask: u64) -> u64 {
    let (mut old, how, bytes) = (0_u64, libc::SIG_SETMASK, size_of::<u64>());
    // SAFETY: both sets have that size.
    unsafe {
        libc::syscall(
            libc::SYS_rt_sigprocmask,
            how,
            &raw const mask,
            &raw mut old,
            bytes,
        )
    };
    old
}

extern "C" fn prepare() {
    if pages::is_shared() {
        let signal_mask = swap_signal_mask(u64::MAX);
        let copy = copy_variables(Image::of_executable());
        FORK.set(Some(Fork { copy, signal_mask }));
    }
}

extern "C" fn in_parent() {
    if let Some(Fork { copy, signal_mask }) = FORK.take() {
        let bytes = Image::of_executable().span().len();
        // SAFETY: nothing else knows these pages.
        let _ = copy.and_then(|copy| unsafe { munmap(copy as *mut _, bytes) });
        swap_signal_mask(signal_mask);
    }
}

extern "C" fn in_child() {
    if let Some(Fork { copy, signal_mask }) = FORK.take() {
        pages::leave_file(|| {
            if copy
                .and_then(|copy| install(Image::of_executable(), copy))
                .is_err()
            {
                give_up();
            }
        });
        swap_signal_mask(signal_mask);
    }
}

/// A child that went on would write its parent's variables.
fn give_up() -> ! {
    let line = "rocshmem: fork: no memory, or no /proc, to copy global variables for the child\n";
    // SAFETY: the line has that many bytes.
    unsafe {
        libc::write(libc::STDERR_FILENO, line.as_ptr().cast(), line.len());
        libc::_exit(1)
    }
}

fn copy_variables(image: Image) -> Result<Address> {
    let (span, flags) = (image.span(), MapFlags::PRIVATE | MapFlags::NORESERVE);
    // SAFETY: the kernel chooses the address.
    let copy = unsafe { mmap_anonymous(ptr::null_mut(), span.len(), READ_WRITE, flags) }?;
    let dest = |offset| copy as Address + offset;
    let offsets = |range: Range<Address>| range.start - span.start..range.end - span.start;
    // Both files can be read where the program has made a guard page.
    let copied = image.variables().try_for_each(|range| match pages::file() {
        // SAFETY: the copy spans the image.
        Some(file) => for_each_extent(file, offsets(range), |extent| unsafe {
            read_onto_zeros(dest(extent.start), file, extent)
        }),
        None => {
            let memory = procfs::open(c"/proc/self/mem")?;
            for_each_mapping(range, |mapping| match pages::is_of_file(&mapping) {
                // SAFETY: the copy spans the image.
                true => unsafe {
                    let dest = dest(mapping.range.start - span.start);
                    read_onto_zeros(dest, memory.as_fd(), mapping.range)
                },
                false => Ok(()),
            })
        }
    });
    // SAFETY: nothing else knows these pages.
    copied.inspect_err(|_| _ = unsafe { munmap(copy, span.len()) })?;
    Ok(copy as Address)
}

/// Visits the parts of `range` that are no holes. Reading a hole through a mapping would fill it.
fn for_each_extent(
    file: BorrowedFd,
    mut range: Range<usize>,
    visit: impl Fn(Range<usize>) -> Result<()>,
) -> Result<()> {
    loop {
        let start = match seek(file, SeekFrom::Data(range.start as u64)) {
            Ok(start) if (start as usize) < range.end => start,
            Ok(_) | Err(Errno::NXIO) => return Ok(()),
            Err(error) => return Err(error),
        };
        range.start = range.end.min(seek(file, SeekFrom::Hole(start))? as usize);
        visit(start as usize..range.start)?;
    }
}

/// # Safety
/// `dest` is as many writable pages as `range` has.
unsafe fn read_onto_zeros(dest: Address, file: BorrowedFd, range: Range<usize>) -> Result<()> {
    // The smallest page, since a thread that forks may have a small stack.
    let mut buffer = [0_u128; 256];
    let bytes: &mut [u8] = bytemuck::cast_slice_mut(&mut buffer);
    for offset in range.clone().step_by(bytes.len()) {
        if pread(file, &mut *bytes, offset as u64)? != bytes.len() {
            return Err(Errno::IO);
        }
        let start = bytes.as_ptr() as Address;
        // SAFETY: the caller's pages include this one.
        unsafe { copy_onto_zeros(dest + (offset - range.start), start..start + bytes.len()) };
    }
    Ok(())
}

/// Moves the copy over each part of the variables that is still in the parent's file.
fn install(image: Image, copy: Address) -> Result<()> {
    let span = image.span();
    for_each_mapping(span.clone(), |mapping| {
        if !pages::is_of_file(&mapping) {
            return Ok(());
        }
        let (variables, bytes) = (mapping.range.start, mapping.range.len());
        let part = (copy + (variables - span.start)) as *mut _;
        // SAFETY: the part has what the variables held when the process forked.
        unsafe {
            mprotect(part, bytes, mapping.protection)?;
            mremap_fixed(
                part,
                bytes,
                bytes,
                MremapFlags::MAYMOVE,
                variables as *mut _,
            )
            .map(drop)
        }
    })?;
    // SAFETY: nothing has been mapped into the holes that the parts have left.
    unsafe { munmap(copy as *mut _, span.len()) }
}
