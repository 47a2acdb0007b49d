//! Lowers a schedule to [instructions](super::instruction).
//!
//! The outermost loops take the outputs a *block* at a time. Within a block, each step that gives
//! final results runs in order, a *tile* at a time, and the outputs are written last. Any other
//! intermediate is computed where it is needed, and then *hoisted*: its instructions go outside of
//! each loop that it does not vary along. Staging, masks and tables of offsets are hoisted
//! likewise.
//!
//! [`steps`] has the loops of each kind of step, [`intermediates`] decides where one is computed
//! and stored, and [`operands`] gets each array to a tile function.

mod intermediates;
mod joining;
mod operands;
mod steps;

use super::array::{Array, ArrayId};
use super::instruction::{Advance, BodyId, Instruction, Positions, Sharing, TileOperand, Totals};
use super::level::{Level, LevelKind};
use super::{Request, Schedule, Tiling};
use crate::dot::Product;
use crate::read::nest::{LoopId, Nest};
use crate::types::program::{FrameId, Program, Step, StepId, StepKind, StreamId};
use crate::types::scratch::{Budget, Scratch, Stack, WORD};
use intermediates::Stored;
pub(super) use steps::product::lower_product;

/// A list of the plan has no room for another item. The plan can be made again with longer ones.
pub(crate) struct Full;

/// An instruction, and the body that it is part of.
#[derive(Clone, Copy)]
pub(crate) struct Statement {
    pub(crate) body: BodyId,
    pub(crate) instruction: Instruction,
}

/// The lists that lowering fills.
pub(super) struct Code<'a> {
    /// The buffers of intermediates, which are numbered after the arrays of the streams.
    pub(super) buffers: Stack<'a, Array>,
    /// The instructions, sorted by their bodies.
    pub(super) statements: Stack<'a, Statement>,
    /// Where each body's statements start, and the last one's end.
    pub(super) body_starts: Stack<'a, u16>,
    pub(super) operands: Stack<'a, TileOperand>,
    pub(super) positions: Stack<'a, Positions>,
    pub(super) totals: Stack<'a, Totals>,
    pub(super) products: Stack<'a, Product>,
    stored: Stack<'a, Stored>,
    /// The operands with [transposed lines](super::transposed).
    pub(super) transposed: u8,
    pub(super) scratch: Budget,
}

/// The most items in each list of a [`Code`].
#[derive(Clone, Copy)]
pub(crate) struct Capacity {
    statements: usize,
    bodies: usize,
    pub(crate) operands: usize,
    pub(crate) positions: usize,
    totals: usize,
    pub(crate) products: usize,
    pub(crate) stored: usize,
}

impl Capacity {
    /// Enough for most plans in which each step appears at most `copies` times.
    pub(crate) fn new(request: &Request<'_>, copies: usize) -> Self {
        let program = request.program;
        let arrays_of = |stream: StreamId| request.arrays_of(program.streams[stream].source).len();
        let operands_of = |step: &Step| {
            let sides =
                if let StepKind::Product(streams) = &step.kind { &streams[..] } else { &[] };
            let streams = step.streams.iter().chain(step.ahead).chain(sides);
            // A reduction has up to two streams of results: positions and extremes.
            streams.map(|&stream| arrays_of(stream)).sum::<usize>() + 2 * step.folds().len()
        };
        let operands = copies * program.steps.iter().map(operands_of).sum::<usize>();
        let intermediates = copies * program.intermediates.len();
        // These are estimates. A plan that needs more fails with `Full`, and is made again.
        let bodies = request.count_loops() + 2 * copies * program.steps.len();
        Self {
            statements: bodies + copies * program.steps.len() + intermediates + 2 * operands,
            bodies,
            operands,
            positions: copies * request.count_picks(),
            totals: copies * program.folds().count(),
            products: copies * program.dots().count(),
            stored: intermediates,
        }
    }

    /// Whether the items can be numbered by `u16`.
    pub(crate) fn is_countable(&self) -> bool {
        self.statements <= usize::from(u16::MAX / 2)
    }

    pub(crate) fn bytes(&self) -> usize {
        // Each of the eight lists may need padding to align it.
        8 * WORD
            + self.stored * size_of::<Array>()
            + self.statements * size_of::<Statement>()
            + (self.bodies + 1) * size_of::<u16>()
            + self.operands * size_of::<TileOperand>()
            + self.positions * size_of::<Positions>()
            + self.totals * size_of::<Totals>()
            + self.products * size_of::<Product>()
            + self.stored * size_of::<Stored>()
    }
}

