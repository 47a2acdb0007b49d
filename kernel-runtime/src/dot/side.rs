//! An operand of a product: its form, its readers, and its scales and zero points in planes.
//!
//! A *line* is a row of the left operand or a column of the right one. Neighbours along a line that
//! share a scale and a zero point are a *group*.

use super::packing::{self, Packing};
use crate::read::runs::Runs;
use crate::read::{Identity, LoopRange, Reader};
use crate::simd::Simd;
use crate::types::operand::Summed;
use crate::types::scratch::{Budget, Buffer, Region};
use crate::types::{Dtype, Format, Raw};

/// How an operand's scales vary along the summed loop.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Variation {
    Constant,
    Blocks(usize),
    /// Per axis along it, or blocked along another axis.
    Elements,
}

/// What a plan knows of an operand.
#[derive(Clone, Copy)]
pub(crate) struct SideLayout {
    pub(crate) dtype: Dtype,
    /// With one, the dtype is `f32`.
    pub(crate) format: Option<Format>,
    /// The length of a group: at least 1, and at most the depth unless that is 0.
    pub(crate) group: usize,
    /// Whether it has an array of scales, and one of zero points.
    pub(crate) arrays: [bool; 2],
    pub(crate) packing: Option<Packing>,
    /// Whether a microkernel reads the elements where they lie.
    pub(crate) is_direct: bool,
    /// Whether some positions may be outside.
    pub(crate) may_leave: bool,
    /// How a microkernel finds a window where it lies.
    pub(crate) runs: Option<Runs>,
}

impl SideLayout {
    /// The form of packed weights, which depends on nothing but them: all that writes or reads their
    /// panels takes the layout from here.
    pub(crate) fn of_packed(raw: &Raw, summed: Summed) -> Self {
        let shape = &raw.layout.shape;
        let depth = summed.dimensions().fold(1, |len, own| usize::saturating_mul(len, shape[own]));
        let form = Self::of(raw, packing::variation(raw, summed), depth);
        let columns = packing::column_numbers(shape, summed).elements;
        Self { packing: Some(Packing::new(&form, depth, columns)), ..form }
    }

    /// The form of an operand that is not packed.
    pub(crate) fn of(raw: &Raw, variation: Variation, depth: usize) -> Self {
        let group = match variation {
            Variation::Constant => depth,
            Variation::Blocks(len) => len.min(depth),
            Variation::Elements => 1,
        };
        let arrays = raw.arrays().map_or([false; 2], |arrays| [true, arrays.zeros.is_some()]);
        Self {
            arrays,
            format: raw.format,
            ..Self::plain(raw.dtype_read(), raw.format.map_or(group, |format| format.0.run))
        }
    }

    pub(crate) fn plain(dtype: Dtype, group: usize) -> Self {
        Self {
            dtype,
            format: None,
            group: group.max(1),
            arrays: [false; 2],
            packing: None,
            is_direct: false,
            may_leave: false,
            runs: None,
        }
    }

    /// Takes room for [`SideReaders::fill_numbers`] to spread the parameters of `len` elements.
    pub(super) fn take_spares(&self, len: usize, budget: &mut Budget) -> [Region; 2] {
        self.arrays.map(|has| budget.take_array::<f32>(if has { len } else { 0 }))
    }

    pub(crate) fn is_integer(&self) -> bool {
        self.format.map_or(self.dtype.int_range().is_some(), Format::is_integer)
    }

    /// Takes room for the parameters of `lines` lines, over any `piece` positions.
    pub(super) fn take_planes(
        &self,
        lines: usize,
        piece: usize,
        budget: &mut Budget,
    ) -> [Region; 2] {
        let len = if self.packing.is_some() { 0 } else { lines * (piece.div_ceil(self.group) + 1) };
        [self.arrays[0] || self.format.is_some(), self.arrays[1]]
            .map(|has| budget.take_array::<f32>(if has { len } else { 0 }))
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
pub(crate) struct StagedRanges([Identity; 2], [usize; 4]);

/// The arrays of an operand, at a position of the outer loops.
#[derive(Clone, Copy)]
pub(crate) struct SideReaders<'a> {
    /// For packed weights, its offsets are those of [`packing::places`].
    pub(crate) elements: Reader<'a>,
    pub(crate) scales: Option<Reader<'a>>,
    pub(crate) zeros: Option<Reader<'a>>,
    /// The scale and the zero point where there are no arrays.
    pub(crate) shared: (f32, i32),
    /// The first panel, if it is packed.
    pub(crate) packed: *const u8,
    /// The value outside.
    pub(crate) otherwise: Option<f32>,
}

/// A 32-bit number for each group of each line.
#[derive(Clone, Copy)]
pub(crate) struct Plane {
    pub(crate) at: *const u8,
    /// The bytes to the next group, or to the next step of words.
    pub(crate) k_stride: isize,
    /// The bytes to the next row, or the next panel. It is 0 only if all lines have one number.
    pub(crate) n_stride: isize,
}

impl Plane {
    pub(super) fn fixed<T>(at: &T) -> Self {
        Self { at: core::ptr::from_ref(at).cast(), k_stride: 0, n_stride: 0 }
    }

