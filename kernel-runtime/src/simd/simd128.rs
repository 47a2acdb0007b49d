//! The backend for WebAssembly with 128-bit SIMD.
//!
//! It has no fused multiply-add, unless relaxed SIMD gives one. `pmin` and `pmax` give their first
//! operand when either is NaN or both are zero. Saturating conversions are slow on x86 hosts.

use super::fused::wide_fma;
use super::minifloat::HALF;
use super::pair::Pair;
use super::routine::transpose_by_zips;
use super::{In, Int, Mask, Out, Real, RoutineSimd, Simd, Width};
use crate::types::dtype::int_range;
use core::arch::wasm32::*;
use half::f16;

/// The token of the `simd128` backend. With `FUSED`, it proves that `relaxed_madd` rounds once.
#[derive(Clone, Copy)]
pub struct Simd128<const FUSED: bool = false>(());

impl Simd128 {
    /// An engine that runs the module has all that this needs.
    pub(crate) const EXACT: Self = Self(());
}

/// Four `i32`.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct I32(v128);

/// All ones or all zeros in each lane, of either width.
#[derive(Clone, Copy)]
pub struct Lanes(v128);

operators! { Lanes:
    BitAnd bitand |a, b| v128_and(a, b);
    BitOr bitor |a, b| v128_or(a, b);
}

impl core::ops::Not for Lanes {
    type Output = Self;
    primitives! { fn not(self) -> Self { Self(v128_not(self.0)) } }
}

impl Mask for Lanes {
    primitives! { fn any(self) -> bool { v128_any_true(self.0) } }
}

/// Adding this rounds a small float to an integer, which the low bits of the sum then hold.
const ROUNDER: f32 = 12_582_912.0;

#[inline(always)]
fn upper(v: v128) -> v128 {
    i64x2_shuffle::<1, 1>(v, v)
}

#[inline(always)]
fn joined(low: v128, high: v128) -> v128 {
    i64x2_shuffle::<0, 2>(low, high)
}

/// As [`narrow_fma`](super::fused::narrow_fma), for the two lower lanes.
#[inline(always)]
fn lower_fma(a: v128, b: v128, c: v128) -> v128 {
    let product = f64x2_mul(f64x2_promote_low_f32x4(a), f64x2_promote_low_f32x4(b));
    let (c, zero) = (f64x2_promote_low_f32x4(c), f64x2_splat(0.0));
    let sum = f64x2_add(product, c);
    let of_c = f64x2_sub(sum, product);
    let left_out = f64x2_add(f64x2_sub(product, f64x2_sub(sum, of_c)), f64x2_sub(c, of_c));
    let side = f64x2_mul(left_out, sum);
    let (went_outward, went_inward) = (f64x2_lt(side, zero), f64x2_lt(zero, side));
    let odd = u64x2_shr(v128_or(went_outward, went_inward), 63);
    f32x4_demote_f64x2_zero(v128_or(i64x2_add(sum, went_outward), odd))
}

#[inline]
fn exact_f32x4_fma(a: v128, b: v128, c: v128) -> v128 {
    joined(lower_fma(a, b, c), lower_fma(upper(a), upper(b), upper(c)))
}

#[inline(never)]
fn exact_f64x2_fma(a: v128, b: v128, c: v128) -> v128 {
    let [low, high] = [f64x2_extract_lane::<0>, f64x2_extract_lane::<1>]
        .map(|lane| wide_fma(lane(a), lane(b), lane(c)));
    f64x2(low, high)
}

