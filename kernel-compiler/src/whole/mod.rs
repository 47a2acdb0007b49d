//! Makes whole numbers exact, by moving them to integer lanes wherever the working type could round one.
//!
//! A body is written on real numbers. This gives the same body for one class of variants, in which each
//! node is either in the working type, with the bits that it always has there, or in integers of a
//! [`Lane`]. A node that is used in both ways is computed in both.
//!
//! | Module | Job |
//! | --- | --- |
//! | [`analysis`], [`bounds`] | Which nodes are whole, and their bounds in any call |
//! | [`floats`] | Where the working type is exact, and can stay |
//! | [`magnitude`] | Bounds that depend on a call, as formulas |
//! | [`translate`], [`lanes`] | The new nodes, and the choice of their lanes |
//! | [`reductions`], [`stored`] | The same for sums, extremes and products, and for producers |

mod analysis;
mod bounds;
mod floats;
mod lanes;
mod magnitude;
mod reductions;
mod stored;
mod translate;

pub(crate) use analysis::WholeOperands;
pub(crate) use lanes::Width;

use crate::check::{BitOperand, Kernel};
use crate::dtype::Dtype;
use crate::ir::{Body, Function, Op, OperandId};
use analysis::Analysis;
use std::collections::BTreeMap;
use syn::{Error, Result};
use translate::Translator;

#[derive(Clone, PartialEq)]
pub(crate) struct Translation {
    /// The body that it was made from, with more nodes and other results.
    pub(crate) body: Body,
    /// A condition on lengths and attributes, as the one result of a body, under which the lanes hold
    /// every value.
    pub(crate) limit: Option<Body>,
    /// The dtype of each operand that integer lanes are loaded from or stored to.
    pub(crate) whole_operands: BTreeMap<OperandId, Dtype>,
}

/// Translates `body`, which is the kernel's own with or without its stored values.
pub(crate) fn translate(
    kernel: &Kernel<'_>,
    body: &Body,
    operands: &WholeOperands,
    width: Width,
) -> Result<Translation> {
    let analysis = Analysis::new(&kernel.as_written, body, operands);
    Translator::new(kernel, &analysis, width).run()
}

/// Refuses a bit operation on what is not a whole number in a variant.
pub(crate) fn check_bit_operations(kernel: &Kernel<'_>, operands: &WholeOperands) -> Result<()> {
    let draft = &kernel.draft;
    if draft.bit_operands.is_empty() {
        return Ok(());
    }
    let analysis = Analysis::new(&kernel.as_written, &draft.body, operands);
    // A state that is not whole spoils every operation on it, so the blame goes to an operand without one.
    let mut in_order = draft.bit_operands.clone();
    in_order.sort_by_key(|own| !draft.body.states_under(&[own.value]).is_empty());
    for BitOperand { function, value, span } in in_order {
        let name = function.operator().unwrap_or("count_ones");
        let message = match analysis.of(value) {
            Some(whole) if !whole.is_finite() => {
                format!("`{name}` takes whole numbers, and this may be infinite; limit it with `clamp` or `as`")
            }
            Some(whole) if function == Function::CountOnes && whole.bounds.low < 0 => {
                "`count_ones` takes no negative number, whose ones have no end; keep the bits to count, as in `x & 0xff`".into()
            }
            Some(_) => continue,
            None if function == Function::Remainder => format!(
                "`%` takes whole numbers, and {}; for real ones, write `a - b * floor(a / b)`",
                why_not_whole(kernel, &analysis, value)
            ),
            None => format!(
                "`{name}` takes whole numbers, and {}; `as i32` makes one",
                why_not_whole(kernel, &analysis, value)
            ),
        };
        return Err(Error::new(span, message));
    }
    Ok(())
}

fn why_not_whole(kernel: &Kernel<'_>, analysis: &Analysis<'_>, value: crate::ir::NodeId) -> String {
    let body = analysis.body;
    let operands = &kernel.as_written.signature.operands;
    let nodes = body.needed_by(&[value], |id| analysis.of(id).is_some());
    let culprit = nodes.into_iter().find_map(|id| match body.op(id) {
        Op::Load(access) if analysis.of(id).is_none() => operands.get(access.operand?.0),
        _ => None,
    });
    culprit.map_or("this is not one".into(), |input| {
        format!("`{}` is not always a plain integer", input.name)
    })
}
