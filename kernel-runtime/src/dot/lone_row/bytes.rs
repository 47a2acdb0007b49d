//! One row of integers by unpacked bytes, whose columns each lie along `k`.
//!
//! The sum of a group is exact, so its terms can be lanes, and the weights are read in the order of their addresses.

use crate::dot::panel::{self, BYTE_STEP, PANEL, Panels, SharedParameters};
use crate::dot::side::{Plane, StagedRanges};
use crate::dot::{Buffers, Product, ProductTile, Progress};
use crate::read::copy::Grid;
use crate::simd::{self, RoutineSimd};
use crate::types::Dtype;
use crate::types::scratch::Budget;
use core::slice::{from_raw_parts, from_raw_parts_mut};

/// The fewest terms of a group that repay adding up its lanes.
pub(crate) const LEAST_GROUP: usize = 32;

/// A k block of the product. It is whole groups, or else a part of one.
struct Block<'a> {
    /// The codes of the row as signed bytes, and as many ones.
    row: &'a [i8],
    ones: &'a [i8],
    /// For each of its groups: the sum of those bytes, the scale, and the zero point with its bias.
    row_sums: &'a [i32],
    row_scales: Plane,
    row_zeros: Plane,
    /// Only the parameters are laid out as panels are. The words are the bytes of the first column.
    weights: Panels,
    /// The bytes from one column to the next.
    pitch: isize,
    /// The bits to flip in a weight to make it an unsigned byte.
    flip: u8,
    group: usize,
    /// For each column, the exact sum of the group so far.
    sums: &'a mut [i32],
    results: *mut f32,
    closes_group: bool,
    /// Whether an earlier group has written the results.
    resumes: bool,
    /// See [`Product::is_whole`].
    is_whole: bool,
}

/// Takes the buffers. The right side needs them only for its parameters.
pub(in crate::dot) fn lay_out(product: &Product, budget: &mut Budget) -> Buffers {
    let &Product { left, right, width, k_block, .. } = product;
    let mut buffers = Buffers::default();
    buffers.left.elements = budget.take(k_block);
    buffers.left.parameters = left.take_group_parameters(1, k_block, budget);
    buffers.right.parameters = right.take_group_parameters(width, k_block, budget);
    buffers.left.sums = budget.take_array::<i32>(k_block.div_ceil(product.group()));
    buffers.ones = budget.take(k_block);
    buffers.sums = budget.take_array::<i32>(width);
    buffers
}

/// Adds a k block to the results of a tile.
pub(in crate::dot) fn multiply(
    product: &Product,
    tile: &ProductTile<'_>,
    progress: &Progress,
    left_staged: &mut StagedRanges,
) {
    let &ProductTile { ref left, ref right, rows, cols, k, scratch, .. } = tile;
    let (buffers, group) = (&product.buffers, product.group());
    let grid = right.elements.in_place(k, cols).filter(|grid| grid.row == 1 && rows.len == 1);
    let grid @ Grid { col: pitch, .. } = grid.expect("the plan has one row, and columns along `k`");

    let is_new = left.needs_staging(left_staged, rows, k);
    let (bias, groups) = (panel::bias(product.left.dtype), k.len.div_ceil(group));
    let [scales, zeros] = left.parameter_planes(
        &product.left,
        [rows, k],
        buffers.left.parameters_in(scratch),
        1,
        is_new.then_some(bias),
    );
    let [row, ones, row_sums] = [buffers.left.elements, buffers.ones, buffers.left.sums]
        .map(|region| scratch.region(region));
    if is_new {
        left.fill_codes(&product.left, [rows.pitch(k.len), k], row);
        // SAFETY: the codes have just been written, and nothing else refers to them.
        let row = unsafe { from_raw_parts_mut(row.items::<i8>(k.len), k.len) };
        row.iter_mut().for_each(|code| *code ^= bias as i8);
        row_sums.fill_with(groups, |number| {
            row[number * group..].iter().take(group).map(|&code| i32::from(code)).sum::<i32>()
        });
        ones.fill(k.len, 1_i8);
    }
    // SAFETY: these have been written for this k block, now or for an earlier tile.
    let (row, ones, row_sums) = unsafe {
        (
            from_raw_parts(row.items(k.len), k.len),
            from_raw_parts(ones.items(k.len), k.len),
            from_raw_parts(row_sums.items(groups), groups),
        )
    };
    let row_zero = left.shared_zero + bias;

    let shared = SharedParameters::of(right);
    let first_column = Plane { at: grid.at::<u8>(0, 0), ..Plane::NONE };
    let opens_group = k.start.is_multiple_of(group);
    let sums = scratch.region(buffers.sums);
    if opens_group {
        sums.fill(cols.len, 0_i32);
    }
    let mut block = Block {
        row,
        ones,
        row_sums,
        row_zeros: zeros.unwrap_or(Plane::fixed(&row_zero)),
        row_scales: scales.unwrap_or(Plane::fixed(&left.shared_scale)),
        weights: panel::with_parameters(product, tile, &shared, first_column, true),
        pitch,
        flip: if product.right.dtype == Dtype::I8 { 0x80 } else { 0 },
        group,
        // SAFETY: the sums were written when their group was opened, and nothing else refers to them.
        sums: unsafe { from_raw_parts_mut(sums.items(cols.len), cols.len) },
        results: progress.results,
        closes_group: progress.closes_group,
        resumes: k.start >= group,
        is_whole: product.is_whole,
    };
    add_block(right.elements.cpu, &mut block);
}

