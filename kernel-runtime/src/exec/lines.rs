//! Lets one instruction take many positions of the loop around it, by only adding to its pointers.
//!
//! A tile is often one *line* of an image, and pointing at it anew can take as long as its work. So a loop
//! *offers* its later lines to the first instruction of its body that does more than prepare. That takes those which
//! have the masks of the present one, if it can, and leaves the loop at the last that it has done.

use super::executor::Executor;
use crate::plan::Statement;
use crate::plan::array::{Array, ArrayId};
use crate::plan::instruction::{Advance, BodyId, Instruction, Route, TileOperand, TileOperands};
use crate::read::nest::{ArrayKind, DimId, LoopId};
use crate::tile::{Tile, TileFn};
use crate::types::program::StreamId;
use crate::types::scratch::{IS_SMALL, MAX_STACK_SCRATCH};
use arrayvec::ArrayVec;

/// The fewest positions in a loop that repay the search for lines.
const FEWEST_LINES: usize = 4;

/// The most operands of a tile function that move from line to line.
const MOST_MOVING: usize = 8;

/// A loop over the outputs that takes one position at a time.
#[derive(Clone, Copy)]
pub(super) struct Offer<'a> {
    id: LoopId,
    dim: DimId,
    /// The instructions before the one that gets the offer. They place buffers, locate picks and stage inputs.
    before: &'a [Statement],
    after: &'a [Statement],
    /// The position after the loop's last.
    end: usize,
}

impl Offer<'_> {
    /// Whether a buffer starts anew at each line.
    fn places(&self, id: ArrayId) -> bool {
        self.before.iter().any(|statement| match statement.instruction {
            Instruction::Place { array, dims } => array == id && dims.has(self.dim),
            _ => false,
        })
    }
}

/// Some lines after the present one, which an instruction takes with it.
pub(super) struct LaterLines<'a> {
    offer: Offer<'a>,
    pub(super) count: usize,
    /// The bytes from line to line, for each cursor that moves.
    steps: ArrayVec<(StreamId, ArrayKind, isize), MOST_MOVING>,
}

impl LaterLines<'_> {
    /// The bytes that the elements of a stream move by, from line to line.
    pub(super) fn step_of(&self, stream: StreamId) -> isize {
        let is_wanted = |step: &&(_, _, _)| (step.0, step.1) == (stream, ArrayKind::Elements);
        self.steps.iter().find(is_wanted).map_or(0, |&(.., bytes)| bytes)
    }

    /// Whether nothing moves but the elements of a stream.
    pub(super) fn moves_only(&self, stream: StreamId) -> bool {
        self.steps.iter().all(|step| (step.0, step.1) == (stream, ArrayKind::Elements))
    }
}

