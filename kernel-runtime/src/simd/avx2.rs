//! The backend for x86-64 with AVX2, FMA and F16C.
//!
//! Three facts about these instructions shape it. `min` and `max` give their second operand when
//! either is NaN or both are zero. A conversion gives `i32::MIN` for NaN and out of range. Packs
//! and byte shuffles work within each 128-bit half.

use super::pair::Pair;
use super::ramp::Ends;
use super::routine::transpose_by_zips;
use super::{In, Int, Mask, Out, Ramp, Real, RoutineSimd, Simd, Tail, Width};
use core::arch::x86_64::*;
use half::f16;

/// The token of the `avx2` backend. With `VNNI`, it proves AVX-VNNI too.
#[derive(Clone, Copy)]
pub struct Avx2<const VNNI: bool = false>(());

/// Eight `i32`.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct I32(__m256i);

/// All ones or all zeros in each lane, of either width.
#[derive(Clone, Copy)]
pub struct Lanes(__m256);

operators! { Lanes:
    BitAnd bitand |a, b| _mm256_and_ps(a, b);
    BitOr bitor |a, b| _mm256_or_ps(a, b);
}

impl core::ops::Not for Lanes {
    type Output = Self;
    primitives! {
        fn not(self) -> Self { Self(_mm256_xor_ps(self.0, _mm256_castsi256_ps(_mm256_set1_epi32(-1)))) }
    }
}

impl Mask for Lanes {
    primitives! {
        fn any(self) -> bool { _mm256_movemask_ps(self.0) != 0 }
    }
}

/// [`Simd::in_turn`]. Only a function with the feature can name the register.
#[inline]
#[target_feature(enable = "avx")]
fn in_turn(mut v: __m256) -> __m256 {
    // SAFETY: there is no instruction.
    unsafe {
        core::arch::asm!("/* {0} */", inout(ymm_reg) v, options(nomem, nostack, preserves_flags))
    };
    v
}

macro_rules! real {
    ($name:ident($register:ty) of $lane:ident: $to_mask:path, $from_mask:path, $set:ident
     $add:ident $sub:ident $mul:ident $div:ident $and:ident $or:ident $xor:ident $fma:ident
     $fnma:ident $sqrt:ident $round:ident $min:ident $max:ident $cmp:ident $blend:ident) => {
        /// One register of floats.
        #[derive(Clone, Copy)]
        #[repr(transparent)]
        pub struct $name($register);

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
            type Mask = Lanes;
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
                fn min(self, other: Self) -> Self { self.at_most(other) | other.at_most(self) }
                fn max(self, other: Self) -> Self {
                    (self.at_least(other) & other.at_least(self)) | Self($cmp::<_CMP_UNORD_Q>(self.0, other.0))
                }
                fn lanes_in(self, bits: u32) -> Lanes {
                    let own = if size_of::<$lane>() == 4 { _mm256_setr_epi32(1, 2, 4, 8, 16, 32, 64, 128) } else { _mm256_setr_epi32(1, 1, 2, 2, 4, 4, 8, 8) };
                    Lanes(_mm256_castsi256_ps(_mm256_cmpeq_epi32(_mm256_and_si256(_mm256_set1_epi32(bits as i32), own), own)))
                }
                fn at_most(self, limit: Self) -> Self { Self($min(limit.0, self.0)) }
                fn at_least(self, limit: Self) -> Self { Self($max(limit.0, self.0)) }
                fn less(self, other: Self) -> Lanes { Lanes($to_mask($cmp::<_CMP_LT_OQ>(self.0, other.0))) }
                fn less_equal(self, other: Self) -> Lanes { Lanes($to_mask($cmp::<_CMP_LE_OQ>(self.0, other.0))) }
                fn equal(self, other: Self) -> Lanes { Lanes($to_mask($cmp::<_CMP_EQ_OQ>(self.0, other.0))) }
                fn select(mask: Lanes, yes: Self, no: Self) -> Self { Self($blend(no.0, yes.0, $from_mask(mask.0))) }
                fn swap_lanes(self, distance: usize) -> Self {
                    let v = $to_mask(self.0);
                    Self($from_mask(match distance * size_of::<$lane>() {
                        16 => _mm256_permute2f128_ps::<1>(v, v),
                        8 => _mm256_permute_ps::<0b01_00_11_10>(v),
                        _ => _mm256_permute_ps::<0b10_11_00_01>(v),
                    }))
                }
            }
        }
    };
}
real!(F32(__m256) of f32: core::convert::identity, core::convert::identity, _mm256_set1_ps
    _mm256_add_ps _mm256_sub_ps _mm256_mul_ps _mm256_div_ps _mm256_and_ps _mm256_or_ps _mm256_xor_ps
    _mm256_fmadd_ps _mm256_fnmadd_ps _mm256_sqrt_ps _mm256_round_ps _mm256_min_ps _mm256_max_ps
    _mm256_cmp_ps _mm256_blendv_ps);
