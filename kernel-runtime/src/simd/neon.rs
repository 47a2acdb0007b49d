//! The backend for AArch64. It needs nothing beyond Armv8.0, and products use `sdot` or `i8mm` where
//! the CPU has them.
//!
//! `fmin` and `fmax` already treat NaN and zeros as the numeric contract does. A conversion
//! saturates, and gives 0 for NaN.

use super::pair::Pair;
use super::routine::transpose_by_zips;
use super::{CHUNK, In, Int, Mask, Out, Real, RoutineSimd, Simd, Width};
use crate::types::dtype::int_range;
use core::arch::aarch64::*;
use core::arch::asm;
use core::convert::identity;
use half::f16;

/// The token of the `neon` backend. It proves the `EXTENSION` too.
#[derive(Clone, Copy)]
pub struct Neon<const EXTENSION: u8 = 0>(());

pub(crate) const SDOT: u8 = 1;
pub(crate) const I8MM: u8 = 2;

/// Four `i32`.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct I32(int32x4_t);

/// All ones or all zeros in each lane, of either width.
#[derive(Clone, Copy)]
pub struct Lanes(uint32x4_t);

operators! { Lanes:
    BitAnd bitand |a, b| vandq_u32(a, b);
    BitOr bitor |a, b| vorrq_u32(a, b);
}

impl core::ops::Not for Lanes {
    type Output = Self;
    primitives! { fn not(self) -> Self { Self(vmvnq_u32(self.0)) } }
}

impl Mask for Lanes {
    primitives! { fn any(self) -> bool { vmaxvq_u32(self.0) != 0 } }
}

macro_rules! real {
    ($name:ident($register:ty) of $lane:ident: $to_bits:ident $from_bits:ident $to_mask:ident
     $from_mask:ident $set:ident $add:ident $sub:ident $mul:ident $div:ident $fma:ident $fms:ident
     $sqrt:ident $round:ident $floor:ident $ceil:ident $trunc:ident $min:ident $max:ident
     $less:ident $less_equal:ident $equal:ident $select:ident) => {
        /// One register of floats.
        #[derive(Clone, Copy)]
        #[repr(transparent)]
        pub struct $name($register);

        operators! { $name:
            Add add |a, b| $add(a, b);
            Sub sub |a, b| $sub(a, b);
            Mul mul |a, b| $mul(a, b);
            Div div |a, b| $div(a, b);
            BitAnd bitand |a, b| $from_bits(vandq_u32($to_bits(a), $to_bits(b)));
            BitOr bitor |a, b| $from_bits(vorrq_u32($to_bits(a), $to_bits(b)));
            BitXor bitxor |a, b| $from_bits(veorq_u32($to_bits(a), $to_bits(b)));
        }

        impl Real for $name {
            type Mask = Lanes;
            type Lane = $lane;
            const BELOW_HALF: f64 = $lane::next_down(0.5) as f64;

            primitives! {
                fn with(self, value: f64) -> Self { Self($set(value as $lane)) }
                fn fma(self, b: Self, c: Self) -> Self { Self($fma(c.0, self.0, b.0)) }
                fn fnma(self, b: Self, c: Self) -> Self { Self($fms(c.0, self.0, b.0)) }
                fn sqrt(self) -> Self { Self($sqrt(self.0)) }
                fn round(self) -> Self { Self($round(self.0)) }
                fn floor(self) -> Self { Self($floor(self.0)) }
                fn ceil(self) -> Self { Self($ceil(self.0)) }
                fn trunc(self) -> Self { Self($trunc(self.0)) }
                fn min(self, other: Self) -> Self { Self($min(self.0, other.0)) }
                fn max(self, other: Self) -> Self { Self($max(self.0, other.0)) }
                fn at_most(self, limit: Self) -> Self { self.min(limit) }
                fn at_least(self, limit: Self) -> Self { self.max(limit) }
                fn less(self, other: Self) -> Lanes { Lanes($to_mask($less(self.0, other.0))) }
                fn less_equal(self, other: Self) -> Lanes { Lanes($to_mask($less_equal(self.0, other.0))) }
                fn equal(self, other: Self) -> Lanes { Lanes($to_mask($equal(self.0, other.0))) }
                fn select(mask: Lanes, yes: Self, no: Self) -> Self { Self($select($from_mask(mask.0), yes.0, no.0)) }
                fn lanes_in(self, bits: u32) -> Lanes {
                    let own: [u32; 4] = if size_of::<$lane>() == 4 { [1, 2, 4, 8] } else { [1, 1, 2, 2] };
                    Lanes(vtstq_u32(vdupq_n_u32(bits), vld1q_u32(own.as_ptr())))
                }
                fn swap_lanes(self, distance: usize) -> Self {
                    let v = $to_bits(self.0);
                    Self($from_bits(if distance * size_of::<$lane>() == 8 { vextq_u32::<2>(v, v) } else { vrev64q_u32(v) }))
                }
            }
        }
    };
}
real!(F32(float32x4_t) of f32: vreinterpretq_u32_f32 vreinterpretq_f32_u32 identity identity
    vdupq_n_f32 vaddq_f32 vsubq_f32 vmulq_f32 vdivq_f32 vfmaq_f32 vfmsq_f32 vsqrtq_f32 vrndnq_f32
    vrndmq_f32 vrndpq_f32 vrndq_f32 vminq_f32 vmaxq_f32 vcltq_f32 vcleq_f32 vceqq_f32 vbslq_f32);
