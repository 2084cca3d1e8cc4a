//! Which rows a PE owns, and what it swaps with the others.

use std::collections::BTreeSet;
use std::ops::Range;

use rocshmem::blocks::Neighbour;
use sprs::CsMat;

/// As in cg.hip.
pub const SEGMENTS: usize = 256;

/// One PE's rows, with columns that index its own elements and then its ghost elements.
pub struct Part {
    pub segments: Range<usize>,
    pub rows: Range<usize>,
    pub segment_starts: Vec<u32>,
    pub row_starts: Vec<u32>,
    pub columns: Vec<u32>,
    pub values: Vec<f64>,
    pub neighbours: Vec<Neighbour>,
    pub ghosts: usize,
}

impl Part {
    pub fn new(matrix: &CsMat<f64>, me: usize, n_pes: usize) -> Self {
        let first_row = |segment: usize| segment * matrix.rows() / SEGMENTS;
        let segments_of = |pe: usize| pe * SEGMENTS / n_pes..(pe + 1) * SEGMENTS / n_pes;
        let rows_of = |pe| first_row(segments_of(pe).start)..first_row(segments_of(pe).end);
        let first_entry = |row: usize| matrix.indptr().index(row);
        let entries_of = |pe| first_entry(rows_of(pe).start)..first_entry(rows_of(pe).end);
        // The columns of `owner`'s that `user`'s rows need.
        let needed = |user, owner| -> BTreeSet<usize> {
            let (columns, owned) = (matrix.indices()[entries_of(user)].iter(), rows_of(owner));
            columns.copied().filter(|c| owned.contains(c)).collect()
        };

        let (segments, rows, entries) = (segments_of(me), rows_of(me), entries_of(me));
        let own = |row: usize| (row - rows.start) as u32;
        let (mut ghosts, mut neighbours) = (Vec::new(), Vec::new());
        for pe in (0..n_pes).filter(|&pe| pe != me) {
            let first = (rows.len() + ghosts.len()) as u32;
            ghosts.extend(needed(me, pe));
            neighbours.push(Neighbour {
                pe,
                send: needed(pe, me).into_iter().map(own).collect(),
                receive: (first..(rows.len() + ghosts.len()) as u32).collect(),
            });
        }
        let local = |&column: &usize| match ghosts.binary_search(&column) {
            Ok(ghost) => (rows.len() + ghost) as u32,
            Err(_) => own(column),
        };
        Self {
            segment_starts: Vec::from_iter((segments.start..=segments.end).map(first_row).map(own)),
            row_starts: (rows.start..=rows.end)
                .map(|row| (first_entry(row) - entries.start) as u32)
                .collect(),
            columns: matrix.indices()[entries.clone()]
                .iter()
                .map(local)
                .collect(),
            values: matrix.data()[entries].to_vec(),
            ghosts: ghosts.len(),
            neighbours,
            segments,
            rows,
        }
    }
}