real!(F64(__m256d) of f64: _mm256_castpd_ps, _mm256_castps_pd, _mm256_set1_pd
    _mm256_add_pd _mm256_sub_pd _mm256_mul_pd _mm256_div_pd _mm256_and_pd _mm256_or_pd _mm256_xor_pd
    _mm256_fmadd_pd _mm256_fnmadd_pd _mm256_sqrt_pd _mm256_round_pd _mm256_min_pd _mm256_max_pd
    _mm256_cmp_pd _mm256_blendv_pd);

operators! { I32:
    Add add |a, b| _mm256_add_epi32(a, b);
    Sub sub |a, b| _mm256_sub_epi32(a, b);
    Mul mul |a, b| _mm256_mullo_epi32(a, b);
    BitAnd bitand |a, b| _mm256_and_si256(a, b);
    BitOr bitor |a, b| _mm256_or_si256(a, b);
    BitXor bitxor |a, b| _mm256_xor_si256(a, b);
}

impl Int for I32 {
    primitives! {
        fn shift_left(self, bits: u32) -> Self { Self(_mm256_sll_epi32(self.0, _mm_cvtsi32_si128(bits as i32))) }
        fn shift_right(self, bits: u32) -> Self { Self(_mm256_srl_epi32(self.0, _mm_cvtsi32_si128(bits as i32))) }
        fn min(self, other: Self) -> Self { Self(_mm256_min_epi32(self.0, other.0)) }
        fn max(self, other: Self) -> Self { Self(_mm256_max_epi32(self.0, other.0)) }
        fn max_unsigned(self, other: Self) -> Self { Self(_mm256_max_epu32(self.0, other.0)) }
        fn any_above(self, limit: i32) -> bool { _mm256_movemask_epi8(_mm256_cmpgt_epi32(self.0, _mm256_set1_epi32(limit))) != 0 }
    }
}

impl<const VNNI: bool> Avx2<VNNI> {
    /// Writes 32 bytes, or saturates them further to nibbles.
    #[inline(always)]
    pub(super) fn store_bytes<D: Width>(self, to: Out<D>, bytes: __m256i) {
        // SAFETY: `self` proves AVX2, and `to` a chunk.
        unsafe {
            if const { D::BITS == 8 } {
                return _mm256_storeu_si256(to.0.cast(), bytes);
            }
            let nibbles = if const { D::SIGNED } {
                let limited = _mm256_max_epi8(
                    _mm256_min_epi8(bytes, _mm256_set1_epi8(7)),
                    _mm256_set1_epi8(-8),
                );
                _mm256_and_si256(limited, _mm256_set1_epi8(15))
            } else {
                _mm256_min_epu8(bytes, _mm256_set1_epi8(15))
            };
            let pairs = _mm256_maddubs_epi16(nibbles, _mm256_set1_epi16(0x1001));
            let packed = _mm_packus_epi16(
                _mm256_castsi256_si128(pairs),
                _mm256_extracti128_si256::<1>(pairs),
            );
            _mm_storeu_si128(to.0.cast(), packed);
        }
    }

