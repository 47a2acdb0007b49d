//! The backend for x86-64 with AVX-512 F, BW, DQ and VL. Products use VNNI, and tables VBMI, where
//! the CPU has them.
//!
//! NaN, conversions and packs behave as [`avx2`](super::avx2) describes.

use super::avx2::Avx2;
use super::pair::Pair;
use super::{In, Int, Mask, Out, Ramp, Real, RoutineSimd, Simd, Tail, Width};
use crate::types::cpu::{self, Extension};
use core::arch::x86_64::*;
use core::mem::transmute;
use half::f16;

/// The token of the `avx512` backend, whose CPUs all run `avx2` too. With `VNNI`, it proves
/// AVX-512 VNNI too.
#[derive(Clone, Copy)]
pub struct Avx512<const VNNI: bool = false>(Avx2);

/// Sixteen `i32`.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct I32(__m512i);

macro_rules! real {
    ($name:ident($register:ty) of $lane:ident, $mask:ident($bits:ty): $set:ident $add:ident
     $sub:ident $mul:ident $div:ident $and:ident $or:ident $xor:ident $fma:ident $fnma:ident
     $sqrt:ident $round:ident $min:ident $max:ident $range:ident $cmp:ident $blend:ident) => {
        /// One register of floats.
        #[derive(Clone, Copy)]
        #[repr(transparent)]
        pub struct $name($register);

        /// A bit for each lane.
        #[derive(Clone, Copy)]
        pub struct $mask($bits);

        operators! { $mask:
            BitAnd bitand |a, b| a & b;
            BitOr bitor |a, b| a | b;
        }

        impl core::ops::Not for $mask {
            type Output = Self;
            primitives! { fn not(self) -> Self { Self(!self.0) } }
        }

        impl Mask for $mask {
            primitives! { fn any(self) -> bool { self.0 != 0 } }
        }

        operators! { $name:
            Add add |a, b| $add(a, b);
            Sub sub |a, b| $sub(a, b);
            Mul mul |a, b| $mul(a, b);
            Div div |a, b| $div(a, b);
            BitAnd bitand |a, b| $and(a, b);
            BitOr bitor |a, b| $or(a, b);
            BitXor bitxor |a, b| $xor(a, b);
        }

        impl Real for $name {
            type Mask = $mask;
            type Lane = $lane;
            const BELOW_HALF: f64 = $lane::next_down(0.5) as f64;

            primitives! {
                fn with(self, value: f64) -> Self { Self($set(value as $lane)) }
                fn fma(self, b: Self, c: Self) -> Self { Self($fma(self.0, b.0, c.0)) }
                fn fnma(self, b: Self, c: Self) -> Self { Self($fnma(self.0, b.0, c.0)) }
                fn sqrt(self) -> Self { Self($sqrt(self.0)) }
                fn round(self) -> Self { Self($round::<{ _MM_FROUND_TO_NEAREST_INT | _MM_FROUND_NO_EXC }>(self.0)) }
                fn floor(self) -> Self { Self($round::<{ _MM_FROUND_TO_NEG_INF | _MM_FROUND_NO_EXC }>(self.0)) }
                fn ceil(self) -> Self { Self($round::<{ _MM_FROUND_TO_POS_INF | _MM_FROUND_NO_EXC }>(self.0)) }
                fn trunc(self) -> Self { Self($round::<{ _MM_FROUND_TO_ZERO | _MM_FROUND_NO_EXC }>(self.0)) }
                // `range` orders the zeros, but passes over a NaN.
                fn min(self, other: Self) -> Self { Self($range::<0b0100>($set($lane::NAN), $cmp::<_CMP_ORD_Q>(self.0, other.0), self.0, other.0)) }
                fn max(self, other: Self) -> Self { Self($range::<0b0101>($set($lane::NAN), $cmp::<_CMP_ORD_Q>(self.0, other.0), self.0, other.0)) }
                fn swap_lanes(self, distance: usize) -> Self {
                    let v = transmute::<$register, [__m512; 1]>(self.0)[0];
                    Self(transmute::<[__m512; 1], $register>([match distance * size_of::<$lane>() {
                        32 => _mm512_shuffle_f32x4::<0b01_00_11_10>(v, v),
                        16 => _mm512_shuffle_f32x4::<0b10_11_00_01>(v, v),
                        8 => _mm512_permute_ps::<0b01_00_11_10>(v),
                        _ => _mm512_permute_ps::<0b10_11_00_01>(v),
                    }]))
                }
                fn lanes_in(self, bits: u32) -> $mask { $mask(bits as $bits) }
                fn at_most(self, limit: Self) -> Self { Self($min(limit.0, self.0)) }
                fn at_least(self, limit: Self) -> Self { Self($max(limit.0, self.0)) }
                fn less(self, other: Self) -> $mask { $mask($cmp::<_CMP_LT_OQ>(self.0, other.0)) }
                fn less_equal(self, other: Self) -> $mask { $mask($cmp::<_CMP_LE_OQ>(self.0, other.0)) }
                fn equal(self, other: Self) -> $mask { $mask($cmp::<_CMP_EQ_OQ>(self.0, other.0)) }
            }

            #[inline(always)]
            fn select(mask: $mask, yes: Self, no: Self) -> Self {
                // SAFETY: `yes` proves AVX-512.
                Self(unsafe { $blend(mask.0, no.0, yes.0) })
            }
        }
    };
}
real!(F32(__m512) of f32, Mask16(__mmask16): _mm512_set1_ps _mm512_add_ps _mm512_sub_ps
    _mm512_mul_ps _mm512_div_ps _mm512_and_ps _mm512_or_ps _mm512_xor_ps _mm512_fmadd_ps
    _mm512_fnmadd_ps _mm512_sqrt_ps _mm512_roundscale_ps _mm512_min_ps _mm512_max_ps
    _mm512_mask_range_ps _mm512_cmp_ps_mask _mm512_mask_blend_ps);
