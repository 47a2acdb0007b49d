//! The ways to make one call, none of which may change its results.

use super::axes::Dimensions;
use crate::exec::Machine;
use crate::exec::Threads;
use crate::marker::Dyn;
use crate::types::pipeline::{Stage, each_stage};
use crate::types::program::{AxisId, MAX_NAMED_AXES, Program};
use crate::types::random::Random;
use crate::types::scratch::Buffer;
use crate::{Backend, Configured, Error, ErrorKind, Packed, Pool, Tensor, TensorMut};
use alloc::{boxed::Box, vec::Vec};
use core::fmt;

/// What a board might give a call. Each cuts even a small call into many pieces.
const SMALL_SCRATCHES: &[usize] = &[4 << 10, 8 << 10, 8 << 10, 16 << 10, 40 << 10];

/// The choices that a caller has beside the operands.
#[derive(Clone, Copy)]
pub(super) struct Route {
    backend: Backend,
    /// The bytes of a scratch that the caller gives.
    scratch: Option<usize>,
    /// The most parts that a pool takes.
    parts: Option<usize>,
    /// Whether each input that can be packed is.
    packs: bool,
    is_prepared: bool,
}

impl Route {
    /// The plain call on each backend, one in a small scratch, and one in a pool.
    pub(super) fn draw(random: &mut Random) -> Vec<Self> {
        let plain = |backend| Self {
            backend,
            scratch: None,
            parts: None,
            packs: false,
            is_prepared: false,
        };
        let mut routes: Vec<_> = Backend::available().map(plain).collect();
        let packs_in_pool = !random.one_in(3);
        let in_scratch = Self {
            scratch: Some(random.pick(SMALL_SCRATCHES)),
            packs: !packs_in_pool,
            is_prepared: random.one_in(3),
            ..random.pick(&routes)
        };
        let in_pool = Self {
            parts: Some(random.within(1..=5)),
            packs: packs_in_pool,
            is_prepared: random.one_in(3),
            ..random.pick(&routes)
        };
        routes.extend([in_scratch, in_pool]);
        routes
    }

    /// Whether the manual allows this route to refuse a call that is otherwise good.
    pub(super) fn may_refuse(&self, error: &Error) -> bool {
        self.scratch.is_some() && error.kind() == ErrorKind::Scratch
    }

    /// Makes the call. `dimensions` has the axes of each operand. A prepared call is prepared
    /// with `other_outputs`, since its plan must serve any operands of the same form.
    pub(super) fn run<'a>(
        &self,
        configured: &Configured,
        dimensions: &[Dimensions],
        inputs: &[Tensor<'_>],
        [outputs, other_outputs]: [Vec<TensorMut<'a>>; 2],
    ) -> Result<(), Error> {
        let configured = configured.clone().with_backend(self.backend)?;
        let packed = if self.packs { pack(&configured, dimensions, inputs)? } else { Vec::new() };
        let mut inputs = inputs.to_vec();
        for (input, weights) in &packed {
            inputs[*input] = Tensor::new(weights);
        }

        let mut memory = Box::new_uninit_slice(self.scratch.unwrap_or(0));
        let scratch = self.scratch.map(|_| Buffer::new::<u8>(&mut memory));
        let pool = self.parts.map(Backwards);
        let (mut outputs, mut other_outputs) = (outputs, other_outputs);
        for first in [&mut outputs[0], &mut other_outputs[0]] {
            first.1.scratch = scratch;
            first.1.pool = pool.as_ref().map(|pool| Threads::new(pool));
        }
        if self.is_prepared {
            configured.prepare(&inputs, &other_outputs)?.run(&inputs, &mut outputs)
        } else {
            configured.run(&inputs, &mut outputs)
        }
    }
}

impl fmt::Display for Route {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "on {}", self.backend)?;
        if let Some(bytes) = self.scratch {
            write!(f, ", in {bytes} bytes of scratch")?;
        }
        if let Some(parts) = self.parts {
            write!(f, ", in a pool of {parts}")?;
        }
        if self.packs {
            f.write_str(", with any weights packed")?;
        }
        if self.is_prepared {
            f.write_str(", prepared")?;
        }
        Ok(())
    }
}

/// A pool that splits even the smallest call into up to so many parts, and runs the last first.
struct Backwards(usize);

impl Pool for Backwards {
    fn max_parts(&self) -> usize {
        self.0
    }

    fn run(&self, parts: usize, task: &(dyn Fn(usize) + Sync)) {
        (0..parts).rev().for_each(task);
    }

    fn least_part(&self) -> usize {
        1
    }
}