real!(F64(float64x2_t) of f64: vreinterpretq_u32_f64 vreinterpretq_f64_u32 vreinterpretq_u32_u64
    vreinterpretq_u64_u32 vdupq_n_f64 vaddq_f64 vsubq_f64 vmulq_f64 vdivq_f64 vfmaq_f64 vfmsq_f64
    vsqrtq_f64 vrndnq_f64 vrndmq_f64 vrndpq_f64 vrndq_f64 vminq_f64 vmaxq_f64 vcltq_f64 vcleq_f64
    vceqq_f64 vbslq_f64);

operators! { I32:
    Add add |a, b| vaddq_s32(a, b);
    Sub sub |a, b| vsubq_s32(a, b);
    Mul mul |a, b| vmulq_s32(a, b);
    BitAnd bitand |a, b| vandq_s32(a, b);
    BitOr bitor |a, b| vorrq_s32(a, b);
    BitXor bitxor |a, b| veorq_s32(a, b);
}

impl Int for I32 {
    primitives! {
        fn shift_left(self, bits: u32) -> Self { Self(vshlq_s32(self.0, vdupq_n_s32(bits as i32))) }
        fn shift_right(self, bits: u32) -> Self {
            Self(vreinterpretq_s32_u32(vshlq_u32(vreinterpretq_u32_s32(self.0), vdupq_n_s32(-(bits as i32)))))
        }
        fn min(self, other: Self) -> Self { Self(vminq_s32(self.0, other.0)) }
        fn max(self, other: Self) -> Self { Self(vmaxq_s32(self.0, other.0)) }
        fn max_unsigned(self, other: Self) -> Self {
            Self(vreinterpretq_s32_u32(vmaxq_u32(vreinterpretq_u32_s32(self.0), vreinterpretq_u32_s32(other.0))))
        }
        fn any_above(self, limit: i32) -> bool { vmaxvq_s32(self.0) > limit }
    }
}

/// Defines instructions that add products of bytes to words, whose intrinsics are not stable.
macro_rules! byte_products {
    ($($name:ident $feature:literal,)*) => {$(
        #[inline]
        #[target_feature(enable = $feature)]
        fn $name(I32(mut sum): I32, a: I32, b: I32) -> I32 {
            // SAFETY: the function requires the extension, and the instruction touches only registers.
            unsafe {
                asm!(concat!(stringify!($name), " {0:v}.4s, {1:v}.16b, {2:v}.16b"), inout(vreg) sum, in(vreg) a.0, in(vreg) b.0, options(pure, nomem, nostack));
            }
            I32(sum)
        }
    )*};
}
byte_products!(sdot "dotprod", usdot "i8mm", smmla "i8mm", usmmla "i8mm",);

/// `sdot`, with one lane of `left` for all four of `right`.
#[inline]
#[target_feature(enable = "dotprod")]
fn sdot_by_lane<const LANE: usize>(I32(mut sum): I32, left: I32, right: I32) -> I32 {
    // SAFETY: the function requires the extension, and the instruction touches only registers.
    unsafe {
        asm!("sdot {0:v}.4s, {1:v}.16b, {2:v}.4b[{3}]", inout(vreg) sum, in(vreg) right.0, in(vreg) left.0, const LANE, options(pure, nomem, nostack));
    }
    I32(sum)
}

impl<const EXTENSION: u8> Neon<EXTENSION> {
    primitives! {
        fn words(self, a: I32, b: I32) -> int16x8_t { vqmovn_high_s32(vqmovn_s32(a.0), b.0) }
    }

