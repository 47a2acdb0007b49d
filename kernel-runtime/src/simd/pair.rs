//! Two registers of `f64` as one vector, with as many lanes as one register of `f32`.

use super::{Mask, Real};

/// The low lanes, then the high ones.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Pair<T>(pub(super) T, pub(super) T);

macro_rules! pair_operators {
    ($($trait:ident $method:ident),*) => {$(
        impl<T: core::ops::$trait<Output = T>> core::ops::$trait for Pair<T> {
            type Output = Self;
            #[inline(always)]
            fn $method(self, other: Self) -> Self {
                Self(self.0.$method(other.0), self.1.$method(other.1))
            }
        }
    )*};
}
pair_operators!(Add add, Sub sub, Mul mul, Div div, BitAnd bitand, BitOr bitor, BitXor bitxor);

macro_rules! on_both {
    ($($method:ident($($argument:ident),*) -> $result:ty;)*) => {$(
        #[inline(always)]
        fn $method(self $(, $argument: Self)*) -> $result {
            Pair(self.0.$method($($argument.0),*), self.1.$method($($argument.1),*))
        }
    )*};
}

impl<T: Mask> core::ops::Not for Pair<T> {
    type Output = Self;
    on_both!(not() -> Self;);
}

impl<T: Mask> Mask for Pair<T> {
    #[inline(always)]
    fn any(self) -> bool {
        (self.0 | self.1).any()
    }
}

impl<T: Real> Real for Pair<T> {
    type Mask = Pair<T::Mask>;
    type Lane = T::Lane;
    const BELOW_HALF: f64 = T::BELOW_HALF;

    on_both! {
        fma(b, c) -> Self;
        fnma(b, c) -> Self;
        sqrt() -> Self;
        floor() -> Self;
        ceil() -> Self;
        trunc() -> Self;
        round() -> Self;
        min(other) -> Self;
        max(other) -> Self;
        at_most(limit) -> Self;
        at_least(limit) -> Self;
        less(other) -> Self::Mask;
        less_equal(other) -> Self::Mask;
        equal(other) -> Self::Mask;
    }

    #[inline(always)]
    fn with(self, value: f64) -> Self {
        Self(self.0.with(value), self.1.with(value))
    }

    #[inline(always)]
    fn lanes_in(self, bits: u32) -> Self::Mask {
        Pair(
            self.0.lanes_in(bits),
            self.1.lanes_in(bits >> (size_of::<T>() / size_of::<T::Lane>())),
        )
    }

    #[inline(always)]
    fn swap_lanes(self, distance: usize) -> Self {
        if distance * size_of::<T::Lane>() == size_of::<T>() {
            Self(self.1, self.0)
        } else {
            Self(self.0.swap_lanes(distance), self.1.swap_lanes(distance))
        }
    }

    #[inline(always)]
    fn select(mask: Self::Mask, yes: Self, no: Self) -> Self {
        Self(T::select(mask.0, yes.0, no.0), T::select(mask.1, yes.1, no.1))
    }
}