    /// Narrows two results of `packs_epi32` to bytes in the order of the elements.
    #[inline(always)]
    fn narrow_words<D: Width>(self, a: __m256i, b: __m256i) -> __m256i {
        // SAFETY: `self` proves AVX2.
        unsafe {
            let bytes = if const { D::SIGNED } {
                _mm256_packs_epi16(a, b)
            } else {
                _mm256_packus_epi16(a, b)
            };
            _mm256_permutevar8x32_epi32(bytes, _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7))
        }
    }

    /// Sixteen bytes in each half, for a shuffle to look up.
    #[inline(always)]
    fn rows(self, bytes: [u8; 16]) -> __m256i {
        // SAFETY: `self` proves AVX2, and the load reads all of `bytes`.
        unsafe { _mm256_broadcastsi128_si256(_mm_loadu_si128(bytes.as_ptr().cast())) }
    }

    #[inline(always)]
    fn zip<const BYTES: usize>(self, a: __m256i, b: __m256i) -> (__m256i, __m256i) {
        // SAFETY: `self` proves AVX2.
        unsafe {
            match BYTES {
                1 => (_mm256_unpacklo_epi8(a, b), _mm256_unpackhi_epi8(a, b)),
                2 => (_mm256_unpacklo_epi16(a, b), _mm256_unpackhi_epi16(a, b)),
                4 => (_mm256_unpacklo_epi32(a, b), _mm256_unpackhi_epi32(a, b)),
                _ => (_mm256_unpacklo_epi64(a, b), _mm256_unpackhi_epi64(a, b)),
            }
        }
    }
}

impl<const VNNI: bool> super::Sealed for Avx2<VNNI> {}

impl<const VNNI: bool> Simd for Avx2<VNNI> {
    const LANES: usize = 8;
    type Native = Self;
    type F32 = F32;
    type F64 = Pair<F64>;
    type I32 = I32;
    type Array<T: Copy> = [T; 8];
    type Chunk<T: Copy> = [T; 4];

    out_of_line!(avx2, avxvnni if VNNI);

    #[inline(always)]
    fn chunk<T: Copy>(self, vector: T) -> [T; 4] {
        [vector, vector, vector, vector]
    }

    primitives! {
        fn f32(self, value: f32) -> F32 { F32(_mm256_set1_ps(value)) }
        fn f64(self, value: f64) -> Pair<F64> { Pair(F64(_mm256_set1_pd(value)), F64(_mm256_set1_pd(value))) }
        fn i32(self, value: i32) -> I32 { I32(_mm256_set1_epi32(value)) }
        fn int_less(self, a: I32, b: I32) -> Lanes { Lanes(_mm256_castsi256_ps(_mm256_cmpgt_epi32(b.0, a.0))) }
        fn bits(self, v: F32) -> I32 { I32(core::mem::transmute::<__m256, __m256i>(v.0)) }
        fn with_bits(self, v: I32) -> F32 { F32(core::mem::transmute::<__m256i, __m256>(v.0)) }
        fn int_to_f32(self, v: I32) -> F32 { F32(_mm256_cvtepi32_ps(v.0)) }
        fn int_to_f64(self, v: I32) -> Pair<F64> {
            Pair(F64(_mm256_cvtepi32_pd(_mm256_castsi256_si128(v.0))), F64(_mm256_cvtepi32_pd(_mm256_extracti128_si256::<1>(v.0))))
        }
        fn widen(self, v: F32) -> Pair<F64> {
            Pair(F64(_mm256_cvtps_pd(_mm256_castps256_ps128(v.0))), F64(_mm256_cvtps_pd(_mm256_extractf128_ps::<1>(v.0))))
        }
        fn narrow(self, v: Pair<F64>) -> F32 { F32(_mm256_setr_m128(_mm256_cvtpd_ps(v.0.0), _mm256_cvtpd_ps(v.1.0))) }
        fn round_f32(self, v: F32) -> I32 { I32(_mm256_cvtps_epi32(v.0)) }
        fn truncate_f32(self, v: F32) -> I32 { I32(_mm256_cvttps_epi32(v.0)) }
        fn truncate_f64(self, v: Pair<F64>) -> I32 {
            I32(_mm256_setr_m128i(_mm256_cvttpd_epi32(v.0.0), _mm256_cvttpd_epi32(v.1.0)))
        }
        fn add_bytes_by_eights(self, sums: [u64; 4], bytes: [u8; 32]) -> [u64; 4] {
            let of_eights = _mm256_sad_epu8(core::mem::transmute::<[u8; 32], __m256i>(bytes), _mm256_setzero_si256());
            core::mem::transmute::<__m256i, [u64; 4]>(_mm256_add_epi64(core::mem::transmute::<[u64; 4], __m256i>(sums), of_eights))
        }
        fn in_turn(self, v: F32) -> F32 { F32(in_turn(v.0)) }
        fn prefetch(self, address: *const u8) -> () { _mm_prefetch::<_MM_HINT_T0>(address.cast()) }
        fn prefetch_far(self, address: *const u8) -> () { _mm_prefetch::<_MM_HINT_T1>(address.cast()) }
    }