    /// Writes `v + zero` as bytes or nibbles, saturating.
    #[inline(always)]
    fn store_narrow<D: Width>(self, to: Out<D>, v: [I32; 8], zero: i32) {
        let (low, high) = const { int_range(D::BITS, D::SIGNED) };
        // SAFETY: the target has NEON, and `to` a chunk.
        unsafe {
            let mut bytes = [vdupq_n_u8(0); 2];
            for (half, v) in bytes.iter_mut().zip(v.chunks_exact(4)) {
                let a = vqaddq_s16(self.words(v[0], v[1]), vdupq_n_s16(zero as i16));
                let b = vqaddq_s16(self.words(v[2], v[3]), vdupq_n_s16(zero as i16));
                *half = if const { D::SIGNED } {
                    let narrowed = vqmovn_high_s16(vqmovn_s16(a), b);
                    vreinterpretq_u8_s8(vmaxq_s8(
                        vminq_s8(narrowed, vdupq_n_s8(high as i8)),
                        vdupq_n_s8(low as i8),
                    ))
                } else {
                    vminq_u8(vqmovun_high_s16(vqmovun_s16(a), b), vdupq_n_u8(high as u8))
                };
            }
            if const { D::BITS == 4 } {
                to.set(
                    0,
                    vsliq_n_u8::<4>(vuzp1q_u8(bytes[0], bytes[1]), vuzp2q_u8(bytes[0], bytes[1])),
                );
            } else {
                to.set(0, bytes);
            }
        }
    }

    #[inline(always)]
    fn zip<const BYTES: usize>(self, a: uint8x16_t, b: uint8x16_t) -> (uint8x16_t, uint8x16_t) {
        macro_rules! zip_as {
            ($to:ident $back:ident $low:ident $high:ident) => {
                ($back($low($to(a), $to(b))), $back($high($to(a), $to(b))))
            };
        }
        // SAFETY: the target has NEON.
        unsafe {
            match BYTES {
                1 => (vzip1q_u8(a, b), vzip2q_u8(a, b)),
                2 => zip_as!(vreinterpretq_u16_u8 vreinterpretq_u8_u16 vzip1q_u16 vzip2q_u16),
                4 => zip_as!(vreinterpretq_u32_u8 vreinterpretq_u8_u32 vzip1q_u32 vzip2q_u32),
                _ => zip_as!(vreinterpretq_u64_u8 vreinterpretq_u8_u64 vzip1q_u64 vzip2q_u64),
            }
        }
    }
}

impl<const EXTENSION: u8> super::Sealed for Neon<EXTENSION> {}

impl<const EXTENSION: u8> Simd for Neon<EXTENSION> {
    const LANES: usize = 4;
    type Native = Self;
    type F32 = F32;
    type F64 = Pair<F64>;
    type I32 = I32;
    type Array<T: Copy> = [T; 4];
    type Chunk<T: Copy> = [T; 8];

    out_of_line!(neon, sdot if EXTENSION == SDOT, i8mm if EXTENSION == I8MM);

    #[inline(always)]
    fn chunk<T: Copy>(self, vector: T) -> [T; 8] {
        [vector; 8]
    }

    primitives! {
        fn f32(self, value: f32) -> F32 { F32(vdupq_n_f32(value)) }
        fn f64(self, value: f64) -> Pair<F64> { Pair(F64(vdupq_n_f64(value)), F64(vdupq_n_f64(value))) }
        fn i32(self, value: i32) -> I32 { I32(vdupq_n_s32(value)) }
        fn int_less(self, a: I32, b: I32) -> Lanes { Lanes(vcltq_s32(a.0, b.0)) }
        fn bits(self, v: F32) -> I32 { I32(vreinterpretq_s32_f32(v.0)) }
        fn with_bits(self, v: I32) -> F32 { F32(vreinterpretq_f32_s32(v.0)) }
        fn int_to_f32(self, v: I32) -> F32 { F32(vcvtq_f32_s32(v.0)) }
        fn int_to_f64(self, v: I32) -> Pair<F64> {
            Pair(F64(vcvtq_f64_s64(vmovl_s32(vget_low_s32(v.0)))), F64(vcvtq_f64_s64(vmovl_high_s32(v.0))))
        }
        fn widen(self, v: F32) -> Pair<F64> { Pair(F64(vcvt_f64_f32(vget_low_f32(v.0))), F64(vcvt_high_f64_f32(v.0))) }
        fn narrow(self, v: Pair<F64>) -> F32 { F32(vcvt_high_f32_f64(vcvt_f32_f64(v.0.0), v.1.0)) }
        fn round_f32(self, v: F32) -> I32 { I32(vcvtnq_s32_f32(v.0)) }
        fn truncate_f32(self, v: F32) -> I32 { I32(vcvtq_s32_f32(v.0)) }
        fn truncate_f64(self, v: Pair<F64>) -> I32 { I32(vmovn_high_s64(vmovn_s64(vcvtq_s64_f64(v.0.0)), vcvtq_s64_f64(v.1.0))) }
    }

