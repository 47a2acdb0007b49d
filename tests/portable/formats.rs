//! Block formats: those of GGUF, and others as a user would declare them.

use crate::support::{Guarded, bits, noise, verified, view, view_mut};
use kernelsmith::formats::{self, Q4_0, Q8_0};
use kernelsmith::{
    Backend, BlockFormat, Blocks, BlocksMut, Dtype, Error, ErrorKind, Format, Network, Packed,
    Tensor, TensorMut, Workers, affine_blocked, f16, in_pool, kernel, on_backend, ops,
    symmetric_blocked,
};

kernel! {
    format ternary[h = 4, j = 16] { d: f16, q: u2[j, h] } => d * (q - 1);
    format levels[j = 8] { q: u3[j], e: e8m0 } => e * table(q, -1.0, -0.5, -0.3, 0.0, 0.1, 0.3, 0.6, 1.0);
    format wide[j = 6] { d: f32, m: bf16, q: i16[j] } => d * q + m;
    format curved[j = 4] { q: i8[j], d: f16 } => d * q * abs(q * d);
    format paired[j = 16] { (a: u4, b: u4)[j], d: f16, e: f16, m: f16 } => d * a + e * b - m;
    format raised[j = 32] { d: f16, q: u8[j] } => d * (q + 40000);
    format neighbours[j = 32] { q: u4[j], d: f16 } => d * (q - 7);
    format fifths[h = 2, j = 8] { d: f16, s: i8[h], top: u1[h, j], q: u4[h, j] } => d * s * (q + 16 * top);

    type Own = ternary | levels | wide | curved | paired | raised | neighbours | fifths;

    fn decode(x: Own[.., k]) -> f32[.., k] { x }
    fn own_product(x: f32 | affine<i8, per_tensor | blocked>[m, k], w: Own[n, k]) -> f32[m, n] { dot(k, x, w) }
    fn block_product(x: q8_0 | q4_1[m, k], w: q4_0 | q4_k | symmetric<i8>[n, k]) -> f32[m, n] { dot(k, x, w) }

    fn encode(x: f32[.., (b, k = 64)]) -> ternary[.., (b, k)] {
        let scale = max_over(k, abs(x));
        ternary(scale, round(x / scale) + 1)
    }
}

#[test]
fn each_kernel_matches_the_reference() {
    verified(&[DECODE, OWN_PRODUCT, BLOCK_PRODUCT, ENCODE]);
}

#[test]
fn a_format_is_written_and_read_as_declared() -> Result<(), Error> {
    let (x, mut bytes, mut y) =
        ([[2.0_f32; 16], [-1.9; 16], [0.4; 16], [1.5; 16]], [0; 18], [[0.0_f32; 16]; 4]);
    encode(x.as_flattened(), BlocksMut::<TERNARY>::new(&mut bytes, &[64])?)?;
    assert_eq!(
        (f16::from_le_bytes([bytes[0], bytes[1]]).to_f32(), &bytes[2..]),
        (2.0, &[0b10_01_00_10; 16][..])
    );
    decode(Blocks::<TERNARY>::new(&bytes, &[64])?, y.as_flattened_mut())?;
    assert_eq!(y, [[2.0; 16], [-2.0; 16], [0.0; 16], [2.0; 16]]);
    Ok(())
}

#[test]
fn a_format_can_be_declared_in_a_function() -> Result<(), Error> {
    kernel! {
        format signs[j = 8] { bit: u1[j] } => 2 * bit - 1;
        fn agreement(x: i8[k], w: signs[n, k]) -> i32[n] { dot(k, x, w) }
    }
    let mut y = [0; 2];
    agreement(&[1_i8, 2, 3, 4, 5, 6, 7, 8], Blocks::<SIGNS>::new(&[0xff, 0x01], &[2, 8])?, &mut y)?;
    assert_eq!(y, [36, -34]);
    Ok(())
}

#[test]
fn wrong_lengths_are_refused() {
    let refusal = |bytes: usize, shape: &[usize]| {
        let error = Blocks::<Q4_0>::new(&vec![0; bytes], shape).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Shape);
        error.to_string()
    };
    assert!(refusal(35, &[2, 32]).contains("in 36 bytes, but the data has 35"));
    assert!(refusal(18, &[2, 16]).contains("32"));
    assert!(!refusal(18, &[]).is_empty());
    let (weights, mut y) = (Blocks::<Q8_0>::new(&[0; 102], &[1, 96]).unwrap(), [7.0_f32]);
    let unsuited = symmetric_blocked(&[0_i8; 96], 0, 48, &[1.0_f32; 2]);
    assert_eq!(
        ops::linear_blocks(unsuited, weights, &[0.0_f32], &mut y).unwrap_err().kind(),
        ErrorKind::Quantization
    );
    assert_eq!(y, [7.0]);
}

