//! The loops of a product. A program links this only if it has a `dot`.

use super::super::intermediates::Padding;
use super::super::{Full, Lowering, push};
use crate::dot::{PANEL, Product};
use crate::plan::Multiplying;
use crate::plan::array::ArrayId;
use crate::plan::budgets::gcd;
use crate::plan::instruction::{Advance, Condition, Instruction, MultiplyCall, ProductId, Sharing};
use crate::plan::level::Level;
use crate::simd::CHUNK;
use crate::types::program::{IntermediateId, Reduction, Step, StepId, StepKind};

/// Lowers a product for the ranges of a level.
pub(in crate::plan) fn lower_product(
    lowering: &mut Lowering<'_, '_>,
    level: &Level<'_>,
    id: StepId,
) -> Result<(), Full> {
    let step = &lowering.program.steps[id];
    let tiling = lowering.tiling(step.frame);
    let multiplying = tiling.multiplying.expect("the step is a product");
    let StepKind::Product([.., stream]) = &step.kind else { unreachable!("the step is a product") };
    let mut product = lowering.schedule.products[usize::from(multiplying.number)];
    product.right.is_direct &= lowering.starts_on_panels(level, step);
    // Microkernels write whole panels. With packed weights, a tile may start within one.
    let has_margin = product.right.packing.is_some() && !product.right.is_direct;
    let [_, cols, k] = tiling.sides().map(|id| lowering.nest.loops[id].len);
    let k_block = tiling.size_along(tiling.list);
    let is_plain_sum = step.only.is_none() && step.fallback.is_none() && !step.is_fallback;
    let padding = if multiplying.is_lanewise {
        // A row's last chunk overlaps the one before, or is its only one and is written first.
        let image = lowering.array(lowering.schedule.first_array(multiplying.sides[0]));
        let has_masks_along_rows = lowering
            .schedule
            .picks_of(image)
            .is_some_and(|picks| picks.picking.dims().meets(&lowering.nest.loops[tiling.cols]));
        Padding {
            may_be_dense: is_plain_sum && k <= k_block && !has_masks_along_rows,
            ..Padding::default()
        }
    } else {
        Padding {
            margin: if has_margin { PANEL } else { 0 },
            spare_rows: product.spare_rows(),
            may_be_dense: is_plain_sum && !has_margin && product.can_write_densely(cols, k_block),
        }
    };
    let (results, row_pitch) = lowering.allocate_results(level, step, *stream, padding)?;
    let product = lowering.lay_out_product(level, step, product, (padding.margin, row_pitch))?;

    lowering.over_whole_list(level, step, &mut |this, level| {
        this.each_wanted_tile(level, step, &mut |this, level| {
            this.multiply_tile(level, step, multiplying, (product, results))?;
            step.fallback.map_or(Ok(()), |fallback| this.replace_nans(level, results, fallback))
        })
    })
}

impl Lowering<'_, '_> {
    /// Whether each tile of a product's columns starts on a panel.
    fn starts_on_panels(&self, level: &Level<'_>, step: &Step) -> bool {
        let tiling = self.tiling(step.frame);
        let size = tiling.size_along(tiling.cols);
        let grain = if self.needs_loop(level, tiling.cols, size) { size } else { 0 };
        gcd(level.alignment(self.nest, tiling.cols), grain).is_multiple_of(PANEL)
    }

    /// Gives a product its buffers, or those of an earlier copy of the step that has the same.
    fn lay_out_product(
        &mut self,
        level: &Level<'_>,
        step: &Step,
        mut product: Product,
        (margin, row_pitch): (usize, usize),
    ) -> Result<ProductId, Full> {
        let tiling = self.tiling(step.frame);
        let [rows, cols] = [tiling.rows, tiling.cols]
            .map(|id| level.extent(self.nest, id).min(tiling.size_along(id)));
        let width = cols.next_multiple_of(CHUNK) + 2 * margin;
        let k_block = tiling.size_along(tiling.list);
        product.shape = (step.frame.0, [rows, width, row_pitch]);
        let is_alike = |other: &Product| {
            (other.shape, other.right.is_direct) == (product.shape, product.right.is_direct)
        };
        if let Some(place) = self.code.products.iter().position(is_alike) {
            return Ok(ProductId(place as u16));
        }
        match tiling.multiplying.filter(|multiplying| multiplying.is_lanewise) {
            Some(Multiplying { sides: [_, right], .. }) => {
                let varies = self.schedule.moves(right, tiling.cols);
                let width = if varies { width } else { CHUNK };
                product.lay_out_lanewise(width, k_block, &mut self.code.scratch);
            }
            None => product.lay_out([rows, width, k_block], row_pitch, &mut self.code.scratch),
        }
        push(&mut self.code.products, product).map(ProductId)
    }

    /// Sums over the present range of a product's list, for one tile of results.
    fn multiply_tile(
        &mut self,
        level: &Level<'_>,
        step: &Step,
        multiplying: Multiplying,
        (product, results): (ProductId, ArrayId),
    ) -> Result<(), Full> {
        let frame = step.frame;
        let tiling = self.tiling(frame);
        let list = tiling.list;
        let is_empty = self.nest.loops[list].len == 0;
        if is_empty || level.may_be_empty(list) {
            let reduction = Reduction::Sum;
            self.emit(level, Instruction::SetIfEmpty { frame, results, reduction })?;
        }
        if is_empty {
            return Ok(());
        }
        let advance = match multiplying.is_lanewise {
            true => Advance::By(tiling.size_along(list)),
            false => Advance::Product(product),
        };
        let outer = level.body;
        self.each_range(level, list, (advance, Sharing::Nothing), &mut |this, level| {
            let mut sides = multiplying.sides.map(|stream| this.schedule.first_array(stream));
            for (side, stream) in sides.iter_mut().zip(multiplying.sides) {
                if let Some(id) = this.program.intermediate_of(stream) {
                    let is_reread = !step.is_fallback && this.is_read_repeatedly(level, id);
                    *side = this.provide(level, id, is_reread)?;
                }
            }
            let is_in_loop = level.body != outer;
            let call = MultiplyCall { frame, product, sides, results, is_in_loop };
            if !multiplying.is_lanewise {
                return this.emit(level, Instruction::Multiply(call));
            }
            let operands = this.lanewise_operands(level, step, multiplying.sides, call)?;
            this.emit(level, Instruction::MultiplyLanes { call, operands })
        })
    }

    /// Whether a loop that an intermediate does not vary along would make a product read it again.
    fn is_read_repeatedly(&self, level: &Level<'_>, id: IntermediateId) -> bool {
        let mut loops = level.outwards().filter_map(|level| level.kind.moves());
        loops.any(|along| !self.schedule.varies(id, along))
    }

    /// Replaces the results of a product with those of its fallback, in each tile of that which has
    /// a NaN. Where the product is not NaN, the two are equal.
    fn replace_nans(
        &mut self,
        level: &Level<'_>,
        results: ArrayId,
        fallback: IntermediateId,
    ) -> Result<(), Full> {
        let frame = self.program.steps[self.program.intermediates[fallback].step].frame;
        let tiling = self.tiling(frame);
        let has_nan = (results, Condition::IsNan);
        self.only_if(level, has_nan, &mut |this, level| {
            this.each_tile(level, tiling, &tiling.loops, &mut |this, level| {
                this.only_if(level, has_nan, &mut |this, level| {
                    let from = this.provide(level, fallback, false)?;
                    this.emit(level, Instruction::Copy { frame, from, to: results })
                })
            })
        })
    }
}
