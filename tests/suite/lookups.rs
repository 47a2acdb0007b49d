//! Positions that are computed in vectors, on axes longer than those of `verify`.

use crate::support::{noise, view, view_mut};
use fastrand::Rng;
use kernelsmith::{Error, ErrorKind, kernel, ops, verify};

kernel! {
    fn rolled(x: f32[t]; by: i32) -> f32[t] { x[t = t + by - len(t) * floor((t + by) / len(t))] * 2.0 }
    fn repeated(x: u8[t, c]; times: i32) -> u8[j, c] { x[t = floor(j / times)] }
    fn warped(x: f32[h, w], flow: f32[h, w, d = 2]) -> f32[h, w] {
        x[h = floor(h + flow[d = 0]), w = round(w * 0.9 + flow[d = 1]), else -1.0]
    }
    fn hashed(table: f32[v], key: i64[t]) -> f32[t] { table[v = key - len(v) * floor(key / len(v))] }
    fn stretched(x: f32[t]; slope: i32, offset: i32, divisor: i32) -> (f32[j], f32[j]) {
        let place = (slope * j + offset) / divisor;
        (x[t = clamp(floor(place), 0, len(t) - 1)], x[t = max(min(ceil(place), len(t) - 1), 2)])
    }
    fn toned(curve: f32[v = 256], x: u8) -> f32 { curve[v = x] }
}

#[test]
fn short_axes_verify() -> Result<(), Error> {
    [ROLLED, REPEATED, WARPED, HASHED, TONED]
        .into_iter()
        .try_for_each(|kernel| verify(kernel).map(drop))
}

#[test]
fn rolls_and_repeats() -> Result<(), Error> {
    let x = noise(5000, 1);
    for by in [-7000, -1, 0, 40, 2500] {
        let mut y = vec![0.0_f32; 5000];
        rolled(&x, &mut y, by)?;
        assert!(
            (0..5000).all(|t| y[t] == 2.0 * x[(t as i32 + by).rem_euclid(5000) as usize]),
            "{by}"
        );
    }
    let bytes: Vec<_> = (0..30_000).map(|i| (i % 251) as u8).collect();
    for (channels, times) in [(1, 2), (2, 3), (3, 3), (5, 2), (12, 50), (20, 7), (70, 2)] {
        let mut y = vec![0_u8; 400 * times * channels];
        repeated(
            view(&bytes[..400 * channels], &[400, channels]),
            view_mut(&mut y, &[400 * times, channels]),
            times as i32,
        )?;
        assert!(
            (0..y.len()).all(|i| y[i] == bytes[i / channels / times * channels + i % channels]),
            "{channels}"
        );
    }
    Ok(())
}

#[test]
fn quotients_are_rounded_and_clamped_at_any_slope() -> Result<(), Error> {
    let mut random = Rng::with_seed(1);
    for round in 0..200 {
        let x = noise(random.usize(3..3000), round);
        // The positions of a short line are listed by its plan, and those of a long one by each call.
        let len = random.usize(1..[100, 5000][round as usize % 2]);
        let divisor = random.i32(1..[10, 100_000, 1 << 29][round as usize % 3]);
        let [slope, offset] = [(); 2].map(|()| random.i32(-divisor..3 * divisor));
        let [mut below, mut above] = [(); 2].map(|()| vec![0.0_f32; len]);
        stretched(&x, &mut below, &mut above, slope, offset, divisor)?;
        for j in 0..len {
            let (dividend, last) =
                (i64::from(slope) * j as i64 + i64::from(offset), x.len() as i64 - 1);
            let floor = dividend.div_euclid(divisor.into());
            let ceil = -(-dividend).div_euclid(divisor.into());
            let expected = [floor.clamp(0, last), ceil.clamp(2, last)].map(|at| x[at as usize]);
            assert_eq!([below[j], above[j]], expected, "({slope} * {j} + {offset}) / {divisor}");
        }
    }
    Ok(())
}

#[test]
fn positions_from_floats_are_rounded_as_f32_and_may_be_outside() -> Result<(), Error> {
    let (h, w) = (9, 700);
    let (x, mut y) = (noise(h * w, 1), vec![0.0_f32; h * w]);
    let mut flow: Vec<_> = noise(2 * h * w, 2).iter().map(|number| number * 5.0).collect();
    (flow[50], flow[3001], flow[9000]) = (f32::NAN, 1e30, -1e-8);
    warped(view(&x, &[h, w]), view(&flow, &[h, w, 2]), view_mut(&mut y, &[h, w]))?;
    for (i, pair) in flow.chunks(2).enumerate() {
        let (row, col) = (
            ((i / w) as f32 + pair[0]).floor(),
            ((i % w) as f32 * 0.9 + pair[1]).round_ties_even(),
        );
        let is_inside = (0.0..h as f32).contains(&row) && (0.0..w as f32).contains(&col);
        assert_eq!(y[i], if is_inside { x[row as usize * w + col as usize] } else { -1.0 }, "{i}");
    }
    Ok(())
}

#[test]
fn keys_beyond_53_bits_stay_exact() -> Result<(), Error> {
    let (mut random, table) = (Rng::with_seed(1), noise(1009, 1));
    let keys: Vec<_> =
        (0..2000).map(|t| if t < 600 { random.i64(-9999..9999) } else { random.i64(..) }).collect();
    let mut y = vec![0.0_f32; keys.len()];
    hashed(&table, &keys, &mut y)?;
    assert!(keys.iter().zip(y).all(|(key, y)| y == table[key.rem_euclid(1009) as usize]));
    Ok(())
}

#[test]
fn one_bad_position_among_many_is_refused_before_any_write() -> Result<(), Error> {
    let (mut random, table) = (Rng::with_seed(1), noise(3000, 1));
    let mut positions: Vec<_> = (0..3000).map(|_| random.i64(-1000..1000)).collect();
    let mut y = vec![0.0_f32; 3000];
    let gather = |positions: &[i64], y: &mut [f32]| {
        ops::gather_elements(
            view(&table, &[3, 1000]),
            view(positions, &[3, 1000]),
            view_mut(y, &[3, 1000]),
            1,
        )
    };
    for bad in [1000, -1001, 1 << 32, i64::MIN] {
        let good = std::mem::replace(&mut positions[2999], bad);
        assert_eq!(gather(&positions, &mut y).unwrap_err().kind(), ErrorKind::Position);
        assert_eq!(y, [0.0; 3000]);
        positions[2999] = good;
    }
    gather(&positions, &mut y)?;
    assert!(
        (0..3000).all(|i| y[i] == table[i / 1000 * 1000 + positions[i].rem_euclid(1000) as usize])
    );
    Ok(())
}
