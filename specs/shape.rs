//! Copies and fills, and the view logic around them.

use crate::__private::{Arrangement, ViewLogic, arranged};
use crate::{Element, Error, ErrorKind, Input, Kernel, Output, View, ViewMut};
pub use specs::{COPY, copy, fill};

mod specs {
    library! {
        /// Copies between any two layouts. With the same parameters on both sides, the bits are unchanged.
        pub fn copy(x: T) -> T where T: Plain | affine<Code> { x }

        /// Sets every element to `value`, converted as a store converts it.
        ///
        /// In the dynamic call, an optional `i32` input holds the output's shape.
        pub fn fill(; value: f64) -> Plain | affine<Code> { value }
    }

    pub use __kernel_copy::VariantOf_copy as Copies;
}

/// [`fill`] with all its variants, for the dynamic call and `verify`.
pub const FILL: Kernel = specs::FILL.__with_view_logic(&"fill", ViewLogic::ShapeInput);
/// [`reshape`] for the dynamic call. Its optional attribute `shape` may have one length of -1.
pub const RESHAPE: Kernel = COPY.__with_view_logic(&"reshape", ViewLogic::Reshape);
/// [`permute`] for the dynamic call, with the attribute `perm`.
pub const PERMUTE: Kernel = COPY.__with_view_logic(&"permute", ViewLogic::Permute);

pub(super) const KERNELS: &[Kernel] = &[COPY, FILL, RESHAPE, PERMUTE];

/// Copies the elements of `x`, in row-major order, to an output of another shape.
///
/// # Errors
/// If the numbers of elements differ, or as [`copy`].
pub fn reshape<X: Input, Y: Output>(x: X, output: Y) -> Result<(), Error>
where
    (X::Storage, Y::Storage): specs::Copies,
{
    copy(x, arranged(Arrangement::RESHAPE, output))
}

/// Gives `x` another shape: as a view of the same data where its strides allow that, and otherwise
/// as a copy in `spare`. One length may be -1, and is then inferred.
///
/// ```
/// use kernelsmith::{View, ops};
///
/// let x = View::new(&[1_u8, 2, 3, 4, 5, 6], &[2, 3])?;
/// assert_eq!(ops::reshaped(x, &[3, -1], &mut [])?.shape(), [3, 2]);
///
/// let mut spare = [0; 6];
/// assert_eq!(ops::reshaped(x.permute(&[1, 0])?, &[-1], &mut spare)?.shape(), [6]);
/// assert_eq!(spare, [1, 4, 2, 5, 3, 6]);
/// # Ok::<(), kernelsmith::Error>(())
/// ```
///
/// # Errors
/// If the numbers of elements differ, or a copy is needed and `spare` is too short for it.
pub fn reshaped<'a, T: Element>(x: View<'a, T>, shape: &[isize], spare: &'a mut [T]) -> Result<View<'a, T>, Error>
where
    (T, T): specs::Copies,
{
    match x.reshape(shape) {
        Err(error) if error.kind() == ErrorKind::Layout => {
            let needed = T::DTYPE.bytes_for(x.shape().iter().product()) / size_of::<T>();
            let len = needed.min(spare.len());
            copy(x, ViewMut::new(&mut spare[..len], x.shape())?)?;
            View::new(&spare[..len], x.shape())?.reshape(shape)
        }
        view => view,
    }
}

/// Copies `x` with its axes reordered: axis `i` of the output is axis `perm[i]` of `x`.
///
/// To convert on the way, pass a [permuted view](View::permute) to any other kernel.
///
/// ```
/// use kernelsmith::{View, ViewMut, ops};
///
/// let mut y = [0_u8; 6];
/// ops::permute(View::new(&[1_u8, 2, 3, 4, 5, 6], &[2, 3])?, ViewMut::new(&mut y, &[3, 2])?, &[1, 0])?;
/// assert_eq!(y, [1, 4, 2, 5, 3, 6]);
/// # Ok::<(), kernelsmith::Error>(())
/// ```
///
/// # Errors
/// Unless `perm` lists each axis once, or as [`copy`].
pub fn permute<X: Input, Y: Output>(x: X, output: Y, perm: &[isize]) -> Result<(), Error>
where
    (X::Storage, Y::Storage): specs::Copies,
{
    copy(x, arranged(Arrangement::permute(perm), output))
}
