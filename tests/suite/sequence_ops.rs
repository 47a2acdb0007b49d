//! The library's recurrences, sorts and scatters, and the helpers of every spec, against their definitions.

use crate::support::{noise, view, view_mut};
use kernelsmith::{Error, ErrorKind, InPlace, kernel, ops};

#[track_caller]
fn assert_near(actual: &[f32], expected: &[f64]) {
    assert_eq!(actual.len(), expected.len());
    for (&actual, expected) in actual.iter().zip(expected) {
        assert!((f64::from(actual) - expected).abs() < 2e-5, "{actual} is not {expected}");
    }
}

fn sigmoid(x: f64) -> f64 {
    1.0 / (1.0 + (-x).exp())
}

fn wide(numbers: &[f32]) -> Vec<f64> {
    numbers.iter().copied().map(f64::from).collect()
}

/// A matrix times a vector, plus a bias.
fn layer(weights: &[f32], x: &[f64], bias: &[f32]) -> Vec<f64> {
    let dot = |row: &[f32]| wide(row).iter().zip(x).map(|(w, x)| w * x).sum::<f64>();
    weights.chunks(x.len()).zip(wide(bias)).map(|(row, bias)| dot(row) + bias).collect()
}

const STEPS: usize = 9;
const INPUTS: usize = 3;
const UNITS: usize = 5;
const STATE: &[usize] = &[1, UNITS];

#[test]
fn an_lstm_has_the_gates_of_onnx() -> Result<(), Error> {
    let (x, w, r) =
        (noise(STEPS * INPUTS, 1), noise(4 * UNITS * INPUTS, 2), noise(4 * UNITS * UNITS, 3));
    let (bias, h0, c0) = (noise(4 * UNITS, 4), noise(UNITS, 5), noise(UNITS, 6));
    let (mut h, mut c, mut expected) = (wide(&h0), wide(&c0), Vec::new());
    for x in x.chunks(INPUTS) {
        let (of_x, of_h) = (layer(&w, &wide(x), &bias), layer(&r, &h, &[0.0; 4 * UNITS]));
        for n in 0..UNITS {
            let [input, output, forget, cell] =
                [0, 1, 2, 3].map(|g| of_x[g * UNITS + n] + of_h[g * UNITS + n]);
            c[n] = sigmoid(forget) * c[n] + sigmoid(input) * cell.tanh();
            h[n] = sigmoid(output) * c[n].tanh();
        }
        expected.extend(&h);
    }
    let (mut y, mut last_h, mut last_c) = ([0.0; STEPS * UNITS], [0.0; UNITS], [0.0; UNITS]);
    let (x, w, r) = (
        view(&x, &[STEPS, 1, INPUTS]),
        view(&w, &[4 * UNITS, INPUTS]),
        view(&r, &[4 * UNITS, UNITS]),
    );
    let outputs = (
        view_mut(&mut y, &[STEPS, 1, UNITS]),
        view_mut(&mut last_h, STATE),
        view_mut(&mut last_c, STATE),
    );
    ops::lstm(x, w, r, &bias, view(&h0, STATE), view(&c0, STATE), outputs.0, outputs.1, outputs.2)?;
    assert_near(&[&y[..], &last_h, &last_c].concat(), &[expected, h, c].concat());
    Ok(())
}

#[test]
fn a_gru_resets_after_its_product() -> Result<(), Error> {
    let (x, w, r) =
        (noise(STEPS * INPUTS, 1), noise(3 * UNITS * INPUTS, 2), noise(3 * UNITS * UNITS, 3));
    let (w_bias, r_bias, h0) = (noise(3 * UNITS, 4), noise(3 * UNITS, 5), noise(UNITS, 6));
    let (mut h, mut expected) = (wide(&h0), Vec::new());
    for x in x.chunks(INPUTS) {
        let (of_x, of_h) = (layer(&w, &wide(x), &w_bias), layer(&r, &h, &r_bias));
        for n in 0..UNITS {
            let [update, reset] = [n, UNITS + n].map(|i| sigmoid(of_x[i] + of_h[i]));
            h[n] = (1.0 - update) * (of_x[2 * UNITS + n] + reset * of_h[2 * UNITS + n]).tanh()
                + update * h[n];
        }
        expected.extend(&h);
    }
    let (mut y, mut last) = ([0.0; STEPS * UNITS], [0.0; UNITS]);
    let (x, w, r) = (
        view(&x, &[STEPS, 1, INPUTS]),
        view(&w, &[3 * UNITS, INPUTS]),
        view(&r, &[3 * UNITS, UNITS]),
    );
    ops::gru(
        x,
        w,
        r,
        &w_bias,
        &r_bias,
        view(&h0, STATE),
        view_mut(&mut y, &[STEPS, 1, UNITS]),
        view_mut(&mut last, STATE),
    )?;
    assert_near(&[&y[..], &last].concat(), &[expected, h].concat());
    Ok(())
}

