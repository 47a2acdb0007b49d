//! `scan`, `scatter` and `top_over`, and kernels whose outputs have different axes.

use crate::support::{bits, noise, verified, view, view_mut};
use kernelsmith::{Error, ErrorKind, InPlace, Packed, Workers, f16, in_pool, kernel};

kernel! {
    fn running(x: f32[.., t]) -> f32[.., t] { scan(t, 0.0, |sum| sum + x) }

    fn lstm(gates: f32[t, b, (g = 4, n)], r: f32[(g, n), k], h0: f32[b, n], c0: f32[b, n]) -> (f32[t, b, n], f32[b, n]) {
        let (h, c) = scan(t, (h0, c0), |(h, c)| {
            let z = gates + dot(k, h[n = k], r);
            let c = sigmoid(z[g = 2]) * c + sigmoid(z[g = 0]) * tanh(z[g = 3]);
            (sigmoid(z[g = 1]) * tanh(c), c)
        });
        (h, c[t = len(t) - 1])
    }

    fn histogram(x: u8[i]) -> i32[bin = 256] { scatter(i, bin = x, 0, |count| count + 1) }
    fn append(cache: f16[j, d], new: f32[t, d]; at: i32) -> f16[j, d] { scatter(t, j = at + t, cache, |_| new) }
    fn add_rows(table: f32[v, d], ids: i32[i], rows: f32[i, d]) -> f32[v, d] {
        scatter(only(i, ids != -1), v = ids, table, |old| old + rows)
    }

    fn search(query: f32[d], table: f16[v, d]) -> (f32[j], i32[j]) { top_over(v, j, dot(d, query, table)) }
    fn best(x: f32[m, v]) -> (f32[m, j], i32[m, j]) { top_over(v, j, x) }
}

fn prefix_sums(row: &[f32]) -> impl Iterator<Item = f32> {
    row.iter().scan(0.0, |sum, x| {
        *sum += x;
        Some(*sum)
    })
}

#[test]
fn a_running_sum_adds_in_order_in_bands_in_threads_and_in_place() -> Result<(), Error> {
    let workers = Workers::new(2).expect("a thread starts");
    for shape @ [_, len] in [[1, 200_000], [67, 3001], [5000, 7]] {
        let mut x = noise(shape.iter().product(), 1);
        let expected: Vec<_> = x.chunks(len).flat_map(prefix_sums).collect();
        let mut y = vec![0.0; x.len()];
        running(view(&x, &shape), in_pool(&workers, view_mut(&mut y, &shape)))?;
        assert_eq!(bits(&y), bits(&expected));
        let both = InPlace::new(&mut x, &shape)?;
        running(both, both)?;
        assert_eq!(bits(&x), bits(&expected));
    }
    Ok(())
}

#[test]
fn an_lstm_gives_the_bits_of_its_steps_taken_one_by_one() -> Result<(), Error> {
    // The weights of the second are too large for the cache, so every other step takes them backward.
    check_lstm(300, 3, 40)?;
    check_lstm(5, 2, 200)
}

fn check_lstm(steps: usize, batch: usize, units: usize) -> Result<(), Error> {
    let (gates, r) = (noise(steps * batch * 4 * units, 1), noise(4 * units * units, 2));
    let (mut h, mut c) = (noise(batch * units, 3), noise(batch * units, 4));
    let (mut all, mut last) = (vec![0.0; steps * h.len()], vec![0.0; h.len()]);
    let (r, state) = (view(&r, &[4 * units, units]), [batch, units]);
    let outputs = (view_mut(&mut all, &[steps, batch, units]), view_mut(&mut last, &state));
    let all_gates = view(&gates, &[steps, batch, 4 * units]);
    lstm(all_gates, &Packed::new(r, 1)?, view(&h, &state), view(&c, &state), outputs.0, outputs.1)?;

    for (gates, expected) in gates.chunks(4 * h.len()).zip(all.chunks(h.len())) {
        let (before_h, before_c) = (h.clone(), c.clone());
        let outputs = (view_mut(&mut h, &[1, batch, units]), view_mut(&mut c, &state));
        let gates = view(gates, &[1, batch, 4 * units]);
        lstm(gates, r, view(&before_h, &state), view(&before_c, &state), outputs.0, outputs.1)?;
        assert_eq!(bits(&h), bits(expected));
    }
    assert_eq!(bits(&c), bits(&last));
    Ok(())
}

