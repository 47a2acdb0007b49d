//! Finds the variants that can run on their 8-bit codes, without decoding them.
//!
//! A max pool or a median only chooses among its inputs' elements. If those and the outputs share a positive
//! scale and a zero point, the choice is the same among the codes. The variant for plain integers makes it in
//! byte lanes, so the runtime takes that one for such a call.

use crate::check::Kernel;
use crate::dtype::{Granularity, Storage};
use crate::ir::{Access, Function, Op, Reduction};
use std::collections::BTreeSet;

/// The storages of the variant for plain integers, if one can stand in for these.
pub(crate) fn plain_storages(kernel: &Kernel<'_>, storages: &[Storage]) -> Option<Vec<Storage>> {
    let mut operands = inputs_chosen_among(kernel)?;
    operands.extend(kernel.as_written.signature.inputs..storages.len());
    let dtype = storages.last()?.dtype;
    let suits = |(operand, storage): (usize, &Storage)| match operands.contains(&operand) {
        true => storage.dtype == dtype && storage.granularity == Some(Granularity::PerTensor),
        false => storage.granularity.is_none(),
    };
    let plain = |&storage: &Storage| Storage { granularity: None, is_affine: false, ..storage };
    let are_codes = dtype.is_integer() && dtype.bits == 8 && storages.iter().enumerate().all(suits);
    are_codes.then(|| storages.iter().map(plain).collect())
}

/// The inputs of a kernel whose results are only minima and maxima of their elements. An elementwise one does
/// not count, since it is worth no second copy of its code.
fn inputs_chosen_among(kernel: &Kernel<'_>) -> Option<BTreeSet<usize>> {
    let (body, in_positions) = (&kernel.as_written.body, kernel.as_written.in_positions());
    // Any store of integers saturates an infinity to the end of its codes.
    let is_infinite = |id| body.constant(id).is_some_and(|constant| constant.wide().is_infinite());
    let (mut inputs, mut pending, mut seen) =
        (BTreeSet::new(), body.results.clone(), BTreeSet::new());
    let (mut compares, mut is_elementwise) = (false, true);
    while let Some(id) = pending.pop() {
        match body.op(id) {
            _ if !seen.insert(id) => {}
            Op::Load(Access { operand: Some(input), picks, otherwise, .. })
                if otherwise.is_none_or(is_infinite) && in_positions >> input.0 & 1 == 0 =>
            {
                inputs.insert(input.0);
                is_elementwise &= picks.is_empty();
            }
            Op::Checked(_, value) => pending.push(*value),
            Op::Apply(Function::Min | Function::Max, arguments) => {
                compares = true;
                pending.extend(arguments);
            }
            Op::Reduce(Reduction::Min | Reduction::Max, _, term) => {
                (compares, is_elementwise) = (true, false);
                pending.push(*term);
            }
            _ => return None,
        }
    }
    (compares && !is_elementwise && !kernel.needs_pipeline).then_some(inputs)
}
