//! Reads and writes a pointer whose elements stand for themselves.

use super::{Codable, Pointer};
use crate::codec::scaled::Reciprocal;
use crate::codec::{Codec, load_lanes};
use crate::math::Work;
use crate::simd::{In, Out, Real, Simd};
use crate::types::exact::to_odd;
use core::marker::PhantomData;

/// Elements of dtype `D`. If `IS_TAME`, all that is written to them is a number that fits `i32`.
pub struct Plain<D, const IS_TAME: bool = false>(PhantomData<D>);

impl<D: Codec, const IS_TAME: bool> Codable for Plain<D, IS_TAME> {
    type Element = D;
    type State<S: Simd> = ();
    const IS_PLAIN: bool = true;

    #[inline(always)]
    fn open<S: Simd, const WRITE: bool>(_: S, _: &Pointer, _: usize) {}

    #[inline(always)]
    fn load<S: Simd, W: Work>(s: S, from: In<D>, (): &(), nth: usize) -> W::Vector<S> {
        D::load::<S, W>(s, from, nth)
    }

    #[inline(always)]
    fn store<S: Simd, W: Work>(s: S, to: Out<D>, (): &(), v: S::Chunk<W::Vector<S>>) {
        if IS_TAME { D::store_tame::<S, W>(s, to, v) } else { D::store::<S, W>(s, to, v) }
    }
}

/// An input of `i64` whose numbers go on to fewer digits. They are rounded to odd, so that the
/// store's rounding acts as the only one.
pub struct Odd;

impl Codable for Odd {
    type Element = i64;
    type State<S: Simd> = ();
    const IS_PLAIN: bool = true;

    #[inline(always)]
    fn open<S: Simd, const WRITE: bool>(_: S, _: &Pointer, _: usize) {}

    #[inline(always)]
    fn load<S: Simd, W: Work>(s: S, from: In<i64>, (): &(), nth: usize) -> W::Vector<S> {
        W::from_f64(s, load_lanes(s, from, nth, |whole| to_odd(whole.into())))
    }

    #[inline(always)]
    fn store<S: Simd, W: Work>(s: S, to: Out<i64>, (): &(), v: S::Chunk<W::Vector<S>>) {
        i64::store::<S, W>(s, to, v);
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
        let (divisor, offset) = (W::to_f32(s, divisor).first(), W::to_f32(s, offset).first());
        let zero = (offset as i32).clamp(-255, 255);
        let is_usable = W::BITS == 32 && zero as f32 == offset;
        Self { reciprocal: Reciprocal::new(s, divisor, is_usable), offset: zero }
    }

    #[inline(always)]
    pub(super) fn try_store<W: Work, D: Codec>(
        &self,
        s: S,
        to: Out<D>,
        v: S::Chunk<W::Vector<S>>,
    ) -> bool {
        let mut narrow = s.chunk(s.f32(0.0));
        each_vector!(nth of S { narrow[nth] = W::to_f32(s, v[nth]) });
        self.reciprocal.try_store(s, to, narrow, self.offset, false)
    }
}
