//! Refuses bad parameters and overlaps.

use super::Call;
use super::bind::Binding;
use crate::operand::quantized::Parameters;
use crate::operand::{Flaw, Raw};
use crate::program::{REST, Stream};
use crate::routines::{copy::Grid, widen};
use crate::{Backend, Dtype, Error, MAX_RANK};

pub(super) fn check(call: &Call<'_>, binding: &Binding) -> Result<(), Error> {
    let program = call.program;
    for (i, (raw, spec)) in call.operands.iter().zip(program.operands).enumerate() {
        let is_output = i >= program.inputs;
        let checked = match raw.packed {
            Some(_) => check_packed(call, i),
            None => raw.check_parameters(call.backend, is_output),
        };
        checked
            .and_then(|()| {
                if is_output && raw.may_alias { check_overlaps(call, binding, i) } else { Ok(()) }
            })
            .map_err(|error| error.of(&spec.name))?;
    }
    Ok(())
}

fn streams_of(
    call: &Call<'_>,
    operand: usize,
) -> impl Iterator<Item = &'static [crate::program::Pick]> {
    call.program.streams.iter().filter_map(move |stream| match *stream {
        Stream::Operand(source, picks) if usize::from(source) == operand => Some(picks),
        _ => None,
    })
}

fn check_packed(call: &Call<'_>, operand: usize) -> Result<(), Error> {
    let is_side =
        |side: usize| call.program.dots.iter().any(|dot| usize::from(dot[side]) == operand);
    let is_only_weights = is_side(1) && !is_side(0) && streams_of(call, operand).next().is_none();
    ensure!(
        is_only_weights,
        Unsupported,
        "a packed operand can only be the last argument of `dot`"
    );
    Ok(())
}

fn check_overlaps(call: &Call<'_>, binding: &Binding, output: usize) -> Result<(), Error> {
    let bytes = |raw: &Raw| {
        let span = raw.layout.span();
        raw.address(span.start).addr()..raw.address(span.end - 1).addr() + raw.dtype.bytes_for(1)
    };
    let written = &call.operands[output];
    // A `..` of rank 0 leaves no trace in the binding, but decides which stage uses an operand.
    let has_rest = |i: usize| call.program.operands[i].axes.contains(&REST);
    for (i, other) in call.operands[..output].iter().enumerate() {
        if !other.may_alias || written.layout.elements == 0 || other.layout.elements == 0 {
            continue;
        }
        let (a, b, rank) = (bytes(written), bytes(other), written.layout.shape.len());
        let same_places = i < call.program.inputs
            && (other.base, other.dtype, other.layout.offset)
                == (written.base, written.dtype, written.layout.offset)
            && (other.layout.shape, other.layout.strides)
                == (written.layout.shape, written.layout.strides)
            && binding.axes[i][..rank] == binding.axes[output][..rank]
            && (has_rest(i) || !has_rest(output) || call.program.reduced >> REST == 0)
            && streams_of(call, i).all(<[_]>::is_empty)
            && !call.program.dots.iter().flatten().any(|&operand| usize::from(operand) == i);
        ensure!(
            same_places || a.end <= b.start || b.end <= a.start,
            Overlap,
            "it overlaps `{}`, and does not just take its place",
            &call.program.operands[i].name
        );
    }
    Ok(())
}

impl Raw {
    pub(crate) fn check_flaw(&self) -> Result<(), Error> {
        match self.flaw {
            None => Ok(()),
            Some(Flaw::Shape) => Err(error!(
                Shape,
                "an ndarray must have at most {} axes, and elements of whole bytes", MAX_RANK
            )),
            Some(Flaw::Parameters) => {
                Err(error!(Quantization, "scales and zero points must be plain and evenly spaced"))
            }
            Some(Flaw::QuantizedTwice) => {
                Err(error!(Quantization, "the codes are already quantized or packed"))
            }
        }
    }

