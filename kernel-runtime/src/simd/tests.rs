//! One body runs every primitive on a chunk of inputs. Each backend must log what `scalar` logs,
//! and `scalar` must agree with Rust's own arithmetic.

use super::{CHUNK, In, Int, Mask, Out, Real, RoutineSimd, Simd, Tail, Width, load, scalar, store};
use crate::types::dtype::{I4, U4, int_range};
use crate::types::random::Random;
use crate::types::{Backend, Cpu};
use core::array::from_fn;
use std::{format, string::String, vec, vec::Vec};

const ROUNDS: u64 = 400;

/// Three operands of each type.
struct Inputs {
    singles: [[f32; CHUNK]; 3],
    doubles: [[f64; CHUNK]; 3],
    ints: [[i32; CHUNK]; 3],
    bytes: [u8; 2048],
}

impl Inputs {
    fn new(seed: u64) -> Self {
        let random = &mut Random(seed);
        let edges = [
            0.0,
            0.5,
            f64::NAN,
            f64::INFINITY,
            0.5_f64.next_down(),
            0.5_f32.next_down().into(),
            f32::from_bits(1).into(),
            f64::from_bits(1),
            f32::MAX.into(),
            32_767.5,
            65_520.0,
            8_388_607.5,
            8_388_609.0,
            2_147_483_648.0,
            4_503_599_627_370_497.0,
        ];
        // Some chunks hold only small numbers, as fast paths ask.
        let kinds = random.pick(&[2, 7, 7]);
        let mut float = || match random.below(kinds) {
            0 => f64::from(random.around_zero(600)) / 2.0,
            1 => 40.0 * random.fraction() - 20.0,
            2 | 3 => random.pick(&edges) * random.pick(&[1.0, -1.0]),
            4 => f32::from_bits(random.bits() as u32).into(),
            5 => f32::from_bits(0x3300_0000 + (random.below(0x15000) << 12) as u32).into(),
            _ => f64::from_bits(random.bits()),
        };
        let doubles: [[f64; CHUNK]; 3] = from_fn(|_| from_fn(|_| float()));
        let mut int = || match random.below(4) {
            0 => random.pick(&[i32::MIN, i32::MAX, -1, 0x7f7f_7f7f, 0x8080_8080_u32 as i32]),
            _ => random.bits() as i32 >> random.below(32),
        };
        let ints = from_fn(|_| from_fn(|_| int()));
        let singles = doubles.map(|chunk| chunk.map(|v| v as f32));
        Self { singles, doubles, ints, bytes: from_fn(|_| random.bits() as u8) }
    }
}

/// The name of each primitive, and its results.
type Log = Vec<(String, Vec<u64>)>;

/// A lane's bits, with all NaNs alike.
trait Lane: Copy + Default {
    fn logged(self) -> u64;
}

impl Lane for f64 {
    fn logged(self) -> u64 {
        if self.is_nan() { u64::MAX } else { self.to_bits() }
    }
}

impl Lane for f32 {
    fn logged(self) -> u64 {
        f64::from(self).logged()
    }
}

impl Lane for i32 {
    fn logged(self) -> u64 {
        self as u64
    }
}

/// Logs a function of vectors of `T`, which gives vectors of `U`.
fn lanes<S: Simd, T, V: Copy, U: Lane, W: Copy>(
    s: S,
    log: &mut Log,
    name: &str,
    inputs: &[[T; CHUNK]; 3],
    function: impl Fn([V; 3]) -> W,
) {
    assert_eq!(
        [size_of::<V>(), size_of::<W>()],
        [size_of::<T>(), size_of::<U>()].map(|n| n * S::LANES)
    );
    let mut results = [U::default(); CHUNK];
    for nth in 0..S::VECTORS {
        // SAFETY: each array holds a chunk of the vectors' lanes.
        unsafe {
            let vectors = inputs.each_ref().map(|chunk| load(s, chunk.as_ptr().cast(), nth));
            store(results.as_mut_ptr().cast(), nth, function(vectors));
        }
    }
    let name = format!("{name} of {}", core::any::type_name::<T>());
    log.push((name, results.map(U::logged).to_vec()));
}

