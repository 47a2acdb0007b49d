//! Copies a rectangle from each offset of a list.

use super::area::{Entries, Listed};
use super::copy::{Grid, Move};
use crate::simd::{self, Int, RoutineSimd};
use crate::types::{Cpu, Dtype};
use core::mem::MaybeUninit;

/// The rows that are gathered for one transpose, and the bytes of each. Together they take 4 KiB of stack.
const TRANSPOSED_ROWS: usize = 32;
const TRANSPOSED_ROW_BYTES: usize = 128;
/// A shorter row is no faster to transpose than to gather an element at a time.
const LEAST_TRANSPOSED_BYTES: usize = 32;
/// Fewer rows of `f32` do not fill one tile of the backend's transpose.
const LEAST_TRANSPOSED_ROWS: usize = 8;
/// A shorter list of words is copied in less time than a call of [`copy_words`] takes.
const LEAST_PERMUTED: usize = 32;

/// A rectangle in each of some places. They are evenly spaced where they go, but not where they
/// come from.
pub(super) struct Gather<'a> {
    /// The first rectangle, without what its entry in the list adds.
    pub(super) from: Grid,
    pub(super) to: Grid,
    pub(super) rows: usize,
    pub(super) cols: usize,
    pub(super) listed: Listed<'a>,
    /// Whether all that lies between two of the rectangles can be read too.
    pub(super) has_no_gaps: bool,
}

/// One *item* of each rectangle: a dense row, or else a single element. All distances are in bytes.
#[derive(Clone, Copy)]
struct Items {
    from: *const u8,
    to: *mut u8,
    bytes: usize,
    scale: isize,
    steps: [isize; 2],
    /// The entries in each line, and the steps from the start of one line to the next.
    line_len: usize,
    line_steps: [isize; 2],
}

impl Gather<'_> {
    /// Whether elements of a dtype can be gathered.
    pub(super) fn takes(dtype: Dtype) -> bool {
        dtype.bits() >= 8
    }

    /// # Safety
    /// For the dtype, each rectangle must be readable where it comes from and writable where it
    /// goes.
    pub(super) unsafe fn copy(&self, cpu: Cpu, dtype: Dtype) {
        if self.is_transposed(dtype) {
            // SAFETY: the contract is the same.
            return unsafe { self.copy_transposed(cpu, dtype) };
        }
        // The elements of a dense row move together, as the channels of a pixel do.
        let is_dense = (self.from.col, self.to.col) == (1, 1);
        let cols = if is_dense { 1 } else { self.cols };
        let item_len = if is_dense { self.cols } else { 1 };
        let first = Items {
            from: self.from.base,
            to: self.to.base,
            bytes: dtype.bytes_for(item_len),
            scale: dtype.byte_of(self.listed.scale),
            steps: self.listed.steps.map(|step| dtype.byte_of(step)),
            line_len: self.listed.line_len(),
            line_steps: self.listed.lines.strides.map(|step| dtype.byte_of(step)),
        };
        let are_words = self.has_no_gaps && first.are_words() && self.listed.lines.len == 1;
        each!(row < self.rows, col < cols => {
            let [from, to] = [self.from, self.to].map(|grid| grid.from(row, col).offset);
            let items = Items {
                from: first.from.wrapping_offset(dtype.byte_of(from)),
                to: first.to.wrapping_offset(dtype.byte_of(to)),
                ..first
            };
            // SAFETY: the caller vouches for this part of each rectangle.
            unsafe {
                match self.listed.entries {
                    Entries::Bytes(entries) => items.copy(entries),
                    Entries::Narrow(entries) if are_words && entries.len() < LEAST_PERMUTED => items.copy_plain::<i32, 4>(entries),
                    Entries::Narrow(entries) if are_words => copy_words(cpu, &Words { items, entries }),
                    Entries::Narrow(entries) => items.copy(entries),
                    Entries::Wide(entries) => items.copy(entries),
                }
            }
        });
    }

    /// Whether each dense row of the source becomes a column of the target, as the
    /// vectors that a product picks do.
    fn is_transposed(&self, dtype: Dtype) -> bool {
        let Listed { entries, steps, lines, .. } = self.listed;
        self.to.col != 1
            && (self.from.col, steps[1], lines.len) == (1, 1, 1)
            && dtype.bytes_for(self.cols) >= LEAST_TRANSPOSED_BYTES
            && entries.len() >= LEAST_TRANSPOSED_ROWS
    }

    /// Gathers some whole rows at a time into a buffer, and transposes that.
    ///
    /// # Safety
    /// As for [`copy`](Self::copy).
    #[inline(never)]
    unsafe fn copy_transposed(&self, cpu: Cpu, dtype: Dtype) {
        let mut buffer = MaybeUninit::<[[u8; TRANSPOSED_ROW_BYTES]; TRANSPOSED_ROWS]>::uninit();
        let most_cols = TRANSPOSED_ROW_BYTES / dtype.bytes_for(1);
        let buffer = Grid::rows(buffer.as_mut_ptr(), most_cols);
        let Listed { entries, steps, .. } = self.listed;
        for first in (0..entries.len()).step_by(TRANSPOSED_ROWS) {
            let count = TRANSPOSED_ROWS.min(entries.len() - first);
            let entries = entries.slice(first..first + count);
            let listed = Listed { entries, steps: [steps[0], buffer.row], ..self.listed };
            each!(row < self.rows, block < self.cols.div_ceil(most_cols) => {
                let col = block * most_cols;
                let cols = most_cols.min(self.cols - col);
                let [from, to] = [self.from, self.to].map(|grid| grid.from(row, col));
                let from = Grid { offset: from.offset + first as isize * steps[0], ..from };
                let to = Grid { row: steps[1], ..to }.from(first, 0);
                // SAFETY: these are parts of the rectangles, and the buffer has room for a row of each.
                unsafe {
                    Gather { from, to: buffer, rows: 1, cols, listed, ..*self }.copy(cpu, dtype);
                    Move::new(buffer, to, count, cols).copy(cpu, dtype);
                }
            });
        }
    }
}

