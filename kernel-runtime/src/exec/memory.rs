//! Where the plans and the scratch of a call live: on the stack while they are small, else on the
//! heap.

use super::Call;
use crate::plan::{Capacity, Plan};
use crate::types::scratch::{MAX_STACK_SCRATCH, Scratch, with_stack_scratch};

/// The most scratch that a call takes from the heap. It holds the scores of 24 queries over a
/// million keys, and far more than the smallest tiles of any spec within the compiler's limits
/// take.
pub(super) const MAX_HEAP_SCRATCH: usize = 128 << 20;
/// The most that a plan takes of the stack, where there is a heap for a larger one. With the
/// scratch and the frames of a call, that leaves a thread of 128 KiB some room.
pub(super) const MAX_STACK_PLAN: usize =
    if cfg!(feature = "alloc") { 32 << 10 } else { MAX_STACK_SCRATCH };

impl Call<'_> {
    /// Whether a large plan and the tables of its routines leave the stack no room for the largest scratch.
    pub(super) fn has_deep_stack(&self, plan: &Plan<'_>) -> bool {
        let request = &self.request;
        plan.keeps_tables_on_stack()
            && request.bytes_to_plan(Capacity::new(request, 1)) > MAX_STACK_PLAN / 2
    }

    /// Calls `work` with `bytes` of memory, from the stack if that is no more than `most_on_stack`.
    /// Without a heap, callers must not ask for more.
    pub(super) fn with_memory(
        &self,
        bytes: usize,
        most_on_stack: usize,
        work: &mut dyn FnMut(Scratch<'_>),
    ) {
        if bytes <= most_on_stack {
            with_stack_scratch(bytes, work);
        } else {
            #[cfg(feature = "std")]
            super::reserve::with_heap_scratch(self.reserve, bytes, work);
            #[cfg(all(feature = "alloc", not(feature = "std")))]
            {
                let padded = bytes + crate::types::scratch::LINE;
                work(Scratch::from(&mut alloc::boxed::Box::new_uninit_slice(padded)[..]));
            }
        }
    }
}

/// The scratch that a plan takes on each thread. It is also enough to make that plan again.
pub(super) fn scratch_bytes(plan: &Plan<'_>) -> usize {
    if plan.outline.is_empty { 0 } else { plan.outline.scratch + plan.outline.registers }
}