    #[inline(always)]
    fn load_ints<D: Width>(self, from: In<D>, nth: usize) -> I32 {
        // SAFETY: the target has NEON. Each arm reads four elements, all in the chunk.
        I32(unsafe {
            let from = from.0.add(nth % 8 * D::BITS as usize / 2);
            if const { D::BITS == 4 } {
                let word = vdupq_n_s32(from.cast::<u16>().read_unaligned().into());
                let top = vshlq_s32(word, vld1q_s32([28, 24, 20, 16].as_ptr()));
                if const { D::SIGNED } {
                    vshrq_n_s32::<28>(top)
                } else {
                    I32(top).shift_right(28).0
                }
            } else if const { D::BITS == 8 } {
                let word = from.cast::<u32>().read_unaligned().into();
                let words = if const { D::SIGNED } {
                    vmovl_s8(vcreate_s8(word))
                } else {
                    vreinterpretq_s16_u16(vmovl_u8(vcreate_u8(word)))
                };
                vmovl_s16(vget_low_s16(words))
            } else if const { D::BITS == 16 } {
                let words = from.cast::<u64>().read_unaligned();
                if const { D::SIGNED } {
                    vmovl_s16(vcreate_s16(words))
                } else {
                    vreinterpretq_s32_u32(vmovl_u16(vcreate_u16(words)))
                }
            } else {
                super::load(self, from, 0)
            }
        })
    }

    #[inline(always)]
    fn store_ints<D: Width>(self, to: Out<D>, v: [I32; 8]) {
        // SAFETY: the target has NEON, and `to` a chunk.
        unsafe {
            if const { D::BITS < 16 } {
                return self.store_narrow(to, v, 0);
            }
            for (i, v) in v.chunks_exact(2).enumerate() {
                if const { D::SIGNED } {
                    to.set(i, self.words(v[0], v[1]));
                } else {
                    to.set(i, vqmovun_high_s32(vqmovun_s32(v[0].0), v[1].0));
                }
            }
        }
    }

    #[inline(always)]
    fn try_store_rounded<D: Width>(self, to: Out<D>, v: [F32; 8], zero: i32) -> bool {
        let mut codes = [self.i32(0); 8];
        each!(i < 8 => codes[i] = self.round_f32(v[i]));
        // The sum is finite only if each number is. If it overflows, the slow store gives the same codes.
        let sum = ((v[0] + v[1]) + (v[2] + v[3])) + ((v[4] + v[5]) + (v[6] + v[7]));
        if (sum - sum).is_nan().any() {
            return false;
        }
        self.store_narrow(to, codes, zero);
        true
    }

    #[inline(always)]
    fn load_f16(self, from: In<f16>, nth: usize) -> F32 {
        let wide;
        // SAFETY: `fcvtl` is part of NEON.
        unsafe {
            let halves: uint16x4_t = from.vector(nth);
            asm!("fcvtl {0:v}.4s, {1:v}.4h", lateout(vreg) wide, in(vreg) halves, options(pure, nomem, nostack));
        }
        F32(wide)
    }

    #[inline(always)]
    fn store_f16(self, to: Out<f16>, nth: usize, v: F32) {
        let halves: uint16x4_t;
        // SAFETY: `fcvtn` is part of NEON.
        unsafe {
            asm!("fcvtn {0:v}.4h, {1:v}.4s", lateout(vreg) halves, in(vreg) v.0, options(pure, nomem, nostack));
            to.set(nth, halves);
        }
    }
}

impl<const EXTENSION: u8> RoutineSimd for Neon<EXTENSION> {
    const RIGHT_BIAS: i32 = if EXTENSION == I8MM { 0 } else { 128 };
    const MULTIPLIES_SQUARES: bool = EXTENSION == I8MM;
    const MULTIPLIES_BY_LANE: bool = true;

