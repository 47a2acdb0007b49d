//! The product of any integer format, straight from its terms. It serves what microkernels cannot.

use super::Task;
use crate::read::LoopRange;
use crate::types::format::{LANES, MAX_TERMS, Term};

pub(super) fn multiply(task: &Task<'_>) {
    let (&Task { product, piece, progress, .. }, lead) = (task, task.lead());
    let (format, depth) = (task.right.format, piece.k);
    let runs = [format.0.run, task.left.map_or(product.left.group, |left| left.format.0.run)];
    let counts = [task.left.map_or(1, |left| left.format.0.terms.len()), format.0.terms.len()];
    let block = product.group();
    for (panel, row) in
        (0..progress.panels).flat_map(|panel| (0..progress.rows).map(move |row| (panel, row)))
    {
        let results = progress
            .results
            .wrapping_add(row * product.pitch + panel * LANES)
            .cast::<[f32; LANES]>();
        let mut totals = match depth.start {
            0 => [-0.0; LANES],
            // SAFETY: the results have been checked, and an earlier piece has written them.
            _ => unsafe { results.read_unaligned() },
        };
        let (mut sums, mut terms) =
            ([[[0_i64; LANES]; MAX_TERMS]; MAX_TERMS], [[Term::default(); MAX_TERMS]; 2]);
        for start in (depth.start..depth.start + depth.len).step_by(block) {
            let own = LoopRange { start, len: block, ..depth };
            let left = task.left.map(|left| left.panels(row / LANES, 0, own));
            let right = task.right.panels(panel, lead, own);
            for i in 0..block {
                match task.left.zip(left) {
                    Some((side, panels)) => side.split(panels, i, &mut terms[0]),
                    None => {
                        (terms[0][0].factors[row % LANES], terms[0][0].integers[row % LANES]) =
                            task.left_term(row, start + i)
                    }
                }
                task.right.split(right, i, &mut terms[1]);
                let ends_group = runs.iter().any(|&run| (start + i + 1).is_multiple_of(run));
                for (left, sums) in terms[0][..counts[0]].iter().zip(&mut sums) {
                    let (factor, integer) =
                        (left.factors[row % LANES], i64::from(left.integers[row % LANES]));
                    for (right, sums) in terms[1][..counts[1]].iter().zip(sums) {
                        (0..LANES).for_each(|lane| {
                            sums[lane] += integer * i64::from(right.integers[lane])
                        });
                        if ends_group {
                            (0..LANES).for_each(|lane| {
                                totals[lane] += core::mem::take(&mut sums[lane]) as f32
                                    * (factor * right.factors[lane])
                            });
                        }
                    }
                }
            }
        }
        // SAFETY: as above.
        unsafe { results.write_unaligned(totals) }
    }
}
