//! Makes up numbers: ordinary ones, and those that kernels get wrong.

use super::numbers::{decode, encode, limits, mask, power_of_two};
use crate::Dtype;
use crate::types::random::Random;

const SPECIALS: &[f64] = &[
    f64::NAN,
    f64::INFINITY,
    0.0,
    0.5,
    0.5_f32.next_down() as f64,
    1.0,
    32_768.0,
    65_520.0,
    8_388_607.5,
    2_147_483_648.0,
    4_294_967_296.0,
    f32::MAX as f64,
    f32::MIN_POSITIVE as f64,
    f32::from_bits(1) as f64,
    f64::MAX,
    f64::from_bits(1),
];

/// What most of a case's inputs are like.
#[derive(Clone, Copy)]
enum Mood {
    /// Up to this size, of either sign.
    Within(f64),
    Positive,
    /// Few different values, so that many are equal.
    Coarse,
    /// On and beside the points where an output's code changes.
    Boundaries,
    AnyBits,
}

/// The source of a case's input elements.
pub(super) struct Values {
    mood: Mood,
    /// One element in this many is special.
    rarity: usize,
    /// The dtype of an output, and a scale that it has.
    target: (Dtype, f64),
}

impl Values {
    pub(super) fn new(target: (Dtype, f64), row_len: usize, random: &mut Random) -> Self {
        let mood = match random.below(10) {
            0 | 1 => Mood::Within(4.0),
            2 => Mood::Within(150.0),
            3 => Mood::Positive,
            4 => Mood::Coarse,
            5 => Mood::AnyBits,
            _ => Mood::Boundaries,
        };
        // A special value sends its chunk down a slow path and makes NaN of its row's sum, so many
        // chunks and rows must have none.
        let rarity = random.pick(&[6, 100, 100, usize::MAX]).saturating_mul(row_len.max(1));
        Self { mood, rarity, target }
    }

    /// The bits of an element.
    pub(super) fn next(&self, dtype: Dtype, random: &mut Random) -> u64 {
        let any = random.bits() & mask(dtype);
        if dtype == Dtype::Bool {
            return random.pick(&[0, 0, 1, any]);
        }
        if random.one_in(self.rarity) {
            let edges = [0, 1, mask(dtype) >> 1, !(mask(dtype) >> 1) & mask(dtype), mask(dtype)];
            let choices = [random.pick(&edges), encode(dtype, special(random))];
            return random.pick(&choices);
        }
        let value = match self.mood {
            Mood::Coarse => f64::from(random.around_zero(8)) / 2.0,
            Mood::AnyBits => return any,
            _ if limits(dtype).is_some() && dtype.bits() <= 16 => return any,
            Mood::Within(size) => size * (2.0 * random.fraction() - 1.0),
            Mood::Positive => random.fraction() * power_of_two(random.around_zero(6)),
            Mood::Boundaries => {
                let bits = encode(dtype, self.boundary(random));
                let beside = bits.wrapping_add_signed(random.around_zero(1).into()) & mask(dtype);
                return if decode(dtype, beside).is_finite() { beside } else { bits };
            }
        };
        encode(dtype, value)
    }

    /// A value of the target, or the tie between two.
    fn boundary(&self, random: &mut Random) -> f64 {
        let (dtype, scale) = self.target;
        let code = match limits(dtype) {
            // A zero point can move the codes by their whole range.
            Some((low, high)) => {
                let range = high as f64 - low as f64;
                let reach = random.pick(&[8.0, range / 2.0, range + 2.0]);
                libm::round(reach * (2.0 * random.fraction() - 1.0)) + random.pick(&[0.0, 0.5, 0.5])
            }
            None if dtype.bits() > 16 && random.one_in(2) => {
                f64::from(random.around_zero(99)) / 2.0
            }
            None => {
                let bits = random.bits() & mask(dtype);
                (decode(dtype, bits) + decode(dtype, bits.wrapping_add(1) & mask(dtype))) / 2.0
            }
        };
        if code.is_finite() { code * scale } else { 0.0 }
    }
}

fn special(random: &mut Random) -> f64 {
    random.pick(SPECIALS) * random.pick(&[1.0, -1.0])
}

/// The bits of an element that a position depends on, for axes of at least `len`. The higher the
/// `caution`, the likelier the position is inside.
pub(super) fn position(dtype: Dtype, len: usize, caution: usize, random: &mut Random) -> u64 {
    let within = random.below(len) as f64;
    let number = match caution {
        0 if random.one_in(50) => return random.bits() & mask(dtype),
        0 => f64::from(random.around_zero(len as i32 + 1)) + random.pick(&[0.0, 0.0, 0.0, 0.5]),
        1 => within - random.pick(&[0.0, len as f64]),
        2 => within,
        3 => within.min(1.0),
        _ => (caution % 2) as f64,
    };
    encode(dtype, number)
}

/// The value of a float attribute.
pub(super) fn attribute(random: &mut Random) -> f64 {
    match random.below(16) {
        0 => special(random),
        1..=4 => f64::from(random.around_zero(6)),
        5..=8 => 8.0 * random.fraction() - 4.0,
        _ => random.fraction() * power_of_two(random.around_zero(8) - 4),
    }
}

/// A scale. It may be one that only an input can have.
pub(super) fn scale(random: &mut Random) -> f64 {
    let size = match random.below(32) {
        0 => special(random),
        1 | 2 => (1.0 + random.fraction()) * power_of_two(random.around_zero(138) - 11),
        3..=9 => power_of_two(random.around_zero(3) - 2),
        10..=12 => random.pick(&[0.1, 0.02, 0.3, 3.0, 1.0 / 255.0, 1.0 / 127.0]),
        // Those for which a reciprocal comes closest to failing.
        13..=15 => {
            let round = (random.fraction() as f32 + 0.01).to_bits() & !0x3fff;
            f32::from_bits(round.wrapping_add_signed(random.around_zero(9))).into()
        }
        _ => (1.0 + random.fraction()) * power_of_two(random.around_zero(4) - 4),
    };
    if random.one_in(8) { -size } else { size }
}

/// A zero point for codes of this dtype.
pub(super) fn zero_point(dtype: Dtype, random: &mut Random) -> f64 {
    let (low, high) = limits(dtype).unwrap_or((0, 0));
    let any = decode(dtype, random.bits() & mask(dtype)) as i64;
    let near_middle = (low + high + 1) / 2 + i64::from(random.around_zero(3));
    random.pick(&[0, low, high, any, any, near_middle, near_middle]).clamp(low, high) as f64
}
