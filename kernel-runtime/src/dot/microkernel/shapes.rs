//! Covers a job with the largest register tiles that the backend's registers hold.
//!
//! A tile of `V` vectors by `R` rows needs `V * R` accumulators, `V` registers for a step of the
//! right side, and one for the broadcast word of a row. The budgets below are sums in that order.

use super::prefetch::Prefetches;
use super::tile::Tile;
use super::{Job, Words};
use crate::dot::WORD_BYTES;
use crate::dot::panel::PANEL;
use crate::simd::RoutineSimd;
use crate::types::scratch::IS_SMALL;
use core::ops::Range;

/// Weights of this many bytes or more come from memory, which is fastest with few streams. A lone
/// row then takes two panels at a time, because one alone would wait for its own sums.
const UNCACHED_BYTES: isize = 2 << 20;
/// The panels of the widest register tile.
pub(super) const WIDEST_PANELS: usize = 4;

/// Runs a job.
///
/// # Safety
/// The job must be [valid](Job) for words of the kind `K`.
#[inline(always)]
pub(crate) unsafe fn multiply<S: RoutineSimd, K: Words>(s: S, job: &Job) {
    let runs_backward = !IS_SMALL && job.runs_backward && job.rows <= 2;
    let mut end = job.panels;
    while end != 0 {
        let start = if runs_backward { (end - 1) / WIDEST_PANELS * WIDEST_PANELS } else { 0 };
        // SAFETY: the job has these panels.
        unsafe { multiply_panels::<S, K>(s, job, start..end) };
        end = s.opaque(start);
    }
}

/// Computes all the rows of some panels.
///
/// # Safety
/// As for [`multiply`]. With over two rows, the panels must be all of the job's.
#[inline(always)]
unsafe fn multiply_panels<S: RoutineSimd, K: Words>(s: S, job: &Job, panels: Range<usize>) {
    let mut column = panels.start * PANEL;

    // Computes all rows of the next columns. `tiles!(4 by 6 from 5, 2 from 1)` takes 4 vectors of
    // columns: in tiles of 6 rows while at least 5 are left, and then of 2 while any is left.
    macro_rules! tiles {
        ($vectors:literal by $($rows:literal from $least:literal),*) => {{
            let mut row = 0;
            $(if let $least.. = job.rows.saturating_sub(row) {
                // Each shape is a function of its own, with all the registers to itself.
                row = s.out_of_line(
                    #[inline(always)]
                    // SAFETY: the job is valid, and each arm below asks only for columns that it has.
                    move || unsafe { run_rows::<S, K, $rows, $least, $vectors>(s, job, row, column) },
                );
            })*
            column += $vectors * S::LANES;
            let _ = (row, column);
        }};
    }

    while column < panels.end * PANEL {
        let panels_left = panels.end - column / PANEL;
        if const { K::ARE_GROUPED } {
            // No word serves two vectors, so a wider tile would save no load. It takes 8 + 1 + 2.
            tiles!(1 by 8 from 3, 2 from 1);
        } else if const { S::LANES == 16 && K::ARE_PARTS } {
            // AVX-512 has 32 registers, and a panel is one vector. 4 by 6 takes 24 + 4 + 1.
            match panels_left {
                4.. => tiles!(4 by 6 from 5, 4 from 3, 2 from 1),
                2.. => tiles!(2 by 6 from 1),
                _ => tiles!(1 by 6 from 1),
            }
        } else if const { S::LANES == 8 && K::ARE_PARTS } {
            // AVX2 has 16. 2 by 4 takes 8 + 2 + 1, and leaves some for products and for scaling.
            tiles!(2 by 4 from 3, 2 from 1);
        } else if const { S::LANES == 16 } {
            // Of the 32 registers, 4 by 6 takes 24 + 4 + 1, and 3 by 8 takes 24 + 3 + 1.
            match panels_left {
                2.. if job.rows == 1
                    && job.streams_weights
                    && job.right.n_stride * job.panels as isize >= UNCACHED_BYTES =>
                {
                    tiles!(2 by 1 from 1)
                }
                // Nibbles also need a mask, and each word beside its half: 16 + 8 + 1 + 1.
                4.. if K::ARE_NIBBLES => tiles!(4 by 4 from 3, 2 from 2, 1 from 1),
                3 if K::ARE_NIBBLES => tiles!(2 by 8 from 5, 4 from 2, 1 from 1),
                // Five panels go as 3 + 2 and six as 3 + 3, so that no narrow tile is left over. Seven
                // or eight rows are one tile, so that the weights pass only once.
                4 | 7.. if !matches!(job.rows, 7 | 8) => {
                    tiles!(4 by 6 from 5, 4 from 3, 2 from 2, 1 from 1)
                }
                3 | 5.. => tiles!(3 by 8 from 5, 4 from 2, 1 from 1),
                2 | 4 => tiles!(2 by 8 from 5, 4 from 2, 1 from 1),
                _ => tiles!(1 by 8 from 2, 1 from 1),
            }
        } else if const { S::LANES == 8 } {
            // AVX2 has 16 registers, and a panel is two vectors. 2 by 6 takes 12 + 2 + 1. With one
            // or two rows the tile is wider, so that it still has 8 independent accumulators.
            match (job.rows, panels_left) {
                // Half a panel is one vector: 8 + 1 + 1.
                (3.., _) if K::IS_FLOAT && column == 0 && job.lone_half.is_some() => {
                    column = job.lone_half.unwrap_or(0);
                    tiles!(1 by 8 from 3, 2 from 1);
                    column = PANEL;
                }
                (1, 4..) if K::IS_FLOAT => tiles!(8 by 1 from 1),
                (..=2, 2..) => tiles!(4 by 2 from 2, 1 from 1),
                // The last panel and a half take 12 + 3 + 1.
                (_, 2) if K::IS_FLOAT && job.ends_in_half => return tiles!(3 by 4 from 1),
                (3.., 1) if const { K::ARE_SIGNED && S::SPREADS_BYTES } && job.ends_in_half => {
                    return tiles!(1 by 8 from 3, 2 from 1);
                }
                // Words that are taken apart also need a mask, and each word beside its half:
                // 8 + 4 + 1 + 1. Pairs hold two steps of each side: 8 + 4 + 2.
                _ if K::ARE_NIBBLES || !K::IS_FLOAT && S::SPREADS_BYTES => {
                    tiles!(2 by 4 from 3, 2 from 1)
                }
                _ => tiles!(2 by 6 from 5, 4 from 3, 2 from 1),
            }
        } else if const { S::LANES == 4 && S::REGISTERS == 16 } {
            // WebAssembly may run on 16 registers, and a panel is four vectors. 4 by 2 takes
            // 8 + 4 + 1. A vector of bytes costs work to take apart, so it should serve more rows.
            if K::IS_FLOAT || job.rows < 3 {
                tiles!(4 by 2 from 2, 1 from 1)
            } else {
                tiles!(2 by 4 from 1)
            }
        } else if const { S::MULTIPLIES_SQUARES && !K::ARE_NIBBLES } {
            // NEON has 32 registers. `i8mm` takes rows and steps in pairs: 16 + 8 + 2 for 4 by 4.
            match (job.rows, panels_left) {
                (1, 2..) => tiles!(8 by 1 from 1),
                _ => tiles!(4 by 4 from 3, 2 from 1),
            }
        } else if const { S::LANES == 4 } {
            // Of NEON's 32 registers, 4 by 5 takes 20 + 4, and one for four steps of each row.
            match (job.rows, panels_left) {
                (1, 2..) => tiles!(8 by 1 from 1),
                _ => tiles!(4 by 5 from 5, 4 from 3, 2 from 1),
            }
        } else if IS_SMALL {
            // A microcontroller has no vectors for the compiler to find, and few registers: 4 + 2 + 1.
            tiles!(2 by 2 from 1);
        } else {
            // One row of a whole panel, which the compiler can vectorize by itself.
            tiles!(16 by 1 from 1);
        }
    }
}

