//! The order of a sum. It depends only on the position of each term, so zeros at the end change
//! nothing, and a tile function can follow it both along rows and across them.
//!
//! A *run* is 256 terms. Term `i` of a run is added to lane `i % 32`, which starts at +0, and the
//! upper half of the lanes to the lower half until one is left, all in the working type. The runs
//! of a *span* of 16,384 terms are added in turn, and then the spans in turn, both in `f64`.

/// The lanes of a run, which are those of a chunk.
pub(crate) const LANES: usize = 32;
/// The terms in a run.
pub const RUN: usize = 256;
/// The terms in a span.
pub(crate) const SPAN: usize = 64 * RUN;
/// The most sums that wait at once in [`write_taps`]'s order.
pub(crate) const WAITING: usize = LANES.ilog2() as usize;

/// Whether `later` takes the place of `earlier` as a maximum.
#[inline]
pub(crate) fn exceeds(later: f64, earlier: f64) -> bool {
    !earlier.is_nan() && (later.is_nan() || later.total_cmp(&earlier).is_gt())
}

/// A term of a run, and what follows once it is added to the present sum.
#[derive(Clone, Copy, Default)]
pub struct Tap {
    position: u8,
    /// Twice the number of waiting sums that are then added in, plus 1 if the present sum then
    /// waits too, and a new one starts.
    pub(crate) then: u8,
}

impl Tap {
    /// The position within the run.
    #[inline(always)]
    pub fn position(self) -> usize {
        self.position as usize
    }
}

/// Lists the terms of a run of `taps.len()`, so that one sum at a time needs a register.
pub(crate) const fn write_taps(taps: &mut [Tap]) {
    /// Lists lanes `first`, `first + step` and so on.
    const fn visit(taps: &mut [Tap], count: &mut usize, first: usize, step: usize) {
        let second = first + step;
        if step == LANES || second + step >= taps.len() {
            let mut position = first;
            while position < taps.len() {
                taps[*count] = Tap { position: position as u8, then: 0 };
                *count += 1;
                position += step;
            }
            return;
        }
        visit(taps, count, first, 2 * step);
        let waits = second + 2 * step < taps.len();
        taps[*count - 1].then |= waits as u8;
        visit(taps, count, second, 2 * step);
        taps[*count - 1].then += 2 * waits as u8;
    }
    assert!(taps.len() <= RUN);
    visit(taps, &mut 0, 0, 1);
}

/// The same as a constant, for a loop over taps that is unrolled.
#[must_use]
pub const fn taps_of<const LEN: usize>() -> [Tap; LEN] {
    let mut taps = [Tap { position: 0, then: 0 }; LEN];
    write_taps(&mut taps);
    taps
}

/// The order of a whole run, which most tiles of a long sum have.
pub(crate) static TAPS_OF_RUN: [Tap; RUN] = taps_of();

/// The terms of a whole run that go to its first lane, in their order.
pub(crate) const TAPS_OF_FIRST_LANE: [Tap; RUN / LANES] = {
    let mut taps = [Tap { position: 0, then: 0 }; RUN / LANES];
    let mut i = 0;
    while i < taps.len() {
        taps[i].position = (i * LANES) as u8;
        i += 1;
    }
    taps
};