    #[inline(always)]
    fn load_ints<D: Width>(self, from: In<D>, nth: usize) -> I32 {
        // SAFETY: `self` proves AVX2. Each arm reads eight elements, all in the chunk.
        I32(unsafe {
            let from = from.0.add(nth % Self::VECTORS * D::BITS as usize);
            if const { D::BITS == 4 } {
                let word = _mm256_set1_epi32(from.cast::<i32>().read_unaligned());
                let top = _mm256_sllv_epi32(word, _mm256_setr_epi32(28, 24, 20, 16, 12, 8, 4, 0));
                if const { D::SIGNED } {
                    _mm256_srai_epi32::<28>(top)
                } else {
                    _mm256_srli_epi32::<28>(top)
                }
            } else if const { D::BITS == 8 } {
                let bytes = _mm_loadl_epi64(from.cast());
                if const { D::SIGNED } {
                    _mm256_cvtepi8_epi32(bytes)
                } else {
                    _mm256_cvtepu8_epi32(bytes)
                }
            } else if const { D::BITS == 16 } {
                let words = _mm_loadu_si128(from.cast());
                if const { D::SIGNED } {
                    _mm256_cvtepi16_epi32(words)
                } else {
                    _mm256_cvtepu16_epi32(words)
                }
            } else {
                _mm256_loadu_si256(from.cast())
            }
        })
    }

    #[inline(always)]
    fn store_ints<D: Width>(self, to: Out<D>, v: [I32; 4]) {
        // SAFETY: `self` proves AVX2, and `to` a chunk.
        unsafe {
            let (a, b) = if const { D::BITS == 16 && !D::SIGNED } {
                (_mm256_packus_epi32(v[0].0, v[1].0), _mm256_packus_epi32(v[2].0, v[3].0))
            } else {
                (_mm256_packs_epi32(v[0].0, v[1].0), _mm256_packs_epi32(v[2].0, v[3].0))
            };
            if const { D::BITS == 16 } {
                to.set(0, _mm256_permute4x64_epi64::<0b11_01_10_00>(a));
                to.set(1, _mm256_permute4x64_epi64::<0b11_01_10_00>(b));
            } else {
                self.store_bytes(to, self.narrow_words::<D>(a, b));
            }
        }
    }

