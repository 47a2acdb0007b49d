//! Positions that are linear in the indices of a few dims, such as `2 * j + s - 1` in a
//! convolution.

use super::nest::{DimId, DimSet, InlineList};
use crate::types::binding::Positions;

/// The most dims in a linear position. One that varies along more is looked up.
const MOST_TERMS: usize = 4;

/// A number that is `offset`, plus a slope for each position along some dims.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct Linear {
    pub(crate) offset: isize,
    pub(crate) terms: InlineList<(DimId, isize), MOST_TERMS>,
}

impl Linear {
    /// The position along an axis, which has a dim unless a plan has only one of its positions.
    pub(crate) fn along(dim: Option<DimId>, positions: Positions) -> Self {
        let terms = dim.map(|dim| (dim, positions.step as isize)).into_iter().collect();
        Self { offset: positions.first as isize, terms }
    }

    /// Adds a multiple of another position, unless that overflows or takes too many terms.
    pub(crate) fn add(&mut self, other: &Self, times: isize) -> Option<()> {
        self.offset = self.offset.checked_add(other.offset.checked_mul(times)?)?;
        for &(dim, slope) in other.terms.iter() {
            let place = self.terms.iter().position(|term| term.0 == dim);
            let earlier = place.map_or(0, |place| self.terms.remove(place).1);
            self.terms.try_push((dim, slope.checked_mul(times)?.checked_add(earlier)?))?;
        }
        Some(())
    }

    #[inline]
    pub(crate) fn at(&self, indices: &[usize]) -> isize {
        self.terms
            .iter()
            .fold(self.offset, |sum, &(dim, slope)| sum + slope * indices[dim.index()] as isize)
    }

    #[inline(never)]
    pub(crate) fn slope(&self, dim: DimId) -> isize {
        self.terms.iter().find(|term| term.0 == dim).map_or(0, |term| term.1)
    }

    #[inline(never)]
    pub(crate) fn dims(&self) -> DimSet {
        DimSet::of(self.terms.iter().map(|term| term.0))
    }
}
