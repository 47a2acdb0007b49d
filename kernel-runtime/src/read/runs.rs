//! Builds the indirection table of a convolution, so that a product can read its window in place.
//!
//! The table has the address of each *run* of neighbouring elements: the channels of one tap, or of a
//! row of taps. A run that is partly outside the image is copied, with its padding. Codes that
//! cannot be read in this way are gathered by the same runs.

use super::copy::{Grid, Move};
use super::nest::{DimId, LoopId, Nest, Strides};
use super::picking::{MOST_BOUNDS, Picking};
use super::{LoopRange, Reader};
use crate::simd::Simd;
use crate::types::Dtype;
use crate::types::scratch::{Buffer, IS_SMALL};
use arrayvec::ArrayVec;
use core::ops::Range;

/// The most runs in a k block.
pub(crate) const MOST_RUNS: usize = 64;
/// A shorter run is not worth its address, unless several products share that.
pub(crate) const LEAST_LEN: usize = 8;

/// How a loop falls into runs.
#[derive(Clone, Copy)]
pub(crate) struct Runs {
    pub(crate) len: usize,
    /// The dim along which a run may be partly outside, which is its first.
    pub(crate) crossed: Option<DimId>,
    /// A table also serves the runs that start up to so many elements further on, as those of the
    /// later groups of a convolution do. It is 0 if any run is copied.
    pub(crate) slack: usize,
    copied_rows: CopiedRows,
}

/// A run may be copied for at most `count` rows of each `line`.
#[derive(Clone, Copy)]
struct CopiedRows {
    count: usize,
    line: usize,
}

impl CopiedRows {
    const NONE: Self = Self { count: 0, line: 1 };
    const ALL: Self = Self { count: 1, line: 1 };
}

impl Runs {
    /// Runs that are each wholly inside or outside.
    pub(crate) fn whole(len: usize, slack: usize) -> Self {
        Self { len, crossed: None, slack, copied_rows: CopiedRows::NONE }
    }

    /// The runs of an array along a loop, if they have several elements. A run takes in a bounded
    /// dim only while it is shorter than `long_enough`, since one that is read in place must then be
    /// copied at the edges.
    pub(crate) fn of(
        strides: &Strides,
        picking: &Picking,
        (nest, [rows, id]): (Nest<'_>, [LoopId; 2]),
        long_enough: usize,
    ) -> Option<Self> {
        let mut runs = Self::whole(1, 0);
        for &dim in nest.loops[id].dims.iter().rev() {
            let is_bounded = picking.bounded_dims().has(dim);
            if runs.crossed.is_some()
                || strides.stride(dim) != runs.len as isize
                || is_bounded && runs.len >= long_enough
            {
                break;
            }
            runs.len *= nest.lens[dim.index()];
            runs.crossed = is_bounded.then_some(dim);
        }
        if let Some(crossed) = runs.crossed {
            runs.copied_rows =
                rows_at_edges(picking, nest, rows, crossed).unwrap_or(CopiedRows::ALL);
        }
        Some(runs).filter(|runs| runs.len > 1 && picking.lookups.is_empty())
    }

    /// The elements that [`Reader::find_runs`] may have to write out for a tile.
    pub(crate) fn room(self, rows: usize, k_block: usize) -> usize {
        let CopiedRows { count, line } = self.copied_rows;
        // A tile may have a part of a line at each of its ends.
        let copied = rows.min(rows.saturating_mul(count) / line + 2 * count);
        self.len + self.slack + copied * k_block
    }
}

/// The rows at which a run along `crossed` is partly outside.
/// It is `None` if any row may be so, or if a border needs copies of runs that are wholly beyond.
fn rows_at_edges(
    picking: &Picking,
    nest: Nest<'_>,
    rows: LoopId,
    crossed: DimId,
) -> Option<CopiedRows> {
    let &along = nest.loops[rows].dims.last().filter(|_| picking.borders().next().is_none())?;
    let line = nest.lens[along.index()].max(1);
    let mut count = 0_usize;
    for bound in picking.bounds.iter() {
        let [per_part, per_row] =
            [crossed, along].map(|dim| bound.position.slope(dim).unsigned_abs());
        let reach = per_part.checked_mul(nest.lens[crossed.index()].saturating_sub(1))?;
        if reach != 0 {
            let at_each_edge =
                reach.checked_div(per_row)?.checked_add((reach % per_row != 0).into())?;
            count = count.checked_add(at_each_edge.checked_mul(2)?)?;
        }
    }
    (count < line).then_some(CopiedRows { count, line })
}

/// What some positions add to an array's offset, and to the position of each of its bounds.
#[derive(Clone, Copy, Default)]
struct Displacement {
    offset: isize,
    positions: [isize; MOST_BOUNDS],
}

impl Displacement {
    #[inline(always)]
    fn plus(self, other: Self, times: isize) -> Self {
        let positions = core::array::from_fn(|i| self.positions[i] + other.positions[i] * times);
        Self { offset: self.offset + other.offset * times, positions }
    }
}

/// An array with picks, whose runs are being found. What [`Reader::new`] requires makes each run
/// that is inside its bounds readable.
struct Window<'a> {
    reader: &'a Reader<'a>,
    picking: &'a Picking,
    /// The length of each bound. A bound that the array lacks has length 1, and its position is
    /// always 0.
    lens: [isize; MOST_BOUNDS],
    /// A run falls into so many *parts* of equal length, each wholly inside or outside, and so far
    /// apart.
    parts: usize,
    part_len: usize,
    part_step: Displacement,
    /// The dim that numbers the parts.
    crossed: Option<DimId>,
    element_bytes: usize,
}

