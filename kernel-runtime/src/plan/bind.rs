//! Matches shapes to a signature: which axis each dimension is, and how long each axis is.
//!
//! Axes are numbered: the named ones from 0, and those of `..` so that its last is always
//! `AXES - 1`, which lines them up for broadcasting. Nothing here needs an operand's data.

use crate::layout::resolve_axis;
use crate::program::{AxisSet, FoldKind, MAX_NAMED_AXES, MAX_STREAMS, Program, REST, Stream};
use crate::{Error, MAX_RANK, Shape};

pub(crate) const AXES: usize = MAX_NAMED_AXES + MAX_RANK;

pub(crate) struct Binding {
    /// 1 for an axis that is not known.
    lens: [usize; AXES],
    /// A bit for each axis that is fixed, or that a known shape has.
    known: u16,
    /// The axis of each dimension of each operand whose shape was known.
    pub(crate) axes: [[u8; MAX_RANK]; MAX_STREAMS],
    rest_rank: usize,
}

/// The shape of each operand, where it is known.
pub(crate) type Shapes<'a, 'b> = &'a dyn Fn(usize) -> Option<&'b [usize]>;

pub(crate) fn bind(
    program: &'static Program,
    shapes: Shapes<'_, '_>,
    attributes: &[f64],
) -> Result<Binding, Error> {
    let mut binding =
        Binding { lens: [1; AXES], known: 0, axes: [[0; MAX_RANK]; MAX_STREAMS], rest_rank: 0 };
    for (axis, spec) in (0..).zip(program.axes) {
        if let Some(len) = spec.fixed {
            binding.len_or_insert(axis, len);
        }
    }
    let mut rest_is_settled = false;
    for (i, spec) in program.operands.iter().enumerate() {
        let Some(shape) = shapes(i) else { continue };
        let is_output = i >= program.inputs;
        let bound = place_axes(program, i, shape.len(), shapes, attributes).and_then(|axes| {
            binding.axes[i] = axes;
            binding.measure(program, i, shape, is_output && rest_is_settled)
        });
        bound.map_err(|error| error.of(&spec.name))?;
        rest_is_settled |= spec.axes.contains(&REST);
    }
    binding.check_sizes(program)?;
    binding.check_picks(program)?;
    Ok(binding)
}

/// The axis of each dimension of an operand of this rank.
fn place_axes(
    program: &'static Program,
    operand: usize,
    rank: usize,
    shapes: Shapes<'_, '_>,
    attributes: &[f64],
) -> Result<[u8; MAX_RANK], Error> {
    let written = program.operands[operand].axes;
    let has_rest = written.contains(&REST);
    let named = written.len() - usize::from(has_rest);
    ensure!(rank <= MAX_RANK, Shape, "rank {} is above the limit of {}", rank, MAX_RANK);
    ensure!(has_rest || rank == named, Shape, "the rank is {}, but must be {}", rank, named);
    ensure!(rank >= named, Shape, "the rank is {}, but must be at least {}", rank, named);

    let placed_by = |axis: u8| program.axes.get(usize::from(axis))?.placed_by.filter(|_| has_rest);
    let (mut places, mut taken) = ([0; MAX_RANK], 0_u32);
    for &axis in written {
        if let Some(attribute) = placed_by(axis) {
            // The attribute counts within the operand of highest rank. Others line up from the end.
            let peers = program
                .operands
                .iter()
                .enumerate()
                .filter(|(_, spec)| spec.axes.contains(&axis) && spec.axes.contains(&REST));
            let highest =
                peers.filter_map(|(i, _)| shapes(i)).map(<[usize]>::len).fold(rank, usize::max);
            let from_start = resolve_axis(attributes[usize::from(attribute)] as isize, highest)?;
            let place = resolve_axis(from_start as isize - highest as isize, rank)?;
            ensure!(taken >> place & 1 == 0, Axis, "two attributes name axis {}", place);
            (places[place], taken) = (axis, taken | 1 << place);
        }
    }
    for &axis in written.iter().filter(|&&axis| placed_by(axis).is_none()) {
        for axis in
            if axis == REST { (AXES + named - rank) as u8..AXES as u8 } else { axis..axis + 1 }
        {
            let place = taken.trailing_ones();
            (places[place as usize], taken) = (axis, taken | 1 << place);
        }
    }
    Ok(places)
}

impl Binding {
    #[inline]
    fn len_or_insert(&mut self, axis: u8, len: usize) -> &mut usize {
        if self.known >> axis & 1 == 0 {
            (self.lens[usize::from(axis)], self.known) = (len, self.known | 1 << axis);
        }
        &mut self.lens[usize::from(axis)]
    }

