//! Finds the nodes of a format's formula that are whole numbers, small enough to be exact in `f32`.

use super::fields::Field;
use crate::ir::{Body, Function, NodeId, Op};

/// The least and the greatest.
pub(crate) type Bounds = (i64, i64);

const EXACT: i64 = 1 << f32::MANTISSA_DIGITS;

pub(crate) fn product(a: Bounds, b: Bounds) -> Bounds {
    let corners =
        [(a.0, b.0), (a.0, b.1), (a.1, b.0), (a.1, b.1)].map(|(a, b)| a.saturating_mul(b));
    corners.into_iter().fold((i64::MAX, i64::MIN), |all, corner| union(all, (corner, corner)))
}

fn union(a: Bounds, b: Bounds) -> Bounds {
    (a.0.min(b.0), a.1.max(b.1))
}

/// The bounds of each node that is whole.
pub(crate) fn wholes(body: &Body, fields: &[Field], lens: &[usize]) -> Vec<Option<Bounds>> {
    let mut all: Vec<Option<Bounds>> = Vec::new();
    for (_, op) in body.ops() {
        let bounds = infer(body, op, fields, lens, |id| all[id.0]);
        all.push(bounds.filter(|&(low, high)| -EXACT <= low && high <= EXACT));
    }
    all
}

fn infer(
    body: &Body,
    op: &Op,
    fields: &[Field],
    lens: &[usize],
    of: impl Fn(NodeId) -> Option<Bounds>,
) -> Option<Bounds> {
    use Function::*;
    let (function, arguments) = match op {
        Op::Constant(constant) => {
            return Some(constant.narrow())
                .filter(|number| number.fract() == 0.0)
                .map(|number| (number as i64, number as i64));
        }
        Op::Load(access) => return fields[access.operand?.0].bounds(),
        Op::Index(axis) => return Some((0, lens[axis.0] as i64 - 1)),
        Op::Len(axis) => return Some((lens[axis.0] as i64, lens[axis.0] as i64)),
        Op::Apply(function, arguments) => (*function, arguments),
        _ => return None,
    };
    if let Select | Table = function {
        return arguments[1..].iter().map(|&id| of(id)).reduce(|a, b| Some(union(a?, b?)))?;
    }
    if let (Floor, Op::Apply(Div, sides)) = (function, body.op(arguments[0])) {
        let (a, b) = (of(sides[0])?, of(sides[1]).filter(|b| b.0 == b.1 && b.0 > 0)?.0);
        return Some((a.0.div_euclid(b), a.1.div_euclid(b)))
            .filter(|_| a.0.abs().max(a.1) < EXACT / 2);
    }
    Some(match (function, &arguments.iter().map(|&id| of(id)).collect::<Option<Vec<_>>>()?[..]) {
        (Add, &[a, b]) => (a.0 + b.0, a.1 + b.1),
        (Sub, &[a, b]) => (a.0 - b.1, a.1 - b.0),
        (Mul, &[a, b]) => product(a, b),
        (Min, &[a, b]) => (a.0.min(b.0), a.1.min(b.1)),
        (Max, &[a, b]) => (a.0.max(b.0), a.1.max(b.1)),
        (Neg, &[a]) => (-a.1, -a.0),
        (Abs, &[a]) => (0.max(a.0).max(-a.1), a.1.max(-a.0)),
        _ => return None,
    })
}
