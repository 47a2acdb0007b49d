//! Reduces rows of `f32` or `f64`, in an order that depends on their length alone.
//!
//! A sum goes by *segments* of 256 elements. Element `i` of a segment is added to lane `i % 32`,
//! and the upper half of the lanes to the lower half until one is left, all in the working type.
//! Segments are added in turn within a *group*, and then groups in turn, both in `f64`. There are
//! at most 64 groups, so threads can take one each.

use crate::codec::each_part;
use crate::math::Work;
use crate::program::FoldKind;
use crate::simd::{self, CHUNK, Real, Simd};

pub(crate) const SEGMENT: usize = 256;
pub(crate) const MAX_GROUPS: usize = 64;

/// The elements in each group of a row of `len`.
pub(crate) fn group_len(len: usize) -> usize {
    len.div_ceil(MAX_GROUPS).next_multiple_of(16 * SEGMENT).max(64 * SEGMENT)
}

/// A fold of part of a row: a sum, the two extremes, or an extreme and its position.
#[derive(Clone, Copy)]
pub(crate) struct Partial(pub(crate) [f64; 2]);

/// Whether `a` takes the place of an earlier `b` as a maximum.
fn exceeds(a: f64, b: f64) -> bool {
    !b.is_nan() && (a.is_nan() || a.total_cmp(&b).is_gt())
}

impl Partial {
    /// The fold of no elements.
    pub(crate) fn new(kind: FoldKind) -> Self {
        Self(match kind {
            FoldKind::Sum | FoldKind::SumOfSquares => [-0.0; 2],
            FoldKind::Extremes => [f64::INFINITY, f64::NEG_INFINITY],
            FoldKind::Argmin => [f64::INFINITY, 0.0],
            FoldKind::Argmax => [f64::NEG_INFINITY, 0.0],
        })
    }

    /// Takes in the elements that come next.
    #[inline]
    pub(crate) fn extend(&mut self, kind: FoldKind, Self([first, second]): Self) {
        let [own_first, own_second] = self.0;
        self.0 = match kind {
            FoldKind::Sum | FoldKind::SumOfSquares => [own_first + first, own_second],
            FoldKind::Extremes => [
                if exceeds(-first, -own_first) { first } else { own_first },
                if exceeds(second, own_second) { second } else { own_second },
            ],
            FoldKind::Argmin if exceeds(-first, -own_first) => [first, second],
            FoldKind::Argmax if exceeds(first, own_first) => [first, second],
            _ => return,
        };
    }
}

/// Rows to fold, each a run of a longer row that starts at position `first`.
pub(crate) struct Rows {
    pub(crate) at: *const u8,
    /// In bytes.
    pub(crate) pitch: isize,
    pub(crate) first: usize,
    pub(crate) len: usize,
}

dispatch! {
    /// Extends each of `partials` with its row. Each row must be readable to the end of its last
    /// chunk, and start at a segment.
    pub(crate) unsafe fn fold_f32(kind: FoldKind, rows: &Rows, partials: &mut [Partial]) = fold[f32];
}
dispatch! {
    /// As [`fold_f32`].
    pub(crate) unsafe fn fold_f64(kind: FoldKind, rows: &Rows, partials: &mut [Partial]) = fold[f64];
}

trait Lane: Work + Into<f64> + core::ops::Add<Output = Self> {
    const NEGATIVE_ZERO: Self;
    /// The least and the greatest, or two NaNs.
    unsafe fn extremes(at: *const Self, len: usize) -> [f64; 2];
    /// The first position that holds `value`, which must be there.
    unsafe fn position(at: *const Self, len: usize, value: f64) -> usize;
}

