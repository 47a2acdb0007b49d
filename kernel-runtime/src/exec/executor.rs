//! Runs the [instructions](crate::plan::instruction) of a plan, for one thread's part of a call.
//!
//! This file has the registers and the control flow. The other instructions are in
//! [`tile`](super::tile), [`staging`](super::staging), [`merge`](super::merge) and
//! [`multiply`](super::multiply).

use super::Call;
use super::lines::Offer;
use super::staging::Located;
use super::strategy::Shortcut;
use super::threads::Fork;
use super::transposed::HeldLines;
use crate::dot;
use crate::plan::array::{Array, ArrayId};
use crate::plan::instruction::{Advance, BodyId, Condition, Instruction, Sharing};
use crate::plan::{Capacity, Plan, Request, Statement};
use crate::read::nest::{DimId, DimSet, LoopId, MAX_DIMS};
use crate::read::{LoopRange, Reader};
use crate::simd::{CHUNK, Simd};
use crate::tile::Pointer;
use crate::types::Cpu;
use crate::types::exact::Scope;
use crate::types::order::{RUN, SPAN, Tap};
use crate::types::program::Frame;
use crate::types::scratch::{Buffer, LINE, Scratch, WORD};

/// The start and the length of some positions of a loop.
pub(super) type Range = (usize, usize);

/// A loop over the outputs, and a thread's share of it.
pub(super) type Part = Option<(LoopId, Range)>;

/// What one executor does of a call.
#[derive(Clone, Copy)]
pub(super) struct Role<'a> {
    pub(super) part: Part,
    /// Whether the executor gets the plan's buffers. One that only moves bits needs none.
    pub(super) has_buffers: bool,
    pub(super) fork: Option<Fork<'a>>,
}

impl Role<'_> {
    pub(super) const WHOLE: Self = Self { part: None, has_buffers: true, fork: None };

    pub(super) fn buffer_bytes(&self, plan: &Plan<'_>) -> usize {
        if self.has_buffers { plan.outline.scratch } else { 0 }
    }
}

/// The state of one thread as it interprets a plan. The fields that change are its *registers*.
///
/// The methods are safe because of what [`new`](Self::new) requires: the call has live operands,
/// for which the plan was validated.
pub(super) struct Executor<'a> {
    pub(super) call: &'a Call<'a>,
    pub(super) plan: &'a Plan<'a>,
    /// The plan's buffers.
    pub(super) scratch: Buffer<'a>,
    /// What the formulas of lookups can use, if there are any picks.
    pub(super) scope: Option<&'a Scope<'a>>,
    /// The present range of each loop, and the range that the innermost `Loop` over it is cutting.
    pub(super) ranges: &'a mut [Range],
    pub(super) enclosing_ranges: &'a mut [Range],
    /// The position along each dim at which the ranges start.
    pub(super) indices: &'a mut [usize],
    /// The dims along which that position has ever been other than 0.
    moved: DimSet,
    /// For each array, the address that its strides count from.
    pub(super) bases: &'a mut [*mut u8],
    /// What a tile function gets for each stream.
    pub(super) pointers: &'a mut [Pointer],
    /// What the scratch already holds for each `Locate`, each line buffer and each product.
    pub(super) located: &'a mut [Located],
    pub(super) lines: &'a mut [HeldLines],
    pub(super) sides: &'a mut [[dot::StagedRanges; 2]],
    /// The order in which a reduction across rows takes its terms, and how many terms that is for.
    pub(super) tap_order: &'a mut [Tap],
    pub(super) ordered_taps: usize,
    pub(super) shortcut: Shortcut,
    /// Whether the product before the `Epilogue` has written the present tile of the output.
    pub(super) has_written_output: bool,
    /// The [lines](super::lines) that the next working instruction may take. It takes the offer away in any case.
    pub(super) offer: Option<Offer<'a>>,
    /// The threads that share the loops along each row, if the call has too few rows for them.
    pub(super) fork: Option<Fork<'a>>,
}

/// How many of each thing an executor keeps a register for.
#[derive(Clone, Copy)]
pub(super) struct Registers {
    loops: usize,
    arrays: usize,
    streams: usize,
    positions: usize,
    lines: usize,
    products: usize,
    taps: usize,
}

impl Registers {
    /// The most that any plan of a request can have.
    pub(super) fn at_most(request: &Request<'_>, capacity: Capacity) -> Self {
        let program = request.program;
        let is_reduction = |frame: &Frame| frame.list.is_some() && !frame.is_product;
        Self {
            loops: request.count_loops(),
            arrays: request.count_arrays() + capacity.stored,
            streams: program.streams.len(),
            positions: capacity.positions,
            lines: if program.picked.is_empty() { 0 } else { capacity.operands },
            products: capacity.products,
            taps: if program.frames.iter().any(is_reduction) { RUN } else { 0 },
        }
    }

