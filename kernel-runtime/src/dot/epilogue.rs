//! Finishes the results of a product of floats while they are in registers, and stores the output.
//!
//! That saves the pass of a tile function over the results, which is a tenth of the time where `k` is
//! short. The operations are the tile function's own, so no bit changes.

use super::WORD_BYTES;
use crate::simd::{self, Real, RoutineSimd};
use crate::types::program::EpilogueFunction;

/// An `f32` for each result of a tile.
#[derive(Clone, Copy)]
pub(crate) struct Matrix {
    pub(crate) at: *mut u8,
    pub(crate) row_bytes: isize,
    /// Those of an `f32`, or else 0. `at` is then a vector of copies, for all the columns.
    pub(crate) column_bytes: usize,
}

impl Matrix {
    #[inline(always)]
    fn address(&self, row: usize, column: usize) -> *mut u8 {
        self.at
            .wrapping_offset(self.row_bytes * row as isize)
            .wrapping_add(self.column_bytes * column)
    }
}

/// The gaps between the lines of an output's rows, as each region of a transposed convolution has them.
#[derive(Clone, Copy)]
pub(crate) struct Gaps {
    /// The rows of the first line that come before the tile.
    pub(crate) rows_before: usize,
    pub(crate) line_len: usize,
    pub(crate) bytes: isize,
}

/// The work that follows a product, for one tile of its results.
#[derive(Clone, Copy)]
pub(crate) struct Epilogue<'a> {
    /// Each operation, with its second argument.
    pub(crate) ops: &'a [(EpilogueFunction, Matrix)],
    pub(crate) output: Matrix,
    pub(crate) gaps: Option<Gaps>,
    /// The columns of the tile.
    pub(crate) cols: usize,
}

/// Where some accumulators lie in the tile.
#[derive(Clone, Copy)]
pub(super) struct Placement<const R: usize> {
    /// The row of each. Two may have the same one, and then the same sums.
    pub(super) rows: [usize; R],
    pub(super) first_column: usize,
}

impl Epilogue<'_> {
    /// Applies the operations to the first `vectors` of each row of `sums`, and writes the output. Those
    /// from `whole` on may reach past the tile's last column.
    ///
    /// # Safety
    /// The output must be writable for all those results that the tile has, and each argument readable.
    #[inline(always)]
    pub(super) unsafe fn finish<S: RoutineSimd, const R: usize, Row>(
        &self,
        s: S,
        mut sums: [Row; R],
        Placement { rows, first_column }: Placement<R>,
        [whole, vectors]: [usize; 2],
    ) where
        Row: core::ops::IndexMut<usize, Output = S::I32>,
    {
        let lanes_of =
            |v: usize| self.cols.saturating_sub(first_column + v * S::LANES).min(S::LANES);
        for (function, argument) in self.ops {
            macro_rules! load {
                ($row:expr, $v:ident) => {{
                    let at = argument.address($row, first_column + $v * S::LANES);
                    // SAFETY: the caller vouches for the argument of each result.
                    s.with_bits(unsafe {
                        if $v < whole {
                            simd::load(s, at, 0)
                        } else {
                            s.load_first(at, lanes_of($v))
                        }
                    })
                }};
            }
            macro_rules! apply {
                ($operation:expr) => {
                    // A bias or a constant is loaded once for all the rows.
                    if argument.row_bytes == 0 {
                        each!(v < vectors => {
                            let shared = load!(0, v);
                            each!(r < R => sums[r][v] = s.bits($operation(s.with_bits(sums[r][v]), shared)));
                        })
                    } else {
                        each!(r < R, v < vectors => {
                            sums[r][v] = s.bits($operation(s.with_bits(sums[r][v]), load!(rows[r], v)))
                        })
                    }
                };
            }
            match function {
                EpilogueFunction::Add => apply!(core::ops::Add::add),
                EpilogueFunction::Mul => apply!(core::ops::Mul::mul),
                EpilogueFunction::AtLeast => apply!(Real::at_least),
                EpilogueFunction::AtMost => apply!(Real::at_most),
            }
        }
        let output = Matrix { column_bytes: WORD_BYTES, ..self.output };
        let mut starts = [output.at; R];
        each!(r < R => starts[r] = output.address(rows[r], first_column));
        if let Some(gaps) = &self.gaps {
            simd::rarely();
            each!(r < R => {
                let line = (gaps.rows_before + rows[r]) / gaps.line_len;
                starts[r] = starts[r].wrapping_offset(gaps.bytes * line as isize);
            });
        }
        each!(r < R, v < vectors => {
            let at = starts[r].wrapping_add(WORD_BYTES * v * S::LANES);
            // SAFETY: the caller vouches for the output.
            unsafe {
                if v < whole { simd::store(at, 0, sums[r][v]) } else { s.store_first(at, lanes_of(v), sums[r][v]) }
            }
        });
    }
}
