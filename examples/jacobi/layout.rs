//! Where each row of the grid lives. `Strip` in jacobi.hip is the kernel's side of this.

use std::ops::Range;

use rocshmem::{Pod, Zeroable};

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Layout {
    size: u32,
    strips: u32,
    pub per_pe: u32,
    most_rows: u32,
}

impl Layout {
    /// Gives each PE up to `blocks` strips. With fewer rows than PEs, the last PEs get none.
    pub fn new(size: u32, n_pes: u32, blocks: u32) -> Self {
        let per_pe = blocks.min(size / n_pes).max(1);
        let strips = size.min(per_pe * n_pes);
        Self {
            size,
            strips,
            per_pe,
            most_rows: size.div_ceil(strips),
        }
    }

    pub fn width(&self) -> usize {
        self.size as usize + 2
    }

    /// The cells of one buffer of one strip.
    pub fn buffer_len(&self) -> usize {
        (self.most_rows as usize + 2) * self.width()
    }

    /// For each of a PE's strips, the index of its first buffer and the cells of the whole grid
    /// that a buffer holds, halo rows included.
    pub fn strips_of(self, pe: usize) -> impl Iterator<Item = (usize, Range<usize>)> {
        let (size, strips, per_pe) = (
            self.size as usize,
            self.strips as usize,
            self.per_pe as usize,
        );
        let rows_above = move |strip: usize| strip * (size / strips) + strip.min(size % strips);
        (pe * per_pe..strips.min((pe + 1) * per_pe)).map(move |strip| {
            let cells =
                rows_above(strip) * self.width()..(rows_above(strip + 1) + 2) * self.width();
            (strip % per_pe * 2 * self.buffer_len(), cells)
        })
    }
}
