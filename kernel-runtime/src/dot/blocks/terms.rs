//! The product of any integer format, straight from its terms. It serves what microkernels cannot.
//!
//! Each pair of a left term and a right term has an exact sum in `i64`. That is scaled and added to
//! the result wherever a float factor of either side changes.

use super::StagedTile;
use crate::read::LoopRange;
use crate::types::format::{LANES, MAX_TERMS, Term};

/// Adds a k block to the results of a tile.
pub(super) fn multiply(staged: &StagedTile<'_>) {
    let &StagedTile { product, tile, progress, .. } = staged;
    let lead = staged.right.lead();
    for panel in 0..progress.panels {
        for row in 0..progress.rows {
            let results = progress.results.wrapping_add(row * product.pitch + panel * LANES);
            let results = results.cast::<[f32; LANES]>();
            let mut totals = match tile.k.start {
                // Adding any number to -0 gives that number, which is not so for +0.
                0 => [-0.0; LANES],
                // SAFETY: `Progress` checked the results, and an earlier k block has written them.
                _ => unsafe { results.read_unaligned() },
            };
            // SAFETY: the tile has this row and this panel.
            unsafe { add_row_by_panel(staged, row, panel, lead, &mut totals) };
            // SAFETY: `Progress` checked the results.
            unsafe { results.write_unaligned(totals) }
        }
    }
}

/// Adds the products of one row with one panel to `totals`.
///
/// # Safety
/// The tile must have the row and the panel.
#[inline]
unsafe fn add_row_by_panel(
    staged: &StagedTile<'_>,
    row: usize,
    panel: usize,
    lead: usize,
    totals: &mut [f32; LANES],
) {
    let &StagedTile { product, tile, ref left, ref right, .. } = staged;
    let block_len = product.group();
    let right_format = right.format.0;
    let groups = [right_format.run, left.map_or(product.left.group, |left| left.format.0.run)];
    let left_term_count = left.map_or(1, |left| left.format.0.terms.len());
    // A left side in a format is read as panels too, in which this row is one lane.
    let row_lane = row % LANES;

    let mut sums = [[[0_i64; LANES]; MAX_TERMS]; MAX_TERMS];
    let mut left_terms = [Term::default(); MAX_TERMS];
    let mut right_terms = [Term::default(); MAX_TERMS];
    for start in (tile.k.start..tile.k.start + tile.k.len).step_by(block_len) {
        let block = LoopRange { start, len: block_len, ..tile.k };
        let left_blocks = left.as_ref().map(|left| (left, left.panel(row / LANES, 0, block)));
        let right_blocks = right.panel(panel, lead, block);
        for element in 0..block_len {
            if let Some((left, blocks)) = left_blocks {
                // SAFETY: the blocks were found for the range that has this element.
                unsafe { left.split(blocks, element, &mut left_terms) };
            } else {
                // SAFETY: the left side is codes, and the tile has this row and this position.
                let (scale, integer) = unsafe { code_as_term(staged, row, start + element) };
                left_terms[0].factors[row_lane] = scale;
                left_terms[0].integers[row_lane] = integer;
            }
            // SAFETY: the blocks were found for the range that has this element.
            unsafe { right.split(right_blocks, element, &mut right_terms) };

            let ends_group = groups.iter().any(|&len| (start + element + 1).is_multiple_of(len));
            for (left, sums) in left_terms[..left_term_count].iter().zip(&mut sums) {
                let left_factor = left.factors[row_lane];
                let left_integer = i64::from(left.integers[row_lane]);
                for (right, sums) in right_terms[..right_format.terms.len()].iter().zip(sums) {
                    (0..LANES).for_each(|lane| {
                        sums[lane] += left_integer * i64::from(right.integers[lane]);
                    });
                    if ends_group {
                        (0..LANES).for_each(|lane| {
                            let sum = core::mem::take(&mut sums[lane]);
                            totals[lane] += sum as f32 * (left_factor * right.factors[lane]);
                        });
                    }
                }
            }
        }
    }
}

/// An element of the left side as one term: its scale, and its code less its zero point.
///
/// # Safety
/// The left side must not be in a format, and the tile must have the row and the position.
unsafe fn code_as_term(staged: &StagedTile<'_>, row: usize, position: usize) -> (f32, i32) {
    let [scale, zero] = staged.left_parameters_at(position).map(|plane| plane.from(0, row).at);
    let codes = staged.rows.codes.from(0, row).at;
    // SAFETY: the codes and their parameters have been staged for the k block.
    unsafe {
        // The row has not been arranged, so the code still lacks the bias that its zero point has.
        let code = (*codes.add(position - staged.tile.k.start) ^ staged.rows.flip) as i8;
        (
            scale.cast::<f32>().read_unaligned(),
            i32::from(code) - zero.cast::<i32>().read_unaligned(),
        )
    }
}
