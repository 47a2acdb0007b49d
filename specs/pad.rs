//! Padding. The specs are for eight axes, and view logic brings any tensor to that rank.

use crate::__private::Rearrangement::Insert;
use crate::__private::{Known, ListSpec, Spec, VariantOf, ViewLogic, refusal};
use crate::arranged::{self, check_shape, shapes};
use crate::{Attribute, Error, ErrorKind, Input, Kernel, MAX_RANK, Output, Shape, Tensor, TensorMut};
pub use specs::{PadEdgeVariant, PadReflectVariant, PadVariant};

#[allow(dead_code, reason = "the functions are called through view logic")]
mod specs {
    library! {
        fn edge(axis, at) { clamp(at, 0, len(axis) - 1) }
        fn mirror(axis, at) { if at < len(axis) { abs(at) } else { 2 * (len(axis) - 1) - at } }

        pub fn pad(x: T[a, b, c, d, e, f, g, h]; pads: [i32; 16], value: f64) -> T[i, j, k, l, m, n, o, p]
        where
            T: Float | i32 | affine<u8 | i8>,
            i = len(a) + pads[0] + pads[8], j = len(b) + pads[1] + pads[9], k = len(c) + pads[2] + pads[10], l = len(d) + pads[3] + pads[11],
            m = len(e) + pads[4] + pads[12], n = len(f) + pads[5] + pads[13], o = len(g) + pads[6] + pads[14], p = len(h) + pads[7] + pads[15],
        {
            x[
                a = i - pads[0], b = j - pads[1], c = k - pads[2], d = l - pads[3],
                e = m - pads[4], f = n - pads[5], g = o - pads[6], h = p - pads[7], else value,
            ]
        }

        pub fn pad_edge(x: T[a, b, c, d, e, f, g, h]; pads: [i32; 16]) -> T[i, j, k, l, m, n, o, p]
        where
            T: Float | i32 | affine<u8 | i8>,
            i = len(a) + pads[0] + pads[8], j = len(b) + pads[1] + pads[9], k = len(c) + pads[2] + pads[10], l = len(d) + pads[3] + pads[11],
            m = len(e) + pads[4] + pads[12], n = len(f) + pads[5] + pads[13], o = len(g) + pads[6] + pads[14], p = len(h) + pads[7] + pads[15],
        {
            x[
                a = edge(a, i - pads[0]), b = edge(b, j - pads[1]), c = edge(c, k - pads[2]), d = edge(d, l - pads[3]),
                e = edge(e, m - pads[4]), f = edge(f, n - pads[5]), g = edge(g, o - pads[6]), h = edge(h, p - pads[7]),
            ]
        }

        pub fn pad_reflect(x: T[a, b, c, d, e, f, g, h]; pads: [i32; 16]) -> T[i, j, k, l, m, n, o, p]
        where
            T: Float | i32 | affine<u8 | i8>,
            i = len(a) + pads[0] + pads[8], j = len(b) + pads[1] + pads[9], k = len(c) + pads[2] + pads[10], l = len(d) + pads[3] + pads[11],
            m = len(e) + pads[4] + pads[12], n = len(f) + pads[5] + pads[13], o = len(g) + pads[6] + pads[14], p = len(h) + pads[7] + pads[15],
        {
            x[
                a = mirror(a, i - pads[0]), b = mirror(b, j - pads[1]), c = mirror(c, k - pads[2]), d = mirror(d, l - pads[3]),
                e = mirror(e, m - pads[4]), f = mirror(f, n - pads[5]), g = mirror(g, o - pads[6]), h = mirror(h, p - pads[7]),
            ]
        }
    }
}

/// Defines an op's constant and its function.
macro_rules! padding {
    ($($(#[$doc:meta])* $name:ident $constant:ident $variant:ident($($value:ident)?);)*) => {$(
        #[doc = concat!("[`", stringify!($name), "`] with all its variants, for the dynamic call and `verify`.")]
        pub const $constant: Kernel = specs::$constant.__with_view_logic(&const { logic(stringify!($name)) });

        $(#[$doc])*
        ///
        /// # Errors
        /// Unless `pads` has two numbers from 0 up for each axis, and the output the shape that they give.
        pub fn $name<X: Input, Y: Output>(x: X, output: Y, pads: &[isize] $(, $value: f64)?) -> Result<(), Error>
        where
            (X::Storage, Y::Storage): $variant,
        {
            let attributes = [("pads", Attribute::Ints(pads)) $(, ("value", Attribute::Float($value)))?];
            arranged::call(<(X::Storage, Y::Storage)>::__VARIANT, &const { logic(stringify!($name)) }, &[Tensor::new(x)], output, &attributes)
        }
    )*};
}

padding! {
    /// Surrounds `x` with `value`. `pads` lists the beginning of each axis, and then the end of each.
    ///
    /// ```
    /// let mut y = [0.0_f32; 5];
    /// kernelsmith::ops::pad(&[1.0_f32, 2.0], &mut y, &[1, 2], 9.0)?;
    /// assert_eq!(y, [9.0, 1.0, 2.0, 9.0, 9.0]);
    /// # Ok::<(), kernelsmith::Error>(())
    /// ```
    pad PAD PadVariant(value);
    /// As [`pad`], repeating the edge.
    pad_edge PAD_EDGE PadEdgeVariant();
    /// As [`pad`], mirroring without repeating the edge, by less than the length of an axis.
    pad_reflect PAD_REFLECT PadReflectVariant();
}

pub(super) const KERNELS: &[Kernel] = &[PAD, PAD_EDGE, PAD_REFLECT];

const fn logic(name: &'static str) -> ViewLogic {
    let list = Some(ListSpec { name: "pads", is_required: true, most: 2 * MAX_RANK });
    ViewLogic { name, list, keeps_order: false, reads_shape: false, storages: |inputs| Ok(inputs), shape, run }
}

fn shape(known: Known<'_>) -> Result<Shape, Error> {
    let ([shape], pads, mut lens) = (shapes(known)?, known.given.list.unwrap_or_default(), [0; MAX_RANK]);
    if pads.len() != 2 * shape.len() || pads.iter().any(|&pad| !(0..=i32::MAX as isize).contains(&pad)) {
        return Err(refusal(ErrorKind::Attribute, &"x", "its rank is {}, so `pads` must be {} integers from 0 up that fit i32", &[shape.len(), 2 * shape.len()]));
    }
    for (axis, len) in lens[..shape.len()].iter_mut().enumerate() {
        *len = shape[axis].saturating_add(pads[axis] as usize + pads[shape.len() + axis] as usize);
    }
    Shape::__new(&lens[..shape.len()])
}

fn run(inputs: &[Tensor<'_>], outputs: &mut [TensorMut<'_>], spec: &mut Spec<'_, '_>) -> Result<(), Error> {
    let ([x], given) = (inputs, spec.given()) else { return spec.call(inputs, outputs) };
    check_shape(shape(Known { given, shapes: &[x.shape()], tensors: &[] })?, outputs)?;
    let ([y], rank, mut pads) = (&mut *outputs, x.shape().len(), [0; 2 * MAX_RANK]) else { return spec.call(inputs, outputs) };
    let (before, after) = given.list.unwrap_or_default().split_at(rank);
    pads[..rank].copy_from_slice(before);
    pads[MAX_RANK..][..rank].copy_from_slice(after);
    let more = Insert(rank, MAX_RANK - rank);
    spec.call_with(&pads, &[x.__rearranged(&"x", more)?], &mut [y.__rearranged(&"output", more)?])
}
