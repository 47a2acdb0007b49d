//! The instructions that a plan is lowered to.
//!
//! The executor has a present *range* of each loop, and a base address for each array. Only
//! [`Loop`](Instruction::Loop) and [`Restart`](Instruction::Restart) cut a range, and only
//! [`Place`](Instruction::Place) changes a base. Every other instruction works on the present
//! ranges, at the base of an array plus its strides times the start of each range. Some may then go on
//! to later positions of the loop around them, which `exec/lines.rs` explains.
//!
//! The instructions are one flat list. The *body* of a loop or a condition is a slice of that list.
//!
//! `docs/architecture.md` lists the steps to add one.

use super::array::{Array, ArrayId, Lanes};
use super::padded::PaddedLines;
use super::transposed::TransposedLines;
use crate::read::nest::{ArrayKind, DimSet, LoopId};
use crate::types::Dtype;
use crate::types::program::{FrameId, Reduction, StepId, StreamId};
use crate::types::scratch::{IS_SMALL, Region};
use core::ops::Range;

/// Defines the number of an item in one of a plan's lists.
macro_rules! ids {
    ($($(#[$doc:meta])* $id:ident;)*) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
        pub(crate) struct $id(pub(crate) u16);

        impl $id {
            #[inline(always)]
            pub(crate) fn index(self) -> usize {
                self.0.into()
            }
        }
    )*};
}

ids! {
    /// A sequence of instructions. The default is that of the whole call.
    BodyId;
    /// A [`TileOperand`].
    TileOperandId;
    /// A [`Positions`].
    PositionsId;
    /// A [`Totals`].
    TotalsId;
    /// A [`Product`](crate::dot::Product).
    ProductId;
}

#[derive(Clone, Copy)]
pub(crate) enum Instruction {
    /// Cuts the present range of a loop into shorter ones, and runs the body for each.
    Loop { id: LoopId, advance: Advance, sharing: Sharing, body: BodyId },
    /// Runs the body over all of a list, whatever its present range. With the test of an `only`,
    /// the range leaves out what that hides from all the present ranges, and may be empty.
    Restart { id: LoopId, test: Option<ArrayId>, body: BodyId },
    /// Runs the body if some element of a buffer meets a condition, within the present ranges.
    If { array: ArrayId, condition: Condition, body: BodyId },
    /// Makes a buffer start at the present position along some dims, and at 0 along the others.
    Place { array: ArrayId, dims: DimSet },
    /// Fills some scratch with copies of a 32-bit word.
    Clear { region: Region, word: u32 },
    /// Writes the byte offset of each tap of an operand.
    ListTaps(TileOperandId),
    /// Computes the masks and the offsets that come from an array's picks, and those of taps in a
    /// border.
    Locate(PositionsId),
    /// Copies a tile of an operand into its buffer, transposing, widening or gathering it.
    Stage(TileOperandId),
    /// Copies a tile of an operand from its buffer to where it belongs.
    WriteBack(TileOperandId),
    /// Copies a tile of a frame from one buffer to another.
    Copy { frame: FrameId, from: ArrayId, to: ArrayId },
    /// Calls the tile function of a step.
    Tile(TileCall),
    /// Runs the body, which is the program's [simple epilogue](crate::types::program::SimpleEpilogue),
    /// unless the product before it has done that work in registers.
    Epilogue { body: BodyId },
    /// Does the work of a reduction across rows and of the last map at once, if the tile suits that.
    /// Otherwise it calls both tile functions.
    ReduceAndMap { reduction: TileCall, map: TileCall },
    /// Adds the present range of a product's list to a tile of its results, with microkernels.
    Multiply(MultiplyCall),
    /// The same for a product in which each lane has operands of its own.
    MultiplyLanes { call: MultiplyCall, operands: TileOperands },
    /// Merges the partial results of a reduction.
    Merge { totals: TotalsId, phase: MergePhase },
    /// Gives a tile of results the value of a reduction over nothing, if its list's range is empty.
    SetIfEmpty { frame: FrameId, results: ArrayId, reduction: Reduction },
}

/// How far a loop goes at a time.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Advance {
    By(usize),
    /// By at most so much, and no further than the order of a sum allows.
    Reduction(usize),
    /// As far as a product can sum at a time.
    Product(ProductId),
}

