//! Specs among the rest of Rust: macros, lints, names in scope and generic callers.

use kernelsmith::{Element, Error, kernel};

#[forbid(dead_code)]
#[no_implicit_prelude]
mod strict {
    ::kernelsmith::kernel! {
        pub fn halve(x: f32; twice: bool) -> f32 { let x = x / 2.0; if twice { x / 2.0 } else { x } }
        fn never_called(x: affine<u8>[m, k], w: f32[k]; by: i32) -> f32[m] { dot(k, x, w) * by }
        fn never_named(x: f32[.., k]; k: axis) -> (i32[..], f32[..]) { (argmax_over(k, x), sum_over(k, exp(x))) }
    }
}

#[test]
fn a_spec_needs_no_prelude_and_no_allowed_lint() {
    let mut y = [0.0_f32];
    strict::halve(&[6.0_f32], &mut y, true).unwrap();
    assert_eq!(y, [1.5]);
}

#[test]
fn a_parameter_can_have_the_name_of_a_constant() {
    const F: f32 = 3.0;
    #[allow(non_upper_case_globals)]
    const by: f32 = 2.0;
    kernel! { fn scale(F: f32, output: f32; by: f32) -> f32 { F * by + output } }
    let mut y = [0.0_f32];
    scale(&[F], &[1.0_f32], &mut y, by).unwrap();
    assert_eq!(y, [7.0]);
}

#[test]
fn a_macro_can_pass_functions_and_expressions() {
    macro_rules! applying {
        ($name:ident, $function:path, $shift:expr) => {
            kernel! { fn $name(x: f32) -> f32 { let x = $function(x); x + $shift } }
        };
    }
    applying!(root_and_one, sqrt, 1.0);
    applying!(twice_the_floor, floor, x);
    let mut y = [0.0_f32];
    root_and_one(&[9.0_f32], &mut y).unwrap();
    assert_eq!(y, [4.0]);
    twice_the_floor(&[9.5_f32], &mut y).unwrap();
    assert_eq!(y, [18.0]);
}

#[test]
fn a_generic_function_can_make_a_typed_call() {
    kernel! { fn double(x: T) -> T where T: f32 | i16 { x + x } }
    fn doubled<T: Element>(x: T) -> Result<T, Error>
    where
        (T, T): DoubleVariant,
    {
        let mut y = [x];
        double(&[x], &mut y).map(|()| y[0])
    }
    assert_eq!((doubled(1.5_f32).unwrap(), doubled(-4_i16).unwrap()), (3.0, -8));
}
