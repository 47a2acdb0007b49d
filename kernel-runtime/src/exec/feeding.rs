//! Points the ports at the present piece, through the buffers of the feeds that are staged.
//!
//! A buffer that already holds what a piece needs is not filled again.

use super::runner::{Piece, Runner};
use super::turning::Copied;
use crate::plan::feed::{Feed, Lanes, Picks};
use crate::read::gather::OffsetList;
use crate::read::nest::{Array, DimSet, LoopId, MAX_DIMS};
use crate::read::{Identity, Reader, Stretch};
use crate::simd::CHUNK;
use crate::tile::{Cursor, Picked, PortArrays};
use crate::words::program::{Source, StreamId};
use crate::words::scratch::IS_SMALL;
use arrayvec::ArrayVec;

#[derive(Clone, Copy)]
pub(super) struct FeedState {
    /// The address that the walk of an operand counts from.
    pub(super) origin: *mut u8,
    /// What its buffer holds, and the piece that its uneven taps are of.
    buffer: Option<(Identity, [Piece; 3])>,
    taps: Piece,
    pub(super) turned: Copied,
}

impl FeedState {
    pub(super) const NEW: Self =
        Self { origin: core::ptr::null_mut(), buffer: None, taps: (0, 0), turned: Copied::NOTHING };
}

/// What the words of a feed with picks are for, and its offsets of rows.
#[derive(Clone, Copy, Default)]
pub(super) struct PickState {
    words: Option<(Identity, [usize; 3])>,
    row_offsets: (u64, usize),
}

