//! ndarray 0.17's arrays and views as operands, with any strides and no copy.

use super::view::{InPlace, Strided, View, ViewMut};
use super::{Dense, Input, Output, Raw, Readable, Writable};
use crate::exec::Options;
use crate::types::layout::Layout;
use crate::types::operand::Flaw;
use crate::{Element, Error, Shape};
use ndarray::{ArrayBase, ArrayRef, ArrayView, ArrayViewMut, Data, DataMut, Dimension};

/// ndarray counts bytes where a 4-bit dtype counts halves, so such arrays are refused.
#[inline]
fn raw<T: Element>(first: *const T, shape: &[usize], strides: &[isize]) -> Raw {
    let shape = Shape::new(shape).ok().filter(|_| T::DTYPE.bits() >= 8);
    let layout = shape.map_or(Layout::line(0), |shape| Layout::strided(shape, strides, 0));
    Raw {
        flaw: shape.is_none().then_some(Flaw::Shape),
        ..Raw::new(first.cast_mut().cast(), T::DTYPE, layout)
    }
}

#[inline]
fn dense<T: Element>(first: *const T, shape: &[usize], is_standard: bool) -> Option<Dense<'_>> {
    let suits = is_standard && shape.len() <= crate::MAX_RANK && T::DTYPE.bits() >= 8;
    suits
        .then(|| Dense::new(first.cast_mut().cast(), T::DTYPE, shape.iter().product(), Some(shape)))
}

macro_rules! arrays {
    ($($shared:ty, $unique:ty $(, where $data:ident)?;)*) => {$(
        // SAFETY: ndarray vouches for the elements that the strides reach.
        unsafe impl<T: Element, D: Dimension $(, $data: Data<Elem = T>)?> Readable for $shared {
            #[inline]
            fn __raw(&self) -> Raw {
                raw(self.as_ptr(), self.shape(), self.strides())
            }

            #[inline]
            fn __dense(&self) -> Option<Dense<'_>> {
                dense(self.as_ptr(), self.shape(), self.is_standard_layout())
            }
        }
        // SAFETY: as above. The elements of a mutable array are distinct, and borrowed uniquely:
        // `as_mut_ptr` unshares them, and so comes before the strides are read.
        unsafe impl<T: Element, D: Dimension $(, $data: DataMut<Elem = T>)?> Writable for $unique {
            #[inline]
            fn __raw_mut(&mut self) -> Raw {
                raw(self.as_mut_ptr(), self.shape(), self.strides())
            }

            #[inline]
            fn __dense_mut(&mut self) -> Option<(Dense<'_>, Options<'_>)> {
                Some((dense(self.as_mut_ptr(), self.shape(), self.is_standard_layout())?, Options::default()))
            }
        }
        #[diagnostic::do_not_recommend]
        impl<T: Element, D: Dimension $(, $data: Data<Elem = T>)?> Input for $shared { type Storage = T; }
        #[diagnostic::do_not_recommend]
        impl<T: Element, D: Dimension $(, $data: DataMut<Elem = T>)?> Output for $unique { type Storage = T; }
    )*};
}
arrays! {
    ArrayView<'_, T, D>, ArrayViewMut<'_, T, D>;
    &ArrayRef<T, D>, &mut ArrayRef<T, D>;
    &ArrayBase<S, D>, &mut ArrayBase<S, D>, where S;
}

macro_rules! conversions {
    ($($array:ident $method:ident => $view:ident,)*) => {$(
        impl<'a, T: Element, D: Dimension> TryFrom<$array<'a, T, D>> for $view<'a, T> {
            type Error = Error;

            #[allow(unused_mut)]
            fn try_from(mut array: $array<'a, T, D>) -> Result<Self, Error> {
                let raw = array.$method();
                raw.check_form()?;
                // SAFETY: the view takes over the array's borrow.
                Ok(unsafe { Strided::over(raw.base, raw.dtype, raw.layout) })
            }
        }
    )*};
}
conversions! {
    ArrayView __raw => View,
    ArrayViewMut __raw_mut => ViewMut,
    ArrayViewMut __raw_mut => InPlace,
}
