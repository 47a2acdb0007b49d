//! The rules that depend on the values of parameters, or on addresses.

use super::Call;
use crate::read::convert;
use crate::read::copy::{Grid, Move};
use crate::types::binding::Binding;
use crate::types::operand::{Parameters, is_usable, is_zero_point};
use crate::types::program::{AxisId, StreamId};
use crate::types::{Cpu, Dtype, Error, Raw};
use core::ops::Range;

/// The parameters that are widened at a time, into 1 KiB of stack.
const BLOCK: usize = 256;

impl Call<'_> {
    /// Checks scales, zero points and overlaps, which a cached plan says nothing about. The shapes
    /// and storages of the operands must have been checked.
    pub(super) fn check_values(&self, binding: &Binding) -> Result<(), Error> {
        let program = self.request.program;
        // A stage's operands were checked as those of its kernel.
        if program.is_stage {
            return Ok(());
        }
        for (i, (raw, spec)) in self.request.operands.iter().zip(program.operands).enumerate() {
            let is_output = i >= program.inputs;
            // SAFETY: the operands of a call have parameters that are alive.
            unsafe { check_parameters(self.cpu, raw, is_output) }
                .map_err(|error| error.of(&spec.name))?;
            if is_output && raw.may_alias {
                self.check_overlaps(binding, i).map_err(|error| error.of(&spec.name))?;
            }
        }
        Ok(())
    }

    /// Refuses an output that overlaps an earlier operand, unless it runs in place on that input.
    fn check_overlaps(&self, binding: &Binding, output: usize) -> Result<(), Error> {
        let operands = self.request.operands;
        let written = &operands[output];
        for (i, other) in operands[..output].iter().enumerate() {
            if !other.may_alias || written.layout.elements == 0 || other.layout.elements == 0 {
                continue;
            }
            let [a, b] = [written, other].map(address_range);
            let are_apart = a.end <= b.start || b.end <= a.start;
            let name = &self.request.program.operands[i].name;
            ensure!(
                are_apart || self.runs_in_place(binding, i, output),
                Overlap,
                "it overlaps `{}`, and does not just take its place",
                name
            );
        }
        Ok(())
    }

    /// Whether each element of an output replaces the one element of `input` that it comes from.
    fn runs_in_place(&self, binding: &Binding, input: usize, output: usize) -> bool {
        let program = self.request.program;
        let operands = self.request.operands;
        let placement = |i: usize| {
            let Raw { base, dtype, layout, .. } = &operands[i];
            (*base, *dtype, layout.offset, layout.shape, layout.strides)
        };
        let has_same_axes = |dimension: usize| {
            binding.axes_of(input, dimension) == binding.axes_of(output, dimension)
        };
        // A `..` of rank 0 leaves no trace in the binding, but decides which step uses an operand.
        let has_rest = |i: usize| program.operands[i].has_rest();
        let is_read_in_place = |stream: StreamId| {
            let frame = &program.frames[program.streams[stream].frame];
            let mut listed = frame.list.iter().flat_map(|&list| program.lists[list].0);
            program.access(stream).is_some_and(|access| access.picks.is_empty())
                && !frame.is_product
                && frame.context.is_empty()
                && !listed.any(|&axis| program.output_axes.has(axis))
        };
        input < program.inputs
            && placement(input) == placement(output)
            && (0..operands[output].layout.shape.len()).all(has_same_axes)
            && program.in_positions >> input & 1 == 0
            && (has_rest(input) || !has_rest(output) || program.output_axes.has(AxisId::REST))
            && program.streams_of(input).all(is_read_in_place)
            && program
                .pipeline
                .is_none_or(|own| own.replaceable[output - program.inputs] >> input & 1 == 1)
    }

    /// Whether the call is a copy in place, which has nothing to do.
    pub(super) fn copies_onto_itself(&self) -> bool {
        let (program, operands) = (self.request.program, self.request.operands);
        let Some(input) = program.copied().filter(|_| program.picked.is_empty()) else {
            return false;
        };
        let (x, y) = (&operands[input], &operands[program.inputs]);
        let sharing =
            |raw: &Raw| (raw.quant.is_some(), raw.arrays().map(|own| (own.axis, own.block)));
        let placement = |raw: &Raw| {
            (raw.base, raw.dtype, raw.layout.offset, raw.layout.shape, raw.layout.strides)
        };
        y.may_alias
            && placement(x) == placement(y)
            && sharing(x) == sharing(y)
            && self.parameters_agree()
    }

    /// Whether the input of a copy has the scales and zero points of the output, whose forms agree.
    pub(super) fn parameters_agree(&self) -> bool {
        let program = self.request.program;
        let x = &self.request.operands[program.copied().unwrap_or(0)];
        let y = &self.request.operands[program.inputs];
        // SAFETY: the operands of a call have parameters that are alive.
        let widen = |parameters| unsafe { Widened::new(self.cpu, parameters) };
        let agree =
            |a: Option<Parameters>, b: Option<Parameters>| match [a.map(widen), b.map(widen)] {
                [None, None] => true,
                [Some(only), None] | [None, Some(only)] => only.find(|zero| zero != 0).is_none(),
                [Some(a), Some(b)] => {
                    let mut left = [0; BLOCK];
                    let mut right = [0; BLOCK];
                    a.parameters.len == b.parameters.len
                        && (0..a.parameters.len)
                            .step_by(BLOCK)
                            .all(|first| a.read(first, &mut left) == b.read(first, &mut right))
                }
            };
        match x.arrays().zip(y.arrays()) {
            Some((a, b)) => agree(Some(a.scales), Some(b.scales)) && agree(a.zeros, b.zeros),
            None => x.shared_parameters() == y.shared_parameters(),
        }
    }
}

