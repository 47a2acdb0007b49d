//! Lookups by positions that come from data, and concatenation.
//!
//! One spec serves a lookup of any rank: view logic lines up the table, the positions and the output.

use super::shape::{COPY, CopyVariant};
use crate::__private::Rearrangement::{Insert, Slice};
use crate::__private::{Known, ListSpec, Spec, VariantOf, ViewLogic, refusal};
use crate::arranged::{self, check_shape, shapes};
use crate::{Attribute, Error, ErrorKind, Input, Kernel, MAX_RANK, Output, Shape, Storage, Tensor, TensorMut};
pub use specs::{ARGMAX_I64, ArgmaxI64Variant, GatherF32Variant, GatherVariant, argmax_i64};

#[allow(dead_code, reason = "the lookups are called through view logic")]
mod specs {
    library! {
        pub fn gather(table: T[.., axis], positions: Position; axis: axis) -> T where T: Float | i32 | i64 {
            table[axis = wrapped(axis, positions)]
        }

        pub fn gather_f32(table: f16 | bf16 | Table[.., axis], positions: Position; axis: axis) -> f32 {
            table[axis = wrapped(axis, positions)]
        }

        /// The position of the first NaN, or else of the first maximum, as `i64`.
        pub fn argmax_i64(x: Float | i32[.., axis]; axis: axis) -> i64[..] { argmax_over(axis, x) }
    }
}

/// The most inputs of [`concat()`].
const MOST_PARTS: usize = 16;

/// Defines a lookup's constant and its function.
macro_rules! lookups {
    ($($(#[$doc:meta])* $name:ident $constant:ident = $spec:ident $variant:ident, $shape:ident $run:ident;)*) => {$(
        #[doc = concat!("[`", stringify!($name), "`] with all its variants, for the dynamic call and `verify`.")]
        pub const $constant: Kernel = specs::$spec.__with_view_logic(&const { lookup(stringify!($name), $shape, $run) });

        $(#[$doc])*
        ///
        /// # Errors
        /// If a position is not in `-n..n` for an axis of length `n`, if the shapes do not fit, or if the
        /// output has more than seven axes. Nothing has then been written.
        pub fn $name<T: Input, P: Input, Y: Output>(table: T, positions: P, output: Y, axis: isize) -> Result<(), Error>
        where
            (T::Storage, P::Storage, Y::Storage): $variant,
        {
            let (variant, inputs) = (<(T::Storage, P::Storage, Y::Storage)>::__VARIANT, [Tensor::new(table), Tensor::new(positions)]);
            arranged::call(variant, &const { lookup(stringify!($name), $shape, $run) }, &inputs, output, &[("axis", Attribute::Int(axis as i64))])
        }
    )*};
}

lookups! {
    /// Copies slices of a table, as `numpy.take` does: the shape of `positions` replaces `axis`.
    ///
    /// ```
    /// use kernelsmith::{View, ViewMut, ops};
    ///
    /// let table = View::new(&[1.0_f32, 2.0, 3.0, 4.0, 5.0, 6.0], &[3, 2])?;
    /// let mut y = [0.0_f32; 4];
    /// ops::gather(table, &[-1_i64, 0], ViewMut::new(&mut y, &[2, 2])?, 0)?;
    /// assert_eq!(y, [5.0, 6.0, 1.0, 2.0]);
    /// # Ok::<(), kernelsmith::Error>(())
    /// ```
    gather GATHER = GATHER GatherVariant, shape_of_slices take_slices;
    /// As [`gather`], from a narrow or quantized table to `f32`.
    gather_f32 GATHER_F32 = GATHER_F32 GatherF32Variant, shape_of_slices take_slices;
    /// For each element of `positions`, the table's at that place but along `axis`.
    gather_elements GATHER_ELEMENTS = GATHER GatherVariant, shape_of_elements take_elements;
}

/// [`concat()`] for the dynamic call.
pub const CONCAT: Kernel = COPY.__with_view_logic(&CONCATENATING);

pub(super) const KERNELS: &[Kernel] = &[GATHER, GATHER_F32, GATHER_ELEMENTS, CONCAT, ARGMAX_I64];

type Run = fn(&[Tensor<'_>], &mut [TensorMut<'_>], &mut Spec<'_, '_>) -> Result<(), Error>;

const fn lookup(name: &'static str, shape: fn(Known<'_>) -> Result<Shape, Error>, run: Run) -> ViewLogic {
    ViewLogic { name, list: None, keeps_order: false, reads_shape: false, storages: |inputs| Ok(inputs), shape, run }
}

fn shape_of_slices(known: Known<'_>) -> Result<Shape, Error> {
    let ([table, positions], mut lens) = (shapes(known)?, [0; 2 * MAX_RANK]);
    let axis = table.__place_of(known.given.numbers[0] as isize)?;
    lens.iter_mut().zip(table[..axis].iter().chain(&*positions).chain(&table[axis + 1..])).for_each(|(len, &own)| *len = own);
    Shape::__new(&lens[..table.len() - 1 + positions.len()])
}

fn shape_of_elements(known: Known<'_>) -> Result<Shape, Error> {
    shapes(known).map(|[_, positions]| positions)
}

/// The place of the table's axis, and the table with axes of length 1 for those of the positions.
/// They go on the side of it that the attribute does not count from.
fn widened<'a>(table: &Tensor<'a>, count: usize, spec: &Spec<'_, '_>) -> Result<(usize, Tensor<'a>), Error> {
    let given = spec.given().numbers[0] as isize;
    let axis = Shape::__new(table.shape())?.__place_of(given)?;
    if table.shape().len() + count > MAX_RANK {
        return Err(refusal(ErrorKind::Shape, &"output", "the rank of a lookup is at most {}", &[MAX_RANK - 1]));
    }
    Ok((axis, table.__rearranged(&"table", Insert(axis + usize::from(given >= 0), count))?))
}

