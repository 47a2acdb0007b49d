//! The reference's block formats: each field bit by bit, and the formula a node at a time.

use super::dot::Term;
use super::functions::{function, rounded};
use super::numbers::{decode, encode, mask};
use super::values::Values;
use crate::types::format::Field;
use crate::types::program::{Function, Node};
use crate::types::random::Random;
use crate::{Dtype, Format};
use alloc::vec::Vec;

/// The position of an element along each axis of its block.
fn positions(format: Format, element: usize) -> Vec<usize> {
    let inner = |axis: usize| format.0.lens[axis + 1..].iter().product::<usize>();
    (0..format.0.lens.len()).map(|axis| element / inner(axis) % format.0.lens[axis]).collect()
}

/// The bits of a block that a field has for the element at a position.
fn bits_of(field: &Field, at: &[usize]) -> core::ops::Range<usize> {
    let first = field.offset
        + at.iter().zip(field.strides).map(|(position, stride)| position * stride).sum::<usize>();
    first..first + field.bits
}

/// The number of each node of the formula, for an element of a block.
fn numbers(format: Format, block: &[u8], element: usize) -> Vec<f64> {
    let (at, mut numbers) = (positions(format, element), Vec::<f64>::new());
    for node in format.0.body {
        let number = match *node {
            Node::Constant(narrow, _) => narrow.into(),
            Node::Len(axis) => format.0.lens[axis.index()] as f64,
            Node::Index(axis) => at[axis.index()] as f64,
            Node::Load(Some(field), ..) => {
                let field = &format.0.fields[field.index()];
                let bits = bits_of(field, &at)
                    .rev()
                    .fold(0, |bits, bit| bits << 1 | u64::from(block[bit / 8] >> (bit % 8) & 1));
                if field.dtype == Dtype::I64 {
                    (bits as i64 as f32).into()
                } else {
                    decode(field.dtype, bits)
                }
            }
            Node::As(dtype, id) => decode(dtype, encode(dtype, numbers[id.index()])),
            Node::Apply(Function::Table, ids) => {
                numbers[ids[1 + numbers[ids[0].index()] as usize].index()]
            }
            Node::Apply(own, ids) => function(own, false)(
                [0, 1, 2].map(|i| ids.get(i).map_or(0.0, |id| numbers[id.index()])),
            ),
            _ => unreachable!("the compiler refuses any other node in a format"),
        };
        numbers.push(rounded(false, number));
    }
    numbers
}

pub(super) fn value(format: Format, block: &[u8], element: usize) -> f64 {
    numbers(format, block, element)[format.0.value.index()]
}

pub(super) fn terms(format: Format, block: &[u8], element: usize) -> Vec<Term> {
    let numbers = numbers(format, block, element);
    format
        .0
        .terms
        .iter()
        .map(|[factor, integer]| (numbers[integer.index()], numbers[factor.index()] as f32))
        .collect()
}

/// Gives a field its number, if this is the first element that it serves.
pub(super) fn write(format: Format, block: &mut [u8], element: usize, field: &Field, number: f64) {
    let (at, dtype) = (positions(format, element), field.dtype);
    let bits = match dtype {
        Dtype::U8 => encode(dtype, number).min((1 << field.bits) - 1),
        Dtype::F32 | Dtype::F64 if number.is_nan() => mask(dtype) >> 1,
        _ => encode(dtype, number),
    };
    if at.iter().zip(field.strides).all(|(&position, &stride)| position == 0 || stride != 0) {
        for (place, bit) in bits_of(field, &at).enumerate() {
            block[bit / 8] =
                block[bit / 8] & !(1 << (bit % 8)) | ((bits >> place & 1) as u8) << (bit % 8);
        }
    }
}

/// Makes up a block: any bits, but for floats, which are like a case's other numbers.
pub(super) fn make_up(format: Format, block: &mut [u8], values: &Values, random: &mut Random) {
    block.iter_mut().for_each(|byte| *byte = random.bits() as u8);
    for field in
        format.0.fields.iter().filter(|field| super::numbers::limits(field.dtype).is_none())
    {
        let step = format
            .0
            .lens
            .iter()
            .zip(field.strides)
            .rev()
            .take_while(|own| *own.1 == 0)
            .map(|own| own.0)
            .product();
        for element in (0..format.block_len()).step_by(step) {
            write(
                format,
                block,
                element,
                field,
                decode(field.dtype, values.next(field.dtype, random)),
            );
        }
    }
}
