//! ndarray's arrays as operands.

#![cfg(feature = "ndarray-0_17")]

use kernelsmith::{Error, ErrorKind, I4, InPlace, affine, ops};
use ndarray::{ArcArray2, Array2, ArrayD, ArrayRef2, array, s};

#[test]
fn views_keep_their_strides() -> Result<(), Error> {
    let x = array![[1.0_f32, 2.0, 3.0], [4.0, 5.0, 6.0]];
    let mut y = Array2::<u8>::zeros((3, 4));
    ops::quantize(x.t(), affine(y.slice_mut(s![..;-1, ..;2]), 0.5, 1))?;
    assert_eq!(y, array![[7, 0, 13, 0], [5, 0, 11, 0], [3, 0, 9, 0]]);
    Ok(())
}

#[test]
fn references_work_and_a_shared_array_is_copied_before_it_is_written() -> Result<(), Error> {
    fn negate(x: &ArrayRef2<f32>, y: &mut ArrayRef2<f32>) -> Result<(), Error> {
        ops::neg(x, y)
    }
    let x = ArcArray2::from_shape_fn((4, 8), |(row, col)| (8 * row + col) as f32)
        .slice_move(s![..1, ..;4]);
    let mut y = x.clone();
    ops::add(&x, x.view(), &mut y)?;
    let mut z = Array2::zeros((1, 2));
    negate(&y, &mut z)?;
    assert_eq!((x.to_owned(), z), (array![[0.0, 4.0]], array![[0.0, -8.0]]));
    Ok(())
}

#[test]
fn an_array_can_be_changed_in_place() -> Result<(), Error> {
    let mut data = array![[1.0_f32, 2.0], [3.0, 4.0]];
    let column = InPlace::try_from(data.column_mut(1))?;
    ops::mul(column, column, column)?;
    assert_eq!(data, array![[1.0, 4.0], [3.0, 16.0]]);
    Ok(())
}

#[test]
fn too_many_axes_and_packed_elements_are_refused() {
    let deep = ArrayD::<f32>::zeros(vec![1; 9]);
    let error = ops::neg(&deep, &mut deep.clone()).unwrap_err();
    assert_eq!((error.kind(), error.operand()), (ErrorKind::Shape, Some("x")));
    let error = ops::cast(&array![I4(0)], &mut [0_i8; 2]).unwrap_err();
    assert_eq!((error.kind(), error.operand()), (ErrorKind::Shape, Some("x")));
}
