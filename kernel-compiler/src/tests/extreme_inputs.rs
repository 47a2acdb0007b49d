//! Specs at and far beyond the limits. Without its bound, each would hang or overflow the stack.

use super::{errors, expand, tokens};

/// On a stack as large as rustc gives a macro.
fn messages(specs: &str) -> Vec<String> {
    let specs = specs.to_owned();
    let thread = std::thread::Builder::new().stack_size(8 << 20);
    thread.spawn(move || errors(expand(tokens(&specs)))).unwrap().join().unwrap()
}

#[track_caller]
fn accepted(specs: &str) {
    assert_eq!(messages(specs), [""; 0]);
}

#[track_caller]
fn refused(specs: &str, reason: &str) {
    let messages = messages(specs);
    assert!(matches!(&messages[..], [message] if message.contains(reason)), "{messages:?}");
}

fn kernel(body: &str) -> String {
    format!("fn f(x: f32[c = 3]) -> f32[c] {{ {body} }}")
}

fn nested(open: &str, close: &str, depth: usize) -> String {
    kernel(&format!("{}x{}", open.repeat(depth), close.repeat(depth)))
}

fn numbered(count: usize, item: impl Fn(usize) -> String) -> String {
    (0..count).map(item).collect()
}

#[test]
fn deep_nesting() {
    for (open, close) in
        [("(", ")"), ("{", "}"), ("1.0 + -abs(", ") as f16"), ("if x < 0 { x } else {", "}")]
    {
        accepted(&nested(open, close, 127));
        refused(&nested(open, close, 128), "nested 129 deep, and the limit is 128");
        refused(&nested(open, close, 1000), "nested 1001 deep");
    }
    refused(&kernel(&"if ".repeat(10_000)), "nested 129 deep");
}

#[test]
fn long_chains() {
    for (before, after) in [
        ("", " + x"),
        ("-", ""),
        ("", " as f16"),
        ("let x = x + x;", ""),
        ("let y = x;", ""),
        ("if x < 0 { 1 } else ", ""),
    ] {
        let chain =
            |len: usize| kernel(&format!("{} {{ x }} {}", before.repeat(len), after.repeat(len)));
        accepted(&chain(300));
        refused(&chain(10_000), "more than 4096 operations");
    }
}

#[test]
fn helpers_that_multiply() {
    let tower = |height, call: fn(usize) -> String| {
        let helpers = numbered(height, |i| format!("fn h{}(v) {{ {} }}", i + 1, call(i)));
        format!("fn h0(v) {{ v }} {helpers} {}", kernel(&format!("h{height}(x)")))
    };
    refused(&tower(60, |i| format!("h{i}(h{i}(v))")), "more than 4096 operations");
    refused(&tower(60, |i| format!("h{i}(v + 1) * h{i}(v + 2)")), "more than 4096 operations");
    accepted(&tower(100, |i| format!("h{i}(v)")));
    refused(&tower(1000, |i| format!("h{i}(v)")), "nested more than 128 deep");
    refused(
        &tower(100, |i| format!("{}h{i}(v){}", "abs(".repeat(100), ")".repeat(100))),
        "nested more than 128 deep",
    );
    refused(&format!("fn a(v) {{ b(v) }} fn b(v) {{ a(v) }} {}", kernel("a(x)")), "calls itself");
}

#[test]
fn counts_at_their_limits() {
    let with =
        |parameters: String, body: String| format!("fn f({parameters}) -> f32 {{ {body} 0 }}");
    type Spec<'a> = &'a dyn Fn(usize) -> String;
    let specs: [(usize, &str, Spec<'_>); 6] = [
        (16, "operands", &|n| with(numbered(n - 1, |i| format!("x{i}: f32,")), String::new())),
        (16, "operands, picks and indices", &|n| {
            with("x: f32[c]".into(), numbered(n - 1, |i| format!("x[c = {i}] +")))
        }),
        (16, "attributes", &|n| {
            with(format!("; {}", numbered(n, |i| format!("a{i}: f32,"))), String::new())
        }),
        (16, "named axes", &|n| {
            with(format!("x: f32[{}]", numbered(n, |i| format!("k{i},"))), String::new())
        }),
        (8, "reductions", &|n| {
            with("x: f32[k]".into(), numbered(n, |i| format!("sum_over(k, x + {i}) +")))
        }),
        (4, "`dot`s", &|n| {
            with(
                numbered(n, |i| format!("x{i}: f32[k],")),
                numbered(n, |i| format!("dot(k, x0, x{i}) +")),
            )
        }),
    ];
    for (limit, what, spec) in specs {
        accepted(&spec(limit));
        refused(&spec(limit + 1), &format!("{} {what}, and the limit is {limit}", limit + 1));
    }
}

#[test]
fn variants_are_counted_before_they_are_listed() {
    let inputs = numbered(15, |i| format!("x{i}: Any,"));
    let set = "type Any = f32 | f16 | bf16 | i32 | i16 | u16 | i8 | u8 | i4 | u4;";
    refused(&format!("{set} fn f({inputs}) -> Any {{ 0 }}"), "has 10000000000000000 variants");
}

#[test]
fn unusual_names() {
    accepted("fn r#fn(r#type: f32[r#in]; r#let: f32) -> f32[r#in] { r#type * r#let }");
    accepted("fn größe(λ: f32[轴]; ε: f32) -> f32[] { sum_over(轴, λ) + ε }");
    accepted("fn ŉǰΐ(x: f32) -> f32 { x }");
    refused("fn 量化(x: f32) -> f32 { x }", "needs a lower-case letter");
    refused("fn f(größe: f32) -> f32 { größa }", "did you mean `größe`?");
    refused("fn self(x: f32) -> f32 { x }", "expected a name");
    let long = "x".repeat(200_000);
    refused(&format!("fn f({long}: f32) -> f32 {{ {long}y }}"), "there is no value");
}

#[test]
fn huge_signatures_and_files_expand_to_little() {
    let sets = numbered(20_000, |i| format!("type T{} = T{i};", i + 1));
    let inputs = numbered(50_000, |i| format!("x{i}: f32,"));
    let variables = numbered(50_000, |i| format!("T{i}: f32,"));
    for (specs, reason) in [
        (
            format!("type T0 = f32; {sets} fn f(x: T20000) -> f32 {{ x }}"),
            "20002 items, and the limit is 1024",
        ),
        (format!("fn f({inputs}) -> f32 {{ x0 }}"), "50001 operands, and the limit is 16"),
        (
            format!("fn f(x: T0) -> f32 where {variables} {{ x }}"),
            "50000 variables, and the limit is 32",
        ),
    ] {
        refused(&specs, reason);
        assert!(expand(tokens(&specs)).to_string().len() < 20_000);
    }
}
