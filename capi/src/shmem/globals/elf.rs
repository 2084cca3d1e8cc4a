//! What the loader has mapped: the executable's segments, and each object's imports.
//!
//! This runs before the C library's and the sanitizers' constructors, so it allocates nothing, and
//! reads the loader's tables itself: sanitizers intercept `dl_iterate_phdr`.

use std::ffi::{CStr, c_char, c_int};
use std::ops::Range;
use std::{iter, mem, slice};

use libc::{Elf64_Phdr, Elf64_Sym};

use crate::Address;

const DT_PLTRELSZ: i64 = 2;
const DT_STRTAB: i64 = 5;
const DT_SYMTAB: i64 = 6;
const DT_RELA: i64 = 7;
const DT_RELASZ: i64 = 8;
const DT_INIT: i64 = 12;
const DT_DEBUG: i64 = 21;
const DT_JMPREL: i64 = 23;
const DT_INIT_ARRAY: i64 = 25;
const DT_INIT_ARRAYSZ: i64 = 27;
const DT_PREINIT_ARRAY: i64 = 32;

pub(super) type Strings = *const *const c_char;
/// The loader passes the program's arguments and its environment.
pub(super) type Constructor = unsafe extern "C" fn(c_int, Strings, Strings);

pub(super) fn page_size() -> usize {
    // SAFETY: it takes no pointer.
    unsafe { libc::getauxval(libc::AT_PAGESZ) as usize }
}

/// Where the executable is loaded. Its ranges are whole pages.
#[derive(Clone, Copy)]
pub(super) struct Image {
    base: Address,
    headers: &'static [Elf64_Phdr],
}

impl Image {
    pub fn of_executable() -> Self {
        // SAFETY: the kernel names the executable's program headers, which stay mapped.
        let headers: &[Elf64_Phdr] = unsafe {
            let count = libc::getauxval(libc::AT_PHNUM) as usize;
            slice::from_raw_parts(libc::getauxval(libc::AT_PHDR) as *const _, count)
        };
        let own = headers.iter().find(|header| header.p_type == libc::PT_PHDR);
        Self {
            base: own.map_or(0, |own| headers.as_ptr() as Address - own.p_vaddr as usize),
            headers,
        }
    }

    fn segments(self, kind: u32, flags: u32) -> impl Iterator<Item = Range<Address>> {
        let is_wanted =
            move |header: &&Elf64_Phdr| header.p_type == kind && header.p_flags & flags == flags;
        self.headers.iter().filter(is_wanted).map(move |header| {
            let start = self.base + header.p_vaddr as usize;
            start..start + header.p_memsz as usize
        })
    }

    /// All that is loaded, ascending.
    pub fn loaded(self) -> impl Iterator<Item = Range<Address>> {
        self.segments(libc::PT_LOAD, 0).map(whole_pages)
    }

    pub fn span(self) -> Range<Address> {
        let all = self.loaded().reduce(|first, last| first.start..last.end);
        all.expect("an executable has a segment")
    }

    /// The pages of its variables, without those that the loader has made read-only again.
    pub fn variables(self) -> impl Iterator<Item = Range<Address>> {
        let page = page_size();
        let sealed = self.segments(libc::PT_GNU_RELRO, 0).next().unwrap_or(0..0);
        let sealed = sealed.start / page * page..sealed.end / page * page;
        let unsealed = move |range: Range<Address>| match sealed.contains(&range.start) {
            true => sealed.end..range.end,
            false => range,
        };
        let writable = self.segments(libc::PT_LOAD, libc::PF_W).map(whole_pages);
        writable.map(unsealed).filter(|range| !range.is_empty())
    }

    /// False if the C library is linked statically.
    pub fn has_loader(self) -> bool {
        self.segments(libc::PT_INTERP, 0).next().is_some()
    }

    /// The executable and then the shared objects; none if the C library is linked statically.
    ///
    /// # Safety
    /// No other thread loads or unloads an object while these are in use.
    pub unsafe fn objects(self) -> impl Iterator<Item = &'static Object> + Clone {
        let dynamic = self.segments(libc::PT_DYNAMIC, 0).next();
        let dynamic = dynamic.filter(|_| self.has_loader());
        // SAFETY: the loader has pointed that entry at its `r_debug`, whose second word starts a
        // list that does not change meanwhile.
        unsafe {
            let debug = dynamic.and_then(|dynamic| entry(dynamic.start as *const _, DT_DEBUG));
            let debug = debug.and_then(|debug| (debug as *const [*const Object; 2]).as_ref());
            let first = debug.and_then(|debug| debug[1].as_ref());
            iter::successors(first, |object| object.next.as_ref())
        }
    }
}