    pub(super) fn of(plan: &Plan<'_>) -> Self {
        let program = plan.binding.program;
        let mut tilings = program.frame_ids().map(|frame| plan.tiling(frame));
        let has_taps =
            tilings.any(|tiling| tiling.taps != LoopId::UNIT && tiling.multiplying.is_none());
        Self {
            loops: plan.nest.loops.len(),
            arrays: plan.count_arrays(),
            streams: program.streams.len(),
            positions: plan.positions.len(),
            lines: plan.outline.transposed.into(),
            products: plan.products.len(),
            taps: if has_taps { RUN } else { 0 },
        }
    }

    /// The scratch that the registers take beside the plan's buffers, with all the padding.
    pub(super) fn bytes(self) -> usize {
        /// The lists that `Executor::new` takes from scratch. Aligning each may lose a word.
        const LISTS: usize = 9;
        let padding = LINE + LISTS * WORD;
        padding
            + self.loops * size_of::<[Range; 2]>()
            + size_of::<[usize; MAX_DIMS]>()
            + self.arrays * size_of::<*mut u8>()
            + self.streams * size_of::<Pointer>()
            + self.positions * size_of::<Located>()
            + self.lines * size_of::<HeldLines>()
            + self.products * size_of::<[dot::StagedRanges; 2]>()
            + self.taps * size_of::<Tap>()
    }
}

impl<'a> Executor<'a> {
    /// An executor whose ranges cover each loop, except the one that `role` has a part of.
    ///
    /// # Safety
    /// The plan must have been made for operands of the same forms as the call's, which must be
    /// alive. No other executor may have any of this part's outputs.
    #[inline]
    pub(super) unsafe fn new<'m: 'a>(
        call: &'a Call<'a>,
        plan: &'a Plan<'a>,
        scope: Option<&'a Scope<'a>>,
        memory: &mut Scratch<'m>,
        role: Role<'a>,
    ) -> Self {
        let registers = Registers::of(plan);
        let mut ranges = memory.list(registers.loops);
        for whole_loop in plan.nest.loops {
            ranges.push((0, whole_loop.len));
        }
        let mut bases = memory.list(registers.arrays);
        for array in plan.all_arrays() {
            let raw = call.request.operand_of(array);
            bases.push(raw.map_or(core::ptr::null_mut(), |raw| array.kind.origin(raw)));
        }
        let mut executor = Self {
            call,
            plan,
            scratch: memory.buffer(role.buffer_bytes(plan)),
            scope,
            ranges: ranges.finish(),
            enclosing_ranges: memory.array(registers.loops, (0, 0)),
            indices: memory.array(plan.nest.lens.len(), 0),
            moved: DimSet::default(),
            bases: bases.finish(),
            pointers: memory.array(registers.streams, Pointer::UNUSED),
            located: memory.array(registers.positions, Located::default()),
            lines: memory.array(registers.lines, HeldLines::default()),
            sides: memory.array(registers.products, Default::default()),
            tap_order: memory.array(registers.taps, Tap::default()),
            ordered_taps: 0,
            shortcut: Shortcut::new(call.cpu, plan.outline.strategy),
            has_written_output: false,
            offer: None,
            fork: role.fork,
        };
        if let Some((id, range)) = role.part {
            executor.move_to(id, range);
        }
        executor
    }

    /// Runs the whole plan.
    pub(super) fn run(&mut self) {
        self.set_parameters();
        self.run_body(BodyId::default());
    }

    #[inline]
    pub(super) fn run_body(&mut self, body: BodyId) {
        self.run_instructions(self.plan.body(body));
    }

