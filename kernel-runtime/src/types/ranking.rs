//! The work of a `top_over` for some rows, as the code that sorts is given it.

use super::scratch::Buffer;
use super::{Cpu, Dtype};

/// Elements that are evenly spaced in each row, in rows that are evenly spaced. The steps are in bytes.
#[derive(Clone, Copy)]
pub(crate) struct Rows {
    pub(crate) at: *mut u8,
    pub(crate) row: isize,
    pub(crate) element: isize,
}

pub(crate) struct Ranking<'a> {
    pub(crate) cpu: Cpu,
    /// That of what is ranked and of the values: `f32`, `f64`, `i32` or `i64`.
    pub(crate) dtype: Dtype,
    pub(crate) rows: usize,
    /// The elements to take in, `len` of each row, whose positions start at `first`.
    pub(crate) ranked: Rows,
    pub(crate) len: usize,
    pub(crate) first: usize,
    /// The results, `ranks` of each row. They hold the best of the elements before `first`, in order.
    pub(crate) values: Rows,
    pub(crate) positions: Rows,
    pub(crate) ranks: usize,
    /// It has [`candidate_bytes`].
    pub(crate) candidates: Buffer<'a>,
}

/// The room for the candidates of a row of `len` elements. With twice as many as there are ranks, dropping
/// the worse half takes a constant time for each.
pub(crate) fn candidate_bytes(dtype: Dtype, ranks: usize, len: usize) -> usize {
    const LEAST_CANDIDATES: usize = 128;
    let candidates = ranks.saturating_mul(2).max(LEAST_CANDIDATES).min(len + 1);
    candidates.saturating_mul(2 * dtype.bytes_for(1))
}
