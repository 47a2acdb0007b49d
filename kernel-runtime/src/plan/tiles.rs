//! Chooses the loops and the size of the tiles of maps and folds. No result depends on the choice.

use super::dense::{MAX_TABLES, Way};
use super::feed::{Feed, Lanes};
use super::{Geometry, Planner, Request, loop_of};
use crate::read::nest::LoopId;
use crate::simd::CHUNK;
use crate::tile::order::{RUN, SPAN};
use crate::words::program::{Frame, ListId, Source};

/// The most bytes in a buffer that each piece fills. A few of them fit the first-level cache.
const STAGED_BYTES: usize = 8192;
/// The most elements in a piece that several steps pass over, and that should stay in that cache.
const REUSED: usize = 4096;
/// The most rows in a piece, if each has something of its own in scratch.
const MOST_ROWS: usize = 256;
/// Fewer positions than this leave too many lanes of a chunk idle.
const SHORT: usize = 16;

impl Planner<'_, '_> {
    /// Plans a program that has no product, and says whether it fits the scratch.
    pub(super) fn tile_elements(&mut self) -> bool {
        if self.request.program.lists.is_empty() {
            return self.tile_map();
        }
        self.lanes_across().is_some_and(|cols| self.tile_across(cols)) || self.tile_along()
    }

    pub(super) fn len(&self, id: LoopId) -> usize {
        self.loops[id].len
    }

    pub(super) fn step(&self, feed: &Feed, id: LoopId) -> Option<isize> {
        feed.walk.step(self.nest(), id)
    }

    /// The kept loop that is `place` from the innermost.
    fn inner(&self, place: usize) -> LoopId {
        self.outline.kept.iter().rev().nth(place).copied().unwrap_or(LoopId::UNIT)
    }

    fn lists(&self) -> impl Iterator<Item = LoopId> + use<> {
        (0..self.request.program.lists.len() as u8).map(|list| loop_of(ListId(list)))
    }

    /// A kept loop along which some operand is dense, though it is not along `cols`.
    fn crosswise(&self, cols: LoopId) -> Option<LoopId> {
        let is_dense = |feed: &Feed, id: LoopId| {
            self.loops[id].dims.last().is_some_and(|&dim| feed.walk.stride(dim).abs() == 1)
        };
        let moves = |feed: &&Feed| {
            feed.is_data() && self.step(feed, cols) != Some(0) && !is_dense(feed, cols)
        };
        self.feeds
            .iter()
            .filter(moves)
            .find_map(|feed| self.outline.kept.iter().copied().find(|&id| is_dense(feed, id)))
    }

    /// Lengthens the innermost kept loop with those outside it, while it is short. A longer one is
    /// lengthened too if that saves its short chunks, and only repeats what is then staged. Gives the
    /// length that pieces should be a multiple of for that.
    fn lengthen_rows(&mut self) -> usize {
        let mut grain = CHUNK;
        while self.outline.kept.len() > 1 {
            let (inner, outer) = (self.inner(0), self.inner(1));
            let (len, dim) = (self.len(inner), self.loops[inner].dims[0]);
            let repeats = |feed: &Feed| {
                let outer = self.loops[outer].dims[0];
                feed.walk.stride(outer) == 0
                    || feed.walk.continues(outer, dim, self.lens[dim.index()])
            };
            let only_repeats = len < 4 * CHUNK
                && len % CHUNK != 0
                && self.len(outer) >= CHUNK
                && self.feeds.iter().all(repeats);
            if !only_repeats && len >= SHORT {
                break;
            }
            grain = if only_repeats {
                len * (CHUNK >> len.trailing_zeros().min(CHUNK.ilog2()))
            } else {
                CHUNK
            };
            self.flatten_innermost();
        }
        grain
    }

    /// Makes the loop that best fills a tile with the innermost one the next outside it.
    fn choose_rows(&mut self) -> (LoopId, LoopId) {
        let (cols, next) = (self.inner(0), self.inner(1));
        let others = self.outline.kept.iter().copied().filter(|&id| id != cols);
        let longest = others
            .max_by_key(|&id| self.len(id))
            .filter(|_| self.len(next) * self.len(cols) < 4 * CHUNK);
        let rows = self.crosswise(cols).or(longest).unwrap_or(next);
        self.make_innermost(rows);
        self.make_innermost(cols);
        (rows, cols)
    }