#[test]
fn a_selective_scan_decays_and_feeds_each_state() -> Result<(), Error> {
    let (steps, channels, states) = (70, 600, 4);
    let delta: Vec<_> = noise(steps * channels, 1).iter().map(|x| x.abs()).collect();
    let a: Vec<_> = noise(channels * states, 2).iter().map(|x| -1.0 - x.abs()).collect();
    let (x, h0) = (noise(steps * channels, 3), noise(channels * states, 4));
    let (b, c) = (noise(steps * states, 5), noise(steps * states, 6));
    let (mut h, mut expected) = (wide(&h0), vec![0.0; x.len()]);
    for (i, y) in expected.iter_mut().enumerate() {
        for n in 0..states {
            let (own, shared) = (i % channels * states + n, i / channels * states + n);
            h[own] = f64::from(delta[i] * a[own]).exp() * h[own]
                + f64::from(delta[i] * x[i] * b[shared]);
            *y += h[own] * f64::from(c[shared]);
        }
    }
    let (mut y, mut last) = (vec![0.0; x.len()], vec![0.0; h.len()]);
    let (signal, gate, state) = (&[steps, channels], &[steps, states], &[channels, states]);
    let outputs = (view_mut(&mut y, signal), view_mut(&mut last, state));
    ops::selective_scan(
        view(&x, signal),
        view(&delta, signal),
        view(&a, state),
        view(&b, gate),
        view(&c, gate),
        view(&h0, state),
        outputs.0,
        outputs.1,
    )?;
    assert_near(&[y, last].concat(), &[expected, h].concat());
    Ok(())
}

#[test]
fn a_sort_is_stable_both_ways_with_nan_as_the_greatest() -> Result<(), Error> {
    let x = [2.0, f32::NAN, -1.0, 2.0, f32::INFINITY];
    for (descending, expected) in [(false, [2, 0, 3, 4, 1]), (true, [1, 4, 0, 3, 2])] {
        let (mut values, mut positions) = ([0.0_f32; 5], [0; 5]);
        ops::sort(&x, &mut values, &mut positions, descending)?;
        assert_eq!(positions, expected);
        assert_eq!(format!("{values:?}"), format!("{:?}", expected.map(|i| x[i as usize])));
    }
    Ok(())
}

#[test]
fn a_scatter_takes_elements_or_rows_along_any_axis() -> Result<(), Error> {
    let mut y = [0; 6];
    let (positions, updates) = (view(&[1_i64, 0, -1], &[1, 3]), view(&[7, 8, 9], &[1, 3]));
    ops::scatter(view(&[1; 6], &[2, 3]), positions, updates, view_mut(&mut y, &[2, 3]), 0)?;
    assert_eq!(y, [1, 8, 1, 7, 1, 9]);
    ops::scatter(view(&[1; 6], &[2, 3]), positions, updates, view_mut(&mut y, &[2, 3]), -1)?;
    assert_eq!(y, [8, 7, 9, 8, 7, 9]);

    let (mut table, rows): (_, Vec<_>) = ([0; 3 * 40], (0..3 * 40).collect());
    let both = InPlace::new(&mut table, &[3, 40])?;
    ops::scatter_add(both, view(&[2, 0, 2], &[3, 1]), view(&rows, &[3, 40]), both, 0)?;
    let error = ops::scatter_add(both, view(&[1, 3, 1], &[3, 1]), view(&rows, &[3, 40]), both, 0)
        .unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Position);
    let expected = (40..80).chain([0; 40]).chain((80..160).step_by(2));
    assert_eq!(table[..], expected.collect::<Vec<_>>());
    Ok(())
}

#[test]
fn log10_and_atan2_are_within_four_units_of_the_last_place() -> Result<(), Error> {
    kernel! { fn both(y: f32, x: f32) -> (f32, f32) { (log10(abs(y)), atan2(y, x)) } }
    let edges = [0.0, -0.0, 1.0, -1.0, 1e-30, 1000.0, f32::INFINITY, f32::NEG_INFINITY];
    let (mut y, mut x) = (noise(20_000, 1), noise(20_000, 2));
    y.extend(edges.iter().flat_map(|&edge| [edge; 8]));
    x.extend(edges.repeat(8));
    let (mut logs, mut angles) = (vec![0.0_f32; x.len()], vec![0.0_f32; x.len()]);
    both(&y, &x, &mut logs, &mut angles)?;
    for (i, (y, x)) in wide(&y).into_iter().zip(wide(&x)).enumerate() {
        for (actual, exact) in [(logs[i], y.abs().log10()), (angles[i], y.atan2(x))] {
            assert!(
                actual.to_bits().abs_diff((exact as f32).to_bits()) <= 4,
                "{actual} for {y} and {x}"
            );
        }
    }
    Ok(())
}
