//! Cuts a box at the [bounds](Bound) of an array, so that each part is wholly inside or wholly
//! beyond.

use super::area::{Area, Found, Visit};
use super::lookups::{Lookups, Resolver};
use super::picking::Bound;

impl Resolver<'_> {
    /// Cuts a box at some bounds, and then follows its lookups within each part that is not
    /// outside.
    pub(super) fn cut(
        &self,
        area: &mut Area,
        bounds: &[Bound],
        lookups: &Lookups,
        visit: Visit<'_>,
    ) {
        let Some((bound, later_bounds)) = bounds.split_first() else {
            return match lookups.is_empty() {
                true => visit(area, Found::Inside),
                false => self.resolve(area, lookups, visit),
            };
        };
        let slope = |place: usize| area.edges[place].dim.map_or(0, |dim| bound.position.slope(dim));
        let reach = |place: usize| slope(place) * (area.edges[place].len as isize - 1);
        let crossing = (0..area.edges.len()).filter(|&place| reach(place) != 0);
        let first = bound.position.at(&area.indices);
        let least = first + crossing.clone().map(|place| reach(place).min(0)).sum::<isize>();
        let most = first + crossing.clone().map(|place| reach(place).max(0)).sum::<isize>();
        if least >= 0 && most < bound.len {
            return self.cut(area, later_bounds, lookups, visit);
        }
        let widest = crossing.clone().max_by_key(|&place| reach(place).abs());
        let Some(widest) = widest.filter(|_| most >= 0 && least < bound.len) else {
            return self.cut_beyond(area, bounds, *lookups, visit);
        };

        // The positions along the widest edge that are inside throughout are one part, and those on
        // each side of them another. If there are none, the shortest edge is taken a position at a
        // time.
        let len = area.edges[widest].len;
        let of_other_edges = (least - reach(widest).min(0), most - reach(widest).max(0));
        let (start, end) = bound.steps_inside(of_other_edges, slope(widest), len);
        let shortest = crossing.min_by_key(|&place| area.edges[place].len).unwrap_or(widest);
        let shortest_len = area.edges[shortest].len;
        let mut cut = |place, start, len| {
            area.narrowed(place, start, len, |area| self.cut(area, bounds, lookups, visit));
        };
        if start < end {
            cut(widest, 0, start);
            cut(widest, start, end - start);
            cut(widest, end, len - end);
        } else {
            (0..shortest_len).for_each(|start| cut(shortest, start, 1));
        }
    }

    /// Goes on with a box that lies wholly beyond the first of some bounds.
    fn cut_beyond(
        &self,
        area: &mut Area,
        bounds: &[Bound],
        mut lookups: Lookups,
        visit: Visit<'_>,
    ) {
        let bound = &bounds[0];
        let Some(lookup) = bound.lookup() else { return visit(area, Found::Outside) };
        lookups.push(lookup);
        // In the border a lookup replaces the linear position, whose share of the strides must go.
        let add_linear_part = |area: &mut Area, sign: isize| {
            let offset = bound.linear_offset(&area.indices).wrapping_mul(sign);
            area.offsets[0] = area.offsets[0].wrapping_add(offset);
            for edge in &mut area.edges {
                let slope = edge.dim.map_or(0, |dim| bound.position.slope(dim));
                edge.strides[0] += sign * slope * bound.stride;
            }
        };
        add_linear_part(area, -1);
        self.cut(area, &bounds[1..], &lookups, visit);
        add_linear_part(area, 1);
    }
}
