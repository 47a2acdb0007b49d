//! Picks whose position is computed, lengths from formulas, and split axes.

use crate::support::{Guarded, bits, noise, verified, view, view_mut};
use kernelsmith::{
    Attribute, Backend, Dtype, Error, ErrorKind, Network, Packed, Tensor, TensorMut, View, ViewMut,
    Workers, affine, affine_per_axis, in_pool, kernel, on_backend, ops,
};

kernel! {
    fn fits(size, taps, step, pad) { floor((size + 2 * pad - taps) / step) + 1 }

    fn conv(
        x: f32[n, (g, c), h, w], weights: f32[(g, o), c, r, s], bias: f32[(g, o)];
        groups: i32, steps: [i32; 2], pad: i32,
    ) -> f32[n, (g, o), i, j]
    where g = groups, i = fits(len(h), len(r), steps[0], pad), j = fits(len(w), len(s), steps[1], pad)
    {
        let window = x[h = i * steps[0] + r - pad, w = j * steps[1] + s - pad, else 0.0];
        max(dot([r, s, c], window, weights) + bias, 0.0)
    }

    fn peak(x: affine<i8>[t, c]; width: i32) -> affine<i8>[t, c] where r = width {
        max_over(r, x[t = t + r, else -INF])
    }

    fn embed(table: f16[v, d], ids: i32 | i64 | u32[t]) -> f32[t, d] { table[v = ids] }
    fn experts(x: f32[m, k], w: f32[e, n, k], which: i32[m]) -> f32[m, n] { dot(k, x, w[e = which]) }
    fn shift(x: f32[t]; by: i32) -> f32[t] { x[t = t + by] }
    fn stretch(x: f32[t]; fill: f32) -> f32[u] where u = 2 * len(t) { x[t = u / 2, else fill] }
    fn transpose(x: f32[h, w]) -> f32[h, w] { x[h = w, w = h, else -1.0] }
    fn difference(x: f32[t]) -> f32[u] where u = len(t) - 1 { let y = exp(x); y[t = u + 1] - y[t = u] }

    fn conv3d(x: f32[n, d, h, w, c], f: f32[o, q, r, s, c]) -> f32[n, d, h, w, o] {
        dot([q, r, s, c], x[d = d + q - 1, h = h + r - 1, w = w + s - 1, else 0.0], f)
    }
}

#[test]
fn each_kernel_matches_the_reference() {
    verified(&[CONV, PEAK, EMBED, EXPERTS, SHIFT, STRETCH, TRANSPOSE, DIFFERENCE, CONV3D]);
}

#[test]
fn a_position_outside_gives_the_else_value() -> Result<(), Error> {
    let mut y = [0.0_f32; 6];
    stretch(&[1.0_f32, 2.0, 3.0], &mut y, 9.0)?;
    assert_eq!(y, [1.0, 9.0, 2.0, 9.0, 3.0, 9.0]);
    transpose(view(&[1.0_f32, 2.0, 3.0, 4.0, 5.0, 6.0], &[2, 3]), view_mut(&mut y, &[2, 3]))?;
    assert_eq!(y, [1.0, 4.0, -1.0, 2.0, 5.0, -1.0]);
    let mut codes = [0_i8; 4];
    peak(
        affine(view(&[1_i8, -7, 5, -9], &[4, 1]), 1.0, 0),
        affine(view_mut(&mut codes, &[4, 1]), 0.5, 0),
        2,
    )?;
    assert_eq!(codes, [2, 10, 10, -18]);
    Ok(())
}

#[test]
fn a_position_outside_is_otherwise_refused_before_any_write() {
    let (table, mut y) = ([kernelsmith::f16::ONE; 6], [7.0_f32; 4]);
    for id in [3, -1, (1 << 32) + 1, i64::MIN] {
        let error = embed(view(&table, &[3, 2]), &[0, id], view_mut(&mut y, &[2, 2])).unwrap_err();
        assert_eq!(error.operand(), Some("table"), "{error}");
        assert!(error.to_string().contains(&id.to_string()), "{error}");
    }
    for by in [1, -1, i32::MAX, i32::MIN] {
        assert_eq!(shift(&[1.0_f32; 4], &mut y, by).unwrap_err().operand(), Some("x"));
    }
    assert_eq!(y, [7.0; 4]);
}

