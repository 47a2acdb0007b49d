//! The reference's `dot`: plain loops over the summed axes, on operands that are decoded once.

use super::axes::{Axes, Position};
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
        (summed, within): (&[usize], Position),
        term: impl Fn(&Position) -> T,
    ) -> Self {
        let (outer, mut terms): (Vec<_>, _) =
            (own.iter().copied().filter(|axis| !summed.contains(axis)).collect(), Vec::new());
        axes.each(&[&outer[..], summed].concat(), within, &mut |at| terms.push(term(at)));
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

/// A product of integers, with an exact sum for each pair of terms until one of `runs` ends.
pub(super) fn of_integers(a: &[Vec<Term>], b: &[Vec<Term>], runs: [usize; 2]) -> f32 {
    let (mut total, mut start) = (-0.0, 0);
    for end in (1..=a.len()).filter(|&end| end == a.len() || runs.iter().any(|&run| end % run == 0))
    {
        for (i, j) in (0..a[0].len()).flat_map(|i| (0..b[0].len()).map(move |j| (i, j))) {
            let products =
                (start..end).map(|k| i128::from(a[k][i].0 as i64) * i128::from(b[k][j].0 as i64));
            total += products.sum::<i128>() as f32 * (a[start][i].1 * b[start][j].1);
        }
        start = end;
    }
    total
}
