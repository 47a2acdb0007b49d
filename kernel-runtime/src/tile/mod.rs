//! What a tile function sees: a port for each thing that it reads or writes.
//!
//! A tile is rows of whole chunks. A port steps from chunk to chunk and from row to row by any
//! number of bytes, so a zero step broadcasts. Every function here requires that the port was set
//! up by the planner for the access type, and that `row` and the chunks lie within the tile.

#![allow(clippy::missing_safety_doc, reason = "stated once, above")]

mod scaled;
mod strip;

use crate::codec::scaled::Reciprocal;
use crate::codec::{Codec, each_part};
use crate::math::Work;
use crate::simd::{self, CHUNK, Simd};
use core::marker::PhantomData;
pub use scaled::Scaled;
pub use strip::{STRIP, Strip};

/// An address, and the bytes to the next row and the next chunk.
#[derive(Clone, Copy)]
pub struct Cursor {
    pub(crate) at: *mut u8,
    pub(crate) row: isize,
    pub(crate) chunk: isize,
}

impl Cursor {
    /// A chunk of zero points that are all 0.
    pub(crate) const ZEROS: Self = Self::fixed(&[0_i32; CHUNK]);

    /// The same bytes for every row and chunk.
    #[inline]
    pub(crate) const fn fixed<T>(at: *const T) -> Self {
        Self { at: at.cast_mut().cast(), row: 0, chunk: 0 }
    }

    #[inline(always)]
    pub(crate) fn in_row(mut self, row: usize) -> Self {
        self.at = self.at.wrapping_offset(self.row.wrapping_mul(row as isize));
        self
    }

    /// The chunks of an output are always dense. Knowing so keeps a store's address from waiting
    /// for a load.
    #[inline(always)]
    fn start<D: Codec, const WRITE: bool>(self, row: usize) -> Self {
        let chunk = if WRITE { (D::BITS as usize * CHUNK / 8) as isize } else { self.chunk };
        Self { chunk, ..self.in_row(row) }
    }

    #[inline(always)]
    fn advance(&mut self) {
        self.at = self.at.wrapping_offset(self.chunk);
    }
}

/// Elements, and for codes their `f32` scales and `i32` zero points.
#[derive(Clone, Copy)]
pub struct Port {
    pub(crate) data: Cursor,
    pub(crate) scale: Cursor,
    pub(crate) zero: Cursor,
    /// Whether each element has parameters of its own. Otherwise a chunk has one of each.
    pub(crate) varies: bool,
    pub(crate) ties_away: bool,
}

impl Port {
    #[inline]
    pub(crate) const fn plain(data: Cursor) -> Self {
        Self { data, scale: Cursor::ZEROS, zero: Cursor::ZEROS, varies: false, ties_away: false }
    }
}

/// A way to read or write a port.
pub trait Access {
    /// A place in a row.
    type Place<S: Simd>;

    /// The start of a row.
    unsafe fn open<S: Simd, const WRITE: bool>(
        s: S,
        port: *const Port,
        row: usize,
    ) -> Self::Place<S>;
    /// Moves to the next chunk.
    fn advance<S: Simd>(place: &mut Self::Place<S>);
    /// Reads a vector of the chunk.
    unsafe fn load<S: Simd, W: Work>(s: S, place: &Self::Place<S>, part: usize) -> W::Vector<S>;
    /// Writes the chunk.
    unsafe fn store<S: Simd, W: Work>(s: S, place: &Self::Place<S>, v: S::Chunk<W::Vector<S>>);

    /// Writes `round(v / divisor) + offset` without dividing, or writes nothing and returns false.
    #[inline(always)]
    unsafe fn try_store_quotients<S: Simd, W: Work>(
        _: S,
        _: &Self::Place<S>,
        _: S::Chunk<W::Vector<S>>,
        _: &Quotient<S>,
    ) -> bool {
        false
    }

    /// Writes a chunk of indices, exactly if the dtype is `i32`.
    #[inline(always)]
    unsafe fn store_indices<S: Simd, W: Work>(
        s: S,
        place: &Self::Place<S>,
        indices: S::Chunk<S::I32>,
    ) {
        // SAFETY: the contract is the same.
        unsafe { Self::store::<S, W>(s, place, as_numbers::<S, W>(s, indices)) }
    }
}

#[inline(always)]
fn as_numbers<S: Simd, W: Work>(s: S, indices: S::Chunk<S::I32>) -> S::Chunk<W::Vector<S>> {
    let mut v = s.chunk(W::constant(s, 0.0, 0.0));
    each_part!(part of S { v[part] = W::from_int(s, indices[part]) });
    v
}

/// With one lane, a store is a long loop. All the kernels that make the same store share its code.
#[inline(always)]
fn shared_if_scalar<S: Simd>(store: impl FnOnce()) {
    #[inline(never)]
    fn shared(store: impl FnOnce()) {
        store();
    }
    if const { S::LANES == 1 } { shared(store) } else { store() }
}

/// Elements of dtype `D`. If `IS_TAME`, all that is written to them is a number that fits `i32`.
pub struct Plain<D, const IS_TAME: bool = false>(PhantomData<D>);