/// The packed form of each input that the manual says can have one, with its number.
fn pack(
    configured: &Configured,
    dimensions: &[Dimensions],
    inputs: &[Tensor<'_>],
) -> Result<Vec<(usize, Packed<Dyn>)>, Error> {
    let machine = configured.variant.machine();
    let mut packed = Vec::new();
    for (input, weights) in inputs.iter().enumerate() {
        let Some(summed) = summed_dimensions(machine, input, &dimensions[input], inputs) else {
            continue;
        };
        let is_last = summed == [weights.shape().len() as isize - 1];
        if weights.storage().format().is_none() || is_last {
            packed.push((input, Packed::over(*weights, &summed)?));
        }
    }
    Ok(packed)
}

/// A program, and the number in the kernel of each of its operands.
type Reader = (&'static Program, Vec<usize>);

/// The kernel's one program, or else the stages of its pipeline.
fn readers(machine: &Machine) -> Vec<Reader> {
    let program = machine.program;
    let mut readers = alloc::vec![(program, (0..program.operands.len()).collect())];
    each_stage(program.pipeline.map_or(&[], |pipeline| pipeline.stages), &mut |stage| {
        if let Stage::Tiled(unit) = stage {
            let slots = unit.uses.iter().map(|(slot, _)| slot.0.into());
            readers.push((machine.stages[unit.machine].program, slots.collect()));
        }
    });
    readers
}

/// The dimensions to pack an input over, if it is read only as the last argument of `dot`s that
/// sum over the same axes, and with no pick along those.
fn summed_dimensions(
    machine: &Machine,
    input: usize,
    dimensions: &Dimensions,
    inputs: &[Tensor<'_>],
) -> Option<Vec<isize>> {
    let program = machine.program;
    let storage = inputs[input].storage();
    let is_float = !inputs[input].0.is_integer() && storage.format().is_none();
    let kernel = program;
    let list_of = |&(program, ref slots): &Reader, stream| {
        let ([left, _], frame) = program.dots().find(|([_, right], _)| *right == stream)?;
        let list = program.lists[program.frames[frame].list?].0;
        let access = program.access(stream)?;
        let is_picked_along_list = access.picks.iter().any(|pick| {
            list.iter().any(|&axis| pick.axis == Some(axis) || pick.position.axes.has(axis))
        });
        let left_has_format = (program.streams[left].source.operand())
            .and_then(|left| inputs.get(slots[left.index()]))
            .is_some_and(|left| left.storage().format().is_some());
        let suits = !is_picked_along_list
            && program.operands[access.operand?].axes == kernel.operands[input].axes
            && access.otherwise.is_none()
            && (!left_has_format || is_float || storage.format().is_some());
        suits.then_some(list)
    };
    let mut lists = Vec::new();
    for reader @ (program, slots) in &readers(machine) {
        for operand in (0..slots.len()).filter(|&operand| slots[operand] == input) {
            lists.extend(program.streams_of(operand).map(|stream| list_of(reader, stream)));
        }
    }
    let lists: Vec<_> = lists.into_iter().collect::<Option<_>>()?;
    let list = *lists.first()?;
    if program.in_positions >> input & 1 == 1 || lists.iter().any(|other| *other != list) {
        return None;
    }

    let is_named = |written: AxisId, axis: usize| {
        if written.is_named() { written.index() == axis } else { axis >= MAX_NAMED_AXES }
    };
    let mut summed = Vec::new();
    let mut summed_axes = Vec::new();
    for &written in list {
        for (dimension, axes) in (0..).zip(dimensions) {
            summed_axes.extend(axes.iter().copied().filter(|&axis| is_named(written, axis)));
            if axes.iter().any(|&axis| is_named(written, axis)) && !summed.contains(&dimension) {
                summed.push(dimension);
            }
        }
    }
    // Only plain floats may be packed over a part of a dimension, or be broadcast along the list.
    let packed_axes = summed.iter().flat_map(|&dimension| &dimensions[dimension as usize]);
    let may_broadcast = summed.iter().any(|&dimension| {
        dimensions[dimension as usize][0] >= MAX_NAMED_AXES
            && inputs[input].shape()[dimension as usize] == 1
    });
    let rest_rank = |operand: usize| {
        inputs[operand].shape().len() + 1 - program.operands[operand].dimensions().count()
    };
    let lacks_axes = list.contains(&AxisId::REST)
        && (0..inputs.len())
            .any(|other| program.operands[other].has_rest() && rest_rank(other) > rest_rank(input));
    let is_exact = packed_axes.eq(&summed_axes) && !may_broadcast && !lacks_axes;
    (!summed.is_empty() && (is_float || is_exact)).then_some(summed)
}