real!(F64(__m512d) of f64, Mask8(__mmask8): _mm512_set1_pd _mm512_add_pd _mm512_sub_pd
    _mm512_mul_pd _mm512_div_pd _mm512_and_pd _mm512_or_pd _mm512_xor_pd _mm512_fmadd_pd
    _mm512_fnmadd_pd _mm512_sqrt_pd _mm512_roundscale_pd _mm512_min_pd _mm512_max_pd
    _mm512_mask_range_pd _mm512_cmp_pd_mask _mm512_mask_blend_pd);

operators! { I32:
    Add add |a, b| _mm512_add_epi32(a, b);
    Sub sub |a, b| _mm512_sub_epi32(a, b);
    Mul mul |a, b| _mm512_mullo_epi32(a, b);
    BitAnd bitand |a, b| _mm512_and_si512(a, b);
    BitOr bitor |a, b| _mm512_or_si512(a, b);
    BitXor bitxor |a, b| _mm512_xor_si512(a, b);
}

impl Int for I32 {
    primitives! {
        fn shift_left(self, bits: u32) -> Self { Self(_mm512_sll_epi32(self.0, _mm_cvtsi32_si128(bits as i32))) }
        fn shift_right(self, bits: u32) -> Self { Self(_mm512_srl_epi32(self.0, _mm_cvtsi32_si128(bits as i32))) }
        fn min(self, other: Self) -> Self { Self(_mm512_min_epi32(self.0, other.0)) }
        fn max(self, other: Self) -> Self { Self(_mm512_max_epi32(self.0, other.0)) }
        fn max_unsigned(self, other: Self) -> Self { Self(_mm512_max_epu32(self.0, other.0)) }
        fn any_above(self, limit: i32) -> bool { _mm512_cmpgt_epi32_mask(self.0, _mm512_set1_epi32(limit)) != 0 }
    }
}