#[test]
fn a_whole_state_is_exact() -> Result<(), Error> {
    kernel! {
        fn totals(x: i64[t]) -> i64[t] { scan(t, 0, |sum| sum + x) }
        fn fnv(x: u8[t]) -> u32[] { scan(t, 0x811c9dc5, |hash| (hash ^ x) * 0x01000193 & 0xffffffff)[t = len(t) - 1] }
        fn distance(a: u8[i], b: u8[j]) -> i32[] {
            let rows = scan(i, j + 1, |above| {
                let diagonal = if j == 0 { i } else { above[j = j - 1, else 0] };
                scan(j, i + 1, |left| min(min(left, above) + 1, diagonal + (a != b)))
            });
            rows[i = len(i) - 1, j = len(j) - 1]
        }
    }
    let mut y = [0_i64; 4];
    totals(&[i64::MAX, 5, -6, -1], &mut y)?;
    assert_eq!(y, [i64::MAX, i64::MAX, i64::MAX - 1, i64::MAX - 2]);
    let mut hash = [0_u32];
    fnv(b"foobar", view_mut(&mut hash, &[]))?;
    assert_eq!(hash, [0xbf9c_f968]);
    let mut edits = [0];
    distance(b"kitten", b"sitting", view_mut(&mut edits, &[]))?;
    assert_eq!(edits, [3]);
    verified(&[TOTALS, FNV, DISTANCE]);
    Ok(())
}

#[test]
fn a_histogram_counts() -> Result<(), Error> {
    let x: Vec<u8> = (0..100_000_u32).map(|i| (i.wrapping_mul(i) >> 3) as u8).collect();
    let (mut counts, mut expected) = ([-1; 256], [0; 256]);
    x.iter().for_each(|&byte| expected[usize::from(byte)] += 1);
    histogram(&x, &mut counts)?;
    assert_eq!(counts, expected);
    Ok(())
}

#[test]
fn a_count_saturates_once_there_are_enough_updates() -> Result<(), Error> {
    kernel! {
        fn counts(x: u8[i]) -> T[bin = 2] where T: u8 | i16 | u16 { scatter(i, bin = x, 0, |count| count + 1) }
        fn totals(x: u8[i], weight: i32[i]) -> i32[bin = 2] { scatter(i, bin = x, 0, |total| total + weight) }
    }
    for len in [255, 256, 32_767, 32_768, 65_535, 65_536, 70_000] {
        let (x, mut bytes, mut signed, mut unsigned) =
            (vec![1_u8; len], [9_u8; 2], [9_i16; 2], [9_u16; 2]);
        counts(&x, &mut bytes)?;
        counts(&x, &mut signed)?;
        counts(&x, &mut unsigned)?;
        assert_eq!(
            (bytes, signed, unsigned),
            ([0, 255], [0, len.min(32_767) as i16], [0, len.min(65_535) as u16])
        );
    }
    let mut y = [9; 2];
    totals(&[0_u8, 0, 1, 1], &[i32::MAX, 1, i32::MIN, -1], &mut y)?;
    assert_eq!(y, [i32::MAX, i32::MIN]);
    Ok(())
}

#[test]
fn a_scan_that_is_an_output_can_be_read_again() -> Result<(), Error> {
    kernel! {
        fn with_squares(x: f32[t]) -> (f32[t], f32[t]) {
            let sums = scan(t, 0.0, |sum| sum + x);
            (sums, sums * sums[t = t - 1, else 1.0])
        }
    }
    let x = noise(200_000, 1);
    let (mut sums, mut products) = (vec![0.0_f32; x.len()], vec![0.0_f32; x.len()]);
    with_squares(&x, &mut sums, &mut products)?;
    assert_eq!(bits(&sums), bits(&prefix_sums(&x).collect::<Vec<_>>()));
    let expected: Vec<_> =
        sums.iter().zip([1.0].iter().chain(&sums)).map(|(sum, before)| sum * before).collect();
    assert_eq!(bits(&products), bits(&expected));
    Ok(())
}