    /// Checks the scales and zero points. `backend` must be available.
    pub(crate) fn check_parameters(&self, backend: Backend, is_output: bool) -> Result<(), Error> {
        let Some(quant) = &self.quant else { return Ok(()) };
        let Some(scales) = quant.scales else {
            return check_zero(self.dtype, quant.zero)
                .and_then(|()| if is_output { check_scale(quant.scale) } else { Ok(()) });
        };
        let count = quant.parameter_layout(&self.layout.shape)?.layout.elements;
        ensure!(
            scales.len == count,
            Quantization,
            "there are {} scales, but must be {}",
            scales.len,
            count
        );
        let is_scale = matches!(scales.dtype, Dtype::F32 | Dtype::F16 | Dtype::Bf16 | Dtype::E8M0);
        ensure!(is_scale, Quantization, "scales are f32, f16, bf16 or e8m0, not {}", scales.dtype);
        if is_output
            && let Some(bits) = scales.find(backend, |bits| !is_usable(f32::from_bits(bits as u32)))
        {
            check_scale(f32::from_bits(bits as u32))?;
        }
        let Some(zeros) = quant.zeros else { return Ok(()) };
        ensure!(
            zeros.len == count,
            Quantization,
            "there are {} zero points, but must be {}",
            zeros.len,
            count
        );
        ensure!(
            zeros.dtype.int_range().is_some(),
            Quantization,
            "zero points are integers, not {}",
            zeros.dtype
        );
        let (low, high) = self.dtype.int_range().unwrap_or((0, 0));
        let outside = (zeros.dtype != self.dtype)
            .then(|| zeros.find(backend, |zero| (zero < low) | (zero > high)));
        outside.flatten().map_or(Ok(()), |zero| check_zero(self.dtype, zero))
    }
}

#[inline]
pub(super) fn is_usable(scale: f32) -> bool {
    (scale.to_bits() << 1).wrapping_sub(1) < (f32::INFINITY.to_bits() << 1) - 1
}

#[inline]
pub(super) fn is_code(dtype: Dtype, zero: i32) -> bool {
    let (low, high) = dtype.int_range().unwrap_or((0, 0));
    (low..=high).contains(&zero)
}

fn check_scale(scale: f32) -> Result<(), Error> {
    ensure!(
        is_usable(scale),
        Quantization,
        "an output's scale must be finite and non-zero, not {}",
        scale
    );
    Ok(())
}

fn check_zero(dtype: Dtype, zero: i32) -> Result<(), Error> {
    ensure!(
        zero == 0 || dtype.int_range().is_some(),
        Quantization,
        "the zero point of {} must be 0, not {}",
        dtype,
        zero
    );
    ensure!(is_code(dtype, zero), Quantization, "zero point {} is not a value of {}", zero, dtype);
    Ok(())
}

/// The parameters that are read at a time.
pub(super) const BLOCK: usize = 256;

impl Parameters {
    /// The bits of up to `BLOCK` widened parameters. The dtype must have been checked.
    pub(super) fn read<'a>(
        &self,
        backend: Backend,
        first: usize,
        buffer: &'a mut [i32; BLOCK],
    ) -> &'a [i32] {
        let from = Grid {
            base: self.base,
            offset: self.offset + first as isize * self.step,
            row: 0,
            col: self.step,
        };
        let len = (self.len - first).min(BLOCK);
        // SAFETY: the parameters are borrowed for the call, and the buffer holds `len`.
        unsafe {
            widen::gather(backend, self.dtype, from, Grid::rows(buffer.as_mut_ptr(), len), 1, len)
        };
        &buffer[..len]
    }

    pub(super) fn find(&self, backend: Backend, is_bad: impl Fn(i32) -> bool) -> Option<i32> {
        let mut buffer = [0; BLOCK];
        (0..self.len).step_by(BLOCK).find_map(|first| {
            let block = self.read(backend, first, &mut buffer);
            // Without an early exit, the common case vectorizes.
            let any = block.iter().fold(false, |any, &bits| any | is_bad(bits));
            any.then(|| block.iter().copied().find(|&bits| is_bad(bits))).flatten()
        })
    }
}
