//! Plans that are kept.

use crate::language::{view, view_mut};
use kernelsmith::{
    Attribute, Dtype, ErrorKind, Granularity, Storage, Tensor, TensorMut, View, affine, ops,
};

#[test]
fn a_plan_serves_new_data_and_scales_and_refuses_other_forms() {
    let codes = Storage::affine(Dtype::U8, Granularity::PerTensor);
    let configured =
        ops::REDUCE_SUM.configure(&[codes], &[codes], &[("axis", Attribute::Int(0))]).unwrap();
    let (first, second, mut y) = (&[1_u8; 6], &[1_u8, 2, 3, 4, 5, 6], [0_u8; 3]);
    let input = |x: View<'static, u8>, scale| [Tensor::new(affine(x, scale, 0))];
    let prepared = configured
        .prepare(&input(view(first, &[2, 3]), 1.0), &[TensorMut::new(affine(&mut y, 1.0, 0))])
        .unwrap();
    assert_eq!(y, [0; 3]);

    let mut run = |x, scale| {
        prepared
            .run(&input(x, 2.0), &mut [TensorMut::new(affine(&mut y, scale, 1))])
            .map_err(|error| error.kind())
    };
    assert_eq!(run(view(second, &[2, 3]), 0.5), Ok(()));
    assert_eq!(run(view(first, &[2, 3]), 0.0), Err(ErrorKind::Quantization));
    assert_eq!(run(view(&first[..3], &[1, 3]), 0.5), Err(ErrorKind::Shape));
    assert_eq!(run(view(first, &[3, 2]).permute(&[1, 0]).unwrap(), 0.5), Err(ErrorKind::Layout));
    assert_eq!(y, [21, 29, 37]);
}

#[test]
fn a_dense_plan_checks_lengths_and_storages() {
    let floats = [Dtype::F32.into()];
    let (x, mut y) = ([-1.5_f32; 40], [0.0_f32; 40]);
    let configured = ops::ABS.configure(&floats, &floats, &[]).unwrap();
    let prepared = configured.prepare(&[Tensor::new(&x)], &[TensorMut::new(&mut y)]).unwrap();
    let mut run = |x, shape: &[usize]| {
        let y = view_mut(&mut y[..shape[0]], shape);
        prepared.run(&[x], &mut [TensorMut::new(y)]).map_err(|error| error.kind())
    };
    assert_eq!(run(Tensor::new(&x[..39]), &[39]), Err(ErrorKind::Shape));
    assert_eq!(run(Tensor::new(&[0_i32; 40]), &[40]), Err(ErrorKind::Unsupported));
    assert_eq!(run(Tensor::new(&x), &[40]), Ok(()));
    assert_eq!(y, [1.5; 40]);
}

#[test]
fn a_missing_operand_and_a_bad_id_are_named_as_such() {
    let storages = [Dtype::F32.into(), Dtype::I32.into()];
    let configured =
        ops::GATHER.configure(&storages, &storages[..1], &[("axis", Attribute::Int(0))]).unwrap();
    let (inputs, mut y) = ([Tensor::new(&[1.0_f32, 2.0]), Tensor::new(&[5_i32])], [0.0_f32]);
    let outputs = &mut [TensorMut::new(&mut y)];
    let prepared = configured.prepare(&inputs, outputs).unwrap();
    let error = prepared.run(&inputs[..1], outputs).unwrap_err();
    assert_eq!(error.to_string(), "gather: it was prepared for 3 operands, not 2");
    let error = prepared.run(&inputs, outputs).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Position);
    assert!(error.to_string().ends_with("position 5, from `positions`"), "{error}");
}
