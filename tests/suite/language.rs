//! The values that each feature of the language gives. Each kernel also goes through `verify`.

use crate::support::{verified, view, view_mut};
use kernelsmith::{Backend, ErrorKind, U4, affine, affine_blocked, affine_per_axis, kernel};

const SIX: [f32; 6] = [1.0, 2.0, 4.0, 8.0, 16.0, 32.0];

#[test]
fn precedence_is_that_of_rust() {
    kernel! {
        fn f(x: f32) -> (f32, f32, bool) {
            (20 - x - 2 * x / 4 / 2 + 1 / 2, -x as u8 + 1, x > 0 || x < 0 && !(x + 1 < -1))
        }
    }
    let (mut a, mut b, mut c) = ([0.0; 2], [0.0; 2], [false; 2]);
    f(&[4.0, -4.0], &mut a, &mut b, &mut c).unwrap();
    assert_eq!((a, b, c), ([15.5, 25.5], [1.0, 5.0], [true, false]));
    verified(&[F]);
}

#[test]
fn picks() {
    kernel! {
        fn ends(x: f32[n, c]) -> f32[n] { x[c = 2] - (x * (index(c) + 1))[c = 1] }
        fn corner(x: f32[n, c]) -> f32[] { x[n = 1, c = 0] }
    }
    let (mut y, mut one) = ([9.0; 2], [0.0]);
    ends(view(&[1.0, 2.0, 7.0, 3.0, 5.0, 6.0], &[2, 3]), &mut y).unwrap();
    corner(view(&SIX, &[2, 3]), view_mut(&mut one, &[])).unwrap();
    assert_eq!((y, one), ([3.0, -4.0], [8.0]));
    let error = ends(view(&SIX[..4], &[2, 2]), &mut y).unwrap_err();
    assert_eq!((error.kind(), error.operand()), (ErrorKind::Shape, Some("x")));
    verified(&[ENDS, CORNER]);
}

#[test]
fn reversing_picks_compose() {
    kernel! {
        fn flip(v) { v[c = 2 - index(c)] }
        fn f(x: f32[c = 3]) -> (f32[c], f32[c], f32[]) {
            (flip(x + index(c)), flip(flip(x)), flip(x)[c = 0])
        }
    }
    let (mut once, mut twice, mut last) = ([0.0; 3], [0.0; 3], [0.0]);
    f(&SIX[..3], &mut once, &mut twice, view_mut(&mut last, &[])).unwrap();
    assert_eq!((once, twice, last), ([6.0, 3.0, 1.0], [1.0, 2.0, 4.0], [4.0]));
    verified(&[F]);
}

#[test]
fn a_pick_takes_the_scale_of_its_own_position() {
    kernel! { fn flip(x: affine<u8, per_axis>[c = 3]) -> f32[c] { x[c = 2 - index(c)] } }
    let mut y = [0.0; 3];
    flip(affine_per_axis(&[5_u8; 3], 0, &SIX[..3], &[0, 1, 2]), &mut y).unwrap();
    assert_eq!(y, [12.0, 8.0, 5.0]);
    verified(&[FLIP]);
}

#[test]
fn index_and_len() {
    kernel! {
        fn grid(; step: f32) -> f32[h, w] { index(h) * step + index(w) / len(w) }
        fn sizes(x: f32[.., k]) -> f32[.., k] { x + 10 * len(..) + 100 * len([.., k]) }
    }
    let mut y = [0.0; 6];
    grid(view_mut(&mut y, &[3, 2]), 10.0).unwrap();
    assert_eq!(y, [0.0, 0.5, 10.0, 10.5, 20.0, 20.5]);
    sizes(view(&SIX, &[3, 1, 2]), view_mut(&mut y, &[3, 1, 2])).unwrap();
    assert_eq!(y, SIX.map(|x| x + 630.0));
    verified(&[GRID, SIZES]);
}

