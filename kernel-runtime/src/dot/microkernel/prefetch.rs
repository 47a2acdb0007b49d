//! Shares out, among the register tiles of some panels, the prefetches of the panels that come next.
//!
//! A tile runs through a panel several times as fast as memory could bring it. So if the first tile asked for all of
//! the next panel, it would wait, and memory would then idle during the others.

use super::Job;
use crate::dot::panel::{PANEL, ROW_BYTES};
use crate::dot::side::Plane;
use crate::simd;
use crate::types::scratch::IS_SMALL;
use core::cell::Cell;

/// The most rows whose tiles share one panel. A core multiplies so many by a panel while memory brings two.
const MOST_SHARING_ROWS: usize = 48;

/// The bits of fraction in a number of bytes for each row.
const FRACTION_BITS: u32 = 8;

/// What the tiles of some panels prefetch.
pub(super) struct Prefetches {
    /// The first of the panels, with the strides of all.
    present: Plane,
    /// The first of those that come next.
    next: *const u8,
    panels: usize,
    steps: isize,
    /// The rows that share the prefetches of a lone panel, and the bytes of each step that go with one.
    sharing_rows: usize,
    bytes_per_row: isize,
}

/// What one tile prefetches: an address, which moves on by some bytes with each step.
pub(super) struct Prefetch {
    at: Cell<*const u8>,
    stride: isize,
}

impl Prefetches {
    /// For tiles that have so many `panels` of a job, from `column` on.
    #[inline(always)]
    pub(super) fn new(job: &Job, column: usize, panels: usize) -> Self {
        let present = job.right.from(0, column / PANEL);
        let next = match job.streams_weights {
            true if column / PANEL + panels < job.panels => present.from(0, panels).at,
            true => job.right.at.wrapping_offset(job.next_job_offset),
            false => present.at.wrapping_offset(job.next_job_offset),
        };
        let is_shared = !IS_SMALL && job.streams_weights && panels == 1;
        let sharing_rows = if is_shared { job.rows.min(MOST_SHARING_ROWS) } else { 0 };
        let bytes_per_row =
            ((ROW_BYTES as u32) << FRACTION_BITS).checked_div(sharing_rows as u32).unwrap_or(0);
        Self {
            present,
            next,
            panels,
            steps: job.steps as isize,
            sharing_rows,
            bytes_per_row: bytes_per_row as isize,
        }
    }

    /// For the tile of `R` rows from `row`. Without a share, each of the first tiles takes a whole panel, and the
    /// others ask for what they read anyway.
    #[inline(always)]
    pub(super) fn of_tile<const R: usize>(&self, row: usize) -> Prefetch {
        let (at, stride) = if row < self.sharing_rows {
            let start = (self.bytes_per_row * row as isize * self.steps) >> FRACTION_BITS;
            let rows = R.min(self.sharing_rows - row) as isize;
            (self.next.wrapping_offset(start), ((self.bytes_per_row * rows) >> FRACTION_BITS) + 1)
        } else if row / R < self.panels {
            (Plane { at: self.next, ..self.present }.from(0, row / R).at, self.present.k_stride)
        } else {
            (self.present.at, 0)
        };
        Prefetch { at: Cell::new(at), stride }
    }
}

impl Prefetch {
    /// The address to prefetch with the next step.
    #[inline(always)]
    pub(super) fn next_address(&self) -> *const u8 {
        self.at.replace(simd::settled(self.at.get().wrapping_offset(self.stride)))
    }
}
