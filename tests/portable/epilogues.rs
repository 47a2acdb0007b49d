//! Simple epilogues, which a product applies to its results while they are in registers.

use crate::support::{noise, verified, view, view_mut};
use fastrand::Rng;
use kernelsmith::{Backend, Error, Packed, Tensor, TensorMut, kernel, on_backend};

kernel! {
    fn layer_alone(x: f32[m, k], w: f32[n, k]) -> f32[m, n] { dot(k, x, w) }
    fn filter_alone(x: f32[t, c], taps: f32[s, c]) -> f32[t, c] { dot(s, x[t = t + s - 1, else 0.0], taps) }
}

/// Declares a module with the kernels that end in an epilogue, and one that is only that.
macro_rules! kernels_ending_in {
    ($module:ident, |$sum:ident, $bias:ident, $residual:ident| $($epilogue:tt)*) => {
        mod $module {
            kernelsmith::kernel! {
                fn finish($sum, $bias, $residual) { $($epilogue)* }

                pub fn layer(x: f32[m, k], w: f32[n, k], bias: f32[n], residual: f32[m, n]) -> f32[m, n] {
                    finish(dot(k, x, w), bias, residual)
                }
                pub fn filter(x: f32[t, c], taps: f32[s, c], bias: f32[c], residual: f32[t, c]) -> f32[t, c] {
                    finish(dot(s, x[t = t + s - 1, else 0.0], taps), bias, residual)
                }
                pub fn finish_alone(sums: f32[m, n], bias: f32[n], residual: f32[m, n]) -> f32[m, n] {
                    finish(sums, bias, residual)
                }
            }
        }
    };
}

// The microkernels have code for the first order of operations. The others go through the stack.
kernels_ending_in!(usual, |sum, bias, residual| min(max(0.5 * sum + bias + residual, 0.0), 6.0));
kernels_ending_in!(unusual, |sum, bias, residual| max(min(sum + residual, 6.0) * bias, 0.0));
kernels_ending_in!(scaled_late, |sum, bias, residual| 0.5 * (sum + bias) + residual);

/// Numbers of which some are not finite, or are -0.
fn rough_noise(len: usize, random: &mut Rng) -> Vec<f32> {
    let special = [f32::NAN, f32::INFINITY, f32::NEG_INFINITY, -0.0];
    let roughen = |number: f32| special.get(random.usize(..40)).copied().unwrap_or(8.0 * number);
    noise(len, len as u64).into_iter().map(roughen).collect()
}

/// The bits of each number that is not a NaN, whose payload is not promised.
fn promised_bits(numbers: &[f32]) -> Vec<Option<u32>> {
    numbers.iter().map(|number| (!number.is_nan()).then(|| number.to_bits())).collect()
}

#[test]
fn each_kernel_matches_the_reference() {
    verified(&[usual::LAYER, usual::FILTER, usual::FINISH_ALONE]);
    verified(&[unusual::LAYER, unusual::FILTER, unusual::FINISH_ALONE]);
    verified(&[scaled_late::LAYER, scaled_late::FILTER, scaled_late::FINISH_ALONE]);
}

#[test]
fn a_fused_epilogue_has_the_bits_of_a_kernel_of_its_own() -> Result<(), Error> {
    let mut random = Rng::with_seed(1);
    for round in 0..300 {
        // Calls the kernel of this name that has the round's epilogue.
        macro_rules! call {
            ($kernel:ident $arguments:tt) => {
                match round / 3 % 3 {
                    0 => usual::$kernel $arguments,
                    1 => unusual::$kernel $arguments,
                    _ => scaled_late::$kernel $arguments,
                }
            };
        }
        let is_filter = round % 3 == 0;
        let m = [1, 2, 5, 6, 13, 50, 250][random.usize(..7)];
        let n = [1, 8, 16, 21, 24, 32, 37, 40, 64, 100, 144][random.usize(..11)];
        let k = if is_filter { random.usize(1..8) } else { [1, 16, 27, 700][random.usize(..4)] };
        let (x, w) = (noise(m * k.max(n), 1), noise(n * k, 2));
        let (x, w) = match is_filter {
            true => (view(&x[..m * n], &[m, n]), view(&w, &[k, n])),
            false => (view(&x[..m * k], &[m, k]), view(&w, &[n, k])),
        };
        let (bias, residual) = (rough_noise(n, &mut random), rough_noise(m * n, &mut random));
        let residual = view(&residual, &[m, n]);

        // The rows of the output have gaps, which must stay as they are.
        let padded = [m, n + random.usize(..3)];
        let (mut sums, mut expected) = (vec![0.0_f32; m * n], vec![9.0_f32; m * padded[1]]);
        match is_filter {
            true => filter_alone(x, w, view_mut(&mut sums, &[m, n]))?,
            false => layer_alone(x, w, view_mut(&mut sums, &[m, n]))?,
        }
        let output = view_mut(&mut expected, &padded).slice(1, ..n)?;
        call!(finish_alone(view(&sums, &[m, n]), &bias, residual, output))?;

        for backend in Backend::available() {
            let mut y = vec![9.0_f32; expected.len()];
            let output = on_backend(backend, view_mut(&mut y, &padded).slice(1, ..n)?);
            match round % 3 {
                0 => call!(filter(x, w, &bias, residual, output))?,
                1 => call!(layer(x, w, &bias, residual, output))?,
                _ => call!(layer(x, &Packed::new(w, 1)?, &bias, residual, output))?,
            }
            assert!(promised_bits(&y) == promised_bits(&expected), "round {round} on {backend}");
        }
    }
    Ok(())
}

#[test]
fn only_operands_with_dense_rows_are_finished_in_registers() -> Result<(), Error> {
    let (numbers, mut y) = (noise(64 * 64, 1), vec![0.0_f32; 64 * 64]);
    let square = view(&numbers, &[64, 64]);
    for (residual, is_fused) in [(square, true), (square.permute(&[1, 0])?, false)] {
        let (square, bias) = (Tensor::new(square), Tensor::new(&numbers[..64]));
        let inputs = [square, square, bias, Tensor::new(residual)];
        let storages = inputs.map(|input| input.storage());
        let output = TensorMut::new(view_mut(&mut y, &[64, 64]));
        let prepared =
            usual::LAYER.configure(&storages, &storages[..1], &[])?.prepare(&inputs, &[output])?;
        let plan = prepared.explain().to_string();
        assert_eq!(plan.contains("in registers"), is_fused, "{plan}");
    }
    Ok(())
}
