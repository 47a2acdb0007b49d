//! The decisions that lowering follows: the loops and their order, and the tiles of each frame.

use super::array::{Array, ArrayId, Class, Picks, Use};
use super::budgets::FAR_OPERAND_BYTES;
use super::{Outline, Request, Room, check};
use crate::dot::Product;
use crate::read::nest::{InlineList, Loop, LoopId, Nest};
use crate::types::binding::Binding;
use crate::types::program::{AxisId, FrameId, IntermediateId, ListId, StreamId};
use core::ops::Range;

/// The loops that a frame's tiles run along. It takes any other a position at a time.
///
/// A tile is rows of columns, and the lanes of a vector run along the columns. A reduction runs
/// *along* rows if its list is the columns. Otherwise it runs *across* them: each lane has a result
/// of its own, and the list is the *taps*.
#[derive(Clone, Copy, Default)]
pub(crate) struct Tiling {
    pub(crate) rows: LoopId,
    pub(crate) cols: LoopId,
    /// The list, if it runs across rows or is summed by a product.
    pub(crate) taps: LoopId,
    pub(crate) list: LoopId,
    /// Those that its results vary along, the outermost first.
    pub(crate) loops: InlineList<LoopId>,
    /// The most rows, columns and taps in a tile that suit the frame.
    pub(super) preferred: [usize; 3],
    /// The same, within the blocks that all frames share.
    pub(super) sizes: [usize; 3],
    pub(crate) multiplying: Option<Multiplying>,
}

/// How a frame's product runs.
#[derive(Clone, Copy)]
pub(crate) struct Multiplying {
    /// Its place among the program's `dot`s.
    pub(super) number: u8,
    /// The left operand and the right one.
    pub(crate) sides: [StreamId; 2],
    /// Whether each lane has a product of its own, whose operands come as a tile function's do.
    pub(crate) is_lanewise: bool,
    /// For such a product, the taps in each run along which the left side moves as it does along the rows.
    pub(crate) sliding: u8,
    /// An output whose tiles are those of the product, and are worth a prefetch.
    pub(crate) destination: Option<ArrayId>,
}

impl Tiling {
    #[inline]
    pub(crate) fn sides(&self) -> [LoopId; 3] {
        [self.rows, self.cols, self.taps]
    }

    /// The most positions of a loop in a tile.
    #[inline]
    pub(super) fn size_along(&self, id: LoopId) -> usize {
        self.sides().iter().position(|&side| side == id).map_or(1, |side| self.sizes[side])
    }

    #[inline]
    pub(super) fn has(&self, id: LoopId) -> bool {
        self.list == id || self.loops.contains(&id)
    }

    #[inline]
    pub(crate) fn is_along(&self) -> bool {
        self.list != LoopId::UNIT && self.cols == self.list
    }

    /// Whether its operands go to microkernels, and not through the pointers of a tile.
    #[inline]
    pub(super) fn has_microkernel(&self) -> bool {
        self.multiplying.is_some_and(|product| !product.is_lanewise)
    }
}

/// The loop of a list.
#[inline]
pub(super) fn loop_of(list: ListId) -> LoopId {
    LoopId(list.0 + 1)
}

pub(crate) struct Schedule<'a> {
    pub(super) request: Request<'a>,
    pub(super) binding: &'a Binding,
    pub(super) room: Room,
    /// Whether tiles may take the forms that need more scratch: across rows, lanewise, from
    /// transposed lines or by lists of offsets. It is false only if those did not fit.
    pub(super) is_roomy: bool,
    pub(super) outline: Outline,
    pub(super) lens: &'a mut [usize],
    pub(super) axes: InlineList<AxisId>,
    pub(super) loops: &'a mut [Loop],
    /// Those of each stream in turn. An intermediate's has only its dtype: lowering gives it buffers.
    pub(super) arrays: &'a mut [Array],
    pub(super) first_arrays: &'a mut [u16],
    pub(super) picks: &'a mut [Picks],
    pub(super) tilings: &'a mut [Tiling],
    /// One for each `dot`, without its buffers.
    pub(super) products: &'a mut [Product],
    pub(super) numbers: &'a mut [f64],
}