#[test]
fn a_bad_length_is_refused_before_any_write() {
    let (x, mut y) = (view(&[1.0_f32; 16], &[1, 1, 4, 4]), [7.0_f32; 4]);
    let filters = view(&[1.0_f32; 9], &[1, 1, 3, 3]);
    let mut call = |group, strides, dilations, pads| {
        ops::conv2d(
            x,
            filters,
            &[0.0_f32],
            view_mut(&mut y, &[1, 1, 2, 2]),
            group,
            strides,
            dilations,
            pads,
        )
    };
    let calls = [
        call(1, [0, 1], [1; 2], [0; 4]),
        call(1, [1; 2], [1, 0], [0; 4]),
        call(1, [1; 2], [9, 1], [0; 4]),
        call(1, [1; 2], [1; 2], [i32::MAX; 4]),
        call(0, [1; 2], [1; 2], [0; 4]),
        call(2, [1; 2], [1; 2], [0; 4]),
    ];
    for error in calls.map(Result::unwrap_err) {
        assert!(
            [ErrorKind::Shape, ErrorKind::Position].contains(&error.kind())
                && error.operand().is_some(),
            "{error}"
        );
    }
    assert_eq!(y, [7.0; 4]);
    assert_eq!(difference(&[0.0_f32; 0], &mut [0.0_f32; 0]).unwrap_err().kind(), ErrorKind::Shape);
}

#[test]
fn formulas_give_the_shape_of_an_output() -> Result<(), Error> {
    let attributes = [
        ("groups", Attribute::Int(2)),
        ("steps", Attribute::Ints(&[2, 1])),
        ("pad", Attribute::Int(1)),
    ];
    let configured = CONV.configure(&[Dtype::F32.into(); 3], &[Dtype::F32.into()], &attributes)?;
    assert_eq!(*configured.output_shape(0, &[&[1, 6, 9, 9], &[4, 3, 3, 5], &[4]])?, [1, 4, 5, 7]);
    Ok(())
}

#[test]
fn a_network_checks_positions_when_it_runs() -> Result<(), Error> {
    let (table, mut network) = ([1.0, 2.0, 3.0].map(kernelsmith::f16::from_f32), Network::new());
    let (table, ids) = (network.constant(view(&table, &[3, 1])), network.input(Dtype::U32, &[2]));
    let rows = network.value(Dtype::F32);
    network.node("lookup", EMBED, &[table, ids], &[rows], &[]);
    network.output(rows);
    let (mut compiled, mut y) = (network.compile(Backend::ALL)?, [0.0_f32; 2]);
    let mut run = |given: [u32; 2]| {
        compiled.run(&[(ids, Tensor::new(&given))], &mut [(rows, TensorMut::new(&mut y))])
    };
    run([2, 0])?;
    assert!(run([1, 3]).unwrap_err().to_string().contains("lookup"));
    assert_eq!(y, [3.0, 1.0]);
    Ok(())
}

const LAST: [isize; 4] = [0, 2, 3, 1];
const FIRST: [isize; 4] = [0, 3, 1, 2];

/// Layers as models have them, which are larger than those of `verify`.
#[test]
fn a_convolution_has_the_same_bits_in_any_layout_packing_or_split() -> Result<(), Error> {
    check_convolutions([
        [3, 40, 1, 37, 7, 2],
        [70, 72, 1, 15, 3, 1],
        [48, 48, 48, 19, 5, 1],
        [40, 80, 40, 20, 3, 2],
        [64, 34, 2, 9, 1, 2],
    ])
}

/// The rows between the two edges make no tile, whole tiles, or some and a rest.
#[test]
fn a_depthwise_filter_fits_any_width() -> Result<(), Error> {
    let cases = [
        [5, 9, 3, 1],
        [32, 2, 3, 1],
        [33, 5, 3, 1],
        [32, 8, 3, 1],
        [33, 11, 3, 1],
        [70, 12, 5, 2],
        [32, 7, 1, 1],
    ];
    check_convolutions(
        cases.map(|[channels, side, taps, step]| [channels, channels, channels, side, taps, step]),
    )
}