    pub(super) fn run_instructions(&mut self, statements: &[Statement]) {
        for statement in statements {
            match statement.instruction {
                Instruction::Loop { id, advance, sharing, body } => match self.fork {
                    Some(fork) if sharing != Sharing::Nothing => {
                        fork.share(self, (id, advance, body), sharing);
                    }
                    _ => self.run_loop(id, advance, body),
                },
                Instruction::Restart { id, test, body } => {
                    let outer = self.ranges[id.index()];
                    let whole = (0, self.plan.nest.loops[id].len);
                    self.move_to(id, test.map_or(whole, |test| self.reach_of(test, id)));
                    self.run_body(body);
                    self.move_to(id, outer);
                }
                Instruction::If { array, condition, body } => {
                    if self.has_any(array, condition) {
                        self.run_body(body);
                    }
                }
                Instruction::Place { array, dims } => self.place(array, dims),
                Instruction::Clear { region, word } => {
                    self.scratch
                        .region(region)
                        .fill(region.bytes as usize / size_of::<u32>(), word);
                }
                Instruction::ListTaps(operand) => self.list_taps(operand),
                Instruction::Locate(positions) => self.locate(positions),
                Instruction::Stage(operand) => self.stage(operand),
                Instruction::WriteBack(operand) => self.write_back(operand),
                Instruction::Copy { frame, from, to } => self.copy_tile(frame, from, to),
                Instruction::Tile(ref call) => self.call_tile(call),
                Instruction::Epilogue { body } => {
                    if !core::mem::take(&mut self.has_written_output) {
                        self.run_body(body);
                    }
                }
                Instruction::ReduceAndMap { ref reduction, ref map } => {
                    self.reduce_and_map(reduction, map)
                }
                Instruction::Multiply(ref call) => (self.multiplier().multiply)(self, call),
                Instruction::MultiplyLanes { ref call, operands } => {
                    (self.multiplier().multiply_lanes)(self, call, operands);
                }
                Instruction::Merge { totals, phase } => self.merge(totals, phase),
                Instruction::SetIfEmpty { frame, results, reduction } => {
                    self.set_if_empty(frame, results, reduction);
                }
            }
        }
    }

    /// Runs a body for each of the ranges that the present one of a loop is cut into.
    pub(super) fn run_loop(&mut self, id: LoopId, advance: Advance, body: BodyId) {
        let offer = self.offer_of(id, advance, body);
        let whole = self.ranges[id.index()];
        let (mut start, len) = whole;
        let outer = core::mem::replace(&mut self.enclosing_ranges[id.index()], whole);
        let end = start + len;
        while start < end {
            let most = match advance {
                Advance::By(most) => most,
                Advance::Reduction(most) if start % RUN == 0 => most.min(SPAN - start % SPAN),
                Advance::Reduction(most) => most.min(RUN - start % RUN),
                Advance::Product(product) => self.plan.products[product.index()].k_block_at(start),
            };
            let len = most.min(end - start);
            self.move_to(id, (start, len));
            self.offer = offer;
            self.run_body(body);
            // An instruction that has taken the offer has moved the loop on.
            start = self.ranges[id.index()].0 + len;
        }
        self.enclosing_ranges[id.index()] = outer;
        self.move_to(id, whole);
    }

    /// Sets the present range of a loop, and the indices of its dims.
    #[inline]
    pub(super) fn move_to(&mut self, id: LoopId, (start, len): Range) {
        assert!(start + len <= self.plan.nest.loops[id].len);
        if core::mem::replace(&mut self.ranges[id.index()], (start, len)).0 != start {
            self.moved = self.moved.with(self.plan.nest.loops[id].set);
            let indices = self.plan.nest.indices(id, start);
            indices.for_each(|(dim, index)| self.indices[dim.index()] = index);
        }
    }

    /// Moves each loop to where it is in another executor of the same plan.
    pub(super) fn take_position_of(&mut self, other: &Executor<'_>) {
        self.ranges.copy_from_slice(other.ranges);
        self.enclosing_ranges.copy_from_slice(other.enclosing_ranges);
        self.indices.copy_from_slice(other.indices);
        self.moved = other.moved;
    }

    /// The present range of a loop.
    #[inline]
    pub(super) fn range(&self, id: LoopId) -> LoopRange {
        let (start, len) = self.ranges[id.index()];
        LoopRange::new(id, start, len)
    }

    /// The address of an array at the start of the present ranges, and so many elements further.
    #[inline(always)]
    pub(super) fn address(&self, id: ArrayId, further: isize) -> *mut u8 {
        let strides = &self.plan.array(id).strides;
        let offset = strides.offset_along(self.moved, self.indices).wrapping_add(further);
        self.bases[id.index()].wrapping_offset(strides.dtype.byte_of(offset))
    }