#[test]
fn a_scan_may_replace_an_input_that_another_output_reads() -> Result<(), Error> {
    kernel! { fn weighted(x: f32[t]) -> (f32[t], f32[t]) { let sums = scan(t, 0.0, |sum| sum + x); (sums, sums * x) } }
    let (mut x, mut products) = ([1.0_f32, 2.0, 3.0], [0.0_f32; 3]);
    let both = InPlace::new(&mut x, &[3])?;
    weighted(both, both, &mut products)?;
    assert_eq!((x, products), ([1.0, 3.0, 6.0], [1.0, 6.0, 18.0]));
    Ok(())
}

#[test]
fn a_step_with_no_room_for_a_readout_has_its_states_summed_later() {
    kernel! {
        fn delayed(x: f32[t, d, n], c: f32[t, n]) -> f32[t, d] {
            let (_, _, _, _, _, _, last) = scan(t, (0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0), |(h0, h1, h2, h3, h4, h5, h6)| (x + h6, h0, h1, h2, h3, h4, h5));
            sum_over(n, c * last)
        }
    }
    verified(&[DELAYED]);
}

#[test]
fn a_scatter_in_place_touches_only_its_places() -> Result<(), Error> {
    let mut cache = [f16::ONE; 4 * 2];
    let both = InPlace::new(&mut cache, &[4, 2])?;
    append(both, view(&[2.0_f32, 3.0], &[1, 2]), both, 2)?;
    assert_eq!(cache.map(f16::to_f32), [1.0, 1.0, 1.0, 1.0, 2.0, 3.0, 1.0, 1.0]);
    Ok(())
}

#[test]
fn a_place_outside_is_refused_before_anything_is_written() -> Result<(), Error> {
    let (table, rows, mut y) =
        (view(&[1.0_f32; 3], &[3, 1]), view(&[2.0_f32; 3], &[3, 1]), [9.0_f32; 3]);
    let error = add_rows(table, &[0, -1, 3], rows, view_mut(&mut y, &[3, 1])).unwrap_err();
    assert_eq!((error.kind(), y), (ErrorKind::Position, [9.0; 3]));
    assert!(
        error.to_string().contains("axis `v` has length 3, which does not fit a place of 3"),
        "{error}"
    );
    add_rows(table, &[2, -1, 2], rows, view_mut(&mut y, &[3, 1]))?;
    assert_eq!(y, [1.0, 1.0, 5.0]);
    Ok(())
}

#[test]
fn the_top_has_nan_first_and_the_earlier_of_equals() -> Result<(), Error> {
    let x = [1.0, -0.0, f32::NAN, 0.0, 1.0];
    let (mut values, mut places) = ([0.0_f32; 5], [0; 5]);
    best(view(&x, &[1, 5]), view_mut(&mut values, &[1, 5]), view_mut(&mut places, &[1, 5]))?;
    assert_eq!((places, bits(&values[1..])), ([2, 0, 4, 3, 1], bits(&[1.0, 1.0, 0.0, -0.0])));

    let error = best(
        view(&x[..4], &[1, 4]),
        view_mut(&mut values, &[1, 5]),
        view_mut(&mut places, &[1, 5]),
    );
    assert_eq!(error.unwrap_err().kind(), ErrorKind::Shape);
    Ok(())
}

