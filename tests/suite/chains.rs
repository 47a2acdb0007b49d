//! Reductions and `dot`s over different axes in one kernel, and `only`.

use crate::support::{bits, noise, verified, view, view_mut};
use kernelsmith::{
    Backend, Error, Workers, f16, in_pool, kernel, on_backend, ops, symmetric_blocked,
};

kernel! {
    fn attend(seen, score, v) {
        let weight = exp(score - max_over(seen, score));
        dot(seen, weight, v) / sum_over(seen, weight)
    }

    fn sliding(q: f32[h, i, d], k: f32 | f16[h, j, d], v: f32[h, j, e]; offset: i32, width: i32) -> f32[h, i, e] {
        attend(only(j, j <= i + offset && j > i + offset - width), dot(d, q, k), v)
    }

    fn alibi(q: f32[h, i, d], k: f32[h, j, d], v: f32[h, j, e], slope: f32[h]) -> f32[h, i, e] {
        attend(only(j, j <= i), dot(d, q, k) - slope * (i - j), v)
    }

    fn two_layers(x: f32[m, k], a: f32[n, k], b: f32[o, n]) -> f32[m, o] { dot(n, max(dot(k, x, a), 0.0), b) }
    fn cosine(a: f32[m, k], b: f32[n, k]) -> f32[m, n] { dot(k, a, b) / sqrt(sum_over(k, a * a) * sum_over(k, b * b)) }
    fn nearest(a: f32[m, k], b: f32[n, k]) -> i32[m] { argmax_over(n, dot(k, a, b)) }
    fn rejection(a: f32 | f64[m, k], b: f32[m, k], c: f32[k]) -> (f32[m, k], f32[]) {
        (a - dot(k, b, c) * c, sum_over([m, k], a))
    }
    fn heaviest(x: f32[m, k]) -> f32[] { max_over(m, sum_over(k, x)) }
    fn centred(x: f32[m, k]) -> f32[m, k] { x - sum_over(k, x) / len(k) - sum_over(m, x) / len(m) }
    fn positives(x: f32[k]) -> (f32[], f32[], f32[]) {
        let kept = only(k, x > 0.0);
        (sum_over(kept, x), max_over(kept, x), min_over(kept, x))
    }

    fn norm_in_blocks(x: f32[t, (b, k = 4)]) -> (i8[t, (b, k)], f32[t, b]) {
        let y = x / sqrt(sum_over([b, k], x * x) / len([b, k]));
        let scale = max_over(k, abs(y)) / 127.0;
        (round(y / scale), scale)
    }
}

#[test]
fn each_kernel_matches_the_reference() {
    verified(&[
        SLIDING,
        ALIBI,
        TWO_LAYERS,
        COSINE,
        NEAREST,
        REJECTION,
        HEAVIEST,
        CENTRED,
        POSITIVES,
        NORM_IN_BLOCKS,
    ]);
}

#[test]
fn reductions_nest() -> Result<(), Error> {
    let (x, mut one) = ([1.0_f32, -1.0, 1.0, 1.0, 7.0, -7.0, 7.0, 7.0], [0.0_f32]);
    heaviest(view(&x, &[2, 4]), view_mut(&mut one, &[]))?;
    assert_eq!(one, [14.0]);
    let (mut codes, mut scales) = ([0_i8; 8], [0.0_f32; 2]);
    norm_in_blocks(
        view(&x, &[1, 8]),
        view_mut(&mut codes, &[1, 8]),
        view_mut(&mut scales, &[1, 2]),
    )?;
    assert_eq!(
        (codes, scales),
        ([127, -127, 127, 127, 127, -127, 127, 127], [0.2 / 127.0, 1.4 / 127.0])
    );
    Ok(())
}

#[test]
fn what_only_leaves_out_has_no_effect() -> Result<(), Error> {
    for (x, expected) in [
        ([2.0, f32::NAN, 3.0], [5.0, 3.0, 2.0]),
        ([-1.0, f32::NAN, 0.0], [0.0, f32::NEG_INFINITY, f32::INFINITY]),
    ] {
        let mut y = [[9.0_f32]; 3];
        let [sum, most, least] = y.each_mut().map(|y| view_mut(y, &[]));
        positives(&x, sum, most, least)?;
        assert_eq!(y.as_flattened(), expected);
    }
    Ok(())
}

