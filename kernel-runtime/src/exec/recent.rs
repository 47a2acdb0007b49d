//! Remembers the plans of recent calls in static memory, since most calls are like an earlier one.
//!
//! No call waits for another: one that finds its slot in use makes a plan of its own.

use super::Call;
use super::cached::CachedCall;
use crate::plan::Plan;
use crate::plan::cached::Home;
use crate::types::Error;
use arrayvec::ArrayVec;
use core::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::sync::RwLock;

/// The plans that are cached: twice the 64 regions of a transposed convolution with strides of 8 by 8.
/// It is a power of two, so that the top bits of a hash choose a slot. Slots are filled in order, so
/// a program with few plans touches little of their memory.
const SLOTS: usize = 128;

/// Stores a plan in lists of fixed capacity, which have room for the plans of most kernels. Empty
/// lists take no space in an executable.
#[derive(Clone)]
enum Static {}

impl Home for Static {
    type List<T: Copy, const MOST: usize> = ArrayVec<T, MOST>;
}

static RECENT: [RwLock<CachedCall<Static>>; SLOTS] =
    [const { RwLock::new(CachedCall::NONE) }; SLOTS];

/// For each slot, the tag of the call that it was last given to, or [`FREE`].
static TAGS: [AtomicU32; SLOTS] = [const { AtomicU32::new(FREE) }; SLOTS];
/// No call has this tag, since those of calls are odd.
const FREE: u32 = 0;
/// The state of a random choice among the slots. A model with more layers than slots then still
/// finds some of its plans, which it would not if the oldest were dropped.
static VICTIM: AtomicU32 = AtomicU32::new(0);

/// 2^32 over the golden ratio. Multiplying by it spreads a change in any bit to the top bits.
const GOLDEN_RATIO: u32 = 0x9e37_79b9;

fn mix(hash: u32, word: usize) -> u32 {
    (hash.rotate_left(5) ^ word as u32).wrapping_mul(GOLDEN_RATIO)
}

/// A hash of a call's kernel, shapes and region. It only narrows the search: a plan with the same
/// tag is still compared with the call in full.
fn tag_of(call: &Call<'_>) -> u32 {
    let lens = call.request.operands.iter().flat_map(|raw| raw.layout.shape.iter().copied());
    let firsts = call.request.region.axes().map(|(_, positions)| positions.first);
    lens.chain(firsts).fold(mix(0, core::ptr::from_ref(call.machine).addr()), mix) | 1
}

fn slots_with(tag: u32) -> impl Iterator<Item = usize> {
    (0..SLOTS).filter(move |&slot| TAGS[slot].load(Relaxed) == tag)
}

/// A free slot, or else a random one.
fn slot_to_fill(tag: u32) -> usize {
    slots_with(FREE).next().unwrap_or_else(|| {
        let random = mix(mix(VICTIM.fetch_add(1, Relaxed), tag as usize), 0);
        (random >> (u32::BITS - SLOTS.ilog2())) as usize
    })
}

/// Checks a call, and gives `work` a recent plan that serves it, or else a new one.
pub(super) fn with_plan(
    call: &Call<'_>,
    work: &mut dyn FnMut(&Plan<'_>) -> Result<(), Error>,
) -> Result<(), Error> {
    let tag = tag_of(call);
    let result =
        slots_with(tag).find_map(|slot| RECENT[slot].try_read().ok()?.with_plan(call, work));
    result.unwrap_or_else(|| {
        call.with_new_plan(&mut |plan| {
            let slot = slot_to_fill(tag);
            if let Ok(mut cached) = RECENT[slot].try_write() {
                cached.set(call, plan);
                TAGS[slot].store(tag, Relaxed);
            }
            work(plan)
        })
    })
}
