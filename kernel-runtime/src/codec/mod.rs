//! How each dtype is loaded and stored, written once over the SIMD layer.

pub mod block;
pub mod scaled;

use crate::math::Work;
use crate::simd::{self, In, Int, Out, Real, Simd, Width, minifloat};
use crate::types::dtype::{E8M0, F4E2M1, F8E4M3, F8E5M2, I4, U4, int_range};
use half::{bf16, f16};

/// The plain load and store of a dtype.
pub trait Codec: Width {
    /// Whether this is `i32`, to which an index goes without passing through the working type.
    const HOLDS_INDEX: bool = false;

    /// Whether this is an integer of at most 8 bits, whose quotients may come from a reciprocal.
    const TAKES_RECIPROCAL: bool = false;

    /// Reads vector number `nth` of a chunk.
    fn load<S: Simd, W: Work>(s: S, from: In<Self>, nth: usize) -> W::Vector<S>;
    /// Writes a chunk.
    fn store<S: Simd, W: Work>(s: S, to: Out<Self>, v: S::Chunk<W::Vector<S>>);
    /// As [`store`](Self::store), for numbers that fit `i32`.
    #[inline(always)]
    fn store_tame<S: Simd, W: Work>(s: S, to: Out<Self>, v: S::Chunk<W::Vector<S>>) {
        Self::store::<S, W>(s, to, v)
    }
    /// The value after a store and a load.
    fn round_trip<S: Simd, W: Work>(s: S, v: W::Vector<S>) -> W::Vector<S>;
}

/// The conversions between `f32` and the codes of a dtype of at most 16 bits.
trait Narrow {
    fn decode<S: Simd>(s: S, code: S::I32) -> S::F32;
    fn encode<S: Simd>(s: S, v: S::F32) -> S::I32;
}

/// Such a dtype, from those.
macro_rules! narrow {
    ($type:ty: |$s:ident, $code:ident| $decode:expr, |$v:ident| $encode:expr $(, $($items:tt)*)?) => {
        impl Narrow for $type {
            #[inline(always)]
            fn decode<S: Simd>($s: S, $code: S::I32) -> S::F32 {
                $decode
            }

            #[inline(always)]
            fn encode<S: Simd>($s: S, $v: S::F32) -> S::I32 {
                $encode
            }
        }

        impl Codec for $type {
            $($($items)*)?

            #[inline(always)]
            fn load<S: Simd, W: Work>($s: S, from: In<Self>, nth: usize) -> W::Vector<S> {
                let $code = $s.load_ints(from, nth);
                W::from_f32($s, $decode)
            }

            #[inline(always)]
            fn store<S: Simd, W: Work>($s: S, to: Out<Self>, v: S::Chunk<W::Vector<S>>) {
                let mut codes = $s.chunk($s.i32(0));
                each_vector!(nth of S {
                    let $v = W::to_odd_f32($s, v[nth]);
                    codes[nth] = $encode;
                });
                $s.store_ints(to, codes)
            }

            #[inline(always)]
            fn round_trip<S: Simd, W: Work>($s: S, v: W::Vector<S>) -> W::Vector<S> {
                let $v = W::to_odd_f32($s, v);
                let $code = $encode;
                W::from_f32($s, $decode)
            }
        }
    };
}

macro_rules! integers {
    ($($type:ty),*) => {$(
        narrow!($type: |s, code| s.int_to_f32(code), |v| {
            let (low, high) = const { int_range(Self::BITS, Self::SIGNED) };
            s.truncate_f32(v.saturate(s.f32(low as f32), s.f32(high as f32)))
        },
        const TAKES_RECIPROCAL: bool = Self::BITS <= 8;

        #[inline(always)]
        fn store_tame<S: Simd, W: Work>(s: S, to: Out<Self>, v: S::Chunk<W::Vector<S>>) {
            let mut codes = s.chunk(s.i32(0));
            each_vector!(nth of S { codes[nth] = s.truncate_f32(W::to_odd_f32(s, v[nth])) });
            s.store_ints(to, codes)
        });
    )*};
}
integers!(i16, u16, i8, u8, I4, U4);

narrow!(F8E4M3: |s, code| minifloat::E4M3.decode(s, code), |v| minifloat::E4M3.encode(s, v));
narrow!(F8E5M2: |s, code| minifloat::E5M2.decode(s, code), |v| minifloat::E5M2.encode(s, v));
narrow!(F4E2M1: |s, code| minifloat::E2M1.decode(s, code), |v| minifloat::E2M1.encode(s, v));

