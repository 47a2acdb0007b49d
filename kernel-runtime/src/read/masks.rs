//! Writes the masks of a tile: a bit for each position, which is set if the position is inside.

use super::nest::{DimId, MAX_DIMS};
use super::picking::Bound;
use super::{LoopRange, Reader};
use crate::types::scratch::IS_SMALL;
use arrayvec::ArrayVec;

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
    pub(crate) fn clear_outside(&self, ranges: [LoopRange; 3], words: &mut [u32]) {
        if !IS_SMALL && let Some((bounds, dims)) = self.plain_bounds(ranges) {
            return bounds.iter().for_each(|bound| self.clear_beyond(bound, ranges, dims, words));
        }
        self.each_area(&ranges, &mut |area, is_inside| {
            if !is_inside {
                area.each_rectangle_there(&mut |bits, rows, cols| {
                    // A dense row of bits is cleared as one range.
                    let (count, len) = if bits.col == 1 { (1, cols) } else { (cols, 1) };
                    for (row, col) in
                        (0..rows).flat_map(|row| (0..count).map(move |col| (row, col)))
                    {
                        let first = bits.from(row, col).offset as usize;
                        clear_bits(words, first, first + len);
                    }
                });
            }
        });
    }

    /// The bounds and the dims of a tile, if nothing else decides what is inside, and its rows and its
    /// lanes are each one dim or none. Cutting it into boxes would take several times as long.
    fn plain_bounds(&self, [rows, _, lanes]: [LoopRange; 3]) -> Option<(&[Bound], TileDims)> {
        let (picking, _) = self.picking?;
        let [row_dims, lane_dims] = [rows, lanes].map(|range| &*self.nest.loops[range.id].dims);
        let suits = row_dims.len().max(lane_dims.len()) <= 1
            && picking.lookups.is_empty()
            && picking.borders().next().is_none();
        let dims = TileDims { row: row_dims.first().copied(), lane: lane_dims.first().copied() };
        suits.then_some((&picking.bounds, dims))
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
        let mut indices = ArrayVec::<_, MAX_DIMS>::from_iter(self.indices.iter().copied());
        for range in [rows, taps, lanes] {
            let position = self.nest.indices(range.id, range.start);
            position.for_each(|(dim, index)| indices[dim.index()] = index);
        }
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
            if lane_slope == 0 && lanes.len == WORD_BITS {
                for outside in [0..before, after..rows.len] {
                    outside.for_each(|row| words[first_word + row * row_words] = 0);
                }
                continue;
            }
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
