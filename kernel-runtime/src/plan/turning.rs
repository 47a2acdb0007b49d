//! Gives windows their lanes along an axis that no pick touches, such as the channels of an image
//! that has them first.
//!
//! Along a line of the image, lanes would be strided, looked up or masked at each tap. A *turned* feed
//! reads a transposed copy of the lines that its tile covers, which slides on from piece to piece.

use super::feed::Feed;
use super::product::even_piece;
use super::{Geometry, Planner};
use crate::dot::lanewise;
use crate::read::nest::LoopId;
use crate::simd::CHUNK;
use crate::words::Raw;
use crate::words::order::RUN;
use crate::words::program::{FrameId, Source};
use crate::words::scratch::IS_SMALL;

const MOST_ROWS: usize = 128;
const MOST_RESULTS: usize = 8192;
/// The most offsets in a copy for each that a tile reads.
const MOST_UNUSED: usize = 4;

/// A copy with a row of lanes for each of some neighbouring offsets in an operand.
#[derive(Clone, Copy)]
pub(crate) struct Turned {
    /// The least and the greatest that the taps, and the lookups of the rows, add to an offset.
    pub(crate) reach: [i32; 2],
    /// The elements from one row of the copy to the next.
    pub(crate) pitch: u32,
}

impl Turned {
    /// The offsets that some rows cover, which are `step` apart.
    pub(super) fn offsets(self, rows: usize, step: isize) -> usize {
        let across = (rows - 1).saturating_mul(step.unsigned_abs());
        across.saturating_add(self.reach[1].abs_diff(self.reach[0]) as usize + 1)
    }
}