impl<D: Codec, const IS_TAME: bool> Access for Plain<D, IS_TAME> {
    type Place<S: Simd> = Cursor;

    #[inline(always)]
    unsafe fn open<S: Simd, const WRITE: bool>(_: S, port: *const Port, row: usize) -> Cursor {
        // SAFETY: the caller vouches for the port.
        unsafe { (*port).data.start::<D, WRITE>(row) }
    }

    #[inline(always)]
    fn advance<S: Simd>(place: &mut Cursor) {
        place.advance();
    }

    #[inline(always)]
    unsafe fn load<S: Simd, W: Work>(s: S, place: &Cursor, part: usize) -> W::Vector<S> {
        // SAFETY: the place is at a chunk.
        unsafe { D::load::<S, W>(s, place.at, part) }
    }

    #[inline(always)]
    unsafe fn store<S: Simd, W: Work>(s: S, place: &Cursor, v: S::Chunk<W::Vector<S>>) {
        let (to, v) = (place.at, &v);
        // SAFETY: the place is at a chunk.
        shared_if_scalar::<S>(
            #[inline(always)]
            move || unsafe {
                if IS_TAME { D::store_tame::<S, W>(s, to, *v) } else { D::store::<S, W>(s, to, *v) }
            },
        );
    }

    #[inline(always)]
    unsafe fn try_store_quotients<S: Simd, W: Work>(
        s: S,
        place: &Cursor,
        v: S::Chunk<W::Vector<S>>,
        by: &Quotient<S>,
    ) -> bool {
        if const { !(S::FAST_ROUNDING && D::TAKES_RECIPROCAL) } {
            return false;
        }
        let mut values = s.chunk(s.f32(0.0));
        each_part!(part of S { values[part] = W::to_f32(s, v[part]) });
        // SAFETY: the place is at a chunk.
        unsafe { by.reciprocal.try_store::<D>(s, place.at, values, by.offset, false) }
    }

    #[inline(always)]
    unsafe fn store_indices<S: Simd, W: Work>(s: S, place: &Cursor, indices: S::Chunk<S::I32>) {
        // SAFETY: the place is at a chunk, of `i32` in the first case.
        unsafe {
            if D::HOLDS_INDEX {
                simd::store(place.at, 0, indices);
            } else {
                D::store::<S, W>(s, place.at, as_numbers::<S, W>(s, indices));
            }
        }
    }
}

/// A divisor and an offset that a row shares, for storing `round(v / divisor) + offset`.
pub struct Quotient<S: Simd> {
    reciprocal: Reciprocal<S>,
    offset: i32,
}

impl<S: Simd> Quotient<S> {
    /// Takes both from vectors whose lanes are equal.
    #[inline(always)]
    pub fn new<W: Work>(s: S, divisor: W::Vector<S>, offset: W::Vector<S>) -> Self {
        let [divisor, offset] = [W::to_f32(s, divisor), W::to_f32(s, offset)];
        // SAFETY: a vector starts with its first lane.
        let [divisor, offset] = unsafe {
            [(&raw const divisor).cast::<f32>().read(), (&raw const offset).cast::<f32>().read()]
        };
        let zero = (offset as i32).clamp(-255, 255);
        let is_usable = W::BITS == 32 && zero as f32 == offset;
        Self { reciprocal: Reciprocal::new(s, divisor, is_usable), offset: zero }
    }
}

/// Memory that later stages will need: an input, and an output in the place of the scales.
pub struct Ahead([Cursor; 2]);

impl Ahead {
    /// The start of a row.
    #[inline(always)]
    pub unsafe fn open(port: *const Port, row: usize) -> Self {
        // SAFETY: the caller vouches for the port.
        unsafe { Self([(*port).data.in_row(row), (*port).scale.in_row(row)]) }
    }

    /// Prefetches a chunk of each, and moves to the next.
    #[inline(always)]
    pub fn prefetch<S: Simd>(&mut self, s: S) {
        for cursor in &mut self.0 {
            s.prefetch(cursor.at);
            s.prefetch(cursor.at.wrapping_offset(cursor.chunk >> 1));
            cursor.advance();
        }
    }
}

/// Reads a vector of `i32`, unconverted.
#[inline(always)]
pub unsafe fn load_index<S: Simd>(s: S, place: &Cursor, part: usize) -> S::I32 {
    // SAFETY: the place is at a chunk.
    unsafe { simd::load(s, place.at, part) }
}

/// Reads the one number that a port holds for a row.
#[inline(always)]
pub unsafe fn uniform<S: Simd, W: Work>(s: S, port: *const Port, row: usize) -> W::Vector<S> {
    // SAFETY: the caller vouches for the port.
    unsafe { (*port).data.in_row(row).at.cast::<W>().read_unaligned().splat(s) }
}

/// Reads the one index that a port holds for a row.
#[inline(always)]
pub unsafe fn uniform_index<S: Simd>(s: S, port: *const Port, row: usize) -> S::I32 {
    // SAFETY: the caller vouches for the port.
    s.i32(unsafe { (*port).data.in_row(row).at.cast::<i32>().read_unaligned() })
}
