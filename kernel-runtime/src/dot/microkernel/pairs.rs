//! The inner loop for bytes whose products are summed in `i16` before they are widened.
//!
//! A step takes three instructions for each vector, and two steps that share their widening take five.
//! The [hazards](Hazard) of the weights say where either would be wrong.

use super::Pairs;
use super::tile::{Sums, Tile};
use crate::dot::WORD_BYTES;
use crate::dot::hazard::Hazard;
use crate::dot::panel::{PANEL, ROW_BYTES};
use crate::dot::side::Plane;
use crate::simd::{self, RoutineSimd};

/// The first byte of each pair in a word.
const FIRST_BYTES: i32 = 0x00ff_00ff;

impl<S: RoutineSimd, const R: usize, const V: usize> Tile<'_, S, R, V> {
    /// Adds the products of `steps` steps, from the step that `starts` gives for each side.
    ///
    /// # Safety
    /// `rows` and the job's panels and hazards must have those steps, of which there is at least one. The
    /// words of a row must follow one another.
    #[inline(always)]
    pub(super) unsafe fn add_pairs(
        &self,
        sums: &mut Sums<S, R, V>,
        rows: &[*const u8; R],
        [left_start, right_start]: [usize; 2],
        steps: usize,
    ) {
        // Only packed weights have hazards, and the steps of their panels follow one another.
        let mut right =
            Plane { k_stride: ROW_BYTES as isize, ..self.job.right }.from(right_start, 0);
        let mut hazards = self.job.hazards.from(right_start, 0);
        let mut offset = WORD_BYTES * left_start;
        let last = offset + WORD_BYTES * (steps - 1);
        macro_rules! advance {
            ($steps:literal) => {
                right.at = simd::settled(right.from($steps, 0).at);
                hazards.at = hazards.at.wrapping_add($steps);
                offset = self.s.opaque(offset + WORD_BYTES * $steps);
            };
        }
        while offset <= last {
            // SAFETY: each step up to `last` is one of the caller's.
            unsafe {
                // The optimizer must not see that the broadcasts read the same words, or it would move them
                // from these registers, which takes the vector units.
                while offset < last
                    && self
                        .hazard(hazards)
                        .allows_two_steps(bits_of_two_steps(rows, self.s.opaque(offset)))
                {
                    self.add_in_i16::<2>(sums, rows, offset, right, !0);
                    advance!(2);
                }
                if offset > last {
                    break;
                }
                if self.hazard(hazards).could_saturate() {
                    // One product alone always fits an `i16`.
                    simd::rarely();
                    self.add_in_i16::<1>(sums, rows, offset, right, FIRST_BYTES);
                    self.add_in_i16::<1>(sums, rows, offset, right, !FIRST_BYTES);
                } else {
                    self.add_in_i16::<1>(sums, rows, offset, right, !0);
                }
                advance!(1);
            }
        }
    }

    /// The hazard of a step, for all of the tile's panels.
    ///
    /// # Safety
    /// The plane must be at a step of the job's hazards.
    #[inline(always)]
    unsafe fn hazard(&self, hazards: Plane) -> Hazard {
        let mut hazard = Hazard::NONE;
        each!(panel < (V * S::LANES).div_ceil(PANEL) => {
            // SAFETY: the caller vouches for the step, which each panel has a hazard for.
            hazard = hazard.or(unsafe { *hazards.from(0, panel).at.cast::<Hazard>() })
        });
        hazard
    }

    /// Adds some steps that are summed in `i16`. Only the bits in `right_mask` of each right word count.
    ///
    /// # Safety
    /// Each row must have the steps from `offset` bytes, and the panels from `right`.
    #[inline(always)]
    unsafe fn add_in_i16<const STEPS: usize>(
        &self,
        sums: &mut Sums<S, R, V>,
        rows: &[*const u8; R],
        offset: usize,
        right: Plane,
        right_mask: i32,
    ) {
        let s = self.s;
        let mut columns = [[s.i32(0); STEPS]; V];
        each!(step < STEPS => {
            let right = right.from(step, 0);
            self.prefetch_right::<Pairs>(right);
            // SAFETY: the caller vouches for this step of the panels.
            each!(v < V => columns[v][step] = unsafe { self.of_columns(right, v) } & s.i32(right_mask));
        });
        each!(r < R => {
            let mut words = [s.i32(0); STEPS];
            // SAFETY: the caller vouches for these steps of the row.
            each!(step < STEPS => words[step] = unsafe { self.splat(rows[r].add(offset + WORD_BYTES * step)) });
            each!(v < V => sums[r][v] = s.dot_pairs(sums[r][v], words, columns[v]));
        });
    }
}

/// The bits that any of the rows has in the words of two steps. This takes no vector unit.
///
/// # Safety
/// Each row must have two steps from `offset` bytes.
#[inline(always)]
unsafe fn bits_of_two_steps<const R: usize>(rows: &[*const u8; R], offset: usize) -> u64 {
    let mut bits = 0;
    // SAFETY: the caller vouches for the two words.
    each!(r < R => bits |= unsafe { rows[r].add(offset).cast::<u64>().read_unaligned() });
    bits
}
