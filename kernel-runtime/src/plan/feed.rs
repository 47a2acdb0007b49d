//! Says how each walk reaches a tile function, and lays out the scratch for that.
//!
//! What the function can step through, it reads and writes where it lies. The rest (a transpose, an
//! odd nibble, a broadcast, narrow scales) is *staged* through a buffer that stays in cache.

use super::turning::Turned;
use super::{Geometry, Planner};
use crate::read::gather::OffsetList;
use crate::read::nest::{Array, DimSet, LoopId, Nest, Walk};
use crate::read::picking::Picking;
use crate::simd::CHUNK;
use crate::tile::Picked;
use crate::words::Dtype;
use crate::words::exact::Scope;
use crate::words::program::{FrameId, Source, Stream, StreamId};
use crate::words::scratch::{Budget, IS_SMALL, Region};

/// One array of a stream.
#[derive(Clone, Copy)]
pub(crate) struct Feed {
    pub(crate) walk: Walk,
    pub(crate) id: StreamId,
    pub(crate) stream: &'static Stream,
    /// That of the stream, unless it is a temp that is kept in an output.
    pub(crate) source: Source,
    pub(crate) array: Array,
    /// Its place among the [`Picks`], and the dims of their bounds and of their lookups.
    pub(crate) picks: Option<u8>,
    pub(super) bounded: DimSet,
    pub(super) looked_up: DimSet,
    /// What the tile function sees.
    pub(crate) dtype: Dtype,
    pub(crate) lanes: Lanes,
    pub(crate) is_staged: bool,
    /// The copy that it reads as if that were in place.
    pub(crate) turned: Option<Turned>,
    /// Whether it moves from row to row, and from tap to tap.
    pub(crate) moves: [bool; 2],
    /// The elements from row to row and from tap to tap, as the tile function finds them.
    pub(crate) steps: [isize; 2],
    /// Whether the walk gives the offset of each tap, in the place of that step.
    pub(crate) has_uneven_taps: bool,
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

/// What a feed with bounds or lookups has beside its walk.
#[derive(Clone, Copy)]
pub(crate) struct Picks {
    pub(crate) picking: Picking,
    pub(crate) otherwise: Option<f64>,
    /// Room for a [`Picked`], and for what that points to if there is any.
    pub(crate) port: Region,
    pub(crate) words: Region,
    pub(crate) row_offsets: Region,
    /// Room for an [`OffsetList`], if lookups along a row are staged.
    pub(crate) listed: Region,
    /// The words to the next row, tap and chunk.
    pub(crate) steps: [usize; 3],
}

impl Picks {
    pub(super) fn new(picking: Picking, scope: &Scope<'_>) -> Self {
        let otherwise =
            picking.access.otherwise.map(|formula| scope.real((formula.function)(scope)));
        let (port, words, row_offsets, listed, steps) = Default::default();
        Self { picking, otherwise, port, words, row_offsets, listed, steps }
    }

    fn lay_out(&mut self, feed: &Feed, nest: Nest<'_>, geometry: &Geometry, budget: &mut Budget) {
        let ([rows, cols, taps], mut words) = (geometry.pieces, 1);
        for (step, id, count) in [
            (2, geometry.cols, cols.div_ceil(CHUNK)),
            (1, geometry.taps, taps),
            (0, geometry.rows, rows),
        ] {
            let varies = self.picking.dims().meets(&nest.loops[id]);
            self.steps[step] = if varies { words } else { 0 };
            words = words.saturating_mul(if varies { count } else { 1 });
        }
        let has_row_offsets =
            !feed.is_staged && feed.is_data() && feed.looked_up.meets(&nest.loops[geometry.rows]);
        self.port = budget.take_array::<Picked>(1);
        self.words = budget.take_array::<u32>(if self.otherwise.is_some() { words } else { 0 });
        self.row_offsets = budget.take_array::<isize>(if has_row_offsets { rows } else { 0 });
    }
}

impl Feed {
    #[inline(always)]
    pub(super) fn new(id: StreamId, stream: &'static Stream, array: Array) -> Self {
        let (buffer, taps, bounded, looked_up) = Default::default();
        Self {
            walk: Walk::still(Dtype::I32),
            id,
            stream,
            source: stream.source,
            array,
            picks: None,
            bounded,
            looked_up,
            dtype: Dtype::I32,
            lanes: Lanes::Each,
            is_staged: false,
            turned: None,
            moves: [false; 2],
            steps: [0; 2],
            has_uneven_taps: false,
            buffer,
            taps,
        }
    }

    /// Whether it has an operand's elements.
    #[inline]
    pub(crate) fn is_data(&self) -> bool {
        self.array == Array::Elements && self.source.operand().is_some()
    }

    pub(crate) fn is_output(&self) -> bool {
        self.is_data() && self.stream.is_written
    }

    #[inline]
    pub(crate) fn is_temp(&self) -> bool {
        matches!(self.source, Source::Temp(_))
    }

    /// The bytes that the tile function goes on by, for some of its [`steps`](Self::steps).
    #[inline]
    pub(crate) fn bytes_to(&self, offset: isize) -> isize {
        self.dtype
            .byte_of(self.turned.map_or(offset, |own| offset.wrapping_mul(own.pitch as isize)))
    }

    /// Whether it has only the picks of a test, and no elements.
    fn is_test(&self) -> bool {
        matches!(self.source, Source::Operand(access) if access.operand.is_none())
    }

    /// The step from each position of a loop to the next, if that is all that changes along it.
    #[inline]
    pub(super) fn step(&self, nest: Nest<'_>, id: LoopId) -> Option<isize> {
        let is_plain = |&step: &isize| {
            self.picks.is_none()
                || !(self.looked_up.meets(&nest.loops[id])
                    || step == 0 && self.bounded.meets(&nest.loops[id]))
        };
        self.walk.step(nest, id).filter(is_plain)
    }