#[test]
fn as_is_a_store_and_a_load() {
    kernel! {
        fn f(x: f32) -> (f32, f32, f32, f32) {
            (x as f16, x as i4, x as e8m0, if x as i8 as bool { 1 } else { 2 })
        }
    }
    let mut y = [[0.0; 3]; 4];
    let [half, nibble, power, truth] = &mut y;
    f(&[2049.0, -2.75, 0.75], half, nibble, power, truth).unwrap();
    assert_eq!(y, [[2048.0, -2.75, 0.75], [7.0, -2.0, 0.0], [2048.0, 2.0, 0.5], [1.0, 1.0, 2.0]]);
    verified(&[F]);
}

#[test]
fn outputs_with_and_without_the_reduced_axis() {
    kernel! {
        fn range(axis, v) { (min_over(axis, v), max_over(axis, v)) }
        fn f(x: f32[m, k]) -> (f32[m], affine<u8>[k, m], i32[m]) {
            let (low, high) = range(k, x);
            (high - low, x - low, argmax_over(k, -abs(x - 9)))
        }
    }
    let (mut spread, mut codes, mut nearest) = ([0.0; 2], [0_u8; 6], [9; 2]);
    let output = affine(view_mut(&mut codes, &[3, 2]), 0.5, 1);
    f(view(&SIX, &[2, 3]), &mut spread, output, &mut nearest).unwrap();
    assert_eq!((spread, codes, nearest), ([3.0, 24.0], [1, 1, 3, 17, 7, 49], [2, 0]));
    verified(&[F]);
}

#[test]
fn reductions_over_several_axes() {
    kernel! {
        fn pool(x: f32[h, c, w]) -> (f32[c], i32[c]) {
            (sum_over([h, w], x) / len([h, w]), argmax_over([h, w], x))
        }
        fn share(x: f32) -> f32 { x / max_over(.., x) }
    }
    let x = [1.0, 2.0, 3.0, 8.0, 5.0, 4.0, 7.0, 6.0];
    let (mut means, mut peaks, mut shares) = ([0.0; 2], [0; 2], [0.0; 8]);
    pool(view(&x, &[2, 2, 2]), &mut means, &mut peaks).unwrap();
    share(view(&x, &[2, 4]), view_mut(&mut shares, &[2, 4])).unwrap();
    assert_eq!((means, peaks, shares), ([3.0, 6.0], [2, 1], x.map(|x| x / 8.0)));
    verified(&[POOL, SHARE]);
}

#[test]
fn an_axis_attribute_places_its_axis() {
    kernel! { fn weigh(x: f32[.., k], w: f32[k]; k: axis) -> f32[..] { sum_over(k, x * w) } }
    let (x, mut columns, mut rows) = (view(&SIX, &[2, 3]), [0.0; 3], [0.0; 2]);
    weigh(x, &[1.0, -1.0], &mut columns, 0).unwrap();
    weigh(x, &[1.0, 0.0, -1.0], &mut rows, -1).unwrap();
    assert_eq!((columns, rows), ([-7.0, -14.0, -28.0], [-3.0, -24.0]));
    assert_eq!(weigh(x, &[1.0; 3], &mut rows, 2).unwrap_err().kind(), ErrorKind::Axis);
    verified(&[WEIGH]);
}

#[test]
fn conditions_select_and_count() {
    kernel! {
        fn f(x: f32[k], keep: bool[k]; invert: bool) -> (f32[k], bool[k], i32[]) {
            let keep = if invert { !keep } else { keep };
            let (y, odd) = if keep { (x, false) } else if is_nan(x) { (-1, true) } else { (0, true) };
            (y + keep, odd, sum_over(k, keep))
        }
    }
    let (mut y, mut dropped, mut count) = ([0.0; 3], [false; 3], [0]);
    let (x, keep) = ([5.0, f32::NAN, 7.0], [false, true, true]);
    f(&x, &keep, &mut y, &mut dropped, view_mut(&mut count, &[]), true).unwrap();
    assert_eq!((y, dropped, count), ([6.0, -1.0, 0.0], [false, true, true], [1]));
    verified(&[F]);
}

