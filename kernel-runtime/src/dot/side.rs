//! An operand of a product: its form, its readers, and its scales and zero points in planes.
//!
//! A *line* is a row of the left operand or a column of the right one. Neighbours along a line that
//! share a scale and a zero point are a *group*.

use super::packing::Packing;
use crate::read::{Reader, Stretch};
use crate::words::scratch::{Budget, Buffer, Region};
use crate::words::{Dtype, Error, Raw};

/// How an operand's scales vary along the summed axis.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Variation {
    Constant,
    Blocks(usize),
    /// Per axis along it, or blocked along another axis.
    Elements,
}

impl Variation {
    pub(crate) fn of(raw: &Raw, summed: usize) -> Result<Self, Error> {
        let Some(arrays) = raw.arrays() else { return Ok(Self::Constant) };
        Ok(match (arrays.sharing(&raw.layout.shape)?.dimension == summed, arrays.block) {
            (true, Some(len)) => Self::Blocks(len),
            (false, None) => Self::Constant,
            _ => Self::Elements,
        })
    }
}

/// What a plan knows of an operand.
#[derive(Clone, Copy)]
pub(crate) struct Form {
    pub(crate) dtype: Dtype,
    /// The length of a group: at least 1, and at most the depth unless that is 0.
    pub(crate) group: usize,
    /// Whether it has an array of scales, and one of zero points.
    pub(crate) arrays: [bool; 2],
    pub(crate) packing: Option<Packing>,
    /// Whether a microkernel reads the elements where they lie.
    pub(crate) is_direct: bool,
}

impl Form {
    pub(crate) fn of(raw: &Raw, variation: Variation, depth: usize) -> Self {
        let group = match variation {
            Variation::Constant => depth,
            Variation::Blocks(len) => len.min(depth),
            Variation::Elements => 1,
        };
        let arrays = raw.arrays().map_or([false; 2], |arrays| [true, arrays.zeros.is_some()]);
        let form =
            Self { dtype: raw.dtype, group: group.max(1), arrays, packing: None, is_direct: false };
        Self { packing: raw.packed.map(|_| Packing::new(&form, depth)), ..form }
    }

    pub(crate) fn is_integer(&self) -> bool {
        self.dtype.int_range().is_some()
    }

    /// Takes room for the parameters of `lines` lines, over any `piece` positions.
    pub(super) fn take_planes(
        &self,
        lines: usize,
        piece: usize,
        budget: &mut Budget,
    ) -> [Region; 2] {
        let len = if self.packing.is_some() { 0 } else { lines * (piece.div_ceil(self.group) + 1) };
        self.arrays.map(|has| budget.take_array::<f32>(if has { len } else { 0 }))
    }
}

#[derive(Clone, Copy, Default)]
pub(super) struct Buffers {
    pub(super) elements: Region,
    pub(super) planes: [Region; 2],
    /// For each group of each line, the sum of its codes.
    pub(super) sums: Region,
}

/// What a side's buffers hold, so that they need not be filled with it again.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct Held([isize; 2], [usize; 4]);

/// The arrays of an operand, at a position of the outer loops.
#[derive(Clone, Copy)]
pub(crate) struct Factor<'a> {
    /// For packed weights, its offsets are the numbers of columns.
    pub(crate) elements: Reader<'a>,
    pub(crate) scales: Option<Reader<'a>>,
    pub(crate) zeros: Option<Reader<'a>>,
    pub(crate) raw: &'a Raw,
}

/// A 32-bit number for each group of each line.
#[derive(Clone, Copy)]
pub(super) struct Plane {
    pub(super) at: *const u8,
    /// The bytes to the next group, or to the next step of words.
    pub(super) deeper: isize,
    /// The bytes to the next row, or the next panel. It is 0 only if all lines have one number.
    pub(super) further: isize,
}

impl Plane {
    pub(super) fn fixed<T>(at: &T) -> Self {
        Self { at: core::ptr::from_ref(at).cast(), deeper: 0, further: 0 }
    }

    #[inline(always)]
    pub(super) fn from(self, deeper: usize, further: usize) -> Self {
        let offset = self.deeper * deeper as isize + self.further * further as isize;
        Self { at: self.at.wrapping_offset(offset), ..self }
    }
}

impl Factor<'_> {
    /// Notes that the buffers will hold a piece, and says whether they must be filled for that.
    pub(super) fn is_new(&self, held: &mut Held, lines: Stretch, depth: Stretch) -> bool {
        let offset = |reader: &Reader<'_>| reader.offset_outside(&[lines, depth]);
        let offsets = [offset(&self.elements), self.scales.as_ref().map_or(0, offset)];
        let wanted = Held(offsets, [lines.start, lines.len, depth.start, depth.len]);
        core::mem::replace(held, wanted) != wanted
    }

    pub(super) fn first_column(&self, cols: Stretch) -> usize {
        let columns = self.elements.in_place(Stretch::repeat(1), cols);
        columns.expect("packed columns are numbered evenly").offset as usize
    }

    /// The planes of the arrays that the operand has, for a row of `pitch` lines for each group of
    /// `depth`. With a `bias` for the zero points, they are filled too.
    pub(super) fn planes(
        &self,
        form: &Form,
        [lines, depth]: [Stretch; 2],
        (buffers, pitch): ([Buffer<'_>; 2], usize),
        bias: Option<i32>,
    ) -> [Option<Plane>; 2] {
        let groups = depth.in_units(form.group).pitch(pitch);
        let stretches = [
            if groups.len == 1 {
                Stretch { start: depth.start, unit: 1, ..groups }
            } else {
                groups
            },
            lines,
        ];
        let arrays = [(&self.scales, Dtype::F32), (&self.zeros, Dtype::I32)];
        [0, 1].map(|i| {
            let ((reader, dtype), len) = (arrays[i], groups.len * pitch);
            let (reader, at) = (reader.as_ref()?, buffers[i].items::<i32>(len));
            if let Some(bias) = bias {
                if lines.len < pitch {
                    buffers[i].fill(len, 0_i32);
                }
                reader.fill(&stretches, buffers[i], dtype);
                // SAFETY: the plane has just been filled.
                (0..if i == 1 { len } else { 0 }).for_each(|i| unsafe { *at.add(i) += bias });
            }
            Some(Plane {
                at: at.cast(),
                deeper: if groups.len > 1 { 4 * pitch as isize } else { 0 },
                further: 4,
            })
        })
    }
}