/// The longest cache has more scores than scratch holds.
#[test]
fn a_query_has_the_same_bits_alone_in_a_batch_and_over_a_longer_cache() -> Result<(), Error> {
    let workers = Workers::new(2).unwrap();
    for (queries, keys, head) in [(70, 70, 64), (37, 700, 24), (3, 40_000, 8)] {
        let room = keys + 45;
        let cache = |seed| {
            let is_live = |i: usize| i / head % room < keys;
            let all = noise(2 * room * head, seed).into_iter().enumerate();
            all.map(|(i, v)| if is_live(i) { f16::from_f32(v) } else { f16::NAN })
                .collect::<Vec<_>>()
        };
        let (q, k, v, shape) =
            (noise(6 * queries * head, 1), cache(2), cache(3), [1, 6, queries, head]);
        let (k, v) = (view(&k, &[1, 2, room, head]), view(&v, &[1, 2, room, head]));
        let (mut alone, offset) = (vec![0.0_f32; q.len()], keys - queries);
        for i in 0..queries {
            let (live, output) = (..=offset + i, view_mut(&mut alone, &shape).slice(2, i..=i)?);
            let query = view(&q, &shape).slice(2, i..=i)?;
            ops::attention(
                query,
                k.slice(2, live)?,
                v.slice(2, live)?,
                output,
                0.3,
                0.0,
                i32::MAX,
            )?;
        }
        assert!(alone.iter().all(|y| y.is_finite()));
        for backend in Backend::available() {
            let mut together = vec![0.0_f32; q.len()];
            let output = in_pool(&workers, on_backend(backend, view_mut(&mut together, &shape)));
            ops::attention(view(&q, &shape), k, v, output, 0.3, 0.0, offset as i32)?;
            assert!(bits(&together) == bits(&alone), "{keys} keys on {backend}");
        }
    }
    Ok(())
}

#[test]
fn the_live_part_of_a_quantized_cache_is_a_slice() -> Result<(), Error> {
    let (codes, scales): (Vec<_>, _) =
        (noise(2 * 9 * 64, 1).iter().map(|v| (v * 127.0) as i8).collect(), noise(2 * 9 * 2, 2));
    let (codes, scales, q) =
        (view(&codes, &[1, 2, 9, 64]), view(&scales, &[1, 2, 9, 2]), noise(128, 3));
    let live = symmetric_blocked(codes.slice(2, ..5)?, 3, 32, scales.slice(2, ..5)?);
    let (mut floats, mut y) = (vec![0.0_f32; 2 * 9 * 64], [[0.0_f32; 128]; 2]);
    ops::dequantize(
        symmetric_blocked(codes, 3, 32, scales),
        view_mut(&mut floats, &[1, 2, 9, 64]),
    )?;
    let (floats, q) = (view(&floats, &[1, 2, 9, 64]).slice(2, ..5)?, view(&q, &[1, 2, 1, 64]));
    ops::attention(q, live, live, view_mut(&mut y[0], &[1, 2, 1, 64]), 0.01, 0.0, i32::MAX)?;
    ops::attention(q, floats, floats, view_mut(&mut y[1], &[1, 2, 1, 64]), 0.01, 0.0, i32::MAX)?;
    assert_eq!(y[0], y[1]);
    Ok(())
}

#[test]
fn a_product_follows_the_terms_of_a_fold_from_piece_to_piece() {
    kernelsmith::kernel! {
        fn mix(x: f32[m, k], v: f32[k, n]) -> f32[m, n] {
            let power = exp2(x);
            dot(k, power, v) / sum_over(k, power)
        }
    }
    // Only the last term counts, and only its row of `v` is not 0.
    for (m, k, n) in [(8, 1000, 40), (4, 1000, 1)] {
        let x: Vec<_> =
            (0..m * k).map(|i| if i % k == k - 1 { 3.0 } else { f32::NEG_INFINITY }).collect();
        let v: Vec<_> = (0..k * n).map(|i| if i / n == k - 1 { 5.0_f32 } else { 0.0 }).collect();
        let mut y = vec![0.0_f32; m * n];
        mix(
            crate::support::view(&x, &[m, k]),
            crate::support::view(&v, &[k, n]),
            crate::support::view_mut(&mut y, &[m, n]),
        )
        .unwrap();
        assert_eq!(y, vec![5.0; m * n]);
    }
}
