//! Starts the executors of a planned call, once the positions that come from data have been
//! checked.

use super::Call;
use super::executor::{Executor, Part, Registers, Role};
use crate::plan::{Plan, Request};
use crate::read::formula::extremes_of;
use crate::types::Error;
use crate::types::binding::{Binding, Region};
use crate::types::exact::Scope;
use crate::types::program::MAX_OPERANDS;
use crate::types::scratch::{IS_SMALL, MAX_STACK_SCRATCH, Scratch};

impl Call<'_> {
    /// The scope in which formulas are evaluated while the call runs. It can read the inputs.
    fn scope<'s>(&'s self, binding: &'s Binding) -> Scope<'s> {
        // SAFETY: a call that is run has live operands, and only those give it extremes.
        unsafe { self.request.scope(binding).reading(self.request.operands, self.extremes) }
    }

    /// Gives `work` the same call with the extremes of each input that positions come from.
    pub(super) fn with_extremes<T>(&self, work: impl FnOnce(&Call<'_>) -> T) -> T {
        let Request { program, operands, .. } = self.request;
        let mut extremes = [None; MAX_OPERANDS];
        let is_missing = !IS_SMALL && program.in_positions != 0 && self.extremes.is_empty();
        let gives_positions = |input: &usize| program.in_positions >> input & 1 == 1;
        for input in (0..program.inputs).filter(|input| is_missing && gives_positions(input)) {
            // SAFETY: a call that is run has live operands.
            extremes[input] = unsafe { extremes_of(self.cpu, &operands[input]) };
        }
        work(&Call { extremes: if is_missing { &extremes } else { self.extremes }, ..*self })
    }

    /// Refuses the call if a position that comes from data is outside its axis. It checks all
    /// positions, and not only those of a region, so that a refused call has written nothing.
    pub(crate) fn check_data(&self, binding: &Binding) -> Result<(), Error> {
        if self.machine.program.in_positions == 0 {
            return Ok(());
        }
        let binding = Binding { region: Region::default(), ..*binding };
        self.request.check_positions(&self.scope(&binding), true)
    }

    /// Runs a plan that serves the call, in its pool if it has one.
    pub(super) fn launch(&self, plan: &Plan<'_>) -> Result<(), Error> {
        let run = |call: &Call<'_>| {
            call.check_data(plan.binding)?;
            match call.pool {
                Some(threads) => threads.split(call, plan),
                None => call.run_part(plan, call.moves_bits(plan), None),
            }
            Ok(())
        };
        match self.machine.program.in_positions {
            _ if plan.outline.is_empty => Ok(()),
            0 => run(self),
            _ => self.with_extremes(run),
        }
    }

    /// Whether the call is a copy that needs no decoding, so that the bits of its input can move as
    /// they are.
    pub(super) fn moves_bits(&self, plan: &Plan<'_>) -> bool {
        plan.outline.may_move_bits && self.parameters_agree()
    }

    /// Runs one thread's part of a plan, or all of it if `part` is `None`.
    pub(super) fn run_part(&self, plan: &Plan<'_>, moves_bits: bool, part: Part) {
        let role = Role { part, has_buffers: !moves_bits, fork: None };
        self.with_executor(plan, role, &mut |executor| {
            if moves_bits { executor.move_bits() } else { executor.run() }
        });
    }

    /// Calls `work` with an executor, in scratch of its own.
    pub(super) fn with_executor(
        &self,
        plan: &Plan<'_>,
        role: Role<'_>,
        work: &mut dyn FnMut(&mut Executor<'_>),
    ) {
        let scope = plan.has_picks().then(|| self.scope(plan.binding));
        let mut run = |mut memory: Scratch<'_>| {
            // SAFETY: a call follows only a plan that serves it, and gives each part to one
            // executor.
            work(&mut unsafe { Executor::new(self, plan, scope.as_ref(), &mut memory, role) });
        };
        let bytes = role.buffer_bytes(plan) + Registers::of(plan).bytes();
        // An executor that forks stays on the stack under a copy of itself, which is as large. That of
        // a stage lies above the operands and the bindings of all the stages.
        let shares_stack = role.fork.is_some()
            || self.machine.program.is_stage
            || bytes > MAX_STACK_SCRATCH / 2 && self.has_deep_stack(plan);
        let can_move_to_heap = shares_stack && cfg!(feature = "alloc");
        let most_on_stack =
            if can_move_to_heap { MAX_STACK_SCRATCH / 2 } else { MAX_STACK_SCRATCH };
        match self.scratch.or(self.spare.filter(|spare| spare.len() >= bytes)) {
            // SAFETY: a call that has either runs one executor at a time.
            Some(given) => run(unsafe { Scratch::new(given) }),
            None => self.with_memory(bytes, most_on_stack, &mut run),
        }
    }
}
