//! The primitives that a backend supplies. Everything composite is written once, above them.
//!
//! A value of a [`Simd`] type, or of one of its vector types, proves that the CPU has the
//! instructions, so arithmetic is safe. Every primitive gives the same bits on every backend,
//! within the limits that its documentation states.
//!
//! Kernels work a *chunk* of [`CHUNK`] elements at a time: `VECTORS` vectors of `LANES` lanes.

use crate::types::dtype::sealed::Sealed;
use core::ops::{Add, BitAnd, BitOr, BitXor, Div, IndexMut, Mul, Not, Sub};
use half::f16;

/// Implements binary operators, each from an expression over the two wrapped values.
macro_rules! operators {
    ($type:ident $(<$flag:ident>)?:) => {};
    ($type:ident $(<$flag:ident>)?: $trait:ident $method:ident |$a:ident, $b:ident| $body:expr; $($rest:tt)*) => {
        operators! { $type $(<$flag>)?: $($rest)* }
        impl$(<const $flag: bool>)? core::ops::$trait for $type$(<$flag>)? {
            type Output = Self;
            #[inline(always)]
            #[allow(unused_unsafe, clippy::suspicious_arithmetic_impl)]
            fn $method(self, other: Self) -> Self {
                let ($a, $b) = (self.0, other.0);
                // SAFETY: `self` proves that the CPU has the instructions.
                Self(unsafe { $body })
            }
        }
    };
}

/// Defines `out_of_line` with the features of a backend, or of the extension that the token proves.
macro_rules! out_of_line {
    ($backend:ident $(, $extension:ident if $is_proved:expr)*) => {
        #[inline(always)]
        fn out_of_line<T>(self, work: impl FnOnce() -> T) -> T {
            $(if const { $is_proved } {
                return out_of_line!(@call $extension work);
            })*
            out_of_line!(@call $backend work)
        }
    };
    (@call $features:ident $work:ident) => {{
        crate::__with_features! { $features
            #[inline(never)]
            unsafe fn run<T>(work: impl FnOnce() -> T) -> T {
                work()
            }
        }
        // SAFETY: `self` proves that the CPU has the features.
        unsafe { run($work) }
    }};
}

/// Defines primitives that touch no memory, each from an expression over intrinsics.
macro_rules! primitives {
    ($(fn $name:ident($($parameters:tt)*) -> $result:ty $body:block)*) => {$(
        #[inline(always)]
        #[allow(unused_unsafe)]
        fn $name($($parameters)*) -> $result {
            // SAFETY: the first parameter proves that the CPU has the instructions.
            unsafe { $body }
        }
    )*};
}

/// Runs a block once for each vector of a chunk.
///
/// A `while` loop reaches the optimizer as far less code than a `for` loop over a range, and every
/// variant of every kernel pays for that code.
macro_rules! each_vector {
    ($nth:ident of $simd:ident $body:block) => {{
        let mut $nth = 0;
        while $nth < $simd::VECTORS {
            $body
            $nth += 1;
        }
    }};
}

/// Loops over constant bounds, which the optimizer unrolls so that arrays stay in registers.
macro_rules! each {
    ($i:ident < $end:expr $(, $j:ident < $inner:expr)? => $body:expr) => {{
        let mut $i = 0;
        while $i < $end {
            each!(@inner $($j < $inner)? => $body);
            $i += 1;
        }
    }};
    (@inner => $body:expr) => { $body };
    (@inner $j:ident < $end:expr => $body:expr) => { each!($j < $end => $body) };
}

#[macro_use]
mod dispatch;

#[cfg(all(target_arch = "x86_64", target_feature = "sse2"))]
pub mod avx2;
#[cfg(all(target_arch = "x86_64", target_feature = "sse2"))]
pub mod avx512;
mod chunk;
pub(crate) mod fused;
pub(crate) mod minifloat;
#[cfg(all(target_arch = "aarch64", target_feature = "neon"))]
pub mod neon;
#[allow(dead_code, reason = "targets with only the scalar backend have no use for it")]
mod pair;
mod ramp;
mod routine;
pub mod scalar;
#[cfg(all(target_arch = "wasm32", target_feature = "simd128"))]
pub mod simd128;
#[cfg(all(test, feature = "std"))]
mod tests;
#[cfg(any(
    all(target_arch = "x86_64", target_feature = "sse2"),
    all(target_arch = "aarch64", target_feature = "neon")
))]
pub mod twice;

pub use chunk::{In, Out, Tail, Width};
pub(crate) use dispatch::tokens;
pub use ramp::Ramp;
pub use routine::RoutineSimd;
pub(crate) use tokens::BACKENDS;

/// The elements in a chunk, on every backend.
pub const CHUNK: usize = 32;