    primitives! {
        fn look_up_nibbles(self, table: [u8; 16], bytes: I32) -> I32 {
            I32(vreinterpretq_s32_u8(vqtbl1q_u8(vld1q_u8(table.as_ptr()), vreinterpretq_u8_s32(bytes.0))))
        }
        fn right_bytes(self, right: I32, _half: usize, is_signed: bool) -> I32 {
            if is_signed { right } else { right ^ self.i32(i32::from_ne_bytes([Self::RIGHT_BIAS as u8; 4])) }
        }
        fn lane(self, words: I32, lane: usize) -> I32 {
            let floats = self.with_bits(words).0;
            self.bits(F32(match lane {
                0 => vdupq_laneq_f32::<0>(floats),
                1 => vdupq_laneq_f32::<1>(floats),
                2 => vdupq_laneq_f32::<2>(floats),
                _ => vdupq_laneq_f32::<3>(floats),
            }))
        }
        fn dot_bytes_by_lane(self, sum: I32, left: (I32, usize), right: I32, is_right_signed: bool) -> I32 {
            let (words, lane) = left;
            let has_sdot = EXTENSION == SDOT || EXTENSION == I8MM && is_right_signed;
            match lane {
                _ if !has_sdot => self.dot_bytes(sum, self.lane(words, lane), right, is_right_signed),
                0 => sdot_by_lane::<0>(sum, words, right),
                1 => sdot_by_lane::<1>(sum, words, right),
                2 => sdot_by_lane::<2>(sum, words, right),
                _ => sdot_by_lane::<3>(sum, words, right),
            }
        }
        fn dot_bytes(self, sum: I32, left: I32, right: I32, is_right_signed: bool) -> I32 {
            let (a, b) = (vreinterpretq_s8_s32(left.0), vreinterpretq_s8_s32(right.0));
            match EXTENSION {
                I8MM if !is_right_signed => return usdot(sum, right, left),
                SDOT | I8MM => return sdot(sum, left, right),
                _ => {}
            }
            let low = vpaddlq_s16(vmull_s8(vget_low_s8(a), vget_low_s8(b)));
            sum + I32(vpaddq_s32(low, vpaddlq_s16(vmull_high_s8(a, b))))
        }
        // Each vector has two columns, and each column the sums of both rows.
        fn dot_squares(self, sums: [I32; 2], left: [[i32; 2]; 2], right: [I32; 2], is_right_signed: bool) -> [I32; 2] {
            assert!(Self::MULTIPLIES_SQUARES);
            let (rows, [low, high]) = (I32(vld1q_s32(left.as_ptr().cast())), self.squared(right, false));
            if is_right_signed {
                [smmla(sums[0], low, rows), smmla(sums[1], high, rows)]
            } else {
                [usmmla(sums[0], low, rows), usmmla(sums[1], high, rows)]
            }
        }
        fn squared(self, sums: [I32; 2], is_undone: bool) -> [I32; 2] {
            let [I32(a), I32(b)] = sums;
            if is_undone { [I32(vuzp1q_s32(a, b)), I32(vuzp2q_s32(a, b))] } else { [I32(vzip1q_s32(a, b)), I32(vzip2q_s32(a, b))] }
        }
    }

    #[inline(always)]
    unsafe fn look_up(self, table: &[u8; 256], from: *const u8, to: *mut u8, chunks: usize) {
        // SAFETY: the target has NEON, `rows` is all of `table`, and the caller vouches for the rest.
        unsafe {
            let rows: [uint8x16x4_t; 4] = super::load(self, table.as_ptr(), 0);
            for i in 0..chunks * CHUNK / 16 {
                let mut index = super::load(self, from, i);
                let mut entries = vqtbl4q_u8(rows[0], index);
                for &row in &rows[1..] {
                    index = vsubq_u8(index, vdupq_n_u8(64));
                    entries = vqtbx4q_u8(entries, row, index);
                }
                super::store(to, i, entries);
            }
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
        let side = 16 / BYTES;
        for square in 0..2 {
            // SAFETY: the target has NEON, and the caller vouches for both rectangles.
            unsafe {
                let mut rows = [vdupq_n_u8(0); 16];
                for (i, row) in rows[..side].iter_mut().enumerate() {
                    *row = vld1q_u8(from.offset((square * side + i) as isize * from_pitch));
                }
                transpose_by_zips!(rows, side, self, BYTES);
                for (i, row) in rows[..side].iter().enumerate() {
                    vst1q_u8(to.offset(i as isize * to_pitch).add(16 * square), *row);
                }
            }
        }
    }
}

/// Whether this CPU has an extension.
pub(crate) fn has<const EXTENSION: u8>() -> bool {
    #[cfg(feature = "std")]
    let [sdot, i8mm] = [
        std::arch::is_aarch64_feature_detected!("dotprod"),
        std::arch::is_aarch64_feature_detected!("i8mm"),
    ];
    #[cfg(not(feature = "std"))]
    let [sdot, i8mm] = [cfg!(target_feature = "dotprod"), cfg!(target_feature = "i8mm")];
    sdot && (EXTENSION == SDOT || i8mm)
}
