//! Multiplies rows of the left operand by panels, a tile of results at a time, in registers.
//!
//! Floats and integers differ only in what multiplies two 32-bit words. Over a group of integers,
//! `Σ (a - za)(b - zb) = Σ ab - zb Σ a - za Σ (b - zb)`, in wrapping arithmetic.

use super::panel::PANEL;
use super::side::Plane;
use crate::simd::{self, Int, Real, RoutineSimd};

/// How far ahead a few rows ask for each panel, which they read only once.
const PREFETCH: isize = 1024;
/// The most rows that a tile has beyond those of its job. Integer results must have room for them.
pub(super) const SPARE_ROWS: usize = 6;

/// All that a microkernel reads and writes. Each plane must cover the rows, panels and steps.
#[derive(Clone, Copy)]
pub(super) struct Job {
    pub(super) rows: usize,
    pub(super) panels: usize,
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
    pub(super) groups: Groups,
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
        let none = Plane { at: core::ptr::null(), deeper: 0, further: 0 };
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
}

pub(super) enum Floats {}
pub(super) enum Bytes {}
pub(super) enum Nibbles {}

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
    let mut panel = 0;
    macro_rules! tiles {
        ($vectors:literal by $($rows:literal from $least:literal),*) => {{
            let mut row = 0;
            $(if let $least.. = job.rows.saturating_sub(row) {
                // SAFETY: the job has the panels and the first row.
                row = s.out_of_line(#[inline(always)] move || unsafe { run_rows::<S, K, $rows, $vectors>(s, job, row, $least, panel) });
            })*
            let _ = row;
            panel += $vectors * S::LANES / PANEL;
        }};
    }
    while panel < job.panels {
        let left = job.panels - panel;
        if const { S::LANES == 16 } {
            match left {
                4 | 7.. => tiles!(4 by 6 from 5, 4 from 3, 2 from 2, 1 from 1),
                3 | 5 | 6 => tiles!(3 by 8 from 5, 4 from 2, 1 from 1),
                2 => tiles!(2 by 8 from 5, 4 from 2, 1 from 1),
                _ => tiles!(1 by 8 from 2, 1 from 1),
            }
        } else if const { S::LANES == 8 } {
            match (job.rows, left) {
                (1, 4..) if K::IS_FLOAT => tiles!(8 by 1 from 1),
                (..=2, 2..) => tiles!(4 by 2 from 2, 1 from 1),
                _ if K::ARE_NIBBLES => tiles!(2 by 4 from 3, 2 from 1),
                _ => tiles!(2 by 6 from 5, 4 from 3, 2 from 1),
            }
        } else if const { S::LANES == 4 } {
            match (job.rows, left) {
                (1, 2..) => tiles!(8 by 1 from 1),
                _ => tiles!(4 by 5 from 3, 2 from 1),
            }
        } else {
            tiles!(16 by 1 from 1);
        }
    }
}

