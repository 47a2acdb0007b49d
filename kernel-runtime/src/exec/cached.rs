//! A plan with all that it depends on, so that later calls can tell whether it serves them.

use super::memory::scratch_bytes;
use super::{Call, Machine};
use crate::plan::cached::{CachedPlan, Home, List};
use crate::plan::{Plan, Request};
use crate::types::scratch::Buffer;
use crate::types::{Cpu, Error, Raw};

#[derive(Clone)]
pub(crate) struct CachedCall<H: Home> {
    /// The kernel, the backend and the length of any caller's scratch that the plan was made for.
    /// It is empty if no plan is cached.
    code: H::List<(&'static Machine, Cpu, Option<usize>), 1>,
    /// The operands that the plan was made for. Only their shapes, strides and storages matter.
    forms: H::List<Raw, 8>,
    pub(crate) plan: CachedPlan<H>,
}

// SAFETY: the pointers in `forms` are never dereferenced, and all else is data or `'static`.
unsafe impl<H: Home> Send for CachedCall<H> {}
// SAFETY: as above.
unsafe impl<H: Home> Sync for CachedCall<H> {}

impl<H: Home> CachedCall<H> {
    pub(crate) const NONE: Self =
        Self { code: List::EMPTY, forms: List::EMPTY, plan: CachedPlan::NONE };

    /// Caches a call's plan. If the plan is too large for the lists, nothing is cached.
    pub(crate) fn set(&mut self, call: &Call<'_>, plan: &Plan<'_>) {
        let fits = self.forms.set(call.request.operands);
        let code = (call.machine, call.cpu, call.scratch.map(Buffer::len));
        self.code.set(fits.then_some(code).as_slice());
        self.plan.set(plan);
    }

    /// Checks a call and gives the plan to `work`, if the plan serves the call.
    pub(super) fn with_plan(
        &self,
        call: &Call<'_>,
        work: &mut dyn FnMut(&Plan<'_>) -> Result<(), Error>,
    ) -> Option<Result<(), Error>> {
        let &(_, cpu, planned_scratch) =
            self.code.first().filter(|code| core::ptr::eq(code.0, call.machine))?;
        let plan = self.plan.view()?;
        let Request { operands, attributes, region, stage_binding, .. } = &call.request;
        let planned = plan.numbers.get(..attributes.len())?;
        let fits_scratch = || match (planned_scratch, call.scratch.map(Buffer::len)) {
            (None, Some(given)) => given >= scratch_bytes(&plan),
            (planned_for, given) => planned_for == given,
        };
        // A `Prepared` takes operands that differ in these, but then needs another plan.
        let traits = |raw: &Raw| {
            (raw.may_alias, raw.rarely_saturates, raw.is_affine(), raw.has_centered_bytes())
        };
        let is_planned_alike =
            |(raw, form): (&Raw, &Raw)| raw.has_form_of(form) && traits(raw) == traits(form);
        let serves = plan.binding.region == *region
            && stage_binding.is_none_or(|binding| binding.lens == plan.binding.lens)
            && cpu == call.cpu
            && self.forms.len() == operands.len()
            && fits_scratch()
            && attributes.iter().zip(planned).all(|(a, b)| a.to_bits() == b.to_bits())
            && operands.iter().zip(&*self.forms).all(is_planned_alike);
        serves.then(|| call.check_values(plan.binding).and_then(|()| work(&plan)))
    }
}
