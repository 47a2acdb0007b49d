//! Multiplies rows of the left operand by panels, a tile of results at a time, in registers.
//!
//! Floats and integers differ only in what multiplies two 32-bit words. Over a group of integers,
//! `Σ (a - za)(b - zb) = Σ ab - zb Σ a - za Σ (b - zb)`, in wrapping arithmetic.

use super::panel::PANEL;
use super::side::Plane;
use crate::simd::{self, Int, RoutineSimd};
use crate::types::format::{Grouping, Parts};
use crate::types::scratch::IS_SMALL;

/// How far ahead a few rows ask for their panels, which they read only once. Those of a tile share it.
const PREFETCH: usize = 8192;
/// Weights of more bytes than this come from memory, which is fastest with few streams. One panel alone
/// would wait for its own sums.
const CACHED: isize = 2 << 20;
/// The steps of floats for each test of the loop, where a step is so short that the test counts.
const UNROLLED: usize = 4;
/// The most rows that a tile has beyond those of its job. Integer results must have room for them.
pub(super) const SPARE_ROWS: usize = 6;

/// All that a microkernel reads and writes. Each plane must cover the rows, panels and steps.
#[derive(Clone, Copy)]
pub(super) struct Job {
    pub(super) rows: usize,
    pub(super) panels: usize,
    /// Whether the second half of the last panel is padding, whose results need not be written.
    pub(super) ends_in_half: bool,
    pub(super) steps: usize,
    pub(super) left: Plane,
    /// For floats, in the place of its rows: the address of each row for each run of so many steps.
    pub(super) runs: Option<(*const *const u8, usize)>,
    /// What is prefetched for each row and panel.
    pub(super) destination: Option<Plane>,
    /// The bytes from the left word for the first half of a step to that for the second.
    pub(super) half: isize,
    pub(super) right: Plane,
    pub(super) results: *mut f32,
    /// The elements from one row of results to the next.
    pub(super) pitch: usize,
    /// Whether the results hold what this is added to.
    pub(super) resumes: bool,
    /// Whether the right side is weights, which are read once and followed by more.
    pub(super) looks_ahead: bool,
    /// Otherwise the bytes from each of its words to what is prefetched for the next job.
    pub(super) next: isize,
    pub(super) groups: Groups,
    /// For a block format. Each of `groups` is then a part, but for the scales and zero points of the rows.
    pub(super) multipliers: Option<Multipliers>,
}

impl Job {
    /// Whether each part is a group of its own with one term, and each row has a scale for it and no
    /// zero point. The tests for all else would take a fifth of the instructions.
    pub(super) fn is_plain(&self) -> bool {
        self.multipliers.is_some_and(|Multipliers { parts, grouping, .. }| {
            !parts.has_multiplier && !parts.has_second && grouping.per_scale == 1
        }) && self.groups.column_sums.is_none()
            && self.groups.unscaled.is_none()
            && self.groups.scales[0].n_stride == 4
    }

    /// Tells the optimizer so.
    #[inline(always)]
    fn make_plain(&mut self) {
        if let Some(Multipliers { parts, grouping, .. }) = &mut self.multipliers {
            (parts.has_multiplier, parts.has_second) = (false, false);
            *grouping = Grouping { per_group: 1, per_scale: 1, left_of_scale: 1 };
        }
        (self.groups.column_sums, self.groups.unscaled) = (None, None);
        (self.groups.scales[0].n_stride, self.destination) = (4, None);
    }
}

#[derive(Clone, Copy)]
pub(super) struct Multipliers {
    pub(super) parts: Parts,
    pub(super) grouping: Grouping,
    /// The multipliers of the first term and of the second, and the factors of that.
    pub(super) planes: [Plane; 3],
    /// Room for the sums of a tile.
    pub(super) totals: *mut u8,
}

/// What integers need beside their words. The planes of rows have room for the spare ones.
#[derive(Clone, Copy)]
pub(super) struct Groups {
    /// The steps in each but the last.
    pub(super) steps: usize,
    pub(super) scales: [Plane; 2],
    pub(super) zeros: [Plane; 2],
    /// If all columns have one zero point, `-zb Σ a` as a whole.
    pub(super) row_sums: Plane,
    pub(super) column_sums: Option<Plane>,
    /// Sums that the one group goes on from, laid out as the results are.
    pub(super) carried: Option<*const i32>,
    /// Where each group's sums go in the place of being scaled, and the elements to the next group's.
    pub(super) unscaled: Option<(*mut i32, usize)>,
}