    fn measure(
        &mut self,
        program: &'static Program,
        operand: usize,
        shape: &[usize],
        exactly: bool,
    ) -> Result<(), Error> {
        let axes = self.axes[operand];
        let axes = &axes[..shape.len()];
        let rest_rank = axes.iter().filter(|&&axis| axis >= REST).count();
        if exactly && program.operands[operand].axes.contains(&REST) {
            let expected = shape.len() - rest_rank + self.rest_rank;
            ensure!(
                rest_rank == self.rest_rank,
                Shape,
                "the rank is {}, but must be {}",
                shape.len(),
                expected
            );
        }
        self.rest_rank = self.rest_rank.max(rest_rank);
        for (dimension, (&axis, &len)) in axes.iter().zip(shape).enumerate() {
            let known = self.len_or_insert(axis, len);
            if axis < REST {
                ensure!(
                    *known == len,
                    Shape,
                    "axis `{}` has length {}, but must have {}",
                    &program.axes[usize::from(axis)].name,
                    len,
                    *known
                );
            } else if exactly {
                ensure!(
                    *known == len,
                    Shape,
                    "axis {} has length {}, but must have {}",
                    dimension,
                    len,
                    *known
                );
            } else if *known == 1 {
                *known = len;
            } else {
                ensure!(
                    *known == len || len == 1,
                    Shape,
                    "axis {} has length {}, which does not broadcast with {}",
                    dimension,
                    len,
                    *known
                );
            }
        }
        Ok(())
    }

    fn check_picks(&self, program: &'static Program) -> Result<(), Error> {
        for stream in program.streams {
            let Stream::Operand(operand, picks) = *stream else { continue };
            for pick in picks {
                let (len, name) = (self.len(pick.axis), &program.axes[usize::from(pick.axis)].name);
                let fits = if pick.mirrored {
                    len == 0 || pick.position == len - 1
                } else {
                    pick.position < len
                };
                if !fits {
                    let error = error!(
                        Shape,
                        "axis `{}` has length {}, which does not fit a pick of position {}",
                        name,
                        len,
                        pick.position
                    );
                    return Err(error.of(&program.operands[usize::from(operand)].name));
                }
            }
        }
        Ok(())
    }

    /// An overflow is blamed on the first operand that has the axis at which it happens.
    fn check_sizes(&self, program: &'static Program) -> Result<(), Error> {
        let blame = |error: Error, axis: u8| {
            let owner = program.operands.iter().find(|spec| spec.axes.contains(&axis.min(REST)));
            owner.iter().fold(error, |error, spec| error.of(&spec.name))
        };
        self.members(program.iterated).try_fold(1_isize, |volume, axis| {
            volume.checked_mul(self.len(axis).max(1) as isize).ok_or_else(|| {
                blame(error!(Overflow, "the number of elements to compute overflows"), axis)
            })
        })?;
        let mut kinds = program.stages.iter().flat_map(|stage| stage.folds).map(|fold| fold.kind);
        let row = self.volume(program.reduced);
        if row > i32::MAX as usize
            && kinds.any(|kind| matches!(kind, FoldKind::Argmin | FoldKind::Argmax))
        {
            let error = error!(Overflow, "positions among {} elements overflow i32", row);
            return Err(blame(error, program.reduced.trailing_zeros() as u8));
        }
        match self.members(program.indexed).find(|&axis| self.len(axis) > i32::MAX as usize) {
            Some(axis) => Err(blame(
                error!(
                    Overflow,
                    "positions along an axis of length {} overflow i32",
                    self.len(axis)
                ),
                axis,
            )),
            None => Ok(()),
        }
    }

    #[inline]
    pub(crate) fn len(&self, axis: u8) -> usize {
        self.lens[usize::from(axis)]
    }

    /// The axes of a set from the signature, with `..` spelled out.
    #[inline]
    pub(crate) fn members(&self, set: AxisSet) -> impl Iterator<Item = u8> + Clone + use<> {
        let rest = if set >> REST & 1 == 1 { self.rest_rank } else { 0 };
        let mut left = (u32::from(set) % (1 << REST)) | (((1 << rest) - 1) << (AXES - rest));
        core::iter::from_fn(move || {
            let axis = (left != 0).then_some(left.trailing_zeros() as u8);
            left &= left.wrapping_sub(1);
            axis
        })
    }

    /// The number of positions in a set of axes.
    pub(crate) fn volume(&self, set: AxisSet) -> usize {
        self.members(set).fold(1, |volume, axis| volume.saturating_mul(self.len(axis)))
    }

    /// The shape that an output must have.
    pub(crate) fn shape_of(
        &self,
        program: &'static Program,
        operand: usize,
        shapes: Shapes<'_, '_>,
        attributes: &[f64],
    ) -> Result<Shape, Error> {
        let written = program.operands[operand].axes;
        let has_rest = |i: usize| program.operands[i].axes.contains(&REST);
        let unknown = || error!(Shape, "the inputs do not determine this shape");
        if has_rest(operand) && !(0..program.inputs).any(has_rest) {
            return Err(unknown());
        }
        let rank =
            if has_rest(operand) { written.len() - 1 + self.rest_rank } else { written.len() };
        let axes = place_axes(program, operand, rank, shapes, attributes)?;
        if axes[..rank].iter().any(|axis| self.known >> axis & 1 == 0) {
            return Err(unknown());
        }
        Shape::new(&axes.map(|axis| self.len(axis))[..rank])
    }
}
