//! Times a kernel as a custom op of candle, beside the same thing built from candle's own ops.
//!
//! ```sh
//! cargo run --release --manifest-path examples/candle/Cargo.toml
//! ```

mod op;

use candle_core::{D, DType, Device, Result, Tensor, bail};
use op::GatedNorm;
use std::time::Instant;

const EPSILON: f32 = 1e-5;
const WIDTH: usize = 1536;

type Norm = fn(&[Tensor; 3]) -> Result<Tensor>;

fn ours([x, gate, gain]: &[Tensor; 3]) -> Result<Tensor> {
    x.apply_op3_no_bwd(gate, gain, &GatedNorm { epsilon: EPSILON })
}

fn candles([x, gate, gain]: &[Tensor; 3]) -> Result<Tensor> {
    let gated = (x * gate.silu()?)?;
    let size = (gated.sqr()?.mean_keepdim(D::Minus1)? + f64::from(EPSILON))?.sqrt()?;
    gated.broadcast_div(&size)?.broadcast_mul(gain)
}

/// The first two are the halves of one projection, and so are not contiguous.
fn inputs(rows: usize, dtype: DType) -> Result<[Tensor; 3]> {
    let waves = |len: usize| {
        Tensor::arange(0, len as u32, &Device::Cpu)?.to_dtype(DType::F32)?.sin()?.to_dtype(dtype)
    };
    let both = waves(rows * 2 * WIDTH)?.reshape((rows, 2 * WIDTH))?;
    Ok([both.narrow(1, 0, WIDTH)?, both.narrow(1, WIDTH, WIDTH)?, waves(WIDTH)?])
}

/// The greatest distance of our results from candle's in `f32`.
fn distance(inputs: &[Tensor; 3]) -> Result<f32> {
    let [x, gate, gain] = inputs.each_ref().map(|tensor| tensor.to_dtype(DType::F32));
    (ours(inputs)?.to_dtype(DType::F32)? - candles(&[x?, gate?, gain?])?)?
        .abs()?
        .max_all()?
        .to_scalar()
}

fn main() -> Result<()> {
    println!(
        "| Rows of {WIDTH} | Ours, µs | candle's, µs | Speed-up |\n| --- | ---: | ---: | ---: |"
    );
    for rows in [1, 128] {
        let (inputs, mut best) = (inputs(rows, DType::F32)?, [f64::INFINITY; 2]);
        if !(..1e-4).contains(&distance(&inputs)?) {
            bail!("the two disagree");
        }
        for _ in 0..200 {
            for (norm, best) in [ours as Norm, candles].into_iter().zip(&mut best) {
                let start = Instant::now();
                norm(&inputs)?;
                *best = best.min(1e6 * start.elapsed().as_secs_f64());
            }
        }
        println!("| {rows} | {:.1} | {:.1} | {:.1} |", best[0], best[1], best[1] / best[0]);
    }
    Ok(())
}

#[test]
fn each_dtype_agrees_with_candle_and_others_are_refused() -> Result<()> {
    for (dtype, room) in [(DType::F32, 1e-4), (DType::F16, 4e-3), (DType::BF16, 2e-2)] {
        assert!(distance(&inputs(3, dtype)?)? < room, "{dtype:?}");
    }
    assert!(ours(&inputs(3, DType::F64)?).unwrap_err().to_string().contains("not F64"));
    let [x, gate, gain] = inputs(3, DType::F32)?;
    assert!(ours(&[x, gate, gain.narrow(0, 0, 5)?]).unwrap_err().to_string().contains("`gain`"));
    Ok(())
}