    /// Whether each row of a 4-bit walk starts on a byte.
    fn starts_on_bytes(&self, nest: Nest<'_>, cols: LoopId) -> bool {
        let along = nest.loops[cols].dims;
        let mut strides = self.walk.strides.iter().zip(nest.lens).enumerate();
        self.walk.offset % 2 == 0
            && self.picks.is_none()
            && strides.all(|(dim, (stride, &len))| {
                len == 1 || stride % 2 == 0 || along.iter().any(|own| own.index() == dim)
            })
    }

    /// `is_single` says that the tile function reads one element for a row, and `starts_anywhere`
    /// that a piece's rows need not start on a chunk.
    pub(super) fn classify(
        &mut self,
        nest: Nest<'_>,
        geometry: &Geometry,
        is_single: bool,
        starts_anywhere: bool,
    ) {
        let [row, col, tap] = geometry.sides().map(|id| self.step(nest, id));
        let (cols, taps) = (&nest.loops[geometry.cols], &nest.loops[geometry.taps]);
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
            && (self.walk.dtype, self.walk.format) == (self.dtype, None)
            && !matches!(self.source, Source::Index(_))
            && (is_data || self.picks.is_none())
            && (tap.is_some() || is_data && !self.looked_up.meets(taps))
            && (self.walk.dtype.bits() > 4
                || col == Some(1) && !starts_anywhere && self.starts_on_bytes(nest, geometry.cols));
        (self.lanes, self.moves) = (lanes, [row != Some(0), tap != Some(0)]);
        (self.is_staged, self.steps) = match self.walk.step(nest, geometry.rows) {
            Some(row) if is_direct => (false, [row, tap.unwrap_or(0)]),
            _ => (true, [0; 2]),
        };
        self.has_uneven_taps = !self.is_staged && tap.is_none();
    }

    fn lay_out(&mut self, geometry: &Geometry, budget: &mut Budget) {
        let [rows, cols, taps] = geometry.pieces;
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
            self.buffer = budget.take(self.dtype.bytes_for(row.saturating_mul(if self.moves[0] {
                rows
            } else {
                1
            })));
        }
        if let Some(turned) = &mut self.turned {
            turned.pitch = cols.next_multiple_of(CHUNK) as u32;
            self.buffer = budget.take(
                self.dtype.bytes_for(turned.offsets(rows, self.steps[0]) * turned.pitch as usize),
            );
        }
        self.taps = budget.take_array::<isize>(if self.moves[1] { taps } else { 0 });
    }
}

impl Planner<'_> {
    /// Whether the pieces that a frame gets of its columns need not start on a chunk.
    pub(super) fn starts_anywhere(&self, frame: FrameId) -> bool {
        let (program, cols) = (self.request.program, self.geometry(frame).cols);
        let is_asked_for = || {
            !program.frames[frame].context.is_empty()
                || program.steps_in(frame).any(|step| step.is_fallback)
                || program
                    .temps
                    .iter()
                    .any(|temp| temp.has_list && program.steps[temp.step].frame == frame)
        };
        cols != LoopId::UNIT
            && (self.outline.is_cut_anywhere
                || !self.outline.aligned.contains(&cols)
                || self.geometries.iter().any(|other| other.cols != cols && other.has(cols))
                    && is_asked_for())
    }

    /// Classifies the feeds of operands and indices, once the geometries are set.
    pub(super) fn classify_feeds(&mut self) {
        self.picks.iter_mut().for_each(|picks| picks.port = Region::default());
        for is_cut_anywhere in [false, true] {
            self.outline.is_cut_anywhere = is_cut_anywhere;
            for frame in self.request.program.frame_ids() {
                let (starts_anywhere, geometry) =
                    (self.starts_anywhere(frame), &self.geometries[frame.index()]);
                let nest = Nest { lens: self.lens, axes: &self.axes, loops: self.loops };
                for feed in self.feeds.iter_mut().filter(|feed| feed.stream.frame == frame) {
                    (feed.is_staged, feed.turned, feed.moves, feed.has_uneven_taps) =
                        Default::default();
                    (feed.buffer, feed.taps) = Default::default();
                    feed.dtype = match (feed.array, geometry.multiplying) {
                        (Array::Scales, _) => Dtype::F32,
                        (Array::Zeros, _) => Dtype::I32,
                        (_, Some(own)) if own.is_lanewise && !feed.is_test() => {
                            crate::dot::lanewise::dtype_read(
                                feed.walk.dtype,
                                feed.id == own.sides[0],
                            )
                        }
                        _ => feed.walk.dtype,
                    };
                    if geometry.has_ports() && !feed.is_temp() && !feed.is_test() {
                        feed.classify(nest, geometry, false, starts_anywhere);
                    }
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

    pub(super) fn lay_out_feeds(&mut self, budget: &mut Budget) {
        let nest = Nest { lens: self.lens, axes: &self.axes, loops: self.loops };
        for feed in self.feeds.iter_mut() {
            let geometry = &self.geometries[feed.stream.frame.index()];
            if geometry.has_ports() {
                feed.lay_out(geometry, budget);
                if let Some(number) = feed.picks.filter(|_| feed.array == Array::Elements) {
                    let picks = &mut self.picks[usize::from(number)];
                    picks.lay_out(feed, nest, geometry, budget);
                    let is_listed = !IS_SMALL
                        && self.may_cross
                        && picks.otherwise.is_none()
                        && feed.looked_up.meets(&nest.loops[geometry.cols]);
                    picks.listed = budget.take_array::<OffsetList>(usize::from(is_listed));
                }
            }
        }
    }
}
