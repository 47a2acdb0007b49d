//! Vectors of whole numbers, in lanes of any integer type.
//!
//! Each operation is a loop over the lanes, which the optimizer turns into the backend's instructions.
//! Integers have one right answer, so no backend needs primitives of its own for them. Arithmetic wraps:
//! the compiler has chosen lanes that hold each result, and lanes past the end of a row may hold anything.

#![allow(missing_docs, reason = "hidden; each is the compiler's `Function` of its name")]
#![allow(clippy::should_implement_trait, reason = "generated code calls them all alike")]

use crate::codec::Codec;
use crate::math::Work;
use crate::simd::{self, In, Out, Real, Simd};
use crate::types::dtype::{I4, U4};
use core::mem::{MaybeUninit, transmute_copy};

/// The type of a lane. `bool` is that of a condition.
pub trait Integer: Copy + Ord + 'static {
    const ZERO: Self;
    const MIN: Self;
    const MAX: Self;
    /// Whether every value fits an `i32`.
    const FITS_I32: bool;

    fn widen(self) -> i128;
    /// The low bits.
    fn wrapped(whole: i128) -> Self;
    /// As `as`: truncated and saturated, with NaN as 0.
    fn truncated(real: f64) -> Self;
    fn to_f32(self) -> f32;
    fn to_f64(self) -> f64;
}

/// The lanes of numbers, which have arithmetic.
pub trait Arithmetic: Integer {
    fn add(self, other: Self) -> Self;
    fn sub(self, other: Self) -> Self;
    fn mul(self, other: Self) -> Self;
    fn bit_and(self, other: Self) -> Self;
    fn bit_or(self, other: Self) -> Self;
    fn bit_xor(self, other: Self) -> Self;
    fn shift_left(self, count: Self) -> Self;
    fn shift_right(self, count: Self) -> Self;
    fn count_ones(self) -> Self;
    /// Rounds toward zero, and gives 0 for a divisor of 0.
    fn quotient(self, divisor: Self) -> Self;
}

macro_rules! methods {
    ($($name:ident($($parameters:tt)*) -> $result:ty = $value:expr;)*) => {$(
        #[inline(always)]
        #[allow(clippy::cast_lossless, trivial_numeric_casts)]
        fn $name($($parameters)*) -> $result {
            $value
        }
    )*};
}

macro_rules! integers {
    ($($type:ty),*) => {$(
        impl Integer for $type {
            const ZERO: Self = 0;
            const MIN: Self = <$type>::MIN;
            const MAX: Self = <$type>::MAX;
            const FITS_I32: bool = <$type>::MAX as i128 <= i32::MAX as i128;
            methods! {
                widen(self) -> i128 = self as i128;
                wrapped(whole: i128) -> Self = whole as Self;
                truncated(real: f64) -> Self = real as Self;
                to_f32(self) -> f32 = self as f32;
                to_f64(self) -> f64 = self as f64;
            }
        }

        impl Arithmetic for $type {
            methods! {
                add(self, other: Self) -> Self = self.wrapping_add(other);
                sub(self, other: Self) -> Self = self.wrapping_sub(other);
                mul(self, other: Self) -> Self = self.wrapping_mul(other);
                bit_and(self, other: Self) -> Self = self & other;
                bit_or(self, other: Self) -> Self = self | other;
                bit_xor(self, other: Self) -> Self = self ^ other;
                shift_left(self, count: Self) -> Self = self.wrapping_shl(count as u32);
                shift_right(self, count: Self) -> Self = self.unbounded_shr(count as u32);
                count_ones(self) -> Self = <$type>::count_ones(self) as Self;
                quotient(self, divisor: Self) -> Self = self.checked_div(divisor).unwrap_or(0);
            }
        }
    )*};
}
integers!(u8, i8, u16, i16, u32, i32, i64, i128);

impl Integer for bool {
    const ZERO: Self = false;
    const MIN: Self = false;
    const MAX: Self = true;
    const FITS_I32: bool = true;
    methods! {
        widen(self) -> i128 = self.into();
        wrapped(whole: i128) -> Self = whole != 0;
        truncated(real: f64) -> Self = real != 0.0;
        to_f32(self) -> f32 = self.into();
        to_f64(self) -> f64 = self.into();
    }
}

/// As many whole numbers as a vector of the backend has lanes.
pub struct Wholes<S: Simd, T: Copy>(S::Array<T>);

impl<S: Simd, T: Copy> Clone for Wholes<S, T> {
    #[inline(always)]
    fn clone(&self) -> Self {
        *self
    }
}