#[test]
fn the_working_type_follows_the_signature() {
    kernel! {
        fn narrow(x: f32) -> f32 { x + 16777216 - 16777216 }
        fn wide(x: f32; big: f64) -> f32 { x + big - big }
    }
    let (mut lost, mut kept) = ([9.0], [9.0]);
    narrow(&[1.0], &mut lost).unwrap();
    wide(&[1.0], &mut kept, 16_777_216.0).unwrap();
    assert_eq!((lost, kept), ([0.0], [1.0]));
    verified(&[NARROW, WIDE]);
}

#[test]
fn a_name_shadows_a_built_in() {
    kernel! {
        type e8m0 = f32;
        fn exp(v) { v + 1 }
        fn f(max: e8m0[k], k: f32[k]; len: f32) -> f32[] {
            let INF = len(k) * len;
            sum_over(k, max(max, k) + exp(INF))
        }
    }
    let mut y = [0.0];
    f(&[1.0, 5.0], &[3.0, 2.0], view_mut(&mut y, &[]), 10.0).unwrap();
    assert_eq!(y, [50.0]);
    verified(&[F]);
}

#[test]
fn a_sum_has_the_same_bits_in_any_batch_and_layout() {
    kernel! { fn total(x: f32[m, k]) -> f32[m] { sum_over(k, x) } }
    let row: Vec<_> = (1..=1000_u16).map(|i| f32::from(i).sin() * f32::from(i)).collect();
    let columns: Vec<_> = row.iter().flat_map(|&x| [x; 17]).collect();
    let (mut alone, mut dense, mut transposed) = ([0.0], [0.0; 17], [0.0; 17]);
    total(view(&row, &[1, 1000]), &mut alone).unwrap();
    total(view(&row.repeat(17), &[17, 1000]), &mut dense).unwrap();
    total(view(&columns, &[1000, 17]).permute(&[1, 0]).unwrap(), &mut transposed).unwrap();
    assert!((f64::from(alone[0]) - row.iter().map(|&x| f64::from(x)).sum::<f64>()).abs() < 0.01);
    assert_eq!([dense, transposed], [[alone[0]; 17]; 2]);
    verified(&[TOTAL]);
}

#[test]
fn explain_shows_the_variants_the_ir_and_the_backend() {
    kernel! { fn halve(x: f32 | affine<u8>) -> f16 { x / (1 + 1) } }
    let expected = "\
fn halve(x: f32 | affine<u8>) -> f16

variants:
  (f32) -> f16
  (affine<u8>) -> f16

step 0, a map:
  v0 = x
  v1 = 0.5  (hoisted)
  v2 = mul(v0, v1)
  output = v2

backend: ";
    assert_eq!(HALVE.explain().to_string(), format!("{expected}{}", Backend::selected().unwrap()));
    verified(&[HALVE]);
}

#[test]
fn fragments_of_macro_rules() {
    macro_rules! declare {
        ($(#[$meta:meta] $vis:vis $name:ident: $t:ty, $len:literal, $factor:expr, $offset:block;)*) => {$(
            kernel! {
                fn offset() $offset
                #[$meta]
                $vis fn $name(x: $t[c = $len]) -> T[c] where T: $t { x * $factor + offset() }
            }
        )*};
    }
    mod inner {
        use kernelsmith::kernel;
        declare! {
            /// Plain.
            pub(super) plain: f32, 2, -1.0 + 4.0, { 0.5 };
            /// Quantized.
            pub coded: affine<u8>, 1, 1 + 1, { let one = 1; one };
        }
    }
    let (mut y, mut codes) = ([0.0; 2], [0_u8]);
    inner::plain(&[1.0, 2.0], &mut y).unwrap();
    inner::coded(affine(&[5_u8], 1.0, 0), affine(&mut codes, 1.0, 0)).unwrap();
    assert_eq!((y, codes), ([3.5, 6.5], [11]));
    verified(&[inner::PLAIN, inner::CODED]);
}

