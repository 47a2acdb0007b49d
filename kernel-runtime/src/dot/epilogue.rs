//! Finishes the results of a product of floats while they are in registers, and stores the output.
//!
//! That saves the pass of a tile function over the results, which is a tenth of the time where `k` is
//! short. The operations are the tile function's own, so no bit changes.

use super::WORD_BYTES;
use crate::simd::{self, Real, Simd};
use crate::types::program::EpilogueFunction;

/// An `f32` for each result of a tile.
#[derive(Clone, Copy)]
pub(crate) struct Matrix {
    pub(crate) at: *mut u8,
    pub(crate) row_bytes: isize,
    /// Whether the columns follow one another. Otherwise `at` is a vector of copies, for them all.
    pub(crate) has_columns: bool,
}

impl Matrix {
    #[inline(always)]
    fn address(&self, row: usize, column: usize) -> *mut u8 {
        let column_bytes = if self.has_columns { WORD_BYTES } else { 0 };
        self.at.wrapping_offset(self.row_bytes * row as isize).wrapping_add(column_bytes * column)
    }
}

/// The work that follows a product, for one tile of its results.
pub(crate) struct Epilogue<'a> {
    /// Each operation, with its second argument.
    pub(crate) ops: &'a [(EpilogueFunction, Matrix)],
    pub(crate) output: Matrix,
}

/// Where some accumulators lie in the tile.
#[derive(Clone, Copy)]
pub(super) struct Placement<const R: usize> {
    /// The row of each. Two may have the same one, and then the same sums.
    pub(super) rows: [usize; R],
    pub(super) first_column: usize,
}

impl Epilogue<'_> {
    /// Applies the operations to the first `vectors` of each row of `sums`, and writes the output.
    ///
    /// # Safety
    /// The output must be writable for all those results, and each argument readable.
    #[inline(always)]
    pub(super) unsafe fn finish<S: Simd, const R: usize, Row>(
        &self,
        s: S,
        mut sums: [Row; R],
        Placement { rows, first_column }: Placement<R>,
        vectors: usize,
    ) where
        Row: core::ops::IndexMut<usize, Output = S::I32>,
    {
        for (function, argument) in self.ops {
            macro_rules! apply {
                ($operation:expr) => {
                    each!(r < R, v < vectors => {
                        let at = argument.address(rows[r], first_column + v * S::LANES);
                        // SAFETY: the caller vouches for the argument of each result.
                        let argument: S::F32 = unsafe { simd::load(s, at, 0) };
                        sums[r][v] = s.bits($operation(s.with_bits(sums[r][v]), argument));
                    })
                };
            }
            match function {
                EpilogueFunction::Add => apply!(core::ops::Add::add),
                EpilogueFunction::Mul => apply!(core::ops::Mul::mul),
                EpilogueFunction::AtLeast => apply!(Real::at_least),
                EpilogueFunction::AtMost => apply!(Real::at_most),
            }
        }
        let output = Matrix { has_columns: true, ..self.output };
        // SAFETY: the caller vouches for the output.
        each!(r < R, v < vectors => unsafe { simd::store(output.address(rows[r], first_column), v, sums[r][v]) });
    }
}