    #[inline(always)]
    fn try_store_rounded<D: Width>(self, to: Out<D>, v: [F32; 4], zero: i32) -> bool {
        // SAFETY: `self` proves AVX2, and `to` a chunk.
        unsafe {
            let a = _mm256_packs_epi32(_mm256_cvtps_epi32(v[0].0), _mm256_cvtps_epi32(v[1].0));
            let b = _mm256_packs_epi32(_mm256_cvtps_epi32(v[2].0), _mm256_cvtps_epi32(v[3].0));
            let is_least = _mm256_cmpeq_epi16(_mm256_min_epi16(a, b), _mm256_set1_epi16(i16::MIN));
            if _mm256_movemask_epi8(is_least) != 0 {
                return false;
            }
            let zero = _mm256_set1_epi16(zero as i16);
            let bytes =
                self.narrow_words::<D>(_mm256_adds_epi16(a, zero), _mm256_adds_epi16(b, zero));
            self.store_bytes(to, bytes);
            true
        }
    }

    primitives! {
        fn load_f16(self, from: In<f16>, nth: usize) -> F32 { F32(_mm256_cvtph_ps(from.vector(nth))) }
        fn store_f16(self, to: Out<f16>, nth: usize, v: F32) -> () { to.set(nth, _mm256_cvtps_ph::<_MM_FROUND_TO_NEAREST_INT>(v.0)) }
    }

    #[inline(always)]
    fn load_tail<D: Width>(self, tail: Tail<D>) {
        if const { D::BITS != 32 } {
            return tail.copy_in();
        }
        let mut nth = 0;
        while nth < D::CHUNK_BYTES / 32 {
            let present = self.f32(0.0).lanes_in(tail.present >> (8 * nth));
            // SAFETY: `self` proves AVX2. Masked-off words are not touched, and cannot fault.
            unsafe {
                let words = _mm256_maskload_epi32(
                    tail.at.wrapping_add(32 * nth).cast(),
                    _mm256_castps_si256(present.0),
                );
                super::store(tail.spare, nth, words);
            }
            nth += 1;
        }
    }

    /// Before Zen 4 a masked store is slower than a copy. Each piece of this one lies within a
    /// vector that has just been stored, and so need not wait for the cache.
    #[inline(always)]
    fn store_tail<D: Width>(self, tail: Tail<D>) {
        if const { D::BITS != 32 } {
            return tail.copy_out();
        }
        let (bytes, mut done) = (4 * tail.present.trailing_ones() as usize, 0);
        // SAFETY: the pieces make up the elements that are present.
        unsafe {
            while done + 32 <= bytes {
                tail.at.add(done).copy_from_nonoverlapping(tail.spare.add(done), 32);
                done = self.opaque(done + 32);
            }
            each!(halvings < 3 => if bytes & 16 >> halvings != 0 {
                tail.at.add(done).copy_from_nonoverlapping(tail.spare.add(done), 16 >> halvings);
                done += 16 >> halvings;
            });
        }
    }
}

impl<const VNNI: bool> RoutineSimd for Avx2<VNNI> {
    const MIXES_SIGNS: bool = VNNI;
    const SUMS_PAIRS: bool = !VNNI;

    #[inline(always)]
    fn dot_pairs<const STEPS: usize>(
        self,
        sum: I32,
        left: [I32; STEPS],
        right: [I32; STEPS],
    ) -> I32 {
        // SAFETY: `self` exists only if the CPU has AVX2.
        unsafe {
            let mut pairs = _mm256_setzero_si256();
            each!(step < STEPS => pairs = _mm256_add_epi16(pairs, _mm256_maddubs_epi16(left[step].0, right[step].0)));
            sum + I32(_mm256_madd_epi16(pairs, _mm256_set1_epi16(1)))
        }
    }
    const SPREADS_BYTES: bool = !VNNI;
    const REGISTERS: usize = 16;

