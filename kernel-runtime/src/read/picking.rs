//! What picks add to an array: bounds that it may cross, and offsets that must be looked up.
//!
//! A linear position is part of the array's strides. If it can leave its axis it has a *bound*, at
//! which a box is cut, so that no element needs a check. A mirrored or a clamped position is linear up
//! to a bound too, and only its *border* beyond that is looked up. Any other position is a *lookup*.

use super::area::{Area, Found, Visit};
use super::lookups::{Lookups, Resolver};
use super::nest::{DimId, DimSet, InlineList, Linear, Nest, Spacing};
use crate::types::MAX_RANK;
use crate::types::binding::Binding;
use crate::types::exact::Scope;
use crate::types::program::{Access, Node};
use arrayvec::ArrayVec;

/// Any further picks that can leave their axes are looked up.
pub(super) const MOST_BOUNDS: usize = 4;

/// A position, which is inside if it is in `0..len`.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct Bound {
    pub(crate) position: Linear,
    /// What each step of the position adds to the array's offset.
    pub(crate) stride: isize,
    pub(crate) len: isize,
    /// Without one, what lies beyond the bound is outside.
    pub(crate) border: Option<Border>,
}

/// What is looked up beyond a bound, in the place of its position.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Border {
    /// The dimension of the operand.
    pub(crate) dimension: u8,
    /// The position along that dimension at which the bound's own is 0.
    pub(crate) first: isize,
}

/// The formula of one position of a lookup, the length of its axis, and what each step adds to an offset.
pub(super) struct Term {
    pub(super) nodes: &'static [Node],
    pub(super) len: usize,
    pub(super) stride: isize,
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
    pub(crate) lookups: Lookups,
    /// Whether a linear position varies along several dims, so that neighbouring results share their reads.
    pub(crate) is_window: bool,
    /// Whether each offset that lookups can add fits an `i32`, as those of a list must.
    pub(crate) has_short_offsets: bool,
}

impl Bound {
    /// The lookup that takes its place in its border.
    fn lookup(&self) -> Option<Lookup> {
        self.border
            .map(|border| Lookup { finds: 1 << border.dimension, dims: self.position.dims() })
    }

    /// What its position adds to an offset at some indices, if it has a border.
    fn linear_offset(&self, indices: &[usize]) -> isize {
        let first = self.border.map_or(0, |border| border.first);
        (self.position.at(indices) + first).wrapping_mul(self.stride)
    }

    /// The least and the greatest position, if each dim is within a range.
    #[inline]
    pub(crate) fn span(&self, range: impl Fn(DimId) -> (usize, usize)) -> (isize, isize) {
        let Linear { offset, ref terms } = self.position;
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

    pub(crate) fn borders(&self) -> impl Iterator<Item = &Bound> + Clone {
        self.bounds.iter().filter(|bound| bound.border.is_some())
    }

    pub(crate) fn bordered_dims(&self) -> DimSet {
        self.borders().fold(DimSet::default(), |dims, bound| dims.with(bound.position.dims()))
    }

    /// What must be added to the offset that the strides give, at a position that may lie in the
    /// border of a bound.
    #[inline]
    pub(crate) fn correction(
        &self,
        bound: &Bound,
        scope: &Scope<'_>,
        nest: Nest<'_>,
        indices: &[usize],
    ) -> isize {
        let is_beyond = !(0..bound.len).contains(&bound.position.at(indices));
        let Some(lookup) = bound.lookup().filter(|_| is_beyond) else { return 0 };
        // A call with a position outside has been refused.
        let offset = self.look_up(&lookup, scope, nest, indices).unwrap_or(0);
        offset.wrapping_sub(bound.linear_offset(indices))
    }

    /// Moves a scope to some indices, along all that a lookup varies along.
    #[inline]
    pub(super) fn move_to(
        &self,
        lookup: &Lookup,
        scope: &Scope<'_>,
        nest: Nest<'_>,
        indices: &[usize],
    ) {
        for dim in lookup.dims.members() {
            scope.move_to(nest.axes[dim.index()], indices[dim.index()]);
        }
    }

    /// The terms of the lookups that find some dimensions, if each of those is one picked axis, with no blocks.
    pub(super) fn terms(&self, finds: u32, binding: &Binding) -> Option<ArrayVec<Term, MAX_RANK>> {
        let picks = self.access.picks;
        let found = (0..MAX_RANK).filter(|place| finds >> place & 1 == 1);
        let term = |place: usize| {
            let Some(operand) = self.access.operand else {
                let len = picks[place].axis.map_or(usize::MAX, |axis| binding.len(axis));
                return Some(Term { nodes: picks[place].position.nodes, len, stride: 0 });
            };
            let &[axis] = binding.axes_of(operand.index(), place) else { return None };
            let nodes = picks.iter().find(|pick| pick.axis == Some(axis))?.position.nodes;
            let term = Term { nodes, len: binding.len(axis), stride: self.spacing.strides[place] };
            (self.spacing.block(place) == 1).then_some(term)
        };
        let term = |place| term(place).filter(|term| term.len <= isize::MAX as usize);
        (finds >> MAX_RANK == 0).then(|| found.map(term).collect())?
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
        self.move_to(lookup, scope, nest, indices);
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
}

impl Resolver<'_> {
    /// Cuts a box at some bounds, and then follows its lookups within each part that is not outside.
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
        // each side of them another. If there are none, the shortest edge is taken a position at a time.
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