    #[inline(always)]
    pub(super) fn from(self, k_stride: usize, n_stride: usize) -> Self {
        let offset = self.k_stride * k_stride as isize + self.n_stride * n_stride as isize;
        Self { at: self.at.wrapping_offset(offset), ..self }
    }
}

impl<'a> SideReaders<'a> {
    /// An intermediate has no `raw`.
    #[inline]
    pub(crate) fn new(
        elements: Reader<'a>,
        [scales, zeros]: [Option<Reader<'a>>; 2],
        raw: Option<&Raw>,
    ) -> Self {
        let (shared, packed) = raw.map_or(((1.0, 0), core::ptr::null()), |raw| {
            (raw.shared_parameters(), raw.base.cast_const())
        });
        Self { elements, scales, zeros, shared, packed, otherwise: None }
    }

    /// The code of an integer's positions outside.
    pub(super) fn code_outside(&self) -> Option<u32> {
        self.otherwise.map(|_| self.shared.1 as u32 % (1 << self.elements.strides.dtype.bits()))
    }

    /// Fills a buffer with the numbers of a piece as `f32`. If it has gaps, all of it and of the
    /// spare ones must be initialized.
    pub(super) fn fill_numbers(
        &self,
        ranges: [LoopRange; 2],
        to: Buffer<'_>,
        spares: [Buffer<'_>; 2],
    ) {
        if self.elements.strides.dtype.int_range().is_none() {
            return self.elements.fill(&ranges, to, Dtype::F32, self.otherwise.map(f32::to_bits));
        }
        let (outside, len) =
            (self.otherwise.map(|_| 0), (ranges[0].len - 1) * ranges[0].pitch + ranges[1].len);
        self.elements.fill(&ranges, to, Dtype::I32, outside);
        let arrays = [(&self.scales, Dtype::F32, spares[0]), (&self.zeros, Dtype::I32, spares[1])]
            .map(|(reader, dtype, spare)| {
                reader.as_ref()?.fill(&ranges, spare, dtype, outside);
                // SAFETY: the buffer has been filled, and nothing else refers to it.
                Some(unsafe { core::slice::from_raw_parts(spare.items::<u32>(len), len) })
            });
        // SAFETY: as above.
        dequantize(
            self.elements.cpu,
            unsafe { core::slice::from_raw_parts_mut(to.items(len), len) },
            arrays,
            self.shared,
        );
        self.otherwise
            .into_iter()
            .for_each(|number| self.elements.fill_outside(&ranges, to, number));
    }

    /// Notes that the buffers will hold a piece, and says whether they must be filled for that.
    pub(super) fn is_new(
        &self,
        held: &mut StagedRanges,
        lines: LoopRange,
        depth: LoopRange,
    ) -> bool {
        let identity = |reader: &Reader<'_>| reader.identity(&[lines, depth]);
        let identities =
            [identity(&self.elements), self.scales.as_ref().map(identity).unwrap_or_default()];
        let wanted = StagedRanges(identities, [lines.start, lines.len, depth.start, depth.len]);
        core::mem::replace(held, wanted) != wanted || self.elements.is_intermediate
    }

    /// The first column of a piece of packed weights, and its first position down that.
    pub(super) fn place(&self, packing: &Packing, cols: LoopRange) -> (usize, usize) {
        let columns = self.elements.in_place(LoopRange::repeat(1), cols);
        packing.place(columns.expect("packed columns are numbered evenly").offset as usize)
    }

    /// The planes of the arrays that the operand has, for a row of `pitch` lines for each group of
    /// `depth`. With a `bias` for the zero points, they are filled too.
    pub(super) fn planes(
        &self,
        form: &SideLayout,
        [lines, depth]: [LoopRange; 2],
        (buffers, pitch): ([Buffer<'_>; 2], usize),
        bias: Option<i32>,
    ) -> [Option<Plane>; 2] {
        let groups = depth.in_units(form.group).pitch(pitch);
        let ranges = [
            if groups.len == 1 {
                LoopRange { start: depth.start, unit: 1, ..groups }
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
                reader.fill(&ranges, buffers[i], dtype, None);
                // SAFETY: the plane has just been filled.
                (0..if i == 1 { len } else { 0 }).for_each(|i| unsafe { *at.add(i) += bias });
            }
            Some(Plane {
                at: at.cast(),
                k_stride: if groups.len > 1 { 4 * pitch as isize } else { 0 },
                n_stride: 4,
            })
        })
    }
}

dispatch!(fn dequantize(codes: &mut [i32], arrays: [Option<&[u32]>; 2], shared: (f32, i32)) = dequantize_with[];);

/// Replaces codes with the bits of their numbers.
#[inline(always)]
fn dequantize_with<S: Simd>(
    _: S,
    codes: &mut [i32],
    arrays: [Option<&[u32]>; 2],
    (scale, zero): (f32, i32),
) {
    let number = |code: i32, zero: i32, scale: f32| {
        (code.wrapping_sub(zero) as f32 * scale).to_bits() as i32
    };
    match arrays {
        [None, _] => codes.iter_mut().for_each(|code| *code = number(*code, zero, scale)),
        [Some(scales), None] => codes
            .iter_mut()
            .zip(scales)
            .for_each(|(code, &scale)| *code = number(*code, zero, f32::from_bits(scale))),
        [Some(scales), Some(zeros)] => {
            codes.iter_mut().zip(scales.iter().zip(zeros)).for_each(|(code, (&scale, &zero))| {
                *code = number(*code, zero as i32, f32::from_bits(scale))
            })
        }
    }
}
