//! Says how each walk reaches a tile function, and lays out the scratch for that and for the temps.
//!
//! What the function can step through, it reads and writes where it lies. The rest (a transpose, an
//! odd nibble, a broadcast, narrow scales) is *staged* through a buffer that stays in cache.

use super::{Geometry, Planner, loop_of};
use crate::dot::{PANEL, SPARE_ROWS};
use crate::read::nest::{Array, LoopId, Nest, Walk};
use crate::simd::CHUNK;
use crate::tile::order::RUN;
use crate::words::Dtype;
use crate::words::program::{Frame, Source, Stream, StreamId};
use crate::words::scratch::{Budget, Region};

/// One array of a stream.
#[derive(Clone, Copy)]
pub(crate) struct Feed {
    pub(crate) walk: Walk,
    pub(crate) id: StreamId,
    pub(crate) stream: &'static Stream,
    /// That of the stream, unless it is a temp that is kept in an output.
    pub(crate) source: Source,
    pub(crate) array: Array,
    pub(crate) lanes: Lanes,
    pub(crate) is_staged: bool,
    /// Whether it moves from row to row, and from tap to tap.
    pub(crate) moves: [bool; 2],
    /// The elements from row to row and from tap to tap, as the tile function finds them.
    pub(crate) steps: [isize; 2],
    pub(crate) buffer: Region,
    /// The offset of each tap, if it moves along them.
    pub(crate) taps: Region,
}

/// What a port has for each chunk of a row.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Lanes {
    /// An element for each lane.
    Each,
    /// One element, which is the next for the next chunk.
    OnePerChunk,
    /// One element for the whole row.
    One,
    /// The same chunk throughout, of copies of one element.
    Copies,
}

/// Where a temp is, counted in elements.
#[derive(Clone, Copy, Default)]
pub(crate) struct TempPlace {
    pub(crate) region: Region,
    pub(crate) first: usize,
    /// The distance along each loop that it has.
    pub(crate) pitches: [(LoopId, usize); 3],
    /// If a fold takes several runs or pieces: the distance from its results to those of the first
    /// run of a piece, and from there to the next.
    pub(crate) plane: Option<usize>,
    /// What those add up to so far.
    pub(crate) totals: Region,
}

impl Feed {
    #[inline(always)]
    pub(super) fn new(id: StreamId, stream: &'static Stream, array: Array, walk: Walk) -> Self {
        let (buffer, taps) = Default::default();
        Self {
            walk,
            id,
            stream,
            source: stream.source,
            array,
            lanes: Lanes::Each,
            is_staged: false,
            moves: [false; 2],
            steps: [0; 2],
            buffer,
            taps,
        }
    }

    /// Whether it has an operand's elements.
    pub(super) fn is_data(&self) -> bool {
        self.array == Array::Elements && matches!(self.source, Source::Operand(_))
    }

    pub(crate) fn is_output(&self) -> bool {
        self.is_data() && self.stream.is_written
    }

    pub(crate) fn is_temp(&self) -> bool {
        matches!(self.source, Source::Temp(_))
    }

    /// The dtype that a tile function sees.
    #[inline]
    pub(crate) fn dtype(&self) -> Dtype {
        match self.array {
            Array::Elements => self.walk.dtype,
            Array::Scales => Dtype::F32,
            Array::Zeros => Dtype::I32,
        }
    }

    /// Whether each row of a 4-bit walk starts on a byte.
    fn starts_on_bytes(&self, nest: Nest<'_>, cols: LoopId) -> bool {
        let along = nest.loops[cols].dims;
        let mut strides = self.walk.strides.iter().zip(nest.lens).enumerate();
        self.walk.offset % 2 == 0
            && strides.all(|(dim, (stride, &len))| {
                len == 1 || stride % 2 == 0 || along.iter().any(|own| own.index() == dim)
            })
    }

    /// `is_single` says that the tile function reads one element for a row, and `starts_anywhere`
    /// that a piece's rows need not start on a chunk.
    fn classify(
        &mut self,
        nest: Nest<'_>,
        geometry: Geometry,
        is_single: bool,
        starts_anywhere: bool,
    ) {
        let [row, tap, col] =
            [geometry.rows, geometry.taps, geometry.cols].map(|id| self.walk.step(nest, id));
        let cols = &nest.loops[geometry.cols];
        let block = self.walk.block.filter(|block| {
            *cols.dims == [block.dim]
                && (block.len | block.phase).is_multiple_of(CHUNK)
                && !starts_anywhere
        });
        let is_data = self.array == Array::Elements;
        let (lanes, is_direct) = match (col, block) {
            _ if is_single => (Lanes::One, true),
            _ if cols.len == 1 && self.is_temp() => (Lanes::Each, true),
            (Some(0), _) if !is_data => (Lanes::One, true),
            (Some(0), _) if self.stream.is_written => (Lanes::Each, true),
            (Some(0), _) => (Lanes::Copies, false),
            (_, Some(block)) => {
                (Lanes::OnePerChunk, block.len == CHUNK && self.walk.stride(block.dim) == 1)
            }
            _ => (
                Lanes::Each,
                col == Some(1) && (is_data || cols.len.is_multiple_of(CHUNK) && !starts_anywhere),
            ),
        };
        let is_direct = is_direct
            && self.walk.dtype == self.dtype()
            && !matches!(self.source, Source::Index(_))
            && (self.walk.dtype.bits() > 4
                || col == Some(1) && !starts_anywhere && self.starts_on_bytes(nest, geometry.cols));
        (self.lanes, self.moves) = (lanes, [row != Some(0), tap != Some(0)]);
        (self.is_staged, self.steps) = match (row, tap) {
            (Some(row), Some(tap)) if is_direct => (false, [row, tap]),
            _ => (true, [0; 2]),
        };
    }

