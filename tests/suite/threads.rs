//! The bits do not depend on how a call is split, or on what the pool does with the parts.

use crate::operands::{Operand, Placement};
use kernelsmith::{
    Attribute, Dtype, Granularity, Kernel, Pool, Storage, Tensor, TensorMut, affine, in_pool,
    kernel, ops,
};
use std::cell::Cell;
use std::panic::{AssertUnwindSafe, catch_unwind};

type Task<'a> = &'a (dyn Fn(usize) + Sync);
type Schedule = fn(usize, Task<'_>);

/// A pool that follows a schedule, and remembers the most parts that it was given.
struct Scheduled {
    threads: usize,
    schedule: Schedule,
    most_parts: Cell<usize>,
}

impl Scheduled {
    fn new(threads: usize, schedule: Schedule) -> Self {
        Self { threads, schedule, most_parts: Cell::new(1) }
    }
}

impl Pool for Scheduled {
    fn max_parts(&self) -> usize {
        self.threads
    }

    fn run(&self, parts: usize, task: Task<'_>) {
        self.most_parts.set(self.most_parts.get().max(parts));
        (self.schedule)(parts, task);
    }
}

fn backwards(parts: usize, task: Task<'_>) {
    (0..parts).rev().for_each(task);
}

fn odd_ones_first(parts: usize, task: Task<'_>) {
    (1..parts).step_by(2).chain((0..parts).step_by(2)).for_each(task);
}

fn all_at_once(parts: usize, task: Task<'_>) {
    std::thread::scope(|scope| (0..parts).for_each(|part| drop(scope.spawn(move || task(part)))));
}

kernel! {
    fn summary(x: f32[..]) -> (f32[], f32[]) { (sum_over(.., x), max_over(.., x)) }
    fn rescaled(x: f32[..]) -> i4[..] { x * 7.0 / max_over(.., abs(x)) }
    fn row_signs(x: f32[.., k]) -> i4[..] { sum_over(k, x) / 16.0 }
}

const F32: Storage = Storage::plain(Dtype::F32);

/// Runs a kernel of one dense `f32` input in 1, 2, 3 and 7 parts, in several orders.
fn check_splits(
    kernel: Kernel,
    shape: &[usize],
    axis: Option<i64>,
    outputs: &[Storage],
    placement: &Placement,
) {
    let attributes: Vec<_> = axis.iter().map(|&axis| ("axis", Attribute::Int(axis))).collect();
    let configured = kernel.configure(&[F32], outputs, &attributes).unwrap();
    let x = Operand::new(F32, shape, &Placement::default());
    let run = |pool: Option<&dyn Pool>| -> Vec<Vec<u8>> {
        let output =
            |i| Operand::new(outputs[i], &configured.output_shape(i, &[shape]).unwrap(), placement);
        let mut operands: Vec<_> = (0..outputs.len()).map(output).collect();
        let mut tensors: Vec<_> = operands.iter_mut().map(|y| y.output_in(pool)).collect();
        configured.run(&[x.input()], &mut tensors).unwrap();
        operands.iter().map(|y| y.bytes.to_vec()).collect()
    };
    let expected = run(None);
    let schedules: [(_, Schedule); 5] = [
        (1, backwards),
        (2, backwards),
        (3, odd_ones_first),
        (7, odd_ones_first),
        (7, all_at_once),
    ];
    for (threads, schedule) in schedules {
        let pool = Scheduled::new(threads, schedule);
        assert!(run(Some(&pool)) == expected, "{configured:?} of {shape:?} in {threads} parts");
        assert_eq!(pool.most_parts.get(), threads, "{configured:?} of {shape:?}");
    }
}

#[test]
fn elementwise_kernels_split() {
    let transposed = Placement { ranks: [0, 1, 2, 3, 4, 5, 6, 7], axis: 1, ..Placement::default() };
    let per_axis = Storage::affine(Dtype::U8, Granularity::PerAxis);
    check_splits(ops::EXP, &[460_001], None, &[F32], &Placement::default());
    check_splits(ops::QUANTIZE, &[701, 661], None, &[per_axis], &transposed);
}

#[test]
fn four_bit_outputs_split() {
    let odd = Placement { offset: 1, block: 31, axis: 1, ..Placement::default() };
    let [whole, blocked] =
        [Granularity::PerTensor, Granularity::Blocked].map(|g| Storage::affine(Dtype::I4, g));
    check_splits(ops::QUANTIZE, &[460_001], None, &[whole], &odd);
    check_splits(ops::QUANTIZE, &[701, 699], None, &[blocked], &odd);
    check_splits(ROW_SIGNS, &[14_001, 33], None, &[Dtype::I4.into()], &odd);
    check_splits(RESCALED, &[460_001], None, &[Dtype::I4.into()], &Placement::default());
}

#[test]
fn reductions_split_by_rows_or_within_one() {
    let dense = Placement::default();
    check_splits(ops::SOFTMAX, &[701, 661], Some(0), &[F32], &dense);
    check_splits(ops::SOFTMAX, &[1, 460_001], Some(1), &[F32], &dense);
    check_splits(ops::ARGMAX, &[460_001], Some(0), &[Dtype::I32.into()], &dense);
    check_splits(SUMMARY, &[701, 661], None, &[F32, F32], &dense);
}

/// Parts that shared a byte would lose a nibble only in a rare race, so this looks at the output
/// after each part.
#[test]
fn no_two_parts_write_to_one_byte() {
    use kernelsmith::{U4, View, ViewMut};
    use std::cell::RefCell;

    struct Watcher(*const U4, usize, RefCell<Vec<Vec<U4>>>);
    impl Pool for Watcher {
        fn max_parts(&self) -> usize {
            7
        }

        fn run(&self, parts: usize, task: Task<'_>) {
            for part in 0..parts {
                task(part);
                // SAFETY: no part is running, and the call holds only a raw pointer to the bytes.
                self.2
                    .borrow_mut()
                    .push(unsafe { std::slice::from_raw_parts(self.0, self.1) }.to_vec());
            }
        }
    }

    for (offset, shape, strides) in [
        (1, [1, 460_001], [0, 1]),
        (0, [701, 661], [661, 1]),
        (0, [701, 661], [1, 701]),
        (660, [701, 661], [663, -1]),
    ] {
        let mut bytes = vec![U4(0); 240_000];
        let (start, len) = (bytes.as_mut_ptr(), bytes.len());
        let watcher = Watcher(start, len, RefCell::new(vec![bytes.clone()]));
        // SAFETY: this is all of `bytes`, which is not used again.
        let all = ViewMut::from(unsafe { std::slice::from_raw_parts_mut(start, len) });
        let x = View::new(&[9.0_f32], &[]).unwrap().broadcast(&shape).unwrap();
        ops::cast(x, in_pool(&watcher, all.with_layout(offset, &shape, &strides).unwrap()))
            .unwrap();
        let states = watcher.2.into_inner();
        assert!(states.len() > 2, "{shape:?} with {strides:?} was not split");
        let writers =
            |byte: usize| states.windows(2).filter(|pair| pair[0][byte] != pair[1][byte]).count();
        assert_eq!((0..len).find(|&byte| writers(byte) > 1), None, "{shape:?} with {strides:?}");
    }
}

#[test]
fn small_tensors_stay_on_the_calling_thread() {
    let pool = Scheduled::new(8, |_, _| panic!("the pool was used"));
    let mut y = vec![0.0_f32; 16_384];
    ops::neg(&vec![1.0_f32; 16_384], in_pool(&pool, &mut y)).unwrap();
    assert!(y.iter().all(|&y| y == -1.0));
}

#[test]
fn a_call_in_place_stays_on_the_calling_thread() {
    let pool = Scheduled::new(8, |_, _| panic!("the pool was used"));
    let mut data = vec![1.0_f32; 300_000];
    let x = kernelsmith::InPlace::from(&mut data[..]);
    ops::add(x, x, in_pool(&pool, x)).unwrap();
    assert!(data.iter().all(|&v| v == 2.0));
}

#[test]
fn a_pool_can_opt_in_to_small_parts_and_calls_in_place() {
    struct Eager(Scheduled);
    impl Pool for Eager {
        fn max_parts(&self) -> usize {
            self.0.max_parts()
        }

        fn run(&self, parts: usize, task: Task<'_>) {
            self.0.run(parts, task);
        }

        fn least_part(&self) -> usize {
            0
        }

        fn for_in_place(&self) -> Option<&dyn kernelsmith::InPlacePool> {
            Some(self)
        }
    }
    // SAFETY: its schedule runs only the task.
    unsafe impl kernelsmith::InPlacePool for Eager {}

    kernel! { fn onto(x: f32[k], w: f32[n, k], residual: f32[n]) -> f32[n] { dot(k, x, w) + residual } }
    let start = crate::support::noise(3000, 1);
    let calls: [fn(&dyn Pool, kernelsmith::InPlace<'_, f32>); 3] = [
        |pool, x| ops::add(x, x, in_pool(pool, x)).unwrap(),
        |pool, x| {
            let rows = x.reshape(&[100, 30]).unwrap();
            ops::softmax(rows, in_pool(pool, rows), 1).unwrap();
        },
        |pool, x| {
            let weights = crate::support::noise(3000 * 5, 2);
            onto(&[1.0_f32; 5], crate::support::view(&weights, &[3000, 5]), x, in_pool(pool, x))
                .unwrap();
        },
    ];
    for call in calls {
        let (mut alone, mut split, pool) =
            (start.clone(), start.clone(), Eager(Scheduled::new(3, all_at_once)));
        call(&Scheduled::new(1, backwards), alone.as_mut_slice().into());
        call(&pool, split.as_mut_slice().into());
        assert!(alone == split && alone != start);
        assert_eq!(pool.0.most_parts.get(), 3);
    }
}

#[test]
fn the_output_is_whole_whatever_the_pool_does() {
    let schedules: [(usize, Schedule); 3] =
        [(4, |_, _| {}), (0, backwards), (usize::MAX, backwards)];
    for (threads, schedule) in schedules {
        let (x, mut y) = (vec![1.0_f32; 300_000], vec![0.0_f32; 300_000]);
        ops::add(&x, &x, in_pool(&Scheduled::new(threads, schedule), &mut y)).unwrap();
        assert!(y.iter().all(|&v| v == 2.0));
    }
}

#[test]
fn a_panic_in_the_pool_reaches_the_caller_and_harms_no_later_call() {
    let pool = Scheduled::new(2, |_, task| {
        task(0);
        panic!("the pool broke");
    });
    let (x, mut y) = (vec![1.0_f32; 300_000], vec![0.0_f32; 300_000]);
    let panic =
        catch_unwind(AssertUnwindSafe(|| ops::neg(&x, in_pool(&pool, &mut y)))).unwrap_err();
    assert_eq!(panic.downcast_ref(), Some(&"the pool broke"));
    assert_eq!((y[0], y[299_999]), (-1.0, 0.0));
    ops::neg(&x, in_pool(&Scheduled::new(2, backwards), &mut y)).unwrap();
    assert!(y.iter().all(|&y| y == -1.0));
}

#[test]
fn eight_threads_share_one_configured_kernel() {
    let codes = Storage::affine(Dtype::I8, Granularity::PerTensor);
    let quantize = &ops::QUANTIZE.configure(&[F32], &[codes], &[]).unwrap();
    let start = &std::sync::Barrier::new(8);
    std::thread::scope(|scope| {
        for thread in 0..8 {
            scope.spawn(move || {
                start.wait();
                for round in 0..50 {
                    let (len, scale) = (100 * thread + 7 * round, 0.1 + thread as f32);
                    let x: Vec<f32> = (0..len).map(|i| i as f32 - 99.5).collect();
                    let mut y = vec![0_i8; len];
                    quantize
                        .run(&[Tensor::new(&x)], &mut [TensorMut::new(affine(&mut y, scale, 0))])
                        .unwrap();
                    assert!(x.iter().zip(y).all(|(x, y)| (x / scale).round_ties_even() as i8 == y));
                }
            });
        }
    });
}

#[cfg(feature = "rayon")]
#[test]
fn a_call_that_waits_for_rayon_runs_no_other_task() {
    use std::cell::Cell;
    thread_local!(static IS_IN_CALL: Cell<bool> = const { Cell::new(false) });
    let pool = rayon_core::ThreadPoolBuilder::new().num_threads(4).build().unwrap();
    pool.scope(|scope| {
        for _ in 0..200 {
            scope.spawn(|_| {
                assert!(!IS_IN_CALL.replace(true), "a task began within a call");
                let mut y = vec![0.0_f32; 1 << 19];
                ops::fill(in_pool(&kernelsmith::Rayon, &mut y), 1.5).unwrap();
                assert!(y.iter().all(|&y| y == 1.5));
                IS_IN_CALL.set(false);
            });
        }
    });
}
