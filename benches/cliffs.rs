//! Sweeps shapes and layouts, and prints how many times longer an element takes than in long dense
//! rows. An argument picks the lines that contain it.

mod support;

use kernelsmith::{Backend, Error, View, ViewMut, on_backend, ops};
use support::{Data, Random, best};

const LEN: usize = 1 << 20;

/// An op of one input and an output, with an axis.
type Op = fn(View<'_, f32>, ViewMut<'_, f32>, isize) -> Result<(), Error>;

/// A name, the shape in memory, how it is viewed, and the axis.
type Case = (String, Vec<usize>, for<'a> fn(View<'a, f32>) -> Result<View<'a, f32>, Error>, isize);

fn layouts() -> Vec<Case> {
    let mut cases: Vec<Case> = vec![
        ("transposed".into(), vec![1024, 1024], |x| x.permute(&[1, 0]), 1),
        ("3 channels in 4".into(), vec![LEN / 4, 4], |x| x.slice(1, ..3), 1),
        ("3 channels in 4, across".into(), vec![LEN / 4, 4], |x| x.slice(1, ..3), 0),
        ("every other column".into(), vec![512, 2048], |x| x.step_by(1, 2), 1),
        ("reversed".into(), vec![1024, 1024], |x| x.reverse(1), 1),
        ("[r, 3, 3], swapped".into(), vec![LEN / 9, 3, 3], |x| x.permute(&[0, 2, 1]), 2),
    ];
    for len in [1, 2, 3, 5, 8, 17, 49] {
        cases.push((format!("rows of {len}"), vec![LEN / len, len], |x| Ok(x), 1));
    }
    for len in [2, 3, 7, 24] {
        cases.push((
            format!("[r, {len}, {len}] along 1"),
            vec![LEN / len / len, len, len],
            |x| Ok(x),
            1,
        ));
        cases.push((format!("[r, {len}] along 0"), vec![LEN / len, len], |x| Ok(x), 0));
    }
    cases
}

fn norm(x: View<'_, f32>, y: ViewMut<'_, f32>, _: isize) -> Result<(), Error> {
    let gain = View::new(
        &[1.0_f32; 1024][..x.shape()[x.shape().len() - 1]],
        &x.shape()[x.shape().len() - 1..],
    )?;
    ops::layer_norm(x, gain, gain, y, 1e-5)
}

fn dynamic_quantize(x: View<'_, f32>, codes: &mut [u8]) -> Result<(), Error> {
    let (len, mut scale, mut zero) = (x.shape().iter().product(), [0.0_f32], [0_u8]);
    let codes = ViewMut::new(&mut codes[..len], x.shape())?;
    ops::dynamic_quantize(x, codes, ViewMut::new(&mut scale, &[])?, ViewMut::new(&mut zero, &[])?)
}

struct Report(Option<String>);

impl Report {
    fn line(
        &self,
        name: &str,
        dense: (usize, support::Call<'_>),
        own: (usize, support::Call<'_>),
    ) -> Result<(), Error> {
        if self.0.as_ref().is_none_or(|filter| name.contains(filter)) {
            let [base, time] = best([&mut || dense.1(), &mut || own.1()])?;
            println!("{name:<48} {:6.1}", time / own.0 as f64 / (base / dense.0 as f64));
        }
        Ok(())
    }
}

fn main() -> Result<(), Error> {
    let report = Report(std::env::args().skip(1).find(|argument| !argument.starts_with('-')));
    println!("Backend: {}", Backend::selected()?);
    let (x, [mut y, mut z]) =
        (Random::default().normal(&[LEN]), [(); 2].map(|()| Data::<f32>::zeros(&[LEN])));
    let (square, [mut a, mut b]) =
        (View::new(x.slice(), &[1024; 2])?, [(); 2].map(|()| vec![0; LEN]));
    let all: [(&str, bool, Op); 5] = [
        ("add", false, |x, y, _| ops::add(x, x, y)),
        ("reduce_sum", true, |x, y, axis| ops::reduce_sum(x, y, axis)),
        ("reduce_max", true, |x, y, axis| ops::reduce_max(x, y, axis)),
        ("softmax", false, |x, y, axis| ops::softmax(x, y, axis)),
        ("layer_norm", false, norm),
    ];
    for (layout, stored, arrange, axis) in layouts() {
        let own = arrange(View::new(&x.slice()[..stored.iter().product()], &stored)?)?;
        let len = own.shape().iter().product();
        for (name, reduces, op) in all {
            let run = |x: View<'_, f32>, y: &mut Data<f32>, axis: isize| {
                let mut shape = x.shape().to_vec();
                reduces.then(|| shape.remove(axis as usize));
                op(x, ViewMut::new(&mut y.slice_mut()[..shape.iter().product()], &shape)?, axis)
            };
            report.line(
                &format!("{name}, {layout}"),
                (LEN, &mut || run(square, &mut y, 1)),
                (len, &mut || run(own, &mut z, axis)),
            )?;
        }
        let name = format!("dynamic_quantize, {layout}");
        report.line(
            &name,
            (LEN, &mut || dynamic_quantize(square, &mut a)),
            (len, &mut || dynamic_quantize(own, &mut b)),
        )?;
    }
    for (from, to) in [(3, 6), (100, 30), (1000, 500)] {
        let len = LEN / 2 / 3000 * 3000;
        let sliced = View::new(&x.slice()[..len / from * (from + 1)], &[len / from, from + 1])?
            .slice(1, ..from)?;
        let mut own = || {
            ops::reshape(
                sliced,
                ViewMut::new(&mut z.slice_mut()[..len / to * (to + 1)], &[len / to, to + 1])?
                    .slice(1, ..to)?,
            )
        };
        let name = format!("reshape, sliced rows of {from} to {to}");
        report.line(&name, (LEN, &mut || ops::reshape(square, y.view_mut())), (len, &mut own))?;
    }
    for side in [2, 3, 4, 8, 16] {
        let product = |side: usize, batch: usize, y: &mut Data<f32>| {
            let (len, shape) = (batch * side * side, [batch, side, side]);
            let x = View::new(&x.slice()[..len], &shape)?;
            ops::matmul(x, x, ViewMut::new(&mut y.slice_mut()[..len], &shape)?)
        };
        let (name, batch) = (format!("matmul, a batch of {side} x {side}"), LEN / 8 / side / side);
        report.line(
            &name,
            (1 << 24, &mut || product(256, 1, &mut y)),
            (batch * side.pow(3), &mut || product(side, batch, &mut z)),
        )?;
    }
    const SIDE: usize = 128;
    let (a, shape) = (&x.slice()[..SIDE * SIDE], [SIDE; 2]);
    let mut on_scalar = || {
        let (a, y) = (View::new(a, &shape)?, &mut z.slice_mut()[..a.len()]);
        ops::matmul(a, a, on_backend(Backend::Scalar, ViewMut::new(y, &shape)?))
    };
    let mut plain = || {
        for (row, sums) in a.chunks(SIDE).zip(y.slice_mut().chunks_mut(SIDE)) {
            sums.fill(0.0);
            for (left, right) in row.iter().zip(a.chunks(SIDE)) {
                sums.iter_mut().zip(right).for_each(|(sum, right)| *sum += left * right);
            }
        }
        std::hint::black_box(&mut y);
        Ok(())
    };
    report.line("matmul on scalar, over a plain unfused loop", (1, &mut plain), (1, &mut on_scalar))
}