#[test]
fn a_search_in_bands_finds_what_a_sort_does() -> Result<(), Error> {
    let len = 150_000;
    let table: Vec<_> = noise(len, 1).into_iter().map(f16::from_f32).collect();
    let mut order: Vec<_> = (0..len as i32).collect();
    order.sort_by(|&a, &b| table[b as usize].total_cmp(&table[a as usize]));
    for ranks in [1, 10, 40, 5000, len] {
        let (mut scores, mut places) = (vec![0.0_f32; ranks], vec![0; ranks]);
        search(&[2.0_f32], view(&table, &[len, 1]), &mut scores, &mut places)?;
        assert_eq!(places, order[..ranks]);
        assert_eq!(scores[ranks - 1], 2.0 * table[order[ranks - 1] as usize].to_f32());
    }
    Ok(())
}

#[test]
fn elementwise_scans_verify() {
    kernel! {
        fn along(x: T[.., t]; t: axis) -> T[.., t] where T: f64 | f16 | u8 | i32 { scan(t, 0, |sum| sum + x) }
        fn smooth(x: f32[t, c], first: f32[c]; rate: f32) -> f32[t, c] { scan(t, first, |mean| mean + rate * (tanh(x) - mean) / len(c)) }
        fn biquad(x: f32[c, t], a: f32[c]) -> f32[c, t] {
            let (y, _) = scan(t, (0.0, 0.0), |(y1, y2)| (x + x[t = t - 1, else 0.0] - a * y1 - 0.25 * y2, y1));
            y
        }
        fn record(x: f32 | i16[t]) -> (f32[t], bool[t]) { (scan(t, -INF, |top| max(top, x)) as f32, scan(t, false, |seen| seen || x > 2)) }
        fn outer(k: i8 | f64[t, d], v: u8[t, n], keep: bool[t]) -> i32[t, d, n] { scan(t, 0, |s| if keep { s } else { 0 } + if k > 0 { k * v } else { v }) }
        fn selective(x: f32[t, d], a: f32[d, n], b: f32[t, n], c: f32[t, n]) -> f32[t, d] {
            sum_over(n, c * scan(t, 0.0, |h| exp(x * a) * h + b * x))
        }
    }
    verified(&[RUNNING, ALONG, SMOOTH, BIQUAD, RECORD, OUTER, SELECTIVE]);
}

#[test]
fn scans_of_products_and_picks_verify() {
    kernel! {
        fn elman(x: f32 | affine<i8, per_axis>[t, e], w: f32[n, e], r: f16[n, k]) -> f32[t, n] where k = len(n) {
            scan(t, 0.0, |h| tanh(dot(e, x, w) + dot(k, h[n = k], r)))
        }
        fn viterbi(emit: f32[t, s], step: f32[s, p]) -> f32[s] where p = len(s) {
            scan(t, 0.0, |best| max_over(p, best[s = p] + step) + emit)[t = len(t) - 1]
        }
        fn online(score: f32[t], v: f32[t, d]) -> f32[t, d] {
            let (_, sum) = scan(t, (-INF, 0.0), |(top, sum)| (max(top, score), sum * exp(top - max(top, score)) + v));
            sum
        }
        fn turning(x: f32[t, n], by: u8[t]) -> f32[t, n] { scan(t, 1.0, |h| h[n = (n + t + by) % len(n)] * 0.5 + x) }
        fn beams(x: f32[t, v]) -> f32[t, j] where j = 2, p = 2 {
            scan(t, 0.0, |kept| { let (values, _) = top_over([p, v], j, kept[j = p] + x); values })
        }
    }
    verified(&[LSTM, ELMAN, VITERBI, ONLINE, TURNING, BEAMS]);
}