impl Runner<'_> {
    pub(super) fn find_origins(&mut self) {
        for (feed, state) in self.plan.feeds.iter().zip(&mut *self.feeds) {
            if let Some(operand) = feed.source.operand() {
                state.origin = feed.array.origin(&self.call.request.operands[operand.index()]);
            }
        }
    }

    /// Sets all of each port that no piece changes.
    pub(super) fn connect_ports(&mut self) {
        for feed in self.plan.feeds {
            let (dtype, port) = (feed.dtype, &mut self.ports[feed.id.index()]);
            let chunk = match feed.lanes {
                Lanes::Each => dtype.bytes_for(CHUNK) as isize,
                Lanes::OnePerChunk => 4,
                Lanes::One | Lanes::Copies => 0,
            };
            let mut cursor = Cursor {
                row: feed.bytes_to(feed.steps[0]),
                chunk,
                ..Cursor::fixed(core::ptr::null::<u8>())
            };
            if feed.taps.bytes != 0 {
                let len = feed.taps.bytes as usize / size_of::<isize>();
                let taps = self.scratch.region(feed.taps).items::<isize>(len);
                // SAFETY: the buffer has an aligned place for each tap.
                (0..len).for_each(|i| unsafe {
                    taps.add(i).write(feed.bytes_to(feed.steps[1]) * i as isize)
                });
                cursor.taps = taps;
            }
            if feed.is_staged {
                let buffer = self.scratch.region(feed.buffer);
                // Lanes that are outside or past a row's end read parameters too, and a nibble shares its byte.
                if feed.array != Array::Elements
                    && (feed.lanes == Lanes::Each || feed.picks.is_some())
                    || dtype.bits() == 4
                {
                    buffer.fill(
                        feed.buffer.bytes as usize / 4,
                        if feed.array == Array::Scales { 1.0_f32 } else { 0.0 },
                    );
                }
                cursor.at = buffer.at(0, 0);
            }
            match feed.array {
                Array::Elements => port.data = cursor,
                Array::Scales => {
                    const NONE: &[i32; CHUNK] = &[0; CHUNK];
                    port.arrays = Some(PortArrays {
                        scales: cursor,
                        zeros: Cursor::fixed(NONE),
                        by_element: feed.lanes == Lanes::Each,
                    });
                }
                Array::Zeros => port.arrays.iter_mut().for_each(|arrays| arrays.zeros = cursor),
            }
            if let Some(raw) =
                feed.source.operand().map(|operand| &self.call.request.operands[operand.index()])
            {
                (port.scale, port.zero) = raw.shared_parameters();
                port.ties_away = raw.quant.as_ref().is_some_and(|quant| quant.ties_away);
            }
            if let Some(picks) = self.plan.picks_of(feed).filter(|picks| picks.port.bytes != 0) {
                let [words, offsets] = [picks.words, picks.row_offsets].map(|region| {
                    (region.bytes != 0).then(|| self.scratch.region(region).at(0, 0).cast_const())
                });
                let picked = Picked {
                    words: words.map_or(Picked::INSIDE.words, <*const u8>::cast),
                    steps: words.map_or([0; 3], |_| picks.steps),
                    row_offsets: offsets.unwrap_or_default().cast(),
                    otherwise: picks.otherwise.unwrap_or(0.0),
                    ..Picked::INSIDE
                };
                self.scratch.region(picks.port).fill(1, picked);
                if !IS_SMALL && picks.listed.bytes != 0 {
                    self.scratch.region(picks.listed).fill(1, OffsetList::NOTHING);
                }
                port.picked = self.scratch.region(picks.port).items(1);
            }
        }
    }

    /// Points the ports of a straight plan at the temps that they read in place, once and for all.
    pub(super) fn fix_temps(&mut self) {
        for feed in self.plan.feeds.iter().filter(|feed| !feed.is_staged) {
            if let Some(at) = self.in_temp(feed) {
                self.ports[feed.id.index()].data.at = at;
            }
        }
    }

    /// The address of a temp at the present pieces.
    #[inline]
    fn in_temp(&self, feed: &Feed) -> Option<*mut u8> {
        let Source::Temp(temp) = feed.source else { return None };
        Some(self.scratch.region(self.plan.temps[temp.index()].region).at(self.offset_in(temp), 0))
    }

    /// The address of an operand's feed at the present pieces, with what its lookups add.
    #[inline]
    pub(super) fn address_of(&self, i: usize, looked_up: isize) -> *mut u8 {
        let walk = &self.plan.feeds[i].walk;
        self.feeds[i]
            .origin
            .wrapping_offset(walk.dtype.byte_of(walk.offset_at(self.digits) + looked_up))
    }

    #[inline]
    pub(super) fn reader(&self, i: usize) -> Reader<'_> {
        let feed = &self.plan.feeds[i];
        let (digits, origin) =
            self.in_temp(feed).map_or((Some(&*self.digits), self.feeds[i].origin), |at| (None, at));
        // SAFETY: what is inside of the plan's walks stays within the operands, or within their temps.
        let mut reader =
            unsafe { Reader::new(self.call.cpu, &self.plan.nest, digits, &feed.walk, origin) };
        reader.picking = self.plan.picks_of(feed).map(|picks| &picks.picking).zip(self.scope);
        reader
    }

    /// The stretches of the present piece that a feed's buffer holds.
    fn stretches(&self, feed: &Feed) -> [Stretch; 3] {
        let geometry = self.plan.geometry(feed.stream.frame);
        let outer = |i: usize, id: LoopId| {
            if feed.moves[i] {
                self.piece(id).pitch(feed.steps[i] as usize)
            } else {
                Stretch::repeat(1)
            }
        };
        let mut cols = self.piece(geometry.cols);
        let lanes = match feed.lanes {
            Lanes::Each if feed.picks.is_some() || feed.is_temp() => cols,
            Lanes::Each => {
                // Rows that only repeat hold the same elements from any start that is alike.
                let dims = self.plan.nest.loops[cols.id]
                    .dims
                    .iter()
                    .skip_while(|&&dim| feed.walk.stride(dim) == 0);
                cols.start %= dims.map(|dim| self.plan.nest.lens[dim.index()]).product::<usize>();
                cols
            }
            Lanes::OnePerChunk => cols.in_units(CHUNK),
            Lanes::One => Stretch::repeat(1),
            Lanes::Copies => Stretch::repeat(CHUNK),
        };
        [outer(0, geometry.rows), outer(1, geometry.taps), lanes]
    }

    /// Points a stream's port at the present piece. Only if it `is_used` is a buffer filled.
    #[inline(always)]
    pub(super) fn point(&mut self, stream: StreamId, is_used: bool) {
        for i in self.plan.feeds_of(stream) {
            let feed = &self.plan.feeds[i];
            if self.is_straight && feed.is_temp() && !feed.is_staged && !feed.has_uneven_taps {
                return;
            }
            let looked_up = match self.plan.picks_of(feed) {
                Some(picks) if feed.array == Array::Elements => self.point_picks(i, picks),
                _ => 0,
            };
            if feed.has_uneven_taps {
                self.point_taps(i);
            }
            let at = match (feed.is_staged, feed.turned.filter(|_| !IS_SMALL)) {
                (false, None) => {
                    self.in_temp(feed).unwrap_or_else(|| self.address_of(i, looked_up))
                }
                _ if !is_used => continue,
                (_, Some(turned)) => self.turn(i, turned, looked_up),
                (true, None) => self.stage(i),
            };
            let port = &mut self.ports[stream.index()];
            match (feed.array, &mut port.arrays) {
                (Array::Scales, Some(arrays)) => arrays.scales.at = at,
                (Array::Zeros, Some(arrays)) => arrays.zeros.at = at,
                _ => port.data.at = at,
            }
        }
    }

    #[inline(never)]
    fn point_taps(&mut self, i: usize) {
        let (feed, nest) = (&self.plan.feeds[i], self.plan.nest);
        let Stretch { id, start, len, .. } = self.piece(self.plan.geometry(feed.stream.frame).taps);
        if core::mem::replace(&mut self.feeds[i].taps, (start, len)) != (start, len) {
            let offset = |position| {
                nest.digits(id, position)
                    .map(|(dim, digit)| feed.walk.reach(dim, digit))
                    .sum::<isize>()
            };
            let taps = self.scratch.region(feed.taps).items::<isize>(len);
            // SAFETY: the buffer has an aligned place for each tap.
            (0..len).for_each(|tap| unsafe {
                taps.add(tap).write(feed.bytes_to(offset(start + tap) - offset(start)))
            });
        }
    }

    /// Writes the words of a feed and the offsets of its rows, and gives what the other lookups add.
    #[inline(never)]
    fn point_picks(&mut self, i: usize, picks: &Picks) -> isize {
        let (feed, nest) = (&self.plan.feeds[i], self.plan.nest);
        let (geometry, number, picking) = (
            self.plan.geometry(feed.stream.frame),
            feed.picks.map_or(0, usize::from),
            &picks.picking,
        );
        if picks.words.bytes != 0 {
            let side = |step: usize, id: LoopId, pitch: usize, otherwise: usize| {
                if picks.steps[step] == 0 {
                    Stretch::repeat(otherwise)
                } else {
                    self.piece(id).pitch(pitch)
                }
            };
            let stretches = [
                side(0, geometry.rows, CHUNK * picks.steps[0], 1),
                side(1, geometry.taps, CHUNK * picks.steps[1], 1),
                side(2, geometry.cols, 1, CHUNK),
            ];
            let reader = self.reader(i);
            let wanted = Some((
                reader.identity(&stretches).of_picks(),
                stretches.map(|stretch| stretch.len),
            ));
            if self.picks[number].words != wanted {
                let (words, len) =
                    (self.scratch.region(picks.words), picks.words.bytes as usize / 4);
                words.fill(len, u32::MAX);
                // SAFETY: the words have just been written, and nothing else refers to them.
                let words = unsafe { core::slice::from_raw_parts_mut(words.items(len), len) };
                reader.clear_outside(&stretches, words);
                let whole_rows = Picked::find_whole_rows(words, picks.steps[0]);
                // SAFETY: `connect_ports` has written it, and nothing refers to it now.
                unsafe {
                    (*self.scratch.region(picks.port).items::<Picked>(1)).whole_rows = whole_rows
                };
                self.picks[number].words = wanted;
            }
        }
        let Some(scope) = self.scope.filter(|_| feed.is_data() && !feed.is_staged) else {
            return 0;
        };
        let lookups = |by_row: bool| {
            picking
                .lookups
                .iter()
                .filter(move |lookup| lookup.dims.meets(&nest.loops[geometry.rows]) == by_row)
        };
        // What is outside is masked, or else has been refused.
        let offset = |by_row: bool, digits: &[usize]| {
            lookups(by_row)
                .filter_map(|lookup| picking.look_up(lookup, scope, nest, digits))
                .sum::<isize>()
        };
        let (rows, dims) = (
            self.piece(geometry.rows),
            lookups(true).fold(DimSet::default(), |dims, lookup| dims.with(lookup.dims)),
        );
        let wanted = (
            nest.number(
                dims.with(DimSet::of(nest.loops[rows.id].dims.iter().copied())),
                self.digits,
            ),
            rows.len,
        );
        if picks.row_offsets.bytes != 0
            && core::mem::replace(&mut self.picks[number].row_offsets, wanted) != wanted
        {
            let (offsets, mut digits) = (
                self.scratch.region(picks.row_offsets).items::<isize>(rows.len),
                ArrayVec::<_, MAX_DIMS>::from_iter(self.digits.iter().copied()),
            );
            for row in 0..rows.len {
                nest.digits(rows.id, rows.start + row)
                    .for_each(|(dim, digit)| digits[dim.index()] = digit);
                // SAFETY: the buffer has an aligned place for each row.
                unsafe { offsets.add(row).write(feed.bytes_to(offset(true, &digits))) }
            }
        }
        offset(false, self.digits)
    }

    /// Makes a feed's buffer hold the present piece, unless it is written, and gives its address.
    #[inline(never)]
    fn stage(&mut self, i: usize) -> *mut u8 {
        let feed = &self.plan.feeds[i];
        let buffer = self.scratch.region(feed.buffer);
        if feed.array != Array::Elements || !feed.stream.is_written {
            let (mut reader, stretches) = (self.reader(i), self.stretches(feed));
            if let Some(picks) = self.plan.picks_of(feed).filter(|picks| picks.listed.bytes != 0) {
                reader.listed = self.scratch.region(picks.listed).items(1);
            }
            let identity = match feed.source {
                Source::Temp(temp) => Identity::of_temp(
                    self.offset_in(temp),
                    self.shelves[self.program.temps[temp].shelf()].fills,
                ),
                _ => reader.identity(&stretches),
            };
            let wanted = Some((identity, stretches.map(|stretch| (stretch.start, stretch.len))));
            if self.feeds[i].buffer != wanted
                || matches!(feed.source, Source::Temp(temp) if self.program.temps[temp].has_list)
            {
                reader.fill(&stretches, buffer, feed.dtype, None);
                self.feeds[i].buffer = wanted;
            }
        }
        buffer.at(0, 0)
    }

    /// Moves what a tile function wrote to a stream's buffer to its place.
    #[inline]
    pub(super) fn write_back(&self, stream: StreamId) {
        let i = self.plan.feeds_of(stream).start;
        let feed = &self.plan.feeds[i];
        if feed.is_staged && feed.stream.is_written {
            self.reader(i).write_back(
                &self.stretches(feed),
                self.scratch.region(feed.buffer),
                feed.stream.field.into(),
            );
        }
    }
}
