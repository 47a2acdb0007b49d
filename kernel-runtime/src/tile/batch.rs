//! Merges the lanes of several rows at a time.
//!
//! Merging those of one row is a long chain of shuffles, in which most lanes do nothing. A batch has
//! as many rows as a register has lanes, and each of its shuffles serves two.

use super::Pointer;
use super::fold::{Folding, State, Vector, lane_numbers};
use crate::math::Work;
use crate::simd::{self, Real, Simd};
use core::marker::PhantomData;
use core::mem::MaybeUninit;

/// The most lanes in a register.
const MOST: usize = 16;

/// States of `PARTS` vectors that wait to be merged, and where each part of their results goes.
pub struct Batch<'a, S: Simd, W: Work, F, const PARTS: usize> {
    s: S,
    waiting: &'a mut Waiting<S, W, PARTS>,
    count: usize,
    results: [*mut u8; PARTS],
    kind: PhantomData<F>,
}

type Waiting<S, W, const PARTS: usize> = MaybeUninit<[[Vector<S, W>; PARTS]; MOST]>;

impl<'a, S: Simd, W: Work, F: Folding<W>, const PARTS: usize> Batch<'a, S, W, F, PARTS> {
    /// With two parts, the first is a position, and is written as `i32`.
    ///
    /// # Safety
    /// Each pointer must have room for all the results, rounded up to whole chunks.
    #[inline(always)]
    pub unsafe fn new(
        s: S,
        waiting: &'a mut Waiting<S, W, PARTS>,
        pointers: [&Pointer; PARTS],
    ) -> Self {
        // SAFETY: the contract is the same.
        unsafe { Self::at(s, waiting, pointers.map(|pointer| pointer.data.at)) }
    }

    /// # Safety
    /// As [`new`](Self::new).
    #[inline(always)]
    pub(crate) unsafe fn at(
        s: S,
        waiting: &'a mut Waiting<S, W, PARTS>,
        results: [*mut u8; PARTS],
    ) -> Self {
        Self { s, waiting, count: 0, results, kind: PhantomData }
    }

    /// Takes the state for the next result.
    #[inline(always)]
    pub fn push(&mut self, state: [Vector<S, W>; PARTS]) {
        // SAFETY: the count is below the lanes of a register.
        unsafe {
            self.waiting.as_mut_ptr().cast::<[Vector<S, W>; PARTS]>().add(self.count).write(state)
        };
        self.count += 1;
        if self.count == S::LANES {
            simd::rarely();
            self.flush();
        }
    }

    /// Writes the results of all that waits.
    #[inline(always)]
    pub fn flush(&mut self) {
        let (s, count, results) = (self.s, core::mem::take(&mut self.count), self.results);
        let waiting = self.waiting.as_ptr().cast::<[Vector<S, W>; PARTS]>();
        if count == 0 {
            return;
        }
        s.out_of_line(
            #[inline(always)]
            move || {
                let state = F::finish(
                    s,
                    merged::<S, W, F>(
                        s,
                        #[inline(always)]
                        |i| {
                            // SAFETY: `push` has written this many.
                            let parts = unsafe { waiting.add(i.min(count - 1)).read() };
                            [parts[0], parts[PARTS - 1], parts[0]]
                        },
                    ),
                );
                // SAFETY: whoever made the batch vouches for the room.
                unsafe {
                    simd::store(results[PARTS - 1], 0, state[PARTS - 1]);
                    if PARTS == 2 {
                        simd::store(results[0], 0, s.truncate_f32(W::to_f32(s, state[0])));
                    }
                }
            },
        );
        self.results[PARTS - 1] = results[PARTS - 1].wrapping_add(size_of::<Vector<S, W>>());
        if PARTS == 2 {
            self.results[0] = results[0].wrapping_add(size_of::<S::I32>());
        }
    }
}

/// A state whose lane `i` has all the lanes of `row(i)`, merged as [`order`](crate::types::order) says.
#[inline(always)]
fn merged<S: Simd, W: Work, F: Folding<W>>(
    s: S,
    row: impl Fn(usize) -> State<S, W>,
) -> State<S, W> {
    macro_rules! tree {
        ($i:expr;) => { row($i) };
        ($i:expr; $distance:literal $($further:literal)*) => {
            if const { $distance < S::LANES } {
                pair::<S, W, F>(s, tree!($i; $($further)*), tree!($i + $distance; $($further)*), $distance)
            } else {
                row($i)
            }
        };
    }
    tree!(0; 1 2 4 8)
}

/// Merges lanes that are `distance` apart: those of `a` into the lower of each two, and of `b` into the upper.
#[inline(always)]
fn pair<S: Simd, W: Work, F: Folding<W>>(
    s: S,
    a: State<S, W>,
    b: State<S, W>,
    distance: usize,
) -> State<S, W> {
    let lanes = lane_numbers::<S, W>(s, 0);
    let is_lower = lanes.less(lanes.swap_lanes(distance));
    macro_rules! each_part {
        (|$i:ident| $part:expr) => {
            [
                {
                    let $i = 0;
                    $part
                },
                {
                    let $i = 1;
                    $part
                },
                {
                    let $i = 2;
                    $part
                },
            ]
        };
    }
    let near = each_part!(|i| Real::select(is_lower, a[i], b[i]));
    F::merge(s, near, each_part!(|i| Real::select(is_lower, b[i], a[i]).swap_lanes(distance)))
}
