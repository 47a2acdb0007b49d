//! Runs a quantized kernel of minima and maxima, such as a max pool, on its codes.
//!
//! A positive scale keeps the order of codes, and a code that is decoded and stored with the same parameters
//! is the same code. So the variant for plain integers gives the same bits, in byte lanes.

use super::Call;
use super::perform::{Rewrite, Task};
use crate::types::program::MAX_OPERANDS;
use crate::types::{Error, Raw};
use arrayvec::ArrayVec;

/// The rewrite for a variant that has a machine [for its codes](super::Machine::on_codes).
pub static ON_CODES: Rewrite = Rewrite(perform);

fn perform(call: &Call<'_>, task: &mut Task<'_>) -> Option<Result<(), Error>> {
    let operands = call.request.operands;
    let output = operands.last()?;
    let (scale, zero) = output.shared_parameters();
    let (least, greatest) = output.dtype.int_range()?;
    let widest_span = scale * (greatest - least) as f32;
    let keeps_codes = scale > 0.0 && widest_span.is_finite() && (least..=greatest).contains(&zero);
    let agrees = |raw: &Raw| raw.quant.is_none() || raw.shared_parameters() == (scale, zero);
    if !keeps_codes || !operands.iter().all(agrees) {
        return None;
    }
    // With `collect`, a build for size would keep a second copy of this list on the stack.
    let mut codes = ArrayVec::<_, MAX_OPERANDS>::new();
    codes.extend(operands.iter().map(|raw| Raw { quant: None, ..*raw }));
    let mut on_codes = call.of_machine(call.machine.on_codes?);
    on_codes.request.operands = &codes;
    Some(on_codes.perform(task))
}