/// A truth value for each lane.
pub trait Mask: Copy + BitAnd<Output = Self> + BitOr<Output = Self> + Not<Output = Self> {
    /// Whether any lane is true.
    fn any(self) -> bool;
}

/// A vector of `f32` or `f64`. Each operation rounds once, to even.
pub trait Real:
    Copy
    + Add<Output = Self>
    + Sub<Output = Self>
    + Mul<Output = Self>
    + Div<Output = Self>
    + BitAnd<Output = Self>
    + BitOr<Output = Self>
    + BitXor<Output = Self>
{
    /// What comparisons give.
    type Mask: Mask;
    /// The type of one lane.
    type Lane: Copy;
    /// The greatest value below one half.
    const BELOW_HALF: f64;

    /// A vector of the same type with `value` in each lane.
    fn with(self, value: f64) -> Self;
    /// `self * b + c`.
    fn fma(self, b: Self, c: Self) -> Self;
    /// `c - self * b`.
    fn fnma(self, b: Self, c: Self) -> Self;
    /// The square root.
    fn sqrt(self) -> Self;
    /// Rounds down.
    fn floor(self) -> Self;
    /// Rounds up.
    fn ceil(self) -> Self;
    /// Rounds toward zero.
    fn trunc(self) -> Self;
    /// Rounds to nearest, ties to even.
    fn round(self) -> Self;
    /// The lesser: NaN wins, and -0 is less than +0.
    fn min(self, other: Self) -> Self;
    /// The greater: NaN wins, and -0 is less than +0.
    fn max(self, other: Self) -> Self;
    /// A cheaper [`min`](Self::min) for a `limit` that is not NaN. Of two zeros it gives either.
    fn at_most(self, limit: Self) -> Self;
    /// A cheaper [`max`](Self::max) for a `limit` that is not NaN. Of two zeros it gives either.
    fn at_least(self, limit: Self) -> Self;
    /// `self < other`.
    fn less(self, other: Self) -> Self::Mask;
    /// `self <= other`.
    fn less_equal(self, other: Self) -> Self::Mask;
    /// `self == other`.
    fn equal(self, other: Self) -> Self::Mask;
    /// `yes` where `mask` is true, and `no` elsewhere.
    fn select(mask: Self::Mask, yes: Self, no: Self) -> Self;
    /// True in each lane whose bit is set, from the lowest.
    fn lanes_in(self, bits: u32) -> Self::Mask;
    /// Exchanges each lane `i` with lane `i ^ distance`, for a power of two below their number.
    fn swap_lanes(self, distance: usize) -> Self;

    /// The first lane.
    #[inline(always)]
    fn first(self) -> Self::Lane {
        // SAFETY: every vector type is laid out as an array of its lanes.
        unsafe { (&raw const self).cast::<Self::Lane>().read() }
    }

    /// Flips the sign.
    #[inline(always)]
    fn negate(self) -> Self {
        self ^ self.with(-0.0)
    }

    /// Clears the sign.
    #[inline(always)]
    fn abs(self) -> Self {
        self ^ (self & self.with(-0.0))
    }

    /// The magnitude of `self` with the sign of `sign`.
    #[inline(always)]
    fn copysign(self, sign: Self) -> Self {
        self.abs() | (sign & self.with(-0.0))
    }

    /// As [`copysign`](Self::copysign), with NaN as positive: CPUs differ in the sign of a new NaN.
    #[inline(always)]
    fn with_sign_of(self, sign: Self) -> Self {
        self.copysign(Self::select(sign.equal(sign), sign, self.with(0.0)))
    }

    /// Rounds to nearest, ties away from zero.
    #[inline(always)]
    fn round_away(self) -> Self {
        (self + self.with(Self::BELOW_HALF).copysign(self)).trunc()
    }

    /// True in the lanes that hold NaN.
    #[inline(always)]
    fn is_nan(self) -> Self::Mask {
        !self.equal(self)
    }

    /// Limits each lane to `low..=high`, with NaN as zero.
    #[inline(always)]
    fn saturate(self, low: Self, high: Self) -> Self {
        Self::select(self.equal(self), self, self.with(0.0)).at_least(low).at_most(high)
    }
}

/// A vector of `i32`. Arithmetic wraps.
pub trait Int:
    Copy
    + Add<Output = Self>
    + Sub<Output = Self>
    + Mul<Output = Self>
    + BitAnd<Output = Self>
    + BitOr<Output = Self>
    + BitXor<Output = Self>
{
    /// Shifts left by fewer than 32 bits.
    fn shift_left(self, bits: u32) -> Self;
    /// Shifts right by fewer than 32 bits, bringing in zeros.
    fn shift_right(self, bits: u32) -> Self;
    /// The lesser, signed.
    fn min(self, other: Self) -> Self;
    /// The greater, signed.
    fn max(self, other: Self) -> Self;
    /// The greater, unsigned.
    fn max_unsigned(self, other: Self) -> Self;
    /// Whether any lane is greater than `limit`.
    fn any_above(self, limit: i32) -> bool;
}

