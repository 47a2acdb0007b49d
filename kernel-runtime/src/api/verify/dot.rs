//! The reference's `dot`: plain loops along the summed axis, over operands that are decoded once.

use super::axes::{AXES, Axes, Position};
use super::elements::Elements;
use super::functions::fused;
use super::numbers::{Step, decode, limits};
use crate::Granularity;
use alloc::vec::Vec;

/// The terms that one chain of fused multiply-adds takes.
const CHAIN: usize = 32_768;

pub(super) struct Dot<'a> {
    axes: &'a Axes,
    len: usize,
    /// For two integer-coded operands, how many products go into each exact sum.
    block: Option<usize>,
    sides: [Side; 2],
}

type Term = (f64, f32);

struct Side {
    /// The axes other than the summed one.
    outer: Vec<usize>,
    /// With the summed axis last: each code less its zero point, and its scale. If an operand is a
    /// float, each number instead.
    terms: Vec<Term>,
}

/// The length of the blocks along the summed axis, if there are any.
pub(super) fn common_block(summed: usize, sides: [&Elements<'_>; 2]) -> Option<usize> {
    let mut sharings = sides.iter().filter_map(|side| side.sharing());
    sharings
        .find(|&(granularity, axis, _)| (granularity, axis) == (Granularity::Blocked, summed))
        .map(|(_, _, block)| block)
}

impl<'a> Dot<'a> {
    pub(super) fn new(
        axes: &'a Axes,
        summed: usize,
        sides: [&Elements<'_>; 2],
        block: Option<usize>,
    ) -> Self {
        let len = axes.lens[summed];
        let is_exact = len != 0 && sides.iter().all(|side| limits(side.raw.dtype).is_some());
        let sides = sides.map(|side| {
            let outer: Vec<usize> =
                side.axes.iter().copied().filter(|&axis| axis != summed).collect();
            let mut terms = Vec::new();
            axes.each(&[&outer[..], &[summed]].concat(), [0; AXES], &mut |at| {
                terms.push(if is_exact {
                    let step = side.step(at).unwrap_or(Step { scale: 1.0, zero: 0.0 });
                    (decode(side.raw.dtype, side.bits(at)) - step.zero, step.scale)
                } else {
                    (side.load(at), 1.0)
                });
            });
            Side { outer, terms }
        });
        Self { axes, len, block: is_exact.then_some(block.unwrap_or(len)), sides }
    }

    pub(super) fn at(&self, at: &Position) -> f32 {
        let [a, b] = self
            .sides
            .each_ref()
            .map(|side| &side.terms[self.axes.number(&side.outer, at) * self.len..][..self.len]);
        let Some(block) = self.block else {
            let chain = |(a, b): (&[Term], &[Term])| {
                a.iter().zip(b).fold(0.0, |sum, (a, b)| fused(a.0 as f32, b.0 as f32, sum))
            };
            return a
                .chunks(CHAIN)
                .zip(b.chunks(CHAIN))
                .map(chain)
                .map(f64::from)
                .reduce(|a, b| a + b)
                .unwrap_or(0.0) as f32;
        };
        a.chunks(block).zip(b.chunks(block)).fold(-0.0, |total, (a, b)| {
            let products =
                a.iter().zip(b).map(|(a, b)| i128::from(a.0 as i64) * i128::from(b.0 as i64));
            total + products.sum::<i128>() as f32 * (a[0].1 * b[0].1)
        })
    }
}