    /// Sets a loop's piece to at most `most`, in whole `grain`s unless it is the whole loop.
    pub(super) fn set_piece(&mut self, id: LoopId, most: usize, grain: usize) {
        let own = &mut self.loops[id];
        own.piece =
            if own.len <= most.max(grain) { own.len.max(1) } else { (most / grain).max(1) * grain };
    }

    /// Halves the pieces of these loops, each in turn as far as its grain, until the scratch fits.
    pub(super) fn shrink(&mut self, loops: &[(LoopId, usize)]) -> bool {
        while !self.lay_out() {
            let Some(&(id, grain)) =
                loops.iter().find(|&&(id, grain)| self.loops[id].piece > grain)
            else {
                return false;
            };
            self.set_piece(id, self.loops[id].piece.next_power_of_two() / 2, grain);
        }
        true
    }

    fn staged(&self) -> impl Iterator<Item = &Feed> {
        self.feeds.iter().filter(|feed| feed.is_staged)
    }

    fn tile_map(&mut self) -> bool {
        let grain = self.lengthen_rows();
        let (rows, cols) = self.choose_rows();
        self.geometries[0] = Geometry { rows, cols, taps: LoopId::UNIT };
        self.classify_feeds();
        let bytes_per_chunk = |feed: &Feed| match feed.lanes {
            Lanes::Each => feed.dtype().bytes_for(CHUNK).max(CHUNK),
            Lanes::OnePerChunk => 4,
            Lanes::One | Lanes::Copies => 0,
        };
        let (mut most_rows, mut most_cols) = (usize::MAX, usize::MAX);
        if let Some(chunks) =
            STAGED_BYTES.checked_div(self.staged().map(bytes_per_chunk).max().unwrap_or(0))
        {
            let least_rows =
                if self.crosswise(cols).is_some() { self.len(rows).min(32) } else { 1 };
            most_cols = self.len(cols).min(chunks * CHUNK / least_rows);
            if self.staged().any(|feed| feed.moves[0] && bytes_per_chunk(feed) != 0) {
                most_rows = chunks / most_cols.div_ceil(CHUNK);
            }
        }
        if self.staged().any(|feed| feed.moves[0]) {
            most_rows = most_rows.min(MOST_ROWS / 2);
        }
        self.set_piece(rows, most_rows, 1);
        self.set_piece(cols, most_cols, grain);
        let fits = self.shrink(&[(rows, 1), (cols, CHUNK)]);
        self.outline.way = self.choose_way(rows, cols);
        fits
    }

    fn choose_way(&self, rows: LoopId, cols: LoopId) -> Way {
        let Some(output) = self
            .feeds
            .iter()
            .find(|feed| feed.is_output())
            .filter(|_| self.request.program.outputs() == 1)
        else {
            return Way::Tile;
        };
        let is_fixed = |feed: &&Feed| matches!(feed.lanes, Lanes::One | Lanes::Copies);
        let (mut moving, mut fixed) = (
            self.feeds.iter().filter(|feed| !is_fixed(feed) && !feed.is_output()),
            self.feeds.iter().filter(is_fixed),
        );
        let tables = if fixed.clone().any(|feed| feed.moves[0]) { self.len(rows) } else { 1 };
        let is_shared = |feed: &Feed| {
            self.outline.kept.iter().all(|&id| id == rows || self.step(feed, id) == Some(0))
        };
        let input = moving.next().filter(|feed| {
            feed.is_data()
                && moving.next().is_none()
                && tables <= MAX_TABLES.min(self.loops[rows].piece)
                && fixed.all(is_shared)
        });
        let elements = self.outline.kept.iter().map(|&id| self.len(id)).product();
        let row = if output.is_staged { 0 } else { self.loops[cols].piece };
        Way::choose(
            input.map(|feed| (feed.id, feed.dtype(), tables)),
            (output.id, output.dtype()),
            elements,
            row,
        )
    }

    /// The kept loop to take lanes from, if the lists are better run across rows than along them.
    fn lanes_across(&self) -> Option<LoopId> {
        let list = loop_of(ListId(0));
        let rows: usize = self.outline.kept.iter().map(|&id| self.len(id)).product();
        match self.crosswise(list) {
            Some(cols) if self.len(cols) >= SHORT => Some(cols),
            _ => (self.len(list) < SHORT - 4 && rows >= SHORT).then(|| self.inner(0)),
        }
    }

