//! The rules that depend on the values of parameters, or on addresses.

use super::Call;
use crate::read::convert;
use crate::read::copy::{Grid, Move};
use crate::types::binding::Binding;
use crate::types::operand::{Parameters, is_usable, is_zero_point};
use crate::types::program::{AxisId, StreamId};
use crate::types::{Cpu, Dtype, Error, Raw};

/// The parameters that are read at a time.
const BLOCK: usize = 256;

impl Call<'_> {
    /// The forms must have been checked.
    pub(super) fn check_values(&self, binding: &Binding) -> Result<(), Error> {
        let program = self.request.program;
        // Its kernel has been checked.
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

    fn check_overlaps(&self, binding: &Binding, output: usize) -> Result<(), Error> {
        let bytes = |raw: &Raw| {
            let span = raw.layout.span();
            raw.address(span.start).addr()
                ..raw.address(span.end - 1).addr() + raw.dtype.bytes_for(1)
        };
        let (program, operands) = (self.request.program, self.request.operands);
        let (written, has_rest) = (&operands[output], |i: usize| program.operands[i].has_rest());
        for (i, other) in operands[..output].iter().enumerate() {
            if !other.may_alias || written.layout.elements == 0 || other.layout.elements == 0 {
                continue;
            }
            let (a, b, rank) = (bytes(written), bytes(other), written.layout.shape.len());
            let place = |raw: &Raw| {
                (raw.base, raw.dtype, raw.layout.offset, raw.layout.shape, raw.layout.strides)
            };
            let is_read_in_place = |stream: StreamId| {
                let frame = &program.frames[program.streams[stream].frame];
                let mut listed = frame.list.iter().flat_map(|&list| program.lists[list].0);
                program.access(stream).is_some_and(|access| access.picks.is_empty())
                    && !frame.is_product
                    && frame.context.is_empty()
                    && !listed.any(|&axis| program.output_axes.has(axis))
            };
            let same_places = i < program.inputs
                && place(other) == place(written)
                && (0..rank).all(|dimension| binding.axes_of(i, dimension) == binding.axes_of(output, dimension))
                && program.in_positions >> i & 1 == 0
                // A `..` of rank 0 leaves no trace in the binding, but decides which step uses an operand.
                && (has_rest(i) || !has_rest(output) || program.output_axes.has(AxisId::REST))
                && program.streams_of(i).all(is_read_in_place);
            let name = &program.operands[i].name;
            ensure!(
                same_places || a.end <= b.start || b.end <= a.start,
                Overlap,
                "it overlaps `{}`, and does not just take its place",
                name
            );
        }
        Ok(())
    }

    /// Whether the input of a copy has the scales and zero points of the output, whose forms agree.
    pub(super) fn parameters_agree(&self) -> bool {
        let (program, operands) = (self.request.program, self.request.operands);
        let (x, y) = (&operands[program.copied().unwrap_or(0)], &operands[program.inputs]);
        let agree = |a: Option<Parameters>, b: Option<Parameters>| {
            // SAFETY: the operands of a call have parameters that are alive.
            match [a, b].map(|own| own.map(|own| unsafe { Widened::new(self.cpu, own) })) {
                [None, None] => true,
                [Some(only), None] | [None, Some(only)] => only.find(|zero| zero != 0).is_none(),
                [Some(a), Some(b)] => {
                    let (mut left, mut right) = ([0; BLOCK], [0; BLOCK]);
                    a.0.len == b.0.len
                        && (0..a.0.len)
                            .step_by(BLOCK)
                            .all(|first| a.read(first, &mut left) == b.read(first, &mut right))
                }
            }
        };
        match x.arrays().zip(y.arrays()) {
            Some((a, b)) => agree(Some(a.scales), Some(b.scales)) && agree(a.zeros, b.zeros),
            None => x.shared_parameters() == y.shared_parameters(),
        }
    }
}

/// Checks the values of an operand's scales and zero points.
///
/// # Safety
/// Its form must have been checked, and unless it is packed its arrays of parameters be alive.
#[inline]
pub(crate) unsafe fn check_parameters(cpu: Cpu, raw: &Raw, is_output: bool) -> Result<(), Error> {
    let Some(quant) = raw.quant.as_ref().filter(|_| raw.packed.is_none()) else { return Ok(()) };
    let (mut scale, mut zero, dtype) = (quant.scale, quant.zero, raw.dtype);
    if let Some(arrays) = &quant.arrays {
        // SAFETY: the contract is the same.
        let [scales, zeros] = [
            Some(arrays.scales).filter(|_| is_output),
            arrays.zeros.filter(|zeros| zeros.dtype != dtype),
        ]
        .map(|own| own.map(|own| unsafe { Widened::new(cpu, own) }));
        let (as_float, (low, high)) =
            (|bits: i32| f32::from_bits(bits as u32), dtype.int_range().unwrap_or((0, 0)));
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
    // SAFETY: the contract is the same.
    let zeros = unsafe { Widened::new(cpu, zeros) };
    zeros.find(|_| true).filter(|&first| zeros.find(|zero| zero != first).is_none())
}

/// The bits of an array of parameters, as `f32` or `i32`.
///
/// # Safety
/// As [`common_zero_point`].
#[cfg(feature = "alloc")]
pub(crate) unsafe fn widened(cpu: Cpu, parameters: Parameters) -> alloc::vec::Vec<i32> {
    // SAFETY: the contract is the same.
    let (own, mut all, mut buffer) =
        (unsafe { Widened::new(cpu, parameters) }, alloc::vec::Vec::new(), [0; BLOCK]);
    (0..parameters.len).step_by(BLOCK).for_each(|first| all.extend(own.read(first, &mut buffer)));
    all
}

/// The bits of parameters, as `f32` or `i32`.
struct Widened(Parameters, Cpu);

impl Widened {
    /// # Safety
    /// The parameters must be alive while the result is, and their dtype have been checked.
    unsafe fn new(cpu: Cpu, parameters: Parameters) -> Self {
        Self(parameters, cpu)
    }

    fn read<'a>(&self, first: usize, buffer: &'a mut [i32; BLOCK]) -> &'a [i32] {
        let (own, mut done) = (&self.0, 0);
        let (len, run) = ((own.len - first).min(BLOCK), own.run());
        while done < len {
            let (from, count) = (
                Grid { base: own.base, offset: own.offset_of(first + done), row: 0, col: own.step },
                (len - done).min(run - (first + done) % run),
            );
            // SAFETY: these are some of the parameters, and the buffer holds them.
            convert(self.1, [own.dtype, Dtype::I32], unsafe {
                Move::new(from, Grid::rows(buffer[done..].as_mut_ptr(), count), 1, count)
            });
            done += count;
        }
        &buffer[..len]
    }

    #[inline(never)]
    fn find(&self, is_wanted: impl Fn(i32) -> bool) -> Option<i32> {
        let mut buffer = [0; BLOCK];
        (0..self.0.len).step_by(BLOCK).find_map(|first| {
            let block = self.read(first, &mut buffer);
            // Without an early exit, the common case vectorizes.
            let any = block.iter().fold(false, |any, &bits| any | is_wanted(bits));
            any.then(|| block.iter().copied().find(|&bits| is_wanted(bits))).flatten()
        })
    }
}
