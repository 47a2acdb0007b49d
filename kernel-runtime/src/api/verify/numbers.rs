//! The reference's loads and stores: one element at a time, straight from the definitions.
//!
//! An element is its *bits*, in the low end of a `u64`. The values of every dtype but `i64` fit an `f64` exactly.

use crate::Dtype;

/// A binary floating-point format with a sign and subnormals.
struct Format {
    fraction_bits: i32,
    bias: i32,
    /// The bits of the greatest finite value.
    greatest: u64,
    has_infinity: bool,
    saturates: bool,
}

impl Format {
    fn of(dtype: Dtype) -> Option<Self> {
        let (fraction_bits, bias, greatest, has_infinity, saturates) = match dtype {
            Dtype::F16 => (10, 15, 0x7bff, true, false),
            Dtype::Bf16 => (7, 127, 0x7f7f, true, false),
            Dtype::F8E5M2 => (2, 15, 0x7b, true, true),
            Dtype::F8E4M3 => (3, 7, 0x7e, false, true),
            Dtype::F4E2M1 => (1, 1, 0x7, false, true),
            _ => return None,
        };
        Some(Self { fraction_bits, bias, greatest, has_infinity, saturates })
    }

    fn size_of(&self, bits: u64) -> f64 {
        if bits > self.greatest {
            let is_infinite = self.has_infinity && bits == self.greatest + 1;
            return if is_infinite { f64::INFINITY } else { f64::NAN };
        }
        let one = 1 << self.fraction_bits;
        let (exponent, fraction) = ((bits / one) as i32, bits % one);
        let significand = if exponent == 0 { fraction } else { one + fraction };
        significand as f64 * power_of_two(exponent.max(1) - self.bias - self.fraction_bits)
    }

    fn nearest(&self, size: f64) -> u64 {
        let exponent = exponent_of(size).clamp(1 - self.bias, self.bias + 2);
        let significand = libm::roundeven(size / power_of_two(exponent - self.fraction_bits));
        let below = ((exponent + self.bias - 1) as u64) << self.fraction_bits;
        below.saturating_add(significand as u64).min(self.greatest + u64::from(!self.saturates))
    }
}

pub(super) fn power_of_two(exponent: i32) -> f64 {
    f64::from_bits(((exponent + 1023) as u64) << 52)
}

fn exponent_of(value: f64) -> i32 {
    (value.to_bits() >> 52 & 0x7ff) as i32 - 1023
}

/// The bits that an element has.
pub(super) fn mask(dtype: Dtype) -> u64 {
    u64::MAX >> (64 - dtype.bits())
}

/// The least and the greatest value of an integer dtype.
pub(super) fn limits(dtype: Dtype) -> Option<(i64, i64)> {
    let all = mask(dtype) as i64;
    match dtype {
        Dtype::I64 => Some((i64::MIN, i64::MAX)),
        Dtype::I32 | Dtype::I16 | Dtype::I8 | Dtype::I4 => Some((-(all / 2) - 1, all / 2)),
        Dtype::U32 | Dtype::U16 | Dtype::U8 | Dtype::U4 => Some((0, all)),
        _ => None,
    }
}

/// The value of an integer or a `bool`.
pub(super) fn whole_of(dtype: Dtype, bits: u64) -> Option<i64> {
    let code = bits as i64;
    limits(dtype)
        .map(|(low, high)| if code > high { code + 2 * low } else { code })
        .or((dtype == Dtype::Bool).then_some((bits != 0).into()))
}

/// The neighbour in `f64` with an odd significand, if the number is not there itself.
pub(super) fn to_odd(whole: i128) -> f64 {
    let nearest = whole as f64;
    match (nearest as i128).cmp(&whole) {
        core::cmp::Ordering::Less if nearest.to_bits().is_multiple_of(2) => nearest.next_up(),
        core::cmp::Ordering::Greater if nearest.to_bits().is_multiple_of(2) => nearest.next_down(),
        _ => nearest,
    }
}

