//! How each dtype is loaded and stored, written once over the SIMD layer.

pub(crate) mod minifloat;
pub mod scaled;

use crate::dtype::{E8M0, F4E2M1, F8E4M3, F8E5M2, I4, U4, int_range};
use crate::math::Work;
use crate::simd::{self, Int, Real, Simd};
use half::{bf16, f16};

/// The plain load and store of a dtype.
///
/// Each pointer must be valid for a chunk, and needs no alignment.
#[allow(clippy::missing_safety_doc, reason = "stated once, above")]
pub trait Codec: 'static {
    /// The width of an element.
    const BITS: u32;
    /// Whether this is `i32`, to which an index goes without passing through the working type.
    const HOLDS_INDEX: bool = false;

    /// Whether this is an integer of at most 8 bits, whose quotients may come from a reciprocal.
    const TAKES_RECIPROCAL: bool = false;

    /// As [`Simd::try_store_rounded`].
    #[inline(always)]
    unsafe fn try_store_rounded<S: Simd>(_: S, _: *mut u8, _: S::Chunk<S::F32>, _: i32) -> bool {
        false
    }

    /// Reads vector number `part` of a chunk.
    unsafe fn load<S: Simd, W: Work>(s: S, from: *const u8, part: usize) -> W::Vector<S>;
    /// Writes a chunk.
    unsafe fn store<S: Simd, W: Work>(s: S, to: *mut u8, v: S::Chunk<W::Vector<S>>);
    /// As [`store`](Self::store), for numbers that fit `i32`.
    #[inline(always)]
    unsafe fn store_tame<S: Simd, W: Work>(s: S, to: *mut u8, v: S::Chunk<W::Vector<S>>) {
        // SAFETY: the contract is the same.
        unsafe { Self::store::<S, W>(s, to, v) }
    }
    /// The value after a store and a load.
    fn round_trip<S: Simd, W: Work>(s: S, v: W::Vector<S>) -> W::Vector<S>;
}

/// Runs a block once for each part of a chunk.
///
/// A `while` loop reaches the optimizer as far less code than a `for` loop over a range, and every
/// variant of every kernel pays for that code.
macro_rules! each_part {
    ($part:ident of $simd:ident $body:block) => {{
        let mut $part = 0;
        while $part < $simd::PARTS {
            $body
            $part += 1;
        }
    }};
}
pub(crate) use each_part;

