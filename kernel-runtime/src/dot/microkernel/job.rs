//! The arguments of a microkernel.

use super::Words;
use crate::dot::panel::PANEL;
use crate::dot::side::Plane;
use crate::dot::{Epilogue, WORD_BYTES};
use crate::types::format::{Grouping, Parts};

/// All that a microkernel reads and writes.
///
/// A job is *valid* if each plane and pointer that its kind of word uses covers its rows, panels and
/// steps. A job of integers must also have at least one step, and its results, its sums and the
/// parameters of its rows must cover [`SPARE_ROWS`](super::SPARE_ROWS) more.
#[derive(Clone, Copy)]
pub(crate) struct Job<'a> {
    pub(crate) rows: usize,
    pub(crate) panels: usize,
    /// The columns whose results may be written: those of the panels, or half a panel fewer.
    pub(crate) columns: usize,
    /// If only one half of the first panel has columns that count, the first column of that half.
    pub(crate) lone_half: Option<usize>,
    /// Whether no column of the last panel's second half counts, so that a backend may leave that half unwritten.
    /// It must be the same for each k block of a tile.
    pub(crate) ends_in_half: bool,
    pub(crate) steps: usize,
    pub(crate) left: Plane,
    /// Takes the place of the rows of `left`, for a window. A job of integers then has one group.
    pub(crate) runs: Option<RunTable>,
    /// What is prefetched for each row and panel. Its `k_stride` leads to the next row.
    pub(crate) destination: Option<Plane>,
    /// What floats do with their sums, in the place of storing them as results. Its matrices must cover
    /// the rows and the columns.
    pub(crate) epilogue: Option<&'a Epilogue<'a>>,
    /// The columns that have been [skipped](Self::skip_columns).
    pub(crate) first_column: usize,
    /// The bytes from the left word for the first half of a step to the word for the second.
    pub(crate) half_offset: isize,
    pub(crate) right: Plane,
    /// For pairs, the [hazard](crate::dot::hazard::Hazard) of each step of each panel.
    pub(crate) hazards: Plane,
    pub(crate) results: *mut f32,
    /// The elements from one row of results to the next.
    pub(crate) pitch: usize,
    /// Whether the job adds to the results. Otherwise it overwrites them.
    pub(crate) resumes: bool,
    /// Whether the right side is packed weights, whose next panels are worth a prefetch.
    pub(crate) streams_weights: bool,
    /// Whether one or two rows take the last panels first, since the cache is likeliest to have those.
    pub(crate) runs_backward: bool,
    /// The bytes from the first right word to what the next job probably starts with.
    pub(crate) next_job_offset: isize,
    pub(crate) groups: Groups,
    /// For a block format. Each index of `groups` is then a part, except in the planes of the left
    /// side's parameters.
    pub(crate) multipliers: Option<Multipliers>,
}

impl Job<'_> {
    /// Takes the next job to have the next k block of its packed weights, or after the last the next panels.
    /// `first_step` is that of this k block.
    pub(crate) fn expect_next_weights(&mut self, first_step: usize, is_last_k_block: bool) {
        let Plane { k_stride, n_stride, .. } = self.right;
        self.next_job_offset = match is_last_k_block {
            true => n_stride * self.panels as isize - k_stride * first_step as isize,
            false => k_stride * self.steps as isize,
        };
    }

    /// Whether each part is a group of its own with one term, and each row has a scale for it and no
    /// zero point. The tests for all else would take a fifth of the instructions.
    pub(crate) fn is_plain(&self) -> bool {
        self.multipliers.is_some_and(|Multipliers { parts, grouping, .. }| {
            !parts.has_multiplier && !parts.has_second && grouping.per_scale == 1
        }) && self.groups.column_sums.is_none()
            && self.groups.unscaled.is_none()
            && self.groups.left_scales.n_stride == WORD_BYTES as isize
    }

    /// Overwrites the fields of a plain job with the constants that they hold already, so that the
    /// optimizer removes the tests of them.
    #[inline(always)]
    pub(super) fn assume_plain(&mut self) {
        if let Some(Multipliers { parts, grouping, .. }) = &mut self.multipliers {
            parts.has_multiplier = false;
            parts.has_second = false;
            *grouping = Grouping { per_group: 1, per_scale: 1, left_of_scale: 1 };
        }
        self.groups.column_sums = None;
        self.groups.unscaled = None;
        self.groups.left_scales.n_stride = WORD_BYTES as isize;
        self.destination = None;
    }

    /// Moves all that is indexed by column to start at `column`, which is `in_panel` bytes into a
    /// row of its panel.
    #[inline(always)]
    pub(super) fn skip_columns<K: Words>(&mut self, column: usize, in_panel: usize) {
        let moved = |plane: Plane| Plane {
            at: plane.from(0, column / PANEL).at.wrapping_add(in_panel),
            ..plane
        };
        let groups = &mut self.groups;
        self.columns = self.columns.saturating_sub(column);
        self.first_column += column;
        self.right = moved(self.right);
        self.hazards = self.hazards.from(0, column / PANEL);
        groups.right_scales = moved(groups.right_scales);
        groups.right_zeros = moved(groups.right_zeros);
        groups.column_sums = groups.column_sums.map(moved);
        self.destination = self.destination.map(moved);
        if const { K::ARE_PARTS }
            && let Some(multipliers) = &mut self.multipliers
        {
            multipliers.of_first = moved(multipliers.of_first);
            multipliers.of_second = moved(multipliers.of_second);
            multipliers.second_factors = moved(multipliers.second_factors);
        }
        self.results = self.results.wrapping_add(column);
        groups.carried = groups.carried.map(|sums| sums.wrapping_add(column));
        groups.unscaled =
            groups.unscaled.map(|sums| UnscaledSums { at: sums.at.wrapping_add(column), ..sums });
    }
}