/// A backend, as tile functions use it.
pub trait Simd: Sealed + Copy + 'static {
    /// The lanes in a vector.
    const LANES: usize;
    /// The vectors in a chunk.
    const VECTORS: usize = CHUNK / Self::LANES;
    /// Whether [`try_store_rounded`](Self::try_store_rounded) can succeed, and `fma` is cheap.
    const FAST_ROUNDING: bool = true;

    /// How many chunks of sums fit the registers with room to spare.
    const SIDE_BY_SIDE: usize = 2;
    /// How many chunks take each tap of a window together. Its partial sums need three times their
    /// registers, so only AVX-512 has room for several.
    const WINDOWS_SIDE_BY_SIDE: usize = 1;

    /// The same backend, with vectors of one register.
    type Native: Simd;
    /// `LANES` of `f32`.
    type F32: Real<Lane = f32>;
    /// `LANES` of `f64`.
    type F64: Real<Lane = f64>;
    /// `LANES` of `i32`.
    type I32: Int;
    /// An array of `LANES`, or arrays of those.
    type Array<T: Copy>: Copy;
    /// An array of `VECTORS`.
    type Chunk<T: Copy>: Copy + IndexMut<usize, Output = T>;

    /// The token of that.
    #[inline(always)]
    fn native(self) -> Self::Native {
        // SAFETY: it needs the same features.
        unsafe { assume() }
    }

    /// Hides a loop's counter from the optimizer. A chunk is wide enough that unrolling gains nothing,
    /// and costs both code and time on short rows.
    #[inline(always)]
    #[allow(unused_mut)]
    fn opaque(self, mut counter: usize) -> usize {
        #[cfg(all(any(target_arch = "x86_64", target_arch = "aarch64"), not(miri)))]
        // SAFETY: there is no instruction.
        unsafe {
            core::arch::asm!("/* {0} */", inout(reg) counter, options(pure, nomem, nostack, preserves_flags));
        }
        counter
    }

    /// Keeps the optimizer from moving the work for `v` past that of a later call.
    ///
    /// It may otherwise finish a long chain for one register before it starts that of the next. Only `avx2` has so few
    /// registers that this counts.
    #[inline(always)]
    fn in_turn(self, v: Self::F32) -> Self::F32 {
        v
    }

    /// `v * 2^n` for a whole `n`, rounded once, if that is one instruction.
    #[inline(always)]
    fn try_scale(self, _v: Self::F32, _n: Self::F32) -> Option<Self::F32> {
        None
    }

    /// Runs `work` in a function of its own, which every caller with the same closure shares.
    fn out_of_line<T>(self, work: impl FnOnce() -> T) -> T;
    /// A chunk with `vector` in each place.
    fn chunk<T: Copy>(self, vector: T) -> Self::Chunk<T>;
    /// `value` in each lane.
    fn f32(self, value: f32) -> Self::F32;
    /// `value` in each lane.
    fn f64(self, value: f64) -> Self::F64;
    /// `value` in each lane.
    fn i32(self, value: i32) -> Self::I32;

    /// `a < b`, signed.
    fn int_less(self, a: Self::I32, b: Self::I32) -> <Self::F32 as Real>::Mask;
    /// The bits of floats.
    fn bits(self, v: Self::F32) -> Self::I32;
    /// The floats with these bits.
    fn with_bits(self, v: Self::I32) -> Self::F32;
    /// Converts, rounding to even.
    fn int_to_f32(self, v: Self::I32) -> Self::F32;
    /// Converts exactly.
    fn int_to_f64(self, v: Self::I32) -> Self::F64;
    /// Converts exactly.
    fn widen(self, v: Self::F32) -> Self::F64;
    /// Converts, rounding to even.
    fn narrow(self, v: Self::F64) -> Self::F32;
    /// Rounds to even. A lane that is NaN, or above 2^22 in size, gives any value.
    fn round_f32(self, v: Self::F32) -> Self::I32;
    /// Rounds toward zero. A lane that is NaN or out of range gives any value.
    fn truncate_f32(self, v: Self::F32) -> Self::I32;
    /// Rounds toward zero. A lane that is NaN or out of range gives any value.
    fn truncate_f64(self, v: Self::F64) -> Self::I32;

    /// Reads vector number `nth` of a chunk of integers of 4, 8, 16 or 32 bits.
    fn load_ints<D: Width>(self, from: In<D>, nth: usize) -> Self::I32;
    /// Writes a chunk as integers of 4, 8 or 16 bits, saturating.
    fn store_ints<D: Width>(self, to: Out<D>, v: Self::Chunk<Self::I32>);
    /// Writes `saturate(round(v) + zero)` as integers of 4 or 8 bits, where `zero` is at most
    /// 255 in size. It may instead write nothing and return false, and does unless every lane is
    /// finite: a product that overflowed may have the wrong sign.
    #[inline(always)]
    fn try_store_rounded<D: Width>(
        self,
        _to: Out<D>,
        _v: Self::Chunk<Self::F32>,
        _zero: i32,
    ) -> bool {
        false
    }
    /// Reads a vector of `f16`.
    fn load_f16(self, from: In<f16>, nth: usize) -> Self::F32;
    /// Writes a vector as `f16`, rounding to even.
    fn store_f16(self, to: Out<f16>, nth: usize, v: Self::F32);

    /// Fills the spare chunk with the elements, and then zeros.
    #[inline(always)]
    fn load_tail<D: Width>(self, tail: Tail<D>) {
        tail.copy_in();
    }

    /// Writes the elements from the spare chunk.
    #[inline(always)]
    fn store_tail<D: Width>(self, tail: Tail<D>) {
        tail.copy_out();
    }

    /// Adds each eight bytes to one of the sums.
    #[inline(always)]
    fn add_bytes_by_eights(
        self,
        mut sums: [u64; CHUNK / 8],
        bytes: [u8; CHUNK],
    ) -> [u64; CHUNK / 8] {
        each!(i < CHUNK / 8 => sums[i] += u64::from(bytes[8 * i..][..8].iter().map(|&byte| u16::from(byte)).sum::<u16>()));
        sums
    }

    /// Hints that `address`, which need not be valid, will soon be read.
    #[inline(always)]
    fn prefetch(self, _address: *const u8) {}

    /// The same for one that will be read in a while.
    #[inline(always)]
    fn prefetch_far(self, _address: *const u8) {}
}

