//! The IR before and after each pass, and the stages of each kind of kernel.

use super::{SPECS, tokens};
use crate::ir::Body;
use crate::passes::{constants, extremes, optimize};
use crate::{check, emit, schedule, syntax};
use insta::assert_snapshot;

fn printed(specs: &str, pass: fn(&Body) -> Body) -> String {
    let file = syntax::parse(tokens(specs));
    let mut scope = check::Scope::new(&file);
    let kernels = file.kernels.iter().map(|(outline, kernel)| {
        let checked = scope.check(kernel).unwrap();
        let schedule = schedule::schedule(&checked, pass(&checked.body).without_dead_code());
        format!("{}\n{}", outline.name, emit::text::stages(&checked, &schedule))
    });
    kernels.collect::<Vec<_>>().join("\n")
}

/// Of a kernel `changed`, and of one `kept`, where the rewrite would change a bit.
fn before_and_after(pass: fn(&Body) -> Body, changed: &str, kept: &str) -> String {
    let spec = |name, body| format!("fn {name}(x: f32[m, k]) -> f32[m, k] {{ {body} }}");
    let (before, after, kept) =
        (spec("before", changed), spec("after", changed), spec("kept", kept));
    assert_eq!(printed(&kept, pass), printed(&kept, Body::clone));
    printed(&before, Body::clone) + "\n" + &printed(&after, pass)
}

#[test]
fn constant_folding() {
    let kept = "x + 1.0 + 2.0 + 0.0 / 0.0";
    assert_snapshot!(before_and_after(constants::fold, "x * -sqrt(2.0 * 8.0)", kept));
}

#[test]
fn exact_reciprocals() {
    let kept = "x / 3.0 + x / 0.0 + x / 4.0000000001 + x / 1.7014118346046923e38";
    assert_snapshot!(before_and_after(constants::exact_reciprocals, "x / 4.0", kept));
}

#[test]
fn one_sided_limits() {
    let kept = "max(x, 0.0) + min(x, 1e-60)";
    assert_snapshot!(before_and_after(extremes::one_sided_limits, "min(6.0, max(x, 1.0))", kept));
}

#[test]
fn magnitude_from_extremes() {
    let (changed, kept) = ("x / max_over(k, abs(x))", "min_over(k, abs(x))");
    assert_snapshot!(before_and_after(extremes::magnitude_from_extremes, changed, kept));
}

#[test]
fn common_subexpressions_and_dead_code() {
    let spec = "fn f(x: f32) -> f32 { let unused = sin(x); exp(x + 1.0) * exp(x + 1.0) }";
    assert_snapshot!(printed(spec, Body::clone));
}

#[test]
fn hoisting() {
    let spec = "fn f(x: f32[m, k], gain: f32[m]; t: f32) -> f32[m, k] {
        x * sqrt(t) * (gain / sum_over(k, x))
    }";
    assert_snapshot!(printed(spec, Body::clone));
}

#[test]
fn stages() {
    assert_snapshot!(printed(SPECS, optimize));
}
