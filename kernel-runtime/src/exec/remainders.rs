//! Runs a transposed convolution as a call for each of its [regions](crate::plan::remainders).

use super::{Call, Rewrite, Task};
use crate::plan::Request;
use crate::plan::remainders::Remainders;
use crate::types::Error;
use crate::types::scratch::IS_SMALL;

/// For a kernel with a `dot` whose window has a quotient as a position.
pub static REMAINDERS: Rewrite = Rewrite(perform);

fn perform(call: &Call<'_>, task: &mut Task<'_>) -> Option<Result<(), Error>> {
    if IS_SMALL {
        return None;
    }
    let binding = call.check().ok()?;
    let remainders = Remainders::of(&call.request, &binding)?;
    let each_region = |task: &mut Task<'_>| {
        remainders.regions().try_for_each(|region| {
            Call { request: Request { region, ..call.request }, ..*call }.perform_as_written(task)
        })
    };
    if let Task::Run = task {
        // Zero times an infinity is NaN, so such a term cannot be left out.
        // SAFETY: a call that is run has live operands.
        remainders
            .weights
            .is_none_or(|weights| unsafe { weights.has_only_finite_elements() })
            .then_some(())?;
        // No region may lack scratch once another has been written.
        if call.scratch.is_some() {
            each_region(&mut Task::Inspect(&mut |_, _, _| {})).ok()?;
        }
    }
    Some(each_region(task))
}