impl<'a> Window<'a> {
    fn new(reader: &'a Reader<'a>, runs: Runs) -> Self {
        let (picking, _) = reader.picking.expect("a window has picks");
        let lens = core::array::from_fn(|i| picking.bounds.get(i).map_or(1, |bound| bound.len));
        let parts = runs.crossed.map_or(1, |dim| reader.nest.lens[dim.index()]);
        let part_len = runs.len / parts;
        let part_step = Displacement::default();
        let element_bytes = reader.strides.dtype.bytes_for(1);
        let crossed = runs.crossed;
        let mut window =
            Self { reader, picking, lens, parts, part_len, part_step, crossed, element_bytes };
        if let Some(dim) = crossed {
            window.part_step = window.step_along(dim);
        }
        window
    }

    fn step_along(&self, dim: DimId) -> Displacement {
        let mut step =
            Displacement { offset: self.reader.strides.stride(dim), ..Displacement::default() };
        for (slope, bound) in step.positions.iter_mut().zip(self.picking.bounds.iter()) {
            *slope = bound.position.slope(dim);
        }
        step
    }

    /// The displacement at which the loops of some ranges are at 0.
    fn corner(&self, ranges: [LoopRange; 2]) -> Displacement {
        let indices = self.reader.indices_at(ranges.map(|range| (range.id, 0)));
        let position =
            |i: usize| self.picking.bounds.get(i).map_or(0, |bound| bound.position.at(&indices));
        Displacement {
            offset: self.reader.offset_outside(&ranges),
            positions: core::array::from_fn(position),
        }
    }

    /// Those of `len` runs, from `first` on and `step` apart, that are wholly inside. Positions are
    /// linear, so they are neighbours.
    #[inline(always)]
    fn whole_runs(&self, first: Displacement, step: Displacement, len: usize) -> Range<usize> {
        let mut whole = 0..len;
        for bound in 0..self.picking.bounds.len() {
            let reach = self.part_step.positions[bound] * (self.parts - 1) as isize;
            let least = first.positions[bound] + reach.min(0);
            let places = (self.lens[bound] - reach.abs()).max(0) as usize;
            whole = steps_inside(whole, least, step.positions[bound], places);
        }
        whole
    }

