//! The decisions that lowering follows: the loops and their order, and the tiles of each frame.

use super::array::{Array, ArrayId, Class, Picks, Use};
use super::budgets::FAR_OPERAND_BYTES;
use super::{Outline, Request, Room, check};
use crate::dot::Product;
use crate::read::nest::{InlineList, Loop, LoopId, Nest};
use crate::types::binding::Binding;
use crate::types::program::{AxisId, FrameId, IntermediateId, ListId, StreamId};
use core::ops::{Index, IndexMut, Range};

/// One of the three directions of a tile. See [`Tiling`].
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum TileAxis {
    Rows,
    Cols,
    Taps,
}

impl TileAxis {
    pub(super) const ALL: [Self; 3] = [Self::Rows, Self::Cols, Self::Taps];
}

/// The most positions in a tile, in each of its directions.
#[derive(Clone, Copy, Default)]
pub(super) struct TileSize {
    pub(super) rows: usize,
    pub(super) cols: usize,
    /// For a product, this is the k block.
    pub(super) taps: usize,
}

impl Index<TileAxis> for TileSize {
    type Output = usize;

    #[inline]
    fn index(&self, axis: TileAxis) -> &usize {
        match axis {
            TileAxis::Rows => &self.rows,
            TileAxis::Cols => &self.cols,
            TileAxis::Taps => &self.taps,
        }
    }
}

impl IndexMut<TileAxis> for TileSize {
    #[inline]
    fn index_mut(&mut self, axis: TileAxis) -> &mut usize {
        match axis {
            TileAxis::Rows => &mut self.rows,
            TileAxis::Cols => &mut self.cols,
            TileAxis::Taps => &mut self.taps,
        }
    }
}

/// The loops that a frame's tiles run along. A tile has one position of every other loop.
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
    /// The loop that the frame reduces, sums or writes outputs along, or else the unit loop.
    pub(crate) list: LoopId,
    /// The loops that the frame's results vary along, the outermost first.
    pub(crate) loops: InlineList<LoopId>,
    /// The tile that would suit this frame if it were the only one.
    pub(super) preferred: TileSize,
    /// The tile that is used: `preferred`, cut down to the blocks that all frames share.
    pub(super) size: TileSize,
    pub(crate) multiplying: Option<Multiplying>,
    /// Whether the frame's values are so few that they are all computed before any block.
    pub(super) is_precomputed: bool,
}

/// How a frame's product runs.
#[derive(Clone, Copy)]
pub(crate) struct Multiplying {
    /// The place of the product among the program's `dot`s.
    pub(super) number: u8,
    /// The left operand and the right one.
    pub(crate) sides: [StreamId; 2],
    /// Whether each lane has a product of its own, whose operands come as a tile function's do.
    pub(crate) is_lanewise: bool,
    /// For a lanewise product, how its neighbouring rows share their loads.
    pub(crate) sliding: Option<crate::dot::lanewise::Sliding>,
    /// Whether a lanewise product has [weights for each row](crate::dot::lanewise::Lanewise::has_row_weights).
    pub(crate) has_row_weights: bool,
    /// An output whose tiles are those of the product, and are worth a prefetch.
    pub(crate) destination: Option<ArrayId>,
}

impl Tiling {
    /// The loops of the rows, the columns and the taps, in that order.
    #[inline]
    pub(crate) fn sides(&self) -> [LoopId; 3] {
        [self.rows, self.cols, self.taps]
    }

    #[inline]
    pub(super) fn loop_along(&self, axis: TileAxis) -> LoopId {
        match axis {
            TileAxis::Rows => self.rows,
            TileAxis::Cols => self.cols,
            TileAxis::Taps => self.taps,
        }
    }

    /// The direction in which tiles run along a loop, if they do.
    #[inline]
    pub(super) fn axis_of(&self, id: LoopId) -> Option<TileAxis> {
        TileAxis::ALL.into_iter().find(|&axis| self.loop_along(axis) == id)
    }

    /// The most positions of a loop in a tile.
    #[inline]
    pub(super) fn size_along(&self, id: LoopId) -> usize {
        self.axis_of(id).map_or(1, |axis| self.size[axis])
    }

