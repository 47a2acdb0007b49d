//! Quantized products, branches, recurrences, random numbers, shuffles and Winograd's convolution.

use kernelsmith::{Backend, Error, View};

model!(branching);
model!(nested);
model!(noisy);
model!(own_op);
model!(quantized);
model!(recurrent);
model!(reshaping);
model!(shuffled);
model!(tiled);

#[test]
fn each_form_of_a_quantized_product_is_exact() -> Result<(), Error> {
    let model = quantized::Model::new()?;
    let mut session = model.session();
    // The range is 255 and then 510 wide, so the scale that a run finds is 1 and then 2.
    let outputs = session.run(View::new(&[-55.0_f32, 200.0, 8.4, -4.0], &[2, 2])?)?;
    assert_eq!(outputs.dynamic[..], [272.5, 1820.0, -2.0, -64.0]);
    assert_eq!(outputs.paired[..], [168, 255, 100, 84]);
    assert_eq!(outputs.blocked[..2], [272.5, 1820.0]);
    assert_eq!(
        session.run(View::new(&[0.0_f32, 510.0, 3.0, 0.0], &[2, 2])?)?.dynamic[..],
        [765.0, 4080.0, 2.0, -16.0]
    );
    assert_eq!(session.run(View::new(&[0.0_f32; 2], &[1, 2])?)?.dynamic[..], [0.0; 2]);
    Ok(())
}

#[test]
fn data_decides_a_branch_and_a_length_and_integers_wrap() -> Result<(), Error> {
    let model = branching::Model::new()?;
    let mut session = model.session();
    for (x, sparse, expected) in [
        (&[0, 5, 0, -7][..], true, &[-10, 14][..]),
        (&[1, 2, 3, 0], true, &[-2, -4, -6]),
        (&[0, 0, 0, 0], true, &[]),
        (&[4, i32::MAX], false, &[8, -2, 8, -2]),
        (&[0, 5, 0, -7], true, &[-10, 14]),
    ] {
        assert_eq!(&session.run(x, View::new(&[sparse], &[])?)?[..], expected);
    }
    Ok(())
}

#[test]
fn an_lstm_takes_its_gates_in_onnxs_order() -> Result<(), Error> {
    let (model, x) = (recurrent::Model::new()?, [0.5_f32, -0.25, 0.1]);
    let outputs = model.session().run(View::new(&x, &[3, 1, 1])?)?;
    let (mut hidden, mut cell) = (0.0, 0.0);
    for (x, got) in x.into_iter().zip(&outputs.hidden[..]) {
        let [input, output, forget] =
            [1.0, 2.0, 3.0].map(|weight| 1.0 / (1.0 + f32::exp(-(weight * x + 0.5 * hidden))));
        cell = forget * cell + input * f32::tanh(4.0 * x + 0.5 * hidden);
        hidden = output * cell.tanh();
        assert!((got - hidden).abs() < 1e-6);
    }
    assert!((outputs.cell[0] - cell).abs() < 1e-6 && outputs.hidden.shape() == [3, 1, 1, 1]);
    Ok(())
}

#[test]
fn a_seed_gives_the_same_normal_numbers_and_each_run_others() -> Result<(), Error> {
    let (model, like) = (noisy::Model::new()?, vec![0.0_f32; 10_000]);
    let mut session = model.session().with_seed(7);
    let (first, second) = (session.run(&like)?, session.run(&like)?);
    assert_eq!(model.session().with_seed(7).run(&like)?, first);
    let mean_product =
        |a: &[f32], b: &[f32]| a.iter().zip(b).map(|(a, b)| a * b).sum::<f32>() / 10_000.0;
    // Each of these means has a deviation of 0.01 to 0.014.
    assert!((mean_product(&first.first, &first.first) - 1.0).abs() < 0.05);
    for other in
        [&[1.0; 10_000][..], &first.second, &second.first, &model.session().run(&like)?.first]
    {
        assert!(mean_product(&first.first, other).abs() < 0.04);
    }
    Ok(())
}

