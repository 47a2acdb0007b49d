//! What a tile function sees: a port for each thing that it reads or writes.
//!
//! A tile is rows of whole chunks. A port steps from chunk to chunk and from row to row by any
//! number of bytes, so a zero step broadcasts. Every function here requires that the port was set
//! up by the planner for the access type, and that `row` and the chunks lie within the tile.

#![allow(clippy::missing_safety_doc, reason = "stated once, above")]

use crate::codec::scaled::{Code, Reciprocal, break_ties};
use crate::codec::{Codec, each_part};
use crate::math::Work;
use crate::simd::{self, CHUNK, Simd};
use core::marker::PhantomData;

/// An address, and the bytes to the next row and the next chunk.
#[derive(Clone, Copy)]
pub struct Cursor {
    pub(crate) at: *mut u8,
    pub(crate) row: isize,
    pub(crate) chunk: isize,
}

impl Cursor {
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
    /// Whether the parameters come in chunks. Otherwise a row has one of each.
    pub(crate) varies: bool,
    pub(crate) ties_away: bool,
}

impl Port {
    #[inline]
    pub(crate) const fn plain(data: Cursor) -> Self {
        static ZEROS: [i32; CHUNK] = [0; CHUNK];
        let zeros = Cursor::fixed(&raw const ZEROS);
        Self { data, scale: zeros, zero: zeros, varies: false, ties_away: false }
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

/// Elements of dtype `D`.
pub struct Plain<D>(PhantomData<D>);

impl<D: Codec> Access for Plain<D> {
    type Place<S: Simd> = Cursor;

    #[inline(always)]
    unsafe fn open<S: Simd, const WRITE: bool>(_: S, port: *const Port, row: usize) -> Cursor {
        // SAFETY: the caller vouches for the port.
        unsafe { (*port).data.in_row(row) }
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
        // SAFETY: the place is at a chunk.
        unsafe { D::store::<S, W>(s, place.at, v) }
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

/// Codes of dtype `D`. Their parameters can vary along a row only if `MAY_VARY`.
pub struct Scaled<D, const MAY_VARY: bool>(PhantomData<D>);

/// A place in a row of codes.
pub struct ScaledPlace<S: Simd> {
    port: Port,
    scale: f32,
    zero: i32,
    reciprocal: Option<Reciprocal<S>>,
}

impl<S: Simd> ScaledPlace<S> {
    #[inline(always)]
    unsafe fn parameters<const MAY_VARY: bool>(&self, s: S, part: usize) -> (S::F32, S::I32) {
        if MAY_VARY && self.port.varies {
            // SAFETY: parameters that vary come in chunks.
            unsafe {
                (simd::load(s, self.port.scale.at, part), simd::load(s, self.port.zero.at, part))
            }
        } else {
            (s.f32(self.scale), s.i32(self.zero))
        }
    }
}

impl<D: Code, const MAY_VARY: bool> Access for Scaled<D, MAY_VARY> {
    type Place<S: Simd> = ScaledPlace<S>;

    #[inline(always)]
    unsafe fn open<S: Simd, const WRITE: bool>(
        s: S,
        port: *const Port,
        row: usize,
    ) -> ScaledPlace<S> {
        // SAFETY: the caller vouches for the port, which has parameters for each row.
        unsafe {
            let mut port = *port;
            port.data = port.data.in_row(row);
            if MAY_VARY {
                (port.scale, port.zero) = (port.scale.in_row(row), port.zero.in_row(row));
            }
            let scale = port.scale.at.cast::<f32>().read_unaligned();
            let reciprocal = if WRITE && S::FAST_ROUNDING && D::TAKES_RECIPROCAL {
                Some(Reciprocal::new(s, scale))
            } else {
                None
            };
            ScaledPlace {
                port,
                scale,
                zero: port.zero.at.cast::<i32>().read_unaligned(),
                reciprocal,
            }
        }
    }

    #[inline(always)]
    fn advance<S: Simd>(place: &mut ScaledPlace<S>) {
        place.port.data.advance();
        if MAY_VARY {
            place.port.scale.advance();
            place.port.zero.advance();
        }
    }

    #[inline(always)]
    unsafe fn load<S: Simd, W: Work>(s: S, place: &ScaledPlace<S>, part: usize) -> W::Vector<S> {
        // SAFETY: the place is at a chunk.
        unsafe {
            let (scale, zero) = place.parameters::<MAY_VARY>(s, part);
            W::from_f32(s, D::load_centered(s, place.port.data.at, part, zero) * scale)
        }
    }

    #[inline(always)]
    unsafe fn store<S: Simd, W: Work>(s: S, place: &ScaledPlace<S>, v: S::Chunk<W::Vector<S>>) {
        let Port { data, varies, ties_away, .. } = place.port;
        let mut quotients = s.chunk(s.f32(0.0));
        if const { S::FAST_ROUNDING && D::TAKES_RECIPROCAL }
            && !(MAY_VARY && varies)
            && let Some(reciprocal) = place.reciprocal
        {
            each_part!(part of S { quotients[part] = break_ties(s, reciprocal.divide(W::to_f32(s, v[part])), ties_away) });
            // SAFETY: the place is at a chunk.
            if unsafe { D::try_store(s, data.at, quotients, place.zero) } {
                return;
            }
        }
        let mut zeros = s.chunk(s.i32(0));
        // SAFETY: the place is at a chunk.
        unsafe {
            each_part!(part of S {
                let (scale, zero) = place.parameters::<MAY_VARY>(s, part);
                (quotients[part], zeros[part]) = (W::to_f32(s, v[part]) / scale, zero);
            });
            D::store_quotients(s, data.at, quotients, zeros, ties_away);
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