/// The addresses from the lowest byte of an operand to past its highest. It must have elements.
fn address_range(raw: &Raw) -> Range<usize> {
    let span = raw.layout.span();
    raw.address(span.start).addr()..raw.address(span.end - 1).addr() + raw.dtype.bytes_for(1)
}

/// Checks the values of an operand's scales and zero points.
///
/// # Safety
/// Its form must have been checked, and unless it is packed its arrays of parameters be alive.
#[inline]
pub(crate) unsafe fn check_parameters(cpu: Cpu, raw: &Raw, is_output: bool) -> Result<(), Error> {
    let Some(quant) = raw.quant.as_ref().filter(|_| raw.packed.is_none()) else { return Ok(()) };
    let dtype = raw.dtype;
    // For arrays, the first bad value stands in for all of them in the checks below.
    let mut scale = quant.scale;
    let mut zero = quant.zero;
    if let Some(arrays) = &quant.arrays {
        // SAFETY: the caller vouches that the arrays are alive and have been checked.
        let widen = |parameters| unsafe { Widened::new(cpu, parameters) };
        // An input may have any scale, and a zero point of the codes' dtype is always in range.
        let scales = Some(arrays.scales).filter(|_| is_output).map(widen);
        let zeros = arrays.zeros.filter(|zeros| zeros.dtype != dtype).map(widen);
        let as_float = |bits: i32| f32::from_bits(bits as u32);
        let (low, high) = dtype.int_range().unwrap_or((0, 0));
        scale = scales
            .and_then(|scales| scales.find(|bits| !is_usable(as_float(bits))))
            .map_or(1.0, as_float);
        zero = zeros.and_then(|zeros| zeros.find(|zero| (zero < low) | (zero > high))).unwrap_or(0);
    }
    ensure!(
        zero == 0 || dtype.int_range().is_some(),
        Quantization,
        "the zero point of {} must be 0, not {}",
        dtype,
        zero
    );
    ensure!(
        is_zero_point(dtype, zero),
        Quantization,
        "zero point {} is not a value of {}",
        zero,
        dtype
    );
    ensure!(
        !is_output || is_usable(scale),
        Quantization,
        "an output's scale must be finite and non-zero, not {}",
        scale
    );
    Ok(())
}

