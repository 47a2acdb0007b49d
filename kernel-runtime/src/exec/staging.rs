//! The instructions that fill scratch for a tile: staged copies, masks and tables of offsets.

use super::executor::{Executor, Range};
use crate::plan::array::{ArrayId, Lanes, Picks};
use crate::plan::instruction::{Positions, PositionsId, Route, TileOperand, TileOperandId};
use crate::read::nest::{DimId, DimSet, LoopId, MAX_DIMS};
use crate::read::picking::{MOST_BOUNDS, Picking};
use crate::read::{Identity, LoopRange};
use crate::simd::CHUNK;
use crate::tile::{Interior, Picked, Readable};
use crate::types::program::FrameId;
use crate::types::scratch::IS_SMALL;
use arrayvec::ArrayVec;

/// What the last `Locate` of an operand's picks found, and the keys that let the next one skip its
/// work.
#[derive(Clone, Copy, Default)]
pub(super) struct Located {
    /// What the lookups that do not vary along the rows add to the array's offset.
    pub(super) offset: isize,
    /// The bounds that the masks were written for, and the extent of that tile. All tiles that
    /// cross no bound share one set of masks.
    masks: Option<(Identity, [usize; 3])>,
    /// What those masks leave inside.
    interior: Interior,
    /// The position and the number of the rows that the row offsets are for.
    rows: (u64, usize),
    /// The borders that the offsets of the taps are for, and the range of those.
    taps: Option<(Identity, Range)>,
    /// The tiles for which all of this stays as it is.
    steady: Option<Steady>,
}

/// Tiles that have the same masks, such as the lines of an image between its top and its bottom.
#[derive(Clone, Copy)]
struct Steady {
    /// Those of the rows, the columns and the taps.
    ranges: [Range; 3],
    /// For each bound, the least and the greatest position that a tile may start at.
    starts: [(isize, isize); MOST_BOUNDS],
}

