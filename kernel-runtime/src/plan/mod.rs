//! Decides how a call runs, from shapes and strides alone. Nothing here can touch an element.
//!
//! | Pass | Modules | Result |
//! | --- | --- | --- |
//! | Check | [`bind`], [`check`] | The length of each axis, or a refusal |
//! | Rewrites | [`stages`], [`bands`], [`remainders`], [`borders`], [`pipeline`] | For some kernels, several calls in the place of one |
//! | Loops | [`loops`], [`positions`] | The loops, and the strides of each [`array`] along them |
//! | Tiling | [`tiling`], [`product`], [`transposed`] | The loops that each frame's tiles run along |
//! | Sizes | [`tile_sizes`], [`product`], within [`budgets`] | The length of each tile and block |
//! | Lowering | [`lower`], repeated by [`fit`] until the scratch fits | [Instructions](instruction) |
//! | Shortcuts | [`shortcuts`] | Tables, comparisons of codes and epilogues in registers, in the place of tile functions |
//! | Validation | [`validate`] | A proof that they stay inside the operands and the scratch |
//!
//! | Term | Meaning |
//! | --- | --- |
//! | Frame | The positions that some steps of the program run over |
//! | List | Axes that a frame reduces, sums or writes along, as one loop. A product's list is `k` |
//! | Array | The elements, scales or zero points that a stream reads or writes, with their strides |
//! | Block | The range of a loop that all the steps work on before any of them moves on |
//! | K block | The steps of `k` in a product's tile |
//! | Tile | The rows, columns and taps that one call of a tile function or a product covers |
//! | Chunk | [`CHUNK`](crate::simd::CHUNK) neighbouring columns, which are the lanes of its vectors |
//! | Grain | A number that a length must be a multiple of |
//! | Buffer | Scratch that holds an intermediate, or a *staged* copy of an operand's tile |

#![forbid(unsafe_code)]

pub(crate) mod array;
pub(crate) mod bands;
pub(crate) mod bind;
mod borders;
pub(crate) mod budgets;
#[cfg(feature = "alloc")]
pub(crate) mod cached;
mod check;
pub(crate) mod dense;
mod fit;
pub(crate) mod instruction;
mod level;
mod loops;
mod lower;
pub(crate) mod padded;
pub(crate) mod pipeline;
pub(crate) mod positions;
mod product;
pub(crate) mod remainders;
mod schedule;
mod shortcuts;
pub(crate) mod split;
pub(crate) mod stages;
#[cfg(feature = "alloc")]
mod text;
mod tile_sizes;
mod tiling;
pub(crate) mod transposed;
mod validate;

use crate::dot::{BlockKernels, Microkernels, Product};
use crate::read::nest::{ArrayKind, InlineList, Loop, LoopId, MAX_DIMS, Nest};
use crate::types::binding::{Binding, Region};
use crate::types::exact::Scope;
use crate::types::program::{
    AxisId, FrameId, IntermediateId, OperandId, Program, Source, StreamId,
};
use crate::types::scratch::{Scratch, WORD};
use crate::types::{Cpu, Dtype, Error, Raw};
use array::{Array, ArrayId, Picks};
pub(crate) use check::{PositionCheck, check};
use core::ops::Range;
pub(crate) use dense::MapStrategy;
use instruction::{BodyId, Instruction, Positions, TileOperand, Totals};
pub(crate) use lower::{Capacity, Statement};
use lower::{Code, Full};
pub(crate) use product::ProductPlanner;
use schedule::Schedule;
pub(crate) use schedule::{Multiplying, Tiling};

