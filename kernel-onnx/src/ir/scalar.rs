//! Numbers that are known at import, or known in terms of a run's lengths.

use super::Length;
use crate::dtype::Dtype;
use half::{bf16, f16};

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Scalar {
    Whole(i128),
    Real(f64),
    /// It is not constant.
    Symbolic(Length),
}

impl From<Length> for Scalar {
    fn from(length: Length) -> Self {
        length.constant().map_or(Self::Symbolic(length), Self::Whole)
    }
}

impl Scalar {
    /// An element of dense bytes, unless it is a float of 8 bits or fewer that is not the top of an `f16`.
    pub(crate) fn read(dtype: Dtype, bytes: &[u8], number: usize) -> Option<Self> {
        let mut word = [0; 8];
        let size = dtype.bytes_for(1);
        word[..size].copy_from_slice(&bytes[number * dtype.bits() / 8..][..size]);
        let bits = u64::from_le_bytes(word) >> (number * dtype.bits() % 8);
        Some(match (dtype, dtype.whole_range()) {
            (Dtype::F64, _) => Self::Real(f64::from_bits(bits)),
            (Dtype::F32, _) => Self::Real(f32::from_bits(bits as u32).into()),
            (Dtype::F16, _) => Self::Real(f16::from_bits(bits as u16).into()),
            (Dtype::Bf16, _) => Self::Real(bf16::from_bits(bits as u16).into()),
            (Dtype::F8E5M2, _) => Self::Real(f16::from_bits((bits as u16) << 8).into()),
            (Dtype::Bool, _) => Self::Whole((bits != 0).into()),
            (_, Some((low, high))) => {
                Self::Whole((i128::from(bits) - low).rem_euclid(high - low + 1) + low)
            }
            (_, None) => return None,
        })
    }

    /// Appends it to dense bytes as a plain store would, unless it is symbolic or the dtype has under 16 bits
    /// and is not a whole byte of an integer.
    pub(crate) fn write(&self, dtype: Dtype, bytes: &mut Vec<u8>) -> Option<()> {
        match (self.stored(dtype)?, dtype) {
            (Self::Real(real), Dtype::F64) => bytes.extend(real.to_le_bytes()),
            (Self::Real(real), Dtype::F32) => bytes.extend((real as f32).to_le_bytes()),
            (Self::Real(real), Dtype::F16) => bytes.extend(f16::from_f64(real).to_le_bytes()),
            (Self::Real(real), Dtype::Bf16) => bytes.extend(bf16::from_f64(real).to_le_bytes()),
            (Self::Whole(whole), _) if dtype.bits() >= 8 => {
                bytes.extend(&whole.to_le_bytes()[..dtype.bytes_for(1)])
            }
            _ => return None,
        }
        Some(())
    }

    /// The value after a plain store and a load. A length is taken to fit 32 bits, and to be exact in `f32`.
    pub(crate) fn stored(&self, dtype: Dtype) -> Option<Self> {
        Some(match (self, dtype, dtype.whole_range()) {
            (Self::Symbolic(length), Dtype::Bool, _) => (Length::from(1) - length.equals(0)).into(),
            (Self::Symbolic(length), ..) => {
                (dtype.bits() >= 32).then(|| Self::Symbolic(length.clone()))?
            }
            (_, Dtype::Bool, _) => Self::Whole((self.real()? != 0.0).into()),
            (Self::Whole(whole), _, Some((low, high))) => Self::Whole((*whole).clamp(low, high)),
            (Self::Real(real), _, Some((low, high))) => {
                Self::Whole((*real as i128).clamp(low, high))
            }
            (Self::Whole(whole), Dtype::F32, _) => Self::Real((*whole as f32).into()),
            (_, Dtype::F64, _) => Self::Real(self.real()?),
            (_, Dtype::F32, _) => Self::Real((self.real()? as f32).into()),
            (_, Dtype::F16, _) => Self::Real(f16::from_f64(self.real()?).into()),
            (_, Dtype::Bf16, _) => Self::Real(bf16::from_f64(self.real()?).into()),
            _ => return None,
        })
    }

    pub(crate) fn real(&self) -> Option<f64> {
        match self {
            Self::Whole(whole) => Some(*whole as f64),
            Self::Real(real) => Some(*real),
            Self::Symbolic(_) => None,
        }
    }

    /// The number, if it is whole and within 64 bits.
    pub(crate) fn length(&self) -> Option<Length> {
        match self {
            Self::Whole(whole) => Some((*whole).into()),
            Self::Real(real) => (*real as i64 as f64 == *real).then(|| (*real as i64).into()),
            Self::Symbolic(length) => Some(length.clone()),
        }
    }
}
