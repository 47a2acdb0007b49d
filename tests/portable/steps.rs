//! The steps of scans and scatters, whose lanes are taken by chunks, by registers and one at a time.

use crate::support::{bits, noise, view, view_mut};
use kernelsmith::{Backend, Error, kernel, on_backend};

#[test]
fn a_scan_takes_any_number_of_lanes_in_any_layout() -> Result<(), Error> {
    kernel! { fn decay(x: f32[t, c], rate: f32[t]) -> f32[t, c] { scan(t, 1.0, |h| h * rate + x) } }
    let steps = 150;
    for (lanes, backend) in
        (1..100).flat_map(|lanes| Backend::available().map(move |backend| (lanes, backend)))
    {
        let (x, rate) = (noise(steps * lanes, 1), noise(steps, 2));
        let mut expected = vec![1.0_f32; lanes];
        for (i, x) in x.iter().enumerate() {
            expected.push(expected[i] * rate[i / lanes] + x);
        }
        let (expected, mut y) = (&expected[lanes..], vec![0.0_f32; x.len()]);
        decay(
            view(&x, &[steps, lanes]),
            &rate,
            on_backend(backend, view_mut(&mut y, &[steps, lanes])),
        )?;
        assert_eq!(bits(&y), bits(expected), "{lanes} lanes on {backend}");

        let transposed = view_mut(&mut y, &[lanes, steps]).permute(&[1, 0])?;
        decay(view(&x, &[steps, lanes]), &rate, on_backend(backend, transposed))?;
        let y: Vec<_> = (0..y.len()).map(|i| y[i % lanes * steps + i / lanes]).collect();
        assert_eq!(bits(&y), bits(expected), "{lanes} lanes of a transposed output on {backend}");
    }
    Ok(())
}

#[test]
fn a_scatter_takes_any_number_of_lanes() -> Result<(), Error> {
    kernel! {
        fn add_rows(ids: i32[i], rows: f32[i, d], weight: f32[i]) -> f32[v = 5, d] {
            scatter(only(i, ids != -1), v = ids, 0.0, |old| old + rows * weight)
        }
    }
    let ids: Vec<_> = (0..40).map(|i| i * i % 6 - 1).collect();
    for (lanes, backend) in
        (1..100).flat_map(|lanes| Backend::available().map(move |backend| (lanes, backend)))
    {
        let (rows, weight) = (noise(ids.len() * lanes, 1), noise(ids.len(), 2));
        let (mut y, mut expected) = (vec![9.0_f32; 5 * lanes], vec![0.0_f32; 5 * lanes]);
        for (i, x) in rows.iter().enumerate() {
            if let Ok(place) = usize::try_from(ids[i / lanes]) {
                expected[place * lanes + i % lanes] += x * weight[i / lanes];
            }
        }
        add_rows(
            &ids,
            view(&rows, &[ids.len(), lanes]),
            &weight,
            on_backend(backend, view_mut(&mut y, &[5, lanes])),
        )?;
        assert_eq!(bits(&y), bits(&expected), "{lanes} lanes on {backend}");
    }
    Ok(())
}

/// The lengths end within the first partial sums, within a run, and within a second span.
#[test]
fn a_readout_has_the_bits_of_a_sum_of_stored_states() -> Result<(), Error> {
    kernel! {
        fn states(x: f32[m, t, d], b: f32[t, n]) -> f32[m, t, d, n] { scan(t, 0.0, |h| 0.5 * h + b * x) }
        fn summed(h: f32[m, t, d, n], c: f32[t, n]) -> f32[m, t, d] { sum_over(n, c * h) }
        fn fused(x: f32[m, t, d], b: f32[t, n], c: f32[t, n]) -> f32[m, t, d] {
            sum_over(n, c * scan(t, 0.0, |h| 0.5 * h + b * x))
        }
    }
    for shape @ [m, t, d, n] in [
        [1, 3, 40, 0],
        [2, 9, 1, 1],
        [2, 70, 64, 16],
        [1, 5, 43, 33],
        [3, 2, 9, 300],
        [1, 2, 3, 17_000],
    ] {
        let (mut x, b, mut c) = (noise(m * t * d, 1), noise(t * n, 2), noise(t * n, 3));
        // The terms of the first sum are all -0.
        x[0] = 0.0;
        c[..n].fill(-1.0);
        let (x, b, c) = (view(&x, &[m, t, d]), view(&b, &[t, n]), view(&c, &[t, n]));
        let (mut h, mut expected) = (vec![0.0_f32; m * t * d * n], vec![9.0_f32; m * t * d]);
        states(x, b, view_mut(&mut h, &shape))?;
        summed(view(&h, &shape), c, view_mut(&mut expected, &[m, t, d]))?;
        for backend in Backend::available() {
            let mut y = vec![9.0_f32; m * t * d];
            fused(x, b, c, on_backend(backend, view_mut(&mut y, &[m, t, d])))?;
            assert_eq!(bits(&y), bits(&expected), "{shape:?} on {backend}");
        }
    }
    Ok(())
}
