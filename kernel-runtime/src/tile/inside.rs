//! Which positions of a stream with picks are inside.

use super::Pointer;
use super::whole::{Integer, Wholes};
use super::whole_fold::KeptLanes;
use crate::math::Work;
use crate::simd::{Real, Simd};
use crate::types::scratch::IS_SMALL;
use core::ops::Range;

/// What picks add to a pointer.
#[derive(Clone, Copy)]
pub(crate) struct Picked {
    /// A word for each chunk, with a bit for each lane that is inside.
    pub(crate) words: *const u32,
    /// The words to the next row, tap and chunk.
    pub(crate) steps: [usize; 3],
    pub(crate) interior: Interior,
    /// Unless it is null, the bytes to add to the address of each row.
    pub(crate) row_offsets: *const isize,
    /// The value outside.
    pub(crate) otherwise: f64,
    pub(crate) readable: Readable,
}

impl Picked {
    pub(crate) const INSIDE: Self = Self {
        words: &u32::MAX,
        steps: [0; 3],
        interior: Interior::of_rows((0, usize::MAX)),
        row_offsets: core::ptr::null(),
        otherwise: 0.0,
        readable: Readable::NOTHING,
    };
}

/// Some addresses from which a whole chunk of an operand can be read, whichever of its lanes are inside.
///
/// At the end of a line, the lanes outside are then those of the next line. A plain load of those is several times as
/// fast as a masked one.
#[derive(Clone, Copy)]
pub struct Readable {
    first: usize,
    count: usize,
}

impl Readable {
    pub(crate) const NOTHING: Self = Self { first: 0, count: 0 };

    /// The chunks of so many bytes that lie within some memory.
    pub(crate) fn within(memory: Range<*mut u8>, chunk_bytes: usize) -> Self {
        let bytes = memory.end.addr() - memory.start.addr();
        Self { first: memory.start.addr(), count: (bytes + 1).saturating_sub(chunk_bytes) }
    }

    #[inline(always)]
    pub(super) fn has(self, chunk: *const u8) -> bool {
        !IS_SMALL && chunk.addr().wrapping_sub(self.first) < self.count
    }
}

/// The parts of a tile that need no masks. Each is a start and an end.
#[derive(Clone, Copy, Default)]
pub(crate) struct Interior {
    /// Some rows that are inside throughout.
    pub(crate) whole_rows: (usize, usize),
    /// All the other taps are outside for every row.
    pub(crate) read_taps: (usize, usize),
    /// Some rows that are inside at all of those taps.
    pub(crate) rows_of_read_taps: (usize, usize),
}

impl Interior {
    /// That of a tile of which only some whole rows are known.
    pub(crate) const fn of_rows(whole_rows: (usize, usize)) -> Self {
        Self { whole_rows, read_taps: (0, usize::MAX), rows_of_read_taps: whole_rows }
    }
}

/// A place among the words of a pointer.
#[derive(Clone, Copy)]
pub struct Inside {
    at: *const u32,
    tap: usize,
    chunk: usize,
    otherwise: f64,
    picked: *const Picked,
}

impl Inside {
    /// The start of a row.
    ///
    /// # Safety
    /// The pointer must stay as it is, and the place be used only at chunks and taps of the tile.
    #[inline(always)]
    pub unsafe fn open(pointer: *const Pointer, row: usize) -> Self {
        // SAFETY: the caller vouches for the pointer.
        let picked @ &Picked { words, steps: [rows, tap, chunk], otherwise, .. } =
            unsafe { &*(*pointer).picked };
        Self { at: words.wrapping_add(row * rows), tap, chunk, otherwise, picked }
    }

    /// The chunks of the stream that need no masked load.
    #[inline(always)]
    pub fn readable(&self) -> Readable {
        // SAFETY: whoever opened the place vouches that the pointer stays as it is.
        unsafe { (*self.picked).readable }
    }

    /// Moves on by some chunks.
    #[inline(always)]
    pub fn advance(&mut self, chunks: usize) {
        self.at = self.at.wrapping_add(chunks * self.chunk);
    }

    /// The same chunk at a tap.
    #[inline(always)]
    pub fn at_tap(&self, position: usize) -> Self {
        Self { at: self.at.wrapping_add(position * self.tap), ..*self }
    }

    /// A bit for each lane of the chunk that is inside.
    #[inline(always)]
    pub fn bits(&self) -> u32 {
        // SAFETY: whoever opened the place vouches for the chunk.
        unsafe { *self.at }
    }

    /// Whether all the lanes are inside, in this chunk and in all that follow it in its row.
    #[inline(always)]
    pub fn is_whole_row(&self) -> bool {
        (self.chunk == 0) & (self.bits() == u32::MAX)
    }

    /// Those bits for a vector, as a condition.
    #[inline(always)]
    pub fn mask<S: Simd, W: Work>(s: S, bits: u32, nth: usize) -> <W::Vector<S> as Real>::Mask {
        W::constant(s, 0.0, 0.0).lanes_in(bits >> (nth * S::LANES))
    }

    /// `v` in the lanes with a bit, and the value outside in the others.
    #[inline(always)]
    pub fn or<S: Simd, W: Work>(
        &self,
        s: S,
        bits: u32,
        nth: usize,
        v: W::Vector<S>,
    ) -> W::Vector<S> {
        let otherwise = W::constant(s, self.otherwise as f32, self.otherwise);
        if S::LANES > 1 && bits == 0 {
            otherwise
        } else {
            Self::choose::<S, W>(s, bits, nth, v, otherwise)
        }
    }

    /// The same for integer lanes.
    #[inline(always)]
    pub fn or_whole<S: Simd, T: Integer>(
        &self,
        s: S,
        bits: u32,
        nth: usize,
        v: Wholes<S, T>,
    ) -> Wholes<S, T> {
        let otherwise = Wholes::splat(T::truncated(self.otherwise));
        match bits {
            _ if S::LANES == 1 => {
                if bits >> nth & 1 == 1 {
                    v
                } else {
                    otherwise
                }
            }
            u32::MAX => v,
            0 => otherwise,
            _ => {
                let inside = KeptLanes::of_bits(s, s.opaque(bits as usize) as u32);
                Wholes::select(inside.vector(nth), v, otherwise)
            }
        }
    }

    /// `yes` in the lanes with a bit, and `no` in the others.
    #[inline(always)]
    pub fn choose<S: Simd, W: Work>(
        s: S,
        bits: u32,
        nth: usize,
        yes: W::Vector<S>,
        no: W::Vector<S>,
    ) -> W::Vector<S> {
        if S::LANES > 1 && bits == u32::MAX {
            return yes;
        }
        Real::select(Self::mask::<S, W>(s, s.opaque(bits as usize) as u32, nth), yes, no)
    }
}
