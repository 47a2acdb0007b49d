//! The backend for any target: one lane, without branches, so that the compiler can vectorize a
//! chunk with whatever the target has.

use super::fused::{narrow_fma, narrow_fmas, wide_fma};
use super::minifloat::HALF;
use super::{CHUNK, In, Int, Mask, Out, Real, RoutineSimd, Simd, Width};
use crate::types::dtype::int_range;
use half::f16;

/// The token of the `scalar` backend.
#[derive(Clone, Copy)]
pub struct Scalar;

/// One `i32`.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct I32(pub(crate) i32);

impl Mask for bool {
    #[inline(always)]
    fn any(self) -> bool {
        self
    }
}

macro_rules! real {
    ($name:ident, $lane:ident, $fma:ident, $sqrt:ident) => {
        /// One float.
        #[derive(Clone, Copy)]
        #[repr(transparent)]
        pub struct $name(pub(crate) $lane);

        operators! { $name:
            Add add |a, b| a + b;
            Sub sub |a, b| a - b;
            Mul mul |a, b| a * b;
            Div div |a, b| a / b;
            BitAnd bitand |a, b| $lane::from_bits(a.to_bits() & b.to_bits());
            BitOr bitor |a, b| $lane::from_bits(a.to_bits() | b.to_bits());
            BitXor bitxor |a, b| $lane::from_bits(a.to_bits() ^ b.to_bits());
        }

        impl Real for $name {
            type Mask = bool;
            type Lane = $lane;
            const BELOW_HALF: f64 = $lane::next_down(0.5) as f64;

            #[cfg(feature = "std")]
            primitives! {
                fn sqrt(self) -> Self { Self(self.0.sqrt()) }
            }
            #[cfg(not(feature = "std"))]
            primitives! {
                fn sqrt(self) -> Self { Self(libm::$sqrt(self.0)) }
            }
            primitives! {
                fn with(self, value: f64) -> Self { Self(value as $lane) }
                fn fma(self, b: Self, c: Self) -> Self { Self($fma(self.0, b.0, c.0)) }
                fn fnma(self, b: Self, c: Self) -> Self { self.negate().fma(b, c) }
                fn round(self) -> Self {
                    let (size, whole) = (self.0.abs(), 1.0 / $lane::EPSILON);
                    Self(if size < whole { (size + whole - whole).copysign(self.0) } else { self.0 })
                }
                fn floor(self) -> Self {
                    let nearest = self.round().0;
                    Self(nearest - if nearest > self.0 { 1.0 } else { 0.0 })
                }
                fn ceil(self) -> Self { self.negate().floor().negate() }
                fn trunc(self) -> Self { self.abs().floor().copysign(self) }
                fn min(self, other: Self) -> Self { self.at_most(other) | other.at_most(self) }
                fn max(self, other: Self) -> Self { self.negate().min(other.negate()).negate() }
                fn at_most(self, limit: Self) -> Self { if limit.0 < self.0 { limit } else { self } }
                fn at_least(self, limit: Self) -> Self { if limit.0 > self.0 { limit } else { self } }
                fn less(self, other: Self) -> bool { self.0 < other.0 }
                fn less_equal(self, other: Self) -> bool { self.0 <= other.0 }
                fn equal(self, other: Self) -> bool { self.0 == other.0 }
                fn lanes_in(self, bits: u32) -> bool { bits & 1 == 1 }
                fn swap_lanes(self, _distance: usize) -> Self { self }
                fn select(mask: bool, yes: Self, no: Self) -> Self { if mask { yes } else { no } }
            }
        }
    };
}
real!(F32, f32, narrow_fma, sqrtf);
real!(F64, f64, wide_fma, sqrt);

operators! { I32:
    Add add |a, b| a.wrapping_add(b);
    Sub sub |a, b| a.wrapping_sub(b);
    Mul mul |a, b| a.wrapping_mul(b);
    BitAnd bitand |a, b| a & b;
    BitOr bitor |a, b| a | b;
    BitXor bitxor |a, b| a ^ b;
}

impl Int for I32 {
    primitives! {
        fn shift_left(self, bits: u32) -> Self { Self(self.0 << bits) }
        fn shift_right(self, bits: u32) -> Self { Self((self.0 as u32 >> bits) as i32) }
        fn min(self, other: Self) -> Self { if self.0 < other.0 { self } else { other } }
        fn max(self, other: Self) -> Self { if self.0 > other.0 { self } else { other } }
        fn max_unsigned(self, other: Self) -> Self { if self.0 as u32 > other.0 as u32 { self } else { other } }
        fn any_above(self, limit: i32) -> bool { self.0 > limit }
    }
}

impl super::Sealed for Scalar {}

impl Simd for Scalar {
    const LANES: usize = 1;
    const FAST_ROUNDING: bool = false;
    const SIDE_BY_SIDE: usize = 1;
    type Native = Self;
    type F32 = F32;
    type F64 = F64;
    type I32 = I32;
    type Array<T: Copy> = [T; 1];
    type Chunk<T: Copy> = [T; CHUNK];

