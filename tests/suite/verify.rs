//! `verify` passes right kernels, and catches wrong ones that are planted.

use kernelsmith::__private::{Compiled, Definition, Machine, Node};
use kernelsmith::{Backend, ErrorKind, Kernel, kernel, verify, verify_sample};

kernel! {
    fn halve(x: f32) -> affine<i8> { x * 0.5 }
    fn nearly_halve(x: f32) -> affine<i8> { x * 0.50000006 }

    fn to_even(x: f32) -> f32 { round(x) }
    fn away(x: f32) -> f32 { round_away(x) }

    fn greater(a: f32, b: f32) -> f32 { max(a, b) }
    fn greater_unless_nan(a: f32, b: f32) -> f32 { if a > b || is_nan(b) && !is_nan(a) { a } else { max(a, b) } }

    fn square(x: f32) -> f32 { x * x }
    fn square_flushed(x: f32) -> f32 { if x * x < 1.17549435e-38 { 0.0 } else { x * x } }

    fn centered(x: f32[.., k]) -> f32[.., k] { x - sum_over(k, x * 3.0) / 3.0 }
    fn centered_by_reciprocal(x: f32[.., k]) -> f32[.., k] { x - sum_over(k, x * 3.0) * (1.0 / 3.0) }

    fn widen(x: u8 | i8 | i16) -> f32 { x }

    fn signs(a: T, b: T) -> (T, T, T) where T: f32 | f64 {
        (copysign(a, b), copysign(a, sqrt(b)), copysign(a, copysign(1.0, INF - INF)))
    }
    fn roundings(x: T) -> (T, T, T, T) where T: f32 | f64 { (trunc(x), round_away(x), x as bf16, x as i32) }
    fn waves(x: T; step: i32, flip: bool) -> (T, T) where T: f32 | f64 {
        (if flip { sin(x) } else { cos(x) }, fma(exp2(x), step, log2(x)))
    }
    fn rotated(x: f32[.., k, pair = 2], angle: f32[k]) -> f32[.., k, pair] {
        x * cos(angle) + x[pair = 1 - index(pair)] * sin(angle) * (2.0 * index(pair) - 1.0)
    }
    fn moments(x: f16 | i32[.., h, w]; h: axis, w: axis) -> (f32[..], f32[..]) {
        (sum_over([h, w], x * index(h)) / len(w), min_over([h, w], x))
    }
}

/// The body of `spec`, with the machine code that `code` gives for each variant.
fn planted(spec: Kernel, code: impl Fn(usize) -> &'static Machine) -> Kernel {
    let definition = spec.__definition();
    // SAFETY: the tests plant only code for the same program and dtypes of the same widths.
    let plant = |(i, own): (usize, &Compiled)| unsafe { Compiled::new(own.storages(), code(i)) };
    let variants = definition.variants.iter().enumerate().map(plant).collect::<Vec<_>>().leak();
    Kernel::__new(Box::leak(Box::new(Definition { variants, ..*definition })))
}

/// The body of `spec`, with everything that runs taken from `impostor`.
fn replaced(spec: Kernel, impostor: Kernel) -> Kernel {
    let (body, results): (&[Node], _) = (spec.__definition().body, spec.__definition().results);
    let definition = Definition { body, results, ..*impostor.__definition() };
    Kernel::__new(Box::leak(Box::new(definition)))
}

#[test]
fn subtly_wrong_kernels_are_caught() {
    for (spec, impostor) in [
        (HALVE, NEARLY_HALVE),
        (TO_EVEN, AWAY),
        (GREATER, GREATER_UNLESS_NAN),
        (SQUARE, SQUARE_FLUSHED),
        (CENTERED, CENTERED_BY_RECIPROCAL),
    ] {
        verify(spec).unwrap();
        verify(impostor).unwrap();
        let error = verify(replaced(spec, impostor)).expect_err(impostor.name());
        assert_eq!(error.kind(), ErrorKind::Mismatch, "{error}");
    }
}

#[test]
fn a_failure_names_the_variant_the_backend_the_input_and_both_results() {
    // The `i8` variant gets the code for `u8`, on the best backend alone.
    let (variants, best) = (WIDEN.__definition().variants, Backend::available().count() - 1);
    let machine = |i: usize| variants[i].machine();
    let mut tiles = machine(1).steps[0][0];
    tiles[best] = machine(0).steps[0][0][best];
    let steps = vec![&*vec![tiles].leak()].leak();
    let wrong: &Machine = Box::leak(Box::new(Machine { steps, ..*machine(1) }));
    let kernel = planted(WIDEN, |i| if i == 1 { wrong } else { machine(i) });

    let message = verify(kernel).unwrap_err().to_string();
    let number_after = |marker: &str| -> f32 {
        let (_, rest) = message.split_once(marker).unwrap_or_else(|| panic!("{message}"));
        rest.split(' ').next().unwrap().parse().unwrap()
    };
    let backend = Backend::available().next().unwrap();
    assert!(message.starts_with(&format!("widen: (i8) -> f32 on {backend}: ")), "{message}");
    let input = number_after("it holds ");
    assert_eq!(number_after("the reference gives "), input, "{message}");
    assert_eq!(number_after("] is "), input + 256.0, "{message}");
}

#[test]
fn the_summary_says_what_ran_and_what_was_skipped() {
    let verified = verify(WIDEN).unwrap();
    assert_eq!(verified.variant_count(), 3);
    assert!(verified.backends().eq(Backend::available()));
    let text = verified.to_string();
    let (ran, skipped) = text.split_once("skipped").unwrap();
    for backend in Backend::ALL {
        assert_eq!(ran.contains(backend.name()), backend.is_available(), "{text}");
        assert_eq!(skipped.contains(backend.name()), !backend.is_available(), "{text}");
    }
}

#[test]
fn a_sample_is_as_large_as_asked() {
    let (sample, whole) =
        (verify_sample(WIDEN, 5, 2).unwrap(), verify_sample(WIDEN, 5, 9).unwrap());
    assert_eq!((sample.variant_count(), whole.variant_count()), (2, 3));
    assert!(0 < sample.call_count() && sample.call_count() < whole.call_count());
}

#[test]
fn the_parts_of_the_language_that_no_op_uses_verify() {
    for kernel in [SIGNS, ROUNDINGS, WAVES, ROTATED, MOMENTS] {
        verify(kernel).unwrap();
    }
}
