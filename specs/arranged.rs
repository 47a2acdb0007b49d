//! What the ops with view logic share.

use crate::__private::{Compiled, Known, ViewLogic, refusal};
use crate::{Attribute, Configured, Error, ErrorKind, Output, Shape, Tensor, TensorMut};

/// Makes a typed call of a variant, through some view logic.
pub(crate) fn call(
    variant: Compiled,
    logic: &'static ViewLogic,
    inputs: &[Tensor<'_>],
    output: impl Output,
    attributes: &[(&str, Attribute<'_>)],
) -> Result<(), Error> {
    Configured::__new(variant, Some(logic), attributes)?.run(inputs, &mut [TensorMut::new(output)])
}

/// The shapes of all `N` inputs.
pub(crate) fn shapes<const N: usize>(known: Known<'_>) -> Result<[Shape; N], Error> {
    if known.shapes.len() != N {
        let message =
            if N == 1 { "it takes {} input, not {}" } else { "it takes {} inputs, not {}" };
        return Err(refusal(ErrorKind::Unsupported, &"x", message, &[N, known.shapes.len()]));
    }
    let mut shapes = [Shape::default(); N];
    shapes
        .iter_mut()
        .zip(known.shapes)
        .try_for_each(|(shape, lens)| Shape::__new(lens).map(|own| *shape = own))?;
    Ok(shapes)
}

pub(crate) fn check_shape(expected: Shape, outputs: &[TensorMut<'_>]) -> Result<(), Error> {
    match outputs {
        [y] if *y.shape() != *expected => {
            Err(refusal(ErrorKind::Shape, &"output", "the shape is not the one asked for", &[]))
        }
        _ => Ok(()),
    }
}
