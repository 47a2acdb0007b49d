//! A pool of its own threads, which spin between calls that are close together.

use super::pool::{InPlacePool, Pool};
use core::any::Any;
use core::fmt;
use core::hint::spin_loop;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use core::sync::atomic::{AtomicBool, AtomicPtr, AtomicUsize};
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::{Arc, Mutex, PoisonError};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};
use std::{boxed::Box, io, vec::Vec};

/// How long a thread looks for work before it sleeps.
const PATIENCE: Duration = Duration::from_micros(500);
/// How often a thread that waits looks, before it lets others have its core.
const SPINS: usize = 256;
/// The stack of each helper, whatever `RUST_MIN_STACK` says. It is what a main thread usually has,
/// since unoptimized kernels have large frames. Only the pages that are touched take memory.
const STACK_BYTES: usize = 8 << 20;

/// Threads for many short calls, such as those of one token. Handing over a part costs less than a
/// microsecond, because they spin between calls. After half a millisecond without work they sleep.
///
/// It runs one call at a time: another that comes meanwhile stays on its own thread. Dropping it
/// ends the threads.
///
/// ```
/// use kernelsmith::{InPlace, Workers, in_pool};
///
/// kernelsmith::kernel! { fn add(x: f32, y: f32) -> f32 { x + y } }
///
/// let workers = Workers::new(2)?;
/// let (mut stream, change) = (vec![1.0_f32; 1 << 16], vec![0.5_f32; 1 << 16]);
/// let both = InPlace::from(&mut stream[..]);
/// add(both, &change, in_pool(&workers, both))?;
/// assert!(stream.iter().all(|&v| v == 1.5));
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub struct Workers {
    shared: Arc<Shared>,
    helpers: Vec<JoinHandle<()>>,
    /// Held by the call that has the helpers.
    in_use: Mutex<()>,
}

type Task<'a> = &'a (dyn Fn(usize) + Sync);

/// The state that the caller shares with the helpers. It lies in one cache line, so that a
/// hand-over moves only that.
#[derive(Default)]
#[repr(align(64))]
struct Shared {
    /// The parts from 1 to this have not begun.
    untaken: AtomicUsize,
    unfinished: AtomicUsize,
    /// The task of the present call. `run` keeps it alive while any part is unfinished.
    task: AtomicPtr<Task<'static>>,
    sleepers: AtomicUsize,
    is_closed: AtomicBool,
    first_panic: Mutex<Option<Box<dyn Any + Send>>>,
}

impl Workers {
    /// A pool of so many threads, of which the caller's is one.
    ///
    /// # Errors
    /// If `threads` is 0, or the system cannot start one.
    pub fn new(threads: usize) -> io::Result<Self> {
        if threads == 0 {
            return Err(io::Error::new(io::ErrorKind::InvalidInput, "a pool needs a thread"));
        }
        let mut workers =
            Self { shared: Arc::default(), helpers: Vec::new(), in_use: Mutex::new(()) };
        for _ in 1..threads {
            let shared = workers.shared.clone();
            let builder = thread::Builder::new().name("kernelsmith".into()).stack_size(STACK_BYTES);
            workers.helpers.push(builder.spawn(move || shared.serve())?);
        }
        Ok(workers)
    }

    fn wake(&self) {
        self.helpers.iter().for_each(|helper| helper.thread().unpark());
    }
}

/// Waits for a condition, unless the time is up first.
fn spin_until(is_met: impl Fn() -> bool, patience: Duration) -> bool {
    let mut start = None;
    while !(0..SPINS).any(|_| {
        spin_loop();
        is_met()
    }) {
        if start.get_or_insert_with(Instant::now).elapsed() > patience {
            return false;
        }
        thread::yield_now();
    }
    true
}

impl Shared {
    /// The life of a helper: it takes parts, spins for more, and then sleeps until it is woken.
    fn serve(&self) {
        let is_needed = || self.untaken.load(SeqCst) > 0 || self.is_closed.load(SeqCst);
        while !self.is_closed.load(Relaxed) {
            self.help();
            if !spin_until(is_needed, PATIENCE) {
                // Either `run` sees this count, or this sees its parts.
                self.sleepers.fetch_add(1, SeqCst);
                while !is_needed() {
                    thread::park();
                }
                self.sleepers.fetch_sub(1, Relaxed);
            }
        }
    }

