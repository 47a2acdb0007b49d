//! Views: borrowed data with an offset, a shape and signed strides.

use super::{Dense, Input, Output, Raw, Readable, Writable, elements_in};
use crate::exec::Options;
use crate::marker::{Dyn, Read, ReadWrite, Write};
use crate::types::layout::{Layout, resolve_axis};
use crate::{Dtype, Element, Error, Shape};
use core::fmt;
use core::marker::PhantomData;
use core::mem::MaybeUninit;
use core::ops::{Bound, RangeBounds};

/// What [`View`], [`ViewMut`] and [`InPlace`] share. `A` says whether kernels read or write it.
///
/// Offsets and strides count elements, 4-bit ones too. A negative axis counts from the end.
#[must_use]
pub struct Strided<'a, T, A> {
    base: *mut u8,
    dtype: Dtype,
    layout: Layout,
    borrow: PhantomData<(&'a (), T, A)>,
}

/// A tensor for kernels to read.
///
/// ```
/// use kernelsmith::{View, ViewMut, ops};
///
/// let x = View::new(&[1_u8, 2, 3, 4, 5, 6], &[2, 3])?;
/// let mut y = [0.0_f32; 4];
/// ops::cast(x.slice(1, 1..)?.permute(&[1, 0])?, ViewMut::new(&mut y, &[2, 2])?)?;
/// assert_eq!(y, [2.0, 5.0, 3.0, 6.0]);
/// # Ok::<(), kernelsmith::Error>(())
/// ```
pub type View<'a, T> = Strided<'a, T, Read>;

/// A tensor for kernels to write.
pub type ViewMut<'a, T> = Strided<'a, T, Write>;

/// A tensor that can be both an input and an output of one call.
///
/// Like a `&Cell`, it can be copied but stays on its thread, so a call with one uses only an
/// [`InPlacePool`](crate::InPlacePool). A call is refused unless it reads each element
/// only to compute the result at that same place.
///
/// ```
/// use kernelsmith::{InPlace, kernel};
///
/// kernel! { fn double(x: f32) -> f32 { x + x } }
///
/// let mut data = [1.0_f32, 2.0];
/// let x = InPlace::from(&mut data[..]);
/// double(x, x)?;
/// assert_eq!(data, [2.0, 4.0]);
/// # Ok::<(), kernelsmith::Error>(())
/// ```
pub type InPlace<'a, T> = Strided<'a, T, ReadWrite>;

// SAFETY: a `View` is a shared borrow of plain data.
unsafe impl<T> Send for View<'_, T> {}
// SAFETY: as above.
unsafe impl<T> Sync for View<'_, T> {}
// SAFETY: a `ViewMut` is a unique borrow of plain data.
unsafe impl<T> Send for ViewMut<'_, T> {}
// SAFETY: a shared `ViewMut` gives no access to the data.
unsafe impl<T> Sync for ViewMut<'_, T> {}

