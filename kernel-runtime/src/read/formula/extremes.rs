//! Finds the least and the greatest element of an input that positions come from.

use crate::simd::Simd;
use crate::types::exact::Extremes;
use crate::types::line::Line;
use crate::types::{Cpu, Dtype, Raw};

/// The extremes of an operand, if a [`Routine`](super::Routine) can load all of its elements.
///
/// # Safety
/// Its elements must be alive.
pub(crate) unsafe fn extremes_of(cpu: Cpu, raw: &Raw) -> Option<Extremes> {
    let mut found = (raw.dtype.bits() >= 8).then_some((f64::INFINITY, f64::NEG_INFINITY));
    // SAFETY: the caller vouches for the elements.
    unsafe { Line::each_of(raw, &mut |line| include(cpu, &line, &mut found)) };
    found.filter(|(least, greatest)| least <= greatest)
}

dispatch!(narrow fn include(line: &Line<'_>, extremes: &mut Option<Extremes>) = include_with[];);

/// Widens some extremes to include a line. They become `None` if a routine could not load one of
/// its elements: an integer beyond `i32`, or a float that is not finite.
#[inline(always)]
fn include_with<S: Simd>(_: S, line: &Line<'_>, extremes: &mut Option<Extremes>) {
    let all = 0..line.len();
    macro_rules! of_integers {
        ($type:ty) => {{
            let mut least = <$type>::MAX;
            let mut greatest = <$type>::MIN;
            line.each::<$type>(
                all,
                #[inline(always)]
                |_, element| {
                    least = least.min(element);
                    greatest = greatest.max(element);
                },
            );
            let narrow = |extreme: $type| i32::try_from(i64::from(extreme)).ok().map(f64::from);
            narrow(least).zip(narrow(greatest))
        }};
    }
    let of_line = match line.dtype() {
        Dtype::I64 => of_integers!(i64),
        Dtype::I32 => of_integers!(i32),
        Dtype::U32 => of_integers!(u32),
        Dtype::I16 => of_integers!(i16),
        Dtype::U16 => of_integers!(u16),
        Dtype::I8 => of_integers!(i8),
        Dtype::U8 => of_integers!(u8),
        Dtype::F32 => {
            // Floats are in the order of their ranks, with NaN beyond both ends.
            let (mut least, mut greatest) = (i32::MAX, i32::MIN);
            line.each::<i32>(
                all,
                #[inline(always)]
                |_, bits| {
                    least = least.min(rank(bits));
                    greatest = greatest.max(rank(bits));
                },
            );
            let [least, greatest] = [least, greatest].map(|own| f32::from_bits(rank(own) as u32));
            (least.is_finite() && greatest.is_finite()).then_some((least.into(), greatest.into()))
        }
        _ => None,
    };
    *extremes = extremes.zip(of_line).map(|(a, b)| (a.0.min(b.0), a.1.max(b.1)));
}

/// Turns the bits of a float into an integer in the same order, or back.
#[inline(always)]
fn rank(bits: i32) -> i32 {
    bits ^ (bits >> 31 & i32::MAX)
}
