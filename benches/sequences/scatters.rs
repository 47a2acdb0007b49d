//! Histograms, added rows, and writes into a cache.

use crate::support::{Data, Random, compare};
use kernelsmith::{Error, InPlace, f16, kernel, ops};
use std::hint::black_box;

kernel! {
    fn count(x: u8[i]) -> i32[bin = 256] { scatter(i, bin = x, 0, |count| count + 1) }
    fn append(cache: f16[j, d], new: f32[t, d]; at: i32) -> f16[j, d] { scatter(t, j = at + t, cache, |_| new) }
}

pub fn histogram() -> Result<(), Error> {
    let (x, mut y) = (Random::default().bytes(&[1_000_000], |byte| byte), [0; 256]);
    let plain = &mut || {
        let mut counts = [0; 256];
        black_box(x.slice()).iter().for_each(|&byte| counts[usize::from(byte)] += 1);
        black_box(counts);
        Ok(())
    };
    let name = "A histogram of a million bytes, over a plain loop";
    compare(name, (&mut || count(x.slice(), &mut y), 1), (plain, 1))
}

pub fn added_rows() -> Result<(), Error> {
    let mut numbers = fastrand::Rng::with_seed(1);
    for [rows, updates, width] in [[1000, 4000, 128], [5000, 50_000, 16], [5000, 200_000, 1]] {
        let positions = Data::new(&[updates, 1], || numbers.i32(0..rows as i32));
        let added = Random::default().normal(&[updates, width]);
        let [mut y, mut z] = [(); 2].map(|()| Data::<f32>::zeros(&[rows, width]));
        let ours = &mut || {
            let table = InPlace::new(y.slice_mut(), &[rows, width])?;
            ops::scatter_add(table, positions.view(), added.view(), table, 0)
        };
        let plain = &mut || {
            let table = black_box(z.slice_mut());
            for (&at, row) in positions.slice().iter().zip(added.slice().chunks(width)) {
                table[at as usize * width..][..width]
                    .iter_mut()
                    .zip(row)
                    .for_each(|(y, x)| *y += x);
            }
            Ok(())
        };
        let name = format!("scatter_add of {updates} rows of {width}, over a plain loop");
        compare(&name, (ours, 1), (plain, 1))?;
    }
    Ok(())
}

pub fn cache() -> Result<(), Error> {
    let token = Random::default().normal(&[1, 1024]);
    let write_into = |tokens: usize| {
        let (mut cache, token) = (Data::<f16>::zeros(&[tokens, 1024]), &token);
        move || {
            let cache = InPlace::new(cache.slice_mut(), &[tokens, 1024])?;
            append(cache, token.view(), cache, 9)
        }
    };
    let name = "One token into a cache of 4,096, over one of 16";
    compare(name, (&mut write_into(4096), 1), (&mut write_into(16), 1))
}