    /// What a buffer has from the start of the present ranges on.
    #[inline]
    pub(super) fn rest_of_buffer(&self, id: ArrayId, further: isize) -> Buffer<'a> {
        let buffer = self.scratch.region(self.plan.array(id).buffer.unwrap_or_default());
        buffer.skip(self.address(id, further).addr().wrapping_sub(buffer.at(0, 0).addr()))
    }

    #[inline]
    pub(super) fn reader(&self, id: ArrayId) -> Reader<'_> {
        let plan = self.plan;
        let array = plan.array(id);
        // SAFETY: validation has shown that the array stays within its operand, or within its
        // buffer for the present ranges, which are the only ones that instructions give a reader.
        let mut reader = unsafe {
            Reader::new(
                self.call.cpu,
                &plan.nest,
                self.indices,
                &array.strides,
                self.bases[id.index()],
            )
        };
        reader.picking = plan.picks_of(array).map(|picks| &picks.picking).zip(self.scope);
        reader.is_intermediate = array.is_intermediate();
        reader
    }

    /// Makes an intermediate's buffer start at the present position along `dims`.
    pub(super) fn place(&mut self, id: ArrayId, dims: DimSet) {
        let Array { strides, buffer, .. } = self.plan.array(id);
        let first: isize =
            dims.members().map(|dim| strides.reach(dim, self.indices[dim.index()])).sum();
        let start = self.scratch.region(buffer.unwrap_or_default()).at(0, 0);
        self.bases[id.index()] = start.wrapping_offset(-strides.dtype.byte_of(first));
    }

    /// The range of a list outside of which the test of an `only` fails for all of the present
    /// tile. The range starts on a chunk, so that sums add their terms in the same order.
    fn reach_of(&self, test: ArrayId, list: LoopId) -> Range {
        let nest = self.plan.nest;
        let test = self.plan.array(test);
        let list_len = nest.loops[list].len;
        let (Some(picks), Some(&outer), 1..) =
            (self.plan.picks_of(test), nest.loops[list].dims.first(), list_len)
        else {
            return (0, list_len);
        };
        let loops = self.plan.tiling(test.stream.frame).loops;
        let positions =
            |dim: DimId| match loops.iter().find(|&&id| nest.loops[id].dims.contains(&dim)) {
                Some(&id) => nest.range_along(dim, id, self.ranges[id.index()]),
                None if dim == outer => (0, 0),
                None => (0, nest.lens[dim.index()] - 1),
            };
        let outer_len = nest.lens[outer.index()];
        let mut start = 0;
        let mut end = outer_len;
        for bound in picks.picking.bounds.iter().filter(|bound| bound.position.slope(outer) != 0) {
            let (least, most) = bound.span(positions);
            // With the two swapped, this finds the steps at which any position is inside.
            let (first, last) =
                bound.steps_inside((most, least), bound.position.slope(outer), outer_len);
            start = start.max(first);
            end = end.min(last);
        }
        let inner_len = list_len / outer_len;
        let first = start * inner_len / CHUNK * CHUNK;
        if start < end { (first, end * inner_len - first) } else { (0, 0) }
    }

    /// Whether some element that a buffer has for the present ranges meets a condition.
    fn has_any(&self, id: ArrayId, condition: Condition) -> bool {
        let array = self.plan.array(id);
        let mut run = 1;
        let mut outer = arrayvec::ArrayVec::<_, MAX_DIMS>::new();
        for &along in self.plan.tiling(array.stream.frame).loops.iter() {
            let len = self.ranges[along.index()].1;
            match array.strides.step(self.plan.nest, along).unwrap_or(0) {
                1 => run = len,
                0 => {}
                pitch => outer.push((len, array.strides.dtype.byte_of(pitch) as usize)),
            }
        }
        let mut bytes = array.strides.dtype.bytes_for(run);
        // Rows with no padding are one run.
        while let Some(place) = outer.iter().position(|&(_, pitch)| pitch == bytes) {
            bytes *= outer.remove(place).0;
        }
        let words = bytes / size_of::<u32>();
        // SAFETY: an `If` follows the step that writes its array for the present ranges.
        unsafe { any_word(self.call.cpu, self.rest_of_buffer(id, 0), &outer, words, condition) }
    }
}

/// Whether a condition holds in some run of `words`. There is a run at each position of `loops`,
/// which are given as lengths and strides in bytes.
///
/// # Safety
/// Each run must be aligned for `u32`, and have been written.
unsafe fn any_word(
    cpu: Cpu,
    buffer: Buffer<'_>,
    loops: &[(usize, usize)],
    words: usize,
    condition: Condition,
) -> bool {
    if let Some((&(len, step), inner)) = loops.split_first() {
        // SAFETY: these are some of the runs that the caller vouches for.
        return (0..len)
            .any(|i| unsafe { any_word(cpu, buffer.skip(i * step), inner, words, condition) });
    }
    // SAFETY: `items` checks that the run lies in the buffer, and the caller vouches for the rest.
    let words = unsafe { core::slice::from_raw_parts(buffer.items::<u32>(words), words) };
    let mut is_met = false;
    test_words(cpu, words, condition, &mut is_met);
    is_met
}

dispatch!(fn test_words(words: &[u32], condition: Condition, is_met: &mut bool) = test_words_with[];);

/// Without an early exit, these loops vectorize.
#[inline(always)]
fn test_words_with<S: Simd>(_: S, words: &[u32], condition: Condition, is_met: &mut bool) {
    // With its sign shifted out, only NaN has greater bits than infinity.
    *is_met = match condition {
        Condition::NotZero => words.iter().fold(0, |any, word| any | word) != 0,
        Condition::IsNan => {
            words.iter().fold(0, |most, word| most.max(word << 1)) > f32::INFINITY.to_bits() << 1
        }
    };
}