/// The plain load.
pub(super) fn decode(dtype: Dtype, bits: u64) -> f64 {
    if let Some(whole) = whole_of(dtype, bits) {
        return whole as f64;
    }
    if let Some(format) = Format::of(dtype) {
        let unsigned = bits & mask(dtype) >> 1;
        return if unsigned == bits { format.size_of(bits) } else { -format.size_of(unsigned) };
    }
    match dtype {
        Dtype::F64 => f64::from_bits(bits),
        Dtype::F32 => f32::from_bits(bits as u32).into(),
        Dtype::E8M0 if bits == 255 => f64::NAN,
        Dtype::E8M0 => power_of_two(bits as i32 - 127),
        _ => unreachable!("the reference cannot load {dtype}"),
    }
}

/// The plain store.
pub(super) fn encode(dtype: Dtype, value: f64) -> u64 {
    if let Some((low, high)) = limits(dtype) {
        return (value as i64).clamp(low, high) as u64 & mask(dtype);
    }
    if let Some(format) = Format::of(dtype) {
        let sign = u64::from(value.is_sign_negative()) << (dtype.bits() - 1);
        return match (value.is_nan(), dtype) {
            (true, Dtype::F4E2M1) => 0,
            (true, _) => mask(dtype) >> 1,
            (false, _) => sign | format.nearest(value.abs()),
        };
    }
    match dtype {
        Dtype::F64 => value.to_bits(),
        Dtype::F32 => (value as f32).to_bits().into(),
        Dtype::Bool => u64::from(value != 0.0),
        Dtype::E8M0 if value.is_nan() => 255,
        Dtype::E8M0 => (exponent_of(value) + 127).clamp(0, 254) as u64,
        _ => unreachable!("the reference cannot store {dtype}"),
    }
}

/// The scale and the zero point of one element.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct Step {
    pub(super) scale: f32,
    pub(super) zero: f64,
}

impl Step {
    /// The quantized load.
    pub(super) fn decode(self, dtype: Dtype, bits: u64) -> f64 {
        ((decode(dtype, bits) - self.zero) as f32 * self.scale).into()
    }

    /// The quantized store.
    pub(super) fn encode(self, dtype: Dtype, value: f64, ties_away: bool) -> u64 {
        let quotient = f64::from(value as f32 / self.scale);
        let code = match limits(dtype) {
            None => quotient,
            Some(_) if quotient.is_nan() => self.zero,
            Some(_) if ties_away => libm::round(quotient) + self.zero,
            Some(_) => libm::roundeven(quotient) + self.zero,
        };
        encode(dtype, code)
    }
}

/// The bits of element number `offset`.
///
/// # Safety
/// The element must be readable.
pub(super) unsafe fn read(base: *const u8, dtype: Dtype, offset: isize) -> u64 {
    // SAFETY: the caller vouches for the element.
    unsafe {
        match dtype.bits() {
            4 => u64::from(base.offset(offset >> 1).read() >> (4 * (offset & 1)) & 15),
            8 => base.offset(offset).read().into(),
            16 => base.cast::<u16>().offset(offset).read_unaligned().into(),
            32 => base.cast::<u32>().offset(offset).read_unaligned().into(),
            _ => base.cast::<u64>().offset(offset).read_unaligned(),
        }
    }
}

/// Sets the bits of element number `offset`.
///
/// # Safety
/// The element must be writable.
pub(super) unsafe fn write(base: *mut u8, dtype: Dtype, offset: isize, bits: u64) {
    // SAFETY: the caller vouches for the element.
    unsafe {
        match dtype.bits() {
            4 => {
                let (byte, shift) = (base.offset(offset >> 1), 4 * (offset & 1));
                byte.write(byte.read() & 0xf0 >> shift | (bits as u8) << shift);
            }
            8 => base.offset(offset).write(bits as u8),
            16 => base.cast::<u16>().offset(offset).write_unaligned(bits as u16),
            32 => base.cast::<u32>().offset(offset).write_unaligned(bits as u32),
            _ => base.cast::<u64>().offset(offset).write_unaligned(bits),
        }
    }
}
