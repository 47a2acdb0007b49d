//! The largest calls fit the scratch, and the stack that the manual asks for.

use crate::support::{view, view_mut};
use kernelsmith::{Pool, affine, in_pool, kernel, ops, verify};

kernel! {
    fn mirrored_chain(x: f32[t, k], up: f32[c, k], down: f32[o, c]) -> f32[t, o] where r = 3 {
        dot(c, sum_over(r, dot(k, x, up)[t = len(t) - 1 - abs(len(t) - 1 - abs(t + r - 1))]), down)
    }

    fn shuffled_and_normalized(x: f32[h, w, c], b: f32[h, w, c]) -> f32[h, w, c] where r = 2, s = 2 {
        let picked = x[h = (h * h + w + r) % len(h), w = (floor(b) as i32) + (c * c + s) % 7, else 0.0];
        let sum = sum_over([r, s], picked * b);
        let term = exp(sum - max_over(c, sum)) + x[c = (c * c + h) % len(c)];
        let share = term / sum_over(c, term);
        (share + mean_over(c, share)) / sqrt(mean_over(c, share * share))
    }

    fn around(x, h, w, r, s) { x[h = h + r - 1, w = w + s - 1, else 0.0] }
    fn three_filters(x: f32[h, w, c], a: f32[r, s, c], b: f32[r, s, c], d: f32[r, s, c]) -> f32[h, w, c] {
        let window = around(x, h, w, r, s);
        dot([r, s], window, a) * dot([r, s], window, b) - dot([r, s], window, d)
    }
}

/// Runs every part on the calling thread, as a pool may.
struct Here;

impl Pool for Here {
    fn max_parts(&self) -> usize {
        4
    }

    fn run(&self, parts: usize, task: &(dyn Fn(usize) + Sync)) {
        (0..parts).for_each(task);
    }
}

#[test]
#[cfg_attr(debug_assertions, ignore = "unoptimized builds need more")]
fn large_calls_fit_a_stack_of_128_kib() {
    let calls = || {
        let (x, mut y) = (vec![1.0_f32; 513 * 513], vec![0.0_f32; 513 * 513]);
        ops::softmax(&x, in_pool(&Here, &mut y), 0).unwrap();
        assert!(y.iter().all(|&y| y == 1.0 / (513.0 * 513.0)));

        let (square, mut codes) = (view(&x, &[513; 2]), vec![0_u8; x.len()]);
        let output = affine(view_mut(&mut codes, &[513; 2]), 0.5, 0);
        ops::quantize(square.permute(&[1, 0]).unwrap(), in_pool(&Here, output)).unwrap();
        let twos = affine(view(&codes, &[513; 2]), 1.0, 0);
        ops::matmul(twos, twos, in_pool(&Here, view_mut(&mut y, &[513; 2]))).unwrap();
        assert!(y.iter().all(|&y| y == 4.0 * 513.0));
        ops::matmul(square, twos, in_pool(&Here, view_mut(&mut y, &[513; 2]))).unwrap();
        assert!(y.iter().all(|&y| y == 2.0 * 513.0));

        let heads = view(&x[..4 * 1000 * 64], &[1, 4, 1000, 64]);
        let output = in_pool(&Here, view_mut(&mut y[..4 * 1000 * 64], &[1, 4, 1000, 64]));
        ops::attention(heads, heads, heads, output, 0.125, 0.0, 0).unwrap();
        assert!(y[..4 * 1000 * 64].iter().all(|&y| y == 1.0));
        let (image, filters) =
            (view(&x[..256 * 900], &[1, 256, 30, 30]), view(&x[..64 * 256 * 9], &[64, 256, 3, 3]));
        let output = in_pool(&Here, view_mut(&mut y[..64 * 784], &[1, 64, 28, 28]));
        ops::conv2d(image, filters, &x[..64], output, 1, [1; 2], [1; 2], [0; 4]).unwrap();
        assert!(y[..64 * 784].iter().all(|&y| y == 2305.0));

        let filters = view(&x[..256 * 16 * 16], &[256, 16, 4, 4]);
        let output = in_pool(&Here, view_mut(&mut y[..16 * 58 * 58], &[1, 16, 58, 58]));
        ops::conv_transpose2d(image, filters, &x[..16], output, 1, [2; 2], [1; 2], [2; 4], [0; 2])
            .unwrap();
        assert!(y[..16 * 58 * 58].iter().all(|&y| y == 1025.0));
        let output = in_pool(&Here, view_mut(&mut y[..3 * 290 * 290], &[1, 3, 290, 290]));
        ops::resize_linear(
            view(&x[..3 * 200 * 200], &[1, 3, 200, 200]),
            output,
            ops::Coordinates::HalfPixel,
        )
        .unwrap();
        assert!(y[..3 * 290 * 290].iter().all(|&y| y == 1.0));
        let (signal, weights) =
            (view(&x[..4000 * 64], &[4000, 64]), view(&x[..64 * 64], &[64, 64]));
        let output = in_pool(&Here, view_mut(&mut y[..4000 * 64], &[4000, 64]));
        mirrored_chain(signal, weights, view(&x[..64 * 64], &[64, 64]), output).unwrap();
        assert!(y[..4000 * 64].iter().all(|&y| y == 3.0 * 64.0 * 64.0));
        let (image, taps) =
            (view(&x[..40 * 40 * 96], &[40, 40, 96]), view(&x[..9 * 96], &[3, 3, 96]));
        let output = in_pool(&Here, view_mut(&mut y[..40 * 40 * 96], &[40, 40, 96]));
        three_filters(image, taps, taps, taps, output).unwrap();
        assert_eq!([0, 96, 41 * 96].map(|place| y[place]), [12.0, 30.0, 72.0]);
        let image = view(&x[..40 * 40 * 64], &[40, 40, 64]);
        let output = in_pool(&Here, view_mut(&mut y[..40 * 40 * 64], &[40, 40, 64]));
        shuffled_and_normalized(image, image, output).unwrap();
        assert!(y[..40 * 40 * 64].iter().all(|&y| y == 2.0));
    };
    std::thread::Builder::new().stack_size(128 << 10).spawn(calls).unwrap().join().unwrap();
}

#[test]
fn a_kernel_at_every_limit_fits_the_scratch() {
    kernel! {
        type T = affine<i32, per_axis>;
        fn step(k, all, v) { all - max_over(k, v) }
        fn largest(
            a: T[.., k], b: T[.., k], c: T[.., k], d: T[.., k], e: T[.., k], f: T[.., k], g: T[.., k],
            h: T[.., k], i: T[.., k], j: T[.., k], l: T[.., k], m: T[.., k], n: T[.., k], o: T[.., k];
            p0: f64, p1: f32, p2: f32, p3: f32, p4: f32, p5: f32, p6: f32, p7: f32,
            q0: f32, q1: f32, q2: f32, q3: f32, q4: f32, q5: f32, q6: f32, q7: f32
        ) -> (T[.., k], T[..]) {
            let shared = p0 + p1 + p2 + p3 + p4 + p5 + p6 + p7 + q0 + q1 + q2 + q3 + q4 + q5 + q6 + q7;
            let all = a + b + c + d + e + f + g + h + i + j + l + m + n + o + shared + len([.., k]);
            let half = step(k, all, step(k, all, step(k, all, step(k, all, all))));
            let last = step(k, all, step(k, all, step(k, all, half)));
            (all - max_over(k, last), max_over(k, last) + shared)
        }
    }
    verify(LARGEST).unwrap();
}
