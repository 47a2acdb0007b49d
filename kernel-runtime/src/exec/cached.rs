//! A plan with all that it depends on, so that later calls can tell whether it serves them.

use super::{Call, Machine, scratch_bytes};
use crate::plan::Plan;
use crate::plan::cached::{CachedPlan, Home, List};
use crate::types::scratch::Buffer;
use crate::types::{Cpu, Error, Raw};

#[derive(Clone)]
pub(crate) struct CachedCall<H: Home> {
    /// With the length of any scratch of the caller's.
    code: H::List<(&'static Machine, Cpu, Option<usize>), 1>,
    /// The addresses and the values of these operands mean nothing.
    forms: H::List<Raw, 8>,
    pub(crate) plan: CachedPlan<H>,
}

// SAFETY: it follows none of the addresses of its operands, and all else is data or `'static`.
unsafe impl<H: Home> Send for CachedCall<H> {}
// SAFETY: as above.
unsafe impl<H: Home> Sync for CachedCall<H> {}

impl<H: Home> CachedCall<H> {
    pub(crate) const NONE: Self =
        Self { code: List::EMPTY, forms: List::EMPTY, plan: CachedPlan::NONE };

    /// Checks and plans a call, keeps the plan if there is room, and lets go of `cached` before `work`.
    pub(crate) fn plan(
        mut cached: Option<impl core::ops::DerefMut<Target = Self>>,
        call: &Call<'_>,
        work: &dyn Fn(&Plan<'_>) -> Result<(), Error>,
    ) -> Result<(), Error> {
        call.with_plan(&mut |plan| {
            if let Some(mut cached) = cached.take() {
                let fits = cached.forms.set(call.request.operands);
                cached.code.set(
                    fits.then_some((call.machine, call.cpu, call.scratch.map(Buffer::len)))
                        .as_slice(),
                );
                cached.plan.set(plan);
            }
            work(plan)
        })
    }

    /// Runs a call, if the plan serves it.
    pub(crate) fn run(&self, call: &Call<'_>) -> Option<Result<(), Error>> {
        let (&(machine, cpu, scratch), plan) = (self.code.first()?, self.plan.view()?);
        let (operands, attributes) = (call.request.operands, call.request.attributes);
        let planned = plan.numbers.get(..attributes.len())?;
        let serves = core::ptr::eq(machine, call.machine)
            && (cpu, self.forms.len()) == (call.cpu, operands.len())
            && match (scratch, call.scratch.map(Buffer::len)) {
                (None, Some(given)) => given >= scratch_bytes(&plan),
                (planned_for, given) => planned_for == given,
            }
            && attributes.iter().zip(planned).all(|(a, b)| a.to_bits() == b.to_bits())
            && (operands.iter().zip(&*self.forms))
                .all(|(raw, form)| raw.has_form_of(form) && raw.may_alias == form.may_alias);
        serves.then(|| call.check_values(plan.binding).and_then(|()| call.follow(&plan)))
    }
}