impl<'a> Schedule<'a> {
    /// One with no loops yet.
    pub(super) fn new(request: Request<'a>, binding: &'a Binding, room: Room) -> Self {
        let outline = Outline {
            registers: room.registers,
            is_empty: request.is_empty(),
            may_move_bits: check::may_move_bits(&request, binding),
            has_far_operand: request.operands.iter().any(|raw| raw.bytes() >= FAR_OPERAND_BYTES),
            ..Outline::default()
        };
        Self {
            request,
            binding,
            room,
            is_roomy: true,
            outline,
            lens: &mut [],
            axes: InlineList::default(),
            loops: &mut [],
            arrays: &mut [],
            first_arrays: &mut [],
            picks: &mut [],
            tilings: &mut [],
            products: &mut [],
            numbers: &mut [],
        }
    }

    #[inline]
    pub(super) fn nest(&self) -> Nest<'_> {
        Nest { lens: self.lens, axes: &self.axes, loops: self.loops }
    }

    #[inline]
    pub(super) fn len(&self, id: LoopId) -> usize {
        self.loops[id].len
    }

    #[inline]
    pub(super) fn tiling(&self, frame: FrameId) -> &Tiling {
        &self.tilings[frame.index()]
    }

    /// The array of a stream's elements.
    #[inline]
    pub(super) fn first_array(&self, stream: StreamId) -> ArrayId {
        ArrayId(self.first_arrays[stream.index()])
    }

    #[inline]
    pub(super) fn array_numbers(&self, stream: StreamId) -> Range<usize> {
        self.first_arrays[stream.index()].into()..self.first_arrays[stream.index() + 1].into()
    }

    #[inline]
    pub(super) fn arrays_of(&self, stream: StreamId) -> &[Array] {
        &self.arrays[self.array_numbers(stream)]
    }

    #[inline]
    pub(super) fn arrays_in(&self, frame: FrameId) -> impl Iterator<Item = &Array> + Clone {
        self.arrays.iter().filter(move |array| array.stream.frame == frame)
    }

    #[inline]
    pub(super) fn picks_of(&self, array: &Array) -> Option<&Picks> {
        array.picks.map(|number| &self.picks[usize::from(number)])
    }

    /// The step of an array along a loop, if it is the same throughout.
    #[inline]
    pub(super) fn step(&self, array: &Array, id: LoopId) -> Option<isize> {
        array.step(self.nest(), id)
    }

    /// The loops that an intermediate varies along.
    pub(super) fn loops_of_intermediate(&self, id: IntermediateId) -> InlineList<LoopId> {
        let intermediate = &self.request.program.intermediates[id];
        let tiling = self.tiling(self.request.program.steps[intermediate.step].frame);
        let mut loops = tiling.loops;
        if intermediate.has_list && self.len(tiling.list) != 1 {
            loops.push(tiling.list);
        }
        loops
    }

    pub(super) fn varies(&self, id: IntermediateId, along: LoopId) -> bool {
        let intermediate = &self.request.program.intermediates[id];
        let tiling = self.tiling(self.request.program.steps[intermediate.step].frame);
        tiling.loops.contains(&along) || intermediate.has_list && tiling.list == along
    }

    /// Whether a stream may differ from one position of a loop to the next.
    pub(super) fn moves(&self, stream: StreamId, id: LoopId) -> bool {
        match self.request.program.intermediate_of(stream) {
            Some(intermediate) => self.varies(intermediate, id),
            None => self.arrays_of(stream).iter().any(|array| self.step(array, id) != Some(0)),
        }
    }

    /// How an operand's array will reach its frame's tiles, if those start on chunks. Sizes are chosen
    /// by this, and lowering then finds out for certain.
    pub(super) fn expected_class(&self, array: &Array) -> Class {
        let usage = Use {
            is_written: array.stream.is_written,
            is_one_per_row: false,
            starts_on_chunks: !self.outline.is_cut_anywhere,
        };
        let class = array.classify(self.nest(), self.tiling(array.stream.frame), array.id, usage);
        let is_exempt = array.is_intermediate() || self.transposed_lines(array).is_some();
        Class { is_staged: class.is_staged && !is_exempt, ..class }
    }
}