impl<const VNNI: bool> Avx512<VNNI> {
    /// Writes the result of `packs_epi32` as bytes or nibbles, in the order of the elements.
    #[inline(always)]
    fn store_words<D: Width>(self, to: Out<D>, words: __m512i) {
        // SAFETY: `self` proves AVX-512, and `to` a chunk.
        unsafe {
            let bytes = if const { D::SIGNED } {
                _mm512_packs_epi16(words, words)
            } else {
                _mm512_packus_epi16(words, words)
            };
            let order = _mm512_castsi256_si512(_mm256_setr_epi32(0, 4, 8, 12, 1, 5, 9, 13));
            self.0.store_bytes(to, _mm512_castsi512_si256(_mm512_permutexvar_epi32(order, bytes)));
        }
    }
}

impl<const VNNI: bool> super::Sealed for Avx512<VNNI> {}

impl<const VNNI: bool> Simd for Avx512<VNNI> {
    const LANES: usize = 16;
    const SIDE_BY_SIDE: usize = 4;
    const WINDOWS_SIDE_BY_SIDE: usize = 4;
    type Native = Self;
    type F32 = F32;
    type F64 = Pair<F64>;
    type I32 = I32;
    type Array<T: Copy> = [T; 16];
    type Chunk<T: Copy> = [T; 2];

    out_of_line!(avx512, avx512vnni if VNNI);

    #[inline(always)]
    fn chunk<T: Copy>(self, vector: T) -> [T; 2] {
        [vector, vector]
    }

    primitives! {
        fn f32(self, value: f32) -> F32 { F32(_mm512_set1_ps(value)) }
        fn f64(self, value: f64) -> Pair<F64> { Pair(F64(_mm512_set1_pd(value)), F64(_mm512_set1_pd(value))) }
        fn i32(self, value: i32) -> I32 { I32(_mm512_set1_epi32(value)) }
        fn int_less(self, a: I32, b: I32) -> Mask16 { Mask16(_mm512_cmplt_epi32_mask(a.0, b.0)) }
        fn bits(self, v: F32) -> I32 { I32(transmute::<__m512, __m512i>(v.0)) }
        fn with_bits(self, v: I32) -> F32 { F32(transmute::<__m512i, __m512>(v.0)) }
        fn int_to_f32(self, v: I32) -> F32 { F32(_mm512_cvtepi32_ps(v.0)) }
        fn int_to_f64(self, v: I32) -> Pair<F64> {
            Pair(F64(_mm512_cvtepi32_pd(_mm512_castsi512_si256(v.0))), F64(_mm512_cvtepi32_pd(_mm512_extracti64x4_epi64::<1>(v.0))))
        }
        fn widen(self, v: F32) -> Pair<F64> {
            Pair(F64(_mm512_cvtps_pd(_mm512_castps512_ps256(v.0))), F64(_mm512_cvtps_pd(_mm512_extractf32x8_ps::<1>(v.0))))
        }
        fn narrow(self, v: Pair<F64>) -> F32 {
            F32(_mm512_insertf32x8::<1>(_mm512_castps256_ps512(_mm512_cvtpd_ps(v.0.0)), _mm512_cvtpd_ps(v.1.0)))
        }
        fn round_f32(self, v: F32) -> I32 { I32(_mm512_cvtps_epi32(v.0)) }
        fn truncate_f32(self, v: F32) -> I32 { I32(_mm512_cvttps_epi32(v.0)) }
        fn truncate_f64(self, v: Pair<F64>) -> I32 {
            I32(_mm512_inserti64x4::<1>(_mm512_castsi256_si512(_mm512_cvttpd_epi32(v.0.0)), _mm512_cvttpd_epi32(v.1.0)))
        }
        fn try_scale(self, v: F32, n: F32) -> Option<F32> { Some(F32(_mm512_scalef_ps(v.0, n.0))) }
        fn add_bytes_by_eights(self, sums: [u64; 4], bytes: [u8; 32]) -> [u64; 4] { self.0.add_bytes_by_eights(sums, bytes) }
        fn prefetch(self, address: *const u8) -> () { self.0.prefetch(address) }
        fn prefetch_far(self, address: *const u8) -> () { self.0.prefetch_far(address) }
    }

