//! The ways that only long rows take: tables, and stores that pass the caches by.

use kernelsmith::{Backend, ViewMut, affine, on_backend, ops};

#[test]
fn a_table_gives_what_short_calls_give() {
    let codes: Vec<i8> = (0..4099_u32).map(|i| (i * 7) as i8).collect();
    for (step, backend) in (0..400).zip(Backend::available().cycle()) {
        let (scale, zero) = (0.031 * (step - 200) as f32 / 62.0 + 0.0005, step % 256);
        let requantize = |x: &[i8], y: &mut [u8]| {
            let output = on_backend(backend, affine(y, 0.031, zero));
            ops::quantize(affine(x, scale, step % 15 - 7), output).unwrap();
        };
        let (mut long, mut short) = (vec![0; codes.len()], vec![0; codes.len()]);
        requantize(&codes, &mut long);
        codes.chunks(500).zip(short.chunks_mut(500)).for_each(|(x, y)| requantize(x, y));
        assert_eq!(long, short, "scale {scale} on {backend}");
    }
}

#[test]
fn a_huge_output_is_whole_at_any_address() {
    let len = (6 << 20) + 37;
    let x: Vec<u16> = (0..len).map(|i| i as u16).collect();
    for (lead, backend) in [0, 3, 40].into_iter().zip(Backend::available().cycle()) {
        let mut bytes = vec![0xee; 8 * len + 64];
        let (before, rest) = bytes.split_at_mut(lead);
        let (own, after) = rest.split_at_mut(8 * len);
        let y = ViewMut::<f64>::from_bytes(own, &[len]).unwrap();
        ops::cast(&x, on_backend(backend, y)).unwrap();
        assert!(own.chunks(8).zip(&x).all(|(y, &x)| y == f64::from(x).to_ne_bytes()));
        assert!(before.iter().chain(&*after).all(|&byte| byte == 0xee));
    }
}

#[test]
fn a_streamed_output_keeps_its_temps_in_step_past_a_short_chunk() {
    kernelsmith::kernel! { fn outer(a: f32[m], w: f32[k]) -> f32[m, k] { sqrt(a) * sqrt(w) } }
    let (rows, cols) = (12_000, 1100);
    let squares = |len: usize| (0..len).map(|i| (i % 1000).pow(2) as f32).collect::<Vec<_>>();
    let mut y = vec![0.0_f32; rows * cols];
    outer(
        &squares(rows),
        &squares(cols),
        kernelsmith::ViewMut::new(&mut y, &[rows, cols]).unwrap(),
    )
    .unwrap();
    assert!(y.iter().enumerate().all(|(i, &y)| y == (i / cols % 1000 * (i % cols % 1000)) as f32));
}
