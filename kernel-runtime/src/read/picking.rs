//! What picks add to an array: bounds that it may cross, and offsets that must be looked up.
//!
//! A linear position is part of the array's strides. If it can leave its axis it has a *bound*, at
//! which a box is cut, so that no element needs a check. Any other position is a *lookup*.

use super::area::Area;
use super::nest::{DimId, DimSet, InlineList, Linear, Nest, Spacing};
use crate::types::MAX_RANK;
use crate::types::exact::Scope;
use crate::types::program::Access;

/// Any further picks that can leave their axes are looked up.
pub(super) const MOST_BOUNDS: usize = 4;

/// A position, which is inside if it is in `0..len`.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct Bound {
    pub(crate) position: Linear,
    /// What each step of the position adds to the array's offset.
    pub(crate) stride: isize,
    pub(crate) len: isize,
}

#[derive(Clone, Copy, Default)]
pub(crate) struct Lookup {
    /// A bit for each dimension of the operand that it finds, or for each pick if there is no operand.
    pub(crate) finds: u32,
    /// What it varies along.
    pub(crate) dims: DimSet,
}

#[derive(Clone, Copy)]
pub(crate) struct Picking {
    pub(crate) access: Access,
    pub(crate) spacing: Spacing,
    pub(crate) bounds: InlineList<Bound, MOST_BOUNDS>,
    pub(crate) lookups: InlineList<Lookup, MAX_RANK>,
}

/// Takes a box, and whether it is inside.
pub(super) type Visit<'a> = &'a mut dyn FnMut(&Area, bool);

impl Bound {
    /// The least and the greatest position, if each dim is within a range.
    #[inline]
    pub(crate) fn span(&self, range: impl Fn(DimId) -> (usize, usize)) -> (isize, isize) {
        let Linear { offset, terms } = self.position;
        terms.iter().fold((offset, offset), |(least, most), &(dim, slope)| {
            let (first, last) = range(dim);
            let (a, b) = (slope * first as isize, slope * last as isize);
            (least + a.min(b), most + a.max(b))
        })
    }

    /// The steps of `slope`, among `len`, that keep all from `least` to `most` inside.
    #[inline]
    pub(crate) fn steps_inside(
        &self,
        (least, most): (isize, isize),
        slope: isize,
        len: usize,
    ) -> (usize, usize) {
        let (below, above) =
            if slope > 0 { (least, self.len - 1 - most) } else { (self.len - 1 - most, least) };
        let limited = |steps: isize| steps.clamp(0, len as isize) as usize;
        (
            limited(-below.div_euclid(slope.abs())),
            limited(above.div_euclid(slope.abs()).saturating_add(1)),
        )
    }
}

impl Picking {
    pub(crate) fn bounded_dims(&self) -> DimSet {
        self.bounds.iter().fold(DimSet::default(), |dims, bound| dims.with(bound.position.dims()))
    }

    pub(crate) fn looked_up_dims(&self) -> DimSet {
        self.lookups.iter().fold(DimSet::default(), |dims, lookup| dims.with(lookup.dims))
    }

    pub(crate) fn dims(&self) -> DimSet {
        self.bounded_dims().with(self.looked_up_dims())
    }

    /// The offset that a lookup adds at a position, unless that is outside.
    #[inline]
    pub(crate) fn look_up(
        &self,
        lookup: &Lookup,
        scope: &Scope<'_>,
        nest: Nest<'_>,
        indices: &[usize],
    ) -> Option<isize> {
        lookup
            .dims
            .members()
            .for_each(|dim| scope.at[nest.axes[dim.index()].index()].set(indices[dim.index()]));
        let (picks, finds) = (self.access.picks, |i: usize| lookup.finds >> i & 1 == 1);
        let Some(operand) = self.access.operand else {
            let mut found = picks.iter().enumerate().filter(|&(i, _)| finds(i));
            return found
                .all(|(_, pick)| {
                    scope.test(pick.axis, (pick.position.function)(scope), false).whole() == Some(1)
                })
                .then_some(0);
        };
        let pick = |axis| {
            picks
                .iter()
                .find(|pick| pick.axis == Some(axis))
                .map(|pick| (pick.position.function)(scope))
        };
        let (mut left, mut offset) = (lookup.finds, 0);
        while left != 0 {
            let dimension = left.trailing_zeros() as usize;
            let (position, block) = (
                scope.locate(operand.index(), dimension, pick).ok()?,
                self.spacing.block(dimension),
            );
            offset += (if block == 1 { position } else { position / block }) as isize
                * self.spacing.strides[dimension];
            left &= left - 1;
        }
        Some(offset)
    }

