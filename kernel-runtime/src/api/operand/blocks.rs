//! Tensors in a block format, over bytes as a file has them.

use super::{Dense, Input, Output, Raw, Readable, Writable};
use crate::exec::Options;
use crate::marker::Dyn;
use crate::types::{Layout, Shape};
use crate::{Dtype, Error, Format};
use core::fmt;
use core::marker::PhantomData;

/// The type that a `format` gives. Those of GGUF are in `kernelsmith::formats`.
pub trait BlockFormat: 'static {
    /// The format as a value.
    const FORMAT: Format;
}

/// Blocks of the format `F` for kernels to read. They run along the last axis, and need no alignment.
///
/// ```
/// use kernelsmith::{Blocks, formats::Q8_0};
///
/// kernelsmith::kernel! { fn total(x: q8_0[k]) -> f32[] { sum_over(k, x) } }
///
/// let mut bytes = [3_u8; 34];
/// bytes[..2].copy_from_slice(&kernelsmith::f16::from_f32(0.5).to_le_bytes());
/// let mut y = [0.0_f32];
/// total(Blocks::<Q8_0>::new(&bytes, &[32])?, kernelsmith::ViewMut::new(&mut y, &[])?)?;
/// assert_eq!(y, [48.0]);
/// # Ok::<(), kernelsmith::Error>(())
/// ```
#[must_use]
pub struct Blocks<'a, F>(Placed, PhantomData<(&'a [u8], Of<F>)>);

/// Blocks of the format `F` for kernels to write.
#[must_use]
pub struct BlocksMut<'a, F>(Placed, PhantomData<(&'a mut [u8], Of<F>)>);

type Of<F> = fn() -> F;

#[derive(Clone, Copy)]
struct Placed {
    base: *mut u8,
    format: Format,
    shape: Shape,
}

// SAFETY: it stands for the borrow of bytes that is beside it.
unsafe impl Send for Placed {}
// SAFETY: as above.
unsafe impl Sync for Placed {}

impl Placed {
    fn new(format: Format, base: *mut u8, bytes: usize, shape: &[usize]) -> Result<Self, Error> {
        let placed = Self { base, format, shape: Shape::new(shape)? };
        let raw = placed.to_raw();
        raw.check_blocks(shape.len().checked_sub(1))?;
        ensure!(
            raw.bytes() == bytes,
            Shape,
            "the shape has {} elements, in {} bytes, but the data has {} bytes",
            raw.layout.elements,
            raw.bytes(),
            bytes
        );
        Ok(placed)
    }

    #[inline]
    fn to_raw(self) -> Raw {
        Raw {
            format: Some(self.format),
            ..Raw::new(self.base, Dtype::U8, Layout::dense(self.shape))
        }
    }
}

macro_rules! blocks {
    ($type:ident, $pointer:ident $(, $mut:ident)?) => {
        impl<'a, F: BlockFormat> $type<'a, F> {
            /// All of `bytes`, row-major. The shape counts elements.
            ///
            /// # Errors
            /// If a row is not whole blocks, or the shape does not cover exactly the bytes.
            pub fn new(bytes: &'a $($mut)? [u8], shape: &[usize]) -> Result<Self, Error> {
                $type::from_format(F::FORMAT, bytes, shape).map(|blocks| Self(blocks.0, PhantomData))
            }
        }

        impl<'a> $type<'a, Dyn> {
            /// As [`new`](Self::new), with a format learned at run time.
            ///
            /// # Errors
            /// As there.
            pub fn from_format(format: Format, bytes: &'a $($mut)? [u8], shape: &[usize]) -> Result<Self, Error> {
                let len = bytes.len();
                Ok(Self(Placed::new(format, bytes.$pointer() as *mut u8, len, shape)?, PhantomData))
            }
        }

        impl<F> $type<'_, F> {
            /// The format.
            #[must_use]
            pub fn format(&self) -> Format {
                self.0.format
            }

            /// The lengths of the axes, in elements.
            #[must_use]
            pub fn shape(&self) -> &[usize] {
                &self.0.shape
            }
        }

        impl<F> fmt::Debug for $type<'_, F> {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                self.0.to_raw().fmt(f)
            }
        }
    };
}
blocks!(Blocks, as_ptr);
blocks!(BlocksMut, as_mut_ptr, mut);

impl<F> Clone for Blocks<'_, F> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<F> Copy for Blocks<'_, F> {}

// SAFETY: it borrows the bytes of all its blocks.
unsafe impl<F> Readable for Blocks<'_, F> {
    #[inline]
    fn __raw(&self) -> Raw {
        self.0.to_raw()
    }
}

// SAFETY: it borrows them uniquely.
unsafe impl<F> Writable for BlocksMut<'_, F> {
    #[inline]
    fn __raw_mut(&mut self) -> Raw {
        self.0.to_raw()
    }

    #[inline]
    fn __dense_mut(&mut self) -> Option<(Dense<'_>, Options<'_>)> {
        None
    }
}

#[diagnostic::do_not_recommend]
impl<F> Input for Blocks<'_, F> {
    type Storage = F;
}

#[diagnostic::do_not_recommend]
impl<F> Output for BlocksMut<'_, F> {
    type Storage = F;
}
