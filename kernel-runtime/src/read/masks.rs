//! Writes the masks of a tile: a bit for each position, which is set if the position is inside.

use super::nest::DimId;
use super::picking::{Bound, MOST_BOUNDS};
use super::{LoopRange, Reader};
use crate::tile::Interior;
use crate::types::order::RUN;
use crate::types::scratch::IS_SMALL;
use arrayvec::ArrayVec;
use core::ops::Range;

const WORD_BITS: usize = u32::BITS as usize;

/// The dims that the rows and the lanes of a tile run along. A mask that all rows or all lanes share
/// lacks that one.
#[derive(Clone, Copy)]
struct TileDims {
    row: Option<DimId>,
    lane: Option<DimId>,
}

impl Reader<'_> {
    /// Clears the bit of each position that is outside, in a tile of rows, taps and lanes. The pitches
    /// count bits, and those of the rows and the taps are whole words.
    pub(crate) fn clear_outside(&self, ranges: [LoopRange; 3], words: &mut [u32]) -> Interior {
        let [rows, _, lanes] = ranges;
        let row_words = rows.pitch / WORD_BITS;
        match self.plain_bounds(ranges) {
            Some((bounds, TileDims { row: Some(dim), lane: None })) if lanes.len == WORD_BITS => {
                return self.clear_whole_words(bounds, ranges, dim, words);
            }
            Some((bounds, dims)) => {
                bounds.iter().for_each(|bound| self.clear_beyond(bound, ranges, dims, words))
            }
            None => self.clear_by_areas(ranges, words),
        }
        Interior::of_rows(first_whole_rows(words, row_words))
    }

    fn clear_by_areas(&self, ranges: [LoopRange; 3], words: &mut [u32]) {
        self.each_area_outside(&ranges, &mut |area| {
            area.each_rectangle_there(&mut |bits, rows, cols| {
                // A dense row of bits is cleared as one range.
                let (count, len) = if bits.col == 1 { (1, cols) } else { (cols, 1) };
                for (row, col) in (0..rows).flat_map(|row| (0..count).map(move |col| (row, col))) {
                    let first = bits.from(row, col).offset as usize;
                    clear_bits(words, first, first + len);
                }
            });
        });
    }

    /// The bounds and the dims of a tile, if nothing else decides what is inside, and its rows and its
    /// lanes are each one dim or none. Cutting it into boxes would take several times as long.
    fn plain_bounds(&self, [rows, _, lanes]: [LoopRange; 3]) -> Option<(&[Bound], TileDims)> {
        let (picking, _) = self.picking.filter(|_| !IS_SMALL)?;
        let [row_dims, lane_dims] = [rows, lanes].map(|range| &*self.nest.loops[range.id].dims);
        let suits = row_dims.len().max(lane_dims.len()) <= 1
            && picking.lookups.is_empty()
            && picking.borders().next().is_none();
        let dims = TileDims { row: row_dims.first().copied(), lane: lane_dims.first().copied() };
        suits.then_some((&picking.bounds, dims))
    }

    /// Calls `visit` with each tap and the rows at which it is inside, which run along `row_dim`.
    fn each_tap(
        &self,
        bounds: &[Bound],
        ranges @ [rows, taps, _]: [LoopRange; 3],
        row_dim: DimId,
        visit: &mut dyn FnMut(usize, Range<usize>),
    ) {
        let mut indices = self.indices_at(ranges.map(|range| (range.id, range.start)));
        let slopes: ArrayVec<_, MOST_BOUNDS> =
            bounds.iter().map(|bound| bound.position.slope(row_dim)).collect();
        for tap in 0..taps.len {
            let mut inside = 0..rows.len;
            for (bound, &slope) in bounds.iter().zip(&slopes) {
                let first = bound.position.at(&indices);
                let (start, end) = match slope {
                    0 => (0, if (0..bound.len).contains(&first) { rows.len } else { 0 }),
                    // These need no division.
                    1 => bound.steps_inside((first, first), 1, rows.len),
                    2 => bound.steps_inside((first, first), 2, rows.len),
                    slope => bound.steps_inside((first, first), slope, rows.len),
                };
                inside = inside.start.max(start)..inside.end.min(end);
            }
            visit(tap, inside);
            self.nest.step(taps.id, &mut indices);
        }
    }

    /// Clears the masks of a tile whose lanes are all inside or all outside, as the channels of a pixel are. At the
    /// top of an image many taps are outside for every row, so the rows start as copies of the first.
    fn clear_whole_words(
        &self,
        bounds: &[Bound],
        ranges @ [rows, taps, _]: [LoopRange; 3],
        row_dim: DimId,
        words: &mut [u32],
    ) -> Interior {
        let (row_words, tap_words) = (rows.pitch / WORD_BITS, taps.pitch / WORD_BITS);
        let (mut first_read, mut last_read, mut read) = (taps.len, 0, 0);
        let mut whole = (0, rows.len);
        let mut taps_inside = ArrayVec::<_, RUN>::new();
        self.each_tap(bounds, ranges, row_dim, &mut |tap, inside| {
            if inside.is_empty() {
                words[tap * tap_words] = 0;
            } else {
                (first_read, last_read, read) = (first_read.min(tap), tap, read + 1);
                whole = (whole.0.max(inside.start), whole.1.min(inside.end));
                taps_inside.push((tap, inside));
            }
        });
        let mut done = if read == taps.len { rows.len } else { 1 };
        while done < rows.len {
            let more = done.min(rows.len - done);
            words.copy_within(..more * row_words, done * row_words);
            done += more;
        }
        for (tap, inside) in &taps_inside {
            let outside = (0..inside.start).chain(inside.end..rows.len);
            outside.for_each(|row| words[tap * tap_words + row * row_words] = 0);
        }
        let whole_if = |is_so: bool| if is_so && whole.0 < whole.1 { whole } else { (0, 0) };
        Interior {
            whole_rows: whole_if(read == taps.len),
            read_taps: (first_read, last_read + 1),
            rows_of_read_taps: whole_if(first_read + read == last_read + 1),
        }
    }

    /// Clears the bits that are beyond a bound. Those inside are one range of each line of lanes.
    fn clear_beyond(
        &self,
        bound: &Bound,
        [rows, taps, lanes]: [LoopRange; 3],
        dims: TileDims,
        words: &mut [u32],
    ) {
        let row_slope = dims.row.map_or(0, |dim| bound.position.slope(dim));
        let lane_slope = dims.lane.map_or(0, |dim| bound.position.slope(dim));
        let mut indices = self.indices_at([rows, taps, lanes].map(|range| (range.id, range.start)));
        for tap in 0..taps.len {
            let in_first_row = bound.position.at(&indices);
            self.nest.step(taps.id, &mut indices);
            // The rows that are wholly inside are neighbours, and all but a few of a window's.
            let is_whole = |&row: &usize| {
                let first = in_first_row + row_slope * row as isize;
                let last = first + lane_slope * (lanes.len as isize - 1);
                (0..bound.len).contains(&first) && (0..bound.len).contains(&last)
            };
            // Rows that the position does not move along are all inside, or none is.
            let searched = if row_slope == 0 { 1 } else { rows.len };
            let before = (0..searched).find(is_whole).unwrap_or(rows.len);
            let after = (before..rows.len).rfind(is_whole).map_or(before, |last| last + 1);
            let (first_word, row_words) = (tap * taps.pitch / WORD_BITS, rows.pitch / WORD_BITS);
            for row in (0..before).chain(after..rows.len) {
                let first = in_first_row + row_slope * row as isize;
                let (start, end) = match lane_slope {
                    0 => (0, 0),
                    // These need no division.
                    1 => bound.steps_inside((first, first), 1, lanes.len),
                    -1 => bound.steps_inside((first, first), -1, lanes.len),
                    _ => bound.steps_inside((first, first), lane_slope, lanes.len),
                };
                let line = &mut words[first_word + row * row_words..];
                clear_bits(line, 0, start);
                clear_bits(line, end, lanes.len);
            }
        }
    }
}

/// The start and the end of the first rows that are inside throughout. With no `row_words`, all rows are alike.
fn first_whole_rows(words: &[u32], row_words: usize) -> (usize, usize) {
    let is_whole = |row: &[u32]| row.iter().fold(u32::MAX, |all, word| all & word) == u32::MAX;
    if row_words == 0 {
        return (0, if is_whole(words) { usize::MAX } else { 0 });
    }
    let start = words.chunks(row_words).take_while(|row| !is_whole(row)).count();
    (start, start + words.chunks(row_words).skip(start).take_while(|row| is_whole(row)).count())
}

/// Clears the bits from `start` up to `end`.
#[inline]
fn clear_bits(words: &mut [u32], start: usize, end: usize) {
    if start >= end {
        return;
    }
    let before_start = !(u32::MAX << (start % WORD_BITS));
    let after_end = !(u32::MAX >> (WORD_BITS - 1 - (end - 1) % WORD_BITS));
    match &mut words[start / WORD_BITS..end.div_ceil(WORD_BITS)] {
        [] => {}
        [word] => *word &= before_start | after_end,
        [first, between @ .., last] => {
            *first &= before_start;
            between.fill(0);
            *last &= after_end;
        }
    }
}
