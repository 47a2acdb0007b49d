//! Multiplies rows of the left operand by panels, a tile of results at a time, in registers.
//!
//! Floats and integers differ only in what multiplies two 32-bit words. Over a group of integers,
//! `Σ (a - za)(b - zb) = Σ ab - zb Σ a - za Σ (b - zb)`, in wrapping arithmetic.

use super::panel::PANEL;
use super::side::Plane;
use crate::simd::{self, Int, Real, RoutineSimd};

/// How far ahead a few rows ask for each panel, which they read only once.
const PREFETCH: isize = 1024;

/// All that a microkernel reads and writes. Each plane must cover the rows, panels and steps.
#[derive(Clone, Copy)]
pub(super) struct Job<'a> {
    pub(super) rows: usize,
    pub(super) panels: usize,
    pub(super) steps: usize,
    pub(super) left: Plane,
    /// The bytes from the left word for the first half of a step to that for the second.
    pub(super) half: isize,
    pub(super) right: Plane,
    pub(super) results: *mut f32,
    /// The elements from one row of results to the next.
    pub(super) pitch: usize,
    /// Whether the results hold what this is added to.
    pub(super) resumes: bool,
    /// For integers.
    pub(super) groups: Option<&'a Groups>,
}

pub(super) struct Groups {
    /// The steps in each but the last.
    pub(super) steps: usize,
    pub(super) scales: [Plane; 2],
    pub(super) zeros: [Plane; 2],
    pub(super) row_sums: Plane,
    pub(super) column_sums: Option<Plane>,
    /// Sums that the one group goes on from, laid out as the results are.
    pub(super) carried: Option<*const i32>,
    /// Where each group's sums go in the place of being scaled, and the elements to the next group's.
    pub(super) unscaled: Option<(*mut i32, usize)>,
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
pub(super) unsafe fn multiply<S: RoutineSimd, K: Words>(s: S, job: &Job<'_>) {
    let mut panel = 0;
    macro_rules! tiles {
        ($vectors:literal by $($rows:literal if $least:pat),*) => {{
            let mut row = 0;
            while row < job.rows {
                row += match job.rows - row {
                    // SAFETY: the job has the panels, and the tile takes only the rows that it has.
                    $($least => { unsafe { Tile::<S, $rows, $vectors>::new(s, job, row, panel) }.run::<K>(); $rows })*
                };
            }
            panel += $vectors * S::LANES / PANEL;
        }};
    }
    while panel < job.panels {
        let left = job.panels - panel;
        if const { S::LANES == 16 } {
            match left {
                4.. => tiles!(4 by 6 if 5.., 4 if 3.., 2 if 2, 1 if _),
                2.. => tiles!(2 by 8 if 5.., 4 if 2.., 1 if _),
                _ => tiles!(1 by 8 if 2.., 1 if _),
            }
        } else if const { S::LANES == 8 } {
            match (job.rows, left) {
                (1, 4..) if K::IS_FLOAT => tiles!(8 by 1 if _),
                (..=2, 2..) => tiles!(4 by 2 if 2.., 1 if _),
                _ if K::ARE_NIBBLES => tiles!(2 by 4 if 3.., 2 if _),
                _ => tiles!(2 by 6 if 5.., 4 if 3.., 2 if _),
            }
        } else if const { S::LANES == 4 } {
            match (job.rows, left) {
                (1, 2..) => tiles!(8 by 1 if _),
                _ => tiles!(4 by 5 if 3.., 2 if _),
            }
        } else {
            tiles!(16 by 1 if _);
        }
    }
}

/// `R` rows by `V` vectors of a job. Rows past the job's last repeat it, and are not stored.
struct Tile<'a, S: RoutineSimd, const R: usize, const V: usize> {
    s: S,
    job: &'a Job<'a>,
    first: usize,
    panel: usize,
}

type Sums<S, const R: usize, const V: usize> = [[<S as simd::Simd>::I32; V]; R];

impl<'a, S: RoutineSimd, const R: usize, const V: usize> Tile<'a, S, R, V> {
    /// # Safety
    /// The job must be sound, and have the first row and `V` vectors from the panel.
    #[inline(always)]
    unsafe fn new(s: S, job: &'a Job<'a>, first: usize, panel: usize) -> Self {
        Self { s, job, first, panel }
    }

    #[inline(always)]
    fn row(&self, r: usize) -> usize {
        (self.first + r).min(self.job.rows - 1)
    }

    /// The number of a row in each lane.
    #[inline(always)]
    fn of_row(&self, plane: Plane, r: usize) -> S::I32 {
        // SAFETY: the plane covers the row.
        self.s.i32(unsafe { plane.from(0, self.row(r)).at.cast::<i32>().read_unaligned() })
    }

    /// The numbers of a vector of columns.
    #[inline(always)]
    fn of_columns(&self, plane: Plane, v: usize) -> S::I32 {
        let panel = plane.from(0, self.panel + v * S::LANES / PANEL);
        // SAFETY: the plane covers the panel.
        unsafe { simd::load(self.s, panel.at, v % (PANEL / S::LANES)) }
    }

    /// The address of a row of the tile, in an array that is laid out as the results are.
    #[inline(always)]
    fn place<T>(&self, array: *const T, r: usize) -> *mut u8 {
        array.wrapping_add(self.row(r) * self.job.pitch + self.panel * PANEL).cast_mut().cast()
    }

    #[inline(always)]
    fn load<T>(&self, array: *const T, r: usize, v: usize) -> S::I32 {
        // SAFETY: the array covers the tile.
        unsafe { simd::load(self.s, self.place(array, r), v) }
    }