/// Runs tiles from a row, while `least` rows are left, and gives the row after them.
#[inline(always)]
unsafe fn run_rows<S: RoutineSimd, K: Words, const R: usize, const V: usize>(
    s: S,
    job: &Job,
    mut first: usize,
    least: usize,
    panel: usize,
) -> usize {
    let (mut job, span) = (*job, (V * S::LANES / PANEL) as isize);
    let Groups { scales, zeros, column_sums, carried, unscaled, .. } = &mut job.groups;
    for plane in [&mut job.right, &mut scales[1], &mut zeros[1]]
        .into_iter()
        .chain(column_sums)
        .chain(&mut job.destination)
    {
        *plane = plane.from(0, panel);
    }
    job.results = job.results.wrapping_add(panel * PANEL);
    *carried = carried.map(|sums| sums.wrapping_add(panel * PANEL));
    *unscaled = unscaled.map(|(sums, next)| (sums.wrapping_add(panel * PANEL), next));

    // While these panels serve many rows, the next ones are fetched: one by each tile.
    let mut ahead = span;
    while job.rows >= first + least {
        let ahead_at =
            if job.looks_ahead && ahead < 2 * span { job.right.further * ahead } else { 0 };
        Tile::<S, R, V> { s, job: &job, first, ahead: ahead_at }.run::<K>();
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
    /// The bytes from each step of the first panel to what is prefetched with it.
    ahead: isize,
}

type Sums<S, const R: usize, const V: usize> = [[<S as simd::Simd>::I32; V]; R];

impl<S: RoutineSimd, const R: usize, const V: usize> Tile<'_, S, R, V> {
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
        each!(r < R => rows[r] = job.left.from(0, (self.first + r).min(job.rows - 1)).at);
        if let Some(plane) = job.destination {
            each!(r < R, panel < V * S::LANES / PANEL => s.prefetch_far(plane.from(self.first + r, panel).at));
        }
        if const { K::IS_FLOAT } {
            let (mut sums, last) = ([[s.i32(0); V]; R], job.rows - 1 - self.first);
            if job.resumes {
                each!(r < R, v < V => sums[r][v] = self.load(job.results, r.min(last), v));
            }
            let ((mut table, len), mut start) =
                (job.runs.unwrap_or((core::ptr::null(), job.steps)), 0);
            while start < job.steps {
                if !table.is_null() {
                    // SAFETY: the table has each row of each run.
                    each!(r < R => rows[r] = unsafe { *table.add(self.first + r.min(last)) });
                    table = table.wrapping_add(job.rows);
                }
                self.add_steps::<K>(&mut sums, &rows, [0, start], len);
                start = s.opaque(start + len);
            }
            // SAFETY: the results cover the rows of the job.
            return each!(r < R, v < V => unsafe { simd::store(self.place(job.results, r.min(last)), v, sums[r][v]) });
        }
        let (mut group, mut start) = (0, 0);
        loop {
            let end = job.steps.min(start + groups.steps);
            let mut sums = self.corrections::<K>(groups, group);
            if const { K::ARE_NIBBLES && S::SPREADS_BYTES } {
                while start < end {
                    let mut narrow = [[s.i32(0); V]; R];
                    self.add_steps::<K>(&mut narrow, &rows, [start; 2], (end - start).min(4));
                    each!(r < R, v < V => sums[r][v] = sums[r][v] + s.widen_nibble_sums(narrow[r][v]));
                    start += 4;
                }
            } else {
                self.add_steps::<K>(&mut sums, &rows, [start; 2], end - start);
            }
            match groups.unscaled {
                Some((to, next)) => self.store(to.wrapping_add(group * next), &sums),
                None => self.scale(sums, groups, group),
            }
            if end == job.steps {
                return;
            }
            (group, start) = (s.opaque(group + 1), end);
        }
    }

    /// Takes at least one step, from one on each side.
    #[inline(always)]
    fn add_steps<K: Words>(
        &self,
        sums: &mut Sums<S, R, V>,
        rows: &[*const u8; R],
        starts: [usize; 2],
        mut steps: usize,
    ) {
        let (s, job) = (self.s, self.job);
        let halves = if K::ARE_NIBBLES || !K::IS_FLOAT && S::SPREADS_BYTES { 2 } else { 1 };
        let (mut left, mut right) =
            (job.left.deeper * starts[0] as isize, job.right.from(starts[1], 0));
        while {
            if R <= 2 {
                each!(panel < V * S::LANES / PANEL => s.prefetch(right.from(0, panel).at.wrapping_offset(PREFETCH)));
            } else {
                s.prefetch_far(right.at.wrapping_offset(self.ahead));
            }
            each!(half < halves => {
                let mut columns = [s.i32(0); V];
                each!(v < V => columns[v] = match self.of_columns(right, v) {
                    words if K::IS_FLOAT => words,
                    words if K::ARE_NIBBLES => words.shift_right(4 * half as u32) & s.i32(0x0f0f_0f0f),
                    words => s.right_bytes(words, half),
                });
                each!(r < R => {
                    let word = self.splat(rows[r].wrapping_offset(left + half as isize * job.half));
                    each!(v < V => sums[r][v] = match (sums[r][v], columns[v]) {
                        (sum, column) if K::IS_FLOAT => s.bits(s.with_bits(word).fma(s.with_bits(column), s.with_bits(sum))),
                        (sum, column) if K::ARE_NIBBLES => s.dot_nibbles(sum, word, column),
                        (sum, column) => s.dot_bytes(sum, word, column),
                    });
                });
            });
            (left, right, steps) = (
                s.opaque((left + job.left.deeper) as usize) as isize,
                right.from(1, 0),
                s.opaque(steps - 1),
            );
            steps != 0
        } {}
    }

    /// All of a group's sum but `Σ ab`.
    #[inline(always)]
    fn corrections<K: Words>(&self, groups: &Groups, group: usize) -> Sums<S, R, V> {
        let (s, mut sums) = (self.s, [[self.s.i32(0); V]; R]);
        let [left, right] = [groups.zeros[0].from(group, 0), groups.zeros[1].from(group, 0)];
        let row_sums = groups.row_sums.from(group, 0);
        let column_sums = groups.column_sums.map(|plane| plane.from(group, 0));
        if right.further == 0 {
            each!(r < R => sums[r] = [self.of_row(row_sums, r); V]);
        } else {
            let bias = s.i32(if K::ARE_NIBBLES { 0 } else { S::RIGHT_BIAS });
            each!(r < R, v < V => sums[r][v] = (bias - self.of_columns(right, v)) * self.of_row(row_sums, r));
        }
        match column_sums {
            None => {}
            Some(columns) if left.further == 0 => each!(v < V => {
                let term = self.splat(left.at) * self.of_columns(columns, v);
                each!(r < R => sums[r][v] = sums[r][v] - term);
            }),
            Some(columns) => {
                each!(r < R, v < V => sums[r][v] = sums[r][v] - self.of_row(left, r) * self.of_columns(columns, v))
            }
        }
        if let Some(carried) = groups.carried {
            simd::rarely();
            each!(r < R, v < V => sums[r][v] = sums[r][v] + self.load(carried, r, v));
        }
        sums
    }

    /// Adds `f32(sum) * (row's scale * column's scale)` to each result, or makes it the first.
    #[inline(always)]
    fn scale(&self, mut sums: Sums<S, R, V>, groups: &Groups, group: usize) {
        let (s, results) = (self.s, self.job.results);
        let [left, right] = [groups.scales[0].from(group, 0), groups.scales[1].from(group, 0)];
        macro_rules! scale_by {
            (|$r:ident| $of_row:expr) => {
                each!(v < V, $r < R => {
                    let scale = s.with_bits($of_row) * s.with_bits(self.of_columns(right, v));
                    sums[$r][v] = s.bits(s.int_to_f32(sums[$r][v]) * scale);
                })
            };
        }
        if left.further == 0 {
            scale_by!(|r| self.splat(left.at))
        } else {
            scale_by!(|r| self.of_row(left, r))
        }
        if self.job.resumes || group != 0 {
            each!(r < R, v < V => sums[r][v] = s.bits(s.with_bits(self.load(results, r, v)) + s.with_bits(sums[r][v])));
        }
        self.store(results, &sums);
    }
}