/// Logs what a function leaves in a buffer, so that a write too far shows too.
fn written(log: &mut Log, name: String, write: impl FnOnce(*mut u8)) {
    let mut buffer = [0xa5_u8; 1088];
    write(buffer[1..].as_mut_ptr());
    log.push((name, buffer.map(u64::from).to_vec()));
}

fn reals<S: Simd, V: Real<Lane: Lane>>(s: S, log: &mut Log, inputs: &[[V::Lane; CHUNK]; 3]) {
    let mut each = |name, function: &dyn Fn([V; 3]) -> V| {
        lanes::<S, _, _, V::Lane, _>(s, log, name, inputs, function);
    };
    let number = |v: V| V::select(v.is_nan(), v.with(1.0), v);
    let truth = |mask, v: V| V::select(mask, v.with(1.0), v.with(0.0));
    each("add", &|[a, b, _]| a + b);
    each("sub", &|[a, b, _]| a - b);
    each("mul", &|[a, b, _]| a * b);
    each("div", &|[a, b, _]| a / b);
    each("and", &|[a, b, _]| a & b);
    each("or", &|[a, b, _]| a | b);
    each("xor", &|[a, b, _]| a ^ b);
    each("with", &|[a, ..]| a.with(0.1));
    each("fma", &|[a, b, c]| a.fma(b, c));
    each("fnma", &|[a, b, c]| a.fnma(b, c));
    each("sqrt", &|[a, ..]| a.sqrt());
    each("floor", &|[a, ..]| a.floor());
    each("ceil", &|[a, ..]| a.ceil());
    each("trunc", &|[a, ..]| a.trunc());
    each("round", &|[a, ..]| a.round());
    each("round_away", &|[a, ..]| a.round_away());
    each("min", &|[a, b, _]| a.min(b));
    each("max", &|[a, b, _]| a.max(b));
    each("min with the opposite", &|[a, ..]| a.min(a.negate()));
    each("max with the opposite", &|[a, ..]| a.max(a.negate()));
    // Adding +0 makes both zeros alike.
    each("at_most", &|[a, b, _]| a.at_most(number(b)) + a.with(0.0));
    each("at_least", &|[a, b, _]| a.at_least(number(b)) + a.with(0.0));
    each("saturate", &|[a, ..]| a.saturate(a.with(-128.0), a.with(127.0)));
    each("negate", &|[a, ..]| a.negate());
    each("abs", &|[a, ..]| a.abs());
    each("copysign", &|[a, b, _]| a.copysign(b));
    each("with_sign_of", &|[a, b, _]| a.with_sign_of(b.sqrt() * a));
    each("less", &|[a, b, _]| truth(a.less(b), a));
    each("less_equal", &|[a, b, _]| truth(a.less_equal(b), a));
    each("less_equal to the floor", &|[a, ..]| truth(a.less_equal(a.floor()), a));
    each("equal", &|[a, ..]| truth(a.equal(a.abs()), a));
    each("mask operators", &|[a, b, c]| truth(a.less(b) & !b.less(c) | c.is_nan(), a));
    each("select", &|[a, b, c]| V::select(a.less(b), b, c));

    for distance in (0..S::LANES.ilog2()).map(|level| 1 << level) {
        let mut swapped = Log::new();
        lanes::<S, _, _, V::Lane, _>(s, &mut swapped, "", inputs, |[a, ..]: [V; 3]| {
            a.swap_lanes(distance)
        });
        assert_eq!(swapped[0].1, from_fn::<_, CHUNK, _>(|i| inputs[0][i ^ distance].logged()));
    }
    for (lane, &value) in inputs[0].iter().enumerate() {
        let mut chunk = [V::Lane::default(); CHUNK];
        chunk[lane] = value;
        // SAFETY: the array holds a chunk.
        let vectors =
            (0..S::VECTORS).map(|nth| unsafe { load::<S, V>(s, chunk.as_ptr().cast(), nth) });
        let found = vectors.filter(|v| v.with(0.0).less(*v).any()).count();
        log.push((format!("any of lane {lane}"), vec![found as u64]));
    }
}

