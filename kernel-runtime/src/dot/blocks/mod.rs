//! The product of integers with a block format on the right, whose panels are packed or made as needed.
//!
//! An element of a format is a sum of *terms*, each a float factor times an integer. Most formats
//! also have [`Parts`], in which those integers are bytes that a microkernel can multiply.
//!
//! | The product | How it runs |
//! | --- | --- |
//! | Many rows by parts | [`parts`] unpacks the bytes once, and all rows share them |
//! | One or two rows by parts | A [routine](routines) of the format unpacks them in registers |
//! | Any other | [`terms`] multiplies one element at a time |

mod format_side;
mod parts;
mod routines;
mod terms;

use super::integer::{bytes_for_ones, padded_rows, row_sums_len, rows_in};
use super::left::Rows;
use super::microkernel::{Job, SPARE_ROWS};
use super::panel::PANEL;
use super::side::{Plane, StagedRanges};
use super::{Buffers, Product, ProductTile, Progress, WORD_BYTES};
use crate::read::LoopRange;
use crate::types::format::{LoneRow, MAX_TERMS, Parts, Term};
use crate::types::scratch::{Budget, Buffer};
use crate::types::{Dtype, Format};
use format_side::FormatSide;

/// The panels that are unpacked at a time, which are those of the widest register tile.
pub(super) const UNPACKED_PANELS: usize = 4;
/// About how many positions along `k` are unpacked at a time. With four panels they make 16 KiB,
/// which stays in the first-level cache while the rows pass.
const UNPACKED_K: usize = 256;
/// The most rows that each unpack the format for themselves. More rows repay a pass through memory.
const MOST_LONE_ROWS: usize = 2;
/// Bytes may be arranged within each eight, so a part is a multiple of that.
const LEAST_PART: usize = 8;
/// The most rows in any register tile.
const MAX_TILE_ROWS: usize = SPARE_ROWS + 2;

/// The microkernels for parts, on one kind of CPU. A program links them only if it has such a product.
pub struct BlockKernels {
    pub(super) run: fn(&Product, &ProductTile<'_>, &Progress, &mut [StagedRanges; 2]),
    /// Indexed by whether products can be summed in `i16`, and then by whether the job is plain.
    pub(super) parts: [[unsafe fn(&Job); 2]; 2],
}

impl Product {
    /// The parts of the right side, if microkernels can multiply them by the left.
    pub(crate) fn parts(&self) -> Option<Parts> {
        let right = self.right.format?.0;
        let left_group = self.left.group;
        let is_left_bytes = self.left.format.is_none_or(|left| {
            let (least, greatest) = left.0.range;
            left.0.terms.len() == 1 && least >= i8::MIN.into() && greatest <= i8::MAX.into()
        });
        // No scale may change inside a part, so short groups on the left cut each part into several.
        let parts = right.parts.map(|parts| Parts { len: parts.len.min(left_group), ..parts })?;
        let groups_nest = left_group.is_multiple_of(parts.len)
            && right.parts?.len.is_multiple_of(parts.len)
            && (left_group.is_multiple_of(right.run) || right.run.is_multiple_of(left_group));
        (is_left_bytes && groups_nest && parts.len.is_multiple_of(LEAST_PART)).then_some(parts)
    }

    /// Into how many each of the format's own parts is cut.
    fn cuts_of_part(&self, parts: Parts) -> usize {
        self.right.format.and_then(|format| format.0.parts).map_or(1, |whole| whole.len / parts.len)
    }

    /// The positions along `k` that are put in panels and unpacked at a time: a *span* of whole blocks.
    fn span(&self) -> usize {
        // Packed panels cost nothing to find, so half as many leave more scratch to the tile.
        let most = if self.right.packing.is_some() { UNPACKED_K / 2 } else { UNPACKED_K };
        (most / self.group()).max(1) * self.group()
    }

