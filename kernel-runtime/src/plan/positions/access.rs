//! Works out how an array reaches the elements of an access.
//!
//! Each dimension of the operand gets the cheapest form that is exact. A linear position becomes
//! *strides*. If it can leave the operand or its interior, it also gets a *bound*, from which tiles
//! get masks or borders. Any other position is a *lookup*, which is computed as the call runs.

use super::{Dims, FAR};
use crate::dot::packing::places;
use crate::plan::Request;
use crate::read::nest::{ArrayKind, DimSet, InlineList, Linear, Spacing, Strides};
use crate::read::picking::{Border, Bound, Lookup, Picking};
use crate::types::binding::Binding;
use crate::types::exact::Scope;
use crate::types::program::{Access, AxisId, Pick};
use crate::types::scratch::IS_SMALL;

/// An interior must have at least one in so many of a position's values. A smaller one is likely to
/// be one linear stretch among many, as in `i % 3`, which a lookup serves better. It is a rule of
/// thumb.
const MOST_VALUES_PER_INTERIOR: isize = 4;

impl Request<'_> {
    /// Sets the strides by which one array of an access steps along the dims. If strides are not
    /// enough, it gives the bounds and lookups that are needed too.
    #[inline]
    pub(in crate::plan) fn resolve_access(
        &self,
        binding: &Binding,
        dims: &Dims,
        access: Access,
        array: ArrayKind,
        strides: &mut Strides,
    ) -> Option<Picking> {
        let Some(operand) = access.operand.map(|operand| operand.index()) else {
            return Resolver::new(self, binding, dims, access, Spacing::default()).resolve_test();
        };
        let raw = &self.operands[operand];
        let mut spacing = strides.start(raw, array);
        if let Some(summed) = raw.packed {
            spacing = Spacing::new(&places(&raw.layout.shape, summed), 1, (0, 1));
        }
        let is_split = self.program.operands[operand].joined != 0;
        if !access.picks.is_empty() || is_split || !binding.region.is_whole() {
            return Resolver::new(self, binding, dims, access, spacing)
                .resolve_operand(operand, array, strides);
        }
        for (dimension, axis) in binding.axes[operand][..raw.layout.shape.len()].iter().enumerate()
        {
            if let Some(dim) = dims[axis.index()].filter(|_| spacing.strides[dimension] != 0) {
                strides.step_along(dim, spacing.strides[dimension], spacing.block(dimension));
            }
        }
        None
    }
}

/// Collects the bounds and lookups of one array whose access has picks, split axes or a region.
struct Resolver<'a> {
    request: &'a Request<'a>,
    scope: Scope<'a>,
    dims: &'a Dims,
    picking: Picking,
}

impl<'a> Resolver<'a> {
    fn new(
        request: &'a Request<'a>,
        binding: &'a Binding,
        dims: &'a Dims,
        access: Access,
        spacing: Spacing,
    ) -> Self {
        // A list of looked-up offsets holds them as `i32`.
        let has_short_offsets = access.operand.is_none_or(|operand| {
            let lens = request.operands[operand.index()].layout.shape.iter();
            let reaches = lens
                .zip(spacing.strides)
                .map(|(len, stride)| len.saturating_mul(stride.unsigned_abs()));
            reaches.fold(0, usize::saturating_add) < i32::MAX as usize
        });
        let picking = Picking {
            access,
            spacing,
            bounds: InlineList::default(),
            lookups: InlineList::default(),
            is_window: false,
            has_short_offsets,
        };
        Self { request, scope: request.scope(binding), dims, picking }
    }

    /// The picking, unless strides say it all. A window has one even if it stays inside, so that it
    /// is read as any other window is.
    fn finish(self) -> Option<Picking> {
        let Picking { bounds, lookups, is_window, .. } = &self.picking;
        (!bounds.is_empty() || !lookups.is_empty() || *is_window).then_some(self.picking)
    }

