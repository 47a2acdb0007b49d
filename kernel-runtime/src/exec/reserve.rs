//! Scratch on the heap, for the plans that want more than the stack should give.

use crate::types::scratch::{LINE, Scratch};
use core::cell::RefCell;
use core::mem::MaybeUninit;
use std::boxed::Box;
use std::sync::Mutex;
use std::vec::Vec;

type Memory = Box<[MaybeUninit<u8>]>;

/// Scratch that a prepared call or a network brings with it, for one thread at a time.
pub(crate) struct Reserve(Mutex<Memory>);

impl Reserve {
    pub(crate) fn new(bytes: usize) -> Self {
        Self(Mutex::new(Box::new_uninit_slice(bytes + LINE)))
    }
}

std::thread_local! {
    /// The memory that this thread's earlier calls have used. There are several blocks, since a call
    /// may take one for each of its plans and another to run in.
    static CACHED: RefCell<Vec<Memory>> = const { RefCell::new(Vec::new()) };
}

/// Calls `work` with at least `bytes` of scratch: the reserve's if that is free, or else the
/// thread's.
pub(super) fn with_heap_scratch(
    reserve: Option<&Reserve>,
    bytes: usize,
    work: &mut dyn FnMut(Scratch<'_>),
) {
    let is_enough = |memory: &Memory| memory.len() >= bytes + LINE;
    let reserved = reserve.and_then(|reserve| reserve.0.try_lock().ok());
    if let Some(mut memory) = reserved.filter(|memory| is_enough(memory)) {
        return work(Scratch::from(&mut memory[..]));
    }
    // A thread that is ending may have dropped its cache already, and then allocates for each call.
    let take = |cached: &RefCell<Vec<Memory>>| {
        let mut cached = cached.borrow_mut();
        // The smallest that is enough, or else the largest, which is then replaced.
        cached.sort_unstable_by_key(|memory| memory.len());
        let place = cached.iter().position(is_enough).or(cached.len().checked_sub(1))?;
        Some(cached.swap_remove(place))
    };
    let cached = CACHED.try_with(take).ok().flatten();
    let mut memory = cached
        .filter(is_enough)
        .unwrap_or_else(|| Box::new_uninit_slice(bytes.next_power_of_two() + LINE));
    work(Scratch::from(&mut memory[..]));
    _ = CACHED.try_with(|cached| cached.borrow_mut().push(memory));
}