impl<'a> Code<'a> {
    pub(super) fn new<'m: 'a>(capacity: Capacity, memory: &mut Scratch<'m>) -> Self {
        Self {
            buffers: memory.list(capacity.stored),
            statements: memory.list(capacity.statements),
            body_starts: memory.list(capacity.bodies + 1),
            operands: memory.list(capacity.operands),
            positions: memory.list(capacity.positions),
            totals: memory.list(capacity.totals),
            products: memory.list(capacity.products),
            stored: memory.list(capacity.stored),
            transposed: 0,
            scratch: Budget::default(),
        }
    }

    /// An array of a stream, or a buffer.
    pub(super) fn array<'s>(&'s self, schedule: &'s Schedule<'_>, id: ArrayId) -> &'s Array {
        let of_streams = &*schedule.arrays;
        of_streams.get(id.index()).unwrap_or_else(|| &self.buffers[id.index() - of_streams.len()])
    }

    pub(super) fn remove_statement(&mut self, place: usize) {
        self.statements[place..].rotate_left(1);
        self.statements.truncate(self.statements.len() - 1);
        self.find_bodies();
    }

    /// Makes the statements from `place` to the end of their body into a body of their own, and puts an
    /// instruction that has that body in their place.
    pub(super) fn wrap_rest_of_body(
        &mut self,
        place: usize,
        wrapper: impl FnOnce(BodyId) -> Instruction,
    ) -> Result<(), Full> {
        let outer = self.statements[place].body;
        let len = usize::from(self.body_starts[outer.index() + 1]) - place;
        // The list of starts has one more, for the end of the last body.
        let inner = BodyId(push(&mut self.body_starts, 0)? - 1);
        self.statements[place..place + len].iter_mut().for_each(|statement| statement.body = inner);
        push(&mut self.statements, Statement { body: outer, instruction: wrapper(inner) })?;
        self.statements[place..].rotate_right(1);
        self.statements[place + 1..].rotate_left(len);
        self.find_bodies();
        Ok(())
    }

    fn find_bodies(&mut self) {
        for (body, start) in self.body_starts.iter_mut().enumerate() {
            *start =
                self.statements.partition_point(|statement| statement.body.index() < body) as u16;
        }
    }

    /// Forgets an earlier lowering.
    pub(super) fn clear(&mut self) {
        self.buffers.truncate(0);
        self.statements.truncate(0);
        self.body_starts.truncate(0);
        self.operands.truncate(0);
        self.positions.truncate(0);
        self.totals.truncate(0);
        self.products.truncate(0);
        self.stored.truncate(0);
        self.transposed = 0;
        self.scratch = Budget::default();
    }
}

/// Adds an item to a list, and gives its number.
fn push<T: Copy>(list: &mut Stack<'_, T>, item: T) -> Result<u16, Full> {
    list.try_push(item).ok_or(Full)?;
    Ok(list.len() as u16 - 1)
}

/// A schedule, and the code that is being made of it.
pub(super) struct Lowering<'l, 'a> {
    program: &'static Program,
    schedule: &'l Schedule<'a>,
    nest: Nest<'l>,
    code: &'l mut Code<'a>,
}

/// Replaces `code` with the instructions of a schedule, and lays out their scratch.
pub(super) fn lower<'a>(schedule: &Schedule<'a>, code: &mut Code<'a>) -> Result<(), Full> {
    code.clear();
    let program = schedule.request.program;
    let nest = schedule.nest();
    let mut lowering = Lowering { program, schedule, nest, code };
    lowering.new_body()?;
    lowering.each_block(&Level::CALL, &schedule.outline.output_loops)?;

    push(&mut code.body_starts, 0)?;
    code.find_bodies();
    Ok(())
}