impl<T, A> Strided<'_, T, A> {
    /// # Safety
    /// The elements must be borrowed as `A` says for the view's lifetime, and be of type `T`.
    #[inline]
    pub(super) unsafe fn over(base: *mut u8, dtype: Dtype, layout: Layout) -> Self {
        Self { base, dtype, layout, borrow: PhantomData }
    }

    /// # Safety
    /// As [`over`](Self::over), for `bytes` bytes.
    #[inline]
    unsafe fn dense(
        base: *const u8,
        bytes: usize,
        dtype: Dtype,
        shape: &[usize],
    ) -> Result<Self, Error> {
        let layout = Layout::dense(Shape::new(shape)?);
        let needed = dtype.bytes_for(layout.elements);
        ensure!(
            needed == bytes,
            Shape,
            "the shape has {} elements, in {} bytes, but the data has {} bytes",
            layout.elements,
            needed,
            bytes
        );
        // SAFETY: the layout covers exactly the bytes.
        Ok(unsafe { Self::over(base.cast_mut(), dtype, layout) })
    }

    #[inline]
    fn to_raw(&self) -> Raw {
        Raw::new(self.base, self.dtype, self.layout)
    }

    /// The type of the elements.
    #[must_use]
    pub fn dtype(&self) -> Dtype {
        self.dtype
    }

    /// The lengths of the axes.
    #[must_use]
    pub fn shape(&self) -> &[usize] {
        &self.layout.shape
    }

    /// The distance between neighbours along each axis.
    #[must_use]
    pub fn strides(&self) -> &[isize] {
        &self.layout.strides[..self.shape().len()]
    }

    /// Keeps a range of positions along an axis.
    ///
    /// # Errors
    /// If the axis or the range is out of bounds.
    pub fn slice(self, axis: isize, range: impl RangeBounds<usize>) -> Result<Self, Error> {
        let axis = resolve_axis(axis, self.shape().len())?;
        let start = match range.start_bound() {
            Bound::Included(&start) => start,
            Bound::Excluded(&start) => start.saturating_add(1),
            Bound::Unbounded => 0,
        };
        let end = match range.end_bound() {
            Bound::Included(&end) => end.saturating_add(1),
            Bound::Excluded(&end) => end,
            Bound::Unbounded => self.shape()[axis],
        };
        Ok(Self { layout: self.layout.slice(axis, start..end, 1)?, ..self })
    }

    /// Keeps every `step`th position along an axis, from the first.
    ///
    /// # Errors
    /// If the axis is out of bounds, or `step` is 0.
    pub fn step_by(self, axis: isize, step: usize) -> Result<Self, Error> {
        let axis = resolve_axis(axis, self.shape().len())?;
        Ok(Self { layout: self.layout.slice(axis, 0..self.shape()[axis], step)?, ..self })
    }

    /// Reverses the order along an axis.
    ///
    /// # Errors
    /// If the axis is out of bounds.
    pub fn reverse(self, axis: isize) -> Result<Self, Error> {
        Ok(Self { layout: self.layout.reverse(resolve_axis(axis, self.shape().len())?), ..self })
    }

    /// Reorders the axes: axis `i` of the result is axis `order[i]` of this view.
    ///
    /// # Errors
    /// Unless `order` lists each axis once.
    pub fn permute(self, order: &[isize]) -> Result<Self, Error> {
        Ok(Self { layout: self.layout.permute(order)?, ..self })
    }

    /// Gives the same elements, in row-major order, another shape. One length may be -1, and is
    /// then inferred.
    ///
    /// # Errors
    /// [`Shape`](crate::ErrorKind::Shape) if the number of elements differs, and
    /// [`Layout`](crate::ErrorKind::Layout) if only a copy could have that shape.
    pub fn reshape(self, shape: &[isize]) -> Result<Self, Error> {
        Ok(Self {
            layout: self.layout.reshaped(Shape::inferred(shape, self.layout.elements)?)?,
            ..self
        })
    }
}

macro_rules! constructors {
    ($view:ident, $pointer:ident, writes $writes:literal, $($mut:ident)?) => {
        impl<'a, T: Element> $view<'a, T> {
            /// A dense, row-major view of all of `data`.
            ///
            /// # Errors
            /// If the shape does not cover exactly the data.
            #[inline]
            pub fn new(data: &'a $($mut)? [T], shape: &[usize]) -> Result<Self, Error> {
                let bytes = size_of_val(data);
                // SAFETY: the view takes over the borrow.
                unsafe { Self::dense(data.$pointer().cast(), bytes, T::DTYPE, shape) }
            }

            /// A dense, row-major view of native-endian bytes, which need no alignment.
            ///
            /// # Errors
            /// If the shape does not cover exactly the bytes.
            pub fn from_bytes(bytes: &'a $($mut)? [u8], shape: &[usize]) -> Result<Self, Error> {
                let len = bytes.len();
                // SAFETY: the view takes over the borrow, and kernels accept any bytes as any dtype.
                unsafe { Self::dense(bytes.$pointer(), len, T::DTYPE, shape) }
            }
        }

        impl<'a> $view<'a, Dyn> {
            /// As [`from_bytes`](Self::from_bytes), with a dtype learned at run time.
            ///
            /// # Errors
            /// If the shape does not cover exactly the bytes.
            pub fn from_dtype(dtype: Dtype, bytes: &'a $($mut)? [u8], shape: &[usize]) -> Result<Self, Error> {
                let len = bytes.len();
                // SAFETY: as in `from_bytes`.
                unsafe { Self::dense(bytes.$pointer(), len, dtype, shape) }
            }
        }

        impl<T> $view<'_, T> {
            /// Lays an offset, a shape and strides over the elements of a dense view.
            ///
            /// # Errors
            /// If this view is not dense, or an element would lie outside it. Unless the view is
            /// read-only, also if an axis does not step over all those with smaller strides.
            pub fn with_layout(self, offset: usize, shape: &[usize], strides: &[isize]) -> Result<Self, Error> {
                let layout = self.layout.restride(offset, shape, strides)?;
                ensure!(!$writes || layout.is_nested(), Overlap, "the strides of a writable view must keep its elements apart");
                Ok(Self { layout, ..self })
            }
        }

        impl<'a, T: Element, const N: usize> From<&'a $($mut)? [T; N]> for $view<'a, T> {
            #[inline]
            fn from(data: &'a $($mut)? [T; N]) -> Self {
                Self::from(& $($mut)? data[..])
            }
        }

        #[cfg(feature = "alloc")]
        impl<'a, T: Element> From<&'a $($mut)? alloc::vec::Vec<T>> for $view<'a, T> {
            #[inline]
            fn from(data: &'a $($mut)? alloc::vec::Vec<T>) -> Self {
                Self::from(& $($mut)? data[..])
            }
        }

        impl<'a, T: Element> From<&'a $($mut)? [T]> for $view<'a, T> {
            #[inline]
            fn from(data: &'a $($mut)? [T]) -> Self {
                let layout = Layout::line(elements_in::<T>(data.len()));
                // SAFETY: the view takes over the borrow.
                unsafe { Self::over(data.$pointer() as *mut u8, T::DTYPE, layout) }
            }
        }
    };
}
constructors!(View, as_ptr, writes false,);
constructors!(ViewMut, as_mut_ptr, writes true, mut);
constructors!(InPlace, as_mut_ptr, writes true, mut);

