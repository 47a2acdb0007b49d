//! Lets tiles read a mirrored or a clamped window where it lies.
//!
//! Away from the edges such a position is a stride. In its [border](crate::read::picking::Border), a
//! block has one position of the loop, so that each tap still has one offset for a whole tile.

use super::Schedule;
use super::array::Array;
use crate::read::nest::{DimId, Interior, LoopId, Nest};
use crate::read::picking::Bound;

/// The most positions of a loop that get blocks of their own. A filter of 33 taps has so many. Each
/// such block takes about as long to start as a few hundred elements take to stage.
const MOST_BORDER_POSITIONS: usize = 32;

impl Schedule<'_> {
    /// Gives an interior to each loop over the outputs that tiles with borders run along.
    pub(super) fn find_interiors(&mut self) {
        let shares_bytes =
            |array: &Array| array.strides.dtype.bits() < 8 || array.strides.format.is_some();
        let can_cut_anywhere =
            !self.arrays.iter().any(|array| array.is_output() && shares_bytes(array));
        for &id in self.outline.output_loops.clone().iter() {
            self.loops[id].interior = self.interior_of(id).filter(|_| can_cut_anywhere);
        }
    }

    fn interior_of(&self, id: LoopId) -> Option<Interior> {
        let is_tiled_along = |array: &&Array| {
            let tiling = self.tiling(array.stream.frame);
            !tiling.has_microkernel() && [tiling.rows, tiling.cols].contains(&id)
        };
        let bounds = (self.arrays.iter().filter(is_tiled_along))
            .filter_map(|array| self.picks_of(array))
            .flat_map(|picks| picks.picking.borders())
            .filter(|bound| bound.position.dims().meets(&self.loops[id]));
        let mut interiors = bounds.map(|bound| interior_along(self.nest(), bound, id));
        let first = interiors.next()??;
        let common = interiors.try_fold(first, |common, next| {
            let next = next?;
            Some(Interior {
                start: common.start.max(next.start),
                end: common.end.min(next.end),
                ..next
            })
        })?;
        let border = self.len(id) - common.end.saturating_sub(common.start);
        (border / common.step <= MOST_BORDER_POSITIONS).then_some(common)
    }

    /// Whether an array has borders along a loop, which must then not go inside of another.
    pub(super) fn has_borders(&self, id: LoopId) -> bool {
        self.arrays.iter().any(|array| array.bordered.meets(&self.loops[id]))
    }
}

/// The positions of a loop that are within a bound at all positions of the other loops, if the bound
/// varies only along the loop's outermost dim.
pub(super) fn interior_along(nest: Nest<'_>, bound: &Bound, id: LoopId) -> Option<Interior> {
    let (&outermost, inner) = nest.loops[id].dims.split_first()?;
    let slope = bound.position.slope(outermost);
    (slope != 0 && inner.iter().all(|&dim| bound.position.slope(dim) == 0)).then_some(())?;
    let last = |dim: DimId| nest.lens[dim.index()].saturating_sub(1);
    let of_others = bound.span(|dim| (0, if dim == outermost { 0 } else { last(dim) }));
    let (start, end) = bound.steps_inside(of_others, slope, nest.lens[outermost.index()]);
    let step = inner.iter().map(|dim| nest.lens[dim.index()]).product();
    Some(Interior { start: start * step, end: end * step, step })
}
