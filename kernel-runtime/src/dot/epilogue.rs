//! Finishes the results of a product of floats while they are in registers, and stores the output.
//!
//! That saves the pass of a tile function over the results, which is a tenth of the time where `k` is
//! short. The operations are the tile function's own, so no bit changes.
//!
//! Each shape of register tile has code for one [sequence](Sequence) of operations, of which it leaves out any. Other
//! epilogues go through the stack, to one routine that all the shapes share.

use super::{DENSE_GRAIN, WORD_BYTES};
use crate::simd::{self, Real, RoutineSimd};
use crate::types::program::EpilogueFunction;
use core::mem::MaybeUninit;
use core::ops::{Add, IndexMut, Mul};

/// The most vectors in a row of a register tile. Without vectors, that is a panel.
const MOST_VECTORS: usize = super::PANEL;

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

impl Gaps {
    /// The bytes of all the gaps between the start of the tile and a row.
    #[inline(always)]
    fn bytes_before(&self, row: usize) -> isize {
        self.bytes * ((self.rows_before + row) / self.line_len) as isize
    }
}

/// The second argument of each operation that runs in registers, in their order. All but the residual are the same in
/// each row.
#[derive(Clone, Copy)]
struct Sequence {
    scale: Option<Matrix>,
    bias: Option<Matrix>,
    residual: Option<Matrix>,
    least: Option<Matrix>,
    /// A ReLU adds +0, which settles the sign of a zero.
    shift: Option<Matrix>,
    most: Option<Matrix>,
}

impl Sequence {
    /// The sequence of some operations, if they fit it.
    fn of(ops: &[(EpilogueFunction, Matrix)]) -> Option<Self> {
        let mut ops = ops.iter().peekable();
        let mut take = |wanted: EpilogueFunction, may_vary: bool| {
            let op = ops.next_if(|(function, argument)| {
                *function == wanted && (may_vary || argument.row_bytes == 0)
            });
            op.map(|&(_, argument)| argument)
        };
        let sequence = Self {
            scale: take(EpilogueFunction::Mul, false),
            bias: take(EpilogueFunction::Add, false),
            residual: take(EpilogueFunction::Add, true),
            least: take(EpilogueFunction::AtLeast, false),
            shift: take(EpilogueFunction::Add, false),
            most: take(EpilogueFunction::AtMost, false),
        };
        ops.next().is_none().then_some(sequence)
    }
}

/// The work that follows a product, for one tile of its results.
#[derive(Clone, Copy)]
pub(crate) struct Epilogue<'a> {
    /// Each operation, with its second argument.
    ops: &'a [(EpilogueFunction, Matrix)],
    /// The same, if they fit.
    sequence: Option<Sequence>,
    pub(crate) output: Matrix,
    gaps: Option<Gaps>,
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

impl<'a> Epilogue<'a> {
    pub(crate) fn new(
        ops: &'a [(EpilogueFunction, Matrix)],
        output: Matrix,
        gaps: Option<Gaps>,
        cols: usize,
    ) -> Self {
        Self { ops, sequence: Sequence::of(ops), output, gaps, cols }
    }

    /// Applies the operations to the first `vectors` of each row of `sums`, and writes the output. Those
    /// from `whole` on may reach past the tile's last column.
    ///
    /// # Safety
    /// The output must be writable for all those results that the tile has, and each argument readable. With
    /// fewer lanes than [`DENSE_GRAIN`], the tile must end with a whole vector.
    #[inline(always)]
    pub(super) unsafe fn finish<S: RoutineSimd, const R: usize, Row>(
        &self,
        s: S,
        mut sums: [Row; R],
        Placement { rows, first_column }: Placement<R>,
        [whole, vectors]: [usize; 2],
    ) where
        Row: IndexMut<usize, Output = S::I32>,
    {
        let is_short = whole < vectors && self.cols < first_column + vectors * S::LANES;
        let Some(Sequence { scale, bias, residual, least, shift, most }) = &self.sequence else {
            simd::rarely();
            let mut stored = [[MaybeUninit::uninit(); MOST_VECTORS]; R];
            each!(r < R, v < vectors => _ = stored[r][v].write(sums[r][v]));
            // SAFETY: the contract is the same, and the sums have been stored.
            return unsafe { self.finish_stored(s, &mut stored, &{ rows }, first_column, vectors) };
        };

        let column = |v: usize| first_column + v * S::LANES;
        macro_rules! load {
            ($argument:expr, $row:expr, $v:ident) => {{
                let at = $argument.address($row, column($v));
                // SAFETY: the caller vouches for the argument of each result.
                s.with_bits(unsafe {
                    if $v >= whole && is_short {
                        self.load(s, at, column($v))
                    } else {
                        simd::load(s, at, 0)
                    }
                })
            }};
        }
        macro_rules! apply_shared {
            ($argument:expr, $operation:expr) => {
                if let Some(argument) = $argument {
                    each!(v < vectors => {
                        let shared = load!(argument, 0, v);
                        each!(r < R => sums[r][v] = s.bits($operation(s.with_bits(sums[r][v]), shared)));
                    });
                }
            };
        }
        apply_shared!(scale, Mul::mul);
        apply_shared!(bias, Add::add);
        if let Some(residual) = residual {
            each!(v < vectors, r < R => {
                sums[r][v] = s.bits(s.with_bits(sums[r][v]) + load!(residual, rows[r], v));
            });
        }
        apply_shared!(least, Real::at_least);
        apply_shared!(shift, Add::add);
        apply_shared!(most, Real::at_most);

        let mut starts = [self.output.at; R];
        each!(r < R => starts[r] = self.output.at.wrapping_offset(self.output.row_bytes * rows[r] as isize).wrapping_add(WORD_BYTES * first_column));
        if let Some(gaps) = &self.gaps {
            simd::rarely();
            each!(r < R => starts[r] = starts[r].wrapping_offset(gaps.bytes_before(rows[r])));
        }
        // SAFETY: the caller vouches for the output.
        unsafe {
            each!(r < R, v < whole => simd::store(starts[r], v, sums[r][v]));
            if is_short {
                each!(r < R, v < vectors => if v >= whole {
                    self.store(s, starts[r].wrapping_add(WORD_BYTES * v * S::LANES), column(v), sums[r][v]);
                });
            } else {
                each!(r < R, v < vectors => if v >= whole { simd::store(starts[r], v, sums[r][v]) });
            }
        }
    }