    /// Whether the frame runs over a loop at all.
    #[inline]
    pub(super) fn has(&self, id: LoopId) -> bool {
        self.list == id || self.loops.contains(&id)
    }

    /// Whether the list is the columns, so that each row of a tile reduces to one result.
    #[inline]
    pub(crate) fn is_along(&self) -> bool {
        self.list != LoopId::UNIT && self.cols == self.list
    }

    /// Whether the frame's operands go to microkernels, and not through the pointers of a tile.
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

/// The state of planning. Each pass fills in some fields, in the order that the [module's
/// table](super) gives, and lowering only reads them.
pub(crate) struct Schedule<'a> {
    pub(super) request: Request<'a>,
    pub(super) binding: &'a Binding,
    pub(super) room: Room,
    /// Whether tiles may take the forms that need more scratch: across rows, lanewise, from
    /// transposed lines or by lists of offsets. It is false only if those did not fit.
    pub(super) is_roomy: bool,
    /// The most taps in a tile that writes outputs along a list, if that is fewer than the frame's sums take.
    pub(super) most_written_taps: usize,
    pub(super) outline: Outline,
    /// The length of each dim.
    pub(super) lens: &'a mut [usize],
    /// The axis that each dim stands for.
    pub(super) axes: InlineList<AxisId>,
    /// The unit loop, then a loop for each list, then the loops over the output axes.
    pub(super) loops: &'a mut [Loop],
    /// The arrays of all streams, in the order of the streams. The array of an intermediate has
    /// only a dtype, since lowering gives it buffers.
    pub(super) arrays: &'a mut [Array],
    /// Where each stream's arrays start, and where the last stream's end.
    pub(super) first_arrays: &'a mut [u16],
    pub(super) picks: &'a mut [Picks],
    pub(super) tilings: &'a mut [Tiling],
    /// One for each `dot`, without its buffers.
    pub(super) products: &'a mut [Product],
    pub(super) numbers: &'a mut [f64],
    /// The [tables](super::positions) of short lookups.
    pub(super) tables: &'a mut [i32],
}

impl<'a> Schedule<'a> {
    /// A schedule with no loops yet.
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
            most_written_taps: usize::MAX,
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
            tables: &mut [],
        }
    }

    #[inline]
    pub(super) fn nest(&self) -> Nest<'_> {
        Nest { lens: self.lens, axes: &self.axes, loops: self.loops, tables: self.tables }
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

    #[inline(never)]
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
    #[inline(never)]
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

    /// Whether an intermediate may differ from one position of a loop to the next.
    #[inline(never)]
    pub(super) fn varies(&self, id: IntermediateId, along: LoopId) -> bool {
        let intermediate = &self.request.program.intermediates[id];
        let tiling = self.tiling(self.request.program.steps[intermediate.step].frame);
        tiling.loops.contains(&along) || intermediate.has_list && tiling.list == along
    }

    /// Whether a stream may differ from one position of a loop to the next.
    #[inline(never)]
    pub(super) fn moves(&self, stream: StreamId, id: LoopId) -> bool {
        match self.request.program.intermediate_of(stream) {
            Some(intermediate) => self.varies(intermediate, id),
            None => self.arrays_of(stream).iter().any(|array| self.step(array, id) != Some(0)),
        }
    }

    /// How an operand's array will reach its frame's tiles, assuming that the tiles start on
    /// chunks. Tile sizes are chosen from this guess. Lowering knows the real alignment, and
    /// classifies the array again.
    #[inline(never)]
    pub(super) fn expected_class(&self, array: &Array) -> Class {
        let usage = Use {
            is_written: array.stream.is_written,
            is_one_per_row: false,
            starts_on_chunks: !self.outline.is_cut_anywhere,
        };
        let class = array.classify(self.nest(), self.tiling(array.stream.frame), array.id, usage);
        let is_exempt = array.is_intermediate()
            || self.transposed_lines(array).is_some()
            || self.padded_lines(array).is_some();
        Class { is_staged: class.is_staged && !is_exempt, ..class }
    }
}
