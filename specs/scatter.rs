//! Updates at positions that come from data.
//!
//! A spec has its updates along the last axis, so view logic moves the caller's axis there.

use crate::__private::Rearrangement::Permute;
use crate::__private::{Spec, VariantOf, ViewLogic, refusal};
use crate::arranged::{self, shapes};
use crate::{Attribute, Error, ErrorKind, Input, Kernel, MAX_RANK, Output, Shape, Tensor, TensorMut};
pub use specs::{ScatterAddVariant, ScatterVariant};

#[allow(dead_code, reason = "they are called through view logic")]
mod specs {
    library! {
        pub fn scatter(x: T[.., axis], positions: i32 | i64[.., i], updates: T[.., i]; axis: axis) -> T[.., axis] where T: f32 | f16 | i32 | i64 {
            scatter(i, axis = wrapped(axis, positions), x, |_| updates)
        }

        pub fn scatter_add(x: T[.., axis], positions: i32 | i64[.., i], updates: T[.., i]; axis: axis) -> T[.., axis] where T: f32 | i32 {
            scatter(i, axis = wrapped(axis, positions), x, |old| old + updates)
        }
    }
}

/// Defines a scatter's constant and its function.
macro_rules! scatters {
    ($($(#[$doc:meta])* $name:ident $constant:ident $variant:ident;)*) => {$(
        #[doc = concat!("[`", stringify!($name), "`] with all its variants, for the dynamic call and `verify`.")]
        pub const $constant: Kernel = specs::$constant.__with_view_logic(&const { updating(stringify!($name)) });

        $(#[$doc])*
        ///
        /// All operands have one rank. Along the other axes a length of 1 broadcasts, so positions of shape `[i, 1]` update
        /// whole rows. With an `InPlace` as `x` and `output`, the work is only that of the updates.
        ///
        /// # Errors
        /// If a position is not in `-n..n` for an axis of length `n`, or if the shapes do not fit. Nothing has then been
        /// written.
        pub fn $name<X: Input, P: Input, U: Input, Y: Output>(x: X, positions: P, updates: U, output: Y, axis: isize) -> Result<(), Error>
        where
            (X::Storage, P::Storage, U::Storage, Y::Storage): $variant,
        {
            let variant = <(X::Storage, P::Storage, U::Storage, Y::Storage)>::__VARIANT;
            let inputs = [Tensor::new(x), Tensor::new(positions), Tensor::new(updates)];
            arranged::call(variant, &const { updating(stringify!($name)) }, &inputs, output, &[("axis", Attribute::Int(axis as i64))])
        }
    )*};
}

scatters! {
    /// `x`, with each update written at its position along `axis`: ONNX's `ScatterElements`. Of several, the last stays.
    scatter SCATTER ScatterVariant;
    /// `x`, with each update added in turn at its position along `axis`.
    ///
    /// ```
    /// use kernelsmith::{View, ViewMut, ops};
    ///
    /// let (positions, rows) = (View::new(&[1, -1], &[2, 1])?, View::new(&[1, 2, 30, 40], &[2, 2])?);
    /// let mut y = [0; 4];
    /// ops::scatter_add(View::new(&[5; 4], &[2, 2])?, positions, rows, ViewMut::new(&mut y, &[2, 2])?, 0)?;
    /// assert_eq!(y, [5, 5, 36, 47]);
    /// # Ok::<(), kernelsmith::Error>(())
    /// ```
    scatter_add SCATTER_ADD ScatterAddVariant;
}

pub(super) const KERNELS: &[Kernel] = &[SCATTER, SCATTER_ADD];

const fn updating(name: &'static str) -> ViewLogic {
    ViewLogic {
        name,
        list: None,
        keeps_order: false,
        reads_shape: false,
        storages: |inputs| Ok(inputs),
        shape: |known| shapes(known).map(|[x, _, _]| x),
        run: update,
    }
}

fn update(inputs: &[Tensor<'_>], outputs: &mut [TensorMut<'_>], spec: &mut Spec<'_, '_>) -> Result<(), Error> {
    let [x, positions, updates] = inputs else { return spec.call(inputs, outputs) };
    let shape = Shape::__new(x.shape())?;
    let (rank, axis) = (shape.len(), shape.__place_of(spec.given().numbers[0] as isize)?);
    let mut order: [isize; MAX_RANK] = core::array::from_fn(|place| place as isize);
    order[axis..rank].rotate_left(1);
    for (name, operand) in [(&"positions", positions), (&"updates", updates)] {
        if operand.shape().len() != rank {
            return Err(refusal(ErrorKind::Shape, name, "the rank is {}, but must be {}", &[operand.shape().len(), rank]));
        }
    }
    arranged::check_shape(shape, outputs)?;
    let axis_last = Permute(&order[..rank]);
    spec.call(&[*x, positions.__rearranged(&"positions", axis_last)?, updates.__rearranged(&"updates", axis_last)?], outputs)
}
