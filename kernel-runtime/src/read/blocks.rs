//! Reads and writes the elements of a block format, and puts its blocks in panels.

use super::copy::{Grid, Move};
use crate::codec::block::write_field;
use crate::simd::RoutineSimd;
use crate::types::format::{Field, LANES, MAX_BLOCK_BYTES};
use crate::types::scratch::Buffer;
use crate::types::{Cpu, Dtype, Format};
use core::mem::MaybeUninit;
use core::ops::Range;

/// The elements of a block that are decoded at a time.
const DECODED: usize = 32;

/// For each lane of a panel, some blocks that follow one another.
#[derive(Clone, Copy)]
pub(crate) struct Lines {
    format: Format,
    starts: [*const u8; LANES],
    count: usize,
}

impl Lines {
    /// Lanes past the last of `starts` repeat that one.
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

    /// Some of the blocks.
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

    /// The first block of a lane that would follow the last.
    pub(crate) fn next(&self) -> *const u8 {
        self.starts[0].wrapping_offset(LANES as isize * self.pitch(0))
    }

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
    let (&Lines { format, starts, count }, pitch, mut start) = (lines, lines.pitch(0), 0);
    let (to, is_even) = (
        to.at(0, count * format.panel_bytes()),
        (1..LANES - 1).fold(true, |all, lane| all & (lines.pitch(lane) == pitch)),
    );
    for &(bytes, unit) in format.0.segments {
        for block in 0..count {
            let first = block * format.block_bytes() + start;
            macro_rules! gather {
                ($unit:ty) => {
                    for byte in (first..first + bytes).step_by(unit) {
                        each!(lane < LANES => to.add(LANES * byte).cast::<$unit>().add(lane).write_unaligned(starts[lane].add(byte).cast::<$unit>().read_unaligned()));
                    }
                };
            }
            // SAFETY: each line has the segment, and the buffer has its units for all lanes.
            unsafe {
                match unit {
                    1 => gather!(u8),
                    2 => gather!(u16),
                    _ if !is_even || bytes < 16 => gather!(u32),
                    _ => {
                        for byte in (first..first + bytes)
                            .step_by(16)
                            .map(|byte| byte.min(first + bytes - 16))
                        {
                            each!(half < 2 => s.transpose::<4>(starts[8 * half].add(byte), pitch, to.add(LANES * byte + 32 * half), 4 * LANES as isize));
                        }
                    }
                }
            }
        }
        start += bytes;
    }
}

/// The same elements, along rows of blocks if that can be.
fn along_blocks(elements: Move) -> Move {
    let Move { from, rows, cols, .. } = elements;
    let own @ Move { from, to, rows, cols } =
        if from.row == 1 && rows > 1 && (from.col != 1 || cols == 1) {
            elements.transposed()
        } else {
            elements
        };
    let are_joined = [from, to].iter().all(|grid| grid.row == grid.col.wrapping_mul(cols as isize));
    if are_joined { Move { rows: 1, cols: rows * cols, ..own } } else { own }
}

/// Copies elements of a format, whose grid counts them, to `f32`.
pub(super) fn decode(cpu: Cpu, format: Format, elements: Move) {
    let (own @ Move { from, to, rows, cols }, len) = (along_blocks(elements), format.block_len());
    if from.col != 1 && cols > 1 {
        let column = |col| Move { from: from.from(0, col), to: to.from(0, col), cols: 1, ..own };
        return (0..cols).for_each(|col| decode(cpu, format, column(col)));
    }
    if (rows == 1 || from.row % len as isize == 0) && rows >= LANES.min(cols / len) {
        return decode_rows(cpu, format, own);
    }
    for (from, to) in (0..rows).map(|row| (from.from(row, 0), to.from(row, 0))) {
        let head = cols.min((len - from.offset as usize % len) % len);
        let whole = (cols - head) / len;
        for (start, rows, cols) in
            [(0, 1, head), (head, whole, len), (head + whole * len, 1, (cols - head) % len)]
        {
            let [from, to] = [from, to].map(|grid| Grid {
                row: grid.col.wrapping_mul(len as isize),
                ..grid.from(0, start)
            });
            decode_rows(cpu, format, Move { from, to, rows, cols });
        }
    }
}

/// Each row, which takes a lane, must be dense and start as far into a block as the first.
#[inline(never)]
fn decode_rows(cpu: Cpu, format: Format, Move { from, to, rows, cols }: Move) {
    let (mut panel, mut numbers) = (
        [MaybeUninit::<[u8; LANES]>::uninit(); MAX_BLOCK_BYTES],
        MaybeUninit::<[f32; DECODED * LANES]>::uninit(),
    );
    let (panel, numbers, len) =
        (Buffer::new(&mut panel), numbers.as_mut_ptr().cast::<f32>(), format.block_len());
    for row in (0..rows).step_by(LANES) {
        let (lanes, mut col) = (LANES.min(rows - row), 0);
        while col < cols {
            let first = (from.from(row, 0).offset as usize + col) % len;
            let starts = (row..row + lanes).map(|row| {
                format.block_at(from.base, from.from(row, 0).offset + col as isize).cast_const()
            });
            // SAFETY: each block has an element of the rectangle.
            write_panels(cpu, &unsafe { Lines::new(format, starts, 1) }, panel);
            for start in (first..len.min(first + cols - col)).step_by(DECODED) {
                let count = DECODED.min(len - start).min(cols - col);
                // SAFETY: the panel has been written, the array has the rows, and they go to a part of the rectangle.
                unsafe {
                    format.0.routines.decode[cpu.slot()](
                        panel.at(0, 0),
                        start..start + count,
                        numbers,
                        LANES,
                    );
                    Move::new(
                        Grid::rows(numbers, LANES).transposed(),
                        to.from(row, col),
                        lanes,
                        count,
                    )
                }
                .copy(cpu, Dtype::F32);
                col += count;
            }
        }
    }
}

/// Writes a field from `f32`. Each of its numbers comes from the first element that it serves.
pub(super) fn encode(format: Format, field: &Field, elements: Move) {
    let (own, lens) =
        (along_blocks(Move { from: elements.to, to: elements.from, ..elements }), format.0.lens);
    let (Move { from: to, to: from, rows, cols }, last) = (own, lens.len() - 1);
    for row in 0..rows {
        let mut col = 0;
        while col < cols {
            let (element, mut first, mut is_first) = (to.from(row, col).offset, field.offset, true);
            let (position, line) = (element as usize % lens[last], element as usize / lens[last]);
            lens[..last].iter().zip(field.strides).rev().fold(line, |rest, (&len, &stride)| {
                (first, is_first) =
                    (first + rest % len * stride, is_first && (stride != 0 || rest % len == 0));
                rest / len
            });
            let count = if to.col == 1 { (lens[last] - position).min(cols - col) } else { 1 };
            let served = if field.strides[last] != 0 { count } else { usize::from(position == 0) };
            // SAFETY: the block has an element of the rectangle, and no other thread has any of it.
            let block = unsafe {
                core::slice::from_raw_parts_mut(
                    format.block_at(to.base, element),
                    format.block_bytes(),
                )
            };
            for i in 0..if is_first { served } else { 0 } {
                // SAFETY: the number is in the rectangle.
                let number = unsafe { from.at::<f32>(row, col + i).read_unaligned() };
                write_field(block, field, first + (position + i) * field.strides[last], number);
            }
            col += count;
        }
    }
}