#[test]
fn scatters_verify() {
    kernel! {
        fn into_codes(cache: T[j, d], new: f32[t, d], at: i64[t]) -> T[j, d] where T: affine<i8 | u4, per_tensor | per_axis | blocked> {
            scatter(t, j = at, cache, |old| old + new)
        }
        fn splat(x: f32[i], row: f32[i], column: u8[i]) -> f16[h = 3, w = 5] { scatter(i, [h = floor(row), w = column], 0.0, |old| max(old, x)) }
        fn elements(x: i16[m, v], ids: i32[i, v]) -> i16[m, v] { scatter(i, m = ids, x, |old| old * 2 - i) }
        fn inverse(order: u32[i]) -> i32[i] { scatter(i, i = order, -1, |_| i) }
        fn means(x: i64 | f32[i, d], group: u8[i]) -> f32[g = 4, d] {
            scatter(i, g = group, 0, |sum| sum + x) as f32 / scatter(i, g = group, 0.5, |count| count + 1)
        }
        fn per_row(x: u4[b, i]) -> u8[b, bin = 16] { scatter(i, bin = x, 0, |count| count + 1) }
        fn chosen(x: f32[m, e]) -> f32[m, e] where j = 1 {
            let (values, places) = top_over(e, j, x);
            scatter(j, e = places, 0.0, |_| values)
        }
    }
    verified(&[
        HISTOGRAM, APPEND, ADD_ROWS, INTO_CODES, SPLAT, ELEMENTS, INVERSE, MEANS, PER_ROW, CHOSEN,
    ]);
}

#[test]
fn selections_verify() {
    kernel! {
        fn sorted(x: T[.., v]) -> (T[.., j], i64[.., j]) where T: f64 | u8 | i64, j = len(v) { top_over(v, j, x) }
        fn peaks(x: f32[c, h, w]) -> (i32[c, j], i32[c, j]) {
            let (_, place) = top_over([h, w], j, x);
            (floor(place / len(w)), place % len(w))
        }
        fn median(x: u8[m, v]) -> f32[m] where j = floor(len(v) / 2) + 1 {
            let (values, _) = top_over(v, j, x);
            values[j = len(j) - 1]
        }
    }
    verified(&[SEARCH, BEST, SORTED, PEAKS, MEDIAN]);
}

#[test]
fn outputs_may_have_different_axes() {
    kernel! {
        fn project(x: f32[m, k], a: f32[n, k], b: f32[p, k]) -> (f32[m, n], f32[m, p]) {
            let normed = x / sqrt(sum_over(k, x * x));
            (dot(k, normed, a), dot(k, normed, b))
        }
        fn margins(x: affine<u8>[m, n]) -> (f32[m], f32[n], affine<u8>[m, n]) { (sum_over(n, x), max_over(m, x), x) }
        fn five_gates(x: f32[m, k], w: f32[(g = 5, n), k]) -> f32[m, n] {
            let z = dot(k, x, w);
            z[g = 0] * z[g = 1] + z[g = 2] * z[g = 3] - z[g = 4]
        }
    }
    verified(&[PROJECT, MARGINS, FIVE_GATES]);
}

#[test]
fn a_stage_refuses_lengths_that_overflow() -> Result<(), Error> {
    kernel! {
        fn outer(a: f32[i], b: f32[j], x: f32[t]) -> (f32[], f32[t]) { (sum_over([i, j], a * b), x) }
        fn empty(a: f32[z, i], b: f32[j]) -> f32[] { sum_over([z, i, j], scan(i, 0.0, |sum| sum + a * b)) }
    }
    let (one, long, mut sum) = (view(&[1.0_f32], &[]), 1 << 40, [0.0_f32]);
    let ones = one.broadcast(&[long])?;
    let result = outer(ones, ones, &[1.0_f32], view_mut(&mut sum, &[]), &mut [0.0_f32]);
    assert_eq!(result.unwrap_err().kind(), ErrorKind::Overflow);
    let result = empty(one.broadcast(&[0, long])?, ones, view_mut(&mut sum, &[]));
    assert_eq!(result.unwrap_err().kind(), ErrorKind::Overflow);
    Ok(())
}

#[test]
fn a_step_may_sum_over_an_empty_axis() -> Result<(), Error> {
    kernel! { fn mix(w: f32[m, t, n], h0: f32[n]) -> f32[t, n] { scan(t, h0, |h| sum_over(m, h * w) + h + 1.0) } }
    let mut y = [0.0_f32; 6];
    mix(view::<f32>(&[], &[0, 3, 2]), &[1.0_f32, 5.0], view_mut(&mut y, &[3, 2]))?;
    assert_eq!(y, [2.0, 6.0, 3.0, 7.0, 4.0, 8.0]);
    Ok(())
}
