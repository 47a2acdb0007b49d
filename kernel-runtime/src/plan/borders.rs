//! Splits the outputs of a mirrored or a clamped window into an interior and its borders.
//!
//! In the interior each position is a stride. Each [border](crate::read::picking::Border) is a
//! region too, with a plan of its own whose tiles run along it. Each tap then has one offset for a
//! whole tile.
//!
//! A product over a window with `else` is split in the same way if its lanes run along long lines. The interior is then
//! read in place, and needs neither masks nor [padding](super::padded).

use super::Plan;
use super::array::Array;
use crate::read::nest::DimId;
use crate::read::picking::Bound;
use crate::types::binding::{Positions, Region};
use crate::types::program::AxisId;
use arrayvec::ArrayVec;
use core::ops::Range;

/// The most axes that are split, as those of a volume are. They make up to 27 regions.
const MOST_AXES: usize = 3;

/// The shortest axis that is split only to save padding. The regions at its ends take about ten times as
/// long for each position, and the interior three quarters as long.
const LEAST_UNPADDED_LEN: usize = 192;

/// The least [work](Plan::work) for that, since each region takes microseconds to start.
const LEAST_UNPADDED_WORK: usize = 1 << 17;

/// An axis of the outputs, and its positions that are in no border.
struct Split {
    axis: AxisId,
    interior: Range<usize>,
    len: usize,
}

impl Split {
    /// The border before the interior, the interior, and the border after it, where they have
    /// positions.
    fn zones(&self) -> impl Iterator<Item = Positions> + Clone {
        let zones = [0..self.interior.start, self.interior.clone(), self.interior.end..self.len];
        let zones = zones.into_iter().filter(|zone| !zone.is_empty());
        zones.map(|zone| Positions { first: zone.start, step: 1, count: zone.len() })
    }
}

impl Plan<'_> {
    /// Whether tiles cross the borders of some array, which is then staged for each tap.
    #[inline]
    pub(crate) fn crosses_borders(&self) -> bool {
        let is_crossed = |array: &Array| {
            let tiling = self.tiling(array.stream.frame);
            let crosses = [tiling.rows, tiling.cols]
                .iter()
                .any(|&id| array.bordered.meets(&self.nest.loops[id]));
            let mut dims = self.nest.loops[tiling.cols].dims.iter();
            crosses && !tiling.has_microkernel()
                || array.strides.step(self.nest, tiling.cols) == Some(1)
                    && dims.any(|&dim| array.bounded.has(dim) && self.is_worth_unmasking(dim))
        };
        self.has_picks() && !self.outline.may_move_bits && self.arrays.iter().any(is_crossed)
    }

    /// Whether the lanes of a product run along a dim, and for long enough to split off its ends.
    fn is_worth_unmasking(&self, dim: DimId) -> bool {
        let main = self.tiling(self.outline.main);
        main.multiplying.is_some_and(|product| product.is_lanewise)
            && !self.outline.transposes_lines
            && self.nest.loops[main.cols].set.has(dim)
            && self.nest.lens[dim.index()] >= LEAST_UNPADDED_LEN
            && self.work() >= LEAST_UNPADDED_WORK
    }

    /// Regions that have each output once, if it is split at all.
    pub(crate) fn regions_apart_from_borders(
        &self,
    ) -> Option<impl Iterator<Item = Region> + Clone + use<>> {
        // A region may start at any element, and so outputs must not share bytes or blocks.
        let shares_bytes =
            |array: &Array| array.strides.dtype.bits() < 8 || array.strides.format.is_some();
        let can_split = self.binding.region.is_whole()
            && !self.arrays.iter().any(|array| array.is_output() && shares_bytes(array));
        let dims = self.outline.output_loops.iter().flat_map(|&id| self.nest.loops[id].dims.iter());
        let splits = dims.filter(|_| can_split).filter_map(|&dim| self.split_along(dim));
        let splits: ArrayVec<_, MOST_AXES> = splits
            .take(MOST_AXES)
            .map(|split| (split.axis, split.zones().collect::<ArrayVec<_, 3>>()))
            .collect();
        let count = splits.iter().map(|(_, zones)| zones.len()).product();
        let region = move |mut number: usize| {
            splits.iter().rev().fold(Region::default(), |region, (axis, zones)| {
                let zone = zones[number % zones.len()];
                number /= zones.len();
                region.with(*axis, zone)
            })
        };
        (count > 1).then(|| (0..count).map(region))
    }

    fn split_along(&self, dim: DimId) -> Option<Split> {
        let axis = self.nest.axes[dim.index()];
        let len = self.nest.lens[dim.index()];
        let bounds = self.picks.iter().flat_map(|picks| picks.picking.bounds.iter());
        let interiors = bounds
            .filter(|bound| bound.border.is_some() || self.is_worth_unmasking(dim))
            .filter(|bound| bound.position.slope(dim) != 0)
            .map(|bound| self.interior_along(dim, bound));
        let interior = interiors.reduce(|a, b| a.start.max(b.start)..a.end.min(b.end))?;
        // A reduction needs all of its axes.
        let is_listed = self.binding.program.lists.iter().any(|list| list.0.contains(&axis));
        let suits =
            !interior.is_empty() && !is_listed && axis.is_named() && u32::try_from(len).is_ok();
        suits.then_some(Split { axis, interior, len })
    }

    /// The positions of a dim that are within a bound at all positions of the others.
    fn interior_along(&self, dim: DimId, bound: &Bound) -> Range<usize> {
        let last = |other: DimId| {
            if other == dim { 0 } else { self.nest.lens[other.index()].saturating_sub(1) }
        };
        let of_others = bound.span(|other| (0, last(other)));
        let (start, end) =
            bound.steps_inside(of_others, bound.position.slope(dim), self.nest.lens[dim.index()]);
        start..end
    }
}
