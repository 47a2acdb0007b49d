//! Recurrences. `lstm.py` gives ONNX Runtime's times for the same LSTMs.

use crate::support::{Data, Random, best, compare};
use kernelsmith::{Error, Packed, ops};
use std::hint::black_box;

pub fn cumulative_sums() -> Result<(), Error> {
    for shape @ [rows, len] in [[1, 32_768], [64, 4000], [5000, 24]] {
        let x = Random::default().normal(&shape);
        let [mut y, mut z] = [(); 2].map(|()| Data::<f32>::zeros(&shape));
        let ours = &mut || ops::cumsum(x.view(), y.view_mut(), 1);
        let plain = &mut || {
            for (sums, row) in black_box(z.slice_mut()).chunks_mut(len).zip(x.slice().chunks(len)) {
                let mut sum = 0.0;
                for (y, x) in sums.iter_mut().zip(row) {
                    sum += x;
                    *y = sum;
                }
            }
            Ok(())
        };
        compare(&format!("cumsum of {rows} x {len}, over a plain loop"), (ours, 1), (plain, 1))?;
    }
    Ok(())
}

pub fn lstms() -> Result<(), Error> {
    let (steps, units) = (200, 256);
    let mut random = Random::default();
    let [w, r] = [(); 2].map(|()| random.uniform(&[4 * units, units], -0.06, 0.06));
    let (w, r, bias) =
        (Packed::new(w.view(), 1)?, Packed::new(r.view(), 1)?, random.normal(&[4 * units]));
    for batch in [1, 16] {
        let (x, start) =
            (random.normal(&[steps, batch, units]), Data::<f32>::zeros(&[batch, units]));
        let mut y = Data::<f32>::zeros(&[steps, batch, units]);
        let [mut h, mut c] = [(); 2].map(|()| Data::<f32>::zeros(&[batch, units]));
        let start = start.view();
        let [time] = best([&mut || {
            ops::lstm(
                x.view(),
                &w,
                &r,
                bias.view(),
                start,
                start,
                y.view_mut(),
                h.view_mut(),
                c.view_mut(),
            )
        }])?;
        let name = format!("An LSTM of {units} units over {steps} steps, batch {batch}, in µs");
        println!("{name:<72} {:6.0}", time / 1e3);
    }
    Ok(())
}

pub fn selective_scan() -> Result<(), Error> {
    const STATES: usize = 16;
    let (steps, channels) = (128, 1536);
    let mut random = Random::default();
    let (x, delta) =
        (random.normal(&[steps, channels]), random.uniform(&[steps, channels], 0.001, 0.1));
    let a = random.uniform(&[channels, STATES], -16.0, -1.0);
    let [b, c] = [(); 2].map(|()| random.normal(&[steps, STATES]));
    let [start, mut last, mut state] = [(); 3].map(|()| Data::<f32>::zeros(&[channels, STATES]));
    let [mut y, mut z] = [(); 2].map(|()| Data::<f32>::zeros(&[steps, channels]));
    let ours = &mut || {
        let (x, delta, start) = (x.view(), delta.view(), start.view());
        ops::selective_scan(
            x,
            delta,
            a.view(),
            b.view(),
            c.view(),
            start,
            y.view_mut(),
            last.view_mut(),
        )
    };
    let plain = &mut || {
        state.slice_mut().fill(0.0);
        for (step, outputs) in black_box(z.slice_mut()).chunks_mut(channels).enumerate() {
            let [b, c] = [&b, &c].map(|all| &all.slice()[step * STATES..][..STATES]);
            let by_channel = state.slice_mut().chunks_mut(STATES).zip(a.slice().chunks(STATES));
            for (channel, (y, (h, a))) in outputs.iter_mut().zip(by_channel).enumerate() {
                let [x, delta] = [&x, &delta].map(|all| all.slice()[step * channels + channel]);
                *y = 0.0;
                for n in 0..STATES {
                    h[n] = (delta * a[n]).exp() * h[n] + delta * x * b[n];
                    *y += h[n] * c[n];
                }
            }
        }
        Ok(())
    };
    compare("selective_scan of 128 x 1536 x 16, over a plain loop", (ours, 1), (plain, 1))
}
