//! Checks the positions of picks, and turns them into strides, bounds and lookups.

use super::Request;
use crate::dot::packing::places;
use crate::read::formula::affine::{self, Affine, MOST_AXES};
use crate::read::formula::is_surely_inside;
use crate::read::nest::{ArrayKind, DimId, DimSet, InlineList, Linear, Spacing, Strides};
use crate::read::picking::{Border, Bound, Lookup, Picking};
use crate::types::Error;
use crate::types::binding::{AXES, Binding};
use crate::types::error::ErrorKind;
use crate::types::exact::{Exact, Scope};
use crate::types::program::{Access, AxisId, Formula, Pick};
use crate::types::scratch::IS_SMALL;
use core::ops::RangeInclusive;

/// No linear position, and no offset of one, is further from 0. So sums of them do not overflow.
const FAR: i128 = isize::MAX as i128 >> 8;

/// The dim of each axis in a frame.
pub(super) type Dims = [Option<DimId>; AXES];

/// The most constraints of an affine piece that can fail somewhere. A mirror has up to three.
const MOST_CONSTRAINTS: usize = 8;

/// A position that is linear in the indices of its axes.
struct Line {
    /// Its value where each index is 0.
    offset: isize,
    slopes: InlineList<(AxisId, isize), MOST_AXES>,
    /// If the formula is this line only in part: the values of the line at which it is.
    interior: Option<RangeInclusive<isize>>,
}

impl Line {
    /// The least and the greatest value.
    fn span(&self, binding: &Binding) -> (isize, isize) {
        self.slopes.iter().fold((self.offset, self.offset), |(least, most), &(axis, slope)| {
            let reach = slope * binding.positions(axis).count.saturating_sub(1) as isize;
            (least + reach.min(0), most + reach.max(0))
        })
    }

    /// The line of a formula that is linear as written.
    fn of_linear(scope: &Scope<'_>, formula: &Formula, axes: &[AxisId]) -> Option<Self> {
        let value = || match (formula.function)(scope) {
            Exact::Whole(whole) if scope.take_fault().is_ok() && (-FAR..FAR).contains(&whole) => {
                Some(whole)
            }
            _ => None,
        };
        axes.iter().for_each(|&axis| scope.move_to(axis, 0));
        let offset = value()?;
        let mut line =
            Self { offset: offset as isize, slopes: InlineList::default(), interior: None };
        for &axis in axes {
            scope.move_to(axis, 1);
            let next = value();
            scope.move_to(axis, 0);
            line.add_slope(scope.binding, axis, next? - offset)?;
        }
        Some(line)
    }

    fn add_slope(&mut self, binding: &Binding, axis: AxisId, slope: i128) -> Option<()> {
        (slope.abs().checked_mul(binding.len(axis) as i128)? <= FAR).then_some(())?;
        if slope == 0 { Some(()) } else { self.slopes.try_push((axis, slope as isize)) }
    }

    /// The line that any other formula follows in the middle of its axes, if it leaves that line only
    /// below or above some values.
    fn of_middle(scope: &Scope<'_>, formula: &Formula, axes: &[AxisId]) -> Option<Self> {
        let binding = scope.binding;
        // The steps from the middle to the first index and to the last.
        let steps = |axis: AxisId| {
            let count = binding.positions(axis).count as i128;
            [-(count / 2), (count - 1).max(0) - count / 2]
        };
        axes.iter().for_each(|&axis| scope.move_to(axis, -steps(axis)[0] as usize));
        let mut constraints = Some(InlineList::<Affine, MOST_CONSTRAINTS>::default());
        let constrain = &mut |limit: Affine| {
            let least_change = |(&axis, slope): (_, i64)| {
                let [down, up] = steps(axis).map(|steps| steps * i128::from(slope));
                down.min(up)
            };
            let changes = axes.iter().zip(limit.slopes).map(least_change);
            if changes.fold(limit.value.into(), i128::saturating_add) < 0 {
                constraints.take_if(|constraints| constraints.try_push(limit).is_none());
            }
        };
        let middle =
            affine::piece_at(formula.nodes, affine::root(formula.nodes)?, scope, axes, constrain)?;

        let mut line = Self { offset: 0, slopes: InlineList::default(), interior: None };
        let mut offset = i128::from(middle.value);
        for (&axis, slope) in axes.iter().zip(middle.slopes) {
            line.add_slope(binding, axis, slope.into())?;
            offset += steps(axis)[0] * i128::from(slope);
        }
        line.offset = (offset.abs() < FAR).then_some(offset as isize)?;
        for &limit in constraints?.iter() {
            let allowed = values_allowed_by(limit, middle)?;
            let earlier = line.interior.unwrap_or(allowed.clone());
            line.interior =
                Some(*earlier.start().max(allowed.start())..=*earlier.end().min(allowed.end()));
        }
        Some(line)
    }
}

