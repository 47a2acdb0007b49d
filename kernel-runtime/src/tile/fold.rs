//! Folds, with their accumulators in registers. Each lane folds the numbers that it is given; along
//! a row, the lanes are then merged.

use super::{Inside, Place};
use crate::math::Work;
use crate::simd::{self, CHUNK, Int, Real, Simd};
use crate::types::order::{Tap, WAITING};
use core::marker::PhantomData;
use core::mem::MaybeUninit;

pub(super) type Vector<S, W> = <W as Work>::Vector<S>;
pub(super) type State<S, W> = [Vector<S, W>; 3];

/// A kind of fold. It uses as much of the state as it needs.
pub trait Folding<W: Work> {
    /// The state before any number.
    fn start<S: Simd>(s: S) -> State<S, W>;
    /// The state for one number, at a position that is above those before it.
    fn add<S: Simd>(
        s: S,
        state: State<S, W>,
        v: Vector<S, W>,
        position: Vector<S, W>,
    ) -> State<S, W>;
    /// The state for the numbers of both.
    fn merge<S: Simd>(s: S, a: State<S, W>, b: State<S, W>) -> State<S, W>;

    /// The state as a [`Batch`](super::batch::Batch) takes it.
    #[inline(always)]
    fn narrow<S: Simd>(_: S, state: State<S, W>) -> State<S, W> {
        state
    }

    /// The results, in the first two places.
    #[inline(always)]
    fn finish<S: Simd>(_: S, state: State<S, W>) -> State<S, W> {
        state
    }
}

/// Gives the sum.
pub struct Sum;
/// Gives the states of [`Least`] and of [`Greatest`] along a row.
pub struct Extremes;
/// Gives the minimum.
pub struct Least;
/// Gives the maximum. It keeps the minimum of the negated numbers, which takes fewer instructions.
pub struct Greatest;
/// Gives one of those two along a row: as itself if a chunk has enough registers to hide the chain
/// of its instructions, and otherwise as [`Extremes`].
pub struct Lone<F>(PhantomData<F>);
/// Gives the position of the first NaN or else the first maximum, and that number.
pub struct Peak;

/// Implements a [`Folding`] from expressions.
macro_rules! folding {
    ($kind:ident $([$generic:ident])? for $work:ty, $s:ident: $(fn $name:ident($($parameter:tt: $type:ident),*) $body:block)*) => {
        impl$(<$generic: Work>)? Folding<$work> for $kind {$(
            #[inline(always)]
            #[allow(unused_variables)]
            fn $name<S: Simd>($s: S, $($parameter: $type<S, $work>),*) -> State<S, $work> $body
        )*}
    };
}

folding! { Sum[W] for W, s:
    fn start() { [W::constant(s, 0.0, 0.0); 3] }
    fn add(state: State, v: Vector, _: Vector) { [state[0] + v, state[1], state[2]] }
    fn merge(a: State, b: State) { [a[0] + b[0], a[1], a[2]] }
}

folding! { Least[W] for W, s:
    fn start() { [W::constant(s, f32::INFINITY, f64::INFINITY); 3] }
    fn add(state: State, v: Vector, _: Vector) { [state[0].min(v); 3] }
    fn merge(a: State, b: State) { [a[0].min(b[0]); 3] }
}

folding! { Greatest[W] for W, s:
    fn start() { <Least as Folding<W>>::start(s) }
    fn add(state: State, v: Vector, _: Vector) { [state[0].min(v.negate()); 3] }
    fn merge(a: State, b: State) { [a[0].min(b[0]); 3] }
    fn finish(state: State) { [state[0].negate(); 3] }
}

macro_rules! lone {
    ($(fn $name:ident($($parameter:ident: $type:ident),*);)*) => {
        impl<W: Work, F: Folding<W>> Folding<W> for Lone<F> where Extremes: Folding<W> {$(
            #[inline(always)]
            fn $name<S: Simd>(s: S, $($parameter: $type<S, W>),*) -> State<S, W> {
                if const { S::Native::VECTORS >= 4 } { F::$name(s, $($parameter),*) } else { Extremes::$name(s, $($parameter),*) }
            }
        )*}
    };
}

lone! {
    fn start();
    fn add(state: State, v: Vector, position: Vector);
    fn merge(a: State, b: State);
    fn narrow(state: State);
}

