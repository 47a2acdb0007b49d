//! Checks the positions of picks, and turns them into strides, bounds and lookups.

use super::Request;
use crate::dot::packing::places;
use crate::read::nest::{ArrayKind, DimId, DimSet, InlineList, Linear, Spacing, Strides};
use crate::read::picking::{Bound, Lookup, Picking};
use crate::types::Error;
use crate::types::binding::{AXES, Binding};
use crate::types::error::ErrorKind;
use crate::types::exact::{Exact, Scope};
use crate::types::program::{Access, AxisId, Formula, Pick};

/// No linear position, and no offset of one, is further from 0. So sums of them do not overflow.
const FAR: i128 = isize::MAX as i128 >> 8;

/// The dim of each axis in a frame.
pub(super) type Dims = [Option<DimId>; AXES];

/// A formula's value where each axis is at 0, and its slope along each.
struct Line(isize, InlineList<(AxisId, isize), 4>);

impl Request<'_> {
    /// The axes along which a formula varies in this call. Those of `..` come from its inputs.
    fn axes_of(&self, binding: &Binding, formula: &Formula) -> InlineList<AxisId> {
        let has = |input: usize, axis: AxisId| {
            formula.inputs >> input & 1 == 1
                && binding.axes[input]
                    .iter()
                    .zip(&*self.operands[input].layout.shape)
                    .any(|(&own, &len)| own == axis && len != 1)
        };
        let varies = |&axis: &AxisId| {
            binding.len(axis) != 1
                && (axis.is_named() || (0..self.program.inputs).any(|input| has(input, axis)))
        };
        binding.members(formula.axes).filter(varies).collect()
    }

    fn line_of(&self, scope: &Scope<'_>, formula: &Formula) -> Option<Line> {
        let value = || match (formula.function)(scope) {
            Exact::Whole(whole) if scope.take_fault().is_ok() && (-FAR..FAR).contains(&whole) => {
                Some(whole)
            }
            _ => None,
        };
        let axes = formula.is_linear.then(|| self.axes_of(scope.binding, formula))?;
        axes.iter().for_each(|axis| scope.at[axis.index()].set(0));
        let (offset, mut slopes) = (value()?, InlineList::default());
        for &axis in axes.iter() {
            scope.at[axis.index()].set(1);
            let next = value();
            scope.at[axis.index()].set(0);
            let slope = Some(next? - offset)
                .filter(|slope| slope.abs() * scope.binding.len(axis) as i128 <= FAR)?;
            if slope != 0 {
                slopes.try_push((axis, slope as isize))?;
            }
        }
        Some(Line(offset as isize, slopes))
    }

    /// Refuses a position that overflows, or is outside and has no `else`: either those that come
    /// from data, or all the others. A call that writes nothing follows no position.
    pub(crate) fn check_positions(&self, scope: &Scope<'_>, from_data: bool) -> Result<(), Error> {
        if self.is_empty() {
            return Ok(());
        }
        let picks = self
            .program
            .picked
            .iter()
            .flat_map(|access| access.picks.iter().map(move |pick| (access, pick)));
        for (access, &Pick { axis, position }) in
            picks.filter(|(_, pick)| (pick.position.inputs != 0) == from_data)
        {
            let mut visit = || match ((position.function)(scope), access.operand.zip(axis)) {
                _ if access.otherwise.is_some() => {}
                (at, Some((operand, axis))) if at.inside(scope.binding.len(axis)).is_none() => {
                    _ = scope.outside(operand, axis, at)
                }
                (at, None) => _ = scope.test(axis, at, true),
                _ => {}
            };
            let axes = self.axes_of(scope.binding, position);
            match self.line_of(scope, position) {
                _ if axes.iter().any(|&axis| scope.binding.len(axis) == 0) => continue,
                Some(Line(_, slopes)) => {
                    for is_highest in [false, true] {
                        slopes.iter().for_each(|&(axis, slope)| {
                            scope.at[axis.index()].set(if (slope > 0) == is_highest {
                                scope.binding.len(axis) - 1
                            } else {
                                0
                            })
                        });
                        visit();
                    }
                }
                // The other axes may be of any length, since no memory backs them.
                None if is_never_read(access, scope.binding) => continue,
                None => scope.each_position(axes.iter().copied(), &mut visit),
            }
            let blamed = access.operand.map_or(self.program.inputs, |operand| operand.index());
            let with_source = |error: Error| match position.inputs.checked_ilog2() {
                Some(input) if error.kind() == ErrorKind::Shape => {
                    error.with_kind(ErrorKind::Position).adding(format_args!(
                        ", from `{}`",
                        self.program.operands[input as usize].name
                    ))
                }
                _ => error,
            };
            scope
                .take_fault()
                .map_err(|error| with_source(error).of(&self.program.operands[blamed].name))?;
        }
        Ok(())
    }

    /// Makes an array follow an array of an access, and gives what strides cannot say.
    #[inline]
    pub(super) fn follow(
        &self,
        binding: &Binding,
        dims: &Dims,
        access: Access,
        array: ArrayKind,
        strides: &mut Strides,
    ) -> Option<Picking> {
        let Some(operand) = access.operand.map(|operand| operand.index()) else {
            return Follower::new(self, binding, dims, access, Spacing::default()).test();
        };
        let raw = &self.operands[operand];
        let mut spacing = strides.start(raw, array);
        if let Some(summed) = raw.packed {
            spacing = Spacing::new(&places(&raw.layout.shape, summed), 1, (0, 1));
        }
        if !access.picks.is_empty() || self.program.operands[operand].joined != 0 {
            return Follower::new(self, binding, dims, access, spacing)
                .operand(operand, array, strides);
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

/// Whether an access has an empty axis that it does not pick, so that no step has a position for it.
fn is_never_read(access: &Access, binding: &Binding) -> bool {
    let axes = access.operand.map_or(&[][..], |operand| binding.program.operands[operand].axes);
    let is_picked = |axis: AxisId| access.picks.iter().any(|pick| pick.axis == Some(axis));
    axes.iter().any(|&axis| !is_picked(axis) && binding.volume_of(&[axis]) == 0)
}

/// Works out one array with picks or split axes.
struct Follower<'a> {
    request: &'a Request<'a>,
    scope: Scope<'a>,
    dims: &'a Dims,
    picking: Picking,
}

impl<'a> Follower<'a> {
    fn new(
        request: &'a Request<'a>,
        binding: &'a Binding,
        dims: &'a Dims,
        access: Access,
        spacing: Spacing,
    ) -> Self {
        let picking = Picking {
            access,
            spacing,
            bounds: InlineList::default(),
            lookups: InlineList::default(),
        };
        Self { request, scope: request.scope(binding), dims, picking }
    }

    fn finish(self) -> Option<Picking> {
        Some(self.picking)
            .filter(|picking| !picking.bounds.is_empty() || !picking.lookups.is_empty())
    }

    fn pick_of(&self, axis: AxisId) -> Option<&'static Pick> {
        self.picking.access.picks.iter().find(|pick| pick.axis == Some(axis))
    }

    /// The position of a pick, if it is linear, with a bound if it can leave. `stride` is its step.
    fn linear(&mut self, pick: &Pick, stride: isize) -> Option<Linear> {
        let (binding, Line(offset, slopes)) =
            (self.scope.binding, self.request.line_of(&self.scope, pick.position)?);
        let terms = slopes
            .iter()
            .filter_map(|&(axis, slope)| Some((self.dims[axis.index()]?, slope)))
            .collect();
        let reaches = slopes
            .iter()
            .map(|&(axis, slope)| slope * binding.len(axis).saturating_sub(1) as isize);
        let (least, most) = reaches.fold((offset, offset), |(least, most), reach| {
            (least + reach.min(0), most + reach.max(0))
        });
        let bound = Bound {
            position: Linear { offset, terms },
            stride,
            len: pick.axis.map_or(isize::MAX / 2, |axis| {
                binding.len(axis).min(isize::MAX as usize / 2) as isize
            }),
        };
        if least < 0 || most >= bound.len {
            (least.abs().max(most.abs()) as i128 * (stride as i128).abs() <= FAR).then_some(())?;
            self.picking.bounds.try_push(bound)?;
        }
        Some(bound.position)
    }

    fn look_up(&mut self, find: usize, axes: impl Iterator<Item = AxisId>) {
        let (finds, dims) =
            (1 << find, DimSet::of(axes.filter_map(|axis| self.dims[axis.index()])));
        let lookups = &mut self.picking.lookups;
        if lookups.try_push(Lookup { finds, dims }).is_none() {
            lookups[0] =
                Lookup { finds: finds | lookups[0].finds, dims: dims.with(lookups[0].dims) };
        }
    }

    fn test(mut self) -> Option<Picking> {
        for (i, pick) in self.picking.access.picks.iter().enumerate() {
            if self.linear(pick, 0).is_none() {
                self.look_up(
                    i,
                    self.request.axes_of(self.scope.binding, pick.position).iter().copied(),
                );
            }
        }
        self.finish()
    }

    #[inline(never)]
    fn operand(
        mut self,
        operand: usize,
        array: ArrayKind,
        strides: &mut Strides,
    ) -> Option<Picking> {
        let (binding, spacing, rank) = (
            self.scope.binding,
            self.picking.spacing,
            self.request.operands[operand].layout.shape.len(),
        );
        let may_leave = array == ArrayKind::Elements && self.picking.access.otherwise.is_some();
        // A block needs a dim to itself, so it comes last.
        let of_kind =
            |is_blocked: bool| (0..rank).filter(move |&i| (spacing.block(i) != 1) == is_blocked);
        for dimension in of_kind(false).chain(of_kind(true)) {
            let (axes, before) =
                (binding.axes_of(operand, dimension), (*strides, self.picking.bounds));
            let matters = spacing.strides[dimension] != 0
                || may_leave && axes.iter().any(|&axis| self.pick_of(axis).is_some());
            if matters && self.step_through(axes, dimension, strides).is_none() {
                (*strides, self.picking.bounds) = before;
                let mut varying = InlineList::<AxisId>::default();
                for &axis in axes {
                    let own = self.pick_of(axis).map_or(InlineList::from_iter([axis]), |pick| {
                        self.request.axes_of(binding, pick.position)
                    });
                    own.iter().for_each(|&axis| {
                        varying.take_out(axis);
                        varying.push(axis)
                    });
                }
                self.look_up(dimension, varying.iter().copied());
            }
        }
        self.finish()
    }

    /// Makes the array follow a dimension with strides, or gives up half way.
    fn step_through(
        &mut self,
        axes: &[AxisId],
        dimension: usize,
        strides: &mut Strides,
    ) -> Option<()> {
        let (stride, block) =
            (self.picking.spacing.strides[dimension], self.picking.spacing.block(dimension));
        let (mut whole, mut inner) = (Linear::default(), 1_isize);
        for &axis in axes.iter().rev() {
            let step = inner.checked_mul(stride)?;
            let bounds = self.picking.bounds.len();
            let own = match self.pick_of(axis) {
                Some(pick) => self.linear(pick, step)?,
                None => Linear::along(self.dims[axis.index()]),
            };
            // A bound within blocks would not add a multiple of one stride.
            (block == 1 || self.picking.bounds.len() == bounds).then_some(())?;
            if block == 1 {
                strides.follow(&own, step, 1)?;
            } else {
                whole.add(&own, inner)?;
            }
            inner = inner.checked_mul(self.scope.binding.len(axis) as isize)?;
        }
        strides.follow(&whole, stride, block)?;
        strides.block.is_none_or(|block| !self.picking.dims().has(block.dim)).then_some(())
    }
}