    /// Runs parts until none is left to begin.
    fn help(&self) {
        while let Ok(part) = self.untaken.fetch_update(Acquire, Relaxed, |left| left.checked_sub(1))
        {
            // SAFETY: this part is unfinished, so the `run` that set the task is still waiting.
            self.finish(unsafe { *self.task.load(Relaxed) }, part);
        }
    }

    fn finish(&self, task: Task<'_>, part: usize) {
        if let Err(panic) = catch_unwind(AssertUnwindSafe(|| task(part))) {
            let mut first = self.first_panic.lock().unwrap_or_else(PoisonError::into_inner);
            // Dropping a later one could panic again, and leave `run` before the other parts end.
            match *first {
                None => *first = Some(panic),
                Some(_) => core::mem::forget(panic),
            }
        }
        self.unfinished.fetch_sub(1, Release);
    }
}

impl Pool for Workers {
    fn max_parts(&self) -> usize {
        self.helpers.len() + 1
    }

    fn run(&self, parts: usize, task: Task<'_>) {
        let Some(in_use) = self.in_use.try_lock().ok().filter(|_| parts > 1) else {
            return (0..parts).for_each(task);
        };
        let shared = &*self.shared;
        shared.task.store((&raw const task).cast_mut().cast(), Relaxed);
        shared.unfinished.store(parts, Relaxed);
        shared.untaken.store(parts - 1, SeqCst);
        if shared.sleepers.load(SeqCst) > 0 {
            self.wake();
        }
        shared.finish(task, 0);
        shared.help();
        spin_until(|| shared.unfinished.load(Acquire) == 0, Duration::MAX);
        let panic = shared.first_panic.lock().unwrap_or_else(PoisonError::into_inner).take();
        drop(in_use);
        if let Some(panic) = panic {
            resume_unwind(panic);
        }
    }

    /// A quarter of the default, since these threads rarely need to be woken.
    fn least_part(&self) -> usize {
        1 << 14
    }

    fn for_in_place(&self) -> Option<&dyn InPlacePool> {
        Some(self)
    }
}

// SAFETY: the calling thread runs only parts of the task.
unsafe impl InPlacePool for Workers {}

impl Drop for Workers {
    fn drop(&mut self) {
        self.shared.is_closed.store(true, SeqCst);
        self.wake();
        self.helpers.drain(..).for_each(|helper| drop(helper.join()));
    }
}

impl fmt::Debug for Workers {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Workers").field("threads", &self.max_parts()).finish()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::sync::Barrier;

    fn counts(workers: &Workers, parts: usize) -> Vec<usize> {
        let runs: Vec<_> = (0..parts).map(|_| AtomicUsize::new(0)).collect();
        workers.run(parts, &|part| _ = runs[part].fetch_add(1, Relaxed));
        runs.into_iter().map(AtomicUsize::into_inner).collect()
    }

    #[test]
    fn each_part_runs_once_whoever_calls() {
        let workers = Workers::new(3).unwrap();
        let call = || (0..500).for_each(|i| assert_eq!(counts(&workers, i % 9), [1].repeat(i % 9)));
        thread::scope(|scope| (0..3).for_each(|_| drop(scope.spawn(call))));
        workers.run(3, &|_| assert_eq!(counts(&workers, 2), [1, 1]));
    }

    #[test]
    fn idle_helpers_sleep_and_then_help_again() {
        let workers = Workers::new(3).unwrap();
        let all_there = Barrier::new(3);
        for _ in 0..3 {
            assert!(spin_until(
                || workers.shared.sleepers.load(SeqCst) == 2,
                Duration::from_secs(60)
            ));
            workers.run(3, &|_| _ = all_there.wait());
        }
    }

    #[test]
    fn a_panic_in_a_helper_reaches_the_caller() {
        let workers = Workers::new(2).unwrap();
        let both_there = Barrier::new(2);
        let task = |part| {
            both_there.wait();
            assert!(part == 0, "part 1 broke");
        };
        let panic = catch_unwind(AssertUnwindSafe(|| workers.run(2, &task))).unwrap_err();
        assert_eq!(panic.downcast_ref(), Some(&"part 1 broke"));
        workers.run(2, &|_| _ = both_there.wait());
    }

    #[test]
    fn a_pool_of_no_threads_is_refused() {
        assert_eq!(Workers::new(0).unwrap_err().kind(), io::ErrorKind::InvalidInput);
    }
}