// As integers, positive floats rise and negative ones fall, with NaN beyond both ends. Three
// integer extremes need no chain of dependent instructions, as `min` and `max` would.
folding! { Extremes for f32, s:
    fn start() { [s.with_bits(s.i32(i32::MAX)), s.with_bits(s.i32(i32::MIN)), s.f32(0.0)] }
    fn add(state: State, v: Vector, _: Vector) { <Self as Folding<f32>>::merge(s, state, [v; 3]) }
    fn merge(a: State, b: State) {
        let (least, greatest) = (s.bits(a[0]).min(s.bits(b[0])), s.bits(a[1]).max(s.bits(b[1])));
        [s.with_bits(least), s.with_bits(greatest), s.with_bits(s.bits(a[2]).max_unsigned(s.bits(b[2])))]
    }
    fn narrow(state: State) {
        let [least, greatest, most_negative] = state;
        let low = Real::select(s.int_less(s.bits(least), s.i32(0)), most_negative, least);
        let high = Real::select(s.int_less(s.bits(greatest), s.i32(0)), least, greatest);
        let (is_sound, nan) = (low.less_equal(high), s.f32(f32::NAN));
        let is_empty = s.int_less(s.bits(greatest), s.bits(least));
        let low = Real::select(is_empty, s.f32(f32::INFINITY), Real::select(is_sound, low, nan));
        [low, Real::select(is_empty, s.f32(f32::INFINITY), Real::select(is_sound, high.negate(), nan)), nan]
    }
}

folding! { Extremes for f64, s:
    fn start() { [s.f64(f64::INFINITY); 3] }
    fn add(state: State, v: Vector, _: Vector) { [state[0].min(v), state[1].min(v.negate()), state[2]] }
    fn merge(a: State, b: State) { [a[0].min(b[0]), a[1].min(b[1]), a[2]] }
}

/// Turns the bits of a float into an integer in the same order, or back.
#[inline(always)]
fn in_order<S: Simd>(s: S, bits: S::I32) -> S::I32 {
    bits ^ (s.i32(0) - bits.shift_right(31)).shift_right(1)
}

// The state is the position, and the number as an ordered integer with NaN at the top.
folding! { Peak for f32, s:
    fn start() { [s.f32(0.0), s.with_bits(s.i32(i32::MIN)), s.f32(0.0)] }
    fn add(state: State, v: Vector, position: Vector) {
        let rank = s.bits(Real::select(v.equal(v), s.with_bits(in_order(s, s.bits(v))), s.with_bits(s.i32(i32::MAX))));
        let best = s.bits(state[1]);
        [Real::select(s.int_less(best, rank), position, state[0]), s.with_bits(best.max(rank)), state[2]]
    }
    fn finish(state: State) { [state[0], s.with_bits(in_order(s, s.bits(state[1]))), state[2]] }
    fn merge(a: State, b: State) {
        let (rank_a, rank_b) = (s.bits(a[1]), s.bits(b[1]));
        let is_b = s.int_less(rank_a, rank_b) | !s.int_less(rank_b, rank_a) & b[0].less(a[0]);
        [Real::select(is_b, b[0], a[0]), s.with_bits(rank_a.max(rank_b)), a[2]]
    }
}

/// Whether `later` takes the place of `earlier` as a maximum.
#[inline(always)]
fn exceeds<V: Real>(later: V, earlier: V) -> V::Mask {
    let one = later.with(1.0);
    let is_higher_zero = later.equal(earlier) & one.copysign(earlier).less(one.copysign(later));
    earlier.equal(earlier) & !later.less_equal(earlier) | is_higher_zero
}

folding! { Peak for f64, s:
    fn start() { [s.f64(0.0), s.f64(f64::NEG_INFINITY), s.f64(0.0)] }
    fn add(state: State, v: Vector, position: Vector) { <Self as Folding<f64>>::merge(s, state, [position, v, v]) }
    fn merge(a: State, b: State) {
        let is_b = exceeds(b[1], a[1]) | !exceeds(a[1], b[1]) & b[0].less(a[0]);
        [Real::select(is_b, b[0], a[0]), Real::select(is_b, b[1], a[1]), a[2]]
    }
}

/// The number of each lane of a chunk.
#[inline(always)]
pub fn lane_numbers<S: Simd, W: Work>(s: S, nth: usize) -> Vector<S, W> {
    const NUMBERS: [i32; CHUNK] = {
        let (mut numbers, mut i) = ([0; CHUNK], 0);
        while i < CHUNK {
            numbers[i] = i as i32;
            i += 1;
        }
        numbers
    };
    // SAFETY: the array is a chunk.
    W::from_int(
        s,
        unsafe { simd::In::<i32>::new((&NUMBERS as &[i32]).as_ptr().cast()) }.vector(nth),
    )
}

/// The accumulators of a fold, for a chunk. Each third of the state has a chunk of its own, so that
/// those that are not used vanish.
pub struct Lanes<S: Simd, W: Work, F>([S::Chunk<Vector<S, W>>; 3], S, PhantomData<F>);

impl<S: Simd, W: Work, F> Clone for Lanes<S, W, F> {
    #[inline(always)]
    fn clone(&self) -> Self {
        *self
    }
}

impl<S: Simd, W: Work, F> Copy for Lanes<S, W, F> {}

