//! Points the ports at the present piece, through the buffers of the feeds that are staged.
//!
//! A buffer that already holds what a piece needs is not filled again.

use super::runner::Runner;
use crate::dot::Factor;
use crate::plan::feed::{Feed, Lanes};
use crate::read::nest::{Array, LoopId};
use crate::read::{Reader, Stretch};
use crate::simd::CHUNK;
use crate::tile::{Cursor, PortArrays};
use crate::words::program::{Source, StreamId};

/// What a buffer holds: an offset, and the start and the length of each stretch.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) struct Held(isize, [(usize, usize); 3]);

impl<'a> Runner<'a> {
    /// Sets all of each port that no piece changes.
    pub(super) fn connect_ports(&mut self) {
        for feed in self.plan.feeds {
            let (dtype, port) = (feed.dtype(), &mut self.ports[feed.id.index()]);
            let chunk = match feed.lanes {
                Lanes::Each => dtype.bytes_for(CHUNK) as isize,
                Lanes::OnePerChunk => 4,
                Lanes::One | Lanes::Copies => 0,
            };
            let mut cursor = Cursor {
                row: dtype.byte_of(feed.steps[0]),
                chunk,
                ..Cursor::fixed(core::ptr::null::<u8>())
            };
            if feed.taps.bytes != 0 {
                let len = feed.taps.bytes as usize / size_of::<isize>();
                let taps = self.scratch.region(feed.taps).items::<isize>(len);
                // SAFETY: the buffer has an aligned place for each tap.
                (0..len).for_each(|i| unsafe {
                    taps.add(i).write(dtype.byte_of(feed.steps[1]) * i as isize)
                });
                cursor.taps = taps;
            }
            if feed.is_staged {
                let buffer = self.scratch.region(feed.buffer);
                // Lanes past a row's end read parameters too, and a nibble shares its byte.
                if feed.lanes == Lanes::Each && feed.array != Array::Elements || dtype.bits() == 4 {
                    buffer.fill(
                        feed.buffer.bytes as usize / 4,
                        if feed.array == Array::Scales { 1.0_f32 } else { 0.0 },
                    );
                }
                cursor.at = buffer.at(0, 0);
            }
            match (feed.array, feed.source) {
                (Array::Elements, Source::Operand(access)) => {
                    let raw = &self.call.request.operands[access.operand.index()];
                    ((port.scale, port.zero), port.data) = (raw.shared_parameters(), cursor);
                    port.ties_away = raw.quant.as_ref().is_some_and(|quant| quant.ties_away);
                }
                (Array::Elements, Source::Temp(temp)) if !feed.is_staged => {
                    let place = &self.plan.temps[temp.index()];
                    let plane = place
                        .plane
                        .filter(|_| feed.stream.is_written)
                        .map_or(0, |plane| dtype.bytes_for(plane));
                    let at = self
                        .scratch
                        .region(place.region)
                        .at(dtype.bytes_for(place.first) + plane, 0);
                    port.data = Cursor { at, ..cursor };
                }
                (Array::Elements, _) => port.data = cursor,
                (Array::Scales, _) => {
                    const NONE: &[i32; CHUNK] = &[0; CHUNK];
                    port.arrays = Some(PortArrays {
                        scales: cursor,
                        zeros: Cursor::fixed(NONE),
                        by_element: feed.lanes == Lanes::Each,
                    });
                }
                (Array::Zeros, _) => {
                    port.arrays.iter_mut().for_each(|arrays| arrays.zeros = cursor)
                }
            }
        }
    }

    #[inline]
    pub(super) fn origin(&self, feed: &Feed) -> *mut u8 {
        match feed.source {
            Source::Operand(access) => {
                feed.array.origin(&self.call.request.operands[access.operand.index()])
            }
            Source::Index(_) => core::ptr::null_mut(),
            Source::Temp(temp) => {
                let place = &self.plan.temps[temp.index()];
                self.scratch.region(place.region).at(feed.walk.dtype.bytes_for(place.first), 0)
            }
        }
    }

    #[inline]
    pub(super) fn reader(&self, feed: usize) -> Reader<'_> {
        let (origin, feed) = (self.origins[feed], &self.plan.feeds[feed]);
        let digits = if feed.is_temp() { &[][..] } else { &*self.digits };
        // SAFETY: the plan's walks stay within the operands, or within their temps.
        unsafe { Reader::new(self.call.cpu, self.plan.nest, digits, &feed.walk, origin) }
    }

    pub(super) fn factor(&self, stream: StreamId) -> Factor<'_> {
        let (mut feeds, access) = (self.plan.feeds_of(stream), self.program.access(stream));
        let raw =
            &self.call.request.operands[access.expect("a product takes operands").operand.index()];
        let elements = self.reader(feeds.start);
        let [_, scales, zeros] = [(); 3].map(|()| feeds.next().map(|feed| self.reader(feed)));
        Factor { elements, scales, zeros, raw }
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
            let at = match feed.is_staged {
                true if is_used => self.stage(i),
                false if !feed.is_temp() => self.origins[i]
                    .wrapping_offset(feed.walk.dtype.byte_of(feed.walk.offset_at(self.digits))),
                _ => continue,
            };
            let port = &mut self.ports[stream.index()];
            match (feed.array, &mut port.arrays) {
                (Array::Scales, Some(arrays)) => arrays.scales.at = at,
                (Array::Zeros, Some(arrays)) => arrays.zeros.at = at,
                _ => port.data.at = at,
            }
        }
    }

    /// Makes a feed's buffer hold the present piece, unless it is written, and gives its address.
    #[inline(never)]
    fn stage(&mut self, i: usize) -> *mut u8 {
        let feed = &self.plan.feeds[i];
        let buffer = self.scratch.region(feed.buffer);
        if !feed.is_output() {
            let (reader, stretches) = (self.reader(i), self.stretches(feed));
            let wanted = Held(
                reader.offset_outside(&stretches),
                stretches.map(|stretch| (stretch.start, stretch.len)),
            );
            if self.held[i] != wanted || feed.is_temp() {
                reader.fill(&stretches, buffer, feed.dtype());
                self.held[i] = wanted;
            }
        }
        buffer.at(0, 0)
    }

    /// Moves what a tile function wrote to a stream's buffer to its place in the output.
    #[inline]
    pub(super) fn write_back(&self, stream: StreamId) {
        let i = self.plan.feeds_of(stream).start;
        let feed = &self.plan.feeds[i];
        if feed.is_staged && feed.stream.is_written {
            self.reader(i).write_back(&self.stretches(feed), self.scratch.region(feed.buffer));
        }
    }
}