impl Planner<'_> {
    /// The operand whose elements a feed reads, if it does so with picks.
    fn window_of(&self, feed: &Feed) -> Option<&Raw> {
        match feed.source {
            Source::Operand(access) if feed.is_data() && !access.picks.is_empty() => {
                Some(&self.request.operands[access.operand?.index()])
            }
            _ => None,
        }
    }

    fn windows(&self, frame: FrameId) -> impl Iterator<Item = (&Feed, &Raw)> {
        self.feeds_in(frame).filter_map(|feed| Some((feed, self.window_of(feed)?)))
    }

    /// A copy takes in the offsets between those that it needs, so the operand must have no gaps.
    fn turned(&self, feed: &Feed, raw: &Raw, [rows, cols, taps]: [LoopId; 3]) -> Option<Turned> {
        let (layout, walk) = (&raw.layout, &feed.walk);
        let suits = layout.elements != 0
            && layout.is_nested()
            && layout.span() == (layout.offset..layout.offset + layout.elements as isize)
            && raw.packed.is_none()
            && walk.format.is_none()
            && walk.block.is_none()
            && walk.dtype.bits() >= 8
            && walk.step(self.nest(), rows).is_some()
            && self.step(feed, cols).is_some_and(|step| step > 1)
            && !feed.bounded.meets(&self.loops[cols])
            && !feed.looked_up.meets(&self.loops[taps]);
        let of_taps =
            self.loops[taps].dims.iter().map(|&dim| (self.lens[dim.index()], walk.stride(dim)));
        let lookups =
            feed.picks.iter().flat_map(|&own| self.picks[usize::from(own)].picking.lookups.iter());
        let finds = lookups
            .filter(|own| own.dims.meets(&self.loops[rows]))
            .fold(0, |finds, own| finds | own.finds);
        let of_lookups = (0..layout.shape.len())
            .filter(|i| finds >> i & 1 == 1)
            .map(|i| (layout.shape[i], layout.strides[i]));
        let reach =
            of_taps.chain(of_lookups).try_fold([0_i32; 2], |[least, most], (len, stride)| {
                let own = i32::try_from(stride.checked_mul(len.checked_sub(1)? as isize)?).ok()?;
                Some([least.checked_add(own.min(0))?, most.checked_add(own.max(0))?])
            });
        Some(Turned { reach: reach.filter(|_| suits)?, pitch: 0 })
    }

    /// The most rows in a tile, and the bytes of the copies for a chunk of its lanes.
    fn size_copies(
        &self,
        frame: FrameId,
        sides @ [rows, _, taps]: [LoopId; 3],
    ) -> Option<(usize, usize)> {
        let most_rows = even_piece(self.len(rows), MOST_ROWS, 1);
        let is_product = self.request.program.frames[frame].is_product;
        let bytes = self.windows(frame).try_fold(0_usize, |bytes, (feed, raw)| {
            let offsets = self
                .turned(feed, raw, sides)?
                .offsets(most_rows, feed.walk.step(self.nest(), rows)?);
            let is_worth_it = offsets <= self.len(taps).saturating_mul(MOST_UNUSED * most_rows);
            let dtype = if is_product {
                lanewise::dtype_read(feed.walk.dtype, true)
            } else {
                feed.walk.dtype
            };
            bytes.checked_add(offsets.checked_mul(dtype.bytes_for(CHUNK))?).filter(|_| is_worth_it)
        });
        Some((most_rows, bytes?))
    }

    /// The rows and the columns of the main frame, if its windows are best turned.
    pub(super) fn choose_turning(&self, frame: FrameId) -> Option<(LoopId, LoopId)> {
        let &Geometry { list, loops, .. } = self.geometry(frame);
        let (&rows, others) = loops
            .split_last()
            .filter(|_| !IS_SMALL && self.may_cross && !self.outline.may_move_bits)?;
        let is_awkward = |(feed, _): (&Feed, &Raw)| {
            let is_whole = |id| self.is_dense(feed, id) && !feed.bounded.meets(&self.loops[id]);
            let is_window = match list {
                LoopId::UNIT => feed.looked_up.meets(&self.loops[rows]),
                _ => self.moves(feed.id, rows) && self.has_short_list(frame),
            };
            is_window && !loops.iter().copied().any(is_whole)
        };
        let (feed, _) = self.windows(frame).find(|&window| is_awkward(window))?;
        // A dense line only needs masks, and a fold of floats only at its ends.
        let least_lanes = match self.is_dense(feed, rows) {
            false => CHUNK / 2,
            true if self.len(rows) <= MOST_ROWS || feed.walk.dtype.bits() == 8 => CHUNK,
            true => self.request.program.frames[frame].is_product.then_some(CHUNK)?,
        };
        let suits = |&cols: &LoopId| {
            self.len(cols) >= least_lanes
                && self
                    .size_copies(frame, [rows, cols, list])
                    .is_some_and(|(_, bytes)| bytes <= self.room / 8 * 5)
        };
        Some((rows, others.iter().copied().filter(suits).max_by_key(|&id| self.len(id))?))
    }

    pub(super) fn turn_feeds(&mut self) {
        let frame = self.outline.main;
        let sides @ [rows, _, taps] = self.geometry(frame).sides();
        for i in 0..self.feeds.len() {
            let feed = &self.feeds[i];
            let raw = self.window_of(feed).filter(|_| feed.stream.frame == frame);
            let Some(turned) = raw.and_then(|raw| self.turned(feed, raw, sides)) else { continue };
            let (row, tap) = (feed.walk.step(self.nest(), rows), self.step(feed, taps));
            let feed = &mut self.feeds[i];
            (feed.turned, feed.is_staged, feed.has_uneven_taps) =
                (Some(turned), false, tap.is_none());
            feed.steps = [row.unwrap_or(0), tap.unwrap_or(0)];
        }
    }

    pub(super) fn size_turned(&self, frame: FrameId, wanted: &mut [usize; 3]) {
        let sides @ [_, cols, taps] = self.geometry(frame).sides();
        if let Some((rows, bytes)) = self.size_copies(frame, sides) {
            // Results and weights take up to two buffers each.
            let others = 8 * CHUNK * (rows + self.len(taps).min(RUN));
            let most =
                (self.room / 8 * 7 / (bytes + others)).min(MOST_RESULTS / CHUNK / rows) * CHUNK;
            (wanted[0], wanted[1]) =
                (rows, self.at_most(cols, even_piece(self.len(cols), most, CHUNK), CHUNK));
        }
    }

    /// The loops along which a copy slides go inside of its lanes.
    pub(super) fn order_turned_loops(&mut self) {
        let (&Geometry { rows, cols, .. }, kept) =
            (self.geometry(self.outline.main), self.outline.kept);
        let Some(&feed) = self.feeds.iter().find(|feed| feed.turned.is_some()) else { return };
        for &id in kept.iter().filter(|&&id| id != rows) {
            if feed.step(self.nest(), id).map(isize::abs) < self.step(&feed, cols) {
                self.outline.kept.make_last(id);
            }
        }
    }
}
