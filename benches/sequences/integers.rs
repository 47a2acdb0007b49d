//! Kernels in integer lanes, beside loops that are built for this CPU.

use crate::support::{Data, Random, compare};
use kernelsmith::{Error, Packed, affine, kernel, ops};
use std::hint::black_box;

kernel! {
    fn middle(a, b, c) { max(min(a, b), min(max(a, b), c)) }
    fn in_order(a, b, c) { (min(min(a, b), c), middle(a, b, c), max(max(a, b), c)) }
    fn column(x, s) { in_order(x[h = i, w = j + s], x[h = i + 1, w = j + s], x[h = i + 2, w = j + s]) }

    fn median3x3(x: u8[h, w]) -> u8[i, j] where i = len(h) - 2, j = len(w) - 2 {
        let (a0, a1, a2) = column(x, 0);
        let (b0, b1, b2) = column(x, 1);
        let (c0, c1, c2) = column(x, 2);
        middle(max(max(a0, b0), c0), middle(a1, b1, c1), min(min(a2, b2), c2))
    }

    fn exact(x: u8[m, k], w: i8[n, k]) -> i32[m, n] { dot(k, x, w) }
    fn scaled(x: affine<u8>[m, k], w: affine<i8>[n, k]) -> f32[m, n] { dot(k, x, w) }
}

/// Runs a closure that is compiled with AVX2 and `popcnt`, if this CPU has them.
fn natively(work: impl FnOnce()) {
    #[cfg(target_arch = "x86_64")]
    if is_x86_feature_detected!("avx2") && is_x86_feature_detected!("popcnt") {
        #[target_feature(enable = "avx2,popcnt")]
        fn with_features(work: impl FnOnce()) {
            work();
        }
        // SAFETY: the CPU has these features.
        return unsafe { with_features(work) };
    }
    work();
}

pub fn hamming() -> Result<(), Error> {
    hamming_of::<48>(100_000)?;
    hamming_of::<128>(10_000)
}

fn hamming_of<const BYTES: usize>(count: usize) -> Result<(), Error> {
    let mut random = Random::default();
    let (query, codes) =
        (random.bytes(&[BYTES], |byte| byte), random.bytes(&[count, BYTES], |byte| byte));
    let (mut y, mut z) = (vec![0; count], vec![0; count]);
    let plain = &mut || {
        natively(
            #[inline(always)]
            || {
                let query = black_box(query.slice())[..BYTES].as_chunks().0;
                for (y, code) in
                    black_box(&mut z).iter_mut().zip(codes.slice().as_chunks::<BYTES>().0)
                {
                    let pairs = query.iter().zip(code.as_chunks().0);
                    *y = pairs
                        .map(|(&a, &b)| {
                            (u64::from_ne_bytes(a) ^ u64::from_ne_bytes(b)).count_ones()
                        })
                        .sum();
                }
            },
        );
        Ok(())
    };
    let name = format!("Hamming distance to {count} codes of {BYTES} bytes, over a popcnt loop");
    compare(
        &name,
        (&mut || ops::hamming_distance(query.view(), codes.view(), &mut y), 1),
        (plain, 1),
    )
}

pub fn median() -> Result<(), Error> {
    let (height, width) = (1080, 1920);
    let x = Random::default().bytes(&[height + 2, width + 2], |byte| byte);
    let [mut y, mut z] = [(); 2].map(|()| Data::<u8>::zeros(&[height, width]));
    let middle = |a: u8, b: u8, c: u8| a.min(b).max(a.max(b).min(c));
    let plain = &mut || {
        natively(
            #[inline(always)]
            || {
                for (i, row) in black_box(z.slice_mut()).chunks_exact_mut(width).enumerate() {
                    let line = |r: usize| &x.slice()[(i + r) * (width + 2)..][..row.len() + 2];
                    let (top, center, bottom) = (line(0), line(1), line(2));
                    let column = |j: usize| {
                        let (a, b, c) = (top[j], center[j], bottom[j]);
                        (a.min(b).min(c), middle(a, b, c), a.max(b).max(c))
                    };
                    for (j, y) in row.iter_mut().enumerate() {
                        let (a, b, c) = (column(j), column(j + 1), column(j + 2));
                        *y = middle(
                            a.0.max(b.0).max(c.0),
                            middle(a.1, b.1, c.1),
                            a.2.min(b.2).min(c.2),
                        );
                    }
                }
            },
        );
        Ok(())
    };
    let name = "A 3 x 3 median of 1080p bytes, over a loop for this CPU";
    compare(name, (&mut || median3x3(x.view(), y.view_mut()), 1), (plain, 1))
}

pub fn product() -> Result<(), Error> {
    let mut random = Random::default();
    let (x, w) =
        (random.bytes(&[128, 768], |byte| byte), random.bytes(&[768, 768], u8::cast_signed));
    let (plain, codes) = (Packed::new(w.view(), 1)?, Packed::new(affine(w.view(), 0.5, 0), 1)?);
    let (mut y, mut z) = (Data::<i32>::zeros(&[128, 768]), Data::<f32>::zeros(&[128, 768]));
    compare(
        "A product of bytes into exact i32, over one of codes into f32",
        (&mut || exact(x.view(), &plain, y.view_mut()), 1),
        (&mut || scaled(affine(x.view(), 0.5, 0), &codes, z.view_mut()), 1),
    )
}