    fn set_geometries(&mut self, of: impl Fn(Option<LoopId>) -> Geometry) {
        for (geometry, frame) in self.geometries.iter_mut().zip(self.request.program.frames) {
            *geometry = of(frame.list().map(loop_of));
        }
        self.classify_feeds();
    }

    /// Whether a piece passes through scratch or is read again, and so should fit the nearest cache.
    fn is_reused(&self) -> bool {
        let program = self.request.program;
        let passes = program.steps.iter().filter(|step| {
            matches!(program.frames[step.frame], Frame::Fold(_)) && step.guard.is_none()
        });
        passes.count() > 1
            || self.staged().any(|feed| feed.lanes == Lanes::Each && feed.moves != [false; 2])
    }

    fn tile_across(&mut self, cols: LoopId) -> bool {
        self.make_innermost(cols);
        self.lengthen_rows();
        let (rows, cols) = self.choose_rows();
        self.set_geometries(|list| Geometry { rows, cols, taps: list.unwrap_or(LoopId::UNIT) });
        self.lists().for_each(|list| self.set_piece(list, RUN, RUN));
        let lanes = if self.is_reused() {
            REUSED / self.loops[loop_of(ListId(0))].piece
        } else {
            usize::MAX
        }
        .min(REUSED / 2);
        self.set_piece(cols, lanes, CHUNK);
        self.set_piece(rows, lanes / self.loops[cols].piece.next_multiple_of(CHUNK), 1);
        self.shrink(&[(rows, 1), (cols, CHUNK)])
    }

    /// A row that is too long for scratch would be computed twice, unless an output can hold it.
    fn keep_temp_in_output(&mut self) -> Option<()> {
        let Request { program, operands, working_type, .. } = self.request;
        let mut temps = program.temps.iter().enumerate().filter(|(_, temp)| temp.has_list);
        let ((number, temp), None) = (temps.next()?, temps.next()) else { return None };
        let frame = program.streams[temp.writer].frame;
        let suits = |feed: &&Feed| {
            feed.is_output()
                && !feed.is_staged
                && feed.stream.frame == frame
                && feed.walk.dtype == working_type
        };
        let output =
            *self.feeds.iter().find(suits).filter(|_| operands.iter().all(|raw| !raw.may_alias))?;
        for feed in self.feeds.iter_mut() {
            if matches!(feed.source, Source::Temp(own) if own.index() == number) {
                *feed = Feed { id: feed.id, stream: feed.stream, ..output };
            }
        }
        self.outline.lasting =
            1 << (2 * program.steps.iter().position(|step| step.streams.contains(&temp.writer))?);
        Some(())
    }

    fn tile_along(&mut self) -> bool {
        let list = loop_of(ListId(0));
        let crosswise = self.crosswise(list);
        self.make_innermost(crosswise.unwrap_or(self.inner(0)));
        self.lengthen_rows();
        self.outline.kept.iter().for_each(|&id| self.loops[id].piece = 1);
        let (rows, unit) = (self.inner(0), LoopId::UNIT);
        self.set_geometries(|list| {
            list.map_or(Geometry { rows: unit, cols: rows, taps: unit }, |cols| Geometry {
                rows,
                cols,
                taps: unit,
            })
        });
        if self.len(list) > SPAN {
            self.keep_temp_in_output();
        }
        let is_buffered = self.outline.lasting == 0
            && self.request.program.temps.iter().any(|temp| temp.has_list)
            || self.staged().any(|feed| feed.lanes == Lanes::Each);
        let least_rows =
            crosswise.map_or(1, |_| self.len(rows).min(REUSED / RUN).next_power_of_two());
        let most = if is_buffered && self.len(list) * least_rows > SPAN {
            REUSED / least_rows
        } else {
            SPAN
        };
        self.lists().for_each(|list| self.set_piece(list, most, RUN));
        let elements = if self.is_reused() { REUSED } else { SPAN };
        let most_rows = elements / self.loops[list].piece.next_multiple_of(CHUNK);
        // A last piece of a few rows is not worth its overhead.
        let pieces = (self.len(rows) / most_rows.clamp(least_rows, MOST_ROWS)).max(1);
        let even = self.len(rows).div_ceil(pieces);
        self.set_piece(
            rows,
            if pieces < 3 { even } else { most_rows.clamp(least_rows, MOST_ROWS) },
            1,
        );
        let mut loops = [(rows, 1); 9];
        loops[1..].iter_mut().zip(self.lists()).for_each(|(place, list)| *place = (list, RUN));
        self.shrink(&loops)
    }
}
