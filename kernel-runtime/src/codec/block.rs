//! How the code of a block format reads the fields of a panel, and how a field is written.

use super::Narrow;
use crate::simd::scalar::{F32, Scalar};
use crate::simd::{self, In, Int, RoutineSimd, Simd, minifloat::HALF};
use crate::types::Dtype;
use crate::types::dtype::{E8M0, F4E2M1, F8E4M3, F8E5M2, I4, U4};
use crate::types::format::{Field, LANES, Parts};
use core::ops::Range;
use half::bf16;

/// The code that the compiler writes for a format. Each element must be one of a block.
///
/// # Safety
/// It must read only fields of the block, as the constants and the declaration describe that.
pub unsafe trait Layout {
    /// The elements in a block, and along its last axis.
    const LENS: [usize; 2];
    /// The bytes in a block.
    const BYTES: usize;
    /// As in the declaration.
    const RUN: usize;
    /// As in the declaration.
    const PARTS: Option<Parts>;

    /// Gives `put` each of some positions along the last axis, with its value. `first` is the element at 0.
    fn decode<S: RoutineSimd>(
        lanes: BlockLanes<S>,
        first: usize,
        positions: Range<usize>,
        put: impl Fn(usize, S::F32),
    );

    /// Gives `put` the number, the factor and the integer of each term of an element.
    fn split<S: RoutineSimd>(
        lanes: BlockLanes<S>,
        element: usize,
        put: impl Fn(usize, S::F32, S::I32),
    );

    /// The factor and the multiplier of both terms, for the part that starts at an element.
    #[inline(always)]
    fn factors<S: RoutineSimd>(lanes: BlockLanes<S>, _element: usize) -> [(S::F32, S::I32); 2] {
        [(lanes.s.f32(0.0), lanes.s.i32(0)); 2]
    }

    /// The four bytes from a multiple of 4, in the order that [`Parts`] gives.
    #[inline(always)]
    fn bytes<S: RoutineSimd>(lanes: BlockLanes<S>, _element: usize) -> S::I32 {
        lanes.s.i32(0)
    }
}

/// Where a field is among the units of a block.
#[derive(Clone, Copy)]
pub struct Units {
    /// The byte of the first unit of its segment.
    pub start: usize,
    /// The bytes in each, and how many there are.
    pub size: usize,
    /// The number of the last.
    pub last: usize,
    /// The most that one number of the field touches.
    pub span: usize,
}

/// A vector of the lanes of a panel.
#[derive(Clone, Copy)]
pub struct BlockLanes<S> {
    /// The backend.
    pub s: S,
    panel: *const u8,
    nth: usize,
}

impl<S: RoutineSimd> BlockLanes<S> {
    /// # Safety
    /// The panel must be readable while the result is in use, and be of the format that it is used with.
    #[inline(always)]
    pub(crate) unsafe fn new(s: S, panel: *const u8, nth: usize) -> Self {
        Self { s, panel, nth }
    }

    #[inline(always)]
    fn row<D: simd::Width>(self, units: Units, number: usize) -> In<D> {
        // SAFETY: only the lanes of the panel are read, and a `Layout` asks only for units that it has.
        unsafe { In::new(self.panel.wrapping_add(LANES * (units.start + number * units.size))) }
    }

    #[inline(always)]
    fn unit(self, units: Units, number: usize) -> S::I32 {
        match units.size {
            1 => self.s.load_ints(self.row::<u8>(units, number), self.nth),
            2 => self.s.load_ints(self.row::<u16>(units, number), self.nth),
            _ => self.s.load_ints(self.row::<i32>(units, number), self.nth),
        }
    }

    /// Up to 32 bits, from bit `first` of a segment.
    #[inline(always)]
    pub fn bits(self, units: Units, first: usize, bits: u32) -> S::I32 {
        let (number, shift) = (first / (8 * units.size), (first % (8 * units.size)) as u32);
        let mut word = self.unit(units, number).shift_right(shift);
        each!(later < units.span - 1 => {
            let unit = self.unit(units, (number + later + 1).min(units.last));
            word = word | unit.shift_left(1).shift_left(((later + 1) * 8 * units.size - 1) as u32 % 32 - shift);
        });
        word & self.s.i32((u32::MAX >> (32 - bits)) as i32)
    }

    /// The same, with the top one as a sign.
    #[inline(always)]
    pub fn signed(self, units: Units, first: usize, bits: u32) -> S::I32 {
        let sign = self.s.i32(1 << (bits - 1));
        (self.bits(units, first, bits) ^ sign) - sign
    }

    /// A byte for each of four numbers of a field, which lie in one unit.
    #[inline(always)]
    pub fn quad(self, units: Units, first: usize, stride: u32, bits: u32) -> S::I32 {
        let word = self.unit(units, first / (8 * units.size));
        self.s.spread(word, (first % (8 * units.size)) as u32, stride, bits)
    }