fn linear(x: Tensor<'_>, weights: Tensor<'_>, y: TensorMut<'_>) -> Result<(), Error> {
    let bias = vec![0.0_f32; weights.shape()[0]];
    let inputs = [x, weights, Tensor::new(&bias)];
    ops::LINEAR_BLOCKS
        .configure(&inputs.each_ref().map(Tensor::storage), &[y.storage()], &[])?
        .run(&inputs, &mut [y])
}

/// Without their highest bits, exponents are neither infinite nor huge.
fn random_blocks(random: &mut fastrand::Rng, format: Format, elements: usize) -> Vec<u8> {
    let mask = if format.name() == "mxfp4" { 0x8b } else { 0xbb };
    (0..elements / format.block_len() * format.block_bytes())
        .map(|_| random.u8(..) & mask)
        .collect()
}

fn dequantized(weights: Tensor<'_>) -> Result<Vec<f32>, Error> {
    let mut floats = vec![0.0_f32; weights.shape().iter().product()];
    ops::DEQUANTIZE_BLOCKS
        .configure(&[weights.storage()], &[Dtype::F32.into()], &[])?
        .run(&[weights], &mut [TensorMut::new(view_mut(&mut floats, weights.shape()))])?;
    Ok(floats)
}

/// Asserts that on each backend `x` by either form of some weights gives the first rows of `expected`.
fn assert_products(
    workers: &Workers,
    x: Tensor<'_>,
    forms: [Tensor<'_>; 2],
    expected: &[f32],
) -> Result<(), Error> {
    let [rows, columns] = [x.shape()[0], forms[0].shape()[0]];
    for backend in Backend::available() {
        for weights in forms {
            let mut y = vec![0.0_f32; rows * columns];
            let output = in_pool(workers, on_backend(backend, view_mut(&mut y, &[rows, columns])));
            linear(x, weights, TensorMut::new(output))?;
            assert!(
                bits(&y) == bits(&expected[..y.len()]),
                "{rows} rows by {weights:?} on {backend}"
            );
        }
    }
    Ok(())
}

/// Products as models have them, which are larger than those of `verify`.
#[test]
fn a_product_has_the_same_bits_packed_or_not_and_for_any_rows() -> Result<(), Error> {
    const COLUMNS: usize = 83;
    const DEPTH: usize = 1280;
    const SHAPE: [usize; 2] = [COLUMNS, DEPTH];
    let (workers, mut random) = (Workers::new(2).unwrap(), fastrand::Rng::with_seed(1));
    for (&format, block) in formats::ALL.iter().flat_map(|format| [(format, 32), (format, 256)]) {
        let blocks = random_blocks(&mut random, format, COLUMNS * DEPTH);
        let (bytes, len) = (Guarded::new(&blocks, block == 32), blocks.len());
        let weights = Tensor::new(Blocks::from_format(format, &bytes, &SHAPE)?);
        let (packed, decoded) = (Packed::new(weights, 1)?, dequantized(weights)?);
        assert!(packed.size_in_bytes() <= len * 97 / COLUMNS, "{format:?}");

        let rows = 21;
        let (codes, scales): (Vec<_>, _) =
            ((0..rows * DEPTH).map(|_| random.i8(..)).collect(), noise(rows * DEPTH / block, 2));
        let zeros: Vec<_> =
            scales.iter().map(|_| if block == 32 { 0 } else { random.i8(..) }).collect();
        let activations = |rows: usize, has_zeros: bool| {
            let (codes, count) =
                (view(&codes[..rows * DEPTH], &[rows, DEPTH]), rows * DEPTH / block);
            match has_zeros {
                true => {
                    Tensor::new(affine_blocked(codes, 1, block, &scales[..count], &zeros[..count]))
                }
                false => Tensor::new(symmetric_blocked(codes, 1, block, &scales[..count])),
            }
        };
        for has_zeros in [false, true] {
            let mut expected = vec![0.0_f32; rows * COLUMNS];
            linear(
                activations(rows, has_zeros),
                weights,
                TensorMut::new(view_mut(&mut expected, &[rows, COLUMNS])),
            )?;
            for (i, &got) in expected.iter().enumerate() {
                let terms = (0..DEPTH).map(|k| {
                    let at = i / COLUMNS * DEPTH + k;
                    let code = f64::from(codes[at])
                        - if has_zeros { f64::from(zeros[at / block]) } else { 0.0 };
                    code * f64::from(scales[at / block])
                        * f64::from(decoded[i % COLUMNS * DEPTH + k])
                });
                let (sum, size) =
                    terms.fold((0.0, 0.0), |(sum, size), term| (sum + term, size + term.abs()));
                assert!(
                    (f64::from(got) - sum).abs() <= 1e-5 * size,
                    "{format:?} gives {got}, not {sum}"
                );
            }
            for rows in [1, 2, 5, rows] {
                let forms = [weights, Tensor::new(&packed)];
                assert_products(&workers, activations(rows, has_zeros), forms, &expected)?;
            }
        }
    }
    Ok(())
}

#[test]
fn floats_by_a_format_give_the_bits_of_its_decoded_weights() -> Result<(), Error> {
    const SHAPE: [usize; 2] = [83, 768];
    let ([columns, depth], mut random) = (SHAPE, fastrand::Rng::with_seed(2));
    let (x, workers) = (noise(21 * depth, 3), Workers::new(2).unwrap());
    for &format in formats::ALL {
        let bytes = random_blocks(&mut random, format, columns * depth);
        let weights = Tensor::new(Blocks::from_format(format, &bytes, &SHAPE)?);
        let (packed, decoded) = (Packed::new(weights, 1)?, dequantized(weights)?);
        let expected: Vec<_> = x
            .chunks(depth)
            .flat_map(|row| decoded.chunks(depth).map(move |column| row.iter().zip(column)))
            .map(|pairs| pairs.fold(0.0, |sum, (a, &b)| a.mul_add(b, sum)))
            .collect();
        for rows in [1, 2, 21] {
            let x = Tensor::new(view(&x[..rows * depth], &[rows, depth]));
            assert_products(&workers, x, [weights, Tensor::new(&packed)], &expected)?;
        }
    }
    Ok(())
}

/// `verify` packs nothing.
#[test]
fn packing_changes_no_bit_whatever_the_left_side() -> Result<(), Error> {
    const DEPTH: usize = 768;
    let (columns, mut random) = (37, fastrand::Rng::with_seed(3));
    let own = [
        TERNARY::FORMAT,
        LEVELS::FORMAT,
        WIDE::FORMAT,
        CURVED::FORMAT,
        PAIRED::FORMAT,
        RAISED::FORMAT,
        NEIGHBOURS::FORMAT,
        FIFTHS::FORMAT,
    ];
    let pairs = own.map(|format| (OWN_PRODUCT, format)).into_iter();
    let pairs =
        pairs.chain(["q4_0", "q4_k"].map(|name| (BLOCK_PRODUCT, formats::find(name).unwrap())));
    for ((kernel, format), rows) in pairs.flat_map(|pair| [(pair, 1), (pair, 9)]) {
        let bytes = random_blocks(&mut random, format, columns * DEPTH);
        let blocks = random_blocks(&mut random, Q8_0::FORMAT, rows * DEPTH);
        let weights = Tensor::new(Blocks::from_format(format, &bytes, &[columns, DEPTH])?);
        let (floats, scales) = (noise(rows * DEPTH, 4), noise(rows * DEPTH / 192, 5));
        let codes: Vec<_> = floats.iter().map(|v| (v.to_bits() >> 8) as i8).collect();
        let (packed, zeros, shape) =
            (Packed::new(weights, 1)?, vec![3_i8; scales.len()], [rows, DEPTH]);
        let lefts = match kernel.name() {
            "block_product" => vec![Tensor::new(Blocks::<Q8_0>::new(&blocks, &shape)?)],
            _ => vec![
                Tensor::new(view(&floats, &shape)),
                Tensor::new(affine_blocked(view(&codes, &shape), 1, 192, &scales, &zeros)),
            ],
        };
        for x in lefts {
            let product =
                kernel.configure(&[x.storage(), weights.storage()], &[Dtype::F32.into()], &[])?;
            let [mut expected, mut got] = [(); 2].map(|()| vec![0.0_f32; rows * columns]);
            for (weights, y) in [(weights, &mut expected), (Tensor::new(&packed), &mut got)] {
                product.run(&[x, weights], &mut [TensorMut::new(view_mut(y, &[rows, columns]))])?;
            }
            assert!(bits(&got) == bits(&expected), "{x:?} by {weights:?}");
        }
    }
    Ok(())
}

#[test]
fn a_network_passes_blocks_between_nodes() -> Result<(), Error> {
    let mut network = Network::new();
    let x = network.input(Dtype::F32, &[2, 32]);
    let (blocks, y) = (network.value(Q8_0::FORMAT), network.value(Dtype::F32));
    network.node("write", ops::QUANTIZE_Q8_0, &[x], &[blocks], &[]);
    network.node("read", ops::DEQUANTIZE_BLOCKS, &[blocks], &[y], &[]);
    network.output(y);
    let (given, mut got) =
        (std::array::from_fn::<_, 64, _>(|i| 127.0 - (i % 32) as f32), [0.0_f32; 64]);
    network
        .compile(Backend::ALL)?
        .run(&[(x, Tensor::new(&given))], &mut [(y, TensorMut::new(&mut got))])?;
    assert_eq!(got, given);
    Ok(())
}
