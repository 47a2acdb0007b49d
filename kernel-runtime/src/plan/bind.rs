//! Matches shapes to a signature: which axis each dimension is, and how long each axis is.
//!
//! The named axes keep their numbers. Those of `..` follow, so that its last is always `AXES - 1`,
//! which lines them up for broadcasting.

use crate::words::layout::{check_rank, resolve_axis};
use crate::words::program::{AxisId, AxisSet, MAX_NAMED_AXES, MAX_OPERANDS, Program};
use crate::words::{Error, MAX_RANK, Shape};

pub(crate) const AXES: usize = MAX_NAMED_AXES + MAX_RANK;

pub(crate) struct Binding {
    /// 1 for an axis that is not known.
    lens: [usize; AXES],
    /// A bit for each axis that is fixed, or that a known shape has.
    known: u32,
    /// The axis of each dimension of each operand whose shape was known.
    pub(crate) axes: [[AxisId; MAX_RANK]; MAX_OPERANDS],
    rest_rank: usize,
}

/// The shape of each operand, where it is known.
pub(crate) type Shapes<'a, 'b> = &'a dyn Fn(usize) -> Option<&'b [usize]>;

pub(crate) fn bind(
    program: &'static Program,
    shapes: Shapes<'_, '_>,
    attributes: &[f64],
) -> Result<Binding, Error> {
    let axes = [[AxisId(0); MAX_RANK]; MAX_OPERANDS];
    let mut binding = Binding { lens: [1; AXES], known: 0, axes, rest_rank: 0 };
    for (axis, spec) in (0..).zip(program.axes) {
        if let Some(len) = spec.fixed {
            binding.len_or_insert(AxisId(axis), len);
        }
    }
    let mut rest_is_settled = false;
    for (i, spec) in program.operands.iter().enumerate() {
        let Some(shape) = shapes(i) else { continue };
        let bound = place_axes(program, i, shape.len(), shapes, attributes).and_then(|axes| {
            binding.axes[i] = axes;
            binding.measure(program, i, shape, i >= program.inputs && rest_is_settled)
        });
        bound.map_err(|error| error.of(&spec.name))?;
        rest_is_settled |= spec.has_rest();
    }
    binding.check_sizes(program)?;
    binding.check_picks(program)?;
    Ok(binding)
}

/// The axes that one of the signature stands for, if `..` has this rank.
#[inline]
fn spelled_out(axis: AxisId, rest_rank: usize) -> impl Iterator<Item = AxisId> + Clone {
    if axis.is_named() { axis.0..axis.0 + 1 } else { (AXES - rest_rank) as u8..AXES as u8 }
        .map(AxisId)
}

/// The axis of each dimension of an operand of this rank.
fn place_axes(
    program: &'static Program,
    operand: usize,
    rank: usize,
    shapes: Shapes<'_, '_>,
    attributes: &[f64],
) -> Result<[AxisId; MAX_RANK], Error> {
    let (written, has_rest) =
        (program.operands[operand].axes, program.operands[operand].has_rest());
    let named = written.len() - usize::from(has_rest);
    check_rank(rank)?;
    ensure!(has_rest || rank == named, Shape, "the rank is {}, but must be {}", rank, named);
    ensure!(rank >= named, Shape, "the rank is {}, but must be at least {}", rank, named);

    let placed_by = |axis: AxisId| program.axes.get(axis.index())?.placed_by.filter(|_| has_rest);
    let (mut places, mut taken) = ([AxisId(0); MAX_RANK], 0_u32);
    for &axis in written {
        if let Some(attribute) = placed_by(axis) {
            // The attribute counts within the operand of highest rank. Others line up from the end.
            let operands = program.operands.iter().enumerate();
            let peers = operands.filter(|(_, spec)| spec.axes.contains(&axis) && spec.has_rest());
            let highest =
                peers.filter_map(|(i, _)| shapes(i)).map(<[usize]>::len).fold(rank, usize::max);
            let from_start = resolve_axis(attributes[attribute.index()] as isize, highest)?;
            let place = resolve_axis(from_start as isize - highest as isize, rank)?;
            ensure!(taken >> place & 1 == 0, Axis, "two attributes name axis {}", place);
            (places[place], taken) = (axis, taken | 1 << place);
        }
    }
    for &axis in written.iter().filter(|&&axis| placed_by(axis).is_none()) {
        for axis in spelled_out(axis, rank - named) {
            let place = taken.trailing_ones();
            (places[place as usize], taken) = (axis, taken | 1 << place);
        }
    }
    Ok(places)
}

impl Binding {
    #[inline]
    fn len_or_insert(&mut self, axis: AxisId, len: usize) -> &mut usize {
        if self.known >> axis.0 & 1 == 0 {
            (self.lens[axis.index()], self.known) = (len, self.known | 1 << axis.0);
        }
        &mut self.lens[axis.index()]
    }

