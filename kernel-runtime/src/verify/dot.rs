//! The reference's `dot`: plain loops along `k`, over operands that are decoded once.

use super::elements::{Elements, Position, each_position};
use super::numbers::{Step, decode, limits};
use crate::plan::bind::{AXES, Binding};
use crate::{Error, Granularity};
use alloc::vec::Vec;

pub(super) struct Dot<'a> {
    binding: &'a Binding,
    len: usize,
    /// For two integer-coded operands, how many products go into each exact sum.
    block: Option<usize>,
    sides: [Side; 2],
}

struct Side {
    /// The axes other than `k`.
    outer: Vec<u8>,
    /// With `k` last: each code less its zero point, and its scale. If an operand is a float, each
    /// value instead.
    terms: Vec<(f64, f32)>,
}

fn are_integers(sides: [&Elements<'_>; 2]) -> bool {
    sides.iter().all(|side| limits(side.raw.dtype).is_some())
}

/// The length of the blocks along `k`, if there are any.
pub(super) fn common_block(k: u8, sides: [&Elements<'_>; 2]) -> Result<Option<usize>, Error> {
    let mut block = None;
    for (granularity, axis, own) in sides.iter().filter_map(|side| side.sharing()) {
        let fits = match granularity {
            Granularity::Blocked => axis == k && *block.get_or_insert(own) == own,
            _ => axis != k,
        };
        ensure!(
            fits || !are_integers(sides),
            Quantization,
            "scales may vary along a `dot` only by common blocks"
        );
    }
    Ok(block)
}

impl<'a> Dot<'a> {
    pub(super) fn new(
        binding: &'a Binding,
        k: u8,
        sides: [&Elements<'_>; 2],
    ) -> Result<Self, Error> {
        let len = binding.len(k);
        let block = common_block(k, sides)?;
        let is_exact = len != 0 && are_integers(sides);
        let sides = sides.map(|side| {
            let outer: Vec<u8> = side.axes.iter().copied().filter(|&axis| axis != k).collect();
            let mut terms = Vec::new();
            each_position(binding, &[&outer[..], &[k]].concat(), [0; AXES], &mut |at| {
                terms.push(if is_exact {
                    let step = side.step(at).unwrap_or(Step { scale: 1.0, zero: 0.0 });
                    (decode(side.raw.dtype, side.bits(at)) - step.zero, step.scale)
                } else {
                    (side.load(at), 1.0)
                });
            });
            Side { outer, terms }
        });
        Ok(Self { binding, len, block: is_exact.then_some(block.unwrap_or(len)), sides })
    }

    pub(super) fn at(&self, at: &Position) -> f32 {
        let [a, b] = self.sides.each_ref().map(|side| {
            let within = |line, &axis| line * self.binding.len(axis) + at[usize::from(axis)];
            &side.terms[side.outer.iter().fold(0, within) * self.len..][..self.len]
        });
        let Some(block) = self.block else {
            return a
                .iter()
                .zip(b)
                .fold(0.0, |sum, (a, b)| libm::fmaf(a.0 as f32, b.0 as f32, sum));
        };
        a.chunks(block).zip(b.chunks(block)).fold(-0.0, |total, (a, b)| {
            let products =
                a.iter().zip(b).map(|(a, b)| i128::from(a.0 as i64) * i128::from(b.0 as i64));
            total + products.sum::<i128>() as f32 * (a[0].1 * b[0].1)
        })
    }
}
