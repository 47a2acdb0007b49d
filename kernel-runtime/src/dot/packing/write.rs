//! Writes the panels of packed weights.

use super::Packing;
use crate::dot::WORD_BYTES;
use crate::dot::hazard::{self, Hazard};
use crate::dot::panel::{self, PANEL, ROW_BYTES};
use crate::dot::side::{SideLayout, SideReaders};
use crate::read::LoopRange;
use crate::read::blocks::write_panels;
use crate::simd::CHUNK;
use crate::types::scratch::{Buffer, with_stack_scratch};

/// The positions along `k` that are packed at a time. A chunk of columns then takes 8 KiB of stack.
const K_BLOCK: usize = 256;

/// The most steps in a hundred that may saturate, if pairs are to be summed in `i16`. Such a step takes
/// twice as long as another step, and widening the bytes makes each take one and a half times as long.
const MOST_HAZARDS_PERCENT: usize = 40;

/// Fills zeroed memory with the panels of all of `cols` and `k`. Returns whether they are bytes that
/// rarely saturate.
pub(crate) fn pack(
    weights: &SideReaders<'_>,
    layout: &SideLayout,
    cols: LoopRange,
    k: LoopRange,
    to: Buffer<'_>,
) -> bool {
    let packing = layout.packing.expect("the layout is that of the packed weights");
    let has_hazards = packing.panel_bytes > packing.hazards_start;
    let steps = k.len.div_ceil(panel::BYTE_STEP);
    let mut hazards = 0;
    with_stack_scratch(WORD_BYTES * CHUNK * K_BLOCK, &mut |mut scratch| {
        let words = scratch.buffer(CHUNK * K_BLOCK);
        let strip = scratch.buffer(CHUNK * panel::GATHERED);
        for start in (0..cols.len).step_by(PANEL) {
            let cols = LoopRange { start, len: PANEL.min(cols.len - start), ..cols };
            let panel = to.skip(packing.bytes_for(start));
            if layout.format.is_some() {
                write_panels(weights.elements.cpu, &weights.elements.lines(cols, k), panel);
            } else if layout.is_integer() {
                write_codes(weights, layout, [cols, k], [words, strip], panel);
                let parameters =
                    [packing.scales_start, packing.zeros_start].map(|at| panel.skip(at));
                let bias = panel::bias(layout.dtype);
                weights.parameter_planes(layout, [cols, k], parameters, PANEL, Some(bias));
                if packing.has_sums() {
                    write_sums(weights, layout, &packing, k.len, panel);
                }
                if has_hazards {
                    hazards += write_hazards(&packing, steps, panel);
                }
            } else {
                weights.elements.fill(&[k.pitch(PANEL), cols], panel, layout.dtype, None);
            }
        }
    });
    let all_steps = steps * cols.len.div_ceil(PANEL);
    has_hazards && hazards as u64 * 100 <= all_steps as u64 * MOST_HAZARDS_PERCENT as u64
}

/// Writes the hazard of each step of a panel of bytes, and returns how many steps could saturate.
fn write_hazards(packing: &Packing, steps: usize, panel: Buffer<'_>) -> usize {
    // SAFETY: the panel starts with a row for each step, which has been written.
    let rows = unsafe { core::slice::from_raw_parts(panel.items::<hazard::Step>(steps), steps) };
    let mut count = 0;
    panel.skip(packing.hazards_start).fill_with(steps, |step| {
        let hazard = Hazard::new(&rows[step], rows.get(step + 1).unwrap_or(&[[0; 2]; _]));
        count += usize::from(hazard.could_saturate());
        hazard
    });
    count
}

/// Writes the words of one panel. They pass through `words`, whose rows are a whole chunk wide.
fn write_codes(
    weights: &SideReaders<'_>,
    layout: &SideLayout,
    [cols, k]: [LoopRange; 2],
    [words, strip]: [Buffer<'_>; 2],
    panel: Buffer<'_>,
) {
    let step = panel::step(layout.dtype);
    for start in (0..k.len).step_by(K_BLOCK) {
        let k_block = LoopRange { start, len: K_BLOCK.min(k.len - start), ..k };
        panel::write_words(weights, cols, k_block, words, strip);
        for row in 0..k_block.len.div_ceil(step) {
            let from = words.at(WORD_BYTES * CHUNK * row, ROW_BYTES);
            let to = panel.at((start / step + row) * ROW_BYTES, ROW_BYTES);
            // SAFETY: the row has been written, and both buffers were checked to have it.
            unsafe { to.copy_from_nonoverlapping(from, ROW_BYTES) }
        }
    }
}

/// Writes `Σ (code - zero_point)` for each column of a panel that has its codes and zero points.
fn write_sums(
    weights: &SideReaders<'_>,
    layout: &SideLayout,
    packing: &Packing,
    k_len: usize,
    panel: Buffer<'_>,
) {
    let row_count = packing.panel_bytes / ROW_BYTES;
    let first_row = panel.items::<[u32; PANEL]>(row_count);
    // SAFETY: the panel has these rows, is aligned, and was zeroed before anything was written to it.
    let rows = unsafe { core::slice::from_raw_parts_mut(first_row, row_count) };

    let [_, has_zeros] = layout.arrays;
    let zeros = if has_zeros {
        rows[packing.zeros_start / ROW_BYTES]
    } else {
        [(weights.shared_zero + panel::bias(layout.dtype)) as u32; PANEL]
    };
    let step = panel::step(layout.dtype);
    let bits = layout.dtype.bits();
    let mut sums = zeros.map(|zero| zero.wrapping_mul(k_len as u32).wrapping_neg());
    for position in 0..k_len {
        for (sum, word) in sums.iter_mut().zip(rows[position / step]) {
            let code = word >> (position % step * bits) & ((1 << bits) - 1);
            *sum = sum.wrapping_add(if bits == 8 { code as i8 as u32 } else { code });
        }
    }
    rows[packing.sums_start / ROW_BYTES] = sums;
}
