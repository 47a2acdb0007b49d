//! Weights that are put in panels once, for many calls.
//!
//! The positions along every axis but the summed ones are numbered in row-major order, and are the
//! columns. Each panel has its elements, then its scales and zero points if they are arrays, and
//! then perhaps the sums of its columns.

use super::LAP;
use super::panel::{self, PANEL, ROW_BYTES};
use super::side::{Plane, SideLayout, Variation};
use crate::types::operand::{Sharing, Summed};
use crate::types::{Layout, MAX_RANK, Raw, Shape};
use arrayvec::ArrayVec;

/// Where the arrays of a panel are.
#[derive(Clone, Copy)]
pub(crate) struct Packing {
    /// The bytes in a row of elements.
    row: usize,
    /// The bytes before the scales, the zero points, the sums and the next panel.
    starts: [usize; 4],
    /// What a position down a column adds to an offset of [`places`].
    pub(crate) position_step: usize,
}

/// The layout whose offset at each position of a tensor is the number of its column.
pub(crate) fn column_numbers(shape: &Shape, summed: Summed) -> Layout {
    Layout::dense(summed.dimensions().fold(*shape, |shape, dimension| shape.with_len(dimension, 1)))
}

/// A multiple of a panel that is more than the columns, so that no axis which is summed seems to
/// continue them.
fn position_step(columns: usize) -> usize {
    (columns / PANEL + 1).saturating_mul(PANEL)
}

/// The layout that an array through packed weights follows. Its offset is the number of a column, plus
/// [`position_step`] for each position down that.
pub(crate) fn places(shape: &Shape, summed: Summed) -> Layout {
    let mut places = column_numbers(shape, summed);
    let mut stride = position_step(places.elements);
    for dimension in summed.dimensions().collect::<ArrayVec<_, MAX_RANK>>().into_iter().rev() {
        places.strides[dimension] = stride as isize;
        stride = stride.wrapping_mul(shape[dimension]);
    }
    Layout { shape: *shape, ..places }
}

/// How the scales of weights vary down their columns, if they are packed over `summed`.
pub(crate) fn variation(raw: &Raw, summed: Summed) -> Variation {
    let sharing = raw.arrays().and_then(|arrays| arrays.sharing(&raw.layout.shape).ok());
    let (Some(arrays), Some(Sharing { dimension, .. })) = (raw.arrays(), sharing) else {
        return raw.format.map_or(Variation::Constant, |own| Variation::Blocks(own.block_len()));
    };
    match arrays.block {
        None if summed.dimensions().all(|own| own != dimension) => Variation::Constant,
        Some(len) if summed.dimensions().eq([dimension]) => Variation::Blocks(len),
        _ => Variation::Elements,
    }
}

impl Packing {
    pub(super) fn new(form: &SideLayout, depth: usize, columns: usize) -> Self {
        let (row, rows) = match (form.format, form.is_integer()) {
            (Some(format), _) => (format.panel_bytes(), depth / format.block_len()),
            (_, true) => (ROW_BYTES, depth.div_ceil(panel::step(form.dtype))),
            (_, false) => (form.dtype.bytes_for(PANEL), depth),
        };
        let [scales, zeros] =
            form.arrays.map(|has| if has { depth.div_ceil(form.group) } else { 0 });
        let has_sums = form.dtype.int_range().is_some() && form.group == depth && depth <= LAP;
        let mut end = rows.saturating_mul(row).div_ceil(ROW_BYTES);
        let starts = [0, scales, zeros, usize::from(has_sums)].map(|rows| {
            end = end.saturating_add(rows);
            end.saturating_mul(ROW_BYTES)
        });
        Self { row, starts, position_step: position_step(columns) }
    }

    /// The column at an offset of [`places`], and the position down it.
    pub(super) fn place(&self, offset: usize) -> (usize, usize) {
        (offset % self.position_step, offset / self.position_step)
    }

    #[cfg(feature = "alloc")]
    pub(crate) fn bytes_for(&self, columns: usize) -> usize {
        self.starts[3].saturating_mul(columns.div_ceil(PANEL))
    }

    pub(super) fn elements(&self, packed: *const u8) -> Plane {
        Plane { at: packed, k_stride: self.row as isize, n_stride: self.starts[3] as isize }
    }