/// The most chunks that are folded across rows at a time. A target without vectors takes one, and
/// may have no stack to spare for more.
pub const MOST_SIDE_BY_SIDE: usize =
    if cfg!(any(target_feature = "sse2", target_feature = "neon", target_feature = "simd128")) {
        4
    } else {
        1
    };

type Sides<T> = [T; MOST_SIDE_BY_SIDE];

type Waiter<S, W> = MaybeUninit<<S as Simd>::Chunk<Vector<S, W>>>;

/// The sums that wait while a run is added across rows.
pub struct Waiting<S: Simd, W: Work>([Sides<Waiter<S, W>>; WAITING], usize);

impl<S: Simd, W: Work, F: Folding<W>> Lanes<S, W, F> {
    /// The lanes before any number.
    #[inline(always)]
    pub fn new(s: S) -> Self {
        let [a, b, c] = F::start(s);
        Self([s.chunk(a), s.chunk(b), s.chunk(c)], s, PhantomData)
    }

    #[inline(always)]
    fn get(&self, nth: usize) -> State<S, W> {
        [self.0[0][nth], self.0[1][nth], self.0[2][nth]]
    }

    #[inline(always)]
    fn set(&mut self, nth: usize, state: State<S, W>) {
        [self.0[0][nth], self.0[1][nth], self.0[2][nth]] = state;
    }

    /// Takes in a vector of a chunk.
    #[inline(always)]
    pub fn add(&mut self, nth: usize, v: Vector<S, W>, position: Vector<S, W>) {
        self.set(nth, F::add(self.1, self.get(nth), v, position));
    }

    /// Starts from sums that have been stored.
    #[inline(always)]
    pub fn resume(&mut self, sums: &impl Place<S>) {
        each_vector!(nth of S { self.0[0][nth] = sums.load::<W>(nth) });
    }

    /// Undoes all since `before` in the lanes past the end of a short chunk.
    #[inline(always)]
    pub fn keep_only(&mut self, len: usize, before: &Self) {
        each_vector!(nth of S {
            let (is_present, new, old) = (Inside::mask::<S, W>(self.1, (1 << len) - 1, nth), self.get(nth), before.get(nth));
            self.set(nth, [
                Real::select(is_present, new[0], old[0]),
                Real::select(is_present, new[1], old[1]),
                Real::select(is_present, new[2], old[2]),
            ]);
        });
    }

    /// The results of each lane.
    #[inline(always)]
    pub fn across(mut self) -> [S::Chunk<Vector<S, W>>; 3] {
        each_vector!(nth of S { self.set(nth, F::finish(self.1, self.get(nth))) });
        self.0
    }

    /// Merges the registers of the chunk into one, as [`order`](crate::types::order) says. The lanes start again.
    #[inline(always)]
    pub fn along(&mut self) -> State<S::Native, W> {
        let (s, chunks) = (self.1.native(), core::mem::replace(self, Self::new(self.1)).0);
        // SAFETY: both are the same lanes in the same order.
        let mut all =
            Lanes::<_, W, F>(unsafe { core::mem::transmute_copy(&chunks) }, s, PhantomData);
        let mut half = S::Native::VECTORS / 2;
        while half > 0 {
            let mut nth = 0;
            while nth < half {
                all.set(nth, F::merge(s, all.get(nth), all.get(nth + half)));
                nth += 1;
            }
            half /= 2;
        }
        F::narrow(s, all.get(0))
    }
}

impl<S: Simd, W: Work> Waiting<S, W> {
    /// None yet.
    #[inline(always)]
    pub fn empty() -> Self {
        Self([[MaybeUninit::uninit(); MOST_SIDE_BY_SIDE]; WAITING], 0)
    }

    /// Does what follows a tap, for the same number of `sides` each time. The taps must come in
    /// their order, from the first. If they are constants, all of this becomes additions in registers.
    #[inline(always)]
    pub fn follow(
        &mut self,
        (tap, is_constant): (Tap, bool),
        sums: &mut Sides<Lanes<S, W, Sum>>,
        sides: usize,
    ) {
        if tap.then == 0 {
            return;
        }
        let mut then = usize::from(tap.then);
        while then >= 2 {
            self.1 -= 1;
            then = if is_constant { then - 2 } else { sums[0].1.opaque(then - 2) };
            each!(side < sides => {
                // SAFETY: the sums below the count have been written.
                let waiting = unsafe { self.0.get_unchecked(self.1)[side].assume_init_ref() };
                each_vector!(nth of S { sums[side].0[0][nth] = waiting[nth] + sums[side].0[0][nth] });
            });
        }
        if then == 1 {
            each!(side < sides => {
                self.0[self.1][side].write(sums[side].0[0]);
                // Adding to -0 takes no instruction. The sign of a zero is settled by the run's first
                // sum, which starts at +0.
                let s = sums[side].1;
                sums[side].0[0] = s.chunk(W::constant(s, -0.0, -0.0));
            });
            self.1 += 1;
        }
    }
}
