//! Packs buffers into one allocation. Two share bytes only if no step needs both.

use crate::Error;
use alloc::vec::Vec;
use core::ops::{Range, RangeInclusive};

/// A cache line: the unit of the arena, and its alignment.
#[derive(Clone, Copy)]
#[repr(align(64))]
pub(in crate::api) struct Line(#[allow(dead_code, reason = "read through pointers")] [u8; 64]);

pub(super) struct Buffer {
    pub(super) lines: usize,
    /// From the step that writes it to the last that reads it.
    pub(super) steps: RangeInclusive<usize>,
}

pub(in crate::api) fn lines_for(bytes: usize) -> usize {
    bytes.div_ceil(size_of::<Line>())
}

pub(in crate::api) fn zeroed(lines: usize) -> Result<Vec<Line>, Error> {
    let mut memory = Vec::new();
    let bytes = lines.saturating_mul(size_of::<Line>());
    ensure!(
        memory.try_reserve_exact(lines).is_ok(),
        Overflow,
        "{} bytes cannot be allocated",
        bytes
    );
    memory.resize(lines, Line([0; 64]));
    Ok(memory)
}

/// The unused lines below the top of the arena.
#[derive(Default)]
struct Gaps {
    /// In order, and no two are neighbours.
    gaps: Vec<Range<usize>>,
    top: usize,
}

impl Gaps {
    /// Takes lines from the smallest gap that has them, or else from the top.
    fn take(&mut self, lines: usize) -> usize {
        let fitting = self.gaps.iter_mut().filter(|gap| gap.len() >= lines);
        let next = fitting.min_by_key(|gap| gap.len()).map_or(&mut self.top, |gap| &mut gap.start);
        let start = core::mem::replace(next, next.saturating_add(lines));
        self.gaps.retain(|gap| !gap.is_empty());
        start
    }

    fn give_back(&mut self, start: usize, lines: usize) {
        if lines == 0 {
            return;
        }
        let mut freed = start..start.saturating_add(lines);
        let mut place = self.gaps.partition_point(|gap| gap.start < start);
        if self.gaps.get(place).is_some_and(|after| after.start == freed.end) {
            freed.end = self.gaps.remove(place).end;
        }
        if self.gaps[..place].last().is_some_and(|before| before.end == start) {
            place -= 1;
            freed.start = self.gaps.remove(place).start;
        }
        if freed.end == self.top {
            self.top = freed.start;
        } else {
            self.gaps.insert(place, freed);
        }
    }
}

/// The first line of each buffer, and the lines in all. Each takes its place when it is written.
pub(super) fn pack(buffers: &[Buffer]) -> (Vec<usize>, usize) {
    let of_buffer = |(i, Buffer { steps, .. }): (usize, &Buffer)| {
        [(*steps.start(), false, i), (*steps.end(), true, i)]
    };
    let mut events: Vec<_> = buffers.iter().enumerate().flat_map(of_buffer).collect();
    events.sort_unstable();
    let (mut gaps, mut starts, mut total) = (Gaps::default(), alloc::vec![0; buffers.len()], 0);
    for (_, is_end, i) in events {
        if is_end {
            gaps.give_back(starts[i], buffers[i].lines);
        } else {
            starts[i] = gaps.take(buffers[i].lines);
            total = gaps.top.max(total);
        }
    }
    (starts, total)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn buffers_that_coexist_never_share_a_line() {
        let mut state = 1_usize;
        let mut below = |limit: usize| {
            state = (state * 75 + 74) % 65537;
            state % limit
        };
        for _ in 0..200 {
            let buffers: Vec<_> = (0..below(20))
                .map(|step| Buffer { lines: below(9), steps: step..=step + below(6) })
                .collect();
            let (starts, total) = pack(&buffers);
            for step in 0..26 {
                let mut taken = alloc::vec![false; total];
                for (buffer, &start) in
                    buffers.iter().zip(&starts).filter(|(b, _)| b.steps.contains(&step))
                {
                    let lines = &mut taken[start..start + buffer.lines];
                    assert!(!lines.contains(&true));
                    lines.fill(true);
                }
            }
        }
    }
}