fn integers<S: RoutineSimd>(s: S, log: &mut Log, inputs: &Inputs) {
    let mut each = |name, function: &dyn Fn([S::I32; 3]) -> S::I32| {
        lanes::<S, _, _, i32, _>(s, log, name, &inputs.ints, function);
    };
    each("add", &|[a, b, _]| a + b);
    each("sub", &|[a, b, _]| a - b);
    each("mul", &|[a, b, _]| a * b);
    each("and", &|[a, b, _]| a & b);
    each("or", &|[a, b, _]| a | b);
    each("xor", &|[a, b, _]| a ^ b);
    each("min", &|[a, b, _]| a.min(b));
    each("max", &|[a, b, _]| a.max(b));
    for bits in [0, 1, 16, 23, 31] {
        each("shift_left", &|[a, ..]| a.shift_left(bits));
        each("shift_right", &|[a, ..]| a.shift_right(bits));
    }
    for limit in [-1, 0x7f7f_7f7f, i32::MAX] {
        let mut lanes = [limit; CHUNK];
        lanes[usize::from(inputs.bytes[0]) % CHUNK] = inputs.ints[0][0];
        let vectors = chunk_of::<S, _, S::I32>(s, &lanes);
        let is_found = (0..S::VECTORS).any(|nth| vectors[nth].any_above(limit));
        assert_eq!(is_found, inputs.ints[0][0] > limit);
    }
    each("bits", &|[a, ..]| s.bits(s.with_bits(a)) ^ s.bits(s.f32(1.5)));
    each("max_unsigned", &|[a, b, _]| a.max_unsigned(b));
    each("int_less", &|[a, b, c]| {
        s.bits(Real::select(s.int_less(a, b), s.with_bits(c), s.f32(1.0)))
    });
    each("dot_bytes", &|[sum, left, right]| {
        let bytes =
            (0..4).map(|byte| (left.shift_right(8 * byte) & s.i32(255) ^ s.i32(128)) - s.i32(128));
        let bias = bytes.fold(s.i32(0), |total, byte| total + byte) * s.i32(S::RIGHT_BIAS);
        let add_half = |sum, half| {
            s.dot_bytes(sum, s.left_bytes(left, half), s.right_bytes(right, half, false), false)
        };
        (0..1 + usize::from(S::SPREADS_BYTES)).fold(sum, add_half) + bias
    });
    each("dot_bytes of signed bytes", &|[sum, left, right]| {
        // These left bytes are the same numbers whether or not they are signed.
        let left = left & s.i32(0x7f7f_7f7f);
        let add_half = |sum, half| {
            s.dot_bytes(sum, s.left_bytes(left, half), s.right_bytes(right, half, true), true)
        };
        (0..1 + usize::from(S::SPREADS_BYTES)).fold(sum, add_half)
    });
    each("dot_pairs", &|[sum, left, right]| {
        let of_opposite_signs = right & s.i32(0x7f7f_7f7f) | s.i32(0x0080_0080);
        s.dot_pairs(sum, [left], [of_opposite_signs])
    });
    each("spread_bits", &|[word, ..]| s.spread_bits(word));
    each("dot_nibbles", &|[a, b, _]| {
        s.widen_nibble_sums(
            (0..8).fold(s.i32(0), |sum, _| s.dot_nibbles(sum, a, b & s.i32(0x0f0f_0f0f))),
        )
    });
}