/// An indirection buffer, through which the windows of a convolution are read where they lie.
#[derive(Clone, Copy)]
pub(crate) struct RunTable {
    /// For each run along `k` in turn, the address of each row. [`SPARE_ROWS`](super::SPARE_ROWS)
    /// more addresses of runs follow the last.
    pub(crate) addresses: *const *const u8,
    /// The steps in a run.
    pub(crate) steps: usize,
    /// How many steps past its address each run starts. For [grouped](Words::ARE_GROUPED) floats, that of
    /// the job's first column, which must start a panel.
    pub(crate) shift: usize,
    /// For each run, the step of the right side that it starts at. If this is null, they follow one another.
    pub(crate) right_starts: *const usize,
}

/// What the parts of a block format need beside [`Groups`]. The right scales of those are the float
/// factors of the first term.
#[derive(Clone, Copy)]
pub(crate) struct Multipliers {
    pub(crate) parts: Parts,
    pub(crate) grouping: Grouping,
    /// The integer multiplier of each part, in the first term and in the second.
    pub(crate) of_first: Plane,
    pub(crate) of_second: Plane,
    /// The float factors of the second term.
    pub(crate) second_factors: Plane,
    /// Room for the accumulators of a register tile, between the parts of a group.
    pub(crate) group_sums: *mut u8,
}

/// What integers need beside their words. Each plane has a row for each group.
#[derive(Clone, Copy)]
pub(crate) struct Groups {
    /// The steps in each group but the last.
    pub(crate) steps: usize,
    pub(crate) left_scales: Plane,
    pub(crate) right_scales: Plane,
    pub(crate) left_zeros: Plane,
    pub(crate) right_zeros: Plane,
    /// `Σ a`, or the whole term `-zb Σ a` if all columns have one zero point.
    pub(crate) row_sums: Plane,
    /// Whether `zb` is 0 throughout. The rows then have no sums.
    pub(crate) is_symmetric: bool,
    /// `Σ (b - zb)`, unless the job is to leave out the correction for the left zero points.
    pub(crate) column_sums: Option<Plane>,
    /// The sums of earlier k blocks in the job's one group, laid out as the results are.
    pub(crate) carried: Option<*const i32>,
    /// If present, the sums go here, and the results are not touched.
    pub(crate) unscaled: Option<UnscaledSums>,
}

/// Room for exact sums. Those of each group are laid out as the results are.
#[derive(Clone, Copy)]
pub(crate) struct UnscaledSums {
    pub(crate) at: *mut i32,
    /// The elements from the sums of one group to those of the next.
    pub(crate) group_stride: usize,
}

impl UnscaledSums {
    #[inline(always)]
    pub(super) fn of_group(self, group: usize) -> *mut i32 {
        self.at.wrapping_add(group * self.group_stride)
    }
}

impl Groups {
    /// For floats, which read none of it.
    pub(crate) const NONE: Self = {
        let none = Plane::NONE;
        Self {
            steps: 0,
            left_scales: none,
            right_scales: none,
            left_zeros: none,
            right_zeros: none,
            row_sums: none,
            is_symmetric: false,
            column_sums: None,
            carried: None,
            unscaled: None,
        }
    };
}
