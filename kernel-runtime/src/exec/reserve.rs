//! Scratch on the heap, for the plans that want more than the stack should give.

use crate::types::scratch::{LINE, Scratch};
use crate::types::sort::sort_few_by_key;
use core::cell::RefCell;
use core::mem::MaybeUninit;
use std::boxed::Box;
use std::sync::{Mutex, MutexGuard, TryLockError};
use std::vec::Vec;

type Memory = Box<[MaybeUninit<u8>]>;

/// Scratch that a prepared call or a network brings with it, for one thread at a time.
pub(crate) struct Reserve(Mutex<Memory>);

impl Reserve {
    pub(crate) fn new(bytes: usize) -> Self {
        let reserve = Self(Mutex::new(Box::new_uninit_slice(bytes + LINE)));
        // On macOS a mutex allocates when it is first locked, which a run should not.
        drop(reserve.take());
        reserve
    }

    /// The memory, unless another thread has it. Scratch holds nothing that a panic could have spoiled.
    fn take(&self) -> Option<MutexGuard<'_, Memory>> {
        match self.0.try_lock() {
            Ok(memory) => Some(memory),
            Err(TryLockError::Poisoned(poisoned)) => Some(poisoned.into_inner()),
            Err(TryLockError::WouldBlock) => None,
        }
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
    let reserved = reserve.and_then(Reserve::take);
    if let Some(mut memory) = reserved.filter(|memory| is_enough(memory)) {
        return work(Scratch::from(&mut memory[..]));
    }
    // A thread that is ending may have dropped its cache already, and then allocates for each call.
    let take = |cached: &RefCell<Vec<Memory>>| {
        let mut cached = cached.borrow_mut();
        // The smallest that is enough, or else the largest, which is then replaced.
        sort_few_by_key(&mut cached, |memory| memory.len());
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

#[test]
#[cfg(panic = "unwind")]
fn a_reserve_outlives_a_panic() {
    let reserve = Reserve::new(100);
    let panics = || with_heap_scratch(Some(&reserve), 100, &mut |_| panic!("a pool has failed"));
    assert!(std::panic::catch_unwind(panics).is_err());
    assert_eq!(reserve.take().map(|memory| memory.len()), Some(100 + LINE));
}