macro_rules! lanes {
    ($($float:ident $signed:ident $unsigned:ident),*) => {$(
        impl Lane for $float {
            const NEGATIVE_ZERO: Self = -0.0;

            /// As integers, positive floats rise and negative ones fall, with NaN beyond both ends.
            #[inline(always)]
            unsafe fn extremes(at: *const Self, len: usize) -> [f64; 2] {
                let (mut least, mut greatest, mut most_negative) = ($signed::MAX, $signed::MIN, 0);
                for i in 0..len {
                    // SAFETY: the caller vouches for `len` elements.
                    let bits = unsafe { at.cast::<$signed>().add(i).read_unaligned() };
                    (least, greatest) = (least.min(bits), greatest.max(bits));
                    most_negative = most_negative.max(bits as $unsigned);
                }
                let low = Self::from_bits(if least < 0 { most_negative } else { least as $unsigned });
                let high = Self::from_bits(if greatest < 0 { least } else { greatest } as $unsigned);
                if low.is_nan() || high.is_nan() { [f64::NAN; 2] } else { [low.into(), high.into()] }
            }

            #[inline(always)]
            unsafe fn position(at: *const Self, len: usize, value: f64) -> usize {
                let mut first = u32::MAX;
                for i in 0..len as u32 {
                    // SAFETY: the caller vouches for `len` elements.
                    let v = unsafe { at.add(i as usize).read_unaligned() };
                    first = first.min(if v.is_nan() | (v.to_bits() == (value as Self).to_bits()) { i } else { u32::MAX });
                }
                first as usize
            }
        }
    )*};
}
lanes!(f32 i32 u32, f64 i64 u64);

#[inline(always)]
unsafe fn fold<S: Simd, T: Lane>(s: S, kind: FoldKind, rows: &Rows, partials: &mut [Partial]) {
    for (row, partial) in partials.iter_mut().enumerate() {
        let at = rows.at.wrapping_offset(row as isize * rows.pitch).cast::<T>();
        // SAFETY: the caller vouches for the row.
        unsafe {
            match kind {
                FoldKind::Sum => partial.0[0] = sum::<S, T, false>(s, at, rows.len, partial.0[0]),
                FoldKind::SumOfSquares => {
                    partial.0[0] = sum::<S, T, true>(s, at, rows.len, partial.0[0])
                }
                _ => {
                    let mut next = T::extremes(at, rows.len);
                    if kind != FoldKind::Extremes {
                        let extreme = next[usize::from(kind == FoldKind::Argmax)];
                        next = [extreme, (rows.first + T::position(at, rows.len, extreme)) as f64];
                    }
                    partial.extend(kind, Partial(next));
                }
            }
        }
    }
}

#[inline(always)]
unsafe fn sum<S: Simd, T: Lane, const SQUARE: bool>(
    s: S,
    at: *const T,
    len: usize,
    mut total: f64,
) -> f64 {
    const POSITIONS: [i32; CHUNK] = {
        let (mut positions, mut i) = ([0; CHUNK], 0);
        while i < CHUNK {
            positions[i] = i as i32;
            i += 1;
        }
        positions
    };
    let nothing = T::NEGATIVE_ZERO.splat(s);
    for start in (0..len).step_by(SEGMENT) {
        let (mut lanes, count) = (s.chunk(nothing), (len - start).min(SEGMENT));
        let mut halves = [T::NEGATIVE_ZERO; CHUNK];
        // SAFETY: the caller vouches for whole chunks, and `halves` holds one.
        unsafe {
            for chunk in 0..count / CHUNK {
                each_part!(part of S {
                    let v = T::load::<S, T>(s, at.add(start + chunk * CHUNK).cast(), part);
                    lanes[part] = lanes[part] + if SQUARE { v * v } else { v };
                });
            }
            if count % CHUNK != 0 {
                let end = T::from_int(s, s.i32((count % CHUNK) as i32));
                each_part!(part of S {
                    let v = T::load::<S, T>(s, at.add(start + count / CHUNK * CHUNK).cast(), part);
                    let present = T::from_int(s, simd::load(s, POSITIONS.as_ptr().cast(), part)).less(end);
                    lanes[part] = lanes[part] + Real::select(present, if SQUARE { v * v } else { v }, nothing);
                });
            }
            simd::store(halves.as_mut_ptr().cast(), 0, lanes);
        }
        for width in [16, 8, 4, 2, 1] {
            for i in 0..width {
                halves[i] = halves[i] + halves[i + width];
            }
        }
        total += halves[0].into();
    }
    total
}
