//! Matches shapes to a signature, and works out the lengths that they leave open.

use crate::types::binding::{AXES, Binding, Region, spelled_out};
use crate::types::error::Listed;
use crate::types::exact::Scope;
use crate::types::layout::{check_rank, resolve_axis};
use crate::types::program::{AxisId, Formula, ListId, MAX_OPERANDS, Program};
use crate::types::{Error, MAX_RANK, Shape};

/// The shape of each operand, where it is known.
pub(crate) type Shapes<'a, 'b> = &'a dyn Fn(usize) -> Option<&'b [usize]>;

/// Gives each axis of a program its length, or refuses shapes that disagree. `wide` says that
/// formulas are computed in `f64`.
pub(crate) fn bind(
    program: &'static Program,
    shapes: Shapes<'_, '_>,
    attributes: &[f64],
    wide: bool,
) -> Result<Binding, Error> {
    let axes = [[AxisId(0); MAX_RANK]; MAX_OPERANDS];
    let mut binding = Binding {
        program,
        lens: [1; AXES],
        known: 0,
        axes,
        rest_rank: 0,
        region: Region::default(),
    };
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
    if program.operands.iter().any(|spec| spec.joined != 0)
        || program.axes.iter().any(|spec| spec.length.is_some())
    {
        binding.solve(shapes, attributes, wide)?;
    }
    binding.check_sizes()?;
    Ok(binding)
}

/// The first axis of each dimension of an operand of this rank.
fn place_axes(
    program: &'static Program,
    operand: usize,
    rank: usize,
    shapes: Shapes<'_, '_>,
    attributes: &[f64],
) -> Result<[AxisId; MAX_RANK], Error> {
    let spec = &program.operands[operand];
    let written = spec.dimensions().map(|axes| axes[0]);
    let has_rest = spec.has_rest();
    let named = written.clone().count() - usize::from(has_rest);
    check_rank(rank)?;
    ensure!(has_rest || rank == named, Shape, "the rank is {}, but must be {}", rank, named);
    ensure!(rank >= named, Shape, "the rank is {}, but must be at least {}", rank, named);

    let placed_by = |axis: AxisId| program.axes.get(axis.index())?.placed_by.filter(|_| has_rest);
    let mut places = [AxisId(0); MAX_RANK];
    // A bit for each dimension that has its axis.
    let mut taken = 0_u32;
    for axis in written.clone() {
        if let Some(attribute) = placed_by(axis) {
            // The attribute counts within the operand of highest rank. Others line up from the end.
            let operands = program.operands.iter().enumerate();
            let peers = operands.filter(|(_, spec)| spec.axes.contains(&axis) && spec.has_rest());
            let highest =
                peers.filter_map(|(i, _)| shapes(i)).map(<[usize]>::len).fold(rank, usize::max);
            let from_start = resolve_axis(attributes[attribute.index()] as isize, highest)?;
            let place = resolve_axis(from_start as isize - highest as isize, rank)?;
            ensure!(taken >> place & 1 == 0, Axis, "two attributes name axis {}", place);
            places[place] = axis;
            taken |= 1 << place;
        }
    }
    for axis in written.filter(|&axis| placed_by(axis).is_none()) {
        for axis in spelled_out(axis, rank - named) {
            let place = taken.trailing_ones();
            places[place as usize] = axis;
            taken |= 1 << place;
        }
    }
    Ok(places)
}

impl Binding {
    /// The length of an axis, which becomes `len` if it is not known yet.
    #[inline]
    fn len_or_insert(&mut self, axis: AxisId, len: usize) -> &mut usize {
        if !self.knows(axis) {
            self.lens[axis.index()] = len;
            self.known |= 1 << axis.0;
        }
        &mut self.lens[axis.index()]
    }

