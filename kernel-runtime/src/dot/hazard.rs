//! Says, for each step of a panel of signed bytes, whether its products can be summed in `i16`.
//!
//! Without VNNI, x86 multiplies a *pair* of unsigned bytes by a pair of weights and saturates their sum to
//! an `i16`. That is exact if the weights of each sign, times the largest byte, fit. Most trained weights
//! are small, and so are most codes after a ReLU.

use super::panel::PANEL;

/// The pairs of weights in one step of a panel.
pub(super) type Step = [[i8; 2]; 2 * PANEL];

/// What could overflow at a step. Its upper bits are those that no left byte may have, if the step is to be
/// summed with the next one. Its lowest bit says that the step could saturate by itself.
#[derive(Clone, Copy, Debug, PartialEq)]
#[repr(transparent)]
pub(super) struct Hazard(u8);

impl Hazard {
    pub(super) const NONE: Self = Self(0);
    const SATURATES: u8 = 1;

    /// The hazard of a step, which another follows.
    #[cfg_attr(not(feature = "alloc"), allow(dead_code))]
    pub(super) fn new(step: &Step, next: &Step) -> Self {
        let of_one_step = largest_of_one_sign(step.iter().copied());
        let quads = step.iter().zip(next).map(|(&[a, b], &[c, d])| [a, b, c, d]);
        let of_two_steps = largest_of_one_sign(quads);
        let fits =
            |weights: i32, largest_byte: u8| weights * i32::from(largest_byte) <= i16::MAX.into();
        // Four weights of -128 fit with bytes of up to 63.
        let largest_byte =
            [255, 127].into_iter().find(|&byte| fits(of_two_steps, byte)).unwrap_or(63);
        Self(!largest_byte | if fits(of_one_step, u8::MAX) { 0 } else { Self::SATURATES })
    }

    /// The hazard of two panels together.
    #[inline(always)]
    pub(super) fn or(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }

    /// Whether a pair of this step could saturate.
    #[inline(always)]
    pub(super) fn could_saturate(self) -> bool {
        self.0 & Self::SATURATES != 0
    }

    /// Whether this step and the next can be summed together, if their left bytes have only these bits.
    #[inline(always)]
    pub(super) fn allows_two_steps(self, left_bits: u64) -> bool {
        left_bits & u64::from_ne_bytes([self.0 & !Self::SATURATES; _]) == 0
    }
}

/// The largest size of a sum of the positive weights of a group, or of its negative ones.
fn largest_of_one_sign<const LEN: usize>(groups: impl Iterator<Item = [i8; LEN]>) -> i32 {
    let of_group = |weights: [i8; LEN]| {
        let positive: i16 = weights.iter().map(|&weight| i16::from(weight).max(0)).sum();
        let negative: i16 = weights.iter().map(|&weight| i16::from(weight).min(0)).sum();
        positive.max(-negative)
    };
    groups.map(of_group).fold(0, i16::max).into()
}
