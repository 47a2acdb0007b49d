//! The inner loops of a register tile.
//!
//! A step has two *halves* where one instruction cannot multiply a whole word: the low and the high
//! nibbles of its bytes, or the two halves of a backend that spreads bytes to `i16`.

use super::shapes::WIDEST_PANELS;
use super::tile::{Sums, Tile};
use super::{RunTable, Words};
use crate::dot::WORD_BYTES;
use crate::dot::panel::{PANEL, ROW_BYTES};
use crate::dot::side::Plane;
use crate::simd::{self, Int, RoutineSimd};
use crate::tile::fold::lane_numbers;
use crate::types::scratch::IS_SMALL;
use core::ops::Range;

/// How many bytes ahead a tile of one or two rows prefetches its panels, which it reads only once.
/// The panels of a tile share this distance.
const PREFETCH_BYTES: usize = 8192;
/// The same for a tile of [`WIDEST_PANELS`]. Its many streams keep memory busy with less, and any
/// prefetch past the end of a panel is wasted.
const WIDE_PREFETCH_BYTES: usize = 2048;
/// The steps of floats for each test of the loop, where a step is so short that the test counts.
const UNROLLED: usize = 4;
/// The words of a row that one load gives a backend that multiplies by lane.
const LOADED_WORDS: usize = 4;
/// The low nibble of each byte of a word.
const LOW_NIBBLES: i32 = 0x0f0f_0f0f;

/// Some of the halves of a step.
#[derive(Clone, Copy)]
struct Halves {
    first: usize,
    count: usize,
}