/// The checksum holds different CPUs to the same bits. The comparison before it shows that they are right.
#[test]
fn winograds_convolution_is_right_and_has_the_same_bits_on_every_cpu() -> Result<(), Error> {
    assert!(include_str!(concat!(env!("OUT_DIR"), "/tiled.rs")).contains("WINOGRAD_PRODUCT"));
    let (model, [height, width]) = (tiled::Model::new()?, [7, 9]);
    let x =
        Vec::from_iter((0..32 * height * width).map(|number| (number * 37 % 101) as f32 / 101.0));
    for backend in Backend::available() {
        let y = model.session().on_backend(backend).run(View::new(&x, &[1, 32, height, width])?)?;
        for (number, got) in y.iter().enumerate() {
            let term = |term: usize| {
                let (row, column) = (
                    (number / width % height + term / 3 % 3).checked_sub(1)?,
                    (number % width + term % 3).checked_sub(1)?,
                );
                (row < height && column < width)
                    .then(|| x[(term / 9 * height + row) * width + column] * (term % 9) as f32)
            };
            let expected = 1.0 + (0..32 * 9).filter_map(term).sum::<f32>();
            assert!((got - expected).abs() < 0.01, "element {number} is {got}, not {expected}");
        }
        assert_eq!(
            y.iter().fold(0_u32, |sum, own| sum.wrapping_mul(31).wrapping_add(own.to_bits())),
            2_080_963_072,
            "on {backend}"
        );
    }
    Ok(())
}

#[test]
fn a_product_stores_its_groups_apart_before_they_are_shuffled() -> Result<(), Error> {
    const PIXELS: usize = 5 * 7;
    assert!(include_str!(concat!(env!("OUT_DIR"), "/shuffled.rs")).contains("-> f32[g, i, j, o]"));
    let x = Vec::from_iter((0..6 * PIXELS).map(|number| (number * 37 % 101) as f32));
    let y = shuffled::Model::new()?.session().run(View::new(&x, &[1, 6, 5, 7])?)?;
    let expected = (0..12 * PIXELS).map(|number| {
        let (channel, pixel) = (number / PIXELS, number % PIXELS);
        let (group, output) = (channel % 3, channel / 3);
        let term = |input: usize| {
            x[(2 * group + input) * PIXELS + pixel] * (2 * (4 * group + output) + input) as f32
        };
        term(0) + term(1)
    });
    assert_eq!(y[..], Vec::from_iter(expected));
    Ok(())
}

#[test]
fn an_op_that_we_lack_is_the_users_spec() -> Result<(), Error> {
    let outputs = own_op::Model::new()?
        .session()
        .run(View::new(&[1.0_f32, 2.0, -3.0, -4.0, 5.0], &[5, 1])?)?;
    assert_eq!(
        (outputs.sums.shape(), &outputs.sums[..], &outputs.peak[..]),
        (&[1, 2][..], &[0.0, 14.0][..], &[-10.0][..])
    );
    Ok(())
}

#[test]
fn a_shape_from_data_may_hold_0_and_minus_1() -> Result<(), Error> {
    let (model, x) = (reshaping::Model::new()?, Vec::from_iter(0..24));
    let (mut session, negated) = (model.session(), Vec::from_iter(x.iter().map(|x| -x)));
    for (shape, expected, matrix) in [
        ([2_i64, 3, 4], [2, 3, 4], [3, 8]),
        ([-1, 2, 3], [4, 2, 3], [2, 12]),
        ([0, 2, -1], [6, 2, 2], [2, 12]),
        ([3, 0, -1], [3, 4, 2], [6, 4]),
    ] {
        let outputs = session.run(View::new(&x, &[6, 4])?, &shape)?;
        assert_eq!(
            (outputs.reshaped.shape(), &outputs.reshaped[..]),
            (&expected[..], &negated[..])
        );
        assert_eq!((outputs.matrix.shape(), &outputs.matrix[..]), (&matrix[..], &x[..]));
        assert_eq!(outputs.joined[..], [&negated[..], &x].concat());
    }
    let error = session.run(View::new(&x, &[6, 4])?, &[5_i64, 2, -1]).unwrap_err();
    assert_eq!(error.kind(), kernelsmith::ErrorKind::Shape);
    Ok(())
}

#[test]
fn long_chains_of_views_a_functions_opset_and_transposed_blocks_are_right() -> Result<(), Error> {
    let (x, fixed) =
        (View::new(&[3.0_f32; 4], &[1, 2, 2])?, Vec::from_iter((0..80_u8).map(f32::from)));
    let (fixed, ones) = (View::new(&fixed, &[1, 1, 80])?, View::new(&[1.0_f32; 128], &[1, 128])?);
    let outputs = nested::Model::new()?.session().run(x, fixed, ones)?;
    assert_eq!((outputs.long.shape(), &outputs.long[..]), (&[1, 2, 142][..], &[3.0; 284][..]));
    assert_eq!(outputs.short[..], [78.0, 79.0]);
    assert_eq!(outputs.shares[..], [0.25; 4]);
    assert_eq!(
        outputs.product[..],
        Vec::from_iter((0..256).map(|column| (192 * (1 + column % 3)) as f32))
    );
    Ok(())
}
