//! Remembers the plans of recent calls in static memory, since most calls are like an earlier one.
//!
//! No call waits for another: one that finds its place in use makes a plan of its own.

use super::Call;
use super::cached::CachedCall;
use crate::plan::Plan;
use crate::plan::cached::Home;
use crate::types::Error;
use arrayvec::ArrayVec;
use std::sync::RwLock;

const PLACES: usize = 32;

/// With room for the plans of most kernels. Empty lists take no space in a program's file.
#[derive(Clone)]
enum Static {}

impl Home for Static {
    type List<T: Copy, const MOST: usize> = ArrayVec<T, MOST>;
}

static RECENT: [RwLock<CachedCall<Static>>; PLACES] =
    [const { RwLock::new(CachedCall::NONE) }; PLACES];

/// Checks a call, and gives `work` a recent plan that serves it, or else a new one.
pub(super) fn with_plan(
    call: &Call<'_>,
    work: &mut dyn FnMut(&Plan<'_>) -> Result<(), Error>,
) -> Result<(), Error> {
    let lens = call.request.operands.iter().flat_map(|raw| raw.layout.shape.iter());
    let mix = |hash: u32, &word: &usize| (hash ^ word as u32).wrapping_mul(0x9e37_79b9);
    let hash = lens.fold(mix(0, &core::ptr::from_ref(call.machine).addr()), mix);
    // The regions of one call take neighbouring places, and so do not evict each other.
    let outputs = call.request.region.axes().step_by(2);
    let region =
        outputs.fold(0, |number, (_, positions)| number * positions.step + positions.first);
    let place =
        &RECENT[((hash >> (u32::BITS - PLACES.ilog2())) as usize + region % PLACES) % PLACES];
    let result = place.try_read().ok().and_then(|cached| cached.with_plan(call, work));
    result.unwrap_or_else(|| {
        call.with_new_plan(&mut |plan| {
            if let Ok(mut cached) = place.try_write() {
                cached.set(call, plan);
            }
            work(plan)
        })
    })
}