impl Groups {
    /// For floats.
    pub(super) const NONE: Self = {
        let none = Plane { at: core::ptr::null(), k_stride: 0, n_stride: 0 };
        Self {
            steps: 0,
            scales: [none; 2],
            zeros: [none; 2],
            row_sums: none,
            column_sums: None,
            carried: None,
            unscaled: None,
        }
    };
}

/// A kind of word.
pub(super) trait Words {
    const IS_FLOAT: bool = false;
    const ARE_NIBBLES: bool = false;
    /// Whether the right side is below 128, and its products are summed as those of nibbles are.
    const ARE_SMALL: bool = Self::ARE_NIBBLES;
    const ARE_PARTS: bool = false;
    /// Whether the job [is plain](Job::is_plain).
    const IS_PLAIN: bool = false;
}

pub(super) enum Floats {}
pub(super) enum Bytes {}
pub(super) enum Nibbles {}
/// The bytes of a block format.
pub(super) enum Unpacked<const ARE_SMALL: bool, const IS_PLAIN: bool> {}

impl<const ARE_SMALL: bool, const IS_PLAIN: bool> Words for Unpacked<ARE_SMALL, IS_PLAIN> {
    const IS_PLAIN: bool = IS_PLAIN;
    const ARE_SMALL: bool = ARE_SMALL;
    const ARE_PARTS: bool = true;
}

impl Words for Floats {
    const IS_FLOAT: bool = true;
}

impl Words for Bytes {}

impl Words for Nibbles {
    const ARE_NIBBLES: bool = true;
}