    primitives! {
        fn prefers_ramps(self) -> bool { true }
        // `maddubs` would saturate, so without VNNI the even and the odd bytes are widened first.
        fn left_bytes(self, left: I32, half: usize) -> I32 {
            if VNNI { left } else { I32(_mm256_srai_epi16::<8>(if half == 0 { _mm256_slli_epi16::<8>(left.0) } else { left.0 })) }
        }
        fn right_bytes(self, right: I32, half: usize, is_signed: bool) -> I32 {
            match (half, is_signed) {
                _ if VNNI => right,
                (0, true) => I32(_mm256_maddubs_epi16(_mm256_set1_epi16(1), right.0)),
                (0, false) => right & I32(_mm256_set1_epi16(255)),
                (_, true) => I32(_mm256_srai_epi16::<8>(right.0)),
                (_, false) => I32(_mm256_srli_epi16::<8>(right.0)),
            }
        }
        fn dot_bytes(self, sum: I32, left: I32, right: I32, is_right_signed: bool) -> I32 {
            let (unsigned, signed) = if is_right_signed { (left, right) } else { (right, left) };
            if VNNI { I32(_mm256_dpbusd_avx_epi32(sum.0, unsigned.0, signed.0)) } else { self.add_short_product(sum, left, right) }
        }
                fn dot_nibbles(self, sum: I32, left: I32, right: I32) -> I32 {
            if VNNI { self.dot_bytes(sum, left, right, false) } else { I32(_mm256_add_epi16(sum.0, _mm256_maddubs_epi16(right.0, left.0))) }
        }
        fn permute(self, words: I32, lanes: I32) -> I32 { I32(_mm256_permutevar8x32_epi32(words.0, lanes.0)) }
        fn widen_nibble_sums(self, sum: I32) -> I32 { if VNNI { sum } else { I32(_mm256_madd_epi16(sum.0, _mm256_set1_epi16(1))) } }
        fn look_up_nibbles(self, table: [u8; 16], bytes: I32) -> I32 { I32(_mm256_shuffle_epi8(self.rows(table), bytes.0)) }
        fn short(self, right: I32) -> I32 { right & self.i32(0xffff) }
        fn add_short_product(self, sum: I32, left: I32, right: I32) -> I32 {
            if VNNI { I32(_mm256_dpwssd_avx_epi32(sum.0, left.0, right.0)) } else { sum + I32(_mm256_madd_epi16(left.0, right.0)) }
        }
        fn end_streaming(self) -> () { _mm_sfence() }
    }

    /// A shuffle looks up 16 entries, and gives zero for a negative index. Each row of the table
    /// is stored as its difference from the row before, so that the rows up to an index's own add
    /// up, under XOR, to its entry. The top bit then picks between the two halves of the table.
    #[inline(always)]
    unsafe fn look_up(self, table: &[u8; 256], from: *const u8, to: *mut u8, chunks: usize) {
        // SAFETY: `self` proves AVX2, the rows lie in `table`, and the caller vouches for the rest.
        unsafe {
            let mut rows = [_mm256_setzero_si256(); 16];
            for (i, row) in rows.iter_mut().enumerate() {
                *row =
                    _mm256_broadcastsi128_si256(_mm_loadu_si128(table.as_ptr().add(16 * i).cast()));
            }
            for i in (1..8).rev() {
                rows[i] = _mm256_xor_si256(rows[i], rows[i - 1]);
                rows[i + 8] = _mm256_xor_si256(rows[i + 8], rows[i + 7]);
            }
            for chunk in 0..chunks {
                let codes = super::load(self, from, chunk);
                let mut index = _mm256_and_si256(codes, _mm256_set1_epi8(127));
                let mut low = _mm256_shuffle_epi8(rows[0], index);
                let mut high = _mm256_shuffle_epi8(rows[8], index);
                for i in 1..8 {
                    index = _mm256_sub_epi8(index, _mm256_set1_epi8(16));
                    low = _mm256_xor_si256(low, _mm256_shuffle_epi8(rows[i], index));
                    high = _mm256_xor_si256(high, _mm256_shuffle_epi8(rows[i + 8], index));
                }
                super::store(to, chunk, _mm256_blendv_epi8(low, high, codes));
            }
        }
    }

