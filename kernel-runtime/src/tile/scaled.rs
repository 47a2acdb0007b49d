//! Reads and writes a port of codes, with their scales and zero points.

use super::{Access, Cursor, Port, shared_if_scalar};
use crate::codec::each_part;
use crate::codec::scaled::{Code, Reciprocal, break_ties};
use crate::math::Work;
use crate::simd::{self, Simd};
use core::marker::PhantomData;

/// Codes of dtype `D`. Their parameters can differ within a tile only if `MAY_VARY`.
pub struct Scaled<D, const MAY_VARY: bool>(PhantomData<D>);

/// A place in a row of codes.
pub struct ScaledPlace<S: Simd> {
    data: Cursor,
    parameters: Parameters,
    ties_away: bool,
    /// The zero point of the row's first element.
    zero: i32,
    /// The scale of that element, and for an output its reciprocal.
    scale: f32,
    reciprocal: Reciprocal<S>,
}

/// Where the parameters of a chunk are. Addresses are found as needed, to spare registers.
#[derive(Clone, Copy)]
struct Parameters {
    scales: Cursor,
    zeros: Cursor,
    chunk: isize,
    by_element: bool,
}

impl Parameters {
    #[inline(always)]
    fn at(&self, cursor: Cursor) -> *const u8 {
        cursor.at.wrapping_offset(cursor.chunk.wrapping_mul(self.chunk))
    }

    #[inline(always)]
    unsafe fn load<S: Simd>(&self, s: S, part: usize) -> (S::F32, S::I32) {
        let (scales, zeros) = (self.at(self.scales), self.at(self.zeros));
        // SAFETY: there is a parameter of each kind for the chunk, or for each of its elements.
        unsafe {
            if self.by_element {
                (simd::load(s, scales, part), simd::load(s, zeros, part))
            } else {
                let scale = scales.cast::<f32>().read_unaligned();
                (s.f32(scale), s.i32(zeros.cast::<i32>().read_unaligned()))
            }
        }
    }

    /// Writes the codes if the chunk has one zero point and no quotient is extreme.
    #[inline(always)]
    unsafe fn try_store<S: Simd, D: Code>(
        &self,
        s: S,
        to: *mut u8,
        mut v: S::Chunk<S::F32>,
        ties_away: bool,
    ) -> bool {
        // SAFETY: the caller vouches for the chunk and its parameters.
        unsafe {
            each_part!(part of S {
                v[part] = break_ties(s, v[part] / self.load(s, part).0, ties_away);
            });
            !(self.by_element && self.zeros.chunk != 0)
                && D::try_store_rounded(
                    s,
                    to,
                    v,
                    self.at(self.zeros).cast::<i32>().read_unaligned(),
                )
        }
    }

    /// The quantized store, as it is defined.
    #[inline(always)]
    unsafe fn store<S: Simd, D: Code>(
        &self,
        s: S,
        to: *mut u8,
        mut v: S::Chunk<S::F32>,
        ties_away: bool,
    ) {
        let mut zeros = s.chunk(s.i32(0));
        // SAFETY: the caller vouches for the chunk and its parameters.
        unsafe {
            each_part!(part of S {
                let (scale, zero) = self.load(s, part);
                (v[part], zeros[part]) = (v[part] / scale, zero);
            });
            D::store_quotients(s, to, v, zeros, ties_away);
        }
    }

    #[inline(always)]
    fn change_along_row(&self) -> bool {
        self.scales.chunk | self.zeros.chunk != 0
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
            let Port { data, scale, zero, varies, ties_away } = *port;
            let [scales, zeros] = match MAY_VARY {
                true => [scale.in_row(row), zero.in_row(row)],
                false => [Cursor::fixed(scale.at), Cursor::fixed(zero.at)],
            };
            let parameters = Parameters { scales, zeros, chunk: 0, by_element: MAY_VARY && varies };
            let scale = scales.at.cast::<f32>().read_unaligned();
            ScaledPlace {
                data: data.start::<D, WRITE>(row),
                parameters,
                ties_away,
                zero: zeros.at.cast::<i32>().read_unaligned(),
                scale,
                reciprocal: if const { WRITE && S::FAST_ROUNDING && D::TAKES_RECIPROCAL } {
                    Reciprocal::new(s, scale, true)
                } else {
                    Reciprocal::unusable(s)
                },
            }
        }
    }

    #[inline(always)]
    fn advance<S: Simd>(place: &mut ScaledPlace<S>) {
        place.data.advance();
        if MAY_VARY {
            place.parameters.chunk += 1;
        }
    }

    #[inline(always)]
    unsafe fn load<S: Simd, W: Work>(s: S, place: &ScaledPlace<S>, part: usize) -> W::Vector<S> {
        // SAFETY: the place is at a chunk.
        unsafe {
            let (scale, zero) = match MAY_VARY {
                true => place.parameters.load(s, part),
                false => (s.f32(place.scale), s.i32(place.zero)),
            };
            W::from_f32(s, D::load_centered(s, place.data.at, part, zero) * scale)
        }
    }

    #[inline(always)]
    unsafe fn store<S: Simd, W: Work>(s: S, place: &ScaledPlace<S>, v: S::Chunk<W::Vector<S>>) {
        let mut values = s.chunk(s.f32(0.0));
        each_part!(part of S { values[part] = W::to_f32(s, v[part]) });
        let ScaledPlace { data: Cursor { at, .. }, parameters, ties_away, zero, .. } = *place;
        // SAFETY: the place is at a chunk.
        unsafe {
            if const { !(S::FAST_ROUNDING && D::TAKES_RECIPROCAL) } {
                let (parameters, values) = (&parameters, &values);
                return shared_if_scalar::<S>(
                    #[inline(always)]
                    move || parameters.store::<S, D>(s, at, *values, ties_away),
                );
            }
            let is_stored = if MAY_VARY && parameters.change_along_row() {
                parameters.try_store::<S, D>(s, at, values, ties_away)
            } else {
                place.reciprocal.try_store::<D>(s, at, values, zero, ties_away)
            };
            if !is_stored {
                store_rarely::<S, D>(s, at, values, parameters, ties_away);
            }
        }
    }
}

/// Keeps the rare way out of the loop, and lets all the kernels that store `D` share it.
#[inline(always)]
unsafe fn store_rarely<S: Simd, D: Code>(
    s: S,
    to: *mut u8,
    values: S::Chunk<S::F32>,
    parameters: Parameters,
    ties_away: bool,
) {
    // SAFETY: the contract is the same.
    s.out_of_line(
        #[inline(always)]
        move || unsafe { parameters.store::<S, D>(s, to, values, ties_away) },
    );
}
