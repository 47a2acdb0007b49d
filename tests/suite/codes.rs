//! Every code of each narrow dtype through load and store, and the inputs beside every tie.

use kernelsmith::{
    Backend, Dtype, Granularity, Storage, Tensor, TensorMut, View, ViewMut, affine, affine_blocked,
    bf16, f16, on_backend, ops,
};

fn narrow_dtypes() -> impl Iterator<Item = Dtype> {
    Dtype::ALL.iter().copied().filter(|dtype| dtype.bits() <= 16)
}

fn pack(dtype: Dtype, codes: &[u16]) -> Vec<u8> {
    match dtype.bits() {
        4 => codes.chunks(2).map(|pair| (pair[0] | pair.get(1).unwrap_or(&0) << 4) as u8).collect(),
        8 => codes.iter().map(|&code| code as u8).collect(),
        _ => codes.iter().flat_map(|code| code.to_ne_bytes()).collect(),
    }
}

fn unpack(dtype: Dtype, bytes: &[u8], len: usize) -> Vec<u16> {
    let code = |i: usize| match dtype.bits() {
        4 => u16::from(bytes[i / 2] >> (i % 2 * 4) & 15),
        8 => bytes[i].into(),
        _ => u16::from_ne_bytes([bytes[2 * i], bytes[2 * i + 1]]),
    };
    (0..len).map(code).collect()
}

fn every_code(dtype: Dtype) -> Vec<u16> {
    (0..=u16::MAX >> (16 - dtype.bits())).collect()
}

/// What a code stands for.
fn value(dtype: Dtype, code: u16) -> f32 {
    let signed = |size: f32| if code >> (dtype.bits() - 1) == 1 { -size } else { size };
    let power = |exponent: i32| f64::from_bits(((exponent + 1023) as u64) << 52) as f32;
    match dtype {
        Dtype::F16 => f16::from_bits(code).to_f32(),
        Dtype::Bf16 => bf16::from_bits(code).to_f32(),
        Dtype::F8E5M2 => f16::from_bits(code << 8).to_f32(),
        Dtype::F8E4M3 if code & 0x7f == 0x7f => f32::NAN,
        Dtype::F8E4M3 => signed(f16::from_bits((code & 0x7f) << 7).to_f32() * 256.0),
        Dtype::F4E2M1 => signed([0.0, 0.5, 1.0, 1.5, 2.0, 3.0, 4.0, 6.0][usize::from(code & 7)]),
        Dtype::E8M0 if code == 255 => f32::NAN,
        Dtype::E8M0 => power(i32::from(code) - 127),
        Dtype::I16 => (code as i16).into(),
        Dtype::I8 => (code as i8).into(),
        Dtype::I4 => ((code as i8) << 4 >> 4).into(),
        Dtype::Bool => code.min(1).into(),
        _ => code.into(),
    }
}

fn load(backend: Backend, dtype: Dtype, codes: &[u16]) -> Vec<f32> {
    let (bytes, mut y) = (pack(dtype, codes), vec![0.0_f32; codes.len()]);
    let x = Tensor::new(View::from_dtype(dtype, &bytes, &[codes.len()]).unwrap());
    let cast = ops::CAST.configure(&[dtype.into()], &[Dtype::F32.into()], &[]).unwrap();
    cast.run(&[x], &mut [TensorMut::new(on_backend(backend, &mut y))]).unwrap();
    y
}

fn store(backend: Backend, dtype: Dtype, x: Tensor<'_>) -> Vec<u16> {
    let len = x.shape()[0];
    let mut bytes = vec![0xa5; dtype.bytes_for(len)];
    let y = on_backend(backend, ViewMut::from_dtype(dtype, &mut bytes, &[len]).unwrap());
    let cast = ops::CAST.configure(&[x.storage()], &[dtype.into()], &[]).unwrap();
    cast.run(&[x], &mut [TensorMut::new(y)]).unwrap();
    unpack(dtype, &bytes, len)
}

fn same(a: f32, b: f32) -> bool {
    a.to_bits() == b.to_bits() || a.is_nan() && b.is_nan()
}