impl Executor<'_> {
    /// The rows, the taps and the lanes that a staged operand's buffer holds.
    fn staged_ranges(&self, operand: &TileOperand) -> [LoopRange; 3] {
        let tiling = self.plan.tiling_of(operand.stream);
        let outer = |moves: bool, id: LoopId, pitch: isize| match moves {
            true => self.range(id).pitch(pitch as usize),
            false => LoopRange::repeat(1),
        };
        let lanes = match (operand.lanes, operand.route) {
            (Lanes::Each, Route::Staged { repeated_cols: Some(len), .. }) => {
                LoopRange::new(tiling.cols, 0, len as usize)
            }
            (Lanes::Each, _) => self.range(tiling.cols),
            (Lanes::OnePerChunk, _) => self.range(tiling.cols).in_units(CHUNK),
            (Lanes::One, _) => LoopRange::repeat(1),
            (Lanes::Copies, _) => LoopRange::repeat(CHUNK),
        };
        let rows = match operand.route {
            Route::Staged { row_copies: copies @ 2.., .. } => {
                LoopRange::repeat(copies.into()).pitch(lanes.len)
            }
            _ => outer(operand.moves[0], tiling.rows, operand.row_step),
        };
        [rows, outer(operand.moves[1], tiling.taps, operand.tap_step.unwrap_or(0)), lanes]
    }

    /// Copies an input's part of the present tile to its buffer.
    #[inline(never)]
    pub(super) fn stage(&self, id: TileOperandId) {
        let operand = &self.plan.operands[id.index()];
        if !IS_SMALL && let Route::Padded { buffer, lines } = operand.route {
            return self.pad_lines(operand, self.scratch.region(buffer), lines);
        }
        let Route::Staged { buffer, lookup_cache, outside, .. } = operand.route else { return };
        let mut reader = self.reader(operand.array);
        if lookup_cache.bytes != 0 {
            // SAFETY: `set_parameters` has initialized the cache, and only readers of this operand
            // use it.
            reader.lookup_cache = Some(unsafe { &*self.scratch.region(lookup_cache).items(1) });
        }
        reader.fill(
            &self.staged_ranges(operand),
            self.scratch.region(buffer),
            operand.dtype,
            outside,
        );
    }

    /// Copies an output's part of the present tile from its buffer.
    #[inline(never)]
    pub(super) fn write_back(&self, id: TileOperandId) {
        let operand = &self.plan.operands[id.index()];
        let Route::Staged { buffer, .. } = operand.route else { return };
        let field = self.call.request.program.streams[operand.stream].field.into();
        let ranges = self.staged_ranges(operand);
        self.reader(operand.array).write_back(&ranges, self.scratch.region(buffer), field);
    }

    #[inline(never)]
    pub(super) fn copy_tile(&self, frame: FrameId, from: ArrayId, to: ArrayId) {
        let tiling = self.plan.tiling(frame);
        let ranges = [tiling.rows, tiling.cols].map(|id| self.range(id));
        self.reader(from).copy_to(&ranges, &self.reader(to));
    }

    /// Runs a program that is only a copy: moves the bits of its input to its output, for all of
    /// this part.
    #[inline(never)]
    pub(super) fn move_bits(&self) {
        let program = self.call.request.program;
        let output = program.streams_of(program.inputs).next();
        let (Some(from), Some(to), Some(input)) = (program.copy_of, output, program.copied())
        else {
            return;
        };
        // Operands that overlap at all have the same places, and then nothing moves.
        let [x, y] = [input, program.inputs].map(|i| &self.call.request.operands[i]);
        if (x.base, x.layout.offset) != (y.base, y.layout.offset) {
            let loops = self.plan.outline.output_loops.iter();
            let ranges: ArrayVec<_, MAX_DIMS> = loops.map(|&id| self.range(id)).collect();
            let [from, to] =
                [from, to].map(|stream| self.reader(ArrayId(self.plan.arrays_of(stream).start)));
            from.copy_to(&ranges, &to);
        }
    }

    /// Writes the offset in bytes from the first tap of the present tile to each of its taps.
    #[inline(never)]
    pub(super) fn list_taps(&self, id: TileOperandId) {
        let nest = self.plan.nest;
        let operand = &self.plan.operands[id.index()];
        if !IS_SMALL && let Route::Padded { lines, .. } = operand.route {
            return self.list_padded_taps(operand, lines);
        }
        let table = self.scratch.region(operand.tap_offsets);
        if let Some(step) = operand.tap_step {
            let taps = table.len() / size_of::<isize>();
            return table.fill_with(taps, |tap| operand.bytes_for(step).wrapping_mul(tap as isize));
        }
        let strides = &self.plan.array(operand.array).strides;
        let taps = self.range(self.plan.tiling_of(operand.stream).taps);
        let offset = |tap: usize| -> isize {
            nest.indices(taps.id, taps.start + tap)
                .map(|(dim, index)| strides.reach(dim, index))
                .sum()
        };
        let first = offset(0);
        table.fill_with(taps.len, |tap| operand.bytes_for(offset(tap) - first));
    }

    /// Works out an operand's picks for the present tile, and writes the [`Picked`] that tells a
    /// tile function about them.
    #[inline(never)]
    pub(super) fn locate(&mut self, id: PositionsId) {
        let positions = &self.plan.positions[id.index()];
        let operand = &self.plan.operands[positions.operand.index()];
        let array = self.plan.array(operand.array);
        let Some(picks) = self.plan.picks_of(array) else { return };
        let ranges = self.plan.tiling_of(operand.stream).sides().map(|id| self.ranges[id.index()]);
        let holds = |steady: &Steady| {
            let mut bounds = picks.picking.bounds.iter().zip(&steady.starts);
            steady.ranges == ranges
                && bounds.all(|(bound, &(least, most))| {
                    (least..=most).contains(&bound.position.at(self.indices))
                })
        };
        if IS_SMALL || !self.located[id.index()].steady.as_ref().is_some_and(holds) {
            self.locate_anew(id, picks, ranges);
        }
    }

    /// How many steps a loop of one dim can take before the picks that were last located must be located anew.
    pub(super) fn steps_with_same_masks(
        &self,
        id: PositionsId,
        along: LoopId,
        dim: DimId,
    ) -> usize {
        let operand = &self.plan.operands[self.plan.positions[id.index()].operand.index()];
        let picks = self.plan.picks_of(self.plan.array(operand.array));
        let is_side = self.plan.tiling_of(operand.stream).sides().contains(&along);
        let (Some(picks), Some(steady), false) = (picks, &self.located[id.index()].steady, is_side)
        else {
            return 0;
        };
        let steps =
            picks.picking.bounds.iter().zip(&steady.starts).map(|(bound, &(least, most))| {
                let slope = bound.position.slope(dim);
                let room =
                    bound.position.at(self.indices).abs_diff(if slope < 0 { least } else { most });
                room.checked_div(slope.unsigned_abs()).unwrap_or(usize::MAX)
            });
        steps.min().unwrap_or(usize::MAX)
    }

    #[inline(never)]
    fn locate_anew(&mut self, id: PositionsId, picks: &Picks, ranges: [Range; 3]) {
        let positions = &self.plan.positions[id.index()];
        let operand = &self.plan.operands[positions.operand.index()];
        let array = self.plan.array(operand.array);
        let mut located = self.located[id.index()];
        if positions.masks.bytes != 0 {
            self.write_masks(positions, operand, &mut located);
        }
        if !IS_SMALL && picks.picking.lookups.is_empty() && !array.has_borders() {
            let sides = self.plan.tiling_of(operand.stream).sides().map(|id| self.range(id));
            located.steady = Some(Steady {
                ranges,
                starts: self.reader(operand.array).starts_with_same_masks(&sides),
            });
        }
        if array.is_data() && !matches!(operand.route, Route::Staged { .. }) {
            self.look_up(positions, operand, &picks.picking, &mut located);
            if !IS_SMALL && array.has_borders() {
                self.follow_borders(operand, &picks.picking, &mut located);
            }
        }
        self.located[id.index()] = located;

        let [masks, row_offsets] = [positions.masks, positions.row_offsets].map(|region| {
            (region.bytes != 0).then(|| self.scratch.region(region).at(0, 0).cast_const())
        });
        let mut header =
            Picked { row_offsets: row_offsets.unwrap_or_default().cast(), ..Picked::INSIDE };
        if let Some(masks) = masks {
            header.words = masks.cast();
            header.steps = positions.mask_steps;
            header.interior = located.interior;
            header.otherwise = picks.otherwise.unwrap_or(0.0);
            header.readable = self.readable(operand).unwrap_or(Readable::NOTHING);
        }
        self.scratch.region(positions.header).fill(1, header);
    }

    /// All the chunks of an input that is read in place, if it has no gaps and nothing writes it meanwhile.
    fn readable(&self, operand: &TileOperand) -> Option<Readable> {
        let array = self.plan.array(operand.array);
        let raw = self.call.request.operand_of(array).filter(|_| !IS_SMALL)?;
        // A stored value may have only some of its lines.
        let is_whole = array.strides.has_no_gaps && !self.call.request.program.is_stage;
        let suits = is_whole
            && matches!(operand.route, Route::InPlace)
            && !raw.may_alias
            && operand.dtype.bits() >= 8;
        let start = raw.layout.offset;
        let memory = raw.address(start)..raw.address(start + raw.layout.elements as isize);
        suits.then(|| Readable::within(memory, operand.dtype.bytes_for(CHUNK)))
    }

    /// Writes a bit for each position of the tile, which is set if the position is inside.
    fn write_masks(&self, positions: &Positions, operand: &TileOperand, located: &mut Located) {
        let tiling = self.plan.tiling_of(operand.stream);
        let [row_step, tap_step, chunk_step] = positions.mask_steps;
        // The pitches count bits.
        let outer = |step: usize, id: LoopId| match step {
            0 => LoopRange::repeat(1),
            _ => self.range(id).pitch(CHUNK * step),
        };
        let lanes =
            if chunk_step == 0 { LoopRange::repeat(CHUNK) } else { self.range(tiling.cols) };
        let ranges = [outer(row_step, tiling.rows), outer(tap_step, tiling.taps), lanes];
        let reader = self.reader(operand.array);
        let wanted = Some((reader.identity_of_picks(&ranges), ranges.map(|range| range.len)));
        if core::mem::replace(&mut located.masks, wanted) == wanted {
            return;
        }
        let buffer = self.scratch.region(positions.masks);
        let len = buffer.len() / size_of::<u32>();
        buffer.fill(len, u32::MAX);
        // SAFETY: the words have just been written, and nothing else refers to them.
        let words = unsafe { core::slice::from_raw_parts_mut(buffer.items(len), len) };
        located.interior = reader.clear_outside(ranges, words);
    }

    /// Follows the lookups of an operand that is read in place. A position outside is masked, or
    /// else has been refused, so it adds nothing to the offset.
    fn look_up(
        &self,
        positions: &Positions,
        operand: &TileOperand,
        picking: &Picking,
        located: &mut Located,
    ) {
        located.offset = 0;
        let Some(scope) = self.scope.filter(|_| !picking.lookups.is_empty()) else { return };
        let nest = self.plan.nest;
        let rows = self.range(self.plan.tiling_of(operand.stream).rows);
        let lookups = |by_row: bool| {
            let row_loop = &nest.loops[rows.id];
            picking.lookups.iter().filter(move |lookup| lookup.dims.meets(row_loop) == by_row)
        };
        let look_up = |lookup| picking.look_up(lookup, scope, nest, self.indices);
        located.offset = lookups(false).filter_map(look_up).sum();

        let row_dims = DimSet::of(nest.loops[rows.id].dims.iter().copied());
        let dims = lookups(true).fold(row_dims, |dims, lookup| dims.with(lookup.dims));
        let wanted = (nest.number(dims, self.indices), rows.len);
        if positions.row_offsets.bytes != 0
            && core::mem::replace(&mut located.rows, wanted) != wanted
        {
            let table = self.scratch.region(positions.row_offsets);
            table.fill(rows.len, 0_isize);
            // SAFETY: the offsets have just been written, and nothing else refers to them.
            let offsets =
                unsafe { core::slice::from_raw_parts_mut(table.items(rows.len), rows.len) };
            self.reader(operand.array).write_row_offsets(rows, offsets);
            offsets.iter_mut().for_each(|offset| *offset = operand.bytes_for(*offset));
        }
    }

    /// Corrects the offsets of an operand that is read in place, for a tile that may be in a
    /// border. Such a tile has one position of that border's dim, so the corrections differ only by
    /// tap.
    fn follow_borders(&self, operand: &TileOperand, picking: &Picking, located: &mut Located) {
        let Some(scope) = self.scope else { return };
        let nest = self.plan.nest;
        let [rows, cols, taps] =
            self.plan.tiling_of(operand.stream).sides().map(|id| self.range(id));
        let correction = |by_tap: bool, indices: &[usize]| -> isize {
            let borders = picking
                .borders()
                .filter(|bound| bound.position.dims().meets(&nest.loops[taps.id]) == by_tap);
            borders.map(|bound| picking.correction(bound, scope, nest, indices)).sum()
        };
        located.offset += correction(false, self.indices);

        let array = self.plan.array(operand.array);
        if !array.bordered.meets(&nest.loops[taps.id]) {
            return;
        }
        let borders = self.reader(operand.array).identity_of_picks(&[rows, taps, cols]);
        let wanted = Some((borders, (taps.start, taps.len)));
        if core::mem::replace(&mut located.taps, wanted) != wanted {
            let reader = self.reader(operand.array);
            let first = array.strides.offset_at(self.indices);
            self.scratch.region(operand.tap_offsets).fill_with(taps.len, |tap| {
                let indices = reader.indices_at([(taps.id, taps.start + tap)]);
                let linear = array.strides.offset_at(&indices) - first;
                operand.bytes_for(linear + correction(true, &indices))
            });
        }
    }
}