impl<'a> Executor<'a> {
    /// What a loop that is about to cut its present range can offer.
    pub(super) fn offer_of(&self, id: LoopId, advance: Advance, body: BodyId) -> Option<Offer<'a>> {
        let (start, len) = self.ranges[id.index()];
        if IS_SMALL || advance != Advance::By(1) || len < FEWEST_LINES {
            return None;
        }
        let &[dim] = &*self.plan.nest.loops[id].dims else { return None };
        let prepares = |statement: &&Statement| {
            use Instruction::{Locate, Place, Stage};
            matches!(statement.instruction, Place { .. } | Locate(_) | Stage(_))
        };
        let statements = self.plan.body(body);
        let (before, work) = statements.split_at(statements.iter().take_while(prepares).count());
        let (worker, after) = work.split_first()?;
        let offer = Offer { id, dim, before, after, end: start + len };
        let can_take_lines = match worker.instruction {
            Instruction::Tile(_) | Instruction::ReduceAndMap { .. } => after.is_empty(),
            Instruction::MultiplyLanes { .. } => self.has_stack_within_product(body),
            _ => false,
        };
        let suits = can_take_lines && self.plan.outline.output_loops.contains(&id);
        suits.then_some(offer)
    }

    /// Whether a body can run from within its lanewise product, whose tables stay on the stack meanwhile.
    ///
    /// A second product takes as much stack again, and so may staging. The promised stack has room for that only
    /// beside a small scratch.
    fn has_stack_within_product(&self, body: BodyId) -> bool {
        let is_small = self.plan.outline.scratch <= MAX_STACK_SCRATCH / 4;
        self.plan.products.len() == 1 && (is_small || !self.plan.may_stage_within(body))
    }

    /// The later lines that have the masks of the present one, for some operands that have been pointed at that.
    /// The loop keeps its last `withheld`.
    #[inline(never)]
    pub(super) fn later_lines(
        &self,
        offer: Offer<'a>,
        operands: &[TileOperands],
        withheld: usize,
    ) -> Option<LaterLines<'a>> {
        let after_present = self.ranges[offer.id.index()].0 + 1;
        let mut count = offer.end.saturating_sub(after_present + withheld);
        for statement in offer.before {
            if let Instruction::Locate(positions) = statement.instruction {
                count = count.min(self.steps_with_same_masks(positions, offer.id, offer.dim));
            }
        }
        if count == 0 {
            return None;
        }
        let mut steps = ArrayVec::new();
        for operand in operands.iter().flat_map(|operands| &self.plan.operands[operands.range()]) {
            let &TileOperand { stream, kind, array, route, .. } = operand;
            let bytes = match route {
                Route::InPlace if offer.places(array) => 0,
                Route::InPlace => self.bytes_between_lines(offer, array)?,
                Route::Staged { .. } | Route::Padded { .. } | Route::Partial(_) => 0,
                Route::Transposed { .. } => return None,
            };
            if bytes != 0 {
                steps.try_push((stream, kind, bytes)).ok()?;
            }
        }
        Some(LaterLines { offer, count, steps })
    }

    /// The bytes that an array moves by from line to line, if they are whole and always the same.
    pub(super) fn bytes_between_lines(&self, offer: Offer<'_>, array: ArrayId) -> Option<isize> {
        let Array { strides, looked_up, bordered, .. } = self.plan.array(array);
        if looked_up.has(offer.dim) || bordered.has(offer.dim) {
            return None;
        }
        let step = strides.step(self.plan.nest, offer.id)?;
        (strides.dtype.bits() > 4 || step % 2 == 0).then(|| strides.dtype.byte_of(step))
    }

    /// Calls a tile function for each of some later lines.
    ///
    /// # Safety
    /// The function must be safe to call with the tile and the present pointers, whose operands the lines were found
    /// for. Any rows that it reads or writes past must allow that in each line.
    #[inline(never)]
    pub(super) unsafe fn call_for_lines(
        &mut self,
        lines: &LaterLines<'_>,
        function: TileFn,
        tile: &Tile<'_>,
    ) {
        for _ in 0..lines.count {
            self.start_next_line(lines);
            for &(stream, kind, bytes) in &lines.steps {
                let pointer = &mut self.pointers[stream.index()];
                let cursor = match (kind, &mut pointer.arrays) {
                    (ArrayKind::Scales, Some(arrays)) => &mut arrays.scales,
                    (ArrayKind::Zeros, Some(arrays)) => &mut arrays.zeros,
                    _ => &mut pointer.data,
                };
                cursor.at = cursor.at.wrapping_offset(bytes);
            }
            // SAFETY: the pointers are now those of this line, which the loop has, and the masks hold for it.
            unsafe { function(self.pointers, tile) }
        }
    }

    /// Runs the rest of the present line, and prepares the next of some later ones. Their picks need no locating.
    #[inline(always)]
    pub(super) fn start_next_line(&mut self, lines: &LaterLines<'_>) {
        let Offer { id, before, after, .. } = lines.offer;
        if !after.is_empty() {
            self.run_instructions(after);
        }
        self.move_to(id, (self.ranges[id.index()].0 + 1, 1));
        for statement in before {
            match statement.instruction {
                Instruction::Place { array, dims } => self.place(array, dims),
                Instruction::Stage(operand) => self.stage(operand),
                _ => {}
            }
        }
    }
}
