//! A sum whose terms come one vector at a time, as those of a scan's readout do.

use crate::math::Work;
use crate::simd::{self, Simd};
use crate::types::order::{LANES, RUN, SPAN};
use core::mem::MaybeUninit;

/// Adds terms in the order of any other sum. Each lane of a vector has a sum of its own.
pub struct SerialSum<S: Simd, W: Work> {
    s: S,
    /// What that order calls the lanes of a run. Only those that have had a term are written.
    partial: [MaybeUninit<W::Vector<S>>; LANES],
    /// The sum of the earlier runs of this span, and that of the earlier spans.
    totals: [S::F64; 2],
}

impl<S: Simd, W: Work> SerialSum<S, W> {
    /// A sum with no terms.
    #[inline(always)]
    pub fn new(s: S) -> Self {
        Self { s, partial: [MaybeUninit::uninit(); LANES], totals: [s.f64(0.0); 2] }
    }

    /// Adds a term.
    ///
    /// # Safety
    /// `position` must be the number of terms since the sum was made or finished.
    #[inline(always)]
    pub unsafe fn add(&mut self, position: usize, term: W::Vector<S>) {
        let mut sum = term;
        if position >= LANES {
            if position.is_multiple_of(RUN) {
                simd::rarely();
                // SAFETY: a whole run has been added.
                unsafe { self.end_run(position) };
            }
            if position % RUN >= LANES {
                // SAFETY: an earlier term of this run has written it.
                sum = unsafe { self.partial[position % LANES].assume_init() } + term;
            }
        }
        self.partial[position % LANES].write(sum);
    }

    /// The sum of the first `count` partial sums, which must have been written.
    #[inline(always)]
    unsafe fn merged(&mut self, mut count: usize) -> W::Vector<S> {
        while count > 1 {
            let half = count.next_power_of_two() / 2;
            let (lower, upper) = self.partial[..count].split_at_mut(half);
            for (lower, upper) in lower.iter_mut().zip(upper) {
                // SAFETY: the caller vouches for both.
                lower.write(unsafe { lower.assume_init() + upper.assume_init() });
                // A vector is wide enough that unrolling this loop would only add code.
                simd::keep_apart();
            }
            count = half;
        }
        // Each partial sum should have started at +0. That changes only a total of -0, so it is added once.
        let zero = W::constant(self.s, 0.0, 0.0);
        // SAFETY: as above.
        if count == 1 { zero + unsafe { self.partial[0].assume_init() } } else { zero }
    }

    /// Moves the run that ends with term number `end - 1` to the totals. It must have been added.
    #[inline(always)]
    unsafe fn end_run(&mut self, end: usize) {
        // SAFETY: each of the run's first terms has written a partial sum.
        let run = unsafe { self.merged(LANES.min((end - 1) % RUN + 1)) };
        let [span, earlier] = self.totals;
        let span = span + W::to_f64(self.s, run);
        self.totals = if end.is_multiple_of(SPAN) {
            [self.s.f64(0.0), earlier + span]
        } else {
            [span, earlier]
        };
    }

    /// Gives the sum, and starts a new one.
    ///
    /// # Safety
    /// `len` must be the number of terms.
    #[inline(always)]
    pub unsafe fn finish(&mut self, len: usize) -> W::Vector<S> {
        if len <= RUN {
            // SAFETY: each of the first terms has written a partial sum.
            return unsafe { self.merged(len.min(LANES)) };
        }
        // SAFETY: the caller vouches for the last run.
        unsafe { self.end_run(len) };
        let [span, earlier] = core::mem::replace(&mut self.totals, [self.s.f64(0.0); 2]);
        W::from_f64(self.s, earlier + span)
    }
}