    #[inline(always)]
    fn load_ints<D: Width>(self, from: In<D>, nth: usize) -> I32 {
        // SAFETY: `self` proves AVX-512. Each arm reads 16 elements, all in the chunk.
        I32(unsafe {
            let from = from.0.add(nth % 2 * 2 * D::BITS as usize);
            if const { D::BITS == 4 } {
                let bytes = _mm_loadl_epi64(from.cast());
                let doubled = _mm512_cvtepu8_epi32(_mm_unpacklo_epi8(bytes, bytes));
                let top = _mm512_sllv_epi32(doubled, _mm512_set1_epi64(24 << 32 | 28));
                if const { D::SIGNED } {
                    _mm512_srai_epi32::<28>(top)
                } else {
                    _mm512_srli_epi32::<28>(top)
                }
            } else if const { D::BITS == 8 } {
                let bytes = _mm_loadu_si128(from.cast());
                if const { D::SIGNED } {
                    _mm512_cvtepi8_epi32(bytes)
                } else {
                    _mm512_cvtepu8_epi32(bytes)
                }
            } else if const { D::BITS == 16 } {
                let words = _mm256_loadu_si256(from.cast());
                if const { D::SIGNED } {
                    _mm512_cvtepi16_epi32(words)
                } else {
                    _mm512_cvtepu16_epi32(words)
                }
            } else {
                super::load(self, from, 0)
            }
        })
    }

    #[inline(always)]
    fn store_ints<D: Width>(self, to: Out<D>, v: [I32; 2]) {
        // SAFETY: `self` proves AVX-512, and `to` a chunk.
        unsafe {
            let words = if const { D::BITS == 16 && !D::SIGNED } {
                _mm512_packus_epi32(v[0].0, v[1].0)
            } else {
                _mm512_packs_epi32(v[0].0, v[1].0)
            };
            if const { D::BITS == 16 } {
                to.set(
                    0,
                    _mm512_permutexvar_epi64(_mm512_setr_epi64(0, 2, 4, 6, 1, 3, 5, 7), words),
                );
            } else {
                self.store_words(to, words);
            }
        }
    }

    #[inline(always)]
    fn try_store_rounded<D: Width>(self, to: Out<D>, v: [F32; 2], zero: i32) -> bool {
        // SAFETY: `self` proves AVX-512, and `to` a chunk.
        unsafe {
            let words = _mm512_packs_epi32(_mm512_cvtps_epi32(v[0].0), _mm512_cvtps_epi32(v[1].0));
            if _mm512_cmpeq_epi16_mask(words, _mm512_set1_epi16(i16::MIN)) != 0 {
                return false;
            }
            self.store_words(to, _mm512_adds_epi16(words, _mm512_set1_epi16(zero as i16)));
            true
        }
    }

    primitives! {
        fn load_f16(self, from: In<f16>, nth: usize) -> F32 { F32(_mm512_cvtph_ps(from.vector(nth))) }
        fn store_f16(self, to: Out<f16>, nth: usize, v: F32) -> () { to.set(nth, _mm512_cvtps_ph::<_MM_FROUND_TO_NEAREST_INT>(v.0)) }
    }

    #[inline(always)]
    fn load_tail<D: Width>(self, tail: Tail<D>) {
        let (from, to, present) = (tail.at, tail.spare, tail.present);
        // SAFETY: `self` proves AVX-512. Masked-off elements are not touched, and cannot fault.
        unsafe {
            if const { D::BITS == 8 } {
                super::store(to, 0, _mm256_maskz_loadu_epi8(present, from.cast()));
            } else if const { D::BITS == 16 } {
                super::store(to, 0, _mm512_maskz_loadu_epi16(present, from.cast()));
            } else if const { D::BITS == 32 } {
                super::store(to, 0, _mm512_maskz_loadu_epi32(present as u16, from.cast()));
                super::store(
                    to,
                    1,
                    _mm512_maskz_loadu_epi32((present >> 16) as u16, from.wrapping_add(64).cast()),
                );
            } else {
                tail.copy_in();
            }
        }
    }

