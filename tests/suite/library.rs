//! Every variant of every op, on every backend here, against the reference interpreter.

use kernelsmith::{ops, verify, verify_sample};

/// Under emulation, `KERNELSMITH_VERIFY_VARIANTS=n` takes a seeded sample of each op's variants.
#[test]
fn every_op_verifies() {
    let sample = std::env::var("KERNELSMITH_VERIFY_VARIANTS").ok().map(|n| n.parse().unwrap());
    let failures: Vec<_> = ops::all()
        .filter_map(|kernel| {
            let outcome = sample.map_or_else(|| verify(kernel), |n| verify_sample(kernel, 1, n));
            outcome.inspect(|verified| println!("{verified}")).err()
        })
        .collect();
    assert!(failures.is_empty(), "{failures:#?}");
}
