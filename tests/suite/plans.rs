//! What the planner decides, as text. `INSTA_UPDATE=always` rewrites the snapshots.

use crate::support::{view, view_mut};
use kernelsmith::formats::Q4_K;
use kernelsmith::{
    Attribute, Backend, Blocks, ErrorKind, Kernel, Output, Packed, Tensor, TensorMut, View, affine,
    affine_per_axis, f16, ops, symmetric_blocked, symmetric_per_axis,
};

/// The scalar backend's plans are the same on every CPU.
fn plan(
    kernel: Kernel,
    inputs: &[Tensor<'_>],
    output: impl Output,
    attributes: &[(&str, Attribute<'_>)],
) -> String {
    let (storages, output): (Vec<_>, _) =
        (inputs.iter().map(Tensor::storage).collect(), TensorMut::new(output));
    let configured = kernel.configure(&storages, &[output.storage()], attributes).unwrap();
    let prepared =
        configured.with_backend(Backend::Scalar).unwrap().prepare(inputs, &[output]).unwrap();
    prepared.explain().to_string()
}

const LEN: usize = 640 * 480;

#[test]
fn maps() {
    let (x, mut y) = (vec![0.0_f32; LEN], vec![0_u8; LEN]);
    insta::assert_snapshot!(
        "dense",
        plan(ops::QUANTIZE, &[Tensor::new(&x)], affine(&mut y, 1.0, 0), &[])
    );
    let transposed = Tensor::new(view(&x, &[640, 480]).permute(&[1, 0]).unwrap());
    let output = affine(view_mut(&mut y, &[480, 640]), 1.0, 0);
    insta::assert_snapshot!("transposed", plan(ops::QUANTIZE, &[transposed], output, &[]));
}

#[test]
fn each_channel_of_a_picture_gets_a_table() {
    let (x, mut y, scales) = (vec![0_u8; 3 * LEN], vec![0_i8; 3 * LEN], [0.5_f32, 1.0, 2.0]);
    let planes = view(&x, &[LEN, 3]).permute(&[1, 0]).unwrap();
    let output = affine_per_axis(view_mut(&mut y, &[3, LEN]), 0, &scales, &[0, 1, 2]);
    let text = plan(ops::QUANTIZE, &[Tensor::new(affine(planes, 1.0, 0))], output, &[]);
    assert!(text.contains("3 tables"), "{text}");
}

#[test]
fn folds() {
    let (x, mut y) = (vec![0.0_f32; LEN], vec![0.0_f32; LEN]);
    for (name, axis) in [("along_rows", 1), ("across_rows", 0)] {
        let (x, y) = (Tensor::new(view(&x, &[640, 480])), view_mut(&mut y, &[640, 480]));
        insta::assert_snapshot!(
            name,
            plan(ops::SOFTMAX, &[x], y, &[("axis", Attribute::Int(axis))])
        );
    }
}

#[test]
fn products() {
    let (floats, codes, bytes, mut y) =
        (vec![1.0_f32; LEN], vec![0_i8; 512], vec![0; 480 * 2 * 144], vec![0.0_f32; LEN]);
    let (x, bias) = (Tensor::new(view(&floats, &[480, 640])), Tensor::new(&floats[..480]));
    let packed = Packed::new(x, 1).unwrap();
    for (name, weights) in [("unpacked_product", x), ("packed_product", Tensor::new(&packed))] {
        let output = view_mut(&mut y[..480 * 480], &[480, 480]);
        insta::assert_snapshot!(name, plan(ops::LINEAR, &[x, weights, bias], output, &[]));
    }
    let row = Tensor::new(symmetric_blocked(&codes, 0, 256, &floats[..2]));
    let blocks = Tensor::new(Blocks::<Q4_K>::new(&bytes, &[480, 512]).unwrap());
    insta::assert_snapshot!(
        "one_row_by_blocks",
        plan(ops::LINEAR_BLOCKS, &[row, blocks, bias], &mut y[..480], &[])
    );
}

#[test]
fn a_convolution() {
    let (x, mut y, order) = (vec![0.0_f32; LEN], vec![0.0_f32; 56 * 56 * 64], [0, 3, 1, 2]);
    let filters = Packed::over(view(&x[..64 * 64 * 9], &[64, 64, 3, 3]), &[2, 3, 1]).unwrap();
    let image = view(&x[..y.len()], &[1, 56, 56, 64]).permute(&order).unwrap();
    let ones = |len| Attribute::Ints(&[1; 4][..len]);
    let attributes = [
        ("group", Attribute::Int(1)),
        ("strides", ones(2)),
        ("dilations", ones(2)),
        ("pads", ones(4)),
    ];
    let (inputs, output) = (
        [Tensor::new(image), Tensor::new(&filters), Tensor::new(&x[..64])],
        view_mut(&mut y, &[1, 56, 56, 64]),
    );
    insta::assert_snapshot!(
        "convolution",
        plan(ops::CONV2D, &inputs, output.permute(&order).unwrap(), &attributes)
    );
}

#[test]
fn a_chain() {
    let (q, cache, mut y) =
        (vec![0.0_f32; 9 * 128 * 64], vec![f16::ZERO; 3 * 512 * 64], vec![0.0_f32; 9 * 128 * 64]);
    let (q, cache) =
        (Tensor::new(view(&q, &[1, 9, 128, 64])), Tensor::new(view(&cache, &[1, 3, 512, 64])));
    let attributes = [
        ("scale", Attribute::Float(0.125)),
        ("softcap", Attribute::Float(0.0)),
        ("causal_offset", Attribute::Int(384)),
    ];
    insta::assert_snapshot!(
        "attention",
        plan(ops::ATTENTION, &[q, cache, cache], view_mut(&mut y, &[1, 9, 128, 64]), &attributes)
    );
}

kernelsmith::kernel! {
    fn filter(x: T[h, w, c], taps: f32[r, s, c]; stride: i32) -> f32[i, j, c] where T: f32 | f16 {
        dot([r, s], x[h = stride * i + r - 2, w = stride * j + s - 2, else 0.0], taps)
    }
    fn nearest(points: f32[m, k], centers: f32[n, k]) -> f32[m] {
        min_over(n, sum_over(k, (points - centers) * (points - centers)))
    }
    fn transform(x: f32[b, r, s], left: f32[u, r], right: f32[v, s]) -> f32[b, u, v] { dot(r, left, dot(s, x, right)) }
    fn perceptron(x: f32[m, k], up: f32[h, k], down: f32[n, h]) -> f32[m, n] { dot(h, relu(dot(k, x, up)), down) }
    fn attend(query: f32[b, d], keys: f32[b, j, d], values: f32[b, j, e]) -> f32[b, e] {
        let scores = dot(d, query, keys);
        let weights = exp(scores - max_over(j, scores));
        dot(j, weights, values) / sum_over(j, weights)
    }
}

#[test]
fn a_window_copies_each_element_once_for_all_its_taps() {
    let (floats, halves, mut y) = (vec![0.0_f32; LEN], vec![f16::ZERO; LEN], vec![0.0_f32; LEN]);
    for (channels, stride, is_half, expected) in [
        (1, 1, false, "padded"),
        (1, 2, false, "padded"),
        (3, 2, false, "padded"),
        (5, 1, false, "padded"),
        (12, 2, true, "padded"),
        (64, 1, true, "widened into"),
    ] {
        let (shape, output) = ([56, 56, channels], [56 / stride, 56 / stride, channels]);
        let len = 56 * 56 * channels;
        let x = if is_half {
            Tensor::new(view(&halves[..len], &shape))
        } else {
            Tensor::new(view(&floats[..len], &shape))
        };
        let taps = Tensor::new(view(&floats[..25 * channels], &[5, 5, channels]));
        let y = view_mut(&mut y[..len / stride / stride], &output);
        let text = plan(FILTER, &[x, taps], y, &[("stride", Attribute::Int(stride as i64))]);
        assert!(text.contains(expected), "{channels} channels by {stride}: {text}");
    }
}

#[test]
fn short_axes_do_not_make_tiny_tiles() {
    let (x, mut y) = (vec![0.0_f32; LEN], vec![0.0_f32; LEN]);
    let input = |shape: &[usize]| Tensor::new(view(&x[..shape.iter().product()], shape));
    let text = plan(NEAREST, &[input(&[5000, 16]), input(&[3, 16])], &mut y[..5000], &[]);
    insta::assert_snapshot!("few_centers", text);
    let inputs = [input(&[1000, 8, 8]), input(&[8, 8]), input(&[8, 8])];
    let text = plan(TRANSFORM, &inputs, view_mut(&mut y[..64_000], &[1000, 8, 8]), &[]);
    insta::assert_snapshot!("two_sided_transform", text);
    let inputs = [input(&[500, 1, 16]), input(&[500, 16, 16])];
    let text = plan(ops::MATMUL, &inputs, view_mut(&mut y[..8000], &[500, 1, 16]), &[]);
    insta::assert_snapshot!("small_batch", text);
    let inputs = [input(&[20_000, 3]), input(&[4, 3]), input(&[3, 4])];
    let text = plan(PERCEPTRON, &inputs, view_mut(&mut y[..60_000], &[20_000, 3]), &[]);
    insta::assert_snapshot!("tiny_hidden_layer", text);
    let inputs = [input(&[40, 4]), input(&[40, 1000, 4]), input(&[40, 1000, 4])];
    let text = plan(ATTEND, &inputs, view_mut(&mut y[..160], &[40, 4]), &[]);
    insta::assert_snapshot!("narrow_heads", text);
}

/// These calls have one variant and the same shapes, so each finds the plan of the one before it.
#[test]
fn a_remembered_plan_serves_only_calls_of_its_form() {
    let x: Vec<f32> = (0..16).map(|i| i as f32).collect();
    let square = || view(&x, &[4, 4]);
    let sums = |x: View<'_, f32>, axis| {
        let mut y = [0.0_f32; 4];
        ops::reduce_sum(x, &mut y, axis).map(|()| y)
    };
    let (of_rows, of_columns) = ([6.0, 22.0, 38.0, 54.0], [24.0, 28.0, 32.0, 36.0]);
    let work = || {
        for _ in 0..200 {
            assert_eq!(sums(square(), 1).unwrap(), of_rows);
            assert_eq!(sums(square(), 1).unwrap(), of_rows);
            assert_eq!(sums(square(), 0).unwrap(), of_columns);
            assert_eq!(sums(square().permute(&[1, 0]).unwrap(), 0).unwrap(), of_rows);
            assert!(sums(square(), 2).is_err());
        }
    };
    std::thread::scope(|scope| [(); 3].map(|()| drop(scope.spawn(work))));
}

#[test]
fn a_remembered_plan_takes_new_parameters_and_checks_them() {
    let quantized = |scales: [f32; 2]| {
        let mut y = [0_i8; 4];
        let output = symmetric_per_axis(view_mut(&mut y, &[2, 2]), 0, &scales);
        ops::quantize(view(&[4.0_f32; 4], &[2, 2]), output).map(|()| y)
    };
    assert_eq!(quantized([1.0, 2.0]).unwrap(), [4, 4, 2, 2]);
    assert_eq!(quantized([4.0, 0.5]).unwrap(), [1, 1, 8, 8]);
    assert_eq!(quantized([1.0, 0.0]).unwrap_err().kind(), ErrorKind::Quantization);
}
