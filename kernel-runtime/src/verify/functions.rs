//! What each operator, function and reduction of the language gives.
//!
//! Numbers of either working type are held as `f64`. For `+ - * /` and `sqrt`, rounding the `f64`
//! result to `f32` gives the same as rounding once, as `f64` has over twice the digits.

use crate::math::Work;
use crate::routines::fold::{SEGMENT, group_len};
use crate::simd::CHUNK;
use crate::simd::scalar::{F32, F64, Scalar};

/// Rounds to the working type.
pub(super) fn rounded(wide: bool, value: f64) -> f64 {
    if wide { value } else { (value as f32).into() }
}

/// A function of up to three arguments, whose result is still to be rounded. Conditions are 0 or 1.
pub(super) fn function(name: &str, wide: bool) -> fn([f64; 3]) -> f64 {
    macro_rules! shared {
        ($function:ident) => {
            if wide {
                |[a, ..]| <f64 as Work>::$function(Scalar, F64(a)).0
            } else {
                |[a, ..]| <f32 as Work>::$function(Scalar, F32(a as f32)).0.into()
            }
        };
    }
    match name {
        "add" => |[a, b, _]| a + b,
        "sub" => |[a, b, _]| a - b,
        "mul" => |[a, b, _]| a * b,
        "div" => |[a, b, _]| a / b,
        "neg" => |[a, ..]| -a,
        "abs" => |[a, ..]| a.abs(),
        "min" => |[a, b, _]| if beats(-b, -a) { b } else { a },
        "max" => |[a, b, _]| if beats(b, a) { b } else { a },
        "floor" => |[a, ..]| libm::floor(a),
        "ceil" => |[a, ..]| libm::ceil(a),
        "trunc" => |[a, ..]| libm::trunc(a),
        "round" => |[a, ..]| libm::roundeven(a),
        "round_away" => |[a, ..]| libm::round(a),
        "sqrt" => |[a, ..]| libm::sqrt(a),
        "fma" if wide => |[a, b, c]| libm::fma(a, b, c),
        "fma" => |[a, b, c]| libm::fmaf(a as f32, b as f32, c as f32).into(),
        // Any NaN may stand for any NaN, so the sign of one cannot count.
        "copysign" => |[a, b, _]| if b.is_nan() { a.abs() } else { a.copysign(b) },
        "exp" => shared!(exp),
        "exp2" => shared!(exp2),
        "log" => shared!(log),
        "log2" => shared!(log2),
        "tanh" => shared!(tanh),
        "erf" => shared!(erf),
        "sin" => shared!(sin),
        "cos" => shared!(cos),
        "lt" => |[a, b, _]| (a < b).into(),
        "le" => |[a, b, _]| (a <= b).into(),
        "eq" => |[a, b, _]| (a == b).into(),
        "ne" => |[a, b, _]| (a != b).into(),
        "is_nan" => |[a, ..]| a.is_nan().into(),
        "and" => |[a, b, _]| (a != 0.0 && b != 0.0).into(),
        "or" => |[a, b, _]| (a != 0.0 || b != 0.0).into(),
        "not" => |[a, ..]| (a == 0.0).into(),
        "select" => |[condition, yes, no]| if condition != 0.0 { yes } else { no },
        _ => unreachable!("the reference has no function `{name}`"),
    }
}

/// Whether `later` takes the place of `earlier` as a maximum.
fn beats(later: f64, earlier: f64) -> bool {
    if later == earlier {
        later.is_sign_positive() && earlier.is_sign_negative()
    } else {
        !earlier.is_nan() && (later.is_nan() || later > earlier)
    }
}

/// Reduces a row. Only a sum can have an empty one.
pub(super) fn reduce(name: &str, wide: bool, row: &[f64]) -> Option<f64> {
    let best = |sign: f64| {
        (0..row.len())
            .reduce(|best, i| if beats(sign * row[i], sign * row[best]) { i } else { best })
    };
    match name {
        "sum" if row.is_empty() => Some(0.0),
        "sum" => Some(rounded(wide, sum(wide, row))),
        "max" => best(1.0).map(|i| row[i]),
        "min" => best(-1.0).map(|i| row[i]),
        "argmax" => best(1.0).map(|i| i as f64),
        "argmin" => best(-1.0).map(|i| i as f64),
        _ => unreachable!("the reference has no reduction `{name}`"),
    }
}

/// Adds in the order that [`fold`](crate::routines::fold) describes.
fn sum(wide: bool, row: &[f64]) -> f64 {
    let segment = |segment: &[f64]| {
        let mut lanes = [-0.0; CHUNK];
        for (i, value) in segment.iter().enumerate() {
            lanes[i % CHUNK] = rounded(wide, lanes[i % CHUNK] + value);
        }
        for half in (0..CHUNK.ilog2()).rev().map(|level| 1 << level) {
            for i in 0..half {
                lanes[i] = rounded(wide, lanes[i] + lanes[i + half]);
            }
        }
        lanes[0]
    };
    let group = |group: &[f64]| group.chunks(SEGMENT).map(segment).fold(-0.0, |a, b| a + b);
    row.chunks(group_len(row.len())).map(group).fold(-0.0, |a, b| a + b)
}
