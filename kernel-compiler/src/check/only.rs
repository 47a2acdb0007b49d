//! Turns the comparisons of whole numbers in the condition of an `only` into tests.
//!
//! A test is exact, and where it is linear the runtime skips the work outside it.

use super::signature::{AttributeKind, Signature};
use crate::dtype::Storage;
use crate::ir::{Access, Body, Function, NodeId, Op, OperandId};
use std::collections::BTreeMap;

pub(super) fn with_tests(body: &mut Body, signature: &Signature, condition: NodeId) -> NodeId {
    let is_logic = |body: &Body, id| {
        matches!(body.op(id), Op::Apply(Function::And | Function::Or | Function::Not, _))
    };
    let mut renamed = BTreeMap::new();
    for id in body.needed_by(&[condition], |id| !is_logic(body, id)) {
        let new = match body.op(id).clone() {
            op if is_logic(body, id) => body.intern(op.with_arguments(|old| renamed[&old])),
            Op::Apply(comparison, sides)
                if is_exact(body, signature, id) && body.truth(id).is_none() =>
            {
                test(body, signature, id, comparison, &sides)
            }
            _ => id,
        };
        renamed.insert(id, new);
    }

    // One test has all the bounds that the whole condition needs.
    let (tests, mut others): (Vec<_>, Vec<_>) =
        body.conjuncts(renamed[&condition]).into_iter().partition(|&id| body.op(id).is_test());
    let picks: Vec<_> = tests
        .iter()
        .flat_map(|&id| {
            if let Op::Load(access) = body.op(id) { access.picks.clone() } else { Vec::new() }
        })
        .collect();
    for picks in picks.chunks(u32::BITS as usize) {
        let otherwise = Some(body.number(0.0));
        others.push(body.intern(Op::Load(Access {
            operand: None,
            picks: picks.to_vec(),
            otherwise,
        })));
    }
    others.into_iter().reduce(|a, b| body.apply(Function::And, &[a, b])).unwrap_or(condition)
}

fn all_storages(signature: &Signature, operand: OperandId, is: impl Fn(Storage) -> bool) -> bool {
    let storages = signature.storages(operand);
    !storages.is_empty()
        && storages.into_iter().all(|storage| storage.granularity.is_none() && is(storage))
}

fn is_whole_attribute(signature: &Signature, op: &Op) -> bool {
    matches!(op, Op::Attribute(id) if matches!(signature.attributes[*id].kind, AttributeKind::I32 | AttributeKind::Bool))
}

/// Whether it is made of numbers that the working type could round, and of nothing that is data otherwise.
fn is_exact(body: &Body, signature: &Signature, root: NodeId) -> bool {
    body.holds_for(root, |id, is_exact| match body.op(id) {
        Op::Load(access) => access.operand.is_none_or(|operand| {
            all_storages(signature, operand, |storage| storage.dtype.is_long())
        }),
        Op::Reduce(..) | Op::Dot(..) => false,
        op @ Op::Attribute(_) => is_whole_attribute(signature, op),
        op => op.arguments().iter().all(is_exact),
    })
}

/// Whether an exact node is always a whole number.
fn is_whole(body: &Body, signature: &Signature, root: NodeId) -> bool {
    use Function::{Abs, Add, Max, Min, Mul, Neg, Select, Sub};
    body.holds_for(root, |id, is_whole| match body.op(id) {
        Op::Constant(constant) => constant.wide().fract() == 0.0 && constant.wide().abs() < 1e18,
        Op::Index(_) | Op::Len(_) => true,
        Op::Load(access) => access.otherwise.iter().all(is_whole),
        Op::Checked(_, value) => is_whole(value),
        Op::Apply(Add | Sub | Mul | Neg | Abs | Min | Max, arguments) => {
            arguments.iter().all(is_whole)
        }
        Op::Apply(Select, arguments) => arguments[1..].iter().all(is_whole),
        op => is_whole_attribute(signature, op),
    })
}

/// A test whose positions are all from 0 up just where a comparison holds.
fn test(
    body: &mut Body,
    signature: &Signature,
    id: NodeId,
    comparison: Function,
    sides: &[NodeId],
) -> NodeId {
    let (zero, one, below) = (body.number(0.0), body.number(1.0), body.number(-1.0));
    let are_whole = sides.iter().all(|&side| is_whole(body, signature, side));
    let mut minus = |a, b| body.apply(Function::Sub, &[a, b]);
    let positions = match (comparison, sides) {
        (Function::LessEqual, &[a, b]) if are_whole => vec![minus(b, a)],
        (Function::Equal, &[a, b]) if are_whole => vec![minus(b, a), minus(a, b)],
        (Function::Less, &[a, b]) if are_whole => {
            let gap = minus(b, a);
            vec![minus(gap, one)]
        }
        _ => vec![body.apply(Function::Select, &[id, zero, below])],
    };
    let picks = positions.into_iter().map(|position| body.pick(None, position)).collect();
    body.intern(Op::Load(Access { operand: None, picks, otherwise: Some(zero) }))
}