/// The token of a backend.
///
/// # Safety
/// The CPU must have every feature that the backend uses.
#[inline(always)]
pub unsafe fn assume<S: Simd>() -> S {
    // SAFETY: a token has no bytes.
    unsafe { core::mem::zeroed() }
}

/// Reads vector number `nth` of an array of its lanes.
///
/// # Safety
/// `from` must be readable that far, and `V` a vector type of the backend.
#[inline(always)]
pub unsafe fn load<S: Simd, V: Copy>(_: S, from: *const u8, nth: usize) -> V {
    // SAFETY: the caller vouches for the bytes, and any bits are a valid vector.
    unsafe { from.cast::<V>().add(nth).read_unaligned() }
}

/// Writes vector number `nth` of an array of its lanes.
///
/// # Safety
/// `to` must be writable that far.
#[inline(always)]
pub unsafe fn store<V: Copy>(to: *mut u8, nth: usize, v: V) {
    // SAFETY: the caller vouches for the bytes.
    unsafe { to.cast::<V>().add(nth).write_unaligned(v) }
}

/// Applies a scalar function to each lane.
#[inline(always)]
pub fn each_lane<V: Real>(mut v: V, function: fn(V::Lane) -> V::Lane) -> V {
    apply(lanes(&mut v), function);
    v
}

/// The lanes of a vector.
#[inline(always)]
pub fn lanes<V: Real>(v: &mut V) -> &mut [V::Lane] {
    // SAFETY: every vector type is laid out as an array of its lanes.
    unsafe {
        core::slice::from_raw_parts_mut(
            core::ptr::from_mut(v).cast(),
            size_of::<V>() / size_of::<V::Lane>(),
        )
    }
}

#[inline(never)]
fn apply<T: Copy>(lanes: &mut [T], function: fn(T) -> T) {
    for lane in lanes {
        *lane = function(*lane);
    }
}

/// Makes the optimizer compute an address where it is written. It would move the step of a loop past
/// the test that ends it, which takes a second jump. Other targets prefetch nothing, and must be free to drop the address.
#[inline(always)]
#[allow(unused_mut, clippy::pointers_in_nomem_asm_block)]
pub fn settled(mut address: *const u8) -> *const u8 {
    #[cfg(all(target_arch = "x86_64", not(miri)))]
    // SAFETY: there is no instruction.
    unsafe {
        core::arch::asm!("/* {0} */", inout(reg) address, options(nomem, nostack, preserves_flags));
    }
    address
}

/// Keeps the optimizer from merging the code before this with the end of another branch.
#[inline(always)]
pub fn keep_apart() {
    #[cfg(all(any(target_arch = "x86_64", target_arch = "aarch64"), not(miri)))]
    // SAFETY: there is no instruction.
    unsafe {
        core::arch::asm!("", options(nomem, nostack, preserves_flags));
    }
}

/// Marks a branch as rare, so that the other one gets the registers.
#[cold]
#[inline(always)]
pub fn rarely() {}