/// All that a plan depends on.
#[derive(Clone, Copy)]
pub(crate) struct Request<'a> {
    pub(crate) program: &'static Program,
    pub(crate) operands: &'a [Raw],
    pub(crate) attributes: &'a [f64],
    pub(crate) working_type: Dtype,
    pub(crate) cpu: Cpu,
    /// The positions that it is for: all of them, unless it is one of a call's [`remainders`] or
    /// [`borders`].
    pub(crate) region: Region,
    /// For one of a kernel's [`stages`], whose operands do not give the length of each axis.
    pub(crate) stage_binding: Option<&'a Binding>,
    pub(crate) products: Option<(&'static ProductPlanner, &'static Microkernels)>,
    pub(crate) block_kernels: Option<&'static BlockKernels>,
}

/// The most bytes that the buffers of a plan may take.
#[derive(Clone, Copy)]
pub(crate) struct Room {
    /// The limit for most plans.
    pub(crate) usual: usize,
    /// A higher limit, for a plan that would otherwise compute or stage the same values many
    /// times.
    pub(crate) to_save_work: usize,
    /// What has been set aside from both for the executor's registers.
    registers: usize,
}

impl Room {
    pub(crate) fn new(usual: usize, to_save_work: usize) -> Self {
        Self { usual, to_save_work, registers: 0 }
    }

    /// What is left beside so many bytes of registers, if they fit.
    pub(crate) fn beside(self, registers: usize) -> Option<Self> {
        let usual = self.usual.checked_sub(registers)?;
        Some(Self { usual, to_save_work: self.to_save_work - registers, registers })
    }
}

/// What a call will do. It serves any call whose operands have the same forms.
#[derive(Clone, Copy)]
pub(crate) struct Plan<'a> {
    pub(crate) outline: &'a Outline,
    pub(crate) binding: &'a Binding,
    pub(crate) nest: Nest<'a>,
    /// The arrays of all streams, in the order of the streams. The buffers are numbered after them.
    arrays: &'a [Array],
    /// Where each stream's arrays start, and the last ones end.
    first_arrays: &'a [u16],
    picks: &'a [Picks],
    tilings: &'a [Tiling],
    /// The attributes, and the lengths that the body measures.
    pub(crate) numbers: &'a [f64],
    buffers: &'a [Array],
    /// The instructions, and where those of each body start.
    statements: &'a [Statement],
    body_starts: &'a [u16],
    pub(crate) operands: &'a [TileOperand],
    pub(crate) positions: &'a [Positions],
    pub(crate) totals: &'a [Totals],
    pub(crate) products: &'a [Product],
}

/// What holds for a plan as a whole.
#[derive(Clone, Copy, Default)]
pub(crate) struct Outline {
    /// Whether there is nothing to write. Then nothing else is planned.
    pub(crate) is_empty: bool,
    /// The loops over the axes that every output has, the outermost first.
    pub(crate) output_loops: InlineList<LoopId>,
    /// The frame that the others follow: the first product, or else the one with most positions.
    pub(crate) main: FrameId,
    /// Whether the windows of that frame read [transposed lines](transposed).
    transposes_lines: bool,
    /// Whether the body is an operand that is stored as the output is, but for the values of their
    /// parameters. If those agree too, its bits move unchanged.
    pub(crate) may_move_bits: bool,
    /// Whether a 4-bit output may need a cut between threads at any position.
    is_cut_anywhere: bool,
    /// Whether some operand is too large to stay in the second-level cache from call to call.
    has_far_operand: bool,
    /// An output that holds a reduction's terms until it is written, as they are too long for
    /// scratch.
    terms_in_output: Option<ArrayId>,
    /// Whether the last step is an `Epilogue`, whose operands are `f32` that lie where the step before
    /// can reach them.
    pub(crate) fuses_epilogue: bool,
    /// How the last step runs.
    pub(crate) strategy: MapStrategy,
    /// The number of operands with transposed lines.
    pub(crate) transposed: u8,
    /// The bytes of all the buffers, and those that were set aside for the executor's registers.
    pub(crate) scratch: usize,
    pub(crate) registers: usize,
}

/// Why there is no plan.
pub(crate) enum Failure {
    /// Even the smallest tiles take more than the room.
    NoRoom,
    /// The instructions need a greater [`Capacity`].
    Full,
    Refused(Error),
}