    /// Cuts a box into some that are all inside, with even strides, and some that are all outside.
    pub(super) fn cut(&self, area: &mut Area, scope: &Scope<'_>, nest: Nest<'_>, visit: Visit<'_>) {
        for bound in self.bounds.iter() {
            let reach = |place: usize| {
                let edge = &area.edges[place];
                edge.dim.map_or(0, |dim| bound.position.slope(dim)) * (edge.len as isize - 1)
            };
            let (crossing, first) = (
                (0..area.edges.len()).filter(|&place| reach(place) != 0),
                bound.position.at(&area.indices),
            );
            let (least, most) = crossing
                .clone()
                .map(reach)
                .fold((first, first), |(a, b), reach| (a + reach.min(0), b + reach.max(0)));
            if least >= 0 && most < bound.len {
                continue;
            }
            let widest = crossing.clone().max_by_key(|&place| reach(place).abs());
            let Some(widest) = widest.filter(|_| most >= 0 && least < bound.len) else {
                return visit(area, false);
            };
            let (len, own) = (area.edges[widest].len, reach(widest));
            let (start, end) = bound.steps_inside(
                (least - own.min(0), most - own.max(0)),
                own / (len as isize - 1),
                len,
            );
            let shortest = crossing.min_by_key(|&place| area.edges[place].len).unwrap_or(widest);
            let mut cut = |place, start, len| {
                area.narrowed(place, start, len, |area| self.cut(area, scope, nest, visit))
            };
            if start < end {
                [(0, start), (start, end - start), (end, len - end)]
                    .into_iter()
                    .for_each(|(start, len)| cut(widest, start, len));
            } else {
                let len = area.edges[shortest].len;
                (0..len).for_each(|start| {
                    area.narrowed(shortest, start, 1, |area| self.cut(area, scope, nest, visit))
                });
            }
            return;
        }
        self.resolve(area, &self.lookups, scope, nest, visit);
    }

    fn resolve(
        &self,
        area: &mut Area,
        lookups: &[Lookup],
        scope: &Scope<'_>,
        nest: Nest<'_>,
        visit: Visit<'_>,
    ) {
        let Some((lookup, rest)) = lookups.split_first() else { return visit(area, true) };
        let varies = |place: &usize| {
            area.edges[*place].len > 1
                && area.edges[*place].dim.is_some_and(|dim| lookup.dims.has(dim))
        };
        let (count, outermost) = (
            (0..area.edges.len()).filter(varies).count(),
            (0..area.edges.len())
                .filter(varies)
                .max_by_key(|&place| area.edges[place].strides[1].abs()),
        );
        let mut go_on = |area: &mut Area, found: Option<isize>| {
            let Some(offset) = found else { return visit(area, false) };
            area.offsets[0] += offset;
            self.resolve(area, rest, scope, nest, visit);
            area.offsets[0] -= offset;
        };
        let Some(place) = outermost else {
            return go_on(area, self.look_up(lookup, scope, nest, &area.indices));
        };
        let len = area.edges[place].len;
        if count > 1 {
            return (0..len).for_each(|start| {
                area.narrowed(place, start, 1, |area| {
                    self.resolve(area, lookups, scope, nest, visit)
                })
            });
        }
        // Neighbours that are evenly spaced, or all outside, make one box.
        let dim = area.edges[place].dim.map_or(0, DimId::index);
        let found_at = |area: &mut Area, i: usize| {
            area.indices[dim] += i;
            let found =
                if i < len { self.look_up(lookup, scope, nest, &area.indices) } else { None };
            area.indices[dim] -= i;
            found
        };
        let (mut start, mut first) = (0, found_at(area, 0));
        while start < len {
            let (mut end, mut next) = (start + 1, found_at(area, start + 1));
            let step = first.zip(next).map_or(0, |(first, next)| next - first);
            while end < len && next == first.map(|first| first + step * (end - start) as isize) {
                end += 1;
                next = found_at(area, end);
            }
            area.narrowed(place, start, end - start, |area| {
                area.edges[place].strides[0] += step;
                go_on(area, first);
            });
            (start, first) = (end, next);
        }
    }
}