#[test]
fn every_code_loads_as_its_value_and_stores_back() {
    for (dtype, backend) in narrow_dtypes().flat_map(|d| Backend::available().map(move |b| (d, b)))
    {
        let codes = every_code(dtype);
        let loaded = load(backend, dtype, &codes);
        let stored = store(backend, dtype, Tensor::new(&loaded));
        for ((&code, loaded), stored) in codes.iter().zip(&loaded).zip(stored) {
            let expected = value(dtype, code);
            assert!(same(*loaded, expected), "{dtype} {code:#x} loads as {loaded} on {backend}");
            let is_right = match dtype {
                _ if expected.is_nan() => value(dtype, stored).is_nan(),
                Dtype::F8E5M2 if expected.is_infinite() => stored == code - 1,
                Dtype::Bool => stored == code.min(1),
                _ => stored == code,
            };
            assert!(is_right, "{dtype} {code:#x} stores as {stored:#x} on {backend}");
        }
    }
}

#[test]
fn floats_round_once_to_even_between_every_two_codes() {
    for dtype in [Dtype::F16, Dtype::Bf16, Dtype::F8E5M2, Dtype::F8E4M3, Dtype::F4E2M1] {
        let (mut singles, mut doubles, mut expected) = (Vec::new(), Vec::new(), Vec::new());
        for pair in every_code(dtype).windows(2) {
            let [inner, outer] = [pair[0], pair[1]].map(|code| f64::from(value(dtype, code)));
            if outer.is_finite() && inner.abs() < outer.abs() {
                let tie = (inner + outer) / 2.0;
                singles.extend(
                    [-1, 0, 1]
                        .map(|n| f32::from_bits((tie as f32).to_bits().wrapping_add_signed(n))),
                );
                doubles.extend(
                    [-1, 0, 1].map(|n| f64::from_bits(tie.to_bits().wrapping_add_signed(n))),
                );
                expected.extend([pair[0], pair[1] & !1, pair[1]]);
            }
        }
        for backend in Backend::available() {
            for x in [Tensor::new(&singles), Tensor::new(&doubles)] {
                let stored = store(backend, dtype, x);
                let wrong = (0..expected.len()).find(|&i| stored[i] != expected[i]);
                assert_eq!(wrong.map(|i| doubles[i]), None, "{x:?} to {dtype} on {backend}");
            }
        }
    }
}

/// Scales of every kind. A reciprocal comes closest to failing where the low 14 bits are near 0.
fn scales(count: u32) -> impl Iterator<Item = f32> {
    (0..count).map(|i| {
        let hash = (i + 1).wrapping_mul(0x9e37_79b1);
        let exponent = if i % 16 < 2 { hash % 245 } else { 110 + hash % 24 };
        let bits = exponent << 23 | hash >> 9;
        let bits = if i % 2 == 0 { (bits | 0x3fff) + i / 2 % 35 - 16 } else { bits };
        f32::from_bits(bits) * if i % 7 == 0 { -1.0 } else { 1.0 }
    })
}

fn check_ties(dtype: Dtype, scale: f32, (low, high): (i32, i32), zero: i32, away: bool) {
    let ties = (low - zero - 1..=high - zero).map(|code| (code as f32 + 0.5) * scale);
    let beside =
        |tie: f32| (-2..=2).map(move |n| f32::from_bits(tie.to_bits().wrapping_add_signed(n)));
    let x: Vec<f32> = ties.flat_map(beside).collect();
    let code = |&x: &f32| {
        let whole = if away { (x / scale).round() } else { (x / scale).round_ties_even() };
        (whole as i32).saturating_add(zero).clamp(low, high) as u16
            & u16::MAX >> (16 - dtype.bits())
    };
    let expected: Vec<u16> = x.iter().map(code).collect();
    let codes = Storage::affine(dtype, Granularity::PerTensor);
    let quantize = ops::QUANTIZE.configure(&[Dtype::F32.into()], &[codes], &[]).unwrap();
    for backend in Backend::available() {
        let mut bytes = vec![0; dtype.bytes_for(x.len())];
        let y = affine(ViewMut::from_dtype(dtype, &mut bytes, &[x.len()]).unwrap(), scale, zero);
        let y = on_backend(backend, if away { y.ties_away() } else { y });
        quantize.run(&[Tensor::new(&x)], &mut [TensorMut::new(y)]).unwrap();
        let stored = unpack(dtype, &bytes, x.len());
        let wrong = (0..x.len()).find(|&i| stored[i] != expected[i]).map(|i| x[i]);
        assert_eq!(wrong, None, "{dtype}, scale {scale:e}, zero {zero}, away {away}, {backend}");
    }
}