macro_rules! real {
    ($name:ident of $lane:ident: $set:ident $add:ident $sub:ident $mul:ident $div:ident $relaxed:ident $exact:ident
     $sqrt:ident $round:ident $floor:ident $ceil:ident $trunc:ident $min:ident $max:ident
     $less:ident $less_equal:ident $equal:ident) => {
        /// One register of floats.
        #[derive(Clone, Copy)]
        #[repr(transparent)]
        pub struct $name<const FUSED: bool>(v128);

        operators! { $name<FUSED>:
            Add add |a, b| $add(a, b);
            Sub sub |a, b| $sub(a, b);
            Mul mul |a, b| $mul(a, b);
            Div div |a, b| $div(a, b);
            BitAnd bitand |a, b| v128_and(a, b);
            BitOr bitor |a, b| v128_or(a, b);
            BitXor bitxor |a, b| v128_xor(a, b);
        }

        impl<const FUSED: bool> Real for $name<FUSED> {
            type Mask = Lanes;
            type Lane = $lane;
            const BELOW_HALF: f64 = $lane::next_down(0.5) as f64;

            primitives! {
                fn with(self, value: f64) -> Self { Self($set(value as $lane)) }
                fn fma(self, b: Self, c: Self) -> Self {
                    #[cfg(target_feature = "relaxed-simd")]
                    if FUSED {
                        return Self($relaxed(self.0, b.0, c.0));
                    }
                    Self($exact(self.0, b.0, c.0))
                }
                fn fnma(self, b: Self, c: Self) -> Self { self.negate().fma(b, c) }
                fn sqrt(self) -> Self { Self($sqrt(self.0)) }
                fn round(self) -> Self { Self($round(self.0)) }
                fn floor(self) -> Self { Self($floor(self.0)) }
                fn ceil(self) -> Self { Self($ceil(self.0)) }
                fn trunc(self) -> Self { Self($trunc(self.0)) }
                fn min(self, other: Self) -> Self { self.at_most(other) | other.at_most(self) }
                fn max(self, other: Self) -> Self { self.negate().min(other.negate()).negate() }
                fn at_most(self, limit: Self) -> Self { Self($min(self.0, limit.0)) }
                fn at_least(self, limit: Self) -> Self { Self($max(self.0, limit.0)) }
                fn less(self, other: Self) -> Lanes { Lanes($less(self.0, other.0)) }
                fn less_equal(self, other: Self) -> Lanes { Lanes($less_equal(self.0, other.0)) }
                fn equal(self, other: Self) -> Lanes { Lanes($equal(self.0, other.0)) }
                fn select(mask: Lanes, yes: Self, no: Self) -> Self { Self(v128_bitselect(yes.0, no.0, mask.0)) }
                fn lanes_in(self, bits: u32) -> Lanes {
                    let own = if size_of::<$lane>() == 4 { i32x4(1, 2, 4, 8) } else { i32x4(1, 1, 2, 2) };
                    Lanes(i32x4_eq(v128_and(u32x4_splat(bits), own), own))
                }
                fn swap_lanes(self, distance: usize) -> Self {
                    let v = self.0;
                    Self(if distance * size_of::<$lane>() == 8 { i32x4_shuffle::<2, 3, 0, 1>(v, v) } else { i32x4_shuffle::<1, 0, 3, 2>(v, v) })
                }
            }
        }
    };
}
real!(F32 of f32: f32x4_splat f32x4_add f32x4_sub f32x4_mul f32x4_div f32x4_relaxed_madd exact_f32x4_fma
    f32x4_sqrt f32x4_nearest f32x4_floor f32x4_ceil f32x4_trunc f32x4_pmin f32x4_pmax f32x4_lt f32x4_le f32x4_eq);
real!(F64 of f64: f64x2_splat f64x2_add f64x2_sub f64x2_mul f64x2_div f64x2_relaxed_madd exact_f64x2_fma
    f64x2_sqrt f64x2_nearest f64x2_floor f64x2_ceil f64x2_trunc f64x2_pmin f64x2_pmax f64x2_lt f64x2_le f64x2_eq);

operators! { I32:
    Add add |a, b| i32x4_add(a, b);
    Sub sub |a, b| i32x4_sub(a, b);
    Mul mul |a, b| i32x4_mul(a, b);
    BitAnd bitand |a, b| v128_and(a, b);
    BitOr bitor |a, b| v128_or(a, b);
    BitXor bitxor |a, b| v128_xor(a, b);
}

impl Int for I32 {
    primitives! {
        fn shift_left(self, bits: u32) -> Self { Self(i32x4_shl(self.0, bits)) }
        fn shift_right(self, bits: u32) -> Self { Self(u32x4_shr(self.0, bits)) }
        fn min(self, other: Self) -> Self { Self(i32x4_min(self.0, other.0)) }
        fn max(self, other: Self) -> Self { Self(i32x4_max(self.0, other.0)) }
        fn max_unsigned(self, other: Self) -> Self { Self(u32x4_max(self.0, other.0)) }
        fn any_above(self, limit: i32) -> bool { v128_any_true(i32x4_gt(self.0, i32x4_splat(limit))) }
    }
}