    #[inline(always)]
    fn store_tail<D: Width>(self, tail: Tail<D>) {
        let (from, to, present) = (tail.spare, tail.at, tail.present);
        // SAFETY: as for the load.
        unsafe {
            if const { D::BITS == 8 } {
                _mm256_mask_storeu_epi8(to.cast(), present, super::load(self, from, 0));
            } else if const { D::BITS == 16 } {
                _mm512_mask_storeu_epi16(to.cast(), present, super::load(self, from, 0));
            } else if const { D::BITS == 32 } {
                _mm512_mask_storeu_epi32(to.cast(), present as u16, super::load(self, from, 0));
                _mm512_mask_storeu_epi32(
                    to.wrapping_add(64).cast(),
                    (present >> 16) as u16,
                    super::load(self, from, 1),
                );
            } else {
                tail.copy_out();
            }
        }
    }
}

impl<const VNNI: bool> RoutineSimd for Avx512<VNNI> {
    const TRANSPOSES_LINES: bool = true;
    const MIXES_SIGNS: bool = true;

    primitives! {
        fn prefers_ramps(self) -> bool { !cpu::has(Extension::Vbmi) }
        fn dot_bytes(self, sum: I32, left: I32, right: I32, is_right_signed: bool) -> I32 {
            let (I32(unsigned), I32(signed)) = if is_right_signed { (left, right) } else { (right, left) };
            if VNNI {
                return I32(_mm512_dpbusd_epi32(sum.0, unsigned, signed));
            }
            let even = _mm512_maddubs_epi16(_mm512_and_si512(unsigned, _mm512_set1_epi16(255)), signed);
            let odd = _mm512_madd_epi16(_mm512_srli_epi16::<8>(unsigned), _mm512_srai_epi16::<8>(signed));
            sum + I32(_mm512_madd_epi16(even, _mm512_set1_epi16(1))) + I32(odd)
        }
        fn look_up_nibbles(self, table: [u8; 16], bytes: I32) -> I32 { I32(_mm512_shuffle_epi8(_mm512_broadcast_i32x4(transmute::<[u8; 16], __m128i>(table)), bytes.0)) }
        // The low four bits of each lane pick one of 16 words.
        fn spread_bits(self, word: I32) -> I32 {
            let table = _mm512_setr_epi32(
                0, 1, 0x100, 0x101, 0x1_0000, 0x1_0001, 0x1_0100, 0x1_0101,
                0x100_0000, 0x100_0001, 0x100_0100, 0x100_0101, 0x101_0000, 0x101_0001, 0x101_0100, 0x101_0101,
            );
            I32(_mm512_permutexvar_epi32(word.0, table))
        }
        fn permute(self, words: I32, lanes: I32) -> I32 { I32(_mm512_permutexvar_epi32(lanes.0, words.0)) }
        fn short(self, right: I32) -> I32 { right & self.i32(0xffff) }
        fn add_short_product(self, sum: I32, left: I32, right: I32) -> I32 {
            if VNNI { I32(_mm512_dpwssd_epi32(sum.0, left.0, right.0)) } else { sum + I32(_mm512_madd_epi16(left.0, right.0)) }
        }
        fn end_streaming(self) -> () { self.0.end_streaming() }
    }

    #[inline(always)]
    unsafe fn look_up(self, table: &[u8; 256], from: *const u8, to: *mut u8, chunks: usize) {
        // SAFETY: the contracts are the same, and the first call follows the check for VBMI.
        unsafe {
            if cpu::has(Extension::Vbmi) {
                look_up_by_permutes(table, from, to, chunks)
            } else {
                self.0.look_up(table, from, to, chunks)
            }
        }
    }

    #[inline(always)]
    unsafe fn follow_ramp(self, ramp: &Ramp, from: *const u8, to: *mut u8, chunks: usize) {
        // SAFETY: the contract is the same.
        unsafe { self.0.follow_ramp(ramp, from, to, chunks) }
    }

