//! Reads and writes the elements of a block format, and puts its blocks in panels.
//!
//! A format's routines read only *panels*: 16 blocks, one in each lane, interleaved in units of 1,
//! 2 or 4 bytes. So even a plain copy to `f32` first gathers its blocks into a panel.

use super::copy::{Grid, Move};
use crate::codec::block::write_field;
use crate::simd::RoutineSimd;
use crate::types::format::{Field, LANES, MAX_BLOCK_BYTES};
use crate::types::scratch::Buffer;
use crate::types::{Cpu, Dtype, Format};
use core::mem::MaybeUninit;
use core::ops::Range;

/// The elements of a block that are decoded at a time. For all lanes they take 2 KiB of stack.
const DECODED: usize = 32;
/// [`RoutineSimd::transpose`] of 4-byte units takes this many bytes from each of this many lines.
const TRANSPOSED_BYTES: usize = 16;
const TRANSPOSED_LINES: usize = 8;

/// For each lane of a panel, a *line* of `count` blocks that follow one another in memory.
#[derive(Clone, Copy)]
pub(crate) struct Lines {
    format: Format,
    starts: [*const u8; LANES],
    count: usize,
}

impl Lines {
    /// If there are fewer `starts` than lanes, the other lanes repeat the last.
    ///
    /// # Safety
    /// `count` blocks must be readable from each start while the result is in use.
    #[inline]
    pub(crate) unsafe fn new(
        format: Format,
        mut starts: impl Iterator<Item = *const u8>,
        count: usize,
    ) -> Self {
        let mut last = starts.next().expect("a panel has a lane");
        Self {
            format,
            starts: core::array::from_fn(|_| {
                let next = starts.next().unwrap_or(last);
                core::mem::replace(&mut last, next)
            }),
            count,
        }
    }

    /// The same range of blocks from each line.
    #[inline]
    pub(crate) fn slice(self, blocks: Range<usize>) -> Self {
        assert!(blocks.start <= blocks.end && blocks.end <= self.count);
        Self {
            starts: self
                .starts
                .map(|start| start.wrapping_add(blocks.start * self.format.block_bytes())),
            count: blocks.len(),
            ..self
        }
    }

    /// Where a line after the last would start if they are evenly spaced. It is only for
    /// prefetching.
    pub(crate) fn next(&self) -> *const u8 {
        self.starts[0].wrapping_offset(LANES as isize * self.pitch(0))
    }

    /// The bytes from the line of a lane to that of the next lane.
    #[inline(always)]
    fn pitch(&self, lane: usize) -> isize {
        self.starts[lane + 1].addr().wrapping_sub(self.starts[lane].addr()) as isize
    }
}