/// Items of four bytes that are dense on both sides, and their entries. Each item can be read, as can
/// all that lies between two of them, and the places that they go to can be written.
struct Words<'a> {
    items: Items,
    entries: &'a [i32],
}

dispatch!(fn copy_words(words: &Words<'_>) = copy_words_with[];);

/// Where the entries of a vector lie within one vector of the source, as they do in a line that is
/// enlarged, one load and a permute copy them all. The rest go one at a time.
#[inline(always)]
fn copy_words_with<S: RoutineSimd>(s: S, &Words { ref items, mut entries }: &Words<'_>) {
    let last = entries.last().map_or(0, |&last| last as isize);
    let mut to = items.to;
    while S::LANES > 1
        && let Some((vector, rest)) = entries.split_at_checked(S::LANES)
        && vector[0] as isize + S::LANES as isize <= last
    {
        // SAFETY: the slice is a vector.
        let lanes =
            unsafe { simd::load::<S, S::I32>(s, vector.as_ptr().cast(), 0) } - s.i32(vector[0]);
        // A negative lane is a large one too, without its sign bit.
        if (lanes & s.i32(i32::MAX)).any_above(S::LANES as i32 - 1) {
            break;
        }
        let from = items.from.cast::<u32>().wrapping_offset(vector[0] as isize);
        // SAFETY: the source lies between this entry's item and the last one, and there is a place for
        // each entry.
        unsafe { simd::store(to, 0, s.permute(simd::load(s, from.cast(), 0), lanes)) };
        (entries, to) = (rest, to.wrapping_add(size_of::<S::I32>()));
    }
    // SAFETY: these are the rest of the items.
    unsafe { Items { to, ..*items }.copy(entries) }
}

impl Items {
    /// Whether the items are dense on both sides.
    fn is_plain(&self) -> bool {
        self.steps == [0, self.bytes as isize] && self.scale == self.bytes as isize
    }

    fn are_words(&self) -> bool {
        self.is_plain() && self.bytes == size_of::<u32>()
    }

    /// # Safety
    /// The item of each entry must be readable, and the place that it goes to writable.
    unsafe fn copy<E: Copy + Into<i64>>(&self, entries: &[E]) {
        let is_plain = self.is_plain();
        let copy: unsafe fn(&Self, &[E]) = match self.bytes {
            1 if is_plain => Self::copy_plain::<E, 1>,
            2 if is_plain => Self::copy_plain::<E, 2>,
            4 if is_plain => Self::copy_plain::<E, 4>,
            8 if is_plain => Self::copy_plain::<E, 8>,
            1 => Self::copy_each::<E, 1>,
            2..4 => Self::copy_in_two::<E, 2>,
            4 => Self::copy_each::<E, 4>,
            5..8 => Self::copy_in_two::<E, 4>,
            8..16 => Self::copy_in_two::<E, 8>,
            16..=32 => Self::copy_in_two::<E, 16>,
            33..=64 => Self::copy_in_two::<E, 32>,
            65..=128 => Self::copy_in_two::<E, 64>,
            _ => Self::copy_in_two::<E, 0>,
        };
        let mut line = *self;
        for entries in entries.chunks(self.line_len) {
            // SAFETY: the caller vouches for the items, and the match has chosen a function for their size.
            unsafe { copy(&line, entries) }
            line.from = line.from.wrapping_offset(self.line_steps[0]);
            line.to = line.to.wrapping_offset(self.line_steps[1]);
        }
    }

    /// `to[i] = from[entries[i]]`, whose loop is so short that any further addition would show.
    ///
    /// # Safety
    /// As for [`copy`](Self::copy). The items must have `BYTES`, and be dense on both sides.
    unsafe fn copy_plain<E: Copy + Into<i64>, const BYTES: usize>(&self, entries: &[E]) {
        let from = self.from.cast::<[u8; BYTES]>();
        let to = self.to.cast::<[u8; BYTES]>();
        for (i, &entry) in entries.iter().enumerate() {
            // SAFETY: the caller vouches for the item.
            unsafe {
                to.add(i).copy_from_nonoverlapping(from.wrapping_offset(entry.into() as isize), 1)
            }
        }
    }

    /// Copies each item by one move.
    ///
    /// # Safety
    /// As for [`copy`](Self::copy). The items must have `BYTES`.
    unsafe fn copy_each<E: Copy + Into<i64>, const BYTES: usize>(&self, entries: &[E]) {
        // SAFETY: the caller vouches for the item.
        self.each(entries, |item, to| unsafe { to.copy_from_nonoverlapping(item, BYTES) });
    }

    /// Copies each item by two moves of `MOVE` bytes, which may overlap, or by a call if that is 0.
    ///
    /// # Safety
    /// As for [`copy`](Self::copy). Unless `MOVE` is 0, an item must have from one to two times as
    /// many bytes.
    unsafe fn copy_in_two<E: Copy + Into<i64>, const MOVE: usize>(&self, entries: &[E]) {
        let bytes = self.bytes;
        // SAFETY: the caller vouches for the item, and both moves lie within it.
        self.each(entries, |item, to| unsafe {
            to.copy_from_nonoverlapping(item, if MOVE == 0 { bytes } else { MOVE });
            to.add(bytes - MOVE).copy_from_nonoverlapping(item.add(bytes - MOVE), MOVE);
        });
    }

    /// Calls `copy` with the item of each entry, and the place that it goes to.
    #[inline(always)]
    fn each<E: Copy + Into<i64>>(&self, entries: &[E], copy: impl Fn(*const u8, *mut u8)) {
        let &Self { mut from, mut to, scale, steps, .. } = self;
        for &entry in entries {
            copy(from.wrapping_offset(entry.into() as isize * scale), to);
            from = from.wrapping_offset(steps[0]);
            to = to.wrapping_offset(steps[1]);
        }
    }
}