fn conversions<S: Simd>(s: S, log: &mut Log, inputs: &Inputs) {
    let Inputs { singles, doubles, ints, .. } = inputs;
    fn fitting<V: Real>(v: V) -> V {
        V::select(v.abs().less(v.with(2_147_483_648.0)), v, v.with(-2_147_483_648.0))
    }
    lanes::<S, _, _, f32, _>(s, log, "int_to_f32", ints, |[a, ..]| s.int_to_f32(a));
    lanes::<S, _, _, f64, _>(s, log, "int_to_f64", ints, |[a, ..]| s.int_to_f64(a) + s.f64(0.25));
    lanes::<S, _, _, f64, _>(s, log, "widen", singles, |[a, ..]| s.widen(a));
    lanes::<S, _, _, f32, _>(s, log, "narrow", doubles, |[a, ..]| s.narrow(a));
    lanes::<S, _, _, i32, _>(s, log, "round_f32", singles, |[a, ..]: [S::F32; 3]| {
        s.round_f32(a.saturate(a.with(-4_194_304.0), a.with(4_194_304.0)))
    });
    lanes::<S, _, _, i32, _>(s, log, "truncate", singles, |[a, ..]| s.truncate_f32(fitting(a)));
    lanes::<S, _, _, i32, _>(s, log, "truncate", doubles, |[a, ..]| s.truncate_f64(fitting(a)));
}

fn chunk_of<S: Simd, T, V: Copy>(s: S, lanes: &[T; CHUNK]) -> S::Chunk<V> {
    assert_eq!(size_of::<V>(), S::LANES * size_of::<T>());
    // SAFETY: the array holds a chunk of the vector's lanes.
    let nth = |nth| unsafe { load::<S, V>(s, lanes.as_ptr().cast(), nth) };
    let mut chunk = s.chunk(nth(0));
    (0..S::VECTORS).for_each(|i| chunk[i] = nth(i));
    chunk
}

fn packed<S: Simd, D: Width>(s: S, log: &mut Log, inputs: &Inputs) {
    let name = |primitive| format!("{primitive} of {}", D::DTYPE);
    let len = usize::from(inputs.bytes[0]) % CHUNK;
    let bytes = inputs.bytes[1..].as_ptr().cast_mut();
    let some = u32::from_le_bytes([1, 2, 3, 4].map(|i| inputs.bytes[i]));
    // SAFETY: both buffers hold a chunk, and the inputs are only read.
    unsafe {
        written(log, name("load_tail"), |to| s.load_tail(Tail::<D>::new(bytes, some, to)));
        written(log, name("store_tail"), |to| {
            s.store_tail(Tail::<D>::new(to, (1 << len) - 1, bytes))
        });
    }
    written(log, name("load_ints"), |to| {
        for nth in (0..S::VECTORS).filter(|_| D::BITS <= 32) {
            // SAFETY: both buffers hold a chunk.
            unsafe { store(to, nth, s.load_ints(In::<D>::new(inputs.bytes[1..].as_ptr()), nth)) }
        }
    });
}

fn narrowed<S: Simd, D: Width>(s: S, log: &mut Log, inputs: &Inputs) {
    packed::<S, D>(s, log, inputs);
    // SAFETY: the buffer holds a chunk.
    written(log, format!("store_ints of {}", D::DTYPE), |to| unsafe {
        s.store_ints(Out::<D>::new(to), chunk_of(s, &inputs.ints[0]));
    });
    if D::BITS > 8 {
        return;
    }
    let (low, high) = int_range(D::BITS, D::SIGNED);
    for zero in [low, 0, 3, high] {
        let (floats, name) = (&inputs.singles[0], format!("try_store_rounded of {}", D::DTYPE));
        let mut was_stored = false;
        // SAFETY: the buffer holds a chunk.
        written(log, name, |to| unsafe {
            was_stored = s.try_store_rounded(Out::<D>::new(to), chunk_of(s, floats), zero);
            if !was_stored {
                assert_eq!(to.cast::<[u8; CHUNK]>().read(), [0xa5; CHUNK], "a refusal wrote");
                let codes = floats.map(|v| (v.round_ties_even() as i32).saturating_add(zero));
                s.store_ints(Out::<D>::new(to), chunk_of(s, &codes));
            }
        });
        assert!(!was_stored || !floats.iter().any(|v| v.is_nan()), "NaN was stored");
        let is_easy = floats.iter().all(|v| v.abs() <= 300.0);
        assert!(was_stored || !is_easy || !S::FAST_ROUNDING, "small numbers were refused");
    }
}

