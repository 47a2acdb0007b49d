//! Packs buffers into one allocation. Two share bytes only if no step needs both.

use crate::Error;
use alloc::vec::Vec;
use core::ops::RangeInclusive;

/// A cache line: the unit of the arena, and its alignment.
#[derive(Clone, Copy)]
#[repr(align(64))]
pub(super) struct Line(#[allow(dead_code, reason = "read through pointers")] [u8; 64]);

pub(super) struct Buffer {
    pub(super) lines: usize,
    /// From the step that writes it to the last that reads it.
    pub(super) steps: RangeInclusive<usize>,
}

pub(super) fn lines_for(bytes: usize) -> usize {
    bytes.div_ceil(size_of::<Line>())
}

pub(super) fn zeroed(lines: usize) -> Result<Vec<Line>, Error> {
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

/// The first line of each buffer, and the lines in all.
///
/// The largest go first, each into the lowest gap that it fits.
pub(super) fn pack(buffers: &[Buffer]) -> (Vec<usize>, usize) {
    let mut by_size: Vec<usize> = (0..buffers.len()).collect();
    by_size.sort_by_key(|&i| core::cmp::Reverse(buffers[i].lines));
    let (mut starts, mut total) = (alloc::vec![0_usize; buffers.len()], 0);
    let mut by_start: Vec<usize> = Vec::new();
    for i in by_size {
        let Buffer { lines, steps } = &buffers[i];
        let mut start = 0_usize;
        for &j in &by_start {
            let other = &buffers[j];
            let coexist = other.steps.start() <= steps.end() && steps.start() <= other.steps.end();
            if coexist && starts[j] < start.saturating_add(*lines) {
                start = start.max(starts[j].saturating_add(other.lines));
            }
        }
        starts[i] = start;
        total = start.saturating_add(*lines).max(total);
        by_start.insert(by_start.partition_point(|&j| starts[j] < start), i);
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