    /// The parts of a run that are inside.
    #[inline(always)]
    fn parts_inside(&self, run: Displacement) -> Range<usize> {
        let mut inside = 0..self.parts;
        for bound in 0..self.picking.bounds.len() {
            let [first, step] = [run, self.part_step].map(|of| of.positions[bound]);
            inside = steps_inside(inside, first, step, self.lens[bound] as usize);
        }
        inside
    }

    /// Whether all the runs of a line are wholly outside, as they are above an image.
    #[inline(always)]
    fn is_line_outside(&self, first: Displacement, step: Displacement) -> bool {
        (0..self.picking.bounds.len()).any(|bound| {
            step.positions[bound] | self.part_step.positions[bound] == 0
                && first.positions[bound] as usize >= self.lens[bound] as usize
        })
    }

    /// Calls `visit` for each run of `k` in each line of the rows. It gets the number of the run, the
    /// rows of the line, the displacement of the run in the first and that from one row to the next.
    #[inline(always)]
    fn each_line_of_runs(
        &self,
        [rows, k]: [LoopRange; 2],
        mut visit: impl FnMut(usize, Range<usize>, Displacement, Displacement),
    ) {
        let run_len = self.parts * self.part_len;
        assert!(k.len.is_multiple_of(run_len) && k.start.is_multiple_of(run_len));
        let corner = self.corner([rows, k]);
        let mut in_first_row = ArrayVec::<_, MOST_RUNS>::new();
        self.each_line(k, run_len, |line, first, step| {
            in_first_row
                .extend((0..line.len() as isize).map(|i| corner.plus(first, 1).plus(step, i)));
        });
        self.each_line(rows, 1, |line, of_line, step| {
            for (number, first) in in_first_row.iter().enumerate() {
                visit(number, line.clone(), first.plus(of_line, 1), step);
            }
        });
    }

    /// Cuts each `step`th position of a range into lines. It calls `visit` with the numbers of
    /// each, the displacement of its first and that from one to the next.
    #[inline(always)]
    fn each_line(
        &self,
        range: LoopRange,
        step: usize,
        mut visit: impl FnMut(Range<usize>, Displacement, Displacement),
    ) {
        let nest = self.reader.nest;
        // The dims within a step stay at 0. A line runs along the innermost of the others.
        let mut dims = &*nest.loops[range.id].dims;
        let mut inner_positions = 1;
        while let Some((inner, outer)) = dims.split_last().filter(|_| inner_positions < step) {
            (inner_positions, dims) = (inner_positions * nest.lens[inner.index()], outer);
        }
        let len_of =
            |place: usize| dims.iter().rev().nth(place).map_or(1, |dim| nest.lens[dim.index()]);
        let step_of = |place: usize| dims.iter().rev().nth(place).map(|&dim| self.step_along(dim));
        let [to_next, to_next_line] = [0, 1].map(|place| step_of(place).unwrap_or_default());

        let count = range.len / step;
        let mut done = 0;
        while done < count {
            // The lines of one plane follow one another evenly.
            let position = range.start / step + done;
            let mut first = Displacement::default();
            for (dim, index) in nest.indices(range.id, position * step).filter(|place| place.1 != 0)
            {
                first = first.plus(self.step_along(dim), index as isize);
            }
            let (line_len, plane_len) = (len_of(0), len_of(0) * len_of(1));
            let end_of_plane = count.min(done + plane_len - position % plane_len);
            let mut skipped = position % line_len;
            while done < end_of_plane {
                let end = count.min(done + line_len - skipped);
                visit(core::mem::replace(&mut done, end)..end, first, to_next);
                first = first
                    .plus(to_next, -(core::mem::take(&mut skipped) as isize))
                    .plus(to_next_line, 1);
            }
        }
    }

    #[inline(always)]
    fn address(&self, offset: isize) -> *const u8 {
        self.reader.origin.wrapping_offset(offset.wrapping_mul(self.element_bytes as isize))
    }