/// A dtype of at most 16 bits, from its conversions between `f32` and codes.
macro_rules! narrow {
    ($type:ty: $bits:literal bits, signed $signed:literal, |$s:ident, $code:ident| $decode:expr, |$v:ident| $encode:expr $(, $($items:tt)*)?) => {
        impl Codec for $type {
            const BITS: u32 = $bits;
            $($($items)*)?

            #[inline(always)]
            unsafe fn load<S: Simd, W: Work>($s: S, from: *const u8, part: usize) -> W::Vector<S> {
                // SAFETY: the caller vouches for the chunk.
                let $code = unsafe { $s.load_ints::<$bits, $signed>(from, part) };
                W::from_f32($s, $decode)
            }

            #[inline(always)]
            unsafe fn store<S: Simd, W: Work>($s: S, to: *mut u8, v: S::Chunk<W::Vector<S>>) {
                let mut codes = $s.chunk($s.i32(0));
                each_part!(part of S {
                    let $v = W::to_odd_f32($s, v[part]);
                    codes[part] = $encode;
                });
                // SAFETY: the caller vouches for the chunk.
                unsafe { $s.store_ints::<$bits, $signed>(to, codes) }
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
    ($($type:ty: $bits:literal $signed:literal),*) => {$(
        narrow!($type: $bits bits, signed $signed, |s, code| s.int_to_f32(code), |v| {
            let (low, high) = const { int_range($bits, $signed) };
            s.truncate_f32(v.saturate(s.f32(low as f32), s.f32(high as f32)))
        },
        const TAKES_RECIPROCAL: bool = $bits <= 8;

        #[inline(always)]
        unsafe fn store_tame<S: Simd, W: Work>(s: S, to: *mut u8, v: S::Chunk<W::Vector<S>>) {
            let mut codes = s.chunk(s.i32(0));
            each_part!(part of S { codes[part] = s.truncate_f32(W::to_odd_f32(s, v[part])) });
            // SAFETY: the caller vouches for the chunk.
            unsafe { s.store_ints::<$bits, $signed>(to, codes) }
        }

        #[inline(always)]
        unsafe fn try_store_rounded<S: Simd>(s: S, to: *mut u8, v: S::Chunk<S::F32>, zero: i32) -> bool {
            // SAFETY: the caller vouches for the chunk.
            $bits <= 8 && unsafe { s.try_store_rounded::<$bits, $signed>(to, v, zero) }
        });
    )*};
}
integers!(i16: 16 true, u16: 16 false, i8: 8 true, u8: 8 false, I4: 4 true, U4: 4 false);

narrow!(F8E4M3: 8 bits, signed false, |s, code| minifloat::E4M3.decode(s, code), |v| minifloat::E4M3.encode(s, v));
narrow!(F8E5M2: 8 bits, signed false, |s, code| minifloat::E5M2.decode(s, code), |v| minifloat::E5M2.encode(s, v));
narrow!(F4E2M1: 4 bits, signed false, |s, code| minifloat::E2M1.decode(s, code), |v| minifloat::E2M1.encode(s, v));

narrow!(bool: 8 bits, signed false, |s, code| s.int_to_f32(code.min(s.i32(1))), |v| s.bits(v.abs()).min(s.i32(1)));

narrow!(bf16: 16 bits, signed false, |s, code| s.with_bits(code.shift_left(16)), |v| {
    let bits = s.bits(S::F32::select(v.equal(v), v, s.f32(f32::NAN)));
    (bits + s.i32(0x7fff) + (bits.shift_right(16) & s.i32(1))).shift_right(16)
});

narrow!(E8M0: 8 bits, signed false, |s, code| {
    let power = s.with_bits(code.shift_left(23).max(s.i32(1 << 22)));
    S::F32::select(power.less(s.f32(f32::INFINITY)), power, s.f32(f32::NAN))
}, |v| s.bits(v.at_most(s.f32(f32::MAX)).at_least(s.f32(f32::MIN)).abs()).shift_right(23));

/// A dtype that is stored a vector at a time.
macro_rules! wide {
    ($type:ty: $bits:literal bits, index $index:literal, |$s:ident, $at:ident, $v:ident| $load:expr, $store:expr, $round_trip:expr) => {
        impl Codec for $type {
            const BITS: u32 = $bits;
            const HOLDS_INDEX: bool = $index;

            #[inline(always)]
            unsafe fn load<S: Simd, W: Work>($s: S, from: *const u8, part: usize) -> W::Vector<S> {
                // SAFETY: the caller vouches for the chunk.
                unsafe {
                    let $at = from.add(part * S::LANES * ($bits / 8));
                    $load
                }
            }

            #[inline(always)]
            unsafe fn store<S: Simd, W: Work>($s: S, to: *mut u8, v: S::Chunk<W::Vector<S>>) {
                each_part!(part of S {
                    // SAFETY: the caller vouches for the chunk.
                    unsafe {
                        let ($at, $v) = (to.add(part * S::LANES * ($bits / 8)), v[part]);
                        $store
                    }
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

wide!(f64: 64 bits, index false, |s, at, v| W::from_f64(s, simd::load(s, at, 0)), simd::store(at, 0, W::to_f64(s, v)), v);
wide!(f32: 32 bits, index false, |s, at, v|
    W::from_f32(s, simd::load(s, at, 0)),
    simd::store(at, 0, W::to_f32(s, v)),
    W::from_f32(s, W::to_f32(s, v)));
wide!(f16: 16 bits, index false, |s, at, v|
    W::from_f32(s, s.load_f16(at)),
    s.store_f16(at, W::to_odd_f32(s, v)),
    W::from_f32(s, minifloat::HALF.decode(s, minifloat::HALF.encode(s, W::to_odd_f32(s, v)))));
wide!(i32: 32 bits, index true, |s, at, v|
    W::from_int(s, simd::load(s, at, 0)),
    simd::store(at, 0, saturate_i32(s, W::to_f64(s, v))),
    W::from_int(s, saturate_i32(s, W::to_f64(s, v))));

#[inline(always)]
fn saturate_i32<S: Simd>(s: S, v: S::F64) -> S::I32 {
    s.truncate_f64(v.saturate(s.f64(i32::MIN as f64), s.f64(i32::MAX as f64)))
}
