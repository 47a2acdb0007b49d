//! Reductions and products within others, which a plan must not compute many times over.

use crate::support::{noise, verified, view, view_mut};
use kernelsmith::{Error, Kernel, Tensor, TensorMut, View, kernel, verify};

kernel! {
    fn centered(x: f32[i, j]) -> f32[i, j] { x - mean_over(i, x) - mean_over(j, x) + mean_over([i, j], x) }
    fn entropy(x: f32[i, j]) -> f32[] {
        let p = x * x / sum_over(j, x * x);
        -sum_over([i, j], p * log(p))
    }
    fn residual(a: f32[i, k], b: f32[j, k], y: f32[i, j]) -> f32[] { sum_over([i, j], abs(dot(k, a, b) - y)) }
    fn mutual(a: f32[i, k], b: f32[j, k]) -> f32[i, j] {
        let score = dot(k, a, b);
        2.0 * score - max_over(j, score) - max_over(i, score)
    }
    fn heads(p: f32[h, i, j], v: f32[h, j, e], w: f32[o, h, e]) -> f32[i, o] { dot([h, e], dot(j, p, v) / sum_over(j, p), w) }
    fn spectrum(x: f32[t, n]) -> f32[t, f] {
        let angle = 6.2831853 * f * n / len(n);
        let (real, imaginary) = (dot(n, x, cos(angle)), dot(n, x, sin(angle)));
        real * real + imaginary * imaginary
    }
    fn max_sim(query: f32[i, k], documents: f32[n, j, k]) -> f32[n] { sum_over(i, max_over(j, dot(k, query, documents))) }
    fn maxout(x: f32[t, k], w: f32[n, p, k]) -> f32[t, n] { max_over(p, dot(k, x, w)) }
    fn table_sums(tables: f32[m, j], codes: u8[n, m]) -> f32[n] { sum_over(m, tables[j = codes]) }
}

/// The plan of a call on `f32` operands of these shapes, of which the last is the output's.
fn plan(kernel: Kernel, shapes: &[&[usize]]) -> Result<String, Error> {
    let mut data = Vec::from_iter(shapes.iter().map(|shape| vec![0.0_f32; shape.iter().product()]));
    let (output, inputs) = data.split_last_mut().unwrap();
    let outputs = [TensorMut::new(view_mut(output, shapes[inputs.len()]))];
    let inputs =
        Vec::from_iter(inputs.iter().zip(shapes).map(|(x, shape)| Tensor::new(view(x, shape))));
    let variant = kernel.variants().next().unwrap();
    let configured = kernel.configure(variant.inputs(), variant.outputs(), &[])?;
    Ok(configured.prepare(&inputs, &outputs)?.explain().to_string())
}

#[test]
fn they_follow_their_specs() {
    verified(&[CENTERED, ENTROPY, RESIDUAL, MUTUAL, HEADS, SPECTRUM, MAX_SIM, MAXOUT, TABLE_SUMS]);
}

#[test]
fn what_misfits_the_loop_of_a_list_is_stored() -> Result<(), Error> {
    let (square, tall): (&[usize], &[usize]) = (&[1000, 1000], &[1000, 64]);
    for (kernel, shapes) in [
        (CENTERED, &[square, square][..]),
        (ENTROPY, &[square, &[]]),
        (RESIDUAL, &[tall, tall, square, &[]]),
        (MUTUAL, &[tall, tall, square]),
        (HEADS, &[&[8, 256, 256], &[8, 256, 64], &[512, 8, 64], &[256, 512]]),
    ] {
        let plan = plan(kernel, shapes)?;
        assert!(plan.contains("stored value") && !plan.contains("each computed"), "{plan}");
        assert!(!plan.contains("x: staged") && !plan.contains("product in each lane"), "{plan}");
    }
    Ok(())
}

#[test]
fn products_that_share_the_scratch_keep_their_rows() -> Result<(), Error> {
    for (kernel, shapes) in [
        (SPECTRUM, &[&[1000, 400][..], &[1000, 201]][..]),
        (MAX_SIM, &[&[32, 128], &[200, 100, 128], &[200]]),
        (MAX_SIM, &[&[32, 128], &[2000, 10, 128], &[2000]]),
        (MAXOUT, &[&[256, 256], &[256, 4, 256], &[256, 256]]),
    ] {
        let plan = plan(kernel, shapes)?;
        let rows = |after: &str| after.split(' ').next().unwrap().parse::<usize>().unwrap();
        let fewest = plan.split("product, tiles of ").skip(1).map(rows).min();
        assert!(fewest >= Some(24), "{plan}");
    }
    Ok(())
}

#[test]
fn short_rows_of_lookups_are_right() -> Result<(), Error> {
    let tables = Vec::from_iter(noise(12 * 256, 1).iter().map(|entry| (entry * 64.0).round()));
    let codes = Vec::from_iter((0..700 * 12).map(|i| (i * 37 % 251) as u8));
    let mut sums = vec![0.0_f32; 700];
    table_sums(view(&tables, &[12, 256]), View::new(&codes, &[700, 12])?, &mut sums)?;
    let sum = |row: &[u8]| {
        row.iter()
            .zip(tables.chunks(256))
            .map(|(&code, table)| table[usize::from(code)])
            .sum::<f32>()
    };
    assert_eq!(sums, Vec::from_iter(codes.chunks(12).map(sum)));
    Ok(())
}

#[test]
fn a_kernel_whose_least_call_is_large_is_verified() -> Result<(), Error> {
    kernel! {
        fn frames(x: f32[s]) -> f32[t] where n = 40, m = 200, t = floor((len(s) - 40) / 16) + 1 {
            sum_over([n, m], x[s = t * 16 + n] * m)
        }
    }
    assert!(verify(FRAMES)?.call_count() > 0);
    Ok(())
}
