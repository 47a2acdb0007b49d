//! Runs a transposed convolution as a call for each of its [regions](crate::plan::remainders).

use super::Call;
use super::perform::{Rewrite, Task};
use crate::plan::remainders::Remainders;
use crate::types::Error;
use crate::types::scratch::IS_SMALL;

/// The rewrite for a kernel with a `dot` whose window has a quotient as a position.
pub static REMAINDERS: Rewrite = Rewrite(perform);

fn perform(call: &Call<'_>, task: &mut Task<'_>) -> Option<Result<(), Error>> {
    if IS_SMALL {
        return None;
    }
    let binding = call.check().ok()?;
    let remainders = Remainders::of(&call.request, &binding)?;
    // The regions leave out products of a weight with 0. For an infinite weight, that product is
    // NaN.
    if let (Task::Run, Some(weights)) = (&task, remainders.weights) {
        // SAFETY: a call that is run has live operands.
        unsafe { weights.has_only_finite_elements() }.then_some(())?;
    }
    let regions = remainders.regions();
    call.has_scratch_for(regions.clone()).then(|| call.perform_in_regions(regions, task))
}