impl<S: Simd, T: Copy> Copy for Wholes<S, T> {}

/// Defines operations on vectors, each from an expression over one lane of each argument.
macro_rules! lanewise {
    ($($name:ident($a:ident $(, $b:ident)?) -> $lane:ty = $value:expr;)*) => {$(
        #[inline(always)]
        pub fn $name(self $(, $b: Self)?) -> Wholes<S, $lane> {
            Wholes::from_fn(#[inline(always)] |i| {
                let $a = self.lane(i);
                $(let $b = $b.lane(i);)?
                $value
            })
        }
    )*};
}

impl<S: Simd, T: Integer> Wholes<S, T> {
    #[inline(always)]
    pub(super) fn from_fn(lane: impl Fn(usize) -> T) -> Self {
        const { assert!(size_of::<S::Array<T>>() == S::LANES * size_of::<T>()) };
        let mut lanes = MaybeUninit::<S::Array<T>>::uninit();
        // SAFETY: the array is `LANES` of `T`, and each is written.
        unsafe {
            each!(i < S::LANES => lanes.as_mut_ptr().cast::<T>().add(i).write(lane(i)));
            Self(lanes.assume_init())
        }
    }

    /// The number of lanes is a power of two, so the remainder costs nothing.
    #[inline(always)]
    pub(super) fn lane(&self, i: usize) -> T {
        // SAFETY: the array is `LANES` of `T`.
        unsafe { (&raw const self.0).cast::<T>().add(i % S::LANES).read() }
    }

    #[inline(always)]
    pub fn splat(value: T) -> Self {
        Self::from_fn(
            #[inline(always)]
            |_| value,
        )
    }

    #[inline(always)]
    pub fn wrap<U: Integer>(self) -> Wholes<S, U> {
        Wholes::from_fn(
            #[inline(always)]
            |i| U::wrapped(self.lane(i).widen()),
        )
    }

    #[inline(always)]
    pub fn select(condition: Wholes<S, bool>, yes: Self, no: Self) -> Self {
        Self::from_fn(
            #[inline(always)]
            |i| core::hint::select_unpredictable(condition.lane(i), yes.lane(i), no.lane(i)),
        )
    }

    lanewise! {
        min(a, b) -> T = a.min(b);
        max(a, b) -> T = a.max(b);
        less(a, b) -> bool = a < b;
        less_equal(a, b) -> bool = a <= b;
        equal(a, b) -> bool = a == b;
        not_equal(a, b) -> bool = a != b;
    }

    #[inline(always)]
    fn of_ints(ints: S::I32) -> Self {
        // SAFETY: both are `LANES` of `i32`.
        unsafe { transmute_copy::<_, Wholes<S, i32>>(&ints) }.wrap()
    }

    #[inline(always)]
    fn ints(self, _: S) -> S::I32 {
        // SAFETY: both are `LANES` of `i32`, and the token proves that the CPU has such vectors.
        unsafe { transmute_copy(&self.wrap::<i32>()) }
    }

    #[inline(always)]
    fn reals<V: Real>(self, mut reals: V, convert: impl Fn(T) -> V::Lane) -> V {
        let lanes = simd::lanes(&mut reals);
        each!(i < S::LANES => lanes[i] = convert(self.lane(i)));
        reals
    }

    /// The same numbers, if vectors can convert them with no rounding.
    #[inline(always)]
    fn exactly_as_f64(self, s: S) -> Option<S::F64> {
        if const { T::FITS_I32 } {
            Some(s.int_to_f64(self.ints(s)))
        } else if const { size_of::<T>() <= size_of::<i64>() && S::LANES > 1 } {
            self.wrap::<i64>().small_as_f64(s)
        } else {
            None
        }
    }

    #[inline(always)]
    pub fn to_float<W: Work>(self, s: S) -> W::Vector<S> {
        if const { !T::FITS_I32 }
            && let Some(exact) = self.exactly_as_f64(s)
        {
            return W::from_f64(s, exact);
        }
        match (T::FITS_I32, W::BITS) {
            (true, _) => W::from_int(s, self.ints(s)),
            (false, 32) => W::from_f32(s, self.reals(s.f32(0.0), T::to_f32)),
            (false, _) => W::from_f64(s, self.reals(s.f64(0.0), T::to_f64)),
        }
    }

    #[inline(always)]
    pub fn to_odd<W: Work>(self, s: S) -> W::Vector<S> {
        let odd = match self.exactly_as_f64(s) {
            Some(exact) => exact,
            None => self.reals(
                s.f64(0.0),
                #[inline(always)]
                |whole| crate::types::exact::to_odd(whole.widen()),
            ),
        };
        if W::BITS == 32 { W::from_f32(s, f64::to_odd_f32(s, odd)) } else { W::from_f64(s, odd) }
    }