    out_of_line!(scalar);

    #[inline(always)]
    fn chunk<T: Copy>(self, vector: T) -> [T; CHUNK] {
        [vector; CHUNK]
    }

    primitives! {
        fn f32(self, value: f32) -> F32 { F32(value) }
        fn f64(self, value: f64) -> F64 { F64(value) }
        fn i32(self, value: i32) -> I32 { I32(value) }
        fn int_less(self, a: I32, b: I32) -> bool { a.0 < b.0 }
        fn bits(self, v: F32) -> I32 { I32(v.0.to_bits() as i32) }
        fn with_bits(self, v: I32) -> F32 { F32(f32::from_bits(v.0 as u32)) }
        fn int_to_f32(self, v: I32) -> F32 { F32(v.0 as f32) }
        fn int_to_f64(self, v: I32) -> F64 { F64(v.0 as f64) }
        fn widen(self, v: F32) -> F64 { F64(v.0 as f64) }
        fn narrow(self, v: F64) -> F32 { F32(v.0 as f32) }
        fn round_f32(self, v: F32) -> I32 { self.truncate_f32(v.round()) }
        // A saturating `as` keeps the compiler from vectorizing. These convert only what fits.
        fn truncate_f32(self, v: F32) -> I32 {
            let fitting = if v.0.abs() < 2_147_483_648.0 { v.0 } else { i32::MIN as f32 };
            I32(fitting.to_int_unchecked())
        }
        fn truncate_f64(self, v: F64) -> I32 {
            let fitting = if v.0.abs() < 2_147_483_648.0 { v.0 } else { i32::MIN as f64 };
            I32(fitting.to_int_unchecked())
        }
    }

    #[inline(always)]
    fn load_ints<D: Width>(self, from: In<D>, nth: usize) -> I32 {
        let raw = match const { D::BITS } {
            4 => (from.vector::<u8>(nth / 2) >> (nth % 2 * 4) & 15) as i32,
            8 => from.vector::<u8>(nth) as i32,
            16 => from.vector::<u16>(nth) as i32,
            _ => from.vector(nth),
        };
        I32(if const { D::SIGNED } { raw << (32 - D::BITS) >> (32 - D::BITS) } else { raw })
    }

    #[inline(always)]
    fn store_ints<D: Width>(self, to: Out<D>, v: [I32; CHUNK]) {
        let (low, high) = const { int_range(D::BITS, D::SIGNED) };
        let mut i = 0;
        while i < if const { D::BITS == 4 } { CHUNK / 2 } else { CHUNK } {
            let code =
                v[if const { D::BITS == 4 } { 2 * i } else { i }].max(I32(low)).min(I32(high)).0;
            match const { D::BITS } {
                4 => {
                    to.set(i, (code & 15 | v[2 * i + 1].max(I32(low)).min(I32(high)).0 << 4) as u8)
                }
                8 => to.set(i, code as u8),
                _ => to.set(i, code as u16),
            }
            i += 1;
        }
    }

    primitives! {
        fn load_f16(self, from: In<f16>, nth: usize) -> F32 { HALF.decode(self, self.load_ints(from, nth)) }
        fn store_f16(self, to: Out<f16>, nth: usize, v: F32) -> () { to.set(nth, HALF.encode(self, v).0 as u16) }
    }
}

impl RoutineSimd for Scalar {
    #[inline(always)]
    fn add_products<const V: usize>(self, sums: &mut [I32; V], left: I32, right: &[I32; V]) {
        let float = |word: I32| self.with_bits(word).0;
        *sums = narrow_fmas(float(left), &right.map(float), sums.map(float))
            .map(|sum| self.bits(F32(sum)));
    }

    primitives! {
        fn look_up_nibbles(self, table: [u8; 16], bytes: I32) -> I32 {
            I32(i32::from_ne_bytes(bytes.0.to_ne_bytes().map(|byte| table[usize::from(byte & 15)])))
        }
        fn dot_bytes(self, sum: I32, left: I32, right: I32, is_right_signed: bool) -> I32 {
            let (left, right) = (left.0.to_le_bytes(), right.0.to_le_bytes());
            let right = |i: usize| if is_right_signed { i32::from(right[i] as i8) } else { right[i].into() };
            let product = |i: usize| i32::from(left[i] as i8) * right(i);
            sum + I32(product(0) + product(1) + product(2) + product(3))
        }
    }

    #[inline(always)]
    unsafe fn transpose<const BYTES: usize>(
        self,
        from: *const u8,
        from_pitch: isize,
        to: *mut u8,
        to_pitch: isize,
    ) {
        for column in 0..16 / BYTES {
            for row in 0..32 / BYTES {
                // SAFETY: the caller vouches for both rectangles.
                unsafe {
                    let element = from.offset(row as isize * from_pitch).add(column * BYTES);
                    let place = to.offset(column as isize * to_pitch).add(row * BYTES);
                    core::ptr::copy_nonoverlapping(element, place, BYTES);
                }
            }
        }
    }
}
