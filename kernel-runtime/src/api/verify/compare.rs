//! Finds where a backend's outputs differ from the reference's, and says so in full.

use super::axes::{AXES, Axes, Position};
use super::buffer::Buffer;
use super::case::Case;
use super::elements::Elements;
use super::numbers::decode;
use super::reference::Reference;
use crate::Error;
use alloc::{format, string::String, vec::Vec};
use arrayvec::ArrayVec;

/// The most elements of one input that a report lists.
const LISTED: usize = 8;

/// Describes the first difference that matters, if there is one.
pub(super) fn difference(
    case: &Case,
    actual: &[Buffer],
    expected: &[Buffer],
) -> Result<Option<String>, Error> {
    if actual == expected {
        return Ok(None);
    }
    let (configured, mut blanks) = (&case.configured, case.blank_outputs());
    let (program, mut operands) = (configured.program(), ArrayVec::new());
    let (inputs, outputs) = case.tensors(&mut blanks)?;
    let reference = Reference::new(configured, &inputs, &outputs, &mut operands)?;
    let keeps_nans = reference.copied().is_some();

    for (i, (actual, expected)) in (program.inputs..).zip(actual.iter().zip(expected)) {
        let is_nan = |bits| decode(actual.dtype, bits).is_nan();
        let differs = |&offset: &usize| {
            let (actual, expected) = (actual.bits(offset), expected.bits(offset));
            actual != expected && (keeps_nans || !is_nan(actual) || !is_nan(expected))
        };
        let Some(first) = (0..actual.capacity).find(differs) else { continue };
        let (output, mut place) = (&reference.operands[i], None);
        if let Some(format) = output.raw.format {
            let (byte, name) = (first.wrapping_sub(actual.offset), program.operands[i].name);
            let [actual, expected] = [actual, expected].map(|buffer| buffer.bits(first));
            return Ok(Some(format!(
                "byte {byte} of `{name}`, in {format}, is {actual:#x}, but the reference gives {expected:#x}"
            )));
        }
        reference.axes.each(&output.axes, [0; AXES], &mut |at| {
            place = place.or((output.offset(at) == first as isize).then_some(*at));
        });
        let name = program.operands[i].name;
        let mut text = match &place {
            Some(at) => {
                let index: Vec<_> = (0..output.dimensions.len())
                    .map(|dimension| output.index(dimension, at))
                    .collect();
                let [actual, expected] =
                    [actual, expected].map(|buffer| element(output, at, buffer.bits(first)));
                format!("`{name}`{index:?} is {actual}, but the reference gives {expected}")
            }
            None => format!("offset {first} of `{name}` holds no element, but was written"),
        };
        text += &format!(" ({} differ)", (first..actual.capacity).filter(differs).count());
        for (n, (spec, operand)) in program.operands.iter().zip(&reference.operands).enumerate() {
            text += &format!("\n  `{}`: {}", spec.name, layout(operand));
            if let Some(at) = place.filter(|_| {
                n < program.inputs && program.picked.is_empty() && operand.raw.format.is_none()
            }) {
                text += &format!("; it holds {}", sources(&reference.axes, operand, output, at));
            }
        }
        for (spec, value) in program.attributes.iter().zip(&configured.attributes) {
            text += &format!("\n  {}", spec.showing(*value));
        }
        return Ok(Some(text));
    }
    Ok(None)
}

fn element(operand: &Elements<'_>, at: &Position, bits: u64) -> String {
    let number = format!("{:?} ({bits:#x})", decode(operand.raw.dtype, bits));
    match operand.step(at) {
        Some(step) => format!("{number} with scale {:?} and zero point {}", step.scale, step.zero),
        None => number,
    }
}

fn layout(operand: &Elements<'_>) -> String {
    let (raw, strides) = (operand.raw, &operand.raw.layout.strides[..operand.dimensions.len()]);
    let mut text = format!("{raw:?}, strides {strides:?}, offset {}", raw.layout.offset);
    let Some(quant) = &raw.quant else { return text };
    if let Some(arrays) = quant.arrays {
        text += &format!(
            ", {} scales along axis {} in runs of {}",
            arrays.scales.dtype,
            arrays.axis,
            arrays.block.unwrap_or(1)
        );
    }
    text + if quant.ties_away { ", ties away" } else { "" }
}

/// The first elements of an input that line up with one of an output.
fn sources(axes: &Axes, input: &Elements<'_>, output: &Elements<'_>, at: Position) -> String {
    let open: Vec<usize> =
        input.axes.iter().copied().filter(|axis| !output.axes.contains(axis)).collect();
    let mut listed = Vec::new();
    axes.each(&open, at, &mut |at| match listed.len() {
        ..LISTED => listed.push(element(input, at, input.bits(at))),
        LISTED => listed.push("...".into()),
        _ => {}
    });
    if listed.is_empty() { "nothing".into() } else { listed.join(", ") }
}