dispatch!(
    /// Writes a panel for each block of the lines.
    pub(crate) fn write_panels(lines: &Lines, to: Buffer<'_>) = write_panels_with[];
);

#[inline(always)]
fn write_panels_with<S: RoutineSimd>(s: S, lines: &Lines, to: Buffer<'_>) {
    let &Lines { format, starts, count } = lines;
    let pitch = lines.pitch(0);
    let to = to.at(0, count * format.panel_bytes());
    let is_evenly_spaced =
        (1..LANES - 1).fold(true, |all, lane| all & (lines.pitch(lane) == pitch));
    let mut segment_start = 0;
    for &(bytes, unit) in format.0.segments {
        for block in 0..count {
            let first = block * format.block_bytes() + segment_start;
            let segment = first..first + bytes;
            // SAFETY: `Lines::new` vouches for each line's blocks, and `to` was checked for their
            // panels.
            unsafe {
                match unit {
                    1 => gather::<u8>(&starts, segment, to),
                    2 => gather::<u16>(&starts, segment, to),
                    _ if !is_evenly_spaced || bytes < TRANSPOSED_BYTES => {
                        gather::<u32>(&starts, segment, to)
                    }
                    _ => transpose(s, &starts, pitch, segment, to),
                }
            }
        }
        segment_start += bytes;
    }
}

/// Interleaves a range of bytes of each line, one `Unit` at a time.
///
/// # Safety
/// Each line must have those bytes, and `to` must have `LANES` times as many.
#[inline(always)]
unsafe fn gather<Unit>(starts: &[*const u8; LANES], bytes: Range<usize>, to: *mut u8) {
    for byte in bytes.step_by(size_of::<Unit>()) {
        // SAFETY: the caller vouches for this unit of each line, and for its place in the panel.
        unsafe {
            each!(lane < LANES => {
                let unit = starts[lane].add(byte).cast::<Unit>().read_unaligned();
                to.add(LANES * byte).cast::<Unit>().add(lane).write_unaligned(unit);
            });
        }
    }
}

/// Does what [`gather`] does for units of 4 bytes, with vector transposes.
///
/// # Safety
/// As for [`gather`]. The lines must be `pitch` apart, and there must be [`TRANSPOSED_BYTES`] or
/// more.
#[inline(always)]
unsafe fn transpose<S: RoutineSimd>(
    s: S,
    starts: &[*const u8; LANES],
    pitch: isize,
    bytes: Range<usize>,
    to: *mut u8,
) {
    const UNIT: usize = size_of::<u32>();
    // The last transpose overlaps the one before it, so that none goes past the range.
    let last = bytes.end - TRANSPOSED_BYTES;
    for byte in bytes.step_by(TRANSPOSED_BYTES).map(|byte| byte.min(last)) {
        // SAFETY: the caller vouches for these bytes of each line, and for their place in the
        // panel.
        unsafe {
            each!(half < LANES / TRANSPOSED_LINES => {
                let lane = TRANSPOSED_LINES * half;
                let to = to.add(LANES * byte + UNIT * lane);
                s.transpose::<UNIT>(starts[lane].add(byte), pitch, to, (UNIT * LANES) as isize);
            });
        }
    }
}

/// The same move, with its rows along the blocks of its source if they can be, and as one row if
/// the rows follow one another on both sides.
fn along_blocks(elements: Move) -> Move {
    let Move { from, rows, cols, .. } = elements;
    let is_dense_down_columns = from.row == 1 && rows > 1 && (from.col != 1 || cols == 1);
    let elements = if is_dense_down_columns { elements.transposed() } else { elements };
    let Move { from, to, rows, cols } = elements;
    let are_joined = [from, to].iter().all(|grid| grid.row == grid.col.wrapping_mul(cols as isize));
    if are_joined { Move { rows: 1, cols: rows * cols, ..elements } } else { elements }
}

/// Copies elements of a format to `f32`. The source grid counts elements, not bytes or blocks.
pub(super) fn decode(cpu: Cpu, format: Format, elements: Move) {
    let elements = along_blocks(elements);
    let Move { from, to, rows, cols } = elements;
    let block_len = format.block_len();
    if from.col != 1 && cols > 1 {
        for col in 0..cols {
            let column = Move { from: from.from(0, col), to: to.from(0, col), cols: 1, ..elements };
            decode(cpu, format, column);
        }
        return;
    }
    let rows_start_alike = rows == 1 || from.row % block_len as isize == 0;
    if rows_start_alike && rows >= LANES.min(cols / block_len) {
        return decode_rows(cpu, format, elements);
    }
    // The rows cannot fill the lanes, so the blocks of each row do. Any partial block at either end
    // goes alone.
    for row in 0..rows {
        let (from, to) = (from.from(row, 0), to.from(row, 0));
        let head = cols.min((block_len - from.offset as usize % block_len) % block_len);
        let whole_blocks = (cols - head) / block_len;
        let tail = (cols - head) % block_len;
        for (start, rows, cols) in
            [(0, 1, head), (head, whole_blocks, block_len), (cols - tail, 1, tail)]
        {
            let [from, to] = [from, to].map(|grid| Grid {
                row: grid.col.wrapping_mul(block_len as isize),
                ..grid.from(0, start)
            });
            decode_rows(cpu, format, Move { from, to, rows, cols });
        }
    }
}

/// Decodes with a row in each lane. Each row must be dense, and start as far into a block as the
/// first.
#[inline(never)]
fn decode_rows(cpu: Cpu, format: Format, Move { from, to, rows, cols }: Move) {
    let mut panel = [MaybeUninit::<[u8; LANES]>::uninit(); MAX_BLOCK_BYTES];
    let panel = Buffer::new(&mut panel);
    let mut numbers = MaybeUninit::<[f32; DECODED * LANES]>::uninit();
    let numbers = numbers.as_mut_ptr().cast::<f32>();
    let block_len = format.block_len();
    for row in (0..rows).step_by(LANES) {
        let lanes = LANES.min(rows - row);
        let mut col = 0;
        while col < cols {
            let starts = (row..row + lanes).map(|row| {
                format.block_at(from.base, from.from(row, 0).offset + col as isize).cast_const()
            });
            // SAFETY: each block has an element of the move's source.
            write_panels(cpu, &unsafe { Lines::new(format, starts, 1) }, panel);

            let first = (from.from(row, 0).offset as usize + col) % block_len;
            for start in (first..block_len.min(first + cols - col)).step_by(DECODED) {
                let count = DECODED.min(block_len - start).min(cols - col);
                let decode = format.0.routines.decode[cpu.slot()];
                // SAFETY: the panel has been written, and `numbers` has a row for each element.
                unsafe { decode(panel.at(0, 0), start..start + count, numbers, LANES) };
                let by_lane = Grid::rows(numbers, LANES).transposed();
                // SAFETY: the numbers have been written, and go to a part of the move's target.
                let decoded = unsafe { Move::new(by_lane, to.from(row, col), lanes, count) };
                decoded.copy(cpu, Dtype::F32);
                col += count;
            }
        }
    }
}

/// Writes one field of some blocks from `f32`. A number of the field may serve many elements, as a
/// scale does. It then comes from the first of them.
pub(super) fn encode(format: Format, field: &Field, elements: Move) {
    // `along_blocks` looks for the blocks in the source, so the two sides are swapped for it.
    let swapped = Move { from: elements.to, to: elements.from, ..elements };
    let Move { from: blocks, to: numbers, rows, cols } = along_blocks(swapped);
    let last_axis = format.0.lens.len() - 1;
    let line_len = format.0.lens[last_axis];
    let bit_stride = field.strides[last_axis];
    for row in 0..rows {
        let mut col = 0;
        while col < cols {
            // Each iteration takes the elements that share a line along the block's last axis.
            let element = blocks.from(row, col).offset;
            let position = element as usize % line_len;
            let count = if blocks.col == 1 { (line_len - position).min(cols - col) } else { 1 };
            if let Some(first_bit) = first_bit_of_line(format, field, element as usize / line_len) {
                let block = format.block_at(blocks.base, element);
                // SAFETY: the block has an element of the move's target, and no other thread has
                // any.
                let block = unsafe { core::slice::from_raw_parts_mut(block, format.block_bytes()) };
                let written = if bit_stride != 0 { count } else { usize::from(position == 0) };
                for i in 0..written {
                    // SAFETY: the number is in the move's source.
                    let number = unsafe { numbers.at::<f32>(row, col + i).read_unaligned() };
                    write_field(block, field, first_bit + (position + i) * bit_stride, number);
                }
            }
            col += count;
        }
    }
}

/// The bit of its block at which a field's numbers for a line start, unless an earlier line has the
/// same numbers.
#[inline]
fn first_bit_of_line(format: Format, field: &Field, mut line: usize) -> Option<usize> {
    let outer_lens = &format.0.lens[..format.0.lens.len() - 1];
    let mut first_bit = field.offset;
    for (&len, &stride) in outer_lens.iter().zip(field.strides).rev() {
        let index = line % len;
        if stride == 0 && index != 0 {
            return None;
        }
        first_bit += index * stride;
        line /= len;
    }
    Some(first_bit)
}
