//! The IR before and after each pass, and the steps of each kind of kernel.

use super::{SPECS, tokens};
use crate::check::Checked;
use crate::ir::Body;
use crate::passes::{constants, input_ranges, limits, optimize, positions};
use crate::{check, emit, schedule, syntax};
use insta::assert_snapshot;

type Pass = fn(&Checked<'_>) -> Body;

const NOTHING: Pass = |checked| checked.body.clone();

fn printed(specs: &str, pass: Pass) -> String {
    let file = syntax::parse(tokens(specs));
    let mut scope = check::Scope::new(&file);
    let kernels = file.kernels.iter().map(|(outline, kernel)| {
        let checked = scope.check(kernel).unwrap().as_written;
        let schedule = schedule::schedule(&checked, pass(&checked).without_dead_code()).unwrap();
        format!("{}\n{}", outline.name, emit::text::steps(&checked, &schedule))
    });
    kernels.collect::<Vec<_>>().join("\n")
}

/// Of a kernel `changed`, and of one `kept`, where the rewrite would change a bit.
fn before_and_after(pass: Pass, changed: &str, kept: &str) -> String {
    let spec =
        |name, body| format!("fn {name}(x: f32[m, k], n: u8 | i4[m, k]) -> f32[m, k] {{ {body} }}");
    let (before, after, kept) =
        (spec("before", changed), spec("after", changed), spec("kept", kept));
    assert_eq!(printed(&kept, pass), printed(&kept, NOTHING));
    printed(&before, NOTHING) + "\n" + &printed(&after, pass)
}

#[test]
fn constant_folding() {
    let kept = "x + 1.0 + 2.0 + 0.0 / 0.0";
    assert_snapshot!(before_and_after(
        |checked| constants::fold(&checked.body),
        "x * -sqrt(2.0 * 8.0)",
        kept
    ));
}

#[test]
fn exact_reciprocals() {
    let kept = "x / 3.0 + x / 0.0 + x / 4.0000000001 + x / 1.7014118346046923e38";
    let pass: Pass = |checked| constants::exact_reciprocals(&checked.body);
    assert_snapshot!(before_and_after(pass, "x / 4.0", kept));
}

#[test]
fn one_sided_limits() {
    let pass: Pass = |checked| limits::one_sided_limits(&checked.body, &input_ranges(checked));
    let kept = "min(x, 0.0) + max(x, -0.0) + min(x, 1e-60) + max(x, n) + min(x, exp(x) + 1.0)";
    assert_snapshot!(before_and_after(pass, "min(6.0, max(x, n + 9.0)) + max(x, 0.0)", kept));
}

#[test]
fn idle_limits() {
    let pass: Pass = |checked| limits::idle_limits(&checked.body, &input_ranges(checked));
    let changed = "(if is_nan(n) { 0.0 } else { clamp(n / 255.0, -0.5, 1.0) }) + max(exp(x), 0.0)";
    let kept = "max(n, 0.0) + max(-abs(n) * 0.0, 0.0) + min(n, 254.9) + max(index(k), 0.0)
        + if is_nan(n / n) { 0.0 } else { n / n } + if is_nan(n * INF) { 0.0 } else { n * INF }";
    assert_snapshot!(before_and_after(pass, changed, kept));
}

#[test]
fn argmin_as_argmax() {
    let pass: Pass = |checked| positions::argmin_as_argmax(&checked.body);
    assert_snapshot!(before_and_after(pass, "argmin_over(k, x)", "argmax_over(k, x)"));
}

#[test]
fn common_subexpressions_and_dead_code() {
    let spec = "fn f(x: f32) -> f32 { let unused = sin(x); exp(x + 1.0) * exp(x + 1.0) }";
    assert_snapshot!(printed(spec, NOTHING));
}

#[test]
fn hoisting() {
    let spec = "fn f(x: f32[m, k], gain: f32[m]; t: f32) -> f32[m, k] {
        x * sqrt(t) * (gain / sum_over(k, x))
    }";
    assert_snapshot!(printed(spec, NOTHING));
}

#[test]
fn steps() {
    assert_snapshot!(printed(SPECS, optimize));
}

#[test]
fn a_reduction_on_one_side_of_an_if_is_guarded() {
    let specs = "
        fn guarded(x: f32[m, k]) -> f32[m] { if max_over(k, x) < 9.0 { 0.0 } else { sum_over(k, x) } }
        fn used_anyway(x: f32[m, k], y: f32[m]) -> f32[m] { sum_over(k, x) + if y < 9.0 { 0.0 } else { sum_over(k, x) } }
        fn by_element(x: f32[m, k]) -> f32[m, k] { if x < 9.0 { 0.0 } else { sum_over(k, x) } }
        fn masked(x: f32[m, k]) -> f32[m] { max_over(only(k, x < 9.0), x) + min_over(only(k, true), x) }";
    assert_snapshot!(printed(specs, optimize));
}