    /// The same for sums on the stack.
    ///
    /// # Safety
    /// As for [`finish`](Self::finish). So many vectors of each row must have been written.
    #[inline(always)]
    unsafe fn finish_stored<S: RoutineSimd>(
        &self,
        s: S,
        sums: &mut [[MaybeUninit<S::I32>; MOST_VECTORS]],
        rows: &[usize],
        first_column: usize,
        vectors: usize,
    ) {
        s.out_of_line(
            #[inline(always)]
            move || {
                let mut v = 0;
                while v < vectors {
                    let column = first_column + v * S::LANES;
                    for (function, argument) in self.ops {
                        macro_rules! load {
                            ($row:expr) => {
                                // SAFETY: the caller vouches for the argument of each result.
                                s.with_bits(unsafe {
                                    self.load(s, argument.address($row, column), column)
                                })
                            };
                        }
                        macro_rules! apply {
                            ($operation:expr) => {
                                if argument.row_bytes == 0 {
                                    let shared = load!(0);
                                    apply!($operation, |_row| shared)
                                } else {
                                    apply!($operation, |row| load!(row))
                                }
                            };
                            ($operation:expr, |$row:ident| $argument:expr) => {
                                for (sums, &$row) in sums.iter_mut().zip(rows) {
                                    // SAFETY: the caller vouches for the sums.
                                    let sum = unsafe { sums[v].assume_init_mut() };
                                    *sum = s.bits($operation(s.with_bits(*sum), $argument));
                                }
                            };
                        }
                        match function {
                            EpilogueFunction::Add => apply!(Add::add),
                            EpilogueFunction::Mul => apply!(Mul::mul),
                            EpilogueFunction::AtLeast => apply!(Real::at_least),
                            EpilogueFunction::AtMost => apply!(Real::at_most),
                        }
                    }
                    for (sums, &row) in sums.iter().zip(rows) {
                        let gaps = self.gaps.map_or(0, |gaps| gaps.bytes_before(row));
                        // SAFETY: the caller vouches for the output.
                        unsafe {
                            self.store(
                                s,
                                self.output.address(row, column).wrapping_offset(gaps),
                                column,
                                sums[v].assume_init(),
                            )
                        };
                    }
                    v = s.opaque(v + 1);
                }
            },
        );
    }

    /// Reads those lanes of the vector at a column that the tile has.
    ///
    /// # Safety
    /// They must be readable.
    #[inline(always)]
    unsafe fn load<S: RoutineSimd>(&self, s: S, at: *const u8, column: usize) -> S::I32 {
        // SAFETY: the caller vouches for the lanes.
        unsafe {
            match self.cols.saturating_sub(column) {
                lanes if lanes >= S::LANES => simd::load(s, at, 0),
                lanes if const { S::LANES >= DENSE_GRAIN } => s.load_first(at, lanes),
                _ => s.i32(0),
            }
        }
    }

    /// Writes the same lanes.
    ///
    /// # Safety
    /// They must be writable.
    #[inline(always)]
    unsafe fn store<S: RoutineSimd>(&self, s: S, at: *mut u8, column: usize, words: S::I32) {
        // SAFETY: the caller vouches for the lanes.
        unsafe {
            match self.cols.saturating_sub(column) {
                lanes if lanes >= S::LANES => simd::store(at, 0, words),
                lanes if const { S::LANES >= DENSE_GRAIN } => s.store_first(at, lanes, words),
                _ => {}
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::EpilogueFunction::{Add, AtLeast, AtMost, Mul};
    use super::*;

    const SHARED: Matrix =
        Matrix { at: core::ptr::null_mut(), row_bytes: 0, column_bytes: WORD_BYTES };
    const VARYING: Matrix = Matrix { row_bytes: 64, ..SHARED };

    #[test]
    fn the_epilogues_of_common_layers_fit_the_sequence() {
        let relu6 = [(Add, SHARED), (AtLeast, SHARED), (Add, SHARED), (AtMost, SHARED)];
        let residual_and_relu = [(Add, SHARED), (Add, VARYING), (AtLeast, SHARED), (Add, SHARED)];
        let batch_norm = [(Mul, SHARED), (Add, SHARED)];
        for ops in [&relu6[..], &residual_and_relu, &batch_norm, &[(Add, VARYING)], &[]] {
            assert!(Sequence::of(ops).is_some());
        }
        assert!(Sequence::of(&[(AtMost, SHARED), (AtLeast, SHARED)]).is_none());
        assert!(Sequence::of(&[(Mul, VARYING)]).is_none());
    }
}