    #[inline(always)]
    unsafe fn follow_ramp(self, ramp: &Ramp, from: *const u8, to: *mut u8, chunks: usize) {
        // SAFETY: `self` proves AVX2, and the caller vouches for the chunks.
        unsafe {
            let [high_terms, low_terms] = [self.rows(ramp.high), self.rows(ramp.low)];
            let carries = [self.rows(ramp.carries[0]), self.rows(ramp.carries[1])];
            let bits = self.rows([1, 2, 4, 8, 16, 32, 64, 128, 1, 2, 4, 8, 16, 32, 64, 128]);
            let nibble = _mm256_set1_epi8(15);
            macro_rules! each_chunk {
                (|$codes:ident, $entries:ident| $result:expr) => {
                    for chunk in 0..chunks {
                        let $codes = super::load(self, from, chunk);
                        let high = _mm256_and_si256(_mm256_srli_epi16::<4>($codes), nibble);
                        let low = _mm256_and_si256($codes, nibble);
                        let sum = _mm256_add_epi8(
                            _mm256_shuffle_epi8(high_terms, high),
                            _mm256_shuffle_epi8(low_terms, low),
                        );
                        let column = _mm256_blendv_epi8(
                            _mm256_shuffle_epi8(carries[0], low),
                            _mm256_shuffle_epi8(carries[1], low),
                            $codes,
                        );
                        let carry = _mm256_min_epu8(
                            _mm256_and_si256(column, _mm256_shuffle_epi8(bits, high)),
                            _mm256_set1_epi8(1),
                        );
                        let $entries = _mm256_add_epi8(sum, carry);
                        super::store(to, chunk, $result);
                    }
                };
            }
            let Some(Ends { flip, slope, entries: ends }) = ramp.ends else {
                return each_chunk!(|codes, entries| entries);
            };
            each_chunk!(|codes, entries| {
                let place = _mm256_xor_si256(codes, _mm256_set1_epi8(flip as i8));
                let is_above = _mm256_cmpgt_epi8(place, _mm256_set1_epi8(slope[1]));
                let is_below = _mm256_cmpgt_epi8(_mm256_set1_epi8(slope[0]), place);
                let capped = _mm256_blendv_epi8(entries, _mm256_set1_epi8(ends[1] as i8), is_above);
                _mm256_blendv_epi8(capped, _mm256_set1_epi8(ends[0] as i8), is_below)
            });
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
        // SAFETY: `self` proves AVX2, and the caller vouches for both rectangles.
        unsafe {
            let mut rows = [_mm256_setzero_si256(); 16];
            for (i, row) in rows[..side].iter_mut().enumerate() {
                let (upper, lower) = (
                    from.offset(i as isize * from_pitch),
                    from.offset((i + side) as isize * from_pitch),
                );
                *row = _mm256_loadu2_m128i(lower.cast(), upper.cast());
            }
            transpose_by_zips!(rows, side, self, BYTES);
            for (i, row) in rows[..side].iter().enumerate() {
                _mm256_storeu_si256(to.offset(i as isize * to_pitch).cast(), *row);
            }
        }
    }

    #[inline(always)]
    unsafe fn load_first(self, from: *const u8, count: usize) -> I32 {
        // SAFETY: `self` proves AVX2. Masked-off lanes are not touched, and cannot fault.
        I32(unsafe {
            let lanes = _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7);
            _mm256_maskload_epi32(from.cast(), _mm256_cmpgt_epi32(self.i32(count as i32).0, lanes))
        })
    }

    #[inline(always)]
    unsafe fn stream_line(self, from: *const u8, to: *mut u8) {
        // SAFETY: `self` proves AVX2, and the caller vouches for the lines and the alignment.
        unsafe {
            _mm256_stream_si256(to.cast(), super::load(self, from, 0));
            _mm256_stream_si256(to.add(32).cast(), super::load(self, from, 1));
        }
    }
}