#[test]
fn inputs_beside_every_tie_quantize_as_true_division_does() {
    for (dtype, range, count) in [
        (Dtype::U8, (0, 255), 3000),
        (Dtype::I8, (-128, 127), 1000),
        (Dtype::U4, (0, 15), 1000),
        (Dtype::I4, (-8, 7), 1000),
        (Dtype::I16, (-32_768, 32_767), 3),
        (Dtype::U16, (0, 65_535), 3),
    ] {
        for (i, scale) in scales(count).chain([1.0, 0.125]).enumerate() {
            let zero = [range.0, range.1, (range.0 + range.1 + 1) / 2][i % 3];
            check_ties(dtype, scale, range, zero, false);
            check_ties(dtype, scale, range, zero, true);
        }
    }
}

#[test]
fn whole_blocks_use_their_own_scales_and_zero_points() {
    const LEN: usize = 9 * 1024;
    let special = [f32::NAN, f32::INFINITY, f32::NEG_INFINITY, -1e30];
    let x: Vec<f32> = (0..LEN)
        .map(|i| if i % 301 == 0 { special[i % 4] } else { (i * 37 % 601) as f32 / 4.0 - 75.0 })
        .collect();
    for (block, away) in [(1, false), (32, false), (32, true), (64, true), (128, false)] {
        let scales: Vec<f32> =
            (0..LEN / block).map(|i| [0.5, 0.3, -1.5, 0.75, 1e-30][i % 5]).collect();
        let zeros: Vec<i8> = (0..LEN / block).map(|i| (i * 29) as i8).collect();
        let code = |(i, &x): (usize, &f32)| {
            let quotient = if x.is_nan() { 0.0 } else { x / scales[i / block] };
            let whole = if away { quotient.round() } else { quotient.round_ties_even() };
            (whole + f32::from(zeros[i / block])) as i8
        };
        let expected: Vec<i8> = x.iter().enumerate().map(code).collect();
        let value = |(i, &code): (usize, &i8)| {
            (f32::from(code) - f32::from(zeros[i / block])) * scales[i / block]
        };
        let restored: Vec<f32> = expected.iter().enumerate().map(value).collect();
        for backend in Backend::available() {
            let (mut codes, mut y) = (vec![0_i8; LEN], vec![0.0_f32; LEN]);
            let output = affine_blocked(&mut codes, 0, block, &scales, &zeros);
            let output = if away { output.ties_away() } else { output };
            ops::quantize(&x, on_backend(backend, output)).unwrap();
            assert_eq!(codes, expected, "blocks of {block} on {backend}");
            let input = affine_blocked(&codes, 0, block, &scales, &zeros);
            ops::dequantize(input, on_backend(backend, &mut y)).unwrap();
            assert_eq!(y, restored, "blocks of {block} on {backend}");
        }
    }
}

kernelsmith::kernel! {
    fn erode(x: affine<u8>[w]) -> affine<u8>[w] { min(x, x[w = w + 1, else INF]) }
}

/// With one positive scale and one zero point, such a kernel runs on the codes themselves.
#[test]
fn a_minimum_of_codes_follows_their_parameters() {
    let x = [10_u8, 200, 30, 7];
    for (input, output, expected) in [
        ((0.5, 3), (0.5, 3), [10, 30, 7, 7]),
        ((f32::from_bits(1), 3), (f32::from_bits(1), 3), [10, 30, 7, 7]),
        ((-0.5, 3), (-0.5, 3), [200, 200, 30, 7]),
        ((0.5, 3), (0.5, 4), [11, 31, 8, 8]),
        ((0.5, 0), (0.25, 0), [20, 60, 14, 14]),
        // All but the last code stand for infinity.
        ((f32::MAX / 5.0, 3), (f32::MAX / 5.0, 3), [255, 255, 7, 7]),
    ] {
        for backend in Backend::available() {
            let mut y = [0_u8; 4];
            let codes = on_backend(backend, affine(&mut y, output.0, output.1));
            erode(affine(&x, input.0, input.1), codes).unwrap();
            assert_eq!(y, expected, "from {input:?} to {output:?} on {backend}");
        }
    }
    let refused = erode(affine(&x, 0.5, 256), affine(&mut [0_u8; 4], 0.5, 256)).unwrap_err();
    assert_eq!(refused.kind(), kernelsmith::ErrorKind::Quantization);
}
