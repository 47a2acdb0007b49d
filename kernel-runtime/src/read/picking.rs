//! What picks add to an array: bounds that it may cross, and offsets that must be looked up.
//!
//! A linear position is part of the array's strides. If it can leave its axis it has a *bound*, at
//! which a box is cut, so that no element needs a check. A mirrored or a clamped position is linear
//! up to a bound too, and only its *border* beyond that is looked up. Any other position is a
//! *lookup*.

use super::formula::lanes::OUTSIDE;
use super::lookups::Lookups;
use super::nest::{DimId, DimSet, InlineList, Linear, Nest, Spacing};
use crate::types::MAX_RANK;
use crate::types::binding::Binding;
use crate::types::exact::Scope;
use crate::types::program::{Access, Node};
use crate::types::scratch::IS_SMALL;
use arrayvec::ArrayVec;

/// The most bounds of an array. Any further picks that can leave their axes are looked up.
pub(crate) const MOST_BOUNDS: usize = 4;

/// A linear position that can leave its axis. It is inside if it is in `0..len`.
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

/// The formula of one position of a lookup, and what each step of that position adds to an offset.
pub(super) struct Term {
    pub(super) nodes: &'static [Node],
    /// The `len` positions from `first` are inside. Only the corner of a [patch](super::patches) has fewer than its axis.
    pub(super) first: usize,
    pub(super) len: usize,
    pub(super) stride: isize,
}

pub(super) type Terms = ArrayVec<Term, MAX_RANK>;

/// Positions that are computed by their formulas, since strides cannot express them.
#[derive(Clone, Copy, Default)]
pub(crate) struct Lookup {
    /// A bit for each dimension of the operand that it finds, or for each pick if there is no
    /// operand.
    pub(crate) finds: u32,
    /// The dims that the positions vary along.
    pub(crate) dims: DimSet,
    /// Where its offsets start among the [tables](Nest::tables), if it has just one dim and the
    /// planner has listed them.
    pub(crate) table: Option<u16>,
}

impl Lookup {
    pub(crate) fn new(finds: u32, dims: DimSet) -> Self {
        Self { finds, dims, table: None }
    }

    /// The offsets in its table from a position on. Each is [`OUTSIDE`] if the position is.
    #[inline]
    pub(crate) fn listed<'a>(&self, nest: Nest<'a>, indices: &[usize]) -> Option<&'a [i32]> {
        let start = usize::from(self.table.filter(|_| !IS_SMALL)?);
        let dim = self.dims.members().next()?.index();
        Some(&nest.tables[start + indices[dim]..start + nest.lens[dim]])
    }
}

/// All that an array's picks need beyond its strides.
#[derive(Clone, Copy)]
pub(crate) struct Picking {
    pub(crate) access: Access,
    pub(crate) spacing: Spacing,
    pub(crate) bounds: InlineList<Bound, MOST_BOUNDS>,
    pub(crate) lookups: Lookups,
    /// Whether a linear position varies along several dims, so that neighbouring results share
    /// their reads.
    pub(crate) is_window: bool,
    /// Whether each offset that lookups can add fits an `i32`, as those of a list must.
    pub(crate) has_short_offsets: bool,
}

impl Bound {
    /// The lookup that takes its place in its border.
    pub(super) fn lookup(&self) -> Option<Lookup> {
        self.border.map(|border| Lookup::new(1 << border.dimension, self.position.dims()))
    }

    /// What its position adds to an offset at some indices, if it has a border.
    pub(super) fn linear_offset(&self, indices: &[usize]) -> isize {
        let first = self.border.map_or(0, |border| border.first);
        (self.position.at(indices) + first).wrapping_mul(self.stride)
    }

    /// The least and the greatest position, if each dim is within a range.
    #[inline(never)]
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
        let margin_at_end = self.len - 1 - most;
        // The margins to the limit that the steps move away from, and to the one that they
        // approach.
        let (behind, ahead) =
            if slope > 0 { (least, margin_at_end) } else { (margin_at_end, least) };
        let limited = |steps: isize| steps.clamp(0, len as isize) as usize;
        let start = limited(-behind.div_euclid(slope.abs()));
        let end = limited(ahead.div_euclid(slope.abs()).saturating_add(1));
        (start, end)
    }
}

impl Picking {
    #[inline(never)]
    pub(crate) fn bounded_dims(&self) -> DimSet {
        self.bounds.iter().fold(DimSet::default(), |dims, bound| dims.with(bound.position.dims()))
    }

    #[inline(never)]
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

    /// The terms of some lookups, if each dimension that they find is one picked axis, with no blocks.
    pub(super) fn terms(&self, lookups: &[Lookup], binding: &Binding) -> Option<Terms> {
        let finds = lookups.iter().fold(0, |finds, lookup| finds | lookup.finds);
        let picks = self.access.picks;
        let found = (0..MAX_RANK).filter(|place| finds >> place & 1 == 1);
        let term = |place: usize| {
            let Some(operand) = self.access.operand else {
                // Lists leave any position beyond `i32` to the formula's function.
                let len = picks[place].axis.map_or(i32::MAX as usize, |axis| binding.len(axis));
                return Some(Term { nodes: picks[place].position.nodes, first: 0, len, stride: 0 });
            };
            let &[axis] = binding.axes_of(operand.index(), place) else { return None };
            let nodes = picks.iter().find(|pick| pick.axis == Some(axis))?.position.nodes;
            let term = Term {
                nodes,
                first: 0,
                len: binding.len(axis),
                stride: self.spacing.strides[place],
            };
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
        match lookup.listed(nest, indices) {
            Some(offsets) => Some(offsets[0] as isize).filter(|_| offsets[0] != OUTSIDE),
            None => self.compute_offset(lookup, scope, nest, indices),
        }
    }

    fn compute_offset(
        &self,
        lookup: &Lookup,
        scope: &Scope<'_>,
        nest: Nest<'_>,
        indices: &[usize],
    ) -> Option<isize> {
        self.move_to(lookup, scope, nest, indices);
        let picks = self.access.picks;
        let Some(operand) = self.access.operand else {
            // A test has no elements, so it only asks whether each position is inside.
            let mut found = picks.iter().enumerate().filter(|&(i, _)| lookup.finds >> i & 1 == 1);
            let is_inside = found.all(|(_, pick)| {
                scope.test(pick.axis, (pick.position.function)(scope), false).whole() == Some(1)
            });
            return is_inside.then_some(0);
        };
        let position_along = |axis| {
            let pick = picks.iter().find(|pick| pick.axis == Some(axis));
            pick.map(|pick| (pick.position.function)(scope))
        };
        let mut dimensions_left = lookup.finds;
        let mut offset = 0;
        while dimensions_left != 0 {
            let dimension = dimensions_left.trailing_zeros() as usize;
            let position = scope.locate(operand.index(), dimension, position_along).ok()?;
            let block = self.spacing.block(dimension);
            let steps = if block == 1 { position } else { position / block };
            offset += steps as isize * self.spacing.strides[dimension];
            dimensions_left &= dimensions_left - 1;
        }
        Some(offset)
    }
}