/// What goes into a body.
type Inner<'i, 'l, 'a> = &'i mut dyn FnMut(&mut Lowering<'l, 'a>, &Level<'_>) -> Result<(), Full>;

impl<'l, 'a> Lowering<'l, 'a> {
    fn tiling(&self, frame: FrameId) -> &'l Tiling {
        &self.schedule.tilings[frame.index()]
    }

    fn array(&self, id: ArrayId) -> &Array {
        self.code.array(self.schedule, id)
    }

    /// Adds an instruction to the end of a level's body.
    ///
    /// An instruction with a body is added only once that body is complete. So whatever is hoisted
    /// out of it in the meantime comes before it.
    fn emit(&mut self, level: &Level<'_>, instruction: Instruction) -> Result<(), Full> {
        let statements = &mut self.code.statements;
        let place = statements.partition_point(|statement| statement.body <= level.body);
        push(statements, Statement { body: level.body, instruction })?;
        statements[place..].rotate_right(1);
        Ok(())
    }

    fn new_body(&mut self) -> Result<BodyId, Full> {
        push(&mut self.code.body_starts, 0).map(BodyId)
    }

    /// Fills a new body within a level, and gives its number.
    fn nested(
        &mut self,
        level: &Level<'_>,
        kind: LevelKind,
        inner: Inner<'_, 'l, 'a>,
    ) -> Result<BodyId, Full> {
        let body = self.new_body()?;
        inner(self, &Level { outer: Some(level), body, kind })?;
        Ok(body)
    }

    /// Whether the range of a loop needs a `Loop` to be a tile of at most `most` positions.
    fn needs_loop(&self, level: &Level<'_>, id: LoopId, most: usize) -> bool {
        level.extent(self.nest, id) > most || level.may_be_empty(id)
    }

    /// Lowers `inner` for each tile of a loop's range. A range that is one tile gets no
    /// instruction.
    fn each_range(
        &mut self,
        level: &Level<'_>,
        id: LoopId,
        (advance, sharing): (Advance, Sharing),
        inner: Inner<'_, 'l, 'a>,
    ) -> Result<(), Full> {
        let steps = advance.limits(sharing, &self.schedule.outline, &self.code.products);
        if !self.needs_loop(level, id, advance.least_whole(&self.code.products)) {
            return inner(self, level);
        }
        let body = self.nested(level, level.cut(self.nest, id, steps, false), inner)?;
        self.emit(level, Instruction::Loop { id, advance, sharing, body })
    }

    /// Lowers `inner` for each of a frame's tiles along some of its loops.
    fn each_tile(
        &mut self,
        level: &Level<'_>,
        tiling: &Tiling,
        loops: &[LoopId],
        inner: Inner<'_, 'l, 'a>,
    ) -> Result<(), Full> {
        let Some((&id, rest)) = loops.split_first() else { return inner(self, level) };
        let advance = (Advance::By(tiling.size_along(id)), Sharing::Nothing);
        self.each_range(level, id, advance, &mut |this, level| {
            this.each_tile(level, tiling, rest, inner)
        })
    }

    /// Lowers the whole program, for each block of some loops over the outputs.
    fn each_block(&mut self, level: &Level<'_>, loops: &[LoopId]) -> Result<(), Full> {
        let Some((&id, rest)) = loops.split_first() else { return self.block(level) };
        let block = self.nest.loops[id].block;
        if !self.needs_loop(level, id, block) {
            return self.each_block(level, rest);
        }
        let advance = Advance::By(block);
        let kind = level.cut(self.nest, id, (block, block), true);
        let body = self.nested(level, kind, &mut |this, level| this.each_block(level, rest))?;
        self.emit(level, Instruction::Loop { id, advance, sharing: Sharing::Nothing, body })
    }

    /// Lowers every step for one block. An output may take the place of an input, so all results
    /// that can be computed before an output is written are computed first.
    fn block(&mut self, level: &Level<'_>) -> Result<(), Full> {
        let program = self.program;
        for (id, step) in (0..).map(StepId).zip(program.steps) {
            if let StepKind::Map = step.kind {
                self.map(level, id)?;
            } else if program.runs_for_each_block(step) {
                let mut written = program.intermediates_of(id);
                let results = written.find(|&intermediate| {
                    !program.intermediates[intermediate].has_list
                        || matches!(step.kind, StepKind::Share)
                });
                results.map(|results| self.provide(level, results, false)).transpose()?;
            }
        }
        Ok(())
    }
}

impl Advance {
    /// The most positions in a range, and a number that each range but the last is a multiple of.
    pub(super) fn limits(
        self,
        sharing: Sharing,
        outline: &super::Outline,
        products: &[Product],
    ) -> (usize, usize) {
        use super::budgets::gcd;
        match self {
            Self::By(most) if sharing == Sharing::Outputs => {
                (most, gcd(most, outline.list_grain()))
            }
            Self::By(most) => (most, most),
            Self::Reduction(most) => (most, gcd(most, crate::types::order::RUN)),
            Self::Product(id) => {
                let product = &products[id.index()];
                (product.k_block(), product.alignment())
            }
        }
    }

    /// The longest range from 0 that it takes at once.
    fn least_whole(self, products: &[Product]) -> usize {
        match self {
            Self::By(most) | Self::Reduction(most) => most,
            Self::Product(id) => products[id.index()].k_block_at(0),
        }
    }
}