fn transposed<S: RoutineSimd, const BYTES: usize>(s: S, log: &mut Log, inputs: &Inputs) {
    for (start, pitch) in [(1, 16), (3, 37), (2000, -19)] {
        // SAFETY: at most 32 rows of 16 bytes are read, and 16 rows of 32 written, all in bounds.
        written(log, format!("transpose::<{BYTES}> with pitch {pitch}"), |to| unsafe {
            s.transpose::<BYTES>(inputs.bytes.as_ptr().add(start), pitch, to, 41);
        });
    }
}

/// The results of these depend on the width of a vector, so each is compared with its definition.
fn within_a_vector<S: RoutineSimd>(s: S, inputs: &Inputs) {
    let [words, others, _] = inputs.ints;
    let lanes = others.map(|number| number.rem_euclid(S::LANES as i32));
    let count = usize::from(inputs.bytes[0]) % (S::LANES + 1);
    let vector = |numbers| chunk_of::<S, i32, S::I32>(s, numbers)[0];
    let [mut permuted, mut loaded, mut stored] = [others; 3];
    // SAFETY: each array is a chunk, which is as long as any vector.
    unsafe {
        store(permuted.as_mut_ptr().cast(), 0, s.permute(vector(&words), vector(&lanes)));
        store(loaded.as_mut_ptr().cast(), 0, s.load_first(words.as_ptr().cast(), count));
        s.store_first(stored.as_mut_ptr().cast(), count, vector(&words));
    }
    for lane in 0..S::LANES {
        assert_eq!(permuted[lane], words[lanes[lane] as usize]);
        assert_eq!(loaded[lane], if lane < count { words[lane] } else { 0 });
    }
    assert_eq!((&stored[..count], &stored[count..]), (&words[..count], &others[count..]));
}

fn memory<S: RoutineSimd>(s: S, log: &mut Log, inputs: &Inputs) {
    narrowed::<S, U4>(s, log, inputs);
    narrowed::<S, I4>(s, log, inputs);
    narrowed::<S, u8>(s, log, inputs);
    narrowed::<S, i8>(s, log, inputs);
    narrowed::<S, u16>(s, log, inputs);
    narrowed::<S, i16>(s, log, inputs);
    packed::<S, i32>(s, log, inputs);
    packed::<S, f64>(s, log, inputs);
    transposed::<S, 1>(s, log, inputs);
    transposed::<S, 2>(s, log, inputs);
    transposed::<S, 4>(s, log, inputs);
    transposed::<S, 8>(s, log, inputs);

    let (table, from) = (inputs.bytes.last_chunk().unwrap(), inputs.bytes[1..].as_ptr());
    let (mut loaded, mut stored) = ([0.0_f32; CHUNK], [0_u16; CHUNK]);
    // SAFETY: every buffer holds what is moved, and a prefetch takes any address.
    unsafe {
        for chunks in 0..4 {
            written(log, format!("look_up of {chunks}"), |to| s.look_up(table, from, to, chunks));
        }
        written(log, "look_up in place".into(), |to| {
            to.copy_from(from, 3 * CHUNK);
            s.look_up(table, to, to, 3);
        });
        written(log, "transpose_lines".into(), |to| s.transpose_lines(from, 101, to, 67));
        let len = usize::from(inputs.bytes[0] % 64);
        written(log, format!("copy_short of {len}"), |to| s.copy_short(from, to, len));
        s.prefetch(core::ptr::null());
        for nth in 0..S::VECTORS {
            store(loaded.as_mut_ptr().cast(), nth, s.load_f16(In::new(from), nth));
            s.store_f16(
                Out::new(stored.as_mut_ptr().cast()),
                nth,
                load(s, inputs.singles[0].as_ptr().cast(), nth),
            );
        }
    }
    log.push(("load_f16".into(), loaded.map(f32::logged).to_vec()));
    log.push((
        "store_f16".into(),
        stored.map(|v| half::f16::from_bits(v).to_f32().logged()).to_vec(),
    ));
}