/// The values of a position at which a constraint holds, if the two vary together.
fn values_allowed_by(constraint: Affine, position: Affine) -> Option<RangeInclusive<isize>> {
    let slopes = constraint.slopes.map(i128::from).into_iter().zip(position.slopes.map(i128::from));
    // The constraint changes by `rise` for each `run` of the position.
    let (rise, run) = slopes.clone().find(|&(rise, run)| rise != 0 && run != 0)?;
    slopes.clone().all(|(a, b)| a * run == b * rise).then_some(())?;
    let slack = i128::from(constraint.value) * run.abs() / rise.abs();
    let (middle, far) = (i128::from(position.value), FAR as isize);
    let limited = |value: i128| value.clamp(-FAR, FAR) as isize;
    Some(if (rise > 0) == (run > 0) {
        limited(middle - slack)..=far
    } else {
        -far..=limited(middle + slack)
    })
}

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
            binding.positions(axis).count != 1
                && (axis.is_named() || (0..self.program.inputs).any(|input| has(input, axis)))
        };
        binding.members(formula.axes).filter(varies).collect()
    }

    fn line_of(&self, scope: &Scope<'_>, formula: &Formula) -> Option<Line> {
        let axes = self.axes_of(scope.binding, formula);
        match formula.is_linear {
            true => Line::of_linear(scope, formula, &axes),
            false if IS_SMALL || formula.inputs != 0 => None,
            false => Line::of_middle(scope, formula, &axes),
        }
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
            let len = access
                .otherwise
                .is_none()
                .then(|| axis.map_or(usize::MAX, |axis| scope.binding.len(axis)));
            match position.is_linear.then(|| Line::of_linear(scope, position, &axes)).flatten() {
                _ if axes.iter().any(|&axis| scope.binding.len(axis) == 0) => continue,
                Some(Line { slopes, .. }) => {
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
                None if !IS_SMALL
                    && is_surely_inside(self.cpu, position.nodes, scope, &axes, len) =>
                {
                    continue;
                }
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
        let is_split = self.program.operands[operand].joined != 0;
        if !access.picks.is_empty() || is_split || !binding.region.is_whole() {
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
            is_window: false,
            has_short_offsets: access.operand.is_none_or(|operand| {
                let lens = request.operands[operand.index()].layout.shape.iter();
                let reaches = lens
                    .zip(spacing.strides)
                    .map(|(len, stride)| len.saturating_mul(stride.unsigned_abs()));
                reaches.fold(0, usize::saturating_add) < i32::MAX as usize
            }),
        };
        Self { request, scope: request.scope(binding), dims, picking }
    }

    /// A window keeps its picks even if it stays inside, since it is read as any other window is.
    fn finish(self) -> Option<Picking> {
        let Picking { bounds, lookups, is_window, .. } = &self.picking;
        (!bounds.is_empty() || !lookups.is_empty() || *is_window).then_some(self.picking)
    }

    fn pick_of(&self, axis: AxisId) -> Option<&'static Pick> {
        self.picking.access.picks.iter().find(|pick| pick.axis == Some(axis))
    }

    /// The position of a pick, if it is linear, with a bound if it can leave. `stride` is its step. With
    /// the `dimension` that it finds, it may have a border.
    fn linear(&mut self, pick: &Pick, stride: isize, dimension: Option<usize>) -> Option<Linear> {
        let binding = self.scope.binding;
        let line = self.request.line_of(&self.scope, pick.position)?;
        let terms =
            line.slopes.iter().filter_map(|&(axis, slope)| Some((self.dims[axis.index()]?, slope)));
        let position = Linear { offset: line.offset, terms: terms.collect() };
        self.picking.is_window |= stride != 0 && position.terms.len() > 1;
        let (least, most) = line.span(binding);
        let len =
            pick.axis.map_or(usize::MAX, |axis| binding.len(axis)).min(isize::MAX as usize / 2)
                as isize;
        let bound = match line.interior.filter(|_| !IS_SMALL) {
            None if least >= 0 && most < len => return Some(position),
            None => Bound { position, stride, len, border: None },
            Some(interior) => {
                let (first, last) = (*interior.start().max(&0), *interior.end().min(&(len - 1)));
                // A line that is left for most of its positions is only one piece among many.
                (last.min(most) - first.max(least) >= (most - least) / 4).then_some(())?;
                let border = Some(Border { dimension: dimension? as u8, first });
                let position = Linear { offset: position.offset - first, ..position };
                Bound { position, stride, len: last - first + 1, border }
            }
        };
        (least.abs().max(most.abs()) as i128 * (stride as i128).abs() <= FAR).then_some(())?;
        self.picking.bounds.try_push(bound)?;
        Some(position)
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
            if self.linear(pick, 0, None).is_none() {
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
            if matters && self.step_through(axes, dimension, array, strides).is_none() {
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
        self.picking.is_window &= array == ArrayKind::Elements;
        self.finish()
    }

    /// Makes the array follow a dimension with strides, or gives up half way.
    fn step_through(
        &mut self,
        axes: &[AxisId],
        dimension: usize,
        array: ArrayKind,
        strides: &mut Strides,
    ) -> Option<()> {
        let (stride, block) =
            (self.picking.spacing.strides[dimension], self.picking.spacing.block(dimension));
        let (mut whole, mut inner) = (Linear::default(), 1_isize);
        let access = self.picking.access;
        let is_packed = access
            .operand
            .is_some_and(|operand| self.request.operands[operand.index()].packed.is_some());
        let may_have_border = array == ArrayKind::Elements
            && axes.len() == 1
            && access.otherwise.is_none()
            && strides.format.is_none()
            && !is_packed;
        for &axis in axes.iter().rev() {
            let step = inner.checked_mul(stride)?;
            let bounds = self.picking.bounds.len();
            let own = match self.pick_of(axis) {
                Some(pick) => self.linear(pick, step, may_have_border.then_some(dimension))?,
                None => Linear::along(self.dims[axis.index()], self.scope.binding.positions(axis)),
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
