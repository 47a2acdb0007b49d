//! Threads belong to the caller: a call splits into parts, and a pool runs them.

use crate::plan::split::MAX_PARTS;

/// Something that can run the parts of a call. The results do not depend on how it does so.
///
/// ```
/// use kernelsmith::{Pool, in_pool, ops};
///
/// struct Scoped(usize);
///
/// impl Pool for Scoped {
///     fn max_parts(&self) -> usize {
///         self.0
///     }
///
///     fn run(&self, parts: usize, task: &(dyn Fn(usize) + Sync)) {
///         std::thread::scope(|scope| {
///             for part in 0..parts {
///                 scope.spawn(move || task(part));
///             }
///         });
///     }
/// }
///
/// let (x, mut y) = (vec![3_u8; 1 << 18], vec![0.0_f32; 1 << 18]);
/// ops::cast(&x, in_pool(&Scoped(2), &mut y))?;
/// assert!(y.iter().all(|&y| y == 3.0));
/// # Ok::<(), kernelsmith::Error>(())
/// ```
pub trait Pool {
    /// The most parts that are worth making: one for each thread, or several if a thread that is
    /// done takes another. Small tensors make fewer, or stay on the calling thread.
    fn max_parts(&self) -> usize;

    /// Calls `task` with each number in `0..parts`, in any order and on any threads.
    ///
    /// A number given twice or out of range is ignored, and one left out runs afterwards on the
    /// calling thread. If this panics, so does the call, and its outputs are partly written.
    fn run(&self, parts: usize, task: &(dyn Fn(usize) + Sync));

    /// The least work that is worth a part, in elements of an elementwise kernel. By default it is
    /// 65,536, which suits threads that must be woken.
    fn least_part(&self) -> usize {
        1 << 16
    }

    /// The pool for a call with an [`InPlace`](crate::InPlace) operand. By default there is none,
    /// and such a call stays on its thread.
    fn for_in_place(&self) -> Option<&dyn InPlacePool> {
        None
    }
}

/// A [`Pool`] that may split a call in place. It opts in with [`Pool::for_in_place`].
///
/// ```
/// use kernelsmith::{InPlacePool, Pool};
///
/// struct Backwards;
///
/// impl Pool for Backwards {
///     fn max_parts(&self) -> usize {
///         4
///     }
///
///     fn run(&self, parts: usize, task: &(dyn Fn(usize) + Sync)) {
///         (0..parts).rev().for_each(task);
///     }
///
///     fn for_in_place(&self) -> Option<&dyn InPlacePool> {
///         Some(self)
///     }
/// }
///
/// // SAFETY: it runs nothing but the task.
/// unsafe impl InPlacePool for Backwards {}
/// ```
///
/// # Safety
/// An `InPlace` can be copied, though not sent to another thread. So the methods of the pool must
/// run no code on the calling thread that could use one, as a job from some other queue might.
pub unsafe trait InPlacePool: Pool {}

/// How many parts to make of `work` elements.
#[inline]
pub(super) fn parts_for(pool: &dyn Pool, work: usize) -> usize {
    let least = pool.least_part().max(1);
    if work / 2 < least { 1 } else { pool.max_parts().min(work / least).clamp(1, MAX_PARTS) }
}

/// Runs `task` exactly once for each part, whatever the pool does. It panics if the pool has hidden a part's panic.
///
/// # Safety
/// Different parts must be free to run at the same time on other threads.
#[cfg(target_has_atomic = "8")]
pub(super) unsafe fn run_parts(pool: &dyn Pool, parts: usize, task: &dyn Fn(usize)) {
    use core::sync::atomic::{AtomicBool, Ordering::Relaxed};

    struct Shared<'a>(&'a dyn Fn(usize));
    // SAFETY: the caller of `run_parts` vouches that parts may run on other threads.
    unsafe impl Sync for Shared<'_> {}

    if parts == 1 {
        return task(0);
    }
    let taken = [const { AtomicBool::new(false) }; MAX_PARTS];
    let finished = [const { AtomicBool::new(false) }; MAX_PARTS];
    let task = &Shared(task);
    let once = |part: usize| {
        if part < parts && !taken[part].swap(true, Relaxed) {
            let shared: &Shared<'_> = task;
            (shared.0)(part);
            finished[part].store(true, Relaxed);
        }
    };
    pool.run(parts, &once);
    (0..parts).for_each(once);
    assert!(
        finished[..parts].iter().all(|part| part.load(Relaxed)),
        "a part of the call has panicked"
    );
}

/// Without an atomic swap nothing can keep a pool from running a part twice, so it gets none.
#[cfg(not(target_has_atomic = "8"))]
pub(super) unsafe fn run_parts(_: &dyn Pool, parts: usize, task: &dyn Fn(usize)) {
    (0..parts).for_each(task);
}

#[cfg(test)]
mod tests {
    use super::{Pool, run_parts};
    use core::cell::Cell;

    struct Listed(&'static [usize]);

    impl Pool for Listed {
        fn max_parts(&self) -> usize {
            4
        }

        fn run(&self, _: usize, task: &(dyn Fn(usize) + Sync)) {
            self.0.iter().copied().for_each(task);
        }
    }

    #[test]
    fn each_part_runs_once_whatever_the_pool_does() {
        for pool in [Listed(&[]), Listed(&[3, 3, 0, 1, 0, 2]), Listed(&[usize::MAX, 1, 64, 4, 1])] {
            let runs = [const { Cell::new(0) }; 4];
            // SAFETY: the pool uses no other thread.
            unsafe { run_parts(&pool, 4, &|part| runs[part].set(runs[part].get() + 1)) };
            assert_eq!(runs.map(Cell::into_inner), [1; 4]);
        }
    }

    #[test]
    #[cfg(all(feature = "std", panic = "unwind"))]
    #[should_panic = "a part of the call has panicked"]
    fn a_pool_cannot_hide_a_panic() {
        struct Forgiving;

        impl Pool for Forgiving {
            fn max_parts(&self) -> usize {
                2
            }

            fn run(&self, parts: usize, task: &(dyn Fn(usize) + Sync)) {
                for part in 0..parts {
                    _ = std::panic::catch_unwind(core::panic::AssertUnwindSafe(|| task(part)));
                }
            }
        }

        // SAFETY: the parts share nothing.
        unsafe { run_parts(&Forgiving, 2, &|part| assert_eq!(part, 0)) }
    }
}