fn every_primitive<S: RoutineSimd>(s: S, inputs: &Inputs, log: &mut Log) {
    reals::<S, S::F32>(s, log, &inputs.singles);
    reals::<S, S::F64>(s, log, &inputs.doubles);
    integers(s, log, inputs);
    conversions(s, log, inputs);
    within_a_vector(s, inputs);
    memory(s, log, inputs);
}

dispatch!(for_each fn run_on(inputs: &Inputs, log: &mut Log) = every_primitive[];);

fn assert_same_as_scalar(backend: &str, run: impl Fn(&Inputs, &mut Log)) {
    for seed in 0..ROUNDS {
        let (inputs, mut expected, mut actual) = (Inputs::new(seed), Log::new(), Log::new());
        every_primitive(scalar::Scalar, &inputs, &mut expected);
        run(&inputs, &mut actual);
        assert_eq!(actual.len(), expected.len());
        for (actual, expected) in actual.iter().zip(&expected) {
            assert_eq!(actual, expected, "{backend}, seed {seed}");
        }
    }
}

#[test]
fn every_backend_agrees_with_scalar() {
    for &backend in Backend::ALL.iter().filter(|&&backend| backend != Backend::Scalar) {
        if let Ok(cpu) = Cpu::choose(Some(backend)) {
            assert_same_as_scalar(backend.name(), |inputs, log| run_on(cpu, inputs, log));
        } else {
            std::println!("{backend}: skipped, as this CPU cannot run it");
        }
    }
}

/// The extensions that only products use.
#[test]
fn every_extension_agrees_with_scalar() {
    #[allow(dead_code, reason = "some targets have no extension")]
    fn check<S: RoutineSimd>(name: &str, is_available: bool) {
        if !is_available {
            return std::println!("{name}: skipped, as this CPU lacks it");
        }
        // SAFETY: the feature was just checked.
        let s = unsafe { super::assume::<S>() };
        assert_same_as_scalar(name, |inputs, log| every_primitive(s, inputs, log));
    }
    #[cfg(all(target_arch = "aarch64", target_feature = "neon"))]
    {
        use super::neon::{I8MM, Neon, SDOT, has};
        check::<Neon<SDOT>>("sdot", has::<SDOT>());
        check::<Neon<I8MM>>("i8mm", has::<I8MM>());
    }
    #[cfg(all(target_arch = "x86_64", target_feature = "sse2"))]
    {
        use crate::types::cpu::{Extension, has};
        check::<super::avx2::Avx2<true>>("avxvnni", has(Extension::AvxVnni));
        check::<super::avx512::Avx512<true>>("avx512vnni", has(Extension::Avx512Vnni));
    }
    // The backend itself is the fused one, if it can be.
    #[cfg(all(target_arch = "wasm32", target_feature = "simd128"))]
    check::<super::simd128::Simd128>("simd128 without relaxed SIMD", true);
}

#[test]
fn scalar_agrees_with_rust() {
    macro_rules! check {
        ($type:ident, $vector:path, $chunks:expr) => {
            for (a, b) in $chunks[0].into_iter().zip($chunks[1]) {
                let (v, w) = ($vector(a), $vector(b));
                let ordered = |pick: fn($type, $type, fn(&$type, &$type) -> _) -> $type| {
                    if a.is_nan() || b.is_nan() { $type::NAN } else { pick(a, b, $type::total_cmp) }
                };
                let pairs = [
                    (v.floor(), a.floor()),
                    (v.ceil(), a.ceil()),
                    (v.trunc(), a.trunc()),
                    (v.round(), a.round_ties_even()),
                    (v.round_away(), a.round()),
                    (v.copysign(w), a.copysign(b)),
                    (v.min(w), ordered(core::cmp::min_by)),
                    (v.max(w), ordered(core::cmp::max_by)),
                ];
                assert_eq!(
                    pairs.map(|p| p.0.0.logged()),
                    pairs.map(|p| p.1.logged()),
                    "{a:?}, {b:?}"
                );
            }
        };
    }
    for inputs in (0..ROUNDS).map(Inputs::new) {
        check!(f32, scalar::F32, inputs.singles);
        check!(f64, scalar::F64, inputs.doubles);
    }
}
