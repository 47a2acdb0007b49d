//! What a kernel can be called on.

pub(crate) mod blocks;
#[cfg(feature = "ndarray-0_17")]
mod ndarray;
pub(crate) mod options;
pub(crate) mod quantized;
pub(crate) mod view;

use crate::exec::Options;
use crate::types::operand::Dense;
use crate::types::{Layout, Raw};
use crate::{Element, Storage};
use core::marker::PhantomData;

#[inline]
fn raw_of_slice<T: Element>(data: *const T, len: usize) -> Raw {
    Raw::new(data.cast_mut().cast(), T::DTYPE, Layout::line(elements_in::<T>(len)))
}

/// The elements in `len` values of `T`, as far as offsets can count them.
#[inline]
fn elements_in<T: Element>(len: usize) -> usize {
    if T::DTYPE.bits() == 4 { (2 * len).min(isize::MAX as usize) } else { len }
}

/// The hidden half of [`Input`].
///
/// # Safety
/// The memory that `__raw` describes must stay readable for as long as the type's lifetimes allow.
pub unsafe trait Readable {
    /// The operand.
    fn __raw(&self) -> Raw;

    /// The operand again, if it is dense. This is much cheaper to make.
    #[inline]
    fn __dense(&self) -> Option<Dense<'_>> {
        None
    }
}

/// The hidden half of [`Output`].
///
/// # Safety
/// The memory that `__raw_mut` describes must stay writable for as long as the type's lifetimes
/// allow, no two of its elements may coincide, and it must say if it may alias.
pub unsafe trait Writable {
    /// The operand.
    fn __raw_mut(&mut self) -> Raw;

    /// The operand again, if it is dense, with its options.
    fn __dense_mut(&mut self) -> Option<(Dense<'_>, Options<'_>)>;

    /// How the call is to run.
    #[inline]
    fn __options(&self) -> Options<'_> {
        Options::default()
    }
}

/// What a kernel can read: a slice, an array, a `Vec` or an ndarray by reference, a
/// [`View`](crate::View), one of those as [`Quantized`](crate::Quantized) codes, or [`Blocks`](crate::Blocks).
///
/// The trait is sealed.
#[diagnostic::on_unimplemented(
    message = "a kernel cannot read `{Self}`",
    note = "an input is a slice, a `View` or an ndarray view, such as `&x[..]`, or `affine(&x[..], scale, zero_point)`",
    note = "a single number is `View::new(&[x], &[])?`"
)]
pub trait Input: Readable {
    /// An [`Element`], a [`Quant`](crate::marker::Quant) of one, or a [`BlockFormat`](crate::BlockFormat).
    type Storage;
}

/// What a kernel can write: a slice, an array, a `Vec` or an ndarray by mutable reference, a
/// [`ViewMut`](crate::ViewMut), one of those as [`Quantized`](crate::Quantized) codes, or [`BlocksMut`](crate::BlocksMut).
///
/// The trait is sealed.
#[diagnostic::on_unimplemented(
    message = "a kernel cannot write to `{Self}`",
    note = "an output is a mutable slice, a `ViewMut` or a mutable ndarray view, such as `&mut y[..]`, or `affine(&mut y[..], scale, zero_point)`"
)]
pub trait Output: Writable {
    /// An [`Element`], a [`Quant`](crate::marker::Quant) of one, or a [`BlockFormat`](crate::BlockFormat).
    type Storage;
}

macro_rules! slices {
    ($([$($generics:tt)*] $type:ty),*) => {$(
        // SAFETY: the reference covers the elements.
        unsafe impl<T: Element, $($generics)*> Readable for &$type {
            #[inline]
            fn __raw(&self) -> Raw {
                raw_of_slice(self.as_ptr(), self.len())
            }

            #[inline]
            fn __dense(&self) -> Option<Dense<'_>> {
                Some(Dense::new(self.as_ptr().cast_mut().cast(), T::DTYPE, elements_in::<T>(self.len()), None))
            }
        }
        // SAFETY: the reference covers the elements, and is unique.
        unsafe impl<T: Element, $($generics)*> Writable for &mut $type {
            #[inline]
            fn __raw_mut(&mut self) -> Raw {
                let len = self.len();
                raw_of_slice(self.as_mut_ptr(), len)
            }

            #[inline]
            fn __dense_mut(&mut self) -> Option<(Dense<'_>, Options<'_>)> {
                let elements = elements_in::<T>(self.len());
                Some((Dense::new(self.as_mut_ptr().cast(), T::DTYPE, elements, None), Options::default()))
            }
        }
        #[diagnostic::do_not_recommend]
        impl<T: Element, $($generics)*> Input for &$type { type Storage = T; }
        #[diagnostic::do_not_recommend]
        impl<T: Element, $($generics)*> Output for &mut $type { type Storage = T; }
    )*};
}
slices!([] [T], [const N: usize] [T; N]);
#[cfg(feature = "alloc")]
slices!([] alloc::vec::Vec<T>);

/// Any [`Input`], with its type known only at run time, for the dynamic call.
///
/// ```
/// use kernelsmith::{Dtype, Tensor, View, affine};
///
/// let codes = View::from_dtype(Dtype::I16, &[0; 12], &[2, 3])?;
/// assert_eq!(Tensor::new(affine(codes, 0.5, 3)).storage().to_string(), "affine<i16>");
/// # Ok::<(), kernelsmith::Error>(())
/// ```
#[derive(Clone, Copy, Debug)]
#[repr(transparent)]
#[must_use]
pub struct Tensor<'a>(pub(crate) Raw, pub(crate) PhantomData<&'a ()>);

/// Any [`Output`], with its type known only at run time, for the dynamic call.
#[derive(Debug)]
#[must_use]
pub struct TensorMut<'a>(pub(crate) Raw, pub(crate) Options<'a>);

impl<'a> Tensor<'a> {
    /// Forgets the type of `input`.
    #[inline]
    pub fn new(input: impl Input + 'a) -> Self {
        Self(input.__raw(), PhantomData)
    }
}

// SAFETY: a `Tensor` holds the borrows of the input that it was made from.
unsafe impl Readable for Tensor<'_> {
    fn __raw(&self) -> Raw {
        self.0
    }
}

#[diagnostic::do_not_recommend]
impl Input for Tensor<'_> {
    type Storage = crate::marker::Dyn;
}

impl<'a> TensorMut<'a> {
    /// Forgets the type of `output`.
    #[inline]
    pub fn new(mut output: impl Output + 'a) -> Self {
        // SAFETY: options refer only to what an output borrows, never to the output itself.
        let options =
            unsafe { core::mem::transmute::<Options<'_>, Options<'a>>(output.__options()) };
        Self(output.__raw_mut(), options)
    }
}

macro_rules! describe {
    ($($type:ident),*) => {$(
        impl $type<'_> {
            /// How the elements are stored.
            #[must_use]
            pub fn storage(&self) -> Storage {
                self.0.storage()
            }

            /// The lengths of the axes.
            #[must_use]
            pub fn shape(&self) -> &[usize] {
                &self.0.layout.shape
            }
        }
    )*};
}
describe!(Tensor, TensorMut);
