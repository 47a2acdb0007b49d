//! Passes over constants.

use crate::ir::{Body, Constant, Function, Op};

/// Does arithmetic on constants now.
///
/// Each working type is folded in its own precision, by the one IEEE operation that would have run.
pub(crate) fn fold(body: &Body) -> Body {
    macro_rules! evaluate {
        ($name:expr, $arguments:expr, $width:ident) => {
            match (
                *$name,
                &$arguments.iter().map(|constant| constant.$width()).collect::<Vec<_>>()[..],
            ) {
                (Function::Add, [a, b]) => a + b,
                (Function::Sub, [a, b]) => a - b,
                (Function::Mul, [a, b]) => a * b,
                (Function::Div, [a, b]) => a / b,
                (Function::Neg, [a]) => -a,
                (Function::Abs, [a]) => a.abs(),
                (Function::Sqrt, [a]) => a.sqrt(),
                _ => return None,
            }
        };
    }
    body.rewrite(|out, op| {
        let Op::Apply(name, arguments) = op else { return None };
        let arguments = arguments.iter().map(|&id| out.constant(id)).collect::<Option<Vec<_>>>()?;
        let (narrow, wide) = (evaluate!(name, arguments, narrow), evaluate!(name, arguments, wide));
        // The sign of a NaN would depend on the machine that compiles.
        (!narrow.is_nan() && !wide.is_nan()).then(|| Op::Constant(Constant::new(narrow, wide)))
    })
}

/// Rewrites `x / c` as `x * (1 / c)` when `c` is a power of two.
///
/// Both forms round the same real number once.
pub(crate) fn exact_reciprocals(body: &Body) -> Body {
    body.rewrite(|out, op| {
        let Op::Apply(Function::Div, arguments) = op else { return None };
        let divisor = out.constant(arguments[1])?;
        let (narrow, wide) = (divisor.narrow(), divisor.wide());
        let is_exact = f64::from(narrow) == wide
            && narrow.to_bits() << 9 == 0
            && narrow.is_normal()
            && narrow.recip().is_normal();
        is_exact.then(|| Op::Apply(Function::Mul, vec![arguments[0], out.number(wide.recip())]))
    })
}