/// Runs tiles of `R` rows by `V` vectors from `row`, while at least `LEAST` rows are left. Returns
/// the row after them.
///
/// # Safety
/// The job must be valid, and have `V` vectors of columns from `column`.
#[inline(always)]
unsafe fn run_rows<S: RoutineSimd, K: Words, const R: usize, const LEAST: usize, const V: usize>(
    s: S,
    job: &Job,
    mut row: usize,
    column: usize,
) -> usize {
    // The address of this copy must not escape, or each store would make a tile read it again.
    let mut job = *job;
    if const { K::IS_PLAIN } {
        job.assume_plain();
    }
    let prefetches = Prefetches::new(&job, column, V * S::LANES / PANEL);
    let in_panel = if const { V * S::LANES < PANEL } { WORD_BYTES * (column % PANEL) } else { 0 };
    job.skip_columns::<K>(column, in_panel);
    if const { K::ARE_PARTS } {
        // Parts are always whole panels. As a constant, that saves a test at the end of each group.
        job.columns = V * S::LANES;
    }
    while job.rows >= row + LEAST && !(LEAST == 5 && is_better_in_fours(R, V, job.rows - row)) {
        // SAFETY: the job now starts at the tile's columns, and has `LEAST` rows from `row`.
        unsafe {
            Tile::<S, R, V>::new(s, &job, row, LEAST, prefetches.of_tile::<R>(row)).run::<K>()
        };
        row = s.opaque(row + R);
    }
    row
}

/// Whether the last rows are better taken by the tiles of four rows that follow those of `rows` by `vectors`.
#[inline(always)]
const fn is_better_in_fours(rows: usize, vectors: usize, left: usize) -> bool {
    match (rows, vectors) {
        // A last tile of two by two would wait for its own sums, and take as long as one of four rows.
        (6, 2) => matches!(left, 7 | 8),
        // The last three would take a tile with a row to spare.
        (5, 4) => left == 8,
        _ => false,
    }
}