fn check_convolutions(cases: impl IntoIterator<Item = [usize; 6]>) -> Result<(), Error> {
    let workers = Workers::new(3).unwrap();
    for [channels, filters, groups, side, taps, step] in cases {
        let (pad, own) = (taps / 2, channels / groups);
        let out = (side + 2 * pad - taps) / step + 1;
        let (x, w, bias) = (
            noise(channels * side * side, 1),
            noise(filters * own * taps * taps, 2),
            noise(filters, 3),
        );
        let (codes, w_codes): (Vec<_>, Vec<_>) = (
            x.iter().map(|v| (v * 127.0 + 128.0) as u8).collect(),
            w.iter().map(|v| (v * 127.0) as i8).collect(),
        );
        let (shape, w_shape, y_shape) =
            ([1, channels, side, side], [filters, own, taps, taps], [1, filters, out, out]);
        let (scales, zeros): (Vec<_>, Vec<_>) =
            (0..filters).map(|o| ([0.25_f32, 0.5, 1.0][o % 3], o as i32 % 5 - 2)).unzip();

        let model = |i: usize, term: &dyn Fn(usize, usize, f32) -> f32| {
            let (o, row, column) = (i / (out * out), i / out % out, i % out);
            (0..taps * taps * own).fold(0.0, |sum, tap| {
                let (r, s, c) = (tap / own / taps, tap / own % taps, tap % own);
                let (h, v) =
                    ((row * step + r).wrapping_sub(pad), (column * step + s).wrapping_sub(pad));
                let channel = o / (filters / groups) * own + c;
                if h < side && v < side {
                    term(
                        (channel * side + h) * side + v,
                        ((o * own + c) * taps + r) * taps + s,
                        sum,
                    )
                } else {
                    sum
                }
            })
        };
        let floats = |i| model(i, &|a, b, sum| x[a].mul_add(w[b], sum));
        let integers = |i: usize| {
            let (scale, zero) = (scales[i / (out * out)], zeros[i / (out * out)]);
            let weight = |b: usize| (i32::from(w_codes[b]) - zero) as f32;
            0.5 * scale * model(i, &|a, b, sum| sum + (f32::from(codes[a]) - 100.0) * weight(b))
        };
        let quantized = Tensor::new(affine_per_axis(view(&w_codes, &w_shape), 0, &scales, &zeros));
        let cases: [(&dyn Fn(usize) -> f32, _, _); 2] = [
            (
                &floats,
                View::from_dtype(Dtype::F32, as_bytes(&x), &shape)?,
                Tensor::new(view(&w, &w_shape)),
            ),
            (&integers, View::from_dtype(Dtype::U8, &codes, &shape)?, quantized),
        ];
        for (model, image, weights) in cases {
            let expected: Vec<_> =
                (0..filters * out * out).map(|i| model(i) + bias[i / (out * out)]).collect();
            let (dtype, packed) = (image.dtype(), Packed::over(weights, &[2, 3, 1])?);
            let mut last = Guarded::new(&vec![0; dtype.bytes_for(x.len())], groups == 1);
            let copy = ops::COPY.configure(&[dtype.into()], &[dtype.into()], &[])?;
            let last_shape = [1, side, side, channels];
            copy.run(
                &[Tensor::new(image.permute(&LAST)?)],
                &mut [TensorMut::new(ViewMut::from_dtype(dtype, &mut last, &last_shape)?)],
            )?;
            let last = View::from_dtype(dtype, &last, &last_shape)?.permute(&FIRST)?;

            for (way, backend) in
                (0..8).flat_map(|way| Backend::available().map(move |backend| (way, backend)))
            {
                let image = if way & 1 == 0 { image } else { last };
                let image = if dtype == Dtype::U8 {
                    Tensor::new(affine(image, 0.5, 100))
                } else {
                    Tensor::new(image)
                };
                let inputs = [
                    image,
                    if way & 2 == 0 { weights } else { Tensor::new(&packed) },
                    Tensor::new(&bias),
                ];
                let (mut stored, mut y) =
                    (vec![0.0_f32; expected.len()], vec![0.0_f32; expected.len()]);
                let strides = if way & 1 == 0 {
                    [0, out * out, out, 1]
                } else {
                    [0, 1, out * filters, filters]
                }
                .map(|v| v as isize);
                let output = on_backend(
                    backend,
                    ViewMut::from(&mut stored[..]).with_layout(0, &y_shape, &strides)?,
                );
                let output = if way & 4 == 0 {
                    TensorMut::new(output)
                } else {
                    TensorMut::new(in_pool(&workers, output))
                };
                let attributes = [
                    ("group", Attribute::Int(groups as i64)),
                    ("strides", Attribute::Ints(&[step as isize; 2])),
                    ("dilations", Attribute::Ints(&[1; 2])),
                    ("pads", Attribute::Ints(&[pad as isize; 4])),
                ];
                let storages = inputs.each_ref().map(Tensor::storage);
                ops::CONV2D
                    .configure(&storages, &[Dtype::F32.into()], &attributes)?
                    .run(&inputs, &mut [output])?;
                ops::copy(
                    View::from(&stored[..]).with_layout(0, &y_shape, &strides)?,
                    view_mut(&mut y, &y_shape),
                )?;
                assert!(
                    bits(&y) == bits(&expected),
                    "{dtype} {w_shape:?} in way {way} on {backend}"
                );
            }
        }
    }
    Ok(())
}

fn as_bytes(numbers: &[f32]) -> &[u8] {
    // SAFETY: floats have no padding.
    unsafe { std::slice::from_raw_parts(numbers.as_ptr().cast(), size_of_val(numbers)) }
}