    /// The address of a run that is partly or wholly outside. It is written out unless none of it
    /// is inside.
    fn padded_run(&self, run: Displacement, spare: &mut Spare<'_>) -> *const u8 {
        let inside = self.parts_inside(run);
        if inside.is_empty() {
            return spare.outside;
        }
        let part_bytes = self.part_len * self.element_bytes;
        let copy = spare.take(self.parts * part_bytes);
        let from = self.address(run.offset + (inside.start * self.part_len) as isize);
        // SAFETY: `outside` and the copy are each a whole run, and lie apart in the spare buffer.
        unsafe { copy.copy_from_nonoverlapping(spare.outside, self.parts * part_bytes) };
        // SAFETY: these parts of the run are inside the operand, and the copy has room for them.
        unsafe {
            copy.add(inside.start * part_bytes)
                .copy_from_nonoverlapping(from, inside.len() * part_bytes)
        };
        copy
    }

    /// The address of a run that lies in a border, from its row and its first step of `k`. It is
    /// written out unless it is one part.
    fn run_in_border(
        &self,
        row: (LoopId, usize),
        (k, first): (LoopId, usize),
        spare: &mut Spare<'_>,
    ) -> *const u8 {
        let Reader { strides, nest, picking, .. } = self.reader;
        let Some((_, scope)) = picking.filter(|_| !IS_SMALL) else {
            unreachable!("the array has borders");
        };
        let mut indices = self.reader.indices_at([row, (k, first)]);
        let mut next_part = || {
            let mut offset = strides.offset_at(&indices);
            for bound in self.picking.borders() {
                offset += self.picking.correction(bound, scope, **nest, &indices);
            }
            if let Some(dim) = self.crossed {
                indices[dim.index()] += 1;
            }
            self.address(offset)
        };
        if self.parts == 1 {
            return next_part();
        }
        let part_bytes = self.part_len * self.element_bytes;
        let copy = spare.take(self.parts * part_bytes);
        for part in 0..self.parts {
            // SAFETY: the copy has room for each part, and an array with borders has no position
            // outside.
            unsafe { copy.add(part * part_bytes).copy_from_nonoverlapping(next_part(), part_bytes) }
        }
        copy
    }
}

/// Those of some steps from `first` that lead to a position in `0..limit`. All but a few at the ends do, so
/// a search is faster than a division.
#[inline(always)]
fn steps_inside(mut steps: Range<usize>, first: isize, step: isize, limit: usize) -> Range<usize> {
    let is_below = |i: usize| ((first + step * i as isize) as usize) < limit;
    if step == 0 {
        return if is_below(0) { steps } else { 0..0 };
    }
    while !steps.is_empty() && !is_below(steps.start) {
        steps.start += 1;
    }
    while !steps.is_empty() && !is_below(steps.end - 1) {
        steps.end -= 1;
    }
    steps
}

dispatch!(fn write_addresses(to: Buffer<'_>, len: usize, first: *const u8, step: isize) = write_addresses_with[];);

/// Writes `len` addresses that are `step` bytes apart. The loop vectorizes.
#[inline(always)]
fn write_addresses_with<S: Simd>(_: S, to: Buffer<'_>, len: usize, first: *const u8, step: isize) {
    let mut offset = -step;
    to.fill_with(len, |_| {
        offset += step;
        first.wrapping_offset(offset)
    });
}

/// Room for the runs that must be written out.
struct Spare<'a> {
    /// A run of the value outside.
    outside: *const u8,
    unused: Buffer<'a>,
}

impl Spare<'_> {
    fn take(&mut self, bytes: usize) -> *mut u8 {
        let run = self.unused.at(0, bytes);
        self.unused = self.unused.skip(bytes);
        run
    }
}