/// Runs a job, in the largest tiles that the backend's registers hold.
#[inline(always)]
pub(super) unsafe fn multiply<S: RoutineSimd, K: Words>(s: S, job: &Job) {
    let mut column = 0;
    macro_rules! tiles {
        ($vectors:literal by $($rows:literal from $least:literal),*) => {{
            let mut row = 0;
            $(if let $least.. = job.rows.saturating_sub(row) {
                // SAFETY: the job has the panels and the first row.
                row = s.out_of_line(#[inline(always)] move || unsafe { run_rows::<S, K, $rows, $least, $vectors>(s, job, row, column) });
            })*
            column += $vectors * S::LANES;
            let _ = (row, column);
        }};
    }
    while column < job.panels * PANEL {
        let left = job.panels - column / PANEL;
        if const { S::LANES == 16 && K::ARE_PARTS } {
            match left {
                4.. => tiles!(4 by 6 from 5, 4 from 3, 2 from 1),
                2.. => tiles!(2 by 6 from 1),
                _ => tiles!(1 by 6 from 1),
            }
        } else if const { S::LANES == 8 && K::ARE_PARTS } {
            tiles!(2 by 4 from 3, 2 from 1);
        } else if const { S::LANES == 16 } {
            match left {
                2.. if job.rows == 1
                    && job.looks_ahead
                    && job.right.n_stride * job.panels as isize >= CACHED =>
                {
                    tiles!(2 by 1 from 1)
                }
                // Words that are taken apart need registers too.
                4.. if K::ARE_NIBBLES => tiles!(4 by 4 from 3, 2 from 2, 1 from 1),
                3 if K::ARE_NIBBLES => tiles!(2 by 8 from 5, 4 from 2, 1 from 1),
                4 | 7.. => tiles!(4 by 6 from 5, 4 from 3, 2 from 2, 1 from 1),
                3 | 5 | 6 => tiles!(3 by 8 from 5, 4 from 2, 1 from 1),
                2 => tiles!(2 by 8 from 5, 4 from 2, 1 from 1),
                _ => tiles!(1 by 8 from 2, 1 from 1),
            }
        } else if const { S::LANES == 8 } {
            match (job.rows, left) {
                (1, 4..) if K::IS_FLOAT => tiles!(8 by 1 from 1),
                (..=2, 2..) => tiles!(4 by 2 from 2, 1 from 1),
                (_, 2) if K::IS_FLOAT && job.ends_in_half => return tiles!(3 by 4 from 1),
                // Integers also need registers for a mask, and for the words that it takes apart.
                _ if K::ARE_NIBBLES || !K::IS_FLOAT && S::SPREADS_BYTES => {
                    tiles!(2 by 4 from 3, 2 from 1)
                }
                _ => tiles!(2 by 6 from 5, 4 from 3, 2 from 1),
            }
        } else if const { S::LANES == 4 && S::REGISTERS == 16 } {
            // Each vector of bytes is taken apart, and should then serve many rows.
            if K::IS_FLOAT || job.rows < 3 {
                tiles!(4 by 2 from 2, 1 from 1)
            } else {
                tiles!(2 by 4 from 1)
            }
        } else if const { S::MULTIPLIES_SQUARES && !K::ARE_NIBBLES } {
            match (job.rows, left) {
                (1, 2..) => tiles!(8 by 1 from 1),
                _ => tiles!(4 by 4 from 3, 2 from 1),
            }
        } else if const { S::LANES == 4 } {
            match (job.rows, left) {
                (1, 2..) => tiles!(8 by 1 from 1),
                _ => tiles!(4 by 5 from 3, 2 from 1),
            }
        } else if IS_SMALL {
            // A microcontroller has no vectors for the compiler to find, and few registers.
            tiles!(2 by 2 from 1);
        } else {
            tiles!(16 by 1 from 1);
        }
    }
}

/// Runs tiles from a row, while `LEAST` rows are left, and gives the row after them.
#[inline(always)]
unsafe fn run_rows<S: RoutineSimd, K: Words, const R: usize, const LEAST: usize, const V: usize>(
    s: S,
    job: &Job,
    mut first: usize,
    column: usize,
) -> usize {
    // Nothing may take the address of the copy, or each store would make a tile read it again.
    let (mut job, span) = (*job, (V * S::LANES / PANEL) as isize);
    if const { K::IS_PLAIN } {
        job.make_plain();
    }
    let within = if const { V * S::LANES < PANEL } { 4 * (column % PANEL) } else { 0 };
    let moved =
        |plane: Plane| Plane { at: plane.from(0, column / PANEL).at.wrapping_add(within), ..plane };
    let Groups { scales, zeros, column_sums, carried, unscaled, .. } = &mut job.groups;
    (job.right, scales[1], zeros[1]) = (moved(job.right), moved(scales[1]), moved(zeros[1]));
    (*column_sums, job.destination) = (column_sums.map(moved), job.destination.map(moved));
    if const { K::ARE_PARTS }
        && let Some(Multipliers { planes, .. }) = &mut job.multipliers
    {
        each!(i < 3 => planes[i] = moved(planes[i]));
    }
    job.results = job.results.wrapping_add(column);
    *carried = carried.map(|sums| sums.wrapping_add(column));
    *unscaled = unscaled.map(|(sums, next)| (sums.wrapping_add(column), next));

    // While these panels serve many rows, the next ones are fetched: one by each tile.
    let (next, mut ahead) = (if job.looks_ahead { job.right.n_stride * span } else { job.next }, 0);
    while job.rows >= first + LEAST {
        let ahead_at = if ahead < span { next.wrapping_add(job.right.n_stride * ahead) } else { 0 };
        Tile::<S, R, V> { s, job: &job, first, least: LEAST, ahead: ahead_at }.run::<K>();
        (first, ahead) = (s.opaque(first + R), ahead + 1);
    }
    first
}

/// `R` rows by `V` vectors of a job whose planes start at its columns. Rows past the job's last
/// repeat that one.
struct Tile<'a, S: RoutineSimd, const R: usize, const V: usize> {
    s: S,
    job: &'a Job,
    first: usize,
    /// How many of its rows the job is sure to have.
    least: usize,
    /// The bytes from each step of the first panel to what is prefetched with it.
    ahead: isize,
}

type Sums<S, const R: usize, const V: usize> = [[<S as simd::Simd>::I32; V]; R];