    fn array(&self, packed: *const u8, i: usize) -> Option<Plane> {
        let (start, rows) = (self.starts[i], (self.starts[i + 1] - self.starts[i]) / ROW_BYTES);
        let k_stride = if rows > 1 { ROW_BYTES as isize } else { 0 };
        (rows != 0).then(|| Plane {
            at: packed.wrapping_add(start),
            k_stride,
            ..self.elements(packed)
        })
    }

    pub(super) fn planes(&self, packed: *const u8) -> [Option<Plane>; 2] {
        [self.array(packed, 0), self.array(packed, 1)]
    }

    pub(super) fn has_sums(&self) -> bool {
        self.starts[3] > self.starts[2]
    }

    /// The sum of `code - zero_point` down each whole column.
    pub(super) fn sums(&self, packed: *const u8) -> Option<Plane> {
        self.array(packed, 2)
    }
}

#[cfg(feature = "alloc")]
pub(crate) use pack::pack;

#[cfg(feature = "alloc")]
mod pack {
    use super::super::side::{SideLayout, SideReaders};
    use super::{PANEL, Packing, ROW_BYTES, panel};
    use crate::read::LoopRange;
    use crate::read::blocks::write_panels;
    use crate::simd::CHUNK;
    use crate::types::scratch::{Buffer, with_stack_scratch};

    /// The positions of the summed loop that are packed at a time.
    const PIECE: usize = 256;

    /// Fills zeroed memory with the panels of all of `cols` and `depth`.
    pub(crate) fn pack(
        factor: &SideReaders<'_>,
        form: &SideLayout,
        cols: LoopRange,
        depth: LoopRange,
        to: Buffer<'_>,
    ) {
        let packing = form.packing.expect("the form is that of the packed weights");
        with_stack_scratch(4 * CHUNK * PIECE, &mut |mut scratch| {
            let (words, strip) =
                (scratch.buffer(CHUNK * PIECE), scratch.buffer(CHUNK * panel::GATHERED));
            for start in (0..cols.len).step_by(PANEL) {
                let cols = LoopRange { start, len: PANEL.min(cols.len - start), ..cols };
                let to = to.skip(packing.bytes_for(start));
                if form.format.is_some() {
                    write_panels(factor.elements.cpu, &factor.elements.lines(cols, depth), to);
                    continue;
                }
                if !form.is_integer() {
                    factor.elements.fill(&[depth.pitch(PANEL), cols], to, form.dtype, None);
                    continue;
                }
                let step = panel::step(form.dtype);
                for start in (0..depth.len).step_by(PIECE) {
                    let depth = LoopRange { start, len: PIECE.min(depth.len - start), ..depth };
                    panel::write_words(factor, cols, depth, words, strip);
                    for row in 0..depth.len.div_ceil(step) {
                        let (from, to) = (
                            words.at(4 * CHUNK * row, ROW_BYTES),
                            to.at((start / step + row) * ROW_BYTES, ROW_BYTES),
                        );
                        // SAFETY: the row has been written, and both buffers have it.
                        unsafe { to.copy_from_nonoverlapping(from, ROW_BYTES) }
                    }
                }
                let planes = [0, 1].map(|i| to.skip(packing.starts[i]));
                factor.planes(form, [cols, depth], (planes, PANEL), Some(panel::bias(form.dtype)));
                if packing.has_sums() {
                    write_sums(factor, form, &packing, depth.len, to);
                }
            }
        });
    }

    fn write_sums(
        factor: &SideReaders<'_>,
        form: &SideLayout,
        packing: &Packing,
        depth: usize,
        panel: Buffer<'_>,
    ) {
        let (step, bits) = (panel::step(form.dtype), form.dtype.bits());
        // SAFETY: the memory is aligned, and all of it is initialized.
        let rows = unsafe {
            core::slice::from_raw_parts_mut(
                panel.items::<[u32; PANEL]>(packing.starts[3] / ROW_BYTES),
                packing.starts[3] / ROW_BYTES,
            )
        };
        let shared = [(factor.shared.1 + panel::bias(form.dtype)) as u32; PANEL];
        let zeros = if form.arrays[1] { rows[packing.starts[1] / ROW_BYTES] } else { shared };
        let mut sums = zeros.map(|zero| (zero * depth as u32).wrapping_neg());
        for position in 0..depth {
            for (sum, word) in sums.iter_mut().zip(rows[position / step]) {
                *sum = sum.wrapping_add(word >> (position % step * bits) & ((1 << bits) - 1));
            }
        }
        rows[packing.starts[2] / ROW_BYTES] = sums;
    }
}