impl From<Full> for Failure {
    fn from(Full: Full) -> Self {
        Self::Full
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self::Refused(error)
    }
}

/// Plans a call that has been checked, and gives the plan to `work`. The plan's lists live in
/// `memory`, which must have [`Request::bytes_to_plan`].
pub(crate) fn with_plan(
    request: &Request<'_>,
    binding: &Binding,
    (room, capacity): (Room, Capacity),
    memory: &mut Scratch<'_>,
    work: &mut dyn FnMut(&Plan<'_>) -> Result<(), Error>,
) -> Result<(), Failure> {
    let mut schedule = Schedule::new(*request, binding, room);
    let mut code = Code::new(capacity, memory);
    if !schedule.outline.is_empty {
        schedule_and_lower(&mut schedule, &mut code, memory)?;
    }
    let plan = Plan {
        outline: &schedule.outline,
        binding,
        nest: schedule.nest(),
        arrays: schedule.arrays,
        first_arrays: schedule.first_arrays,
        picks: schedule.picks,
        tilings: schedule.tilings,
        numbers: schedule.numbers,
        buffers: &code.buffers,
        statements: &code.statements,
        body_starts: &code.body_starts,
        operands: &code.operands,
        positions: &code.positions,
        totals: &code.totals,
        products: &code.products,
    };
    validate::validate(&plan, request)?;
    Ok(work(&plan)?)
}

/// Runs the passes. It is never inlined, so that their frames have left the stack when the plan runs.
#[inline(never)]
fn schedule_and_lower<'a, 'm: 'a>(
    schedule: &mut Schedule<'a>,
    code: &mut Code<'a>,
    memory: &mut Scratch<'m>,
) -> Result<(), Failure> {
    schedule.make_loops(memory)?;
    fit::fit(schedule, code)?;
    shortcuts::apply(schedule, code)?;
    schedule.outline.scratch = code.scratch.0;
    schedule.outline.transposed = code.transposed;
    Ok(())
}

impl<'a> Request<'a> {
    /// The operand that an array belongs to, unless it is a buffer, an index or a test.
    #[inline]
    pub(crate) fn operand_of(&self, array: &Array) -> Option<&'a Raw> {
        array.operand().map(|operand| &self.operands[operand.index()])
    }
}

impl Request<'_> {
    #[inline]
    pub(crate) fn scope<'a>(&'a self, binding: &'a Binding) -> Scope<'a> {
        Scope::new(binding, self.attributes, self.working_type == Dtype::F64)
    }

    /// Whether there is nothing to write.
    pub(crate) fn is_empty(&self) -> bool {
        self.operands[self.program.inputs..].iter().all(|raw| raw.layout.elements == 0)
    }

    fn dtype_of(&self, id: IntermediateId) -> Dtype {
        self.program.intermediates[id].dtype.unwrap_or(self.working_type)
    }

    fn arrays_of(&self, source: Source) -> &'static [ArrayKind] {
        source.operand().map_or(&[ArrayKind::Elements], |operand| {
            ArrayKind::all_of(&self.operands[operand.index()])
        })
    }

    /// The arrays of all the streams.
    pub(crate) fn count_arrays(&self) -> usize {
        self.program.streams.iter().map(|stream| self.arrays_of(stream.source).len()).sum()
    }

    /// An upper bound on the arrays that have bounds or lookups.
    fn count_picks(&self) -> usize {
        let may_pick = |source: &Source| match source {
            Source::Operand(access) => {
                let is_split = |operand: OperandId| self.program.operands[operand].joined != 0;
                !access.picks.is_empty()
                    || access.operand.is_some_and(is_split)
                    || !self.region.is_whole()
            }
            _ => false,
        };
        let sources = self.program.streams.iter().map(|stream| stream.source);
        sources.filter(may_pick).map(|source| self.arrays_of(source).len()).sum()
    }

    /// The most loops in a plan: the unit loop, one for each list, and one for each output axis.
    pub(crate) fn count_loops(&self) -> usize {
        let axes = self.program.output_axes;
        let highest_rank = self.operands.iter().map(|raw| raw.layout.shape.len()).max();
        let rest = if axes.has(AxisId::REST) { highest_rank.unwrap_or(0) } else { 0 };
        1 + self.program.lists.len() + axes.0.count_ones() as usize + rest
    }

    /// The memory that [`with_plan`] takes.
    pub(crate) fn bytes_to_plan(&self, capacity: Capacity) -> usize {
        let Program { streams, frames, measured, .. } = self.program;
        let products = if self.products.is_some() { self.program.dots().count() } else { 0 };
        // Each of the nine lists below, beside those of `capacity`, may need padding to align it.
        let padding_of_lists = 9 * WORD;
        padding_of_lists
            + capacity.bytes()
            + size_of::<[usize; MAX_DIMS]>()
            + self.count_loops() * size_of::<Loop>()
            + self.count_arrays() * size_of::<Array>()
            + (streams.len() + 1) * size_of::<u16>()
            + self.count_picks() * size_of::<Picks>()
            + self.count_tabled() * size_of::<i32>()
            + frames.len() * size_of::<Tiling>()
            + products * size_of::<Product>()
            + (self.attributes.len() + measured.len()) * size_of::<f64>()
    }
}

