//! Remembers the plans of recent calls in static memory, since most calls are like an earlier one.
//!
//! No call waits for another: one that finds its place in use makes a plan of its own.

use super::Call;
use super::cached::CachedCall;
use crate::plan::Plan;
use crate::plan::cached::Home;
use crate::types::Error;
use arrayvec::ArrayVec;
use core::sync::atomic::{AtomicU32, Ordering::Relaxed};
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

/// For each place, a hash of the call that it was last given to.
static TAGS: [AtomicU32; PLACES] = [const { AtomicU32::new(0) }; PLACES];
/// The state of a random choice among the places. A model with more layers than places then still finds
/// some of its plans, which it would not if the oldest were dropped.
static VICTIM: AtomicU32 = AtomicU32::new(0);

fn mix(hash: u32, word: usize) -> u32 {
    (hash.rotate_left(5) ^ word as u32).wrapping_mul(0x9e37_79b9)
}

/// Checks a call, and gives `work` a recent plan that serves it, or else a new one.
pub(super) fn with_plan(
    call: &Call<'_>,
    work: &mut dyn FnMut(&Plan<'_>) -> Result<(), Error>,
) -> Result<(), Error> {
    let lens = call.request.operands.iter().flat_map(|raw| raw.layout.shape.iter().copied());
    let firsts = call.request.region.axes().map(|(_, positions)| positions.first);
    let tag = lens.chain(firsts).fold(mix(0, core::ptr::from_ref(call.machine).addr()), mix) | 1;
    let with_tag = |tag: u32| (0..PLACES).filter(move |&place| TAGS[place].load(Relaxed) == tag);
    let result =
        with_tag(tag).find_map(|place| RECENT[place].try_read().ok()?.with_plan(call, work));
    result.unwrap_or_else(|| {
        call.with_new_plan(&mut |plan| {
            let place = with_tag(0).next().unwrap_or_else(|| {
                let random = mix(mix(VICTIM.fetch_add(1, Relaxed), tag as usize), 0);
                (random >> (u32::BITS - PLACES.ilog2())) as usize
            });
            if let Ok(mut cached) = RECENT[place].try_write() {
                cached.set(call, plan);
                TAGS[place].store(tag, Relaxed);
            }
            work(plan)
        })
    })
}
