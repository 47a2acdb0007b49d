//! Finds the plan of a call: one that was prepared, one that is cached, or a new one.

use super::Call;
use super::executor::Registers;
use super::memory::{MAX_HEAP_SCRATCH, MAX_STACK_PLAN};
use crate::plan::{self, Capacity, Failure, Plan, Room};
use crate::types::Error;
use crate::types::error::ErrorKind;
use crate::types::scratch::MAX_STACK_SCRATCH;

impl Call<'_> {
    /// Checks the call, and gives `work` a plan for it. No rewrite is tried here.
    pub(super) fn with_plan(
        &self,
        work: &mut dyn FnMut(&Plan<'_>) -> Result<(), Error>,
    ) -> Result<(), Error> {
        #[cfg(feature = "alloc")]
        if let Some(result) = self.prepared.iter().find_map(|cached| cached.with_plan(self, work)) {
            return result;
        }
        #[cfg(feature = "std")]
        return super::recent::with_plan(self, work);
        #[cfg(not(feature = "std"))]
        self.with_new_plan(work)
    }

    /// Checks and plans the call, and gives `work` the plan.
    ///
    /// The planner allocates nothing, and fails if its lists are too short or its buffers do not
    /// fit the scratch. It then starts again with more of what it lacked.
    pub(super) fn with_new_plan(
        &self,
        work: &mut dyn FnMut(&Plan<'_>) -> Result<(), Error>,
    ) -> Result<(), Error> {
        let request = &self.request;
        let binding = self.check()?;
        let can_grow = cfg!(feature = "alloc");
        // The plans of all the stages of a kernel may be in use at once.
        let most_on_stack = match self.scratch {
            _ if !can_grow || !request.program.is_stage => MAX_STACK_PLAN,
            Some(_) => MAX_STACK_PLAN / 2,
            None => 0,
        };
        let mut room = self.usual_room();
        // Most plans have each step once. One that computes some again has longer lists.
        let mut copies = 1;
        loop {
            let capacity = Capacity::new(request, copies);
            let bytes = request.bytes_to_plan(capacity);
            ensure!(
                capacity.is_countable() && (bytes <= MAX_STACK_PLAN || can_grow),
                Unsupported,
                "the call has too many steps and arrays to plan"
            );
            let registers = Registers::at_most(request, capacity).bytes();
            let mut result = Err(Failure::NoRoom);
            if let Some(for_buffers) = room.beside(registers) {
                self.with_memory(bytes, most_on_stack, &mut |mut memory| {
                    result = plan::with_plan(
                        request,
                        &binding,
                        (for_buffers, capacity),
                        &mut memory,
                        work,
                    );
                });
            }
            match result {
                Ok(()) => return Ok(()),
                Err(Failure::Refused(error)) => return Err(error),
                Err(Failure::Full) => copies += copies.div_ceil(2),
                Err(Failure::NoRoom)
                    if can_grow && self.scratch.is_none() && room.usual < MAX_HEAP_SCRATCH =>
                {
                    room.usual *= 2;
                    room.to_save_work = room.to_save_work.max(room.usual);
                }
                Err(Failure::NoRoom) => return Err(self.lacks_scratch(room.usual)),
            }
        }
    }

    /// The scratch that a plan may take with its registers, unless even its smallest tiles take
    /// more.
    fn usual_room(&self) -> Room {
        match self.scratch {
            Some(given) => Room::new(given.len(), given.len()),
            // Only with `std` can a thread keep memory from call to call.
            None if cfg!(feature = "std") => Room::new(MAX_STACK_SCRATCH, MAX_HEAP_SCRATCH),
            None => Room::new(MAX_STACK_SCRATCH, MAX_STACK_SCRATCH),
        }
    }

    fn lacks_scratch(&self, bytes: usize) -> Error {
        let kind = if self.scratch.is_some() { ErrorKind::Scratch } else { ErrorKind::Unsupported };
        error!(Unsupported, "the call needs more than {} bytes of scratch", bytes).with_kind(kind)
    }
}