impl<const FUSED: bool> Simd128<FUSED> {
    #[inline(always)]
    fn zip<const BYTES: usize>(self, a: v128, b: v128) -> (v128, v128) {
        match BYTES {
            1 => (
                i8x16_shuffle::<0, 16, 1, 17, 2, 18, 3, 19, 4, 20, 5, 21, 6, 22, 7, 23>(a, b),
                i8x16_shuffle::<8, 24, 9, 25, 10, 26, 11, 27, 12, 28, 13, 29, 14, 30, 15, 31>(a, b),
            ),
            2 => (
                i16x8_shuffle::<0, 8, 1, 9, 2, 10, 3, 11>(a, b),
                i16x8_shuffle::<4, 12, 5, 13, 6, 14, 7, 15>(a, b),
            ),
            4 => (i32x4_shuffle::<0, 4, 1, 5>(a, b), i32x4_shuffle::<2, 6, 3, 7>(a, b)),
            _ => (joined(a, b), i64x2_shuffle::<1, 3>(a, b)),
        }
    }
}

impl<const FUSED: bool> super::Sealed for Simd128<FUSED> {}

impl<const FUSED: bool> Simd for Simd128<FUSED> {
    const LANES: usize = 4;
    const FAST_ROUNDING: bool = false;
    const SIDE_BY_SIDE: usize = 1;
    type Native = Self;
    type F32 = F32<FUSED>;
    type F64 = Pair<F64<FUSED>>;
    type I32 = I32;
    type Array<T: Copy> = [T; 4];
    type Chunk<T: Copy> = [T; 8];

    out_of_line!(simd128);

    #[inline(always)]
    fn chunk<T: Copy>(self, vector: T) -> [T; 8] {
        [vector; 8]
    }

    primitives! {
        fn f32(self, value: f32) -> Self::F32 { F32(f32x4_splat(value)) }
        fn f64(self, value: f64) -> Self::F64 { Pair(F64(f64x2_splat(value)), F64(f64x2_splat(value))) }
        fn i32(self, value: i32) -> I32 { I32(i32x4_splat(value)) }
        fn int_less(self, a: I32, b: I32) -> Lanes { Lanes(i32x4_lt(a.0, b.0)) }
        fn bits(self, v: Self::F32) -> I32 { I32(v.0) }
        fn with_bits(self, v: I32) -> Self::F32 { F32(v.0) }
        fn int_to_f32(self, v: I32) -> Self::F32 { F32(f32x4_convert_i32x4(v.0)) }
        fn int_to_f64(self, v: I32) -> Self::F64 { Pair(F64(f64x2_convert_low_i32x4(v.0)), F64(f64x2_convert_low_i32x4(upper(v.0)))) }
        fn widen(self, v: Self::F32) -> Self::F64 { Pair(F64(f64x2_promote_low_f32x4(v.0)), F64(f64x2_promote_low_f32x4(upper(v.0)))) }
        fn narrow(self, v: Self::F64) -> Self::F32 { F32(joined(f32x4_demote_f64x2_zero(v.0.0), f32x4_demote_f64x2_zero(v.1.0))) }
        fn round_f32(self, v: Self::F32) -> I32 { self.bits(v + self.f32(ROUNDER)) - self.bits(self.f32(ROUNDER)) }
        fn truncate_f32(self, v: Self::F32) -> I32 { I32(i32x4_trunc_sat_f32x4(v.0)) }
        fn truncate_f64(self, v: Self::F64) -> I32 { I32(joined(i32x4_trunc_sat_f64x2_zero(v.0.0), i32x4_trunc_sat_f64x2_zero(v.1.0))) }
        fn load_f16(self, from: In<f16>, nth: usize) -> Self::F32 { HALF.decode(self, self.load_ints(from, nth)) }
        fn store_f16(self, to: Out<f16>, nth: usize, v: Self::F32) -> () {
            let codes = HALF.encode(self, v).0;
            to.set(nth, i64x2_extract_lane::<0>(i16x8_shuffle::<0, 2, 4, 6, 0, 2, 4, 6>(codes, codes)))
        }
    }

    #[inline(always)]
    fn load_ints<D: Width>(self, from: In<D>, nth: usize) -> I32 {
        let widened =
            if const { D::SIGNED } { i32x4_extend_low_i16x8 } else { u32x4_extend_low_u16x8 };
        I32(if const { D::BITS == 4 } {
            let top = i32x4_mul(
                u32x4_splat(from.vector::<u16>(nth).into()),
                i32x4(1 << 28, 1 << 24, 1 << 20, 1 << 16),
            );
            if const { D::SIGNED } { i32x4_shr(top, 28) } else { u32x4_shr(top, 28) }
        } else if const { D::BITS == 8 } {
            let bytes = i32x4_splat(from.vector(nth));
            widened(if const { D::SIGNED } {
                i16x8_extend_low_i8x16(bytes)
            } else {
                u16x8_extend_low_u8x16(bytes)
            })
        } else if const { D::BITS == 16 } {
            widened(i64x2_splat(from.vector(nth)))
        } else {
            from.vector(nth)
        })
    }

