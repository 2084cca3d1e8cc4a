//! What `/proc` says of this process. Fork handlers use it, so it allocates nothing.

use std::ffi::CStr;
use std::ops::Range;
use std::os::fd::OwnedFd;

use rustix::fs::{Mode, OFlags};
use rustix::io::{Result, pread, read};
use rustix::mm::MprotectFlags;

use super::elf::page_size;
use crate::Address;

pub(super) fn open(path: &CStr) -> Result<OwnedFd> {
    rustix::fs::open(path, OFlags::RDONLY | OFlags::CLOEXEC, Mode::empty())
}

/// Long lines are cut short.
fn for_each_line(path: &CStr, mut visit: impl FnMut(&[u8]) -> Result<()>) -> Result<()> {
    let file = open(path)?;
    let (mut buffer, mut line, mut length) = ([0; 1024], [0; 160], 0);
    loop {
        let count = read(&file, &mut buffer)?;
        if count == 0 {
            return Ok(());
        }
        for &byte in &buffer[..count] {
            if byte == b'\n' {
                visit(&line[..std::mem::take(&mut length)])?;
            } else if length < line.len() {
                line[length] = byte;
                length += 1;
            }
        }
    }
}

pub(super) fn has_one_thread() -> bool {
    let mut has_one = false;
    let read = for_each_line(c"/proc/self/status", |line| {
        has_one |= line == b"Threads:\t1";
        Ok(())
    });
    read.is_ok() && has_one
}

pub(super) struct Mapping {
    pub range: Range<Address>,
    pub protection: MprotectFlags,
    pub is_shared: bool,
    /// Of its file, or 0.
    pub inode: u64,
}

impl Mapping {
    /// From `START-END rwxp OFFSET DEVICE INODE PATH`.
    fn parse(line: &[u8]) -> Option<Self> {
        let mut fields = line.split(|byte| b" -".contains(byte));
        let number = |field, radix| u64::from_str_radix(str::from_utf8(field).ok()?, radix).ok();
        let range = number(fields.next()?, 16)? as usize..number(fields.next()?, 16)? as usize;
        let mut fields = line.split(|&byte| byte == b' ');
        let access = fields.nth(1)?;
        let flag = |letter, flag| match access.contains(&letter) {
            true => flag,
            false => MprotectFlags::empty(),
        };
        Some(Self {
            range,
            protection: flag(b'r', MprotectFlags::READ)
                | flag(b'w', MprotectFlags::WRITE)
                | flag(b'x', MprotectFlags::EXEC),
            is_shared: access.contains(&b's'),
            inode: number(fields.nth(2)?, 10)?,
        })
    }
}

/// Visits the parts of mappings that lie in `range`, ascending. `visit` may replace its part.
pub(super) fn for_each_mapping(
    mut range: Range<Address>,
    mut visit: impl FnMut(Mapping) -> Result<()>,
) -> Result<()> {
    for_each_line(c"/proc/self/maps", |line| {
        let mut mapping = Mapping::parse(line).ok_or(rustix::io::Errno::INVAL)?;
        mapping.range = mapping.range.start.max(range.start)..mapping.range.end.min(range.end);
        if mapping.range.is_empty() {
            return Ok(());
        }
        // The kernel lists a part again if `visit` has merged it with the next.
        range.start = mapping.range.end;
        visit(mapping)
    })
}

/// The most pages that [`touched_pages`] takes at once.
pub(super) const PAGES_AT_ONCE: usize = 512;

/// The pages of an anonymous range that need not be zero; all of them without a `pagemap`.
pub(super) fn touched_pages(
    pagemap: Option<&OwnedFd>,
    range: Range<Address>,
) -> impl Iterator<Item = Range<Address>> {
    const PRESENT_OR_SWAPPED: u64 = 3 << 62;
    let page = page_size();
    let mut entries = [u64::MAX; PAGES_AT_ONCE];
    if let Some(pagemap) = pagemap {
        let bytes: &mut [u8] = bytemuck::cast_slice_mut(&mut entries[..range.len() / page]);
        // Entries that it cannot read still count as touched.
        let _ = pread(
            pagemap,
            bytes,
            (range.start / page * size_of::<u64>()) as u64,
        );
    }
    let pages = range.step_by(page).zip(entries);
    pages.filter_map(move |(start, entry)| {
        (entry & PRESENT_OR_SWAPPED != 0).then_some(start..start + page)
    })
}
