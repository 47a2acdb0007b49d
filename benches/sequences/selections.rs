//! Top-k, sorting and nearest neighbours.

use crate::support::{Data, Random, compare};
use kernelsmith::{Error, Packed, f16, kernel, ops};
use std::hint::black_box;

kernel! {
    fn nearest(query: f32[d], table: f16[v, d]) -> (f32[j], i32[j]) { top_over(v, j, dot(d, query, table)) }
    fn nearest_bytes(query: i8[d], table: i8[v, d]) -> (i32[j], i32[j]) { top_over(v, j, dot(d, query, table)) }
}

const LEN: usize = 150_000;

/// Fills a list with each element and its position.
fn number(x: &[f32], pairs: &mut Vec<(f32, u32)>) {
    pairs.clear();
    pairs.extend(black_box(x).iter().copied().zip(0..));
}

fn descending(a: &(f32, u32), b: &(f32, u32)) -> std::cmp::Ordering {
    b.0.total_cmp(&a.0)
}

pub fn top_k() -> Result<(), Error> {
    let (x, mut pairs) = (Random::default().normal(&[LEN]), Vec::new());
    for ranks in [40, 1000] {
        let (mut values, mut positions) = (vec![0.0_f32; ranks], vec![0; ranks]);
        let ours = &mut || ops::top_k(x.slice(), &mut values, &mut positions, ranks as i32);
        let plain = &mut || {
            number(x.slice(), &mut pairs);
            pairs.select_nth_unstable_by(ranks, descending).0.sort_unstable_by(descending);
            Ok(())
        };
        compare(
            &format!("The top {ranks} of {LEN}, over select_nth_unstable"),
            (ours, 1),
            (plain, 1),
        )?;
    }
    Ok(())
}

pub fn sort() -> Result<(), Error> {
    let (x, mut pairs) = (Random::default().normal(&[LEN]), Vec::new());
    let (mut values, mut positions) = (vec![0.0_f32; LEN], vec![0; LEN]);
    let ours = &mut || ops::sort(x.slice(), &mut values, &mut positions, false);
    let plain = &mut || {
        number(x.slice(), &mut pairs);
        pairs.sort_by(|a, b| descending(b, a));
        Ok(())
    };
    compare(&format!("A sort of {LEN} with positions, over sort_by"), (ours, 1), (plain, 1))
}

pub fn searches() -> Result<(), Error> {
    let (mut random, shape) = (Random::default(), [100_000, 384]);
    let [mut places, mut packed_places] = [[0; 10]; 2];

    let query = random.normal(&[384]);
    let table: Data<f16> =
        random.bytes(&shape, |byte| f16::from_f32(f32::from(byte) / 128.0 - 1.0));
    let packed = Packed::new(table.view(), 1)?;
    compare(
        "The best 10 of 100,000 x 384 f16 in place, over packed",
        (&mut || nearest(query.view(), table.view(), &mut [0.0_f32; 10], &mut places), 1),
        (&mut || nearest(query.view(), &packed, &mut [0.0_f32; 10], &mut packed_places), 1),
    )?;

    let (query, table) =
        (random.bytes(&[384], u8::cast_signed), random.bytes(&shape, u8::cast_signed));
    let packed = Packed::new(table.view(), 1)?;
    compare(
        "The same of i8",
        (&mut || nearest_bytes(query.view(), table.view(), &mut [0; 10], &mut places), 1),
        (&mut || nearest_bytes(query.view(), &packed, &mut [0; 10], &mut packed_places), 1),
    )
}
