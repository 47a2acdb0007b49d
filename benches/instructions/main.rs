//! Makes one call a given number of times, so that `table.py` can count its instructions in an emulator.
//!
//! ```sh
//! python3 benches/instructions/table.py
//! ```

#[path = "../support/mod.rs"]
mod support;

use kernelsmith::formats::Q4_0;
use kernelsmith::{Blocks, Error, Packed, affine, kernel, symmetric_blocked, symmetric_per_axis};
use support::{Data, Random};

kernel! {
    fn linear(x: f32[m, k], weights: f32[n, k], bias: f32[n]) -> f32[m, n] { dot(k, x, weights) + bias }

    fn linear_i8(x: affine<i8>[m, k], weights: symmetric<i8, per_axis>[n, k], bias: f32[n]) -> affine<i8>[m, n] {
        dot(k, x, weights) + bias
    }

    fn linear_q4_0(x: symmetric<i8, blocked>[m, k], weights: q4_0[n, k]) -> f32[m, n] { dot(k, x, weights) }

    fn depthwise(x: f32[h, w, c], weights: f32[r, s, c], bias: f32[c]) -> f32[i, j, c] {
        dot([r, s], x[h = i + r - 1, w = j + s - 1, else 0.0], weights) + bias
    }

    fn swiglu(gate: f32, up: f32) -> f32 { gate / (1.0 + exp(-gate)) * up }

    fn softmax(x: f32[.., k]) -> f32[.., k] {
        let e = exp(x - max_over(k, x));
        e * (1.0 / sum_over(k, e))
    }
}

fn run(workload: &str, calls: usize) -> Result<(), Error> {
    let mut random = Random::default();
    let repeat = |call: &mut dyn FnMut() -> Result<(), Error>| (0..calls).try_for_each(|_| call());
    match workload {
        "linear" => {
            let (x, bias) = (random.normal(&[48, 256]), random.normal(&[64]));
            let weights = Packed::new(random.normal(&[64, 256]).view(), 1)?;
            let mut y = Data::<f32>::zeros(&[48, 64]);
            repeat(&mut || linear(x.view(), &weights, bias.view(), y.view_mut()))
        }
        "linear_i8" => {
            let [x, codes] = [48, 64].map(|rows| random.bytes(&[rows, 256], |byte| byte as i8));
            let weights = Packed::new(symmetric_per_axis(codes.view(), 0, &[0.001_f32; 64]), 1)?;
            let mut y = Data::<i8>::zeros(&[48, 64]);
            repeat(&mut || {
                linear_i8(
                    affine(x.view(), 0.05, 3),
                    &weights,
                    &[0.5_f32; 64],
                    affine(y.view_mut(), 0.1, 3),
                )
            })
        }
        "linear_q4_0" => {
            let x = random.bytes(&[12, 256], |byte| byte as i8);
            // Two bytes below 64 are a finite `f16`.
            let blocks = random.bytes(&[256 * 8 * 18], |byte| byte % 64);
            let weights = Packed::new(Blocks::<Q4_0>::new(blocks.slice(), &[256, 256])?, 1)?;
            let mut y = Data::<f32>::zeros(&[12, 256]);
            let scales = [0.05_f32; 12 * 8];
            repeat(&mut || {
                linear_q4_0(symmetric_blocked(x.view(), 1, 32, &scales), &weights, y.view_mut())
            })
        }
        "depthwise" => {
            let [x, weights] = [16, 3].map(|side| random.normal(&[side, side, 64]));
            let mut y = Data::<f32>::zeros(&[16, 16, 64]);
            repeat(&mut || depthwise(x.view(), weights.view(), &[0.5_f32; 64], y.view_mut()))
        }
        "swiglu" | "softmax" => {
            let (x, mut y) = (random.normal(&[8, 1024]), Data::<f32>::zeros(&[8, 1024]));
            repeat(&mut || match workload {
                "swiglu" => swiglu(x.view(), x.view(), y.view_mut()),
                _ => softmax(x.view(), y.view_mut()),
            })
        }
        _ => panic!("there is no workload `{workload}`"),
    }
}

fn main() -> Result<(), Error> {
    match &std::env::args().collect::<Vec<_>>()[..] {
        [_, workload, calls] => {
            run(workload, calls.parse().expect("the number of calls comes last"))
        }
        _ => {
            println!("`python3 benches/instructions/table.py` runs this program");
            Ok(())
        }
    }
}
