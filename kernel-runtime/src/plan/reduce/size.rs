//! Chooses how many rows and columns a piece has. No result depends on the choice.

use crate::plan::Call;
use crate::plan::nest::Nest;
use crate::plan::scratch::{LINE, MAX_SCRATCH};
use crate::plan::stager::Stager;
use crate::program::Slot;
use crate::routines::fold::{Partial, SEGMENT};
use crate::simd::CHUNK;

/// The most elements in a piece that passes through scratch, which should stay in the first-level
/// cache, and in one that does not.
const PIECE: usize = 4096;
const DIRECT_PIECE: usize = 16_384;
pub(super) const MAX_BATCH_ROWS: usize = 64;
/// The bytes of one value for a batch.
pub(super) const VALUE_BYTES: usize = 8 * MAX_BATCH_ROWS;

#[derive(Clone, Copy)]
pub(super) struct Size {
    pub(super) rows: usize,
    /// Whole segments, or the whole row in whole chunks.
    pub(super) cols: usize,
    /// The elements that a buffer of the stager holds, and that a temp does.
    pub(super) staged: usize,
    pub(super) temp: usize,
    /// A bit for each stage whose fold reads an input, so that the stage need not run.
    pub(super) bypassed: u16,
}

impl Size {
    /// For a worker that only holds the values of a row, and leaves its elements to others. One of
    /// those may share its stack.
    pub(super) const OF_OWNER: Self =
        Self { rows: 1, cols: 0, staged: CHUNK, temp: 0, bypassed: 0 };

    pub(super) fn choose(call: &Call<'_>, nest: &Nest, most_rows: usize) -> Self {
        let (mut bypassed, mut has_temps) = (0, false);
        for (i, stage) in call.program.stages.iter().enumerate() {
            if stage.bypass.is_some_and(|(stream, _)| can_be_folded(call, nest, stream)) {
                bypassed |= 1 << i;
            } else {
                has_temps |= !stage.folds.is_empty();
            }
        }
        let is_direct = nest.row_len().is_multiple_of(CHUNK)
            && nest.walks.iter().all(|walk| walk.is_direct(nest) || walk.step(nest) == Some(0));
        let is_crosswise = !is_direct && nest.crosswise_axis(nest.lens.len() - 1).is_some();
        let len = nest.row_len().max(1).next_multiple_of(CHUNK);
        let most_rows = nest.lens[nest.inner - 1].min(most_rows);

        let mut capacity = if is_direct && !has_temps { DIRECT_PIECE } else { PIECE };
        loop {
            let least_rows = if is_crosswise { most_rows.min(capacity / SEGMENT) } else { 1 };
            let cols = len.min(capacity / least_rows / SEGMENT * SEGMENT).max(CHUNK);
            let rows = (capacity / cols).clamp(least_rows, most_rows);
            let staged = rows * if is_direct { CHUNK } else { cols };
            let temp = if has_temps { rows * cols } else { 0 };
            let size = Self { rows, cols, staged, temp, bypassed };
            if size.bytes(call, nest) <= MAX_SCRATCH || capacity == SEGMENT {
                return size;
            }
            capacity /= 2;
        }
    }

    /// The scratch that a worker needs.
    pub(super) fn bytes(self, call: &Call<'_>, nest: &Nest) -> usize {
        Stager::bytes_for(call, nest, self.staged)
            + call.program.temps * call.working_type().bytes_for(self.temp)
            + call.program.values * VALUE_BYTES
            + 2 * (self.partials(call) * size_of::<Partial>() + LINE)
    }

    /// The most partials that a stage has for a batch.
    pub(super) fn partials(self, call: &Call<'_>) -> usize {
        self.rows * call.program.stages.iter().map(|stage| stage.folds.len()).max().unwrap_or(0)
    }
}

/// Whether a stream holds numbers of the working type that differ along a row.
fn can_be_folded(call: &Call<'_>, nest: &Nest, stream: u8) -> bool {
    call.operand_in(Slot::Stream(stream))
        .is_some_and(|raw| raw.dtype == call.working_type() && raw.quant.is_none())
        && nest.walks.iter().any(|walk| walk.stream == stream && walk.step(nest) != Some(0))
}