    #[inline(always)]
    pub fn from_float<W: Work>(s: S, real: W::Vector<S>) -> Self {
        if const { size_of::<T>() <= 2 } {
            let (low, high) = (s.f32(T::MIN.to_f32()), s.f32(T::MAX.to_f32()));
            return Self::of_ints(s.truncate_f32(W::to_odd_f32(s, real).saturate(low, high)));
        }
        if const { T::FITS_I32 && W::BITS == 32 } {
            // `i32::MAX` is no `f32`, so what is above the last one below it takes a select.
            let real = W::to_f32(s, real);
            let limit = s.f32(-(i32::MIN as f32));
            let inside =
                s.truncate_f32(real.saturate(limit.negate(), s.f32(-(i32::MIN as f32).next_up())));
            let whole = S::F32::select(
                limit.less_equal(real),
                s.with_bits(s.i32(i32::MAX)),
                s.with_bits(inside),
            );
            return Self::of_ints(s.bits(whole));
        }
        let mut real = W::to_f64(s, real);
        if T::FITS_I32 {
            return Self::of_ints(
                s.truncate_f64(real.saturate(s.f64(T::MIN.to_f64()), s.f64(T::MAX.to_f64()))),
            );
        }
        let lanes = simd::lanes(&mut real);
        Self::from_fn(
            #[inline(always)]
            |i| T::truncated(lanes[i]),
        )
    }
}

impl<S: Simd, T: Arithmetic> Wholes<S, T> {
    lanewise! {
        add(a, b) -> T = a.add(b);
        sub(a, b) -> T = a.sub(b);
        mul(a, b) -> T = a.mul(b);
        neg(a) -> T = T::ZERO.sub(a);
        abs(a) -> T = if a < T::ZERO { T::ZERO.sub(a) } else { a };
        bit_and(a, b) -> T = a.bit_and(b);
        bit_or(a, b) -> T = a.bit_or(b);
        bit_xor(a, b) -> T = a.bit_xor(b);
        shift_left(a, b) -> T = a.shift_left(b);
        shift_right(a, b) -> T = a.shift_right(b);
        count_ones(a) -> T = a.count_ones();
        quotient(a, b) -> T = a.quotient(b);
    }

    /// The optimizer turns this into a multiplication. It would not find the constant in a vector.
    #[inline(always)]
    pub fn quotient_by_constant(self, divisor: T) -> Self {
        Self::from_fn(
            #[inline(always)]
            |i| self.lane(i).quotient(divisor),
        )
    }

    /// No CPU divides vectors of integers. A quotient of 32-bit numbers in `f64` truncates to the right one.
    #[inline(always)]
    pub fn quotient_by_variable(self, divisor: Self, s: S) -> Self {
        if const { size_of::<T>() > size_of::<i64>() || S::LANES == 1 } {
            return self.quotient(divisor);
        }
        if const { !T::FITS_I32 } {
            return self.wrap::<i64>().long_quotient(divisor.wrap(), s).wrap();
        }
        let [dividend, by] = [s.int_to_f64(self.ints(s)), s.int_to_f64(divisor.ints(s))];
        let zero = Self::splat(T::ZERO);
        Self::select(divisor.equal(zero), zero, Self::of_ints(s.truncate_f64(dividend / by)))
    }

    /// What is left of a truncated quotient, or 0 for a divisor of 0.
    #[inline(always)]
    pub fn remainder(self, divisor: Self, quotient: Self) -> Self {
        let zero = Self::splat(T::ZERO);
        // The least number over -1 overflows, and has no remainder either.
        let is_minus_one = divisor.equal(Self::splat(T::wrapped(-1))).and(divisor.less(zero));
        let is_exact = divisor.equal(zero).or(is_minus_one);
        Self::select(is_exact, zero, self.sub(quotient.mul(divisor)))
    }

    /// A truncated quotient, rounded down.
    #[inline(always)]
    pub fn floor_div(self, divisor: Self, quotient: Self) -> Self {
        let zero = Self::splat(T::ZERO);
        let is_inexact = self.not_equal(quotient.mul(divisor)).and(divisor.not_equal(zero));
        quotient.sub(is_inexact.and(self.bit_xor(divisor).less(zero)).wrap())
    }
}

/// Adding a number within 2^50 to this adds it to the bits too. That converts an `i64`, which few backends can.
const BASE: f64 = (3_u64 << 51) as f64;
const BASE_BITS: i64 = BASE.to_bits() as i64;