    /// The routine by which so many rows, if they have no zero points, each unpack the format in
    /// registers. The scalar backend has none.
    fn lone_row_routine(&self, parts: Parts, rows: usize) -> Option<unsafe fn(&LoneRow)> {
        let routine = self.right.format?.0.routines.multiply.get(self.microkernels.index)?;
        (rows <= MOST_LONE_ROWS && self.cuts_of_part(parts) == 1).then_some(*routine)
    }
}

/// The scratch for unpacking, and for the panels of a format that is not packed.
pub(super) fn fixed_bytes(product: &Product, rows: usize) -> usize {
    let smallest = Product { k_block: product.span(), width: UNPACKED_PANELS * PANEL, ..*product };
    let mut budget = Budget::default();
    lay_out(&smallest, rows.min(MOST_LONE_ROWS + 1), &mut budget);
    budget.0
}

/// Takes the buffers for tiles of so many rows.
pub(super) fn lay_out(product: &Product, rows: usize, budget: &mut Budget) -> Buffers {
    let &Product { left, right, k_block, .. } = product;
    let span = product.span();
    let panel_bytes =
        |format: Option<Format>, len| format.map_or(0, |format| PANEL * format.bytes_for(len));
    let mut buffers = Buffers::default();
    let needs_panels = right.format.filter(|_| right.packing.is_none());
    buffers.strip = budget.take(panel_bytes(needs_panels, span));
    buffers.left_panels = budget.take(panel_bytes(left.format, product.group()));
    buffers.left.elements = budget.take(product.left_bytes(rows));
    buffers.left.parameters = left.take_group_parameters(padded_rows(rows), k_block, budget);
    if let Some(parts) = product.parts() {
        let parts_in_k_block = k_block / parts.len;
        let parts_in_span = span / parts.len;
        buffers.left.sums = budget.take_array::<i32>(row_sums_len(rows, parts_in_k_block));
        let may_have_zeros = product.may_have_left_zeros();
        if may_have_zeros {
            let len = (parts_in_span + SPARE_ROWS) * product.column_sums_pitch();
            buffers.right.sums = budget.take_array::<i32>(len);
            buffers.ones = budget.take(bytes_for_ones(product, parts_in_k_block));
        }
        if may_have_zeros || product.lone_row_routine(parts, rows).is_none() {
            let terms = UNPACKED_PANELS * parts_in_span * parts.terms();
            buffers.right.elements = budget.take(UNPACKED_PANELS * PANEL * span);
            buffers.right.parameters[0] = budget.take_array::<Term>(terms);
            buffers.sums = budget.take_array::<i32>(MAX_TILE_ROWS * UNPACKED_PANELS * PANEL);
        }
    }
    buffers
}

/// A k block of a tile whose left side has been staged, unless [`terms`] reads it as a format.
///
/// Only [`multiply`] makes one. Its rows and planes are valid for the k block while it lives.
struct StagedTile<'a> {
    product: &'a Product,
    tile: &'a ProductTile<'a>,
    progress: &'a Progress,
    /// Present if the left side is in a format too.
    left: Option<FormatSide<'a>>,
    right: FormatSide<'a>,
    rows: Rows,
    /// The scales and the zero points of the rows.
    left_parameters: [Plane; 2],
}

impl StagedTile<'_> {
    /// The scales and the zero points of the rows, from a position along `k`.
    fn left_parameters_at(&self, position: usize) -> [Plane; 2] {
        let group = self.product.left.group;
        let groups_before = position / group - self.tile.k.start / group;
        self.left_parameters.map(|plane| plane.from(groups_before, 0))
    }
}

/// Adds a k block to the results of a tile.
pub(super) fn multiply(
    product: &Product,
    tile: &ProductTile<'_>,
    progress: &Progress,
    [left_staged, _]: &mut [StagedRanges; 2],
) {
    let Some(right) = FormatSide::right(product, tile) else { return };
    let left = FormatSide::left(product, tile);
    let parts = product.parts();
    let (rows, [scales, zeros]) =
        stage_left(product, tile, left.as_ref(), parts.is_some(), left_staged);
    let shared_zero = tile.left.shared_zero + product.left_bias();
    let left_parameters = [
        scales.unwrap_or(Plane::fixed(&tile.left.shared_scale)),
        zeros.unwrap_or(Plane::fixed(&shared_zero)),
    ];
    let staged = StagedTile { product, tile, progress, left, right, rows, left_parameters };
    match (parts, product.block_kernels) {
        (Some(parts), Some(kernels)) => {
            let has_left_zeros = zeros.is_some() || shared_zero != 0;
            parts::multiply(&staged, parts, kernels, has_left_zeros);
        }
        _ => terms::multiply(&staged),
    }
}