#[test]
fn cfg_chooses_between_kernels_of_one_name() {
    kernel! {
        #[cfg(not(test))]
        fn f(x: f32) -> f32 { x + 1 }
        #[cfg(test)]
        fn f(x: f32) -> f32 { x + 2 }
    }
    let mut y = [0.0];
    f(&[1.0], &mut y).unwrap();
    assert_eq!(y, [3.0]);
    verified(&[F]);
}

#[test]
fn generated_code_relies_on_no_name_around_it() {
    #[allow(dead_code, non_camel_case_types, unused_macros)]
    mod crowded {
        struct Result;
        struct Option;
        struct Some;
        struct None;
        struct Ok;
        struct Source;
        struct X0;
        struct f32;
        struct f64;
        struct isize;
        trait Sized {}
        trait From {}
        mod core {}
        mod kernelsmith {}
        macro_rules! tiles {
            () => {};
        }

        ::kernelsmith::kernel! {
            pub fn r#match(output: f32[.., r#in = 2], größe: f32[r#in]; r#type: f32, r#in: axis) -> f32[..] {
                sum_over(r#in, min(output, INF) * größe) + r#type
            }
        }
    }
    let mut y = [0.0];
    crowded::r#match(view(&[1.0, 2.0], &[1, 2]), &[3.0, 4.0], &mut y, 0.5, -1).unwrap();
    assert_eq!((y, crowded::MATCH.name()), ([11.5], "match"));
    verified(&[crowded::MATCH]);
}

#[test]
fn known_ranges_change_no_result() {
    kernel! {
        type Small = u8 | i8 | u4 | i16 | bool | f4e2m1;
        fn blend(a: T, b: T) -> u8 | i4 | u16 where T: Small | i32 {
            round(clamp((3 * a - b) / 4, -1e6, 1e6) * 100)
        }
        fn limits(n: Small, x: f32) -> (f32, f32, f32, i8, i16) {
            let signed_zero = -abs(n) * 0.0;
            let unit = clamp(tanh(x), -1, 1) + max(exp(x), 0);
            (max(signed_zero, 0), min(x, n + 40000), unit, n / n, n * n * n * 1e5)
        }
    }
    let mut y = [9_u8; 3];
    blend(&[1_u8, 0, 255], &[2_u8, 1, 0], &mut y).unwrap();
    assert_eq!(y, [25, 0, 255]);
    let mut y = [9_u16; 2];
    blend(&[i32::MAX, 4], &[0, -4], &mut y).unwrap();
    assert_eq!(y, [65_535, 400]);
    verified(&[BLEND, LIMITS]);
}

#[test]
fn long_bodies_before_a_quantized_store() {
    kernel! {
        fn steps(a: affine<i8>, b: affine<u4, blocked>; by: f32) -> affine<i8> | u8 {
            round((a + b) / by) + 1
        }
        fn gate(x: affine<i16>[m, k], gain: f32[m]) -> (affine<i8>[m, k], affine<u8>[m]) {
            let mean = sum_over(k, x) / len(k);
            (x * tanh(x - mean) * gain + index(k), exp(mean) + argmax_over(k, x))
        }
    }
    let (a, b): (Vec<i8>, _) = ((0..3000).map(|i| (i % 50) as i8).collect(), [U4(0x22); 1500]);
    let mut y = vec![0_i8; 3000];
    let b = affine_blocked(&b, 0, 3000, &[4.0_f32], &[0]);
    steps(affine(&a, 4.0, 0), b, affine(&mut y, 0.5, 0), 4.0).unwrap();
    assert!(y.iter().zip(&a).all(|(&y, &a)| y == 2 * (a + 3)));
    verified(&[STEPS, GATE]);
}
