//! What a tile function sees: a [`Tile`], and a [`Pointer`] for each stream of its program.
//!
//! A tile is rows of chunks. A pointer steps from chunk to chunk and from row to row by any number of
//! bytes, so a zero step broadcasts. A row's last chunk may be short, and is then masked.
//!
//! A step with a list has two tile functions. *Along*, the list runs along each row. *Across*, each
//! lane is a row of the kernel, and a loop over *taps* takes the positions of the list in turn.

pub(crate) mod batch;
mod direct;
pub(crate) mod fold;
mod indirect;
mod inside;
mod place;
mod plain;
mod scaled;
mod serial;
mod serial_sum;
mod strip;
pub(crate) mod whole;
pub(crate) mod whole_fold;

use crate::math::Work;
use crate::simd::{BACKENDS, CHUNK, Simd};
use crate::types::order::{RUN, Tap};
use crate::types::scratch::IS_SMALL;
pub use direct::{Codable, Direct};
pub use indirect::{Coder, Indirect, read_chunk, write_chunk, write_positions};
pub use inside::{Inside, Readable};
pub(crate) use inside::{Interior, Picked};
pub use place::{Place, Spare};
pub use plain::{Odd, Plain, Quotient};
pub use scaled::Scaled;
pub use serial::{
    LaneGroup, LaneLayout, Places, SERIAL_LANES, ScatteredAxis, SerialFns, SerialTile,
};
pub use serial_sum::SerialSum;
pub use strip::{STRIP, Strip};

/// Runs a step over a tile. The pointers must cover it, and be of the function's storages.
pub type TileFn = unsafe fn(pointers: &[Pointer], tile: &Tile<'_>);

/// A tile function for each backend.
pub type TileFns = [TileFn; BACKENDS];

/// One step of one variant, for each backend. On `scalar`, all variants share `$shared`.
#[doc(hidden)]
#[macro_export]
macro_rules! __tiles {
    ($function:ident $shared:ident $work:ty, [$($storage:ty => $coder:ident),*]) => {{
        unsafe fn scalar(pointers: &[Pointer], tile: &Tile<'_>) {
            unsafe { $shared::<$work>(pointers, tile, const { &[$($coder::<$storage, $work> as Coder),*] }.as_ptr()) }
        }
        $crate::__with_vector_backends!(__tiles @all $function $work, [$($storage),*])
    }};
    ([$($name:ident $_routines:ty, $token:ty;)*] @all $function:ident $work:ty, $storages:tt) => {
        [scalar $(, $crate::__tiles!(@one $name $token, $function $work, $storages))*]
    };
    (@one $name:ident $token:ty, $function:ident $work:ty, [$($storage:ty),*]) => {{
        $crate::__with_features! { $name
            unsafe fn $name(pointers: &[Pointer], tile: &Tile<'_>) {
                unsafe { $function::<$token, $work $(, Direct<$token, $storage>)*>(assume(), pointers, tile, ::core::ptr::null()) }
            }
        }
        $name
    }};
}

/// The extent of a tile, and the numbers that all of it shares.
#[derive(Clone, Copy)]
pub struct Tile<'a> {
    /// At least 1.
    pub rows: usize,
    /// At least 1.
    pub cols: usize,
    /// Across, each position of the list, in the order of sums: at least 1.
    pub taps: &'a [Tap],
    /// The attributes, and then the lengths that the body measures.
    pub numbers: &'a [f64],
    /// How many rows further on the next tile's inputs are, if that is worth a prefetch.
    pub ahead: usize,
    /// Whether a map or a window may take a row's last 32 elements in the place of a short chunk. That writes some
    /// twice, which is faster than masking, and needs elements of whole bytes that are not in place.
    pub may_overlap: bool,
    /// The rows that a reduction over a window may read without looking at the mask.
    pub plain_rows: PlainRows,
    /// Whether a reduction across rows is to run the last map too, and store none of its own results.
    /// Each plain row must then have a chunk or be overreadable, and the pointers of the map must allow an overlap.
    pub has_map: bool,
    /// Whether a sum across rows that [can](crate::types::program::Step::can_resume) starts from what
    /// its results hold.
    pub resumes: bool,
}

/// Some rows of a tile that reduces across them, which can go side by side: they are evenly spaced,
/// with no masks and no arrays of parameters.
#[derive(Clone, Copy, Default)]
pub struct PlainRows {
    /// The first.
    pub start: usize,
    /// The one after the last.
    pub end: usize,
    /// Whether each continues in the next, in the terms and in the results, so that they are one row.
    pub are_joined: bool,
    /// A whole chunk can be read from the start of each of the tile's first so many rows, which are short.
    /// They need not be plain, but either all the plain rows are among them or none is.
    pub overreadable: usize,
}