    #[inline(always)]
    fn store<T>(&self, array: *mut T, r: usize, row: [S::I32; V]) {
        if self.first + r < self.job.rows {
            // SAFETY: the array covers the tile.
            unsafe { simd::store(self.place(array, r), 0, row) }
        }
    }

    #[inline(always)]
    fn run<K: Words>(&self) {
        let (s, job) = (self.s, self.job);
        if const { K::IS_FLOAT } {
            let mut sums = [[s.i32(0); V]; R];
            if job.resumes {
                each!(r < R, v < V => sums[r][v] = self.load(job.results, r, v));
            }
            self.add_steps::<K>(&mut sums, 0, job.steps);
            return each!(r < R => self.store(job.results, r, sums[r]));
        }
        let Some(groups) = job.groups else { return };
        let (mut group, mut start) = (0, 0);
        while start < job.steps {
            let (mut sums, end) =
                (self.corrections::<K>(groups, group), job.steps.min(start + groups.steps));
            if const { K::ARE_NIBBLES && S::SPREADS_BYTES } {
                while start < end {
                    let mut narrow = [[s.i32(0); V]; R];
                    self.add_steps::<K>(&mut narrow, start, end.min(start + 4));
                    each!(r < R, v < V => sums[r][v] = sums[r][v] + s.widen_nibble_sums(narrow[r][v]));
                    start += 4;
                }
            } else {
                self.add_steps::<K>(&mut sums, start, end);
            }
            match groups.unscaled {
                Some((to, next)) => {
                    each!(r < R => self.store(to.wrapping_add(group * next), r, sums[r]))
                }
                None => self.scale(sums, groups, group),
            }
            (group, start) = (group + 1, end);
        }
    }

    #[inline(always)]
    fn add_steps<K: Words>(&self, sums: &mut Sums<S, R, V>, start: usize, end: usize) {
        let (s, job) = (self.s, self.job);
        let halves = if K::ARE_NIBBLES || !K::IS_FLOAT && S::SPREADS_BYTES { 2 } else { 1 };
        let (mut left, mut right) = (job.left.from(start, 0), job.right.from(start, 0));
        for _ in start..end {
            if R <= 2 {
                for panel in 0..V * S::LANES / PANEL {
                    s.prefetch(right.from(0, self.panel + panel).at.wrapping_offset(PREFETCH));
                }
            }
            for half in 0..halves {
                let mut columns = [s.i32(0); V];
                each!(v < V => columns[v] = match self.of_columns(right, v) {
                    words if K::IS_FLOAT => words,
                    words if K::ARE_NIBBLES => words.shift_right(4 * half as u32) & s.i32(0x0f0f_0f0f),
                    words => s.right_bytes(words, half),
                });
                let left = Plane { at: left.at.wrapping_offset(half as isize * job.half), ..left };
                each!(r < R => {
                    let word = self.of_row(left, r);
                    each!(v < V => sums[r][v] = match (sums[r][v], columns[v]) {
                        (sum, column) if K::IS_FLOAT => s.bits(s.with_bits(word).fma(s.with_bits(column), s.with_bits(sum))),
                        (sum, column) if K::ARE_NIBBLES => s.dot_nibbles(sum, word, column),
                        (sum, column) => s.dot_bytes(sum, word, column),
                    });
                });
            }
            (left, right) = (left.from(1, 0), right.from(1, 0));
        }
    }

    /// All of a group's sum but `Σ ab`.
    #[inline(always)]
    fn corrections<K: Words>(&self, groups: &Groups, group: usize) -> Sums<S, R, V> {
        let (s, mut sums) = (self.s, [[self.s.i32(0); V]; R]);
        let (left, right, row_sums) = (
            groups.zeros[0].from(group, 0),
            groups.zeros[1].from(group, 0),
            groups.row_sums.from(group, 0),
        );
        let bias = s.i32(if K::ARE_NIBBLES { 0 } else { S::RIGHT_BIAS });
        if right.further == 0 {
            let zero = bias - self.of_columns(right, 0);
            each!(r < R => sums[r] = [zero * self.of_row(row_sums, r); V]);
        } else {
            each!(r < R, v < V => sums[r][v] = (bias - self.of_columns(right, v)) * self.of_row(row_sums, r));
        }
        match groups.column_sums.map(|plane| plane.from(group, 0)) {
            None => {}
            Some(columns) if left.further == 0 => each!(v < V => {
                let term = self.of_row(left, 0) * self.of_columns(columns, v);
                each!(r < R => sums[r][v] = sums[r][v] - term);
            }),
            Some(columns) => {
                each!(r < R, v < V => sums[r][v] = sums[r][v] - self.of_row(left, r) * self.of_columns(columns, v))
            }
        }
        if let Some(carried) = groups.carried {
            each!(r < R, v < V => sums[r][v] = sums[r][v] + self.load(carried, r, v));
        }
        sums
    }

    /// Adds `f32(sum) * (row's scale * column's scale)` to each result, or makes it the first.
    #[inline(always)]
    fn scale(&self, mut sums: Sums<S, R, V>, groups: &Groups, group: usize) {
        let (s, results) = (self.s, self.job.results);
        let (left, right) = (groups.scales[0].from(group, 0), groups.scales[1].from(group, 0));
        each!(r < R, v < V => {
            let scale = s.with_bits(self.of_row(left, r)) * s.with_bits(self.of_columns(right, v));
            sums[r][v] = s.bits(s.int_to_f32(sums[r][v]) * scale);
        });
        if self.job.resumes || group != 0 {
            each!(r < R, v < V => sums[r][v] = s.bits(s.with_bits(self.load(results, r, v)) + s.with_bits(sums[r][v])));
        }
        each!(r < R => self.store(results, r, sums[r]));
    }
}