fn whole_pages(range: Range<Address>) -> Range<Address> {
    let page = page_size();
    range.start / page * page..range.end.next_multiple_of(page)
}

/// `Elf64_Dyn`.
#[repr(C)]
struct Entry {
    tag: i64,
    value: usize,
}

/// # Safety
/// `dynamic` is a mapped dynamic section.
unsafe fn entry(dynamic: *const Entry, tag: i64) -> Option<usize> {
    // SAFETY: a tag of 0 ends the section.
    let entries = (0..).map(|index| unsafe { &*dynamic.add(index) });
    let mut entries = entries.take_while(|entry| entry.tag != 0);
    Some(entries.find(|entry| entry.tag == tag)?.value)
}

/// The public start of the loader's `link_map`.
#[repr(C)]
pub(super) struct Object {
    base: Address,
    name: *const c_char,
    dynamic: *const Entry,
    next: *const Object,
}

impl Object {
    /// The one of `all` that this code is part of.
    pub fn ours<'a>(all: impl Iterator<Item = &'a Self>) -> Option<&'a Self> {
        let code = page_size as *const () as Address;
        all.filter(|object| object.base <= code)
            .max_by_key(|object| object.base)
    }

    /// Whether its file's name starts with one of `prefixes`.
    pub fn is_one_of(&self, prefixes: &[&str]) -> bool {
        // SAFETY: the loader gives every object a name, which is empty for the executable.
        let path = unsafe { CStr::from_ptr(self.name) }.to_bytes();
        let name = path.rsplit(|&byte| byte == b'/').next().unwrap_or(path);
        prefixes
            .iter()
            .any(|prefix| name.starts_with(prefix.as_bytes()))
    }

    pub fn has_preinit_array(&self) -> bool {
        self.entry(DT_PREINIT_ARRAY).is_some()
    }

    /// In the order in which the loader calls them.
    pub fn constructors(&self) -> impl Iterator<Item = Constructor> {
        let count = self.entry(DT_INIT_ARRAYSZ).unwrap_or(0) / size_of::<Constructor>();
        // SAFETY: the first entry is a constructor's address, and the others describe an array of
        // them.
        unsafe {
            let first = self.table(DT_INIT);
            let first = first.map(|code| mem::transmute::<Address, Constructor>(code));
            let array = self.table(DT_INIT_ARRAY);
            let array = array.map(|array| slice::from_raw_parts(array as *const _, count));
            first
                .into_iter()
                .chain(array.unwrap_or(&[]).iter().copied())
        }
    }

    /// The names of the symbols that it takes from other objects.
    pub fn imports(&self) -> impl Iterator<Item = &[u8]> {
        let (symbols, names) = (self.table(DT_SYMTAB), self.table(DT_STRTAB));
        let relocations = |(table, size)| {
            // SAFETY: those entries describe an array of `Elf64_Rela`, which is three words.
            Some(unsafe {
                let count = self.entry(size)? / size_of::<[u64; 3]>();
                slice::from_raw_parts(self.table(table)? as *const [u64; 3], count)
            })
        };
        let tables = [(DT_JMPREL, DT_PLTRELSZ), (DT_RELA, DT_RELASZ)].into_iter();
        let all = tables.filter_map(relocations).flatten();
        let indices = all.map(|[_, info, _]| (info >> 32) as usize);
        // SAFETY: a relocation's index is in the symbol table, and a symbol's name in the strings.
        indices
            .filter(|&index| index != 0)
            .filter_map(move |index| unsafe {
                let symbol = &*(symbols? as *const Elf64_Sym).add(index);
                let name = (names? + symbol.st_name as usize) as *const c_char;
                (symbol.st_shndx == 0).then(|| CStr::from_ptr(name).to_bytes())
            })
    }

    fn entry(&self, tag: i64) -> Option<usize> {
        // SAFETY: every object in the loader's list has a dynamic section.
        unsafe { entry(self.dynamic, tag) }
    }

    /// The loader adds the base to such an entry, unless the section is read-only.
    fn table(&self, tag: i64) -> Option<Address> {
        let value = self.entry(tag)?;
        Some(value + if value < self.base { self.base } else { 0 })
    }
}
