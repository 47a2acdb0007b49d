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
    /// What this thread's earlier calls have used. A call takes one for its plan and one to run in.
    static KEPT: RefCell<Vec<Memory>> = const { RefCell::new(Vec::new()) };
}

/// Calls `work` with at least `bytes` of scratch: the reserve's if that is free, or else the thread's.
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
    // A thread that is ending has lost what it kept, and then keeps nothing.
    let kept = KEPT.try_with(|kept| kept.borrow_mut().pop()).ok().flatten();
    let mut memory = kept
        .filter(is_enough)
        .unwrap_or_else(|| Box::new_uninit_slice(bytes.next_power_of_two() + LINE));
    work(Scratch::from(&mut memory[..]));
    _ = KEPT.try_with(|kept| kept.borrow_mut().push(memory));
}