    #[inline(always)]
    unsafe fn transpose<const BYTES: usize>(
        self,
        from: *const u8,
        from_pitch: isize,
        to: *mut u8,
        to_pitch: isize,
    ) {
        // SAFETY: the contract is the same.
        unsafe { self.0.transpose::<BYTES>(from, from_pitch, to, to_pitch) }
    }

    #[inline(always)]
    unsafe fn transpose_lines(
        self,
        from: *const u8,
        from_pitch: isize,
        to: *mut u8,
        to_pitch: isize,
    ) {
        // SAFETY: `self` proves AVX-512, and the caller vouches for both squares.
        unsafe {
            let low = _mm512_setr_epi32(0, 16, 1, 17, 2, 18, 3, 19, 4, 20, 5, 21, 6, 22, 7, 23);
            let (high, mut rows) = (_mm512_add_epi32(low, _mm512_set1_epi32(8)), [low; 16]);
            each!(i < 16 => rows[i] = super::load(self, from.offset(i as isize * from_pitch), 0));
            each!(round < 4 => {
                let before = rows;
                each!(i < 16 => rows[i] = _mm512_permutex2var_epi32(before[i / 2], [low, high][i % 2], before[i / 2 + 8]));
            });
            each!(i < 16 => super::store(to.offset(i as isize * to_pitch), 0, rows[i]));
        }
    }

    #[inline(always)]
    unsafe fn load_first(self, from: *const u8, count: usize) -> I32 {
        // SAFETY: `self` proves AVX-512. Masked-off lanes are not touched, and cannot fault.
        I32(unsafe { _mm512_maskz_loadu_epi32(((1_u32 << count) - 1) as u16, from.cast()) })
    }

    #[inline(always)]
    unsafe fn store_first(self, to: *mut u8, count: usize, words: I32) {
        // SAFETY: as for the load.
        unsafe { _mm512_mask_storeu_epi32(to.cast(), ((1_u32 << count) - 1) as u16, words.0) }
    }

    #[inline(always)]
    unsafe fn stream_line(self, from: *const u8, to: *mut u8) {
        // SAFETY: the contract is the same.
        unsafe { self.0.stream_line(from, to) }
    }

    #[inline(always)]
    unsafe fn copy_short(self, from: *const u8, to: *mut u8, len: usize) {
        let present = (1 << len) - 1;
        // SAFETY: `self` proves AVX-512. Masked-off bytes are not touched, and cannot fault.
        unsafe {
            _mm512_mask_storeu_epi8(
                to.cast(),
                present,
                _mm512_maskz_loadu_epi8(present, from.cast()),
            )
        }
    }
}

/// [`RoutineSimd::look_up`], with a permute for each half of the table.
///
/// # Safety
/// The CPU must have VBMI, `from` must be readable for the chunks, and `to` writable.
#[target_feature(enable = "avx512f,avx512bw,avx512vbmi")]
unsafe fn look_up_by_permutes(table: &[u8; 256], from: *const u8, to: *mut u8, chunks: usize) {
    // SAFETY: the rows are all of `table`. The mask covers only chunks that the caller vouches for.
    unsafe {
        let rows = table.as_ptr().cast::<[__m512i; 4]>().read_unaligned();
        for pair in 0..chunks.div_ceil(2) {
            let present = if 2 * pair + 1 < chunks { u64::MAX } else { u32::MAX.into() };
            let codes = _mm512_maskz_loadu_epi8(present, from.add(64 * pair).cast());
            let low = _mm512_permutex2var_epi8(rows[0], codes, rows[1]);
            let high = _mm512_permutex2var_epi8(rows[2], codes, rows[3]);
            let entries = _mm512_mask_blend_epi8(_mm512_movepi8_mask(codes), low, high);
            _mm512_mask_storeu_epi8(to.add(64 * pair).cast(), present, entries);
        }
    }
}
