//! What a call costs beside its arithmetic, what a second thread gains, and how time grows with
//! size. Each figure is a ratio of best times from one run, in which the two sides alternate.

mod support;

use kernelsmith::__private::{
    BACKENDS, Machine, Options, Pointer, Readable, Tile, TileFn, Writable, call,
};
use kernelsmith::{
    Backend, Dtype, Error, Granularity, Pool, Rayon, Storage, Tensor, TensorMut, Workers, affine,
    in_pool, ops,
};
use std::hint::black_box;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use support::{Call, Data, Random, best};

fn report(what: &str, time: f64, base: f64) {
    println!("  {what:<28} {:5.2}   ({time:.2} ns against {base:.2} ns)", time / base);
}

/// How many times `repeated` runs the tile function, so that the call around it does not count.
const REPEATS: usize = 1024;
static TILE: OnceLock<TileFn> = OnceLock::new();

unsafe fn repeated(pointers: &[Pointer], tile: &Tile<'_>) {
    let function = *TILE.get().expect("it is set before the call");
    // SAFETY: the pointers were made for this tile function.
    (0..REPEATS).for_each(|_| unsafe { function(pointers, tile) });
}

fn calls() -> Result<(), Error> {
    const LEN: usize = 1024;
    let x = Random::default().normal(&[LEN]);
    let y = std::cell::RefCell::new(Data::<u8>::zeros(&[LEN]));
    let storages = [Dtype::F32.into(), Storage::affine(Dtype::U8, Granularity::PerTensor)];
    let configured = ops::QUANTIZE.configure(&storages[..1], &storages[1..], &[])?;

    let (definition, selected) = (ops::QUANTIZE.__definition(), Backend::selected()?);
    let variant = definition.variants.iter().find(|variant| variant.storages() == storages);
    let machine = variant.expect("it was just configured").machine();
    let slower = Backend::available().skip_while(|&backend| backend != selected).count() - 1;
    TILE.get_or_init(|| machine.steps[0][0][slower]);
    let repeating =
        &*Box::leak(Box::new(Machine { steps: &[&[[repeated; BACKENDS]]], ..*machine }));

    let mut alone = || {
        let mut y = y.borrow_mut();
        let mut output = affine(y.slice_mut(), 0.0235, 121);
        let operands = [x.slice().__raw(), output.__raw_mut()];
        // SAFETY: the code is that of the variant for these operands, run several times.
        unsafe { call(repeating, &operands, &[], Options::default()) }
    };
    let mut typed = || {
        let mut y = y.borrow_mut();
        let (x, y) = black_box((x.slice(), y.slice_mut()));
        ops::quantize(x, affine(y, black_box(0.0235), 121))
    };
    let mut dynamic = || {
        let mut y = y.borrow_mut();
        let (x, y) = black_box((x.slice(), y.slice_mut()));
        configured.run(&[Tensor::new(x)], &mut [TensorMut::new(affine(y, black_box(0.0235), 121))])
    };
    let prepared = configured.prepare(
        &[Tensor::new(x.slice())],
        &[TensorMut::new(affine(y.borrow_mut().slice_mut(), 1.0, 0))],
    )?;
    let mut planned = || {
        let mut y = y.borrow_mut();
        let (x, y) = black_box((x.slice(), y.slice_mut()));
        prepared.run(&[Tensor::new(x)], &mut [TensorMut::new(affine(y, black_box(0.0235), 121))])
    };
    let [alone, typed, dynamic, planned] =
        best([&mut alone, &mut typed, &mut dynamic, &mut planned])?;
    println!("Quantizing 1,024 elements: time over that of the tile function");
    report("typed call", typed, alone / REPEATS as f64);
    report("prepared dynamic call", planned, alone / REPEATS as f64);
    report("configured dynamic call", dynamic, alone / REPEATS as f64);
    Ok(())
}

fn threads() -> Result<(), Box<dyn std::error::Error>> {
    let pool = rayon_core::ThreadPoolBuilder::new().num_threads(2).build()?;
    let workers = Workers::new(2)?;
    println!("gelu_f32: time on one thread over time on two");
    for (size, rows) in [("16k", 16), ("1m", 1024)] {
        let x = Random::default().normal(&[rows, 1024]);
        let [mut alone, mut shared] = [(); 2].map(|()| Data::<f32>::zeros(&[rows, 1024]));
        let [one, two] = pool.install(|| {
            best([&mut || ops::gelu(x.view(), alone.view_mut()), &mut || {
                ops::gelu(x.view(), in_pool(&Rayon, shared.view_mut()))
            }])
        })?;
        report(&format!("{size}, Rayon"), one, two);
        let [one, two] = best([&mut || ops::gelu(x.view(), alone.view_mut()), &mut || {
            ops::gelu(x.view(), in_pool(&workers, shared.view_mut()))
        }])?;
        report(&format!("{size}, Workers"), one, two);
    }
    let met = AtomicUsize::new(0);
    let meet = |_| {
        let both = (met.fetch_add(1, Relaxed) | 1) + 1;
        while met.load(Relaxed) < both {
            std::hint::spin_loop();
        }
    };
    let [time] = best([&mut || {
        workers.run(2, &meet);
        Ok(())
    }])?;
    println!("Workers: {time:.0} ns for two parts that wait for each other");
    Ok(())
}

fn growth() -> Result<(), Error> {
    println!("Quantizing f32 to u8: time for an element over that at 1m");
    for (layout, order) in [("dense", [0, 1]), ("transposed", [1, 0])] {
        let mut calls = [1, 2, 4, 8, 16, 32].map(|millions| {
            let shape = [1024 * millions, 1024];
            let x = Random::default().uniform(&shape, -3.0, 3.0);
            let mut y = Data::<u8>::zeros(&order.map(|axis: isize| shape[axis as usize]));
            move || ops::quantize(x.view().permute(&order)?, affine(y.view_mut(), 0.0235, 121))
        });
        let times = best(calls.each_mut().map(|call| call as Call<'_>))?;
        let each = |doublings: usize| times[doublings] / f64::from(1 << (20 + doublings));
        (1..times.len()).for_each(|i| report(&format!("{layout}, {}m", 1 << i), each(i), each(0)));
    }
    Ok(())
}

/// An argument picks the parts whose names contain it.
fn main() -> Result<(), Box<dyn std::error::Error>> {
    let filter = std::env::args().skip(1).find(|argument| !argument.starts_with('-'));
    let is_wanted = |part: &str| filter.as_ref().is_none_or(|filter| part.contains(filter));
    println!("Backend: {}", Backend::selected()?);
    if is_wanted("calls") {
        calls()?;
    }
    if is_wanted("threads") {
        threads()?;
    }
    if is_wanted("growth") {
        growth()?;
    }
    Ok(())
}