    fn lay_out(&mut self, nest: Nest<'_>, geometry: Geometry, budget: &mut Budget) {
        let [rows, taps, cols] =
            [geometry.rows, geometry.taps, geometry.cols].map(|id| nest.loops[id].piece);
        if self.is_staged {
            let width = match self.lanes {
                Lanes::Each => cols.next_multiple_of(CHUNK),
                Lanes::OnePerChunk => cols.div_ceil(CHUNK),
                Lanes::One => 1,
                Lanes::Copies => CHUNK,
            };
            let row = width.saturating_mul(if self.moves[1] { taps } else { 1 });
            self.steps = [
                if self.moves[0] { row as isize } else { 0 },
                if self.moves[1] { width as isize } else { 0 },
            ];
            self.buffer =
                budget.take(self.dtype().bytes_for(row.saturating_mul(if self.moves[0] {
                    rows
                } else {
                    1
                })));
        }
        self.taps = budget.take_array::<isize>(if self.moves[1] { taps } else { 0 });
    }
}

impl Planner<'_, '_> {
    /// Classifies the feeds of operands and indices, once the geometries are set.
    pub(super) fn classify_feeds(&mut self) {
        let (nest, frames) =
            (Nest { lens: self.lens, loops: self.loops }, self.request.program.frames);
        for is_cut_anywhere in [false, true] {
            self.outline.is_cut_anywhere = is_cut_anywhere;
            for feed in self.feeds.iter_mut().filter(|feed| !feed.is_temp()) {
                let geometry = self.geometries[feed.stream.frame.index()];
                // Lanes that are another frame's rows come in pieces of any length.
                let starts_anywhere = is_cut_anywhere
                    || self.geometries.iter().any(|other| other.rows == geometry.cols);
                if !matches!(frames[feed.stream.frame], Frame::Product(_)) {
                    feed.classify(nest, geometry, false, starts_anywhere);
                }
            }
            if !self
                .feeds
                .iter()
                .any(|feed| feed.is_output() && feed.is_staged && feed.walk.dtype.bits() == 4)
            {
                break;
            }
        }
    }

    /// Lays out the scratch for the present pieces, and says whether it fits.
    pub(super) fn lay_out(&mut self) -> bool {
        let (program, mut budget) = (self.request.program, Budget::default());
        let nest = Nest { lens: self.lens, loops: self.loops };
        let mut products = self.products.iter_mut();
        for (temp, place) in program.temps.iter().zip(self.temps.iter_mut()) {
            let frame = program.streams[temp.writer].frame;
            let Geometry { rows, cols, taps } = self.geometries[frame.index()];
            let (list, piece) =
                (program.frames[frame].list().map_or(LoopId::UNIT, loop_of), |id: LoopId| {
                    nest.loops[id].piece
                });
            let (mut width, is_along) = (piece(cols).next_multiple_of(CHUNK), cols == list);
            if let Frame::Product(_) = program.frames[frame]
                && let Some((product, _)) = products.next()
            {
                place.first = if product.right.packing.is_some() && !product.right.is_direct {
                    PANEL
                } else {
                    0
                };
                width += 2 * place.first;
                product.lay_out(piece(rows), width, piece(taps), &mut budget);
            }
            let depth = if temp.has_list { piece(taps) } else { 1 };
            place.pitches = match temp.has_list {
                false if is_along => [(rows, 1), (LoopId::UNIT, 0), (LoopId::UNIT, 0)],
                has_list => [
                    (rows, width * depth),
                    (if has_list { taps } else { LoopId::UNIT }, width),
                    (cols, 1),
                ],
            };
            let is_elsewhere = temp.has_list && self.outline.lasting != 0;
            let len = if is_elsewhere {
                0
            } else {
                (piece(rows) * place.pitches[0].1).next_multiple_of(CHUNK)
            };
            let is_fold = !temp.has_list && matches!(program.frames[frame], Frame::Fold(_));
            let is_whole = (1..=piece(list)).contains(&nest.loops[list].len)
                && (piece(list) <= RUN || !program.sums_over(frame));
            place.plane = (is_fold && !is_whole).then_some(len);
            let planes = place.plane.map_or(1, |_| 1 + piece(list).div_ceil(RUN));
            let dtype = temp.dtype.unwrap_or(self.request.working_type);
            let spare = if matches!(program.frames[frame], Frame::Product(_)) {
                SPARE_ROWS * width
            } else {
                0
            };
            place.region = budget.take(dtype.bytes_for(place.first + planes * len + spare));
            place.totals = budget.take_array::<[f64; 2]>(place.plane.unwrap_or(0));
        }
        for feed in self.feeds.iter_mut() {
            let (frame, geometry) =
                (program.frames[feed.stream.frame], self.geometries[feed.stream.frame.index()]);
            if let Source::Temp(temp) = feed.source {
                for (id, mut pitch) in self.temps[temp.index()].pitches {
                    for dim in nest.loops[id].dims.iter().rev() {
                        feed.walk.strides[dim.index()] = pitch as isize;
                        pitch = pitch.wrapping_mul(nest.lens[dim.index()]);
                    }
                }
                let is_single = !program.temps[temp].has_list
                    && frame.list().map(loop_of) == Some(geometry.cols);
                feed.classify(nest, geometry, is_single, false);
            }
            if !matches!(frame, Frame::Product(_)) {
                feed.lay_out(nest, geometry, &mut budget);
            }
        }
        self.outline.scratch = budget.0;
        budget.0 <= self.room
    }
}