fn take_slices(inputs: &[Tensor<'_>], outputs: &mut [TensorMut<'_>], spec: &mut Spec<'_, '_>) -> Result<(), Error> {
    let [table, positions] = inputs else { return spec.call(inputs, outputs) };
    let (rank, after) = (positions.shape().len(), |axis| table.shape().len() - 1 - axis);
    let (axis, table) = widened(table, rank, spec)?;
    spec.call(&[table, positions.__rearranged(&"positions", Insert(rank, after(axis)))?], outputs)
}

fn take_elements(inputs: &[Tensor<'_>], outputs: &mut [TensorMut<'_>], spec: &mut Spec<'_, '_>) -> Result<(), Error> {
    let &[mut table, positions] = inputs else { return spec.call(inputs, outputs) };
    if table.shape().len() != positions.shape().len() {
        return Err(refusal(ErrorKind::Shape, &"positions", "the rank is {}, but must be {}", &[positions.shape().len(), table.shape().len()]));
    }
    let axis = widened(&table, 1, spec)?.0;
    for (other, &len) in positions.shape().iter().enumerate().filter(|&(other, _)| other != axis) {
        table = table.__rearranged(&"table", Slice(other, 0, len))?;
    }
    spec.call(&[widened(&table, 1, spec)?.1, positions], outputs)
}

static CONCATENATING: ViewLogic = ViewLogic {
    name: "concat",
    list: Some(ListSpec { name: "axis", is_required: true, most: 1 }),
    keeps_order: false, reads_shape: false,
    storages: |inputs| {
        let kind = |storage: &Storage| (storage.dtype(), storage.quantization().map(|(_, granularity)| granularity));
        match inputs {
            [first, ..] if inputs.len() <= MOST_PARTS && inputs.iter().all(|other| kind(other) == kind(first)) => Ok(&inputs[..1]),
            _ => Err(refusal(ErrorKind::Unsupported, &"x", "it takes 1 to {} inputs of one storage", &[MOST_PARTS])),
        }
    },
    shape: |known| Ok(joined(known.given.list, known.shapes.iter().copied())?.1),
    run: |inputs, outputs, spec| {
        let (axis, shape) = joined(spec.given().list, inputs.iter().map(Tensor::shape))?;
        check_shape(shape, outputs)?;
        let [y] = outputs else { return spec.call(&inputs[..1], outputs) };
        if inputs.iter().any(|x| x.__may_overlap(y)) {
            return Err(refusal(ErrorKind::Overlap, &"output", "it cannot take the place of an input", &[]));
        }
        for is_checked in [false, true] {
            inputs.iter().try_fold(0, |start, x| {
                let part = &mut [y.__rearranged(&"output", Slice(axis, start, x.shape()[axis]))?];
                if is_checked { spec.call(&[*x], part) } else { spec.check(&[*x], part) }.map(|()| start + x.shape()[axis])
            })?;
        }
        Ok(())
    },
};

/// The place of the axis, and the shape of the output.
fn joined<'a>(given: Option<&[isize]>, mut shapes: impl Iterator<Item = &'a [usize]>) -> Result<(usize, Shape), Error> {
    let (first, mut lens) = (Shape::__new(shapes.next().ok_or_else(|| refusal(ErrorKind::Unsupported, &"x", "it takes at least one input", &[]))?)?, [0; MAX_RANK]);
    let axis = first.__place_of(given.map_or(0, |axis| axis[0]))?;
    lens[..first.len()].copy_from_slice(&first);
    for (number, shape) in (1..).zip(shapes) {
        if shape.len() != first.len() || (0..first.len()).any(|other| other != axis && shape[other] != first[other]) {
            return Err(refusal(ErrorKind::Shape, &"x", "the shape of input {} differs from the first along more than axis {}", &[number, axis]));
        }
        lens[axis] = lens[axis].saturating_add(shape[axis]);
    }
    Ok((axis, Shape::__new(&lens[..first.len()])?))
}

/// Joins tensors along an axis. Quantized ones are requantized to the output's scale.
///
/// ```
/// let mut y = [0_i32; 3];
/// kernelsmith::ops::concat(&[&[1, 2][..], &[3]], &mut y, 0)?;
/// assert_eq!(y, [1, 2, 3]);
/// # Ok::<(), kernelsmith::Error>(())
/// ```
///
/// # Errors
/// Unless there are 1 to 16 inputs, whose shapes differ only along `axis`, or as [`copy`](super::copy).
pub fn concat<X: Input + Copy, Y: Output>(inputs: &[X], output: Y, axis: isize) -> Result<(), Error>
where
    (X::Storage, Y::Storage): CopyVariant,
{
    if !(1..=MOST_PARTS).contains(&inputs.len()) {
        return Err(refusal(ErrorKind::Unsupported, &"x", "`concat` takes 1 to {} inputs", &[MOST_PARTS]));
    }
    let tensors: [_; MOST_PARTS] = core::array::from_fn(|i| Tensor::new(inputs[i % inputs.len()]));
    arranged::call(<(X::Storage, Y::Storage)>::__VARIANT, &CONCATENATING, &tensors[..inputs.len()], output, &[("axis", Attribute::Int(axis as i64))])
}