    fn measure(
        &mut self,
        program: &'static Program,
        operand: usize,
        shape: &[usize],
        exactly: bool,
    ) -> Result<(), Error> {
        let axes = self.axes[operand];
        let (axes, rank) = (&axes[..shape.len()], shape.len());
        let rest_rank = axes.iter().filter(|axis| !axis.is_named()).count();
        if exactly && program.operands[operand].has_rest() {
            let expected = rank - rest_rank + self.rest_rank;
            ensure!(rank == expected, Shape, "the rank is {}, but must be {}", rank, expected);
        }
        self.rest_rank = self.rest_rank.max(rest_rank);
        for (i, (&axis, &len)) in axes.iter().zip(shape).enumerate() {
            let slot = self.len_or_insert(axis, len);
            match *slot {
                known if known == len => {}
                known if axis.is_named() => {
                    let name = &program.axes[axis].name;
                    bail!(Shape, "axis `{}` has length {}, but must have {}", name, len, known)
                }
                known if exactly => {
                    bail!(Shape, "axis {} has length {}, but must have {}", i, len, known)
                }
                1 => *slot = len,
                _ if len == 1 => {}
                known => bail!(
                    Shape,
                    "axis {} has length {}, which does not broadcast with {}",
                    i,
                    len,
                    known
                ),
            }
        }
        Ok(())
    }

    fn check_picks(&self, program: &'static Program) -> Result<(), Error> {
        for access in program.stream_ids().filter_map(|stream| program.access(stream)) {
            for pick in access.picks {
                let (len, name) = (self.len(pick.axis), &program.axes[pick.axis].name);
                let last =
                    pick.offset.checked_add_signed(pick.slope * len.saturating_sub(1) as isize);
                if pick.offset >= len || last.is_none_or(|last| last >= len) {
                    let error = error!(
                        Shape,
                        "axis `{}` has length {}, which does not fit a pick of position {}",
                        name,
                        len,
                        pick.offset
                    );
                    return Err(error.of(&program.operands[access.operand].name));
                }
            }
        }
        Ok(())
    }

    /// An overflow is blamed on the first operand that has the axis at which it happens.
    fn check_sizes(&self, program: &'static Program) -> Result<(), Error> {
        let blame = |error: Error, axis: AxisId| {
            let written = if axis.is_named() { axis } else { AxisId::REST };
            let owner = program.operands.iter().find(|spec| spec.axes.contains(&written));
            owner.iter().fold(error, |error, spec| error.of(&spec.name))
        };
        let extend = |volume: isize, axis: AxisId| {
            let overflow =
                || blame(error!(Overflow, "the number of elements to compute overflows"), axis);
            volume.checked_mul(self.len(axis).max(1) as isize).ok_or_else(overflow)
        };
        let kept = self.members(program.kept).try_fold(1, extend)?;
        for list in program.lists {
            self.in_order(list.0).try_fold(kept, extend)?;
        }
        for (_, list) in program.folds().filter(|(fold, _)| fold.kind.gives_position()) {
            let (axes, len) = (program.lists[list].0, self.volume_of(program.lists[list].0));
            if len > i32::MAX as usize {
                return Err(blame(
                    error!(Overflow, "positions among {} elements overflow i32", len),
                    axes[0],
                ));
            }
        }
        let too_long =
            self.members(program.indexed).find(|&axis| self.len(axis) > i32::MAX as usize);
        too_long.map_or(Ok(()), |axis| {
            Err(blame(
                error!(
                    Overflow,
                    "positions along an axis of length {} overflow i32",
                    self.len(axis)
                ),
                axis,
            ))
        })
    }

    #[inline]
    pub(crate) fn len(&self, axis: AxisId) -> usize {
        self.lens[axis.index()]
    }

    /// The axes of a set from the signature, with `..` spelled out.
    #[inline]
    pub(crate) fn members(&self, set: AxisSet) -> impl Iterator<Item = AxisId> + Clone + use<> {
        let rest = if set.has(AxisId::REST) { self.rest_rank } else { 0 };
        let mut left = (set.0 % (1 << MAX_NAMED_AXES)) | (((1 << rest) - 1) << (AXES - rest));
        core::iter::from_fn(move || {
            let axis = (left != 0).then_some(AxisId(left.trailing_zeros() as u8));
            left &= left.wrapping_sub(1);
            axis
        })
    }

    /// The same for a list, in its order.
    #[inline]
    pub(crate) fn in_order<'a>(
        &self,
        list: &'a [AxisId],
    ) -> impl Iterator<Item = AxisId> + use<'a> {
        let rest_rank = self.rest_rank;
        list.iter().flat_map(move |&axis| spelled_out(axis, rest_rank))
    }

    /// The number of positions in a list of axes.
    pub(crate) fn volume_of(&self, list: &[AxisId]) -> usize {
        self.in_order(list).fold(1, |volume, axis| volume.saturating_mul(self.len(axis)))
    }

    /// The dimension of an operand that is an axis, if it has one.
    pub(crate) fn dimension_of(&self, operand: usize, rank: usize, axis: AxisId) -> Option<usize> {
        self.axes[operand][..rank].iter().position(|&own| own == axis)
    }

    /// The shape that an output must have.
    pub(crate) fn shape_of(
        &self,
        program: &'static Program,
        operand: usize,
        shapes: Shapes<'_, '_>,
        attributes: &[f64],
    ) -> Result<Shape, Error> {
        let spec = &program.operands[operand];
        let rank = spec.axes.len() + if spec.has_rest() { self.rest_rank } else { 1 } - 1;
        let is_determined = !spec.has_rest()
            || program.operands[..program.inputs].iter().any(|input| input.has_rest());
        let axes = is_determined
            .then(|| place_axes(program, operand, rank, shapes, attributes))
            .transpose()?;
        match axes.filter(|axes| axes[..rank].iter().all(|axis| self.known >> axis.0 & 1 == 1)) {
            Some(axes) => Shape::new(&axes.map(|axis| self.len(axis))[..rank]),
            None => bail!(Shape, "the inputs do not determine this shape"),
        }
    }
}
