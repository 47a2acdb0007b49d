//! Copies and fills, and the view logic around them.

use crate::__private::Rearrangement::{Permute, Reshape, Run};
use crate::__private::{ListSpec, Spec, VariantOf, ViewLogic, refusal};
use crate::arranged::{self, check_shape, shapes};
use crate::{Attribute, Dtype, Element, Error, ErrorKind, Input, Kernel, MAX_RANK, Output, Shape};
use crate::{Tensor, TensorMut, View, ViewMut};
pub use specs::{COPY, CopyVariant, FillVariant, copy, fill};

mod specs {
    library! {
        /// Copies between any two layouts. With the same parameters on both sides, the bits are unchanged.
        pub fn copy(x: T) -> T where T: Plain | affine<Code> { x }

        /// Sets every element to `value`, converted as a store converts it.
        ///
        /// In the dynamic call, an optional `i32` input holds the output's shape.
        pub fn fill(; value: f64) -> Plain | affine<Code> { value }
    }
}

/// [`fill`] with all its variants, for the dynamic call and `verify`.
pub const FILL: Kernel = specs::FILL.__with_view_logic(&FILLING);
/// [`reshape`] for the dynamic call. Its optional attribute `shape` may have one length of -1.
pub const RESHAPE: Kernel = COPY.__with_view_logic(&RESHAPING);
/// [`permute`] for the dynamic call, with the attribute `perm`.
pub const PERMUTE: Kernel = COPY.__with_view_logic(&PERMUTING);

pub(super) const KERNELS: &[Kernel] = &[COPY, FILL, RESHAPE, PERMUTE];

/// The bytes that pass at a time between two views that cannot take each other's shape.
const BETWEEN: usize = if cfg!(target_os = "none") { 1 << 10 } else { 16 << 10 };

static FILLING: ViewLogic = ViewLogic {
    name: "fill",
    list: None,
    keeps_order: false, reads_shape: true,
    storages: |inputs| match inputs {
        [shape] if *shape != Dtype::I32.into() => Err(refusal(ErrorKind::Unsupported, &"shape", "a shape is plain i32", &[])),
        [_] => Ok(&[]),
        _ => Ok(inputs),
    },
    shape: |known| match known.tensors {
        [shape] => shape.__as_shape(&"shape"),
        _ => Err(refusal(ErrorKind::Shape, &"output", "the inputs do not determine this shape", &[])),
    },
    run: |inputs, outputs, spec| match inputs {
        [shape] => check_shape(shape.__as_shape(&"shape")?, outputs).and_then(|()| spec.call(&[], outputs)),
        _ => spec.call(inputs, outputs),
    },
};

static RESHAPING: ViewLogic = ViewLogic {
    name: "reshape",
    list: Some(ListSpec { name: "shape", is_required: false, most: MAX_RANK }),
    keeps_order: true, reads_shape: true,
    storages: |inputs| Ok(inputs),
    shape: |known| {
        let message = "without the attribute `shape`, the input does not determine this shape";
        shapes::<1>(known)?[0].__inferred(known.given.list.ok_or_else(|| refusal(ErrorKind::Shape, &"output", message, &[]))?)
    },
    run: |inputs, outputs, spec| {
        if let (Some(lens), [x]) = (spec.given().list, inputs) {
            check_shape(Shape::__new(x.shape())?.__inferred(lens)?, outputs)?;
        }
        if let ([x], [y]) = (inputs, &mut *outputs) { copy_in_order(x, y, spec) } else { spec.call(inputs, outputs) }
    },
};

static PERMUTING: ViewLogic = ViewLogic {
    name: "permute",
    list: Some(ListSpec { name: "perm", is_required: true, most: MAX_RANK }),
    keeps_order: false, reads_shape: true,
    storages: |inputs| Ok(inputs),
    shape: |known| shapes::<1>(known)?[0].__permuted(known.given.list.unwrap_or_default()),
    run: |inputs, outputs, spec| match inputs {
        [x] => spec.call(&[x.__rearranged(&"x", Permute(spec.given().list.unwrap_or_default()))?], outputs),
        _ => spec.call(inputs, outputs),
    },
};

fn copy_in_order(x: &Tensor<'_>, y: &mut TensorMut<'_>, spec: &mut Spec<'_, '_>) -> Result<(), Error> {
    match y.__rearranged(&"output", Reshape(x.shape())) {
        Err(error) if error.kind() == ErrorKind::Layout => {}
        y => return spec.call(&[*x], &mut [y?]),
    }
    match x.__rearranged(&"x", Reshape(y.shape())) {
        Err(error) if error.kind() == ErrorKind::Layout => copy_through_buffer(x, y, spec),
        x => spec.call(&[x?], core::slice::from_mut(y)),
    }
}

#[inline(never)]
fn copy_through_buffer(x: &Tensor<'_>, y: &mut TensorMut<'_>, spec: &mut Spec<'_, '_>) -> Result<(), Error> {
    if x.__may_overlap(y) {
        return Err(refusal(ErrorKind::Overlap, &"output", "these strides cannot be reshaped in place", &[]));
    }
    let (dtype, elements, mut buffer) = (x.storage().dtype(), x.shape().iter().product(), [0; BETWEEN]);
    let mut first = 0;
    while first < elements {
        let from = x.__rearranged(&"x", Run(first, BETWEEN * 8 / dtype.bits()))?;
        let len = from.shape().iter().product();
        let bytes = &mut buffer[..dtype.bytes_for(len)];
        spec.call(&[from], &mut [x.__encoding_on_mut(ViewMut::from_dtype(dtype, bytes, from.shape())?, y)])?;
        let (held, mut done) = (x.__encoding_on(View::from_dtype(dtype, bytes, &[len])?), 0);
        while done < len {
            let to = y.__rearranged(&"output", Run(first + done, len - done))?;
            let count = to.shape().iter().product();
            spec.call(&[held.__rearranged(&"x", Run(done, count))?.__rearranged(&"x", Reshape(to.shape()))?], &mut [to])?;
            done += count;
        }
        first += len;
    }
    Ok(())
}

/// Copies the elements of `x`, in row-major order, to an output of another shape.
///
/// # Errors
/// If the numbers of elements differ, or as [`copy`].
pub fn reshape<X: Input, Y: Output>(x: X, output: Y) -> Result<(), Error>
where
    (X::Storage, Y::Storage): CopyVariant,
{
    arranged::call(<(X::Storage, Y::Storage)>::__VARIANT, &RESHAPING, &[Tensor::new(x)], output, &[])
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
    (T, T): CopyVariant,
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
    (X::Storage, Y::Storage): CopyVariant,
{
    arranged::call(<(X::Storage, Y::Storage)>::__VARIANT, &PERMUTING, &[Tensor::new(x)], output, &[("perm", Attribute::Ints(perm))])
}