impl<S: Simd> Wholes<S, i64> {
    /// The same numbers, if all are within 2^50.
    #[inline(always)]
    fn small_as_f64(self, s: S) -> Option<S::F64> {
        let mut all_bits = 0;
        each!(i < S::LANES => all_bits |= self.lane(i).wrapping_add(1 << 50) as u64);
        let plus_base = self.reals(
            s.f64(0.0),
            #[inline(always)]
            |whole| f64::from_bits(whole.wrapping_add(BASE_BITS) as u64),
        );
        if all_bits >> 51 == 0 { Some(plus_base - s.f64(BASE)) } else { None }
    }

    /// As [`quotient`](Self::quotient), in `f64` if the numbers are small.
    #[inline(always)]
    fn long_quotient(self, divisor: Self, s: S) -> Self {
        let (Some(dividend), Some(by)) = (self.small_as_f64(s), divisor.small_as_f64(s)) else {
            return self.quotient(divisor);
        };
        let mut quotient = (dividend / by).trunc() + s.f64(BASE);
        let lanes = simd::lanes(&mut quotient);
        let quotient = Self::from_fn(
            #[inline(always)]
            |i| (lanes[i].to_bits() as i64).wrapping_sub(BASE_BITS),
        );
        Self::select(divisor.equal(Self::splat(0)), Self::splat(0), quotient)
    }
}

impl<S: Simd> Wholes<S, bool> {
    lanewise! {
        and(a, b) -> bool = a & b;
        or(a, b) -> bool = a | b;
        not(a) -> bool = !a;
    }

    #[inline(always)]
    pub fn to_mask<W: Work>(self, s: S) -> <W::Vector<S> as Real>::Mask {
        let minus_one = Wholes::<S, i32>::splat(0).sub(self.wrap());
        W::from_int(s, minus_one.ints(s)).less(W::constant(s, 0.0, 0.0))
    }

    #[inline(always)]
    pub fn from_mask<W: Work>(s: S, mask: <W::Vector<S> as Real>::Mask) -> Self {
        let number = Real::select(mask, W::constant(s, 1.0, 1.0), W::constant(s, 0.0, 0.0));
        Self::of_ints(s.bits(W::to_f32(s, number)))
    }
}

/// A dtype whose elements are loaded into integer lanes, and stored from them.
pub trait WholeCodec: Codec {
    /// Reads vector number `nth` of a chunk.
    fn load_wholes<S: Simd, T: Integer>(s: S, from: In<Self>, nth: usize) -> Wholes<S, T>;
    /// Writes a chunk of numbers that the dtype holds.
    fn store_wholes<S: Simd, T: Integer>(s: S, to: Out<Self>, chunk: S::Chunk<Wholes<S, T>>);
}

/// Dtypes of whole bytes, whose memory is of one type and whose value is of another.
macro_rules! in_bytes {
    ($($dtype:ty: $memory:ty),*) => {$(
        impl WholeCodec for $dtype {
            #[inline(always)]
            fn load_wholes<S: Simd, T: Integer>(_: S, from: In<Self>, nth: usize) -> Wholes<S, T> {
                from.vector::<Wholes<S, $memory>>(nth).wrap::<Self>().wrap()
            }

            #[inline(always)]
            fn store_wholes<S: Simd, T: Integer>(_: S, to: Out<Self>, chunk: S::Chunk<Wholes<S, T>>) {
                each_vector!(nth of S { to.set(nth, chunk[nth].wrap::<Self>()) });
                // The optimizer would otherwise share all lanes but the first with a like store in another
                // branch, and then find no whole vector to store.
                simd::keep_apart();
            }
        }
    )*};
}
in_bytes!(bool: u8, u8: u8, i8: i8, u16: u16, i16: i16, u32: u32, i32: i32, i64: i64);

macro_rules! in_nibbles {
    ($($dtype:ty),*) => {$(
        impl WholeCodec for $dtype {
            #[inline(always)]
            fn load_wholes<S: Simd, T: Integer>(s: S, from: In<Self>, nth: usize) -> Wholes<S, T> {
                Wholes::of_ints(s.load_ints(from, nth))
            }

            #[inline(always)]
            fn store_wholes<S: Simd, T: Integer>(s: S, to: Out<Self>, chunk: S::Chunk<Wholes<S, T>>) {
                let mut ints = s.chunk(s.i32(0));
                each_vector!(nth of S { ints[nth] = chunk[nth].ints(s) });
                s.store_ints(to, ints);
            }
        }
    )*};
}
in_nibbles!(I4, U4);