impl PlainRows {
    /// Whether a row of `cols` elements is one of them, and they can go with so many `sides` at a time. Those
    /// are chunks of one row if they cover it exactly, and otherwise rows.
    #[inline(always)]
    #[must_use]
    pub fn has(&self, row: usize, cols: usize, sides: usize) -> bool {
        (self.start..self.end).contains(&row)
            && (sides == 1 || cols.is_multiple_of(CHUNK * sides) || self.end - self.start >= sides)
    }
}

impl<'a> Tile<'a> {
    /// A tile of a map that may neither overlap nor prefetch.
    #[inline(always)]
    pub(crate) fn of_map(rows: usize, cols: usize, numbers: &'a [f64]) -> Self {
        Self {
            rows,
            cols,
            taps: &[],
            numbers,
            ahead: 0,
            may_overlap: false,
            plain_rows: PlainRows::default(),
            has_map: false,
            resumes: false,
        }
    }

    /// Whether it [has a map](Self::has_map). A small target never does, and so has no code for that.
    #[inline(always)]
    pub fn runs_map(&self) -> bool {
        !IS_SMALL && self.has_map
    }

    /// A pointer of that map if it runs, and otherwise one that can be opened at any row.
    #[inline(always)]
    pub fn pointer_of_map(&self, pointer: *const Pointer) -> *const Pointer {
        if self.runs_map() { pointer } else { const { &Pointer::UNUSED } }
    }

    /// Number `i` in each lane.
    #[inline(always)]
    pub fn number<S: Simd, W: Work>(&self, s: S, i: usize) -> W::Vector<S> {
        let number = self.numbers[i];
        W::constant(s, number as f32, number)
    }
}

/// An address, and the bytes from there to the next row, the next chunk and each tap.
#[derive(Clone, Copy)]
pub struct Cursor {
    pub(crate) at: *mut u8,
    pub(crate) row: isize,
    pub(crate) chunk: isize,
    pub(crate) taps: *const isize,
}

impl Cursor {
    /// The same bytes for every row, chunk and tap.
    #[inline]
    pub(crate) const fn fixed<T>(at: *const T) -> Self {
        const STILL: &[isize; RUN] = &[0; RUN];
        Self { at: at.cast_mut().cast(), row: 0, chunk: 0, taps: STILL.as_ptr() }
    }

    #[inline(always)]
    pub(crate) fn in_row(mut self, row: usize) -> Self {
        self.at = self.at.wrapping_offset(self.row.wrapping_mul(row as isize));
        self
    }

    #[inline(always)]
    fn advance(&mut self, chunks: isize) {
        self.at = self.at.wrapping_offset(self.chunk.wrapping_mul(chunks));
    }

    #[inline(always)]
    fn at_tap(mut self, position: usize) -> Self {
        // SAFETY: whoever opened the pointer vouches for its taps.
        self.at = self.at.wrapping_offset(unsafe { *self.taps.add(position) });
        self
    }
}

/// The elements of a stream, and for codes their parameters.
#[derive(Clone, Copy)]
pub struct Pointer {
    pub(crate) data: Cursor,
    pub(crate) scale: f32,
    pub(crate) zero: i32,
    pub(crate) ties_away: bool,
    /// They take the place of `scale` and `zero`.
    pub(crate) arrays: Option<ParameterCursors>,
    pub(crate) picked: *const Picked,
}

/// Scales as `f32` and zero points as `i32`.
#[derive(Clone, Copy)]
pub(crate) struct ParameterCursors {
    pub(crate) scales: Cursor,
    pub(crate) zeros: Cursor,
    /// Whether each element has its own, in whole chunks. Otherwise a chunk has one of each.
    pub(crate) by_element: bool,
}

impl Pointer {
    pub(crate) const UNUSED: Self = Self {
        data: Cursor::fixed(core::ptr::null::<u8>()),
        scale: 1.0,
        zero: 0,
        ties_away: false,
        arrays: None,
        picked: &Picked::INSIDE,
    };

    /// Moves the pointer's start by rows and chunks.
    #[inline]
    pub(crate) fn skip(&mut self, rows: isize, chunks: isize) {
        let arrays =
            self.arrays.iter_mut().flat_map(|arrays| [&mut arrays.scales, &mut arrays.zeros]);
        for cursor in arrays.chain([&mut self.data]) {
            cursor.at = cursor.at.wrapping_offset(rows * cursor.row + chunks * cursor.chunk);
        }
    }
}
