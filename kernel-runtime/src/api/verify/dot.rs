//! The reference's `dot`: plain loops over the summed axes, on operands that are decoded once.

use super::axes::{AXES, Axes, Position};
use super::functions::fused;
use alloc::vec::Vec;

/// The terms that one chain of fused multiply-adds takes.
const CHAIN: usize = 32_768;

/// A code less its zero point, and its scale. In a product with a float, the number instead.
pub(super) type Term = (f64, f32);

/// The terms of an operand, with the summed axes last.
pub(super) struct Side<T = Term> {
    outer: Vec<usize>,
    len: usize,
    terms: Vec<T>,
}

impl<T> Side<T> {
    pub(super) fn new(
        axes: &Axes,
        own: &[usize],
        summed: &[usize],
        term: impl Fn(&Position) -> T,
    ) -> Self {
        let (outer, mut terms): (Vec<_>, _) =
            (own.iter().copied().filter(|axis| !summed.contains(axis)).collect(), Vec::new());
        axes.each(&[&outer[..], summed].concat(), [0; AXES], &mut |at| terms.push(term(at)));
        Self { outer, len: axes.volume(summed), terms }
    }

    pub(super) fn line(&self, axes: &Axes, at: &Position) -> &[T] {
        &self.terms[axes.number(&self.outer, at) * self.len..][..self.len]
    }
}

/// A product with a float operand, of the terms that are `kept` if that is given.
pub(super) fn of_floats(a: &[Term], b: &[Term], kept: Option<&[bool]>) -> f32 {
    let chain = |first: usize| {
        let own = (first..a.len().min(first + CHAIN)).filter(|&i| kept.is_none_or(|kept| kept[i]));
        f64::from(own.fold(0.0, |sum, i| fused(a[i].0 as f32, b[i].0 as f32, sum)))
    };
    let sum = (0..a.len()).step_by(CHAIN).map(chain).reduce(|a, b| a + b).unwrap_or(0.0) as f32;
    if kept.is_some() { sum + 0.0 } else { sum }
}

/// A product of integers, with an exact sum for each `block`.
pub(super) fn of_integers(a: &[Term], b: &[Term], block: usize) -> f32 {
    a.chunks(block).zip(b.chunks(block)).fold(-0.0, |total, (a, b)| {
        let products =
            a.iter().zip(b).map(|(a, b)| i128::from(a.0 as i64) * i128::from(b.0 as i64));
        total + products.sum::<i128>() as f32 * (a[0].1 * b[0].1)
    })
}