/// Where a step finds the word of each row.
#[derive(Clone, Copy)]
enum LeftWords<'a, T, const R: usize> {
    /// At so many bytes from the start of the row.
    At(&'a [*const u8; R], isize),
    /// In a lane of a vector that has been loaded. That for a second half is the next lane.
    InLane(&'a [T; R], usize),
}

impl<S: RoutineSimd, const R: usize, const V: usize> Tile<'_, S, R, V> {
    /// Adds the products of some steps. If the job has a table of runs, that gives the rows.
    ///
    /// # Safety
    /// `rows` or the table, and the job's panels, must have the steps. With a table they must be all of
    /// the job's, and with integers at least one.
    #[inline(always)]
    pub(super) unsafe fn add_runs<K: Words>(
        &self,
        sums: &mut Sums<S, R, V>,
        mut rows: [*const u8; R],
        Range { start: mut step, end }: Range<usize>,
    ) {
        let job = self.job;
        if const { !K::IS_FLOAT && (IS_SMALL || !K::ARE_SIGNED) } {
            // SAFETY: only floats and signed bytes have tables.
            return unsafe { self.add_run::<K>(sums, &rows, [step; 2], end - step) };
        }
        // Without a table, all the steps are one run.
        let one_run = RunTable {
            addresses: core::ptr::null(),
            steps: end - step,
            shift: step,
            right_starts: core::ptr::null(),
        };
        let RunTable { mut addresses, steps: run_steps, shift, mut right_starts, .. } =
            job.runs.unwrap_or(one_run);
        while step < end {
            if !addresses.is_null() {
                // SAFETY: the table has each row of the job for each run, and the spare ones after.
                unsafe { each!(r < R => rows[r] = *addresses.add(self.first_row + r)) }
                addresses = addresses.wrapping_add(job.rows);
            }
            let mut right_start = step;
            if K::IS_FLOAT && !right_starts.is_null() {
                // SAFETY: the table has a start for each run.
                right_start = unsafe { *right_starts };
                right_starts = right_starts.wrapping_add(1);
            }
            // SAFETY: the rows have a run from their start, and the panels have one from theirs.
            unsafe { self.add_run::<K>(sums, &rows, [shift, right_start], run_steps) };
            step = self.s.opaque(step + run_steps);
        }
    }

    /// Adds some neighbouring steps, in the way that suits the kind of word and the backend.
    ///
    /// # Safety
    /// As for [`add_steps`](Self::add_steps).
    #[inline(always)]
    unsafe fn add_run<K: Words>(
        &self,
        sums: &mut Sums<S, R, V>,
        rows: &[*const u8; R],
        starts: [usize; 2],
        steps: usize,
    ) {
        // SAFETY: the contracts are the same, and each call gets some of the caller's steps.
        unsafe {
            if const { K::ARE_GROUPED } {
                self.add_grouped_steps(sums, rows, starts, steps);
            } else if const { K::ARE_PAIRS } {
                self.add_pairs(sums, rows, starts, steps);
            } else if const { !K::IS_FLOAT && Self::takes_squares::<K>() } {
                self.add_squares::<K>(sums, rows, starts, steps / 2);
                if steps % 2 == 1 {
                    self.add_steps::<K>(sums, rows, starts.map(|start| start + steps - 1), 1);
                }
            } else {
                self.add_steps::<K>(sums, rows, starts, steps);
            }
        }
    }

    /// Adds one run of floats, of which each `steps` neighbouring columns have their own. A vector of a
    /// row has the runs of all its columns, and a permute gives each lane its word for a step.
    ///
    /// # Safety
    /// `steps` must be a power of two. Each row must have a float for each column, from `first_column`
    /// past its address, and the job's panels must have the steps.
    #[inline(always)]
    unsafe fn add_grouped_steps(
        &self,
        sums: &mut Sums<S, R, V>,
        rows: &[*const u8; R],
        [first_column, right_start]: [usize; 2],
        steps: usize,
    ) {
        let s = self.s;
        let column = first_column + self.job.first_column;
        let own_lanes = s.truncate_f32(lane_numbers::<S, f32>(s, 0));
        let first_lanes = own_lanes & s.i32(-(steps as i32));
        let mut step = 0;
        while step < steps {
            each!(v < V => {
                let run_start = (column + v * S::LANES) & !(steps - 1);
                // SAFETY: the caller vouches for this step of the panels, and for the runs of each row.
                unsafe {
                    let weights = [self.of_columns(self.job.right.from(right_start + step, 0), v)];
                    each!(r < R => {
                        let runs = rows[r].add(WORD_BYTES * run_start);
                        let words = match steps < S::LANES {
                            true => s.permute(simd::load(s, runs, 0), first_lanes + s.i32(step as i32)),
                            false => self.splat(runs.add(WORD_BYTES * step)),
                        };
                        s.add_products(core::array::from_mut(&mut sums[r][v]), words, &weights);
                    });
                }
            });
            step = s.opaque(step + 1);
        }
    }

    /// Adds the products of `steps` steps, from the step that `starts` gives for each side.
    ///
    /// # Safety
    /// `steps` must be at least 1, and `rows` and the job's panels must have those steps.
    #[inline(always)]
    pub(super) unsafe fn add_steps<K: Words>(
        &self,
        sums: &mut Sums<S, R, V>,
        rows: &[*const u8; R],
        starts: [usize; 2],
        steps: usize,
    ) {
        let has_halves = K::ARE_NIBBLES || !K::IS_FLOAT && !K::ARE_SMALL && S::SPREADS_BYTES;
        let count = if has_halves { 2 } else { 1 };
        // SAFETY: the contract is the same.
        unsafe {
            // Without registers to keep the words between their halves, each half takes a pass.
            if const { S::LANES == 4 && S::REGISTERS == 16 } {
                each!(first < count => {
                    self.add_halves::<K>(sums, rows, starts, steps, Halves { first, count: 1 })
                });
            } else {
                self.add_halves::<K>(sums, rows, starts, steps, Halves { first: 0, count });
            }
        }
    }

    /// One pass over the steps, which adds some halves of each.
    ///
    /// # Safety
    /// As for [`add_steps`](Self::add_steps).
    #[inline(always)]
    unsafe fn add_halves<K: Words>(
        &self,
        sums: &mut Sums<S, R, V>,
        rows: &[*const u8; R],
        [left_start, right_start]: [usize; 2],
        mut steps: usize,
        halves: Halves,
    ) {
        let (s, job) = (self.s, self.job);
        let mut left_offset = job.left.k_stride * left_start as isize;
        let mut right = job.right.from(right_start, 0);
        let left_end = left_offset + job.left.k_stride * steps as isize;

        // The full tiles of AVX2 are unrolled, if their rows are dense.
        if const { K::IS_FLOAT && S::LANES == 8 && R * V >= 12 }
            && job.left.k_stride == WORD_BYTES as isize
            && steps >= UNROLLED
        {
            let last_offset = left_end - (WORD_BYTES * UNROLLED) as isize;
            loop {
                each!(i < UNROLLED => {
                    let offset = left_offset + WORD_BYTES as isize * i as isize;
                    // SAFETY: at least `UNROLLED` of the caller's steps are left.
                    right = unsafe { self.add_step::<K>(sums, LeftWords::At(rows, offset), right, halves) };
                });
                left_offset = s.opaque(left_offset as usize + WORD_BYTES * UNROLLED) as isize;
                if left_offset > last_offset {
                    break;
                }
            }
            steps %= UNROLLED;
            if steps == 0 {
                return;
            }
        }
        // One load of a dense row serves several steps. Squares take all but a last odd step.
        let loaded_steps = LOADED_WORDS / halves.count;
        if const { S::MULTIPLIES_BY_LANE && (K::IS_FLOAT || !Self::takes_squares::<K>()) }
            && (!K::IS_FLOAT || job.left.k_stride == WORD_BYTES as isize)
        {
            macro_rules! add_loaded_steps {
                ($k_stride:expr) => {{
                    right.k_stride = $k_stride;
                    let end = left_offset + (WORD_BYTES * LOADED_WORDS * (steps / loaded_steps)) as isize;
                    while left_offset != end {
                        let mut words = [s.i32(0); R];
                        // SAFETY: each row has `loaded_steps` more steps, whose words follow one another.
                        unsafe {
                            each!(r < R => words[r] = simd::load(s, rows[r].offset(left_offset), 0));
                            // The lane is a part of the instruction, and the optimizer would not unroll so long a loop.
                            steps_from_lanes!(words, 0 1 2 3);
                        }
                        left_offset = s.opaque(left_offset as usize + WORD_BYTES * LOADED_WORDS) as isize;
                    }
                }};
            }
            macro_rules! steps_from_lanes {
                ($words:ident, $($lane:literal)*) => {$(if $lane % halves.count == 0 {
                    right = self.add_step::<K>(sums, LeftWords::InLane(&$words, $lane), right, halves);
                })*};
            }
            // In packed panels, each load has its step as a constant offset.
            if const { R > 2 } && right.k_stride == ROW_BYTES as isize {
                add_loaded_steps!(ROW_BYTES as isize)
            } else {
                add_loaded_steps!(job.right.k_stride)
            }
            steps %= loaded_steps;
            if steps == 0 {
                return;
            }
        }
        loop {
            // SAFETY: at least one of the caller's steps is left.
            right = unsafe {
                self.add_step::<K>(sums, LeftWords::At(rows, left_offset), right, halves)
            };
            left_offset = s.opaque((left_offset + job.left.k_stride) as usize) as isize;
            steps = s.opaque(steps - 1);
            // Floats may be broadcast along `k`, with a stride of 0. Integers are always arranged,
            // so their offset can count the steps, which saves a register.
            let is_done = if K::IS_FLOAT { steps == 0 } else { left_offset == left_end };
            if is_done {
                break;
            }
        }
    }

    /// Adds some halves of one step, and returns the next step of the right side.
    ///
    /// # Safety
    /// Each row must have a step where `left` says, and `right` must be at a step of the panels.
    #[inline(always)]
    unsafe fn add_step<K: Words>(
        &self,
        sums: &mut Sums<S, R, V>,
        left: LeftWords<'_, S::I32, R>,
        right: Plane,
        halves: Halves,
    ) -> Plane {
        let s = self.s;
        self.prefetch_right::<K>(right);
        each!(nth < halves.count => {
            let half = halves.first + nth;
            let mut columns = [s.i32(0); V];
            // SAFETY: the caller vouches for this step of the panels.
            each!(v < V => columns[v] = match unsafe { self.of_columns(right, v) } {
                words if K::ARE_NIBBLES => words.shift_right(4 * half as u32) & s.i32(LOW_NIBBLES),
                words if K::IS_FLOAT || K::ARE_SMALL => words,
                words => s.right_bytes(words, half, K::ARE_SIGNED),
            });
            match left {
                LeftWords::At(rows, mut offset) => {
                    if half != 0 {
                        offset = s.opaque((offset + self.job.half_offset) as usize) as isize;
                    }
                    each!(r < R => {
                        // SAFETY: the caller vouches for this step of the row, with a word for each half.
                        let word = unsafe { self.splat(rows[r].wrapping_offset(offset)) };
                        self.add_word::<K>(&mut sums[r], word, &columns);
                    });
                }
                LeftWords::InLane(words, lane) if K::IS_FLOAT => {
                    each!(r < R => s.add_products(&mut sums[r], s.lane(words[r], lane), &columns));
                }
                // Small codes are the same numbers whether or not they are signed.
                LeftWords::InLane(words, lane) => each!(r < R, v < V => {
                    let (left, is_signed) = ((words[r], lane + half), K::ARE_SIGNED || K::ARE_SMALL);
                    sums[r][v] = s.dot_bytes_by_lane(sums[r][v], left, columns[v], is_signed);
                }),
            }
        });
        Plane { at: simd::settled(right.from(1, 0).at), ..right }
    }

    /// Adds to the sums of a row the products of its word with those of the columns.
    #[inline(always)]
    fn add_word<K: Words>(&self, sums: &mut [S::I32; V], word: S::I32, columns: &[S::I32; V]) {
        let s = self.s;
        if const { K::IS_FLOAT } {
            s.add_products(sums, word, columns);
        } else if const { K::ARE_SMALL } {
            each!(v < V => sums[v] = s.ints_in_turn(s.dot_nibbles(sums[v], word, columns[v])));
        } else {
            // The optimizer would first add the products of both halves, and lack the registers for those.
            each!(v < V => sums[v] = s.ints_in_turn(s.dot_bytes(sums[v], word, columns[v], K::ARE_SIGNED)));
        }
    }

    /// Prefetches the share of the right side that goes with one step.
    #[inline(always)]
    pub(super) fn prefetch_right<K: Words>(&self, right: Plane) {
        if K::ARE_PARTS || V == 1 && R > 2 {
            // Parts have just been unpacked, so they are in the cache. One vector of columns has a
            // load for each multiplication, and so no time for another.
        } else if R <= 2 {
            let panels = (V * S::LANES).div_ceil(PANEL);
            let distance =
                if panels < WIDEST_PANELS { PREFETCH_BYTES } else { WIDE_PREFETCH_BYTES } / panels;
            each!(panel < V * S::LANES / PANEL => {
                self.s.prefetch(right.from(0, panel).at.wrapping_add(distance))
            });
        } else {
            self.s.prefetch_far(self.prefetch.next_address());
        }
    }

    /// Whether a tile of integers goes by [`add_squares`](Self::add_squares).
    const fn takes_squares<K: Words>() -> bool {
        S::MULTIPLIES_SQUARES && !K::ARE_NIBBLES && R.is_multiple_of(2)
    }

    /// Adds `pairs` of steps of bytes, for two rows at a time, as `i8mm` does.
    ///
    /// # Safety
    /// `rows` and the job's panels must have the steps from their `starts`, and their words must be bytes.
    #[inline(always)]
    unsafe fn add_squares<K: Words>(
        &self,
        sums: &mut Sums<S, R, V>,
        rows: &[*const u8; R],
        [left_start, right_start]: [usize; 2],
        pairs: usize,
    ) {
        let s = self.s;
        // Replaces each `$pair` of accumulators, which are vector `$v` of the rows `$r` and `$r + 1`.
        macro_rules! each_pair {
            (|$r:ident, $v:ident, $pair:ident| $next:expr) => {
                each!($v < V, nth < R / 2 => {
                    let $r = 2 * nth;
                    let $pair = [sums[$r][$v], sums[$r + 1][$v]];
                    [sums[$r][$v], sums[$r + 1][$v]] = $next;
                })
            };
        }
        each_pair!(|r, v, pair| s.squared(pair, false));
        let mut step = 0;
        while step < 2 * pairs {
            let first = self.job.right.from(right_start + step, 0);
            let second = first.from(1, 0);
            // SAFETY: both sides have these two steps, which follow one another in each row.
            unsafe {
                let left = |r: usize| {
                    rows[r]
                        .add(WORD_BYTES * (left_start + step))
                        .cast::<[i32; 2]>()
                        .read_unaligned()
                };
                each_pair!(|r, v, pair| s.dot_squares(
                    pair,
                    [left(r), left(r + 1)],
                    [self.of_columns(first, v), self.of_columns(second, v)],
                    K::ARE_SIGNED
                ));
            }
            step = s.opaque(step + 2);
        }
        each_pair!(|r, v, pair| s.squared(pair, true));
    }
}