impl<S: RoutineSimd, const R: usize, const V: usize> Tile<'_, S, R, V> {
    /// The row of the tile that one stands for.
    #[inline(always)]
    fn own(&self, r: usize) -> usize {
        if r < self.least { r } else { r.min(self.job.rows - 1 - self.first) }
    }

    /// A word in each lane.
    #[inline(always)]
    fn splat(&self, at: *const u8) -> S::I32 {
        // SAFETY: the planes of a job cover its tiles.
        self.s.i32(unsafe { at.cast::<i32>().read_unaligned() })
    }

    /// The number of a row in each lane, from a plane that has one for each.
    #[inline(always)]
    fn of_row(&self, plane: Plane, r: usize) -> S::I32 {
        self.splat(plane.at.wrapping_add(4 * self.first).wrapping_add(4 * r))
    }

    /// The numbers of a vector of columns.
    #[inline(always)]
    fn of_columns(&self, plane: Plane, v: usize) -> S::I32 {
        // SAFETY: the plane covers the panel.
        unsafe {
            simd::load(self.s, plane.from(0, v * S::LANES / PANEL).at, v % (PANEL / S::LANES))
        }
    }

    /// The address of a row of the tile, in an array that is laid out as the results are.
    #[inline(always)]
    fn place<T>(&self, array: *const T, r: usize) -> *mut u8 {
        array
            .wrapping_add(self.first * self.job.pitch)
            .wrapping_add(r * self.job.pitch)
            .cast_mut()
            .cast()
    }

    #[inline(always)]
    fn load<T>(&self, array: *const T, r: usize, v: usize) -> S::I32 {
        // SAFETY: the array covers the tile, and an earlier tile of this shape has written it.
        unsafe { simd::load(self.s, self.place(array, r), v) }
    }

    #[inline(always)]
    fn store<T>(&self, array: *mut T, sums: &Sums<S, R, V>) {
        // SAFETY: the array covers the tile.
        each!(r < R, v < V => unsafe { simd::store(self.place(array, r), v, sums[r][v]) });
    }

    #[inline(always)]
    fn run<K: Words>(&self) {
        let (s, job, groups) = (self.s, self.job, &self.job.groups);
        let mut rows = [job.left.at; R];
        each!(r < R => rows[r] = job.left.from(0, self.first).from(0, self.own(r)).at);
        if let Some(plane) = job.destination {
            each!(r < R => s.prefetch_far(plane.from(self.first, 0).from(r, 0).at));
            // A panel of bytes is only a quarter of a cache line.
            if plane.n_stride > PANEL as isize {
                each!(r < R, panel < (V * S::LANES / PANEL).saturating_sub(1) => s.prefetch_far(plane.from(self.first, panel + 1).from(r, 0).at));
            }
        }
        if const { K::IS_FLOAT } {
            let mut sums = [[s.i32(0); V]; R];
            if job.resumes {
                each!(r < R, v < V => sums[r][v] = self.load(job.results, self.own(r), v));
            }
            let ((mut table, len), mut start) =
                (job.runs.unwrap_or((core::ptr::null(), job.steps)), 0);
            while start < job.steps {
                if !table.is_null() {
                    // SAFETY: the table has each row of each run.
                    each!(r < R => rows[r] = unsafe { *table.add(self.first + self.own(r)) });
                    table = table.wrapping_add(job.rows);
                }
                self.add_steps::<K>(&mut sums, &rows, [0, start], len);
                start = s.opaque(start + len);
            }
            // SAFETY: the results cover the rows of the job.
            return each!(r < R, v < V => unsafe { simd::store(self.place(job.results, self.own(r)), v, sums[r][v]) });
        }
        if const { K::ARE_PARTS } {
            let Some(multipliers) = &job.multipliers else { return };
            return self.run_parts::<K>(&rows, multipliers);
        }
        let (mut group, mut start) = (0, 0);
        loop {
            let end = job.steps.min(start + groups.steps);
            let sums = self.sum_integers::<K>(&rows, start..end, 4, [group; 2], 0);
            match groups.unscaled {
                Some((to, next)) => self.store(to.wrapping_add(group * next), &sums),
                None => self.scale(
                    sums,
                    [groups.scales[0].from(group, 0), groups.scales[1].from(group, 0)],
                    job.resumes || group != 0,
                ),
            }
            if end == job.steps {
                return;
            }
            (group, start) = (s.opaque(group + 1), end);
        }
    }

    /// Each group has an exact sum of its parts for each term, which is scaled and added to the results.
    #[inline(always)]
    fn run_parts<K: Words>(
        &self,
        rows: &[*const u8; R],
        &Multipliers { parts, grouping, planes, totals }: &Multipliers,
    ) {
        let (s, groups, Grouping { per_group, per_scale, mut left_of_scale }) =
            (self.s, &self.job.groups, grouping);
        let (mut part, mut first, mut scale, batch) = (0, 0, 0, parts.narrow_steps().unwrap_or(1));
        while part * groups.steps < self.job.steps {
            let steps = part * groups.steps..(part + 1) * groups.steps;
            let mut sums = self.sum_integers::<K>(rows, steps, batch, [scale, part], parts.bias);
            let (own, scales) = (part, groups.scales[0].from(scale, 0));
            part = s.opaque(part + 1);
            if let Some((to, next)) = groups.unscaled {
                self.store(to.wrapping_add(own * next), &sums);
                continue;
            }
            if parts.has_multiplier {
                each!(v < V, r < R => sums[r][v] = sums[r][v] * self.of_columns(planes[0].from(own, 0), v));
            }
            // SAFETY: there is room for the sums, which the first part of a group writes.
            unsafe {
                if !K::IS_PLAIN && own != first {
                    each!(r < R, v < V => sums[r][v] = sums[r][v] + simd::load(s, totals, r * V + v));
                }
                if !K::IS_PLAIN && part - first < per_group {
                    each!(r < R, v < V => simd::store(totals, r * V + v, sums[r][v]));
                    continue;
                }
            }
            self.scale(
                sums,
                [scales, groups.scales[1].from(own, 0)],
                self.job.resumes || first != 0,
            );
            if parts.has_second {
                let (mut sums, zeros) = ([[s.i32(0); V]; R], groups.zeros[0].from(scale, 0));
                while first < part {
                    each!(r < R => {
                        let mut sum = self.of_row(groups.row_sums.from(first, 0), r);
                        if groups.column_sums.is_some() {
                            sum = sum - self.splat(zeros.from(0, self.first + r).at) * s.i32(parts.len as i32);
                        }
                        each!(v < V => sums[r][v] = s.add_short_product(sums[r][v], sum, s.short(self.of_columns(planes[1].from(first, 0), v))));
                    });
                    first = s.opaque(first + 1);
                }
                self.scale(sums, [scales, planes[2].from(own, 0)], true);
            }
            (first, left_of_scale) = (part, left_of_scale - per_group);
            if K::IS_PLAIN || left_of_scale == 0 {
                (scale, left_of_scale) = (scale + 1, per_scale);
            }
        }
    }

    /// The exact sums of a group. Those that are kept narrow take a `batch` of steps at a time.
    #[inline(always)]
    fn sum_integers<K: Words>(
        &self,
        rows: &[*const u8; R],
        mut steps: core::ops::Range<usize>,
        batch: usize,
        group: [usize; 2],
        bias: i32,
    ) -> Sums<S, R, V> {
        if const { !(K::ARE_SMALL && S::SPREADS_BYTES) } {
            let mut sums = self.corrections::<K>(group, bias);
            if const { S::MULTIPLIES_SQUARES && !K::ARE_NIBBLES && R.is_multiple_of(2) } {
                self.add_squares(&mut sums, rows, &mut steps);
            }
            if !S::MULTIPLIES_SQUARES || steps.start < steps.end {
                self.add_steps::<K>(&mut sums, rows, [steps.start; 2], steps.end - steps.start);
            }
            return sums;
        }
        // There is often one batch, and then nothing else needs a register during it.
        let mut sums = self.sum_batch::<K>(rows, &mut steps, batch);
        while steps.start < steps.end {
            // These wait in memory, or the compiler may put the busy ones there.
            let earlier = sums;
            let earlier = core::hint::black_box(&earlier);
            sums = self.sum_batch::<K>(rows, &mut steps, batch);
            each!(r < R, v < V => sums[r][v] = sums[r][v] + earlier[r][v]);
        }
        let corrections = self.corrections::<K>(group, bias);
        each!(r < R, v < V => sums[r][v] = sums[r][v] + corrections[r][v]);
        sums
    }

    /// Takes steps of bytes two at a time, for two rows at a time, and leaves any odd one.
    #[inline(always)]
    fn add_squares(
        &self,
        sums: &mut Sums<S, R, V>,
        rows: &[*const u8; R],
        steps: &mut core::ops::Range<usize>,
    ) {
        let s = self.s;
        macro_rules! each_pair {
            (|$r:ident, $v:ident, $pair:ident| $next:expr) => {
                each!($v < V, half < R / 2 => {
                    let ($r, $pair) = (2 * half, [sums[2 * half][$v], sums[2 * half + 1][$v]]);
                    [sums[$r][$v], sums[$r + 1][$v]] = $next;
                })
            };
        }
        each_pair!(|r, v, pair| s.squared(pair, false));
        while steps.end - steps.start >= 2 {
            let right =
                [self.job.right.from(steps.start, 0), self.job.right.from(steps.start + 1, 0)];
            // SAFETY: the rows have these steps, which follow one another.
            let left = |r: usize| unsafe {
                rows[r].add(4 * steps.start).cast::<[i32; 2]>().read_unaligned()
            };
            each_pair!(|r, v, pair| s.dot_squares(
                pair,
                [left(r), left(r + 1)],
                [self.of_columns(right[0], v), self.of_columns(right[1], v)]
            ));
            steps.start = s.opaque(steps.start + 2);
        }
        each_pair!(|r, v, pair| s.squared(pair, true));
    }

    #[inline(always)]
    fn sum_batch<K: Words>(
        &self,
        rows: &[*const u8; R],
        steps: &mut core::ops::Range<usize>,
        batch: usize,
    ) -> Sums<S, R, V> {
        let (mut sums, count) = ([[self.s.i32(0); V]; R], (steps.end - steps.start).min(batch));
        self.add_steps::<K>(&mut sums, rows, [steps.start; 2], count);
        each!(r < R, v < V => sums[r][v] = self.s.widen_nibble_sums(sums[r][v]));
        steps.start += count;
        sums
    }

    /// Takes at least one step, from one on each side.
    #[inline(always)]
    fn add_steps<K: Words>(
        &self,
        sums: &mut Sums<S, R, V>,
        rows: &[*const u8; R],
        starts: [usize; 2],
        steps: usize,
    ) {
        let halves =
            if K::ARE_NIBBLES || !K::IS_FLOAT && !K::ARE_SMALL && S::SPREADS_BYTES { 2 } else { 1 };
        // Without registers to keep the words between their halves, each half takes a pass.
        if const { S::LANES == 4 && S::REGISTERS == 16 } {
            each!(half < halves => self.add_halves::<K>(sums, rows, starts, steps, [half, 1]));
        } else {
            self.add_halves::<K>(sums, rows, starts, steps, [0, halves]);
        }
    }

    #[inline(always)]
    fn add_halves<K: Words>(
        &self,
        sums: &mut Sums<S, R, V>,
        rows: &[*const u8; R],
        starts: [usize; 2],
        mut steps: usize,
        halves: [usize; 2],
    ) {
        let (s, job) = (self.s, self.job);
        let (mut left, mut right) =
            (job.left.k_stride * starts[0] as isize, job.right.from(starts[1], 0));
        // The rows of integers are arranged, so their position can count the steps.
        let end = left + job.left.k_stride * steps as isize;
        if const { K::IS_FLOAT && S::LANES == 8 && R * V >= 12 }
            && job.left.k_stride == 4
            && steps >= UNROLLED
        {
            let last = end - 4 * UNROLLED as isize;
            while {
                each!(i < UNROLLED => right = self.add_step::<K>(sums, rows, left + 4 * i as isize, right, halves));
                left = s.opaque(left as usize + 4 * UNROLLED) as isize;
                left <= last
            } {}
            steps %= UNROLLED;
            if steps == 0 {
                return;
            }
        }
        while {
            right = self.add_step::<K>(sums, rows, left, right, halves);
            (left, steps) =
                (s.opaque((left + job.left.k_stride) as usize) as isize, s.opaque(steps - 1));
            if K::IS_FLOAT { steps != 0 } else { left != end }
        } {}
    }

    /// Takes some halves of the step that is `left` bytes into each row, and gives the next right one.
    #[inline(always)]
    fn add_step<K: Words>(
        &self,
        sums: &mut Sums<S, R, V>,
        rows: &[*const u8; R],
        left: isize,
        right: Plane,
        [first, halves]: [usize; 2],
    ) -> Plane {
        let (s, job) = (self.s, self.job);
        if K::ARE_PARTS {
            // They have just been unpacked.
        } else if R <= 2 {
            each!(panel < V * S::LANES / PANEL => s.prefetch(right.from(0, panel).at.wrapping_add(PREFETCH / (V * S::LANES).div_ceil(PANEL))));
        } else {
            s.prefetch_far(right.at.wrapping_offset(self.ahead));
        }
        each!(nth < halves => {
            let (half, mut columns) = (first + nth, [s.i32(0); V]);
            each!(v < V => columns[v] = match self.of_columns(right, v) {
                words if K::IS_FLOAT => words,
                words if K::ARE_NIBBLES => words.shift_right(4 * half as u32) & s.i32(0x0f0f_0f0f),
                words if K::ARE_SMALL => words,
                words => s.right_bytes(words, half),
            });
            let left = if half == 0 { left } else { s.opaque((left + job.half) as usize) as isize };
            each!(r < R => {
                let word = self.splat(rows[r].wrapping_offset(left));
                if const { K::IS_FLOAT } {
                    s.add_products(&mut sums[r], word, &columns);
                } else if const { K::ARE_SMALL } {
                    each!(v < V => sums[r][v] = s.dot_nibbles(sums[r][v], word, columns[v]));
                } else {
                    each!(v < V => sums[r][v] = s.dot_bytes(sums[r][v], word, columns[v]));
                }
            });
        });
        Plane { at: simd::settled(right.from(1, 0).at), ..right }
    }

    /// All of a group's sum but `Σ ab`, for its number on each side. Only parts have a `bias`.
    #[inline(always)]
    fn corrections<K: Words>(&self, [of_rows, group]: [usize; 2], bias: i32) -> Sums<S, R, V> {
        let (s, groups, mut sums) = (self.s, &self.job.groups, [[self.s.i32(0); V]; R]);
        let [left, right] = [groups.zeros[0].from(of_rows, 0), groups.zeros[1].from(group, 0)];
        let row_sums = groups.row_sums.from(group, 0);
        let column_sums = groups.column_sums.map(|plane| plane.from(group, 0));
        let bias = s.i32(if K::ARE_SMALL { 0 } else { S::RIGHT_BIAS } - bias);
        if const { K::ARE_PARTS } {
            each!(r < R => sums[r] = [s.add_short_product(s.i32(0), self.of_row(row_sums, r), s.short(bias)); V]);
        } else if right.n_stride == 0 {
            each!(r < R => sums[r] = [self.of_row(row_sums, r); V]);
        } else {
            each!(r < R, v < V => sums[r][v] = (bias - self.of_columns(right, v)) * self.of_row(row_sums, r));
        }
        match column_sums {
            None => {}
            Some(columns) if left.n_stride == 0 => each!(v < V => {
                let term = self.splat(left.at) * self.of_columns(columns, v);
                each!(r < R => sums[r][v] = sums[r][v] - term);
            }),
            Some(columns) => {
                each!(r < R, v < V => sums[r][v] = sums[r][v] - self.of_row(left, r) * self.of_columns(columns, v))
            }
        }
        if !K::ARE_PARTS
            && let Some(carried) = groups.carried
        {
            simd::rarely();
            each!(r < R, v < V => sums[r][v] = sums[r][v] + self.load(carried, r, v));
        }
        sums
    }

    /// Adds `f32(sum) * (row's scale * column's scale)` to each result, or makes it the first.
    #[inline(always)]
    fn scale(&self, mut sums: Sums<S, R, V>, [left, right]: [Plane; 2], resumes: bool) {
        let (s, results) = (self.s, self.job.results);
        macro_rules! scale_by {
            (|$r:ident| $of_row:expr) => {
                each!(v < V, $r < R => {
                    let scale = s.with_bits($of_row) * s.with_bits(self.of_columns(right, v));
                    sums[$r][v] = s.bits(s.int_to_f32(sums[$r][v]) * scale);
                })
            };
        }
        if left.n_stride == 0 {
            scale_by!(|r| self.splat(left.at))
        } else {
            scale_by!(|r| self.of_row(left, r))
        }
        if resumes {
            each!(r < R, v < V => sums[r][v] = s.bits(s.with_bits(self.load(results, r, v)) + s.with_bits(sums[r][v])));
        }
        self.store(results, &sums);
    }
}
