//! What each operator, function and reduction of the language gives.
//!
//! Numbers of either working type are held as `f64`. For `+ - * /` and `sqrt`, rounding the `f64`
//! result to `f32` gives the same as rounding once, as `f64` has over twice the digits.

use crate::math::Work;
use crate::simd::scalar::{F32, F64, Scalar};
use crate::types::program::{Function, Reduction};

/// Rounds to the working type.
pub(super) fn rounded(wide: bool, value: f64) -> f64 {
    if wide { value } else { (value as f32).into() }
}

/// A function of up to three arguments, whose result is still to be rounded. Conditions are 0 or 1.
pub(super) fn function(function: Function, wide: bool) -> fn([f64; 3]) -> f64 {
    macro_rules! shared {
        ($function:ident) => {
            if wide {
                |[a, ..]| <f64 as Work>::$function(Scalar, F64(a)).0
            } else {
                |[a, ..]| <f32 as Work>::$function(Scalar, F32(a as f32)).0.into()
            }
        };
    }
    match function {
        Function::Add => |[a, b, _]| a + b,
        Function::Sub => |[a, b, _]| a - b,
        Function::Mul => |[a, b, _]| a * b,
        Function::Div => |[a, b, _]| a / b,
        Function::Neg => |[a, ..]| -a,
        Function::Abs => |[a, ..]| a.abs(),
        Function::Min => |[a, b, _]| if beats(-b, -a) { b } else { a },
        Function::Max => |[a, b, _]| if beats(b, a) { b } else { a },
        Function::Floor => |[a, ..]| libm::floor(a),
        Function::Ceil => |[a, ..]| libm::ceil(a),
        Function::Trunc => |[a, ..]| libm::trunc(a),
        Function::Round => |[a, ..]| libm::roundeven(a),
        Function::RoundAway => |[a, ..]| libm::round(a),
        Function::Sqrt => |[a, ..]| libm::sqrt(a),
        Function::Fma if wide => |[a, b, c]| libm::fma(a, b, c),
        Function::Fma => |[a, b, c]| fused(a as f32, b as f32, c as f32).into(),
        // Any NaN may stand for any NaN, so the sign of one cannot count.
        Function::Copysign => |[a, b, _]| if b.is_nan() { a.abs() } else { a.copysign(b) },
        Function::Exp => shared!(exp),
        Function::Exp2 => shared!(exp2),
        Function::Log => shared!(log),
        Function::Log2 => shared!(log2),
        Function::Tanh => shared!(tanh),
        Function::Erf => shared!(erf),
        Function::Sin => shared!(sin),
        Function::Cos => shared!(cos),
        Function::Less => |[a, b, _]| (a < b).into(),
        Function::LessEqual => |[a, b, _]| (a <= b).into(),
        Function::Equal => |[a, b, _]| (a == b).into(),
        Function::NotEqual => |[a, b, _]| (a != b).into(),
        Function::IsNan => |[a, ..]| a.is_nan().into(),
        Function::And => |[a, b, _]| (a != 0.0 && b != 0.0).into(),
        Function::Or => |[a, b, _]| (a != 0.0 || b != 0.0).into(),
        Function::Not => |[a, ..]| (a == 0.0).into(),
        Function::Only | Function::Checked => |[_, term, _]| term,
        Function::Table => unreachable!("only a format has a table"),
        Function::Select => |[condition, yes, no]| if condition != 0.0 { yes } else { no },
        _ => unreachable!("{function:?} takes whole numbers, or is made by a pass"),
    }
}

/// `a * b + c`, rounded once.
///
/// The product is exact in `f64`. Rounding its sum twice goes wrong only if the first rounding lands
/// between two neighbours in `f32`, and then what it left out says which is the nearer.
pub(super) fn fused(a: f32, b: f32, c: f32) -> f32 {
    let (product, c) = (f64::from(a) * f64::from(b), f64::from(c));
    let (sum, [small, large]) =
        (product + c, if product.abs() < c.abs() { [product, c] } else { [c, product] });
    let (left_out, [below, above]) =
        (small - (sum - large), [sum.next_down() as f32, sum.next_up() as f32]);
    let widened = |v: f32| {
        f64::from(v).clamp(-2.0 * f64::from(1.7014118e38_f32), 2.0 * f64::from(1.7014118e38_f32))
    };
    match sum - widened(below) == widened(above) - sum {
        true if left_out < 0.0 => below,
        true if left_out > 0.0 => above,
        _ => sum as f32,
    }
}

/// Whether `later` takes the place of `earlier` as a maximum.
pub(super) fn beats(later: f64, earlier: f64) -> bool {
    if later == earlier {
        later.is_sign_positive() && earlier.is_sign_negative()
    } else {
        !earlier.is_nan() && (later.is_nan() || later > earlier)
    }
}

/// Reduces the terms that a row has.
pub(super) fn reduce(kind: Reduction, wide: bool, row: &[Option<f64>]) -> f64 {
    let best = |sign: f64| {
        let terms = (0..).zip(row).filter_map(|(i, term)| Some((f64::from(i), (*term)?)));
        let best = terms
            .reduce(|best, next| if beats(sign * next.1, sign * best.1) { next } else { best });
        best.unwrap_or((0.0, -sign * f64::INFINITY))
    };
    match kind {
        Reduction::Sum => rounded(wide, sum(wide, row)),
        Reduction::Max => best(1.0).1,
        Reduction::Min => best(-1.0).1,
        Reduction::Argmax => best(1.0).0,
        Reduction::Argmin => best(-1.0).0,
    }
}

/// Adds in the order that the manual describes.
fn sum(wide: bool, row: &[Option<f64>]) -> f64 {
    let run = |run: &[Option<f64>]| {
        let mut lanes = [0.0; 32];
        for (i, value) in run.iter().enumerate().filter_map(|(i, term)| Some((i, (*term)?))) {
            lanes[i % 32] = rounded(wide, lanes[i % 32] + value);
        }
        for half in [16, 8, 4, 2, 1] {
            for i in 0..half {
                lanes[i] = rounded(wide, lanes[i] + lanes[i + half]);
            }
        }
        lanes[0]
    };
    let span = |span: &[Option<f64>]| span.chunks(256).map(run).fold(0.0, |a, b| a + b);
    row.chunks(16_384).map(span).fold(0.0, |a, b| a + b)
}
