//! What a kernel can be called on, and the one untyped form that the planner sees.

mod dense;
#[cfg(feature = "ndarray-0_17")]
mod ndarray;
pub(crate) mod options;
pub(crate) mod quantized;
pub(crate) mod view;

use crate::dot::weights::Weights;
use crate::layout::Layout;
use crate::{Dtype, Element, Scheme, Storage};
use core::fmt;
use core::marker::PhantomData;
pub use dense::Dense;
use options::Options;
use quantized::Quant;

/// An operand, without its type or its lifetime.
#[derive(Clone, Copy)]
pub struct Raw {
    pub(crate) base: *mut u8,
    pub(crate) dtype: Dtype,
    pub(crate) layout: Layout,
    pub(crate) quant: Option<Quant>,
    /// Whether another operand may cover the same memory. Otherwise Rust's borrows rule that out.
    pub(crate) may_alias: bool,
    /// Why the operand cannot be used, found where there was no way to return an error.
    pub(crate) flaw: Option<Flaw>,
    /// Packed weights. Then `base` and the parameters in `quant` point to nothing.
    pub(crate) packed: Option<*const Weights>,
}

#[derive(Clone, Copy)]
pub(crate) enum Flaw {
    #[cfg_attr(not(feature = "ndarray-0_17"), allow(dead_code))]
    Shape,
    Parameters,
    QuantizedTwice,
}

impl Raw {
    #[inline]
    pub(crate) fn new(base: *mut u8, dtype: Dtype, layout: Layout) -> Self {
        Self { base, dtype, layout, quant: None, may_alias: false, flaw: None, packed: None }
    }

    #[inline]
    fn of_slice<T: Element>(data: *const T, len: usize) -> Self {
        Self::new(data.cast_mut().cast(), T::DTYPE, Layout::line(elements_in::<T>(len)))
    }

    #[inline]
    pub(crate) fn storage(&self) -> Storage {
        match &self.quant {
            None => Storage::plain(self.dtype),
            Some(quant) if quant.scheme == Scheme::Affine => {
                Storage::affine(self.dtype, quant.granularity)
            }
            Some(quant) => Storage::symmetric(self.dtype, quant.granularity),
        }
    }

    #[inline]
    pub(crate) fn dense(&self) -> Option<Dense<'_>> {
        let plain = Dense::of(self.base, self.dtype, &self.layout, self.may_alias)
            .filter(|_| self.flaw.is_none() && self.packed.is_none())?;
        self.quant.as_ref().map_or(Some(plain), |quant| plain.quantized(quant))
    }

    /// The byte that holds the element at `offset`.
    #[inline]
    pub(crate) fn address(&self, offset: isize) -> *mut u8 {
        self.base.wrapping_offset(self.dtype.byte_of(offset))
    }
}

/// The elements in `len` values of `T`, as far as offsets can count them.
#[inline]
fn elements_in<T: Element>(len: usize) -> usize {
    if T::DTYPE.bits() == 4 { (2 * len).min(isize::MAX as usize) } else { len }
}

impl fmt::Debug for Raw {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{:?}", self.storage(), self.layout.shape)
    }
}

/// The hidden half of [`Input`].
///
/// # Safety
/// The memory that `__raw` describes must stay readable for as long as the type's lifetimes allow.
pub unsafe trait Source {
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
pub unsafe trait Target {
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
/// [`View`](crate::View), or one of those as [`Quantized`](crate::Quantized) codes.
///
/// The trait is sealed.
#[diagnostic::on_unimplemented(
    message = "a kernel cannot read `{Self}`",
    note = "an input is a slice, a `View` or an ndarray view, such as `&x[..]`, or `affine(&x[..], scale, zero_point)`"
)]
pub trait Input: Source {
    /// An [`Element`], or a [`Quant`](crate::marker::Quant) of one.
    type Storage;
}

/// What a kernel can write: a slice, an array, a `Vec` or an ndarray by mutable reference, a
/// [`ViewMut`](crate::ViewMut), or one of those as [`Quantized`](crate::Quantized) codes.
///
/// The trait is sealed.
#[diagnostic::on_unimplemented(
    message = "a kernel cannot write to `{Self}`",
    note = "an output is a mutable slice, a `ViewMut` or a mutable ndarray view, such as `&mut y[..]`, or `affine(&mut y[..], scale, zero_point)`"
)]
pub trait Output: Target {
    /// An [`Element`], or a [`Quant`](crate::marker::Quant) of one.
    type Storage;
}

macro_rules! slices {
    ($([$($generics:tt)*] $type:ty),*) => {$(
        // SAFETY: the reference covers the elements.
        unsafe impl<T: Element, $($generics)*> Source for &$type {
            #[inline]
            fn __raw(&self) -> Raw {
                Raw::of_slice(self.as_ptr(), self.len())
            }

            #[inline]
            fn __dense(&self) -> Option<Dense<'_>> {
                Some(Dense::new(self.as_ptr().cast_mut().cast(), T::DTYPE, elements_in::<T>(self.len()), None))
            }
        }
        // SAFETY: the reference covers the elements, and is unique.
        unsafe impl<T: Element, $($generics)*> Target for &mut $type {
            #[inline]
            fn __raw_mut(&mut self) -> Raw {
                let len = self.len();
                Raw::of_slice(self.as_mut_ptr(), len)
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
unsafe impl Source for Tensor<'_> {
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
