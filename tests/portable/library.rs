//! The variants of every op, on every backend here, against the reference interpreter.

use kernelsmith::{Kernel, ops, verify_sample};
use std::sync::Mutex;

fn setting(name: &str) -> Option<usize> {
    std::env::var(name).ok().map(|number| number.parse().unwrap())
}

/// All the variants, but for products: theirs are many, and share their microkernels.
fn usual_sample(kernel: Kernel) -> usize {
    if kernel.explain().to_string().contains("dot") { 16 } else { usize::MAX }
}

/// `KERNELSMITH_VERIFY_VARIANTS=n` takes a seeded sample of each op's variants, or with 4096 all.
/// `KERNELSMITH_VERIFY_STEP=n` takes every nth op, for emulators.
#[test]
fn every_op_verifies() {
    let (sample, step) =
        (setting("KERNELSMITH_VERIFY_VARIANTS"), setting("KERNELSMITH_VERIFY_STEP"));
    let (waiting, failures) =
        (Mutex::new(ops::all().step_by(step.unwrap_or(1))), Mutex::new(Vec::new()));
    let next = || waiting.lock().unwrap().next();
    let work = || {
        for kernel in std::iter::from_fn(next) {
            match verify_sample(kernel, 1, sample.unwrap_or_else(|| usual_sample(kernel))) {
                Ok(verified) => println!("{verified}"),
                Err(error) => failures.lock().unwrap().push(error),
            }
        }
    };
    std::thread::scope(|scope| {
        scope.spawn(work);
        work();
    });
    let failures = failures.into_inner().unwrap();
    assert!(failures.is_empty(), "{failures:#?}");
}