    /// A number of a dtype, from bit `first` of a segment.
    #[inline(always)]
    pub fn number(self, units: Units, first: usize, dtype: Dtype) -> S::F32 {
        let (s, bits) = (self.s, dtype.bits().min(32) as u32);
        let code = self.bits(units, first, bits);
        match dtype {
            Dtype::F16 if (units.size, units.span) == (2, 1) => {
                s.load_f16(self.row(units, first / 16), self.nth)
            }
            Dtype::F16 => HALF.decode(s, code),
            Dtype::F32 => s.with_bits(code),
            Dtype::Bf16 => bf16::decode(s, code),
            Dtype::F8E4M3 => F8E4M3::decode(s, code),
            Dtype::F8E5M2 => F8E5M2::decode(s, code),
            Dtype::F4E2M1 => F4E2M1::decode(s, code),
            Dtype::E8M0 => E8M0::decode(s, code),
            Dtype::Bool => bool::decode(s, code),
            Dtype::U4 | Dtype::U8 | Dtype::U16 => s.int_to_f32(code),
            Dtype::I4 | Dtype::I8 | Dtype::I16 | Dtype::I32 => {
                s.int_to_f32(self.signed(units, first, bits))
            }
            Dtype::U32 => by_lanes(s, [code, code], |low, _| low as f32),
            Dtype::I64 => by_lanes(s, [code, self.bits(units, first + 32, 32)], |low, high| {
                (high << 32 | low) as i64 as f32
            }),
            Dtype::F64 => by_lanes(s, [code, self.bits(units, first + 32, 32)], |low, high| {
                f64::from_bits(high << 32 | low) as f32
            }),
        }
    }

    /// The entry of a table that each lane counts to. The entries are the bits of `f32`.
    #[inline(always)]
    pub fn table<const N: usize>(self, place: S::F32, entries: &[u32; N]) -> S::F32 {
        let (s, place) = (self.s, self.s.truncate_f32(place));
        if N > 16 || S::LANES == 1 {
            return by_lanes(
                s,
                [place, place],
                #[inline(always)]
                |place, _| f32::from_bits(entries[(place as usize).min(N - 1)]),
            );
        }
        let mut bits = s.i32(0);
        each!(byte < 4 => {
            let (mut bytes, mut any) = ([0; 16], 0);
            each!(i < N => {
                bytes[i] = (entries[i] >> (8 * byte)) as u8;
                any |= bytes[i];
            });
            if any != 0 {
                bits = bits | s.look_up_nibbles(bytes, place).shift_left(24).shift_right(24 - 8 * byte);
            }
        });
        s.with_bits(bits)
    }
}

#[inline(always)]
fn by_lanes<S: Simd>(s: S, words: [S::I32; 2], number: impl Fn(u64, u64) -> f32) -> S::F32 {
    let [mut low, mut high] = [s.with_bits(words[0]), s.with_bits(words[1])];
    for (low, high) in simd::lanes(&mut low).iter_mut().zip(simd::lanes(&mut high)) {
        *low = number(low.to_bits().into(), high.to_bits().into());
    }
    low
}

/// The bits that a field has for a number, as `as` gives them. Every NaN gets the same.
#[inline(always)]
fn encode(field: &Field, v: f32) -> u64 {
    fn narrow<D: Narrow>(v: f32) -> u64 {
        D::encode(Scalar, F32(v)).0 as u64
    }
    match field.dtype {
        Dtype::U8 => u64::from(v as u8).min((1 << field.bits) - 1),
        Dtype::I8 => v as i8 as u64,
        Dtype::F64 | Dtype::F32 | Dtype::F16 | Dtype::Bf16 | Dtype::F8E4M3 | Dtype::F8E5M2
            if v.is_nan() =>
        {
            u64::MAX >> (65 - field.bits)
        }
        Dtype::F64 => f64::from(v).to_bits(),
        Dtype::F32 => v.to_bits().into(),
        Dtype::F16 => HALF.encode(Scalar, F32(v)).0 as u64,
        Dtype::Bf16 => narrow::<bf16>(v),
        Dtype::F8E4M3 => narrow::<F8E4M3>(v),
        Dtype::F8E5M2 => narrow::<F8E5M2>(v),
        Dtype::F4E2M1 => narrow::<F4E2M1>(v),
        Dtype::E8M0 => narrow::<E8M0>(v),
        Dtype::Bool => narrow::<bool>(v),
        Dtype::U4 => narrow::<U4>(v),
        Dtype::I4 => narrow::<I4>(v),
        Dtype::U16 => (v as u16).into(),
        Dtype::I16 => v as i16 as u64,
        Dtype::U32 => (v as u32).into(),
        Dtype::I32 => v as i32 as u64,
        Dtype::I64 => v as i64 as u64,
    }
}

/// Writes a number of a field from bit `first` of a block, and keeps all other bits.
#[inline(always)]
pub(crate) fn write_field(block: &mut [u8], field: &Field, mut first: usize, v: f32) {
    let (mut bits, end) = (encode(field, v), first + field.bits);
    while first < end {
        let count = (8 - first % 8).min(end - first);
        let mask = (((1_u32 << count) - 1) << (first % 8)) as u8;
        block[first / 8] = block[first / 8] & !mask | (bits as u8) << (first % 8) & mask;
        (bits, first) = (bits >> count, first + count);
    }
}