    fn pick_of(&self, axis: AxisId) -> Option<&'static Pick> {
        self.picking.access.picks.iter().find(|pick| pick.axis == Some(axis))
    }

    /// The position of a pick in terms of dims, if it is linear. If it can leave its axis or its
    /// interior, a bound is recorded too.
    ///
    /// A step of the position moves by `stride` elements. A position that is linear only in an
    /// interior needs `border_dimension`, which is the dimension that its border would look up.
    fn linear(
        &mut self,
        pick: &Pick,
        stride: isize,
        border_dimension: Option<usize>,
    ) -> Option<Linear> {
        let binding = self.scope.binding;
        let linear = self.request.linear_position(&self.scope, pick.position)?;
        let slopes = linear.slopes.iter();
        let terms = slopes.filter_map(|&(axis, slope)| Some((self.dims[axis.index()]?, slope)));
        let position = Linear { offset: linear.offset, terms: terms.collect() };
        self.picking.is_window |= stride != 0 && position.terms.len() > 1;

        let (least, most) = linear.span(binding);
        let len = pick.axis.map_or(usize::MAX, |axis| binding.len(axis));
        // The cap leaves room to subtract a position from the length.
        let len = len.min(isize::MAX as usize / 2) as isize;
        let bound = match linear.interior.filter(|_| !IS_SMALL) {
            None if least >= 0 && most < len => return Some(position),
            None => Bound { position, stride, len, border: None },
            Some(interior) => {
                let first = *interior.start().max(&0);
                let last = *interior.end().min(&(len - 1));
                if last.min(most) - first.max(least) < (most - least) / MOST_VALUES_PER_INTERIOR {
                    return None;
                }
                let border = Some(Border { dimension: border_dimension? as u8, first });
                let position = Linear { offset: position.offset - first, ..position };
                Bound { position, stride, len: last - first + 1, border }
            }
        };
        if least.abs().max(most.abs()) as i128 * (stride as i128).abs() > FAR {
            return None;
        }
        self.picking.bounds.try_push(bound)?;
        Some(position)
    }

    /// Records that a dimension of the operand, or a pick of a test, is looked up along some axes.
    /// If the list of lookups is full, the first one takes this on as well.
    fn look_up(&mut self, found: usize, axes: &[AxisId]) {
        let finds = 1 << found;
        let dims = DimSet::of(axes.iter().filter_map(|axis| self.dims[axis.index()]));
        let lookups = &mut self.picking.lookups;
        if lookups.try_push(Lookup::new(finds, dims)).is_none() {
            lookups[0] = Lookup::new(finds | lookups[0].finds, dims.with(lookups[0].dims));
        }
    }

    /// Resolves an access with no operand, which only tests whether its picks are inside.
    fn resolve_test(mut self) -> Option<Picking> {
        for (number, pick) in self.picking.access.picks.iter().enumerate() {
            if self.linear(pick, 0, None).is_none() {
                self.look_up(number, &self.request.axes_of(self.scope.binding, pick.position));
            }
        }
        self.finish()
    }

    /// Resolves each dimension of an operand: by strides if it can, and otherwise by a lookup.
    #[inline(never)]
    fn resolve_operand(
        mut self,
        operand: usize,
        array: ArrayKind,
        strides: &mut Strides,
    ) -> Option<Picking> {
        let binding = self.scope.binding;
        let spacing = self.picking.spacing;
        let rank = self.request.operands[operand].layout.shape.len();
        let may_leave = array == ArrayKind::Elements && self.picking.access.otherwise.is_some();
        // A dimension in blocks needs a dim to itself, so it comes last, when the others are known.
        let unblocked = (0..rank).filter(|&dimension| spacing.block(dimension) == 1);
        let blocked = (0..rank).filter(|&dimension| spacing.block(dimension) != 1);
        for dimension in unblocked.chain(blocked) {
            let axes = binding.axes_of(operand, dimension);
            // A broadcast dimension moves no address, but its pick still decides what is outside.
            let matters = spacing.strides[dimension] != 0
                || may_leave && axes.iter().any(|&axis| self.pick_of(axis).is_some());
            let strides_before = *strides;
            let bounds_before = self.picking.bounds;
            if matters && self.step_through(axes, dimension, array, strides).is_none() {
                *strides = strides_before;
                self.picking.bounds = bounds_before;
                self.look_up(dimension, &self.axes_that_move(axes));
            }
        }
        self.picking.is_window &= array == ArrayKind::Elements;
        self.finish()
    }

    /// The axes along which the index of a dimension varies, if the dimension is made of `axes`.
    fn axes_that_move(&self, axes: &[AxisId]) -> InlineList<AxisId> {
        let mut moving = InlineList::default();
        for &axis in axes {
            let sources = match self.pick_of(axis) {
                Some(pick) => self.request.axes_of(self.scope.binding, pick.position),
                None => InlineList::from_iter([axis]),
            };
            for &source in sources.iter() {
                moving.take_out(source);
                moving.push(source);
            }
        }
        moving
    }

    /// Adds a dimension, which is made of `axes`, to the strides and the bounds. If that proves to
    /// be impossible it gives `None`, and the caller must restore both.
    fn step_through(
        &mut self,
        axes: &[AxisId],
        dimension: usize,
        array: ArrayKind,
        strides: &mut Strides,
    ) -> Option<()> {
        let stride = self.picking.spacing.strides[dimension];
        let block = self.picking.spacing.block(dimension);
        let access = self.picking.access;
        let is_packed = access
            .operand
            .is_some_and(|operand| self.request.operands[operand.index()].packed.is_some());
        let may_have_border = array == ArrayKind::Elements
            && axes.len() == 1
            && access.otherwise.is_none()
            && strides.format.is_none()
            && !is_packed;

        // With blocks, the whole index along the dimension is needed before it can be divided.
        let mut whole_index = Linear::default();
        let mut inner_len = 1_isize;
        for &axis in axes.iter().rev() {
            let step = inner_len.checked_mul(stride)?;
            let bounds_before = self.picking.bounds.len();
            let position = match self.pick_of(axis) {
                Some(pick) => self.linear(pick, step, may_have_border.then_some(dimension))?,
                None => Linear::along(self.dims[axis.index()], self.scope.binding.positions(axis)),
            };
            if block == 1 {
                strides.follow(&position, step, 1)?;
            } else if self.picking.bounds.len() == bounds_before {
                whole_index.add(&position, inner_len)?;
            } else {
                // A bound within blocks would not add a multiple of one stride.
                return None;
            }
            inner_len = inner_len.checked_mul(self.scope.binding.len(axis) as isize)?;
        }
        strides.follow(&whole_index, stride, block)?;
        strides.block.is_none_or(|block| !self.picking.dims().has(block.dim)).then_some(())
    }
}