/// Puts a k block of the left side in its buffers as bytes, unless it is there already. They are
/// arranged only if they are to meet parts. Returns the rows, and the planes of their parameters.
#[inline]
fn stage_left(
    product: &Product,
    tile: &ProductTile<'_>,
    in_format: Option<&FormatSide<'_>>,
    meets_parts: bool,
    staged: &mut StagedRanges,
) -> (Rows, [Option<Plane>; 2]) {
    let &ProductTile { ref left, rows, k, scratch, .. } = tile;
    let buffers = &product.buffers;
    let codes = scratch.region(buffers.left.elements);
    let sums = scratch.region(buffers.left.sums);
    let parameters @ [scale_buffer, _] = buffers.left.parameters_in(scratch);
    if staged.is_empty() {
        // Whole vectors and spare rows are read and then ignored, so they must be initialized.
        [codes, sums, scratch.region(buffers.ones), scale_buffer]
            .into_iter()
            .for_each(Buffer::clear);
    }
    let is_new = left.needs_staging(staged, rows, k);
    let arranged = rows_in(product, k, rows.len, codes, sums);
    let pitch = padded_rows(rows.len);
    let fill_with_bias = is_new.then_some(product.left_bias());
    let [mut scales, zeros] =
        left.parameter_planes(&product.left, [rows, k], parameters, pitch, fill_with_bias);
    match in_format {
        None if is_new => {
            let ranges = [rows.pitch(product.left_row_bytes()), k];
            left.elements.fill(&ranges, codes, Dtype::U8, left.code_outside());
        }
        Some(side) if meets_parts => {
            scales = Some(Plane {
                at: scale_buffer.at(0, 0),
                k_stride: (WORD_BYTES * pitch) as isize,
                n_stride: WORD_BYTES as isize,
            });
            if is_new {
                write_format_as_bytes(product, side, k, codes, scale_buffer, pitch);
            }
        }
        _ => {}
    }
    if is_new && meets_parts {
        // SAFETY: `rows_in` checked the buffers, and all their bytes are initialized.
        unsafe { (product.microkernels.arrange)(&arranged) };
    }
    (arranged, [scales, zeros])
}

/// Writes a left side whose format has one term: its integers as rows of bytes, and its factors as
/// scales, in a row of `scale_pitch` for each group.
fn write_format_as_bytes(
    product: &Product,
    side: &FormatSide<'_>,
    k: LoopRange,
    codes: Buffer<'_>,
    scales: Buffer<'_>,
    scale_pitch: usize,
) {
    let block_len = product.group();
    let group = product.left.group;
    let row_bytes = product.left_row_bytes();
    let mut terms = [Term::default(); MAX_TERMS];
    for panel in 0..side.lines.len.div_ceil(PANEL) {
        let first_row = panel * PANEL;
        for start in (0..k.len).step_by(block_len) {
            let block = LoopRange { start: k.start + start, len: block_len, ..k };
            let blocks = side.panel(panel, 0, block);
            for position in start..start + block_len {
                // SAFETY: `blocks` has just been found for the range that has this element.
                unsafe { side.split(blocks, position - start, &mut terms) };
                let [term, ..] = &terms;
                for (row, &integer) in (first_row..side.lines.len).zip(&term.integers) {
                    codes.skip(row * row_bytes + position).fill(1, integer as i8);
                }
                if position % group == 0 {
                    let index = position / group * scale_pitch + first_row;
                    scales.skip(WORD_BYTES * index).fill(1, term.factors);
                }
            }
        }
    }
}