impl<'a> Plan<'a> {
    /// The numbers of a stream's arrays: its elements, then any scales and zero points.
    #[inline]
    pub(crate) fn arrays_of(&self, stream: StreamId) -> Range<u16> {
        self.first_arrays[stream.index()]..self.first_arrays[stream.index() + 1]
    }

    #[inline]
    pub(crate) fn array(&self, id: ArrayId) -> &'a Array {
        self.arrays.get(id.index()).unwrap_or_else(|| &self.buffers[id.index() - self.arrays.len()])
    }

    /// The arrays of the streams and then the buffers, in the order of their numbers.
    #[inline]
    pub(crate) fn all_arrays(&self) -> impl Iterator<Item = &'a Array> + use<'a> {
        self.arrays.iter().chain(self.buffers)
    }

    pub(crate) fn count_arrays(&self) -> usize {
        self.arrays.len() + self.buffers.len()
    }

    pub(crate) fn has_picks(&self) -> bool {
        !self.picks.is_empty()
    }

    #[inline(never)]
    pub(crate) fn picks_of(&self, array: &Array) -> Option<&'a Picks> {
        array.picks.map(|number| &self.picks[usize::from(number)])
    }

    #[inline]
    pub(crate) fn tiling(&self, frame: FrameId) -> &'a Tiling {
        &self.tilings[frame.index()]
    }

    #[inline]
    pub(crate) fn tiling_of(&self, stream: StreamId) -> &'a Tiling {
        self.tiling(self.binding.program.streams[stream].frame)
    }

    #[inline]
    pub(crate) fn body(&self, id: BodyId) -> &'a [Statement] {
        &self.statements
            [self.body_starts[id.index()].into()..self.body_starts[id.index() + 1].into()]
    }

    /// Whether it has a lanewise product or lookups, whose routines take some 20 KiB of stack for their tables.
    pub(crate) fn keeps_tables_on_stack(&self) -> bool {
        let mut products = self.tilings.iter().filter_map(|tiling| tiling.multiplying);
        products.any(|product| product.is_lanewise)
            || self.picks.iter().any(|picks| !picks.picking.lookups.is_empty())
    }

    /// Whether a body or any later one stages an operand. Those that it encloses are among the later ones.
    pub(crate) fn may_stage_within(&self, id: BodyId) -> bool {
        let from_body = &self.statements[self.body_starts[id.index()].into()..];
        from_body.iter().any(|statement| matches!(statement.instruction, Instruction::Stage(_)))
    }
}