    /// Takes lengths from an operand's shape, and checks them against those that are known. The
    /// axes of `..` broadcast, unless the shape must match `exactly`, as an output's must.
    fn measure(
        &mut self,
        program: &'static Program,
        operand: usize,
        shape: &[usize],
        exactly: bool,
    ) -> Result<(), Error> {
        let axes = self.axes[operand];
        let rank = shape.len();
        let axes = &axes[..rank];
        let rest_rank = axes.iter().filter(|axis| !axis.is_named()).count();
        if exactly && program.operands[operand].has_rest() {
            let expected = rank - rest_rank + self.rest_rank;
            ensure!(rank == expected, Shape, "the rank is {}, but must be {}", rank, expected);
        }
        self.rest_rank = self.rest_rank.max(rest_rank);
        for (i, (&axis, &len)) in axes.iter().zip(shape).enumerate() {
            if self.axes_of(operand, i).len() > 1 {
                continue;
            }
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

    /// Applies the formulas and the splits, each as soon as it can be.
    #[inline(never)]
    fn solve(
        &mut self,
        shapes: Shapes<'_, '_>,
        attributes: &[f64],
        wide: bool,
    ) -> Result<(), Error> {
        let program = self.program;
        // A bit for each axis whose formula has been applied.
        let mut applied = 0_u32;
        // A length that is multiplied by 0 could be anything. It is 0 if nothing else tells.
        let mut may_guess = false;
        loop {
            let known = self.known;
            for (axis, spec) in (0..).map(AxisId).zip(program.axes) {
                let is_ready = |formula: &&Formula| {
                    applied >> axis.0 & 1 == 0
                        && self.members(formula.lens).all(|axis| self.knows(axis))
                };
                if let Some(formula) = spec.length.filter(is_ready) {
                    self.apply(axis, formula, attributes, wide)
                        .map_err(|error| error.of(&program.owner(axis).name))?;
                    applied |= 1 << axis.0;
                }
            }
            for (i, spec) in program.operands.iter().enumerate() {
                for (dimension, &len) in shapes(i).unwrap_or_default().iter().enumerate() {
                    self.split(i, dimension, len, may_guess)
                        .map_err(|error| error.of(&spec.name))?;
                }
            }
            if self.known == known && core::mem::replace(&mut may_guess, true) {
                return Ok(());
            }
        }
    }

    /// Gives an axis the length that its formula computes, or checks that it has that length.
    fn apply(
        &mut self,
        axis: AxisId,
        formula: &Formula,
        attributes: &[f64],
        wide: bool,
    ) -> Result<(), Error> {
        let program = self.program;
        let scope = Scope::new(self, attributes, wide);
        let value = (formula.function)(&scope);
        let name = &program.axes[axis].name;
        scope.take_fault()?;
        let used = (0..)
            .zip(program.attributes.iter().zip(attributes))
            .filter(|(i, _)| formula.attributes >> i & 1 == 1);
        let given = |error: Error| match formula.attributes {
            0 => error,
            _ => error.adding(format_args!(
                ", where {}",
                Listed(used.map(|(_, (spec, &value))| spec.showing(value)))
            )),
        };
        let is_in_operand = program.operands.iter().any(|spec| spec.axes.contains(&axis));
        let most = if is_in_operand { isize::MAX as usize } else { i32::MAX as usize };
        let Some(len) = value.inside(most + 1) else {
            let shown = scope.real(value) as f32;
            return Err(given(match shown > 1e9 && shown.is_finite() {
                true => error!(
                    Overflow,
                    "axis `{}` would have length {}, which is above {}", name, shown, most
                ),
                false => error!(Shape, "axis `{}` would have length {}", name, shown),
            }));
        };
        match *self.len_or_insert(axis, len) {
            known if known == len => Ok(()),
            known => Err(given(error!(
                Shape,
                "axis `{}` has length {}, but must have {}", name, known, len
            ))),
        }
    }

    /// Solves a dimension of `len` elements that is split into several axes, if just one of their
    /// lengths is open. If none is, it checks their product.
    fn split(
        &mut self,
        operand: usize,
        dimension: usize,
        len: usize,
        may_guess: bool,
    ) -> Result<(), Error> {
        let axes = self.axes_of(operand, dimension);
        let mut open = axes.iter().copied().filter(|&axis| !self.knows(axis));
        let known = axes.iter().fold(1, |len, &axis| usize::saturating_mul(len, self.len(axis)));
        match (open.next(), open.next()) {
            (None, _) if axes.len() > 1 => ensure!(
                len == known,
                Shape,
                "axis {} has length {}, but must have {}",
                dimension,
                len,
                known
            ),
            (Some(axis), None) if known != 0 || len != 0 || may_guess => {
                ensure!(
                    len.is_multiple_of(known),
                    Shape,
                    "axis {} has length {}, which is not a multiple of {}",
                    dimension,
                    len,
                    known
                );
                self.len_or_insert(axis, len.checked_div(known).unwrap_or(0));
            }
            _ => {}
        }
        Ok(())
    }

    /// Refuses lengths whose products or positions would overflow. The error blames the first
    /// operand that has the axis at which that happens.
    pub(super) fn check_sizes(&self) -> Result<(), Error> {
        let program = self.program;
        let blame = |error: Error, axis: AxisId| error.of(&program.owner(axis).name);
        let extend = |volume: isize, axis: AxisId| {
            let overflow =
                || blame(error!(Overflow, "the number of elements to compute overflows"), axis);
            volume.checked_mul(self.len(axis).max(1) as isize).ok_or_else(overflow)
        };
        for frame in program.frames {
            let axes_of = |&list: &ListId| self.in_order(program.lists[list].0);
            let results = self
                .members(frame.output_axes)
                .chain(frame.context.iter().flat_map(axes_of))
                .try_fold(1, extend)?;
            // Everyday products have more terms than 32 bits can count. Two such counts fit 64.
            let before = if frame.is_product && isize::BITS == 32 { 1 } else { results };
            frame.list.iter().flat_map(axes_of).try_fold(before, extend)?;
        }
        for (_, frame) in program.folds().filter(|(fold, _)| fold.kind.gives_position()) {
            let axes = program.frames[frame].list.map_or(&[][..], |list| program.lists[list].0);
            let len = self.volume_of(axes);
            if len > i32::MAX as usize {
                return Err(blame(
                    error!(Overflow, "positions among {} elements overflow i32", len),
                    axes[0],
                ));
            }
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

    /// The shape that an output must have.
    pub(crate) fn shape_of(
        mut self,
        operand: usize,
        shapes: Shapes<'_, '_>,
        attributes: &[f64],
    ) -> Result<Shape, Error> {
        let program = self.program;
        let undetermined = || error!(Shape, "the inputs do not determine this shape");
        let spec = &program.operands[operand];
        if spec.has_rest()
            && !program.operands[..program.inputs].iter().any(|input| input.has_rest())
        {
            return Err(undetermined());
        }
        let rank = spec.dimensions().count() + if spec.has_rest() { self.rest_rank } else { 1 } - 1;
        self.axes[operand] = place_axes(program, operand, rank, shapes, attributes)?;
        let mut lens = [0; MAX_RANK];
        for (dimension, len) in lens[..rank].iter_mut().enumerate() {
            let axes = self.axes_of(operand, dimension);
            axes.iter().all(|&axis| self.knows(axis)).then_some(()).ok_or_else(undetermined)?;
            *len = axes.iter().fold(1, |len, &axis| usize::saturating_mul(len, self.len(axis)));
        }
        Shape::new(&lens[..rank])
    }
}