    #[inline(always)]
    fn store_ints<D: Width>(self, to: Out<D>, v: [I32; 8]) {
        if const { D::BITS == 16 } {
            let narrow = if const { D::SIGNED } { i16x8_narrow_i32x4 } else { u16x8_narrow_i32x4 };
            return each!(i < 4 => to.set(i, narrow(v[2 * i].0, v[2 * i + 1].0)));
        }
        let ((low, high), mut bytes) = (const { int_range(D::BITS, D::SIGNED) }, [v[0].0; 2]);
        each!(half < 2 => {
            let v = &v[4 * half..];
            let (a, b) = (i16x8_narrow_i32x4(v[0].0, v[1].0), i16x8_narrow_i32x4(v[2].0, v[3].0));
            bytes[half] = if const { D::BITS == 4 } {
                let codes = i8x16_max(i8x16_min(i8x16_narrow_i16x8(a, b), i8x16_splat(high as i8)), i8x16_splat(low as i8));
                v128_or(v128_and(codes, u16x8_splat(0x0f)), v128_and(u16x8_shr(codes, 4), u16x8_splat(0xf0)))
            } else if const { D::SIGNED } {
                i8x16_narrow_i16x8(a, b)
            } else {
                u8x16_narrow_i16x8(a, b)
            };
        });
        if const { D::BITS == 4 } {
            to.set(0, u8x16_narrow_i16x8(bytes[0], bytes[1]))
        } else {
            to.set(0, bytes)
        }
    }
}

impl<const FUSED: bool> RoutineSimd for Simd128<FUSED> {
    const SPREADS_BYTES: bool = true;
    /// An engine on x86-64 has no more, and keeps two for itself.
    const REGISTERS: usize = 16;

    primitives! {
        // `a x + b y` is `a (x + y) + (b - a) y`, which needs no register for a mask.
        fn left_bytes(self, left: I32, half: usize) -> I32 {
            let even = i16x8_shr(i16x8_shl(left.0, 8), 8);
            I32(if half == 0 { even } else { i16x8_sub(i16x8_shr(left.0, 8), even) })
        }
        fn right_bytes(self, right: I32, half: usize, is_signed: bool) -> I32 {
            I32(match (half, is_signed) {
                (0, true) => i16x8_extadd_pairwise_i8x16(right.0),
                (0, false) => i16x8_extadd_pairwise_u8x16(right.0),
                (_, true) => i16x8_shr(right.0, 8),
                (_, false) => u16x8_shr(right.0, 8),
            })
        }
        fn dot_bytes(self, sum: I32, left: I32, right: I32, _is_right_signed: bool) -> I32 { self.add_short_product(sum, left, right) }
        fn dot_nibbles(self, sum: I32, left: I32, right: I32) -> I32 {
            let sum = self.add_short_product(sum, self.left_bytes(left, 0), self.right_bytes(right, 0, false));
            self.add_short_product(sum, self.left_bytes(left, 1), self.right_bytes(right, 1, false))
        }
        fn look_up_nibbles(self, table: [u8; 16], bytes: I32) -> I32 { I32(i8x16_swizzle(super::load(self, table.as_ptr(), 0), bytes.0)) }
        fn short(self, right: I32) -> I32 { right & self.i32(0xffff) }
        fn add_short_product(self, sum: I32, left: I32, right: I32) -> I32 { sum + I32(i32x4_dot_i16x8(left.0, right.0)) }
    }

    #[inline(always)]
    unsafe fn transpose<const BYTES: usize>(
        self,
        from: *const u8,
        from_pitch: isize,
        to: *mut u8,
        to_pitch: isize,
    ) {
        let side = 16 / BYTES;
        for square in 0..2 {
            // SAFETY: the caller vouches for both rectangles.
            unsafe {
                let mut rows = [i32x4_splat(0); 16];
                each!(i < side => rows[i] = super::load(self, from.offset((square * side + i) as isize * from_pitch), 0));
                transpose_by_zips!(rows, side, self, BYTES);
                each!(i < side => super::store(to.offset(i as isize * to_pitch), square, rows[i]));
            }
        }
    }
}