/// What threads can do with a loop, when a call has too few rows to give each its own.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Sharing {
    Nothing,
    /// Write different parts of the outputs.
    Outputs,
    /// Reduce different spans of the list.
    Spans,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Condition {
    NotZero,
    IsNan,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum MergePhase {
    /// Sets the totals to those of no elements.
    Start,
    /// Takes in the partial results of the present range.
    Add,
    /// Writes the totals as the results.
    Finish,
    /// All three, for a sum whose list is one tile.
    Whole,
}

#[derive(Clone, Copy)]
pub(crate) struct TileCall {
    pub(crate) step: StepId,
    /// Those of the step's streams, then those of its results, and last any that it only
    /// prefetches.
    pub(crate) operands: TileOperands,
    /// Whether every operand can go back by any number of elements, to make a short chunk whole.
    pub(crate) can_overlap: bool,
    /// Whether it has the operands that its function prefetches.
    pub(crate) prefetches: bool,
    /// How many rows the function takes as one. Each operand then continues from row to row, or is
    /// the same in all of them.
    pub(crate) joined_rows: u16,
    /// Whether a map may take a whole chunk in the place of a short row, and so compute the start of the
    /// next rows wrongly before it comes to them. Each operand is then dense, or one number for a row.
    pub(crate) overruns_rows: bool,
    /// If a sum across rows takes 32 neighbouring taps as one row, room for a sum of each element of
    /// that row. Each operand then continues from tap to tap, or is one number.
    pub(crate) joined_taps: Option<Region>,
}

impl TileCall {
    /// Whether the function is called just once for a tile, and takes it as it is.
    pub(crate) fn is_plain(&self) -> bool {
        self.joined_rows == 1 && !self.overruns_rows && self.joined_taps.is_none()
    }
}

#[derive(Clone, Copy)]
pub(crate) struct MultiplyCall {
    pub(crate) frame: FrameId,
    pub(crate) product: ProductId,
    /// The elements of the left operand and of the right one. Any scales and zero points follow
    /// each.
    pub(crate) sides: [ArrayId; 2],
    pub(crate) results: ArrayId,
    /// Whether a loop cuts the list. Otherwise the present range is all that is summed.
    pub(crate) is_in_loop: bool,
}

/// Some neighbours in the list of tile operands.
#[derive(Clone, Copy)]
pub(crate) struct TileOperands {
    pub(crate) start: u16,
    pub(crate) end: u16,
}

impl TileOperands {
    #[inline]
    pub(crate) fn range(self) -> Range<usize> {
        self.start.into()..self.end.into()
    }
}

/// How one array reaches a tile function.
#[derive(Clone, Copy)]
pub(crate) struct TileOperand {
    pub(crate) array: ArrayId,
    /// The tile function's pointer that the operand goes into. `kind` says which part of that
    /// pointer.
    pub(crate) stream: StreamId,
    pub(crate) kind: ArrayKind,
    pub(crate) route: Route,
    /// What the tile function sees.
    pub(crate) dtype: Dtype,
    pub(crate) lanes: Lanes,
    /// Whether the operand moves from row to row (0), and from tap to tap (1).
    pub(crate) moves: [bool; 2],
    /// The elements from row to row.
    pub(crate) row_step: isize,
    /// The elements from tap to tap, unless that is uneven.
    pub(crate) tap_step: Option<isize>,
    /// The bytes from row to row, and from chunk to chunk.
    pub(crate) row_bytes: isize,
    pub(crate) chunk_bytes: isize,
    /// The byte offset of each tap, if it moves along them.
    pub(crate) tap_offsets: Region,
    pub(crate) positions: Option<PositionsId>,
}

/// Where a tile function finds an operand.
#[derive(Clone, Copy)]
pub(crate) enum Route {
    InPlace,
    Staged {
        buffer: Region,
        /// Room for a [`LookupCache`](crate::read::lookups::LookupCache), if lookups run along a
        /// row.
        lookup_cache: Region,
        /// If each tile of the columns has the same elements, how many columns the buffer holds.
        repeated_cols: Option<u32>,
        /// If rows are joined and all have the same elements, how many of them the buffer holds.
        row_copies: u16,
        /// The bits that the buffer gets for each position outside, if those take the place of masks.
        outside: Option<u32>,
    },
    /// In a transposed line buffer, which slides on from tile to tile.
    Transposed {
        buffer: Region,
        lines: TransposedLines,
        number: u8,
    },
    /// In a copy of the lines that a window covers, with its `else` around them.
    Padded {
        buffer: Region,
        lines: PaddedLines,
    },
    /// In scratch that no array stands for: the partial results of a reduction.
    Partial(Region),
}

impl TileOperand {
    /// Whether it is elements of whole bytes, whose buffer needs no first contents.
    pub(super) fn has_plain_elements(&self) -> bool {
        self.kind == ArrayKind::Elements && self.dtype.bits() > 4
    }

    /// Whether each tap of so many columns continues in the next, or all have one number.
    pub(crate) fn can_join_taps(&self, cols: usize) -> bool {
        let follows = match (self.lanes, self.route) {
            (Lanes::Each, Route::InPlace) => {
                self.tap_step == Some(cols as isize) && self.kind == ArrayKind::Elements
            }
            (Lanes::One | Lanes::Copies, _) => self.tap_step == Some(0),
            _ => false,
        };
        follows && self.positions.is_none() && self.dtype.bits() > 4
    }

    /// Whether a chunk from the start of a row of so many columns lies in that row and the next ones. If the
    /// rows are looked up, the executor finds those for which it does.
    pub(crate) fn can_overrun_rows(&self, cols: usize, array: &Array, all: &[Positions]) -> bool {
        let follows = match (self.lanes, self.route, self.positions.map(|id| &all[id.index()])) {
            (Lanes::Each, Route::InPlace, None) => {
                self.row_step == cols as isize && self.kind == ArrayKind::Elements
            }
            (Lanes::Each, Route::InPlace, Some(Positions { masks, row_offsets, .. })) => {
                masks.bytes == 0 && row_offsets.bytes != 0 && array.strides.has_no_gaps
            }
            (Lanes::One | Lanes::Copies, _, None) => true,
            _ => false,
        };
        follows && self.dtype.bits() > 4
    }

    /// The bytes that the tile function goes on by, for a step of so many elements.
    #[inline]
    pub(crate) fn bytes_for(&self, step: isize) -> isize {
        self.dtype.byte_of(match self.route {
            Route::Transposed { lines, .. } if !IS_SMALL => {
                (step / lines.spacing as isize).wrapping_mul(lines.pitch as isize)
            }
            _ => step,
        })
    }
}

/// The scratch for what an array's picks give for one tile.
#[derive(Clone, Copy)]
pub(crate) struct Positions {
    pub(crate) operand: TileOperandId,
    /// Room for the [`Picked`](crate::tile::Picked) that points to the others.
    pub(crate) header: Region,
    /// A word for each chunk, with a bit for each lane that is inside, if the array has an `else`.
    pub(crate) masks: Region,
    /// The words to the next row, tap and chunk.
    pub(crate) mask_steps: [usize; 3],
    /// The byte offset of each row, if rows are looked up and then read where they lie.
    pub(crate) row_offsets: Region,
}

/// The scratch of a reduction whose tile function gives only partial results.
#[derive(Clone, Copy)]
pub(crate) struct Totals {
    pub(crate) frame: FrameId,
    pub(crate) reduction: Reduction,
    /// Whether the results are whole numbers, of which each tile gives one.
    pub(crate) is_whole: bool,
    pub(crate) results: ArrayId,
    /// What the tile function leaves for each result: a sum for each run, an extreme or a position.
    pub(crate) partials: (Region, Dtype),
    /// The extremes that go with positions, and otherwise the same as `partials`.
    pub(crate) extremes: (Region, Dtype),
    pub(crate) totals: Region,
    /// The results from one row to the next, in all three.
    pub(crate) pitch: usize,
}
