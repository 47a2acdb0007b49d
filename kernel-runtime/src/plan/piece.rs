//! A piece of a nest, and how a walk lies within it.

use super::nest::{Nest, Position, Role, Walk};
use crate::Dtype;
use crate::simd::CHUNK;
use core::ops::Range;

/// Some rows, and a range of positions along each.
#[derive(Clone, Copy)]
pub(crate) struct Piece<'a> {
    /// The position in the loops before the one that steps from row to row.
    pub(crate) outer: &'a Position,
    pub(crate) row: usize,
    pub(crate) rows: usize,
    pub(crate) col: usize,
    pub(crate) cols: usize,
    /// Whether the tile function sees the rows end to end, as one.
    pub(crate) is_flat: bool,
}

impl Piece<'_> {
    /// The rows and chunks of the tile.
    pub(crate) fn tile(&self) -> (usize, usize) {
        if self.is_flat {
            (1, (self.rows * self.cols).div_ceil(CHUNK))
        } else {
            (self.rows, self.cols.div_ceil(CHUNK))
        }
    }
}

/// Cuts a range into runs of at most `most`, each a start and a length.
#[inline]
pub(crate) fn runs(mut range: Range<usize>, most: usize) -> impl Iterator<Item = (usize, usize)> {
    core::iter::from_fn(move || {
        let run = (range.start, range.len().min(most));
        range.start += run.1;
        (run.1 != 0).then_some(run)
    })
}

impl Walk {
    /// The dtype that a tile function sees.
    pub(super) fn staged_dtype(&self) -> Dtype {
        match self.role {
            Role::Scale => Dtype::F32,
            Role::Zero => Dtype::I32,
            _ => self.dtype,
        }
    }

    /// The step along a row, if it is the same throughout.
    #[inline]
    pub(crate) fn step(&self, nest: &Nest) -> Option<isize> {
        let is_blocked = self.block.is_some_and(|block| block.axis >= nest.inner);
        match self.strides[nest.inner..nest.lens.len()] {
            [stride] if !is_blocked => Some(stride),
            ref inner => inner.iter().all(|&stride| stride == 0).then_some(0),
        }
    }

    /// The offset of row 0 at a position in the outer loops.
    #[inline(always)]
    pub(super) fn origin(&self, nest: &Nest, outer: &Position) -> isize {
        let outer = outer[..nest.inner - 1].iter().enumerate();
        outer.fold(self.offset, |offset, (axis, &position)| offset + self.reach(axis, position))
    }

    /// Whether a tile function can step through any whole chunks of any rows where they lie.
    #[inline]
    pub(crate) fn is_direct(&self, nest: &Nest) -> bool {
        let starts_on_bytes = || {
            self.offset % 2 == 0 && self.strides[..nest.inner].iter().all(|stride| stride % 2 == 0)
        };
        self.step(nest) == Some(1)
            && self.role != Role::Index
            && self.dtype == self.staged_dtype()
            && self.block_on(nest.inner - 1).is_none()
            && (self.dtype.bits() > 4 || starts_on_bytes())
    }
}