impl<T> View<'_, T> {
    /// Repeats the view to fill `shape`, by NumPy's rules.
    ///
    /// # Errors
    /// If a length is neither 1 nor that of `shape`.
    pub fn broadcast(self, shape: &[usize]) -> Result<Self, Error> {
        Ok(Self { layout: self.layout.broadcast(shape)?, ..self })
    }
}

impl<'a, T: Element> ViewMut<'a, T> {
    /// A dense, row-major view of memory that holds nothing yet. A call that succeeds initializes
    /// every element of its outputs.
    ///
    /// # Errors
    /// If the shape does not cover exactly the data, or the dtype has 4 bits: a store then reads
    /// the other half of its byte.
    pub fn uninit(data: &'a mut [MaybeUninit<T>], shape: &[usize]) -> Result<Self, Error> {
        ensure!(T::DTYPE.bits() >= 8, Unsupported, "a {} output must be initialized", T::DTYPE);
        let bytes = size_of_val(data);
        // SAFETY: the view takes over the borrow, and a call reads whole bytes of an output only after writing them.
        unsafe { Self::dense(data.as_mut_ptr().cast(), bytes, T::DTYPE, shape) }
    }
}

impl<T> ViewMut<'_, T> {
    /// A view of the same elements for one call, after which this one can be used again.
    pub fn reborrow(&mut self) -> ViewMut<'_, T> {
        Strided { ..*self }
    }
}

macro_rules! readable {
    ($($view:ident, may alias $may_alias:literal;)*) => {$(
        impl<T> Clone for $view<'_, T> {
            fn clone(&self) -> Self { *self }
        }
        impl<T> Copy for $view<'_, T> {}
        // SAFETY: the view borrows the elements.
        unsafe impl<T> Readable for $view<'_, T> {
            #[inline]
            fn __raw(&self) -> Raw { Raw { may_alias: $may_alias, ..self.to_raw() } }
            #[inline]
            fn __dense(&self) -> Option<Dense<'_>> { Dense::of(self.base, self.dtype, &self.layout, $may_alias) }
        }
        #[diagnostic::do_not_recommend]
        impl<T> Input for $view<'_, T> { type Storage = T; }
    )*};
}
readable!(View, may alias false; InPlace, may alias true;);

macro_rules! writable {
    ($($view:ident, may alias $may_alias:literal;)*) => {$(
        // SAFETY: the view borrows the elements, which are distinct. Only an `InPlace` has copies.
        unsafe impl<T> Writable for $view<'_, T> {
            #[inline]
            fn __raw_mut(&mut self) -> Raw { Raw { may_alias: $may_alias, ..self.to_raw() } }
            #[inline]
            fn __dense_mut(&mut self) -> Option<(Dense<'_>, Options<'_>)> {
                Some((Dense::of(self.base, self.dtype, &self.layout, $may_alias)?, Options::default()))
            }
        }
        #[diagnostic::do_not_recommend]
        impl<T> Output for $view<'_, T> { type Storage = T; }
    )*};
}
writable!(ViewMut, may alias false; InPlace, may alias true;);

impl<T, A> fmt::Debug for Strided<'_, T, A> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{:?} with strides {:?}", self.dtype, self.shape(), self.strides())
    }
}