narrow!(bool: |s, code| s.int_to_f32(code.min(s.i32(1))), |v| s.bits(v.abs()).min(s.i32(1)));

narrow!(bf16: |s, code| s.with_bits(code.shift_left(16)), |v| {
    let bits = s.bits(S::F32::select(v.equal(v), v, s.f32(f32::NAN)));
    (bits + s.i32(0x7fff) + (bits.shift_right(16) & s.i32(1))).shift_right(16)
});

narrow!(E8M0: |s, code| {
    let power = s.with_bits(code.shift_left(23).max(s.i32(1 << 22)));
    S::F32::select(power.less(s.f32(f32::INFINITY)), power, s.f32(f32::NAN))
}, |v| s.bits(v.at_most(s.f32(f32::MAX)).at_least(s.f32(f32::MIN)).abs()).shift_right(23));

/// A dtype that is stored a vector at a time.
macro_rules! wide {
    ($type:ty: index $index:literal, |$s:ident, $at:ident, $nth:ident, $v:ident| $load:expr, $store:expr, $round_trip:expr) => {
        impl Codec for $type {
            const HOLDS_INDEX: bool = $index;

            #[inline(always)]
            fn load<S: Simd, W: Work>($s: S, $at: In<Self>, $nth: usize) -> W::Vector<S> {
                $load
            }

            #[inline(always)]
            fn store<S: Simd, W: Work>($s: S, $at: Out<Self>, v: S::Chunk<W::Vector<S>>) {
                each_vector!($nth of S {
                    let $v = v[$nth];
                    $store;
                });
            }

            #[inline(always)]
            #[allow(unused_variables)]
            fn round_trip<S: Simd, W: Work>($s: S, $v: W::Vector<S>) -> W::Vector<S> {
                $round_trip
            }
        }
    };
}

wide!(f64: index false, |s, at, nth, v| W::from_f64(s, at.vector(nth)), at.set(nth, W::to_f64(s, v)), v);
wide!(f32: index false, |s, at, nth, v|
    W::from_f32(s, at.vector(nth)),
    at.set(nth, W::to_f32(s, v)),
    W::from_f32(s, W::to_f32(s, v)));
wide!(f16: index false, |s, at, nth, v|
    W::from_f32(s, s.load_f16(at, nth)),
    s.store_f16(at, nth, W::to_odd_f32(s, v)),
    W::from_f32(s, minifloat::HALF.decode(s, minifloat::HALF.encode(s, W::to_odd_f32(s, v)))));
wide!(i32: index true, |s, at, nth, v|
    W::from_int(s, at.vector(nth)),
    at.set(nth, saturate_i32(s, W::to_f64(s, v))),
    W::from_int(s, saturate_i32(s, W::to_f64(s, v))));

/// Integers that no backend converts a vector of.
macro_rules! by_lanes {
    ($($type:ty),*) => {$(
        wide!($type: index false, |s, at, nth, v|
            W::from_f64(s, load_lanes(s, at, nth, |whole| whole as f64)),
            store_lanes::<S, _>(at, nth, W::to_f64(s, v), |real| real as $type),
            W::from_f64(s, simd::each_lane(W::to_f64(s, v), |real| real as $type as f64)));
    )*};
}
by_lanes!(i64, u32);

#[inline(always)]
pub(crate) fn load_lanes<S: Simd, D: Width>(
    s: S,
    from: In<D>,
    nth: usize,
    convert: impl Fn(D) -> f64,
) -> S::F64 {
    let mut v = s.f64(0.0);
    for (i, lane) in simd::lanes(&mut v).iter_mut().enumerate() {
        *lane = convert(from.vector(nth * S::LANES + i));
    }
    v
}

#[inline(always)]
fn store_lanes<S: Simd, D: Width>(
    to: Out<D>,
    nth: usize,
    mut v: S::F64,
    convert: impl Fn(f64) -> D,
) {
    for (i, &lane) in simd::lanes(&mut v).iter().enumerate() {
        to.set(nth * S::LANES + i, convert(lane));
    }
}

#[inline(always)]
fn saturate_i32<S: Simd>(s: S, v: S::F64) -> S::I32 {
    s.truncate_f64(v.saturate(s.f64(i32::MIN as f64), s.f64(i32::MAX as f64)))
}
