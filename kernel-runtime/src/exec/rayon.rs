//! The pool that runs parts on rayon's threads.

use super::pool::{InPlacePool, Pool};
use std::boxed::Box;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Condvar, Mutex, PoisonError};

/// The current [rayon](https://docs.rs/rayon) thread pool, with the calling thread taking parts
/// too.
///
/// ```
/// use kernelsmith::{Rayon, in_pool, ops};
///
/// let mut y = vec![0.0_f32; 1 << 18];
/// ops::fill(in_pool(&Rayon, &mut y), 1.5)?;
/// assert_eq!(y[200_000], 1.5);
/// # Ok::<(), kernelsmith::Error>(())
/// ```
#[derive(Clone, Copy, Debug, Default)]
pub struct Rayon;

/// There are more parts than threads, so that a thread that wakes late takes fewer.
const PARTS_PER_THREAD: usize = 8;

/// A call's parts. A helper that starts late may hold the job after the call, and then finds no
/// part left.
///
/// Only `Rayon::run` makes one, and it keeps `task` alive until all the parts have ended.
struct Job {
    task: *const (dyn Fn(usize) + Sync),
    parts: usize,
    next: AtomicUsize,
    ended: Mutex<Ended>,
    all_ended: Condvar,
}

/// The parts that have ended.
#[derive(Default)]
struct Ended {
    count: usize,
    first_panic: Option<Box<dyn core::any::Any + Send>>,
}

// SAFETY: the task is `Sync`.
unsafe impl Send for Job {}
// SAFETY: as above.
unsafe impl Sync for Job {}

impl Job {
    fn help(&self) {
        let parts = core::iter::repeat_with(|| self.next.fetch_add(1, Relaxed));
        for part in parts.take_while(|&part| part < self.parts) {
            // SAFETY: `run` keeps the task alive until every part has ended.
            let panic = catch_unwind(AssertUnwindSafe(|| unsafe { (*self.task)(part) })).err();
            let mut ended = self.ended.lock().unwrap_or_else(PoisonError::into_inner);
            ended.count += 1;
            if ended.first_panic.is_none() {
                ended.first_panic = panic;
            } else {
                // Dropping a later payload could panic again, and leave `run` before all parts end.
                core::mem::forget(panic);
            }
            if ended.count == self.parts {
                self.all_ended.notify_one();
            }
        }
    }
}

impl Pool for Rayon {
    fn max_parts(&self) -> usize {
        let threads = rayon_core::current_num_threads();
        if threads > 1 { PARTS_PER_THREAD * threads } else { 1 }
    }

    /// In a rayon scope, a thread that waits runs other tasks on top of its call's stack, without
    /// limit. This waits only for parts that have begun, and runs nothing meanwhile.
    fn run(&self, parts: usize, task: &(dyn Fn(usize) + Sync)) {
        // SAFETY: only the lifetime changes, and the pointer is not followed once this returns.
        let task = unsafe {
            core::mem::transmute::<&(dyn Fn(usize) + Sync), *const (dyn Fn(usize) + Sync)>(task)
        };
        let job = Arc::new(Job {
            task,
            parts,
            next: AtomicUsize::new(0),
            ended: Mutex::default(),
            all_ended: Condvar::new(),
        });
        for _ in 1..rayon_core::current_num_threads().min(parts) {
            let job = job.clone();
            rayon_core::spawn(move || job.help());
        }
        job.help();
        let ended = job.ended.lock().unwrap_or_else(PoisonError::into_inner);
        let ended = job.all_ended.wait_while(ended, |ended| ended.count < parts);
        let panic = ended.unwrap_or_else(PoisonError::into_inner).first_panic.take();
        if let Some(panic) = panic {
            resume_unwind(panic);
        }
    }

    fn for_in_place(&self) -> Option<&dyn InPlacePool> {
        Some(self)
    }
}

// SAFETY: the calling thread runs only parts of the task.
unsafe impl InPlacePool for Rayon {}
