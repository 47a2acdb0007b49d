//! Decides whether a call runs by one plan, or as several calls that give the same bits.
//!
//! A [`Rewrite`] gets the first try. Otherwise the call is planned as written, and if that plan's
//! tiles would cross the border of a mirrored or clamped window, the interior and the borders run
//! apart.

use super::Call;
use super::memory::scratch_bytes;
use crate::plan::{Plan, Request};
use crate::types::Error;
use crate::types::binding::Region;
use crate::types::error::ErrorKind;
use crate::types::scratch::IS_SMALL;

/// A way to perform a call as several that give the same bits. Each is a `static`, so that a
/// program links it only if one of its kernels names it.
pub struct Rewrite(pub(super) RewriteFn);

/// Gives `None`, having written no output, if the rewrite does not suit the call.
type RewriteFn = fn(&Call<'_>, &mut Task<'_>) -> Option<Result<(), Error>>;

/// Takes a call that has one plan, that plan, and the bytes of scratch that are in use while it
/// runs.
pub(crate) type Inspector<'a> = &'a mut dyn FnMut(&Call<'_>, &Plan<'_>, usize);

/// What is done with each plan of a call.
pub(super) enum Task<'a> {
    Run,
    /// Shows the plan to a callback, and reads and writes no element.
    Inspect(Inspector<'a>),
}

impl Call<'_> {
    /// Checks and plans the call, and shows each of its plans to `inspect`.
    pub(crate) fn inspect(&self, inspect: Inspector<'_>) -> Result<(), Error> {
        self.perform(&mut Task::Inspect(inspect))
    }

    /// Checks, plans and runs the call.
    pub(crate) fn run(&self) -> Result<(), Error> {
        self.perform(&mut Task::Run)
    }

    pub(super) fn perform(&self, task: &mut Task<'_>) -> Result<(), Error> {
        let rewritten = self.machine.rewrites.iter().find_map(|rewrite| (rewrite.0)(self, task));
        let result = rewritten.unwrap_or_else(|| self.perform_as_written(task));
        // The limits of the lanes are checked before anything is written.
        match (result, self.machine.wider) {
            (Err(error), Some(wider)) if error.kind() == ErrorKind::Overflow => {
                self.of_machine(wider).perform(task)
            }
            (result, _) => result,
        }
    }

    fn perform_as_written(&self, task: &mut Task<'_>) -> Result<(), Error> {
        let mut border_regions = None;
        self.with_plan(&mut |plan| {
            if !IS_SMALL
                && plan.crosses_borders()
                && let Some(regions) = plan.regions_apart_from_borders()
                && self.has_scratch_for(regions.clone())
            {
                border_regions = Some(regions);
                return Ok(());
            }
            match task {
                Task::Run => self.launch(plan),
                Task::Inspect(inspect) => {
                    inspect(self, plan, scratch_bytes(plan));
                    Ok(())
                }
            }
        })?;
        // The regions run only now, so that the plan of the whole call is no longer on the stack.
        match border_regions {
            Some(regions) if !IS_SMALL => self.perform_in_regions(regions, task),
            _ => Ok(()),
        }
    }

    /// Whether the plan of each region fits the caller's scratch, if the call has any.
    pub(super) fn has_scratch_for(&self, regions: impl Iterator<Item = Region>) -> bool {
        self.scratch.is_none()
            || self.perform_in_regions(regions, &mut Task::Inspect(&mut |_, _, _| {})).is_ok()
    }

    /// Performs each region as a call with a plan of its own.
    pub(super) fn perform_in_regions(
        &self,
        mut regions: impl Iterator<Item = Region>,
        task: &mut Task<'_>,
    ) -> Result<(), Error> {
        regions.try_for_each(|region| {
            Call { request: Request { region, ..self.request }, ..*self }.perform_as_written(task)
        })
    }
}