dispatch!(fn add_block(block: &mut Block<'_>) = add_block_with[];);

/// The sum of the products of `left` and `right`. Each of the latter has the bits of `flip` flipped, and
/// the backend's [bias](RoutineSimd::RIGHT_BIAS) subtracted.
#[inline(always)]
fn sum_products<S: RoutineSimd>(s: S, left: &[i8], right: &[u8], flip: u8) -> i32 {
    let (vector_bytes, flips) =
        (BYTE_STEP * S::LANES, s.i32(i32::from_ne_bytes([flip; BYTE_STEP])));
    let (vectors, mut sums) = (left.len().min(right.len()) / vector_bytes, s.i32(0));
    for nth in 0..vectors {
        // SAFETY: both slices have this vector.
        let (left, right): (S::I32, S::I32) = unsafe {
            (simd::load(s, left.as_ptr().cast(), nth), simd::load(s, right.as_ptr(), nth))
        };
        let mut products = s.i32(0);
        each!(half < 1 + usize::from(S::SPREADS_BYTES) => {
            products = s.dot_bytes(products, s.left_bytes(left, half), s.right_bytes(right ^ flips, half, false), false);
        });
        sums = sums + products;
    }
    let mut sum = 0_i32;
    each!(lane < S::LANES => sum = sum.wrapping_add(simd::lanes(&mut s.with_bits(sums))[lane].to_bits() as i32));
    let rest = left.iter().zip(right).skip(vectors * vector_bytes);
    rest.fold(sum, |sum, (&left, &right)| {
        sum.wrapping_add(i32::from(left) * (i32::from(right ^ flip) - S::RIGHT_BIAS))
    })
}

#[inline(always)]
fn add_block_with<S: RoutineSimd>(s: S, block: &mut Block<'_>) {
    let Block {
        row,
        ones,
        row_sums,
        row_scales,
        row_zeros,
        weights,
        pitch,
        flip,
        group,
        results,
        ..
    } = *block;
    for (column, waiting) in block.sums.iter_mut().enumerate() {
        let codes = weights.words.at.wrapping_offset(pitch * column as isize);
        let parameter = |plane: Plane, number: usize| {
            plane.from(number, column / PANEL).at.cast::<i32>().wrapping_add(column % PANEL)
        };
        for (number, (row, &row_sum)) in row.chunks(group).zip(row_sums).enumerate() {
            // SAFETY: only `multiply` makes a block, whose columns and planes have each group of the row.
            let (codes, row_zero, zero_as_signed) = unsafe {
                let codes = from_raw_parts(codes.add(number * group), row.len());
                (
                    codes,
                    row_zeros.from(number, 0).at.cast::<i32>().read(),
                    parameter(weights.zeros, number).read(),
                )
            };
            // Σ (a - za)(b - zb) = Σ ab - zb Σ a - za (Σ b - n zb). Only the total is sure to fit.
            let zero = zero_as_signed + 128 - S::RIGHT_BIAS;
            let mut sum = core::mem::take(waiting)
                .wrapping_add(sum_products(s, row, codes, flip))
                .wrapping_sub(zero * row_sum);
            if row_zero != 0 {
                let column_sum = sum_products(s, ones, codes, flip) - row.len() as i32 * zero;
                sum = sum.wrapping_sub(row_zero * column_sum);
            }
            // SAFETY: as above, and the results have the column. If the block resumes, that has been written.
            unsafe {
                let result = results.add(column);
                if !block.closes_group {
                    *waiting = sum;
                } else if block.is_whole {
                    result.cast::<i32>().write(sum);
                } else {
                    let scale = row_scales.from(number, 0).at.cast::<f32>().read()
                        * parameter(weights.scales, number).cast::<f32>().read();
                    let term = sum as f32 * scale;
                    result.write(if block.resumes || number > 0 {
                        result.read() + term
                    } else {
                        term
                    });
                }
            }
        }
    }
}