/// The zero point that a whole array has, if there is one.
///
/// # Safety
/// The array must be alive, and have been checked.
#[cfg(feature = "alloc")]
pub(crate) unsafe fn common_zero_point(cpu: Cpu, zeros: Parameters) -> Option<i32> {
    // SAFETY: the caller vouches that the array is alive and has been checked.
    let zeros = unsafe { Widened::new(cpu, zeros) };
    zeros.find(|_| true).filter(|&first| zeros.find(|zero| zero != first).is_none())
}

/// The bits of an array of parameters, as `f32` or `i32`.
///
/// # Safety
/// As [`common_zero_point`].
#[cfg(feature = "alloc")]
pub(crate) unsafe fn widened(cpu: Cpu, parameters: Parameters) -> alloc::vec::Vec<i32> {
    // SAFETY: the caller vouches that the array is alive and has been checked.
    let widened = unsafe { Widened::new(cpu, parameters) };
    let mut all = alloc::vec::Vec::new();
    let mut buffer = [0; BLOCK];
    for first in (0..parameters.len).step_by(BLOCK) {
        all.extend(widened.read(first, &mut buffer));
    }
    all
}

/// The bits of one parameter, as `f32` or `i32`.
///
/// # Safety
/// The array must be alive, have been checked, and have that many.
pub(super) unsafe fn parameter(cpu: Cpu, parameters: Parameters, number: usize) -> i32 {
    let mut bits = 0;
    let from = Grid { base: parameters.base, offset: parameters.offset_of(number), row: 0, col: 1 };
    // SAFETY: `from` is one of the parameters.
    convert(cpu, [parameters.dtype, Dtype::I32], unsafe {
        Move::new(from, Grid::rows(&raw mut bits, 1), 1, 1)
    });
    bits
}

/// Reads an array of scales as the bits of `f32`, or an array of zero points as `i32`.
struct Widened {
    parameters: Parameters,
    cpu: Cpu,
}

impl Widened {
    /// # Safety
    /// The parameters must be alive while the result is, and their dtype have been checked.
    unsafe fn new(cpu: Cpu, parameters: Parameters) -> Self {
        Self { parameters, cpu }
    }

    /// Widens the block of parameters that starts at `first`.
    fn read<'a>(&self, first: usize, buffer: &'a mut [i32; BLOCK]) -> &'a [i32] {
        let Parameters { base, step, dtype, .. } = self.parameters;
        let len = (self.parameters.len - first).min(BLOCK);
        let run = self.parameters.run();
        let mut done = 0;
        while done < len {
            // The parameters are evenly spaced only within a run.
            let count = (len - done).min(run - (first + done) % run);
            let offset = self.parameters.offset_of(first + done);
            let from = Grid { base, offset, row: 0, col: step };
            let to = Grid::rows(buffer[done..].as_mut_ptr(), count);
            // SAFETY: `from` is some of the parameters, and the buffer has room for them.
            let elements = unsafe { Move::new(from, to, 1, count) };
            convert(self.cpu, [dtype, Dtype::I32], elements);
            done += count;
        }
        &buffer[..len]
    }

    #[inline(never)]
    fn find(&self, is_wanted: impl Fn(i32) -> bool) -> Option<i32> {
        let mut buffer = [0; BLOCK];
        (0..self.parameters.len).step_by(BLOCK).find_map(|first| {
            let block = self.read(first, &mut buffer);
            // Without an early exit, the common case vectorizes.
            let any = block.iter().fold(false, |any, &bits| any | is_wanted(bits));
            any.then(|| block.iter().copied().find(|&bits| is_wanted(bits))).flatten()
        })
    }
}
