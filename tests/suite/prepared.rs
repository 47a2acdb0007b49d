//! Plans that are kept.

use crate::support::{view, view_mut};
use kernelsmith::{
    Attribute, Dtype, Error, ErrorKind, Granularity, Packed, Storage, Tensor, TensorMut, View,
    affine, ops,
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

/// The first weights are summed in pairs where the CPU lacks VNNI, and the second would saturate those.
#[test]
fn a_plan_serves_packed_weights_of_any_values() -> Result<(), Error> {
    let (x, bias, mut y) = ([255_u8; 4 * 64], [0.0_f32; 64], [0.0_f32; 4 * 64]);
    let [small, large] =
        [1_i8, 127].map(|code| Packed::new(affine(view(&[code; 64 * 64], &[64, 64]), 1.0, 0), 1));
    let (small, large) = (small?, large?);
    let inputs = |weights| {
        [Tensor::new(affine(view(&x, &[4, 64]), 1.0, 0)), Tensor::new(weights), Tensor::new(&bias)]
    };
    let storages = inputs(&small).map(|input| input.storage());
    let configured = ops::LINEAR.configure(&storages, &[Dtype::F32.into()], &[])?;
    let prepared =
        configured.prepare(&inputs(&small), &[TensorMut::new(view_mut(&mut y, &[4, 64]))])?;
    for (weights, code) in [(&small, 1.0), (&large, 127.0)] {
        prepared.run(&inputs(weights), &mut [TensorMut::new(view_mut(&mut y, &[4, 64]))])?;
        assert_eq!(y, [64.0 * 255.0 * code; 4 * 64]);
    }
    Ok(())
}