impl Reader<'_> {
    /// Fills `table` with the address of each run of `k` in each row, with the rows innermost. `k`
    /// must be whole runs. A run that is not all inside is written out in `spare`, of which this
    /// returns the bytes that it has used. `outside` is a word of copies of an element.
    pub(crate) fn find_runs(
        &self,
        [rows, k]: [LoopRange; 2],
        runs: Runs,
        (table, room): (Buffer<'_>, Buffer<'_>),
        outside: u32,
    ) -> usize {
        let window = Window::new(self, runs);
        let outside_words =
            ((runs.len + runs.slack) * window.element_bytes).div_ceil(size_of::<u32>());
        room.fill(outside_words, outside);
        let mut spare =
            Spare { outside: room.at(0, 0), unused: room.skip(outside_words * size_of::<u32>()) };
        let has_borders = !IS_SMALL && window.picking.borders().next().is_some();

        window.each_line_of_runs([rows, k], |number, line, first, step| {
            let entries = table.skip((number * rows.len + line.start) * size_of::<*const u8>());
            if !has_borders && window.is_line_outside(first, step) {
                return write_addresses(self.cpu, entries, line.len(), spare.outside, 0);
            }
            write_addresses(
                self.cpu,
                entries,
                line.len(),
                window.address(first.offset),
                step.offset * window.element_bytes as isize,
            );
            let whole = window.whole_runs(first, step, line.len());
            for i in (0..whole.start).chain(whole.end..line.len()) {
                let address = match has_borders {
                    true => window.run_in_border(
                        (rows.id, rows.start + line.start + i),
                        (k.id, k.start + number * runs.len),
                        &mut spare,
                    ),
                    false if window.parts == 1 => spare.outside,
                    false => window.padded_run(first.plus(step, i as isize), &mut spare),
                };
                entries.skip(i * size_of::<*const u8>()).fill(1, address);
            }
        });
        room.len() - spare.unused.len()
    }

    /// Does what [`fill`](Self::fill) does for a window of bytes with no borders, a line of runs at a
    /// time. `k` must be at most [`MOST_RUNS`] whole runs.
    pub(crate) fn gather_runs(
        &self,
        [rows, k]: [LoopRange; 2],
        runs: Runs,
        to: Buffer<'_>,
        outside: u8,
    ) {
        assert!(self.strides.dtype.bits() == 8 && k.len <= rows.pitch);
        let window = Window::new(self, runs);
        let mut outside_run = [outside];
        let to = to.at(0, (rows.len - 1) * rows.pitch + k.len);
        window.each_line_of_runs([rows, k], |number, line, first, step| {
            let from = Grid { base: self.origin, offset: first.offset, row: step.offset, col: 1 };
            let to = Grid::rows(to, rows.pitch).from(line.start, number * runs.len);
            if window.is_line_outside(first, step) {
                let from = Grid { base: outside_run.as_mut_ptr(), offset: 0, row: 0, col: 0 };
                // SAFETY: `to` was checked to have each row, and all of them read the one byte.
                return unsafe { Move::new(from, to, line.len(), runs.len) }
                    .copy(self.cpu, Dtype::U8);
            }
            let whole = window.whole_runs(first, step, line.len());
            let [from_whole, to_whole] = [from, to].map(|grid| grid.from(whole.start, 0));
            // SAFETY: these runs are inside the operand, and `to` was checked to have each row.
            unsafe { Move::new(from_whole, to_whole, whole.len(), runs.len) }
                .copy(self.cpu, Dtype::U8);
            for i in (0..whole.start).chain(whole.end..line.len()) {
                let inside = window.parts_inside(first.plus(step, i as isize));
                let start = inside.start * window.part_len;
                // SAFETY: `to` has the whole run, and these parts of it are inside the operand.
                unsafe {
                    to.at::<u8>(i, 0).write_bytes(outside, runs.len);
                    if !inside.is_empty() {
                        let len = inside.len() * window.part_len;
                        to.at::<u8>(i, start).copy_from_nonoverlapping(from.at(i, start), len);
                    }
                }
            }
        });
    }
}
